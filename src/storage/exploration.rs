//! The inputs with which the explorer drives storage.

use nightdesk_states::Exploration;

use super::StorageMessage::{self, *};
use super::{
    Checkpoint, Installation, LogWrite, MockLogStorage, Replacement, StorageSubsystem, SyncPolicy,
    WriteCallback, WriteJob,
};
use crate::catalog::tests::entry;
use crate::catalog::{Catalog, SealedKeys};
use crate::exploration::{accept_calls, answer, explorer};
use crate::model::EntryKind;

fn write() -> StorageMessage {
    let write = LogWrite::Append(vec![entry(1, EntryKind::Events, "")]);
    Write(WriteJob { write, done: WriteCallback(None) })
}

pub(crate) fn explore() -> Exploration {
    let mut catalog = Catalog::default();
    catalog.apply(&entry(9, EntryKind::Seal, ""), &SealedKeys::new()).unwrap();
    let checkpoint = Checkpoint::of(&catalog).unwrap();
    let install = move || {
        let replacement = Replacement::History(checkpoint.clone(), Vec::new());
        Install(Installation { replacement, done: WriteCallback(None) })
    };
    explorer(|replies| {
        let mut log = MockLogStorage::new();
        accept_calls!(log: expect_check_disk_space, expect_handle_full_disk);
        answer!(replies, log.expect_recover(), () => [Recovered, Unusable]);
        answer!(replies, log.expect_flush(), (jobs, _) => [Flushed, DiskFull(jobs)]);
        answer!(replies, log.expect_install(), (_) => [Installed]);
        answer!(replies, log.expect_close(), () => [Closed]);
        StorageSubsystem { log: Box::new(log), policy: SyncPolicy::Periodic }
    })
    .messages(move |machine| {
        [write(), install()].into_iter().filter(|_| machine.postponed() == 0).collect::<Vec<_>>()
    })
    .run()
}
