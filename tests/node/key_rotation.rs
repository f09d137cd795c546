//! Tests of the secrets key, of encrypted backups, and of rotating the cluster's certificate authority.

use std::path::Path;

use base64::prelude::*;
use serde_json::{Value, json};

use crate::support::*;

const OLD: &str = "0123456789abcdef0123456789abcdef";
const NEW: &str = "fedcba9876543210fedcba9876543210";
const SECRET: &str = "whsec_c2VjcmV0LXNlY3JldC1zZWNyZXQtc2VjcmV0";

/// Stores a secret of each kind. All but the subscription's own contain "hidden".
async fn store_secrets(api: Api, topic: &str, url: &str) {
    let accept = json!({ "kind": "header", "name": "x-key", "secrets": ["hidden-provider"] });
    api.create("/topics", json!({ "name": topic, "accept": accept })).await;
    let url = format!("{url}?key=hidden-query");
    let settings = json!({ "name": "s", "url": url, "secret": SECRET, "headers": { "x-api": "hidden-header" } });
    api.create(&format!("/topics/{topic}/subscriptions"), settings).await;
    let schedule =
        json!({ "name": "n", "every": "1000h", "headers": { "x-api": "hidden-schedule" } });
    api.create(&format!("/topics/{topic}/schedules"), schedule).await;
}

async fn assert_secrets_work(api: Api, topic: &str, service: &mut Subscriber) {
    api.send(&format!("POST /in/{topic}"), &["x-key: hidden-provider"], "").await.json(202);
    assert_eq!(service.next().await.header("x-api"), Some("hidden-header"));
    api.wait_for_field(&format!("/topics/{topic}/subscriptions/s"), "backlog", 0).await;
}

fn has_secret(bytes: &[u8]) -> bool {
    ["hidden", SECRET, OLD, NEW]
        .iter()
        .any(|it| memchr::memmem::find(bytes, it.as_bytes()).is_some())
}

fn files_with_secrets(folder: &Path) -> Vec<String> {
    let holders = read_files(folder).into_iter().filter(|(_, bytes)| has_secret(bytes));
    holders.map(|(path, _)| path.display().to_string()).collect()
}

async fn key_in_use(api: Api) -> Value {
    api.get("/cluster").await["secrets_key"].take()
}

#[tokio::test]
async fn a_folder_and_its_backup_hold_no_secret_and_a_wrong_key_changes_nothing() {
    let (folder, mut service) = (tempfile::tempdir().unwrap(), Port::closed().open_healthy());
    let (folder, data) = (folder.path(), folder.path().join("nightdesk-data"));
    std::fs::write(folder.join("key"), format!("\u{feff}{OLD}\r\n")).unwrap();
    let mut node = Process::serve(folder, &["--secrets-key-file", "key"]).await;
    store_secrets(node.api, "t", &service.url()).await;
    // First the secrets are only in the log, and then also in the tables.
    for _ in 0..2 {
        assert_secrets_work(node.api, "t", &mut service).await;
        node.signal_and_wait("KILL").await;
        assert_eq!(files_with_secrets(&data), [""; 0]);
        let before = read_files(&data);
        for line in ["serve --listen 127.0.0.1:0", "check", "cluster recover --accept-loss"] {
            for key in [&[][..], &["--secrets-key", NEW]] {
                let (code, output) =
                    run(nightdesk(folder, &Vec::from_iter(line.split(' '))).args(key)).await;
                assert!(code == 2 && output.contains("does not have that key"), "{line}: {output}");
            }
        }
        assert!(before == read_files(&data));
        node = Process::serve(folder, &["--secrets-key", OLD]).await;
        let backup = node.api.backup().await;
        assert!(!has_secret(&backup));
        std::fs::write(folder.join("backup"), backup).unwrap();
    }

    let (code, output) = run(&mut nightdesk(folder, &["restore", "backup", "--data", "new"])).await;
    assert!(
        code == 2 && output.contains("does not have that key") && !folder.join("new").exists(),
        "{output}"
    );
    let restore = ["restore", "backup", "--data", "new", "--secrets-key", OLD];
    assert_eq!(run(&mut nightdesk(folder, &restore)).await.0, 0);
    let restored = Process::serve(folder, &["--data", "new", "--secrets-key", OLD]).await;
    assert_secrets_work(restored.api, "t", &mut service).await;
}

/// Restarts one node at a time, at its old peer address, with these keys.
async fn restart_all(folder: &Path, nodes: &mut Vec<Process>, keys: &str) {
    let listed = nodes[0].api.get("/cluster").await["nodes"].take();
    for name in ["a", "b", "c"] {
        let own = listed.as_array().unwrap().iter().find(|it| it["name"] == name).unwrap();
        nodes.remove(0).signal_and_wait("TERM").await;
        let _reserved = reserve_port(own["address"].as_str().unwrap().parse().unwrap());
        let flags = [
            "--data",
            name,
            "--secrets-key",
            keys,
            "--peer-listen",
            own["address"].as_str().unwrap(),
        ];
        let node = Process::serve(folder, &flags).await;
        wait_until(async || node.api.send("GET /readyz", &[], "").await.status() == 200).await;
        nodes.push(node);
    }
}

#[tokio::test]
async fn a_running_cluster_adopts_a_key_and_rotates_it() {
    let (folder, mut service) = (tempfile::tempdir().unwrap(), Port::closed().open_healthy());
    let folder = folder.path();
    let mut nodes = start_three_nodes(folder).await;
    store_secrets(nodes[0].api, "sealed", &service.url()).await;
    nodes[0].api.backup().await;
    store_secrets(nodes[1].api, "recent", &service.url()).await;
    assert!(!files_with_secrets(folder).is_empty());

    let mut used = Value::Null;
    for keys in [OLD, &format!("{NEW},{OLD}")] {
        restart_all(folder, &mut nodes, keys).await;
        wait_until(async || key_in_use(nodes[0].api).await != used).await;
        used = key_in_use(nodes[0].api).await;
        assert!(!has_secret(&nodes[0].api.backup().await));
        let compacted = nodes[1].api.call("POST", "/compactions", Value::Null).await.json(200);
        assert_eq!(column(&compacted["nodes"], "state"), json!(vec!["compacted"; 3]));
    }
    restart_all(folder, &mut nodes, NEW).await;
    for topic in ["sealed", "recent"] {
        assert_secrets_work(nodes[2].api, topic, &mut service).await;
    }

    let token = create_join_token(nodes[0].api).await;
    let join = ["serve", "--listen", "127.0.0.1:0", "--data", "d", "--join", &token];
    let (code, output) = run(&mut nightdesk(folder, &join)).await;
    assert!(code == 1 && output.contains("its secrets_key lacks"), "{output}");
    let joined =
        Process::serve(folder, &["--data", "d", "--join", &token, "--secrets-key", NEW]).await;
    wait_until(async || {
        joined.api.call("GET", "/topics/recent", Value::Null).await.status() == 200
    })
    .await;
    for node in nodes.into_iter().chain([joined]) {
        node.signal_and_wait("KILL").await;
    }
    assert_eq!(files_with_secrets(folder), [""; 0]);
}

#[tokio::test]
#[allow(deprecated)]
async fn a_backup_is_encrypted_to_age_recipients() {
    use age::secrecy::ExposeSecret;
    let (folder, (_node, api)) = (tempfile::tempdir().unwrap(), start_node().await);
    let folder = folder.path();
    api.send("POST /in/t", &[], "hidden").await.json(202);
    let [first, second, _] = ["first", "second", "other"].map(|name| {
        let key = age::x25519::Identity::generate();
        std::fs::write(folder.join(name), key.to_string().expose_secret()).unwrap();
        key.to_public()
    });
    let backup = format!("backup {}/backup --encrypt-to", folder.display());
    assert_eq!(api.command(&format!("{backup} age1oops"), "").await.0, 2);
    assert_eq!(api.command(&format!("{backup} {first} --encrypt-to {second}"), "").await.0, 0);
    let file = std::fs::read(folder.join("backup")).unwrap();
    assert!(!has_secret(&file));
    std::fs::write(folder.join("short"), &file[..file.len() - 1]).unwrap();
    for (line, problem) in [
        ("backup", "--identity"),
        ("backup -i other", "cannot be decrypted"),
        ("short -i first", "short"),
    ] {
        let (code, output) = run(nightdesk(folder, &["restore"]).args(line.split(' '))).await;
        assert!(code == 2 && output.contains(problem), "{output}");
    }
    assert_eq!(run(&mut nightdesk(folder, &["restore", "backup", "-i", "second"])).await.0, 0);
    let restored = Process::serve(folder, &[]).await;
    assert_eq!(
        restored.api.call("GET", "/topics/t/events/0/body", Value::Null).await.text(),
        "hidden"
    );
}

#[tokio::test]
async fn after_a_rotation_a_removed_nodes_folder_cannot_connect() {
    use tokio::io::AsyncBufReadExt;
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let mut nodes = start_three_nodes(folder).await;
    let (a, b) = (nodes[0].api, nodes[1].api);
    nodes.pop().unwrap().signal_and_wait("KILL").await;
    let (code, output) = b.command("cluster rotate-authority", "").await;
    assert!(code == 1 && output.contains("the node c does not answer"), "{output}");
    assert_eq!(a.command("cluster remove c", "").await.0, 0);

    let token = create_join_token(a).await;
    let sending = async {
        loop {
            a.send("POST /in/t", &[], "").await.json(202);
            b.send("POST /in/t", &[], "").await.json(202);
        }
    };
    let (code, output) = tokio::select! {
        rotated = b.command("cluster rotate-authority --new-cluster-secret second", "") => rotated,
        () = sending => unreachable!(),
    };
    assert!(code == 0 && output.contains("BEGIN CERTIFICATE"), "{output}");
    b.call("POST", "/cluster/rotate-authority", json!({ "cluster_secret": "second" }))
        .await
        .json(409);

    // The holder of an old token could put the new authority's pin, which is public, into it.
    let decode = |token: &str| BASE64_URL_SAFE_NO_PAD.decode(&token[4..]).unwrap();
    let (old, new) = (decode(&token), decode(&create_join_token(a).await));
    let mixed = [&new[..32], &old[32..old.len() - 4]].concat();
    let mixed = BASE64_URL_SAFE_NO_PAD
        .encode([&mixed[..], &crc32fast::hash(&mixed).to_le_bytes()].concat());
    let join = ["serve", "--listen=127.0.0.1:0", "--data=e", "--join", &format!("ndj_{mixed}")];
    let (code, output) = run(&mut nightdesk(folder, &join)).await;
    assert!(code == 1 && output.contains("token") && !output.contains("authority"), "{output}");

    let mut removed = nightdesk(folder, &["serve", "--listen", "127.0.0.1:0", "--data", "c"]);
    let mut removed = removed
        .stdout(std::process::Stdio::null())
        .stderr(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    let mut log = tokio::io::BufReader::new(removed.stderr.take().unwrap()).lines();
    for _ in ["a", "b"] {
        loop {
            let line = with_timeout(log.next_line()).await.unwrap().unwrap();
            assert!(!line.contains("connected to a peer"), "{line}");
            if line.contains("certificate authority differs") {
                break;
            }
        }
    }

    // The new key is stored, and is the one that the new secret gives.
    nodes.pop().unwrap().signal_and_wait("KILL").await;
    let b = Process::serve(folder, &["--data", "b"]).await;
    wait_until(async || b.api.send("POST /in/t", &[], "").await.status() == 202).await;
    let listed = a.get("/cluster").await["nodes"].take();
    let peer = &listed.as_array().unwrap().iter().find(|it| it["name"] == "a").unwrap()["address"];
    let flags = [
        "--data",
        "d",
        "--peer-listen=127.0.0.1:0",
        "--cluster-secret=second",
        "--peers",
        peer.as_str().unwrap(),
    ];
    let _joined = Process::serve(folder, &flags).await;
    wait_until(async || roles(a).await == ["follower", "follower", "leader"]).await;
}
