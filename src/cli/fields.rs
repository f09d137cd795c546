//! Helpers that parse flag values and build the JSON bodies of API calls from them. They check only
//! syntax: the node validates the values.

use serde_json::{Value, json};

/// Removes the fields whose flags were not given: nulls at any depth, and then top-level fields
/// that are empty objects.
pub(super) fn without_unset(object: Value) -> Value {
    // Applying `object` as a merge patch to `{}` drops its nulls at every depth.
    let mut fields = json!({});
    json_patch::merge(&mut fields, &object);
    if let Some(fields) = fields.as_object_mut() {
        fields.retain(|_, value| *value != json!({}));
    }
    fields
}

/// Parses a header in curl's form, `Name: value`.
pub(super) fn header(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once(':').ok_or("it is not of the form 'Name: value'")?;
    Ok((name.trim().into(), value.trim().into()))
}

/// Parses `/pointer=value`. A value that is not valid JSON is taken as a string.
pub(super) fn parse_json_match(text: &str) -> Result<(String, Value), &'static str> {
    let (pointer, value) = text.split_once('=').ok_or("it is not of the form /pointer=value")?;
    Ok((pointer.into(), serde_json::from_str(value).unwrap_or_else(|_| value.into())))
}

/// Builds a JSON object that maps each name to the array of its values. `None` if `pairs` is empty.
pub(super) fn group_by_name<V: serde::Serialize>(pairs: Vec<(String, V)>) -> Option<Value> {
    let mut lists = std::collections::BTreeMap::<_, Vec<_>>::new();
    pairs.into_iter().for_each(|(name, value)| lists.entry(name).or_default().push(value));
    (!lists.is_empty()).then(|| json!(lists))
}

/// A clap value parser for a flag that names a file. It returns the file's text.
pub(super) fn file_text(path: &str) -> std::io::Result<String> {
    std::fs::read_to_string(path)
}

/// Parses `name=value`.
pub(super) fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("it has no =")
}

/// A clap value parser for a value that the API takes as a number if it is one, and otherwise as text.
pub(super) fn number_or_text(text: &str) -> Result<Value, std::convert::Infallible> {
    Ok(text.trim().parse::<u64>().map_or_else(|_| text.trim().into(), Value::from))
}
