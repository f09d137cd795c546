//! Compares the replicated state of the simulation's nodes while they run. Nodes that have applied the same
//! entries must have the same catalog in memory, and the same tables on disk.

use std::collections::BTreeMap;

use super::journal;
use crate::catalog::to_json;
use crate::model::{Digest, LogId};
use crate::storage::Store;

/// The catalog is hashed only this often, because that takes time.
const CATALOG_TICKS: u64 = 16;

/// The first digest that any node has had, by what was hashed and the last entry applied.
#[derive(Default)]
pub(super) struct StateDigests {
    first_seen: BTreeMap<(&'static str, LogId), (usize, Digest)>,
    /// The seal at which each host's tables were last hashed.
    last_seal: BTreeMap<usize, LogId>,
}

impl StateDigests {
    /// Describes a difference between this host's state and one that was seen before.
    pub(super) fn compare(&mut self, host: usize, store: &Store, tick: u64) -> Option<String> {
        let checkpoint = store.chunks.checkpoints().borrow().newer.clone();
        let tables = checkpoint.filter(|it| self.last_seal.insert(host, it.seal) != Some(it.seal));
        let tables = tables.map(|it| ("tables", it.seal, it.tables.digest()));
        let catalog = store.catalog.read();
        let applied = catalog.applied().filter(|_| tick.is_multiple_of(CATALOG_TICKS));
        let catalog = applied.map(|applied| ("catalogs", applied, Digest::of(&to_json(&*catalog))));
        tables.into_iter().chain(catalog).find_map(|(what, applied, digest)| {
            let (other, expected) =
                *self.first_seen.entry((what, applied)).or_insert((host, digest));
            journal::count(
                if what == "tables" { "tables compared" } else { "catalogs compared" },
                u64::from(other != host),
            );
            (digest != expected)
                .then(|| format!("the {what} of n{host} and n{other} differ at {}", applied.index))
        })
    }
}
