//! Tests of the web console and of the example buyer page, mostly in a real browser. They also
//! check that HTML in an event or in a subscriber's response is shown as text, and never run.

mod changes;
mod lists;
mod status;

use serde_json::json;

use crate::support::*;

/// HTML that sets `window.ran` if a browser interprets it. `label` tells the copies apart.
fn markup(label: &str) -> String {
    format!("<img src=x onerror=window.ran=1><script>window.ran=1</script>{label}")
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn an_admin_sets_up_a_topic_sees_a_delivery_as_text_and_replays_it() {
    let (_node, api) = start_node().await;
    let browser = Browser::new().await;
    let response = markup("response");
    let mut subscriber = Port::closed().open(move |_| {
        Some(format!("200 OK\r\nContent-Length: {}\r\n\r\n{response}", response.len()))
    });
    api.call("DELETE", "/topics/t", json!(null)).await;
    browser.call("/url", json!({ "url": format!("http://{}/", api.0) })).await.unwrap();
    browser.click("Use a token").await;
    browser.fill(&[("token", TOKEN)]).await;
    browser.wait_for_text("Get started").await;
    browser.click("Users").await;
    browser.click("New user").await;
    browser.fill(&[("name", "night"), ("role", "admin"), ("password", "a long password")]).await;
    browser.wait_for_text("password\t").await;
    browser.click("Log out").await;
    browser.fill(&[("user", "night"), ("password", "a long password")]).await;

    browser.click("New topic").await;
    browser.fill(&[("name", "orders"), ("accept.kind", "open"), ("retention", "1")]).await;
    browser.wait_for_text("Keep events for: \"1\" is not a duration").await;
    assert_eq!(
        browser.evaluate("document.querySelector('[aria-invalid]').name").await,
        "retention"
    );
    browser.fill(&[("retention", "d")]).await;
    browser.click("New subscription").await;
    browser.fill(&[("name", "shop"), ("url", &subscriber.url())]).await;
    browser.wait_for_text("whsec_").await;
    browser.click("Done").await;
    let path = "/%3Cimg%3E'&lt;b&gt;";
    api.send(
        &format!("POST /in/orders{path}"),
        &[
            &format!("X-Note: {}", markup("header")),
            &String::from_iter("X-Name: Zoë 日本".bytes().map(char::from)),
        ],
        markup("body"),
    )
    .await
    .json(202);
    let original = subscriber.next().await;
    browser.click("#0").await;
    for text in
        ["delivered", "Zoë 日本", path, &markup("header"), &markup("body"), &markup("response")]
    {
        browser.wait_for_text(text).await;
    }
    assert_eq!(browser.evaluate("[window.ran, document.querySelectorAll('main img, main script').length, document.cookie]").await, json!([null, 0, ""]));
    browser.click("Replay").await;
    assert_eq!(subscriber.next().await.text(), markup("body"));

    browser
        .evaluate("navigator.clipboard.writeText = async text => { window.copied = text }")
        .await;
    browser.click("Copy as curl").await;
    browser.wait_for_text("Copied.").await;
    let command = browser.evaluate("window.copied").await;
    assert_eq!(
        run(tokio::process::Command::new("sh")
            .args(["-c", command.as_str().unwrap()])
            .env("no_proxy", "*"))
        .await
        .0,
        0
    );
    let copy = subscriber.next().await;
    assert_eq!(
        (copy.line.clone(), copy.header("x-note"), copy.text()),
        (format!("POST {path} HTTP/1.1"), Some(&*markup("header")), markup("body"))
    );

    assert_eq!(
        (copy.header("x-name"), copy.header("content-type")),
        (original.header("x-name"), None)
    );

    browser.click("shop").await;
    browser.click("Pause").await;
    browser.click("Resume").await;
    browser.wait_for_text("delivering").await;
    let log = browser.call("/se/log", json!({ "type": "browser" })).await.unwrap();
    assert!(log.as_array().unwrap().iter().all(|it| it["source"] == "network"), "{log}");
}

#[tokio::test]
async fn the_console_has_a_content_security_policy_and_event_bodies_are_not_served_as_html() {
    let (_node, api) = start_node().await;
    api.send("POST /in/t", &["Content-Type: text/html"], markup("body")).await.json(202);
    let page = api.send("GET /", &[], "").await;
    let body = api.call("GET", "/topics/t/events/0/body", json!(null)).await;
    assert!(
        page.header("content-security-policy")
            .unwrap()
            .starts_with("default-src 'none'; script-src 'self';")
    );
    assert_eq!(
        (body.header("content-type"), body.header("x-content-type-options")),
        (Some("application/octet-stream"), Some("nosniff"))
    );
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn the_buyer_in_a_page_has_its_offer_again_after_a_reload() {
    let (_node, api) = start_node_with(nightdesk::Config::in_memory().allow_anonymous()).await;
    let browser = Browser::new().await;
    let mut supplier = api.logged_in_socket(TOKEN).await;
    let page =
        format!("file://{}/examples/buyer.html?ws://{}/ws", env!("CARGO_MANIFEST_DIR"), api.0);
    supplier.subscribe("request/hotels/*").await;
    browser.call("/url", json!({ "url": page })).await.unwrap();
    browser.click("Ask for offers").await;
    let channel = format!("offer/{}", supplier.next().await["id"].as_str().unwrap());
    supplier.publish(&channel, "o", "9m").await;
    browser.wait_for_text(r#"admin offers "9m""#).await;
    browser.call("/refresh", json!({})).await.unwrap();
    browser.wait_for_text(r#"admin offers "9m""#).await;
}
