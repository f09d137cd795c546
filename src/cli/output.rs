//! Prints the API's JSON values for the commands: as aligned text for people, or as JSON when
//! `--json` is set.

use std::io::{self, Write};

use serde_json::Value;

use super::Result;

/// Formats a value as one line. Control characters are escaped, so that text from a sender cannot
/// inject terminal escape sequences.
pub(super) fn text(value: &Value) -> String {
    let plain = match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    };
    plain
        .chars()
        .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() })
        .collect()
}

pub(super) fn json(value: &Value) -> Result {
    Ok(writeln!(io::stdout(), "{value:#}")?)
}

/// Prints JSON objects as a table. `columns` names the fields to show.
pub(super) fn table(columns: &[&str], rows: &[Value]) -> Result {
    let heading = columns.iter().map(|column| column.to_uppercase()).collect();
    let rows = rows.iter().map(|row| columns.iter().map(|column| text(&row[column])).collect());
    print_aligned([heading].into_iter().chain(rows).collect())
}

/// Prints one JSON object, with one field per line.
pub(super) fn record(value: &Value, as_json: bool) -> Result {
    if as_json {
        return json(value);
    }
    print_aligned(
        value
            .as_object()
            .into_iter()
            .flatten()
            .map(|(field, value)| vec![field.clone(), text(value)])
            .collect(),
    )
}

/// Prints `rows` as a table, or as a JSON object that has them in the field `key`.
pub(super) fn list(key: &str, columns: &[&str], rows: Vec<Value>, as_json: bool) -> Result {
    if as_json { json(&serde_json::json!({ key: rows })) } else { table(columns, &rows) }
}

/// Prints cells in aligned columns. All rows must have the same length.
fn print_aligned(rows: Vec<Vec<String>>) -> Result {
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let mut out = io::stdout().lock();
    for row in &rows {
        let padded = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| cell.clone() + &" ".repeat(width + 2 - cell.chars().count()));
        writeln!(out, "{}", padded.collect::<String>().trim_end())?;
    }
    Ok(())
}

/// Prints one page of an API list, whose items are in the field `key`. After a table, a hint on
/// standard error says how to get the next page, if there is one.
pub(super) fn page(page: &Value, key: &str, columns: &[&str], as_json: bool) -> Result {
    if as_json {
        return json(page);
    }
    table(columns, page[key].as_array().map_or(&[], Vec::as_slice))?;
    // A page of events has a `next` even at the end of the topic, so `more` decides there.
    if !page["next"].is_null() && (page["more"] == true || key != "events") {
        writeln!(io::stderr(), "There is more: add --from {}", text(&page["next"]))?;
    }
    Ok(())
}
