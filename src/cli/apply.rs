//! `apply`: a TOML file as the API's description, and the API's complaint as a line of that file.

use std::path::PathBuf;

use http::Method;
use serde_json::{Map, Value};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::client::{ApiClient, ConnectionFlags};
use super::{CliError, Result, output};

#[derive(clap::Args)]
pub(super) struct ApplyCommand {
    /// TOML, with [topics.NAME] and [topics.NAME.subscriptions.NAME]; ${NAME} in a text is that variable
    #[arg(long, short)]
    file: PathBuf,
    /// Check it, and say what would change
    #[arg(long)]
    dry_run: bool,
    /// Remove the topics and subscriptions that the file does not name, with their events
    #[arg(long)]
    prune: bool,
    #[command(flatten)]
    connection: ConnectionFlags,
}

/// At a byte of the file.
type FileError = (usize, String);

/// `$${` stands for `${`.
fn expand(mut text: &str) -> std::result::Result<String, String> {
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
        out += &std::env::var(name)
            .ok()
            .filter(|it| !it.is_empty())
            .ok_or_else(|| format!("the variable {name} is not set"))?;
    }
    Ok(out + text)
}

/// It notes where the value at each path is.
fn convert(
    value: &Spanned<DeValue>,
    path: String,
    places: &mut Vec<(String, usize)>,
) -> std::result::Result<Value, FileError> {
    let at = value.span().start;
    places.push((path.clone(), at));
    Ok(match value.get_ref() {
        DeValue::String(text) => expand(text).map_err(|why| (at, why))?.into(),
        DeValue::Integer(it) => i64::from_str_radix(it.as_str(), it.radix())
            .map_err(|why| (at, why.to_string()))?
            .into(),
        DeValue::Float(it) => it
            .as_str()
            .parse()
            .ok()
            .and_then(serde_json::Number::from_f64)
            .ok_or((at, "is not a number".into()))?
            .into(),
        DeValue::Boolean(it) => (*it).into(),
        DeValue::Datetime(it) => it.to_string().into(),
        DeValue::Array(all) => all
            .iter()
            .enumerate()
            .map(|(n, it)| convert(it, format!("{path}[{n}]"), places))
            .collect::<std::result::Result<_, _>>()?,
        DeValue::Table(table) => {
            let field = |(key, it): (&Spanned<toml::de::DeString>, _)| {
                Ok((
                    key.get_ref().to_string(),
                    convert(it, format!("{path}.{}", key.get_ref()), places)?,
                ))
            };
            table.iter().map(field).collect::<std::result::Result<Map<_, _>, FileError>>()?.into()
        }
    })
}

impl ApplyCommand {
    pub(super) async fn run(self) -> Result {
        let (client, name) = (ApiClient::new(self.connection)?, self.file.display());
        let text = std::fs::read_to_string(&self.file)
            .map_err(|error| CliError::Usage(format!("{name}: {error}")))?;
        let wrong = |(at, why): FileError| {
            let line = text.bytes().take(at).filter(|byte| *byte == b'\n').count() + 1;
            CliError::Usage(format!("{name}, line {line}: {why}"))
        };
        let file = DeTable::parse(&text).map_err(|error| {
            wrong((error.span().map_or(0, |it| it.start), error.message().into()))
        })?;
        let (mut wish, mut places) =
            (serde_json::json!({ "dry_run": self.dry_run, "prune": self.prune }), Vec::new());
        for (key, value) in file.get_ref() {
            if key.get_ref() != "topics" {
                return Err(wrong((
                    key.span().start,
                    format!("{:?} is unknown; a table starts with `topics`", key.get_ref()),
                )));
            }
            wish["topics"] = convert(value, "topics".into(), &mut places).map_err(wrong)?;
        }
        if self.prune && places.is_empty() {
            return Err(wrong((0, "it is empty; to remove every topic, write [topics]".into())));
        }
        let mut report =
            client.call(Method::POST, "/apply", Some(wish)).await.map_err(|failure| {
                let CliError::Usage(why) = failure else { return failure };
                let leads_to = |(path, _): &&(String, _)| {
                    why.strip_prefix(path).is_some_and(|rest| rest.starts_with(['.', '[', ':']))
                };
                let nearest = places.iter().filter(leads_to).max_by_key(|(path, _)| path.len());
                wrong((nearest.map_or(0, |(_, at)| *at), why))
            })?;
        let Value::Array(changes) = report["changes"].take() else { return output::json(&report) };
        let columns = ["action", "topic", "subscription", "secret"];
        let shown = if changes.iter().any(|it| it["secret"].is_string()) { 4 } else { 3 };
        output::list("changes", &columns[..shown], changes, client.json)
    }
}
