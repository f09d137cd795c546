//! The set of handles that consensus returns when it starts.

use super::barrier::ReadBarrier;
use super::membership::MemberControl;
use super::snapshot::SnapshotInstaller;
use super::status::ClusterStatus;
use super::writer::LogWriter;

/// One of each handle of consensus, for the code that starts a subsystem to pick from.
#[derive(Clone)]
pub(crate) struct Group {
    pub(crate) status: ClusterStatus,
    pub(crate) writer: LogWriter,
    pub(crate) barrier: ReadBarrier,
    pub(crate) control: MemberControl,
    pub(crate) snapshots: SnapshotInstaller,
}
