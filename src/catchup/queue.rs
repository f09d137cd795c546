//! Eight chunks are fetched at once, and handed on in order. Only listed chunks are ever looked at,
//! so a gap that retention has left costs nothing, however wide.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use nightdesk_states::{Clock, Event, Machine, Panic};
use parking_lot::Mutex;

use super::chunk_fetch::{ChunkFetch, FetchMessage, New, Parsed, Scheduled};
use super::sources::SourceSelector;
use super::{CatchUp, CatchUpProgress, Comparison, FetchError, FetchId, Source};
use crate::model::{Digest, LogIndex, limits};
use crate::storage::ChunkRequirement;

pub(super) struct FetchQueue {
    fetcher: SourceSelector,
    ranges: VecDeque<Machine<ChunkFetch>>,
    waiting: VecDeque<ChunkRequirement>,
    /// The last chunk of those set aside that is worth a look.
    agreed: Option<LogIndex>,
    clock: Arc<QueueClock>,
    next_ticket: FetchId,
    /// Since when all but the first range have been done.
    starving: Option<Duration>,
    began: Duration,
    handed_on_bytes: u64,
    /// A peer has said that it lacks a chunk, which retention may have taken.
    pub(super) doubts: bool,
    /// Chunks that nobody could give: all of them, and those since the last that somebody did.
    pub(super) lost: usize,
    lost_in_a_row: usize,
}

/// The ranges' clock, which the queue sets.
#[derive(Default)]
struct QueueClock(Mutex<Duration>);

impl Clock for QueueClock {
    fn now(&self) -> Duration {
        *self.0.lock()
    }

    fn wall(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH
    }
}

impl std::fmt::Debug for FetchQueue {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.ranges.iter().map(Machine::path)).finish()
    }
}

/// Goes back from the newest chunk that was set aside to the last that the cluster has too.
fn last_agreed(aside: &[(LogIndex, Digest)], needs: &[ChunkRequirement]) -> Option<LogIndex> {
    let agrees = |(first, digest): &&(LogIndex, Digest)| {
        needs.binary_search_by_key(first, |it| it.first).is_ok_and(|at| needs[at].digest == *digest)
    };
    aside.iter().rev().take(limits::BACKTRACK_CHUNKS).find(agrees).map(|(first, _)| *first)
}

impl FetchQueue {
    pub(super) fn new(
        sync: u64,
        Comparison { needs, rates, aside }: Comparison,
        now: Duration,
    ) -> Self {
        FetchQueue {
            fetcher: SourceSelector::new(rates, now),
            ranges: VecDeque::new(),
            agreed: last_agreed(&aside, &needs),
            waiting: needs.into(),
            clock: Arc::default(),
            next_ticket: FetchId(sync, 0),
            starving: None,
            began: now,
            handed_on_bytes: 0,
            doubts: false,
            lost: 0,
            lost_in_a_row: 0,
        }
    }

    /// A snapshot is no use without all its chunks, so it is given up early.
    pub(super) fn is_over(&self, is_mending: bool) -> bool {
        self.ranges.is_empty() && self.waiting.is_empty()
            || !is_mending && self.lost_in_a_row >= limits::CONCURRENT_CHUNK_FETCHES
    }

    pub(super) fn progress(&self, now: Duration) -> CatchUpProgress {
        let ranges = || self.ranges.iter().map(Machine::subsystem);
        let bytes =
            self.handed_on_bytes + ranges().map(|it| it.arrived.min(it.need.bytes)).sum::<u64>();
        let left: u64 = ranges().map(|it| &it.need).chain(&self.waiting).map(|it| it.bytes).sum();
        let bytes_a_second =
            (bytes * 1000).checked_div((now - self.began).as_millis() as u64).unwrap_or(0);
        CatchUpProgress { bytes, total_bytes: self.handed_on_bytes + left, bytes_a_second }
    }

    /// News of a try that has been given up is dropped.
    pub(super) fn tell(
        &mut self,
        ticket: FetchId,
        step: FetchMessage,
        now: Duration,
    ) -> Result<(), Panic> {
        *self.clock.0.lock() = now;
        let try_of = |range: &Machine<ChunkFetch>| {
            range.state::<Scheduled>().map(|it| (it.ticket, it.source))
        };
        let found = self
            .ranges
            .iter()
            .enumerate()
            .find_map(|(at, range)| Some((at, try_of(range).filter(|it| it.0 == ticket)?.1)));
        let Some((at, source)) = found else { return Ok(()) };
        if matches!(step, FetchMessage::Arriving(1..)) {
            for range in self
                .ranges
                .iter_mut()
                .filter(|range| try_of(range).is_some_and(|it| it.1 == source))
            {
                range.dispatch(Event::Message(FetchMessage::Queued))?;
            }
        }
        self.ranges[at].dispatch(Event::Message(step))
    }

    /// Forgets the chunks that are needed no more.
    pub(super) fn relist(&mut self, needs: Vec<ChunkRequirement>, sync: &mut CatchUp) {
        let mut needs = BTreeMap::from_iter(needs.into_iter().map(|need| (need.first, need)));
        let mut renew = |need: &mut ChunkRequirement| {
            needs.remove(&need.first).map(|new| *need = new).is_some()
        };
        self.waiting.retain_mut(&mut renew);
        self.ranges.retain_mut(|range| {
            let needed = renew(&mut range.subsystem_mut().need);
            if !needed {
                cancel(range, sync);
            }
            needed
        });
    }

    pub(super) fn cancel_all(&mut self, sync: &mut CatchUp) {
        self.ranges.drain(..).for_each(|range| cancel(&range, sync));
    }

    /// Does all that can be done now.
    pub(super) fn run(&mut self, sync: &mut CatchUp, now: Duration) -> Result<(), Panic> {
        *self.clock.0.lock() = now;
        self.fetcher.advance(now);
        self.take_from_a_slow_peer(now)?;
        for range in &mut self.ranges {
            range.fire_due()?;
            let range = range.subsystem_mut();
            if let Some((ticket, source, miss)) = range.ended.take() {
                sync.history.cancel(ticket);
                if let Source::Peer(peer) = source {
                    self.fetcher.judge(peer, miss, range.need.bytes.saturating_sub(range.arrived));
                    self.doubts |= miss == Some(FetchError::Absent);
                }
            }
        }
        self.hand_on(sync)?;
        while self.ranges.len() < limits::CONCURRENT_CHUNK_FETCHES
            && let Some(need) = self.waiting.pop_front()
        {
            let own = Some(Source::Own(Some(need.first) <= self.agreed));
            let mut range = Machine::new(
                ChunkFetch { need, own, failed: Vec::new(), tries: 0, arrived: 0, ended: None },
                self.clock.clone(),
            );
            range.start()?;
            self.ranges.push_back(range);
        }
        self.assign(sync)
    }

    fn take_from_a_slow_peer(&mut self, now: Duration) -> Result<(), Panic> {
        let others_wait = self.ranges.len() > 1
            && self.ranges.iter().skip(1).all(|it| it.state::<Parsed>().is_some());
        let at_a_peer = |it: &&mut Machine<ChunkFetch>| {
            it.state::<Scheduled>().is_some_and(|it| matches!(it.source, Source::Peer(_)))
        };
        // Only once, or a large chunk would be taken from one peer after another for ever.
        let first =
            self.ranges.front_mut().filter(at_a_peer).filter(|it| it.subsystem().tries == 0);
        let Some(first) = first.filter(|_| others_wait && self.fetcher.peers() > 1) else {
            self.starving = None;
            return Ok(());
        };
        if now - *self.starving.get_or_insert(now) < limits::HEAD_OF_LINE_TIMEOUT {
            return Ok(());
        }
        first.dispatch(Event::Message(FetchMessage::Fetched(Err(FetchError::Silent))))
    }

    fn hand_on(&mut self, sync: &mut CatchUp) -> Result<(), Panic> {
        while let Some(first) = self.ranges.front_mut() {
            let ChunkFetch { need, tries, own, .. } = first.subsystem();
            let hopeless =
                *tries >= limits::FETCH_TRIES || own.is_none() && self.fetcher.peers() == 0;
            if let Some(Parsed(parts)) = first.state() {
                sync.history.hand_on(need.first, parts.clone());
                (self.handed_on_bytes, self.lost_in_a_row) = (self.handed_on_bytes + need.bytes, 0);
                first.dispatch(Event::Message(FetchMessage::HandOn))?;
            } else if hopeless {
                (self.lost, self.lost_in_a_row) = (self.lost + 1, self.lost_in_a_row + 1);
            } else {
                break;
            }
            self.ranges.pop_front();
        }
        Ok(())
    }

    /// The first range is served first, since the installer waits for that one.
    fn assign(&mut self, sync: &mut CatchUp) -> Result<(), Panic> {
        for machine in self
            .ranges
            .iter_mut()
            .filter(|it| it.state::<New>().is_some() && it.subsystem().tries < limits::FETCH_TRIES)
        {
            let range = machine.subsystem_mut();
            if range.failed.len() >= self.fetcher.peers() {
                range.failed.clear();
            }
            let peer = || {
                self.fetcher
                    .pick(range.need.bytes, &range.failed, (sync.entropy)())
                    .map(Source::Peer)
            };
            let Some(source) = range.own.or_else(peer) else { continue };
            self.next_ticket.1 += 1;
            sync.history.fetch(self.next_ticket, source, range.need.clone());
            machine.dispatch(Event::Message(FetchMessage::Assign(self.next_ticket, source)))?;
        }
        Ok(())
    }
}

fn cancel(range: &Machine<ChunkFetch>, sync: &mut CatchUp) {
    range.state::<Scheduled>().inspect(|it| sync.history.cancel(it.ticket));
}
