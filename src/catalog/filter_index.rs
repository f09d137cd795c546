//! One topic's index of its subscriptions' filters. It finds the subscriptions that may want an event,
//! in time that does not depend on how many others there are.
//!
//! Filters that test the same fields form a group. Within a group, a filter is listed under a hash of
//! each combination of values that it accepts.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{EventField, FieldValue, Filter, Record, SubscriptionId, limits};

/// What one lookup or one match costs, in the unit of `limits::FILTER_MATCH_BYTES`.
const STEP_COST: usize = 64;

#[derive(Debug, Default)]
pub(super) struct FilterIndex {
    groups: BTreeMap<Vec<EventField>, BTreeSet<(u32, SubscriptionId)>>,
}

fn combine(key: u32, value: u32) -> u32 {
    key.wrapping_mul(0x9e37_79b1).rotate_left(15) ^ value
}

/// The filter's group, and its keys there. A condition that would make too many keys is left out.
fn placement(filter: &Filter) -> (Vec<EventField>, Vec<u32>) {
    let (mut fields, mut keys) = (Vec::new(), vec![0]);
    for (field, values) in filter.conditions() {
        if keys.len().min(values.len()) == 1
            || keys.len() * values.len() <= limits::FILTER_INDEX_KEYS
        {
            keys = keys.iter().flat_map(|key| values.iter().map(|it| combine(*key, *it))).collect();
            fields.push(field);
        }
    }
    (fields, keys)
}

impl FilterIndex {
    pub(super) fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    pub(super) fn insert(&mut self, id: SubscriptionId, filter: &Filter) {
        let (fields, keys) = placement(filter);
        self.groups.entry(fields).or_default().extend(keys.into_iter().map(|key| (key, id)));
    }

    pub(super) fn remove(&mut self, id: SubscriptionId, filter: &Filter) {
        let (fields, keys) = placement(filter);
        let group = self.groups.entry(fields.clone()).or_default();
        keys.into_iter().for_each(|key| _ = group.remove(&(key, id)));
        if group.is_empty() {
            self.groups.remove(&fields);
        }
    }

    /// The subscriptions that may want the event. The work is subtracted from `budget`, and the result
    /// is `None` if that is too small. Both depend only on the filters and the event, as `apply` requires.
    pub(super) fn find(&self, record: &Record, budget: &mut usize) -> Option<Vec<SubscriptionId>> {
        let mut spend = |cost| budget.checked_sub(cost).map(|left| *budget = left);
        let mut values = BTreeMap::<&EventField, FieldValue>::new();
        let mut found = Vec::new();
        'groups: for (fields, group) in &self.groups {
            // `None` once a repeated header has made every filter of the group a possible match.
            let mut key = Some(0);
            for field in fields {
                spend(STEP_COST)?;
                if !values.contains_key(field) {
                    spend(field.bytes_to_read(record))?;
                }
                key = match *values.entry(field).or_insert_with(|| field.value_in(record)) {
                    FieldValue::Missing => continue 'groups,
                    FieldValue::Hash(value) => key.map(|key| combine(key, value)),
                    FieldValue::Several => None,
                };
            }
            let first = (key.unwrap_or(0), SubscriptionId(0));
            let last = (key.unwrap_or(u32::MAX), SubscriptionId(u64::MAX));
            for (_, id) in group.range(first..=last) {
                spend(STEP_COST)?;
                found.push(*id);
            }
        }
        Some(found)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::{Caller, Event, EventId, Method, Offset, RecordBuilder, Timestamp, TopicId};

    #[test]
    fn the_index_finds_every_filter_that_matches_or_runs_out_of_budget() {
        let filters = [
            json!({ "methods": ["put"] }),
            json!({ "path_prefix": "/a" }),
            json!({ "path_prefix": "/ab", "methods": ["POST", "PUT"] }),
            json!({ "headers": { "X-Kind": ["one", "two"] } }),
            json!({ "headers": { "x-kind": ["two"] }, "json": { "/n": [1, "1"] } }),
            json!({ "json": { "/n": [1.0, -0.0, null, true, [1]] } }),
            json!({ "json": { "/n": Vec::from_iter(0..300), "/m": [1, 2] } }),
        ]
        .map(|it| serde_json::from_str::<Filter>(&it.to_string()).unwrap());
        let mut index = FilterIndex::default();
        (0..).zip(&filters).for_each(|(id, it)| index.insert(SubscriptionId(id), it));
        let (mut matched, mut ruled_out) = (BTreeSet::new(), 0);
        for (method, path) in [(Method::Post, ""), (Method::Put, "/a"), (Method::Post, "/abc")] {
            for kinds in [&[][..], &["one"], &["three", "two"]] {
                for n in ["1", "1.0", "0", "\"1\"", "null", "true", "[1]", "{}", "x"] {
                    let mut builder =
                        RecordBuilder::new(TopicId(0), Caller::ANONYMOUS, method, path, None);
                    kinds.iter().for_each(|it| builder.header("x-kind", it.as_bytes()));
                    builder.body(format!("{{\"n\":{n},\"m\":2}}").as_bytes());
                    let bytes = builder.finish(EventId::new(0, 0), None).into();
                    let event = Event::new(Offset(0), Timestamp(0), bytes).unwrap();
                    let found = index.find(&event.record(), &mut (1 << 20)).unwrap();
                    for (id, _) in (0..).zip(&filters).filter(|(_, it)| it.matches(&event.record()))
                    {
                        assert!(found.contains(&SubscriptionId(id)), "{id}: {path} {kinds:?} {n}");
                        matched.insert(id);
                    }
                    ruled_out += filters.len() - BTreeSet::from_iter(found).len();
                    assert_eq!(index.find(&event.record(), &mut 100), None);
                }
            }
        }
        assert!(matched.len() == filters.len() && ruled_out > 200, "{matched:?} {ruled_out}");
        (0..).zip(&filters).for_each(|(id, it)| index.remove(SubscriptionId(id), it));
        assert!(index.is_empty());
    }
}
