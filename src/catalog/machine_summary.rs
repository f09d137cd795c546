//! What the catalog knows about a machine's instances without reading their rows.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::DelayedSummary;
use crate::model::{InstanceChange, Invalid, limits};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct MachineSummary {
    /// The number of instances that have each label. The empty label counts those that have none.
    pub(crate) labels: BTreeMap<String, u64>,
    /// How often instances have gone from each label to each other one. The empty label also stands for no instance.
    pub(crate) transitions: BTreeMap<String, BTreeMap<String, u64>>,
    pub(crate) bytes: u64,
    pub(super) timers: DelayedSummary,
}

impl MachineSummary {
    pub(crate) fn instances(&self) -> u64 {
        self.labels.values().sum()
    }

    /// Checks that the change's label can be counted. Steps that are in flight together may overshoot the limit.
    pub(super) fn check_label(&self, change: &InstanceChange) -> Result<(), Invalid> {
        let max = limits::MACHINE_LABELS;
        let fits = self.labels.len() < max
            || change.new.as_ref().is_none_or(|it| self.labels.contains_key(&it.head.label));
        Invalid::unless(
            fits,
            "label",
            format_args!("the machine's instances already have {max} different labels"),
        )
    }

    pub(super) fn count(&mut self, change: &InstanceChange) {
        let [old_bytes, new_bytes] = change.bytes();
        self.bytes = (self.bytes + new_bytes).saturating_sub(old_bytes);
        let (old, new) = (
            change.old.as_ref().map(|it| &*it.label),
            change.new.as_ref().map(|it| &*it.head.label),
        );
        if old == new {
            return;
        }
        if let Some(label) = new {
            *self.labels.entry(label.into()).or_default() += 1;
        }
        if let Some((label, count)) = old.and_then(|it| Some((it, self.labels.get_mut(it)?))) {
            *count -= 1;
            if *count == 0 {
                self.labels.remove(label);
            }
        }
        let (from, to) = (old.unwrap_or_default(), new.unwrap_or_default());
        if let Some(count) = self.transitions.get_mut(from).and_then(|it| it.get_mut(to)) {
            *count += 1;
        } else if from != to
            && self.transitions.values().map(BTreeMap::len).sum::<usize>()
                < limits::MACHINE_TRANSITIONS
        {
            self.transitions.entry(from.into()).or_default().insert(to.into(), 1);
        }
    }
}
