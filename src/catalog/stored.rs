//! The form in which a seal stores the catalog. At format level 1, that is one JSON document. At level 2,
//! topics, subscriptions, users and tokens are rows of the catalog table, and a seal writes only those that
//! have changed. A start loads all of those rows. docs/storage.md has their layouts.

use std::collections::BTreeSet;
use std::mem::take;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::candidates::Candidates;
use super::filter_history::FilterHistory;
use super::subscription_set::SubscriptionSet;
use super::topic::Tombstones;
use super::unfinished::is_default;
use super::{
    Catalog, ClockResets, DelayedSummary, DeliveryState, MachineSummary, Progress, Schedule,
    Subscription, SubscriptionAction, Token, Topic, User, from_json, owner_of_row, to_json,
};
use crate::model::{
    Caller, Keyring, LogIndex, Name, Offset, Secret, SecretsKey, SubscriptionId, SubscriptionSpec,
    Timestamp, TokenHash, TopicId, TopicSpec, limits,
};

/// The first byte of every value. JSON follows it.
const VERSION: u8 = 1;
/// The first byte of a value that is encrypted. Its plaintext starts with `VERSION`.
const ENCRYPTED: u8 = 2;

// The first byte of a key. Topics come before their subscriptions, which loading relies on.
const USER: u8 = 1;
const TOKEN: u8 = 2;
const TOPIC: u8 = 3;
const SUBSCRIPTION: u8 = 4;
const SCHEDULE: u8 = 5;
// The last byte of the key of a topic or a subscription. Settings may be large and rarely change, so they
// have their own row.
const SETTINGS: u8 = 0;
const STATE: u8 = 1;

/// What a seal stores of the catalog.
#[derive(Debug, Default)]
pub(crate) struct SealedCatalog {
    /// The JSON of everything that is not in a table.
    pub(crate) document: Bytes,
    /// The changed rows of the catalog table, in order of key. `None` removes a row.
    pub(crate) rows: Vec<(Vec<u8>, Option<CatalogRow>)>,
    /// The ids of the subscriptions and topics that may have rows in the delivery table. Other rows there are garbage.
    pub(crate) row_owners: BTreeSet<u64>,
    /// The tables are to be rewritten, so that no file keeps a removed row.
    pub(crate) rewrites_table: bool,
    cipher: Option<Arc<SecretsKey>>,
}

impl SealedCatalog {
    /// The changed rows as they are stored.
    pub(crate) fn encoded_rows(&self) -> impl Iterator<Item = (&Vec<u8>, Option<Vec<u8>>)> {
        let encode = |row: &CatalogRow| match &self.cipher {
            Some(key) => [&[ENCRYPTED][..], &key.encrypt(&row.encode())].concat(),
            None => row.encode(),
        };
        self.rows.iter().map(move |(key, row)| (key, row.as_ref().map(encode)))
    }
}

/// A row's value. Settings are encoded later, so that a seal copies none of them while it holds up `apply`.
#[derive(Debug)]
pub(crate) enum CatalogRow {
    Encoded(Vec<u8>),
    TopicSettings(Arc<TopicSpec>),
    SubscriptionSettings(Arc<SubscriptionSpec>),
    Schedule(Box<Schedule>),
}

impl CatalogRow {
    pub(crate) fn encode(&self) -> Vec<u8> {
        match self {
            CatalogRow::Encoded(value) => value.clone(),
            CatalogRow::TopicSettings(spec) => encode(spec),
            CatalogRow::SubscriptionSettings(spec) => encode(spec),
            CatalogRow::Schedule(schedule) => encode(schedule),
        }
    }
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    [&[VERSION][..], &to_json(value)].concat()
}

fn decrypt(keyring: &Keyring, value: Bytes) -> Result<Bytes, String> {
    match value.strip_prefix(&[ENCRYPTED]) {
        Some(encrypted) => keyring.decrypt(encrypted).map(Bytes::from),
        None => Ok(value),
    }
}

fn decode<T: DeserializeOwned>(value: &[u8]) -> Result<T, String> {
    from_json(value.strip_prefix(&[VERSION]).ok_or("a row has an unknown version")?)
}

fn topic_key(topic: TopicId, part: u8) -> Vec<u8> {
    [&[TOPIC][..], &topic.0.to_be_bytes(), &[part]].concat()
}

fn subscription_key(topic: TopicId, id: SubscriptionId, part: u8) -> Vec<u8> {
    [&[SUBSCRIPTION][..], &topic.0.to_be_bytes(), &id.0.to_be_bytes(), &[part]].concat()
}

/// Defines a row's type as the listed fields of `$source`. `$rest` are the fields that are stored
/// elsewhere. A new field of `$source` does not compile until it is in one of the lists.
macro_rules! state_row {
    ($row:ident of $source:ident { $($field:ident: $type:ty),* } with $($rest:ident: $rest_type:ty),*) => {
        #[derive(Serialize, Deserialize)]
        struct $row {
            $(#[serde(default, skip_serializing_if = "is_default")] $field: $type),*
        }

        impl $row {
            fn of(source: &$source) -> CatalogRow {
                CatalogRow::Encoded(encode(&$row { $($field: source.$field.clone()),* }))
            }

            fn with(self, $($rest: $rest_type),*) -> $source {
                $source { $($field: self.$field,)* $($rest),* }
            }
        }
    };
}

state_row! {
    TopicState of Topic {
        revision: LogIndex, created: Timestamp, first: Offset, next: Offset, oldest: Timestamp,
        bytes_ever: u64, bytes_trimmed: u64, clock_resets: ClockResets, erased: Tombstones,
        answer_key: Option<Secret>, respond_set_by: Option<Name>, delayed: DelayedSummary
    }
    with id: TopicId, spec: Arc<TopicSpec>, subscriptions: SubscriptionSet
}

state_row! {
    SubscriptionState of Subscription {
        revision: LogIndex, created: Timestamp, start: Offset, progress: Progress, secret: Secret,
        owner: Option<Name>, guarded: bool, restricted: bool, retired: Vec<(Secret, Timestamp)>,
        actions: Vec<(LogIndex, SubscriptionAction)>, candidates: Option<Candidates>,
        former_filters: FilterHistory, is_handed_over: bool, handed_over_at: Timestamp, stays_guarded: bool,
        state_since: Option<(DeliveryState, Timestamp)>, machine: Option<Box<MachineSummary>>
    }
    with id: SubscriptionId, spec: Arc<SubscriptionSpec>
}

impl Catalog {
    /// Returns what the seal that has just been applied must store, and forgets what has changed.
    pub(crate) fn take_sealed(&mut self) -> SealedCatalog {
        if !self.has_tables() {
            // Level 1 has no use for the marks, which would otherwise pile up.
            self.take_changed_rows();
            self.stored_until = None;
            return SealedCatalog { document: to_json(self), ..SealedCatalog::default() };
        }
        let mut rows = self.take_changed_rows();
        rows.sort_unstable_by(|one, other| one.0.cmp(&other.0));
        let subscriptions = self.topics.values().flat_map(|it| it.subscriptions.values());
        let topics = self.topics.values().filter(|it| it.delayed.has_had_rows).map(|it| it.id.0);
        let row_owners =
            subscriptions.filter(|it| it.may_have_rows()).map(|it| it.id.0).chain(topics).collect();
        let rewrites_table = take(&mut self.compaction.rewrites_table);
        SealedCatalog {
            document: self.document_without_rows(),
            rows,
            row_owners,
            rewrites_table,
            cipher: self.cipher(),
        }
    }

    /// Says, for a report of damage, whose rows may lie between these keys of the delivery table.
    pub(crate) fn describe_rows(&self, first_key: &[u8], last_key: &[u8]) -> String {
        const LISTED: usize = 10;
        let ids = SubscriptionId(owner_of_row(first_key))..=SubscriptionId(owner_of_row(last_key));
        let mut names = Vec::new();
        for topic in self.topics.values() {
            let owners =
                topic.subscriptions.by_id.range(ids.clone()).filter(|(_, it)| it.may_have_rows());
            names.extend(owners.map(|(_, it)| format!("{}/{}", topic.spec.name, it.spec.name)));
            let has_delayed = topic.delayed.count > 0 && ids.contains(&SubscriptionId(topic.id.0));
            names.extend(has_delayed.then(|| format!("the delayed events of {}", topic.spec.name)));
        }
        let more = names
            .len()
            .checked_sub(LISTED)
            .filter(|it| *it > 0)
            .map(|it| format!(" and {it} more"));
        names.truncate(LISTED);
        match names.is_empty() {
            true => "no subscription needs it".into(),
            false => {
                format!("it may hold rows of {}{}", names.join(", "), more.unwrap_or_default())
            }
        }
    }

    fn document_without_rows(&mut self) -> Bytes {
        let accounts = &mut self.accounts;
        let logins =
            (take(&mut accounts.users), take(&mut accounts.tokens), take(&mut accounts.callers));
        let topics = (take(&mut self.topics), take(&mut self.names));
        let document = to_json(self);
        (self.topics, self.names) = topics;
        (self.accounts.users, self.accounts.tokens, self.accounts.callers) = logins;
        document
    }

    fn take_changed_rows(&mut self) -> Vec<(Vec<u8>, Option<CatalogRow>)> {
        let mut rows = Vec::new();
        self.accounts.users.take_changes(|name, user| {
            let key = [&[USER], name.as_str().as_bytes()].concat();
            rows.push((key, user.map(|it| CatalogRow::Encoded(encode(it)))));
        });
        self.accounts.tokens.take_changes(|id, token| {
            let key = [&[TOKEN][..], &id.0.to_be_bytes()].concat();
            rows.push((key, token.map(|it| CatalogRow::Encoded(encode(it)))));
        });
        self.schedules.all.take_changes(|(topic, name), schedule| {
            let key = [&[SCHEDULE][..], &topic.0.to_be_bytes(), name.as_str().as_bytes()].concat();
            rows.push((key, schedule.map(|it| CatalogRow::Schedule(it.clone()))));
        });
        let stored_until = self.stored_until.replace(self.applied_index());
        let is_new = |revision: LogIndex| Some(revision) > stored_until;
        let mut removed_subscriptions = take(&mut self.removed_subscriptions);
        self.topics.take_changes(|&id, topic| {
            let Some(topic) = topic else {
                return rows.extend([SETTINGS, STATE].map(|part| (topic_key(id, part), None)));
            };
            rows.push((topic_key(id, STATE), Some(TopicState::of(topic))));
            if is_new(topic.revision) {
                rows.push((
                    topic_key(id, SETTINGS),
                    Some(CatalogRow::TopicSettings(topic.spec.clone())),
                ));
            }
            topic.subscriptions.by_id.take_changes(|&subscription_id, subscription| {
                let key = |part| subscription_key(id, subscription_id, part);
                let Some(it) = subscription else {
                    return removed_subscriptions.push((id, subscription_id));
                };
                rows.push((key(STATE), Some(SubscriptionState::of(it))));
                if is_new(it.revision) {
                    rows.push((
                        key(SETTINGS),
                        Some(CatalogRow::SubscriptionSettings(it.spec.clone())),
                    ));
                }
            });
        });
        for (topic, id) in removed_subscriptions {
            rows.extend([SETTINGS, STATE].map(|part| (subscription_key(topic, id, part), None)));
        }
        rows
    }

    /// Completes a catalog that was read from a checkpoint's document, with all rows of the catalog table
    /// in order of key.
    pub(crate) fn load_rows<E: From<std::io::Error>>(
        &mut self,
        mut next_row: impl FnMut() -> Result<Option<(Bytes, Bytes)>, E>,
    ) -> Result<(), E> {
        self.stored_until = Some(self.applied_index());
        let unreadable =
            |problem| std::io::Error::other(format!("the catalog table cannot be read: {problem}"));
        let (mut settings, mut batch, mut batch_bytes) = (Bytes::new(), Vec::new(), 0);
        while let Some((key, value)) = next_row()? {
            let value = decrypt(&self.keyring, value).map_err(unreadable)?;
            batch_bytes += value.len();
            if matches!(key[..], [TOPIC | SUBSCRIPTION, .., SETTINGS]) {
                settings = value;
                continue;
            }
            batch.push(EncodedItem { key, value, settings: take(&mut settings) });
            if batch_bytes >= limits::CATALOG_LOAD_BATCH_BYTES {
                self.load_batch(&take(&mut batch)).map_err(unreadable)?;
                batch_bytes = 0;
            }
        }
        Ok(batch.iter().try_for_each(|it| self.load_item(it.decode()?)).map_err(unreadable)?)
    }

    /// Parsing is most of the time of a start, so a second thread does the larger part of it.
    fn load_batch(&mut self, batch: &[EncodedItem]) -> Result<(), String> {
        let (first, second) = batch.split_at(batch.len() * 2 / 5);
        std::thread::scope(|scope| {
            let decode = || Result::<Vec<_>, _>::from_iter(second.iter().map(EncodedItem::decode));
            let helper = std::thread::Builder::new()
                .spawn_scoped(scope, decode)
                .map_err(|it| it.to_string())?;
            first.iter().try_for_each(|it| self.load_item(it.decode()?))?;
            let decoded = helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            decoded.into_iter().try_for_each(|it| self.load_item(it))
        })
    }

    fn load_item(&mut self, item: Item) -> Result<(), String> {
        match item {
            Item::User(user) => self.accounts.users.load(user.spec.name.clone(), *user),
            Item::Token(id, token) => {
                self.accounts.callers.insert(token.0.clone(), id);
                self.accounts.tokens.load(id, *token);
            }
            Item::Topic(topic) => {
                self.delay_queues
                    .extend(topic.delayed.earliest.map(|it| (it.created_at(), topic.id.into())));
                self.names.insert(topic.spec.name.clone(), topic.id);
                self.topics.load(topic.id, *topic);
            }
            Item::Schedule(topic, schedule) => self.schedules.load(topic, schedule),
            Item::Subscription(topic, it) => {
                self.load_machine(topic, &it);
                self.topics
                    .loaded_mut(&topic)
                    .ok_or("a subscription has no topic")?
                    .subscriptions
                    .load(it)
            }
        }
        Ok(())
    }
}

/// A row. If it is the state of a topic or a subscription, `settings` is the row before it.
struct EncodedItem {
    key: Bytes,
    value: Bytes,
    settings: Bytes,
}

enum Item {
    User(Box<User>),
    Token(Caller, Box<(TokenHash, Token)>),
    Topic(Box<Topic>),
    Subscription(TopicId, Box<Subscription>),
    Schedule(TopicId, Box<Schedule>),
}

impl EncodedItem {
    fn decode(&self) -> Result<Item, String> {
        let EncodedItem { key, value, settings } = self;
        let (kind, mut ids) = key.split_first().ok_or("a key is empty")?;
        let mut next_id = || ids.try_get_u64().map_err(|error| error.to_string());
        Ok(match *kind {
            USER => Item::User(decode(value)?),
            SCHEDULE => Item::Schedule(TopicId(next_id()?), decode(value)?),
            TOKEN => Item::Token(Caller(next_id()?), decode(value)?),
            TOPIC => {
                let state: TopicState = decode(value)?;
                Item::Topic(
                    state
                        .with(TopicId(next_id()?), decode(settings)?, SubscriptionSet::default())
                        .into(),
                )
            }
            SUBSCRIPTION => {
                let (topic, state): (_, SubscriptionState) = (TopicId(next_id()?), decode(value)?);
                Item::Subscription(
                    topic,
                    state.with(SubscriptionId(next_id()?), decode(settings)?).into(),
                )
            }
            _ => return Err("a row is of an unknown kind".into()),
        })
    }
}
