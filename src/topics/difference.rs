//! Lists the fields in which two versions of some settings differ, for dry runs and the audit. Secrets are
//! compared, and shown masked.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::{Value, json};

use crate::model::{Filter, ScheduleSpec, Secret, SubscriptionSpec, TopicSpec};

#[derive(Serialize)]
pub(crate) struct FieldChange {
    /// A path such as `retry.waits`.
    pub(super) field: String,
    pub(super) old: Value,
    pub(super) new: Value,
}

pub(super) fn masked_topic(spec: &TopicSpec) -> Value {
    json!(TopicSpec { accept: spec.accept.masked(), ..spec.clone() })
}

pub(super) fn masked_subscription(spec: &SubscriptionSpec) -> Value {
    let mut masked = spec.clone();
    masked.headers.values_mut().for_each(|value| *value = Secret::MASK.into());
    masked.filter = masked.filter.map(Filter::masked);
    masked.client_key = masked.client_key.map(|_| Secret(Secret::MASK.into()));
    json!(masked)
}

/// `values` are the old and the new settings, and then the same with masks.
fn collect(path: &str, values: [&Value; 4], changes: &mut Vec<FieldChange>) {
    match values {
        [old, new, ..] if old == new => {}
        [Value::Object(old), Value::Object(new), ..] => {
            for key in BTreeSet::from_iter(old.keys().chain(new.keys())) {
                let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
                collect(&path, values.map(|it| &it[key]), changes);
            }
        }
        [.., old, new] => {
            changes.push(FieldChange { field: path.into(), old: old.clone(), new: new.clone() })
        }
    }
}

fn between<T: Serialize>(old: &T, new: &T, masked: fn(&T) -> Value) -> Vec<FieldChange> {
    let mut changes = Vec::new();
    collect("", [&json!(old), &json!(new), &masked(old), &masked(new)], &mut changes);
    changes
}

/// A topic keeps its owner unless `new` names one.
pub(super) fn between_topics(old: &TopicSpec, new: &TopicSpec) -> Vec<FieldChange> {
    between(
        old,
        &TopicSpec { owner: new.owner.clone().or(old.owner.clone()), ..new.clone() },
        masked_topic,
    )
}

pub(super) fn between_subscriptions(
    old: &SubscriptionSpec,
    new: &SubscriptionSpec,
) -> Vec<FieldChange> {
    between(old, new, masked_subscription)
}

pub(super) fn between_schedules(old: &ScheduleSpec, new: &ScheduleSpec) -> Vec<FieldChange> {
    between(old, new, |spec| {
        let mut masked = spec.clone();
        masked.headers.values_mut().for_each(|value| *value = Secret::MASK.into());
        json!(masked)
    })
}
