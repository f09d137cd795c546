//! The rows of the delivery table. A subscription *parks* an event there when it cannot be sent soon: it
//! waits for a retry, for the end of a lease, or behind another event with its order key. Dead letters are rows too.
//!
//! Every key starts with the subscription's id and the kind of row. docs/storage.md has the layouts.

use std::io;
use std::ops::Range;
use std::time::Duration;

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};

use super::rows::{ChangedRows, RowSource};
use super::unfinished::{Lease, UnfinishedEvent, is_default};
use crate::model::{Offset, Offsets, OrderKey, SubscriptionId, Timestamp};

/// The first byte of every value.
const VERSION: u8 = 1;

/// A parked event has the same value under each order in which it must be found.
#[derive(Clone, Copy)]
enum RowKind {
    ByOffset = 1,
    ByWakeTime = 2,
    ByOrderKey = 3,
    DeadLetter = 4,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ParkedEvent {
    pub(crate) offset: Offset,
    /// Its `due` is in table time: see [`ParkedSummary::time_shift_ms`].
    pub(crate) event: UnfinishedEvent,
    /// The table time at which to load the event, or the first event of its key. `None` if it only waits
    /// for its key.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) wake: Option<Timestamp>,
}

/// A change of one subscription's rows. A removal repeats the row, so that `apply` need not read it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RowMove {
    Park(ParkedEvent),
    Unpark(ParkedEvent),
    AddDead(Offset),
    RemoveDead(Offset),
}

/// What is known about a subscription's rows without reading them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ParkedSummary {
    /// Increases with each change of the rows.
    pub(crate) version: u64,
    /// The deliveries that the parked events still need.
    pub(crate) deliveries: u64,
    /// The parked events that have an order key.
    pub(crate) keyed: u64,
    /// The parked events that have failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) retrying: u64,
    /// Those of them that have an order key.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) blocked_keys: u64,
    /// The parked events that a worker holds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) leased: u64,
    /// The parked events that have run out of retries.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) exhausted: u64,
    /// The offsets whose rows are still to be made due, because an operator has asked for a retry.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) to_retry: Vec<Offset>,
    /// The `delivered_at_failure` of the event at `oldest`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) oldest_delivered_at_failure: Option<u64>,
    /// The offsets whose rows are still to be removed, because an operator has cancelled them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) cancelling: Offsets,
    /// The same, for dead letters only.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) cancelling_dead: Option<Range<Offset>>,
    /// No wake time is earlier. `None` if there is none.
    pub(crate) next_wake: Option<Timestamp>,
    /// No wake time or due time is later.
    pub(crate) last_due: Timestamp,
    /// No parked event is older. `None` if there is none.
    pub(crate) oldest: Option<Offset>,
    /// The same for dead letters.
    pub(crate) oldest_dead: Option<Offset>,
    /// Times in rows are in *table time*, which is the wall clock plus this. Raising it brings every
    /// retry forward without touching a row.
    pub(crate) time_shift_ms: u64,
    /// The part of the topic whose dead letters are still to be replayed, and about how many those are.
    pub(crate) dead_replay: Option<(Range<Offset>, u64)>,
}

impl ParkedSummary {
    pub(crate) fn table_time(&self, wall: Timestamp) -> Timestamp {
        Timestamp(wall.0.saturating_add(self.time_shift_ms))
    }

    pub(crate) fn wall_time(&self, table_time: Timestamp) -> Timestamp {
        Timestamp(table_time.0.saturating_sub(self.time_shift_ms))
    }

    pub(crate) fn bring_forward(&mut self, by: Duration) {
        self.time_shift_ms = self.time_shift_ms.saturating_add(by.as_millis() as u64);
    }

    /// Whether cancelled rows are still to be removed.
    pub(crate) fn is_cancelling(&self) -> bool {
        !self.cancelling.is_empty() || self.cancelling_dead.is_some()
    }

    /// Whether any row may refer to an event below `end`.
    pub(crate) fn may_have_rows_before(&self, end: Offset) -> bool {
        [self.oldest, self.oldest_dead].into_iter().flatten().any(|it| it < end)
    }

    /// Updates the counts and the bounds for `change`.
    pub(crate) fn count(&mut self, change: &RowMove) {
        fn lower<T: Ord>(bound: &mut Option<T>, value: Option<T>) {
            *bound = bound.take().into_iter().chain(value).min();
        }
        self.version += 1;
        match *change {
            RowMove::Park(ParkedEvent { offset, event, wake }) => {
                self.deliveries += u64::from(event.replays.max(1));
                self.keyed += u64::from(event.key.is_some());
                self.leased += u64::from(event.lease.is_some());
                self.exhausted += u64::from(event.is_exhausted);
                self.last_due = wake.into_iter().chain(event.due).fold(self.last_due, Ord::max);
                lower(&mut self.next_wake, wake);
                lower(&mut self.oldest, Some(offset));
                self.retrying += u64::from(event.attempts > 0);
                self.blocked_keys += u64::from(event.attempts > 0 && event.key.is_some());
                if self.oldest == Some(offset) {
                    self.oldest_delivered_at_failure = event.delivered_at_failure;
                }
            }
            RowMove::Unpark(ParkedEvent { event, offset, .. }) => {
                self.retrying = self.retrying.saturating_sub((event.attempts > 0).into());
                self.blocked_keys = self
                    .blocked_keys
                    .saturating_sub((event.attempts > 0 && event.key.is_some()).into());
                self.oldest_delivered_at_failure.take_if(|_| self.oldest == Some(offset));
                self.deliveries = self.deliveries.saturating_sub(event.replays.max(1).into());
                self.keyed = self.keyed.saturating_sub(event.key.is_some().into());
                self.leased = self.leased.saturating_sub(event.lease.is_some().into());
                self.exhausted = self.exhausted.saturating_sub(event.is_exhausted.into());
                if self.deliveries == 0 {
                    (self.next_wake, self.oldest) = (None, None);
                }
            }
            RowMove::AddDead(offset) => lower(&mut self.oldest_dead, Some(offset)),
            RowMove::RemoveDead(_) => {}
        }
    }
}

fn row_key(subscription: SubscriptionId, kind: RowKind, numbers: &[u64]) -> Vec<u8> {
    let mut key = Vec::with_capacity(9 + 8 * numbers.len());
    key.put_u64(subscription.0);
    key.put_u8(kind as u8);
    numbers.iter().for_each(|it| key.put_u64(*it));
    key
}

/// The id of the subscription or the topic that a row of the delivery table belongs to. Both are log indexes.
pub(crate) fn owner_of_row(mut key: &[u8]) -> u64 {
    key.try_get_u64().unwrap_or(0)
}

impl ParkedEvent {
    fn keys(&self, subscription: SubscriptionId) -> impl Iterator<Item = Vec<u8>> {
        let offset = self.offset.0;
        let by_time =
            self.wake.map(|it| row_key(subscription, RowKind::ByWakeTime, &[it.0, offset]));
        let by_key =
            self.event.key.map(|it| row_key(subscription, RowKind::ByOrderKey, &[it.0, offset]));
        [row_key(subscription, RowKind::ByOffset, &[offset])]
            .into_iter()
            .chain(by_time)
            .chain(by_key)
    }

    fn encode(&self) -> Vec<u8> {
        let UnfinishedEvent {
            key,
            size,
            attempts,
            refusals,
            due,
            hurried,
            replays,
            delivered_at_failure,
            is_cancelled: _,
            is_exhausted,
            stored_at,
            lease,
        } = self.event;
        let optional = [
            key.map(|it| it.0),
            due.map(|it| it.0),
            self.wake.map(|it| it.0),
            delivered_at_failure,
        ];
        let present = optional.iter().enumerate().map(|(bit, it)| u8::from(it.is_some()) << bit);
        let stored_at = Some(stored_at.0).filter(|it| *it > 0);
        let flags = u8::from(hurried) << 4
            | u8::from(stored_at.is_some()) << 5
            | u8::from(lease.is_some()) << 6
            | u8::from(is_exhausted) << 7;
        let mut value = vec![VERSION, present.sum::<u8>() | flags];
        [size as u32, attempts, refusals as u32, replays]
            .into_iter()
            .for_each(|it| value.put_u32_le(it));
        let lease =
            lease.into_iter().flat_map(|it| [it.ticket, it.since.0, it.until.0, it.length_ms]);
        optional
            .into_iter()
            .flatten()
            .chain(stored_at)
            .chain(lease)
            .for_each(|it| value.put_u64_le(it));
        value
    }

    fn decode(key: &[u8], value: &[u8]) -> Option<Self> {
        let [VERSION, flags, fields @ ..] = value else { return None };
        let mut fields = fields;
        let [size, attempts, refusals, replays] =
            std::array::from_fn(|_| fields.try_get_u32_le().ok());
        let mut optional =
            |bit: u8| (flags & 1 << bit != 0).then(|| fields.try_get_u64_le()).transpose().ok();
        let (order_key, due, wake) = (optional(0)?, optional(1)?, optional(2)?);
        let event = UnfinishedEvent {
            key: order_key.map(OrderKey),
            size: size? as usize,
            attempts: attempts?,
            refusals: refusals? as usize,
            due: due.map(Timestamp),
            hurried: flags & 1 << 4 != 0,
            replays: replays?,
            delivered_at_failure: optional(3)?,
            is_cancelled: false,
            is_exhausted: flags & 1 << 7 != 0,
            stored_at: Timestamp(optional(5)?.unwrap_or(0)),
            lease: match optional(6)? {
                Some(ticket) => Some(Lease {
                    ticket,
                    since: Timestamp(optional(6)??),
                    until: Timestamp(optional(6)??),
                    length_ms: optional(6)??,
                }),
                None => None,
            },
        };
        Some(ParkedEvent { offset: offset_in(key)?, event, wake: wake.map(Timestamp) })
    }
}

fn offset_in(key: &[u8]) -> Option<Offset> {
    key.last_chunk().map(|it| Offset(u64::from_be_bytes(*it)))
}

impl RowMove {
    pub(crate) fn apply(&self, subscription: SubscriptionId, rows: &mut ChangedRows) {
        let dead_key = |offset: &Offset| row_key(subscription, RowKind::DeadLetter, &[offset.0]);
        match self {
            RowMove::Park(parked) => {
                let value = parked.encode();
                parked.keys(subscription).for_each(|key| rows.add(key, &value[..]));
            }
            RowMove::Unpark(parked) => parked.keys(subscription).for_each(|key| rows.remove(key)),
            RowMove::AddDead(offset) => rows.add(dead_key(offset), [VERSION]),
            RowMove::RemoveDead(offset) => rows.remove(dead_key(offset)),
        }
    }
}

/// Reads one subscription's rows. Each method returns at most `limit`, in order.
pub(crate) struct ParkedRows<'a> {
    pub(crate) subscription: SubscriptionId,
    pub(crate) source: &'a mut dyn RowSource,
}

impl ParkedRows<'_> {
    fn read<T>(
        &mut self,
        kind: RowKind,
        numbers: Range<&[u64]>,
        limit: usize,
        decode: impl Fn(&[u8], &[u8]) -> Option<T>,
    ) -> io::Result<Vec<T>> {
        let [start, end] =
            [numbers.start, numbers.end].map(|it| row_key(self.subscription, kind, it));
        let rows = self.source.rows(&start[..]..&end[..], limit)?;
        let decoded: Option<Vec<T>> = rows.iter().map(|(key, value)| decode(key, value)).collect();
        decoded.ok_or_else(|| io::Error::other("a row of the delivery table has an unknown form"))
    }

    pub(crate) fn by_offset(
        &mut self,
        offsets: Range<Offset>,
        limit: usize,
    ) -> io::Result<Vec<ParkedEvent>> {
        self.read(
            RowKind::ByOffset,
            &[offsets.start.0][..]..&[offsets.end.0],
            limit,
            ParkedEvent::decode,
        )
    }

    pub(crate) fn by_wake_time(
        &mut self,
        from: Timestamp,
        limit: usize,
    ) -> io::Result<Vec<ParkedEvent>> {
        self.read(RowKind::ByWakeTime, &[from.0][..]..&[u64::MAX; 2], limit, ParkedEvent::decode)
    }

    pub(crate) fn with_key(
        &mut self,
        key: OrderKey,
        from: Offset,
        limit: usize,
    ) -> io::Result<Vec<ParkedEvent>> {
        self.read(
            RowKind::ByOrderKey,
            &[key.0, from.0][..]..&[key.0, u64::MAX],
            limit,
            ParkedEvent::decode,
        )
    }

    pub(crate) fn dead_letters(
        &mut self,
        offsets: Range<Offset>,
        limit: usize,
    ) -> io::Result<Vec<Offset>> {
        let decode = |key: &[u8], value: &[u8]| offset_in(key).filter(|_| value == [VERSION]);
        self.read(RowKind::DeadLetter, &[offsets.start.0][..]..&[offsets.end.0], limit, decode)
    }
}
