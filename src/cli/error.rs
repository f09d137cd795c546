//! Why a command fails.

use nightdesk::ErrorKind;

/// Why a command ended early. `run` maps each variant to an exit code.
#[derive(Debug)]
pub(super) enum CliError {
    /// An argument, a setting or an input file is wrong. Exit code 2.
    Usage(String),
    /// The node or a task panicked, or the node failed to write to its disk. Exit code 70.
    Panic(String),
    /// Any other failure. Exit code 1.
    Other(String),
    /// The node does not answer, or says to try again. Commands that follow a topic retry after
    /// this error. Otherwise, exit code 1.
    Unavailable(String),
    /// `apply --dry-run --exit-code` has found something to change. Exit code 3.
    Drift,
    /// The reader of the output closed the pipe, as `head` does. Exit code 0.
    OutputClosed,
}

pub(super) type Result<T = ()> = std::result::Result<T, CliError>;

impl From<nightdesk::Error> for CliError {
    fn from(error: nightdesk::Error) -> Self {
        match error.kind() {
            ErrorKind::Invalid => CliError::Usage(error.to_string()),
            ErrorKind::Failed => CliError::Panic(error.to_string()),
            _ => CliError::Other(error.to_string()),
        }
    }
}

impl From<std::io::Error> for CliError {
    fn from(error: std::io::Error) -> Self {
        if error.kind() == std::io::ErrorKind::BrokenPipe {
            CliError::OutputClosed
        } else {
            CliError::Other(error.to_string())
        }
    }
}
