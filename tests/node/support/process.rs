use std::path::{Path, PathBuf};
use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::{Api, TOKEN, soon};

/// The binary, to be run in `folder`, with none of the caller's variables.
pub fn nightdesk(folder: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(
        std::env::var("NIGHTDESK_BINARY").unwrap_or(env!("CARGO_BIN_EXE_nightdesk").into()),
    );
    command.args(arguments).current_dir(folder).env_clear().stdin(Stdio::null()).kill_on_drop(true);
    command
}

/// A node that is killed when this is dropped.
pub struct Process {
    child: Child,
    pub api: Api,
}

impl Process {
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

    pub async fn start(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let line =
            soon(BufReader::new(child.stdout.take().unwrap()).lines().next_line()).await.unwrap();
        let address = line.expect("it did not start").split_once("://").unwrap().1.parse().unwrap();
        Process { child, api: Api(address) }
    }

    pub fn id(&self) -> u32 {
        self.child.id().unwrap()
    }

    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id().unwrap());
        assert!(std::process::Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// Gives its exit code.
    pub async fn end(mut self, signal: &str) -> Option<i32> {
        self.signal(signal);
        soon(self.child.wait()).await.unwrap().code()
    }
}

/// Its exit code, and all that it printed.
pub async fn run(command: &mut Command) -> (i32, String) {
    let output = soon(command.output()).await.unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into(),
    )
}

pub fn files(folder: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut all = Vec::from_iter(paths.flat_map(|it| {
        if it.is_dir() { files(&it) } else { vec![(it.clone(), std::fs::read(it).unwrap())] }
    }));
    all.sort();
    all
}
