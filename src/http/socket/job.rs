//! The results of a WebSocket connection's jobs. A job is slow work that the connection's task
//! polls alongside its frames: checking a credential, or following a topic.

use crate::market::{AuthResult, FrameError, FrameRef, Outgoing};
use crate::model::Name;

pub(super) enum JobResult {
    /// The check of a credential has finished.
    Authenticated(Result<AuthResult, FrameError>),
    /// The next frames from a followed topic.
    Frames(Vec<Outgoing>),
    /// Following this topic has failed. It has the subscribe frame's `ref`, if that frame has not
    /// been answered yet.
    FollowFailed(Name, FrameError, FrameRef),
}
