//! Runs what a subscription's states ask for as tasks, and proposes its progress.

use std::sync::Arc;

use nightdesk_actors::Scope;

use super::ledger::{Notes, Parcel, Scan};
use super::route::Route;
use super::{Brief, Courier, Means, Remarks, Report, Subscriber};
use crate::catalog::{self, Advance, Answer, to_json};
use crate::model::{
    Alert, AttemptRecord, Kind, Name, News, SubscriptionId, Timestamp, TopicId, limits,
};
use crate::storage::Wanted;

/// A save of the actor that has crashed may still be on its way, and then comes first.
const CRASH_REPORT_TRIES: usize = 3;

pub(super) struct HttpCourier {
    scope: Scope<Subscriber>,
    means: Means,
    names: Names,
    route: Arc<Route>,
}

/// What an entry of progress calls a subscription.
struct Names {
    topic: TopicId,
    topic_name: Name,
    id: SubscriptionId,
    name: Name,
}

impl Names {
    fn of(brief: &Brief) -> Self {
        Names {
            topic: brief.topic,
            topic_name: brief.topic_name.clone(),
            id: brief.id,
            name: brief.spec.name.clone(),
        }
    }

    /// The data of an entry of progress.
    fn entry(&self, advance: Advance, notes: Notes, now: Timestamp, means: &Means) -> bytes::Bytes {
        let report = catalog::Report { topic: self.topic, subscription: self.id, advance };
        let mut data = [&to_json(&report), &b"\n"[..]].concat();
        AttemptRecord::write_all(&notes.attempts, self.topic, self.id, &mut data);
        // Or else a subscriber of alerts that fails would feed itself.
        for news in notes.news.into_iter().filter(|_| self.topic != TopicId::ALERTS) {
            let alert = Alert::Subscription {
                topic: self.topic_name.clone(),
                subscription: self.name.clone(),
                news,
            };
            data.extend(alert.record(now, (means.entropy)()));
        }
        data.into()
    }
}

/// Commits an alert, and marks the subscription as down until a delivery succeeds again.
pub(in crate::delivery) async fn report_crash(
    means: Means,
    topic: TopicId,
    id: SubscriptionId,
    now: Timestamp,
) {
    for _ in 0..CRASH_REPORT_TRIES {
        let Some(brief) = Brief::read(&means.store, topic, id) else { return };
        let mut standing = brief.progress.standing.clone();
        // The panic's own text stays in the node's log, since it may quote what the owner may not read.
        (standing.down, standing.error) =
            (true, Some("its delivery has panicked; see the leader's log".into()));
        let notes = Notes { news: vec![News::Crashed], ..Notes::default() };
        let data =
            Names::of(&brief).entry(brief.progress.with_standing(standing), notes, now, &means);
        if means.group.submit(Kind::Progress, data).await != Ok(Answer::Stale) {
            return;
        }
    }
}

impl HttpCourier {
    pub(super) fn new(scope: &Scope<Subscriber>, brief: &Brief, means: Means) -> Self {
        let route = Route::new(scope, brief, means.clone()).into();
        HttpCourier { scope: scope.clone(), means, names: Names::of(brief), route }
    }
}

impl Courier for HttpCourier {
    fn scan(&self, scan: Scan) {
        let (route, address) = (self.route.clone(), self.scope.address().clone());
        let wanted = match scan {
            Scan::Onward(from) | Scan::Again(from) => {
                Wanted { from, events: limits::SCAN_EVENTS, bytes: limits::SCAN_BYTES }
            }
            Scan::Ahead(offset) => Wanted::only(offset),
            Scan::Replay(from, count) => Wanted { from, events: count, bytes: limits::SCAN_BYTES },
        };
        self.scope.spawn("scan", async move {
            let Some((events, permit)) = route.scan(wanted).await else {
                address.tell(Report::ScanFailed);
                return;
            };
            address.tell(Report::Scanned(scan, events));
            permit.into_iter().for_each(|permit| _ = address.tell(Report::Release(permit)));
        });
    }

    fn send(&self, parcel: Parcel) {
        let route = self.route.clone();
        self.scope.spawn_for("delivery", async move {
            let offset = parcel.offset;
            let (attempt, remarks) =
                route.send(parcel).await.unwrap_or_else(|unsent| (unsent, Remarks::default()));
            Report::Sent(offset, attempt, remarks)
        });
    }

    fn save(&self, advance: Advance, notes: Notes) {
        let data = self.names.entry(advance, notes, self.scope.clock().wall().into(), &self.means);
        let address = self.scope.address().clone();
        self.means.group.propose_here(Kind::Progress, data, move |answer| {
            address.tell(if answer == Ok(Answer::Done) { Report::Saved } else { Report::NotSaved });
        });
    }
}
