//! Tests that erased and deleted data leaves reads, disks and backups, and tests export, import and the paused restore.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::*;

fn contains(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|it| it == text.as_bytes())
}

/// The files under `folder` that contain `text`. One that a running node removes meanwhile contains nothing.
fn grep(folder: &Path, text: &str) -> Vec<String> {
    let output =
        std::process::Command::new("grep").args(["-rlsF", text]).arg(folder).output().unwrap();
    String::from_utf8(output.stdout).unwrap().lines().map(String::from).collect()
}

async fn body(api: Api, offset: u64) -> Message {
    api.call("GET", &format!("/topics/t/events/{offset}/body"), Value::Null).await
}

#[tokio::test]
async fn erased_data_leaves_every_disk_and_backup_also_of_a_node_that_was_down_or_is_repaired() {
    let folder = tempfile::tempdir().unwrap();
    let mut nodes = start_three_nodes(folder.path()).await;
    let api = nodes[0].api;
    let echo = Port::closed().open(|it| {
        Some(format!("200 OK\r\nContent-Length: {}\r\n\r\n{}", it.text().len(), it.text()))
    });
    api.subscribe(echo.url(), json!({})).await;
    api.create("/topics", json!({ "name": "gone", "accept": { "kind": "open" } })).await;
    api.send("POST /in/t", &[], "neighbour-before").await.json(202);
    api.send("POST /in/t/private-path?private-query", &["X-Note: private-header"], "private-body")
        .await
        .json(202);
    api.send("POST /in/t", &[], "neighbour-after").await.json(202);
    api.send("POST /in/gone", &[], "private-deleted").await.json(202);
    api.wait_for_field("/topics/t/subscriptions/s", "delivered", 3).await;
    // The event is then in a sealed chunk, and the answer to its second delivery in the open one.
    api.call("POST", "/compactions", Value::Null).await.json(200);
    api.call("POST", "/topics/t/subscriptions/s/replay", json!({ "from": 1, "to": 1 }))
        .await
        .json(200);
    api.wait_for_field("/topics/t/subscriptions/s", "delivered", 4).await;
    assert_eq!(body(nodes[2].api, 1).await.text(), "private-body");
    nodes.pop().unwrap().signal_and_wait("KILL").await;

    assert_eq!(api.command("event erase t 1", "").await, (0, String::new()));
    assert_eq!(api.call("DELETE", "/topics/gone", Value::Null).await.status(), 204);
    assert_eq!(body(nodes[1].api, 1).await.status(), 410);
    let page = api.get("/topics/t/events?consistency=strong").await;
    assert_eq!(column(&page["events"], "erased"), json!([null, true, null]));
    assert!(!page.to_string().contains("private") && page["events"][1]["body_base64"] == "");
    assert!(!api.get("/topics/t/events/1/deliveries").await.to_string().contains("private"));
    assert_eq!(api.get("/topics/t/events?contains=private").await["events"], json!([]));
    let backup = api.backup().await;
    assert!(!contains(&backup, "private-") && contains(&backup, "neighbour-after"));

    let (code, output) = nodes[1].api.command("compact", "").await;
    assert_eq!(code, 0, "{output}");
    let holders = |name| grep(&folder.path().join(name), "private-");
    assert_eq!([holders("a"), holders("b")].concat(), [""; 0]);
    assert_ne!(holders("c"), [""; 0]);

    // `b` must repair the chunk, while `c` still has the old copy to offer.
    nodes.pop().unwrap().signal_and_wait("TERM").await;
    for file in grep(&folder.path().join("b"), "neighbour-before") {
        let mut bytes = std::fs::read(&file).unwrap();
        let at = bytes.windows(9).position(|it| it == b"neighbour").unwrap();
        bytes[at] ^= 1;
        std::fs::write(file, bytes).unwrap();
    }
    for name in ["c", "b"] {
        nodes.push(Process::serve(folder.path(), &["--data", name]).await);
    }
    for node in &nodes {
        wait_until(async || body(node.api, 0).await.text() == "neighbour-before").await;
        assert_eq!(
            (body(node.api, 1).await.status(), body(node.api, 2).await.text()),
            (410, "neighbour-after".into())
        );
    }
    wait_until(async || !grep(&folder.path().join("b"), "neighbour-before").is_empty()).await;
    wait_until(async || grep(folder.path(), "private-").is_empty()).await;

    std::fs::write(folder.path().join("backup"), backup).unwrap();
    assert_eq!(
        run(&mut nightdesk(folder.path(), &["restore", "backup", "--data", "drill", "--paused"]))
            .await
            .0,
        0
    );
    let drill = Process::serve(folder.path(), &["--data", "drill"]).await;
    assert_eq!(drill.api.get("/topics/t/subscriptions/s").await["state"], "paused");
    assert_eq!(
        (body(drill.api, 1).await.status(), body(drill.api, 2).await.text()),
        (410, "neighbour-after".into())
    );
    for node in nodes {
        node.signal_and_wait("TERM").await;
    }
    for name in ["a", "b", "c"] {
        assert_eq!(
            run(&mut nightdesk(folder.path(), &["check", "--data", name])).await,
            (0, "Nothing is damaged.\n".into())
        );
    }
}

#[tokio::test]
async fn an_erased_event_is_not_delivered_and_no_longer_blocks_its_key() {
    let (_node, api) = start_node().await;
    let subscriber =
        Port::closed().open(|it| Some(if it.text() == "bad" { "500" } else { "200" }.into()));
    api.subscribe(subscriber.url(), json!({ "retry": { "waits": ["1h"] } })).await;
    for body in ["bad", "good"] {
        api.send("PUT /in/t/key", &[], body).await.json(202);
    }
    api.wait_for_field("/topics/t/subscriptions/s", "retrying", 1).await;
    assert_eq!(api.call("DELETE", "/topics/t/events/0", Value::Null).await.status(), 204);
    api.wait_for_field("/topics/t/subscriptions/s", "backlog", 0).await;
    assert_eq!(api.get("/topics/t/subscriptions/s").await["delivered"], 1);
}

#[tokio::test]
async fn a_node_that_pauses_delivery_calls_no_subscriber_until_it_is_started_without_that() {
    let folder = tempfile::tempdir().unwrap();
    let mut subscriber = Port::closed().open_healthy();
    let node = Process::serve(folder.path(), &["--pause-delivery"]).await;
    node.api.create("/topics", json!({ "name": "t", "accept": { "kind": "open" } })).await;
    node.api.subscribe(subscriber.url(), json!({})).await;
    node.api.send("POST /in/t", &[], "held").await.json(202);
    assert_eq!(node.api.get("/topics/t/subscriptions/s").await["state"], "paused");
    node.signal_and_wait("TERM").await;
    assert_eq!(subscriber.connections(), 0);
    let _node = Process::serve(folder.path(), &[]).await;
    assert_eq!(subscriber.next().await.text(), "held");
}

#[tokio::test]
async fn exported_events_are_imported_unchanged_and_once_and_a_bad_line_is_named() {
    let (_node, api) = start_node().await;
    api.create("/topics", json!({ "name": "copy" })).await;
    api.send("PUT /in/t/a%20b?c=d", &["X-Name: Zoë", "Authorization: Basic abc"], [0, 255, 10])
        .await
        .json(202);
    for n in 1..=600 {
        api.send("POST /in/t", &[], n.to_string()).await.json(202);
    }
    api.call("DELETE", "/topics/t/events/1", Value::Null).await;
    let (_, masked) = api.command("event export t --since 2020-01-01", "").await;
    assert!(masked.lines().count() == 600 && !masked.contains("Basic abc"));
    assert_eq!(api.command("event export t --until 2020-01-01", "").await, (0, String::new()));
    let (_, lines) = api.command("event export t --with-credentials", "").await;
    let saved_by_an_editor = format!("\u{feff}{}\r\n", lines.replace('\n', "\r\n"));
    assert_eq!(
        api.command("event import copy", &saved_by_an_editor).await,
        (0, "imported    600\nduplicates  0\n".into())
    );
    assert_eq!(
        api.command("event import copy", &lines).await.1,
        "imported    0\nduplicates  600\n"
    );
    let (_, copies) = api.command("event export copy --with-credentials", "").await;
    let requests = |lines: &str| {
        let events = lines.lines().map(|it| serde_json::from_str::<Value>(it).unwrap());
        Vec::from_iter(events.map(|it| {
            ["method", "path", "query", "headers", "body_base64"].map(|key| it[key].clone())
        }))
    };
    assert_eq!(requests(&copies), requests(&lines));
    for (input, words) in [
        ("\n{\"method\":\"POST\"}\n{", "line 3: it is not JSON"),
        ("\n{\"method\":\"POST\",\"path\":\"x\"}", "line 2: path"),
    ] {
        let (code, output) = api.command("event import copy", input).await;
        assert!(code == 2 && output.contains(words), "{output}");
    }
}

#[tokio::test]
async fn a_compaction_removes_expired_events_beside_an_erased_one_and_fails_if_an_index_is_damaged()
{
    let folder = tempfile::tempdir().unwrap();
    let node = Process::serve(folder.path(), &[]).await;
    let api = node.api;
    let compact = async |api: Api| api.call("POST", "/compactions", Value::Null).await.json(200);
    api.create("/topics", json!({ "name": "t", "accept": "open" })).await;
    for body in ["private-expired", "private-erased"] {
        api.send("POST /in/t", &[], body).await.json(202);
    }
    api.call("DELETE", "/topics/t/events/1", Value::Null).await;
    let expiring = async |retention| {
        api.call("PATCH", "/topics/t?dry_run=true", json!({ "retention": retention }))
            .await
            .json(200)["expiring"]
            .take()
    };
    wait_until(async || expiring("5s").await == 2).await;
    api.send("POST /in/t", &[], "kept").await.json(202);
    compact(api).await;
    api.call("PATCH", "/topics/t", json!({ "retention": "5s" })).await.json(200);
    wait_until(async || api.get("/topics/t").await["first"].as_u64() >= Some(2)).await;
    compact(api).await;
    assert_eq!(grep(folder.path(), "private-"), [""; 0]);

    api.create("/topics", json!({ "name": "gone", "accept": "open" })).await;
    api.send("POST /in/gone", &[], "private-deleted").await.json(202);
    compact(api).await;
    node.signal_and_wait("TERM").await;
    let index = Path::new(&grep(folder.path(), "private-deleted")[0]).with_extension("index");
    let mut bytes = std::fs::read(&index).unwrap();
    bytes[10] ^= 1;
    std::fs::write(index, bytes).unwrap();
    let node = Process::serve(folder.path(), &[]).await;
    assert_eq!(node.api.call("DELETE", "/topics/gone", Value::Null).await.status(), 204);
    // The chunk also holds events of the audit topic, so it is not removed.
    assert!(
        node.api
            .call("POST", "/compactions", Value::Null)
            .await
            .json(500)
            .to_string()
            .contains("damage")
    );
}
