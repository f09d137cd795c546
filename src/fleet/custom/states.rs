//! Decides when a node reports its positions to the register, and when it gives up its lease.
//!
//! One step is under way at a time, so that reports reach the register in order.

use std::fmt;

use nightdesk_states::prelude::*;

use super::register::{BoardStep, StepResult};
use super::subsystem::{CustomFleet, CustomFleetMessage, SharedViews};
use crate::model::limits;

type Cx<'a, 'b, V> = &'a mut Context<'b, CustomFleet<V>>;
type Input<V> = Event<CustomFleetMessage<<V as crate::fleet::Views>::Position>>;

impl<V: SharedViews> Subsystem for CustomFleet<V> {
    const NAME: &'static str = "custom fleet";
    type Message = CustomFleetMessage<V::Position>;

    fn initial(&mut self) -> Target<Self> {
        Reporting::<V>::new().into()
    }
}

/// Waits for the register's answer to a report, or to the withdrawal of an unhealthy node.
pub(super) struct Reporting<V> {
    /// `None` for a withdrawal.
    report: Option<V>,
    /// The store has changed since the step was sent.
    is_outdated: bool,
}

impl<V> Reporting<V> {
    fn new() -> Self {
        Reporting { report: None, is_outdated: false }
    }
}

impl<V> fmt::Debug for Reporting<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Reporting")
    }
}

impl<V: SharedViews> State<CustomFleet<V>> for Reporting<V> {
    type Parent = Top;

    fn enter(&mut self, cx: Cx<V>) {
        let CustomFleet { io, store, node, lease, tip } = &*cx.subsystem;
        self.report = store.views();
        io.ask(match self.report.clone() {
            Some(views) => {
                let held_tip = tip.clone().filter(|tip| store.holds(tip));
                BoardStep::Report { node: node.clone(), views, held_tip, lease: *lease }
            }
            None => BoardStep::Withdraw { node: node.clone() },
        });
    }

    fn handle(&mut self, event: Input<V>, cx: Cx<V>) -> Outcome<CustomFleet<V>> {
        let StepResult { tip, has_lease } = match event {
            Message(CustomFleetMessage::StoreChanged) => {
                self.is_outdated = true;
                return Handled;
            }
            Message(CustomFleetMessage::Answered(Ok(result))) => result,
            Message(CustomFleetMessage::Answered(Err(error))) => {
                tracing::warn!("this node cannot report its positions: {error}");
                return goto(Unreachable);
            }
            // A report that is under way would undo the withdrawal.
            other => return Postpone(other),
        };
        let fleet = &mut *cx.subsystem;
        if fleet.tip != tip {
            fleet.tip = tip;
            fleet.io.publish(fleet.tip.clone());
            fleet.tip.iter().for_each(|tip| fleet.store.tip_changed(tip));
        }
        if self.is_outdated {
            cx.raise(CustomFleetMessage::StoreChanged);
        }
        match &self.report {
            Some(report) if has_lease => {
                cx.subsystem.store.retain(report, &cx.subsystem.tip);
                goto(InStep)
            }
            Some(_) => goto(Behind),
            None => goto(Unfit),
        }
    }
}

/// The parent of the states between two reports. It reports again when the store has changed, and
/// four times in each lease.
#[derive(Debug, Default)]
pub(super) struct Waiting;

impl<V: SharedViews> State<CustomFleet<V>> for Waiting {
    type Parent = Top;

    fn enter(&mut self, cx: Cx<V>) {
        cx.timeout(cx.subsystem.lease / limits::FLEET_RENEWALS_A_LEASE);
    }

    fn handle(&mut self, event: Input<V>, _: Cx<V>) -> Outcome<CustomFleet<V>> {
        match event {
            Message(CustomFleetMessage::StoreChanged) | Timeout => goto(Reporting::<V>::new()),
            Stop => goto(Leaving),
            other => Parent(other),
        }
    }
}

/// The node has a lease, so the tip moves only to positions that it has reported.
#[derive(Debug)]
pub(super) struct InStep;

impl<V: SharedViews> State<CustomFleet<V>> for InStep {
    type Parent = Waiting;
}

/// The register refused the report, because the node lacks the tip.
#[derive(Debug)]
pub(super) struct Behind;

impl<V: SharedViews> State<CustomFleet<V>> for Behind {
    type Parent = Waiting;
}

/// The store says that it is unhealthy, so the node has given up its lease.
#[derive(Debug)]
pub(super) struct Unfit;

impl<V: SharedViews> State<CustomFleet<V>> for Unfit {
    type Parent = Waiting;
}

/// The register did not answer. Only the timer tries again, so that a busy store cannot flood it.
#[derive(Debug)]
pub(super) struct Unreachable;

impl<V: SharedViews> State<CustomFleet<V>> for Unreachable {
    type Parent = Waiting;

    fn handle(&mut self, event: Input<V>, _: Cx<V>) -> Outcome<CustomFleet<V>> {
        match event {
            Message(CustomFleetMessage::StoreChanged) => Handled,
            other => Parent(other),
        }
    }
}

/// Gives up the lease before a stop, so that a node which restarts does not hold the tip back.
#[derive(Debug)]
pub(super) struct Leaving;

impl<V: SharedViews> State<CustomFleet<V>> for Leaving {
    type Parent = Top;

    fn enter(&mut self, cx: Cx<V>) {
        cx.subsystem.io.ask(BoardStep::Withdraw { node: cx.subsystem.node.clone() });
        cx.timeout(limits::FLEET_WITHDRAWAL_WAIT);
    }

    fn handle(&mut self, event: Input<V>, _: Cx<V>) -> Outcome<CustomFleet<V>> {
        match event {
            Message(CustomFleetMessage::Answered(_)) | Timeout => Stopped,
            _ => Handled,
        }
    }
}
