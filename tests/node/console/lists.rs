//! Tests the console's search, its paging, and how its lists behave while they refresh.

use futures_util::StreamExt;
use serde_json::json;

use crate::support::*;

const OFFSETS: &str = "td[data-label=Offset]";

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_search_goes_through_the_whole_log_shows_the_match_and_survives_back() {
    let (_node, api) = start_node().await;
    let id =
        api.send("POST /in/t", &[], "x".repeat(500) + "the Needle is here").await.json(202)["id"]
            .take();
    // More than one call to the API examines.
    let filler = &json!({ "events": vec![json!({ "method": "POST" }); 500] });
    let import = async |_| _ = api.call("POST", "/topics/t/events", filler.clone()).await.json(200);
    futures_util::stream::iter(0..21).for_each(import).await;
    let browser = Browser::logged_in(api, TOKEN, "/topics/t").await;
    browser.fill(&[("text", "needle")]).await;
    browser.wait_for_texts("mark", json!(["Needle"])).await;
    browser.click("#0").await;
    browser.wait_for_text("Copy as curl").await;
    browser.call("/back", json!({})).await.unwrap();
    browser.wait_for_texts("mark", json!(["Needle"])).await;
    assert_eq!(browser.value_of("text").await, "needle");
    browser.evaluate("document.getElementsByName('case')[0].click()").await;
    browser.click("Search").await;
    browser.wait_for_text("No event matches.").await;
    browser.set("text", id.as_str().unwrap()).await;
    browser.click("Search").await;
    browser.wait_for_texts(OFFSETS, json!(["#0"])).await;
    browser.evaluate("document.getElementsByName('until')[0].value = '2020-01-01T00:00'").await;
    browser.click("Search").await;
    browser.wait_for_text("No event matches.").await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_live_list_stays_still_under_the_pointer_and_the_focus_and_fetches_no_whole_body() {
    let (_node, api) = start_node().await;
    let send = async |body: &str| api.send("POST /in/t", &[], body).await.json(202);
    send(&"x".repeat(5 << 20)).await;
    let browser = Browser::logged_in(api, TOKEN, "/topics/t").await;
    browser.call("/window/rect", json!({ "width": 1280, "height": 1200 })).await.unwrap();
    browser.point_at("#0", 0).await;
    send("").await;
    browser.wait_for_texts("[data-held] td:first-child", json!(["#0"])).await;
    browser.point_at("Status", 0).await;
    browser.wait_for_texts(OFFSETS, json!(["#1", "#0"])).await;
    browser.evaluate("document.querySelector('tbody a').focus()").await;
    send("").await;
    browser.wait_for_texts("[data-held] td:first-child", json!(["#1", "#0"])).await;
    assert_eq!(browser.texts(":focus").await, json!(["#1"]));
    let largest = browser
        .evaluate(
            "Math.max(...performance.getEntriesByType('resource').map(it => it.transferSize))",
        )
        .await;
    assert!((1000..50_000).contains(&largest.as_u64().unwrap()), "{largest}");
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn dead_letters_and_attempts_are_paged() {
    let (_node, api) = start_node().await;
    let subscriber = Port::closed().open(|_| Some("410".into()));
    api.subscribe(subscriber.url(), json!({})).await;
    for _ in 0..26 {
        api.send("POST /in/t", &[], "").await.json(202);
    }
    let path = "/topics/t/subscriptions/s";
    api.wait_for_field(path, "dead", 26).await;
    for _ in 0..51 {
        api.call("POST", &format!("{path}/replay"), json!({ "from": 25 })).await.json(200);
    }
    api.wait_for_field(path, "backlog", 0).await;
    let browser = Browser::logged_in(api, TOKEN, path).await;
    browser.click("Next").await;
    browser.wait_for_texts(OFFSETS, json!(["#25"])).await;
    browser.click("#25").await;
    for page in 1..=2 {
        browser.wait_for_text(&format!("Page {page}, 52 in all")).await;
        browser.click("Next").await;
    }
    browser.wait_for_texts("td[data-label=Result]", json!(["410", "410"])).await;
    browser.click("s").await;
    browser.click("Give up all").await;
    browser.click("Give up 26 events").await;
    api.wait_for_field(path, "dead", 0).await;
}
