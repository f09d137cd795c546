//! The I/O half of the storage subsystem: [`Files`] implements [`LogStorage`] on a [`Disk`]. Each
//! call from the state machine queues a job on a worker thread and returns at once. The workers
//! report results to the state machine as messages.

use std::sync::{Arc, OnceLock};

use nightdesk_actors::{Reply, Scope, Workers};
use parking_lot::Mutex;

use super::archive::{Archive, read_contents};
use super::compaction;
use super::error::{Result, StorageError};
use super::folder::{FileName, Folder};
use super::format::document::StoredVote;
use super::history::{self, InstallPlan};
use super::recovery::{Recovered, Recovery};
use super::store::Store;
use super::writer::Writer;
use super::{
    Disk, FIRST_TABLE_FILE, Installation, LogStorage, LogWrite, Maintenance, Reclaim, Replacement,
    SealedChunk, StorageMessage, StorageSubsystem, WriteJob,
};
use crate::model::{Entropy, Keyring, limits};

pub(super) struct Files {
    scope: Scope<StorageSubsystem>,
    disk: Arc<dyn Disk>,
    keyring: Keyring,
    entropy: Entropy,
    /// Recovery may discard the log after damage, even if no peer can supply it again.
    forced: bool,
    /// Receives the result of recovery. `recover` takes it.
    opened: Mutex<Option<Reply<Result<Store>>>>,
    /// Set once recovery has succeeded.
    workers: Arc<OnceLock<StorageWorkers>>,
}

/// The worker threads. Indexing has its own thread, so that a seal does not delay the next write.
struct StorageWorkers {
    writer: Workers<Writer>,
    /// Indexes sealed chunks and does maintenance. The archive is behind a mutex because the writer
    /// thread also uses it during an install.
    archiver: Workers<Arc<Mutex<Archive>>>,
    store: Store,
}

impl Files {
    pub(super) fn new(
        scope: &Scope<StorageSubsystem>,
        disk: Arc<dyn Disk>,
        keyring: Keyring,
        entropy: Entropy,
        forced: bool,
        opened: Option<Reply<Result<Store>>>,
    ) -> Self {
        Files {
            scope: scope.clone(),
            disk,
            keyring,
            entropy,
            forced,
            opened: opened.into(),
            workers: Arc::default(),
        }
    }

    fn workers(&self) -> &StorageWorkers {
        self.workers.get().expect("the states wait for `Recovered`")
    }
}

impl StorageWorkers {
    fn start(scope: &Scope<StorageSubsystem>, recovered: Recovered) -> Self {
        let Recovered { state: memory, writer, archive } = recovered;
        let pools =
            [("log reader", limits::READ_THREADS), ("chunk transfer", limits::BULK_THREADS)];
        let pools =
            pools.map(|(name, threads)| scope.workers(name, vec![archive.folder.clone(); threads]));
        let store = Store::new(
            scope.address().clone(),
            memory,
            pools,
            scope.workers("key lookup", [archive.keys.clone()]),
        );
        let archive = Arc::new(Mutex::new(archive));
        let writer = scope.workers("log writer", [writer]);
        let archiver = scope.workers("archiver", [archive]);
        StorageWorkers { writer, archiver, store }
    }
}

impl LogStorage for Files {
    fn recover(&self) {
        let scope = self.scope.clone();
        let (disk, keyring) = (self.disk.clone(), self.keyring.clone());
        let entropy = self.entropy.clone();
        let opened = self.opened.lock().take();
        let workers = self.workers.clone();
        let forced = self.forced;
        self.scope.workers("recovery", [()]).run(move |()| {
            let recovered = Folder::claim(disk)
                .map(|it| it.with_keyring(keyring))
                .and_then(|folder| Recovery { folder, entropy, keys: None, forced }.run());
            let store = recovered
                .map(|it| workers.get_or_init(|| StorageWorkers::start(&scope, it)).store.clone());
            scope.address().tell(if store.is_ok() {
                StorageMessage::Recovered
            } else {
                StorageMessage::Unusable
            });
            if let Some(opened) = opened {
                opened.send(store);
            }
        });
    }

    fn flush(&self, mut jobs: Vec<WriteJob>, sync: bool) {
        let scope = self.scope.clone();
        self.workers().writer.run(move |writer| match flush(writer, &mut jobs, sync) {
            Ok(()) => {
                // Notify the state machine before the callbacks run, so that it is idle again by
                // the time the writes that they trigger arrive.
                scope.address().tell(StorageMessage::Flushed);
                jobs.iter_mut().for_each(|job| job.done.complete(true));
            }
            Err(error) if error.is_disk_full() => {
                _ = scope.address().tell(StorageMessage::DiskFull(jobs))
            }
            Err(error) => scope.fail("a write to the log", error),
        });
    }

    fn archive(&self, sealed: SealedChunk) {
        let scope = self.scope.clone();
        let store = self.workers().store.clone();
        self.workers().archiver.run(move |archive| {
            let mut archive = archive.lock();
            archive.pending.push_back(sealed);
            index_pending_chunks(&mut archive, &store, &scope);
        });
    }

    fn check_disk_space(&self) {
        let scope = self.scope.clone();
        let store = self.workers().store.clone();
        self.workers().archiver.run(move |archive| {
            let mut archive = archive.lock();
            if index_pending_chunks(&mut archive, &store, &scope) {
                store.disk.set_bytes_for_events(archive.folder.space_for_events());
            }
        });
    }

    fn handle_full_disk(&self) {
        let store = self.workers().store.clone();
        self.workers().archiver.run(move |archive| {
            store.disk.set_bytes_for_events(0);
            archive.lock().folder.release_reserve();
        });
    }

    fn run_maintenance(&self, task: Maintenance) {
        let store = self.workers().store.clone();
        self.workers().archiver.run(move |archive| {
            // Failed maintenance does not stop the node. It only leaves disk space in use or this
            // node's copy of a chunk unrepaired, and it is retried after the next start.
            if let Err(error) = run_maintenance(&mut archive.lock(), &store, task) {
                tracing::warn!("maintenance of a log file failed, and is postponed: {error}");
            }
        });
    }

    fn install(&self, mut installation: Installation) {
        let scope = self.scope.clone();
        let entropy = self.entropy.clone();
        let writer = self.workers().writer.clone();
        let store = self.workers().store.clone();
        // Queue behind the archiver's jobs, so that they finish before the install.
        self.workers().archiver.run(move |archive| {
            let archive = archive.clone();
            writer.run(move |writer| {
                let installed =
                    install(writer, &mut archive.lock(), &store, &installation, entropy);
                match installed {
                    Ok(()) => {
                        scope.address().tell(StorageMessage::Installed);
                        installation.done.complete(true);
                    }
                    Err(error) => scope.fail("the install of a peer's history", error),
                }
            });
        });
    }

    fn close(&self) {
        let scope = self.scope.clone();
        let writer = self.workers().writer.clone();
        let applied = self.workers().store.catalog.read().applied();
        // Queue behind the archiver's jobs, so that they finish before the log is closed.
        self.workers().archiver.run(move |_| {
            writer.run(move |writer| {
                let hint_written = applied.map_or(Ok(()), |it| writer.write_commit_hint(it));
                match hint_written.and_then(|()| writer.close()) {
                    Ok(()) => _ = scope.address().tell(StorageMessage::Closed),
                    // A full disk is no failure here: unwritten entries were never acknowledged.
                    Err(error) if error.is_disk_full() => {
                        _ = scope.address().tell(StorageMessage::Closed)
                    }
                    Err(error) => scope.fail("the closing of the log", error),
                }
            });
        });
    }
}

/// Performs the writes in order, and then syncs if `sync` is true. Each finished write is replaced
/// by an empty one, so that after an error the same `jobs` can be retried without repeating any.
fn flush(writer: &mut Writer, jobs: &mut [WriteJob], sync: bool) -> Result<()> {
    for job in jobs {
        match &mut job.write {
            LogWrite::Append(entries) => {
                let mut appended_count = 0;
                let appended = entries
                    .iter()
                    .try_for_each(|entry| writer.append(entry).map(|()| appended_count += 1));
                entries.drain(..appended_count);
                appended?;
            }
            LogWrite::Truncate(from) => writer.truncate(*from)?,
            LogWrite::Vote(vote) => writer.update_stored_vote(|it| it.vote = Some(*vote))?,
            LogWrite::Identity(identity) => {
                writer.update_stored_vote(|it| it.identity = Some(identity.clone()))?
            }
            LogWrite::StopAbstaining => writer.update_stored_vote(|it| it.abstaining = false)?,
            LogWrite::Committed(id) => writer.write_commit_hint(*id)?,
        }
        job.write = LogWrite::Append(Vec::new());
    }
    if sync { writer.sync() } else { writer.flush() }
}

/// Indexes the sealed chunks that are waiting. Returns false if the disk is full or a table file
/// awaits its repair, in which case the rest stay queued, or if another error has failed the subsystem.
fn index_pending_chunks(
    archive: &mut Archive,
    store: &Store,
    scope: &Scope<StorageSubsystem>,
) -> bool {
    while let Some(sealed) = archive.pending.pop_front() {
        // A node with peers must write the same files as they do, so it cannot skip a damaged one.
        let is_alone = store
            .metadata
            .identity()
            .is_none_or(|it| it.voters.iter().all(|it| *it == store.metadata.node()));
        match archive.add(&sealed, is_alone) {
            Ok(contents) => {
                store.applier.on_chunk_indexed(contents, archive.checkpoints.clone());
                if let Err(error) = archive.table_files.remove_other_files(&archive.folder) {
                    tracing::warn!("unused table files remain until the next seal: {error}");
                }
            }
            Err(StorageError::Unreadable { chunk: Some(file), problem }) => {
                archive.pending.push_front(sealed);
                store.damage.report(Some(file), problem.clone());
                if store.damage.has_no_source(file) {
                    let marked = archive.folder.replace(FileName::Refetch, b"");
                    let error = marked.err().map_or(problem, |error| error.to_string());
                    scope.fail(
                        "a merge of table files",
                        format!("{error}; the next start fetches the tables from a peer"),
                    );
                }
                return false;
            }
            Err(error) if error.is_disk_full() => {
                archive.pending.push_front(sealed);
                store.disk.set_bytes_for_events(0);
                archive.folder.release_reserve();
                return false;
            }
            Err(error) => {
                scope.fail("the indexing of a chunk", error);
                return false;
            }
        }
    }
    true
}

/// Replaces the log, by a peer's chunks and checkpoint or by an empty log. It changes the files and
/// then runs the same recovery as a start does, so that only one code path loads files into memory.
fn install(
    writer: &mut Writer,
    archive: &mut Archive,
    store: &Store,
    installation: &Installation,
    entropy: Entropy,
) -> Result<()> {
    let recovery = Recovery {
        folder: archive.folder.clone(),
        entropy,
        keys: Some(archive.keys.clone()),
        forced: false,
    };
    match &installation.replacement {
        Replacement::History(checkpoint, parts) => {
            let plan = InstallPlan {
                seal: checkpoint.seal.index,
                from: store.chunks.first_unsealed(),
                parts: parts.clone(),
            };
            archive.folder.raise_format(checkpoint.level)?;
            history::begin_install(&archive.folder, &plan, &checkpoint.file)?;
        }
        Replacement::EmptyLog(identity) => {
            let mut stored_vote = writer.stored_vote();
            recovery.start_over(&mut stored_vote)?;
            // Abstain, because the log that this node is about to receive may list it as a voter
            // from an earlier membership.
            let change = |it: &mut StoredVote| {
                (it.identity, it.vote, it.abstaining) = (Some(identity.clone()), None, true)
            };
            super::vote_files::update(&archive.folder, &mut stored_vote, change)?;
        }
    }
    let recovered = recovery.run()?;
    (*writer, *archive) = (recovered.writer, recovered.archive);
    store.applier.load_recovered_state(recovered.state);
    store.purger.note_files_from_peer();
    Ok(())
}

fn run_maintenance(archive: &mut Archive, store: &Store, task: Maintenance) -> Result<()> {
    let give_up = |first| {
        move |error: &StorageError| {
            store.damage.report(Some(first), error.to_string());
            store.purger.release_chunk(first);
        }
    };
    let (contents, done) = match task {
        Maintenance::RaiseFormat(level) => return Ok(archive.folder.raise_format(level)?),
        Maintenance::Free(Reclaim::Whole(first)) => return archive.discard(first),
        Maintenance::Free(Reclaim::Review(first)) => {
            let contents = read_contents(&archive.folder, first).inspect_err(give_up(first))?;
            store.applier.on_chunk_reviewed(&contents);
            return Ok(());
        }
        Maintenance::Free(Reclaim::Compact { first, topics, keys }) => {
            let compacted = archive.compact(first, |old| {
                compaction::compacted(&archive.folder, old, &topics, keys, |_, _, _| {})
            });
            (compacted.inspect_err(give_up(first))?, None)
        }
        Maintenance::RemoveUnusedFiles(mut done) => {
            archive.remove_outdated_checkpoints()?;
            archive.table_files.remove_other_files(&archive.folder)?;
            // A start leaves a chunk with a damaged index out of the directory, so retention never finds it.
            let files = archive.folder.list()?;
            let mut unknown = files
                .segments
                .union(&files.indexes)
                .filter(|it| store.purger.is_unknown_chunk(**it));
            if store.damage.describe_missing_data().is_none() {
                unknown.try_for_each(|first| archive.discard(*first))?;
            }
            archive.folder.sync()?;
            done.complete(unknown.next().is_none());
            return Ok(());
        }
        Maintenance::Purge { first, retained, done } => (
            archive.compact(first, |old| compaction::purged(&archive.folder, old, &retained))?,
            Some(done),
        ),
        Maintenance::Repair { first, mut done, .. } if first >= FIRST_TABLE_FILE => {
            archive.folder.move_from(&archive.folder.staging(), FileName::Table(first))?;
            archive.folder.sync()?;
            store.damage.clear(Some(first));
            done.complete(true);
            return Ok(());
        }
        Maintenance::Repair { first, parts, done } => {
            let contents = archive.repair(first, &parts)?;
            store.purger.note_files_from_peer();
            (contents, Some(done))
        }
    };
    // A compacted chunk has its records in its index, so its segment is no longer needed.
    let obsolete_segment =
        contents.frame_bytes.is_none().then_some(FileName::Segment(contents.first));
    store.applier.on_chunk_rewritten(contents);
    obsolete_segment.into_iter().try_for_each(|segment| archive.folder.remove(segment))?;
    done.into_iter().for_each(|mut done| done.complete(true));
    Ok(())
}
