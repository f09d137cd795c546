//! Encodes and applies reports of delivery progress. A report is a line of JSON, followed by the records
//! of its attempts and alerts. A `Progress` entry is one report, and a `Reports` entry is a list of them,
//! each after its length.

use std::ops::Range;

use bytes::{BufMut, Bytes};

use super::{ApplyResult, Catalog, CatalogUpdate, ProgressReport, SealedKeys, from_json};
use crate::model::Entry;

const LENGTH_BYTES: usize = 4;

/// The data of a `Reports` entry.
pub(crate) fn encode_reports<'a>(reports: impl Iterator<Item = &'a [u8]>) -> Bytes {
    let mut data = Vec::new();
    for report in reports {
        data.put_u32_le(report.len() as u32);
        data.put_slice(report);
    }
    data.into()
}

impl Catalog {
    pub(super) fn apply_reports(
        &mut self,
        entry: &Entry,
        updates: &mut Vec<CatalogUpdate>,
    ) -> Result<ApplyResult, String> {
        let mut accepted = Vec::new();
        let mut position = 0;
        while position < entry.data.len() {
            let start = position + LENGTH_BYTES;
            let len = entry.data[position..].first_chunk().map(|it| u32::from_le_bytes(*it));
            let end = len.map(|len| start + len as usize).filter(|end| *end <= entry.data.len());
            position = end.ok_or("a progress report is cut short")?;
            accepted.push(self.apply_report(entry, start..position, updates)?);
        }
        Ok(ApplyResult::Reports(accepted))
    }

    /// Applies the report at `bytes` of the entry's data: updates the progress and the rows, drops the
    /// actions that have been processed, and stores the attempts and alerts. Returns false if the
    /// subscription is gone, or the report is not based on its current progress.
    pub(super) fn apply_report(
        &mut self,
        entry: &Entry,
        bytes: Range<usize>,
        updates: &mut Vec<CatalogUpdate>,
    ) -> Result<bool, String> {
        let report = &entry.data[bytes.clone()];
        let end = memchr::memchr(b'\n', report).ok_or("a progress report is not terminated")?;
        let ProgressReport { topic, subscription, mut advance, revision } =
            from_json(&report[..end])?;
        let has_tables = self.has_tables();
        let topic = self.topics.get_mut(&topic);
        let first = topic.as_ref().map(|it| it.first).unwrap_or_default();
        let Some(found) = topic.and_then(|it| it.subscriptions.with_id_mut(subscription)) else {
            self.open.has_unlisted_data = true;
            return Ok(false);
        };
        let moves = std::mem::take(&mut advance.moves);
        if !found.progress.apply_delta(advance) {
            self.open.has_unlisted_data = true;
            return Ok(false);
        }
        moves.iter().for_each(|it| it.apply(subscription, &mut self.open.rows));
        found.progress.cancelled.remove_before(first);
        let progress = &found.progress;
        found.actions.retain(|(requested_at, _)| *requested_at > progress.standing.last_action);
        found.candidates.iter_mut().for_each(|it| it.remove_before(progress.cursor));
        found.former_filters.extend(revision, progress.cursor);
        if has_tables {
            found.note_state(self.now);
        }
        self.store_events(entry, bytes.start + end + 1..bytes.end, &SealedKeys::new(), updates)?;
        Ok(true)
    }
}
