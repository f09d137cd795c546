//! Every limit on a queue, a table, a buffer or a wait. A size or a count is a maximum unless its
//! comment says otherwise. docs/reference.md lists the limits that users meet, and docs/concepts.md
//! defines the terms.

use std::time::Duration;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

// HTTP requests and connections from clients.
/// The size of a request's line and headers.
pub(crate) const HEAD_BYTES: usize = 64 * KIB;
/// The number of headers in an event, or in a subscription's `headers` setting.
pub(crate) const MAX_HEADERS: usize = 100;
/// The size of an event's path and query. A delivery appends them to the subscription's URL, and
/// the HTTP client accepts no request target over 65,534 bytes.
pub(crate) const TARGET_BYTES: usize = 56 * KIB;
/// The size of a subscription's URL.
pub(crate) const URL_BYTES: usize = 8000;
/// The default of `max_hops`, the highest `nightdesk-hops` header that an incoming event may have.
/// Each delivery adds one to that header, so the limit ends a loop in which deliveries come back as
/// new events.
pub(crate) const DEFAULT_MAX_HOPS: u32 = 16;
/// The default of a topic's `max_body`.
pub(crate) const DEFAULT_MAX_BODY_BYTES: u64 = 25 * MIB as u64;
/// The highest `max_body` that a topic may set.
pub(crate) const MAX_BODY_BYTES: u64 = 100 * MIB as u64;
/// The JSON body of an API request, and a value that a JSON pointer extracts from an event.
pub(crate) const API_BODY_BYTES: usize = 64 * KIB;
/// The settings document that `nightdesk apply` sends.
pub(crate) const APPLY_BYTES: usize = 4 * MIB;
/// How many times in all a PATCH is tried, if other changes keep coming between its read and its
/// write.
pub(crate) const PATCH_TRIES: usize = 8;
/// A topic's `reply.body`.
pub(crate) const REPLY_BODY_BYTES: usize = 16 * KIB;
/// How far the time in a provider's signature may be from now, in either direction.
pub(crate) const SIGNATURE_TOLERANCE: Duration = Duration::from_secs(300);
/// The backlog of a listening TCP socket.
pub(crate) const LISTEN_BACKLOG: u32 = 4096;
/// The default of `max_connections`.
pub(crate) const CLIENT_CONNECTIONS: usize = 16_384;
/// How long a client's connection may be idle. It exceeds the 60 s after which most load balancers
/// close an idle connection themselves.
pub(crate) const IDLE_CONNECTION_TIMEOUT: Duration = Duration::from_secs(75);
/// How long an event's body may stall, and how long an API request's whole body may take.
pub(crate) const BODY_STALL_TIMEOUT: Duration = Duration::from_secs(30);
/// The least average rate of an event's upload. A large body holds memory budget while it arrives,
/// so it must not trickle for ever.
pub(crate) const MIN_BODY_BYTES_PER_SECOND: u32 = 4096;
/// How long the rest of a rejected request is read and discarded, so that its sender receives the
/// error before the connection closes.
pub(crate) const CLOSE_LINGER: Duration = Duration::from_secs(5);
/// Concurrent streams on one HTTP/2 connection.
pub(crate) const HTTP2_STREAMS: u32 = 256;
pub(crate) const TLS_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// A short allowance, which has three uses. A connection that has been idle this long is closed
/// when another client needs its slot. A large upload may fall this far behind
/// `CONTENDED_MIN_BODY_BYTES_PER_SECOND` while others wait for memory. A WebSocket has this long
/// for its last writes at shutdown.
pub(crate) const GRACE_PERIOD: Duration = Duration::from_secs(2);
/// The least rate of a large upload while other uploads wait for memory.
pub(crate) const CONTENDED_MIN_BODY_BYTES_PER_SECOND: u32 = MIB as u32;
/// How long a stopping node waits for its clients' connections to finish.
pub(crate) const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
/// The longest `stop_delay`.
pub(crate) const MAX_STOP_DELAY: Duration = Duration::from_secs(600);

// Events between ingest and the log. Large events have their own memory budget, so that they cannot
// starve small ones.
/// At ingest, an event with a larger body counts as large. Delivery has a threshold of its own,
/// `SCAN_BYTES`.
pub(crate) const SMALL_EVENT_BYTES: usize = 128 * KIB;
/// The memory budget for small events.
pub(crate) const SMALL_IN_FLIGHT_BYTES: usize = 32 * MIB;
/// The memory budget for large events.
pub(crate) const LARGE_IN_FLIGHT_BYTES: usize = 256 * MIB;
/// The records in one batch. A larger event gets a batch of its own.
pub(crate) const BATCH_BYTES: usize = MIB;
/// Batches that a node has proposed and that have no result yet.
pub(crate) const BATCHES_IN_FLIGHT: usize = 64;
/// The longest that events wait for earlier batches to finish before they leave in a batch of their
/// own. The wait makes batches grow with the load. It is capped so that a distant leader does not
/// cost each event a second round trip.
pub(crate) const BATCH_LINGER: Duration = Duration::from_millis(4);
/// How long a request waits for something that it needs, such as a leader or memory budget. An
/// event that is certainly not in the log by then gets 503.
pub(crate) const AVAILABILITY_TIMEOUT: Duration = Duration::from_secs(8);
/// How long after its arrival an event or a change that may be in the log waits for its result. It
/// then gets 504. This replaces `AVAILABILITY_TIMEOUT`, and is not added to it. Senders are
/// promised an answer in 10 s, and the remainder allows for `PROPOSAL_EXPIRY_INTERVAL`.
pub(crate) const RESPONSE_DEADLINE: Duration = Duration::from_millis(9_500);
/// The catalog remembers the result of each proposal, so that a repeated one is applied only once.
/// A seal drops the results for any run of a node that has proposed nothing for this long.
pub(crate) const RESULT_RETENTION: Duration = Duration::from_secs(600);

// Reading topics.
/// The events in one page.
pub(crate) const PAGE_EVENTS: usize = 500;
/// The size at which a page is full.
pub(crate) const PAGE_BYTES: usize = 4 * MIB;
/// How long a read may ask to wait for new events.
pub(crate) const LONG_POLL_MAX_WAIT: Duration = Duration::from_secs(300);
/// How many events one search request examines.
pub(crate) const SEARCH_EVENTS: u64 = 10_000;
/// The most rows of the tables that one read for the API examines.
pub(crate) const SEARCH_ROWS: usize = 10_000;
/// How many bytes one search request reads.
pub(crate) const SEARCH_BYTES: usize = 32 * MIB;
/// Threads that read the log's files.
pub(crate) const READ_THREADS: usize = 2;

// The log and its clock.
/// The leader seals the open chunk when it reaches this size, or any of the next three limits.
pub(crate) const CHUNK_BYTES: u64 = 32 * MIB as u64;
/// Changed rows of the tables count as events, because both stay in memory until the seal.
pub(crate) const CHUNK_EVENTS: u64 = 65_536;
pub(crate) const CHUNK_ENTRIES: u64 = 32_768;
/// The age of the open chunk's oldest event.
pub(crate) const CHUNK_AGE: Duration = Duration::from_secs(3600);
/// Sealed chunks that wait in memory for their index to be written.
pub(crate) const UNINDEXED_CHUNKS: usize = 2;
/// The cache of the newest entries. Entries that are not yet on disk are never evicted from it.
pub(crate) const LOG_CACHE_BYTES: usize = 8 * MIB;
/// The capacity of a buffer for a whole chunk. glibc returns an allocation of over 32 MiB to the system when it is freed,
/// but may keep a smaller one for its thread. The unused part costs no memory.
pub(crate) const UNPOOLED_ALLOCATION_BYTES: usize = 33 * MIB;
/// How much of the log Raft reads at a time.
pub(crate) const LOG_READ_BYTES: usize = MIB;
/// The cache of the on-disk table of dedupe keys.
pub(crate) const KEY_CACHE_BYTES: usize = 8 * MIB;
/// A table file is closed when it reaches this size.
pub(crate) const TABLE_FILE_BYTES: usize = 4 * MIB;
/// The unit in which a table file is read and checksummed.
pub(crate) const TABLE_BLOCK_BYTES: usize = 4 * KIB;
/// How far each merge of table files advances at a seal, at least.
pub(crate) const TABLE_MERGE_STEP_BYTES: usize = 16 * MIB;
/// The cache of table files' lists of blocks.
pub(crate) const TABLE_CACHE_BYTES: usize = 8 * MIB;
/// The table files that one read holds open.
pub(crate) const OPEN_TABLE_FILES: usize = 12;
/// The directory lists a chunk's topics in memory up to this number, and otherwise samples as many.
pub(crate) const LISTED_TOPICS: usize = 64;
/// How long a starting node may take to apply the entries after the last seal.
pub(crate) const LOG_REPLAY_TIMEOUT: Duration = Duration::from_secs(120);
/// How long written entries may stay unsynced under `SyncPolicy::Periodic`.
pub(crate) const SYNC_PERIOD: Duration = Duration::from_secs(5);
/// Events may outlast their retention by 1%, up to this. One *trim entry*, the log entry that
/// removes expired events, can then remove many at once.
pub(crate) const TRIM_SLACK: Duration = Duration::from_secs(60);
/// After a start, no event expires for a tenth of its topic's retention, up to this. The clock may
/// still be wrong at that point.
pub(crate) const EXPIRY_DELAY_AFTER_START: Duration = Duration::from_secs(900);
/// The node's time follows a step of the machine's clock up to this size at once. A larger step is
/// a clock jump, which the node ignores until it is confirmed.
pub(crate) const CLOCK_JUMP_THRESHOLD: Duration = Duration::from_secs(2);
/// How long a clock jump must persist before the node adopts the new time.
pub(crate) const CLOCK_JUMP_ACCEPT_AFTER: Duration = Duration::from_secs(900);
/// When the node's time steps forward by at least this much, the leader adds the step to each
/// topic's retention, so that no event expires early. This applies to any step that the node has
/// taken, including one below `CLOCK_JUMP_THRESHOLD`.
pub(crate) const MIN_TRACKED_CLOCK_JUMP: Duration = Duration::from_secs(1);
/// How many such steps are tracked separately. Beyond that, the oldest are merged into one.
pub(crate) const TRACKED_CLOCK_JUMPS: usize = 64;
/// Two nodes' clocks agree if they differ by no more than this.
pub(crate) const CLOCK_AGREEMENT: Duration = Duration::from_secs(5);
/// An alert is raised when the log's time is more than this ahead of the leader's clock.
pub(crate) const LOG_TIME_AHEAD: Duration = Duration::from_secs(60);
/// How long a request that needs a higher format level waits, in case the level is about to rise.
pub(crate) const FORMAT_LEVEL_WAIT: Duration = Duration::from_secs(2);
/// The longest duration in any setting.
pub(crate) const LONGEST_PERIOD: Duration = Duration::from_secs(100 * 366 * 86_400);

// Delivery, for each subscription.
/// The highest `concurrency` that a subscription may set.
pub(crate) const MAX_CONCURRENCY: u32 = 1024;
/// The length of `retry.waits`.
pub(crate) const RETRY_WAITS: usize = 100;
/// How far in the future a subscription's `start` time may be. A client that means "now" may have a
/// clock that is slightly ahead.
pub(crate) const SUBSCRIPTION_CLOCK_SLACK: Duration = Duration::from_secs(60);
/// The events that a subscription tracks in memory. At this number, it reads no further.
pub(crate) const UNFINISHED_EVENTS: usize = 10_000;
/// Tracked events with the same order key. Further ones are parked in the tables. At format level 1
/// they are only counted, and are read again later.
pub(crate) const QUEUED_PER_KEY: usize = 16;
/// Below this many tracked events, a key's queue may exceed `QUEUED_PER_KEY`, so that a burst does not
/// touch the tables.
pub(crate) const FEW_UNFINISHED_EVENTS: usize = 1024;
/// A busy subscription moves its waiting retries, or its dead letters, to the tables at this number.
pub(crate) const PARK_THRESHOLD: usize = 256;
/// About the most events that move to the tables in one save.
pub(crate) const PARKED_PER_SAVE: usize = 4096;
/// The ranges of offsets that a filtered subscription may want. Beyond that, the last one grows.
pub(crate) const CANDIDATE_RANGES: usize = 16;
/// The combinations of values under which one filter is indexed, unless one list is longer.
pub(crate) const FILTER_INDEX_KEYS: usize = 256;
/// The work of matching one entry's events against the indexes of filters, in bytes read. Past it, every
/// subscription of the topic examines the entry's remaining events itself.
pub(crate) const FILTER_MATCH_BYTES: usize = 8 * MIB;
/// The earlier filters that a subscription remembers, for its delivery history.
pub(crate) const FORMER_FILTERS: usize = 32;
/// How long an idle subscription keeps its actor and its connections.
pub(crate) const IDLE_ACTOR_TIMEOUT: Duration = Duration::from_secs(30);
/// While more subscriptions than this have an actor, one that falls idle ends at once.
pub(crate) const LINGERING_ACTORS: usize = 2048;
/// At most this many running actors are younger than this. One event for very many subscriptions
/// therefore reaches them in groups.
pub(crate) const STARTING_ACTORS: (usize, Duration) = (1024, Duration::from_secs(1));
/// The ranges of expired offsets that a subscription remembers, for its delivery history.
pub(crate) const EXPIRED_RUNS: usize = 256;
/// The separate ranges of cancelled offsets that a subscription may have within its topic's retention.
pub(crate) const CANCELLED_RUNS: usize = 65_536;
/// The most events that are read to count what a replay or a cancellation touches. The rest is estimated.
pub(crate) const COUNTED_EVENTS: u64 = 100_000;
/// How many times a cancellation counts the parked events, if they keep changing. The last count stands.
pub(crate) const COUNT_TRIES: u32 = 3;
/// How long the response to a cancellation waits for it to be carried out.
pub(crate) const CANCELLATION_WAIT: Duration = Duration::from_secs(2);
/// The largest body of an import: one event of the largest size, in base64.
pub(crate) const IMPORT_BYTES: usize = 140 * MIB;
/// How long a subscription is `failing` before that raises an alert. The default first retry comes sooner.
pub(crate) const FAILING_ALERT_AFTER: Duration = Duration::from_secs(7);
/// How much of the catalog table a start parses at a time.
pub(crate) const CATALOG_LOAD_BATCH_BYTES: usize = MIB;
/// How long erased, expired or deleted data waits for a compaction, at most.
pub(crate) const COMPACTION_INTERVAL: Duration = Duration::from_secs(20 * 60);
/// How often a node checks whether a compaction is due.
pub(crate) const COMPACTION_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How often a compaction waits `SEAL_RETRY_DELAY` for retention to finish with the same chunk.
pub(crate) const CHUNK_CLAIM_TRIES: usize = 600;
/// The pause after a compaction that has failed.
pub(crate) const COMPACTION_RETRY_DELAY: Duration = Duration::from_secs(60);
/// The keys in `secrets_key`, and the length of each. A key is not stretched, so it must be random.
pub(crate) const SECRETS_KEYS: usize = 8;
pub(crate) const MIN_SECRETS_KEY_CHARS: usize = 32;
/// How long a change that has secrets waits for a new cluster to adopt this node's key.
pub(crate) const SECRETS_KEY_WAIT: Duration = Duration::from_secs(2);
/// How often one cause of refusals on one topic is logged.
pub(crate) const SENDER_REFUSAL_LOG_INTERVAL: Duration = Duration::from_secs(60);
/// The default of `metrics_subscriptions`.
pub(crate) const METRICS_SUBSCRIPTIONS: usize = 1000;
/// The entries with delivery progress that are in flight. Further reports wait, and share an entry.
pub(crate) const REPORT_ENTRIES_IN_FLIGHT: usize = 2;
/// Events that were read out of turn for probes, and are still tracked. They lie past the *cursor*,
/// which is the next offset that the subscription reads in order.
pub(crate) const PROBED_AHEAD: usize = 1024;
/// The events in one read of the topic.
pub(crate) const SCAN_EVENTS: usize = 256;
/// The size of one read of the topic. For delivery, a larger event counts as large: it is read
/// alone, and its deliveries share one copy. This is unrelated to `SMALL_EVENT_BYTES`.
pub(crate) const SCAN_BYTES: usize = 256 * KIB;
/// Events that have been read and wait in memory to be sent. Any more are read again when needed.
pub(crate) const READ_AHEAD_BYTES: usize = MIB;
/// The wait before a failed read is tried again.
pub(crate) const READ_RETRY_DELAY: Duration = Duration::from_secs(10);
/// After an outage, concurrency ramps up. It grows by one after this long even without a result, so
/// that a few deliveries that hang cannot block the rest.
pub(crate) const RAMP_STEP_TIMEOUT: Duration = Duration::from_secs(1);
/// The total size of the events in flight. A larger event is sent alone.
pub(crate) const SENDING_BYTES: usize = 32 * MIB;
/// How much of a subscriber's response body is read.
pub(crate) const RESPONSE_BYTES: usize = 64 * KIB;
/// How long a delivery waits for the response's body, so that the connection can be reused.
pub(crate) const RESPONSE_WAIT: Duration = Duration::from_millis(250);
/// How long it may take to connect to a subscriber, or to download a JSON Web Key Set.
pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
pub(crate) const IDLE_SUBSCRIBER_CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);
/// A subscriber counts as down once this many different events have failed with no success between.
pub(crate) const FAILURES_FOR_DOWN: usize = 5;
/// The first pause between probes of a subscriber that is down. The pause then doubles.
pub(crate) const MIN_PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// The longest pause between probes.
pub(crate) const MAX_PROBE_INTERVAL: Duration = Duration::from_secs(5);
/// For this long after an outage begins, a probe that gets a 3xx, a 500 or a 501
/// resets the pause to its minimum if untried events remain. Such a subscriber is running, and may
/// accept another event.
pub(crate) const FAST_PROBING_PERIOD: Duration = Duration::from_secs(300);
/// How long changes of progress are collected before they are written to the log.
pub(crate) const SAVE_DELAY: Duration = Duration::from_millis(100);
/// How much of a response's body is stored in the delivery history.
pub(crate) const RECORDED_RESPONSE_BYTES: usize = KIB;
/// A topic's delivery history is stored in two hidden topics, its *journals*. An attempt goes to
/// the second if it is made more than this after its event was stored, and otherwise to the first.
pub(crate) const LATE_ATTEMPT_AFTER: Duration = Duration::from_secs(10);
/// The longest wait that a subscriber can ask for with `Retry-After`.
pub(crate) const MAX_RETRY_AFTER: Duration = Duration::from_secs(86_400);
/// A subscription that has fallen behind its `rate` may make up this much time in one burst,
/// because timers are coarse.
pub(crate) const RATE_SLACK: Duration = Duration::from_millis(5);
/// At format level 1, the runs of consecutive dead letters. Beyond that, the oldest are dropped
/// from the list, but stay in the delivery history.
pub(crate) const DEAD_LETTER_RUNS: usize = 65_536;
/// Runs of consecutive offsets that are queued for replay.
pub(crate) const REPLAY_RUNS: usize = 131_072;
/// The events that one replay request may list.
pub(crate) const REPLAY_EVENTS: usize = 1000;
/// Operators' actions that the subscription's actor has not processed yet.
pub(crate) const PENDING_ACTIONS: usize = 64;
/// The secrets of one subscription or one topic that are valid at the same time.
pub(crate) const MAX_SECRETS: usize = 8;
/// For how long an old secret still signs deliveries after a rotation, by default.
pub(crate) const DEFAULT_SECRET_OVERLAP: Duration = Duration::from_secs(86_400);
/// The steps in a JSON pointer, and the number of pointers in a filter.
pub(crate) const POINTER_STEPS: usize = 32;
/// The nesting depth of a value in a filter. The JSON parser accepts only 128 levels, and a
/// checkpoint wraps the value in further levels of its own. So a value that the API can parse could
/// otherwise make a checkpoint unreadable.
pub(crate) const FILTER_DEPTH: usize = 100;
/// The first and the longest pause before a subscription's actor is restarted after a panic.
pub(crate) const RESTART_PAUSE: (Duration, Duration) =
    (Duration::from_secs(1), Duration::from_secs(60));
/// How long a stopping subscription waits for its deliveries in flight. It then waits up to this
/// long again for its progress to be saved, so a stop can take twice this.
pub(crate) const FINISH_DELIVERIES_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a child actor may take to stop. It is less than the 10 s that its parent has.
pub(crate) const CHILD_STOP_TIMEOUT: Duration = Duration::from_secs(9);

// Answers to callers.
/// The highest `respond.wait`, and the longest that a request for an answer may wait.
pub(crate) const ANSWER_WAIT: Duration = Duration::from_secs(60);
/// The body of an answer that is stored.
pub(crate) const ANSWER_BYTES: usize = MIB;
/// The memory for answers between the subscriber and the log. It must be less than `FRAME_BYTES`, because one
/// entry may hold them all.
pub(crate) const ANSWER_MEMORY: usize = 64 * MIB;
/// An answer that comes within this time of the end of its caller's wait may be committed too late for that caller.
pub(crate) const ANSWER_COMMIT_MARGIN: Duration = Duration::from_millis(100);
/// The memory that a streamed read counts against `delivery_memory`.
pub(crate) const READ_BUFFER_BYTES: usize = 64 * KIB;
/// How long a browser may use the answer to a CORS preflight.
pub(crate) const PREFLIGHT_MAX_AGE: Duration = Duration::from_secs(600);
/// How long a connection to one of a name's addresses may take before the next is tried too, as in RFC 8305.
pub(crate) const NEXT_ADDRESS_DELAY: Duration = Duration::from_millis(250);
/// How much of the start of a response is searched for a status line, if its head is malformed.
pub(crate) const STATUS_LINE_BYTES: usize = KIB;
/// How far in the future a JWT's `nbf` may be, because the issuer's clock may be ahead.
pub(crate) const JWT_LEEWAY: Duration = Duration::from_secs(60);

// Delayed events and schedules.

/// The default `max_delay` of a topic whose senders need a credential.
pub(crate) const DEFAULT_MAX_DELAY: Duration = Duration::from_secs(365 * 86_400);
/// The length of a `Nightdesk-Timer`.
pub(crate) const TIMER_NAME_BYTES: usize = 200;
/// How much of a delayed event one row holds. It is part of the format.
pub(crate) const DELAYED_ROW_BYTES: usize = 16 * KIB;
/// The rows of one topic that one entry releases, and the runs of schedules in one entry.
pub(crate) const RELEASED_PER_ENTRY: usize = 512;
/// The topics whose delayed events one entry releases.
pub(crate) const TOPICS_PER_RELEASE: usize = 256;
/// The pause after a release that has taken all that was due, so that the next is not just one event.
pub(crate) const RELEASE_INTERVAL: Duration = Duration::from_millis(3);
/// The first and the longest pause after a release that has failed.
pub(crate) const RELEASE_RETRY_DELAY: (Duration, Duration) = (Duration::from_millis(5), SECOND);
/// How long a delayed event or a run may be overdue before that raises an alert.
pub(crate) const OVERDUE_ALERT_AFTER: Duration = Duration::from_secs(120);
/// A schedule has missed its runs if the first was due this long before the leader's process started.
pub(crate) const MISSED_BEFORE_START: Duration = SECOND;
/// It has also missed them if the first is this late.
pub(crate) const MISSED_AFTER: Duration = Duration::from_secs(60);
/// How many runs `missed: all` makes up for.
pub(crate) const MISSED_RUNS: usize = 1000;
/// The memory for all schedules of a cluster.
pub(crate) const SCHEDULE_MEMORY: usize = 256 * MIB;
/// How much of the table files a seal rewrites to remove deleted data, roughly.
pub(crate) const TABLE_PURGE_STEP_BYTES: usize = 64 * MIB;

// Between nodes.
/// The default Raft election timeout.
pub(crate) const ELECTION_TIMEOUT: Duration = Duration::from_millis(500);
/// A frame from a cluster member. It must hold the largest event.
pub(crate) const FRAME_BYTES: usize = 128 * MIB;
/// A frame from a caller that has not proved to be a member.
pub(crate) const UNAUTHENTICATED_FRAME_BYTES: usize = 16 * KIB;
/// Connections to the peer port whose callers have not proved to be members.
pub(crate) const UNAUTHENTICATED_PEER_CONNECTIONS: usize = 256;
/// Calls that are handled at once for one connection from a member.
pub(crate) const CALLS_IN_FLIGHT: usize = 4096;
/// The leader's memory budget for proposals that followers forward.
pub(crate) const FORWARDED_BYTES: usize = 192 * MIB;
/// Replication to a follower counts as busy when appends are less than this apart.
pub(crate) const BUSY_APPEND_INTERVAL: Duration = Duration::from_millis(4);
/// While replication is busy, a message that only announces a commit waits this long. If an append
/// follows in that time, it announces the commit instead.
pub(crate) const COMMIT_LINGER: Duration = Duration::from_millis(1);
/// For this long after it has forwarded a proposal, a follower may have a caller that waits for an answer.
pub(crate) const FOLLOWER_CALLER_INTERVAL: Duration = Duration::from_millis(100);
/// The number of appends to one follower that have no answer yet.
pub(crate) const APPENDS_IN_FLIGHT: usize = 1024;
/// The total size of those appends.
pub(crate) const APPEND_WINDOW_BYTES: usize = 16 * MIB;
/// The unit in which files and market records are sent to a peer, and files are put in a backup.
pub(crate) const PIECE_BYTES: usize = MIB;

/// How long connecting to a peer, or exchanging hellos with it, may take.
pub(crate) const PEER_CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a peer may leave a ping on the control connection unanswered. That connection carries
/// small, urgent calls, such as heartbeats and votes.
pub(crate) const CONTROL_CHANNEL_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a peer may leave a ping or an append on the bulk connection unanswered. That second
/// connection to each peer carries log entries, chunks and other large payloads.
pub(crate) const BULK_CHANNEL_TIMEOUT: Duration = Duration::from_secs(60);
/// The lifetime of a connection that is opened for a single request, such as one to join.
pub(crate) const ONE_SHOT_CONNECTION_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a node tries to join a cluster.
pub(crate) const JOIN_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a join token is valid.
pub(crate) const JOIN_TOKEN_LIFETIME: Duration = Duration::from_secs(3600);
/// For how long an expired join token is still reported as expired, and not as unknown.
pub(crate) const EXPIRED_JOIN_TOKEN_RETENTION: Duration = Duration::from_secs(7 * 86_400);
/// How long a leader that is leaving waits for another node to take over.
pub(crate) const HANDOVER_TIMEOUT: Duration = Duration::from_secs(2);

// Catch-up, repair and compaction.
/// How many chunks are fetched at once.
pub(crate) const CONCURRENT_CHUNK_FETCHES: usize = 8;
/// Threads that do I/O on whole chunks.
pub(crate) const BULK_THREADS: usize = 2;
/// The default rate at which a node sends chunks to each peer that catches up from it.
pub(crate) const CATCH_UP_BYTES_PER_SECOND: u64 = 256 * MIB as u64;
/// How long a peer may send nothing before the fetch from it fails.
pub(crate) const PIECE_TIMEOUT: Duration = Duration::from_secs(3);
/// Chunks are fetched in parallel but installed in order. When only the first is still missing, it
/// gets this much longer before it is requested from another peer.
pub(crate) const HEAD_OF_LINE_TIMEOUT: Duration = Duration::from_secs(2);
/// How many times the fetch of one chunk is tried.
pub(crate) const FETCH_TRIES: u32 = 12;
/// How many of its own chunks a node searches, newest first, for one that the cluster also has.
pub(crate) const BACKTRACK_CHUNKS: usize = 4096;
/// How long a read that meets a damaged chunk waits for the repair.
pub(crate) const REPAIR_WAIT: Duration = Duration::from_secs(5);
/// The read rate of the scrub, which is a node's periodic check of its sealed chunks.
pub(crate) const SCRUB_BYTES_PER_SECOND: u64 = 16 * MIB as u64;
pub(crate) const SCRUB_PERIOD: Duration = Duration::from_secs(86_400);
/// A chunk is compacted only if that frees at least this much.
pub(crate) const MIN_COMPACTION_BYTES: u64 = 16 * KIB as u64;
/// A bound on a chunk that a peer sends. A chunk exceeds `CHUNK_BYTES` by the entries that were in
/// flight when its seal was proposed.
pub(crate) const LARGEST_CHUNK_BYTES: u64 = 2048 * MIB as u64;

// The fleet tip: the log position that every live node has reached, from which reads are answered.
/// For how long a node's report of its applied index is valid, by default.
pub(crate) const FLEET_LEASE: Duration = Duration::from_secs(2);
/// How many times a node renews its lease on the fleet tip during one lease period.
pub(crate) const FLEET_RENEWALS_A_LEASE: u32 = 4;
/// How long a node that stops waits for the register to confirm that its lease has ended.
pub(crate) const FLEET_WITHDRAWAL_WAIT: Duration = Duration::from_millis(500);
/// The least time between two reports of one node.
pub(crate) const REPORT_INTERVAL: Duration = Duration::from_millis(3);
/// The least time between two reports while the tip has no readers.
pub(crate) const UNREAD_REPORT_INTERVAL: Duration = Duration::from_millis(40);
/// The tip counts as having no readers once nobody has read it for this long.
pub(crate) const TIP_UNREAD_AFTER: Duration = Duration::from_secs(10);
/// How long a read waits for this node to reach the tip.
pub(crate) const REACH_TIP_TIMEOUT: Duration = Duration::from_secs(1);
/// Saved summaries, over all topics. Before an entry changes a topic, the catalog saves a summary
/// of it, to answer reads at a tip that is before that entry. Beyond this number the oldest is
/// dropped, and its log position can no longer be read.
pub(crate) const PAST_TOPIC_SUMMARIES: usize = 262_144;
/// How long Redis may take to answer.
pub(crate) const REDIS_TIMEOUT: Duration = Duration::from_secs(1);

// Alerts.
/// How long a node must be silent before the alert `node.lost`.
pub(crate) const LOST_AFTER_SECONDS: u32 = 5;
/// The free space at which `disk.low` is raised. A tenth of the disk applies if that is less.
pub(crate) const LOW_DISK_BYTES: u64 = 10 << 30;
/// How often an alert is repeated while its cause lasts.
pub(crate) const ALERT_REPEAT_INTERVAL: Duration = Duration::from_secs(3600);
/// How often the conditions for alerts are checked.
pub(crate) const ALERT_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// Each this many subscriptions add an `ALERT_CHECK_INTERVAL` between two passes over all of them.
pub(crate) const SUBSCRIPTIONS_PER_ALERT_CHECK: usize = 10_000;

// Users.
/// For how long a node trusts its copy of the credentials after it was last known to be up to date.
pub(crate) const ACCESS_LEASE: Duration = Duration::from_secs(3);
pub(crate) const SESSION_LIFETIME: Duration = Duration::from_secs(12 * 3600);
/// A further login ends the user's oldest session.
pub(crate) const SESSIONS_PER_USER: usize = 100;
pub(crate) const TOKENS_PER_USER: usize = 1000;
/// How long the challenge for a login by public key is valid.
pub(crate) const CHALLENGE_LIFETIME: Duration = Duration::from_secs(120);
pub(crate) const PASSWORD_BYTES: std::ops::RangeInclusive<usize> = 8..=1024;
pub(crate) const HASHING_THREADS: usize = 1;
/// A login by password is refused when this many password hashes are queued or running. Setting a
/// password is refused only at twice this number, so that a flood of logins cannot block it.
pub(crate) const HASHES_WAITING: usize = 64;
/// The `Retry-After` of a login that found the password hasher's queue full.
pub(crate) const HASHER_BUSY_RETRY_AFTER: Duration = Duration::from_secs(1);
/// Limits on failed logins, each as a burst size and the interval at which one more is allowed. In
/// order, they apply to a user name from one address, to one address, and to a user name from
/// anywhere.
pub(crate) const LOGIN_RATE_LIMITS: [(u32, Duration); 3] =
    [(10, Duration::from_secs(12)), (60, Duration::from_secs(1)), (100, Duration::from_secs(2))];
/// The keys in a topic's `encrypt_to`.
pub(crate) const ENCRYPTION_RECIPIENTS: usize = 20;

// The WebSocket and the market.
/// The largest frame from a client that is processed. A larger one, up to
/// `SOCKET_FRAME_READ_BYTES`, gets an error, and the connection stays open.
pub(crate) const SOCKET_FRAME_BYTES: usize = 256 * KIB;
/// The largest frame from a client that is read at all. A larger one closes the connection.
pub(crate) const SOCKET_FRAME_READ_BYTES: usize = 2 * MIB;
/// How long a new connection has to authenticate.
pub(crate) const SOCKET_AUTH_TIMEOUT: Duration = Duration::from_secs(10);
/// How often the credential of a quiet socket is checked.
pub(crate) const SOCKET_CREDENTIAL_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How long a client may send nothing. It is pinged three times in this period.
pub(crate) const SOCKET_IDLE_TIMEOUT: Duration = Duration::from_secs(90);
/// How long a write may wait for a client that is not reading.
pub(crate) const SOCKET_WRITE_TIMEOUT: Duration = Duration::from_secs(30);
/// Outgoing frames that are queued for one connection.
pub(crate) const SOCKET_BACKLOG_BYTES: usize = 8 * MIB;
/// Frames from one connection that the market is still processing.
pub(crate) const SOCKET_IN_FLIGHT: usize = 32;
/// The market subscriptions of one connection.
pub(crate) const SOCKET_SUBSCRIPTIONS: usize = 1024;
/// The topics that one connection follows.
pub(crate) const SOCKET_TOPICS: usize = 16;
/// The length of a subject, an id or a `ref`.
pub(crate) const LABEL_BYTES: usize = 256;
/// How long a market request or offer lives if it has no `ttl`.
pub(crate) const DEFAULT_TTL: Duration = Duration::from_secs(60);
pub(crate) const LONGEST_TTL: Duration = Duration::from_secs(86_400);
/// A request's id stays reserved for its buyer this long after the request expires, because offers
/// may still be on their way.
pub(crate) const ID_GRACE: Duration = Duration::from_secs(2);
/// The memory for all requests and offers.
pub(crate) const MARKET_BYTES: usize = 512 * MIB;
/// The part of that memory that one sender may use.
pub(crate) const MARKET_BYTES_PER_SENDER: usize = 128 * MIB;
/// How long publishing to the market waits for a peer that is not yet known to be down.
pub(crate) const MARKET_PEER_TIMEOUT: Duration = Duration::from_millis(500);
/// The pause before the market subscribes to Redis again.
pub(crate) const MARKET_REDIS_RETRY_DELAY: Duration = Duration::from_millis(200);
/// How often expired requests and offers are removed.
pub(crate) const MARKET_SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// The size of a JSON Web Key Set, which holds the keys that verify clients' JWTs.
pub(crate) const JWKS_BYTES: usize = MIB;
/// For how long a downloaded key set is used before it is downloaded again.
pub(crate) const JWKS_CACHE_LIFETIME: Duration = Duration::from_secs(300);
/// The least time between two downloads of the key set, so that made-up key ids cannot flood its server.
pub(crate) const MIN_JWKS_REFRESH_INTERVAL: Duration = Duration::from_secs(1);

// A full disk. Each of these is capped at a sixteenth of the disk.
/// Events are refused when no more than this is free, so that the node's other writes can continue.
pub(crate) const DISK_MARGIN_BYTES: u64 = 64 * MIB as u64;
/// Disk space that the node reserves, in case another program uses up the margin.
pub(crate) const DISK_RESERVE_BYTES: u64 = 16 * MIB as u64;

// Budgets for the whole node. The first five are the defaults of settings.
/// Bytes of requests that are arriving from clients.
pub(crate) const REQUEST_MEMORY: usize = 256 * MIB;
/// Bytes of responses that clients have not read yet.
pub(crate) const RESPONSE_MEMORY: usize = 512 * MIB;
/// Bytes of events that have been read for delivery.
pub(crate) const DELIVERY_MEMORY: usize = 256 * MIB;
pub(crate) const DELIVERY_CONNECTIONS: usize = 8192;
/// How long the client that downloads a backup may leave a piece of it unread.
pub(crate) const BACKUP_STALL_TIMEOUT: Duration = Duration::from_secs(30);
/// The least that a memory budget may be set to.
pub(crate) const MIN_MEMORY_BUDGET: usize = 4 * MIB;
/// A buffer up to this size counts against no budget, because `max_connections` bounds the number
/// of such buffers.
pub(crate) const UNCOUNTED_BYTES: usize = 8 * KIB;
/// File descriptors that are reserved for storage, cluster members, Redis and the runtime.
pub(crate) const RESERVED_DESCRIPTORS: usize = 128;
/// How long a delivery must have run before it can be cancelled in favour of a waiting one. The
/// first value normally applies. The second applies if the waiting subscription's last delivery
/// hung.
pub(crate) const PREEMPT_AFTER: (Duration, Duration) =
    (Duration::from_secs(5), Duration::from_secs(60));
/// How often a waiting delivery tries to preempt a running one.
pub(crate) const PREEMPT_CHECK_INTERVAL: Duration = Duration::from_millis(500);

// What a host may have under way. A host is a program that uses Nightdesk as a library.
/// Calls of one `TopicsClient` that have no result yet.
pub(crate) const CLIENT_CALLS: usize = 1024;
/// One message from a host to a peer.
pub(crate) const HOST_MESSAGE_BYTES: usize = MIB;
/// A host's messages that are waiting to be written to one peer.
pub(crate) const HOST_QUEUE_BYTES: usize = 4 * MIB;
/// Each message counts against `HOST_QUEUE_BYTES` as its payload plus this, so that the number of
/// empty messages is bounded too.
pub(crate) const HOST_MESSAGE_OVERHEAD_BYTES: usize = 256;

// The values that settings may have.
pub(crate) const ELECTION_TIMEOUTS: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(50)..=Duration::from_secs(60);
pub(crate) const FLEET_LEASES: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(100)..=Duration::from_secs(60);

// Timers of consensus.
/// The pause before a node asks the leader again for its commit index.
pub(crate) const READ_INDEX_RETRY_DELAY: Duration = Duration::from_millis(20);
/// How often a node that abstains asks the voters where their logs end.
pub(crate) const VOTER_POLL_INTERVAL: Duration = Duration::from_millis(200);

// Timers of nodes.
/// The least time between two reports of a full disk to the nodes subsystem.
pub(crate) const OUT_OF_SPACE_REPORT_INTERVAL: Duration = Duration::from_millis(100);
/// The pause before a request to change the members is sent again.
pub(crate) const MEMBERSHIP_RETRY_DELAY: Duration = Duration::from_millis(100);
/// How often the leader checks whether the members need a change.
pub(crate) const MEMBERSHIP_REVIEW_INTERVAL: Duration = Duration::from_millis(200);
/// The least time between two handovers by a leader whose disk is full, so that an event that fits
/// on no disk does not keep the nodes handing over.
pub(crate) const FULL_DISK_HANDOVER_INTERVAL: Duration = Duration::from_secs(5);
/// How often a node with no leader asks its peers for their status.
pub(crate) const LEADERLESS_POLL_INTERVAL: Duration = Duration::from_secs(2);
/// The pause before a new node tries again to form or join a cluster.
pub(crate) const JOIN_RETRY_DELAY: Duration = Duration::from_millis(200);

// Timers of network.
/// The first pause before a peer is dialled again. It grows after each failure. It is short,
/// because a refused connection is the first sign that a leader has died.
pub(crate) const MIN_RECONNECT_DELAY: Duration = Duration::from_millis(5);
/// The longest such pause.
pub(crate) const MAX_RECONNECT_DELAY: Duration = Duration::from_secs(1);
/// The pause between two pings on a connection to a peer.
pub(crate) const PEER_PING_INTERVAL: Duration = Duration::from_secs(1);
/// A refused peer keeps trying, so the same refusal is logged only this often.
pub(crate) const REFUSAL_LOG_INTERVAL: Duration = Duration::from_secs(60);
/// The pause after the peer port has failed to accept a connection.
pub(crate) const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
/// How long the certificate that a node issues itself for its peers is valid, both before and
/// after the time of issue, so that the nodes' clocks need not agree.
pub(crate) const PEER_CERTIFICATE_LIFETIME: Duration = Duration::from_secs(30 * 86_400);

// Timers of catch-up.
/// A peer is asked up to three times which chunks it has, and these are the pauses before each try.
/// The first try may fail because a node that has just started is not connected yet.
pub(crate) const CHUNK_OFFER_DELAYS: [Duration; 3] =
    [Duration::ZERO, Duration::from_millis(20), Duration::from_millis(300)];
/// How often the progress of a catch-up is logged.
pub(crate) const CATCH_UP_LOG_INTERVAL: Duration = Duration::from_secs(5);
/// How often a running catch-up checks its downloads.
pub(crate) const CATCH_UP_TICK: Duration = Duration::from_millis(100);
/// The time from a start to the first scrub.
pub(crate) const FIRST_SCRUB_DELAY: Duration = Duration::from_secs(1);
/// The first pause before a failed repair is tried again. It grows after each failure.
pub(crate) const MIN_REPAIR_RETRY_DELAY: Duration = Duration::from_secs(1);
/// The longest such pause.
pub(crate) const MAX_REPAIR_RETRY_DELAY: Duration = Duration::from_secs(60);
/// The pause before a chunk that could not be fetched is tried again.
pub(crate) const CHUNK_RETRY_DELAY: Duration = Duration::from_millis(200);
/// The pause before a seal that a backup or a repair needs is proposed again.
pub(crate) const SEAL_RETRY_DELAY: Duration = Duration::from_millis(100);

// Timers of storage.
/// How often the free disk space is measured.
pub(crate) const SPACE_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// The pause before a write that found the disk full is tried again.
pub(crate) const FULL_DISK_RETRY_DELAY: Duration = Duration::from_millis(100);

// Timers of clocks.
/// How often a node compares its clock with its peers'.
pub(crate) const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// The same just after a start, so that a wrong clock is found before the node can be elected.
pub(crate) const FIRST_CLOCK_CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// How long a peer has to report its clock. A later answer says too little about the time.
pub(crate) const CLOCK_ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

// Timers of the fleet tip.
/// The pause before a report is sent again to a leader that did not answer.
pub(crate) const REGISTER_RETRY_DELAY: Duration = Duration::from_millis(50);
/// The first pause of a reader that waits for the tip to move. It doubles each time.
pub(crate) const MIN_TIP_POLL_INTERVAL: Duration = Duration::from_millis(1);
/// The longest such pause.
pub(crate) const MAX_TIP_POLL_INTERVAL: Duration = Duration::from_millis(20);

// Timers of topics.
/// The pause before a starting node tries again to commit its initial settings (see
/// `topics/bootstrap.rs`). A try fails if there is no leader yet, or another node was first.
pub(crate) const FOUNDING_RETRY_DELAY: Duration = Duration::from_millis(50);
/// The least time between two messages that tell the topics subsystem that entries were applied. On
/// each one, the leader checks whether the open chunk is full and must be sealed.
pub(crate) const LOG_GROWTH_REPORT_INTERVAL: Duration = Duration::from_millis(20);
/// The pause before a batch or a change is proposed again after a failed try, such as one that
/// reached a node which no longer leads.
pub(crate) const PROPOSAL_RETRY_DELAY: Duration = Duration::from_millis(20);
/// How often waiting senders are checked for a timeout.
pub(crate) const PROPOSAL_EXPIRY_INTERVAL: Duration = Duration::from_millis(200);
/// How often the leader looks for expired events and for a chunk to seal.
pub(crate) const RETENTION_CHECK_INTERVAL: Duration = Duration::from_secs(1);

// Timers of the HTTP port.
/// How often idle connections are *shed*, or asked to close, while a new one waits for a slot or a
/// file descriptor.
pub(crate) const SHED_INTERVAL: Duration = Duration::from_millis(100);
/// A connection is *evicted*, or made to close, when a memory budget needs its buffer back. After
/// the eviction of its read buffer, it checks this often whether its pending responses are done.
pub(crate) const EVICTION_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The time from a change of the certificate's files to their reload.
pub(crate) const CERTIFICATE_RELOAD_DELAY: Duration = Duration::from_millis(200);
/// How long the certificate that a node issues itself for its HTTP port is valid.
pub(crate) const HTTP_CERTIFICATE_LIFETIME: Duration = Duration::from_secs(30 * 86_400);

// Units.
pub(crate) const SECOND: Duration = Duration::from_secs(1);
pub(crate) const DAY: Duration = Duration::from_secs(86_400);

// Pull subscriptions.

/// The length of a lease whose worker names none, and the shortest and longest that it may name.
pub(crate) const DEFAULT_LEASE: Duration = Duration::from_secs(30);
pub(crate) const LEASE_LENGTHS: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(100)..=Duration::from_secs(86_400);
/// The longest `delay` of a `nack`.
pub(crate) const NACK_DELAY: Duration = Duration::from_secs(365 * 86_400);
/// The most leases that one call may name.
pub(crate) const LEASES_PER_CALL: usize = 1000;
/// How much of a worker's error is recorded.
pub(crate) const WORKER_ERROR_BYTES: usize = 1024;
/// Above the second number of events in memory, a subscription parks its oldest leases until the first is left.
pub(crate) const LEASES_IN_MEMORY: (usize, usize) = (2048, 4096);
/// The most calls of workers that a leader holds, over all subscriptions.
pub(crate) const WORKER_CALLS: usize = 50_000;
/// How long past its `wait` a `receive` may be held for a read or a commit that could bring it an event.
pub(crate) const RECEIVE_GRACE: Duration = Duration::from_secs(1);
/// The pause before a worker's call is tried again, because the leader or the subscription's actor has changed.
pub(crate) const WORKER_RETRY_DELAY: Duration = Duration::from_millis(50);
/// A pull subscription is down when events have waited this long with no call from a worker.
pub(crate) const NO_WORKER_TIMEOUT: Duration = Duration::from_secs(300);
/// A worker's call that changes nothing else is saved only this often.
pub(crate) const LAST_WORKER_PRECISION: Duration = Duration::from_secs(30);

// Durable machines

/// The size of an instance's state.
pub(crate) const INSTANCE_STATE_BYTES: usize = 256 * KIB;
/// The length of an instance's key, of its label, and of a timer's name.
pub(crate) const INSTANCE_NAME_BYTES: usize = 512;
pub(crate) const INSTANCE_TIMERS: usize = 100;
/// How many of an instance's steps its row lists.
pub(crate) const RECENT_STEPS: usize = 5;
/// The labels that a machine's instances may have at one time. They are counted in memory.
pub(crate) const MACHINE_LABELS: usize = 500;
/// The transitions that are counted for a machine. Further ones are not.
pub(crate) const MACHINE_TRANSITIONS: usize = 2000;
/// The body of a machine's input. A step's request holds it twice.
pub(crate) const STEP_INPUT_BYTES: usize = 8 * MIB;
pub(crate) const STEP_EVENTS: usize = 100;
/// The total size of the events that one step publishes.
pub(crate) const STEP_EVENT_BYTES: usize = 2 * MIB;
/// How long the input of a parked instance waits before it is tried once more.
pub(crate) const PARKED_INPUT_WAIT: Duration = Duration::from_secs(365 * 86_400);
/// How long a step waits for the host program to register its machine, as it does just after a start.
pub(crate) const HANDLER_WAIT: Duration = Duration::from_secs(3);
