//! Tests of durable machines with an HTTP handler, through the API, the commands and the console.

mod in_rust;

use serde_json::{Value, json};

use crate::support::*;

const SUB: &str = "/topics/t/subscriptions/s";

/// A handler that answers an event with the event's body, and a timer with a label of the timer's name.
fn echo_handler() -> Subscriber {
    Port::closed().open(|request| {
        use base64::Engine;
        let input = &serde_json::from_slice::<Value>(&request.body).unwrap()["input"];
        let answer = match input["event"]["body_base64"].as_str() {
            Some(body) => {
                String::from_utf8(base64::prelude::BASE64_STANDARD.decode(body).unwrap()).unwrap()
            }
            None => json!({ "label": input["timer"] }).to_string(),
        };
        Some(format!("200 OK\r\nContent-Length: {}\r\n\r\n{answer}", answer.len()))
    })
}

fn settings(handler: &Subscriber) -> Value {
    json!({ "name": "s", "kind": "machine", "url": handler.url(), "order": { "kind": "path", "segments": 1 }, "retry": { "waits": [] } })
}

async fn create(api: Api) -> Subscriber {
    let handler = echo_handler();
    api.create("/topics/t/subscriptions", settings(&handler)).await;
    handler
}

async fn send(api: Api, key: &str, body: impl ToString) {
    api.send(&format!("POST /in/t/{key}"), &[], body.to_string()).await.json(202);
}

fn instance(key: &str) -> String {
    format!("{SUB}/instances/%2F{key}")
}

async fn wait_for(api: Api, key: &str, field: &str, value: impl Into<Value>) {
    let value = value.into();
    wait_until(async || {
        let answer = api.call("GET", &instance(key), Value::Null).await;
        answer.status() == 200 && answer.json(200)[field] == value
    })
    .await;
}

async fn last_error(api: Api, offset: usize) -> String {
    let history = api.get(&format!("/topics/t/events/{offset}/deliveries")).await;
    history["deliveries"][0]["attempts"][0]["error"].as_str().unwrap_or_default().into()
}

#[tokio::test]
async fn a_step_keeps_its_state_byte_for_byte_and_publishes_and_replies() {
    let (_node, api) = start_node().await;
    let (mut handler, mut service) = (create(api).await, Port::closed().open_healthy());
    api.call("PATCH", "/topics/t", json!({ "respond": { "subscription": "s", "wait": "60s" } }))
        .await
        .json(200);
    api.create("/topics", json!({ "name": "charges", "respond": { "subscription": "pay" } })).await;
    api.create("/topics/charges/subscriptions", json!({ "name": "pay", "url": service.url() }))
        .await;
    let state = "{ \"n\": 123456789012345678901234567890.10,\n \"a\":1, \"a\":\"\\u00e9\" }";
    let answer = format!(
        r#"{{"state": {state}, "label": "Open/New", "reply": {{"status": 201, "json": [1]}},
        "publish": [{{"topic": "charges", "path": "/c?x", "json": {{"cents": 12}}, "delay": "20ms", "reply_to": "t/a/charged"}}]}}"#
    );
    assert_eq!(api.send("POST /in/t/a/new", &[], answer).await.json(201), json!([1]));
    let first = handler.next().await;
    assert!(first.header("webhook-signature").is_some());
    let first: Value = serde_json::from_slice(&first.body).unwrap();
    assert_eq!(
        [&first["key"], &first["state"], &first["input"]["event"]["json"]["label"]],
        [&json!("/a"), &Value::Null, &json!("Open/New")]
    );
    let charge = service.next().await;
    assert_eq!((&*charge.line, &*charge.text()), ("POST /c?x HTTP/1.1", r#"{"cents": 12}"#));
    let second = handler.next().await.text();
    assert!(
        second.contains(state) && second.contains(r#"["nightdesk-reply-status","200"]"#),
        "{second}"
    );
    assert!(api.call("GET", &instance("a"), Value::Null).await.text().contains(state));
    assert_eq!(api.send("POST /in/t/b", &[], "{}").await.status(), 204);
    assert_eq!(api.get(SUB).await["labels"], json!({ "Open/New": 1 }));
}

#[tokio::test]
async fn timers_fire_once_for_their_machine_only_and_never_after_they_are_cleared() {
    let (_node, api) = start_node().await;
    let mut other = Port::closed().open_healthy();
    api.create(
        "/topics/t/subscriptions",
        json!({ "name": "z", "url": other.url(), "order": "strict" }),
    )
    .await;
    let _handler = create(api).await;
    let mut filtered = settings(&_handler);
    filtered["filter"] = json!({ "methods": ["POST"], "path_prefix": "/" });
    api.call("PUT", SUB, filtered).await.json(200);
    // The timer of `b` is already among its inputs when a step clears it.
    api.call("POST", &format!("{SUB}/pause"), Value::Null).await.json(200);
    send(api, "b", json!({ "timers": { "late": null } })).await;
    api.call(
        "PUT",
        &instance("b"),
        json!({ "version": 0, "label": "Kept", "timers": { "late": "0s" } }),
    )
    .await
    .json(201);
    api.wait_for_field("/topics/t", "next", 2).await;
    api.call("POST", &format!("{SUB}/resume"), Value::Null).await.json(200);
    send(
        api,
        "a",
        json!({ "state": 1, "timers": { "soon": "30ms", "far": "2099-01-01T00:00:00Z" } }),
    )
    .await;
    wait_for(api, "a", "label", "soon").await;
    assert_eq!(
        api.get(&instance("a")).await["timers"],
        json!({ "far": "2099-01-01T00:00:00.000Z" })
    );
    send(api, "a", json!({ "state": null })).await;
    api.wait_for_field(SUB, "delivered", 4).await;
    api.wait_for_field(SUB, "backlog", 0).await;
    assert_eq!(api.get(SUB).await["labels"], json!({ "Kept": 1 }));
    for offset in ["0", "2", "4"] {
        assert_eq!(other.next().await.header("nightdesk-offset"), Some(offset));
    }
}

#[tokio::test]
async fn an_invalid_answer_commits_nothing_names_its_field_and_parks_only_its_instance() {
    let (_node, api) = start_node().await;
    let _handler = create(api).await;
    let to = |more: Value| json!({ "state": 1, "publish": [{ "topic": "t" }, more] });
    let answers = [
        (json!([]), "answer: "),
        (json!({ "lable": "x" }), "lable: "),
        (json!({ "label": 7 }), "label: "),
        (json!({ "label": "a\nb" }), "label: "),
        (json!({ "state": "x".repeat(256 << 10) }), "state: "),
        (json!({ "timers": { "t": "soon" } }), "timers.t: "),
        (json!({ "reply": { "status": 99 } }), "reply.status: "),
        (json!({ "publish": vec![json!({ "topic": "t" }); 101] }), "publish: "),
        (to(json!({ "topic": "none" })), "publish[1].topic: "),
        (to(json!({ "topic": "_audit" })), "publish[1].topic: "),
        (to(json!({ "topic": "t", "path": "/../x" })), "publish[1].path: "),
        (to(json!({ "topic": "t", "json": 1, "body": "" })), "publish[1].body: "),
        (
            to(json!({ "topic": "t", "headers": { "Nightdesk-Machine": "s" } })),
            "publish[1].headers: ",
        ),
        (to(json!({ "topic": "t", "reply_to": "t/x" })), "publish[1].reply_to: "),
    ];
    for (at, (answer, _)) in answers.iter().enumerate() {
        send(api, &at.to_string(), answer).await;
    }
    api.wait_for_field(SUB, "parked", answers.len()).await;
    for (at, (_, field)) in answers.iter().enumerate() {
        assert!(
            last_error(api, at).await.starts_with(field),
            "{at}: {}",
            last_error(api, at).await
        );
    }
    assert_eq!(
        (api.stored_count().await, &api.get(SUB).await["state"]),
        (answers.len() as u64, &json!("failing"))
    );
    assert!(api.alert_count("instance.parked").await > 0);
    assert_eq!(
        column(&api.get(&format!("{SUB}/instances")).await["instances"], "parked"),
        json!(vec![true; answers.len()])
    );

    api.send("POST /in/t", &[], "{}").await.json(202);
    send(api, "0", json!({ "label": "Next" })).await;
    api.wait_for_field(SUB, "dead", 1).await;
    assert!(last_error(api, answers.len()).await.contains("has no key"));
    assert_eq!(api.command("instance skip t s /0", "").await.0, 0);
    wait_for(api, "0", "label", "Next").await;
    api.call("POST", &format!("{}/skip", instance("0")), Value::Null).await.json(409);
    api.create("/topics", json!({ "name": "none" })).await;
    api.call("POST", &format!("{}/retry", instance("8")), Value::Null).await.json(200);
    wait_for(api, "8", "state", 1).await;
    assert_eq!(api.get("/topics/none?consistency=strong").await["next"], 1);
}

#[tokio::test]
async fn instances_are_listed_by_label_repaired_and_erased_and_survive_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let config = nightdesk::Config::on_disk(folder.path());
    let (node, api) = start_node_with(config.clone()).await;
    let _handler = create(api).await;
    for (key, label) in [("a", "Open/Paid"), ("b", "Opened"), ("c", "Open"), ("d", "Open/\"New\"")]
    {
        send(api, key, json!({ "label": label, "state": format!("secret-of-{key}") })).await;
        wait_for(api, key, "label", label).await;
    }
    let page = api.get(&format!("{SUB}/instances?label=Open&limit=2")).await;
    let rest = api
        .get(&format!("{SUB}/instances?label=Open&from={}", page["next"].as_str().unwrap()))
        .await;
    assert_eq!(
        [column(&page["instances"], "key"), column(&rest["instances"], "key")],
        [json!(["/a", "/c"]), json!(["/d"])]
    );
    assert_eq!(
        api.get(&format!("{SUB}/instances?older_than=1h")).await,
        json!({ "instances": [], "next": null })
    );
    assert_eq!(
        api.metric(r#"machine_instances{topic="t",subscription="s",label="Open/\"New\""}"#).await,
        1
    );

    let mut repaired = api.get(&instance("a")).await;
    (repaired["state"], repaired["timers"]) = (json!("only-in-a-row"), json!({ "wake": "1h" }));
    api.call("PUT", &instance("a"), repaired.clone()).await.json(200);
    api.call("PUT", &instance("a"), repaired).await.json(409);
    assert_eq!(
        api.call("PUT", &instance("a"), json!({ "state": 1 })).await.json(400)["field"],
        "version"
    );
    assert_eq!(
        api.call("PATCH", SUB, json!({ "order": { "segments": 2 } })).await.json(400)["field"],
        "order"
    );
    api.call("POST", "/compactions", Value::Null).await.json(200);
    node.stop().await.unwrap();

    let node = nightdesk::Node::start(config.listen(([127, 0, 0, 1], 0).into()).admin_token(TOKEN))
        .await
        .unwrap();
    let api = Api(node.address().unwrap());
    let mut view = api.get(&instance("a")).await;
    assert_eq!(
        (&view["state"], &api.get(SUB).await["instances"]),
        (&json!("only-in-a-row"), &json!(4))
    );
    view["timers"] = json!({ "wake": "1ms" });
    api.call("PUT", &instance("a"), view).await.json(200);
    wait_for(api, "a", "label", "wake").await;
    assert_eq!(api.call("DELETE", &instance("a"), Value::Null).await.status(), 204);
    api.call("POST", "/compactions", Value::Null).await.json(200);
    let holders = read_files(folder.path())
        .into_iter()
        .filter(|(_, bytes)| memchr::memmem::find(bytes, b"only-in-a-row").is_some());
    assert_eq!(Vec::from_iter(holders.map(|(path, _)| path)), Vec::<std::path::PathBuf>::new());
}

#[tokio::test]
async fn a_machine_has_only_its_owners_rights_and_quota() {
    let (_node, api) =
        start_node_with(nightdesk::Config::in_memory().member_networks(["127.0.0.1"])).await;
    let (member, handler) = (api.create_member("member").await, echo_handler());
    api.call("PATCH", "/users/member", json!({ "quota": { "bytes": 5000 } })).await.json(200);
    api.call("PATCH", "/topics/t", json!({ "grants": { "member": ["subscribe"] } }))
        .await
        .json(200);
    api.create("/topics", json!({ "name": "private" })).await;
    api.call_as(&member, "PUT", SUB, settings(&handler)).await.json(201);
    send(api, "a", json!({ "publish": [{ "topic": "private" }] })).await;
    send(api, "b", json!({ "state": "x".repeat(6000) })).await;
    api.wait_for_field(SUB, "parked", 2).await;
    assert!(
        last_error(api, 0).await.contains("may publish")
            && last_error(api, 1).await.contains("quota")
    );

    let scope = json!({ "rights": ["publish", "subscribe", "manage"], "topics": ["t"] });
    let scoped = api.create("/tokens", json!({ "name": "n", "scope": scope })).await;
    api.call("DELETE", SUB, Value::Null).await;
    api.call_as(scoped["token"].as_str().unwrap(), "PUT", SUB, settings(&handler)).await.json(201);
    send(api, "a", json!({ "publish": [{ "topic": "private" }] })).await;
    api.wait_for_field(SUB, "parked", 1).await;
    assert_eq!(api.get("/topics/private?consistency=strong").await["next"], 0);
}

#[tokio::test]
async fn an_input_that_still_has_retries_is_shown_and_can_be_skipped() {
    let (_node, api) = start_node().await;
    let _handler = create(api).await;
    api.call("PATCH", SUB, json!({ "retry": { "waits": ["1h", "1h"] } })).await.json(200);
    for body in ["bad", r#"{"label": "Next"}"#] {
        send(api, "a", body).await;
    }
    wait_for(api, "a", "failing_at", 0).await;
    assert_eq!(api.get(&instance("a")).await["parked"], false);
    assert_eq!(api.command("instance skip t s /a", "").await.0, 0);
    wait_for(api, "a", "label", "Next").await;
    wait_for(api, "a", "failing_at", Value::Null).await;
}

#[tokio::test]
async fn a_waiting_input_outlives_the_retention() {
    let (_node, api) = start_node().await;
    api.call("PATCH", "/topics/t", json!({ "retention": "1s" })).await.json(200);
    api.create("/topics", json!({ "name": "clock", "retention": "2s", "accept": "open" })).await;
    let _handler = create(api).await;
    for body in ["{}", "bad", r#"{"label": "Late"}"#] {
        send(api, "a", body).await;
    }
    api.send("POST /in/clock", &[], "").await.json(202);
    api.wait_for_field("/topics/clock", "first", 1).await;
    api.wait_for_field("/topics/t", "first", 1).await;
    wait_for(api, "a", "parked", true).await;
    api.call("POST", &format!("{}/skip", instance("a")), Value::Null).await.json(200);
    api.wait_for_field(SUB, "labels", json!({ "Late": 1 })).await;
    api.wait_for_field("/topics/t", "first", 3).await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn the_console_draws_the_labels_and_skips_a_parked_input() {
    let (_node, api) = start_node().await;
    let _handler = create(api).await;
    for body in [
        r#"{"label": "New", "state": {"total": 12}, "timers": {"cancel": "1h"}}"#,
        r#"{"label": "<b>Paid"}"#,
        "bad",
    ] {
        send(api, "a", body).await;
    }
    api.wait_for_field(SUB, "parked", 1).await;
    let browser = Browser::logged_in(api, TOKEN, SUB).await;
    browser.wait_for_texts("svg.chart .node text", json!(["New", "0", "<b>Paid", "1"])).await;
    browser.evaluate("document.querySelector('svg.chart .node:last-of-type').dispatchEvent(new MouseEvent('click'))").await;
    browser.wait_for_text("Instances in <b>Paid").await;
    browser.click("/a").await;
    for text in ["\"total\": 12", "cancel", "answer: must be a JSON object"] {
        browser.wait_for_text(text).await;
    }
    browser.click("Skip the input").await;
    browser.click("Skip it").await;
    api.wait_for_field(SUB, "parked", 0).await;
}
