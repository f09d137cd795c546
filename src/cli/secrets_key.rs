//! The flags that give a command the key for the secrets in a data folder or a backup.

use std::path::PathBuf;

use nightdesk::Config;

use super::{CliError, Result};

#[derive(clap::Args, Default)]
pub(super) struct SecretsKeyFlags {
    /// The key with which stored secrets are encrypted; NEW,OLD rotates it
    #[arg(long, env = "NIGHTDESK_SECRETS_KEY", value_name = "KEY", hide_env_values = true)]
    pub(super) secrets_key: Option<String>,
    /// A file that holds the value of --secrets-key
    #[arg(long, env = "NIGHTDESK_SECRETS_KEY_FILE", value_name = "FILE")]
    pub(super) secrets_key_file: Option<PathBuf>,
}

impl SecretsKeyFlags {
    pub(super) fn add_to(self, config: Config) -> Result<Config> {
        match (self.secrets_key, self.secrets_key_file) {
            (Some(_), Some(_)) => {
                Err(CliError::Usage("give secrets_key or secrets_key_file, not both".into()))
            }
            (Some(keys), None) => Ok(config.secrets_key(keys)),
            (None, Some(file)) => std::fs::read_to_string(&file)
                .map(|keys| config.secrets_key(keys))
                .map_err(|error| {
                    CliError::Usage(format!("secrets_key_file: {}: {error}", file.display()))
                }),
            (None, None) => Ok(config),
        }
    }
}
