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

pub(super) const OPEN_FILES: u64 = 1 << 20;

const SIGXFSZ: i32 = 25;

#[derive(clap::Args)]
pub(super) struct ServeCommand {
    #[command(flatten)]
    settings: NodeSettings,
    /// A TOML file with any of these settings, such as forward_to = "http://localhost:3000"
    #[arg(long, env = "NIGHTDESK_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Give the user admin a new token, in DIR/admin.token, and revoke the last one from there
    #[arg(long)]
    reset_admin_token: bool,
}

impl ServeCommand {
    pub(super) async fn run(self) -> Result {
        let file = self.config.as_deref().map(NodeSettings::from_file).transpose()?;
        let settings = self.settings.over(file.unwrap_or_default());
        start_logging(settings.log.unwrap_or_default(), settings.log_format.unwrap_or_default());
        // The usual soft limit, 1,024, is less than one busy sender's connections.
        if let Err(error) = rlimit::increase_nofile_limit(OPEN_FILES) {
            tracing::warn!("the limit on open files stays as it is: {error}");
        }
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);

        // Once it is caught, a limit on the size of files is an error like a full disk, and no death.
        let _size_limit = signal(SignalKind::from_raw(SIGXFSZ))?;
        // A closed terminal or a log rotation sends this. Nothing needs reloading: certificates are watched.
        let _hangup = signal(SignalKind::hangup())?;
        let forwards = settings.forward_to.is_some();
        let mut told_to_stop = std::pin::pin!(async {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            tracing::info!("stopping");
        });
        let (system, config) = (System::new(), settings.config()?);
        let config = if self.reset_admin_token { config.reset_admin_token() } else { config };
        let node = tokio::select! {
            node = Node::start_in(&system, config) => Some(node?),
            () = &mut told_to_stop => None,
        };
        let Some(node) = node else {
            return Ok(system.stop().await.map_err(nightdesk::Error::from)?);
        };
        if let Some(url) = node.url() {
            let hint = if forwards { format!("post to {url}/in/default\n") } else { String::new() };
            // A node goes on whether or not anyone reads this.
            let _ = write!(std::io::stdout(), "listening on {url}\n{hint}");
        }
        tokio::select! {
                    () = told_to_stop => {}
        failed = node.stopped() => return Ok(failed?),
        }
        Ok(node.stop().await?)
    }
}

/// Libraries are left out: what matters of theirs comes back to us as an error.
fn start_logging(level: Level, format: LogFormat) {
    let level = match level {
        Level::Error => LevelFilter::ERROR,
        Level::Warn => LevelFilter::WARN,
        Level::Info => LevelFilter::INFO,
        Level::Debug => LevelFilter::DEBUG,
    };
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    let lines = if format == LogFormat::Json {
        lines.json().flatten_event(true).with_span_list(false).boxed()
    } else {
        lines.boxed()
    };
    tracing_subscriber::registry()
        .with(lines)
        .with(Targets::new().with_target("nightdesk", level))
        .init();
}
