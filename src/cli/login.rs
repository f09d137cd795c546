//! `login` and `logout`. A session is kept for its node's URL only, and sent nowhere else.

use std::fs::{DirBuilder, OpenOptions};
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use http::Method;
use serde_json::json;
use ssh_key::{HashAlg, LineEnding, PrivateKey};

use super::client::{ApiClient, ConnectionFlags, escaped};
use super::{CliError, Result, output};

#[derive(clap::Args)]
pub(super) struct LoginCommand {
    user: String,
    /// Sign a challenge with this OpenSSH Ed25519 key, in place of a password
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    #[command(flatten)]
    connection: ConnectionFlags,
}

fn folder() -> Option<PathBuf> {
    let state = std::env::var_os("XDG_STATE_HOME").filter(|it| !it.is_empty()).map(PathBuf::from);
    Some(state.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("nightdesk"))
}

pub(super) fn made_folder() -> Result<PathBuf> {
    let folder = folder().ok_or_else(|| {
        CliError::Other("there is no HOME to keep anything in; set XDG_STATE_HOME".into())
    })?;
    let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
    made.map_err(|error| CliError::Other(format!("{}: {error}", folder.display()))).map(|()| folder)
}

pub(super) fn saved(url: &str) -> Option<String> {
    std::fs::read_to_string(folder()?.join(escaped(url))).ok()
}

/// From the terminal, or else the first line of standard input.
pub(super) fn secret(prompt: &str) -> io::Result<String> {
    if io::stdin().is_terminal() {
        rpassword::prompt_password(prompt)
    } else {
        io::stdin().lines().next().unwrap_or(Ok(String::new()))
    }
}

fn sign(file: &Path, challenge: &str) -> std::result::Result<String, Box<dyn std::error::Error>> {
    let mut key = PrivateKey::from_openssh(std::fs::read_to_string(file)?.trim())?;
    if key.is_encrypted() {
        key = key.decrypt(secret("Passphrase: ")?)?;
    }
    Ok(key.sign("nightdesk", HashAlg::Sha512, challenge.as_bytes())?.to_pem(LineEnding::LF)?)
}

impl LoginCommand {
    pub(super) async fn run(self) -> Result {
        let (client, mut proof) = (ApiClient::new(self.connection)?, json!({ "user": self.user }));
        if let Some(file) = self.key {
            let challenge = output::text(
                &client.call(Method::POST, "/sessions/challenges", Some(proof.clone())).await?["challenge"],
            );
            proof["signature"] = sign(&file, &challenge)
                .map_err(|error| CliError::Usage(format!("{}: {error}", file.display())))?
                .into();
            proof["challenge"] = challenge.into();
        } else {
            proof["password"] = secret("Password: ")?.into();
        }
        let session = client.call(Method::POST, "/sessions", Some(proof)).await?;
        if client.json {
            return output::json(&session);
        }
        let folder = made_folder()?;
        let mut file = OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(folder.join(escaped(&client.url)))?;
        file.write_all(output::text(&session["token"]).as_bytes())?;
        Ok(writeln!(
            io::stdout(),
            "Logged in to {} until {}.",
            client.url,
            output::text(&session["expires_at"])
        )?)
    }
}

pub(super) async fn log_out(connection: ConnectionFlags) -> Result {
    let mut client = ApiClient::new(connection)?;
    client.token = Some(
        saved(&client.url)
            .ok_or_else(|| CliError::Other(format!("there is no session at {}", client.url)))?,
    );
    let ended = client.bytes(Method::DELETE, "/sessions/current", None).await;
    // One that has expired is over too.
    if let Err(CliError::Away(why)) = ended {
        return Err(CliError::Away(why));
    }
    Ok(folder()
        .into_iter()
        .try_for_each(|it| std::fs::remove_file(it.join(escaped(&client.url))))?)
}
