//! Holds this node's events and changes of settings until the Raft log gives their results. It
//! packs events into batches, proposes each batch or change as one entry, and answers the callers.
//! The topics states decide when each of those steps happens.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use nightdesk_actors::Reply;

use super::{ProposalId, QueuedEvent, TopicsIo};
use crate::catalog::{ApplyResult, ChangeRefusal, Changed, EventResult, Origin, Stamp};
use crate::consensus::ProposalError;
use crate::model::{BudgetedBytes, EntryKind, limits};

type ChangeReply = Reply<Result<Result<Changed, ChangeRefusal>, ProposalError>>;

/// Everything that has been submitted and has no result yet.
pub(super) struct PendingProposals {
    /// Identifies this run of this node in each entry's stamp.
    origin: Origin,
    next_sequence: u64,
    /// The events that are not in a batch yet, oldest first.
    waiting: VecDeque<QueuedEvent>,
    waiting_bytes: usize,
    /// The batches and changes that have no result yet, by sequence number.
    entries: BTreeMap<u64, StampedEntry>,
}

/// A batch or a change. Its data starts with a [`Stamp`], by which the catalog recognizes a repeat
/// and applies it only once. So the entry can safely be proposed again.
struct StampedEntry {
    data: Bytes,
    /// When its oldest event, or its change, arrived, on the monotonic clock.
    since: Duration,
    waiters: Waiters,
    attempts: u32,
    /// The latest attempt has no result yet.
    in_flight: bool,
    /// An earlier attempt may have reached a leader's log, and so may still be committed.
    may_be_in_log: bool,
}

/// The callers that wait for an entry's result.
enum Waiters {
    /// One item for each event of a batch, in order. `None` if the sender has been answered
    /// already.
    Senders(Vec<Option<Reply<Result<EventResult, ProposalError>>>>),
    ChangeCaller(ChangeReply),
}

impl PendingProposals {
    pub(super) fn new(origin: Origin) -> Self {
        PendingProposals {
            origin,
            next_sequence: 0,
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            entries: BTreeMap::new(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.entries.is_empty()
    }

    /// Whether any event is not in a batch yet.
    pub(super) fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub(super) fn has_full_batch(&self) -> bool {
        self.waiting_bytes >= limits::BATCH_BYTES
    }

    pub(super) fn add_event(&mut self, event: QueuedEvent) {
        self.waiting_bytes += event.record.len();
        self.waiting.push_back(event);
    }

    pub(super) fn add_change(&mut self, change: &[u8], reply: ChangeReply, now: Duration) {
        let mut data = self.stamp(0);
        data.extend(change);
        self.add_entry(data.into(), now, Waiters::ChangeCaller(reply));
    }

    /// Packs waiting events into batches, and proposes every entry that has not been proposed yet.
    /// A partial batch waits until the earlier entries have results, so that batches grow with the
    /// load. `flush` ends that wait.
    pub(super) fn propose_ready(&mut self, log: &dyn TopicsIo, flush: bool) {
        while self.has_waiting()
            && self.entries.len() < limits::BATCHES_IN_FLIGHT
            && (flush || self.entries.is_empty() || self.has_full_batch())
        {
            self.pack_batch();
        }
        self.propose(log, |entry| entry.attempts == 0);
    }

    /// Proposes every entry that has no attempt in flight.
    pub(super) fn retry(&mut self, log: &dyn TopicsIo) {
        self.propose(log, |entry| !entry.in_flight);
    }

    /// Marks every attempt in flight as having an unknown outcome. Call it when the leader changes,
    /// because those attempts may never get a result.
    pub(super) fn abandon_attempts_in_flight(&mut self) {
        for entry in self.entries.values_mut() {
            entry.may_be_in_log |= std::mem::take(&mut entry.in_flight);
        }
    }

    /// Handles an attempt's result. A success answers the entry's callers. A failure leaves the
    /// entry for `retry`, unless the disk is full and the entry is certainly not in the log. The
    /// failure of a superseded attempt is ignored.
    pub(super) fn handle_result(
        &mut self,
        id: ProposalId,
        result: Result<ApplyResult, ProposalError>,
    ) {
        match result {
            Ok(answer) => self
                .entries
                .remove(&id.sequence)
                .into_iter()
                .for_each(|it| it.waiters.answer(answer.clone())),
            Err(error) => {
                if let Some(entry) =
                    self.entries.get_mut(&id.sequence).filter(|it| it.attempts == id.attempt)
                {
                    entry.in_flight = false;
                    entry.may_be_in_log |= error == ProposalError::Unknown;
                    if error == ProposalError::Full && !entry.may_be_in_log {
                        self.entries
                            .remove(&id.sequence)
                            .into_iter()
                            .for_each(|it| it.waiters.fail(error));
                    }
                }
            }
        }
    }

    /// Fails everything that has waited too long: with `Unknown` if it may still be committed, and
    /// otherwise with `NotTaken`.
    pub(super) fn expire(&mut self, now: Duration) {
        let may_be_committed = |entry: &StampedEntry| entry.in_flight || entry.may_be_in_log;
        let timeout = |entry: &StampedEntry| {
            if may_be_committed(entry) {
                limits::RESPONSE_DEADLINE
            } else {
                limits::AVAILABILITY_TIMEOUT
            }
        };
        for (_, entry) in self.entries.extract_if(.., |_, it| it.since + timeout(it) <= now) {
            let error = if may_be_committed(&entry) {
                ProposalError::Unknown
            } else {
                ProposalError::NotTaken
            };
            entry.waiters.fail(error);
        }
        let (overdue, waiting): (VecDeque<_>, _) = self
            .waiting
            .drain(..)
            .partition(|it| it.received_at + limits::AVAILABILITY_TIMEOUT <= now);
        self.waiting = waiting;
        self.waiting_bytes -= overdue.iter().map(|it| it.record.len()).sum::<usize>();
        Waiters::Senders(overdue.into_iter().map(|it| it.reply).collect())
            .fail(ProposalError::NotTaken);
    }

    /// Moves the oldest waiting events into a new batch. An oversized event gets a batch of its
    /// own.
    fn pack_batch(&mut self) {
        let mut bytes = 0;
        let fits = |it: &&QueuedEvent| {
            let fits = bytes == 0 || bytes + it.record.len() <= limits::BATCH_BYTES;
            bytes += if fits { it.record.len() } else { 0 };
            fits
        };
        let count = self.waiting.iter().take_while(fits).count();
        let mut data = self.stamp(bytes);
        let mut permits = Vec::with_capacity(count);
        let mut replies = Vec::with_capacity(count);
        let mut since = Duration::MAX;
        for event in self.waiting.drain(..count) {
            data.extend_from_slice(&event.record);
            permits.extend(event.permit);
            replies.push(event.reply);
            since = since.min(event.received_at);
        }
        self.waiting_bytes -= bytes;
        // The permits stay with the bytes, which the log may still hold after the entry has timed
        // out.
        self.add_entry(
            Bytes::from_owner(BudgetedBytes { data: data.into(), _permit: permits }),
            since,
            Waiters::Senders(replies),
        );
    }

    /// Returns a buffer that starts with the next entry's stamp, and has capacity for
    /// `payload_bytes` more.
    fn stamp(&self, payload_bytes: usize) -> Vec<u8> {
        let mut data = Vec::with_capacity(Stamp::BYTES + payload_bytes);
        let sequence = self.next_sequence;
        let settled = self.entries.keys().next().copied().unwrap_or(sequence);
        Stamp { origin: self.origin, sequence, settled }.write(&mut data);
        data
    }

    fn add_entry(&mut self, data: Bytes, since: Duration, waiters: Waiters) {
        let entry = StampedEntry {
            data,
            since,
            waiters,
            attempts: 0,
            in_flight: false,
            may_be_in_log: false,
        };
        self.entries.insert(self.next_sequence, entry);
        self.next_sequence += 1;
    }

    fn propose(&mut self, log: &dyn TopicsIo, wanted: impl Fn(&StampedEntry) -> bool) {
        for (&sequence, entry) in self.entries.iter_mut().filter(|(_, entry)| wanted(entry)) {
            (entry.attempts, entry.in_flight) = (entry.attempts + 1, true);
            let kind = if matches!(entry.waiters, Waiters::ChangeCaller(_)) {
                EntryKind::Change
            } else {
                EntryKind::Events
            };
            log.propose(ProposalId { sequence, attempt: entry.attempts }, kind, entry.data.clone());
        }
    }
}

impl Waiters {
    fn answer(self, answer: ApplyResult) {
        match (self, answer) {
            (Waiters::Senders(replies), ApplyResult::Events(results)) => {
                let pairs = replies
                    .into_iter()
                    .zip(results)
                    .filter_map(|(reply, result)| Some((reply?, result)));
                pairs.for_each(|(reply, result)| reply.send(Ok(result)));
            }
            (Waiters::ChangeCaller(reply), ApplyResult::Change(result)) => reply.send(Ok(result)),
            (waiters, _) => waiters.fail(ProposalError::Unknown),
        }
    }

    fn fail(self, error: ProposalError) {
        match self {
            Waiters::Senders(replies) => {
                let events = replies.iter().filter(|reply| reply.is_none()).count();
                if events > 0 {
                    tracing::warn!(
                        events,
                        "events of a topic with `ack: received` found no leader or no disk space, and may be lost"
                    );
                }
                replies.into_iter().flatten().for_each(|reply| reply.send(Err(error)));
            }
            Waiters::ChangeCaller(reply) => reply.send(Err(error)),
        }
    }
}
