//! Tests reading events from the store: paging, lookups, damaged files, and the removal of expired
//! chunks. A chunk is a run of log entries that a seal closes. Once sealed, it has a `log` file
//! with its entries and an `index` file that locates its events.

use std::sync::Arc;

use nightdesk_actors::System;

use super::{all_entries, append, file_path, flip_bit, open};
use crate::catalog::tests::{entry, open_topic, put, record, stamped};
use crate::catalog::{ApplyResult, EventResult, to_json};
use crate::model::{Entry, EntryKind, EventId, LogIndex, Offset, Timestamp, TopicId};
use crate::storage::{Disk, MemoryDisk, PageRequest, Store};

const TOPIC: TopicId = TopicId(0);

/// A running store on a disk in memory.
pub(super) struct Log {
    disk: Arc<MemoryDisk>,
    system: System,
    pub(super) store: Store,
}

fn id_of(offset: u64) -> EventId {
    EventId::new(offset * 700_000, offset)
}

impl Log {
    /// Creates topics 0 and 1 with ten events each: four in the chunk at log index 0, three in the
    /// chunk at 7, and three in the open chunk at 11. Event `n` of topic 0 has the dedupe key `n`,
    /// and a body of bytes with the value `n`.
    pub(super) async fn filled() -> Self {
        let disk = Arc::new(MemoryDisk::default());
        let (system, store) = open(disk.clone()).await.unwrap();
        let log = Log { disk, system, store };
        for name in ["a", "b"] {
            log.commit(|index| stamped(index, EntryKind::Change, &to_json(&put(open_topic(name)))))
                .await;
        }
        for n in 0..10 {
            let pair = [
                record(0, id_of(n), &[n as u8; 10], Some(n as u8)),
                record(1, id_of(n + 100), b"b", None),
            ];
            log.commit(|index| stamped(index, EntryKind::Events, &pair.concat())).await;
            if n == 3 || n == 6 {
                log.seal().await;
            }
        }
        log
    }

    /// Appends and applies the entry that `entry` builds for the next log index.
    async fn commit(&self, entry: impl FnOnce(u64) -> Entry) -> ApplyResult {
        let entry = entry(self.store.log.bounds().1.map_or(0, |last| last.index.0 + 1));
        append(&self.store, std::slice::from_ref(&entry)).await;
        self.store.applier.apply(&entry).await.unwrap()
    }

    /// Seals the open chunk, and waits for its checkpoint.
    async fn seal(&self) {
        let mut checkpoints = self.store.chunks.checkpoints();
        self.commit(|index| entry(index, EntryKind::Seal, "")).await;
        checkpoints.changed().await.unwrap();
    }

    /// Stops the store, lets `while_stopped` change its files, starts it, and applies its log.
    async fn reopened(self, while_stopped: impl FnOnce(&dyn Disk)) -> Self {
        self.system.stop().await.unwrap();
        while_stopped(&*self.disk);
        let (system, store) = open(self.disk.clone()).await.unwrap();
        for entry in all_entries(&store).await {
            store.applier.apply(&entry).await.unwrap();
        }
        Log { system, store, ..self }
    }

    /// Reads a page of topic 0, and returns the first byte of each body.
    async fn bodies(&self, from: u64, events: usize, bytes: usize) -> Vec<u8> {
        let page = self
            .store
            .events
            .page(TOPIC, PageRequest { from: Offset(from), events, bytes })
            .await
            .unwrap()
            .unwrap();
        page.events.iter().map(|event| event.body()[0]).collect()
    }

    /// Asserts that each event of topic 0 can be read and found by id, and that its dedupe key is
    /// still known.
    async fn assert_intact(&self) {
        assert_eq!(self.bodies(0, 100, usize::MAX).await, Vec::from_iter(0..10));
        for n in 0..10 {
            assert_eq!(
                self.store.events.offset_of(TOPIC, id_of(n)).await.unwrap(),
                Some(Offset(n))
            );
            let duplicate = record(0, id_of(50), &[n as u8; 10], Some(n as u8));
            let answer = self.commit(|index| stamped(index, EntryKind::Events, &duplicate)).await;
            assert_eq!(
                answer,
                ApplyResult::Events(vec![EventResult::Duplicate(id_of(n), Offset(n))])
            );
        }
    }

    /// Expires the events of `topic` that are older than `cutoff`, in milliseconds.
    async fn trim(&self, topic: u64, cutoff: u64) {
        let trim = self
            .store
            .events
            .trim_to(TopicId(topic), LogIndex(topic), Timestamp(cutoff))
            .await
            .unwrap()
            .unwrap();
        self.commit(|index| entry(index, EntryKind::Trim, to_json(&[trim]))).await;
    }

    fn has_file(&self, first: u64, kind: &str) -> bool {
        self.disk.open(&file_path(first, kind)).is_ok()
    }
}

#[tokio::test]
async fn a_page_runs_across_chunks_and_ends_at_either_limit() {
    let log = Log::filled().await.reopened(|_| {}).await;
    assert_eq!(log.bodies(2, 6, usize::MAX).await, [2, 3, 4, 5, 6, 7]);
    assert_eq!(log.bodies(3, 100, 250).await, [3, 4]);
    assert_eq!(log.bodies(3, 100, 0).await, [3]);
    assert_eq!(log.bodies(10, 100, 0).await, [0; 0]);
    assert_eq!(
        log.store.events.offset_of(TOPIC, id_of(100)).await.unwrap(),
        None,
        "it is of the other topic"
    );
    for (time, offset) in [(0, 0), (3000, 1), (3001, 2), (5001, 4), (12_000, 8), (99_000, 10)] {
        assert_eq!(
            log.store.events.offset_at(TOPIC, Timestamp(time)).await.unwrap(),
            Some(Offset(offset)),
            "{time}"
        );
    }
}

#[tokio::test]
async fn a_lost_checkpoint_or_key_table_is_rebuilt() {
    let faults: [fn(&dyn Disk); _] = [
        |_| {},
        |disk| disk.remove("group-0/keys.redb").unwrap(),
        |disk| disk.open("group-0/keys.redb").unwrap().set_len(100).unwrap(),
        |disk| flip_bit(disk, &file_path(10, "checkpoint"), 50),
        |disk| {
            [6, 10]
                .into_iter()
                .for_each(|seal| disk.remove(&file_path(seal, "checkpoint")).unwrap())
        },
    ];
    for fault in faults {
        Log::filled().await.reopened(fault).await.assert_intact().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_damaged_event_or_row_is_never_served() {
    // The positions are in the record of event 4, and in its row of the index.
    for (file, position) in [("log", 200), ("index", 60 + 2 * 104 + 36 + 8 + 30)] {
        let log = Log::filled()
            .await
            .reopened(|disk| flip_bit(disk, &file_path(7, file), position))
            .await;
        let error = log
            .store
            .events
            .page(TOPIC, PageRequest::only(Offset(4)))
            .await
            .unwrap_err()
            .to_string();
        assert!(
            error.contains(&format!("07.{file} is damaged")) && error.contains(" 4"),
            "{error}"
        );
        assert_eq!(log.bodies(5, 100, usize::MAX).await, [5, 6, 7, 8, 9]);
    }
}

#[tokio::test]
async fn a_chunk_is_removed_once_its_events_and_keys_have_expired_at_both_checkpoints() {
    let log = Log::filled().await.reopened(|_| {}).await;
    log.trim(0, 99_000).await;
    log.trim(1, 4000).await;
    let log = log.reopened(|_| {}).await;
    assert!(log.has_file(0, "log"), "the other topic has two events in it");
    log.trim(1, 99_000).await;
    let log = log.reopened(|_| {}).await;
    assert!(log.has_file(0, "index"), "a replay may need its keys");
    let log = log.reopened(|_| {}).await;
    // Move the log time on by over a day, so that the dedupe keys expire, and write new
    // checkpoints.
    for _ in 0..3 {
        log.commit(|index| Entry {
            time: Timestamp(index + 86_500_000),
            ..entry(index, EntryKind::Blank, "")
        })
        .await;
        log.seal().await;
        log.store.log.purge(log.store.log.bounds().1.unwrap());
    }
    let log = log.reopened(|_| {}).await;
    assert!(
        !log.has_file(0, "index")
            && !log.has_file(0, "log")
            && !log.has_file(7, "log")
            && !log.has_file(11, "log")
    );
    let page = log.store.events.page(TOPIC, PageRequest::only(Offset(0))).await.unwrap().unwrap();
    assert_eq!((page.events.len(), page.first, page.next), (0, Offset(10), Offset(10)));
}

/// Topic 0 has no event in every third chunk, so a search must step over those.
#[tokio::test]
async fn events_are_found_in_chunks_with_many_topics_and_stay_while_the_others_expire() {
    const TOPICS: u64 = 2 * crate::model::limits::LISTED_TOPICS as u64;
    let disk = Arc::new(MemoryDisk::default());
    let (system, store) = open(disk.clone()).await.unwrap();
    let log = Log { disk, system, store };
    for topic in 0..TOPICS {
        let change = put(open_topic(&format!("t{topic}")));
        log.commit(|index| stamped(index, EntryKind::Change, &to_json(&change))).await;
    }
    let mut times = Vec::new();
    for chunk in 0..15 {
        let n = times.len() as u64;
        let own = (chunk % 3 != 1).then(|| record(0, id_of(n), &[n as u8; 10], None));
        let others = (1..TOPICS).map(|it| record(it, id_of(100), &[0; 2000], None));
        let records = Vec::from_iter(own.iter().cloned().chain(others).flatten());
        log.commit(|index| {
            times.extend(own.map(|_| Timestamp(index * 1000)));
            stamped(index, EntryKind::Events, &records)
        })
        .await;
        log.seal().await;
    }
    let assert_found = async |log: &Log| {
        assert_eq!(log.bodies(0, 100, usize::MAX).await, Vec::from_iter(0..10));
        for (n, time) in (0..).zip(&times) {
            let events = &log.store.events;
            assert_eq!(log.bodies(n, 1, 0).await, [n as u8]);
            assert_eq!(events.offset_of(TOPIC, id_of(n)).await.unwrap(), Some(Offset(n)));
            assert_eq!(events.offset_at(TOPIC, *time).await.unwrap(), Some(Offset(n)));
        }
    };
    assert_found(&log).await;

    for topic in 1..TOPICS {
        log.trim(topic, u64::MAX / 2).await;
    }
    for _ in 0..3 {
        log.seal().await;
        log.store.log.purge(log.store.log.bounds().1.unwrap());
    }
    let segments =
        || log.disk.list("group-0").unwrap().iter().filter(|it| it.ends_with(".log")).count();
    for _ in 0..1000 {
        if segments() <= 3 {
            break;
        }
        log.seal().await;
        log.store.log.purge(log.store.log.bounds().1.unwrap());
    }
    assert!(segments() <= 3, "the chunks are compacted or removed");
    assert_found(&log).await;
    assert_found(&log.reopened(|_| {}).await).await;
}
