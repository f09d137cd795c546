use serde_json::json;

use crate::support::*;

fn markup(place: &str) -> String {
    format!("<img src=x onerror=window.ran=1><script>window.ran=1</script>{place}")
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn an_admin_sets_up_a_topic_sees_a_delivery_as_text_and_replays_it() {
    let ((_node, api), browser, response) =
        (node().await, Browser::new().await, markup("response"));
    let mut subscriber = Port::closed().open(move |_| {
        Some(format!("200 OK\r\nContent-Length: {}\r\n\r\n{response}", response.len()))
    });
    api.call("DELETE", "/topics/t", json!(null)).await;
    browser.call("/url", json!({ "url": format!("http://{}/", api.0) })).await.unwrap();
    browser.click("Use a token").await;
    browser.fill(&[("token", TOKEN)]).await;
    browser.sees("Get started").await;
    browser.click("Users").await;
    browser.click("New user").await;
    browser.fill(&[("name", "night"), ("role", "admin"), ("password", "a long password")]).await;
    browser.sees("password\t").await;
    browser.click("Log out").await;
    browser.fill(&[("user", "night"), ("password", "a long password")]).await;

    browser.click("New topic").await;
    browser.fill(&[("name", "orders"), ("kind", "open"), ("retention", "1")]).await;
    browser.sees("is not a duration").await;
    browser.fill(&[("retention", "d")]).await;
    browser.click("New subscription").await;
    browser.fill(&[("name", "shop"), ("url", &subscriber.url())]).await;
    browser.sees("whsec_").await;
    browser.click("Done").await;
    let path = "/%3Cimg%3E'&lt;b&gt;";
    api.send(
        &format!("POST /in/orders{path}"),
        &[&format!("X-Note: {}", markup("header"))],
        markup("body"),
    )
    .await
    .json(202);
    subscriber.next().await;
    browser.click("#0").await;
    for text in ["delivered", path, &markup("header"), &markup("body"), &markup("response")] {
        browser.sees(text).await;
    }
    assert_eq!(browser.evaluate("[window.ran, document.querySelectorAll('main img, main script').length, document.cookie]").await, json!([null, 0, ""]));
    browser.click("Replay").await;
    assert_eq!(subscriber.next().await.text(), markup("body"));

    browser
        .evaluate("navigator.clipboard.writeText = async text => { window.copied = text }")
        .await;
    browser.click("Copy as curl").await;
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

    browser.click("shop").await;
    browser.click("Pause").await;
    browser.click("Resume").await;
    browser.sees("delivering").await;
    let log = browser.call("/se/log", json!({ "type": "browser" })).await.unwrap();
    assert!(log.as_array().unwrap().iter().all(|it| it["source"] == "network"), "{log}");
}

#[tokio::test]
async fn no_answer_can_be_run_or_framed_as_a_page() {
    let (_node, api) = node().await;
    api.send("POST /in/t", &["Content-Type: text/html"], markup("body")).await.json(202);
    let (page, body) = (
        api.send("GET /", &[], "").await,
        api.call("GET", "/topics/t/events/0/body", json!(null)).await,
    );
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
    let ((_node, api), browser) =
        (node_with(nightdesk::Config::in_memory().allow_anonymous()).await, Browser::new().await);
    let (mut supplier, page) = (
        api.socket(TOKEN).await,
        format!("file://{}/examples/buyer.html?ws://{}/ws", env!("CARGO_MANIFEST_DIR"), api.0),
    );
    supplier.subscribe("request/hotels/*").await;
    browser.call("/url", json!({ "url": page })).await.unwrap();
    browser.click("Ask for offers").await;
    let channel = format!("offer/{}", supplier.next().await["id"].as_str().unwrap());
    supplier.publish(&channel, "o", "9m").await;
    browser.sees(r#"admin offers "9m""#).await;
    browser.call("/refresh", json!({})).await.unwrap();
    browser.sees(r#"admin offers "9m""#).await;
}
