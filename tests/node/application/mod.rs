//! A real web application in a real browser, first directly and then through three nodes. Also checks that a
//! subscriber's page cannot use the console's session.

use std::path::Path;
use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpSocket;
use tokio::process::{Child, Command};

use crate::support::*;

async fn start_application(port: u16, database: &Path) -> Child {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/node/application/server.py");
    let mut command = Command::new("python3");
    command
        .arg(script)
        .arg(port.to_string())
        .arg(database)
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut child = command.kill_on_drop(true).spawn().unwrap();
    let line = with_timeout(BufReader::new(child.stdout.take().unwrap()).lines().next_line()).await;
    assert_eq!(line.unwrap().unwrap(), "listening");
    child
}

/// Calls `fetch` in the open page. Returns the status, the `Location`, the start of the body, and its length.
async fn fetch(browser: &Browser, method: &str, url: &str, body: &str) -> Value {
    let init = json!({ "method": method, "body": (!body.is_empty()).then_some(body), "headers": { "content-type": "application/json" } });
    let describe = "async it => { const text = await it.text(); return [it.status, it.headers.get('location'), text.slice(0, 60), text.length] }";
    browser.evaluate(&format!("fetch({url:?}, {init}).then({describe}, () => 'blocked')")).await
}

/// Uses the application at `origin`, and returns what the browser has seen.
async fn use_application(browser: &Browser, origin: &str) -> Value {
    browser.call("/url", json!({ "url": origin })).await.unwrap();
    for (text, outcome) in
        [("milk", "Saved as note 1"), ("", "a note needs a text"), ("tea", "Saved as note 2")]
    {
        browser.set("text", text).await;
        browser.click("Add").await;
        browser.wait_for_text(outcome).await;
    }
    let mut seen = vec![browser.texts("li").await];
    for (method, path, body) in [
        ("POST", "/login", "user=ann"),
        ("POST", "/notes", r#"{"text": "jam"}"#),
        ("PUT", "/notes/1", r#"{"text": ""}"#),
        ("PUT", "/notes/1", r#"{"text": "oat milk"}"#),
        ("DELETE", "/notes/2", ""),
        ("DELETE", "/notes/2", ""),
        ("GET", "/notes", ""),
        ("HEAD", "/notes", ""),
        ("GET", "/export", ""),
        ("GET", "/api/v1/topics", ""),
    ] {
        seen.push(fetch(browser, method, path, body).await);
    }
    seen.into()
}

#[tokio::test]
#[ignore = "needs chromium, chromedriver and python3"]
async fn a_browser_cannot_tell_three_nodes_from_the_application_and_loses_no_write_while_it_is_down()
 {
    let folder = tempfile::tempdir().unwrap();
    let reserved = TcpSocket::new_v4().unwrap();
    reserved.set_reuseport(true).unwrap();
    reserved.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let port = reserved.local_addr().unwrap().port();
    let (browser, elsewhere) = (Browser::new().await, format!("http://direct.localhost:{port}"));
    let mut application = start_application(port, &folder.path().join("direct.db")).await;
    let direct = use_application(&browser, &elsewhere).await;
    assert_eq!(
        (&direct[0], &direct[1][2], &direct[2][0]),
        (&json!(["milk", "tea"]), &json!("\"user=ann\""), &json!(201))
    );
    application.kill().await.unwrap();

    let database = folder.path().join("behind.db");
    let mut application = start_application(port, &database).await;
    // A new leader may repeat a request, so a slow machine must not cause an election.
    let nodes = start_three_nodes_with(folder.path(), &["--election-timeout", "10s"]).await;
    let api = nodes[0].api;
    api.subscribe(
        format!("http://127.0.0.1:{port}"),
        json!({ "order": "strict", "success": ["2xx", "3xx"] }),
    )
    .await;
    let respond = json!({ "subscription": "s", "reads": true, "wait": "60s" });
    let settings = json!({ "respond": respond, "hosts": ["notes.localhost"], "cors": { "origins": [elsewhere] } });
    api.call("PATCH", "/topics/t", settings).await.json(200);
    let origins = Vec::from_iter(
        nodes.iter().map(|it| format!("http://notes.localhost:{}", it.api.0.port())),
    );
    assert_eq!(use_application(&browser, &origins[1]).await, direct);

    // A page of a listed origin may write, and one of another origin may not.
    assert_eq!(
        fetch(&browser, "POST", &format!("{}/notes", origins[2]), r#"{"text": "no"}"#).await,
        "blocked"
    );
    browser.call("/url", json!({ "url": elsewhere })).await.unwrap();
    let created =
        fetch(&browser, "POST", &format!("{}/notes", origins[2]), r#"{"text": "egg"}"#).await;
    assert_eq!((&created[0], &created[1]), (&json!(201), &json!("/notes/4")));

    application.kill().await.unwrap();
    assert_eq!(fetch(&browser, "GET", &format!("{}/notes", origins[0]), "").await[0], 502);
    let mut links = Vec::new();
    for (origin, (method, path, text)) in origins.iter().zip([
        ("POST", "/notes", "rice"),
        ("PUT", "/notes/5", "brown rice"),
        ("POST", "/notes", ""),
    ]) {
        let accepted = fetch(
            &browser,
            method,
            &format!("{origin}{path}"),
            &json!({ "text": text }).to_string(),
        )
        .await;
        assert_eq!(accepted[0], 202);
        links.push(format!("{}{}", origins[1], accepted[1].as_str().unwrap()));
    }
    assert_eq!(fetch(&browser, "GET", &links[0], "").await[0], 202);
    let _application = start_application(port, &database).await;
    for (link, status) in links.iter().zip([201, 200, 422]) {
        assert_eq!(fetch(&browser, "GET", &format!("{link}?wait=25s"), "").await[0], status);
    }
    let notes = fetch(&browser, "GET", &format!("{}/notes", origins[2]), "").await;
    assert_eq!(notes[2], r#"["oat milk", "jam", "egg", "brown rice"]"#);
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_subscribers_page_cannot_reach_the_consoles_session() {
    let (_node, api) = start_node().await;
    let page = "<p>page</p><script>document.write('ran'); fetch('/api/v1/topics/t', {method: 'DELETE'})</script>";
    let headers = "Content-Type: application/json\r\nContent-Type: text/html\r\nContent-Security-Policy: script-src 'unsafe-inline'\r\n\
        Set-Cookie: nightdesk_session=other; Path=/\r\nClear-Site-Data: \"cookies\", \"storage\"";
    let mut subscriber = Port::closed().open(move |_| {
        Some(format!("200 OK\r\n{headers}\r\nContent-Length: {}\r\n\r\n{page}", page.len()))
    });
    api.subscribe(subscriber.url(), json!({})).await;
    api.call(
        "PATCH",
        "/topics/t",
        json!({ "respond": { "subscription": "s", "reads": true, "wait": "0s" } }),
    )
    .await
    .json(200);
    let link = api.send("POST /in/t", &[], "").await.header("location").unwrap().to_owned();
    subscriber.next().await;
    api.create(
        "/users",
        json!({ "name": "night", "role": "admin", "password": "a long password" }),
    )
    .await;
    let browser = Browser::new().await;
    browser.open(api, "/").await;
    browser.fill(&[("user", "night"), ("password", "a long password")]).await;
    browser.wait_for_text("Log out").await;
    for path in ["/in/t/page", &format!("{link}?wait=25s")] {
        browser.call("/url", json!({ "url": format!("http://{}{path}", api.0) })).await.unwrap();
        assert_eq!(
            browser.evaluate("[origin, document.body.innerText]").await,
            json!(["null", "page"]),
            "{path}"
        );
    }
    assert_eq!(subscriber.next().await.header("cookie"), None);
    browser.open(api, "/").await;
    assert_eq!(fetch(&browser, "GET", "/api/v1/topics/t", "").await[0], 200);
}
