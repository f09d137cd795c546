//! Chromium, by WebDriver.

use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::{exchange, soon, until};

pub struct Browser {
    driver: Child,
    address: SocketAddr,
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
            if let Some((_, port)) =
                soon(lines.next_line()).await.unwrap().unwrap().split_once("successfully on port ")
            {
                break port.trim_end_matches('.').parse().unwrap();
            }
        };
        let profile = tempfile::tempdir().unwrap();
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync --window-size=1280,860";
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
        let options = json!({ "goog:chromeOptions": { "args": flags }, "goog:loggingPrefs": { "browser": "SEVERE" } });
        let made =
            browser.call("", json!({ "capabilities": { "alwaysMatch": options } })).await.unwrap();
        browser.session = format!("/{}", made["sessionId"].as_str().unwrap());
        browser
    }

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

    /// Once there is such an element, and it can be used.
    async fn with(&self, xpath: String, action: &str, body: Value) {
        let done = async || {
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
        until(async || done().await.is_some()).await;
    }

    pub async fn click(&self, text: &str) {
        self.with(format!("(//a|//button)[.='{text}']"), "click", json!({})).await;
    }

    /// By keyboard, with Enter after the last.
    pub async fn fill(&self, fields: &[(&str, &str)]) {
        for (at, (name, text)) in fields.iter().enumerate() {
            let enter = if at + 1 == fields.len() { "\u{e007}" } else { "" };
            self.with(
                format!("//*[@name='{name}']"),
                "value",
                json!({ "text": format!("{text}{enter}") }),
            )
            .await;
        }
    }

    pub async fn sees(&self, text: &str) {
        println!("waiting to see {text}");
        until(async || {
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
