//! Topics: named, ordered lists of events in the replicated log.
//!
//! This subsystem checks incoming events and commits them in batches. On the leader it also seals
//! chunks and removes expired events. It does not deliver events: only a [`Node`](crate::Node)
//! does.
//!
//! ```
//! use nightdesk::actors::System;
//! use nightdesk::storage::{self, StorageConfig};
//! use nightdesk::topics::{self, TopicsConfig};
//! use nightdesk::{NewTopic, Offset};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), nightdesk::Error> {
//! let system = System::new();
//! let storage = storage::start(&system, StorageConfig::in_memory()).await?;
//! let topics = topics::start_alone(&system, &storage, TopicsConfig::default()).await?;
//! topics.create(NewTopic::named("orders")).await?;
//! assert_eq!(topics.publish("orders", "two coffees").await?.offset, Some(Offset(0)));
//! # Ok(system.stop().await?)
//! # }
//! ```

// Where things are:
// - `ingest` checks a request's head, and `incoming` receives its body and submits the event.
// - `changes` submits changes of settings. `topic_admin`, `subscriptions` and `applying` (for
//   `nightdesk apply`) prepare them, and `bootstrap` makes those that a starting node needs.
// - `states` decides when to propose, seal and expire. `proposals` holds what is not committed
//   yet, and `proposer` does the states' I/O.
// - `reader` reads the catalog. `events`, `search` and `visibility` read stored events, and `deliveries`,
//   `waiting` and `troubled_events` say what has happened to them.
// - `answers` reads the answers for callers, who wait in `answer_waiters` or follow an `answer_link`.
// - `delaying` submits a delayed event, `delayed` lists and cancels them, and `schedules` changes schedules. `timers`
//   is the subsystem that stores their events when they are due.
// - `api`, `later` and `client` are the public handles, and `handles` builds the crate's own.

mod access;
mod answer_link;
mod answer_waiters;
mod answers;
mod api;
mod applying;
mod audit;
mod audit_text;
pub(crate) mod bootstrap;
mod changes;
mod client;
mod clock_jumps;
mod config;
mod delayed;
mod delaying;
mod deliveries;
mod difference;
#[cfg_attr(not(feature = "server"), path = "no_encryption.rs")]
mod encryption;
mod error;
mod event_ids;
mod events;
#[cfg(test)]
pub(crate) mod exploration;
mod handles;
mod headers;
mod import;
mod incoming;
mod ingest;
mod ingest_state;
mod instances;
mod io;
mod later;
mod proposals;
mod proposer;
mod reader;
mod schedules;
mod search;
mod selection;
mod sender;
mod start;
mod states;
mod subscriptions;
mod subsystem;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod timers;
mod topic_admin;
mod troubled_events;
mod visibility;
mod waiting;

pub(crate) use self::access::AccessControl;
pub(crate) use self::answer_link::AnswerLink;
pub(crate) use self::answer_waiters::AnswerWaiter;
pub(crate) use self::answers::{AnswerReader, AnswerState};
pub use self::api::{NewSubscription, NewTopic, Topics};
pub(crate) use self::applying::{Manifest, ManifestApplier};
pub(crate) use self::audit::AuditLog;
pub(crate) use self::changes::ChangeWriter;
#[cfg(feature = "mocks")]
#[doc(hidden)]
pub use self::client::{MockTopicsConsumer, MockTopicsHandle};
pub use self::client::{TopicsClient, TopicsConsumer, TopicsHandle};
pub use self::config::TopicsConfig;
pub(crate) use self::delayed::DelayedEvents;
pub(crate) use self::deliveries::{DeliveryHistory, DeliveryOutcome};
pub(crate) use self::error::Rejection;
pub(crate) use self::events::EventReader;
pub(crate) use self::handles::TopicHandles;
pub(crate) use self::headers::{bearer, host, session};
pub(crate) use self::import::ImportedEvent;
pub(crate) use self::incoming::IncomingEvent;
pub use self::incoming::Receipt;
pub(crate) use self::ingest::{EventSource, Publisher};
pub(crate) use self::instances::{InstanceAdmin, InstanceFilter, InstanceStatus};
#[cfg(test)]
use self::io::MockTopicsIo;
use self::io::{ProposalId, QueuedEvent, TopicAge, TopicsIo};
pub use self::later::{Delay, NewSchedule};
pub(crate) use self::reader::{CatalogReader, Consistency};
pub(crate) use self::schedules::ScheduleAdmin;
pub(crate) use self::search::{Excerpt, FoundEvent, Search};
pub(crate) use self::selection::{Count, Selection, parse_time};
pub use self::start::{start, start_alone};
pub(crate) use self::subscriptions::{SubscriptionAdmin, SubscriptionWrite};
use self::subsystem::{EncodedChange, TopicsMessage, TopicsSubsystem};
pub(crate) use self::topic_admin::TopicAdmin;
pub(crate) use self::troubled_events::{Pending, TroubledEvent};
pub(crate) use self::visibility::EventPredicate;
