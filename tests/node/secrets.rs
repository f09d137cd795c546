//! Tests that tokens, passwords and the plaintext of an encrypted topic never appear in a node's
//! files, log output, deliveries or API responses. They also cover the features that an encrypted
//! topic must refuse because they need the plaintext.
#![allow(deprecated, reason = "classic age keys are the ones that people have")]

use age::secrecy::ExposeSecret;
use serde_json::{Value, json};

use crate::support::*;

const PLAINTEXT: &str = "a body for two pairs of eyes";

#[tokio::test]
async fn no_credential_or_plain_body_is_in_the_folder_the_log_a_delivery_or_an_answer() {
    let folder = tempfile::tempdir().unwrap();
    let mut subscriber = Port::closed().open_healthy();
    let dir = folder.path();
    let log = std::fs::File::create(folder.path().join("log")).unwrap();
    let mut command = nightdesk(
        dir,
        &[
            "serve",
            "--listen",
            "127.0.0.1:0",
            "--data",
            "data",
            "--log",
            "debug",
            "--log-format",
            "json",
        ],
    );
    let node = Process::start(command.env("NIGHTDESK_ADMIN_TOKEN", TOKEN).stderr(log)).await;
    let api = node.api;
    let identity = age::x25519::Identity::generate();
    let ssh = ssh_key::PrivateKey::from(ssh_key::private::Ed25519Keypair::from_seed(&[7; 32]));
    let session = api.create_member("alice").await;
    let token =
        api.create("/tokens", json!({ "name": "n" })).await["token"].as_str().unwrap().to_owned();
    api.create("/topics", json!({ "name": "t", "encrypt_to": [identity.to_public().to_string(), ssh.public_key().to_openssh().unwrap()] })).await;
    api.subscribe(subscriber.url(), json!({})).await;
    let headers = [
        format!("Nightdesk-Token: {token}"),
        format!("Authorization: Bearer {TOKEN}"),
        format!("Cookie: nightdesk_session={session}"),
        "Idempotency-Key: k".into(),
    ];
    for (body, status) in [(PLAINTEXT, 202), (PLAINTEXT, 202), ("another", 422)] {
        api.send("POST /in/t", &headers.each_ref().map(String::as_str), body).await.json(status);
    }
    api.log_in(json!({ "user": "alicealice", "password": "alicealice!" })).await.json(401);

    let delivered = subscriber.next().await;
    assert_eq!(age::decrypt(&identity, &delivered.body).unwrap(), PLAINTEXT.as_bytes());
    let mut seen = vec![format!("{delivered:?}").into_bytes(), delivered.body];
    for path in [
        "/users",
        "/tokens",
        "/sessions",
        "/sessions/current",
        "/topics",
        "/topics/t/events/0/body",
        "/topics/t/events",
        "/node",
    ] {
        seen.push(api.call("GET", path, Value::Null).await.body);
    }
    let keys = tempfile::tempdir().unwrap();
    std::fs::write(
        keys.path().join("age"),
        format!("# a comment\r\n{}\r\n", identity.to_string().expose_secret()),
    )
    .unwrap();
    std::fs::write(keys.path().join("ssh"), ssh.to_openssh(ssh_key::LineEnding::LF).unwrap())
        .unwrap();
    for file in ["age", "ssh"] {
        let mut command = nightdesk(
            keys.path(),
            &["event", "body", "t", "0", "--identity", file, "--token", TOKEN],
        );
        assert_eq!(
            run(command.env("NIGHTDESK_URL", format!("http://{}", api.0))).await,
            (0, PLAINTEXT.into())
        );
    }
    node.signal_and_wait("TERM").await;
    let log = std::fs::read_to_string(dir.join("log")).unwrap();
    assert!(
        log.contains("a login has failed")
            && log.lines().all(|line| serde_json::from_str::<Value>(line).is_ok())
    );
    for contents in seen.into_iter().chain(read_files(dir).into_iter().map(|(_, bytes)| bytes)) {
        for secret in [TOKEN, &token, &session, "alicealice", PLAINTEXT] {
            assert!(
                memchr::memmem::find(&contents, secret.as_bytes()).is_none(),
                "{secret} is in {:.200}",
                String::from_utf8_lossy(&contents)
            );
        }
    }
}

#[tokio::test]
async fn what_needs_the_plain_body_is_refused_on_an_encrypted_topic() {
    let (_node, api) = start_node().await;
    let closed = Port::closed();
    let identity = age::x25519::Identity::generate();
    let by_json = json!({ "order": { "kind": "json", "pointer": "/id" } });
    let encrypt =
        async |key: &str| api.call("PATCH", "/topics/t", json!({ "encrypt_to": [key] })).await;
    assert!(
        !encrypt(identity.to_string().expose_secret())
            .await
            .json(400)
            .to_string()
            .contains("SECRET")
    );
    api.subscribe(closed.url(), by_json.clone()).await;
    assert_eq!(encrypt(&identity.to_public().to_string()).await.json(400)["field"], "encrypt_to");
    api.call("PATCH", "/topics/t/subscriptions/s", json!({ "order": null })).await.json(200);
    encrypt(&identity.to_public().to_string()).await.json(200);
    assert_eq!(
        api.call("PATCH", "/topics/t/subscriptions/s", by_json).await.json(400)["field"],
        "order"
    );
    assert_eq!(
        api.call("GET", "/topics/t/events?contains=a", Value::Null).await.json(400)["field"],
        "contains"
    );
}
