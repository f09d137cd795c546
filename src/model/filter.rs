//! A subscription's `filter` setting, which selects the events to deliver.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::event_field::{EventField, hash_json};
use super::json::depth_of;
use super::{Event, Invalid, Method, Record, check_header_name, limits, parse_json};

/// Selects events by method, path prefix, headers and values in a JSON body. An event must meet
/// every condition. A condition with a list of values is met by any one of them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Filter {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    methods: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    path_prefix: String,
    /// Maps a header's name to the accepted values.
    #[serde(default, skip_serializing_if = "ValuesByName::is_empty")]
    #[schemars(with = "BTreeMap<String, Vec<String>>")]
    headers: ValuesByName<String>,
    /// Maps a JSON pointer into the body to the accepted values.
    #[serde(default, skip_serializing_if = "ValuesByName::is_empty")]
    #[schemars(with = "BTreeMap<String, Vec<FilterValue>>")]
    json: ValuesByName<FilterValue>,
}

/// A map, in order of name. A `BTreeMap` with one entry would take over 500 bytes more for each subscription.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "BTreeMap<String, Box<[V]>>")]
struct ValuesByName<V>(Box<[(String, Box<[V]>)]>);

impl<V> ValuesByName<V> {
    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn iter(&self) -> impl Iterator<Item = (&String, &[V])> {
        self.0.iter().map(|(name, values)| (name, &**values))
    }

    fn keys(&self) -> impl Iterator<Item = &String> {
        self.iter().map(|(name, _)| name)
    }

    fn values(&self) -> impl Iterator<Item = &[V]> {
        self.iter().map(|(_, values)| values)
    }
}

impl<V> Default for ValuesByName<V> {
    fn default() -> Self {
        ValuesByName(Box::default())
    }
}

impl<V> From<BTreeMap<String, Box<[V]>>> for ValuesByName<V> {
    fn from(map: BTreeMap<String, Box<[V]>>) -> Self {
        ValuesByName(map.into_iter().collect())
    }
}

impl<V: Serialize> Serialize for ValuesByName<V> {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(self.iter())
    }
}

/// A JSON value supplied by a user. It is read as raw text and then parsed separately, so that its
/// depth does not add to that of the log entry or checkpoint that contains it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(transparent)]
struct FilterValue(Value);

impl<'de> Deserialize<'de> for FilterValue {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = Box::<RawValue>::deserialize(from)?;
        // Format level 1 could store values that do not parse. Such a value is retained as a
        // string, and matches no event.
        Ok(FilterValue(parse_json(text.get().as_bytes()).unwrap_or_else(|_| text.get().into())))
    }
}

impl Filter {
    pub(crate) fn matches(&self, record: &Record) -> bool {
        let has_value = |(pointer, wanted): (&String, &[FilterValue])| {
            record
                .json_at(pointer)
                .is_some_and(|value| wanted.iter().any(|it| json_equals(&it.0, &value)))
        };
        self.methods.as_ref().is_none_or(|methods| {
            methods.iter().any(|it| it.eq_ignore_ascii_case(record.method.as_str()))
        }) && self.matches_path_and_headers(record)
            && self.json.iter().all(has_value)
    }

    pub(crate) fn matches_path_and_headers(&self, record: &Record) -> bool {
        let has_header = |(name, wanted): (&String, &[String])| {
            let mut values =
                record.headers().filter(|(it, _)| it.eq_ignore_ascii_case(name.as_bytes()));
            values.any(|(_, value)| wanted.iter().any(|it| it.as_bytes() == value))
        };
        record.path.starts_with(self.path_prefix.as_bytes()) && self.headers.iter().all(has_header)
    }

    /// Each field that the filter tests, with the hashes of the values that it accepts. Credentials are
    /// left out, because a subscription may lose the right to test them.
    pub(crate) fn conditions(&self) -> impl Iterator<Item = (EventField, Vec<u32>)> {
        let hash = |text: &String| crc32fast::hash(text.as_bytes());
        let json = self.json.iter().map(|(pointer, values)| {
            (EventField::Json(pointer.clone()), values.iter().map(|it| hash_json(&it.0)).collect())
        });
        let headers = self.headers.iter().filter_map(move |(name, values)| {
            let name = Some(name.to_ascii_lowercase()).filter(|it| !Event::is_credential(it))?;
            Some((EventField::Header(name), values.iter().map(hash).collect()))
        });
        let path = Some(&self.path_prefix).filter(|it| !it.is_empty());
        let path = path.map(|it| (EventField::PathPrefix(it.len()), vec![hash(it)]));
        let methods = self.methods.as_ref().map(|methods| {
            (EventField::Method, methods.iter().map(|it| hash(&it.to_ascii_uppercase())).collect())
        });
        json.chain(headers).chain(path).chain(methods)
    }

    /// Whether the filter tests a header that holds a sender's credential.
    pub(crate) fn reads_credentials(&self) -> bool {
        self.headers.keys().any(|name| Event::is_credential(&name.to_ascii_lowercase()))
    }

    /// Replaces the accepted values of credential headers with a mask, for showing in the API.
    pub(crate) fn masked(mut self) -> Self {
        let credentials = self
            .headers
            .0
            .iter_mut()
            .filter(|(name, _)| Event::is_credential(&name.to_ascii_lowercase()));
        credentials.for_each(|(_, values)| values.fill(super::Secret::MASK.into()));
        self
    }

    pub(super) fn reads_body(&self) -> bool {
        !self.json.is_empty()
    }

    pub(super) fn check(&self) -> Result<(), Invalid> {
        const EMPTY: &str = "a list with no values would match no event";
        if let Some(methods) = &self.methods {
            let known =
                methods.iter().all(|it| Method::from_name(&it.to_ascii_uppercase()).is_some());
            Invalid::unless(known, "filter.methods", "a method is POST, PUT, PATCH or DELETE")?;
            Invalid::unless(!methods.is_empty(), "filter.methods", EMPTY)?;
        }
        let is_path = self.path_prefix.is_empty() || self.path_prefix.starts_with('/');
        Invalid::unless(is_path, "filter.path_prefix", "must start with a slash")?;
        self.headers.keys().try_for_each(|name| check_header_name("filter.headers", name))?;
        Invalid::unless(!self.headers.values().any(<[_]>::is_empty), "filter.headers", EMPTY)?;
        let max = limits::POINTER_STEPS;
        Invalid::unless(
            self.json.0.len() <= max,
            "filter.json",
            format!("must have at most {max} pointers"),
        )?;
        self.json.keys().try_for_each(|pointer| check_pointer("filter.json", pointer))?;
        let max = limits::FILTER_DEPTH;
        Invalid::unless(
            self.json.values().flatten().all(|it| depth_of(&it.0) <= max),
            "filter.json",
            format!("a value may be nested at most {max} deep"),
        )?;
        Invalid::unless(!self.json.values().any(<[_]>::is_empty), "filter.json", EMPTY)
    }
}

/// JSON equality, except that 1 and 1.0 are equal.
fn json_equals(one: &Value, other: &Value) -> bool {
    one == other || (one.is_f64() || other.is_f64()) && one.as_f64() == other.as_f64()
}

pub(super) fn check_pointer(field: &str, pointer: &str) -> Result<(), Invalid> {
    let has_valid_escapes = pointer.split('~').skip(1).all(|it| it.starts_with(['0', '1']));
    let max = limits::POINTER_STEPS;
    let is_valid = (pointer.is_empty() || pointer.starts_with('/'))
        && has_valid_escapes
        && pointer.matches('/').count() <= max;
    Invalid::unless(
        is_valid,
        field,
        format!("{pointer:?} is not a JSON pointer of up to {max} steps, such as /order/id"),
    )
}
