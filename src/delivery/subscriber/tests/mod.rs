//! A subscription's machine, between a topic, a log and a subscriber that are played by the test.

mod actions;
mod outcomes;
pub(crate) mod scenarios;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use nightdesk_states::{Rig, Trace};
use parking_lot::Mutex;

use super::tracker::Scan;
use super::{
    AttemptResult, MockDeliveryClient, Subscriber, SubscriberMessage, SubscriptionSnapshot,
};
use crate::catalog::{Progress, ProgressDelta, SubscriptionAction};
use crate::model::*;

const OK: AttemptResult = AttemptResult::Answered(200);
const SECOND: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Calls {
    scans: VecDeque<Scan>,
    sends: VecDeque<(Offset, u32)>,
    saves: VecDeque<(ProgressDelta, Vec<SubscriptionAlert>)>,
}

struct Bench {
    rig: Rig<Subscriber>,
    calls: Arc<Mutex<Calls>>,
    spec: Arc<SubscriptionSpec>,
    events: Vec<Event>,
    first: Offset,
    /// As the log has it.
    progress: Progress,
    news: Vec<SubscriptionAlert>,
    errands: u64,
}

fn refused() -> AttemptResult {
    AttemptResult::NoConnection("refused".into())
}

impl Bench {
    fn new(settings: serde_json::Value) -> Self {
        let mut spec = serde_json::json!({ "name": "s", "url": "http://h" });
        json_patch::merge(&mut spec, &settings);
        let spec = Arc::new(serde_json::from_value(spec).unwrap());
        let (rig, calls) = Bench::start(&spec, Progress::default(), Offset(0), 0);
        Bench {
            rig,
            calls,
            spec,
            events: Vec::new(),
            first: Offset(0),
            progress: Progress::default(),
            news: Vec::new(),
            errands: 0,
        }
    }

    fn start(
        spec: &Arc<SubscriptionSpec>,
        progress: Progress,
        first: Offset,
        next: usize,
    ) -> (Rig<Subscriber>, Arc<Mutex<Calls>>) {
        let (mut courier, trace, calls) =
            (MockDeliveryClient::new(), Trace::new(), Arc::<Mutex<Calls>>::default());
        let [a, b, c] = std::array::from_fn(|_| (trace.clone(), calls.clone()));
        courier.expect_scan().returning(move |scan| {
            a.0.note(format!("scan {scan:?}"));
            a.1.lock().scans.push_back(scan);
        });
        courier.expect_send().returning(move |parcel| {
            b.0.note(format!("send {parcel:?}"));
            b.1.lock().sends.push_back((parcel.offset, parcel.attempt));
        });
        courier.expect_save().returning(move |it, notes| {
            let (delivered, dead) = (it.counts.delivered, it.counts.dead);
            c.0.note(format!(
                "save: cursor {}, {delivered} delivered, {dead} dead{}",
                it.cursor,
                if it.standing.down { ", down" } else { "" }
            ));
            c.1.lock().saves.push_back((it, notes.news));
        });
        let (topic, topic_name, id) = (TopicId(1), "t".parse().unwrap(), SubscriptionId(2));
        let brief = SubscriptionSnapshot {
            topic,
            topic_name,
            first,
            next: Offset(next as u64),
            id,
            spec: spec.clone(),
            progress,
            errands: Vec::new(),
            secrets: Vec::new(),
            guarded: false,
        };
        (
            Rig::with_trace(
                Subscriber::with(
                    brief,
                    courier,
                    crate::budget::DeliveryBudget::new(8, limits::DELIVERY_MEMORY).read_ahead(),
                ),
                trace,
            ),
            calls,
        )
    }

    /// As after a crash: what was not committed is forgotten.
    fn restart(&mut self) -> &mut Self {
        (self.rig, self.calls) =
            Bench::start(&self.spec, self.progress.clone(), self.first, self.events.len());
        self
    }

    /// An empty path is a POST, and any other a PUT.
    fn add<'a>(&mut self, paths: impl IntoIterator<Item = &'a str>) -> &mut Self {
        for path in paths {
            let method = if path.is_empty() { Method::Post } else { Method::Put };
            let record = RecordBuilder::new(TopicId(1), Caller::HOST, method, path, None)
                .finish(EventId::new(0, 0), None);
            self.events.push(
                Event::new(Offset(self.events.len() as u64), Timestamp(0), record.into()).unwrap(),
            );
        }
        self.rig.send(SubscriberMessage::Range {
            first: self.first,
            next: Offset(self.events.len() as u64),
        });
        self
    }

    fn ask(&mut self, errand: SubscriptionAction) -> &mut Self {
        self.errands += 1;
        self.rig.send(SubscriberMessage::Errands(vec![(LogIndex(self.errands), errand)]));
        self
    }

    /// It starts anew from what is committed.
    fn change(&mut self, settings: serde_json::Value) -> &mut Self {
        let mut spec = serde_json::json!(self.spec);
        json_patch::merge(&mut spec, &settings);
        self.spec = Arc::new(serde_json::from_value(spec).unwrap());
        self.restart()
    }

    fn post(&mut self, count: usize) -> &mut Self {
        self.add(vec![""; count]).settle()
    }

    fn scan(&mut self) -> bool {
        let Some(scan) = self.calls.lock().scans.pop_front() else { return false };
        let (from, count) = match scan {
            Scan::Onward(from) | Scan::Again(from) => (from, 64),
            Scan::Ahead(offset) => (offset, 1),
            Scan::Replay(from, count) => (from, count),
        };
        let events =
            self.events.iter().skip(from.max(self.first).0 as usize).take(count).cloned().collect();
        self.rig.send(SubscriberMessage::Scanned(scan, events));
        true
    }

    fn commit(&mut self) -> bool {
        let Some((advance, news)) = self.calls.lock().saves.pop_front() else { return false };
        assert!(self.progress.advance(advance));
        self.news.extend(news);
        self.rig.send(SubscriberMessage::Saved);
        true
    }

    /// Answers every scan and save.
    fn settle(&mut self) -> &mut Self {
        while self.scan() || self.commit() {}
        self
    }

    /// Answers the oldest request, and says which it was.
    fn answer_with(&mut self, subscriber: impl FnOnce(Offset) -> AttemptResult) -> Option<Offset> {
        let (offset, _) = self.calls.lock().sends.pop_front()?;
        self.rig.send(SubscriberMessage::Sent(offset, subscriber(offset), Default::default()));
        Some(offset)
    }

    fn answer(&mut self, attempt: AttemptResult) -> &mut Self {
        self.answer_with(|_| attempt).expect("nothing was sent");
        self.settle()
    }

    fn wait(&mut self, time: Duration) -> &mut Self {
        self.rig.advance(time);
        self.settle()
    }

    /// Lets time pass with a subscriber that answers at once, and gives what it was sent.
    fn run(
        &mut self,
        time: Duration,
        mut subscriber: impl FnMut(Offset) -> AttemptResult,
    ) -> Vec<u64> {
        let (end, mut sent) = (self.rig.now() + time, Vec::new());
        loop {
            while let Some(offset) = self.settle().answer_with(&mut subscriber) {
                sent.push(offset.0);
            }
            self.rig.trace().clear();
            let (now, due) = (self.rig.now(), self.rig.machine().next_deadline());
            if now >= end {
                return sent;
            }
            self.rig.advance(due.unwrap_or(end).clamp(now, end) - now);
        }
    }

    fn counts(&self) -> (u64, u64, u64) {
        let counts = self.progress.counts;
        (counts.delivered, counts.dead, counts.expired)
    }
}
