//! Every call of the API: what it needs, takes and gives. The router and the OpenAPI document are
//! both made from this list.

use axum::handler::Handler;
use axum::routing::{MethodFilter, MethodRouter, on};
use http::Method;
use schemars::{JsonSchema, Schema, SchemaGenerator};

use self::BodySchema::*;
use super::authorize::PermissionRule;
use super::input::{ListOptions, ReadOptions};
use super::{apply, backup, cluster, credentials, events, node, subscriptions, topics, users};
use crate::catalog::Permission;
use crate::http::AppState;
use crate::model::Right::{Manage, Subscribe};
use crate::users::{Login, NewToken};

pub(super) type Describe = fn(&mut SchemaGenerator) -> Schema;

/// The shape of the body of a request or a response.
pub(super) enum BodySchema {
    Empty,
    Bytes,
    Object,
    Named(&'static str),
    Page(&'static str, &'static str),
    Of(Describe),
}

pub(super) struct Operation {
    pub(super) method: Method,
    pub(super) path: String,
    pub(super) summary: &'static str,
    pub(super) rule: PermissionRule,
    pub(super) route: MethodRouter<AppState>,
    pub(super) query: Option<Describe>,
    pub(super) takes: Option<BodySchema>,
    pub(super) gives: (u16, BodySchema),
}

/// `line` is a method and a path under `/api/v1`.
fn call<T: 'static>(
    line: &str,
    summary: &'static str,
    handler: impl Handler<T, AppState>,
    rule: for<'a> fn(&'a [String]) -> Permission<'a>,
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

    fn gives(self, status: u16, shape: BodySchema) -> Self {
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
            Permission::Monitor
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
        call("GET /node", "This node's state", node::status, |_| Permission::Monitor),
        call("GET /statistics", "Sums over what the caller may see", node::statistics, |_| {
            Permission::Authenticated
        }),
        call("GET /backup", "A backup", backup::download, |_| Permission::Admin).gives(200, Bytes),
        call("GET /cluster", "The nodes, the leader and the tip", cluster::status, |_| {
            Permission::Monitor
        }),
        call("POST /cluster/join-tokens", "Invite a node", cluster::invite, |_| Permission::Admin)
            .gives(201, Object),
        call(
            "POST /cluster/reset-clock",
            "Set the log's time to the leader's clock",
            cluster::reset_clock,
            |_| Permission::Admin,
        ),
        call("DELETE /cluster/nodes/{node}", "Remove a node", cluster::remove, |_| {
            Permission::Admin
        }),
    ]
}

fn of_users() -> Vec<Operation> {
    use credentials::*;
    vec![
        call("GET /users", "List users", users::list, |_| Permission::Unscoped)
            .query::<ListOptions>()
            .lists("users", "User"),
        call("POST /users", "Make a user", users::create, |_| Permission::Admin)
            .stores(201, "User"),
        call("GET /users/{user}", "Read a user", users::read, |it| Permission::User(&it[0]))
            .gives(200, Named("User")),
        call("PUT /users/{user}", "Make or replace a user", users::put, |it| {
            Permission::User(&it[0])
        })
        .stores(200, "User"),
        call("PATCH /users/{user}", "Change a user", users::patch, |it| Permission::User(&it[0]))
            .stores(200, "User"),
        call("DELETE /users/{user}", "Remove a user", users::delete, |_| Permission::Admin),
        call("POST /sessions", "Log in", log_in, |_| Permission::Authenticated)
            .open()
            .takes::<Login>()
            .gives(201, Named("Credential")),
        call("POST /sessions/challenges", "A text to sign, for a login", challenge, |_| {
            Permission::Authenticated
        })
        .open()
        .takes::<ChallengeRequest>()
        .gives(201, Object),
        call("GET /sessions", "List sessions", sessions, |_| Permission::Unscoped)
            .query::<ListOptions>()
            .lists("sessions", "Credential"),
        call("GET /sessions/current", "The caller's own credential", current, |_| {
            Permission::Authenticated
        })
        .gives(200, Named("Credential")),
        call("DELETE /sessions/current", "Log out", log_out, |_| Permission::Unscoped),
        call("DELETE /sessions/{id}", "End a session", revoke, |it| {
            Permission::Token(id_of(&it[0]))
        }),
        call("GET /tokens", "List tokens", tokens, |_| Permission::Unscoped)
            .query::<ListOptions>()
            .lists("tokens", "Credential"),
        call("POST /tokens", "Make a token", create, |_| Permission::Unscoped)
            .takes::<NewToken>()
            .gives(201, Named("Credential")),
        call("GET /tokens/{id}", "Read a token", read, |it| Permission::Token(id_of(&it[0])))
            .gives(200, Named("Credential")),
        call("DELETE /tokens/{id}", "Revoke a token", revoke, |it| {
            Permission::Token(id_of(&it[0]))
        }),
    ]
}

fn of_topics() -> Vec<Operation> {
    use topics::*;
    fn reader(path: &[String]) -> Permission<'_> {
        Permission::Topic(&path[0], Subscribe)
    }
    vec![
        call(
            "POST /apply",
            "Make topics and subscriptions match a description",
            apply::apply,
            |_| Permission::Authenticated,
        )
        .takes::<apply::ApplyRequest>(),
        call("GET /topics", "List topics", list, |_| Permission::Authenticated)
            .query::<ListOptions>()
            .lists("topics", "Topic"),
        call("POST /topics", "Make a topic", create, |_| Permission::Authenticated)
            .stores(201, "Topic"),
        call("GET /topics/{topic}", "Read a topic", read, |it| Permission::SeeTopic(&it[0]))
            .query::<ReadOptions>()
            .gives(200, Named("Topic")),
        call("PUT /topics/{topic}", "Make or replace a topic", put, |it| {
            Permission::PutTopic(&it[0])
        })
        .stores(200, "Topic"),
        call("PATCH /topics/{topic}", "Change a topic", patch, |it| {
            Permission::Topic(&it[0], Manage)
        })
        .stores(200, "Topic"),
        call("DELETE /topics/{topic}", "Remove a topic", delete, |it| {
            Permission::Topic(&it[0], Manage)
        }),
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
    fn viewer(path: &[String]) -> Permission<'_> {
        Permission::SeeSubscription(&path[0], &path[1])
    }
    fn owner(path: &[String]) -> Permission<'_> {
        Permission::ControlSubscription(&path[0], &path[1])
    }
    let at = |method, rest| format!("{method} /topics/{{topic}}/subscriptions{rest}");
    vec![
        call(&at("GET", ""), "List subscriptions", list, |it| Permission::SeeTopic(&it[0]))
            .query::<ListOptions>()
            .lists("subscriptions", IT),
        call(&at("POST", ""), "Make a subscription", create, |it| {
            Permission::Topic(&it[0], Subscribe)
        })
        .stores(201, IT),
        call(&at("GET", "/{name}"), "Read a subscription", read, viewer)
            .query::<ReadOptions>()
            .gives(200, Named(IT)),
        call(&at("PUT", "/{name}"), "Make or replace a subscription", put, |it| {
            Permission::PutSubscription(&it[0], &it[1])
        })
        .stores(200, IT),
        call(&at("PATCH", "/{name}"), "Change a subscription", patch, owner).stores(200, IT),
        call(&at("DELETE", "/{name}"), "Remove a subscription", delete, |it| {
            Permission::RemoveSubscription(&it[0], &it[1])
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
            .query::<DeadLetterQuery>(),
    ]
}
