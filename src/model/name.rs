//! Validated names for topics, subscriptions and users. Names that start with an underscore are
//! reserved for the node's built-in topics, such as `_audit`.

use std::borrow::Borrow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use super::Invalid;
use super::ids::as_text;

const RULE: &str = "a name has 1 to 128 letters, digits, dots, hyphens and underscores, and starts with a letter or a digit";

/// The name of a topic, a subscription or a user. It is safe in a path and in a header.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Name(Arc<str>);

impl FromStr for Name {
    type Err = String;

    /// Also accepts built-in names. Code that creates something under a name from a user must call
    /// [`check`](Name::check) as well.
    fn from_str(text: &str) -> Result<Self, String> {
        // Built-in names may be longer, because some are a prefix followed by a topic's name.
        let is_valid = text.len() <= if text.starts_with('_') { 160 } else { 128 }
            && text.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
            && text.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c));
        is_valid.then(|| Name(text.into())).ok_or_else(|| RULE.into())
    }
}

impl Name {
    /// Wraps a name that the node itself chose, without validating it.
    pub(crate) fn new_unchecked(text: &str) -> Self {
        Name(text.into())
    }

    pub(crate) fn is_built_in(&self) -> bool {
        self.0.starts_with('_')
    }

    /// Rejects a name that is reserved for built-in topics.
    pub(crate) fn check(&self) -> Result<(), Invalid> {
        Invalid::unless(!self.is_built_in(), "name", RULE)
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

as_text!(Name);
