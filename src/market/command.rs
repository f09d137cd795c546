//! The commands that a WebSocket client can give the market. `frames.rs` parses them, and the
//! market's states carry them out.

use std::sync::Arc;

use super::record::RecordDraft;
use crate::model::subject::Pattern;

/// A market channel that a client can subscribe to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Feed {
    /// `request/PATTERN`: the requests whose subject matches the pattern.
    Requests(Pattern),
    /// `offer/ID`: the offers for the request with this id.
    Offers(Arc<str>),
}

#[derive(Debug)]
pub(crate) enum MarketCommand {
    Subscribe(Feed),
    Unsubscribe(Feed),
    Publish(RecordDraft),
}
