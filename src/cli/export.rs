//! `nightdesk event export` and `event import`. The format is one event on each line, as the API shows it.

use std::io::{self, BufRead, Read, Write};
use std::path::PathBuf;

use http::Method;
use serde_json::{Value, json};

use super::client::ApiClient;
use super::identity::BodyDecryptor;
use super::{CliError, Result, limits, output, topic};

// The flags are serialized as the query string of the API call.
#[derive(clap::Args, serde::Serialize)]
pub(super) struct ExportFlags {
    #[serde(skip)]
    topic: String,
    /// The first offset
    #[arg(long, value_name = "OFFSET")]
    from: Option<u64>,
    /// Only events received on this date (in UTC) or at this RFC 3339 time, or later
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Only events received on this date or at this time, or earlier
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// Include senders' Authorization and Cookie headers, which are otherwise masked
    #[arg(long)]
    #[serde(rename = "credentials")]
    with_credentials: bool,
}

#[derive(clap::Args)]
pub(super) struct ImportFlags {
    topic: String,
    /// A file that `event export` wrote [default: standard input]
    #[arg(long, short, conflicts_with = "path")]
    file: Option<PathBuf>,
    /// The same as --file
    #[arg(value_name = "FILE")]
    path: Option<PathBuf>,
}

impl ExportFlags {
    /// Leaves out erased events, and events that arrive after the export has begun.
    pub(super) async fn run(mut self, client: &ApiClient, decryptor: &BodyDecryptor) -> Result {
        let path = topic::path(&self.topic);
        let end = client.get(&format!("{path}?consistency=strong")).await?["next"].as_u64();
        let mut out = io::BufWriter::new(io::stdout());
        loop {
            let query = serde_urlencoded::to_string(&self)
                .map_err(|error| CliError::Usage(error.to_string()))?;
            let page = decryptor.decrypt_page(
                client.get(&format!("{path}/events?limit=500&consistency=strong&{query}")).await?,
            )?;
            let events = page["events"].as_array().into_iter().flatten();
            for event in events.filter(|it| it["erased"] != true && it["offset"].as_u64() < end) {
                writeln!(out, "{event}")?;
            }
            self.from = page["next"].as_u64();
            if page["more"] == false || self.from.is_none() || self.from >= end {
                return Ok(out.flush()?);
            }
        }
    }
}

/// Sends events to a topic in batches, and counts them.
struct Importer<'a> {
    client: &'a ApiClient,
    path: String,
    /// The events that have not been sent, and the line of each.
    batch: Vec<Value>,
    lines: Vec<usize>,
    batch_bytes: usize,
    imported: u64,
    duplicates: u64,
}

impl Importer<'_> {
    async fn flush(&mut self) -> Result {
        let body = json!({ "events": std::mem::take(&mut self.batch) });
        let answer =
            self.client.call(Method::POST, &self.path, Some(body)).await.map_err(|failure| {
                let CliError::Usage(why) = failure else { return failure };
                // The node names the event as `events[N]`.
                let at_line = why
                    .strip_prefix("events[")
                    .and_then(|it| it.split_once(']'))
                    .and_then(|(n, rest)| {
                        Some(format!(
                            "line {}: {}",
                            self.lines.get(n.parse::<usize>().ok()?)?,
                            rest.trim_start_matches(['.', ':', ' '])
                        ))
                    });
                CliError::Usage(at_line.unwrap_or(why))
            })?;
        self.imported += answer["imported"].as_u64().unwrap_or(0);
        self.duplicates += answer["duplicates"].as_u64().unwrap_or(0);
        (self.lines, self.batch_bytes) = (Vec::new(), 0);
        Ok(())
    }

    async fn import(&mut self, mut input: impl BufRead) -> Result {
        let mut line = String::new();
        for number in 1.. {
            let at_line =
                |why: &dyn std::fmt::Display| CliError::Usage(format!("line {number}: {why}"));
            line.clear();
            match input
                .by_ref()
                .take(limits::IMPORT_LINE_BYTES)
                .read_line(&mut line)
                .map_err(|it| at_line(&it))? as u64
            {
                0 => break,
                limits::IMPORT_LINE_BYTES => return Err(at_line(&"it is longer than any event")),
                _ => {}
            }
            // Some editors start a file with a byte order mark.
            let text = line.trim_start_matches('\u{feff}').trim();
            if text.is_empty() {
                continue;
            }
            let event = serde_json::from_str(text)
                .map_err(|it| at_line(&format!("it is not JSON, at column {}", it.column())))?;
            if self.batch.len() == limits::IMPORT_BATCH_EVENTS
                || self.batch_bytes + text.len() > limits::IMPORT_BATCH_BYTES
            {
                self.flush().await?;
            }
            self.batch.push(event);
            self.lines.push(number);
            self.batch_bytes += text.len();
        }
        self.flush().await
    }
}

impl ImportFlags {
    pub(super) async fn run(self, client: &ApiClient) -> Result {
        let input: Box<dyn Read> = match self.file.or(self.path).filter(|it| it.as_os_str() != "-")
        {
            Some(file) => Box::new(
                std::fs::File::open(&file)
                    .map_err(|it| CliError::Usage(format!("{}: {it}", file.display())))?,
            ),
            None => Box::new(io::stdin()),
        };
        let path = topic::path(&self.topic) + "/events";
        let mut importer = Importer {
            client,
            path,
            batch: Vec::new(),
            lines: Vec::new(),
            batch_bytes: 0,
            imported: 0,
            duplicates: 0,
        };
        let result = importer.import(io::BufReader::new(input)).await;
        // After a failure too, the user needs to know how far it got.
        output::record(
            &json!({ "imported": importer.imported, "duplicates": importer.duplicates }),
            client.json,
        )?;
        result
    }
}
