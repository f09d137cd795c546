//! Commits subscriptions' reports of progress to the Raft log. Reports that arrive while earlier ones are
//! in flight share the next entry.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::catalog::{ApplyResult, encode_reports};
use crate::consensus::LogWriter;
use crate::model::{EntryKind, limits};

/// Called once, with whether the report was committed and accepted.
type ReportCallback = Box<dyn FnOnce(bool) + Send + Sync>;

#[derive(Clone)]
pub(crate) struct ReportWriter {
    writer: LogWriter,
    queue: Arc<Mutex<ReportQueue>>,
}

#[derive(Default)]
struct ReportQueue {
    waiting: VecDeque<(Vec<u8>, ReportCallback)>,
    entries_in_flight: usize,
}

impl ReportWriter {
    pub(crate) fn new(writer: LogWriter) -> Self {
        ReportWriter { writer, queue: Arc::default() }
    }

    /// Format level 1, which has no tables, takes only one report in an entry.
    pub(super) fn commit(&self, report: Vec<u8>, has_tables: bool, done: ReportCallback) {
        if has_tables {
            self.queue.lock().waiting.push_back((report, done));
            self.propose_waiting();
        } else {
            self.writer.propose_as_leader(EntryKind::Progress, report.into(), |it| {
                done(it == Ok(ApplyResult::Done))
            });
        }
    }

    fn propose_waiting(&self) {
        let mut batch = Vec::new();
        {
            let mut queue = self.queue.lock();
            let mut bytes = 0;
            while queue.entries_in_flight < limits::REPORT_ENTRIES_IN_FLIGHT
                && bytes < limits::BATCH_BYTES
                && let Some(next) = queue.waiting.pop_front()
            {
                bytes += next.0.len();
                batch.push(next);
            }
            if batch.is_empty() {
                return;
            }
            queue.entries_in_flight += 1;
        }
        let data = encode_reports(batch.iter().map(|(report, _)| &report[..]));
        let callbacks = Vec::from_iter(batch.into_iter().map(|(_, done)| done));
        let this = self.clone();
        self.writer.propose_as_leader(EntryKind::Reports, data, move |result| {
            let accepted =
                if let Ok(ApplyResult::Reports(accepted)) = result { accepted } else { Vec::new() };
            callbacks
                .into_iter()
                .enumerate()
                .for_each(|(at, done)| done(accepted.get(at) == Some(&true)));
            this.queue.lock().entries_in_flight -= 1;
            this.propose_waiting();
        });
    }
}
