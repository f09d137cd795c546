//! The command line's timeouts. The node's own are in `model/limits.rs`, which is private to the library.

use std::time::Duration;

/// The pause before a retry. It also limits how long a connection to the service may be idle, and
/// how long reading a response body may take.
pub(crate) const LISTEN_RETRY_DELAY: Duration = Duration::from_millis(500);
/// How long the service may take to answer. This is long because a developer may have paused the
/// service in a debugger.
pub(crate) const SERVICE_TIMEOUT: Duration = Duration::from_secs(600);
/// How long to wait for a node's response. It is longer than the longest long poll of the API.
pub(crate) const RESPONSE_TIMEOUT: Duration = Duration::from_secs(330);
/// The connection counts as lost after this long without a frame. A node pings three times within
/// this period.
pub(crate) const SOCKET_IDLE_TIMEOUT: Duration = Duration::from_secs(90);
/// The largest `--duration` that is accepted.
pub(crate) const MAX_BENCH_DURATION: Duration = Duration::from_secs(3600);
/// The benchmark fails if events are outstanding and none is delivered for this long.
pub(crate) const DELIVERY_STALL_TIMEOUT: Duration = Duration::from_secs(20);
/// The lifetime of requests and offers. A request with no offer by then counts as taking this long.
pub(crate) const BENCH_RECORD_TTL: Duration = Duration::from_secs(5);
/// `event import` sends at most this many events, or else this many bytes of JSON, in one call.
pub(crate) const IMPORT_BATCH_EVENTS: usize = 500;
pub(crate) const IMPORT_BATCH_BYTES: usize = 4 << 20;
/// The longest line that `event import` reads. The largest event is shorter.
pub(crate) const IMPORT_LINE_BYTES: u64 = 140 << 20;
/// How long one call of `work` or `listen --subscription` waits for an event.
pub(crate) const RECEIVE_WAIT: &str = "20s";
/// How much of the end of a failed command's standard error is recorded. The node keeps 1,024 bytes of an error.
pub(crate) const RECORDED_STDERR_BYTES: usize = 900;
/// The lease that `listen --subscription` takes, and extends while the service works or is down.
pub(crate) const LISTEN_LEASE: Duration = Duration::from_secs(30);
