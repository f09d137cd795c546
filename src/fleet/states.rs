//! The states that maintain this node's part in the *fleet tip*, the log position that all nodes
//! answer reads from. The node reports the positions that it has to a *register* (the leader's
//! memory, or Redis), and each report is valid for a *lease*. The states decide when to report,
//! when to move the tip to a position that all live nodes have, when to withdraw the lease, and
//! which old positions to release.
//!
//! `Running` does that work. Its children reflect the register's last response, and filter out
//! reports that would be useless.

use std::collections::VecDeque;
use std::time::Duration;

use nightdesk_states::prelude::*;

use super::register::{BoardSnapshot, RegisterOp, TipError};
use super::{LogFleet, LogFleetMessage};
use crate::consensus::Role;
use crate::model::{LogIndex, limits};

/// The timer for renewing the lease.
const RENEW: &str = "renew";

/// The timer for an extra report: when the lease of a lagging node ends, or shortly after the
/// leader failed to answer.
const AGAIN: &str = "again";

type Cx<'a, 'b> = &'a mut Context<'b, LogFleet>;

impl Subsystem for LogFleet {
    const NAME: &'static str = "fleet";
    type Message = LogFleetMessage;

    fn initial(&mut self) -> Target<Self> {
        AwaitingTip.into()
    }
}

#[derive(Default)]
pub(super) struct Running {
    /// An operation at the register has no response yet. Only one may be in flight.
    op_in_flight: bool,
    /// Another report is needed once that response arrives.
    report_is_due: bool,
    /// The tip in the last response. `None` while the register does not answer.
    tip: Option<LogIndex>,
    /// The tip at the last renewal, or the applied index if the tip was unknown. It is retained
    /// until the next renewal, because a read in progress may still use it.
    retained_from: LogIndex,
    has_leader: bool,
    /// One sample for each renewal during the last lease period, oldest first: whether there was a
    /// leader, and the commit index.
    health_samples: VecDeque<(bool, LogIndex)>,
    /// The node is unhealthy, so it withdraws its lease and does not report.
    is_unhealthy: bool,
    /// Nobody is reading the tip, so the node reports less often, to save work.
    reports_slowly: bool,
}

impl std::fmt::Debug for Running {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Running")
    }
}

impl Running {
    /// The fields that decide which transitions can follow.
    #[cfg(test)]
    pub(super) fn flags(&self) -> [bool; 3] {
        [self.report_is_due, self.is_unhealthy, self.tip.is_some()]
    }

    /// Sends a report, or a withdrawal if the node is unhealthy. If an operation is in flight, it
    /// only notes that a report is due.
    fn report(&mut self, fleet: &LogFleet) {
        self.report_is_due = std::mem::replace(&mut self.op_in_flight, true);
        if self.report_is_due {
            return;
        }
        let (first, last) = fleet.io.retain_positions().into_inner();
        // The tip never goes back, so earlier positions need not be reported.
        let views = self.tip.unwrap_or(first).clamp(first, last)..=last;
        fleet.io.send_to_register(match self.is_unhealthy {
            true => RegisterOp::Withdraw(fleet.node),
            false => RegisterOp::Report(fleet.node, views, fleet.lease),
        });
    }

    /// Reassesses the node's health, releases old positions, and reports. The node is unhealthy if
    /// it is impaired, has had no leader for a whole lease, or has not applied what was committed a
    /// lease ago.
    fn renew(&mut self, fleet: &LogFleet) {
        let health = fleet.io.health();
        let applied = *fleet.io.retain_positions().end();
        self.health_samples.push_back((self.has_leader, health.committed));
        let sample_a_lease_ago = (self.health_samples.len()
            > limits::FLEET_RENEWALS_A_LEASE as usize)
            .then(|| self.health_samples.pop_front())
            .flatten();
        let was_leaderless = sample_a_lease_ago.is_some()
            && self.health_samples.iter().all(|(has_leader, _)| !has_leader);
        self.is_unhealthy = health.impaired
            || was_leaderless
            || sample_a_lease_ago.is_some_and(|(_, committed)| applied < committed);
        fleet.io.release_before(
            std::mem::replace(&mut self.retained_from, self.tip.unwrap_or(applied))
                .min(self.tip.unwrap_or(applied)),
        );
        self.report(fleet);
    }

    /// Acts on the register's response. It moves the tip if all live nodes have a newer position,
    /// or else sends a report that is due, or else waits for the first lagging node's lease to end.
    fn handle_response(&mut self, snapshot: &BoardSnapshot, cx: Cx) {
        let tip = snapshot.tip();
        let applied = *cx.subsystem.io.retain_positions().end();
        self.tip = Some(tip);
        // `snapshot.1` says whether anyone is reading the tip.
        if std::mem::replace(&mut self.reports_slowly, !snapshot.1) != self.reports_slowly {
            cx.subsystem.io.set_report_interval(if snapshot.1 {
                limits::REPORT_INTERVAL
            } else {
                limits::UNREAD_REPORT_INTERVAL
            });
        }
        if let Some(agreed) = snapshot.0.agreed(Duration::ZERO).filter(|agreed| *agreed > tip) {
            self.op_in_flight = true;
            return cx.subsystem.io.send_to_register(RegisterOp::Move(tip, agreed));
        }
        if self.report_is_due {
            return self.report(cx.subsystem);
        }
        let laggards =
            snapshot.0.live(Duration::ZERO).filter(|(_, views, _)| *views.end() < applied);
        match laggards.map(|(.., lease_left)| lease_left).min() {
            Some(lease_left) => cx.start_timer(AGAIN, lease_left),
            None => cx.cancel_timer(AGAIN),
        }
    }
}

impl State<LogFleet> for Running {
    type Parent = Top;

    fn enter(&mut self, cx: Cx) {
        cx.start_timer(RENEW, Duration::ZERO);
    }

    fn handle(&mut self, event: Event<LogFleetMessage>, cx: Cx) -> Outcome<LogFleet> {
        match event {
            Message(LogFleetMessage::Applied) | Timer(AGAIN) => self.report(cx.subsystem),
            Message(LogFleetMessage::Role(role)) => {
                self.has_leader = role != Role::Leaderless;
                self.report(cx.subsystem);
            }
            Timer(RENEW) => {
                self.renew(cx.subsystem);
                cx.start_timer(RENEW, cx.subsystem.lease / limits::FLEET_RENEWALS_A_LEASE);
            }
            Message(LogFleetMessage::Answered(Ok(snapshot))) => {
                self.op_in_flight = false;
                self.handle_response(&snapshot, cx);
                return match snapshot.lease_of(cx.subsystem.node) {
                    _ if self.is_unhealthy => be_in(Unfit, cx),
                    Some(_) => be_in(InStep, cx),
                    None => be_in(Behind, cx),
                };
            }
            Message(LogFleetMessage::Answered(Err(error))) => {
                if self.tip.take().is_some() && error != TipError::NoLeader {
                    tracing::warn!("reads at `fleet` cannot be answered: {error}");
                }
                self.op_in_flight = false;
                if error == TipError::NoLeader && self.has_leader {
                    cx.start_timer(AGAIN, limits::REGISTER_RETRY_DELAY);
                }
                return be_in(AwaitingTip, cx);
            }
            Stop => return goto(Leaving { responses_left: 1 + usize::from(self.op_in_flight) }),
            other => return Parent(other),
        }
        Handled
    }
}

/// Goes to `state`, unless it is active already.
fn be_in<T: State<LogFleet>>(state: T, cx: Cx) -> Outcome<LogFleet> {
    if cx.is_active::<T>() { Handled } else { goto(state) }
}

/// The register has not answered yet, or its last operation failed. Newly applied entries do not
/// trigger another try, but a timer or a change of leader does.
#[derive(Debug)]
pub(super) struct AwaitingTip;

impl State<LogFleet> for AwaitingTip {
    type Parent = Running;

    fn handle(&mut self, event: Event<LogFleetMessage>, cx: Cx) -> Outcome<LogFleet> {
        match event {
            Message(LogFleetMessage::Applied) if !cx.ancestors.get::<Running>().op_in_flight => {
                Handled
            }
            other => Parent(other),
        }
    }
}

/// The register refused this node's report, so it has no lease. It reports again as soon as it has
/// applied the log up to the tip.
#[derive(Debug)]
pub(super) struct Behind;

impl State<LogFleet> for Behind {
    type Parent = Running;

    fn handle(&mut self, event: Event<LogFleetMessage>, cx: Cx) -> Outcome<LogFleet> {
        let tip = cx.ancestors.get::<Running>().tip;
        match event {
            Message(LogFleetMessage::Applied)
                if Some(*cx.subsystem.io.retain_positions().end()) < tip =>
            {
                Handled
            }
            other => Parent(other),
        }
    }
}

/// The node has a lease, and reports as it applies entries.
#[derive(Debug)]
pub(super) struct InStep;

impl State<LogFleet> for InStep {
    type Parent = Running;
}

/// The node is unhealthy and has withdrawn its lease, so that it does not hold the tip back. It
/// still answers reads if it has the tip.
#[derive(Debug)]
pub(super) struct Unfit;

impl State<LogFleet> for Unfit {
    type Parent = Running;

    fn handle(&mut self, event: Event<LogFleetMessage>, _: Cx) -> Outcome<LogFleet> {
        match event {
            Message(LogFleetMessage::Applied) => Handled,
            other => Parent(other),
        }
    }
}

/// The node is stopping. It withdraws its lease, so that the tip need not wait for the lease to
/// end.
#[derive(Debug)]
pub(super) struct Leaving {
    /// How many responses are still expected, including the withdrawal's. The withdrawal is sent
    /// last, because a report in flight could otherwise undo it.
    responses_left: usize,
}

impl Leaving {
    fn withdraw_if_last(&self, fleet: &LogFleet) {
        if self.responses_left == 1 {
            fleet.io.send_to_register(RegisterOp::Withdraw(fleet.node));
        }
    }
}

impl State<LogFleet> for Leaving {
    type Parent = Top;

    fn enter(&mut self, cx: Cx) {
        self.withdraw_if_last(cx.subsystem);
        cx.timeout(limits::FLEET_WITHDRAWAL_WAIT);
    }

    fn handle(&mut self, event: Event<LogFleetMessage>, cx: Cx) -> Outcome<LogFleet> {
        match event {
            Message(LogFleetMessage::Answered(_)) if self.responses_left > 1 => {
                self.responses_left -= 1
            }
            Message(LogFleetMessage::Answered(_)) | Timeout => return Stopped,
            _ => return Handled,
        }
        self.withdraw_if_last(cx.subsystem);
        Handled
    }
}
