use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Text that must stay out of logs.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub(crate) struct Secret(pub(crate) String);

impl Secret {
    /// What the API shows in its place.
    pub(crate) const MASK: &str = "********";
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Secret::MASK)
    }
}
