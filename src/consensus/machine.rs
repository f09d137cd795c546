//! The catalog, as openraft's state machine. Its snapshot is the newest checkpoint.

use std::io;

use futures_util::{Stream, TryStreamExt};
use openraft::RaftSnapshotBuilder;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};

use super::types::{Types, our_entry, stored_membership};
use crate::storage::{Checkpoint, Store};

#[derive(Clone)]
pub(super) struct Machine(pub(super) Store);

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = ();
    type SnapshotBuilder = Machine;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        let catalog = self.0.catalog();
        Ok((catalog.applied().map(Into::into), stored_membership(catalog.members().cloned())?))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let answer = self.0.apply(&our_entry(entry)).await?;
            if let Some(responder) = responder {
                responder.send(answer);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Machine {
        self.clone()
    }

    async fn install_snapshot(&mut self, _: &SnapshotMetaOf<Types>, (): ()) -> io::Result<()> {
        Err(io::Error::other("a cluster of one has no leader to take a snapshot from"))
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, ()>>> {
        let Some(Checkpoint { seal, members, .. }) = self.0.checkpoints().borrow().newer.clone()
        else {
            return Ok(None);
        };
        let meta = SnapshotMetaOf::<Types> {
            last_log_id: Some(seal.into()),
            last_membership: stored_membership(members)?,
        };
        Ok(Some(SnapshotOf::<Types, ()> { meta, snapshot: () }))
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = ();

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, ()>> {
        self.get_current_snapshot().await?.ok_or_else(|| io::Error::other("there is no checkpoint"))
    }
}
