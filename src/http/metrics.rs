//! The handler of `GET /metrics`, for Prometheus. Each scrape builds a new registry from the node's
//! present state. docs/operations.md lists the metrics.

use axum::Extension;
use axum::response::IntoResponse;
use http::header::CONTENT_TYPE;
use prometheus_client::metrics::counter::Counter;

use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::AppState;
use super::meters::register_family;
use super::problem::Problem;
use super::topic_metrics::add_topic_metrics;
use crate::budget::Usage;

use crate::consensus::Role;
use crate::model::Caller;

fn add_budget_metrics(app: &AppState, registry: &mut Registry) {
    let used = register_family::<Gauge>(
        registry,
        "budget_used",
        "How much of a node-wide budget is in use",
    );
    let limit =
        register_family::<Gauge>(registry, "budget_limit", "The limit of a node-wide budget");
    let config = &app.config;
    // `max_connections` is two pools: descriptors, and slots that HTTP/2 requests take too. The gauge
    // shows the one that is nearer to running out.
    let connections = if app.slots.available_permits() < app.descriptors.available_permits() {
        Usage::of("max_connections", &app.slots, config.max_connections)
    } else {
        Usage::of("max_connections", &app.descriptors, config.descriptors)
    };
    let http_budgets = [
        connections,
        config.request_memory.usage(),
        config.response_memory.usage(),
        config.answer_memory.usage(),
        Usage::of("waiting_callers", &app.waiting_callers, config.max_waiting_callers()),
    ];
    for usage in http_budgets
        .into_iter()
        .chain(config.deliveries.usage())
        .chain(app.topics.publisher.budgets())
    {
        let labels = vec![("budget", usage.name.into())];
        used.get_or_create(&labels).set(usage.used as i64);
        limit.get_or_create(&labels).set(usage.limit as i64);
    }
}

pub(super) async fn scrape(
    Extension(app): Extension<AppState>,
    Extension(caller): Extension<Caller>,
) -> Result<impl IntoResponse, Problem> {
    let mut registry = Registry::with_prefix("nightdesk");
    let node = &app.node;
    let role = node.cluster.role();
    registry.register(
        "ingest_seconds",
        "From an event's last byte to its acknowledgement",
        app.ingest_metrics.latency.clone(),
    );
    registry.register(
        "ingest_refused",
        "Events that were not acknowledged",
        app.ingest_metrics.refusals.clone(),
    );
    registry.register(
        "caller_responses",
        "Responses to callers of topics that have `respond`",
        app.ingest_metrics.caller_responses.clone(),
    );
    app.config.delivery_meters.register(&mut registry);
    let followers = node.cluster.followers();
    let live_members = matches!(role, Role::Leading { .. })
        .then(|| 1 + followers.values().filter(|it| it.is_responsive).count() as u64);
    let space = node.disk.free_and_total().await;
    let (applied, _, bytes) = node.catalog.size();
    let now = app.topics.reader.now();
    let machine_time = app.cluster_clock.machine_time();
    let (log_time, schedules, late_run) = {
        let catalog = node.catalog.read();
        (
            catalog.time(),
            catalog.schedules().len(),
            catalog.schedules().due(now).next().and_then(|(_, it)| it.next_run),
        )
    };
    let gauges = [
        (
            "has_leader",
            "Whether this node knows of a leader",
            Some(u64::from(role != Role::Leaderless)),
        ),
        (
            "is_leader",
            "Whether this node is the leader",
            Some(u64::from(matches!(role, Role::Leading { .. }))),
        ),
        ("members", "The nodes of the cluster", Some(node.cluster.members().nodes.len() as u64)),
        (
            "members_live",
            "The nodes that answer the leader, with itself. Only the leader has this series",
            live_members,
        ),
        ("term", "The current Raft term", node.metadata.vote().map(|it| it.term)),
        ("applied", "The index of the last log entry that this node has applied", Some(applied.0)),
        (
            "fleet_tip",
            "The log index from which fleet reads are answered",
            app.node.tip.last_seen().map(|it| it.0),
        ),
        ("schedules", "The schedules of all topics", Some(schedules as u64)),
        (
            "schedules_overdue_seconds",
            "How long ago the first run that has not been made was due",
            Some(late_run.map_or(0, |it| now.since(it).as_secs())),
        ),
        ("log_bytes", "The size of the log", Some(bytes)),
        (
            "backups_running",
            "Backups in progress, which delay retention",
            Some(node.backups.backups_running() as u64),
        ),
        (
            "clock_ignored_seconds",
            "How far this machine's clock is from the time that the node uses",
            Some(now.since(machine_time).max(machine_time.since(now)).as_secs()),
        ),
        (
            "log_time_ahead_seconds",
            "How far the log's time is ahead of this node's",
            Some(log_time.since(now).as_secs()),
        ),
        (
            "damaged_chunks",
            "Damaged chunks that wait for repair",
            Some(node.damage.watch_suspects().borrow().len() as u64),
        ),
        ("disk_free_bytes", "The free space on the data folder's disk", space.map(|it| it.0)),
        ("disk_bytes", "The size of the data folder's disk", space.map(|it| it.1)),
    ];
    for (name, help, value) in gauges {
        let (Some(value), gauge) = (value, Gauge::<i64>::default()) else { continue };
        gauge.set(value as i64);
        registry.register(name, help, gauge);
    }
    let queued = register_family::<Gauge>(
        &mut registry,
        "subsystem_queued",
        "Messages in a subsystem's mailbox",
    );
    let panics = register_family::<Counter>(
        &mut registry,
        "subsystem_panics",
        "Panics in a subsystem, its tasks and its children",
    );
    for status in app.system.top_level_status() {
        let labels = vec![("subsystem", status.name.into())];
        queued.get_or_create(&labels).set(status.queued as i64);
        panics.get_or_create(&labels).inc_by(status.panics);
    }
    add_budget_metrics(&app, &mut registry);
    add_topic_metrics(&app, caller, &mut registry).await?;
    let mut text = String::new();
    let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}
