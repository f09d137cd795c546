//! Lists of HTTP statuses in a subscription's settings, such as `[404, "5xx"]`.

use std::ops::Range;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub(crate) struct Statuses(Vec<StatusPattern>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a status such as 404, or one of \"2xx\" to \"5xx\"")]
enum StatusPattern {
    Code(u16),
    Class(StatusClass),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
enum StatusClass {
    #[serde(rename = "2xx", alias = "2XX")]
    Success = 2,
    #[serde(rename = "3xx", alias = "3XX")]
    Redirection = 3,
    #[serde(rename = "4xx", alias = "4XX")]
    ClientError = 4,
    #[serde(rename = "5xx", alias = "5XX")]
    ServerError = 5,
}

impl Statuses {
    pub(super) fn only(status: u16) -> Self {
        Statuses(vec![StatusPattern::Code(status)])
    }

    pub(super) fn client_errors() -> Self {
        Statuses(vec![StatusPattern::Class(StatusClass::ClientError)])
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn contains(&self, status: u16) -> bool {
        self.contains_unless_only_by_class(status, &[])
    }

    /// Like `contains`, but a class does not include the statuses in `excepted`.
    pub(super) fn contains_unless_only_by_class(&self, status: u16, excepted: &[u16]) -> bool {
        self.0.iter().any(|pattern| match *pattern {
            StatusPattern::Code(code) => code == status,
            StatusPattern::Class(class) => {
                status / 100 == class as u16 && !excepted.contains(&status)
            }
        })
    }

    /// The statuses that are listed as numbers.
    pub(super) fn codes(&self) -> impl Iterator<Item = u16> {
        self.0
            .iter()
            .filter_map(|it| if let StatusPattern::Code(code) = it { Some(*code) } else { None })
    }

    pub(super) fn are_codes_within(&self, range: Range<u16>) -> bool {
        self.codes().all(|it| range.contains(&it))
    }

    pub(super) fn has_class(&self) -> bool {
        self.codes().count() < self.0.len()
    }
}
