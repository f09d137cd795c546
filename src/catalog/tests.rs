//! Tests that apply log entries to a catalog. Other modules' tests also use the helpers
//! that build entries and records.

use std::time::Duration;

use bytes::Bytes;

use super::state::AppliedEntry;
use super::*;
use crate::model::{
    Accept, Caller, ClusterId, DedupeKey, Entry, EntryKind, EventId, LogId, LogIndex, Method,
    NodeId, Offset, RecordBuilder, Start, SubscriptionSpec, Timestamp, TokenHash, TopicId,
    TopicSpec,
};

const ORIGIN: Origin = Origin { node: NodeId(1), boot: 1 };

/// An entry whose time is `index` seconds after the epoch.
pub(crate) fn entry(index: u64, kind: EntryKind, data: impl Into<Bytes>) -> Entry {
    let id = LogId { term: 1, leader: NodeId(1), index: LogIndex(index) };
    Entry { id, time: Timestamp(index * 1000), kind, data: data.into() }
}

/// An entry whose data is a `Stamp` followed by `rest`. The stamp's sequence number is `index`, and
/// it marks all earlier proposals as settled.
pub(crate) fn stamped(index: u64, kind: EntryKind, rest: &[u8]) -> Entry {
    let mut data = Vec::new();
    Stamp { origin: ORIGIN, sequence: index, settled: index }.write(&mut data);
    entry(index, kind, [&data, rest].concat())
}

/// The settings of a topic that accepts events from anyone.
pub(crate) fn open_topic(name: &str) -> TopicSpec {
    TopicSpec { accept: Accept::Open {}.into(), ..TopicSpec::new(name.parse().unwrap()) }
}

pub(crate) fn put(spec: TopicSpec) -> Change {
    Change::put_topic(spec, Precondition::Anything)
}

/// An anonymous POST to `topic`. `key` selects a dedupe key.
pub(crate) fn record(topic: u64, id: EventId, body: &[u8], key: Option<u8>) -> Vec<u8> {
    let mut builder = RecordBuilder::new(TopicId(topic), Caller::ANONYMOUS, Method::Post, "", None);
    builder.body(body);
    let dedupe = key.map(|key| builder.dedupe_for(DedupeKey([key; 16])));
    builder.finish(id, dedupe)
}

/// A catalog, and the index of the next entry. The first entry creates a topic, which therefore has
/// the id 0. Each entry is one second later than the one before.
struct Log(Catalog, u64);

impl Log {
    fn new(spec: TopicSpec) -> Self {
        let mut log = Log(Catalog::default(), 0);
        assert_eq!(log.change(put(spec)), Ok(Changed::Created));
        log
    }

    fn apply(&mut self, entry: impl FnOnce(u64) -> Entry) -> AppliedEntry {
        self.1 += 1;
        self.0.apply(&entry(self.1 - 1), &SealedKeys::new()).unwrap()
    }

    fn change(&mut self, change: Change) -> Result<Changed, ChangeRefusal> {
        match self.apply(|index| stamped(index, EntryKind::Change, &to_json(&change))).result {
            ApplyResult::Change(result) => result,
            other => panic!("{other:?}"),
        }
    }

    fn publish(&mut self, body: &str, key: Option<u8>) -> EventResult {
        let record = record(0, EventId::new(self.1, 0), body.as_bytes(), key);
        match self.apply(|index| stamped(index, EntryKind::Events, &record)).result {
            ApplyResult::Events(results) => results[0],
            other => panic!("{other:?}"),
        }
    }

    /// Applies a trim, and returns the topic's first offset afterwards.
    fn trim(&mut self, revision: u64, first: u64) -> Offset {
        let revision = LogIndex(revision);
        let first = Offset(first);
        let trim =
            Trim { topic: TopicId(0), revision, first, bytes_before: 0, oldest: Timestamp(0) };
        self.apply(|index| entry(index, EntryKind::Trim, to_json(&[trim])));
        self.0.topic(TopicId(0)).unwrap().first
    }

    fn subscribe(&mut self, start: Start) -> Result<Changed, ChangeRefusal> {
        let mut spec = SubscriptionSpec::new("s".parse().unwrap(), "http://h".parse().unwrap());
        spec.start = start;
        self.change(Change::PutSubscription {
            topic: "a".parse().unwrap(),
            spec,
            start: None,
            secret: crate::model::Secret(String::new()),
            spare: true,
            owner: None,
            expect: Precondition::Anything,
        })
    }
}

#[test]
fn a_dedupe_key_gives_one_event_within_its_window() {
    let mut log = Log::new(TopicSpec {
        dedupe_window: Some(Duration::from_secs(3).into()),
        ..open_topic("a")
    });
    assert_eq!(log.publish("x", Some(1)), EventResult::Stored(Offset(0)));
    assert_eq!(log.publish("x", Some(1)), EventResult::Duplicate(EventId::new(1, 0), Offset(0)));
    assert_eq!(log.publish("y", Some(1)), EventResult::KeyReused);
    assert_eq!(log.publish("x", Some(1)), EventResult::Stored(Offset(1)));
}

#[test]
fn the_dedupe_key_of_a_trimmed_event_can_be_used_again() {
    let mut log = Log::new(open_topic("a"));
    log.publish("x", Some(1));
    log.trim(0, 1);
    assert_eq!(log.publish("x", Some(1)), EventResult::Stored(Offset(1)));
}

#[test]
fn a_batch_proposed_twice_is_stored_once_even_across_a_checkpoint() {
    let mut log = Log::new(open_topic("a"));
    let batch = stamped(1, EntryKind::Events, &record(0, EventId::new(0, 0), b"x", None)).data;
    let first = log.apply(|index| entry(index, EntryKind::Events, batch.clone())).result;
    log.apply(|index| entry(index, EntryKind::Seal, ""));
    log.0 = serde_json::from_slice(&to_json(&log.0)).unwrap();
    assert_eq!(log.apply(|index| entry(index, EntryKind::Events, batch.clone())).result, first);
    assert_eq!(log.publish("y", None), EventResult::Stored(Offset(1)));
    assert_eq!(
        log.apply(|index| entry(index, EntryKind::Events, batch)).result,
        ApplyResult::Stale
    );
}

#[test]
fn topic_and_credential_are_checked_again_when_an_event_is_applied() {
    let mut log = Log::new(open_topic("a"));
    log.change(put(TopicSpec::new("a".parse().unwrap()))).unwrap();
    assert_eq!(log.publish("x", None), EventResult::Unauthorized);
    log.change(Change::DeleteTopic { name: "a".parse().unwrap(), expect: Precondition::Anything })
        .unwrap();
    log.change(put(open_topic("a"))).unwrap();
    assert_eq!(
        log.publish("x", None),
        EventResult::NoTopic,
        "the new topic of that name is another"
    );
}

#[test]
fn a_trim_by_a_retention_that_has_since_changed_does_nothing() {
    let mut log = Log::new(open_topic("a"));
    log.publish("x", None);
    log.change(put(open_topic("a"))).unwrap();
    assert_eq!(log.trim(0, 1), Offset(0));
    assert_eq!(log.trim(2, 2), Offset(0), "past the end");
    assert_eq!(log.trim(2, 1), Offset(1));
}

#[test]
fn a_subscription_starts_within_its_topic_and_its_start_cannot_change() {
    let mut log = Log::new(open_topic("a"));
    log.publish("x", None);
    assert_eq!(log.subscribe(Start::Offset(Offset(2))), Err(ChangeRefusal::StartIsAhead));
    assert_eq!(log.subscribe(Start::Time(Timestamp(999_000))), Err(ChangeRefusal::StartIsAhead));
    assert_eq!(log.subscribe(Start::Earliest), Ok(Changed::Created));
    assert_eq!(log.subscribe(Start::Latest), Err(ChangeRefusal::StartIsFixed));
    assert_eq!(
        log.0
            .topic_named("a")
            .unwrap()
            .subscriptions
            .get("s")
            .unwrap()
            .backlog(Offset(0)..Offset(1)),
        1
    );
}

#[test]
fn each_entry_is_applied_by_the_format_level_at_its_log_position() {
    let found = Change::Found { cluster: ClusterId(1), token: TokenHash::of(b"t") };
    let encode_as = |caller, change: &Change| {
        change.encode(
            &RecordBuilder::new(TopicId::AUDIT, caller, Method::Post, "", None)
                .finish(EventId::new(0, 0), None),
        )
    };
    let revoke = Change::RevokeToken { id: Caller(1) };
    for (level, result_without_caller, revoke_result) in [
        (1, Ok(Changed::Replaced), Ok(Changed::Narrowed)),
        (2, Err(ChangeRefusal::Unauthorized), Err(ChangeRefusal::LastAdmin)),
    ] {
        let mut log = Log::new(open_topic("a"));
        log.change(found.clone()).unwrap();
        log.apply(|index| entry(index, EntryKind::Cluster, to_json(&ClusterCommand::Level(level))));
        assert_eq!(log.change(put(open_topic("a"))), result_without_caller);
        assert_eq!(
            log.0.authorize_change(Caller(1), &revoke, Timestamp(0)),
            Err(ChangeRefusal::LastAdmin),
            "for a proposer"
        );
        let answer = log
            .apply(|index| stamped(index, EntryKind::Change, &encode_as(Caller(1), &revoke)))
            .result;
        assert_eq!(answer, ApplyResult::Change(revoke_result));
    }
}

#[test]
fn a_key_that_expired_before_a_reset_of_the_clock_stays_expired() {
    let mut log = Log::new(TopicSpec {
        dedupe_window: Some(Duration::from_secs(60).into()),
        ..open_topic("a")
    });
    log.apply(|index| entry(index, EntryKind::Cluster, to_json(&ClusterCommand::Level(2))));
    let keyed = |key| record(0, EventId::new(0, 0), b"x", Some(key));
    log.apply(|index| stamped(index, EntryKind::Events, &keyed(1)));
    log.apply(|index| Entry {
        time: Timestamp(1_000_000),
        ..stamped(index, EntryKind::Events, &keyed(2))
    });
    let sealed_keys =
        log.apply(|index| entry(index, EntryKind::Seal, RESET_CLOCK)).sealed.unwrap().keys;
    assert_eq!(log.0.time(), Timestamp(4000));
    let answer = log
        .0
        .apply(&stamped(5, EntryKind::Events, &[keyed(1), keyed(2)].concat()), &sealed_keys)
        .unwrap()
        .result;
    assert_eq!(
        answer,
        ApplyResult::Events(vec![
            EventResult::Stored(Offset(2)),
            EventResult::Duplicate(EventId::new(0, 0), Offset(1))
        ])
    );
}

#[test]
fn a_run_that_was_prepared_under_former_settings_of_its_topic_is_not_made() {
    let mut log = Log::new(open_topic("a"));
    let spec: crate::model::ScheduleSpec = from_json(br#"{"name":"s","every":"1s"}"#).unwrap();
    let (name, due) = (spec.name.clone(), Timestamp(1000));
    let (topic, expect) = ("a".parse().unwrap(), Precondition::Anything);
    log.change(Change::PutSchedule { topic, spec, first_run: due, expect }).unwrap();
    log.change(put(TopicSpec::new("a".parse().unwrap()))).unwrap();
    for (topic_revision, expected) in [(0, (ApplyResult::Stale, 0)), (2, (ApplyResult::Done, 1))] {
        let runs = ScheduleRuns {
            topic: TopicId(0),
            name: name.clone(),
            expected: (LogIndex(1), due),
            topic_revision: LogIndex(topic_revision),
            runs: vec![due],
            next_run: Some(Timestamp(2000)),
        };
        let mut event = RecordBuilder::new(TopicId(0), Caller::HOST, Method::Post, "", None);
        event.body(b"");
        let data = Release { schedules: vec![runs], ..Release::default() }
            .encode(&event.finish(EventId::new(log.1, 0), None));
        let result = log.apply(|index| entry(index, EntryKind::Release, data)).result;
        assert_eq!((result, log.0.topic(TopicId(0)).unwrap().next.0), expected);
    }
}

#[test]
fn time_never_goes_back() {
    let mut log = Log::new(open_topic("a"));
    log.publish("x", None);
    log.apply(|index| Entry { time: Timestamp(5), ..entry(index, EntryKind::Seal, "") });
    assert_eq!(log.0.time(), Timestamp(1000));
}

#[test]
fn an_entry_that_cannot_be_read_is_an_error_and_is_not_skipped() {
    let mut catalog = Catalog::default();
    let error = catalog
        .apply(&stamped(0, EntryKind::Change, br#"{"teleport":{}}"#), &SealedKeys::new())
        .unwrap_err();
    assert!(error.to_string().contains("newer release"), "{error}");
    assert_eq!(catalog.applied(), None);
}

#[test]
fn a_join_token_admits_one_node_until_it_expires() {
    let mut log = Log::new(open_topic("a"));
    let mut command =
        |command| log.apply(|index| entry(index, EntryKind::Cluster, to_json(&command))).result;
    let invite = || ClusterCommand::Invite { token: TokenHash::of(b"t"), expires: Timestamp(7000) };
    let redeem = |node| ClusterCommand::Redeem { token: TokenHash::of(b"t"), node: NodeId(node) };
    let answers = [redeem(2), invite(), redeem(2), invite(), redeem(3), redeem(2), redeem(2)]
        .map(&mut command);
    let rejected = ApplyResult::Uninvited;
    let done = || ApplyResult::Done;
    assert_eq!(
        answers,
        [
            rejected(InvitationError::Unknown),
            done(),
            done(),
            done(),
            rejected(InvitationError::Used),
            done(),
            rejected(InvitationError::Expired)
        ]
    );
}

#[test]
fn a_format_level_beyond_this_release_is_an_error() {
    let level = |level| entry(0, EntryKind::Cluster, to_json(&ClusterCommand::Level(level)));
    assert!(Catalog::default().apply(&level(2), &SealedKeys::new()).is_ok());
    assert!(Catalog::default().apply(&level(3), &SealedKeys::new()).is_err());
}

#[test]
fn a_topic_can_be_read_at_past_positions_until_they_are_released() {
    let mut log = Log::new(open_topic("a"));
    log.0.retain_readable_positions();
    log.publish("one", None);
    log.publish("two", None);
    log.change(Change::DeleteTopic { name: "a".parse().unwrap(), expect: Precondition::Anything })
        .unwrap();
    log.change(put(open_topic("a"))).unwrap();
    let seen = |at| log.0.topic_at("a", LogIndex(at)).map(|it| (it.id.0, it.next.0));
    assert_eq!(
        [0, 1, 2, 3, 4].map(seen),
        [Some((0, 0)), Some((0, 1)), Some((0, 2)), None, Some((4, 0))]
    );
    assert_eq!([2, 3, 4].map(|at| log.0.topics_at("", 9, LogIndex(at), |_| true).len()), [1, 0, 1]);

    log.0.release_positions_before(LogIndex(2));
    assert!(
        log.0.readable_positions() == (LogIndex(2)..=LogIndex(4))
            && log.0.has_readable_event_before(TopicId(0), Offset(2))
    );
    assert!(
        log.0.release_positions_before(LogIndex(3))
            && !log.0.has_readable_event_before(TopicId(0), Offset(2))
    );
}

#[test]
fn a_seal_stores_only_the_rows_that_have_changed() {
    let mut log = Log::new(open_topic("a"));
    for n in 0..100 {
        log.change(put(open_topic(&format!("t{n}")))).unwrap();
    }
    log.subscribe(Start::Earliest).unwrap();
    log.0.level = 2;
    assert!(log.0.take_sealed().rows.len() >= 2 * 102);
    assert_eq!(log.0.take_sealed().rows.len(), 0);
    log.publish("x", None);
    assert_eq!(log.0.take_sealed().rows.len(), 1, "the topic's state, but not its settings");
}

#[test]
fn only_a_trim_past_missing_events_or_the_deletion_of_their_topic_excuses_them() {
    let log = Log::new(open_topic("a"));
    let excuses = |entry| log.0.would_remove(&entry, TopicId(0), Offset(5));
    let trim = |topic, first| {
        let trim = Trim {
            topic: TopicId(topic),
            revision: LogIndex(0),
            first: Offset(first),
            bytes_before: 0,
            oldest: Timestamp(0),
        };
        entry(1, EntryKind::Trim, to_json(&[trim]))
    };
    let delete = |name: &str| {
        let change =
            Change::DeleteTopic { name: name.parse().unwrap(), expect: Precondition::Anything };
        stamped(1, EntryKind::Change, &to_json(&change))
    };
    assert_eq!(
        [trim(0, 5), delete("a"), trim(0, 4), trim(1, 5), delete("b")].map(excuses),
        [true, true, false, false, false]
    );
}
