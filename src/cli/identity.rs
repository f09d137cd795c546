//! Decrypts event bodies for the `event` and `listen` commands, and backups for `restore`. A topic can encrypt its bodies to
//! public keys, in the age format. An identity is the matching private key, which is used only
//! locally and is never sent to the node.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::PathBuf;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::{CliError, Result};

/// The header that marks an event whose body is encrypted.
const ENCRYPTED_HEADER: &str = "nightdesk-encrypted";

#[derive(clap::Args)]
pub(super) struct IdentityFlags {
    /// Decrypt with this age identity or OpenSSH key
    #[arg(long, short, global = true, value_name = "FILE")]
    identity: Option<PathBuf>,
}

/// The private keys from `--identity`. If there are none, bodies are left encrypted.
#[derive(Default)]
pub(super) struct BodyDecryptor(Vec<Box<dyn age::Identity + Send + Sync>>);

/// Asks the user for the passphrase of an encrypted OpenSSH key when age needs it.
#[derive(Clone)]
struct PassphrasePrompt;

impl age::Callbacks for PassphrasePrompt {
    fn display_message(&self, _: &str) {}

    fn confirm(&self, _: &str, _: &str, _: Option<&str>) -> Option<bool> {
        None
    }

    fn request_public_string(&self, _: &str) -> Option<String> {
        None
    }

    fn request_passphrase(&self, _: &str) -> Option<age::secrecy::SecretString> {
        // age asks again for each event, so cache the answer and prompt only once.
        static PASSPHRASE: std::sync::OnceLock<Option<String>> = std::sync::OnceLock::new();
        PASSPHRASE
            .get_or_init(|| super::login::read_secret("Passphrase: ").ok())
            .clone()
            .map(Into::into)
    }
}

impl IdentityFlags {
    /// Reads the keys from the `--identity` file, if one was given.
    pub(super) fn load(&self) -> Result<BodyDecryptor> {
        let Some(file) = &self.identity else { return Ok(BodyDecryptor::default()) };
        let file_error =
            |error: &dyn std::fmt::Display| CliError::Usage(format!("{}: {error}", file.display()));
        let text = std::fs::read_to_string(file).map_err(|it| file_error(&it))?;
        let text = text.trim_start_matches('\u{feff}').trim().to_owned() + "\n";
        if text.starts_with("-----BEGIN") {
            let key = age::ssh::Identity::from_buffer(text.as_bytes(), None)
                .map_err(|it| file_error(&it))?;
            return Ok(BodyDecryptor(vec![Box::new(key.with_callbacks(PassphrasePrompt))]));
        }
        let keys = age::IdentityFile::from_buffer(text.as_bytes())
            .map_err(|it| file_error(&it))?
            .into_identities()
            .map_err(|it| file_error(&it))?;
        if keys.is_empty() {
            Err(file_error(&"it holds no key"))
        } else {
            Ok(BodyDecryptor(keys.into_iter().map(|it| it as _).collect()))
        }
    }
}

impl BodyDecryptor {
    /// Reads `file`, decrypted if it is in the age format.
    pub(super) fn decrypt_file(&self, file: File) -> io::Result<Box<dyn Read>> {
        let mut file = BufReader::new(file);
        if !file.fill_buf()?.starts_with(b"age-encryption.org/") {
            return Ok(Box::new(file));
        }
        if self.0.is_empty() {
            return Err(io::Error::other("it is encrypted; give its key with --identity"));
        }
        let reader = age::Decryptor::new_buffered(file)
            .and_then(|it| it.decrypt(self.0.iter().map(|it| &**it as _)));
        Ok(Box::new(
            reader.map_err(|error| io::Error::other(format!("it cannot be decrypted: {error}")))?,
        ))
    }

    /// Returns the body of `event`, which is in the API's JSON form.
    ///
    /// An encrypted body is decrypted if there are keys. `event` is then updated too: it gets the
    /// plaintext, and loses the header that marks it as encrypted.
    pub(super) fn decrypt_event(&self, event: &mut Value) -> Result<Vec<u8>> {
        let offset = event["offset"].clone();
        let body_error = |error: &dyn std::fmt::Display| {
            CliError::Other(format!(
                "the body of event {offset} cannot be decoded or decrypted: {error}"
            ))
        };
        let body = BASE64_STANDARD
            .decode(event["body_base64"].as_str().unwrap_or_default())
            .map_err(|it| body_error(&it))?;
        let Some(headers) = event["headers"]
            .as_array_mut()
            .filter(|all| !self.0.is_empty() && all.iter().any(|it| it[0] == ENCRYPTED_HEADER))
        else {
            return Ok(body);
        };
        headers.retain(|it| it[0] != ENCRYPTED_HEADER);
        let reader = age::Decryptor::new_buffered(&body[..])
            .and_then(|it| it.decrypt(self.0.iter().map(|it| &**it as _)));
        let mut plaintext = Vec::new();
        reader
            .map_err(|it| body_error(&it))?
            .read_to_end(&mut plaintext)
            .map_err(|it| body_error(&it))?;
        event["body_base64"] = BASE64_STANDARD.encode(&plaintext).into();
        Ok(plaintext)
    }

    /// Decrypts each event in a page of events from the API.
    pub(super) fn decrypt_page(&self, mut page: Value) -> Result<Value> {
        page["events"]
            .as_array_mut()
            .into_iter()
            .flatten()
            .try_for_each(|event| self.decrypt_event(event).map(drop))?;
        Ok(page)
    }
}
