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

use self::client::{ApiClient, ConnectionFlags};

/// Takes a service's POSTs, PUTs and DELETEs, and delivers them unchanged when it is up.
#[derive(Parser)]
#[command(name = "nightdesk", version)]
enum Command {
    /// Run a node
    Serve(Box<serve::ServeCommand>),
    /// Make, change and look at topics
    Topic(RemoteCommand<topic::TopicCommand>),
    /// Make, change and look at a topic's subscriptions
    Subscription(RemoteCommand<subscription::SubscriptionCommand>),
    /// Send and read events
    Event {
        #[command(flatten)]
        remote: RemoteCommand<event::EventCommand>,
        #[command(flatten)]
        identity: identity::IdentityFlags,
    },
    /// Make topics and subscriptions match a file
    Apply(apply::ApplyCommand),
    /// Relay a topic's events to a service on this machine
    Listen(listen::ListenCommand),
    /// Measure a running node or cluster
    Bench(RemoteCommand<bench::BenchCommand>),
    /// Make, change and look at users
    User(RemoteCommand<access::UserCommand>),
    /// Make, list and revoke tokens for programs
    Token(RemoteCommand<access::TokenCommand>),
    /// Begin a session, which later commands then use
    Login(login::LoginCommand),
    /// End that session
    Logout(ConnectionFlags),
    /// Add, remove and look at nodes
    Cluster(RemoteCommand<cluster::ClusterSubcommand>),
    /// Show a node's subsystems, and how its subscriptions are doing
    Status(ConnectionFlags),
    /// Read all of a stopped node's folder, and list what is damaged
    Check(folder::CheckCommand),
    /// Write all that a running node has acknowledged to a file
    Backup(folder::BackupCommand),
    /// Make a new cluster of one from a backup
    Restore(folder::RestoreCommand),
    /// Print what makes a shell complete these commands
    Completions { shell: clap_complete::Shell },
}

#[derive(clap::Args)]
struct RemoteCommand<V: Subcommand> {
    #[command(subcommand)]
    verb: V,
    #[command(flatten)]
    connection: ConnectionFlags,
}

/// Why the command ends with a code other than 0.
#[derive(Debug)]
enum CliError {
    Usage(String),
    Panic(String),
    Other(String),
    /// The node does not answer, or says to try again.
    Away(String),
    /// Whoever read the output has had enough.
    OutputClosed,
}

type Result<T = ()> = std::result::Result<T, CliError>;

impl From<nightdesk::Error> for CliError {
    fn from(error: nightdesk::Error) -> Self {
        match error.kind() {
            ErrorKind::Invalid => CliError::Usage(error.to_string()),
            ErrorKind::Failed => CliError::Panic(error.to_string()),
            _ => CliError::Other(error.to_string()),
        }
    }
}

impl From<std::io::Error> for CliError {
    fn from(error: std::io::Error) -> Self {
        if error.kind() == std::io::ErrorKind::BrokenPipe {
            CliError::OutputClosed
        } else {
            CliError::Other(error.to_string())
        }
    }
}

pub(crate) fn run() -> ExitCode {
    let (code, message) = match Command::try_parse().map(execute) {
        Ok(Ok(()) | Err(CliError::OutputClosed)) => return ExitCode::SUCCESS,
        Ok(Err(CliError::Other(message) | CliError::Away(message))) => (1, message),
        Ok(Err(CliError::Usage(message))) => (2, message),
        Ok(Err(CliError::Panic(message))) => (70, message),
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
            Command::Topic(it) => it.verb.run(&ApiClient::new(it.connection)?).await,
            Command::Subscription(it) => it.verb.run(&ApiClient::new(it.connection)?).await,
            Command::Event { remote, identity } => {
                remote.verb.run(&ApiClient::new(remote.connection)?, &identity.load()?).await
            }
            Command::Cluster(it) => it.verb.run(&ApiClient::new(it.connection)?).await,
            Command::User(it) => it.verb.run(&ApiClient::new(it.connection)?).await,
            Command::Token(it) => it.verb.run(&ApiClient::new(it.connection)?).await,
            Command::Listen(listen) => listen.run().await,
            Command::Bench(it) => it.verb.run(ApiClient::new(it.connection)?).await,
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
            Command::Status(connection) => status::run(&ApiClient::new(connection)?).await,
        }
    });
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}
