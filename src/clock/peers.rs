//! The I/O of the clock subsystem. It reads the other members' clocks for the states, answers their
//! requests for this machine's time, and carries out `nightdesk cluster reset-clock`.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::{BoxFuture, join_all};
use nightdesk_actors::Scope;
use nightdesk_states::Clock;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::{ClockCheck, ClockIo, Readings, SteadyClock};
use crate::catalog::{RESET_CLOCK, from_json, to_json};
use crate::consensus::{ClusterStatus, LogWriter, ProposalError};
use crate::model::{EntryKind, Timestamp, limits};
use crate::network::{CallKind, Channel, PeerCaller, PeerNetwork, PeerService};

/// The handle to the clock subsystem.
#[derive(Clone)]
pub(crate) struct ClusterClock {
    pub(super) clock: Arc<SteadyClock>,
    pub(super) cluster: ClusterStatus,
    pub(super) writer: LogWriter,
    pub(super) network: PeerNetwork,
}

/// A call from a peer. The answer is always the time on this machine's clock.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum ClockRequest {
    Read,
    /// Accept the machine's time even if it has jumped, because an admin says that it is right.
    Adopt,
}

impl ClusterClock {
    /// The time on the machine's clock, including any jump that the node ignores.
    pub(crate) fn machine_time(&self) -> Timestamp {
        self.clock.machine_time()
    }

    /// Makes every node that answers accept its machine's time. Then it sets the log's time, which
    /// otherwise never goes back, to the leader's time.
    pub(crate) async fn reset(&self) -> Result<(), ProposalError> {
        self.clock.adopt_machine_time();
        self.ask_others(&ClockRequest::Adopt).await;
        let reset = self.writer.submit(EntryKind::Seal, Bytes::from_static(RESET_CLOCK));
        timeout(limits::AVAILABILITY_TIMEOUT, reset)
            .await
            .map_err(|_| ProposalError::Unknown)?
            .map(drop)
    }

    /// Sends `request` to the other members, and returns the times of those that answer. Each time
    /// is advanced by the age of its answer, so that all refer to the moment when this returns.
    async fn ask_others(&self, request: &ClockRequest) -> Vec<Timestamp> {
        let own = self.network.hello().node;
        let members = self.cluster.members();
        let calls = members.nodes.keys().filter(|it| **it != own).map(async |peer| {
            let answer =
                self.network.call(*peer, Channel::Control, CallKind::Clock, vec![to_json(request)]);
            let answer = timeout(limits::CLOCK_ANSWER_TIMEOUT, answer).await.ok()?.ok()?;
            Some((serde_json::from_slice::<Timestamp>(&answer).ok()?, self.clock.now()))
        });
        let answers = join_all(Vec::from_iter(calls)).await.into_iter().flatten();
        answers.map(|(time, arrived)| time.plus(self.clock.now() - arrived)).collect()
    }
}

impl PeerService for ClusterClock {
    fn call(
        self: Arc<Self>,
        _: PeerCaller,
        _: CallKind,
        payload: Bytes,
    ) -> BoxFuture<'static, Result<Bytes, String>> {
        Box::pin(async move {
            match from_json(&payload)? {
                ClockRequest::Read => {}
                ClockRequest::Adopt => self.clock.adopt_machine_time(),
            }
            Ok(to_json(&self.machine_time()))
        })
    }
}

/// The I/O half of the clock subsystem.
pub(super) struct ClockReader {
    pub(super) scope: Scope<ClockCheck>,
    pub(super) clocks: ClusterClock,
}

impl ClockIo for ClockReader {
    fn read_clocks(&self) {
        let clocks = self.clocks.clone();
        self.scope.spawn_for("reading the clocks", async move {
            let began = clocks.clock.now();
            let mut others = clocks.ask_others(&ClockRequest::Read).await;
            // If asking took far longer than its timeout, this process was frozen. The answers are
            // then of unknown age, so they are discarded.
            others.retain(|_| clocks.clock.now() - began <= limits::CLOCK_ANSWER_TIMEOUT * 2);
            Readings {
                steady: clocks.clock.wall().into(),
                machine: clocks.machine_time(),
                others,
                members: clocks.cluster.members().nodes.len(),
            }
        });
    }

    fn adopt_machine_time(&self) {
        self.clocks.clock.adopt_machine_time();
    }

    fn adopt_majority_time(&self, time: Timestamp) {
        self.clocks.clock.adopt_majority_time(time);
    }
}
