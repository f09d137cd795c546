//! The catalog: the state machine that the Raft log drives. It holds the cluster's topics,
//! subscriptions, delivery progress, users and tokens, but not the events' bytes.
//!
//! Storage calls [`Catalog::apply`] for each committed entry, and the other subsystems read the
//! result. Applying reads no clock and no file, so all nodes that have applied the same entries
//! hold the same catalog.
//!
//! The log is divided into chunks. A seal is the entry that closes the newest, open chunk.

mod accounts;
mod apply;
mod changes;
mod chunk;
mod clock_history;
mod clock_reset;
mod cluster;
mod command;
mod events;
mod format;
mod invitation;
mod lockout;
mod progress;
mod recent;
mod rights;
mod state;
mod subscriptions;
mod summary;
#[cfg(test)]
pub(crate) mod tests;
mod topic;
mod users;

pub(crate) use self::accounts::{PasswordChange, Token, User};
pub(crate) use self::chunk::{Chunk, Extent, FirstUse, Row};
pub(crate) use self::clock_history::ClockResets;
pub(crate) use self::clock_reset::RESET_CLOCK;
pub(crate) use self::cluster::ClusterCommand;
use self::command::from_json;
pub(crate) use self::command::{
    ApplyResult, Change, ChangeRefusal, Changed, EventResult, Origin, Precondition, Stamp,
    SubscriptionAction, Trim, to_json,
};
use self::format::FormatRules;
pub(crate) use self::invitation::InvitationError;
pub(crate) use self::progress::{
    BlockedKey, HaltReason, Progress, ProgressDelta, ProgressReport, UnfinishedEvent,
};
pub(crate) use self::rights::Permission;
use self::state::range_update;
pub(crate) use self::state::{Catalog, CatalogUpdate, SealedKeys};
pub(crate) use self::summary::TopicSummary;
pub(crate) use self::topic::{Subscription, Topic};
