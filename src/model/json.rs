//! Parses untrusted JSON into a `Value` without the risk of a stack overflow.
//!
//! Never give users' text to `Value`'s own `Deserialize`. It treats an object with the key
//! [`RESERVED_KEY`] as a wrapper, and parses the string inside with a fresh depth limit. Such
//! wrappers can be nested until the stack overflows, which aborts the process and cannot be caught.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

const RESERVED_KEY: &str = "$serde_json::private::RawValue";

/// Parses `bytes`. Rejects JSON that is nested more than 128 deep, or has [`RESERVED_KEY`] as a
/// key.
pub(crate) fn parse_json(bytes: &[u8]) -> serde_json::Result<Value> {
    serde_json::from_slice(bytes).map(|PlainValue(value)| value)
}

/// How many arrays and objects enclose the deepest part of `value`.
pub(crate) fn depth_of(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth_of).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth_of).max().unwrap_or(0),
        _ => 0,
    }
}

/// A `Value` that is deserialized with no special meaning for any key.
struct PlainValue(Value);

impl<'de> Deserialize<'de> for PlainValue {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(PlainVisitor).map(PlainValue)
    }
}

struct PlainVisitor;

macro_rules! scalars {
    ($($method:ident: $type:ty),+) => {
        $(fn $method<E>(self, value: $type) -> Result<Value, E> {
            Ok(value.into())
        })+
    };
}

impl<'de> de::Visitor<'de> for PlainVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let next = || items.next_element().map(|it| it.map(|PlainValue(item)| item)).transpose();
        std::iter::from_fn(next).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Value, A::Error> {
        let mut object = Map::new();
        while let Some((key, PlainValue(value))) = fields.next_entry::<String, _>()? {
            if key == RESERVED_KEY {
                return Err(de::Error::custom(format!("the key {RESERVED_KEY} is reserved")));
            }
            object.insert(key, value);
        }
        Ok(object.into())
    }
}

/// Returns the value at `pointer` in `body`, without building the rest of the body as a `Value`.
///
/// Returns `None` if `body` is not JSON, or the value is missing or is larger than
/// `limits::API_BODY_BYTES`.
pub(crate) fn json_at(body: &[u8], pointer: &str) -> Option<Value> {
    let mut text = str::from_utf8(body).ok()?.trim_start_matches('\u{feff}').trim_start();
    for step in pointer.split('/').skip(1) {
        let found: &RawValue = match text.starts_with('[') {
            true => serde_json::from_str::<Vec<&RawValue>>(text)
                .ok()?
                .get(step.parse::<usize>().ok()?)?,
            false => serde_json::from_str::<BTreeMap<String, _>>(text)
                .ok()?
                .remove(&step.replace("~1", "/").replace("~0", "~"))?,
        };
        text = found.get();
    }
    (text.len() <= super::limits::API_BODY_BYTES).then(|| parse_json(text.as_bytes()).ok())?
}

#[cfg(test)]
#[test]
fn parses_like_serde_json_but_rejects_raw_value_wrappers() {
    let text = br#"{"b": [1, -2, 0.1, 1e300, "\u00e9", true, null, {}], "a": [[]], "b2": 18446744073709551615}"#;
    let value = parse_json(text).unwrap();
    assert_eq!((depth_of(&value), &value), (3, &serde_json::from_slice(text).unwrap()));
    let wrapper = br#"[{"\u0024serde_json::private::RawValue": "[[1]]"}]"#;
    assert_eq!(depth_of(&serde_json::from_slice(wrapper).unwrap()), 3, "the reason for this file");
    assert!(parse_json(wrapper).unwrap_err().to_string().contains("reserved"));
}

#[cfg(test)]
mod pointer_tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn json_pointers_follow_rfc_6901() {
        let body = "\u{feff} {\"a/b\": [1, {\"~\": \"x\"}], \"\\u0069d\": null}".as_bytes();
        assert_eq!(
            [json_at(body, "/a~1b/1/~0"), json_at(body, "/id")],
            [Some(json!("x")), Some(json!(null))]
        );
        for (body, pointer) in
            [(body, "/a~1b/2"), (body, "/id/x"), (b"{\"a\": 1", "/a"), (b"\xff", ""), (b"", "")]
        {
            assert_eq!(json_at(body, pointer), None, "{pointer}");
        }
        assert_eq!(json_at(&[b'['; 100_000], "/0"), None);
    }
}
