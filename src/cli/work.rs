//! The `nightdesk work` command, which runs a program for each event of a pull subscription.

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::Stdio;
use std::time::Duration;

use futures_util::future::join_all;
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStderr, Command};

use super::client::{ApiClient, ConnectionFlags};
use super::identity::{BodyDecryptor, IdentityFlags};
use super::leasing::{JobResult, LeaseLoop, until_signal};
use super::subscription::SubscriptionRef;
use super::{CliError, Result, limits};

/// The event's fields that the program gets, each as `NIGHTDESK_EVENT_` and its name in capitals.
const FIELDS: [&str; 8] =
    ["id", "offset", "attempt", "received_at", "method", "path", "query", "headers"];

#[derive(clap::Args)]
#[command(
    after_help = "The command gets the body on standard input, and these variables: NIGHTDESK_EVENT_ID, _TOPIC, \
    _OFFSET, _ATTEMPT, _RECEIVED_AT, _METHOD, _PATH, _QUERY, and _HEADERS as JSON. Exit code 0 acknowledges the event."
)]
pub(super) struct WorkCommand {
    #[command(flatten)]
    subscription: SubscriptionRef,
    /// How many commands may run at once
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    concurrency: u16,
    /// How soon another worker gets an event if this one dies; the lease is extended while the command runs
    #[arg(long, default_value = "30s", value_name = "DURATION", value_parser = super::values::parse_duration_flag)]
    lease: Duration,
    /// The program and its arguments; no shell is involved
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    identity: IdentityFlags,
    #[command(flatten)]
    connection: ConnectionFlags,
}

/// A command in a process group of its own. If it is dropped before it has exited, the whole group is killed.
struct RunningCommand(Child);

impl Drop for RunningCommand {
    fn drop(&mut self) {
        if let Some(group) = self.0.id().and_then(|it| Pid::from_raw(it as i32)) {
            _ = kill_process_group(group, Signal::KILL);
        }
    }
}

impl WorkCommand {
    pub(super) async fn run(self) -> Result {
        let decryptor = self.identity.load()?;
        let leases = LeaseLoop {
            client: ApiClient::new(self.connection)?,
            subscription: self.subscription,
            lease: self.lease,
        };
        let job = async |event: &mut Value| {
            run_command(&self.command, &leases.subscription.topic, &decryptor, event).await
        };
        until_signal(async |stop| {
            join_all((0..self.concurrency).map(|_| leases.run(stop, &job)))
                .await
                .into_iter()
                .collect()
        })
        .await
    }
}

async fn run_command(
    words: &[OsString],
    topic: &str,
    decryptor: &BodyDecryptor,
    event: &mut Value,
) -> Result<JobResult> {
    let body = decryptor.decrypt_event(event)?;
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).env("NIGHTDESK_EVENT_TOPIC", topic);
    for field in FIELDS {
        let value = match &event[field] {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        command.env(format!("NIGHTDESK_EVENT_{}", field.to_uppercase()), value);
    }
    // In its own group, the command is not interrupted by a Ctrl-C that is meant for the worker.
    let mut running =
        match command.stdin(Stdio::piped()).stderr(Stdio::piped()).process_group(0).spawn() {
            Ok(child) => RunningCommand(child),
            Err(error) if error.kind() == io::ErrorKind::ArgumentListTooLong => {
                return Ok(Err("the event's headers are too large for a variable".into()));
            }
            Err(error) => {
                return Err(CliError::Other(format!("cannot run {:?}: {error}", words[0])));
            }
        };
    let (stdin, stderr, mut last_output) =
        (running.0.stdin.take(), running.0.stderr.take(), Vec::new());
    let write_body = async {
        // The command need not read its input.
        if let Some(mut stdin) = stdin {
            _ = stdin.write_all(&body).await;
        }
    };
    let status = {
        let mut streams = std::pin::pin!(async {
            tokio::join!(write_body, copy_stderr(stderr, &mut last_output))
        });
        tokio::select! {
            _ = &mut streams => running.0.wait().await?,
            // A process that the command has left running may keep the streams open.
            status = running.0.wait() => {
                _ = tokio::time::timeout(limits::LISTEN_RETRY_DELAY, streams).await;
                status?
            }
        }
    };
    if status.success() {
        return Ok(Ok(()));
    }
    writeln!(io::stderr(), "event {}: {status}", event["offset"])?;
    Ok(Err(format!("{status}\n{}", String::from_utf8_lossy(&last_output)).trim_end().into()))
}

/// Passes the command's standard error on, and keeps its end in `last_output`.
async fn copy_stderr(stderr: Option<ChildStderr>, last_output: &mut Vec<u8>) {
    let Some(mut stderr) = stderr else { return };
    let mut buffer = vec![0; 8192];
    while let Ok(count @ 1..) = stderr.read(&mut buffer).await {
        _ = io::stderr().write_all(&buffer[..count]);
        last_output.extend_from_slice(&buffer[..count]);
        last_output.drain(..last_output.len().saturating_sub(limits::RECORDED_STDERR_BYTES));
    }
}
