//! What is thought to be damaged. Storage only keeps the list; the sync subsystem works it off.

use std::sync::Arc;

use tokio::sync::watch;

use super::shared::{AppliedState, StoreShared, Suspect, Suspects};
use crate::model::LogIndex;

/// The chunks that a read or a check has found damaged.
#[derive(Clone)]
pub(crate) struct DamageTracker(pub(super) Arc<StoreShared>);

impl DamageTracker {
    pub(crate) fn suspects(&self) -> watch::Receiver<Suspects> {
        self.0.damage.subscribe()
    }

    pub(crate) fn suspect(&self, chunk: Option<LogIndex>, problem: String) {
        self.0.damage.send_if_modified(|all| {
            !all.contains_key(&chunk)
                && all.insert(chunk, Suspect { problem, stubborn: false }).is_none()
        });
    }

    pub(crate) fn acquit(&self, chunk: Option<LogIndex>) {
        self.0.damage.send_if_modified(|all| all.remove(&chunk).is_some());
    }

    pub(crate) fn give_up_on(&self, chunk: Option<LogIndex>) {
        self.0.damage.send_if_modified(|all| {
            all.get_mut(&chunk).is_some_and(|it| !std::mem::replace(&mut it.stubborn, true))
        });
    }

    /// The first events or keys that the catalog counts and no chunk has, in words.
    pub(crate) fn gap(&self) -> Option<String> {
        let AppliedState { catalog, directory, .. } = &*self.0.applied.read();
        let Some((topic, offsets)) = directory.gaps(catalog).into_iter().next() else {
            let lost = catalog.chunks_with_dedupe_keys().find(|first| !directory.has(*first))?;
            return Some(format!("no index has the dedupe keys of chunk {lost}"));
        };
        Some(format!(
            "no index has the events {} to {} of the topic {}",
            offsets.start,
            offsets.end.0 - 1,
            catalog.topic(topic)?.spec.name
        ))
    }
}
