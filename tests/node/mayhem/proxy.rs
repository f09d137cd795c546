//! What lies between the nodes. A connection that is cut hangs, as it would behind a dead switch.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

/// Bound and not listening, so that a node can have it again after a restart, and nobody else.
pub fn keep_port() -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).and_then(|()| socket.bind(([127, 0, 0, 1], 0).into())).unwrap();
    socket
}

#[derive(Clone, Default)]
pub struct Wiring {
    processes: Arc<Mutex<[u32; 3]>>,
    cut: watch::Sender<BTreeSet<(usize, usize)>>,
}

impl Wiring {
    pub fn runs_as(&self, node: usize, process: u32) {
        self.processes.lock()[node] = process;
    }

    pub fn cut(&self, severs: impl Fn(usize, usize) -> bool) {
        self.cut.send_replace(
            (0..9).map(|it| (it / 3, it % 3)).filter(|(from, to)| severs(*from, *to)).collect(),
        );
    }

    /// The address at which the others reach `node`.
    pub fn proxy(&self, node: usize, target: SocketAddr, tasks: &mut JoinSet<()>) -> SocketAddr {
        let (listener, wiring) = (keep_port().listen(128).unwrap(), self.clone());
        let address = listener.local_addr().unwrap();
        tasks.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((mut near, from)) = listener.accept().await {
                let wiring = wiring.clone();
                while connections.try_join_next().is_some() {}
                connections.spawn(async move {
                    // One that is still starting is not known yet, and nothing is cut then.
                    let (caller, mut far) = (
                        wiring.caller(from.port(), address.port()).unwrap_or(node),
                        TcpStream::connect(target).await.ok()?,
                    );
                    let ((from_near, to_near), (from_far, to_far)) = (near.split(), far.split());
                    tokio::try_join!(
                        wiring.carry((caller, node), from_near, to_far),
                        wiring.carry((node, caller), from_far, to_near)
                    )
                    .ok()
                });
            }
        });
        address
    }

    fn caller(&self, port: u16, ours: u16) -> Option<usize> {
        let (table, ends) = (
            std::fs::read_to_string("/proc/net/tcp").unwrap(),
            format!(":{port:04X} 0100007F:{ours:04X}"),
        );
        let socket = format!(
            "socket:[{}]",
            table.lines().find(|it| it.contains(&ends))?.split_whitespace().nth(9)?
        );
        let files = |process: &u32| {
            std::fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten()
        };
        self.processes.lock().iter().position(|it| {
            files(it).any(|file| file.path().read_link().is_ok_and(|it| it.as_os_str() == &*socket))
        })
    }

    async fn carry(
        &self,
        way: (usize, usize),
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
    ) -> std::io::Result<()> {
        let (mut cut, mut piece) = (self.cut.subscribe(), vec![0; 1 << 16]);
        to.as_ref().set_nodelay(true)?;
        loop {
            let len = from.read(&mut piece).await?;
            drop(cut.wait_for(|cut| !cut.contains(&way)).await);
            if len == 0 {
                return to.shutdown().await;
            }
            to.write_all(&piece[..len]).await?;
        }
    }
}
