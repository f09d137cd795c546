//! Every operation of the OpenAPI document, against a table of who may.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::*;

/// As nobody, as `other` who has been granted nothing, as `guest` who may publish and subscribe, as
/// the owner's token that may only subscribe to `t`, as `owner`, and as an admin. `+` is a success.
/// The user, token, session, topic and subscription in a path are the owner's.
const TABLE: &str = r#"
401 403 403 403 403  +  GET /metrics
401 403 403 403 403  +  GET /api/v1/node
401  +   +   +   +   +  GET /api/v1/statistics
401 403 403 403 403  +  GET /api/v1/backup
401 403 403 403 403  +  GET /api/v1/cluster
401 403 403 403 403  +  POST /api/v1/cluster/join-tokens
401 403 403 403 403  +  POST /api/v1/cluster/reset-clock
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
401 403  +  403  +   +  POST /in/{topic}
401 403  +  403  +   +  PUT /in/{topic}
401 403  +  403  +   +  PATCH /in/{topic}
401 403  +  403  +   +  DELETE /in/{topic}
"#;

struct World {
    _node: nightdesk::Node,
    api: Api,
    callers: [String; 6],
    id: String,
}

async fn world(url: &str) -> World {
    let (node, api) =
        node_with(nightdesk::Config::in_memory().member_networks(["127.0.0.1"])).await;
    let [other, guest, owner] =
        [api.member("other").await, api.member("guest").await, api.member("owner").await];
    api.call(
        "PUT",
        "/topics/t",
        json!({ "owner": "owner", "grants": { "guest": ["publish", "subscribe"] } }),
    )
    .await
    .json(200);
    api.send("POST /in/t", &[&format!("Nightdesk-Token: {owner}")], "").await.json(202);
    api.call_as(&owner, "PUT", "/topics/t/subscriptions/s", json!({ "url": url })).await.json(201);
    let token = async |body| api.call_as(&owner, "POST", "/tokens", body).await.json(201);
    let scoped =
        token(json!({ "name": "reader", "scope": { "rights": ["subscribe"], "topics": ["t"] } }))
            .await;
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let id = text(&token(json!({ "name": "spare" })).await["id"]);
    World {
        _node: node,
        api,
        callers: [String::new(), other, guest, text(&scoped["token"]), owner, TOKEN.into()],
        id,
    }
}

#[tokio::test]
async fn each_operation_lets_in_whom_the_table_says() {
    let (closed, mut listed) = (Port::closed(), BTreeSet::new());
    let mut it = world(&closed.url()).await;
    for row in TABLE.trim().lines().map(|line| Vec::from_iter(line.split_whitespace())) {
        let (method, body) = (row[6], row.get(8).unwrap_or(&"").replace("URL", &closed.url()));
        listed.insert(format!("{method} {}", row[7]));
        for (caller, expected) in row[..6].iter().enumerate() {
            let values = [
                ("{topic}", "t"),
                ("{name}", "s"),
                ("{event}", "0"),
                ("{user}", "owner"),
                ("{node}", "none"),
                ("{id}", &it.id),
            ];
            let path = values
                .iter()
                .fold(row[7].to_owned(), |path, (name, value)| path.replace(name, value));
            let answer = it
                .api
                .send(
                    &format!("{method} {path}"),
                    &[&format!("Authorization: Bearer {}", it.callers[caller])],
                    &body,
                )
                .await;
            let status =
                if answer.status() < 300 { "+".into() } else { answer.status().to_string() };
            assert_eq!(status, *expected, "{row:?}, caller {caller}: {}", answer.text());
            if status == "+"
                && (method == "DELETE" && !path.starts_with("/in/")
                    || body.contains("fresh")
                    || ["PUT", "PATCH"].contains(&method) && path.matches('/').count() == 4
                    || path.ends_with("apply"))
            {
                it = world(&closed.url()).await;
            }
        }
    }
    let document = it.api.send("GET /openapi.json", &[], "").await.json(200);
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
    let World { api, callers: [_, other, guest, ..], _node, .. } = world(&closed.url()).await;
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
