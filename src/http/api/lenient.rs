//! Rewrites settings as people type them into the form that the API stores.

use serde_json::{Value, json};

use super::input::JsonBody;
use crate::model::Invalid;

/// The fields that hold a number, a boolean or a list of numbers. In a file, a variable makes them text.
const NOT_TEXT: [&str; 13] = [
    "/respond/reads",
    "/cors/credentials",
    "/order/segments",
    "/concurrency",
    "/rate",
    "/start",
    "/success",
    "/retry/give_up_on",
    "/retry/disable_on",
    "/retry/reject_on",
    "/reply/status",
    "/share_credentials",
    "/max_body",
];

fn unquote(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(unquote),
        Value::String(text) => {
            if let Ok(parsed @ (Value::Number(_) | Value::Bool(_))) = serde_json::from_str(text) {
                *value = parsed;
            }
        }
        _ => {}
    }
}

impl JsonBody {
    fn at(&mut self, pointer: &str) -> Option<&mut Value> {
        let mut steps = pointer.split('/').skip(1);
        let top = self.0.get_mut(steps.next()?);
        steps.fold(top, |value, step| value?.get_mut(step))
    }

    /// Takes a size such as `"1MiB"` for a number of bytes, and `"open"` for `{"kind": "open"}`.
    pub(super) fn expand_shorthands(mut self) -> Result<Self, Invalid> {
        for pointer in ["/max_body", "/quota/bytes"] {
            if let Some(value) = self.at(pointer)
                && let Some(text) = value.as_str()
            {
                let problem = |_| {
                    Invalid::new(
                        pointer[1..].replace('/', "."),
                        format!("{text:?} is not a size such as 1048576, 500kB or 1MiB"),
                    )
                };
                *value = parse_size::parse_size(text.trim()).map_err(problem)?.into();
            }
        }
        for pointer in ["/accept", "/order", "/sign"] {
            if let Some(value) = self.at(pointer).filter(|it| it.is_string()) {
                *value = json!({ "kind": value });
            }
        }
        Ok(self)
    }

    /// Takes numbers and booleans that are given as text.
    pub(super) fn unquote_numbers(mut self) -> Self {
        NOT_TEXT.into_iter().for_each(|pointer| self.at(pointer).into_iter().for_each(unquote));
        self
    }
}
