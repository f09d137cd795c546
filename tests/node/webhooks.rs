//! An end-to-end test of a node's main job. The node accepts webhooks while the subscriber is down,
//! is killed and restarted, and then delivers each of them unchanged.

use std::collections::BTreeMap;

use crate::support::*;

async fn deliver_after_an_outage_and_a_kill(payloads: BTreeMap<String, Vec<u8>>) {
    let folder = tempfile::tempdir().unwrap();
    let port = Port::closed();
    let arguments = ["--forward-to", &(port.url() + "/hook")];
    let node = Process::serve(folder.path(), &arguments).await;
    let mut expected = BTreeMap::new();
    for ((name, body), method) in
        payloads.into_iter().zip(["POST", "PUT", "PATCH", "DELETE"].into_iter().cycle())
    {
        let path_and_query = format!("/github/{name}?a=%20&b");
        let event_header = format!("X-GitHub-Event: {name}");
        node.api
            .send(
                &format!("{method} /in/default{path_and_query}"),
                &[&event_header, "Content-Type: application/json"],
                &body,
            )
            .await
            .json(202);
        expected.insert(name, (format!("{method} /hook{path_and_query} HTTP/1.1"), body));
    }
    assert_eq!(node.signal_and_wait("KILL").await, None);

    let _node = Process::serve(folder.path(), &arguments).await;
    let mut subscriber = port.open_healthy();
    while !expected.is_empty() {
        let got = subscriber.next().await;
        let (line, body) = expected.remove(got.header("x-github-event").unwrap()).unwrap();
        assert_eq!((&got.line, got.header("content-type")), (&line, Some("application/json")));
        assert!(got.body == body, "{line}");
    }
}

#[tokio::test]
async fn made_up_payloads() {
    deliver_after_an_outage_and_a_kill(
        (0..40).map(|n| (format!("p{n}"), vec![n; usize::from(n) * 5000])).collect(),
    )
    .await;
}

#[tokio::test]
#[ignore = "needs GitHub's payloads from octokit/webhooks, in the folder that WEBHOOKS names"]
async fn real_payloads() {
    deliver_after_an_outage_and_a_kill(real_webhooks()).await;
}
