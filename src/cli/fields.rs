//! Flags as the JSON that the API takes. The node checks the values.

use serde_json::{Value, json};

/// `object` without the fields for which no flag was given.
pub(super) fn given(object: Value) -> Value {
    // A merge patch leaves nulls out, at every depth.
    let mut fields = json!({});
    json_patch::merge(&mut fields, &object);
    if let Some(fields) = fields.as_object_mut() {
        fields.retain(|_, value| *value != json!({}));
    }
    fields
}

/// `Name: value`, as curl has it.
pub(super) fn header(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once(':').ok_or("it is not of the form 'Name: value'")?;
    Ok((name.trim().into(), value.trim().into()))
}

/// `/pointer=value`, where the value is JSON, or else text.
pub(super) fn json_match(text: &str) -> Result<(String, Value), &'static str> {
    let (pointer, value) = text.split_once('=').ok_or("it is not of the form /pointer=value")?;
    Ok((pointer.into(), serde_json::from_str(value).unwrap_or_else(|_| value.into())))
}

/// Each name with all of its values.
pub(super) fn lists<V: serde::Serialize>(pairs: Vec<(String, V)>) -> Option<Value> {
    let mut lists = std::collections::BTreeMap::<_, Vec<_>>::new();
    pairs.into_iter().for_each(|(name, value)| lists.entry(name).or_default().push(value));
    (!lists.is_empty()).then(|| json!(lists))
}

/// A value that is the text of the file that the flag names.
pub(super) fn file_text(path: &str) -> std::io::Result<String> {
    std::fs::read_to_string(path)
}

pub(super) fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("it has no =")
}
