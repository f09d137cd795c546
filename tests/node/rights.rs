//! Tests access control by calling every operation of the OpenAPI document as six different
//! callers, and comparing each status with a table. An operation that the table lacks fails the
//! test.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::*;

/// Each row has six expected statuses (`+` is a success), a method, a path and an optional body.
/// The callers are, in order: one with no token; `other`, who has no grant; `guest`, who may
/// publish and subscribe; a token of the owner's that may only subscribe to `t`; `owner`; and an
/// admin. The user, token, topic and subscription in a path are the owner's.
const TABLE: &str = r#"
401 403 403 403 403  +  GET /metrics
401 403 403 403 403  +  GET /api/v1/node
401  +   +   +   +   +  GET /api/v1/statistics
401  +   +   +   +   +  GET /api/v1/subscriptions
401  +   +   +   +   +  GET /api/v1/alerts
401 403 403 403 403  +  POST /api/v1/compactions
401 403 403 403 403  +  GET /api/v1/backup
401 403 403 403 403  +  GET /api/v1/cluster
401 403 403 403 403  +  POST /api/v1/cluster/join-tokens
401 403 403 403 403  +  POST /api/v1/cluster/reset-clock
401 403 403 403 403  +  POST /api/v1/cluster/rotate-authority
401 403 403 403 403 404 DELETE /api/v1/cluster/nodes/{node}
401  +   +  403  +   +  GET /api/v1/users
401 403 403 403 403  +  POST /api/v1/users {"name":"fresh"}
401 403 403 403  +   +  GET /api/v1/users/{user}
401 403 403 403  +   +  PUT /api/v1/users/{user} {}
401 403 403 403 403  +  PATCH /api/v1/users/{user} {"role":"admin"}
401 403 403 403 403  +  DELETE /api/v1/users/{user}
 +   +   +   +   +   +  POST /api/v1/sessions {"user":"guest","password":"guestguest"}
 +   +   +   +   +   +  POST /api/v1/sessions/challenges {"user":"nobody"}
401  +   +  403  +   +  GET /api/v1/sessions
401  +   +   +   +   +  GET /api/v1/sessions/current
401  +   +  403  +  409 DELETE /api/v1/sessions/current
401 404 404 404  +   +  DELETE /api/v1/sessions/{id}
401  +   +  403  +   +  GET /api/v1/tokens
401 403 403 403  +   +  POST /api/v1/tokens {"name":"n","user":"owner"}
401 404 404 404  +   +  GET /api/v1/tokens/{id}
401 404 404 404  +   +  DELETE /api/v1/tokens/{id}
401 400 400 400  +   +  POST /api/v1/apply {"topics":{"t":{"retention":"1d"}}}
401  +   +   +   +   +  GET /api/v1/topics
401  +   +  403  +   +  POST /api/v1/topics {"name":"fresh"}
401 404  +   +   +   +  GET /api/v1/topics/{topic}
401 403 403 403  +   +  PUT /api/v1/topics/{topic} {}
401 404 403 403 403  +  PATCH /api/v1/topics/{topic} {"owner":"guest"}
401 404 403 403  +   +  DELETE /api/v1/topics/{topic}
401 404  +   +   +   +  GET /api/v1/topics/{topic}/events
401 404  +   +   +   +  GET /api/v1/topics/{topic}/events/{event}
401 404  +   +   +   +  GET /api/v1/topics/{topic}/events/{event}/body
401 404  +   +   +   +  GET /api/v1/topics/{topic}/events/{event}/deliveries
401 404 403 403  +   +  DELETE /api/v1/topics/{topic}/events/{event}
401 404 403 403  +   +  POST /api/v1/topics/{topic}/events {"events":[]}
401 404  +   +   +   +  GET /api/v1/topics/{topic}/subscriptions
401 404  +   +   +   +  POST /api/v1/topics/{topic}/subscriptions {"name":"fresh","url":"URL"}
401 404 404  +   +   +  GET /api/v1/topics/{topic}/subscriptions/{name}
401 404 403  +   +   +  PUT /api/v1/topics/{topic}/subscriptions/{name} {"url":"URL"}
401 404 404  +   +   +  PATCH /api/v1/topics/{topic}/subscriptions/{name} {}
401 404 404  +   +   +  DELETE /api/v1/topics/{topic}/subscriptions/{name}
401 404 404  +   +   +  POST /api/v1/topics/{topic}/subscriptions/{name}/pause
401 404 404  +   +   +  POST /api/v1/topics/{topic}/subscriptions/{name}/resume
401 404 404  +   +   +  POST /api/v1/topics/{topic}/subscriptions/{name}/retry-now
401 404 404  +   +   +  POST /api/v1/topics/{topic}/subscriptions/{name}/replay {"from":0}
401 404 404  +   +   +  POST /api/v1/topics/{topic}/subscriptions/{name}/rotate-secret
401 404 404  +   +   +  GET /api/v1/topics/{topic}/subscriptions/{name}/dead-letters
401 404 404  +   +   +  GET /api/v1/topics/{topic}/subscriptions/{name}/retries
401 404 404  +   +   +  GET /api/v1/topics/{topic}/subscriptions/{name}/leases
401 404 404 409 409 409 GET /api/v1/topics/{topic}/subscriptions/{name}/instances
401 404 404 409 409 409 GET /api/v1/topics/{topic}/subscriptions/{name}/instances/{key}
401 404 404 409 409 409 PUT /api/v1/topics/{topic}/subscriptions/{name}/instances/{key} {"version":0}
401 404 404 409 409 409 DELETE /api/v1/topics/{topic}/subscriptions/{name}/instances/{key}
401 404 404 409 409 409 POST /api/v1/topics/{topic}/subscriptions/{name}/instances/{key}/retry
401 404 404 409 409 409 POST /api/v1/topics/{topic}/subscriptions/{name}/instances/{key}/skip
401 404 404 409 409 409 POST /api/v1/topics/{topic}/subscriptions/{name}/receive {}
401 404 404 409 409 409 POST /api/v1/topics/{topic}/subscriptions/{name}/ack {"leases":[]}
401 404 404 409 409 409 POST /api/v1/topics/{topic}/subscriptions/{name}/nack {"leases":[]}
401 404 404 409 409 409 POST /api/v1/topics/{topic}/subscriptions/{name}/extend {"leases":[]}
401 404 404  +   +   +  POST /api/v1/topics/{topic}/subscriptions/{name}/cancel {"from":0}
401 404  +   +   +   +  GET /api/v1/topics/{topic}/delayed
401 404 404 403 404 404 DELETE /api/v1/topics/{topic}/delayed/{event}
401  +   +   +   +   +  GET /api/v1/schedule-preview
401 404 403 403  +   +  GET /api/v1/topics/{topic}/schedules
401 404 403 403  +   +  POST /api/v1/topics/{topic}/schedules {"name":"fresh","every":"1h"}
401 404 403 403  +   +  GET /api/v1/topics/{topic}/schedules/{name}
401 404 403 403  +   +  PUT /api/v1/topics/{topic}/schedules/{name} {"every":"1h"}
401 404 403 403  +   +  PATCH /api/v1/topics/{topic}/schedules/{name} {}
401 404 403 403  +   +  DELETE /api/v1/topics/{topic}/schedules/{name}
401 404 403 403  +   +  POST /api/v1/topics/{topic}/schedules/{name}/pause
401 404 403 403  +   +  POST /api/v1/topics/{topic}/schedules/{name}/resume
401 404 403 403  +   +  POST /api/v1/topics/{topic}/schedules/{name}/run-now
401 403  +  403  +   +  POST /in/{topic}
401 403  +  403  +   +  PUT /in/{topic}
401 403  +  403  +   +  PATCH /in/{topic}
401 403  +  403  +   +  DELETE /in/{topic}
"#;

struct Fixture {
    _node: nightdesk::Node,
    api: Api,
    /// The bearer token for each column of `TABLE`.
    callers: [String; 6],
    /// The id of a spare token of the owner's, which replaces `{id}` in a path.
    id: String,
}

async fn start_fixture(url: &str) -> Fixture {
    let (node, api) =
        start_node_with(nightdesk::Config::in_memory().member_networks(["127.0.0.1"])).await;
    let [other, guest, owner] = [
        api.create_member("other").await,
        api.create_member("guest").await,
        api.create_member("owner").await,
    ];
    api.call(
        "PUT",
        "/topics/t",
        json!({ "owner": "owner", "grants": { "guest": ["publish", "subscribe"] } }),
    )
    .await
    .json(200);
    api.send("POST /in/t", &[&format!("Nightdesk-Token: {owner}")], "").await.json(202);
    api.call_as(&owner, "PUT", "/topics/t/subscriptions/s", json!({ "url": url })).await.json(201);
    api.create("/topics/t/schedules", json!({ "name": "s", "every": "1h" })).await;
    let token = async |body| api.call_as(&owner, "POST", "/tokens", body).await.json(201);
    let scoped =
        token(json!({ "name": "reader", "scope": { "rights": ["subscribe"], "topics": ["t"] } }))
            .await;
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let id = text(&token(json!({ "name": "spare" })).await["id"]);
    Fixture {
        _node: node,
        api,
        callers: [String::new(), other, guest, text(&scoped["token"]), owner, TOKEN.into()],
        id,
    }
}

#[tokio::test]
async fn each_operation_gives_each_caller_the_status_in_the_table() {
    let closed = Port::closed();
    let mut listed = BTreeSet::new();
    let mut fixture = start_fixture(&closed.url()).await;
    for row in TABLE.trim().lines().map(|line| Vec::from_iter(line.split_whitespace())) {
        let method = row[6];
        let body = row.get(8).unwrap_or(&"").replace("URL", &closed.url());
        listed.insert(format!("{method} {}", row[7]));
        for (caller, expected) in row[..6].iter().enumerate() {
            let values = [
                ("{topic}", "t"),
                ("{name}", "s"),
                ("{event}", "0"),
                ("{key}", "k"),
                ("{user}", "owner"),
                ("{node}", "none"),
                ("-preview", "-preview?every=1h"),
                ("{id}", &fixture.id),
            ];
            let path = values
                .iter()
                .fold(row[7].to_owned(), |path, (name, value)| path.replace(name, value));
            let answer = fixture
                .api
                .send(
                    &format!("{method} {path}"),
                    &[&format!("Authorization: Bearer {}", fixture.callers[caller])],
                    &body,
                )
                .await;
            let status =
                if answer.status() < 300 { "+".into() } else { answer.status().to_string() };
            assert_eq!(status, *expected, "{row:?}, caller {caller}: {}", answer.text());
            // Start a fresh node after a call that may have changed what later calls depend on.
            if status == "+"
                && (method == "DELETE" && !path.starts_with("/in/")
                    || body.contains("fresh")
                    || ["PUT", "PATCH"].contains(&method) && path.matches('/').count() == 4
                    || path.ends_with("apply"))
            {
                fixture = start_fixture(&closed.url()).await;
            }
        }
    }
    let document = fixture.api.send("GET /openapi.json", &[], "").await.json(200);
    let paths = document["paths"].as_object().unwrap().iter();
    let operations = paths.flat_map(|(path, all)| {
        all.as_object()
            .unwrap()
            .keys()
            .map(move |method| format!("{} {path}", method.to_uppercase()))
    });
    assert_eq!(BTreeSet::from_iter(operations), listed);
    for target in document.to_string().split("\"$ref\":\"#").skip(1) {
        assert!(document.pointer(target.split('"').next().unwrap()).is_some(), "{:.60}", target);
    }
}

#[tokio::test]
async fn lists_show_a_member_nothing_of_others() {
    let closed = Port::closed();
    let Fixture { api, callers: [_, other, guest, ..], _node, .. } =
        start_fixture(&closed.url()).await;
    for (token, path, key, count) in [
        (&other, "/topics", "topics", 0),
        (&guest, "/topics", "topics", 1),
        (&guest, "/users", "users", 1),
        (&guest, "/tokens", "tokens", 0),
        (&guest, "/sessions", "sessions", 1),
        (&guest, "/statistics", "worst", 0),
        (&guest, "/topics/t/subscriptions", "subscriptions", 0),
        (&guest, "/topics/t/events/0/deliveries", "deliveries", 0),
    ] {
        assert_eq!(
            api.call_as(token, "GET", path, Value::Null).await.json(200)[key]
                .as_array()
                .unwrap()
                .len(),
            count,
            "{path}"
        );
    }
}
