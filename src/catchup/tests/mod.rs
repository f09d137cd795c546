//! The sync machine, among peers that are played by the test.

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

const CHUNK: u64 = 1000;
const STEP: Duration = Duration::from_millis(50);

#[derive(Default)]
struct Calls {
    fetching: BTreeMap<FetchId, (Source, u64)>,
    /// Every fetch: from where, and of which chunk.
    asked: Vec<(Source, u64)>,
    handed_on: Vec<u64>,
    relisting: bool,
    finished: Option<Option<String>>,
}

struct Bench {
    rig: Rig<CatchUp>,
    calls: Arc<Mutex<Calls>>,
    /// What a new listing would have.
    listed: Vec<u64>,
    most_at_once: usize,
}

fn need(first: u64) -> ChunkRequirement {
    ChunkRequirement {
        first: LogIndex(first),
        digest: Digest::of(&first.to_le_bytes()),
        bytes: CHUNK,
        topics: Vec::new(),
        keys: false,
        needs_segment: false,
    }
}

impl Bench {
    fn idle() -> Self {
        let (mut history, trace, calls) =
            (MockCatchUpIo::new(), Trace::new(), Arc::<Mutex<Calls>>::default());
        let [a, b, c, d, e, f, g] = std::array::from_fn(|_| (trace.clone(), calls.clone()));
        history
            .expect_compare()
            .returning(move |sync, goal| a.0.note(format!("compare {sync} for {goal:?}")));
        history.expect_relist().returning(move |_| b.1.lock().relisting = true);
        history.expect_fetch().returning(move |ticket, source, need| {
            c.0.note(format!("fetch chunk {} from {source:?}", need.first));
            let mut calls = c.1.lock();
            calls.fetching.insert(ticket, (source, need.first.0));
            calls.asked.push((source, need.first.0));
        });
        history.expect_cancel().returning(move |ticket| _ = d.1.lock().fetching.remove(&ticket));
        history.expect_hand_on().returning(move |first, _| {
            e.0.note(format!("hand on chunk {first}"));
            e.1.lock().handed_on.push(first.0);
        });
        history.expect_finish().returning(move |failure| {
            f.0.note(format!("finish, with the failure {failure:?}"));
            f.1.lock().finished = Some(failure);
        });
        history.expect_scrub().returning(move |from| g.0.note(format!("scrub from {from}")));
        history.expect_report().return_const(());
        let luck = Mutex::new(SmallRng::seed_from_u64(1));
        let sync =
            CatchUp { history: Box::new(history), entropy: Arc::new(move || luck.lock().random()) };
        Bench { rig: Rig::with_trace(sync, trace), calls, listed: Vec::new(), most_at_once: 0 }
    }

    /// Peer `n` gives `rates[n]` chunks a second.
    fn fetching(
        chunks: impl IntoIterator<Item = u64>,
        rates: &[u64],
        aside: Vec<(LogIndex, Digest)>,
    ) -> Self {
        let mut bench = Bench { listed: chunks.into_iter().collect(), ..Bench::idle() };
        let rates = (0..).map(NodeId).zip(rates.iter().map(|chunks| chunks * CHUNK)).collect();
        let comparison =
            Comparison { needs: bench.listed.iter().copied().map(need).collect(), rates, aside };
        bench
            .rig
            .send(CatchUpMessage::Begin(CatchUpGoal::Mend))
            .send(CatchUpMessage::Compared(1, Ok(comparison)));
        bench
    }

    /// Each fetch takes one step. `peer` is asked for its answer, and `None` is silence.
    fn step(&mut self, mut peer: impl FnMut(u64, u64) -> Option<Result<(), FetchError>>) {
        self.rig.advance(STEP);
        let fetching = self.calls.lock().fetching.clone();
        self.most_at_once = self.most_at_once.max(fetching.len());
        for (ticket, (source, chunk)) in fetching {
            let answer = match source {
                Source::Own(agreed) => Some(agreed.then_some(()).ok_or(FetchError::Absent)),
                Source::Peer(id) => peer(id.0, chunk),
            };
            if let Some(answer) = answer {
                if answer != Err(FetchError::Absent) {
                    self.rig.send(CatchUpMessage::Arriving(ticket, CHUNK));
                }
                self.rig.send(CatchUpMessage::Fetched(ticket, answer.map(|()| Vec::new())));
            }
        }
        if std::mem::take(&mut self.calls.lock().relisting) {
            self.rig.send(CatchUpMessage::Relisted(
                1,
                Ok(self.listed.iter().copied().map(need).collect()),
            ));
        }
    }

    /// To its end. Gives why it failed, if it did.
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

    /// With every chunk handed on, in order.
    fn run_whole(&mut self, peer: impl FnMut(u64, u64) -> Option<Result<(), FetchError>>) {
        assert_eq!(self.run(peer), None);
        assert_eq!(self.calls.lock().handed_on, self.listed);
    }

    fn asked_of(&self, peer: u64) -> usize {
        self.calls
            .lock()
            .asked
            .iter()
            .filter(|(source, _)| *source == Source::Peer(NodeId(peer)))
            .count()
    }
}
