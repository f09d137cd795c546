//! Opening the bodies of an encrypted topic.

use std::io::Read;
use std::path::PathBuf;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::{CliError, Result};

const MARK: &str = "nightdesk-encrypted";

#[derive(clap::Args)]
pub(super) struct IdentityFlags {
    /// Decrypt bodies with this age identity or OpenSSH key
    #[arg(long, short, global = true, value_name = "FILE")]
    identity: Option<PathBuf>,
}

#[derive(Default)]
pub(super) struct BodyDecryptor(Vec<Box<dyn age::Identity>>);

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
        // Once, and not for each event.
        static PASSPHRASE: std::sync::OnceLock<Option<String>> = std::sync::OnceLock::new();
        PASSPHRASE.get_or_init(|| super::login::secret("Passphrase: ").ok()).clone().map(Into::into)
    }
}

impl IdentityFlags {
    pub(super) fn load(&self) -> Result<BodyDecryptor> {
        let Some(file) = &self.identity else { return Ok(BodyDecryptor::default()) };
        let wrong =
            |error: &dyn std::fmt::Display| CliError::Usage(format!("{}: {error}", file.display()));
        let text = std::fs::read_to_string(file).map_err(|it| wrong(&it))?;
        let text = text.trim_start_matches('\u{feff}').trim().to_owned() + "\n";
        if text.starts_with("-----BEGIN") {
            let key =
                age::ssh::Identity::from_buffer(text.as_bytes(), None).map_err(|it| wrong(&it))?;
            return Ok(BodyDecryptor(vec![Box::new(key.with_callbacks(PassphrasePrompt))]));
        }
        let keys = age::IdentityFile::from_buffer(text.as_bytes())
            .map_err(|it| wrong(&it))?
            .into_identities()
            .map_err(|it| wrong(&it))?;
        if keys.is_empty() {
            Err(wrong(&"it holds no key"))
        } else {
            Ok(BodyDecryptor(keys.into_iter().map(|it| it as _).collect()))
        }
    }
}

impl BodyDecryptor {
    /// The body of an event as the API gives it. If it decrypts that, it changes the event to match.
    pub(super) fn open(&self, event: &mut Value) -> Result<Vec<u8>> {
        let offset = event["offset"].clone();
        let failed = |error: &dyn std::fmt::Display| {
            CliError::Other(format!("the body of event {offset} cannot be opened: {error}"))
        };
        let body = BASE64_STANDARD
            .decode(event["body_base64"].as_str().unwrap_or_default())
            .map_err(|it| failed(&it))?;
        let Some(headers) = event["headers"]
            .as_array_mut()
            .filter(|all| !self.0.is_empty() && all.iter().any(|it| it[0] == MARK))
        else {
            return Ok(body);
        };
        headers.retain(|it| it[0] != MARK);
        let (reader, mut plain) = (
            age::Decryptor::new_buffered(&body[..])
                .and_then(|it| it.decrypt(self.0.iter().map(|it| &**it))),
            Vec::new(),
        );
        reader.map_err(|it| failed(&it))?.read_to_end(&mut plain).map_err(|it| failed(&it))?;
        event["body_base64"] = BASE64_STANDARD.encode(&plain).into();
        Ok(plain)
    }

    pub(super) fn open_page(&self, mut page: Value) -> Result<Value> {
        page["events"]
            .as_array_mut()
            .into_iter()
            .flatten()
            .try_for_each(|event| self.open(event).map(drop))?;
        Ok(page)
    }
}
