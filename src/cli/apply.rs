//! The `nightdesk apply` command, which makes topics and subscriptions match a TOML file. It
//! converts the file to JSON and posts that to the node's `/apply` route. If the node rejects a
//! field, the error names the field's line in the file.

use std::io::{self, Write};
use std::path::PathBuf;

use http::Method;
use serde_json::{Map, Value};
use toml::Spanned;
use toml::de::DeValue;

use super::client::{ApiClient, ConnectionFlags};
use super::toml_file::{FileError, TomlFile, variable};
use super::{CliError, Result, output, topic};

#[derive(clap::Args)]
pub(super) struct ApplyCommand {
    /// A TOML file with `[topics.NAME]`, `[topics.NAME.subscriptions.NAME]` and `[topics.NAME.schedules.NAME]`
    /// tables, or - for
    /// standard input; ${NAME} is replaced by that environment variable
    #[arg(long, short)]
    file: PathBuf,
    /// Validate the file and show what would change, without changing anything
    #[arg(long)]
    dry_run: bool,
    /// With --dry-run, exit with code 3 if anything would change
    #[arg(long, requires = "dry_run")]
    exit_code: bool,
    /// Remove the topics, subscriptions and schedules that the file does not name, with their events
    #[arg(long)]
    prune: bool,
    #[command(flatten)]
    connection: ConnectionFlags,
}

/// Replaces each `${NAME}` with that environment variable, which must be set and not empty. `$${`
/// is the escape for a literal `${`.
fn expand_variables(mut text: &str) -> std::result::Result<String, String> {
    let mut out = String::new();
    while let Some((before, after)) = text.split_once("${") {
        out += before;
        text = after;
        if before.ends_with('$') {
            out.push('{');
            continue;
        }
        let name;
        (name, text) = after.split_once('}').ok_or("a ${ has no }")?;
        out += &variable(name)?;
    }
    Ok(out + text)
}

/// Converts a TOML value to JSON, and expands the variables in its strings.
///
/// `path` names the value as the API's errors do, such as `topics.orders.handshakes[0]`. The path
/// and byte position of the value, and of each value inside it, are added to `positions`.
fn toml_to_json(
    value: &Spanned<DeValue>,
    path: String,
    positions: &mut Vec<(String, usize)>,
) -> std::result::Result<Value, FileError> {
    let position = value.span().start;
    positions.push((path.clone(), position));
    Ok(match value.get_ref() {
        DeValue::String(text) => expand_variables(text).map_err(|why| (position, why))?.into(),
        DeValue::Integer(it) => i64::from_str_radix(it.as_str(), it.radix())
            .map_err(|why| (position, why.to_string()))?
            .into(),
        DeValue::Float(it) => it
            .as_str()
            .parse()
            .ok()
            .and_then(serde_json::Number::from_f64)
            .ok_or((position, "is not a number".into()))?
            .into(),
        DeValue::Boolean(it) => (*it).into(),
        DeValue::Datetime(it) => it.to_string().into(),
        DeValue::Array(all) => all
            .iter()
            .enumerate()
            .map(|(n, it)| toml_to_json(it, format!("{path}[{n}]"), positions))
            .collect::<std::result::Result<_, _>>()?,
        DeValue::Table(table) => {
            let field = |(key, it): (&Spanned<toml::de::DeString>, _)| {
                Ok((
                    key.get_ref().to_string(),
                    toml_to_json(it, format!("{path}.{}", key.get_ref()), positions)?,
                ))
            };
            table.iter().map(field).collect::<std::result::Result<Map<_, _>, FileError>>()?.into()
        }
    })
}

impl ApplyCommand {
    pub(super) async fn run(self) -> Result {
        let client = ApiClient::new(self.connection)?;
        let source = TomlFile::read(&self.file)?;
        let error_at_line = |error| source.error(error);
        let file = source.parse()?;
        let mut request = serde_json::json!({ "dry_run": self.dry_run, "prune": self.prune });
        let mut positions = Vec::new();
        for (key, value) in file.get_ref() {
            if key.get_ref() != "topics" {
                return Err(error_at_line((
                    key.span().start,
                    format!("{:?} is unknown; a table starts with `topics`", key.get_ref()),
                )));
            }
            request["topics"] =
                toml_to_json(value, "topics".into(), &mut positions).map_err(error_at_line)?;
        }
        if self.prune && positions.is_empty() {
            return Err(error_at_line((
                0,
                "it is empty; to remove every topic, write [topics]".into(),
            )));
        }
        let mut report =
            client.call(Method::POST, "/apply", Some(request)).await.map_err(|failure| {
                let CliError::Usage(why) = failure else { return failure };
                // The node's message starts with the path of the rejected field. Report the line of
                // the longest prefix of that path that the file contains.
                let is_prefix_of_field = |(path, _): &&(String, _)| {
                    why.strip_prefix(path).is_some_and(|rest| rest.starts_with(['.', '[', ':']))
                };
                let nearest =
                    positions.iter().filter(is_prefix_of_field).max_by_key(|(path, _)| path.len());
                error_at_line((nearest.map_or(0, |(_, position)| *position), why))
            })?;
        let Value::Array(changes) = report["changes"].take() else { return output::json(&report) };
        let mut columns = vec!["action", "topic", "subscription"];
        columns.extend(
            ["schedule", "secret"]
                .into_iter()
                .filter(|column| changes.iter().any(|it| it[column].is_string())),
        );
        let has_drift =
            changes.iter().any(|it| it["action"] != "unchanged" && it["action"] != "extra");
        output::list("changes", &columns, changes.clone(), client.json)?;
        for change in changes.iter().filter(|_| !client.json) {
            let details = topic::effects(change);
            if !details.is_empty() {
                let name =
                    [&change["topic"], change.get("schedule").unwrap_or(&change["subscription"])]
                        .map(output::text)
                        .join("/");
                writeln!(
                    io::stdout(),
                    "\n{}:\n  {}",
                    name.trim_end_matches('/'),
                    details.join("\n  ")
                )?;
            }
        }
        if self.exit_code && has_drift { Err(CliError::Drift) } else { Ok(()) }
    }
}
