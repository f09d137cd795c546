//! The set of handles that the consensus subsystem returns when it starts.

use super::barrier::ReadBarrier;
use super::membership::MemberControl;
use super::snapshot::SnapshotInstaller;
use super::status::ClusterStatus;
use super::writer::LogWriter;

/// The handles to the Raft group, which is the set of nodes that replicate the log. The code that
/// starts another subsystem gives it only the handles that it needs.
#[derive(Clone)]
pub(crate) struct Group {
    pub(crate) status: ClusterStatus,
    pub(crate) writer: LogWriter,
    pub(crate) barrier: ReadBarrier,
    pub(crate) control: MemberControl,
    pub(crate) snapshots: SnapshotInstaller,
}
