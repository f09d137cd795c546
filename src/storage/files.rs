//! The log as files on a [`Disk`]: the states' partner, which hands their calls to threads.

use std::sync::{Arc, OnceLock};

use nightdesk_actors::{Reply, Scope, Workers};
use parking_lot::Mutex;

use super::archive::Archive;
use super::error::Result;
use super::history::{self, Install};
use super::recovery::{Recovered, load, recover};
use super::store::Store;
use super::writer::Writer;
use super::{Disk, Installation, Job, LogStorage, Request, Sealed, Storage, Waste, Write};
use crate::model::{Entropy, limits};

pub(super) struct Files {
    scope: Scope<Storage>,
    disk: Arc<dyn Disk>,
    entropy: Entropy,
    opened: Mutex<Option<Reply<Result<Store>>>>,
    crew: Arc<OnceLock<Crew>>,
}

/// Indexing has a thread of its own, so that a seal does not hold up the next write.
struct Crew {
    writer: Workers<Writer>,
    /// Its archive is shared with the writer during an install.
    archiver: Workers<Arc<Mutex<Archive>>>,
    store: Store,
}

impl Files {
    pub(super) fn new(
        scope: &Scope<Storage>,
        disk: Arc<dyn Disk>,
        entropy: Entropy,
        opened: Option<Reply<Result<Store>>>,
    ) -> Self {
        Files { scope: scope.clone(), disk, entropy, opened: opened.into(), crew: Arc::default() }
    }

    fn crew(&self) -> &Crew {
        self.crew.get().expect("the states wait for `Recovered`")
    }
}

impl Crew {
    fn start(scope: &Scope<Storage>, recovered: Recovered) -> Self {
        let Recovered { node, catalog, directory, tail, writer, archive } = recovered;
        let readers =
            scope.workers("log reader", vec![archive.folder.clone(); limits::READ_THREADS]);
        let keys = scope.workers("key finder", [archive.keys.clone()]);
        let checkpoints = archive.checkpoints.clone();
        let archive = Arc::new(Mutex::new(archive));
        let store = Store::new(
            node,
            scope.address().clone(),
            (catalog, directory, tail, checkpoints),
            readers,
            keys,
        );
        let (writer, archiver) =
            (scope.workers("log writer", [writer]), scope.workers("archiver", [archive]));
        Crew { writer, archiver, store }
    }
}

impl LogStorage for Files {
    fn recover(&self) {
        let (scope, disk, entropy) = (self.scope.clone(), self.disk.clone(), self.entropy.clone());
        let (opened, crew) = (self.opened.lock().take(), self.crew.clone());
        self.scope.workers("recovery", [()]).run(move |()| {
            let recovered = recover(disk, entropy);
            let store =
                recovered.map(|it| crew.get_or_init(|| Crew::start(&scope, it)).store.clone());
            scope.address().tell(if store.is_ok() {
                Request::Recovered
            } else {
                Request::Unusable
            });
            if let Some(opened) = opened {
                opened.send(store);
            }
        });
    }

    fn flush(&self, mut jobs: Vec<Job>, sync: bool) {
        let scope = self.scope.clone();
        self.crew().writer.run(move |writer| match flush(writer, &jobs, sync) {
            Ok(()) => {
                // Told first, so that what the callbacks set off finds the actor idle.
                scope.address().tell(Request::Flushed);
                jobs.iter_mut().for_each(|job| job.done.tell(true));
            }
            Err(error) => scope.fail("a write to the log", error),
        });
    }

    fn archive(&self, sealed: Sealed) {
        let (scope, store) = (self.scope.clone(), self.crew().store.clone());
        self.crew().archiver.run(move |archive| {
            let (sealed, mut archive) = (sealed, archive.lock());
            match archive.add(&sealed.chunk, sealed.checkpoint.clone()) {
                Ok(contents) => store.archived(contents, archive.checkpoints.clone()),
                Err(error) => scope.fail("the indexing of a chunk", error),
            }
        });
    }

    fn discard(&self, waste: Waste) {
        self.crew().archiver.run(move |archive| {
            // It costs room and nothing else, and the next start tries again.
            if let Err(error) = archive.lock().discard(&waste) {
                tracing::warn!("expired events are still on disk: {error}");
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
                        scope.address().tell(Request::Installed);
                        installation.done.tell(true);
                    }
                    Err(error) => scope.fail("the install of a peer's history", error),
                }
            });
        });
    }

    fn close(&self) {
        let (scope, writer) = (self.scope.clone(), self.crew().writer.clone());
        let applied = self.crew().store.catalog().applied();
        self.crew().archiver.run(move |_| {
            writer.run(move |writer| {
                let hinted = applied.map_or(Ok(()), |it| writer.committed(it));
                match hinted.and_then(|()| writer.close()) {
                    Ok(()) => _ = scope.address().tell(Request::Closed),
                    Err(error) => scope.fail("the closing of the log", error),
                }
            });
        });
    }
}

fn flush(writer: &mut Writer, jobs: &[Job], sync: bool) -> Result<()> {
    for job in jobs {
        match &job.write {
            Write::Append(entries) => entries.iter().try_for_each(|entry| writer.append(entry))?,
            Write::Truncate(from) => writer.truncate(*from)?,
            Write::Vote(vote) => writer.amend_ballot(|it| it.vote = Some(*vote))?,
            Write::Identity(identity) => {
                writer.amend_ballot(|it| it.identity = Some(identity.clone()))?
            }
            Write::Committed(id) => writer.committed(*id)?,
        }
    }
    if sync { writer.sync() } else { writer.flush() }
}

/// It goes the way of a start, so that there is one way from files to memory.
fn install(
    writer: &mut Writer,
    archive: &mut Archive,
    store: &Store,
    installation: &Installation,
    entropy: Entropy,
) -> Result<()> {
    let Installation { checkpoint, parts, .. } = installation;
    let intent =
        Install { seal: checkpoint.seal.index, from: store.unsealed(), parts: parts.clone() };
    history::begin(&archive.folder, &intent, &checkpoint.file)?;
    let new = load(archive.folder.clone(), entropy, Some(archive.keys.clone()))?;
    (*writer, *archive) = (new.writer, new.archive);
    store.installed((new.catalog, new.directory, new.tail, archive.checkpoints.clone()));
    Ok(())
}
