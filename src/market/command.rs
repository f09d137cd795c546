//! What a client can ask of the market.

use std::sync::Arc;

use super::record::RecordDraft;
use crate::model::subject::Pattern;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Feed {
    Requests(Pattern),
    /// Those for the request with this id.
    Offers(Arc<str>),
}

#[derive(Debug)]
pub(crate) enum MarketCommand {
    Subscribe(Feed),
    Unsubscribe(Feed),
    Publish(RecordDraft),
}
