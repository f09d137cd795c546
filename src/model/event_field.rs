//! The parts of an event that a filter can test, reduced to hashes. A topic's index of filters uses
//! them to find the subscriptions that may want an event. Equal values always have equal hashes. The
//! reverse need not hold, because each subscription still applies its whole filter.

use serde_json::Value;

use super::Record;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum EventField {
    /// The value at this JSON pointer in the body.
    Json(String),
    /// The header with this lower-case name.
    Header(String),
    /// This many bytes at the start of the path.
    PathPrefix(usize),
    Method,
}

/// What one event has in one field.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FieldValue {
    Missing,
    Hash(u32),
    /// The header is repeated.
    Several,
}

impl EventField {
    pub(crate) fn value_in(&self, record: &Record) -> FieldValue {
        let hash = match self {
            EventField::Json(pointer) => record.json_at(pointer).as_ref().map(hash_json),
            EventField::Header(name) => {
                let mut values =
                    record.headers().filter(|(it, _)| it.eq_ignore_ascii_case(name.as_bytes()));
                let first = values.next();
                if values.next().is_some() {
                    return FieldValue::Several;
                }
                first.map(|(_, value)| crc32fast::hash(value))
            }
            EventField::PathPrefix(len) => record.path.get(..*len).map(crc32fast::hash),
            EventField::Method => Some(crc32fast::hash(record.method.as_str().as_bytes())),
        };
        hash.map_or(FieldValue::Missing, FieldValue::Hash)
    }

    /// About how many bytes [`value_in`](Self::value_in) reads, at most.
    pub(crate) fn bytes_to_read(&self, record: &Record) -> usize {
        match self {
            EventField::Json(pointer) => {
                record.body.len() * pointer.split('/').skip(1).count().max(1)
            }
            _ => record.bytes.len() - record.body.len(),
        }
    }
}

/// Numbers are hashed by their value, because 1 and 1.0 match. All arrays and objects share a hash.
pub(super) fn hash_json(value: &Value) -> u32 {
    match value {
        Value::String(text) => crc32fast::hash(text.as_bytes()),
        // Adding zero turns -0 into 0.
        Value::Number(it) => crc32fast::hash(&(it.as_f64().unwrap_or(0.0) + 0.0).to_le_bytes()),
        Value::Bool(it) => u32::from(*it),
        Value::Null => 2,
        Value::Array(_) | Value::Object(_) => 3,
    }
}
