//! The fixture for testing one subscription's state machine without I/O, on a simulated clock. The
//! test plays the topic, the Raft log and the subscriber, by answering the machine's calls to a
//! mock `DeliveryClient`: scans (reads of the topic), sends, and saves (commits of progress).

mod actions;
mod leases;
mod machines;
mod outcomes;
mod parking;
pub(crate) mod scenarios;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use nightdesk_states::{Rig, Trace};
use parking_lot::Mutex;

use super::tracker::{Read, TopicView};
use super::{
    AttemptResult, MockDeliveryClient, Subscriber, SubscriberMessage, SubscriptionSnapshot,
};
use crate::catalog::{ChangedRows, ParkedRows, Progress, ProgressDelta, SubscriptionAction};
use crate::model::*;

const OK: AttemptResult = AttemptResult::Answered(200);
const SECOND: Duration = Duration::from_secs(1);
/// Longer than any test, except the one in which the actor ends.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1000 * 86_400);
const ID: SubscriptionId = SubscriptionId(2);

/// The machine's calls that the test has not answered yet, oldest first.
#[derive(Default)]
struct Calls {
    scans: VecDeque<Read>,
    /// Each send's offset and attempt number.
    sends: VecDeque<(Offset, u32)>,
    saves: VecDeque<(ProgressDelta, Vec<SubscriptionAlert>)>,
}

struct Fixture {
    rig: Rig<Subscriber>,
    calls: Arc<Mutex<Calls>>,
    spec: Arc<SubscriptionSpec>,
    /// Every event ever added to the topic, indexed by offset.
    events: Vec<Event>,
    /// The first offset that the topic retains.
    first: Offset,
    /// The committed progress.
    progress: Progress,
    /// The committed rows.
    rows: ChangedRows,
    has_tables: bool,
    /// The committed alerts.
    alerts: Vec<SubscriptionAlert>,
    /// The log index of the latest subscription action.
    last_action_index: u64,
}

fn connection_refused() -> AttemptResult {
    AttemptResult::NoConnection("refused".into())
}

impl Fixture {
    /// `settings` is a JSON merge patch over a minimal subscription.
    fn new(settings: serde_json::Value) -> Self {
        Fixture::at_level(FORMAT_LEVEL, settings)
    }

    fn at_level(level: u32, settings: serde_json::Value) -> Self {
        let mut spec = serde_json::json!({ "name": "s", "url": "http://h" });
        json_patch::merge(&mut spec, &settings);
        let spec = Arc::new(serde_json::from_value(spec).unwrap());
        let has_tables = level > 1;
        let (rig, calls) =
            Fixture::start(&spec, Progress::default(), TopicView::default(), has_tables);
        Fixture {
            rig,
            calls,
            spec,
            events: Vec::new(),
            first: Offset(0),
            progress: Progress::default(),
            rows: ChangedRows::default(),
            has_tables,
            alerts: Vec::new(),
            last_action_index: 0,
        }
    }

    fn start(
        spec: &Arc<SubscriptionSpec>,
        progress: Progress,
        view: TopicView,
        has_tables: bool,
    ) -> (Rig<Subscriber>, Arc<Mutex<Calls>>) {
        let mut client = MockDeliveryClient::new();
        let trace = Trace::new();
        let calls = Arc::<Mutex<Calls>>::default();
        let [on_scan, on_load, on_send, on_save] =
            std::array::from_fn(|_| (trace.clone(), calls.clone()));
        client.expect_scan().returning(move |scan| {
            on_scan.0.note(format!("scan {scan:?}"));
            on_scan.1.lock().scans.push_back(Read::Events(scan));
        });
        client.expect_load().returning(move |scan| {
            on_load.0.note(format!("load {scan:?}"));
            on_load.1.lock().scans.push_back(Read::Rows(scan));
        });
        client.expect_idle_timeout().return_const(IDLE_TIMEOUT);
        client.expect_send().returning(move |outgoing| {
            on_send.0.note(format!("send {outgoing:?}"));
            on_send.1.lock().sends.push_back((outgoing.offset, outgoing.attempt));
        });
        client.expect_save().returning(move |delta, records| {
            let delivered = delta.counts.delivered;
            let dead = delta.counts.dead;
            on_save.0.note(format!(
                "save: cursor {}, {delivered} delivered, {dead} dead{}{}",
                delta.cursor,
                if delta.standing.down { ", down" } else { "" },
                if delta.moves.is_empty() {
                    String::new()
                } else {
                    format!(", {} rows moved", delta.moves.len())
                }
            ));
            on_save.1.lock().saves.push_back((delta, records.alerts));
        });
        let topic = TopicId(1);
        let topic_name = "t".parse().unwrap();

        let snapshot = SubscriptionSnapshot {
            topic,
            topic_name,
            view,
            has_tables,
            id: ID,
            revision: LogIndex(2),
            spec: spec.clone(),
            progress,
            actions: Vec::new(),
            secrets: Vec::new(),
            guarded: false,
            leading_since: Timestamp(0),
        };
        (
            Rig::with_trace(
                Subscriber::with_client(
                    snapshot,
                    client,
                    crate::budget::DeliveryBudget::new(8, limits::DELIVERY_MEMORY).read_ahead(),
                    Timestamp(0),
                ),
                trace,
            ),
            calls,
        )
    }

    /// Starts a new machine, as after a crash: whatever was not committed is lost.
    fn restart(&mut self) -> &mut Self {
        (self.rig, self.calls) =
            Fixture::start(&self.spec, self.progress.clone(), self.view(), self.has_tables);
        self
    }

    fn view(&self) -> TopicView {
        TopicView { retained: self.first..Offset(self.events.len() as u64), candidates: None }
    }

    fn rows(&mut self) -> ParkedRows<'_> {
        ParkedRows { subscription: ID, source: &mut self.rows }
    }

    fn backlog(&self) -> u64 {
        self.progress.backlog(self.view().retained.end.since(self.progress.cursor))
    }

    /// Adds one event to the topic for each path. An empty path makes a POST, which by default has
    /// no order key. Any other makes a PUT, whose order key is the path.
    fn add<'a>(&mut self, paths: impl IntoIterator<Item = &'a str>) -> &mut Self {
        for path in paths {
            let method = if path.is_empty() { Method::Post } else { Method::Put };
            let record = RecordBuilder::new(TopicId(1), Caller::HOST, method, path, None)
                .finish(EventId::new(0, 0), None);
            self.events.push(
                Event::new(Offset(self.events.len() as u64), Timestamp(0), record.into()).unwrap(),
            );
        }
        self.rig.send(SubscriberMessage::TopicChanged(self.view()));
        self
    }

    fn apply_action(&mut self, action: SubscriptionAction) -> &mut Self {
        self.last_action_index += 1;
        self.rig.send(SubscriberMessage::Actions(vec![(LogIndex(self.last_action_index), action)]));
        self
    }

    /// Patches the subscription's settings, and restarts the machine from the committed progress.
    fn change(&mut self, settings: serde_json::Value) -> &mut Self {
        let mut spec = serde_json::json!(self.spec);
        json_patch::merge(&mut spec, &settings);
        self.spec = Arc::new(serde_json::from_value(spec).unwrap());
        self.restart()
    }

    /// Adds `count` events without an order key, and answers the resulting scans and saves.
    fn post(&mut self, count: usize) -> &mut Self {
        self.add(vec![""; count]).answer_scans_and_saves()
    }

    /// Answers the oldest scan. Returns false if there is none.
    fn scan(&mut self) -> bool {
        let Some(scan) = self.calls.lock().scans.pop_front() else { return false };
        let version = self.progress.parked.version;
        let answer = match scan {
            Read::Events(scan) => {
                let (from, count) = scan.page();
                let events =
                    self.events.iter().skip(from.max(self.first).0 as usize).take(count.min(64));
                let events = Vec::from_iter(events.cloned());
                let rows = scan.rows_for(&events, &self.spec.order)(&mut self.rows());
                SubscriberMessage::Scanned(scan, events, rows.unwrap().at_version(version))
            }
            Read::Rows(scan) => {
                let rows = scan.read(&mut self.rows());
                SubscriberMessage::Loaded(scan, rows.unwrap().at_version(version))
            }
        };
        self.rig.send(answer);
        true
    }

    /// Commits the oldest save. Returns false if there is none.
    fn commit(&mut self) -> bool {
        let Some((delta, alerts)) = self.calls.lock().saves.pop_front() else { return false };
        assert!(self.has_tables || delta.moves.is_empty() && delta.parked.is_none());
        delta.moves.iter().for_each(|it| it.apply(ID, &mut self.rows));
        assert!(self.progress.apply_delta(delta));
        self.alerts.extend(alerts);
        self.rig.send(SubscriberMessage::Saved);
        true
    }

    /// Answers every scan and save.
    fn answer_scans_and_saves(&mut self) -> &mut Self {
        while self.scan() || self.commit() {}
        self
    }

    /// Answers the oldest send with the result that `subscriber` gives, and returns its offset.
    fn answer_with(&mut self, subscriber: impl FnOnce(Offset) -> AttemptResult) -> Option<Offset> {
        let (offset, _) = self.calls.lock().sends.pop_front()?;
        self.rig.send(SubscriberMessage::Sent(offset, subscriber(offset), Default::default()));
        Some(offset)
    }

    /// Answers the oldest send, and then every scan and save.
    fn answer(&mut self, attempt: AttemptResult) -> &mut Self {
        self.answer_with(|_| attempt).expect("nothing was sent");
        self.answer_scans_and_saves()
    }

    fn wait(&mut self, time: Duration) -> &mut Self {
        self.rig.advance(time);
        self.answer_scans_and_saves()
    }

    /// Lets `time` pass with a subscriber that answers at once. Returns the offsets that were sent.
    fn run(
        &mut self,
        time: Duration,
        mut subscriber: impl FnMut(Offset) -> AttemptResult,
    ) -> Vec<u64> {
        let end = self.rig.now() + time;
        let mut sent = Vec::new();
        loop {
            while let Some(offset) = self.answer_scans_and_saves().answer_with(&mut subscriber) {
                sent.push(offset.0);
            }
            self.rig.trace().clear();
            let now = self.rig.now();
            let due = self.rig.machine().next_deadline();
            if now >= end {
                return sent;
            }
            self.rig.advance(due.unwrap_or(end).clamp(now, end) - now);
        }
    }

    /// The committed numbers of delivered, dead and expired events.
    fn counts(&self) -> (u64, u64, u64) {
        let counts = self.progress.counts;
        (counts.delivered, counts.dead, counts.expired)
    }
}
