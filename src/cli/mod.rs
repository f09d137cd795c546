//! Flags, output and exit codes.

mod access;
mod apply;
mod bench;
mod client;
mod cluster;
#[path = "../model/duration.rs"]
mod duration;
mod event;
mod fields;
mod folder;
mod identity;
mod listen;
mod login;
mod output;
mod serve;
mod settings;
mod socket;
mod status;
mod subscription;
mod topic;
mod values;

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
    Event {
        #[command(flatten)]
        remote: Remote<event::Verb>,
        #[command(flatten)]
        identity: identity::Identity,
    },
    /// Make topics and subscriptions match a file
    Apply(apply::Apply),
    /// Relay a topic's events to a service on this machine
    Listen(listen::Listen),
    /// Measure a running node or cluster
    Bench(Remote<bench::Trial>),
    /// Make, change and look at users
    User(Remote<access::UserVerb>),
    /// Make, list and revoke tokens for programs
    Token(Remote<access::TokenVerb>),
    /// Begin a session, which later commands then use
    Login(login::Login),
    /// End that session
    Logout(Connection),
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
    /// Print what makes a shell complete these commands
    Completions { shell: clap_complete::Shell },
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
            Command::Event { remote, identity } => {
                remote.verb.run(&Client::new(remote.connection)?, &identity.load()?).await
            }
            Command::Cluster(it) => it.verb.run(&Client::new(it.connection)?).await,
            Command::User(it) => it.verb.run(&Client::new(it.connection)?).await,
            Command::Token(it) => it.verb.run(&Client::new(it.connection)?).await,
            Command::Listen(listen) => listen.run().await,
            Command::Bench(it) => it.verb.run(Client::new(it.connection)?).await,
            Command::Apply(apply) => apply.run().await,
            Command::Login(login) => login.run().await,
            Command::Logout(connection) => login::log_out(connection).await,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(
                    shell,
                    &mut <Command as clap::CommandFactory>::command(),
                    "nightdesk",
                    &mut script,
                );
                Ok(std::io::stdout().write_all(&script)?)
            }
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
