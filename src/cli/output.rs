//! Tables for people, JSON for programs.

use std::io::{self, Write};

use serde_json::Value;

use super::Result;

/// A value as one line, in which a sender's control characters cannot steer the terminal.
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

pub(super) fn table(columns: &[&str], rows: &[Value]) -> Result {
    let heading = columns.iter().map(|column| column.to_uppercase()).collect();
    let rows = rows.iter().map(|row| columns.iter().map(|column| text(&row[column])).collect());
    grid([heading].into_iter().chain(rows).collect())
}

/// One resource, a field to a line.
pub(super) fn record(value: &Value, as_json: bool) -> Result {
    if as_json {
        return json(value);
    }
    grid(
        value
            .as_object()
            .into_iter()
            .flatten()
            .map(|(field, value)| vec![field.clone(), text(value)])
            .collect(),
    )
}

pub(super) fn list(key: &str, columns: &[&str], rows: Vec<Value>, as_json: bool) -> Result {
    if as_json { json(&serde_json::json!({ key: rows })) } else { table(columns, &rows) }
}

fn grid(rows: Vec<Vec<String>>) -> Result {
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

/// One page of the API's, with a hint if there are more.
pub(super) fn page(page: &Value, key: &str, columns: &[&str], as_json: bool) -> Result {
    if as_json {
        return json(page);
    }
    table(columns, page[key].as_array().map_or(&[], Vec::as_slice))?;
    if page["next"].is_u64() && (page["more"] == true || key != "events") {
        writeln!(io::stderr(), "There is more: add --from {}", page["next"])?;
    }
    Ok(())
}
