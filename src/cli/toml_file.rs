//! Reads the TOML files that users write, which are the settings file and the file of `apply`, and names the line
//! of each error.

use std::path::Path;

use toml::Spanned;
use toml::de::DeTable;

use super::{CliError, Result};

/// A byte position in the file, and what is wrong there.
pub(super) type FileError = (usize, String);

pub(super) struct TomlFile {
    name: String,
    text: String,
}

/// The value of an environment variable, which must be set and not empty.
pub(super) fn variable(name: &str) -> std::result::Result<String, String> {
    std::env::var(name)
        .ok()
        .filter(|it| !it.is_empty())
        .ok_or_else(|| format!("the variable {name} is not set"))
}

/// `NAME`, if `text` starts with `${NAME}`.
pub(super) fn leading_variable(text: &str) -> Option<&str> {
    let rest = text.strip_prefix("${")?;
    let (name, rest) =
        rest.split_at(rest.find(|it: char| !it.is_ascii_alphanumeric() && it != '_')?);
    rest.starts_with('}').then_some(name)
}

/// Puts quotes around each `${NAME}` that stands for a whole value, as in `rate = ${RATE}`, which is not TOML. The
/// parser's errors tell those from the ones in strings and comments.
fn quote_variables(mut text: String) -> String {
    loop {
        let errors = DeTable::parse_recoverable(&text).1;
        let at = |start: usize| {
            Some((start, start + leading_variable(text.get(start..)?)?.len() + "${}".len()))
        };
        let positions = errors.iter().filter_map(|it| Some(it.span()?.start));
        let mut bare =
            Vec::from_iter(positions.filter_map(|it| at(it).or_else(|| at(it.checked_sub(1)?))));
        bare.retain(|(start, _)| text[..*start].trim_end().ends_with(['=', '[', ',']));
        bare.sort_unstable();
        bare.dedup();
        if bare.is_empty() {
            return text;
        }
        let (mut quoted, mut done) = (String::new(), 0);
        for (start, end) in bare {
            quoted.extend([&text[done..start], "\"", &text[start..end], "\""]);
            done = end;
        }
        text = quoted + &text[done..];
    }
}

impl TomlFile {
    /// The path `-` is standard input.
    pub(super) fn read(path: &Path) -> Result<Self> {
        let (name, text) = match path.to_str() {
            Some("-") => ("standard input".into(), std::io::read_to_string(std::io::stdin())),
            _ => (path.display().to_string(), std::fs::read_to_string(path)),
        };
        let text = text.map_err(|error| CliError::Usage(format!("{name}: {error}")))?;
        Ok(TomlFile { name, text: quote_variables(text) })
    }

    pub(super) fn parse(&self) -> Result<Spanned<DeTable<'_>>> {
        DeTable::parse(&self.text).map_err(|error| {
            self.error((error.span().map_or(0, |it| it.start), error.message().into()))
        })
    }

    pub(super) fn error(&self, (position, why): FileError) -> CliError {
        let line = self.text.bytes().take(position).filter(|byte| *byte == b'\n').count() + 1;
        CliError::Usage(format!("{}, line {line}: {why}", self.name))
    }
}
