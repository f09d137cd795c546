//! The connection to a Redis server, which the fleet tip and the market can use for shared state.
//!
//! No error contains the password. An error of type `String` is a clause such as "that has failed:
//! …", which the caller appends to a sentence that names Redis.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Client, ErrorKind, FromRedisValue, RedisError, ScriptInvocation,
};
use tokio::sync::Mutex;

use crate::model::{Invalid, limits};

/// A Redis server. Clones share one connection, which is opened again after a failure.
#[derive(Clone)]
pub struct RedisServer {
    client: Client,
    link: Arc<Mutex<Option<RedisLink>>>,
}

/// One connection. It never reconnects by itself, because a caller may need to know that Redis
/// could have restarted. After a failure, [`RedisServer::link`] opens one with a higher number.
#[derive(Clone)]
pub(crate) struct RedisLink {
    connection: MultiplexedConnection,
    number: u64,
    /// A command has failed, so the connection must be replaced.
    broken: Arc<AtomicBool>,
}

impl std::fmt::Debug for RedisServer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("RedisServer").field(&self.address()).finish()
    }
}

impl RedisServer {
    /// Connects to a URL such as `redis://:PASSWORD@host:6379/0`, or `rediss://` for TLS. Only a
    /// wrong URL or password is an error. A server that is down or busy is tried again at each use.
    pub async fn connect(url: &str) -> Result<Self, crate::error::Error> {
        let server = RedisServer::from_url(url)?;
        Box::pin(server.check()).await?;
        Ok(server)
    }

    /// Parses the URL, without connecting.
    pub(crate) fn from_url(url: &str) -> Result<Self, Invalid> {
        let problem = "must be a URL such as redis://:PASSWORD@host:6379/0, or rediss:// for TLS; percent-encode the password";
        let client = Client::open(url).map_err(|_| Invalid::new("redis", problem))?;
        Ok(RedisServer { client, link: Arc::default() })
    }

    /// Pings the server. Only a wrong URL or password is an error, because a node must start and
    /// accept events even while Redis is down, busy, loading or out of disk space.
    pub(crate) async fn check(&self) -> Result<(), Invalid> {
        let ping =
            async { redis::cmd("PING").exec_async(&mut self.open_connection().await?).await };
        let Err(error) = ping.await else { return Ok(()) };
        // The client library wraps the replies to AUTH and SELECT in its own errors, so only the
        // text identifies the cause.
        let mentions = |text| error.to_string().contains(text);
        if error.kind() == ErrorKind::AuthenticationFailed && !mentions("max number of clients")
            || matches!(error.code(), Some("NOAUTH" | "NOPERM" | "WRONGPASS"))
            || mentions("Authentication required")
        {
            let problem = format!("{} does not accept this user and password", self.address());
            return Err(Invalid::new("redis", problem));
        }
        let is_not_redis =
            matches!(error.kind(), ErrorKind::Parse | ErrorKind::InvalidClientConfig);
        if is_not_redis || mentions("DB index") {
            return Err(Invalid::new("redis", self.describe_failure(&error)));
        }
        tracing::warn!("Redis {}", self.describe_failure(&error));
        Ok(())
    }

    /// Returns the shared connection, and opens a new one if there is none or it has failed.
    pub(crate) async fn link(&self) -> Result<RedisLink, String> {
        let mut link = self.link.lock().await;
        if let Some(link) = link.as_ref().filter(|it| !it.broken.load(SeqCst)) {
            return Ok(link.clone());
        }
        let connection = self
            .open_connection()
            .await
            .map_err(|error| format!("that {}", self.describe_failure(&error)))?;
        let number = link.as_ref().map_or(1, |old| old.number + 1);
        Ok(link.insert(RedisLink { connection, number, broken: Arc::default() }).clone())
    }

    /// Subscribes to a Pub/Sub channel, on a separate connection.
    pub(crate) async fn subscribe(&self, channel: &str) -> Result<redis::aio::PubSub, String> {
        let subscribed = async {
            let mut connection = self.client.get_async_pubsub().await?;
            connection.subscribe(channel).await.map(|()| connection)
        };
        let answer = tokio::time::timeout(limits::REDIS_TIMEOUT, subscribed)
            .await
            .map_err(|_| "that does not answer")?;
        answer.map_err(|error| format!("that {}", self.describe_failure(&error)))
    }

    async fn open_connection(&self) -> Result<MultiplexedConnection, RedisError> {
        let timeout = Some(limits::REDIS_TIMEOUT);
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(timeout)
            .set_response_timeout(timeout);
        self.client.get_multiplexed_async_connection_with_config(&config).await
    }

    fn address(&self) -> String {
        self.client.get_connection_info().addr().to_string()
    }

    fn describe_failure(&self, error: &RedisError) -> String {
        format!("cannot be used at {}: {error}", self.address())
    }
}

impl RedisLink {
    /// Identifies the connection. The first is 1, and each later one is higher.
    pub(crate) fn number(&self) -> u64 {
        self.number
    }

    pub(crate) async fn run<T: FromRedisValue>(
        &self,
        script: &ScriptInvocation<'_>,
    ) -> Result<T, String> {
        script.invoke_async(&mut self.connection.clone()).await.map_err(|error| {
            // Reconnect after any error. For example, a primary that has become a replica would
            // refuse writes on this connection for ever.
            self.broken.store(true, SeqCst);
            format!("that has failed: {error}")
        })
    }
}

/// Runs a real `redis-server` for tests.
#[cfg(test)]
pub(crate) mod process {
    use std::process::Stdio;

    use tokio::process::{Child, Command};

    /// A server on a Unix socket in a temporary folder, so that it can restart at the same address.
    pub(crate) struct Redis {
        folder: tempfile::TempDir,
        child: Option<Child>,
    }

    impl Redis {
        pub(crate) async fn new() -> Self {
            let mut redis = Redis { folder: tempfile::tempdir().unwrap(), child: None };
            redis.start().await;
            redis
        }

        pub(crate) fn url(&self) -> String {
            format!("redis+unix://{}/socket", self.folder.path().display())
        }

        /// Starts the server with the data of the last `SAVE`, if any, and waits until it answers.
        pub(crate) async fn start(&mut self) {
            let mut command = Command::new("redis-server");
            command
                .args(["--port", "0", "--unixsocket", "socket", "--save", ""])
                .current_dir(&self.folder);
            self.child = Some(
                command.stdout(Stdio::null()).kill_on_drop(true).spawn().expect("redis-server"),
            );
            while self.command("PING").await.is_err() {
                assert!(
                    self.child.as_mut().unwrap().try_wait().unwrap().is_none(),
                    "redis-server has ended"
                );
                tokio::time::sleep(std::time::Duration::from_millis(5)).await;
            }
        }

        pub(crate) async fn kill(&mut self) {
            self.child.take().unwrap().kill().await.unwrap();
        }

        pub(crate) async fn command(&self, name: &str) -> redis::RedisResult<redis::Value> {
            redis::cmd(name)
                .query_async(
                    &mut super::RedisServer::from_url(&self.url())
                        .unwrap()
                        .open_connection()
                        .await?,
                )
                .await
        }
    }
}

#[cfg(test)]
#[tokio::test]
async fn only_a_wrong_url_or_password_stops_a_start() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    for (url, answer, starts) in [
        ("", "-MISCONF Errors writing to the AOF file", true),
        ("", "-BUSY Redis is busy running a script", true),
        ("", "-MASTERDOWN Link with MASTER is down", true),
        (":password@", "-ERR max number of clients reached", true),
        ("", "-NOAUTH Authentication required", false),
        (":password@", "-WRONGPASS invalid username-password pair", false),
        ("", "-ERR DB index is out of range", false),
        ("", "HTTP/1.1 400 Bad Request", false),
    ] {
        for database in [0, 1] {
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
            let url = format!("redis://{url}{}/{database}", listener.local_addr().unwrap());
            tokio::spawn(async move {
                let mut stream = listener.accept().await.unwrap().0;
                while let Ok(byte) = stream.read_u8().await {
                    // Each command in Redis's protocol starts with `*`.
                    if byte == b'*' {
                        let _ = stream.write_all(format!("{answer}\r\n").as_bytes()).await;
                    }
                }
            });
            let checked = RedisServer::from_url(&url).unwrap().check().await;
            assert_eq!(checked.is_ok(), starts, "{url} {answer}: {checked:?}");
        }
    }
}
