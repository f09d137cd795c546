//! The test harness for the catch-up state machine. It mocks the machine's I/O and runs it on a
//! simulated clock, while each test decides how the peers answer. `peers` tests the choice of peers
//! and the handling of failures, and `scenarios` compares traces with snapshots.

mod peers;
pub(crate) mod scenarios;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use nightdesk_states::{Rig, Trace};
use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::{
    CatchUp, CatchUpGoal, CatchUpMessage, Comparison, FetchError, FetchId, MockCatchUpIo, Source,
};
use crate::model::{Digest, LogIndex, NodeId};
use crate::storage::ChunkRequirement;

/// The size of every chunk, in bytes.
const CHUNK_BYTES: u64 = 1000;
const STEP: Duration = Duration::from_millis(50);

/// What the machine has asked of the mock. A chunk is named by its first log index.
#[derive(Default)]
struct Calls {
    /// The running fetches, each with its source and its chunk.
    fetching: BTreeMap<FetchId, (Source, u64)>,
    /// The source and the chunk of every fetch so far.
    asked: Vec<(Source, u64)>,
    /// The chunks that were queued for installation.
    queued_for_install: Vec<u64>,
    /// The machine is waiting for a new list of the needed chunks.
    relisting: bool,
    /// Set when the machine finishes the run. The inner value says why the run failed, if it did.
    finished: Option<Option<String>>,
}

struct Bench {
    rig: Rig<CatchUp>,
    calls: Arc<Mutex<Calls>>,
    /// The chunks that are needed if the machine asks for the list again.
    listed: Vec<u64>,
    /// The highest number of fetches that have run at the same time.
    most_at_once: usize,
}

pub(super) fn requirement(first: u64) -> ChunkRequirement {
    ChunkRequirement {
        first: LogIndex(first),
        digest: Digest::of(&first.to_le_bytes()),
        bytes: CHUNK_BYTES,
        topics: Vec::new(),
        keys: false,
        needs_segment: false,
    }
}

impl Bench {
    fn idle() -> Self {
        let mut io = MockCatchUpIo::new();
        let trace = Trace::new();
        let calls = Arc::<Mutex<Calls>>::default();
        let [a, b, c, d, e, f, g] = std::array::from_fn(|_| (trace.clone(), calls.clone()));
        io.expect_compare().returning(move |goal, _| a.0.note(format!("compare for {goal:?}")));
        io.expect_relist().returning(move |_| b.1.lock().relisting = true);
        io.expect_fetch().returning(move |fetch_id, source, need| {
            c.0.note(format!("fetch chunk {} from {source:?}", need.first));
            let mut calls = c.1.lock();
            calls.fetching.insert(fetch_id, (source, need.first.0));
            calls.asked.push((source, need.first.0));
        });
        io.expect_cancel().returning(move |fetch_id| _ = d.1.lock().fetching.remove(&fetch_id));
        io.expect_queue_for_install().returning(move |first, _| {
            e.0.note(format!("hand on chunk {first}"));
            e.1.lock().queued_for_install.push(first.0);
        });
        io.expect_finish().returning(move |failure| {
            f.0.note(format!("finish, with the failure {failure:?}"));
            f.1.lock().finished = Some(failure);
        });
        io.expect_scrub().returning(move |from| g.0.note(format!("scrub from {from}")));
        io.expect_report_progress().return_const(());
        let rng = Mutex::new(SmallRng::seed_from_u64(1));
        let catch_up = CatchUp { io: Box::new(io), entropy: Arc::new(move || rng.lock().random()) };
        Bench { rig: Rig::with_trace(catch_up, trace), calls, listed: Vec::new(), most_at_once: 0 }
    }

    /// A machine that has started to fetch `chunks` for a repair. Peer `n` allows `rates[n]` chunks
    /// a second. `aside` lists the chunks that the node has set aside from an earlier log.
    fn fetching(
        chunks: impl IntoIterator<Item = u64>,
        rates: &[u64],
        aside: Vec<(LogIndex, Digest)>,
    ) -> Self {
        let mut bench = Bench { listed: chunks.into_iter().collect(), ..Bench::idle() };
        let rates =
            (0..).map(NodeId).zip(rates.iter().map(|chunks| chunks * CHUNK_BYTES)).collect();
        let comparison = Comparison {
            requirements: bench.listed.iter().copied().map(requirement).collect(),
            rates,
            set_aside: aside,
        };
        bench
            .rig
            .send(CatchUpMessage::Begin(CatchUpGoal::Repair))
            .send(CatchUpMessage::Compared(Ok(comparison)));
        bench
    }

    /// Advances the clock by `STEP`, and answers each running fetch. `peer` is called with the
    /// peer's id and the chunk, and returns the result, or `None` to leave the fetch unanswered.
    fn step(&mut self, mut peer: impl FnMut(u64, u64) -> Option<Result<(), FetchError>>) {
        self.rig.advance(STEP);
        let fetching = self.calls.lock().fetching.clone();
        self.most_at_once = self.most_at_once.max(fetching.len());
        for (fetch_id, (source, chunk)) in fetching {
            let answer = match source {
                Source::Local(has_local_copy) => {
                    Some(has_local_copy.then_some(()).ok_or(FetchError::Absent))
                }
                Source::Peer(id) => peer(id.0, chunk),
            };
            if let Some(answer) = answer {
                if answer != Err(FetchError::Absent) {
                    self.rig.send(CatchUpMessage::BytesReceived(fetch_id, CHUNK_BYTES));
                }
                self.rig.send(CatchUpMessage::Fetched(fetch_id, answer.map(|()| Vec::new())));
            }
        }
        if std::mem::take(&mut self.calls.lock().relisting) {
            self.rig.send(CatchUpMessage::Relisted(Ok(self
                .listed
                .iter()
                .copied()
                .map(requirement)
                .collect())));
        }
    }

    /// Steps until the run finishes. Returns why it failed, if it did.
    fn run(
        &mut self,
        mut peer: impl FnMut(u64, u64) -> Option<Result<(), FetchError>>,
    ) -> Option<String> {
        while self.calls.lock().finished.is_none() {
            assert!(self.rig.now() < Duration::from_secs(600), "it never ends");
            self.step(&mut peer);
            self.rig.trace().clear();
        }
        self.calls.lock().finished.clone().flatten()
    }

    /// Like `run`, and asserts that every listed chunk was queued for installation, in order.
    fn run_to_success(&mut self, peer: impl FnMut(u64, u64) -> Option<Result<(), FetchError>>) {
        assert_eq!(self.run(peer), None);
        assert_eq!(self.calls.lock().queued_for_install, self.listed);
    }

    /// The number of fetches that were started at `peer`.
    fn fetches_from(&self, peer: u64) -> usize {
        self.calls
            .lock()
            .asked
            .iter()
            .filter(|(source, _)| *source == Source::Peer(NodeId(peer)))
            .count()
    }
}
