//! Every call of the API: what it needs, takes and gives. The router and the OpenAPI document are
//! both made from this list.

use axum::handler::Handler;
use axum::routing::{MethodFilter, MethodRouter, on};
use http::Method;
use schemars::{JsonSchema, Schema, SchemaGenerator};

use super::gate::Rule;
use super::input::{List, Read};
use super::openapi::Shape::{self, *};
use super::{
    Site, apply, backup, cluster, credentials, events, node, subscriptions, topics, users,
};
use crate::catalog::Need;
use crate::model::Right::{Manage, Subscribe};
use crate::users::{Login, NewToken};

pub(super) type Describe = fn(&mut SchemaGenerator) -> Schema;

pub(super) struct Operation {
    pub(super) method: Method,
    pub(super) path: String,
    pub(super) summary: &'static str,
    pub(super) rule: Rule,
    pub(super) route: MethodRouter<Site>,
    pub(super) query: Option<Describe>,
    pub(super) takes: Option<Shape>,
    pub(super) gives: (u16, Shape),
}

/// `line` is a method and a path under `/api/v1`.
fn call<T: 'static>(
    line: &str,
    summary: &'static str,
    handler: impl Handler<T, Site>,
    rule: for<'a> fn(&'a [String]) -> Need<'a>,
) -> Operation {
    let (method, path) = line.split_once(' ').expect("our own lines have both");
    let method: Method = method.parse().expect("our own methods are valid");
    let route =
        on(MethodFilter::try_from(method.clone()).expect("our own methods are common"), handler);
    let gives = if method == Method::DELETE { (204, Empty) } else { (200, Object) };
    Operation {
        method,
        path: format!("/api/v1{path}"),
        summary,
        rule: Some(rule),
        route,
        query: None,
        takes: None,
        gives,
    }
}

impl Operation {
    fn query<T: JsonSchema>(self) -> Self {
        Operation { query: Some(T::json_schema), ..self }
    }

    fn takes<T: JsonSchema>(self) -> Self {
        Operation { takes: Some(Of(SchemaGenerator::subschema_for::<T>)), ..self }
    }

    fn gives(self, status: u16, shape: Shape) -> Self {
        Operation { gives: (status, shape), ..self }
    }

    fn stores(self, status: u16, name: &'static str) -> Self {
        let takes = if self.method == Method::PATCH { Object } else { Named(name) };
        Operation { takes: Some(takes), ..self.gives(status, Named(name)) }
    }

    fn lists(self, key: &'static str, name: &'static str) -> Self {
        self.gives(200, Page(key, name))
    }

    fn open(self) -> Self {
        Operation { rule: None, ..self }
    }
}

pub(super) fn all() -> Vec<Operation> {
    let metrics =
        call("GET /metrics", "Metrics for Prometheus", crate::http::metrics::scrape, |_| {
            Need::Monitor
        })
        .gives(200, Bytes);
    [
        of_nodes(),
        of_users(),
        of_topics(),
        of_subscriptions(),
        vec![Operation { path: "/metrics".into(), ..metrics }],
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn of_nodes() -> Vec<Operation> {
    vec![
        call("GET /node", "This node's state", node::status, |_| Need::Monitor),
        call("GET /statistics", "Sums over what the caller may see", node::statistics, |_| {
            Need::Nothing
        }),
        call("GET /backup", "A backup", backup::download, |_| Need::Admin).gives(200, Bytes),
        call("GET /cluster", "The nodes, the leader and the tip", cluster::status, |_| {
            Need::Monitor
        }),
        call("POST /cluster/join-tokens", "Invite a node", cluster::invite, |_| Need::Admin)
            .gives(201, Object),
        call(
            "POST /cluster/reset-clock",
            "Set the log's time to the leader's clock",
            cluster::reset_clock,
            |_| Need::Admin,
        ),
        call("DELETE /cluster/nodes/{node}", "Remove a node", cluster::remove, |_| Need::Admin),
    ]
}

fn of_users() -> Vec<Operation> {
    use credentials::*;
    vec![
        call("GET /users", "List users", users::list, |_| Need::Account)
            .query::<List>()
            .lists("users", "User"),
        call("POST /users", "Make a user", users::create, |_| Need::Admin).stores(201, "User"),
        call("GET /users/{user}", "Read a user", users::read, |it| Need::User(&it[0]))
            .gives(200, Named("User")),
        call("PUT /users/{user}", "Make or replace a user", users::put, |it| Need::User(&it[0]))
            .stores(200, "User"),
        call("PATCH /users/{user}", "Change a user", users::patch, |it| Need::User(&it[0]))
            .stores(200, "User"),
        call("DELETE /users/{user}", "Remove a user", users::delete, |_| Need::Admin),
        call("POST /sessions", "Log in", log_in, |_| Need::Nothing)
            .open()
            .takes::<Login>()
            .gives(201, Named("Credential")),
        call("POST /sessions/challenges", "A text to sign, for a login", challenge, |_| {
            Need::Nothing
        })
        .open()
        .takes::<Claimant>()
        .gives(201, Object),
        call("GET /sessions", "List sessions", sessions, |_| Need::Account)
            .query::<List>()
            .lists("sessions", "Credential"),
        call("GET /sessions/current", "The caller's own credential", current, |_| Need::Nothing)
            .gives(200, Named("Credential")),
        call("DELETE /sessions/current", "Log out", log_out, |_| Need::Account),
        call("DELETE /sessions/{id}", "End a session", revoke, |it| Need::Token(id_of(&it[0]))),
        call("GET /tokens", "List tokens", tokens, |_| Need::Account)
            .query::<List>()
            .lists("tokens", "Credential"),
        call("POST /tokens", "Make a token", create, |_| Need::Account)
            .takes::<NewToken>()
            .gives(201, Named("Credential")),
        call("GET /tokens/{id}", "Read a token", read, |it| Need::Token(id_of(&it[0])))
            .gives(200, Named("Credential")),
        call("DELETE /tokens/{id}", "Revoke a token", revoke, |it| Need::Token(id_of(&it[0]))),
    ]
}

fn of_topics() -> Vec<Operation> {
    use topics::*;
    fn reader(path: &[String]) -> Need<'_> {
        Need::Topic(&path[0], Subscribe)
    }
    vec![
        call(
            "POST /apply",
            "Make topics and subscriptions match a description",
            apply::apply,
            |_| Need::Nothing,
        )
        .takes::<apply::Wish>(),
        call("GET /topics", "List topics", list, |_| Need::Nothing)
            .query::<List>()
            .lists("topics", "Topic"),
        call("POST /topics", "Make a topic", create, |_| Need::Nothing).stores(201, "Topic"),
        call("GET /topics/{topic}", "Read a topic", read, |it| Need::SeeTopic(&it[0]))
            .query::<Read>()
            .gives(200, Named("Topic")),
        call("PUT /topics/{topic}", "Make or replace a topic", put, |it| Need::PutTopic(&it[0]))
            .stores(200, "Topic"),
        call("PATCH /topics/{topic}", "Change a topic", patch, |it| Need::Topic(&it[0], Manage))
            .stores(200, "Topic"),
        call("DELETE /topics/{topic}", "Remove a topic", delete, |it| Need::Topic(&it[0], Manage)),
        call("GET /topics/{topic}/events", "Read or search events", events::list, reader)
            .query::<events::Paging>()
            .lists("events", "Event"),
        call(
            "GET /topics/{topic}/events/{event}",
            "Read an event, by offset or id",
            events::read,
            reader,
        )
        .gives(200, Named("Event")),
        call("GET /topics/{topic}/events/{event}/body", "An event's body", events::body, reader)
            .gives(200, Bytes),
        call(
            "GET /topics/{topic}/events/{event}/deliveries",
            "An event's attempts",
            events::deliveries,
            reader,
        ),
    ]
}

fn of_subscriptions() -> Vec<Operation> {
    use subscriptions::*;
    const IT: &str = "Subscription";
    fn viewer(path: &[String]) -> Need<'_> {
        Need::SeeSubscription(&path[0], &path[1])
    }
    fn owner(path: &[String]) -> Need<'_> {
        Need::OwnSubscription(&path[0], &path[1])
    }
    let at = |method, rest| format!("{method} /topics/{{topic}}/subscriptions{rest}");
    vec![
        call(&at("GET", ""), "List subscriptions", list, |it| Need::SeeTopic(&it[0]))
            .query::<List>()
            .lists("subscriptions", IT),
        call(&at("POST", ""), "Make a subscription", create, |it| Need::Topic(&it[0], Subscribe))
            .stores(201, IT),
        call(&at("GET", "/{name}"), "Read a subscription", read, viewer)
            .query::<Read>()
            .gives(200, Named(IT)),
        call(&at("PUT", "/{name}"), "Make or replace a subscription", put, |it| {
            Need::PutSubscription(&it[0], &it[1])
        })
        .stores(200, IT),
        call(&at("PATCH", "/{name}"), "Change a subscription", patch, owner).stores(200, IT),
        call(&at("DELETE", "/{name}"), "Remove a subscription", delete, |it| {
            Need::RemoveSubscription(&it[0], &it[1])
        }),
        call(&at("POST", "/{name}/pause"), "Pause it", pause, owner).gives(200, Named(IT)),
        call(&at("POST", "/{name}/resume"), "Resume it", resume, owner).gives(200, Named(IT)),
        call(&at("POST", "/{name}/retry-now"), "Retry or probe now", retry_now, owner)
            .gives(200, Named(IT)),
        call(&at("POST", "/{name}/replay"), "Deliver events again", replay, owner)
            .takes::<crate::topics::Replay>()
            .gives(200, Named(IT)),
        call(&at("POST", "/{name}/rotate-secret"), "Sign with a new secret", rotate_secret, owner)
            .takes::<Rotation>()
            .gives(200, Named(IT)),
        call(&at("GET", "/{name}/dead-letters"), "List its dead letters", dead_letters, owner)
            .query::<Letters>(),
    ]
}
