//! Lists, reads and repairs the instances of a durable machine, for the HTTP API.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::{Consistency, Rejection, SubscriptionAdmin};
use crate::catalog::{
    Change, Changed, InstanceRows, ParkedRows, SubscriptionAction, UnfinishedEvent,
};
use crate::model::{
    Caller, Instance, InstanceUpdate, Invalid, LogIndex, Name, Offset, OrderKey, SubscriptionId,
    SubscriptionSpec, Timestamp, TopicId, instance_key, limits,
};
use crate::storage::PageRequest;

/// How often a change is computed again, when a step or a seal comes between its read and its commit.
const TRIES: usize = 5;

pub(crate) struct InstanceAdmin {
    pub(super) subscriptions: SubscriptionAdmin,
}

pub(crate) struct InstanceStatus {
    pub(crate) key: String,
    /// It has the defaults if the instance's first input has failed.
    pub(crate) instance: Instance,
    /// The input that has run out of retries.
    pub(crate) parked_at: Option<Offset>,
    /// The input that has failed and holds up the others, whether or not it has retries left.
    pub(crate) failing_at: Option<Offset>,
}

pub(crate) struct InstanceFilter {
    /// It also matches the labels below it.
    pub(crate) label: Option<String>,
    pub(crate) older_than: Option<Duration>,
    pub(crate) only_parked: bool,
}

/// Instances, and where the next page starts.
type InstancePage = (Vec<InstanceStatus>, Option<String>);

/// The names of a topic and of its machine.
type Names<'a> = (&'a str, &'a str);

/// What the catalog said about a machine when the entry `read_at` had been applied.
struct MachineFacts {
    read_at: LogIndex,
    topic: (TopicId, Name),
    id: SubscriptionId,
    spec: Arc<SubscriptionSpec>,
    labels: Vec<String>,
    /// The inputs in memory that have run out of retries.
    exhausted: BTreeSet<Offset>,
    has_exhausted_rows: bool,
    /// For each key, its input in memory that has failed, and whether that has run out of retries.
    failed: BTreeMap<OrderKey, (Offset, bool)>,
    has_failed_rows: bool,
}

fn has_failed(input: &UnfinishedEvent) -> bool {
    input.is_exhausted || input.refusals > 0 || input.due.is_some()
}

impl InstanceFilter {
    fn takes_label(&self, label: &str) -> bool {
        let wanted = self.label.as_deref().map(|it| it.trim_end_matches('/'));
        wanted.is_none_or(|it| {
            label.strip_prefix(it).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        })
    }
}

impl InstanceAdmin {
    async fn machine(&self, (topic, name): Names<'_>) -> Result<MachineFacts, Rejection> {
        let reader = &self.subscriptions.reader;
        reader.catch_up_for(Consistency::Strong).await?;
        let read_at = reader.catalog().applied_index();
        let facts = reader.subscription(topic, name, Consistency::Local, |topic, it| {
            let exhausted = it.progress.unfinished.iter().filter(|(_, it)| it.is_exhausted);
            Some(MachineFacts {
                read_at,
                topic: (topic.id, topic.spec.name.clone()),
                id: it.id,
                spec: it.spec.clone(),
                labels: it.machine.as_ref()?.labels.keys().cloned().collect(),
                exhausted: exhausted.map(|(offset, _)| *offset).collect(),
                failed: it
                    .progress
                    .unfinished
                    .iter()
                    .filter(|(_, it)| has_failed(it))
                    .filter_map(|(offset, it)| Some((it.key?, (*offset, it.is_exhausted))))
                    .collect(),
                has_failed_rows: it.progress.parked.keyed > 0,
                has_exhausted_rows: it.progress.parked.exhausted > 0,
            })
        });
        facts
            .await?
            .ok_or(Rejection::Conflict("this subscription is no machine, so it has no instances"))
    }

    /// Reads the instances that exist or have a failed input. Their states are dropped unless `with_state`.
    async fn read(
        &self,
        machine: &MachineFacts,
        keys: Vec<String>,
        with_state: bool,
    ) -> Result<Vec<InstanceStatus>, Rejection> {
        let (in_memory, has_failed_rows) = (machine.failed.clone(), machine.has_failed_rows);
        let read = move |rows: &mut InstanceRows| {
            let mut found = Vec::new();
            for key in &keys {
                let hash = OrderKey::of(key.as_bytes());
                let mut failed = in_memory.get(&hash).copied();
                if has_failed_rows && failed.is_none() {
                    // A replay can put older inputs in front of it.
                    let queue = ParkedRows { subscription: rows.machine, source: rows.source }
                        .with_key(hash, Offset(0), limits::QUEUED_PER_KEY)?;
                    failed = queue
                        .iter()
                        .find(|it| has_failed(&it.event))
                        .map(|it| (it.offset, it.event.is_exhausted));
                }
                let (failing_at, parked_at) =
                    (failed.map(|it| it.0), failed.filter(|it| it.1).map(|it| it.0));
                if let Some(Instance { head, state }) =
                    rows.get(key)?.or(failing_at.map(|_| Instance::default()))
                {
                    let instance =
                        Instance { head, state: if with_state { state } else { String::new() } };
                    found.push(InstanceStatus {
                        key: key.clone(),
                        instance,
                        parked_at,
                        failing_at,
                    });
                }
            }
            Ok(found)
        };
        Ok(self.subscriptions.tables.read_instances(machine.id, read).await?)
    }

    pub(crate) async fn get(
        &self,
        names: Names<'_>,
        key: &str,
    ) -> Result<InstanceStatus, Rejection> {
        let found = self.read(&self.machine(names).await?, vec![key.into()], true).await?.pop();
        found.ok_or_else(|| Rejection::NoInstance(key.into()))
    }

    /// A page of instances, in the order in which they got their labels. Those that were parked at their first input have
    /// no row, and come last.
    pub(crate) async fn list(
        &self,
        names: Names<'_>,
        filter: InstanceFilter,
        from: Option<&str>,
        limit: usize,
    ) -> Result<InstancePage, Rejection> {
        let machine = self.machine(names).await?;
        let end = filter.older_than.map_or(Timestamp(u64::MAX), |it| {
            Timestamp(self.subscriptions.reader.now().minus(it).0 + 1)
        });
        let cursor = from.map_or(Some((0, None)), |text| match text.split_once(':')? {
            ("parked", offset) => Some((offset.parse().ok()?, None)),
            (since, key) => Some((since.parse().ok()?, Some(key))),
        });
        let (number, key) = cursor
            .ok_or_else(|| Invalid::new("from", "must be the `next` of the previous page"))?;
        let (mut page, mut from_offset) = (Vec::new(), Offset(number));
        if !filter.only_parked && (from.is_none() || key.is_some()) {
            let labels =
                Vec::from_iter(machine.labels.iter().filter(|it| filter.takes_label(it)).cloned());
            let from = (Timestamp(number), key.unwrap_or_default().to_owned());
            let read = move |rows: &mut InstanceRows| {
                let mut oldest = Vec::new();
                for label in &labels {
                    oldest.extend(rows.with_label(label, &from, end, limit + 1)?);
                    oldest.sort_unstable();
                    oldest.truncate(limit + 1);
                }
                Ok(oldest)
            };
            let mut oldest = self.subscriptions.tables.read_instances(machine.id, read).await?;
            let next = oldest
                .split_off(limit.min(oldest.len()))
                .pop()
                .map(|(since, key)| format!("{}:{key}", since.0));
            (page, from_offset) = (
                self.read(&machine, oldest.into_iter().map(|(_, key)| key).collect(), false)
                    .await?,
                Offset(0),
            );
            // A step may have moved an instance since the index was read.
            page.retain(|it| {
                filter.takes_label(&it.instance.head.label) && it.instance.head.since < end
            });
            if next.is_some() || filter.label.is_some() || filter.older_than.is_some() {
                return Ok((page, next));
            }
        }
        let (keys, next) = self.parked_keys(&machine, from_offset, limit - page.len()).await?;
        page.extend(self.read(&machine, keys, false).await?.into_iter().filter(|it| {
            let head = &it.instance.head;
            (filter.only_parked || head.version == LogIndex(0))
                && filter.takes_label(&head.label)
                && head.since < end
        }));
        Ok((page, next.map(|it| format!("parked:{it}"))))
    }

    /// The keys of up to `limit` parked instances whose inputs are at `from` or later, and where to go on. It examines a
    /// bounded number of rows.
    async fn parked_keys(
        &self,
        machine: &MachineFacts,
        from: Offset,
        limit: usize,
    ) -> Result<(Vec<String>, Option<Offset>), Rejection> {
        let SubscriptionAdmin { tables, events, .. } = &self.subscriptions;
        let read = tables.read(machine.id, move |rows| {
            rows.by_offset(from..Offset(u64::MAX), limits::SEARCH_ROWS + 1)
        });
        let rows = if machine.has_exhausted_rows { read.await? } else { Vec::new() };
        let unexamined = rows.get(limits::SEARCH_ROWS).map(|it| it.offset);
        let in_rows = rows.iter().filter(|it| it.event.is_exhausted).map(|it| it.offset);
        let mut offsets = Vec::from_iter(in_rows.chain(machine.exhausted.range(from..).copied()));
        offsets.retain(|offset| unexamined.is_none_or(|it| *offset < it));
        offsets.sort_unstable();
        offsets.dedup();
        let mut keys = Vec::new();
        for offset in offsets.iter().take(limit) {
            let page = events.page(machine.topic.0, PageRequest::only(*offset)).await?;
            keys.extend(
                page.iter()
                    .flat_map(|it| &it.events)
                    .filter_map(|it| instance_key(&machine.spec.order, it).ok()),
            );
        }
        Ok((keys, offsets.get(limit).copied().or(unexamined)))
    }

    /// Commits the update that `update` makes from the time. With a `version`, the instance must have that one, which is 0
    /// if it does not exist. Without, it must exist.
    pub(crate) async fn change(
        &self,
        by: Caller,
        names: Names<'_>,
        key: &str,
        version: Option<LogIndex>,
        update: impl Fn(Timestamp) -> Result<InstanceUpdate, Invalid>,
    ) -> Result<Changed, Rejection> {
        let SubscriptionAdmin { reader, changes, tables, entropy, .. } = &self.subscriptions;
        for _ in 0..TRIES {
            let (MachineFacts { read_at, topic, id, spec, .. }, wanted) =
                (self.machine(names).await?, key.to_owned());
            let old = tables.read_instances(id, move |rows| rows.get(&wanted)).await?;
            match (old.as_ref().map(|it| it.head.version), version) {
                (None, None) => return Err(Rejection::NoInstance(key.into())),
                (current, Some(version)) if current.unwrap_or_default() != version => {
                    return Err(Rejection::Conflict(
                        "version: the instance has another one by now; read it again",
                    ));
                }
                _ => {}
            }
            let now = reader.now();
            let change = update(now)?.apply(key.into(), old, None, now, entropy)?;
            {
                let catalog = reader.catalog();
                catalog
                    .subscription(topic.0, id)
                    .iter()
                    .try_for_each(|(_, it)| catalog.check_instance_change(it, &change))?;
            }
            match changes
                .commit(
                    by,
                    Change::PutInstance {
                        topic: topic.1,
                        name: spec.name.clone(),
                        read_at,
                        change,
                    },
                )
                .await
            {
                Err(Rejection::Raced) => {}
                result => return result,
            }
        }
        Err(Rejection::Raced)
    }

    /// Retries or skips the input at which an instance is parked.
    pub(crate) async fn go_on(
        &self,
        by: Caller,
        names: Names<'_>,
        key: &str,
        skips: bool,
    ) -> Result<InstanceStatus, Rejection> {
        let parked = self.get(names, key).await?;
        let offset =
            parked.failing_at.ok_or(Rejection::Conflict("no input of this instance has failed"))?;
        let action = if skips {
            SubscriptionAction::Cancel(vec![offset..offset.plus(1)])
        } else {
            SubscriptionAction::RetryEvent(offset)
        };
        self.subscriptions.control(by, names.0, names.1, action).await.map(|()| parked)
    }
}
