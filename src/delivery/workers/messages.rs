//! A worker's call and its answer, as they travel to the subscription's actor and back.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use nightdesk_actors::Reply;
use serde::{Deserialize, Serialize};

use crate::model::{Invalid, Offset, Period, limits};

/// Names one attempt at one event. It is *stale* once that attempt has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct LeaseId {
    pub(crate) offset: Offset,
    pub(crate) ticket: u64,
}

/// What a worker says about its leases.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Settlement {
    Ack,
    /// Without a `delay`, the event waits as the retry schedule says.
    Nack {
        delay: Option<Duration>,
        error: String,
        give_up: bool,
    },
    /// The leases end this long from now.
    Extend(Duration),
    /// The events are erased, or the subscription's owner may not get them.
    Cancel,
}

/// A request for up to `max` events.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Demand {
    pub(crate) max: usize,
    pub(crate) wait: Duration,
    pub(crate) lease: Duration,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::delivery) struct WorkerCall {
    /// A random number that names the call, and the leases that it is given.
    pub(in crate::delivery) ticket: u64,
    pub(in crate::delivery) leases: Vec<LeaseId>,
    pub(in crate::delivery) settlement: Settlement,
    pub(in crate::delivery) demand: Option<Demand>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::delivery) struct WorkerAnswer {
    pub(in crate::delivery) stale: Vec<LeaseId>,
    /// The offset and the attempt number of each event that is now leased, in order.
    pub(in crate::delivery) granted: Vec<(Offset, u32)>,
}

#[derive(Debug)]
pub(in crate::delivery) enum WorkerMessage {
    Call(WorkerCall, Reply<WorkerAnswer>),
    /// The worker of the call with this ticket will get no event from it.
    Withdraw(u64),
}

fn check_length(
    field: &str,
    length: Duration,
    allowed: std::ops::RangeInclusive<Duration>,
) -> Result<(), Invalid> {
    let [least, most] = [*allowed.start(), *allowed.end()].map(Period::from);
    Invalid::unless(allowed.contains(&length), field, format!("must be {least} to {most}"))
}

impl Settlement {
    /// Only the start of a long `error` is kept.
    pub(crate) fn nack(delay: Option<Duration>, error: &str, give_up: bool) -> Self {
        let error = if error.is_empty() { "the worker gave the event back" } else { error };
        Settlement::Nack {
            delay,
            error: error[..error.floor_char_boundary(limits::WORKER_ERROR_BYTES)].into(),
            give_up,
        }
    }

    pub(super) fn check(&self) -> Result<(), Invalid> {
        match *self {
            Settlement::Nack { delay: Some(delay), .. } => {
                check_length("delay", delay, Duration::ZERO..=limits::NACK_DELAY)
            }
            Settlement::Extend(length) => check_length("lease", length, limits::LEASE_LENGTHS),
            _ => Ok(()),
        }
    }
}

impl Demand {
    pub(super) fn check(&self) -> Result<(), Invalid> {
        Invalid::unless(
            (1..=limits::PAGE_EVENTS).contains(&self.max),
            "max",
            format!("must be 1 to {}", limits::PAGE_EVENTS),
        )?;
        check_length("wait", self.wait, Duration::ZERO..=limits::LONG_POLL_MAX_WAIT)?;
        check_length("lease", self.lease, limits::LEASE_LENGTHS)
    }
}

impl fmt::Display for LeaseId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:016x}", self.offset, self.ticket)
    }
}

impl FromStr for LeaseId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (offset, ticket) = text.split_once('-').filter(|(_, ticket)| ticket.len() == 16)?;
            let offset = offset.parse().ok().filter(|it| *it < u64::MAX)?;
            Some(LeaseId { offset: Offset(offset), ticket: u64::from_str_radix(ticket, 16).ok()? })
        };
        parse().ok_or("must be the `lease` of an event that `receive` has returned")
    }
}

impl TryFrom<String> for LeaseId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<LeaseId> for String {
    fn from(id: LeaseId) -> String {
        id.to_string()
    }
}
