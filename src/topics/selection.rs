//! Replays and cancellations: which events a request selects, and how many deliveries that touches.

use std::ops::Range;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Consistency, Rejection, SubscriptionAdmin};
use crate::catalog::{Subscription, SubscriptionAction, Topic};
use crate::model::{
    Caller, Event, EventId, Invalid, Offset, Offsets, Right, SubscriptionId, Timestamp, TopicId,
    limits,
};
use crate::storage::PageRequest;

/// The events to replay or to cancel. Give a range of offsets, a range of times, `events` or `dead_letters`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
// The OpenAPI document was released with this schema name.
#[schemars(rename = "Replay")]
pub(crate) struct Selection {
    /// The first offset of a range.
    from: Option<Offset>,
    /// The last offset of the range, inclusive. The default is the newest event.
    to: Option<Offset>,
    /// The start of a range of times: an RFC 3339 time, or a date in UTC.
    since: Option<String>,
    /// Its end, inclusive.
    until: Option<String>,
    /// The ids of individual events.
    events: Option<Vec<EventId>>,
    /// All events that the subscription has stopped retrying.
    #[serde(default)]
    dead_letters: bool,
    /// Only count.
    #[serde(default)]
    dry_run: bool,
}

/// How many events an action touches.
#[derive(Clone, Copy, Default)]
pub(crate) struct Count {
    pub(crate) events: u64,
    /// The filter has not been applied to all of them, so there may be fewer.
    pub(crate) is_upper_bound: bool,
    /// How many events have been read to find that out.
    read: u64,
}

/// Parses the value of `since` or `until`, whichever `field` is.
pub(crate) fn parse_time(field: &str, text: Option<&str>) -> Result<Option<Timestamp>, Invalid> {
    let parse = |text: &str| {
        // Query decoding turns an unescaped plus sign, as in `+02:00`, into a space.
        let time = [text, &text.replace(' ', "+")]
            .into_iter()
            .find_map(|it| Timestamp::parse_bound(it, field == "until"));
        time.ok_or_else(|| {
            Invalid::new(
                field,
                "must be a date or an RFC 3339 time, such as 2026-01-02 or 2026-01-02T03:04:05Z",
            )
        })
    };
    text.map(parse).transpose()
}

fn len(offsets: &Range<Offset>) -> u64 {
    offsets.end.since(offsets.start)
}

impl SubscriptionAdmin {
    async fn view<T>(
        &self,
        (topic, name): (&str, &str),
        view: impl Fn(&Topic, &Subscription) -> T,
    ) -> Result<T, Rejection> {
        self.reader.subscription(topic, name, Consistency::Local, view).await
    }

    /// The selected ranges, in the order given. `None` for the dead letters.
    async fn resolve(
        &self,
        by: Caller,
        (topic, name): (&str, &str),
        selection: &Selection,
    ) -> Result<Option<Vec<Range<Offset>>>, Rejection> {
        let found = self.reader.subscription_seen_by(
            by,
            topic,
            name,
            Consistency::Strong,
            |who, topic, it| {
                // A customer gets no event from before the subscription.
                (
                    topic.id,
                    topic.retained(),
                    if who.may(Right::Subscribe, &topic.spec) { Offset(0) } else { it.start },
                )
            },
        );
        let (id, retained, floor) = found.await?;
        let Selection { from, to, since, until, events, dead_letters, .. } = selection;
        let (since, until) =
            (parse_time("since", since.as_deref())?, parse_time("until", until.as_deref())?);
        let mut ranges = Vec::new();
        match (*from, *to, since.or(until), events, dead_letters) {
            (Some(from), to, None, None, false) => {
                Invalid::unless(to.is_none_or(|to| from <= to), "to", "must not be before `from`")?;
                let range = from.max(retained.start)
                    ..to.map_or(retained.end, |to| {
                        retained.end.min(Offset(to.0.saturating_add(1)))
                    });
                Invalid::unless(!range.is_empty(), "from", "the topic has no event in this range")?;
                ranges.push(range);
            }
            (None, None, Some(_), None, false) => {
                Invalid::unless(
                    until.is_none() || since <= until,
                    "until",
                    "must not be before `since`",
                )?;
                let offset_at = async |time: Option<Timestamp>, default: Offset| match time {
                    Some(time) => {
                        self.events.offset_at(id, time).await.map(|it| it.unwrap_or(default))
                    }
                    None => Ok(default),
                };
                let after = until.map(|it| it.plus(Duration::from_millis(1)));
                ranges.push(
                    offset_at(since, retained.start).await?
                        ..offset_at(after, retained.end).await?.min(retained.end),
                );
            }
            (None, None, None, Some(events), false) => {
                let max = limits::REPLAY_EVENTS;
                Invalid::unless(
                    (1..=max).contains(&events.len()),
                    "events",
                    format!("must have 1 to {max} ids"),
                )?;
                for event in events {
                    let offset = self
                        .events
                        .offset_of(id, *event)
                        .await?
                        .ok_or_else(|| Rejection::NoEvent(event.to_string()))?;
                    ranges.push(offset..offset.plus(1));
                }
            }
            (None, None, None, None, true) => return Ok(None),
            _ => {
                let problem = "give either `from` and perhaps `to`, or `since` and `until`, or `events`, or `dead_letters`";
                return Err(Invalid::new("from", problem).into());
            }
        }
        Ok(Some(
            ranges
                .into_iter()
                .map(|it| it.start.max(floor)..it.end)
                .filter(|it| !it.is_empty())
                .collect(),
        ))
    }

    /// Adds the events in `offsets` that the subscription takes to `count`.
    async fn count_taken(
        &self,
        names: (&str, &str),
        mut offsets: Range<Offset>,
        count: &mut Count,
    ) -> Result<(), Rejection> {
        let found = self.view(names, |topic, it| {
            (topic.id, topic.erased.clone(), it.spec.clone(), it.gets_credentials(topic))
        });
        let (topic, erased, spec, gets_credentials) = found.await?;
        while spec.filter.is_some() && !offsets.is_empty() && count.read < limits::COUNTED_EVENTS {
            let request = PageRequest {
                from: offsets.start,
                events: limits::PAGE_EVENTS.min(len(&offsets) as usize),
                bytes: limits::PAGE_BYTES,
            };
            let Some(page) =
                self.events.page(topic, request).await?.filter(|it| !it.events.is_empty())
            else {
                return Ok(());
            };
            let passes = |it: &Event| spec.passes_filter(&spec.as_seen(it, gets_credentials));
            count.events += page
                .events
                .iter()
                .filter(|it| it.offset() < offsets.end && !it.is_erased() && passes(it))
                .count() as u64;
            // A page of large events counts as a full one, which bounds the bytes too.
            count.read += request.events as u64;
            offsets.start = page.next;
        }
        if !offsets.is_empty() {
            count.events += len(&offsets) - erased.range(offsets).count() as u64;
            count.is_upper_bound |= spec.filter.is_some();
        }
        Ok(())
    }

    /// The parked events and dead letters in `offsets`.
    async fn count_rows(
        &self,
        id: SubscriptionId,
        offsets: Range<Offset>,
    ) -> Result<u64, Rejection> {
        let mut count = 0;
        for is_dead in [false, true] {
            let mut rest = offsets.clone();
            while !rest.is_empty() {
                let range = rest.clone();
                let read = self.tables.read(id, move |rows| match is_dead {
                    true => rows.dead_letters(range.clone(), limits::SEARCH_ROWS),
                    false => Ok(rows
                        .by_offset(range.clone(), limits::SEARCH_ROWS)?
                        .iter()
                        .map(|it| it.offset)
                        .collect()),
                });
                let found = read.await?;
                count += found.len() as u64;
                rest.start = found.get(limits::SEARCH_ROWS - 1).map_or(rest.end, |it| it.plus(1));
            }
        }
        Ok(count)
    }

    async fn count_dead(&self, names: (&str, &str)) -> Result<Count, Rejection> {
        Ok(Count {
            events: self.view(names, |_, it| it.progress.counts.dead).await?,
            ..Count::default()
        })
    }

    /// Has the subscription deliver stored events again.
    pub(crate) async fn replay(
        &self,
        by: Caller,
        names: (&str, &str),
        selection: Selection,
    ) -> Result<Count, Rejection> {
        let (action, count) = match self.resolve(by, names, &selection).await? {
            None => (SubscriptionAction::ReplayDead, self.count_dead(names).await?),
            Some(ranges) => {
                // A replay adds nothing for unread events. While deliveries run, the stored cursor lags too much to tell.
                let end = self.view(names, |topic, it| {
                    let is_stopped = it.halt_reason().is_some() || it.progress.standing.down;
                    it.first_unread(topic.next).filter(|_| is_stopped).unwrap_or(topic.next)
                });
                let (end, mut count) = (end.await?, Count::default());
                for range in &ranges {
                    self.count_taken(names, range.start..range.end.min(end), &mut count).await?;
                }
                (SubscriptionAction::Replay(ranges), count)
            }
        };
        if !selection.dry_run && action != SubscriptionAction::Replay(Vec::new()) {
            self.control(by, names.0, names.1, action).await?;
        }
        Ok(count)
    }

    /// Gives pending deliveries and dead letters up.
    pub(crate) async fn cancel(
        &self,
        by: Caller,
        names: (&str, &str),
        selection: Selection,
    ) -> Result<Count, Rejection> {
        let (action, count) = match self.resolve(by, names, &selection).await? {
            None => (SubscriptionAction::CancelDead, self.count_dead(names).await?),
            Some(ranges) => {
                let ranges = Vec::from_iter(Offsets::from_iter(ranges).runs());
                let mut count = Count::default();
                for range in &ranges {
                    self.count_pending(names, range.clone(), &mut count).await?;
                }
                (SubscriptionAction::Cancel(ranges), count)
            }
        };
        if !selection.dry_run && action != SubscriptionAction::Cancel(Vec::new()) {
            self.control(by, names.0, names.1, action).await?;
            self.wait_for_cancellation(self.view(names, |topic, it| (topic.id, it.id)).await?)
                .await;
        }
        Ok(count)
    }

    /// Adds the pending deliveries and the dead letters in `offsets` to `count`.
    async fn count_pending(
        &self,
        names: (&str, &str),
        offsets: Range<Offset>,
        count: &mut Count,
    ) -> Result<(), Rejection> {
        let read_progress = |topic: &Topic, it: &Subscription| {
            let progress = &it.progress;
            let unread = it.first_unread(topic.next).unwrap_or(topic.next)..topic.next;
            let mut to_read = Offsets::from_iter(progress.cancelled.gaps_within(unread));
            progress.replay.iter().for_each(|run| to_read.add(run.clone()));
            let read = offsets.start..offsets.end.min(progress.cursor).max(offsets.start);
            let in_memory = progress.unfinished.range(read).count() as u64
                + progress.dead.within(offsets.clone()).map(|it| len(&it)).sum::<u64>();
            let has_rows = progress.parked.may_have_rows_before(offsets.end);
            let rows_of = has_rows.then_some((it.id, progress.parked.version));
            (rows_of, in_memory, Vec::from_iter(to_read.within(offsets.clone())))
        };
        // An event that is parked between the two reads is counted twice, so count again if the rows have changed.
        let mut tries = 0;
        let (known, to_read) = loop {
            tries += 1;
            let (rows_of, in_memory, to_read) = self.view(names, read_progress).await?;
            let Some((id, version)) = rows_of else { break (in_memory, to_read) };
            let rows = self.count_rows(id, offsets.clone()).await?;
            if tries == limits::COUNT_TRIES
                || self.view(names, |_, it| it.progress.parked.version).await? == version
            {
                break (in_memory + rows, to_read);
            }
        };
        count.events += known;
        for range in to_read {
            self.count_taken(names, range, count).await?;
        }
        Ok(())
    }

    /// Waits briefly for the subscription's actor, so that the counts in the response show the cancellation.
    async fn wait_for_cancellation(&self, (topic, id): (TopicId, SubscriptionId)) {
        let mut applied = self.reader.sources.catalog.watch_applied_index();
        let is_at_work = || {
            self.reader
                .catalog()
                .subscription(topic, id)
                .is_some_and(|(_, it)| !it.actions.is_empty() || it.progress.parked.is_cancelling())
        };
        _ = tokio::time::timeout(limits::CANCELLATION_WAIT, async {
            while is_at_work() && applied.changed().await.is_ok() {}
        })
        .await;
    }
}
