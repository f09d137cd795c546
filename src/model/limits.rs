//! Every bound on a queue, a table, a buffer or a wait. docs/reference.md lists those that users meet.

use std::time::Duration;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

// Requests.
pub(crate) const HEAD_BYTES: usize = 64 * KIB;
pub(crate) const HEADERS: usize = 100;
/// Of an event's path and query, and of a subscription's URL. A delivery joins the two, and the
/// HTTP client takes no target over 65,534 bytes.
pub(crate) const TARGET_BYTES: usize = 56 * KIB;
pub(crate) const URL_BYTES: usize = 8000;
/// How many deliveries may lead to an event, unless a setting says otherwise.
pub(crate) const HOPS: u32 = 16;
pub(crate) const DEFAULT_MAX_BODY_BYTES: u64 = 25 * MIB as u64;
pub(crate) const MAX_BODY_BYTES: u64 = 100 * MIB as u64;
pub(crate) const API_BODY_BYTES: usize = 64 * KIB;
pub(crate) const APPLY_BYTES: usize = 4 * MIB;
pub(crate) const REPLY_BODY_BYTES: usize = 16 * KIB;
/// How far from now the time in a provider's signature may be.
pub(crate) const SIGNATURE_AGE: Duration = Duration::from_secs(300);
pub(crate) const BACKLOG: u32 = 4096;
pub(crate) const CONNECTIONS: usize = 16_384;
/// Longer than the 60 s after which most load balancers give up an idle connection themselves.
pub(crate) const IDLE_CONNECTION: Duration = Duration::from_secs(75);
pub(crate) const BODY_PAUSE: Duration = Duration::from_secs(30);
/// A large body holds room while it comes, so it may not trickle for ever.
pub(crate) const SLOWEST_BODY_BYTES_A_SECOND: u32 = 4096;
/// How long the rest of a refused request is read and thrown away, so that its sender sees why.
pub(crate) const LINGER: Duration = Duration::from_secs(5);
pub(crate) const STREAMS: u32 = 256;
pub(crate) const TLS_HANDSHAKE: Duration = Duration::from_secs(10);
/// When others wait for a connection or for room: how long one may be idle, and how slow a large body.
pub(crate) const GRACE: Duration = Duration::from_secs(2);
pub(crate) const CROWDED_BYTES_A_SECOND: u32 = MIB as u32;
pub(crate) const DRAIN_CONNECTIONS: Duration = Duration::from_secs(5);

// Events between the door and the log. Large ones have room of their own, and starve no others.
pub(crate) const SMALL_EVENT_BYTES: usize = 128 * KIB;
pub(crate) const SMALL_IN_FLIGHT_BYTES: usize = 32 * MIB;
pub(crate) const LARGE_IN_FLIGHT_BYTES: usize = 256 * MIB;
pub(crate) const BATCH_BYTES: usize = MIB;
pub(crate) const BATCHES_IN_FLIGHT: usize = 64;
/// How long a batch waits for the one before it. Beyond that the wait is distance, not load.
pub(crate) const BATCH_LINGER: Duration = Duration::from_millis(4);
pub(crate) const HOLD: Duration = Duration::from_secs(8);
/// Short of the promised 10 s by more than a sweep for overdue events takes to come round.
pub(crate) const ANSWER: Duration = Duration::from_millis(9_500);
/// How long the catalog keeps the answers for a node that has gone quiet.
pub(crate) const ANSWER_MEMORY: Duration = Duration::from_secs(600);

// Reading.
pub(crate) const PAGE_EVENTS: usize = 500;
pub(crate) const PAGE_BYTES: usize = 4 * MIB;
pub(crate) const LONG_POLL: Duration = Duration::from_secs(300);
pub(crate) const SEARCH_EVENTS: u64 = 10_000;
pub(crate) const SEARCH_BYTES: usize = 32 * MIB;
pub(crate) const READ_THREADS: usize = 2;

// The log.
pub(crate) const CHUNK_BYTES: u64 = 32 * MIB as u64;
pub(crate) const CHUNK_EVENTS: u64 = 65_536;
pub(crate) const CHUNK_ENTRIES: u64 = 32_768;
pub(crate) const CHUNK_AGE: Duration = Duration::from_secs(3600);
pub(crate) const UNINDEXED_CHUNKS: usize = 2;
pub(crate) const TAIL_BYTES: usize = 8 * MIB;
pub(crate) const LOG_READ_BYTES: usize = MIB;
pub(crate) const KEY_CACHE_BYTES: usize = 8 * MIB;
/// How long a start may take to apply the log since the last seal.
pub(crate) const REPLAY: Duration = Duration::from_secs(120);
pub(crate) const SYNC_PERIOD: Duration = Duration::from_secs(5);
/// Events may outlast their retention by a hundredth, up to this, so that trims are few.
pub(crate) const TRIM_SLACK: Duration = Duration::from_secs(60);
/// After a start nothing expires for a tenth of its retention, up to this.
pub(crate) const CLOCK_SETTLING: Duration = Duration::from_secs(900);
/// Of the clock. Beyond so many, the oldest count as one.
pub(crate) const LEAPS: usize = 64;
/// A clock that moves by less than this at once is being kept right, and has not jumped.
pub(crate) const CLOCK_STEP: Duration = Duration::from_secs(2);
/// How long a jump of the clock must last before it is believed.
pub(crate) const CLOCK_JUMP: Duration = Duration::from_secs(900);
/// Two nodes' clocks agree if they differ by no more than this.
pub(crate) const CLOCK_AGREEMENT: Duration = Duration::from_secs(5);
/// When the log's time is further ahead of the leader's clock, an operator is told.
pub(crate) const LOG_TIME_AHEAD: Duration = Duration::from_secs(60);
/// How long a request that needs the next format level waits for it, since it may be about to rise.
pub(crate) const LEVEL_WAIT: Duration = Duration::from_secs(2);
pub(crate) const LONGEST_PERIOD: Duration = Duration::from_secs(100 * 366 * 86_400);

// Delivery, for each subscription.
pub(crate) const CONCURRENCY: u32 = 1024;
pub(crate) const RETRY_WAITS: usize = 100;
pub(crate) const UNFINISHED_EVENTS: usize = 10_000;
pub(crate) const QUEUED_PER_KEY: usize = 16;
pub(crate) const PROBED_AHEAD: usize = 1024;
pub(crate) const SCAN_EVENTS: usize = 256;
pub(crate) const SCAN_BYTES: usize = 256 * KIB;
/// Events that have been read and wait their turn. Any more are read again when it comes.
pub(crate) const HELD_BYTES: usize = MIB;
/// How long after a failed read it is tried again.
pub(crate) const REREAD: Duration = Duration::from_secs(10);
pub(crate) const RAMP_PATIENCE: Duration = Duration::from_secs(1);
pub(crate) const SENDING_BYTES: usize = 32 * MIB;
pub(crate) const RESPONSE_BYTES: usize = 64 * KIB;
/// How long a response's body is awaited, for the sake of using its connection again.
pub(crate) const RESPONSE_WAIT: Duration = Duration::from_millis(250);
pub(crate) const CONNECT: Duration = Duration::from_secs(5);
pub(crate) const IDLE_SUBSCRIBER_CONNECTION: Duration = Duration::from_secs(30);
pub(crate) const FAILURES_FOR_DOWN: usize = 5;
pub(crate) const FIRST_PROBE: Duration = Duration::from_secs(1);
pub(crate) const SLOWEST_PROBE: Duration = Duration::from_secs(5);
/// How long a subscriber that refuses events is probed at the first pace.
pub(crate) const EAGER_PROBES: Duration = Duration::from_secs(300);
pub(crate) const SAVE_DELAY: Duration = Duration::from_millis(100);
pub(crate) const RECORDED_RESPONSE_BYTES: usize = KIB;
pub(crate) const PROMPT_ATTEMPT: Duration = Duration::from_secs(10);
pub(crate) const RETRY_AFTER: Duration = Duration::from_secs(86_400);
/// How much of its rate a subscription may make up for at once, since timers are coarse.
pub(crate) const RATE_SLACK: Duration = Duration::from_millis(5);
/// Runs of consecutive offsets. Beyond that the oldest leave the list, and stay in the record.
pub(crate) const DEAD_RUNS: usize = 65_536;
pub(crate) const REPLAY_RUNS: usize = 131_072;
pub(crate) const REPLAY_EVENTS: usize = 1000;
/// Actions that its actor has not taken up yet.
pub(crate) const ERRANDS: usize = 64;
pub(crate) const SECRETS: usize = 8;
pub(crate) const OVERLAP: Duration = Duration::from_secs(86_400);
pub(crate) const POINTER_STEPS: usize = 32;
/// Of a value in a filter. Format 1 could not read a checkpoint with one of 119.
pub(crate) const FILTER_DEPTH: usize = 100;
/// The first and the longest pause before a subscription's actor is started again after a panic.
pub(crate) const RESTART_PAUSE: (Duration, Duration) =
    (Duration::from_secs(1), Duration::from_secs(60));
pub(crate) const FINISH_DELIVERIES: Duration = Duration::from_secs(2);

// Between nodes.
pub(crate) const ELECTION_TIMEOUT: Duration = Duration::from_millis(500);
/// Room for the largest event.
pub(crate) const FRAME_BYTES: usize = 128 * MIB;
pub(crate) const STRANGER_FRAME_BYTES: usize = 16 * KIB;
/// Connections that have not shown themselves to be a member's.
pub(crate) const STRANGERS: usize = 256;
pub(crate) const CALLS_IN_FLIGHT: usize = 4096;
pub(crate) const FORWARDED_BYTES: usize = 192 * MIB;
/// Entries that come this close are a stream, and news of a commit waits a little for the next.
pub(crate) const BUSY_APPENDS: Duration = Duration::from_millis(4);
pub(crate) const COMMIT_LINGER: Duration = Duration::from_millis(1);
pub(crate) const APPENDS_IN_FLIGHT: usize = 1024;
pub(crate) const APPEND_WINDOW_BYTES: usize = 16 * MIB;
pub(crate) const PIECE_BYTES: usize = MIB;

pub(crate) const PEER_CONNECT: Duration = Duration::from_secs(5);
pub(crate) const CONTROL_SILENCE: Duration = Duration::from_secs(5);
pub(crate) const BULK_SILENCE: Duration = Duration::from_secs(60);
/// A connection for one petition.
pub(crate) const VISIT: Duration = Duration::from_secs(20);
pub(crate) const JOIN: Duration = Duration::from_secs(30);
pub(crate) const INVITATION: Duration = Duration::from_secs(3600);
/// How long one that has expired can still be told from one that never was.
pub(crate) const INVITATION_MEMORY: Duration = Duration::from_secs(7 * 86_400);
pub(crate) const HANDOVER: Duration = Duration::from_secs(2);

// Catching up and mending.
pub(crate) const RANGES: usize = 8;
pub(crate) const BULK_THREADS: usize = 2;
/// What a node gives each peer that catches up from it.
pub(crate) const CATCH_UP_BYTES_A_SECOND: u64 = 256 * MIB as u64;
pub(crate) const PIECE_SILENCE: Duration = Duration::from_secs(3);
/// How long all other ranges may wait for the first, before another peer gets it.
pub(crate) const STARVING: Duration = Duration::from_secs(2);
pub(crate) const FETCH_TRIES: u32 = 12;
pub(crate) const BACKTRACK_CHUNKS: usize = 4096;
/// How long a read waits for the damage that it met to be mended.
pub(crate) const MENDING_WAIT: Duration = Duration::from_secs(5);
pub(crate) const SCRUB_BYTES_A_SECOND: u64 = 16 * MIB as u64;
pub(crate) const SCRUB_PERIOD: Duration = Duration::from_secs(86_400);
pub(crate) const LEAST_THINNING_BYTES: u64 = 16 * KIB as u64;
/// A chunk runs over its size by what was in flight when it was sealed.
pub(crate) const LARGEST_CHUNK_BYTES: u64 = 2048 * MIB as u64;

// The fleet tip.
pub(crate) const FLEET_LEASE: Duration = Duration::from_secs(2);
/// Under load, a node reports no more often than this.
pub(crate) const REPORT_GAP: Duration = Duration::from_millis(3);
/// Or than this, if the tip has not been read for `READER_MEMORY`.
pub(crate) const UNREAD_REPORT_GAP: Duration = Duration::from_millis(40);
pub(crate) const READER_MEMORY: Duration = Duration::from_secs(10);
/// How long a read waits for this node to reach the tip.
pub(crate) const BEHIND: Duration = Duration::from_secs(1);
/// Changes of topics that are remembered while the tip is held.
pub(crate) const PAST_CHANGES: usize = 262_144;
pub(crate) const REDIS_SILENCE: Duration = Duration::from_secs(1);

// Alerts.
pub(crate) const LOST_AFTER_SECONDS: u32 = 5;
/// Or a tenth of the disk, if that is less.
pub(crate) const LOW_DISK_BYTES: u64 = 10 << 30;
pub(crate) const ALERT_REPEAT: Duration = Duration::from_secs(3600);

// Users.
/// For how long after it has last caught up a node trusts the credentials that it knows.
pub(crate) const ACCESS_LEASE: Duration = Duration::from_secs(3);
pub(crate) const SESSION: Duration = Duration::from_secs(12 * 3600);
pub(crate) const SESSIONS_A_USER: usize = 100;
pub(crate) const TOKENS_A_USER: usize = 1000;
pub(crate) const CHALLENGE: Duration = Duration::from_secs(120);
pub(crate) const PASSWORD_BYTES: std::ops::RangeInclusive<usize> = 8..=1024;
pub(crate) const HASHING_THREADS: usize = 1;
pub(crate) const HASHES_WAITING: usize = 64;
/// Failed logins at once, and how often one more is allowed: for a name from one address, for one
/// address, and for a name from anywhere.
pub(crate) const ATTEMPTS: [(u32, Duration); 3] =
    [(10, Duration::from_secs(12)), (60, Duration::from_secs(1)), (100, Duration::from_secs(2))];
pub(crate) const RECIPIENTS: usize = 20;

// The socket.
pub(crate) const SOCKET_FRAME_BYTES: usize = 256 * KIB;
/// A larger frame is not read to its end, so its connection cannot go on.
pub(crate) const UNREAD_FRAME_BYTES: usize = 2 * MIB;
pub(crate) const SOCKET_AUTH: Duration = Duration::from_secs(10);
pub(crate) const SOCKET_SILENCE: Duration = Duration::from_secs(90);
/// How long a reader may take no byte.
pub(crate) const SOCKET_STALL: Duration = Duration::from_secs(30);
pub(crate) const SOCKET_BACKLOG_BYTES: usize = 8 * MIB;
/// Frames of one connection that the market has not finished with.
pub(crate) const SOCKET_IN_FLIGHT: usize = 32;
pub(crate) const SOCKET_CHANNELS: usize = 1024;
pub(crate) const SOCKET_TOPICS: usize = 16;
/// Of a subject, an id or a `ref`.
pub(crate) const LABEL_BYTES: usize = 256;
pub(crate) const DEFAULT_TTL: Duration = Duration::from_secs(60);
pub(crate) const LONGEST_TTL: Duration = Duration::from_secs(86_400);
/// An id stays its holder's for this long after its last record, for the offers that are on their way.
pub(crate) const ID_GRACE: Duration = Duration::from_secs(2);
pub(crate) const MARKET_BYTES: usize = 512 * MIB;
pub(crate) const SENDER_BYTES: usize = 128 * MIB;
/// How long a publisher waits for a peer that has not been given up on yet.
pub(crate) const MARKET_PEER: Duration = Duration::from_millis(500);
pub(crate) const JWKS_BYTES: usize = MIB;
pub(crate) const JWKS_AGE: Duration = Duration::from_secs(300);

// A full disk. Each of these is a sixteenth of the disk, if that is less.
/// Events are refused when no more than this is free, so that the rest can go on.
pub(crate) const DISK_MARGIN_BYTES: u64 = 64 * MIB as u64;
/// Held for the case that another program takes the margin.
pub(crate) const DISK_RESERVE_BYTES: u64 = 16 * MIB as u64;

// Budgets for the whole node. Each is the default of a setting.
pub(crate) const REQUEST_MEMORY: usize = 256 * MIB;
pub(crate) const RESPONSE_MEMORY: usize = 512 * MIB;
pub(crate) const DELIVERY_MEMORY: usize = 256 * MIB;
pub(crate) const DELIVERY_CONNECTIONS: usize = 8192;
/// How long the reader of a backup may leave a piece of it unread.
pub(crate) const BACKUP_STALL: Duration = Duration::from_secs(30);
/// The least that a budget of memory may be set to.
pub(crate) const LEAST_MEMORY: usize = 4 * MIB;
/// A buffer up to this size counts against no budget, since `max_connections` bounds their number.
pub(crate) const UNCOUNTED_BYTES: usize = 8 * KIB;
/// Descriptors that are kept for storage, members of the cluster, Redis and the runtime.
pub(crate) const RESERVED_DESCRIPTORS: usize = 128;
/// How long a delivery runs before it can be ended to let in that of a subscriber which answers,
/// and that of any subscriber.
pub(crate) const PREEMPT_AFTER: (Duration, Duration) =
    (Duration::from_secs(5), Duration::from_secs(60));

// What a host program may have under way.
/// Calls of one `TopicsClient` that have no result yet.
pub(crate) const CLIENT_CALLS: usize = 1024;
/// One message from a host to a peer.
pub(crate) const HOST_MESSAGE_BYTES: usize = MIB;
/// A host's messages that are waiting to be written to one peer.
pub(crate) const HOST_QUEUE_BYTES: usize = 4 * MIB;
/// What a message counts besides its payload, so that empty messages are bounded too.
pub(crate) const HOST_MESSAGE_OVERHEAD_BYTES: usize = 256;

// The values that settings may have.
pub(crate) const ELECTION_TIMEOUTS: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(50)..=Duration::from_secs(60);
pub(crate) const FLEET_LEASES: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(100)..=Duration::from_secs(60);

/// How often a node renews its lease on the fleet tip within one lease.
pub(crate) const FLEET_RENEWALS_A_LEASE: u32 = 4;
/// How long a node that stops waits for the register to confirm that its lease has ended.
pub(crate) const FLEET_WITHDRAWAL_WAIT: Duration = Duration::from_millis(500);
/// How often a PATCH is merged again when another change comes between its read and its write.
pub(crate) const PATCH_TRIES: usize = 8;
