//! A subscription's `order` setting, which derives an order key from each event. The delivery code
//! sends events that have the same key one at a time, in offset order.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::filter::check_pointer;
use super::json::json_at;
use super::{Event, Invalid, Method, check_header_name, digest};

/// How an event's order key is chosen. Events with the same key are delivered one at a time, in
/// order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) enum Order {
    /// The key is the path of a PUT, PATCH or DELETE. A POST has no key.
    Resource {},
    /// All events have the same key.
    Strict {},
    /// No event has a key.
    None {},
    /// The key is the value of this header.
    Header { name: String },
    /// The key is the value at this JSON pointer in the body.
    Json { pointer: String },
}

/// The hash of an order key. A collision is harmless: it only makes unrelated events wait for each
/// other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct OrderKey(pub(crate) u64);

impl Default for Order {
    fn default() -> Self {
        Order::Resource {}
    }
}

impl Order {
    /// Returns `None` for an event that does not have to wait for any other.
    pub(crate) fn key_of(&self, event: &Event) -> Option<OrderKey> {
        let record = event.record();
        let hash = |bytes: &[u8]| OrderKey(u64::from_le_bytes(digest(&[bytes])));
        match self {
            Order::Resource {} => (record.method != Method::Post).then(|| hash(record.path)),
            Order::Strict {} => Some(OrderKey(0)),
            Order::None {} => None,
            Order::Header { name } => record.header(name).map(hash),
            // 7 and "7" give the same key, because a needless wait does less harm than reordering.
            Order::Json { pointer } => {
                json_at(record.body, pointer).filter(|it| !it.is_null()).map(|value| {
                    value.as_str().map_or_else(
                        || hash(value.to_string().as_bytes()),
                        |it| hash(it.as_bytes()),
                    )
                })
            }
        }
    }

    pub(super) fn check(&self) -> Result<(), Invalid> {
        match self {
            Order::Header { name } => check_header_name("order.name", name),
            Order::Json { pointer } => check_pointer("order.pointer", pointer),
            _ => Ok(()),
        }
    }
}

impl OrderKey {
    /// Derives a key that no event has. When a subscription's order changes, events that are
    /// blocked under the old order move to such a key, so that later events do not join them.
    pub(crate) fn retired(self, salt: u64) -> Self {
        OrderKey(u64::from_le_bytes(digest(&[&self.0.to_le_bytes(), &salt.to_le_bytes()])))
    }
}
