//! Tests of budgets: the limits on memory, connections and forwarding hops that apply to a whole
//! node. A stalled client or subscriber must not use up a budget that others need.

use std::time::Duration;

use nightdesk::Config;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::support::*;

const MIB: usize = 1 << 20;

/// Opens a connection and writes `bytes`, without reading a response.
async fn connect_and_write(api: Api, bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(api.0).await.unwrap();
    stream.write_all(bytes).await.unwrap();
    stream
}

fn admin_get_request(path: &str) -> Vec<u8> {
    request(&format!("GET /api/v1{path}"), &[&format!("Authorization: Bearer {TOKEN}")], b"")
}

#[tokio::test]
async fn a_large_event_is_in_memory_once_for_all_of_its_subscriptions() {
    let (_node, api) = start_node().await;
    let never_reads = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", never_reads.local_addr().unwrap());
    for n in 0..20 {
        api.create(
            "/topics/t/subscriptions",
            json!({ "name": format!("s{n}"), "url": url, "sign": { "kind": "none" } }),
        )
        .await;
    }
    api.send("POST /in/t", &[], vec![7; 8 * MIB]).await.json(202);
    let mut connections = Vec::new();
    for _ in 0..20 {
        connections.push(with_timeout(never_reads.accept()).await.unwrap());
    }
    assert_eq!(api.budget_used("delivery_memory").await as usize / MIB, 8);
    assert_eq!(api.budget_used("delivery_connections").await, 20);
}

#[tokio::test]
async fn subscribers_that_hang_leave_connections_for_one_that_answers() {
    let (_node, api) = start_node_with(Config::in_memory().delivery_connections(16)).await;
    let hanging = Port::closed().open(|_| None);
    let mut healthy = Port::closed().open_healthy();
    for n in 0..20 {
        api.create(
            "/topics/t/subscriptions",
            json!({ "name": format!("h{n}"), "url": hanging.url(), "timeout": "1d" }),
        )
        .await;
    }
    for _ in 0..10 {
        api.send("POST /in/t", &[], "x").await.json(202);
    }
    wait_until(async || api.budget_used("delivery_connections").await == 12).await;
    api.subscribe(healthy.url(), json!({ "start": "earliest" })).await;
    for _ in 0..10 {
        healthy.next().await;
        assert!(api.budget_used("delivery_connections").await <= 16);
    }
}

#[tokio::test]
async fn a_delivery_that_is_preempted_after_its_answer_keeps_that_status() {
    let (_node, api) = start_node_with(Config::in_memory().delivery_connections(16)).await;
    let answers_early = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", answers_early.local_addr().unwrap());
    for n in 0..12 {
        let settings = json!({ "name": format!("e{n}"), "url": url, "timeout": "1d", "sign": { "kind": "none" } });
        api.create("/topics/t/subscriptions", settings).await;
    }
    api.send("POST /in/t", &[], vec![7; 20 * MIB]).await.json(202);
    // A large event may use only ten connections, so the last two subscriptions preempt others.
    let mut unread = Vec::new();
    for _ in 0..12 {
        let (mut stream, _) = with_timeout(answers_early.accept()).await.unwrap();
        stream.read_u8().await.unwrap();
        stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n").await.unwrap();
        unread.push(stream);
    }
    let statuses = async || {
        let history = api.get("/topics/t/events/0/deliveries").await;
        let deliveries = history["deliveries"].as_array().unwrap().iter();
        Vec::from_iter(deliveries.filter_map(|it| Some(it["attempts"].get(0)?["status"].clone())))
    };
    wait_until(async || !statuses().await.is_empty()).await;
    assert!(statuses().await.iter().all(|it| it == 200));
}

#[tokio::test]
async fn stalled_requests_are_dropped_to_free_memory_for_complete_ones() {
    let upload = request("POST /in/t", &[], &[7; 128 << 10]);
    let login = request("POST /api/v1/sessions", &[], &[b' '; 60_000]);
    let head = request("POST /in/t", &[&format!("A: {}", "a".repeat(60_000))], b"");
    for whole in [&upload, &login, &head] {
        let (_node, api) = start_node_with(Config::in_memory().request_memory(4 * MIB)).await;
        let mut stalled = JoinSet::new();
        for _ in 0..100 {
            let mut stream =
                BufReader::new(connect_and_write(api, &whole[..whole.len() - 1]).await);
            stalled.spawn(async move { Message::read(&mut stream).await.map(|it| it.status()) });
        }
        // At most 70 of the 100 requests fit in the budget. The others get 503 or are disconnected.
        for _ in 0..30 {
            assert!(matches!(
                with_timeout(stalled.join_next()).await.unwrap().unwrap(),
                None | Some(503)
            ));
        }
        assert!(api.budget_used("request_memory").await <= 4 * MIB as u64);
        exchange(api.0, &upload).await.json(202);
        assert_eq!(api.stored_count().await, 1);
        stalled.shutdown().await;
        wait_until(async || api.budget_used("request_memory").await == 0).await;
    }
}

#[tokio::test]
async fn an_unread_response_is_dropped_to_free_memory_for_later_ones() {
    let (_node, api) = start_node_with(Config::in_memory().response_memory(50 * MIB)).await;
    api.send("POST /in/t", &[], vec![7; 20 * MIB]).await.json(202);
    let mut readers = Vec::new();
    for _ in 0..3 {
        let mut stream = BufReader::new(
            connect_and_write(api, &admin_get_request("/topics/t/events/0/body")).await,
        );
        tokio::io::AsyncBufReadExt::fill_buf(&mut stream).await.unwrap();
        readers.push(stream);
    }
    assert_eq!(api.budget_used("response_memory").await, 40 * MIB as u64);
    for (reader, expected) in readers.iter_mut().zip([None, Some(20 * MIB), Some(20 * MIB)]) {
        assert_eq!(with_timeout(Message::read(reader)).await.map(|it| it.body.len()), expected);
    }
}

#[tokio::test]
async fn an_unread_backup_is_aborted_so_that_retention_can_continue() {
    let (_node, api) =
        start_node_with(Config::in_memory().backup_stall(Duration::from_millis(200))).await;
    api.send("POST /in/t", &[], vec![7; 20 * MIB]).await.json(202);
    let mut stream = connect_and_write(api, &admin_get_request("/backup")).await;
    stream.read_u8().await.unwrap();
    wait_until(async || api.metric("backups_running").await == 0).await;
    let mut rest = Vec::new();
    let _ = with_timeout(stream.read_to_end(&mut rest)).await;
    assert!(rest.len() < 20 * MIB && !rest.ends_with(b"\r\n0\r\n\r\n"));
}

#[tokio::test]
async fn a_loop_of_two_topics_ends_after_16_hops() {
    let (_node, api) = start_node().await;
    api.create("/topics", json!({ "name": "b", "accept": { "kind": "open" } })).await;
    for (from, to) in [("t", "b"), ("b", "t")] {
        let settings = json!({ "name": "s", "url": format!("http://{}/in/{to}", api.0), "retry": { "waits": [] } });
        api.create(&format!("/topics/{from}/subscriptions"), settings).await;
    }
    api.send("POST /in/t", &[], "x").await.json(202);
    api.wait_for_field("/topics/t/subscriptions/s", "dead", 1).await;
    assert_eq!(api.get("/topics/t/subscriptions/s").await["last_error"], "the answer was 508");
    let stored: [Value; 2] = [
        api.stored_count().await.into(),
        api.get("/topics/b?consistency=strong").await["next"].take(),
    ];
    assert_eq!((stored, api.budget_used("max_hops").await), ([json!(9), json!(8)], 16));
}
