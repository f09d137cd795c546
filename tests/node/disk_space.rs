//! Tests of a node whose writes really fail: on a full file system, and under a limit on file size.
//! The node must refuse events with 507, keep serving what it has, and recover once it can write.

use std::path::Path;

use serde_json::json;
use tokio::process::Command;

use crate::support::*;

/// Sends 100 kB events until one gets 507, and returns how many were accepted.
async fn send_until_full(api: Api) -> u64 {
    for accepted in 0.. {
        match api.send("POST /in/t", &[], [7; 100_000]).await {
            refusal if refusal.status() == 507 && refusal.header("retry-after").is_some() => {
                return accepted;
            }
            answer => _ = answer.json(202),
        }
    }
    unreachable!()
}

async fn wait_until_events_are_accepted(api: Api) {
    wait_until(async || api.send("POST /in/t", &[], "x").await.status() == 202).await;
}

#[tokio::test]
#[ignore = "needs Linux's unshare, to mount a small file system"]
async fn senders_get_507_while_reads_delivery_and_retention_go_on() {
    let folder = tempfile::tempdir().unwrap();
    let port = Port::closed();
    let mut command = Command::new("unshare");
    let script = r#"mount -t tmpfs -o size=24m none "$1" && exec "$0" serve --data "$1/data" --listen 127.0.0.1:0 --log error"#;
    command
        .args(["--map-root-user", "--mount", "sh", "-c", script])
        .arg(nightdesk(folder.path(), &[]).as_std().get_program())
        .arg(folder.path());
    let node = Process::start(command.env("NIGHTDESK_ADMIN_TOKEN", TOKEN).kill_on_drop(true)).await;
    let api = node.api;
    api.create("/topics", json!({ "name": "t", "accept": { "kind": "open" } })).await;
    api.subscribe(port.url(), json!({ "order": { "kind": "strict" } })).await;
    let accepted = send_until_full(api).await;
    assert!(accepted > 150 && api.stored_count().await == accepted, "{accepted}");

    // Use up the remaining space, as another program might. The path reaches into the node's mount
    // namespace.
    let filler = format!("/proc/{}/root{}/hog", node.id(), folder.path().display());
    std::fs::write(&filler, vec![1; 8 << 20]).unwrap_err();
    let _subscriber = port.open_healthy();
    api.wait_for_field("/topics/t/subscriptions/s", "delivered", accepted).await;
    assert_eq!(api.call("GET", "/topics/t/events/0/body", json!(null)).await.body, [7; 100_000]);
    assert_eq!(
        (send_until_full(api).await, api.send("GET /readyz", &[], "").await.status()),
        (0, 503)
    );

    api.call("PATCH", "/topics/t", json!({ "retention": "1s" })).await.json(200);
    wait_until_events_are_accepted(api).await;
    assert!(Path::new(&filler).exists());
    assert_eq!(node.signal_and_wait("TERM").await, Some(0));
}

#[tokio::test]
#[ignore = "needs Linux's prlimit"]
async fn a_write_over_the_file_size_limit_completes_once_the_limit_is_lifted() {
    let folder = tempfile::tempdir().unwrap();
    let node = Process::serve(folder.path(), &[]).await;
    let api = node.api;
    let set_file_size_limit = async |bytes| {
        run(Command::new("prlimit")
            .args([format!("--pid={}", node.id()), format!("--fsize={bytes}:")]))
        .await
        .0
    };
    api.create("/topics", json!({ "name": "t", "accept": { "kind": "open" } })).await;
    api.send("POST /in/t", &[], "first").await.json(202);
    assert_eq!(set_file_size_limit("50000").await, 0);
    let pending = tokio::spawn(api.send("POST /in/t", &[], [7; 100_000]));
    wait_until(async || api.send("GET /readyz", &[], "").await.status() == 503).await;
    assert_eq!((send_until_full(api).await, api.stored_count().await), (0, 1));
    assert_eq!(set_file_size_limit("unlimited").await, 0);
    assert!([202, 504].contains(&pending.await.unwrap().status()));
    wait_until_events_are_accepted(api).await;
    node.signal_and_wait("KILL").await;
    let node = Process::serve(folder.path(), &[]).await;
    assert_eq!(
        node.api.call("GET", "/topics/t/events/1/body", json!(null)).await.body,
        [7; 100_000]
    );
}
