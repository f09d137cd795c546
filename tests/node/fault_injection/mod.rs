//! Runs a cluster of three real processes on loopback, under client load, while injecting faults:
//! signals, network partitions, a lost data folder and flipped bits. The simulation's checker then
//! examines what the clients saw, for lost, duplicated or reordered events and stale reads.

#[path = "../../../src/composition/simulation/checker.rs"]
mod checker;
mod clients;
mod proxy;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use rand::random_range;
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use self::clients::Workload;
use self::proxy::ProxyNetwork;
use crate::support::*;

/// Injects faults for `FAULT_INJECTION_SECONDS` seconds (15 by default).
#[tokio::test]
#[ignore = "needs Linux's /proc, to tell which node a connection is from"]
async fn no_event_is_lost() {
    let folder = tempfile::tempdir().unwrap();
    let seconds = std::env::var("FAULT_INJECTION_SECONDS").map_or(15, |it| it.parse().unwrap());
    let ports = [(); 3].map(|()| [reserve_port(ANY_PORT), reserve_port(ANY_PORT)]);
    let mut tasks = JoinSet::new();
    let network = ProxyNetwork::default();
    // Each node has two ports: 0 for HTTP and 1 for its peers.
    let address = |node: usize, port_index: usize| ports[node][port_index].local_addr().unwrap();
    let peers = Vec::from_iter(
        (0..3).map(|node| network.proxy(node, address(node, 1), &mut tasks).to_string()),
    )
    .join(",");
    let start = async |node: usize| {
        let line = format!(
            "serve --data {node} --name n{node} --listen {} --peer-listen {} --peers {peers} --cluster-secret s --admin-token {TOKEN}",
            address(node, 0),
            address(node, 1)
        );
        let log = std::fs::File::options()
            .create(true)
            .append(true)
            .open(folder.path().join("log"))
            .unwrap();
        let process =
            Process::start(nightdesk(folder.path(), &Vec::from_iter(line.split(' '))).stderr(log))
                .await;
        network.set_process_id(node, process.id());
        Some(process)
    };
    let mut nodes = Vec::from([start(0).await, start(1).await, start(2).await]);
    let apis = [0, 1, 2].map(|node| Api(address(node, 0)));
    let workload = Workload::new(apis, &mut tasks).await;
    let clients = JoinSet::from_iter((0..15).map(|client| workload.clone().run_client(client)));

    let end = Instant::now() + Duration::from_secs(seconds);
    let mut fault_counts = BTreeMap::<_, u64>::new();
    for round in (0..).take_while(|_| Instant::now() < end) {
        let leader = workload.leader().await;
        let victim = leader.filter(|_| rand::random()).unwrap_or(random_range(0..3));
        let fault_duration = Duration::from_millis(random_range(200..3000));
        let fault = [
            "kill",
            "partition",
            "stop",
            "one-way partition",
            "kill all",
            "lost folder",
            "flipped bit",
        ][round % 7];
        *fault_counts.entry(fault).or_default() += 1;
        let data_folder = folder.path().join("0");
        let mut killed = Vec::new();
        match fault {
            "stop" => nodes[victim].iter().for_each(|it| it.signal("STOP")),
            "partition" => network.set_partition(move |from, to| from == victim || to == victim),
            "one-way partition" => {
                network.set_partition(move |from, to| [from, to][round % 2] == victim)
            }
            "kill" => killed.push(victim),
            "kill all" => killed.extend(0..3),
            // Only node 0 ever loses data, so that the damaged nodes stay a minority.
            _ => killed.push(0),
        }
        killed.iter().flat_map(|it| &nodes[*it]).for_each(|it| it.signal("KILL"));
        for node in &killed {
            nodes[*node].take().unwrap().signal_and_wait("KILL").await;
        }
        if fault == "lost folder" {
            std::fs::remove_dir_all(data_folder).unwrap();
        } else if fault == "flipped bit" {
            let mut segments = crate::support::read_files(&data_folder);
            segments.retain(|(path, _)| {
                path.extension().is_some_and(|it| it == "log")
                    && path.parent().unwrap().ends_with("group-0")
            });
            let (path, mut bytes) = segments.swap_remove(random_range(..segments.len()));
            let at = random_range(..bytes.len());
            bytes[at] ^= 1;
            std::fs::write(path, bytes).unwrap();
        }
        sleep(fault_duration).await;
        network.set_partition(|_, _| false);
        for node in killed {
            nodes[node] = start(node).await;
        }
        nodes.iter().flatten().for_each(|it| it.signal("CONT"));
        sleep(Duration::from_millis(random_range(0..3000))).await;
        // A backup seals the open chunk of the log, so that nodes have sealed chunks to catch up on
        // and to repair.
        workload.call(victim, "GET /api/v1/backup", "", "").await;
    }

    workload.is_running.store(false, SeqCst);
    let faults_ended = Instant::now();
    wait_until(async || workload.send(1, "kept", None).await).await;
    let recovery_ms = Some(faults_ended.elapsed().as_millis() as u64);
    clients.join_all().await;
    let history = checker::RunHistory { recovery_ms, ..workload.final_history().await };
    let log = std::fs::read_to_string(folder.path().join("log")).unwrap();
    let log_counts = [
        ("truncations", "give way"),
        ("repairs", "repaired from a peer"),
        ("catch-ups", "has the sealed history"),
    ]
    .map(|(name, words)| (name, log.matches(words).count()));
    let sizes = json!({ "sends": history.sends.len(), "kept": history.copies[0]["kept"].events.len(), "reads": history.reads.len(), "arrivals": history.arrivals.len() });
    println!(
        "{fault_counts:?} {log_counts:?} {sizes}; term {}; recovery {recovery_ms:?} ms",
        apis[1].get("/cluster").await["term"]
    );
    assert_eq!(history.check(), BTreeMap::new());
    assert!(!log.contains("panicked"), "{log}");
}
