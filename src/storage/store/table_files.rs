//! The part of `ChunkStore` that lists, verifies and stages table files. The scrub and catch-up treat each
//! as a chunk that has one file.

use std::sync::Arc;

use super::history::ChunkStore;
use crate::model::{Digest, LogIndex};
use crate::storage::error::Result;
use crate::storage::folder::{FileName, Folder};
use crate::storage::tables::{self, Manifest};
use crate::storage::{ChunkFile, ChunkRequirement};

impl ChunkStore {
    pub(super) fn tables(&self) -> Arc<Manifest> {
        self.0.applied.read().tables.clone()
    }

    /// What a peer's copy of each of this node's table files must be.
    pub(crate) fn table_requirements(&self) -> Vec<ChunkRequirement> {
        ChunkRequirement::for_tables(&self.tables())
    }

    /// The digest of the tables at `seal`. `None` unless this node has a checkpoint there.
    pub(crate) fn tables_digest(&self, seal: LogIndex) -> Option<Digest> {
        let checkpoints = self.0.checkpoints.borrow();
        let found =
            checkpoints.newer.iter().chain(&checkpoints.older).find(|it| it.seal.index == seal);
        found.map(|it| it.tables.digest())
    }

    /// Says whose rows the table file with this number holds.
    pub(crate) fn describe_rows(&self, number: LogIndex) -> String {
        let manifest = self.tables();
        match manifest.delivery.files().find(|it| it.number() == number) {
            Some(file) => self.0.catalog().describe_rows(&file.first_key, &file.last_key),
            None => "it holds settings, which the next start needs".into(),
        }
    }

    /// A file that the tables no longer use counts as intact.
    pub(super) async fn verify_table_file(&self, number: LogIndex) -> Result<()> {
        let manifest = self.tables();
        let verify = move |folder: &Folder| {
            manifest
                .files()
                .get(&number)
                .map_or(Ok(()), |file| tables::verify_and_heal(folder, &manifest, file))
        };
        self.0.run_on_bulk_worker(verify).await
    }

    /// Verifies and syncs a staged table file. If there is none, an intact copy that this node has or has
    /// set aside is staged.
    pub(super) async fn verify_staged_table_file(
        &self,
        number: LogIndex,
        digest: Digest,
    ) -> Result<Vec<ChunkFile>> {
        let aside = self.0.tail.lock().stored_vote.aside.clone();
        let stage = move |folder: &Folder| {
            let (staging, name) = (folder.staging(), FileName::Table(number));
            if let Err(damage) = tables::read_intact(&staging, name, digest) {
                let mut others =
                    aside.iter().map(|it| folder.with_log_path(it)).chain([folder.clone()]);
                let intact = others.find_map(|it| tables::read_intact(&it, name, digest).ok());
                staging.replace(name, &intact.ok_or(damage)?)?;
            }
            staging.open(name)?.sync()?;
            Ok(vec![ChunkFile::Table(number)])
        };
        self.0.run_on_bulk_worker(stage).await
    }
}
