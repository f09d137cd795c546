//! What a sender asks for with `Nightdesk-Delay`, `Nightdesk-Not-Before` and `Nightdesk-Timer`.

use std::time::Duration;

use http::HeaderMap;

use super::{EventId, Invalid, Period, Timestamp, TopicSpec, limits};

pub(crate) const DELAY_HEADER: &str = "Nightdesk-Delay";
pub(crate) const NOT_BEFORE_HEADER: &str = "Nightdesk-Not-Before";
/// This one is also stored and delivered, so it is in lower case.
pub(crate) const TIMER_HEADER: &str = "nightdesk-timer";

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RequestedDelay {
    /// A time in the past has been replaced by the time of the request.
    pub(crate) due: Timestamp,
    pub(crate) name: Option<String>,
}

fn only_value<'a>(headers: &'a HeaderMap, name: &str) -> Result<Option<&'a str>, Invalid> {
    let mut values = headers.get_all(name).iter();
    let value = values.next().map(|it| it.to_str().map(str::trim)).transpose();
    Invalid::unless(values.next().is_none(), name, "is given twice")?;
    value.map_err(|_| Invalid::new(name, "must be printable ASCII"))
}

impl RequestedDelay {
    /// `None` if the request has none of the headers.
    pub(crate) fn parse(
        headers: &HeaderMap,
        topic: &TopicSpec,
        now: impl FnOnce() -> Timestamp,
    ) -> Result<Option<Self>, Invalid> {
        const NAME_FIELD: &str = "Nightdesk-Timer";
        let name = only_value(headers, NAME_FIELD)?;
        let (field, text) =
            match (only_value(headers, DELAY_HEADER)?, only_value(headers, NOT_BEFORE_HEADER)?) {
                (None, None) if name.is_none() => return Ok(None),
                (None, None) => {
                    return Err(Invalid::new(
                        NAME_FIELD,
                        "needs Nightdesk-Delay or Nightdesk-Not-Before",
                    ));
                }
                (Some(_), Some(_)) => {
                    return Err(Invalid::new(
                        NOT_BEFORE_HEADER,
                        "cannot be given with Nightdesk-Delay",
                    ));
                }
                (Some(text), None) => (DELAY_HEADER, text),
                (None, Some(text)) => (NOT_BEFORE_HEADER, text),
            };
        let max = limits::TIMER_NAME_BYTES;
        let is_valid = |it: &str| (1..=max).contains(&it.len()) && it.parse::<EventId>().is_err();
        Invalid::unless(
            name.is_none_or(is_valid),
            NAME_FIELD,
            format!("must have 1 to {max} characters, and not be an event id"),
        )?;
        let now = now();
        let delay = match field {
            DELAY_HEADER => text.parse().map(|it: Period| it.length()),
            _ => time_until(text, now),
        };
        let due =
            due_after(field, delay.map_err(|problem| Invalid::new(field, problem))?, topic, now)?;
        // `now` is rounded down, so a delay counts from the next millisecond.
        let due = Timestamp(due.0 + u64::from(field == DELAY_HEADER && due > now));
        Ok(Some(RequestedDelay { due, name: name.map(String::from) }))
    }
}

/// The time from `now` until an RFC 3339 time, or zero if that is past.
fn time_until(text: &str, now: Timestamp) -> Result<Duration, String> {
    let time: jiff::Timestamp =
        text.parse().map_err(|_| format!("{text:?} is not a time such as 2027-01-05T10:00:00Z"))?;
    Ok(Duration::from_nanos_u128(time.as_nanosecond().max(0) as u128)
        .saturating_sub(Duration::from_millis(now.0)))
}

/// Parses a duration, or an RFC 3339 time, as the wait from `now`.
pub(crate) fn parse_delay(field: &str, text: &str, now: Timestamp) -> Result<Duration, Invalid> {
    let wait =
        text.parse().map(|it: Period| it.length()).or_else(|_| time_until(text.trim(), now)).ok();
    wait.filter(|it| *it <= limits::LONGEST_PERIOD).ok_or_else(|| {
        Invalid::new(field, "must be a duration such as 30m, or a time such as 2027-01-05T10:00:00Z, within 100 years")
    })
}

/// When an event for `topic` is due after `delay`, rounded up. `field` names the delay in an error.
pub(crate) fn due_after(
    field: &str,
    delay: Duration,
    topic: &TopicSpec,
    now: Timestamp,
) -> Result<Timestamp, Invalid> {
    let max = topic.effective_max_delay();
    if delay > max.length() {
        return Err(Invalid::new(
            field,
            format!("is later than the topic's max_delay, {max}, allows"),
        ));
    }
    Ok(Timestamp(now.0 + delay.as_nanos().div_ceil(1_000_000) as u64))
}

impl EventId {
    /// The id of a delayed event. Its time is `due`, so it is also the event's key in the table. Ids with the same
    /// `due` sort as their `arrival`, which is the id that an ordinary event would have got.
    pub(crate) fn delayed(due: Timestamp, arrival: EventId) -> Self {
        // With `RANDOM_BITS`, this fills the id's second half and the microseconds below `due`'s millisecond.
        const ORDER_BITS: u32 = 45;
        const RANDOM_BITS: u32 = 28;
        let arrival = u128::from_be_bytes(arrival.0);
        let (micros, random) = ((arrival >> 64) as u64, arrival as u64);
        // The time in an id may be a little ahead of the clock.
        let wait = (due.plus(limits::LOG_TIME_AHEAD).0 * 1000).saturating_sub(micros);
        let order =
            ((1u64 << ORDER_BITS) - 1).checked_sub(wait).unwrap_or(random >> (64 - ORDER_BITS));
        let rest = u128::from(order) << RANDOM_BITS | u128::from(random % (1 << RANDOM_BITS));
        EventId::new(due.0 * 1000 + (rest >> 64) as u64, rest as u64)
    }

    /// The least id that has this time.
    pub(crate) fn first_at(time: Timestamp) -> Self {
        EventId::new(time.0.saturating_mul(1000), 0)
    }

    pub(crate) fn successor(self) -> Self {
        EventId(u128::from_be_bytes(self.0).saturating_add(1).to_be_bytes())
    }
}

#[cfg(test)]
#[test]
fn ids_of_delayed_events_sort_by_due_time_and_then_by_arrival() {
    let year = 365 * 86_400_000;
    let arrivals = [(year, 0), (year, 1), (year, 1 << 37), (year, year * 1000), (year + 1, 1000)];
    let ids = arrivals
        .map(|(due, micros)| EventId::delayed(Timestamp(due), EventId::new(micros, !micros)));
    assert!(ids.is_sorted_by(|one, other| one < other));
    assert_eq!(ids.map(|it| it.created_at().0), arrivals.map(|it| it.0));
}
