//! Tests of the storage subsystem, and the helpers that they share. `states` tests the state
//! machine against a mock. The other modules run the whole subsystem on a disk in memory.

mod installing;
mod reading;
mod recovering;
pub(crate) mod states;

use std::sync::Arc;

use nightdesk_actors::{Reply, System};

use super::{Disk, StorageError, Store, SyncPolicy};
use crate::model::{Entry, LogIndex};

/// Opens a store on `disk`. Its workers run inline, so that their work is done in a predictable
/// order.
pub(crate) async fn open(disk: Arc<dyn Disk>) -> Result<(System, Store), StorageError> {
    let system = System::builder().inline_workers().build();
    let store = super::open(
        &system,
        disk,
        Default::default(),
        SyncPolicy::Always,
        Arc::new(rand::random),
        false,
    )
    .await;
    if store.is_err() {
        system.stop().await.unwrap();
    }
    Ok((system, store?))
}

/// Appends `entries`, and waits until they are synced.
async fn append(store: &Store, entries: &[Entry]) {
    let (reply, written) = Reply::channel();
    store.log.append(entries.into(), |result| reply.send(result));
    written.await.unwrap().unwrap();
}

async fn all_entries(store: &Store) -> Vec<Entry> {
    store.log.entries(LogIndex(0)..LogIndex(u64::MAX), usize::MAX).await.unwrap()
}

/// Flips one bit of the byte at `position`.
fn flip_bit(disk: &dyn Disk, path: &str, position: u64) {
    let file = disk.open(path).unwrap();
    file.write(position, &[file.read_vec(position, 1).unwrap()[0] ^ 4]).unwrap();
}

/// The path of a log file, given the log index in its name and its extension.
fn file_path(first: u64, extension: &str) -> String {
    format!("group-0/{first:020}.{extension}")
}
