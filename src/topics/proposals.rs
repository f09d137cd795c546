//! Events and changes from their arrival to their answer.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use nightdesk_actors::Reply;

use super::{ProposalId, QueuedEvent, TopicsIo};
use crate::catalog::{ApplyResult, Change, ChangeRefusal, Changed, EventResult, Origin, Stamp};
use crate::consensus::ProposalError;
use crate::model::{BudgetedBytes, EntryKind, limits};

type ChangeReply = Reply<Result<Result<Changed, ChangeRefusal>, ProposalError>>;

pub(super) struct PendingProposals {
    origin: Origin,
    next_sequence: u64,
    waiting: VecDeque<QueuedEvent>,
    waiting_bytes: usize,
    parcels: BTreeMap<u64, StampedEntry>,
}

/// A stamped entry. It is proposed until it is answered, and the catalog counts it once.
struct StampedEntry {
    data: Bytes,
    /// Of its oldest part.
    since: Duration,
    askers: Waiters,
    attempts: u32,
    in_flight: bool,
    /// An attempt before the one in flight may have reached a log.
    maybe_taken: bool,
}

enum Waiters {
    Senders(Vec<Option<Reply<Result<EventResult, ProposalError>>>>),
    Changer(ChangeReply),
}

impl PendingProposals {
    pub(super) fn new(origin: Origin) -> Self {
        PendingProposals {
            origin,
            next_sequence: 0,
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            parcels: BTreeMap::new(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.parcels.is_empty()
    }

    pub(super) fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub(super) fn add_event(&mut self, publication: QueuedEvent) {
        self.waiting_bytes += publication.record.len();
        self.waiting.push_back(publication);
    }

    pub(super) fn add_change(
        &mut self,
        change: &Change,
        audit: &[u8],
        reply: ChangeReply,
        now: Duration,
    ) {
        let mut data = self.stamp(0);
        data.extend(change.encode(audit));
        self.add_parcel(data.into(), now, Waiters::Changer(reply));
    }

    /// Proposes what is ready. A batch that is not full waits for the one before it, so that
    /// batches grow with the load, unless it has `lingered`.
    pub(super) fn send(&mut self, log: &dyn TopicsIo, lingered: bool) {
        while self.has_waiting()
            && self.parcels.len() < limits::BATCHES_IN_FLIGHT
            && (lingered || self.parcels.is_empty() || self.waiting_bytes >= limits::BATCH_BYTES)
        {
            self.pack();
        }
        self.propose(log, |parcel| parcel.attempts == 0);
    }

    /// Proposes again what was not taken.
    pub(super) fn retry(&mut self, log: &dyn TopicsIo) {
        self.propose(log, |parcel| !parcel.in_flight);
    }

    /// The leader has changed, so what is in flight may never be answered.
    pub(super) fn recall(&mut self) {
        for parcel in self.parcels.values_mut() {
            parcel.maybe_taken |= std::mem::take(&mut parcel.in_flight);
        }
    }

    pub(super) fn answered(
        &mut self,
        ticket: ProposalId,
        result: Result<ApplyResult, ProposalError>,
    ) {
        match result {
            Ok(answer) => self
                .parcels
                .remove(&ticket.sequence)
                .into_iter()
                .for_each(|it| it.askers.answer(answer.clone())),
            Err(why) => {
                if let Some(parcel) = self
                    .parcels
                    .get_mut(&ticket.sequence)
                    .filter(|it| it.attempts == ticket.attempt)
                {
                    parcel.in_flight = false;
                    parcel.maybe_taken |= why == ProposalError::Unknown;
                    if why == ProposalError::Full && !parcel.maybe_taken {
                        self.parcels
                            .remove(&ticket.sequence)
                            .into_iter()
                            .for_each(|it| it.askers.fail(why));
                    }
                }
            }
        }
    }

    /// Answers those who have waited as long as they may.
    pub(super) fn expire(&mut self, now: Duration) {
        let unsure = |parcel: &StampedEntry| parcel.in_flight || parcel.maybe_taken;
        let patience = |parcel: &StampedEntry| {
            if unsure(parcel) { limits::RESPONSE_DEADLINE } else { limits::AVAILABILITY_TIMEOUT }
        };
        for (_, parcel) in self.parcels.extract_if(.., |_, it| it.since + patience(it) <= now) {
            let why =
                if unsure(&parcel) { ProposalError::Unknown } else { ProposalError::NotTaken };
            parcel.askers.fail(why);
        }
        let (overdue, waiting): (VecDeque<_>, _) =
            self.waiting.drain(..).partition(|it| it.since + limits::AVAILABILITY_TIMEOUT <= now);
        self.waiting = waiting;
        self.waiting_bytes -= overdue.iter().map(|it| it.record.len()).sum::<usize>();
        Waiters::Senders(overdue.into_iter().map(|it| it.reply).collect())
            .fail(ProposalError::NotTaken);
    }

    fn pack(&mut self) {
        let mut bytes = 0;
        let fits = |it: &&QueuedEvent| {
            let fits = bytes == 0 || bytes + it.record.len() <= limits::BATCH_BYTES;
            bytes += if fits { it.record.len() } else { 0 };
            fits
        };
        let count = self.waiting.iter().take_while(fits).count();
        let (mut data, mut room) = (self.stamp(bytes), Vec::with_capacity(count));
        let (mut replies, mut since) = (Vec::with_capacity(count), Duration::MAX);
        for publication in self.waiting.drain(..count) {
            data.extend_from_slice(&publication.record);
            room.extend(publication.room);
            replies.push(publication.reply);
            since = since.min(publication.since);
        }
        self.waiting_bytes -= bytes;
        self.add_parcel(
            Bytes::from_owner(BudgetedBytes { data: data.into(), _permit: room }),
            since,
            Waiters::Senders(replies),
        );
    }

    fn stamp(&self, room: usize) -> Vec<u8> {
        let (mut data, sequence) = (Vec::with_capacity(Stamp::BYTES + room), self.next_sequence);
        let settled = self.parcels.keys().next().copied().unwrap_or(sequence);
        Stamp { origin: self.origin, sequence, settled }.write(&mut data);
        data
    }

    fn add_parcel(&mut self, data: Bytes, since: Duration, askers: Waiters) {
        let parcel =
            StampedEntry { data, since, askers, attempts: 0, in_flight: false, maybe_taken: false };
        self.parcels.insert(self.next_sequence, parcel);
        self.next_sequence += 1;
    }

    fn propose(&mut self, log: &dyn TopicsIo, wanted: impl Fn(&StampedEntry) -> bool) {
        for (&sequence, parcel) in self.parcels.iter_mut().filter(|(_, parcel)| wanted(parcel)) {
            (parcel.attempts, parcel.in_flight) = (parcel.attempts + 1, true);
            let kind = if matches!(parcel.askers, Waiters::Changer(_)) {
                EntryKind::Change
            } else {
                EntryKind::Events
            };
            log.propose(
                ProposalId { sequence, attempt: parcel.attempts },
                kind,
                parcel.data.clone(),
            );
        }
    }
}

impl Waiters {
    fn answer(self, answer: ApplyResult) {
        match (self, answer) {
            (Waiters::Senders(replies), ApplyResult::Events(verdicts)) => {
                let asked = replies
                    .into_iter()
                    .zip(verdicts)
                    .filter_map(|(reply, verdict)| Some((reply?, verdict)));
                asked.for_each(|(reply, verdict)| reply.send(Ok(verdict)));
            }
            (Waiters::Changer(reply), ApplyResult::Change(result)) => reply.send(Ok(result)),
            (askers, _) => askers.fail(ProposalError::Unknown),
        }
    }

    fn fail(self, why: ProposalError) {
        match self {
            Waiters::Senders(replies) => {
                let events = replies.iter().filter(|reply| reply.is_none()).count();
                if events > 0 {
                    tracing::warn!(
                        events,
                        "events of a topic with `ack: received` found no leader or no room, and may be lost"
                    );
                }
                replies.into_iter().flatten().for_each(|reply| reply.send(Err(why)));
            }
            Waiters::Changer(reply) => reply.send(Err(why)),
        }
    }
}
