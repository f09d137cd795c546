//! Runs the `nightdesk` binary as a child process of a test, either as a node or as a command.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpSocket;
use tokio::process::{Child, Command};

use super::{Api, TOKEN, with_timeout};

/// A command that runs the binary in `folder`, with an empty environment. The variable
/// `NIGHTDESK_BINARY` selects another binary than the one that cargo built.
pub fn nightdesk(folder: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(
        std::env::var("NIGHTDESK_BINARY").unwrap_or(env!("CARGO_BIN_EXE_nightdesk").into()),
    );
    command.args(arguments).current_dir(folder).env_clear().stdin(Stdio::null()).kill_on_drop(true);
    command
}

/// A node in a child process, which is killed when this value is dropped.
pub struct Process {
    child: Child,
    pub api: Api,
}

impl Process {
    /// Runs `nightdesk serve` on a free loopback port, with `TOKEN` as the admin token.
    pub async fn serve(folder: &Path, arguments: &[&str]) -> Self {
        let mut command = nightdesk(folder, &["serve", "--listen", "127.0.0.1:0"]);
        Process::start(
            command
                .args(arguments)
                .env("NIGHTDESK_ADMIN_TOKEN", TOKEN)
                .env("NIGHTDESK_LOG", "error"),
        )
        .await
    }

    /// Spawns a node, and waits for the first line of its output, which has its address.
    pub async fn start(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let line = with_timeout(BufReader::new(child.stdout.take().unwrap()).lines().next_line())
            .await
            .unwrap();
        let address =
            line.expect("the node did not start").split_once("://").unwrap().1.parse().unwrap();
        Process { child, api: Api(address) }
    }

    pub fn id(&self) -> u32 {
        self.child.id().unwrap()
    }

    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id().unwrap());
        assert!(std::process::Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// Sends a signal and waits for the exit. Returns the exit code, or `None` if a signal killed
    /// it.
    pub async fn signal_and_wait(mut self, signal: &str) -> Option<i32> {
        self.signal(signal);
        with_timeout(self.child.wait()).await.unwrap().code()
    }
}

/// A loopback address whose port the system chooses.
pub const ANY_PORT: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

/// Binds `address` without listening. A node can then bind the same port after each restart, while the system gives
/// it to no other test.
pub fn reserve_port(address: SocketAddr) -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).and_then(|()| socket.bind(address)).unwrap();
    socket
}

/// Runs a command to its end. Returns its exit code, and its stdout followed by its stderr.
pub async fn run(command: &mut Command) -> (i32, String) {
    let output = with_timeout(command.output()).await.unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into(),
    )
}

/// The path and contents of every file under `folder`, sorted by path.
pub fn read_files(folder: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut all = Vec::from_iter(paths.flat_map(|it| {
        if it.is_dir() { read_files(&it) } else { vec![(it.clone(), std::fs::read(it).unwrap())] }
    }));
    all.sort();
    all
}
