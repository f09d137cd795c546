use std::ops::Bound::{Included, Unbounded};

use axum::Json;
use axum::extract::State;
use http::StatusCode;
use serde_json::{Value, json};

use super::input::{List, Object, Path, Query, Read};
use super::topics::named;
use super::{Answer, PATCH_TRIES, Site, listing, resource, status_of};
use crate::catalog::{Change, Expect, Subscription, Topic};
use crate::model::SubscriptionSpec;
use crate::topics::{Consistency, Rejection};

const FACTS: &[&str] = &["topic", "created_at", "state", "backlog", "delivered", "dead", "expired"];

type Names = Path<(String, String)>;
type Stored = (StatusCode, Json<Value>);

fn view(topic: &Topic, subscription: &Subscription) -> Value {
    let progress = &subscription.progress;
    let facts = json!({
        "topic": topic.spec.name,
        "created_at": subscription.created.to_string(),
        "state": if progress.down { "down" } else { "delivering" },
        "backlog": subscription.backlog(topic.next),
        "delivered": progress.counts.delivered,
        "dead": progress.counts.dead,
        "expired": progress.counts.expired,
    });
    resource(&subscription.spec, facts)
}

fn find<'a>(topic: &'a Topic, name: &str) -> Result<&'a Subscription, Rejection> {
    topic.subscriptions.get(name).ok_or_else(|| Rejection::NoSubscription(name.into()))
}

pub(super) async fn list(
    State(site): State<Site>,
    Path(topic): Path<String>,
    Query(query): Query<List>,
) -> Answer {
    let page = site.desk.topic(&topic, query.consistency, |topic| {
        let all = topic.subscriptions.range::<str, _>((Included(&*query.from), Unbounded));
        Ok(listing("subscriptions", query.limit.0, all, |it| view(topic, it)))
    });
    Ok(Json(page.await?))
}

pub(super) async fn read(
    State(site): State<Site>,
    Path((topic, name)): Names,
    Query(query): Query<Read>,
) -> Answer {
    Ok(Json(site.desk.topic(&topic, query.consistency, |it| Ok(view(it, find(it, &name)?))).await?))
}

async fn store(
    site: &Site,
    topic: &str,
    spec: SubscriptionSpec,
    expect: Expect,
) -> Result<Stored, Rejection> {
    let name = spec.name.clone();
    let changed = site.desk.put_subscription(named(topic)?, spec, expect).await?;
    let stored = site
        .desk
        .topic(topic, Consistency::Strong, |it| Ok(view(it, find(it, name.as_str())?)))
        .await?;
    Ok((status_of(changed), Json(stored)))
}

pub(super) async fn create(
    State(site): State<Site>,
    Path(topic): Path<String>,
    body: Object,
) -> Answer<Stored> {
    Ok(store(&site, &topic, body.parse()?, Expect::Nothing).await?)
}

pub(super) async fn put(
    State(site): State<Site>,
    Path((topic, name)): Names,
    body: Object,
) -> Answer<Stored> {
    Ok(store(&site, &topic, body.replacing(&name, FACTS)?, Expect::Anything).await?)
}

pub(super) async fn patch(
    State(site): State<Site>,
    Path((topic, name)): Names,
    body: Object,
) -> Answer<Stored> {
    for _ in 0..PATCH_TRIES {
        let current = |topic: &Topic| find(topic, &name).map(|it| (it.spec.clone(), it.revision));
        let (old, revision) = site.desk.topic(&topic, Consistency::Strong, current).await?;
        match store(&site, &topic, body.patching(&name, &*old)?, Expect::Revision(revision)).await {
            Err(Rejection::Raced) => {}
            other => return Ok(other?),
        }
    }
    Err(Rejection::Raced.into())
}

pub(super) async fn delete(
    State(site): State<Site>,
    Path((topic, name)): Names,
) -> Answer<StatusCode> {
    let name = name.parse().map_err(|_| Rejection::NoSubscription(name))?;
    site.desk.change(Change::DeleteSubscription { topic: named(&topic)?, name }).await?;
    Ok(StatusCode::NO_CONTENT)
}
