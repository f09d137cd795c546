//! The states' partner: it reads events, sends them and proposes progress.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use nightdesk_actors::Scope;
use nightdesk_states::Clock;

use super::client::Client;
use super::ledger::{Notes, Parcel, Scan};
use super::{Attempt, Brief, Courier, Means, Remarks, Report, Subscriber, request};
use crate::catalog::{self, Advance, Answer, to_json};
use crate::consensus::Group;
use crate::model::{
    Alert, AttemptRecord, Entropy, Event, Kind, Name, SubscriptionId, SubscriptionSpec, Timestamp,
    TopicId, limits,
};
use crate::signatures::Key;
use crate::storage::{Store, Wanted};

pub(super) struct HttpCourier {
    scope: Scope<Subscriber>,
    id: SubscriptionId,
    entropy: Entropy,
    route: Arc<Route>,
}

struct Route {
    store: Store,
    group: Group,
    clock: Arc<dyn Clock>,
    topic: TopicId,
    topic_name: Name,
    spec: Arc<SubscriptionSpec>,
    keys: Vec<(Key, Timestamp)>,
    client: Client,
}

impl HttpCourier {
    pub(super) fn new(scope: &Scope<Subscriber>, brief: &Brief, means: Means) -> Self {
        let Means { store, group, entropy, connectors } = means;
        let route = Route {
            store,
            group,
            clock: scope.clock(),
            topic: brief.topic,
            topic_name: brief.topic_name.clone(),
            spec: brief.spec.clone(),
            keys: brief
                .secrets
                .iter()
                .filter_map(|(secret, until)| Some((Key::parse(secret)?, *until)))
                .collect(),
            client: Client::new(scope, brief.spec.clone(), brief.guarded, connectors),
        };
        HttpCourier { scope: scope.clone(), id: brief.id, entropy, route: route.into() }
    }
}

/// Seconds, or a date.
fn wait_of(retry_after: &http::HeaderValue, now: SystemTime) -> Option<Duration> {
    let text = retry_after.to_str().ok()?;
    let wait = text
        .parse()
        .ok()
        .map(Duration::from_secs)
        .or_else(|| httpdate::parse_http_date(text).ok()?.duration_since(now).ok());
    wait.map(|wait| wait.min(limits::RETRY_AFTER))
}

impl Route {
    /// `None` if they cannot be read now.
    async fn read(&self, wanted: Wanted) -> Option<Vec<Event>> {
        let page = self.store.page(self.topic, wanted).await;
        let report = |error: &_| tracing::error!(topic = %self.topic_name, "events cannot be delivered: {error}");
        Some(page.inspect_err(report).ok()??.events)
    }

    /// The error is for a try that made no request.
    async fn send(
        &self,
        Parcel { offset, attempt, event }: Parcel,
    ) -> Result<(Attempt, Remarks), Attempt> {
        let event = match event {
            Some(event) => event,
            None => self
                .read(Wanted::only(offset))
                .await
                .ok_or(Attempt::Unreadable)?
                .pop()
                .filter(|it| it.offset() == offset)
                .ok_or(Attempt::Expired)?,
        };
        if self.group.has_lapsed() {
            return Err(Attempt::Withheld);
        }
        // Its provider's secrets may have changed.
        let topic = self
            .store
            .catalog()
            .topic(self.topic)
            .map(|it| it.spec.clone())
            .ok_or(Attempt::Expired)?;
        let (at, began) = (self.clock.wall().into(), self.clock.now());
        let heard = match request::build(&topic, &self.spec, &self.keys, &event, attempt, at) {
            Ok(request) => self.client.send(request).await,
            Err(error) => Err(Attempt::Broken(format!("no request can be made of it: {error}"))),
        };
        let duration_ms = (self.clock.now() - began).as_millis() as u64;
        let mut record = AttemptRecord {
            event_time: event.time,
            offset,
            at,
            duration_ms,
            ..AttemptRecord::default()
        };
        let retry_after =
            heard.as_ref().ok().and_then(|it| wait_of(it.retry_after.as_ref()?, self.clock.wall()));
        let attempt = heard.map_or_else(
            |failure| failure,
            |heard| {
                (record.status, record.response) =
                    (Some(heard.status), String::from_utf8_lossy(&heard.start).into());
                Attempt::Answered(heard.status)
            },
        );
        record.error = match &attempt {
            Attempt::Answered(status) => {
                (!self.spec.is_success(*status)).then(|| format!("the answer was {status}"))
            }
            Attempt::NoConnection(why) | Attempt::Broken(why) => Some(why.clone()),
            _ => None,
        };
        Ok((attempt, Remarks { retry_after, record: Some(record) }))
    }
}

impl Courier for HttpCourier {
    fn scan(&self, scan: Scan) {
        let route = self.route.clone();
        let wanted = match scan {
            Scan::Onward(from) | Scan::Again(from) => {
                Wanted { from, events: limits::SCAN_EVENTS, bytes: limits::SCAN_BYTES }
            }
            Scan::Ahead(offset) => Wanted::only(offset),
            Scan::Replay(from, count) => Wanted { from, events: count, bytes: limits::SCAN_BYTES },
        };
        self.scope.spawn_for("scan", async move {
            let events = match route.read(wanted).await {
                // The events before a damaged one still go.
                None => route.read(Wanted::only(wanted.from)).await,
                page => page,
            };
            events.map_or(Report::ScanFailed, |events| Report::Scanned(scan, events))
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
        let Route { topic, topic_name, spec, clock, .. } = &*self.route;
        let report = catalog::Report { topic: *topic, subscription: self.id, advance };
        let mut data = [&to_json(&report), &b"\n"[..]].concat();
        AttemptRecord::write_all(&notes.attempts, *topic, self.id, &mut data);
        // Or else a subscriber of alerts that fails would feed itself.
        for news in notes.news.into_iter().filter(|_| *topic != TopicId::ALERTS) {
            let alert = Alert::Subscription {
                topic: topic_name.clone(),
                subscription: spec.name.clone(),
                news,
            };
            data.extend(alert.record(clock.wall().into(), (self.entropy)()));
        }
        let address = self.scope.address().clone();
        self.route.group.propose_here(Kind::Progress, data.into(), move |answer| {
            address.tell(if answer == Ok(Answer::Done) { Report::Saved } else { Report::NotSaved });
        });
    }
}

#[cfg(test)]
#[test]
fn retry_after_is_seconds_or_a_date_and_has_a_limit() {
    let waits = ["7", "Thu, 01 Jan 1970 00:01:00 GMT", "99999999", "soon"]
        .map(|text| wait_of(&text.parse().unwrap(), SystemTime::UNIX_EPOCH).map(|it| it.as_secs()));
    assert_eq!(waits, [Some(7), Some(60), Some(86_400), None]);
}
