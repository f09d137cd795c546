//! The `nightdesk login` and `logout` commands. `login` saves the session's token in a file that is
//! named after the node's URL. Later commands send that token only to the same URL.

use std::fs::OpenOptions;
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use http::Method;
use serde_json::json;
use ssh_key::{HashAlg, LineEnding, PrivateKey};

use super::client::{ApiClient, ConnectionFlags};
use super::state_folder::{create_state_folder, saved_session, state_folder};
use super::url::url_encode;
use super::{CliError, Result, output};

#[derive(clap::Args)]
pub(super) struct LoginCommand {
    user: String,
    /// Log in by signing a challenge with this OpenSSH Ed25519 key, instead of with a password
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    #[command(flatten)]
    connection: ConnectionFlags,
}

/// Prompts for a secret without echoing it. If standard input is not a terminal, reads its first
/// line instead.
pub(super) fn read_secret(prompt: &str) -> io::Result<String> {
    if io::stdin().is_terminal() {
        rpassword::prompt_password(prompt)
    } else {
        io::stdin().lines().next().unwrap_or(Ok(String::new()))
    }
}

/// Signs a login challenge with the OpenSSH private key in `file`. Returns the signature as PEM.
fn sign(file: &Path, challenge: &str) -> std::result::Result<String, Box<dyn std::error::Error>> {
    let mut key = PrivateKey::from_openssh(std::fs::read_to_string(file)?.trim())?;
    if key.is_encrypted() {
        key = key.decrypt(read_secret("Passphrase: ")?)?;
    }
    Ok(key.sign("nightdesk", HashAlg::Sha512, challenge.as_bytes())?.to_pem(LineEnding::LF)?)
}

impl LoginCommand {
    pub(super) async fn run(self) -> Result {
        let client = ApiClient::new(self.connection)?;
        let mut credentials = json!({ "user": self.user });
        if let Some(file) = self.key {
            let challenge = output::text(
                &client
                    .call(Method::POST, "/sessions/challenges", Some(credentials.clone()))
                    .await?["challenge"],
            );
            credentials["signature"] = sign(&file, &challenge)
                .map_err(|error| CliError::Usage(format!("{}: {error}", file.display())))?
                .into();
            credentials["challenge"] = challenge.into();
        } else {
            credentials["password"] = read_secret("Password: ")?.into();
        }
        let session = client.call(Method::POST, "/sessions", Some(credentials)).await?;
        if client.json {
            return output::json(&session);
        }
        let folder = create_state_folder()?;
        let mut file = OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(folder.join(url_encode(&client.url)))?;
        file.write_all(output::text(&session["token"]).as_bytes())?;
        Ok(writeln!(
            io::stdout(),
            "Logged in to {} until {}.",
            client.url,
            output::text(&session["expires_at"])
        )?)
    }
}

/// Ends the saved session on the node, and removes its file.
pub(super) async fn log_out(connection: ConnectionFlags) -> Result {
    let mut client = ApiClient::new(connection)?;
    client.token = Some(
        saved_session(&client.url)
            .ok_or_else(|| CliError::Other(format!("there is no session at {}", client.url)))?,
    );
    let result = client.call_raw(Method::DELETE, "/sessions/current", None).await;
    // Keep the file only if the node was unavailable. Ignore other errors: a session that has
    // expired is refused by the node, and its file must still be removed.
    if let Err(CliError::Unavailable(why)) = result {
        return Err(CliError::Unavailable(why));
    }
    Ok(state_folder()
        .into_iter()
        .try_for_each(|it| std::fs::remove_file(it.join(url_encode(&client.url))))?)
}
