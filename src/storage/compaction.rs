//! Builds the compacted form of a chunk, which is an index that also holds the records that are still needed.
//! It also tells whether a chunk holds data that has been erased, has expired or has been deleted.

use super::error::Result;
use super::folder::{FileName, Folder};
use super::format::index::{self, IndexContents, ROW_BYTES, TopicSpan};
use super::records::{Records, read_index};
use crate::catalog::{RetainedData, Row};
use crate::model::{Offset, TopicId, limits};

fn parse_rows(folder: &Folder, span: &TopicSpan, from: Offset, bytes: &[u8]) -> Result<Vec<Row>> {
    let rows = bytes
        .chunks(ROW_BYTES)
        .zip(from.0..)
        .map(|(bytes, offset)| span.parse_row(bytes, Offset(offset)));
    rows.collect::<Option<_>>()
        .ok_or_else(|| folder.damaged(FileName::Index(span.chunk), "a checksum is wrong"))
}

/// The chunk's index with only the rows and records of `topics`, which must be sorted, and with the dedupe keys
/// if `keys` is true. `redact` may overwrite parts of each record.
pub(super) fn compacted(
    folder: &Folder,
    old: &IndexContents,
    topics: &[TopicId],
    keys: bool,
    redact: impl Fn(TopicId, Offset, &mut [u8]),
) -> Result<Vec<u8>> {
    let index = read_index(folder, old)?;
    let mut out = index::encode_compacted(&index, old, topics, keys);
    out.reserve(limits::UNPOOLED_ALLOCATION_BYTES);
    let records = Records::open(folder, old.first, old.frame_bytes.is_none())?;
    for (span, _) in old.spans.iter().filter(|(span, _)| topics.binary_search(&span.topic).is_ok())
    {
        let rows = parse_rows(folder, span, span.extent.first, &index[span.rows()])?;
        records.read(&rows, |at, record| {
            let start = out.len();
            out.extend_from_slice(
                record.ok_or_else(|| folder.damaged(records.name, "a checksum is wrong"))?,
            );
            redact(span.topic, span.extent.first.plus(at as u64), &mut out[start..]);
            Result::<()>::Ok(())
        })?;
    }
    Ok(out)
}

/// The chunk's index with nothing but what `retained` lists, and the dedupe keys.
pub(super) fn purged(
    folder: &Folder,
    old: &IndexContents,
    retained: &RetainedData,
) -> Result<Vec<u8>> {
    let spans = old.spans.iter().map(|(span, _)| span);
    let topics = Vec::from_iter(
        spans.filter(|it| retained.first(it.topic) < it.extent.next).map(|it| it.topic),
    );
    compacted(folder, old, &topics, true, |topic, offset, record| {
        _ = retained.redact(topic, offset, record)
    })
}

/// Whether the chunk holds anything that `retained` does not list. It reads only the records in question.
pub(super) fn needs_purge(
    folder: &Folder,
    contents: &IndexContents,
    retained: &RetainedData,
) -> Result<bool> {
    let spans = || contents.spans.iter().map(|(span, _)| span);
    if contents.may_have_unlisted_data && contents.first <= retained.unlisted_until
        || spans().any(|it| it.extent.next <= retained.first(it.topic))
    {
        return Ok(true);
    }
    let index = folder.open(FileName::Index(contents.first))?;
    let records = Records::open(folder, contents.first, contents.frame_bytes.is_none())?;
    for span in spans() {
        let TopicSpan { topic, extent, .. } = *span;
        let rows = |from: Offset, count: u64| {
            parse_rows(
                folder,
                span,
                from,
                &index.read_vec(span.position_of(from), count as usize * ROW_BYTES)?,
            )
        };
        let first = retained.first(topic);
        // Expired attempts are overwritten from the oldest on, so the newest tells about all. That is not so for
        // events, of which the newest may have been erased earlier.
        let last_expired = (extent.first < first).then(|| Offset(first.0 - 1));
        let mut in_question = Vec::new();
        if !topic.is_journal() {
            let mut removed = rows(extent.first, first.since(extent.first))?;
            for offset in retained.erased_within(topic, extent.first..extent.next) {
                removed.extend(rows(offset, 1)?);
            }
            for row in removed.iter().rev() {
                if !records.is_redacted(row)? {
                    return Ok(true);
                }
            }
        } else if retained.has_erased_attempts(topic, extent.id_times()) {
            let all = (extent.first.0..)
                .map(Offset)
                .zip(rows(extent.first, extent.next.since(extent.first))?);
            let is_erased = |row: &Row| {
                retained.has_erased_attempts(topic, row.id.created_at()..=row.id.created_at())
            };
            in_question.extend(
                all.filter(|(offset, row)| Some(*offset) == last_expired || is_erased(row)),
            );
        } else if let Some(offset) = last_expired {
            in_question.push((offset, rows(offset, 1)?[0]));
        }
        let mut would_change = false;
        records.read(&Vec::from_iter(in_question.iter().map(|it| it.1)), |at, record| {
            let record =
                record.ok_or_else(|| folder.damaged(records.name, "a checksum is wrong"))?;
            let mut redacted = record.to_vec();
            would_change |=
                retained.redact(topic, in_question[at].0, &mut redacted) && redacted != record;
            Result::<()>::Ok(())
        })?;
        if would_change {
            return Ok(true);
        }
    }
    Ok(false)
}
