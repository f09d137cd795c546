//! Tests of the commands `backup`, `restore`, `check` and `cluster recover`, on real data folders.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::*;

/// Runs `nightdesk {line}` in `folder`, as the admin of the node `api`. Returns the exit code and
/// the output.
async fn run_command(folder: &Path, line: &str, api: Api) -> (i32, String) {
    let mut command = nightdesk(folder, &Vec::from_iter(line.split(' ')));
    let finished = with_timeout(
        command
            .env("NIGHTDESK_URL", format!("http://{}", api.0))
            .env("NIGHTDESK_TOKEN", TOKEN)
            .output(),
    )
    .await
    .unwrap();
    (
        finished.status.code().unwrap(),
        String::from_utf8_lossy(&[finished.stdout, finished.stderr].concat()).into(),
    )
}

#[tokio::test]
async fn a_backup_under_load_has_all_that_was_acknowledged_before_it() {
    let folder = tempfile::tempdir().unwrap();
    let port = Port::closed();
    let dir = folder.path();
    let url = port.url();
    let path = "/topics/default/subscriptions/default";
    let mut subscriber =
        port.open(|request| Some(if request.body == b"early" { "200" } else { "503" }.into()));
    let node = Process::serve(dir, &["--forward-to", &url]).await;
    let api = node.api;
    api.send("POST /in/default", &["Idempotency-Key: k"], "early").await.json(202);
    subscriber.next().await;
    api.wait_for_field(path, "delivered", 1).await;
    let load = tokio::spawn(async move {
        for _ in 0..10_000 {
            api.send("POST /in/default", &[], "load").await.json(202);
        }
    });
    wait_until(async || api.get("/topics/default").await["next"].as_u64() > Some(50)).await;
    let before = api.get("/topics/default/events?limit=50").await;
    assert_eq!(run_command(dir, "backup all.bak", api).await.0, 0);
    load.abort();
    assert_eq!(run_command(dir, "check", api).await.0, 1, "the folder is in use");
    node.signal_and_wait("KILL").await;

    let whole = std::fs::read(dir.join("all.bak")).unwrap();
    let mut altered = whole.clone();
    altered[whole.len() / 2] ^= 1;
    for (bytes, reason) in [
        (&whole[..whole.len() - 1], "cut short"),
        (&altered, "altered"),
        (b"hello, world", "not a backup"),
    ] {
        std::fs::write(dir.join("bad.bak"), bytes).unwrap();
        let (code, output) = run_command(dir, "restore bad.bak --data new", api).await;
        assert!(code == 2 && output.contains(reason) && !dir.join("new").exists(), "{output}");
    }
    assert_eq!(run_command(dir, "restore all.bak", api).await.0, 1, "the folder is not empty");
    assert_eq!(run_command(dir, "restore all.bak --data new", api).await.0, 0);
    assert_eq!(
        run_command(dir, "check --data new", api).await,
        (0, "Nothing is damaged.\n".into())
    );

    let restored = Process::serve(dir, &["--data", "new"]).await;
    assert_eq!(restored.api.get("/topics/default/events?limit=50").await, before);
    assert_eq!(restored.api.get(path).await["delivered"], 1);
    assert_eq!(
        restored.api.send("POST /in/default", &["Idempotency-Key: k"], "early").await.json(202)["duplicate"],
        true
    );
}

#[tokio::test]
async fn a_single_node_with_a_damaged_log_names_the_recovery_command_and_that_command_works() {
    let folder = tempfile::tempdir().unwrap();
    let node = Process::serve(folder.path(), &[]).await;
    let dir = folder.path();
    let api = node.api;
    api.create("/topics", json!({ "name": "t", "accept": { "kind": "open" } })).await;
    for body in ["first", "second", "third"] {
        api.send("POST /in/t", &[], body).await.json(202);
    }
    node.signal_and_wait("TERM").await;
    let segment = dir.join("nightdesk-data/group-0/00000000000000000000.log");
    let mut bytes = std::fs::read(&segment).unwrap();
    let position = bytes.windows(6).position(|it| it == b"second").unwrap();
    bytes[position] ^= 1;
    std::fs::write(&segment, &bytes).unwrap();

    let (code, output) = run_command(dir, "serve --listen 127.0.0.1:0", api).await;
    assert!(
        code == 1 && output.contains("00.log is damaged") && output.contains("cluster recover"),
        "{output}"
    );
    assert!(std::fs::read(&segment).unwrap() == bytes);
    let (code, output) = run_command(dir, "check --json", api).await;
    let found: Value =
        serde_json::Deserializer::from_str(&output).into_iter().next().unwrap().unwrap();
    assert_eq!(
        (code, &found["damage"][0]["topic"], &found["damage"][0]["from"]),
        (1, &json!("t"), &json!(1))
    );
    assert_eq!(run_command(dir, "cluster recover --accept-loss", api).await.0, 0);
    assert_eq!(Process::serve(dir, &[]).await.api.stored_count().await, 1);
}
