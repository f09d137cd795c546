//! Tests `nightdesk listen`, the command that follows a topic and forwards its events to a local
//! URL. It must decrypt the events and forward them in order, across a kill of the node and a kill
//! of the command itself.

use std::collections::BTreeMap;
use std::process::Stdio;

use age::secrecy::ExposeSecret;
use serde_json::json;

use crate::support::*;

#[allow(deprecated)]
async fn relay_across_restarts(payloads: BTreeMap<String, Vec<u8>>) {
    let folder = tempfile::tempdir().unwrap();
    let port = Port::closed();
    let key = age::x25519::Identity::generate();
    std::fs::write(folder.path().join("key"), key.to_string().expose_secret()).unwrap();
    let mut node = Process::serve(folder.path(), &[]).await;
    let target = port.url() + "/hook";
    node.api.create("/topics", json!({ "name": "t", "accept": { "kind": "open" }, "encrypt_to": [key.to_public().to_string()] })).await;
    let listen = |api: Api, extra_arguments: &[&str]| {
        let mut command = nightdesk(
            folder.path(),
            &["listen", "t", "--forward-to", &target, "--identity", "key", "--token", TOKEN],
        );
        command
            .args(extra_arguments)
            .env("NIGHTDESK_URL", format!("http://{}", api.0))
            .env("HOME", folder.path())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap()
    };
    let mut listener = listen(node.api, &["--from", "0"]);
    let mut subscriber = port.open_healthy();
    let third = payloads.len() / 3;
    for (offset, (name, body)) in payloads.iter().enumerate() {
        let path_and_query = format!("/a/%2F/{name}?a=%20&b");
        node.api
            .send(
                &format!("PUT /in/t{path_and_query}"),
                &["Authorization: Basic abc", "X-Note: caf\u{e9}"],
                body,
            )
            .await
            .json(202);
        if offset == third {
            let address = node.api.0;
            node.signal_and_wait("KILL").await;
            let _reserved = reserve_port(address);
            node = Process::start(&mut nightdesk(
                folder.path(),
                &[
                    "serve",
                    "--listen",
                    &address.to_string(),
                    "--peer-listen",
                    "127.0.0.1:0",
                    "--log",
                    "error",
                ],
            ))
            .await;
        } else if offset == 2 * third {
            listener.kill().await.unwrap();
            listener = listen(node.api, &[]);
        }
        let mut got = subscriber.next().await;
        // The event that was in flight when the listener was killed may arrive again. No earlier
        // event may.
        while got.header("nightdesk-offset") == Some(&offset.wrapping_sub(1).to_string())
            && offset >= 2 * third
        {
            got = subscriber.next().await;
        }
        assert_eq!(
            (&got.line, got.header("authorization"), got.header("x-note")),
            (&format!("PUT /hook{path_and_query} HTTP/1.1"), Some("Basic abc"), Some("caf\u{e9}"))
        );
        assert!(got.body == *body, "{name}");
    }
}

#[tokio::test]
async fn made_up_payloads() {
    relay_across_restarts(
        (0..9).map(|n| (format!("p{n}"), vec![n; usize::from(n) * 50_000])).collect(),
    )
    .await;
}

#[tokio::test]
#[ignore = "needs GitHub's payloads from octokit/webhooks, in the folder that WEBHOOKS names"]
async fn real_payloads() {
    relay_across_restarts(real_webhooks()).await;
}
