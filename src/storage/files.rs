//! The log as files on a [`Disk`]: the states' partner, which hands their calls to threads.

use std::sync::{Arc, OnceLock};

use nightdesk_actors::{Reply, Scope, Workers};
use parking_lot::Mutex;

use super::archive::Archive;
use super::error::Result;
use super::folder::{FileName, Folder};
use super::format::document::StoredVote;
use super::history::{self, InstallPlan};
use super::recovery::{Recovered, Recovery};
use super::store::Store;
use super::writer::Writer;
use super::{
    Disk, Installation, LogStorage, LogWrite, Maintenance, Reclaim, Replacement, SealedChunk,
    StorageMessage, StorageSubsystem, WriteJob,
};
use crate::model::{Entropy, limits};

pub(super) struct Files {
    scope: Scope<StorageSubsystem>,
    disk: Arc<dyn Disk>,
    entropy: Entropy,
    forced: bool,
    opened: Mutex<Option<Reply<Result<Store>>>>,
    crew: Arc<OnceLock<StorageWorkers>>,
}

/// Indexing has a thread of its own, so that a seal does not hold up the next write.
struct StorageWorkers {
    writer: Workers<Writer>,
    /// Its archive is shared with the writer during an install.
    archiver: Workers<Arc<Mutex<Archive>>>,
    store: Store,
}

impl Files {
    pub(super) fn new(
        scope: &Scope<StorageSubsystem>,
        disk: Arc<dyn Disk>,
        entropy: Entropy,
        forced: bool,
        opened: Option<Reply<Result<Store>>>,
    ) -> Self {
        Files {
            scope: scope.clone(),
            disk,
            entropy,
            forced,
            opened: opened.into(),
            crew: Arc::default(),
        }
    }

    fn crew(&self) -> &StorageWorkers {
        self.crew.get().expect("the states wait for `Recovered`")
    }
}

impl StorageWorkers {
    fn start(scope: &Scope<StorageSubsystem>, recovered: Recovered) -> Self {
        let Recovered { memory, writer, archive } = recovered;
        let pools = [("log reader", limits::READ_THREADS), ("chunk porter", limits::BULK_THREADS)];
        let pools =
            pools.map(|(name, threads)| scope.workers(name, vec![archive.folder.clone(); threads]));
        let store = Store::new(
            scope.address().clone(),
            memory,
            pools,
            scope.workers("key finder", [archive.keys.clone()]),
        );
        let archive = Arc::new(Mutex::new(archive));
        let (writer, archiver) =
            (scope.workers("log writer", [writer]), scope.workers("archiver", [archive]));
        StorageWorkers { writer, archiver, store }
    }
}

impl LogStorage for Files {
    fn recover(&self) {
        let (scope, disk, entropy) = (self.scope.clone(), self.disk.clone(), self.entropy.clone());
        let (opened, crew, forced) = (self.opened.lock().take(), self.crew.clone(), self.forced);
        self.scope.workers("recovery", [()]).run(move |()| {
            let recovered = Folder::claim(disk)
                .and_then(|folder| Recovery { folder, entropy, keys: None, forced }.run());
            let store = recovered
                .map(|it| crew.get_or_init(|| StorageWorkers::start(&scope, it)).store.clone());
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
        self.crew().writer.run(move |writer| match flush(writer, &mut jobs, sync) {
            Ok(()) => {
                // Told first, so that what the callbacks set off finds the actor idle.
                scope.address().tell(StorageMessage::Flushed);
                jobs.iter_mut().for_each(|job| job.done.tell(true));
            }
            Err(error) if error.is_full() => _ = scope.address().tell(StorageMessage::NoRoom(jobs)),
            Err(error) => scope.fail("a write to the log", error),
        });
    }

    fn archive(&self, sealed: SealedChunk) {
        let (scope, store) = (self.scope.clone(), self.crew().store.clone());
        self.crew().archiver.run(move |archive| {
            let mut archive = archive.lock();
            archive.backlog.push_back(sealed);
            work_off(&mut archive, &store, &scope);
        });
    }

    fn look(&self) {
        let (scope, store) = (self.scope.clone(), self.crew().store.clone());
        self.crew().archiver.run(move |archive| {
            let mut archive = archive.lock();
            if work_off(&mut archive, &store, &scope) {
                store.disk.set_room(archive.folder.room());
            }
        });
    }

    fn make_room(&self) {
        let store = self.crew().store.clone();
        self.crew().archiver.run(move |archive| {
            store.disk.set_room(0);
            archive.lock().folder.release_reserve();
        });
    }

    fn chore(&self, chore: Maintenance) {
        let store = self.crew().store.clone();
        self.crew().archiver.run(move |archive| {
            // It costs room or a copy, and nothing else, and it is tried again after the next start.
            if let Err(error) = do_chore(&archive.lock(), &store, chore) {
                tracing::warn!("a file is left as it is for now: {error}");
            }
        });
    }

    fn install(&self, mut installation: Installation) {
        let (scope, entropy) = (self.scope.clone(), self.entropy.clone());
        let (writer, store) = (self.crew().writer.clone(), self.crew().store.clone());
        self.crew().archiver.run(move |archive| {
            let archive = archive.clone();
            writer.run(move |writer| {
                let installed =
                    install(writer, &mut archive.lock(), &store, &installation, entropy);
                match installed {
                    Ok(()) => {
                        scope.address().tell(StorageMessage::Installed);
                        installation.done.tell(true);
                    }
                    Err(error) => scope.fail("the install of a peer's history", error),
                }
            });
        });
    }

    fn close(&self) {
        let (scope, writer) = (self.scope.clone(), self.crew().writer.clone());
        let applied = self.crew().store.catalog.read().applied();
        self.crew().archiver.run(move |_| {
            writer.run(move |writer| {
                let hinted = applied.map_or(Ok(()), |it| writer.committed(it));
                match hinted.and_then(|()| writer.close()) {
                    Ok(()) => _ = scope.address().tell(StorageMessage::Closed),
                    // What is unwritten has not been acknowledged.
                    Err(error) if error.is_full() => {
                        _ = scope.address().tell(StorageMessage::Closed)
                    }
                    Err(error) => scope.fail("the closing of the log", error),
                }
            });
        });
    }
}

/// What has been done is taken out of `jobs`, so that they can be tried again.
fn flush(writer: &mut Writer, jobs: &mut [WriteJob], sync: bool) -> Result<()> {
    for job in jobs {
        match &mut job.write {
            LogWrite::Append(entries) => {
                let mut taken = 0;
                let appended =
                    entries.iter().try_for_each(|entry| writer.append(entry).map(|()| taken += 1));
                entries.drain(..taken);
                appended?;
            }
            LogWrite::Truncate(from) => writer.truncate(*from)?,
            LogWrite::Vote(vote) => writer.amend_ballot(|it| it.vote = Some(*vote))?,
            LogWrite::Identity(identity) => {
                writer.amend_ballot(|it| it.identity = Some(identity.clone()))?
            }
            LogWrite::Whole => writer.amend_ballot(|it| it.abstaining = false)?,
            LogWrite::Committed(id) => writer.committed(*id)?,
        }
        job.write = LogWrite::Append(Vec::new());
    }
    if sync { writer.sync() } else { writer.flush() }
}

/// Indexes the chunks that wait, and says whether there was room for all.
fn work_off(archive: &mut Archive, store: &Store, scope: &Scope<StorageSubsystem>) -> bool {
    while let Some(sealed) = archive.backlog.pop_front() {
        match archive.add(&sealed.chunk, sealed.checkpoint.clone()) {
            Ok(contents) => store.applier.archived(contents, archive.checkpoints.clone()),
            Err(error) if error.is_full() => {
                archive.backlog.push_front(sealed);
                store.disk.set_room(0);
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

/// It goes the way of a start, so that there is one way from files to memory.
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
    match &installation.with {
        Replacement::History(checkpoint, parts) => {
            let intent = InstallPlan {
                seal: checkpoint.seal.index,
                from: store.chunks.unsealed(),
                parts: parts.clone(),
            };
            archive.folder.raise_format(checkpoint.level)?;
            history::begin(&archive.folder, &intent, &checkpoint.file)?;
        }
        Replacement::Nothing(identity) => {
            let mut ballot = writer.ballot();
            recovery.start_over(&mut ballot)?;
            // The history that it is about to get may name it as a voter of long ago.
            let change = |it: &mut StoredVote| {
                (it.identity, it.vote, it.abstaining) = (Some(identity.clone()), None, true)
            };
            super::vote_files::amend(&archive.folder, &mut ballot, change)?;
        }
    }
    let new = recovery.run()?;
    (*writer, *archive) = (new.writer, new.archive);
    store.applier.installed(new.memory);
    Ok(())
}

fn do_chore(archive: &Archive, store: &Store, chore: Maintenance) -> Result<()> {
    let (contents, done) = match chore {
        Maintenance::RaiseFormat(level) => return Ok(archive.folder.raise_format(level)?),
        Maintenance::Free(Reclaim::Whole(first)) => return archive.discard(first),
        Maintenance::Free(Reclaim::Thin { first, topics, keys }) => {
            let thinned = archive.thin(first, &topics, keys);
            (
                thinned
                    .inspect_err(|error| store.damage.suspect(Some(first), error.to_string()))?,
                None,
            )
        }
        Maintenance::Mend { first, parts, done } => (archive.mend(first, &parts)?, Some(done)),
    };
    let stray = contents.frames.is_none().then_some(FileName::Segment(contents.first));
    store.applier.rewritten(contents);
    stray.into_iter().try_for_each(|segment| archive.folder.remove(segment))?;
    done.into_iter().for_each(|mut done| done.tell(true));
    Ok(())
}
