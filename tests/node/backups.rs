use std::path::Path;

use serde_json::{Value, json};

use crate::support::*;

async fn run(folder: &Path, line: &str, api: Api) -> (i32, String) {
    let mut command = nightdesk(folder, &Vec::from_iter(line.split(' ')));
    let output = soon(
        command
            .env("NIGHTDESK_URL", format!("http://{}", api.0))
            .env("NIGHTDESK_TOKEN", TOKEN)
            .output(),
    )
    .await
    .unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into(),
    )
}

#[tokio::test]
async fn a_backup_under_load_has_all_that_was_acknowledged_before_it() {
    let (folder, port) = (tempfile::tempdir().unwrap(), Port::closed());
    let (here, url, path) = (folder.path(), port.url(), "/topics/default/subscriptions/default");
    let mut subscriber =
        port.open(|request| Some(if request.body == b"early" { "200" } else { "503" }.into()));
    let node = Process::serve(here, &["--forward-to", &url]).await;
    let api = node.api;
    api.send("POST /in/default", &["Idempotency-Key: k"], "early").await.json(202);
    subscriber.next().await;
    api.until(path, "delivered", 1).await;
    let load = tokio::spawn(async move {
        for _ in 0..10_000 {
            api.send("POST /in/default", &[], "load").await.json(202);
        }
    });
    until(async || api.get("/topics/default").await["next"].as_u64() > Some(50)).await;
    let before = api.get("/topics/default/events?limit=50").await;
    assert_eq!(run(here, "backup all.bak", api).await.0, 0);
    load.abort();
    assert_eq!(run(here, "check", api).await.0, 1, "the folder is in use");
    node.end("KILL").await;

    let whole = std::fs::read(here.join("all.bak")).unwrap();
    let mut altered = whole.clone();
    altered[whole.len() / 2] ^= 1;
    for (bytes, why) in [
        (&whole[..whole.len() - 1], "cut short"),
        (&altered, "altered"),
        (b"hello, world", "not a backup"),
    ] {
        std::fs::write(here.join("bad.bak"), bytes).unwrap();
        let (code, said) = run(here, "restore bad.bak --data new", api).await;
        assert!(code == 2 && said.contains(why) && !here.join("new").exists(), "{said}");
    }
    assert_eq!(run(here, "restore all.bak", api).await.0, 1, "the folder is not empty");
    assert_eq!(run(here, "restore all.bak --data new", api).await.0, 0);
    assert_eq!(run(here, "check --data new", api).await, (0, "Nothing is damaged.\n".into()));

    let restored = Process::serve(here, &["--data", "new"]).await;
    assert_eq!(restored.api.get("/topics/default/events?limit=50").await, before);
    assert_eq!(restored.api.get(path).await["delivered"], 1);
    assert_eq!(
        restored.api.send("POST /in/default", &["Idempotency-Key: k"], "early").await.json(202)["duplicate"],
        true
    );
}

#[tokio::test]
async fn a_node_alone_with_a_damaged_tail_says_how_to_go_on_and_that_works() {
    let folder = tempfile::tempdir().unwrap();
    let node = Process::serve(folder.path(), &[]).await;
    let (here, api) = (folder.path(), node.api);
    api.create("/topics", json!({ "name": "t", "accept": { "kind": "open" } })).await;
    for body in ["first", "second", "third"] {
        api.send("POST /in/t", &[], body).await.json(202);
    }
    node.end("TERM").await;
    let segment = here.join("nightdesk-data/group-0/00000000000000000000.log");
    let mut bytes = std::fs::read(&segment).unwrap();
    let at = bytes.windows(6).position(|it| it == b"second").unwrap();
    bytes[at] ^= 1;
    std::fs::write(&segment, &bytes).unwrap();

    let (code, said) = run(here, "serve --listen 127.0.0.1:0", api).await;
    assert!(
        code == 1 && said.contains("00.log is damaged") && said.contains("cluster recover"),
        "{said}"
    );
    assert!(std::fs::read(&segment).unwrap() == bytes);
    let (code, said) = run(here, "check --json", api).await;
    let found: Value =
        serde_json::Deserializer::from_str(&said).into_iter().next().unwrap().unwrap();
    assert_eq!(
        (code, &found["damage"][0]["topic"], &found["damage"][0]["from"]),
        (1, &json!("t"), &json!(1))
    );
    assert_eq!(run(here, "cluster recover --accept-loss", api).await.0, 0);
    assert_eq!(Process::serve(here, &[]).await.api.stored().await, 1);
}
