//! Tests that the console shows trouble first, with its time and cause, and says when it is out of date.

use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_member_on_a_phone_sees_a_failing_subscription_first_and_finds_the_event_that_blocks_it()
{
    let (_node, api) =
        start_node_with(nightdesk::Config::in_memory().member_networks(["127.0.0.1"])).await;
    let token = api.create_member("member").await;
    let subscriber = Port::closed().open(|_| Some("500".into()));
    api.call("PATCH", "/topics/t", json!({ "grants": { "member": ["subscribe"] } }))
        .await
        .json(200);
    for name in (0..30).map(|n| format!("a{n}")).chain(["shop".into()]) {
        let path = format!("/topics/t/subscriptions/{name}");
        api.call_as(
            &token,
            "PUT",
            &path,
            json!({ "url": subscriber.url(), "retry": { "waits": ["1h"] } }),
        )
        .await
        .json(201);
        if name != "shop" {
            api.call("POST", &(path + "/pause"), json!({})).await.json(200);
        }
    }
    for n in 0..300 {
        api.send(&format!("PUT /in/t/{}", n % 3), &[], "").await.json(202);
    }
    let browser = Browser::logged_in(api, &token, "/").await;
    let phone = json!({ "width": 375, "height": 667, "deviceScaleFactor": 1, "mobile": false });
    browser
        .call(
            "/goog/cdp/execute",
            json!({ "cmd": "Emulation.setDeviceMetricsOverride", "params": phone }),
        )
        .await
        .unwrap();
    let fits = async || {
        let all_inside = "[...document.querySelectorAll('a, button')].every(it => it.getBoundingClientRect().right <= innerWidth)";
        assert_eq!(browser.evaluate(all_inside).await, true);
    };
    browser.wait_for_texts("tr:first-child td:nth-child(3)", json!(["the answer was 500"])).await;
    let first_row = browser.texts("tbody tr:first-child").await.to_string();
    assert!(
        ["t / shop", "failing", "since", "s ago"].iter().all(|it| first_row.contains(it)),
        "{first_row}"
    );
    assert_eq!(
        browser
            .evaluate(
                "document.querySelector('tbody tr').getBoundingClientRect().bottom < innerHeight"
            )
            .await,
        true
    );
    fits().await;
    browser.click("Next").await;
    browser.wait_for_text("Page 2, 31 in all").await;
    browser.click("Previous").await;
    browser.click("t / shop").await;
    browser.wait_for_text("later events of its key").await;
    fits().await;
    browser.click("#1").await;
    browser.wait_for_text("It waits until the subscription is resumed").await;
    browser.click("Next").await;
    browser.wait_for_text("It waits for its retry, at").await;
    fits().await;
    browser.open(api, "/topics/t/events/4").await;
    browser.wait_for_text("t / #4").await;
    browser.click("Next").await;
    browser.wait_for_text("It waits for #1, which has the same order key").await;
    browser.click("Alerts").await;
    browser.wait_for_text("subscription.failing").await;
    browser.click("Account").await;
    browser.wait_for_text("password").await;
    fits().await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_page_says_when_a_node_is_lost_or_frozen_and_recovers_by_itself() {
    let folder = tempfile::tempdir().unwrap();
    let mut nodes = start_three_nodes(folder.path()).await;
    let api = nodes[0].api;
    let browser = Browser::logged_in(api, TOKEN, "/").await;
    browser.wait_for_text("follower").await;
    nodes.pop().unwrap().signal_and_wait("KILL").await;
    browser.wait_for_text("The node c does not answer.").await;
    browser.click("Topics").await;
    browser.click("New topic").await;
    browser.fill(&[("name", "made-by-two")]).await;
    browser.wait_for_text("Send it a first event").await;

    nodes[0].signal("STOP");
    browser.wait_for_text("Out of date since").await;
    nodes[0].signal("CONT");
    browser.wait_for_texts("#stale", json!([""])).await;

    // The page is first loaded while there is no quorum.
    nodes[1].signal("STOP");
    wait_until(async || api.get("/cluster").await["leader"] == Value::Null).await;
    browser.open(api, "/").await;
    browser.call("/refresh", json!({})).await.unwrap();
    browser.wait_for_text("This node knows of no leader").await;
    browser.wait_for_text("Out of date since").await;
    nodes[1].signal("CONT");
    browser.wait_for_text("Deliveries a second").await;
    browser.wait_for_texts("nav footer span, #stale", json!(["", "admin"])).await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn each_user_sees_only_the_controls_that_they_may_use_and_true_notices() {
    let (_node, api) =
        start_node_with(nightdesk::Config::in_memory().member_networks(["127.0.0.1"])).await;
    let mut subscriber = Port::closed().open_healthy();
    let customer = api.create_customer("ann", &subscriber.url()).await;
    let member = api.create_member("member").await;
    api.call("PATCH", "/topics/t", json!({ "grants": { "member": ["subscribe"] } }))
        .await
        .json(200);
    api.call("PATCH", "/topics/t/subscriptions/ann", json!({ "sign": "none" })).await.json(200);
    for to in ["bob", "ann"] {
        api.send("POST /in/t", &[], json!({ "to": to }).to_string()).await.json(202);
    }
    subscriber.next().await;

    let browser = Browser::logged_in(api, &member, "/topics/t").await;
    browser
        .wait_for_texts("main button", json!(["Copy address", "New subscription", "Search"]))
        .await;
    browser.click("#1").await;
    browser.wait_for_text("No subscription that you can see takes this event.").await;
    assert_eq!(browser.texts("main button").await, json!(["Copy as curl", "Download"]));

    let browser = Browser::logged_in(api, &customer, "/topics").await;
    browser.wait_for_text("You have no topics.").await;
    assert_eq!(browser.texts("main button").await, json!([]));
    browser.click("Status").await;
    browser.click("t / ann").await;
    browser.wait_for_texts("header button", json!(["Pause", "Replay", "Change"])).await;
    browser.wait_for_texts("tbody a", json!(["#1"])).await;
    browser.click("Change").await;
    assert_eq!(
        [
            browser.value_of("url").await,
            browser.value_of("filter.json").await,
            browser.value_of("owner").await
        ],
        [json!(subscriber.url()), Value::Null, Value::Null]
    );
    browser.click("Close").await;
    browser.click("Replay").await;
    browser.fill(&[("from", "0"), ("to", "0")]).await;
    browser.wait_for_text("Nothing to replay.").await;
    browser.set("to", "1").await;
    browser.click("Count them").await;
    browser.click("Replay 1 event").await;
    browser.wait_for_text("Replaying 1 event.").await;
    assert_eq!(subscriber.next().await.text(), r#"{"to":"ann"}"#);
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn the_console_works_over_tls() {
    let folder = tempfile::tempdir().unwrap();
    let node = Process::serve(folder.path(), &[]).await;
    node.api.create_member("member").await;
    node.signal_and_wait("TERM").await;
    let node = Process::serve(folder.path(), &["--tls-names", "localhost"]).await;
    let browser = Browser::new().await;
    browser.call("/url", json!({ "url": format!("https://{}/", node.api.0) })).await.unwrap();
    browser.fill(&[("user", "member"), ("password", "membermember")]).await;
    browser.click("New topic").await;
    browser.fill(&[("name", "secure")]).await;
    browser.wait_for_text(&format!("https://{}/in/secure", node.api.0)).await;
    browser.call("/refresh", json!({})).await.unwrap();
    browser.wait_for_text("Send it a first event").await;
}
