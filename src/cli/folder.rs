//! The `nightdesk check`, `backup` and `restore` commands. `check` reads a stopped node's data
//! folder and lists damage. `backup` downloads a backup from a running node, and `restore` creates
//! a data folder from one.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use http::Method;
use http_body_util::BodyExt;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use nightdesk::{Config, Damage, Node};
use serde_json::{Value, json};

use super::client::{ApiClient, ConnectionFlags};
use super::identity::IdentityFlags;
use super::recipient::parse_recipient;
use super::secrets_key::SecretsKeyFlags;
use super::settings::DEFAULT_DATA;
use super::{CliError, Result, limits, output};

const REPAIR_ADVICE: &str = "A member of a cluster repairs this from its peers when it starts. For a node that is alone, see \"Damage\" in docs/storage.md.";

#[derive(clap::Args)]
pub(super) struct CheckCommand {
    /// The data folder of a node that is stopped
    #[arg(long, env = "NIGHTDESK_DATA", value_name = "DIR", default_value = DEFAULT_DATA)]
    data: PathBuf,
    #[command(flatten)]
    key: SecretsKeyFlags,
    /// Print JSON, not a table
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub(super) struct BackupCommand {
    /// The file to write the backup to
    file: PathBuf,
    /// Encrypt the backup to this age or SSH Ed25519 public key; repeat it for more keys
    #[arg(long, value_name = "KEY")]
    encrypt_to: Vec<String>,
    #[command(flatten)]
    connection: ConnectionFlags,
}

#[derive(clap::Args)]
pub(super) struct RestoreCommand {
    /// A file that `nightdesk backup` wrote
    file: PathBuf,
    /// The new node's data folder
    #[arg(long, env = "NIGHTDESK_DATA", value_name = "DIR", default_value = DEFAULT_DATA)]
    data: PathBuf,
    /// The new node's name [default: its id]
    #[arg(long, env = "NIGHTDESK_NAME")]
    name: Option<String>,
    /// The secret with which nodes that use --peers can join the new cluster
    #[arg(long, env = "NIGHTDESK_CLUSTER_SECRET", value_name = "SECRET", hide_env_values = true)]
    cluster_secret: Option<String>,
    /// Pause every subscription, so that the new cluster calls no subscriber until it is resumed
    #[arg(long)]
    paused: bool,
    #[command(flatten)]
    key: SecretsKeyFlags,
    #[command(flatten)]
    identity: IdentityFlags,
}

/// Returns a callback that takes the bytes done and the total bytes, and updates a progress bar.
/// The bar is drawn only on a terminal, and is cleared when the callback is dropped.
fn progress_bar() -> impl FnMut(u64, u64) + Send {
    let style = ProgressStyle::with_template(
        "{wide_bar} {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left",
    );
    let bar = ProgressBar::new(0)
        .with_style(style.unwrap_or(ProgressStyle::default_bar()))
        .with_finish(ProgressFinish::AndClear);
    move |done, total| {
        bar.set_length(total.max(done));
        bar.set_position(done);
    }
}

/// One row of `check`'s output. `from` and `to` are the first and last affected offsets, inclusive.
/// `to` is null if the range has no known end.
fn damage_row(Damage { file, problem, events, .. }: Damage) -> Value {
    let (topic, offsets) = events.unzip();
    let (from, to) =
        offsets.map(|it| (it.start.0, (it.end.0 != u64::MAX).then(|| it.end.0 - 1))).unzip();
    json!({ "file": file, "problem": problem, "topic": topic, "from": from, "to": to })
}

impl CheckCommand {
    pub(super) async fn run(self) -> Result {
        let rows = Vec::from_iter(
            Node::check(self.key.add_to(Config::on_disk(self.data))?, progress_bar())
                .await?
                .into_iter()
                .map(damage_row),
        );
        let is_intact = rows.is_empty();
        if is_intact && !self.json {
            return Ok(writeln!(io::stdout(), "Nothing is damaged.")?);
        }
        output::list("damage", &["file", "topic", "from", "to", "problem"], rows, self.json)?;
        if is_intact {
            Ok(())
        } else {
            Err(CliError::Other(format!("the folder is damaged. {REPAIR_ADVICE}")))
        }
    }
}

impl BackupCommand {
    pub(super) async fn run(self) -> Result {
        let client = ApiClient::new(self.connection)?;
        let encryptor =
            (!self.encrypt_to.is_empty()).then(|| encryptor(&self.encrypt_to)).transpose()?;
        let mut temp_path = self.file.clone().into_os_string();
        temp_path.push(".part");
        let written = download(&client, temp_path.as_ref(), encryptor).await;
        // Download to a temporary file, so that only a complete backup replaces an older one.
        let bytes = written.inspect_err(|_| _ = fs::remove_file(&temp_path))?;
        fs::rename(&temp_path, &self.file)?;
        output::record(
            &json!({ "file": self.file.display().to_string(), "bytes": bytes }),
            client.json,
        )
    }
}

fn encryptor(keys: &[String]) -> Result<age::Encryptor> {
    // The error does not quote the key, which may be a private key that was given by mistake.
    let unusable = || {
        CliError::Usage(
            "--encrypt-to takes a public key that starts with age1 or ssh-ed25519".into(),
        )
    };
    let recipients = Option::<Vec<_>>::from_iter(keys.iter().map(|it| parse_recipient(it)))
        .ok_or_else(unusable)?;
    age::Encryptor::with_recipients(recipients.iter().map(|it| &**it))
        .map_err(|error| CliError::Usage(format!("--encrypt-to: {error}")))
}

/// Downloads a backup into the file `to` and syncs it. Returns its size in bytes. Only the file's
/// owner may read it, because a backup holds secrets.
async fn download(client: &ApiClient, to: &Path, encryptor: Option<age::Encryptor>) -> Result<u64> {
    let write_error = |error| CliError::Other(format!("cannot write {}: {error}", to.display()));
    let mut file = OpenOptions::new()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(to)
        .map_err(write_error)?;
    if let Some(encryptor) = encryptor {
        let mut encrypted = encryptor.wrap_output(&mut file).map_err(write_error)?;
        stream_backup(client, |piece| encrypted.write_all(piece).map_err(write_error)).await?;
        encrypted.finish().map_err(write_error)?;
    } else {
        stream_backup(client, |piece| file.write_all(piece).map_err(write_error)).await?;
    }
    file.sync_all().and_then(|()| file.metadata()).map(|it| it.len()).map_err(write_error)
}

async fn stream_backup(client: &ApiClient, mut write: impl FnMut(&[u8]) -> Result) -> Result {
    let (head, mut body) = client
        .send_streaming(client.api_request(Method::GET, "/backup"), Default::default())
        .await?
        .into_parts();
    let total = head
        .headers
        .get("nightdesk-bytes")
        .and_then(|it| it.to_str().ok()?.parse().ok())
        .unwrap_or(0);
    let mut progress = progress_bar();
    let mut done = 0;
    let interrupted =
        || CliError::Other("the backup was cut short; the node's log says why".into());
    while let Some(frame) = tokio::time::timeout(limits::RESPONSE_TIMEOUT, body.frame())
        .await
        .map_err(|_| interrupted())?
    {
        let piece = frame.map_err(|_| interrupted())?.into_data().unwrap_or_default();
        write(&piece)?;
        done += piece.len() as u64;
        progress(done, total);
    }
    Ok(())
}

impl RestoreCommand {
    pub(super) async fn run(self) -> Result {
        let config =
            self.name.into_iter().fold(self.key.add_to(Config::on_disk(self.data))?, Config::name);
        let config = self
            .cluster_secret
            .iter()
            .map(|it| it.trim())
            .filter(|it| !it.is_empty())
            .fold(config, Config::cluster_secret);
        let config = if self.paused { config.pause_delivery() } else { config };
        let keys = self.identity.load()?;
        Node::restore_with(config, self.file, move |file| keys.decrypt_file(file), progress_bar())
            .await?;
        if self.paused {
            writeln!(io::stdout(), "Every subscription is paused.")?;
        }
        Ok(writeln!(
            io::stdout(),
            "Restored, as a cluster of one with the old tokens. Start it, and let other nodes join."
        )?)
    }
}
