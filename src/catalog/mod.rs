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
mod candidates;
mod changes;
mod chunk;
mod clock_history;
mod clock_reset;
mod cluster;
mod command;
mod delayed;
mod delayed_rows;
mod erasure;
mod events;
mod filter_history;
mod filter_index;
mod format;
mod instance_rows;
mod invitation;
mod lockout;
mod machine_summary;
mod machines;
mod ownership;
mod parked;
mod progress;
mod quota;
mod recent;
mod release;
mod reports;
mod responding;
mod rights;
mod rows;
mod schedule_set;
mod schedules;
mod secrets;
mod state;
mod stored;
mod subscription;
mod subscription_set;
mod subscriptions;
mod summary;
#[cfg(test)]
pub(crate) mod tests;
mod topic;
mod tracked;
mod unfinished;
mod users;

pub(crate) use self::accounts::{PasswordChange, Token, User};
pub(crate) use self::candidates::Candidates;
pub(crate) use self::chunk::{Chunk, Extent, FirstUse, Row};
pub(crate) use self::clock_history::ClockResets;
pub(crate) use self::clock_reset::RESET_CLOCK;
pub(crate) use self::cluster::ClusterCommand;
pub(crate) use self::command::{
    ApplyResult, Change, ChangeRefusal, Changed, EventResult, Origin, Precondition, Stamp,
    SubscriptionAction, Trim, from_json, to_json,
};
pub(crate) use self::delayed::Lookup;
pub(crate) use self::delayed_rows::{
    DelayQueue, DelayedRows, DelayedSummary, ListedEvent, WaitingEvent,
};
pub(crate) use self::erasure::{COMPACT, RetainedData};
use self::format::FormatRules;
pub(crate) use self::instance_rows::InstanceRows;
pub(crate) use self::invitation::InvitationError;
pub(crate) use self::machine_summary::MachineSummary;
pub(crate) use self::parked::{ParkedEvent, ParkedRows, ParkedSummary, RowMove, owner_of_row};
pub(crate) use self::progress::{
    BlockedKey, HaltReason, Progress, ProgressDelta, ProgressReport, Refusing, Steps,
};
pub(crate) use self::release::{Release, TopicRelease};
pub(crate) use self::reports::{encode_reports, records_in_reports};
pub(crate) use self::rights::Permission;
#[cfg(test)]
pub(crate) use self::rows::ChangedRows;
pub(crate) use self::rows::{RowSource, TableRow};
pub(crate) use self::schedule_set::{Schedule, ScheduleRuns};
use self::state::range_update;
pub(crate) use self::state::{Catalog, CatalogUpdate, SealedKeys};
pub(crate) use self::stored::SealedCatalog;
pub(crate) use self::subscription::{DeliveryState, Subscription};
pub(crate) use self::summary::TopicSummary;
pub(crate) use self::topic::Topic;
pub(crate) use self::unfinished::{Lease, UnfinishedEvent};
