//! Drives headless Chromium through `chromedriver` (the WebDriver protocol), for the tests of the
//! web console. Dropping a `Browser` kills the driver's process group, which includes Chromium.

use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::{Api, exchange, wait_until, with_timeout};

pub struct Browser {
    driver: Child,
    address: SocketAddr,
    /// `/{session id}`, or empty until the WebDriver session exists.
    session: String,
    _profile: tempfile::TempDir,
}

impl Browser {
    pub async fn new() -> Self {
        let mut driver = Command::new("chromedriver")
            .arg("--port=0")
            .process_group(0)
            .stdout(Stdio::piped())
            .spawn()
            .expect("chromedriver");
        let mut lines = BufReader::new(driver.stdout.take().unwrap()).lines();
        let port = loop {
            if let Some((_, port)) = with_timeout(lines.next_line())
                .await
                .unwrap()
                .unwrap()
                .split_once("successfully on port ")
            {
                break port.trim_end_matches('.').parse().unwrap();
            }
        };
        let profile = tempfile::tempdir().unwrap();
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync --blink-settings=primaryHoverType=2,availableHoverTypes=2 --window-size=1280,860";
        let mut flags = Vec::from_iter(flags.split(' ').map(String::from));
        flags.push(format!("--user-data-dir={}", profile.path().display()));
        flags
            .extend((profile.path().metadata().unwrap().uid() == 0).then(|| "--no-sandbox".into()));
        let mut browser = Browser {
            driver,
            address: ([127, 0, 0, 1], port).into(),
            session: String::new(),
            _profile: profile,
        };
        let options = json!({ "acceptInsecureCerts": true, "goog:chromeOptions": { "args": flags }, "goog:loggingPrefs": { "browser": "SEVERE" } });
        let created =
            browser.call("", json!({ "capabilities": { "alwaysMatch": options } })).await.unwrap();
        browser.session = format!("/{}", created["sessionId"].as_str().unwrap());
        browser
    }

    /// Posts a WebDriver command. Returns the response's `value`, as an error unless the status is
    /// 200.
    pub async fn call(&self, path: &str, body: Value) -> Result<Value, Value> {
        let body = body.to_string();
        let request = format!(
            "POST /session{}{path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n{body}",
            self.session,
            body.len()
        );
        let answer = exchange(self.address, request.as_bytes()).await;
        let value = answer.json(answer.status())["value"].take();
        if answer.status() == 200 { Ok(value) } else { Err(value) }
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        self.call("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
            .await
            .unwrap()
    }

    /// Performs a WebDriver `action` on the element at `xpath`, retrying until that succeeds.
    async fn act_on_element(&self, xpath: String, action: &str, body: Value) {
        let try_action = async || {
            let found =
                self.call("/element", json!({ "using": "xpath", "value": xpath })).await.ok()?;
            self.call(
                &format!("/element/{}/{action}", found.as_object()?.values().next()?.as_str()?),
                body.clone(),
            )
            .await
            .ok()
        };
        println!("{action} at {xpath}");
        wait_until(async || try_action().await.is_some()).await;
    }

    /// Clicks the link or button that has exactly this text.
    pub async fn click(&self, text: &str) {
        self.act_on_element(format!("(//a|//button|//summary)[.='{text}']"), "click", json!({}))
            .await;
    }

    /// Opens the console at `route`, which starts with a slash.
    pub async fn open(&self, api: Api, route: &str) {
        self.call("/url", json!({ "url": format!("http://{}/#{route}", api.0) })).await.unwrap();
    }

    /// Starts a browser, and logs in with `token` on the way to `route`.
    pub async fn logged_in(api: Api, token: &str, route: &str) -> Self {
        let browser = Browser::new().await;
        browser.open(api, route).await;
        browser.click("Use a token").await;
        browser.fill(&[("token", token)]).await;
        browser.wait_for_text("Log out").await;
        browser
    }

    /// Moves the mouse to the link or button that has exactly this text, and clicks `clicks` times in quick succession.
    pub async fn point_at(&self, text: &str, clicks: usize) {
        let query = json!({ "using": "xpath", "value": format!("(//a|//button)[.='{text}']") });
        // The page may replace the element between the two calls.
        let try_pointing = async || {
            let element = self.call("/element", query.clone()).await?;
            let mut actions =
                vec![json!({ "type": "pointerMove", "origin": element, "x": 0, "y": 0 })];
            for _ in 0..clicks {
                actions.extend(
                    ["pointerDown", "pointerUp"].map(|it| json!({ "type": it, "button": 0 })),
                );
            }
            let mouse = json!({ "type": "pointer", "id": "mouse", "actions": actions });
            self.call("/actions", json!({ "actions": [mouse] })).await
        };
        wait_until(async || try_pointing().await.is_ok()).await;
    }

    /// Replaces the text of the field with this name.
    pub async fn set(&self, name: &str, text: &str) {
        let xpath = format!("//*[@name='{name}']");
        self.act_on_element(xpath.clone(), "clear", json!({})).await;
        self.act_on_element(xpath, "value", json!({ "text": text })).await;
    }

    pub async fn value_of(&self, name: &str) -> Value {
        self.evaluate(&format!("document.getElementsByName('{name}')[0]?.value")).await
    }

    /// The text of each element that matches a CSS selector.
    pub async fn texts(&self, selector: &str) -> Value {
        self.evaluate(&format!(
            "[...document.querySelectorAll({})].map(it => it.innerText ?? it.textContent)",
            json!(selector)
        ))
        .await
    }

    pub async fn wait_for_texts(&self, selector: &str, texts: Value) {
        println!("waiting to see {texts} at {selector}");
        wait_until(async || self.texts(selector).await == texts).await;
    }

    /// Types each text into the field with that name, and presses Enter in the last field.
    pub async fn fill(&self, fields: &[(&str, &str)]) {
        for (index, (name, text)) in fields.iter().enumerate() {
            let enter = if index + 1 == fields.len() { "\u{e007}" } else { "" };
            self.act_on_element(
                format!("//*[@name='{name}']"),
                "value",
                json!({ "text": format!("{text}{enter}") }),
            )
            .await;
        }
    }

    pub async fn wait_for_text(&self, text: &str) {
        println!("waiting to see {text}");
        wait_until(async || {
            self.evaluate("document.body.innerText").await.as_str().unwrap().contains(text)
        })
        .await;
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let kill = format!("kill -KILL -{}", self.driver.id().unwrap());
        let _ = std::process::Command::new("sh").args(["-c", &kill]).status();
    }
}
