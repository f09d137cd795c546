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
