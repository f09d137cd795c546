use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::filter::{check_pointer, json_at};
use super::{Event, Invalid, Method, check_header_name, digest};

/// Which events must wait for which.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) enum Order {
    Resource {},
    Strict {},
    None {},
    Header { name: String },
    Json { pointer: String },
}

/// Events with the same key are delivered one at a time, in order. Two that collide only wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct OrderKey(u64);

impl Default for Order {
    fn default() -> Self {
        Order::Resource {}
    }
}

impl Order {
    /// `None` for an event that need wait for no other.
    pub(crate) fn key_of(&self, event: &Event) -> Option<OrderKey> {
        let (record, key) =
            (event.record(), |bytes: &[u8]| OrderKey(u64::from_le_bytes(digest(&[bytes]))));
        match self {
            Order::Resource {} => (record.method != Method::Post).then(|| key(record.path)),
            Order::Strict {} => Some(OrderKey(0)),
            Order::None {} => None,
            Order::Header { name } => record.header(name).map(key),
            // 7 and "7" are one key: waiting needlessly does less harm than overtaking.
            Order::Json { pointer } => {
                json_at(record.body, pointer).filter(|it| !it.is_null()).map(|value| {
                    value
                        .as_str()
                        .map_or_else(|| key(value.to_string().as_bytes()), |it| key(it.as_bytes()))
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
    /// One that no event has.
    pub(crate) fn retired(self, salt: u64) -> Self {
        OrderKey(u64::from_le_bytes(digest(&[&self.0.to_le_bytes(), &salt.to_le_bytes()])))
    }
}
