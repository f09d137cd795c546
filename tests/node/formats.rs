//! Tests that data written by an earlier release still opens. The fixtures in `tests/format-1` were
//! written in data format 1. Never regenerate them, since the tests would then prove nothing.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::*;

/// Starts one node on a copy of the fixture's data folder, and a second on its restored backup.
async fn open(fixture: &Path) -> (tempfile::TempDir, Process, Process) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir_all(folder.path().join("data/group-0")).unwrap();
    for (path, bytes) in read_files(&fixture.join("data")) {
        std::fs::write(folder.path().join(path.strip_prefix(fixture).unwrap()), bytes).unwrap();
    }
    let backup = fixture.join("backup");
    for command in [
        &["check", "--data", "data"][..],
        &["restore", backup.to_str().unwrap(), "--data", "restored"],
    ] {
        assert_eq!(run(&mut nightdesk(folder.path(), command)).await.0, 0);
    }
    let node = Process::serve(folder.path(), &["--data", "data"]).await;
    let restored = Process::serve(folder.path(), &["--data", "restored"]).await;
    (folder, node, restored)
}

/// The release that wrote this folder and this backup could not start from either of them.
#[tokio::test]
async fn a_folder_and_a_backup_of_format_1_open_with_a_filter_that_is_too_deep() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format-1/deep-filter");
    let (folder, node, restored) = open(&fixture).await;
    for (api, depth, data) in [(node.api, 122, "data"), (restored.api, 119, "restored")] {
        for n in 0..3 {
            let body = api.call("GET", &format!("/topics/t/events/{n}/body"), Value::Null).await;
            assert_eq!(body.text(), format!("event {n}"));
        }
        assert_eq!(
            api.get("/topics/t/subscriptions/s").await["filter"]["json"]["/a"][0],
            nested_arrays(depth)
        );
        assert_eq!(api.get("/cluster").await["format_level"], 2);
        let format = folder.path().join(data).join("format");
        wait_until(async || std::fs::read(&format).unwrap() == b"2\n").await;
        assert!(api.backup().await.starts_with(b"NDBAK002"));
    }
    assert_eq!(node.signal_and_wait("TERM").await, Some(0));
    assert_eq!(
        Process::serve(folder.path(), &["--data", "data"]).await.api.stored_count().await,
        3
    );
}

/// The folder has a compacted chunk, a complete sealed chunk and an open chunk. The process that
/// wrote it was killed. `answers.json` has the API responses that it gave.
#[tokio::test]
async fn a_folder_of_format_1_opens_with_all_of_its_data() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format-1");
    let (_folder, node, restored) = open(&fixture).await;
    let answers: Value =
        serde_json::from_slice(&std::fs::read(fixture.join("answers.json")).unwrap()).unwrap();
    for (path, expected) in answers.as_object().unwrap() {
        assert_contains(&node.api.get(path).await, expected, path);
    }
    for (api, events) in [(node.api, 9), (restored.api, 6)] {
        assert_eq!(api.stored_count().await, events);
        api.log_in(json!({ "user": "shop", "password": "shopshop" })).await.json(201);
        for n in 0..events {
            let again = api
                .send(
                    &format!("PUT /in/t/{n}?q"),
                    &[&format!("Idempotency-Key: {n}")],
                    format!("event {n}"),
                )
                .await
                .json(202);
            assert_eq!((&again["offset"], &again["duplicate"]), (&json!(n), &json!(true)));
        }
    }
}

/// The subscription is paused. Of the events 0 to 19, those at `/dead` are dead letters, and those at
/// `/retry` wait for a retry. The events 20 to 59 are PUTs to one path, whose first has failed.
#[tokio::test]
async fn retries_blocked_keys_and_dead_letters_of_format_1_are_delivered() {
    const SUBSCRIPTION: &str = "/topics/t/subscriptions/s";
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format-1/delivery");
    let (_folder, node, restored) = open(&fixture).await;
    for api in [node.api, restored.api] {
        let counts = json!({ "state": "paused", "delivered": 10, "dead": 5, "backlog": 45 });
        assert_contains(&api.get(SUBSCRIPTION).await, &counts, SUBSCRIPTION);
        let again = api.send("POST /in/t/dead", &["Idempotency-Key: 0"], "0").await.json(202);
        assert_eq!(again["duplicate"], true);

        let mut subscriber = Port::closed().open_healthy();
        api.call("PATCH", SUBSCRIPTION, json!({ "url": subscriber.url() })).await.json(200);
        for (action, body) in [("replay", json!({ "dead_letters": true })), ("resume", Value::Null)]
        {
            api.call("POST", &format!("{SUBSCRIPTION}/{action}"), body).await.json(200);
        }
        let mut received = Vec::<u64>::new();
        for _ in 0..50 {
            received.push(subscriber.next().await.text().parse().unwrap());
        }
        let (puts, mut posts): (Vec<_>, Vec<_>) = received.into_iter().partition(|it| *it >= 20);
        posts.sort_unstable();
        assert_eq!((posts, puts), ((0..20).step_by(2).collect(), (20..60).collect()));
        api.wait_for_field(SUBSCRIPTION, "backlog", 0).await;
    }
}

/// Asserts that `actual` equals `expected`, except that its objects may have more fields, which
/// later releases may add.
fn assert_contains(actual: &Value, expected: &Value, path: &str) {
    match expected {
        Value::Object(fields) => fields
            .iter()
            .for_each(|(name, it)| assert_contains(&actual[name], it, &format!("{path}.{name}"))),
        Value::Array(all) if actual.as_array().map(Vec::len) == Some(all.len()) => {
            all.iter().enumerate().for_each(|(index, it)| assert_contains(&actual[index], it, path))
        }
        _ => assert_eq!(actual, expected, "{path}"),
    }
}
