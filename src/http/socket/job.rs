//! What a socket's background job gives back to the connection's task.

use crate::market::{AuthResult, FrameError, FrameRef, Outgoing};
use crate::model::Name;

pub(super) enum JobResult {
    Admitted(Result<AuthResult, FrameError>),
    Frames(Vec<Outgoing>),
    Unfollowed(Name, FrameError, FrameRef),
}
