//! Lists every operation of the API, with its route, its handler, the permission that it needs, and
//! the shapes of its request and response. The router and the OpenAPI document are both built from
//! this list.

use axum::handler::Handler;
use axum::routing::{MethodFilter, MethodRouter, on};
use http::Method;
use schemars::{JsonSchema, Schema, SchemaGenerator};

use self::BodySchema::*;
use super::authorize::PermissionRule;
use super::input::{ListOptions, ReadOptions};
use super::{
    alerts, apply, backup, cluster, credentials, delayed, events, instances, node, schedules,
    subscription_actions, subscriptions, topics, users, workers,
};
use crate::catalog::Permission;
use crate::http::AppState;
use crate::model::Right::{Manage, Subscribe};
use crate::users::{Login, NewToken};

/// Generates the JSON schema of one type.
pub(super) type SchemaFn = fn(&mut SchemaGenerator) -> Schema;

/// The shape of the body of a request or a response.
pub(super) enum BodySchema {
    Empty,
    Bytes,
    Metrics,
    /// A JSON object whose fields are not described.
    Object,
    /// The schema with this name in the OpenAPI document's `components`.
    Named(&'static str),
    /// Like `Named`, or with `dry_run` a report of what would change.
    NamedOrReport(&'static str),
    /// A page of a list: the name of the field that has the items, and the name of their schema.
    Page(&'static str, &'static str),
    /// The schema of a Rust type.
    Of(SchemaFn),
}

pub(super) struct Operation {
    pub(super) method: Method,
    pub(super) path: String,
    pub(super) summary: &'static str,
    pub(super) rule: PermissionRule,
    pub(super) route: MethodRouter<AppState>,
    /// The schema of the query parameters, if there are any.
    pub(super) query: Option<SchemaFn>,
    /// The request's body, if there is one.
    pub(super) request_body: Option<BodySchema>,
    /// The status and the body of a successful response.
    pub(super) response: (u16, BodySchema),
}

/// Defines an operation. `method_and_path` is, for example, "GET /topics", with a path under
/// `/api/v1`. `rule` gets the path's parameters in order. By default, a DELETE answers 204 and any
/// other method answers 200 with an object.
fn operation<T: 'static>(
    method_and_path: &str,
    summary: &'static str,
    handler: impl Handler<T, AppState>,
    rule: for<'a> fn(&'a [String]) -> Permission<'a>,
) -> Operation {
    let (method, path) =
        method_and_path.split_once(' ').expect("each route has a method and a path");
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
        request_body: None,
        response: gives,
    }
}

impl Operation {
    fn with_query<T: JsonSchema>(self) -> Self {
        Operation { query: Some(T::json_schema), ..self }
    }

    fn with_body<T: JsonSchema>(self) -> Self {
        Operation { request_body: Some(Of(SchemaGenerator::subschema_for::<T>)), ..self }
    }

    fn responds(self, status: u16, shape: BodySchema) -> Self {
        Operation { response: (status, shape), ..self }
    }

    /// The operation takes and returns a resource with the schema `name`. A PATCH takes any object.
    fn stores(self, status: u16, name: &'static str) -> Self {
        let takes = if self.method == Method::PATCH { Object } else { Named(name) };
        Operation { request_body: Some(takes), ..self.responds(status, Named(name)) }
    }

    fn with_dry_run(self) -> Self {
        match self.response {
            (status, Named(name)) => self.responds(status, NamedOrReport(name)),
            _ => self,
        }
    }

    /// The operation returns a page, whose field `key` has items with the schema `name`.
    fn lists(self, key: &'static str, name: &'static str) -> Self {
        self.responds(200, Page(key, name))
    }

    /// The operation needs no credential. This discards the rule that it was defined with.
    fn without_credential(self) -> Self {
        Operation { rule: None, ..self }
    }
}

pub(super) fn all() -> Vec<Operation> {
    // This is the only operation whose path is not under `/api/v1`.
    let metrics =
        operation("GET /metrics", "Metrics for Prometheus", crate::http::metrics::scrape, |_| {
            Permission::Monitor
        })
        .responds(200, Metrics);
    [
        node_operations(),
        user_operations(),
        topic_operations(),
        subscription_operations(),
        timer_operations(),
        worker_operations(),
        instance_operations(),
        vec![Operation { path: "/metrics".into(), ..metrics }],
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn node_operations() -> Vec<Operation> {
    vec![
        operation("GET /node", "This node's state", node::status, |_| Permission::Monitor),
        operation(
            "GET /statistics",
            "Totals over what the caller may see",
            node::statistics,
            |_| Permission::Authenticated,
        ),
        operation(
            "GET /alerts",
            "The alerts that the caller may see, newest first",
            alerts::list,
            |_| Permission::Authenticated,
        )
        .with_query::<alerts::AlertQuery>(),
        operation(
            "POST /compactions",
            "Remove erased, expired and deleted data from every disk",
            cluster::compact,
            |_| Permission::Admin,
        ),
        operation("GET /backup", "A backup", backup::download, |_| Permission::Admin)
            .responds(200, Bytes),
        operation("GET /cluster", "The nodes, the leader and the tip", cluster::status, |_| {
            Permission::Monitor
        }),
        operation("POST /cluster/join-tokens", "Invite a node", cluster::invite, |_| {
            Permission::Admin
        })
        .responds(201, Object),
        operation(
            "POST /cluster/reset-clock",
            "Set the log's time to the leader's clock",
            cluster::reset_clock,
            |_| Permission::Admin,
        ),
        operation(
            "POST /cluster/rotate-authority",
            "Replace the key of the cluster's certificate authority",
            cluster::rotate_authority,
            |_| Permission::Admin,
        )
        .with_body::<cluster::NewAuthority>(),
        operation("DELETE /cluster/nodes/{node}", "Remove a node", cluster::remove, |_| {
            Permission::Admin
        }),
    ]
}

fn user_operations() -> Vec<Operation> {
    use credentials::*;
    vec![
        operation("GET /users", "List users", users::list, |_| Permission::Unscoped)
            .with_query::<ListOptions>()
            .lists("users", "User"),
        operation("POST /users", "Create a user", users::create, |_| Permission::Admin)
            .stores(201, "User"),
        operation("GET /users/{user}", "Read a user", users::read, |it| Permission::User(&it[0]))
            .responds(200, Named("User")),
        operation("PUT /users/{user}", "Create or replace a user", users::put, |it| {
            Permission::User(&it[0])
        })
        .stores(200, "User"),
        operation("PATCH /users/{user}", "Change a user", users::patch, |it| {
            Permission::User(&it[0])
        })
        .stores(200, "User"),
        operation("DELETE /users/{user}", "Remove a user", users::delete, |_| Permission::Admin),
        operation("POST /sessions", "Log in", log_in, |_| Permission::Authenticated)
            .without_credential()
            .with_body::<Login>()
            .responds(201, Named("Credential")),
        operation("POST /sessions/challenges", "Get a text to sign for a login", challenge, |_| {
            Permission::Authenticated
        })
        .without_credential()
        .with_body::<ChallengeRequest>()
        .responds(201, Object),
        operation("GET /sessions", "List sessions", sessions, |_| Permission::Unscoped)
            .with_query::<ListOptions>()
            .lists("sessions", "Credential"),
        operation("GET /sessions/current", "The caller's own credential", current, |_| {
            Permission::Authenticated
        })
        .responds(200, Named("Credential")),
        operation("DELETE /sessions/current", "Log out", log_out, |_| Permission::Unscoped),
        operation("DELETE /sessions/{id}", "End a session", revoke, |it| {
            Permission::Token(parse_credential_id(&it[0]))
        }),
        operation("GET /tokens", "List tokens", tokens, |_| Permission::Unscoped)
            .with_query::<ListOptions>()
            .lists("tokens", "Credential"),
        operation("POST /tokens", "Create a token", create, |_| Permission::Unscoped)
            .with_body::<NewToken>()
            .responds(201, Named("Credential")),
        operation("GET /tokens/{id}", "Read a token", read, |it| {
            Permission::Token(parse_credential_id(&it[0]))
        })
        .responds(200, Named("Credential")),
        operation("DELETE /tokens/{id}", "Revoke a token", revoke, |it| {
            Permission::Token(parse_credential_id(&it[0]))
        }),
    ]
}

fn topic_operations() -> Vec<Operation> {
    use topics::*;
    fn may_read_events(path: &[String]) -> Permission<'_> {
        Permission::ReadEvents(&path[0])
    }
    vec![
        operation(
            "POST /apply",
            "Make topics and subscriptions match a description",
            apply::apply,
            |_| Permission::Authenticated,
        )
        .with_body::<apply::ApplyRequest>(),
        operation("GET /topics", "List topics", list, |_| Permission::Authenticated)
            .with_query::<ListOptions>()
            .lists("topics", "Topic"),
        operation("POST /topics", "Create a topic", create, |_| Permission::Authenticated)
            .stores(201, "Topic"),
        operation("GET /topics/{topic}", "Read a topic", read, |it| Permission::SeeTopic(&it[0]))
            .with_query::<ReadOptions>()
            .responds(200, Named("Topic")),
        operation("PUT /topics/{topic}", "Create or replace a topic", put, |it| {
            Permission::PutTopic(&it[0])
        })
        .with_query::<WriteOptions>()
        .stores(200, "Topic")
        .with_dry_run(),
        operation("PATCH /topics/{topic}", "Change a topic", patch, |it| {
            Permission::Topic(&it[0], Manage)
        })
        .with_query::<WriteOptions>()
        .stores(200, "Topic")
        .with_dry_run(),
        operation("DELETE /topics/{topic}", "Remove a topic", delete, |it| {
            Permission::Topic(&it[0], Manage)
        }),
        operation(
            "GET /topics/{topic}/events",
            "Read or search events",
            events::list,
            may_read_events,
        )
        .with_query::<events::Paging>()
        .lists("events", "Event"),
        operation(
            "GET /topics/{topic}/events/{event}",
            "Read an event, by offset or id",
            events::read,
            may_read_events,
        )
        .with_query::<events::EventQuery>()
        .responds(200, Named("Event")),
        operation("DELETE /topics/{topic}/events/{event}", "Erase an event", events::erase, |it| {
            Permission::Topic(&it[0], Manage)
        }),
        operation("POST /topics/{topic}/events", "Import events", events::import, |it| {
            Permission::Import(&it[0])
        })
        .with_body::<events::Import>(),
        operation(
            "GET /topics/{topic}/events/{event}/body",
            "An event's body",
            events::body,
            may_read_events,
        )
        .responds(200, Bytes),
        operation(
            "GET /topics/{topic}/events/{event}/deliveries",
            "An event's attempts",
            events::deliveries,
            may_read_events,
        ),
    ]
}

fn subscription_operations() -> Vec<Operation> {
    use subscription_actions::*;
    use subscriptions::*;
    const SCHEMA: &str = "Subscription";
    fn may_see(path: &[String]) -> Permission<'_> {
        Permission::SeeSubscription(&path[0], &path[1])
    }
    fn may_control(path: &[String]) -> Permission<'_> {
        Permission::ControlSubscription(&path[0], &path[1])
    }
    let route_of = |method, rest| format!("{method} /topics/{{topic}}/subscriptions{rest}");
    vec![
        operation(
            "GET /subscriptions",
            "List subscriptions, those in most trouble first",
            list_by_trouble,
            |_| Permission::Authenticated,
        )
        .with_query::<TroubleQuery>()
        .lists("subscriptions", SCHEMA),
        operation(&route_of("GET", ""), "List subscriptions", list, |it| {
            Permission::ListSubscriptions(&it[0])
        })
        .with_query::<ListOptions>()
        .lists("subscriptions", SCHEMA),
        operation(&route_of("POST", ""), "Create a subscription", create, |it| {
            Permission::Topic(&it[0], Subscribe)
        })
        .stores(201, SCHEMA),
        operation(&route_of("GET", "/{name}"), "Read a subscription", read, may_see)
            .with_query::<ReadOptions>()
            .responds(200, Named(SCHEMA)),
        operation(&route_of("PUT", "/{name}"), "Create or replace a subscription", put, |it| {
            Permission::PutSubscription(&it[0], &it[1])
        })
        .stores(200, SCHEMA),
        operation(&route_of("PATCH", "/{name}"), "Change a subscription", patch, may_control)
            .stores(200, SCHEMA),
        operation(&route_of("DELETE", "/{name}"), "Remove a subscription", delete, |it| {
            Permission::RemoveSubscription(&it[0], &it[1])
        }),
        operation(&route_of("POST", "/{name}/pause"), "Pause delivery", pause, may_control)
            .responds(200, Named(SCHEMA)),
        operation(&route_of("POST", "/{name}/resume"), "Resume delivery", resume, may_control)
            .responds(200, Named(SCHEMA)),
        operation(
            &route_of("POST", "/{name}/retry-now"),
            "Retry or probe now",
            retry_now,
            may_control,
        )
        .responds(200, Named(SCHEMA)),
        operation(&route_of("POST", "/{name}/replay"), "Deliver events again", replay, may_control)
            .with_body::<crate::topics::Selection>()
            .responds(200, Named(SCHEMA)),
        operation(
            &route_of("POST", "/{name}/cancel"),
            "Give deliveries or dead letters up",
            cancel,
            may_control,
        )
        .with_body::<crate::topics::Selection>()
        .responds(200, Named(SCHEMA)),
        operation(
            &route_of("GET", "/{name}/retries"),
            "List the pending events that have failed",
            retries,
            may_control,
        )
        .with_query::<OffsetQuery>(),
        operation(
            &route_of("POST", "/{name}/rotate-secret"),
            "Sign with a new secret",
            rotate_secret,
            may_control,
        )
        .with_body::<Rotation>()
        .responds(200, Named(SCHEMA)),
        operation(
            &route_of("GET", "/{name}/dead-letters"),
            "List dead letters",
            dead_letters,
            may_control,
        )
        .with_query::<OffsetQuery>(),
    ]
}

fn timer_operations() -> Vec<Operation> {
    use schedules::*;
    const SCHEMA: &str = "Schedule";
    fn may_manage(path: &[String]) -> Permission<'_> {
        Permission::Topic(&path[0], Manage)
    }
    let route_of = |method, rest| format!("{method} /topics/{{topic}}/schedules{rest}");
    vec![
        operation(
            "GET /topics/{topic}/delayed",
            "List delayed events, by due time",
            delayed::list,
            |it| Permission::Topic(&it[0], Subscribe),
        )
        .with_query::<delayed::DelayedQuery>()
        .lists("delayed", "DelayedEvent"),
        operation(
            "DELETE /topics/{topic}/delayed/{event}",
            "Cancel a delayed event, by id or name",
            delayed::cancel,
            |it| Permission::CancelDelayed(&it[0]),
        ),
        operation(
            "GET /schedule-preview",
            "The next runs of a cron expression or an interval",
            preview,
            |_| Permission::Authenticated,
        )
        .with_query::<PreviewQuery>(),
        operation(&route_of("GET", ""), "List schedules", list, may_manage)
            .with_query::<ListOptions>()
            .lists("schedules", SCHEMA),
        operation(&route_of("POST", ""), "Create a schedule", create, may_manage)
            .stores(201, SCHEMA),
        operation(&route_of("GET", "/{name}"), "Read a schedule", read, may_manage)
            .with_query::<ScheduleQuery>()
            .responds(200, Named(SCHEMA)),
        operation(&route_of("PUT", "/{name}"), "Create or replace a schedule", put, may_manage)
            .stores(200, SCHEMA),
        operation(&route_of("PATCH", "/{name}"), "Change a schedule", patch, may_manage)
            .stores(200, SCHEMA),
        operation(&route_of("DELETE", "/{name}"), "Remove a schedule", delete, may_manage),
        operation(
            &route_of("POST", "/{name}/pause"),
            "Pause a schedule",
            set_paused::<true>,
            may_manage,
        )
        .responds(200, Named(SCHEMA)),
        operation(
            &route_of("POST", "/{name}/resume"),
            "Resume a schedule",
            set_paused::<false>,
            may_manage,
        )
        .responds(200, Named(SCHEMA)),
        operation(
            &route_of("POST", "/{name}/run-now"),
            "Store a schedule's event now",
            run_now,
            may_manage,
        )
        .responds(200, Named(SCHEMA)),
    ]
}

fn worker_operations() -> Vec<Operation> {
    use workers::*;
    fn may_work(path: &[String]) -> Permission<'_> {
        Permission::Work(&path[0], &path[1])
    }
    let route_of =
        |method, verb| format!("{method} /topics/{{topic}}/subscriptions/{{name}}/{verb}");
    let settled = || Of(SchemaGenerator::subschema_for::<Settled>);
    vec![
        operation(&route_of("POST", "receive"), "Lease events", receive, may_work)
            .with_body::<Receive>()
            .responds(200, Of(SchemaGenerator::subschema_for::<Received>)),
        operation(&route_of("POST", "ack"), "Finish leased events", ack, may_work)
            .with_body::<Ack>()
            .responds(200, settled()),
        operation(
            &route_of("POST", "nack"),
            "Report that leased events have failed",
            nack,
            may_work,
        )
        .with_body::<Nack>()
        .responds(200, settled()),
        operation(&route_of("POST", "extend"), "Extend leases", extend, may_work)
            .with_body::<Extend>()
            .responds(200, settled()),
        operation(
            &route_of("GET", "leases"),
            "List the events that workers hold",
            subscription_actions::leases,
            may_work,
        )
        .with_query::<subscription_actions::OffsetQuery>(),
    ]
}

fn instance_operations() -> Vec<Operation> {
    use instances::*;
    fn may_control(path: &[String]) -> Permission<'_> {
        Permission::ControlSubscription(&path[0], &path[1])
    }
    let route_of =
        |method, rest| format!("{method} /topics/{{topic}}/subscriptions/{{name}}/instances{rest}");
    let instance = || Of(SchemaGenerator::subschema_for::<InstanceView>);
    vec![
        operation(&route_of("GET", ""), "List instances", list, may_control)
            .with_query::<InstanceQuery>()
            .responds(200, Of(SchemaGenerator::subschema_for::<InstanceList>)),
        operation(&route_of("GET", "/{key}"), "Read an instance", read, may_control)
            .responds(200, instance()),
        operation(&route_of("PUT", "/{key}"), "Create or repair an instance", put, may_control)
            .with_body::<Repair>()
            .responds(200, instance()),
        operation(&route_of("DELETE", "/{key}"), "Remove an instance", delete, may_control),
        operation(
            &route_of("POST", "/{key}/retry"),
            "Retry an instance's failed input",
            go_on::<false>,
            may_control,
        )
        .responds(200, instance()),
        operation(
            &route_of("POST", "/{key}/skip"),
            "Skip an instance's failed input",
            go_on::<true>,
            may_control,
        )
        .responds(200, instance()),
    ]
}
