//! The `nightdesk` command line: parses the arguments, runs the chosen command, and turns its error
//! into an exit code. `serve` runs a node, and most other commands call a running node's HTTP API.
//! In this module and its children, doc comments on clap types are the `--help` text.

mod access;
mod alerts;

mod apply;
mod bench;
mod client;
mod cluster;
#[path = "../model/duration.rs"]
mod duration;
mod error;
mod event;
mod export;

mod fields;
mod folder;
mod identity;
mod instance;
mod leasing;
mod limits;
mod listen;
mod local_node;
mod login;
mod output;
#[path = "../model/recipient.rs"]
mod recipient;
mod schedule;
mod secrets_key;
mod serve;
mod settings;
mod socket;
mod state_folder;
mod status;
mod subscription;
mod toml_file;
mod topic;

mod url;
mod values;
#[path = "../model/wording.rs"]
mod wording;
mod work;

use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use self::client::{ApiClient, ConnectionFlags};
use self::error::{CliError, Result};

/// Stores HTTP requests for a service, and delivers them unchanged when the service is up.
#[derive(Parser)]
#[command(name = "nightdesk", version)]
enum Command {
    /// Run a node
    Serve(Box<serve::ServeCommand>),
    /// Create, change and show topics
    Topic(RemoteCommand<topic::TopicCommand>),
    /// Create, change and show a topic's subscriptions
    Subscription(RemoteCommand<subscription::SubscriptionCommand>),
    /// Create, change and show the schedules that send events to a topic
    Schedule(RemoteCommand<schedule::ScheduleCommand>),
    /// List, show and repair the instances of a durable machine
    Instance(RemoteCommand<instance::InstanceCommand>),
    /// Send and read events
    Event {
        #[command(flatten)]
        remote: RemoteCommand<event::EventCommand>,
        #[command(flatten)]
        identity: identity::IdentityFlags,
    },
    /// Make topics and subscriptions match a TOML file
    Apply(apply::ApplyCommand),
    /// Relay a topic's events to a service on this machine
    Listen(listen::ListenCommand),
    /// Run a command for each event of a pull subscription
    Work(work::WorkCommand),
    /// Benchmark a running node or cluster
    Bench(RemoteCommand<bench::BenchCommand>),
    /// Create, change and show users
    User(RemoteCommand<access::UserCommand>),
    /// Create, list and revoke tokens for programs
    Token(RemoteCommand<access::TokenCommand>),
    /// Log in, and save the session for later commands
    Login(login::LoginCommand),
    /// End the saved session
    Logout(ConnectionFlags),
    /// Add, remove and show nodes
    Cluster(RemoteCommand<cluster::ClusterSubcommand>),
    /// Show a node's subsystems, and the progress of all subscriptions
    Status(ConnectionFlags),
    /// List the latest alerts, newest first
    Alerts(alerts::AlertsCommand),
    /// Remove erased, expired and deleted data from every node's disk now
    Compact(ConnectionFlags),
    /// Check a stopped node's data folder, and list any damage
    Check(folder::CheckCommand),
    /// Write everything that a running node has acknowledged to a backup file
    Backup(folder::BackupCommand),
    /// Create a new single-node cluster from a backup
    Restore(folder::RestoreCommand),
    /// Print a shell completion script
    Completions { shell: clap_complete::Shell },
    /// Write a man page for each command into this folder
    ManPages { folder: std::path::PathBuf },
}

// A group of subcommands, together with the flags that say which node they call.
#[derive(clap::Args)]
struct RemoteCommand<V: Subcommand> {
    #[command(subcommand)]
    verb: V,
    #[command(flatten)]
    connection: ConnectionFlags,
}

/// Runs the command in the process's arguments, and prints its error, if any.
pub(crate) fn run() -> ExitCode {
    let (code, message) = match Command::try_parse().map(execute) {
        Ok(Ok(()) | Err(CliError::OutputClosed)) => return ExitCode::SUCCESS,
        Ok(Err(CliError::Other(message) | CliError::Unavailable(message))) => (1, message),
        Ok(Err(CliError::Usage(message))) => (2, message),
        Ok(Err(CliError::Drift)) => return ExitCode::from(3),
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
            Command::Schedule(it) => it.verb.run(&ApiClient::new(it.connection)?).await,
            Command::Instance(it) => it.verb.run(&ApiClient::new(it.connection)?).await,
            Command::Cluster(it) => it.verb.run(&ApiClient::new(it.connection)?).await,
            Command::User(it) => it.verb.run(&ApiClient::new(it.connection)?).await,
            Command::Token(it) => it.verb.run(&ApiClient::new(it.connection)?).await,
            Command::Listen(listen) => listen.run().await,
            Command::Work(work) => work.run().await,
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
            Command::ManPages { folder } => {
                let written = std::fs::create_dir_all(&folder).and_then(|()| {
                    clap_mangen::generate_to(<Command as clap::CommandFactory>::command(), &folder)
                });
                written.map_err(|error| CliError::Other(format!("{}: {error}", folder.display())))
            }
            Command::Alerts(alerts) => alerts.run().await,
            Command::Compact(connection) => cluster::compact(&ApiClient::new(connection)?).await,
            Command::Check(check) => check.run().await,
            Command::Backup(backup) => backup.run().await,
            Command::Restore(restore) => restore.run().await,
            Command::Status(connection) => status::run(&ApiClient::new(connection)?).await,
        }
    });
    // Do not wait for blocking tasks: a DNS lookup that hangs would delay the exit.
    runtime.shutdown_background();
    result
}
