//! A market record: a buyer's request, or a supplier's offer for a request. A client publishes a
//! draft, and the market's states complete it into a record, which all nodes hold until it expires.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::identity::{SocketGrant, SocketIdentity};
use crate::model::{Timestamp, limits};

/// Roughly the memory that one record needs in addition to its strings.
const OVERHEAD_BYTES: usize = 512;

/// What a client has asked to publish.
pub(crate) struct RecordDraft {
    /// The request's id. For an offer, it is the id of the request that the offer answers.
    pub(super) request: Arc<str>,
    pub(super) side: Side,
    pub(super) ttl: Duration,
    pub(super) data: Box<RawValue>,
}

/// Whether a draft is a request or an offer.
pub(super) enum Side {
    Request {
        subject: Arc<str>,
    },
    /// If `to` is given, the offer is refused unless that is the name of the request's buyer.
    Offer {
        id: Box<str>,
        to: Option<String>,
    },
}

/// A request or an offer. Its serde form is what goes to peers and to Redis.
#[derive(Serialize, Deserialize)]
pub(crate) struct MarketRecord {
    /// The request's id. For an offer, it is the id of the request that the offer answers.
    pub(super) request: Arc<str>,
    /// The offer's own id. `None` means that the record is a request.
    pub(super) offer: Option<Box<str>>,
    /// The request's subject, which its offers copy.
    pub(super) subject: Arc<str>,
    /// Who published the request. Only this identity receives its offers.
    pub(super) buyer: SocketIdentity,
    /// Who published this record.
    pub(super) sender: SocketIdentity,
    /// Of two records with the same key, the higher version wins. It is roughly the time of
    /// publishing, in microseconds since the Unix epoch.
    pub(super) version: u64,
    pub(super) expires: Timestamp,
    pub(super) data: Box<RawValue>,
}

/// A request's key is its id. An offer's key joins the request's id, its own id and its supplier
/// with NUL bytes. So a request sorts just before its offers, and no supplier can replace another's
/// offer.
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

    /// The bytes that this record counts against the market's memory limits. The ids count twice,
    /// because the key repeats them.
    pub(crate) fn size(&self) -> usize {
        OVERHEAD_BYTES
            + 2 * (self.request.len() + self.offer.as_ref().map_or(0, |it| it.len()))
            + self.subject.len()
            + self.data.get().len()
    }

    pub(crate) fn is_live(&self, now: Timestamp) -> bool {
        now < self.expires
    }

    /// Until when this record reserves its request id for its buyer. It is stored until then,
    /// although it is no longer sent to clients once it has expired.
    pub(super) fn reserved_until(&self) -> Timestamp {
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
    /// Whether this client may receive `record`. It must be allowed the subject, and for an offer
    /// it must be the buyer.
    pub(super) fn may_receive(&self, record: &MarketRecord) -> bool {
        self.may_use(&record.subject) && (record.offer.is_none() || record.buyer == self.identity)
    }
}
