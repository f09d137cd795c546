//! The handlers that a pull subscription's workers call: `receive`, `ack`, `nack` and `extend`.

use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::input::{JsonBody, Path};
use super::subscriptions::SubscriptionPath;
use crate::delivery::workers::{Demand, LeaseId, Settlement, WorkerGateway};
use crate::http::AppState;
use crate::http::connection_info::HangUp;
use crate::http::event_view::{CredentialMasking, EventView};
use crate::http::problem::ApiResult;
use crate::model::{Caller, Period, limits};
use crate::topics::Rejection;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Receive {
    /// The most events to return, up to 500. The default is 1.
    max: Option<usize>,
    /// How long to wait if there is none. The default is not at all.
    wait: Option<Period>,
    /// For how long no other worker gets the events. The default is 30s.
    lease: Option<Period>,
    /// Leases to acknowledge first.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    ack: Vec<LeaseId>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
// The OpenAPI document was released with a topic's `ack` as the schema `Ack`.
#[schemars(rename = "Acknowledgement")]
pub(super) struct Ack {
    #[schemars(with = "Vec<String>")]
    leases: Vec<LeaseId>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Nack {
    #[schemars(with = "Vec<String>")]
    leases: Vec<LeaseId>,
    /// The wait before the next attempt, in place of the retry schedule's.
    delay: Option<Period>,
    /// Why the attempt has failed, for the delivery history.
    error: Option<String>,
    /// Make the events dead letters.
    #[serde(default)]
    give_up: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Extend {
    #[schemars(with = "Vec<String>")]
    leases: Vec<LeaseId>,
    /// How long from now the leases last. The default is 30s.
    lease: Option<Period>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Received<'a> {
    events: Vec<LeasedEventView<'a>>,
    /// Those of `ack` that no longer held. It is present if `ack` has any.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Vec<String>>")]
    stale: Option<Vec<LeaseId>>,
}

#[derive(Serialize, JsonSchema)]
struct LeasedEventView<'a> {
    #[serde(flatten)]
    event: EventView<'a>,
    #[schemars(with = "String")]
    lease: LeaseId,
    attempt: u32,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Settled {
    /// The leases that no longer held. The others are committed.
    #[schemars(with = "Vec<String>")]
    stale: Vec<LeaseId>,
}

fn lease_or_default(lease: Option<Period>) -> std::time::Duration {
    lease.map_or(limits::DEFAULT_LEASE, |it| it.length())
}

pub(super) async fn receive(
    gateway: WorkerGateway,
    Extension(app): Extension<AppState>,
    Extension(caller): Extension<Caller>,
    Extension(hang_up): Extension<HangUp>,
    Path((topic, name)): SubscriptionPath,
    body: JsonBody,
) -> ApiResult<Response> {
    let Receive { max, wait, lease, ack } = body.parse()?;
    let demand = Demand {
        max: max.unwrap_or(1),
        wait: wait.map(|it| it.length()).unwrap_or_default(),
        lease: lease_or_default(lease),
    };
    let _slot = (!demand.wait.is_zero())
        .then(|| app.waiting_callers.try_acquire())
        .transpose()
        .map_err(|_| Rejection::Overloaded)?;
    let stop_waiting = async {
        tokio::select! {
            () = app.until_draining() => {}
            () = hang_up.happened() => {}
        }
    };
    let (leased, stale) =
        gateway.receive(caller, (&topic, &name), demand, &ack, stop_waiting).await?;
    // The gateway has removed the credentials that this caller may not get.
    let events = leased.iter().map(|it| LeasedEventView {
        event: EventView::new(&it.event, CredentialMasking::Shown),
        lease: it.lease,
        attempt: it.attempt,
    });
    Ok(Json(Received { events: events.collect(), stale: (!ack.is_empty()).then_some(stale) })
        .into_response())
}

async fn settle(
    gateway: WorkerGateway,
    Path((topic, name)): SubscriptionPath,
    leases: &[LeaseId],
    settlement: Settlement,
) -> ApiResult<Json<Settled>> {
    Ok(Json(Settled { stale: gateway.settle((&topic, &name), leases, settlement).await? }))
}

pub(super) async fn ack(
    gateway: WorkerGateway,
    names: SubscriptionPath,
    body: JsonBody,
) -> ApiResult<Json<Settled>> {
    let Ack { leases } = body.parse()?;
    settle(gateway, names, &leases, Settlement::Ack).await
}

pub(super) async fn nack(
    gateway: WorkerGateway,
    names: SubscriptionPath,
    body: JsonBody,
) -> ApiResult<Json<Settled>> {
    let Nack { leases, delay, error, give_up } = body.parse()?;
    settle(
        gateway,
        names,
        &leases,
        Settlement::nack(delay.map(|it| it.length()), &error.unwrap_or_default(), give_up),
    )
    .await
}

pub(super) async fn extend(
    gateway: WorkerGateway,
    names: SubscriptionPath,
    body: JsonBody,
) -> ApiResult<Json<Settled>> {
    let Extend { leases, lease } = body.parse()?;
    settle(gateway, names, &leases, Settlement::Extend(lease_or_default(lease))).await
}
