//! Which peers have an actor, and which refusals are worth a line in the log.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use nightdesk_states::prelude::*;

use super::{Request, Switch};
use crate::model::NodeId;

/// A node that is refused keeps trying.
const QUIET: Duration = Duration::from_secs(60);
const WARNINGS: usize = 64;

impl Subsystem for Switch {
    const NAME: &'static str = "network";
    type Message = Request;

    fn initial(&mut self) -> Target<Self> {
        Bound.into()
    }
}

/// A peer never has two actors: one for a new address starts when the last has ended.
#[derive(Debug, Default)]
pub(super) struct Running {
    wanted: BTreeMap<NodeId, String>,
    alive: BTreeSet<NodeId>,
}

impl State<Switch> for Running {
    type Parent = Top;

    fn handle(&mut self, event: Event<Request>, cx: &mut Context<Switch>) -> Outcome<Switch> {
        let board = &mut cx.subsystem.board;
        match event {
            Message(Request::Peers(wanted)) => {
                let outdated =
                    self.wanted.iter().filter(|(id, address)| wanted.get(id) != Some(address));
                outdated.for_each(|(id, _)| board.disconnect(*id));
                self.wanted = wanted;
            }
            Message(Request::Ended(peer)) => _ = self.alive.remove(&peer),
            Message(Request::Heard(peer)) => board.hurry(peer),
            Stop => return if self.alive.is_empty() { Stopped } else { goto(Closing) },
            other => return Parent(other),
        }
        self.wanted
            .iter()
            .filter(|(id, _)| self.alive.insert(**id))
            .for_each(|(id, address)| board.connect(*id, address));
        Handled
    }
}

#[derive(Debug)]
pub(super) struct Bound;

impl State<Switch> for Bound {
    type Parent = Running;

    fn handle(&mut self, event: Event<Request>, _: &mut Context<Switch>) -> Outcome<Switch> {
        match event {
            Message(Request::Listen) => goto(Listening::default()),
            other => Parent(other),
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Listening {
    warned: BTreeSet<(String, String)>,
}

impl State<Switch> for Listening {
    type Parent = Running;

    fn enter(&mut self, cx: &mut Context<Switch>) {
        cx.subsystem.board.listen();
    }

    fn handle(&mut self, event: Event<Request>, cx: &mut Context<Switch>) -> Outcome<Switch> {
        match event {
            Message(Request::Refused { from, why }) => {
                if self.warned.is_empty() {
                    cx.timeout(QUIET);
                }
                if self.warned.len() < WARNINGS && self.warned.insert((from.clone(), why.clone())) {
                    cx.subsystem.board.warn(&from, &why);
                }
            }
            Timeout => self.warned.clear(),
            other => return Parent(other),
        }
        Handled
    }
}

#[derive(Debug)]
pub(super) struct Closing;

impl State<Switch> for Closing {
    type Parent = Running;

    fn enter(&mut self, cx: &mut Context<Switch>) {
        cx.ancestors
            .get::<Running>()
            .alive
            .iter()
            .for_each(|peer| cx.subsystem.board.disconnect(*peer));
    }

    fn handle(&mut self, event: Event<Request>, cx: &mut Context<Switch>) -> Outcome<Switch> {
        let Message(Request::Ended(peer)) = event else { return Handled };
        let alive = &mut cx.ancestors.get::<Running>().alive;
        alive.remove(&peer);
        if alive.is_empty() { Stopped } else { Handled }
    }
}
