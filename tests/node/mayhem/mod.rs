//! Three real processes under signals and partitions, judged by the simulation's checker.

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

use self::clients::World;
use self::proxy::{Wiring, keep_port};
use crate::support::*;

/// `MAYHEM_SECONDS` says for how long.
#[tokio::test]
#[ignore = "needs Linux's /proc, to tell which node a connection is from"]
async fn no_event_is_lost() {
    let (folder, seconds) = (
        tempfile::tempdir().unwrap(),
        std::env::var("MAYHEM_SECONDS").map_or(15, |it| it.parse().unwrap()),
    );
    let (ports, mut tasks, wiring) =
        ([(); 3].map(|()| [keep_port(), keep_port()]), JoinSet::new(), Wiring::default());
    let address = |node: usize, which: usize| ports[node][which].local_addr().unwrap();
    let peers = Vec::from_iter(
        (0..3).map(|node| wiring.proxy(node, address(node, 1), &mut tasks).to_string()),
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
        wiring.runs_as(node, process.id());
        Some(process)
    };
    let (mut nodes, apis) = (
        Vec::from([start(0).await, start(1).await, start(2).await]),
        [0, 1, 2].map(|node| Api(address(node, 0))),
    );
    let world = World::new(apis, &mut tasks).await;
    let clients = JoinSet::from_iter((0..15).map(|client| world.clone().client(client)));

    let (end, mut counts) =
        (Instant::now() + Duration::from_secs(seconds), BTreeMap::<_, u64>::new());
    for round in (0..).take_while(|_| Instant::now() < end) {
        let leader = world.leader().await;
        let (victim, lasts) = (
            leader.filter(|_| rand::random()).unwrap_or(random_range(0..3)),
            Duration::from_millis(random_range(200..3000)),
        );
        let fault = [
            "kill",
            "partition",
            "stop",
            "one-way partition",
            "kill all",
            "lost folder",
            "flipped bit",
        ][round % 7];
        *counts.entry(fault).or_default() += 1;
        let (files, mut dead) = (folder.path().join("0"), Vec::new());
        match fault {
            "stop" => nodes[victim].iter().for_each(|it| it.signal("STOP")),
            "partition" => wiring.cut(move |from, to| from == victim || to == victim),
            "one-way partition" => wiring.cut(move |from, to| [from, to][round % 2] == victim),
            "kill" => dead.push(victim),
            "kill all" => dead.extend(0..3),
            // Always the same node, so that they stay a minority.
            _ => dead.push(0),
        }
        dead.iter().flat_map(|it| &nodes[*it]).for_each(|it| it.signal("KILL"));
        for node in &dead {
            nodes[*node].take().unwrap().end("KILL").await;
        }
        if fault == "lost folder" {
            std::fs::remove_dir_all(files).unwrap();
        } else if fault == "flipped bit" {
            let mut segments = crate::support::files(&files);
            segments.retain(|(path, _)| {
                path.extension().is_some_and(|it| it == "log")
                    && path.parent().unwrap().ends_with("group-0")
            });
            let (path, mut bytes) = segments.swap_remove(random_range(..segments.len()));
            let at = random_range(..bytes.len());
            bytes[at] ^= 1;
            std::fs::write(path, bytes).unwrap();
        }
        sleep(lasts).await;
        wiring.cut(|_, _| false);
        for node in dead {
            nodes[node] = start(node).await;
        }
        nodes.iter().flatten().for_each(|it| it.signal("CONT"));
        sleep(Duration::from_millis(random_range(0..3000))).await;
        // A backup seals the open chunk, so that there is history to fetch and to mend.
        world.call(victim, "GET /api/v1/backup", "", "").await;
    }

    world.is_open.store(false, SeqCst);
    let healed = Instant::now();
    until(async || world.send(1, "kept", None).await).await;
    let recovery_ms = Some(healed.elapsed().as_millis() as u64);
    clients.join_all().await;
    let history = checker::RunHistory { recovery_ms, ..world.conclude().await };
    let log = std::fs::read_to_string(folder.path().join("log")).unwrap();
    let effects = [
        ("truncations", "give way"),
        ("repairs", "mended from a peer"),
        ("syncs", "has the sealed history"),
    ]
    .map(|(name, words)| (name, log.matches(words).count()));
    let sizes = json!({ "sends": history.sends.len(), "kept": history.copies[0]["kept"].events.len(), "reads": history.reads.len(), "arrivals": history.arrivals.len() });
    println!(
        "{counts:?} {effects:?} {sizes}; term {}; recovery {recovery_ms:?} ms",
        apis[1].get("/cluster").await["term"]
    );
    assert_eq!(history.check(), BTreeMap::new());
    assert!(!log.contains("panicked"), "{log}");
}
