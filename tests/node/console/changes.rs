//! Tests that a change in the console does only what was asked.

use serde_json::{Value, json};

use crate::support::*;

const SUBSCRIPTION: &str = "/topics/t/subscriptions/s";

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_form_shows_the_current_settings_and_saves_only_what_was_changed() {
    let (_node, api) = start_node().await;
    let settings = json!({
        "headers": { "Authorization": "Bearer a:b" }, "retry": { "give_up_on": [400, 404] },
        "filter": { "json": { "/id": [820_982_911_946_154_508_u64] } },
    });
    api.subscribe(Port::closed().url(), settings).await;
    let mut expected = api.get(SUBSCRIPTION).await;
    let browser = Browser::logged_in(api, TOKEN, SUBSCRIPTION).await;
    browser.click("Change").await;
    assert_eq!(browser.value_of("filter.json").await, r#"{"/id":[820982911946154508]}"#);
    browser.click("Filter").await;
    browser.set("filter.json", r#"{"/id":[820982911946154508,820982911946154509]}"#).await;
    browser.set("headers", "Authorization: Bearer a:b\nX-New: 1").await;
    browser.click("Retries").await;
    browser.set("retry.waits", "10s, soon").await;
    browser.click("Retries").await;
    browser.click("Save").await;
    browser.wait_for_text("Waits before retries: \"soon\" is not a duration").await;
    browser.set("retry.waits", "10s").await;
    // A save closes the dialog first, and replaces the page later.
    browser.evaluate("document.querySelector('main').dataset.old = 1").await;
    browser.click("Save").await;
    browser.wait_for_texts("dialog, main[data-old]", json!([])).await;
    let saved = api.get(SUBSCRIPTION).await;
    expected["retry"]["waits"] = json!(["10s"]);
    expected["headers"]["X-New"] = json!("1");
    expected["filter"]["json"]["/id"] =
        json!([820_982_911_946_154_508_u64, 820_982_911_946_154_509_u64]);
    expected["etag"] = saved["etag"].clone();
    assert_eq!(saved, expected);

    browser.point_at("Pause", 2).await;
    browser.wait_for_texts("#notices div", json!(["Paused."])).await;
    browser.click("Audit").await;
    browser
        .wait_for_texts("tr:first-child .wrap", json!(["admin paused the subscription t/s."]))
        .await;
    browser
        .wait_for_text(
            "admin changed filter.json./id, headers.X-New and retry.waits of the subscription t/s.",
        )
        .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_double_click_replays_once_and_a_loss_of_events_is_counted_first() {
    let (_node, api) = start_node().await;
    let subscriber = Port::closed().open_healthy();
    api.subscribe(subscriber.url(), json!({})).await;
    for body in ["one", "two"] {
        api.send("POST /in/t", &[], body).await.json(202);
    }
    api.wait_for_field(SUBSCRIPTION, "delivered", 2).await;
    let browser = Browser::logged_in(api, TOKEN, "/topics/t/events/0").await;
    browser.point_at("Replay", 2).await;
    browser.wait_for_texts("#notices div", json!(["Replaying 1 event."])).await;
    browser.click("Erase").await;
    browser.click("Erase it").await;
    browser.wait_for_texts("td[data-label=Body] .badge", json!(["erased"])).await;
    let replays = api.get("/topics/_audit/events?contains=subscription.replay").await;
    assert_eq!(replays["events"].as_array().unwrap().len(), 1);

    let shorter = json!({ "retention": "1s" });
    wait_until(async || {
        api.call("PATCH", "/topics/t?dry_run=true", shorter.clone()).await.json(200)["expiring"]
            == 2
    })
    .await;
    browser.click("Change").await;
    browser.set("retention", "1s").await;
    browser.click("Save").await;
    browser.wait_for_text("This removes 2 stored events at once").await;
    browser.click("Go back").await;
    assert_eq!(
        (browser.value_of("retention").await, api.get("/topics/t").await["retention"].take()),
        (json!("1s"), json!("7d"))
    );
    browser.click("Save").await;
    browser.click("Save anyway").await;
    api.wait_for_field("/topics/t", "retention", "1s").await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_form_that_was_left_open_undoes_no_other_change_and_survives_the_end_of_the_session() {
    let (_node, api) = start_node().await;
    api.create("/users", json!({ "name": "aaa", "role": "admin" })).await;
    let token = api.create("/tokens", json!({ "name": "short" })).await;
    let browser = Browser::logged_in(api, token["token"].as_str().unwrap(), "/users").await;
    browser.click("Change").await;
    browser.set("password", "a long password").await;
    api.call("PATCH", "/users/aaa", json!({ "role": "member" })).await.json(200);
    browser.click("Save").await;
    browser.wait_for_text("Someone else has changed Role meanwhile").await;

    api.call("DELETE", &format!("/tokens/{}", token["id"].as_str().unwrap()), Value::Null).await;
    browser.wait_for_text("Your session has ended").await;
    browser.fill(&[("token", TOKEN)]).await;
    browser.click("Save").await;
    api.wait_for_field("/users/aaa", "has_password", true).await;
    assert_eq!(api.get("/users/aaa").await["role"], "member");

    let tab = browser.call("/window/new", json!({ "type": "tab" })).await.unwrap();
    browser.call("/window", json!({ "handle": tab["handle"] })).await.unwrap();
    browser.open(api, "/tokens").await;
    browser.click("New token").await;
    browser.fill(&[("name", "for a program"), ("user", "aaa")]).await;
    browser.wait_for_text("It is shown this once.").await;
    let secret = browser.texts("dialog pre").await[0].take();
    assert_eq!(
        api.call_as(secret.as_str().unwrap(), "GET", "/sessions/current", Value::Null)
            .await
            .json(200)["user"],
        "aaa"
    );
}
