//! The states' partner: it reads events, sends them and proposes progress.

use std::sync::Arc;

use nightdesk_actors::Scope;

use super::client::{Client, Connectors};
use super::ledger::{Parcel, Scan};
use super::{Attempt, Brief, Courier, Report, Subscriber, request};
use crate::catalog::{self, Advance, Answer, to_json};
use crate::consensus::Group;
use crate::model::{Event, Kind, Name, SubscriptionId, SubscriptionSpec, TopicId, limits};
use crate::storage::{Store, Wanted};

pub(super) struct HttpCourier {
    scope: Scope<Subscriber>,
    id: SubscriptionId,
    route: Arc<Route>,
}

struct Route {
    store: Store,
    group: Group,
    topic: TopicId,
    topic_name: Name,
    spec: Arc<SubscriptionSpec>,
    client: Client,
}

impl HttpCourier {
    pub(super) fn new(
        scope: &Scope<Subscriber>,
        brief: &Brief,
        store: Store,
        group: Group,
        connectors: &Connectors,
    ) -> Self {
        let client = Client::new(scope, brief.spec.url.uri().clone(), connectors.clone());
        let route = Route {
            store,
            group,
            topic: brief.topic,
            topic_name: brief.topic_name.clone(),
            spec: brief.spec.clone(),
            client,
        };
        HttpCourier { scope: scope.clone(), id: brief.id, route: route.into() }
    }
}

impl Route {
    /// `None` if they cannot be read now.
    async fn read(&self, wanted: Wanted) -> Option<Vec<Event>> {
        let page = self.store.page(self.topic, wanted).await;
        let report = |error: &_| tracing::error!(topic = %self.topic_name, "events cannot be delivered: {error}");
        Some(page.inspect_err(report).ok()??.events)
    }

    async fn send(&self, Parcel { offset, attempt, event }: Parcel) -> Attempt {
        let event = match event {
            Some(event) => event,
            None => match self.read(Wanted::only(offset)).await.map(|mut events| events.pop()) {
                Some(Some(event)) if event.offset() == offset => event,
                Some(_) => return Attempt::Expired,
                None => return Attempt::Unreadable,
            },
        };
        if self.group.has_lapsed() {
            return Attempt::Withheld;
        }
        match request::build(&self.spec.url, &self.topic_name, &event, attempt) {
            Ok(request) => self.client.send(request, self.spec.timeout.length()).await,
            Err(error) => Attempt::Broken(format!("no request can be made of it: {error}")),
        }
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
            Report::Sent(parcel.offset, route.send(parcel).await)
        });
    }

    fn save(&self, advance: Advance) {
        let report = catalog::Report { topic: self.route.topic, subscription: self.id, advance };
        let address = self.scope.address().clone();
        self.route.group.propose_here(Kind::Progress, to_json(&report), move |answer| {
            address.tell(if answer == Ok(Answer::Done) { Report::Saved } else { Report::NotSaved });
        });
    }
}
