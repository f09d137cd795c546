//! The `nightdesk serve` command. It merges the settings, sets up logging and signal handlers, and
//! runs a node until SIGTERM or SIGINT arrives or the node fails.

use std::io::Write;
use std::path::PathBuf;

use nightdesk::Node;
use nightdesk::actors::System;
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::Result;

use super::settings::NodeSettings;
use super::values::{Level, LogFormat};

/// The soft limit on open files to ask for. The hard limit may cap it.
pub(super) const MAX_OPEN_FILES: u64 = 1 << 20;

/// The signal that a process gets when a write exceeds its file size limit.
const SIGXFSZ: i32 = 25;

#[derive(clap::Args)]
pub(super) struct ServeCommand {
    #[command(flatten)]
    settings: NodeSettings,
    /// A TOML file with any of these settings, such as forward_to = "http://localhost:3000", or - for
    /// standard input
    #[arg(long, short = 'f', env = "NIGHTDESK_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Write a new token for the user admin to DIR/admin.token, and revoke the previous one
    #[arg(long)]
    reset_admin_token: bool,
}

impl ServeCommand {
    pub(super) async fn run(self) -> Result {
        let file = self.config.as_deref().map(NodeSettings::from_file).transpose()?;
        let settings = self.settings.with_fallback(file.unwrap_or_default());
        start_logging(settings.log.unwrap_or_default(), settings.log_format.unwrap_or_default());
        // One busy sender can open more connections than the usual soft limit of 1,024 allows.
        if let Err(error) = rlimit::increase_nofile_limit(MAX_OPEN_FILES) {
            tracing::warn!("cannot raise the limit on open files: {error}");
        }
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;

        // With a handler installed, exceeding the file size limit fails the write, as a full disk
        // does, instead of killing the process.
        let _size_limit = signal(SignalKind::from_raw(SIGXFSZ))?;
        // Ignore SIGHUP, which a closed terminal or a log rotation sends. There is nothing to
        // reload: the node already watches its certificate files.
        let _hangup = signal(SignalKind::hangup())?;
        let has_forward_to = settings.forward_to.is_some();

        let mut stop_signal = std::pin::pin!(async {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            tracing::info!("stopping");
        });
        let system = System::new();
        let config = settings.into_config()?;
        let config = if self.reset_admin_token { config.reset_admin_token() } else { config };
        let node = tokio::select! {
            node = Node::start_in(&system, config) => Some(node?),
            () = &mut stop_signal => None,
        };
        let Some(node) = node else {
            return Ok(system.stop().await.map_err(nightdesk::Error::from)?);
        };
        if let Some(url) = node.url() {
            let hint =
                if has_forward_to { format!("post to {url}/in/default\n") } else { String::new() };
            // Ignore a write error: the node must keep running if standard output is closed.
            let _ = write!(std::io::stdout(), "listening on {url}\n{hint}");
        }
        tokio::select! {
            () = stop_signal => {}
            failed = node.stopped() => return Ok(failed?),
        }
        Ok(node.stop().await?)
    }
}

/// Logs this project's events to standard error. Logs of dependencies are filtered out, because
/// their important failures reach our code as errors.
fn start_logging(level: Level, format: LogFormat) {
    let level = match level {
        Level::Error => LevelFilter::ERROR,
        Level::Warn => LevelFilter::WARN,
        Level::Info => LevelFilter::INFO,
        Level::Debug => LevelFilter::DEBUG,
    };
    let log_layer = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    let log_layer = if format == LogFormat::Json {
        log_layer.json().flatten_event(true).with_span_list(false).boxed()
    } else {
        log_layer.boxed()
    };
    tracing_subscriber::registry()
        .with(log_layer)
        .with(Targets::new().with_target("nightdesk", level))
        .init();
}
