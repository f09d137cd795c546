//! Schedules the downloads of one catch-up, for the `Fetching` state. It fetches up to
//! `CONCURRENT_CHUNK_FETCHES` chunks (closed runs of log entries) at once, and queues them for
//! installation in log order. It visits only the chunks that were listed as needed, so a gap that
//! retention has left in the log costs nothing, however wide it is.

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
    sources: SourceSelector,
    /// One state machine for each chunk in progress, in log order. The first is called the head.
    active: VecDeque<Machine<ChunkFetch>>,
    /// The chunks that have not been started, in log order.
    waiting: VecDeque<ChunkRequirement>,
    /// The newest chunk that this node has set aside from an earlier log, and that matches the
    /// cluster's. Up to this chunk, the set-aside copy is tried before any peer.
    last_reusable: Option<LogIndex>,
    clock: Arc<QueueClock>,
    last_fetch_id: FetchId,
    /// Since when every active fetch but the head has been complete.
    head_blocking_since: Option<Duration>,
    started_at: Duration,
    /// The size of the chunks that have been queued for installation.
    completed_bytes: u64,
    /// A peer lacked a chunk. The chunk may have expired, so the list should be requested again.
    pub(super) needs_relist: bool,
    /// The number of chunks that no source could supply.
    pub(super) failed_chunks: usize,
    /// The number of such chunks since the last successful one.
    consecutive_failed_chunks: usize,
}

/// The clock of the `ChunkFetch` machines. The queue sets it to the time that its caller passes in.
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
        f.debug_list().entries(self.active.iter().map(Machine::path)).finish()
    }
}

/// The newest set-aside chunk whose digest matches that of a required chunk.
fn last_matching_chunk(
    aside: &[(LogIndex, Digest)],
    needs: &[ChunkRequirement],
) -> Option<LogIndex> {
    let agrees = |(first, digest): &&(LogIndex, Digest)| {
        needs.binary_search_by_key(first, |it| it.first).is_ok_and(|at| needs[at].digest == *digest)
    };
    aside.iter().rev().take(limits::BACKTRACK_CHUNKS).find(agrees).map(|(first, _)| *first)
}

impl FetchQueue {
    pub(super) fn new(
        Comparison { requirements: needs, rates, set_aside: aside }: Comparison,
        now: Duration,
    ) -> Self {
        FetchQueue {
            sources: SourceSelector::new(rates, now),
            active: VecDeque::new(),
            last_reusable: last_matching_chunk(&aside, &needs),
            waiting: needs.into(),
            clock: Arc::default(),
            last_fetch_id: FetchId(0),
            head_blocking_since: None,
            started_at: now,
            completed_bytes: 0,
            needs_relist: false,
            failed_chunks: 0,
            consecutive_failed_chunks: 0,
        }
    }

    /// Whether no chunk is left to fetch. A snapshot is useless without all of its chunks, so
    /// unless this is a repair, the queue also ends after several chunks in a row have failed.
    pub(super) fn is_over(&self, is_repair: bool) -> bool {
        self.active.is_empty() && self.waiting.is_empty()
            || !is_repair && self.consecutive_failed_chunks >= limits::CONCURRENT_CHUNK_FETCHES
    }

    pub(super) fn progress(&self, now: Duration) -> CatchUpProgress {
        let fetches = || self.active.iter().map(Machine::subsystem);
        let bytes = self.completed_bytes
            + fetches().map(|it| it.received_bytes.min(it.requirement.bytes)).sum::<u64>();
        let left: u64 =
            fetches().map(|it| &it.requirement).chain(&self.waiting).map(|it| it.bytes).sum();
        let bytes_a_second =
            (bytes * 1000).checked_div((now - self.started_at).as_millis() as u64).unwrap_or(0);
        CatchUpProgress {
            bytes,
            total_bytes: self.completed_bytes + left,
            bytes_per_second: bytes_a_second,
        }
    }

    /// Passes `message` to the attempt `id`. It is dropped if that attempt has already ended.
    pub(super) fn dispatch(
        &mut self,
        id: FetchId,
        message: FetchMessage,
        now: Duration,
    ) -> Result<(), Panic> {
        *self.clock.0.lock() = now;
        let attempt_of =
            |fetch: &Machine<ChunkFetch>| fetch.state::<Scheduled>().map(|it| (it.id, it.source));
        let found = self
            .active
            .iter()
            .enumerate()
            .find_map(|(at, fetch)| Some((at, attempt_of(fetch).filter(|it| it.0 == id)?.1)));
        let Some((at, source)) = found else { return Ok(()) };
        if matches!(message, FetchMessage::BytesReceived(1..)) {
            for fetch in self
                .active
                .iter_mut()
                .filter(|fetch| attempt_of(fetch).is_some_and(|it| it.1 == source))
            {
                fetch.dispatch(Event::Message(FetchMessage::PeerIsResponding))?;
            }
        }
        self.active[at].dispatch(Event::Message(message))
    }

    /// Drops the chunks that are not in `needs`, and updates what is required of the others.
    pub(super) fn relist(&mut self, needs: Vec<ChunkRequirement>, catch_up: &mut CatchUp) {
        let mut needs = BTreeMap::from_iter(needs.into_iter().map(|need| (need.first, need)));
        let mut update_if_needed = |need: &mut ChunkRequirement| {
            needs.remove(&need.first).map(|new| *need = new).is_some()
        };
        self.waiting.retain_mut(&mut update_if_needed);
        self.active.retain_mut(|fetch| {
            let needed = update_if_needed(&mut fetch.subsystem_mut().requirement);
            if !needed {
                cancel(fetch, catch_up);
            }
            needed
        });
    }

    pub(super) fn cancel_all(&mut self, catch_up: &mut CatchUp) {
        self.active.drain(..).for_each(|fetch| cancel(&fetch, catch_up));
    }

    /// Fires due timers, scores the attempts that have ended, queues complete chunks for
    /// installation, and starts new attempts.
    pub(super) fn advance(&mut self, catch_up: &mut CatchUp, now: Duration) -> Result<(), Panic> {
        *self.clock.0.lock() = now;
        self.sources.advance(now);
        self.preempt_slow_head(now)?;
        for fetch in &mut self.active {
            fetch.fire_due()?;
            let fetch = fetch.subsystem_mut();
            if let Some((id, source, error)) = fetch.ended_attempt.take() {
                catch_up.io.cancel(id);
                if let Source::Peer(peer) = source {
                    self.sources.record_result(
                        peer,
                        error,
                        fetch.requirement.bytes.saturating_sub(fetch.received_bytes),
                    );
                    self.needs_relist |= error == Some(FetchError::Absent);
                }
            }
        }
        self.pop_finished(catch_up)?;
        while self.active.len() < limits::CONCURRENT_CHUNK_FETCHES
            && let Some(need) = self.waiting.pop_front()
        {
            let own = Some(Source::Local(Some(need.first) <= self.last_reusable));
            let mut machine = Machine::new(
                ChunkFetch {
                    requirement: need,
                    local_source: own,
                    failed_peers: Vec::new(),
                    failed_attempts: 0,
                    received_bytes: 0,
                    ended_attempt: None,
                },
                self.clock.clone(),
            );
            machine.start()?;
            self.active.push_back(machine);
        }
        self.start_attempts(catch_up)
    }

    /// Fails the head's attempt if all other active fetches have waited `HEAD_OF_LINE_TIMEOUT` for
    /// it, so that another peer is asked.
    fn preempt_slow_head(&mut self, now: Duration) -> Result<(), Panic> {
        let others_wait = self.active.len() > 1
            && self.active.iter().skip(1).all(|it| it.state::<Parsed>().is_some());
        let is_fetching_from_peer = |it: &&mut Machine<ChunkFetch>| {
            it.state::<Scheduled>().is_some_and(|it| matches!(it.source, Source::Peer(_)))
        };
        // Do this only on the first attempt at a peer. Otherwise a large chunk would move from one
        // peer to the next for ever.
        let head = self
            .active
            .front_mut()
            .filter(is_fetching_from_peer)
            .filter(|it| it.subsystem().failed_attempts == 0);
        let Some(head) = head.filter(|_| others_wait && self.sources.peers() > 1) else {
            self.head_blocking_since = None;
            return Ok(());
        };
        if now - *self.head_blocking_since.get_or_insert(now) < limits::HEAD_OF_LINE_TIMEOUT {
            return Ok(());
        }
        head.dispatch(Event::Message(FetchMessage::Fetched(Err(FetchError::Unresponsive))))
    }

    /// Removes fetches from the front of the queue. A complete chunk is queued for installation,
    /// and one that has run out of attempts or peers counts as failed.
    fn pop_finished(&mut self, catch_up: &mut CatchUp) -> Result<(), Panic> {
        while let Some(head) = self.active.front_mut() {
            let ChunkFetch { requirement: need, failed_attempts: tries, local_source: own, .. } =
                head.subsystem();
            let has_failed =
                *tries >= limits::FETCH_TRIES || own.is_none() && self.sources.peers() == 0;
            if let Some(Parsed(files)) = head.state() {
                catch_up.io.queue_for_install(need.first, files.clone());
                (self.completed_bytes, self.consecutive_failed_chunks) =
                    (self.completed_bytes + need.bytes, 0);
                head.dispatch(Event::Message(FetchMessage::QueuedForInstall))?;
            } else if has_failed {
                (self.failed_chunks, self.consecutive_failed_chunks) =
                    (self.failed_chunks + 1, self.consecutive_failed_chunks + 1);
            } else {
                break;
            }
            self.active.pop_front();
        }
        Ok(())
    }

    /// Starts an attempt for each chunk that needs one. The head chooses its peer first, because
    /// all other chunks wait for it.
    fn start_attempts(&mut self, catch_up: &mut CatchUp) -> Result<(), Panic> {
        for machine in self.active.iter_mut().filter(|it| {
            it.state::<New>().is_some() && it.subsystem().failed_attempts < limits::FETCH_TRIES
        }) {
            let fetch = machine.subsystem_mut();
            if fetch.failed_peers.len() >= self.sources.peers() {
                fetch.failed_peers.clear();
            }
            let peer = || {
                self.sources
                    .pick(fetch.requirement.bytes, &fetch.failed_peers, (catch_up.entropy)())
                    .map(Source::Peer)
            };
            let Some(source) = fetch.local_source.or_else(peer) else { continue };
            self.last_fetch_id.0 += 1;
            catch_up.io.fetch(self.last_fetch_id, source, fetch.requirement.clone());
            machine.dispatch(Event::Message(FetchMessage::Assign(self.last_fetch_id, source)))?;
        }
        Ok(())
    }
}

fn cancel(fetch: &Machine<ChunkFetch>, catch_up: &mut CatchUp) {
    fetch.state::<Scheduled>().inspect(|it| catch_up.io.cancel(it.id));
}
