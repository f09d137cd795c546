//! When a node reports, when it moves the tip, and what it keeps.

use std::collections::VecDeque;
use std::time::Duration;

use nightdesk_states::prelude::*;

use super::register::{BoardSnapshot, RegisterOp, TipError};
use super::{LogFleet, LogFleetMessage};
use crate::consensus::Role;
use crate::model::{LogIndex, limits};

const RENEW: &str = "renew";

/// The lease of a node that holds the tip back runs out, or a leader may be there by now.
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
    asking: bool,
    /// There is news for when the register has answered.
    due: bool,
    /// `None` while the register does not answer.
    tip: Option<LogIndex>,
    /// The tip at the last renewal. A read that is under way may still want it.
    keeping: LogIndex,
    led: bool,
    /// At each renewal of the last lease: whether it had a leader, and what was committed.
    checks: VecDeque<(bool, LogIndex)>,
    unfit: bool,
    /// Nobody reads the tip, so reports need not take time from events.
    unhurried: bool,
}

impl std::fmt::Debug for Running {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Running")
    }
}

impl Running {
    fn speak(&mut self, fleet: &LogFleet) {
        self.due = std::mem::replace(&mut self.asking, true);
        if self.due {
            return;
        }
        let (first, last) = fleet.post.views().into_inner();
        // The tip never goes back, so nothing before it is of use.
        let views = self.tip.unwrap_or(first).clamp(first, last)..=last;
        fleet.post.ask(match self.unfit {
            true => RegisterOp::Withdraw(fleet.node),
            false => RegisterOp::Report(fleet.node, views, fleet.lease),
        });
    }

    fn renew(&mut self, fleet: &LogFleet) {
        let (health, applied) = (fleet.post.health(), *fleet.post.views().end());
        self.checks.push_back((self.led, health.committed));
        let lease_ago = (self.checks.len() > limits::FLEET_RENEWALS_A_LEASE as usize)
            .then(|| self.checks.pop_front())
            .flatten();
        let cut_off = lease_ago.is_some() && self.checks.iter().all(|(led, _)| !led);
        self.unfit = health.impaired
            || cut_off
            || lease_ago.is_some_and(|(_, committed)| applied < committed);
        fleet.post.forget_before(
            std::mem::replace(&mut self.keeping, self.tip.unwrap_or(applied))
                .min(self.tip.unwrap_or(applied)),
        );
        self.speak(fleet);
    }

    fn heed(&mut self, sheet: &BoardSnapshot, cx: Cx) {
        let (tip, applied) = (sheet.tip(), *cx.subsystem.post.views().end());
        self.tip = Some(tip);
        if std::mem::replace(&mut self.unhurried, !sheet.1) != self.unhurried {
            cx.subsystem.post.pace(if sheet.1 {
                limits::REPORT_INTERVAL
            } else {
                limits::UNREAD_REPORT_INTERVAL
            });
        }
        if let Some(agreed) = sheet.0.agreed(Duration::ZERO).filter(|agreed| *agreed > tip) {
            self.asking = true;
            return cx.subsystem.post.ask(RegisterOp::Move(tip, agreed));
        }
        if self.due {
            return self.speak(cx.subsystem);
        }
        let laggards = sheet.0.live(Duration::ZERO).filter(|(_, views, _)| *views.end() < applied);
        match laggards.map(|(.., left)| left).min() {
            Some(left) => cx.start_timer(AGAIN, left),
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
            Message(LogFleetMessage::Applied) | Timer(AGAIN) => self.speak(cx.subsystem),
            Message(LogFleetMessage::Role(role)) => {
                self.led = role != Role::Leaderless;
                self.speak(cx.subsystem);
            }
            Timer(RENEW) => {
                self.renew(cx.subsystem);
                cx.start_timer(RENEW, cx.subsystem.lease / limits::FLEET_RENEWALS_A_LEASE);
            }
            Message(LogFleetMessage::Answered(Ok(sheet))) => {
                self.asking = false;
                self.heed(&sheet, cx);
            }
            Message(LogFleetMessage::Answered(Err(trouble))) => {
                if self.tip.take().is_some() && trouble != TipError::NoLeader {
                    tracing::warn!("reads at `fleet` cannot be answered: {trouble}");
                }
                self.asking = false;
                if trouble == TipError::NoLeader && self.led {
                    cx.start_timer(AGAIN, limits::REGISTER_RETRY_DELAY);
                }
            }
            Stop => return goto(Leaving { awaited: 1 + usize::from(self.asking) }),
            other => return Parent(other),
        }
        Handled
    }
}

#[derive(Clone, Copy, PartialEq)]
enum ReportStatus {
    AwaitingTip,
    Behind,
    InStep,
    Unfit,
}

/// Has [`Running`] deal with an event. What the register says is where the node stands.
fn follow(present: ReportStatus, event: Event<LogFleetMessage>, cx: Cx) -> Outcome<LogFleet> {
    let Message(LogFleetMessage::Answered(result)) = &event else { return Parent(event) };
    let standing = match result {
        Err(_) => ReportStatus::AwaitingTip,
        Ok(_) if cx.ancestors.get::<Running>().unfit => ReportStatus::Unfit,
        Ok(sheet) if sheet.lease_of(cx.subsystem.node).is_some() => ReportStatus::InStep,
        Ok(_) => ReportStatus::Behind,
    };
    let Message(answered) = event else { return Handled };
    if standing == present {
        return Parent(Message(answered));
    }
    cx.raise(answered);
    match standing {
        ReportStatus::AwaitingTip => goto(AwaitingTip),
        ReportStatus::Behind => goto(Behind),
        ReportStatus::InStep => goto(InStep),
        ReportStatus::Unfit => goto(Unfit),
    }
}

/// The register does not answer, so only a renewal or a new leader is a reason to ask again.
#[derive(Debug)]
pub(super) struct AwaitingTip;

impl State<LogFleet> for AwaitingTip {
    type Parent = Running;

    fn handle(&mut self, event: Event<LogFleetMessage>, cx: Cx) -> Outcome<LogFleet> {
        match event {
            Message(LogFleetMessage::Applied) if !cx.ancestors.get::<Running>().asking => Handled,
            other => follow(ReportStatus::AwaitingTip, other, cx),
        }
    }
}

/// It has no lease, and asks for one as soon as it has the tip.
#[derive(Debug)]
pub(super) struct Behind;

impl State<LogFleet> for Behind {
    type Parent = Running;

    fn handle(&mut self, event: Event<LogFleetMessage>, cx: Cx) -> Outcome<LogFleet> {
        let tip = cx.ancestors.get::<Running>().tip;
        match event {
            Message(LogFleetMessage::Applied) if Some(*cx.subsystem.post.views().end()) < tip => {
                Handled
            }
            other => follow(ReportStatus::Behind, other, cx),
        }
    }
}

#[derive(Debug)]
pub(super) struct InStep;

impl State<LogFleet> for InStep {
    type Parent = Running;

    fn handle(&mut self, event: Event<LogFleetMessage>, cx: Cx) -> Outcome<LogFleet> {
        follow(ReportStatus::InStep, event, cx)
    }
}

/// It holds nobody up. It still answers reads at a tip that it has.
#[derive(Debug)]
pub(super) struct Unfit;

impl State<LogFleet> for Unfit {
    type Parent = Running;

    fn handle(&mut self, event: Event<LogFleetMessage>, cx: Cx) -> Outcome<LogFleet> {
        match event {
            Message(LogFleetMessage::Applied) => Handled,
            other => follow(ReportStatus::Unfit, other, cx),
        }
    }
}

/// It gives up its lease, so that a restart does not hold the tip.
#[derive(Debug)]
pub(super) struct Leaving {
    /// A report that is under way would undo the withdrawal, so that goes last.
    awaited: usize,
}

impl Leaving {
    fn withdraw_in_turn(&self, fleet: &LogFleet) {
        if self.awaited == 1 {
            fleet.post.ask(RegisterOp::Withdraw(fleet.node));
        }
    }
}

impl State<LogFleet> for Leaving {
    type Parent = Top;

    fn enter(&mut self, cx: Cx) {
        self.withdraw_in_turn(cx.subsystem);
        cx.timeout(limits::FLEET_WITHDRAWAL_WAIT);
    }

    fn handle(&mut self, event: Event<LogFleetMessage>, cx: Cx) -> Outcome<LogFleet> {
        match event {
            Message(LogFleetMessage::Answered(_)) if self.awaited > 1 => self.awaited -= 1,
            Message(LogFleetMessage::Answered(_)) | Timeout => return Stopped,
            _ => return Handled,
        }
        self.withdraw_in_turn(cx.subsystem);
        Handled
    }
}
