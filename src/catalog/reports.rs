//! Encodes and applies reports of delivery progress. A report is a line of JSON, followed by the records
//! of a machine's events, and of its attempts, alerts, answers and replies. A `Progress` entry is one report, and a `Reports` entry is a list of them,
//! each after its length.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};

use super::{
    ApplyResult, Catalog, CatalogUpdate, EventResult, ProgressReport, SealedKeys,
    SubscriptionAction, Topic, from_json,
};
use crate::model::{Entry, LogIndex, Record, SubscriptionId, TopicId};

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

/// The records in the data of a `Reports` entry, as far as it is well formed.
pub(crate) fn records_in_reports(mut data: &[u8]) -> impl Iterator<Item = Record<'_>> {
    let reports = std::iter::from_fn(move || {
        let len = data.try_get_u32_le().ok()?;
        data.split_off(..len as usize)
    });
    reports.filter_map(|it| Record::parse_all(&it[memchr::memchr(b'\n', it)? + 1..])).flatten()
}

impl Catalog {
    pub(super) fn apply_reports(
        &mut self,
        entry: &Entry,
        keys: &SealedKeys,
        updates: &mut Vec<CatalogUpdate>,
    ) -> Result<ApplyResult, String> {
        let mut accepted = Vec::new();
        let mut position = 0;
        while position < entry.data.len() {
            let start = position + LENGTH_BYTES;
            let len = entry.data[position..].first_chunk().map(|it| u32::from_le_bytes(*it));
            let end = len.map(|len| start + len as usize).filter(|end| *end <= entry.data.len());
            position = end.ok_or("a progress report is cut short")?;
            accepted.push(self.apply_report(entry, start..position, keys, updates)?);
        }
        Ok(ApplyResult::Reports(accepted))
    }

    /// Applies the report at `bytes` of the entry's data: updates the progress and the rows, drops the
    /// actions that have been processed, and stores the attempts and alerts. Returns false if the
    /// subscription is gone, the report is not based on its current progress, or a machine may not publish one of its events.
    pub(super) fn apply_report(
        &mut self,
        entry: &Entry,
        bytes: Range<usize>,
        keys: &SealedKeys,
        updates: &mut Vec<CatalogUpdate>,
    ) -> Result<bool, String> {
        let report = &entry.data[bytes.clone()];
        let end = memchr::memchr(b'\n', report).ok_or("a progress report is not terminated")?;
        let ProgressReport { topic, subscription, mut advance, revision, steps } =
            from_json(&report[..end])?;
        let published = bytes.start + end + 1
            ..bytes.end.min((bytes.start + end + 1).saturating_add(steps.published_bytes));
        if !self.may_publish_all(subscription, entry, published.clone())? {
            self.open.has_unlisted_data = true;
            return Ok(false);
        }
        let has_tables = self.has_tables();
        let topic_id = topic;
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
        let records = published.end..bytes.end;
        self.apply_steps(entry, (topic_id, subscription), steps.changes, published, updates)?;
        let results = self.store_events(entry, records, keys, updates)?;
        if has_tables {
            self.note_answers(entry.id.index, (topic_id, subscription), &results, updates);
        }
        Ok(true)
    }

    /// Tells waiting callers if no answer can come soon, and has the subscription report its refused replies. No
    /// other record of a report can be refused.
    fn note_answers(
        &mut self,
        at: LogIndex,
        (topic, id): (TopicId, SubscriptionId),
        results: &ApplyResult,
        updates: &mut Vec<CatalogUpdate>,
    ) {
        if self
            .topic(topic)
            .and_then(Topic::responder)
            .is_some_and(|it| it.id == id && it.is_stalled())
        {
            updates.push(CatalogUpdate::ResponderStalled(topic));
        }
        let ApplyResult::Events(results) = results else { return };
        let refused = results
            .iter()
            .filter(|it| !matches!(it, EventResult::Stored(_) | EventResult::Duplicate(..)))
            .count();
        if refused > 0
            && let Some(subscription) =
                self.topics.get_mut(&topic).and_then(|it| it.subscriptions.with_id_mut(id))
        {
            subscription
                .actions
                .push((at, SubscriptionAction::ReportRefusedReplies(refused as u64)));
            updates.push(CatalogUpdate::ActionQueued(topic, id));
        }
    }
}
