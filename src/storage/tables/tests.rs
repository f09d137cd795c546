//! Compares a table with a `BTreeMap`, through many seals, merges and kinds of damage.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::manifest::Table;
use super::*;
use crate::storage::MemoryDisk;
use crate::storage::error::{Result, StorageError};
use crate::storage::folder::{FileName, Folder};

type Changes = BTreeMap<Bytes, Option<Bytes>>;

struct Fixture {
    folder: Folder,
    table: Table,
    expected: BTreeMap<Bytes, Bytes>,
    rng: SmallRng,
    /// Keys that start with a lower byte are garbage.
    first_needed: u8,
    skips_damage: bool,
    begins_purge: bool,
}

impl Fixture {
    fn new(seed: u64) -> Self {
        let folder = Folder::claim(Arc::new(MemoryDisk::default())).unwrap();
        let rng = SmallRng::seed_from_u64(seed);
        Fixture {
            folder,
            table: Table::default(),
            expected: BTreeMap::new(),
            rng,
            first_needed: 0,
            skips_damage: false,
            begins_purge: false,
        }
    }

    fn key(&mut self) -> Bytes {
        vec![self.rng.random_range(self.first_needed..8), self.rng.random()].into()
    }

    fn changes(&mut self, count: usize) -> Changes {
        let mut change = || {
            let value = vec![self.rng.random(); self.rng.random_range(0..400)];
            (self.key(), self.rng.random_bool(0.7).then(|| value.into()))
        };
        (0..count).map(|_| change()).collect()
    }

    fn expect(&mut self, changes: &Changes) {
        for (key, value) in changes.clone() {
            _ = match value {
                Some(value) => self.expected.insert(key, value),
                None => self.expected.remove(&key),
            };
        }
    }

    fn seal(&mut self, changes: &Changes) -> Result<()> {
        let cache = BlockListCache::default();
        let mut writer = TableWriter {
            folder: &self.folder,
            reader: TableReader::new(&self.folder, &cache),
            sizes: Sizes { block: 600, file: 5000, merge_step: 20_000, purge_step: 20_000 },
            keeps_second_copies: false,
            is_needed: &|_, last| last[0] >= self.first_needed,
            skips_damage: self.skips_damage,
        };
        let written = writer.write(&self.table, changes.clone().into_iter())?;
        self.table = writer.purge(written, std::mem::take(&mut self.begins_purge), |_| true)?;
        self.expect(changes);
        Ok(())
    }

    /// Reads a range, and asserts that any answer is right.
    fn read(&self, from: &[u8], end: &[u8], newer: &Changes, limit: usize) -> Result<()> {
        let cache = BlockListCache::default();
        let in_range = |key: &Bytes| (from..end).contains(&&key[..]);
        let newer = newer.clone().into_iter().filter(|(key, _)| in_range(key)).collect();
        let rows = read_rows(
            &mut TableReader::new(&self.folder, &cache),
            &self.table,
            newer,
            from..end,
            limit,
        )?;
        let expected =
            self.expected.clone().into_iter().filter(|(key, _)| in_range(key)).take(limit);
        assert_eq!(rows, Vec::from_iter(expected));
        Ok(())
    }
}

#[test]
fn reads_agree_with_a_map_during_merges_and_garbage_is_dropped() {
    let mut fixture = Fixture::new(1);
    let mut seals_during_a_merge = 0;
    for round in 0..200 {
        let count = [0, 3, 40, 150][fixture.rng.random_range(..4usize)];
        let changes = fixture.changes(count);
        fixture.expect(&changes);
        let (from, end) = (fixture.key(), fixture.key());
        fixture.read(&from, &end, &changes, 1 + round % 30).unwrap();
        fixture.seal(&changes).unwrap();
        fixture.read(&[fixture.first_needed], &[9], &Changes::new(), usize::MAX).unwrap();
        seals_during_a_merge += usize::from(fixture.table.0.iter().any(|it| it.is_merging()));
        assert!(fixture.table.runs().count() < 16);
        fixture.first_needed = (round / 40) as u8;
    }
    assert!(seals_during_a_merge > 10);
    fixture.first_needed = 8;
    fixture.seal(&Changes::new()).unwrap();
    assert_eq!(fixture.table.files().count(), 0);
}

#[test]
fn a_damaged_file_gives_errors_and_never_a_wrong_answer() {
    let mut fixture = Fixture::new(2);
    for _ in 0..2 {
        let changes = fixture.changes(25);
        fixture.seal(&changes).unwrap();
    }
    let files = Vec::from_iter(fixture.table.files().cloned());
    for file in files {
        let name = FileName::Table(file.number());
        let intact = fixture.folder.read(name).unwrap().unwrap();
        let mut served = 0;
        // No read uses the magic string at the start.
        for at in (8..intact.len()).step_by(7) {
            let mut flipped = intact.clone();
            flipped[at] ^= 1 << (at % 8);
            for wrong in [&flipped[..], &intact[..at]] {
                fixture.folder.replace(name, wrong).unwrap();
                let error = fixture.read(&[0], &[9], &Changes::new(), usize::MAX).unwrap_err();
                assert!(
                    matches!(error, StorageError::Unreadable { chunk, .. } if chunk == Some(file.number()))
                );
                let key = fixture.key();
                served += usize::from(fixture.read(&key, &[9], &Changes::new(), 1).is_ok());
            }
        }
        assert!(served > 0, "the other blocks are still read");
        fixture.folder.replace(name, &intact).unwrap();
    }
}

#[test]
fn a_merge_that_meets_damage_fails_or_waits_and_loses_nothing() {
    let mut fixture = Fixture::new(3);
    let changes = fixture.changes(10);
    fixture.seal(&changes).unwrap();
    let name = FileName::Table(fixture.table.files().next().unwrap().number());
    let intact = fixture.folder.read(name).unwrap().unwrap();
    fixture.folder.remove(name).unwrap();
    let seal_often = |fixture: &mut Fixture| {
        (0..30).try_for_each(|_| {
            let changes = fixture.changes(10);
            fixture.seal(&changes)
        })
    };
    seal_often(&mut fixture).unwrap_err();
    fixture.skips_damage = true;
    seal_often(&mut fixture).unwrap();
    assert!(fixture.table.runs().count() < 10, "newer runs are still merged");
    fixture.folder.replace(name, &intact).unwrap();
    seal_often(&mut fixture).unwrap();
    fixture.read(&[0], &[9], &Changes::new(), usize::MAX).unwrap();
}

#[test]
fn a_purge_takes_several_seals_and_leaves_no_version_of_a_removed_row() {
    let mut fixture = Fixture::new(2);
    for _ in 0..20 {
        let changes = fixture.changes(150);
        fixture.seal(&changes).unwrap();
    }
    let stored_keys = |fixture: &Fixture| {
        let cache = BlockListCache::default();
        let mut reader = TableReader::new(&fixture.folder, &cache);
        let mut keys = std::collections::BTreeSet::new();
        for run in fixture.table.files().map(|it| vec![it.clone()]) {
            let mut rows = super::MergedRows::new([&run].into_iter(), &[], None);
            keys.extend(
                std::iter::from_fn(|| rows.next_version(&mut reader).unwrap()).map(|it| it.0),
            );
        }
        Vec::from_iter(keys)
    };
    assert!(stored_keys(&fixture).len() > fixture.expected.len());
    fixture.begins_purge = true;
    let mut seals = 0;
    while seals == 0 || fixture.table.0.iter().any(|it| it.is_purging) {
        fixture.seal(&Changes::new()).unwrap();
        fixture.read(&[0], &[9], &Changes::new(), usize::MAX).unwrap();
        seals += 1;
    }
    assert!(seals > 3);
    assert_eq!(stored_keys(&fixture), Vec::from_iter(fixture.expected.keys().cloned()));
}
