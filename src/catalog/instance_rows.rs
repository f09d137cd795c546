//! The rows that hold a machine's instances: one by its key, and one by its label and the time at which it got that.
//! docs/storage.md has the layouts.

use std::io;

use super::rows::{ChangedRows, RowSource};
use super::to_json;
use crate::model::{Instance, InstanceChange, InstanceHead, LogIndex, SubscriptionId, Timestamp};

/// The first byte of every value.
const VERSION: u8 = 1;
// The byte of a key that follows the subscription's id. `parked.rs` and `delayed_rows.rs` have the others.
const BY_KEY: u8 = 5;
const BY_LABEL: u8 = 6;

fn row_key(machine: SubscriptionId, key: &str) -> Vec<u8> {
    [&machine.0.to_be_bytes()[..], &[BY_KEY], key.as_bytes()].concat()
}

/// A label has no zero byte, so that byte ends it.
fn label_key(machine: SubscriptionId, label: &str, since: Timestamp, key: &str) -> Vec<u8> {
    [
        &machine.0.to_be_bytes()[..],
        &[BY_LABEL],
        label.as_bytes(),
        &[0],
        &since.0.to_be_bytes(),
        key.as_bytes(),
    ]
    .concat()
}

fn decode(value: &[u8]) -> Option<(InstanceHead, &[u8])> {
    let (head, state) = value.strip_prefix(&[VERSION])?.split_at(memchr::memchr(b'\n', value)?);
    Some((serde_json::from_slice(head).ok()?, state))
}

fn unknown_form() -> io::Error {
    io::Error::other("a row of an instance has an unknown form")
}

impl ChangedRows {
    pub(super) fn change_instance(
        &mut self,
        machine: SubscriptionId,
        InstanceChange { key, old, new }: &InstanceChange,
    ) {
        let [old_label, new_label] = [old.as_ref(), new.as_ref().map(|it| &it.head)]
            .map(|head| head.map(|it| label_key(machine, &it.label, it.since, key)));
        if old_label != new_label {
            old_label.into_iter().for_each(|it| self.remove(it));
            new_label.into_iter().for_each(|it| self.add(it, [VERSION]));
        }
        if old.is_some() {
            self.remove_visibly(row_key(machine, key));
        }
        if let Some(Instance { head, state }) = new {
            self.add(
                row_key(machine, key),
                [&[VERSION][..], &to_json(head), b"\n", state.as_bytes()].concat(),
            );
        }
    }

    /// The instance's version, if it exists. The outer `None` means that it has not changed since the last seal.
    pub(super) fn instance_version(
        &self,
        machine: SubscriptionId,
        key: &str,
    ) -> Option<Option<LogIndex>> {
        Some(self.get(&row_key(machine, key))?.and_then(decode).map(|(head, _)| head.version))
    }
}

/// Reads one machine's rows.
pub(crate) struct InstanceRows<'a> {
    pub(crate) machine: SubscriptionId,
    pub(crate) source: &'a mut dyn RowSource,
}

impl InstanceRows<'_> {
    pub(crate) fn get(&mut self, key: &str) -> io::Result<Option<Instance>> {
        let start = row_key(self.machine, key);
        let rows = self.source.rows(&start[..]..&[&start[..], &[0]].concat()[..], 1)?;
        let instance = |value: &[u8]| {
            decode(value).and_then(|(head, state)| {
                Some(Instance { head, state: str::from_utf8(state).ok()?.into() })
            })
        };
        rows.first().map(|(_, value)| instance(value).ok_or_else(unknown_form)).transpose()
    }

    /// The first instances from `from` on that got exactly this label before `end`, each as that time and its key.
    pub(crate) fn with_label(
        &mut self,
        label: &str,
        from: &(Timestamp, String),
        end: Timestamp,
        limit: usize,
    ) -> io::Result<Vec<(Timestamp, String)>> {
        let (start, end) = (
            label_key(self.machine, label, from.0, &from.1),
            label_key(self.machine, label, end.max(from.0), ""),
        );
        let position = |row_key: &[u8]| {
            let (since, key) = row_key.get(end.len() - size_of::<u64>()..)?.split_first_chunk()?;
            Some((Timestamp(u64::from_be_bytes(*since)), str::from_utf8(key).ok()?.into()))
        };
        let rows =
            if start < end { self.source.rows(&start[..]..&end[..], limit)? } else { Vec::new() };
        rows.iter().map(|(key, _)| position(key).ok_or_else(unknown_form)).collect()
    }
}
