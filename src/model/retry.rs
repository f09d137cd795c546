//! A subscription's `retry` setting: how long a failed event waits, and which statuses end its retries.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::statuses::Statuses;
use super::{Invalid, Period, limits};

/// The statuses that ask for another attempt, which `"4xx"` in `reject_on` therefore leaves out.
const TEMPORARY_CLIENT_ERRORS: [u16; 3] = [408, 425, 429];
/// The default of `give_up_on`.
const GONE: u16 = 410;

/// What happens when a subscriber is up but fails an event.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Retry {
    /// The wait before each retry. When the list is used up, the event becomes a dead letter.
    #[serde(deserialize_with = "shared_if_default")]
    pub(crate) waits: Arc<[Period]>,
    /// Statuses that make the event a dead letter at once. If absent, it is 410, unless `reject_on` has that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) give_up_on: Option<Statuses>,
    /// Statuses that disable the subscription until it is resumed.
    disable_on: Statuses,
    /// Statuses that are the subscriber's final answer. The event is not retried, and is no dead letter. If
    /// absent, it is `["4xx"]` for the subscription that the topic's `respond` names, and otherwise empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) reject_on: Option<Statuses>,
}

/// What a subscriber's status means for the event.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verdict {
    Success,
    Disable,
    GiveUp,
    Reject,
    Retry,
}

static DEFAULT_WAITS: LazyLock<Arc<[Period]>> = LazyLock::new(|| {
    const HOUR: u64 = 3600;
    let waits = [5, 300, 1800, 2 * HOUR, 5 * HOUR, 10 * HOUR, 14 * HOUR, 20 * HOUR, 24 * HOUR];
    waits.map(|seconds| Duration::from_secs(seconds).into()).into()
});

/// A copy of the default waits would be a quarter of an idle subscription's memory.
fn shared_if_default<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Arc<[Period]>, D::Error> {
    let waits = Vec::<Period>::deserialize(from)?;
    Ok(if *waits == **DEFAULT_WAITS { DEFAULT_WAITS.clone() } else { waits.into() })
}

impl Default for Retry {
    fn default() -> Self {
        Retry {
            waits: DEFAULT_WAITS.clone(),
            give_up_on: None,
            disable_on: Statuses::default(),
            reject_on: None,
        }
    }
}

impl Retry {
    /// The settings with their defaults filled in. `responds` says whether the topic's `respond` names the
    /// subscription.
    pub(crate) fn resolved(&self, responds: bool) -> Retry {
        let reject_on = self.reject_on.clone().or_else(|| responds.then(Statuses::client_errors));
        let rejects_gone = reject_on.as_ref().is_some_and(|it| it.contains(GONE));
        let default_give_up_on =
            if rejects_gone { Statuses::default() } else { Statuses::only(GONE) };
        Retry {
            give_up_on: self.give_up_on.clone().or(Some(default_give_up_on)),
            reject_on,
            ..self.clone()
        }
    }

    /// The verdict for a status that is no success.
    pub(super) fn verdict(&self, status: u16, responds: bool) -> Verdict {
        let Retry { give_up_on, disable_on, reject_on, .. } = self.resolved(responds);
        if disable_on.contains(status) {
            Verdict::Disable
        } else if give_up_on.is_some_and(|it| it.contains(status)) {
            Verdict::GiveUp
        } else if reject_on
            .is_some_and(|it| it.contains_unless_only_by_class(status, &TEMPORARY_CLIENT_ERRORS))
        {
            Verdict::Reject
        } else {
            Verdict::Retry
        }
    }

    /// Each list of statuses that is set, with the name of its field.
    pub(super) fn lists(&self) -> impl Iterator<Item = (&'static str, &Statuses)> {
        let lists = [
            ("retry.give_up_on", self.give_up_on.as_ref()),
            ("retry.disable_on", Some(&self.disable_on)),
            ("retry.reject_on", self.reject_on.as_ref()),
        ];
        lists.into_iter().filter_map(|(field, list)| Some((field, list?)))
    }

    pub(super) fn check(&self) -> Result<(), Invalid> {
        let max = limits::RETRY_WAITS;
        Invalid::unless(
            self.waits.len() <= max,
            "retry.waits",
            format!("must have at most {max} waits"),
        )?;
        self.lists().try_for_each(|(field, list)| {
            Invalid::unless(
                list.are_codes_within(300..600),
                field,
                "each status must be 300 to 599",
            )
        })
    }
}

#[cfg(test)]
#[test]
fn disable_on_beats_a_chosen_give_up_on_which_beats_reject_on() {
    use Verdict::{Disable, GiveUp, Reject};
    let verdicts = |settings, responds| {
        let retry: Retry = serde_json::from_str(settings).unwrap();
        [404, 408, 410, 425, 429, 500].map(|status| retry.verdict(status, responds))
    };
    let retry = Verdict::Retry;
    assert_eq!(verdicts("{}", false), [retry, retry, GiveUp, retry, retry, retry]);
    assert_eq!(verdicts("{}", true), [Reject, retry, Reject, retry, retry, retry]);
    assert_eq!(verdicts(r#"{"reject_on": []}"#, true), verdicts("{}", false));
    let all =
        r#"{"reject_on": ["4xx", 429], "give_up_on": [410, 404, "5xx"], "disable_on": [404]}"#;
    assert_eq!(verdicts(all, false), [Disable, retry, GiveUp, retry, Reject, GiveUp]);
}
