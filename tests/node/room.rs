//! A disk that is really full.

use std::path::Path;

use serde_json::json;
use tokio::process::Command;

use crate::support::*;

/// Gives how many were taken before the first 507.
async fn fill(api: Api) -> u64 {
    for taken in 0.. {
        match api.send("POST /in/t", &[], [7; 100_000]).await {
            refusal if refusal.status() == 507 && refusal.header("retry-after").is_some() => {
                return taken;
            }
            answer => _ = answer.json(202),
        }
    }
    unreachable!()
}

async fn takes_events_again(api: Api) {
    until(async || api.send("POST /in/t", &[], "x").await.status() == 202).await;
}

#[tokio::test]
#[ignore = "needs Linux's unshare, to mount a small file system"]
async fn senders_get_507_while_reads_delivery_and_retention_go_on() {
    let (folder, port, mut command) =
        (tempfile::tempdir().unwrap(), Port::closed(), Command::new("unshare"));
    let script = r#"mount -t tmpfs -o size=24m none "$1" && exec "$0" serve --data "$1/data" --listen 127.0.0.1:0 --log error"#;
    command
        .args(["--map-root-user", "--mount", "sh", "-c", script])
        .arg(nightdesk(folder.path(), &[]).as_std().get_program())
        .arg(folder.path());
    let node = Process::start(command.env("NIGHTDESK_ADMIN_TOKEN", TOKEN).kill_on_drop(true)).await;
    let api = node.api;
    api.create("/topics", json!({ "name": "t", "accept": { "kind": "open" } })).await;
    api.subscribe(port.url(), json!({ "order": { "kind": "strict" } })).await;
    let taken = fill(api).await;
    assert!(taken > 150 && api.stored().await == taken, "{taken}");

    // Another program takes what is left.
    let hog = format!("/proc/{}/root{}/hog", node.id(), folder.path().display());
    std::fs::write(&hog, vec![1; 8 << 20]).unwrap_err();
    let _subscriber = port.open_healthy();
    api.until("/topics/t/subscriptions/s", "delivered", taken).await;
    assert_eq!(api.call("GET", "/topics/t/events/0/body", json!(null)).await.body, [7; 100_000]);
    assert_eq!((fill(api).await, api.send("GET /readyz", &[], "").await.status()), (0, 503));

    api.call("PATCH", "/topics/t", json!({ "retention": "1s" })).await.json(200);
    takes_events_again(api).await;
    assert!(Path::new(&hog).exists());
    assert_eq!(node.end("TERM").await, Some(0));
}

#[tokio::test]
#[ignore = "needs Linux's prlimit"]
async fn a_write_that_is_over_a_limit_on_size_is_made_once_that_is_lifted() {
    let folder = tempfile::tempdir().unwrap();
    let node = Process::serve(folder.path(), &[]).await;
    let (api, limit) = (node.api, async |bytes| {
        run(Command::new("prlimit")
            .args([format!("--pid={}", node.id()), format!("--fsize={bytes}:")]))
        .await
        .0
    });
    api.create("/topics", json!({ "name": "t", "accept": { "kind": "open" } })).await;
    api.send("POST /in/t", &[], "first").await.json(202);
    assert_eq!(limit("50000").await, 0);
    let held = tokio::spawn(api.send("POST /in/t", &[], [7; 100_000]));
    until(async || api.send("GET /readyz", &[], "").await.status() == 503).await;
    assert_eq!((fill(api).await, api.stored().await), (0, 1));
    assert_eq!(limit("unlimited").await, 0);
    assert!([202, 504].contains(&held.await.unwrap().status()));
    takes_events_again(api).await;
    node.end("KILL").await;
    let node = Process::serve(folder.path(), &[]).await;
    assert_eq!(
        node.api.call("GET", "/topics/t/events/1/body", json!(null)).await.body,
        [7; 100_000]
    );
}
