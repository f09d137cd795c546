//! The test fixture `Cluster`: several nodes in one process, on an in-memory network. Node `n` is
//! named `n{n}` and listens on port `n + 1`. The cluster starts with one topic, `t`.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::time::Duration;

use nightdesk_actors::System;

use super::alone::event_numbers;
use crate::consensus::{Group, Role};
use crate::network::MemoryNet;
use crate::storage::Disk;
use crate::*;

pub(super) struct Cluster {
    pub(super) net: MemoryNet,
    pub(super) configs: Vec<Config>,
    /// `None` for a node that is stopped.
    pub(super) nodes: Vec<Option<Node>>,
    /// Runs blocking jobs inline instead of on worker threads. A test with a paused clock needs
    /// this, because tokio would skip time ahead while it waited for a thread.
    inline_workers: bool,
    /// How many seconds each machine's clock is ahead. This applies only with `inline_workers`.
    pub(super) clock_skew_seconds: [Arc<AtomicI64>; 5],
    began: tokio::time::Instant,
}

/// Waits until `condition` is true, and panics after 60 s.
pub(super) async fn wait_until(condition: impl Fn() -> bool) {
    let wait = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait).await.expect("the condition stayed false");
}

pub(super) fn address(n: usize) -> String {
    format!("127.0.0.1:{}", n + 1)
}

impl Cluster {
    /// Starts three nodes with in-memory disks, for a test whose clock is paused.
    pub(super) async fn of_three(round_trip: Duration) -> Self {
        Cluster::on_disks([(); 3].map(|()| storage::MemoryDisk::default()), round_trip, true).await
    }

    /// Starts three nodes on `disks`, waits for a leader, and creates the topic `t`.
    pub(super) async fn on_disks(
        disks: [impl Disk; 3],
        round_trip: Duration,
        inline_workers: bool,
    ) -> Self {
        let mut cluster = Cluster {
            net: MemoryNet::with_round_trip(round_trip),
            configs: Vec::new(),
            nodes: Vec::new(),
            inline_workers,
            clock_skew_seconds: Default::default(),
            began: tokio::time::Instant::now(),
        };
        for disk in disks {
            cluster
                .add(Config::on_test_disk(disk), |it| {
                    it.peers((0..3).map(address)).cluster_secret("secret")
                })
                .await
                .unwrap();
        }
        cluster.leader().await;
        cluster.node(0).topics().create(NewTopic::named("t")).await.unwrap();
        cluster
    }

    /// Starts one more node. `configure` says how it finds the cluster.
    pub(super) async fn add(
        &mut self,
        mut config: Config,
        configure: impl FnOnce(Config) -> Config,
    ) -> Result<(), Error> {
        let n = self.nodes.len();
        (config.topics.chunk_bytes, config.network.transport) =
            (5000, Arc::new(self.net.for_host(n as u16 + 1)));
        self.configs
            .push(configure(config.peer_listen(address(n).parse().unwrap()).name(format!("n{n}"))));
        self.nodes.push(None);
        self.start(n).await
    }

    pub(super) async fn start(&mut self, n: usize) -> Result<(), Error> {
        let system = if self.inline_workers {
            super::clocks::system_with_clock_skew(self.began, self.clock_skew_seconds[n].clone())
        } else {
            System::new()
        };
        self.nodes[n] = Some(Node::start_in(&system, self.configs[n].clone()).await?);
        Ok(())
    }

    pub(super) async fn stop(&mut self, n: usize) {
        self.nodes[n].take().unwrap().stop().await.unwrap();
    }

    pub(super) fn node(&self, n: usize) -> &Node {
        self.nodes[n].as_ref().unwrap()
    }

    pub(super) fn group(&self, n: usize) -> &Group {
        &self.node(n).nodes.group
    }

    pub(super) fn running(&self) -> impl Iterator<Item = usize> {
        (0..self.nodes.len()).filter(|n| self.nodes[*n].is_some())
    }

    /// Waits until exactly one running node leads and every other has a leader, and returns the
    /// leader's number.
    pub(super) async fn leader(&self) -> usize {
        let leads = |n: &usize| matches!(self.group(*n).status.role(), Role::Leading { .. });
        wait_until(|| {
            self.running().filter(leads).count() == 1
                && self.running().all(|n| self.group(n).status.role() != Role::Leaderless)
        })
        .await;
        self.running().find(leads).unwrap()
    }

    pub(super) fn term(&self, n: usize) -> u64 {
        self.node(n).nodes.storage.store.metadata.vote().unwrap().term
    }

    /// Disconnects these nodes from the network. An empty list reconnects all nodes.
    pub(super) fn cut_off(&self, nodes: &[usize]) {
        self.net.cut_off(nodes.iter().map(|n| *n as u16 + 1));
    }

    /// Publishes the numbered events to `t` through node `via`. Each number is also an idempotency
    /// key, so publishing it again adds nothing.
    pub(super) async fn publish(&self, via: usize, events: std::ops::Range<usize>) {
        for n in events {
            self.node(via)
                .topics()
                .publish_request("t", super::alone::numbered_request(n))
                .await
                .unwrap();
        }
    }

    /// Asserts that all running nodes have the same events in `t`, and returns the events' numbers.
    pub(super) async fn agreed_events(&self) -> Vec<usize> {
        let mut per_node = Vec::new();
        for n in self.running() {
            per_node.push(event_numbers(self.node(n)).await);
        }
        per_node.dedup();
        assert_eq!(per_node.len(), 1, "{per_node:?}");
        per_node.remove(0)
    }
}
