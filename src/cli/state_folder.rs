//! The folder in which the command line keeps a user's saved sessions and other state.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use super::url::url_encode;
use super::{CliError, Result};

/// The folder for saved sessions and `listen` positions: `nightdesk` in `$XDG_STATE_HOME`, or else
/// in `~/.local/state`. `None` if there is no home folder either.
pub(super) fn state_folder() -> Option<PathBuf> {
    let state = std::env::var_os("XDG_STATE_HOME").filter(|it| !it.is_empty()).map(PathBuf::from);
    Some(state.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("nightdesk"))
}

/// Returns the state folder. If it is missing, creates it with access for its owner only.
pub(super) fn create_state_folder() -> Result<PathBuf> {
    let folder = state_folder().ok_or_else(|| {
        CliError::Other("there is no HOME to store state in; set XDG_STATE_HOME".into())
    })?;
    let created = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
    created
        .map_err(|error| CliError::Other(format!("{}: {error}", folder.display())))
        .map(|()| folder)
}

/// The token of the saved session for the node at `url`, if there is one.
pub(super) fn saved_session(url: &str) -> Option<String> {
    std::fs::read_to_string(state_folder()?.join(url_encode(url))).ok()
}
