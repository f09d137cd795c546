//! A subscription's `order` setting, which derives an order key from each event. The delivery code
//! sends events that have the same key one at a time, in offset order.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::filter::check_pointer;

use super::{Event, Invalid, Method, Record, check_header_name, digest, limits};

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
    /// The key is this many segments at the start of the path. A shorter path has no key.
    Path { segments: usize },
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
        if let Order::Strict {} = self {
            return Some(OrderKey(0));
        }
        self.key_text(&event.record()).map(|it| OrderKey::of(&it))
    }

    /// The key before it is hashed.
    pub(crate) fn key_text<'a>(&self, record: &Record<'a>) -> Option<Cow<'a, [u8]>> {
        match self {
            _ if record.timer_of().is_some() => Some(record.body.into()),
            Order::Resource {} => (record.method != Method::Post).then_some(record.path.into()),
            Order::Strict {} => Some(Cow::default()),
            Order::None {} => None,
            Order::Header { name } => record.header(name).map(Cow::from),
            // 7 and "7" give the same key, because a needless wait does less harm than reordering.
            Order::Json { pointer } => {
                let value = record.json_at(pointer).filter(|it| !it.is_null())?;
                Some(
                    value
                        .as_str()
                        .map_or_else(|| value.to_string(), String::from)
                        .into_bytes()
                        .into(),
                )
            }
            Order::Path { segments } => {
                let mut parts = record.path.split(|byte| *byte == b'/').skip(1);
                let lengths = (0..*segments)
                    .map(|_| parts.next().filter(|it| !it.is_empty()).map(|it| it.len() + 1));
                record.path.get(..lengths.sum::<Option<usize>>()?).map(Cow::from)
            }
        }
    }

    pub(super) fn check(&self) -> Result<(), Invalid> {
        match self {
            Order::Header { name } => check_header_name("order.name", name),
            Order::Json { pointer } => check_pointer("order.pointer", pointer),
            Order::Path { segments } => {
                let max = limits::POINTER_STEPS;
                Invalid::unless(
                    (1..=max).contains(segments),
                    "order.segments",
                    format!("must be 1 to {max}"),
                )
            }
            _ => Ok(()),
        }
    }
}

impl OrderKey {
    pub(crate) fn of(text: &[u8]) -> Self {
        OrderKey(u64::from_le_bytes(digest(&[text])))
    }

    /// Derives a key that no event has. When a subscription's order changes, events that are
    /// blocked under the old order move to such a key, so that later events do not join them.
    pub(crate) fn retired(self, salt: u64) -> Self {
        OrderKey(u64::from_le_bytes(digest(&[&self.0.to_le_bytes(), &salt.to_le_bytes()])))
    }
}

#[cfg(test)]
#[test]
fn a_path_key_is_the_first_segments_whatever_the_method() {
    let cases = [
        ("/orders/42/pay", Some("/orders/42")),
        ("/orders/42/", Some("/orders/42")),
        ("/orders/42", Some("/orders/42")),
        ("/orders/", None),
        ("/orders", None),
        ("", None),
    ];
    for (path, key) in cases {
        let record = super::RecordBuilder::new(
            super::TopicId(1),
            super::Caller::HOST,
            Method::Post,
            path,
            None,
        );
        let found = Order::Path { segments: 2 }.key_text(&record.view());
        assert_eq!(found.as_deref(), key.map(str::as_bytes), "{path}");
    }
}
