//! Flags, output and exit codes.

mod client;
mod cluster;
mod event;
mod fields;
mod folder;
mod output;
mod serve;
mod settings;
mod status;
mod subscription;
mod topic;

use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use nightdesk::ErrorKind;

use self::client::{Client, Connection};

/// Takes a service's POSTs, PUTs and DELETEs, and delivers them unchanged when it is up.
#[derive(Parser)]
#[command(name = "nightdesk", version)]
enum Command {
    /// Run a node
    Serve(Box<serve::Serve>),
    /// Make, change and look at topics
    Topic(Remote<topic::Verb>),
    /// Make, change and look at a topic's subscriptions
    Subscription(Remote<subscription::Verb>),
    /// Send and read events
    Event(Remote<event::Verb>),
    /// Add, remove and look at nodes
    Cluster(Remote<cluster::Verb>),
    /// Show a node's subsystems, and how its subscriptions are doing
    Status(Connection),
    /// Read all of a stopped node's folder, and list what is damaged
    Check(folder::Check),
    /// Write all that a running node has acknowledged to a file
    Backup(folder::Backup),
    /// Make a new cluster of one from a backup
    Restore(folder::Restore),
}

#[derive(clap::Args)]
struct Remote<V: Subcommand> {
    #[command(subcommand)]
    verb: V,
    #[command(flatten)]
    connection: Connection,
}

/// Why the command ends with a code other than 0.
#[derive(Debug)]
enum Failure {
    Usage(String),
    Panic(String),
    Other(String),
    /// The node does not answer, or says to try again.
    Away(String),
    /// Whoever read the output has had enough.
    OutputClosed,
}

type Result<T = ()> = std::result::Result<T, Failure>;

impl From<nightdesk::Error> for Failure {
    fn from(error: nightdesk::Error) -> Self {
        match error.kind() {
            ErrorKind::Invalid => Failure::Usage(error.to_string()),
            ErrorKind::Failed => Failure::Panic(error.to_string()),
            _ => Failure::Other(error.to_string()),
        }
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        if error.kind() == std::io::ErrorKind::BrokenPipe {
            Failure::OutputClosed
        } else {
            Failure::Other(error.to_string())
        }
    }
}

pub(crate) fn run() -> ExitCode {
    let (code, message) = match Command::try_parse().map(execute) {
        Ok(Ok(()) | Err(Failure::OutputClosed)) => return ExitCode::SUCCESS,
        Ok(Err(Failure::Other(message) | Failure::Away(message))) => (1, message),
        Ok(Err(Failure::Usage(message))) => (2, message),
        Ok(Err(Failure::Panic(message))) => (70, message),
        Err(usage) => {
            let _ = usage.print();
            return ExitCode::from(if usage.use_stderr() { 2 } else { 0 });
        }
    };
    let _ = writeln!(std::io::stderr(), "error: {message}");
    ExitCode::from(code)
}

fn execute(command: Command) -> Result {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(async {
        match command {
            Command::Serve(serve) => serve.run().await,
            Command::Topic(it) => it.verb.run(&Client::new(it.connection)?).await,
            Command::Subscription(it) => it.verb.run(&Client::new(it.connection)?).await,
            Command::Event(it) => it.verb.run(&Client::new(it.connection)?).await,
            Command::Cluster(it) => it.verb.run(&Client::new(it.connection)?).await,
            Command::Check(check) => check.run().await,
            Command::Backup(backup) => backup.run().await,
            Command::Restore(restore) => restore.run().await,
            Command::Status(connection) => status::run(&Client::new(connection)?).await,
        }
    });
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}
