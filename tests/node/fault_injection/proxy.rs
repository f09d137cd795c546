//! TCP proxies between the three nodes of the fault injection test, which can partition them. A
//! partitioned connection hangs instead of closing, as it would behind a failed switch.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::support::{ANY_PORT, reserve_port};

#[derive(Clone, Default)]
pub struct ProxyNetwork {
    /// Each node's process id.
    processes: Arc<Mutex<[u32; 3]>>,
    /// The `(from, to)` pairs of nodes between which no bytes flow.
    blocked: watch::Sender<BTreeSet<(usize, usize)>>,
}

impl ProxyNetwork {
    pub fn set_process_id(&self, node: usize, process: u32) {
        self.processes.lock()[node] = process;
    }

    /// Replaces the partition. Bytes from one node to another are held if `is_blocked(from, to)`.
    pub fn set_partition(&self, is_blocked: impl Fn(usize, usize) -> bool) {
        self.blocked.send_replace(
            (0..9).map(|it| (it / 3, it % 3)).filter(|(from, to)| is_blocked(*from, *to)).collect(),
        );
    }

    /// Starts a proxy to `target`, and returns the address at which the other nodes reach `node`.
    pub fn proxy(&self, node: usize, target: SocketAddr, tasks: &mut JoinSet<()>) -> SocketAddr {
        let listener = reserve_port(ANY_PORT).listen(128).unwrap();
        let network = self.clone();
        let address = listener.local_addr().unwrap();
        tasks.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((mut inbound, from)) = listener.accept().await {
                let network = network.clone();
                while connections.try_join_next().is_some() {}
                connections.spawn(async move {
                    // A node that is still starting has no known process id. No partition is in
                    // force then, so any index will do.
                    let source = network.source_node(from.port(), address.port()).unwrap_or(node);
                    let mut outbound = TcpStream::connect(target).await.ok()?;
                    let (from_source, to_source) = inbound.split();
                    let (from_target, to_target) = outbound.split();
                    tokio::try_join!(
                        network.forward((source, node), from_source, to_target),
                        network.forward((node, source), from_target, to_source)
                    )
                    .ok()
                });
            }
        });
        address
    }

    /// Finds which node opened the connection from `client_port` to `proxy_port`, by looking for
    /// the socket's inode among each process's open files.
    fn source_node(&self, client_port: u16, proxy_port: u16) -> Option<usize> {
        let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
        let endpoints = format!(":{client_port:04X} 0100007F:{proxy_port:04X}");
        let socket = format!(
            "socket:[{}]",
            table.lines().find(|it| it.contains(&endpoints))?.split_whitespace().nth(9)?
        );
        let open_files = |process: &u32| {
            std::fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten()
        };
        self.processes.lock().iter().position(|it| {
            open_files(it)
                .any(|file| file.path().read_link().is_ok_and(|it| it.as_os_str() == &*socket))
        })
    }

    /// Copies one direction of a connection, and pauses while that direction is blocked.
    async fn forward(
        &self,
        direction: (usize, usize),
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
    ) -> std::io::Result<()> {
        let mut blocked = self.blocked.subscribe();
        let mut buffer = vec![0; 1 << 16];
        to.as_ref().set_nodelay(true)?;
        loop {
            let len = from.read(&mut buffer).await?;
            drop(blocked.wait_for(|blocked| !blocked.contains(&direction)).await);
            if len == 0 {
                return to.shutdown().await;
            }
            to.write_all(&buffer[..len]).await?;
        }
    }
}
