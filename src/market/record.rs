use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::identity::{SocketGrant, SocketIdentity};
use crate::model::{Timestamp, limits};

/// About what it takes to hold one, besides its texts.
const OVERHEAD_BYTES: usize = 512;

/// What a client has asked to publish.
pub(crate) struct RecordDraft {
    /// The id of the request that it is, or that it answers.
    pub(super) request: Arc<str>,
    pub(super) side: Side,
    pub(super) ttl: Duration,
    pub(super) data: Box<RawValue>,
}

pub(super) enum Side {
    Request {
        subject: Arc<str>,
    },
    /// With the only buyer that may have it, if the supplier names one.
    Offer {
        id: Box<str>,
        to: Option<String>,
    },
}

/// A request or an offer. Its serde form is what goes to peers and to Redis.
#[derive(Serialize, Deserialize)]
pub(crate) struct MarketRecord {
    pub(super) request: Arc<str>,
    /// An offer's own id.
    pub(super) offer: Option<Box<str>>,
    /// These two are the request's.
    pub(super) subject: Arc<str>,
    pub(super) buyer: SocketIdentity,
    pub(super) sender: SocketIdentity,
    /// Of two under one key, the higher stays. It is about the time in microseconds.
    pub(super) version: u64,
    pub(super) expires: Timestamp,
    pub(super) data: Box<RawValue>,
}

/// A request's sorts just before those of its offers. No supplier can replace another's.
pub(super) type RecordKey = Arc<str>;

pub(super) fn key(request: &Arc<str>, offer: Option<&str>, sender: &SocketIdentity) -> RecordKey {
    offer.map_or_else(
        || request.clone(),
        |offer| [request, offer, sender.as_key()].join("\0").into(),
    )
}

impl MarketRecord {
    pub(super) fn key(&self) -> RecordKey {
        key(&self.request, self.offer.as_deref(), &self.sender)
    }

    pub(crate) fn size(&self) -> usize {
        OVERHEAD_BYTES
            + 2 * (self.request.len() + self.offer.as_ref().map_or(0, |it| it.len()))
            + self.subject.len()
            + self.data.get().len()
    }

    pub(crate) fn is_live(&self, now: Timestamp) -> bool {
        now < self.expires
    }

    /// Until then it keeps its id from other buyers.
    pub(super) fn held_until(&self) -> Timestamp {
        self.expires.plus(limits::ID_GRACE)
    }
}

impl fmt::Debug for MarketRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.offer {
            Some(id) => write!(f, "{}'s {id} for {}", self.sender, self.request),
            None => write!(f, "{}'s {} on {}", self.sender, self.request, self.subject),
        }
    }
}

impl fmt::Debug for RecordDraft {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.side {
            Side::Offer { id, .. } => write!(f, "{id} for {}", self.request),
            Side::Request { subject } => write!(f, "{} on {subject}", self.request),
        }
    }
}

impl SocketGrant {
    pub(super) fn may_have(&self, record: &MarketRecord) -> bool {
        self.may_use(&record.subject) && (record.offer.is_none() || record.buyer == self.identity)
    }
}
