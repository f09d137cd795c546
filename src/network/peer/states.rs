//! When to dial, and when to give up.

use std::time::Duration;

use nightdesk_states::prelude::*;

use super::{Peer, Step};
use crate::model::limits;
use crate::network::{Fault, News};

/// Short, since a refusal is how a leader's death is first known.
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

impl Subsystem for Peer {
    const NAME: &'static str = "peer";
    type Message = Step;

    fn initial(&mut self) -> Target<Self> {
        Connecting.into()
    }
}

#[derive(Debug, Default)]
pub(super) struct Wanted {
    attempt: u64,
    /// Both are since it was last up.
    failures: u32,
    warned_of: Option<Fault>,
}

impl State<Peer> for Wanted {
    type Parent = Top;

    fn handle(&mut self, event: Event<Step>, _: &mut Context<Peer>) -> Outcome<Peer> {
        // Of an attempt that is over, or a hurry that is not needed.
        if let Message(_) = event { Handled } else { Parent(event) }
    }
}

/// However it is left, by a stop too, the connections are closed.
#[derive(Debug, Default)]
pub(super) struct Dialed;

impl State<Peer> for Dialed {
    type Parent = Wanted;

    fn enter(&mut self, cx: &mut Context<Peer>) {
        let wanted = cx.ancestors.get::<Wanted>();
        wanted.attempt += 1;
        cx.subsystem.line.dial(wanted.attempt);
    }

    fn exit(&mut self, cx: &mut Context<Peer>) {
        cx.subsystem.line.hang_up();
    }

    fn handle(&mut self, event: Event<Step>, cx: &mut Context<Peer>) -> Outcome<Peer> {
        match event {
            Message(Step::Failed(attempt, fault)) if is_present(attempt, cx) => {
                goto(Backoff(fault))
            }
            other => Parent(other),
        }
    }
}

fn is_present(attempt: u64, cx: &mut Context<Peer>) -> bool {
    cx.ancestors.get::<Wanted>().attempt == attempt
}

fn give_up(why: impl Into<String>) -> Outcome<Peer> {
    goto(Backoff(Fault::Other(why.into())))
}

#[derive(Debug)]
pub(super) struct Connecting;

impl State<Peer> for Connecting {
    type Parent = Dialed;

    fn enter(&mut self, cx: &mut Context<Peer>) {
        cx.timeout(limits::PEER_CONNECT);
    }

    fn handle(&mut self, event: Event<Step>, cx: &mut Context<Peer>) -> Outcome<Peer> {
        match event {
            Message(Step::Connected(attempt)) if is_present(attempt, cx) => goto(AwaitingHello),
            Timeout => give_up("no connection in time"),
            other => Parent(other),
        }
    }
}

#[derive(Debug)]
pub(super) struct AwaitingHello;

impl State<Peer> for AwaitingHello {
    type Parent = Dialed;

    fn enter(&mut self, cx: &mut Context<Peer>) {
        cx.timeout(limits::PEER_CONNECT);
    }

    fn handle(&mut self, event: Event<Step>, cx: &mut Context<Peer>) -> Outcome<Peer> {
        match event {
            Message(Step::Greeted(attempt, hello)) if is_present(attempt, cx) => {
                match hello.cluster {
                    _ if hello.node != cx.subsystem.id => {
                        give_up(format!("another node, {}, is there now", hello.node))
                    }
                    None => give_up("it has not joined yet"),
                    Some(_) => {
                        cx.subsystem.line.announce(News::Heard(hello));
                        goto(Up)
                    }
                }
            }
            Timeout => give_up("it said no hello in time"),
            other => Parent(other),
        }
    }
}

#[derive(Debug)]
pub(super) struct Up;

impl State<Peer> for Up {
    type Parent = Dialed;

    fn enter(&mut self, cx: &mut Context<Peer>) {
        let wanted = cx.ancestors.get::<Wanted>();
        (wanted.failures, wanted.warned_of) = (0, None);
        cx.subsystem.line.open();
        cx.subsystem.line.announce(News::Up(cx.subsystem.id));
    }

    fn exit(&mut self, cx: &mut Context<Peer>) {
        cx.subsystem.line.announce(News::Down(cx.subsystem.id));
    }
}

#[derive(Debug)]
pub(super) struct Backoff(Fault);

impl State<Peer> for Backoff {
    type Parent = Wanted;

    fn enter(&mut self, cx: &mut Context<Peer>) {
        let (wanted, peer) = (cx.ancestors.get::<Wanted>(), &*cx.subsystem);
        if self.0 == Fault::Gone {
            peer.line.announce(News::Gone(peer.id));
        }
        if wanted.warned_of.replace(self.0.clone()).as_ref() != Some(&self.0) {
            peer.line.warn(&self.0);
        }
        let pause = LONGEST_PAUSE.min(FIRST_PAUSE * (1 << wanted.failures.min(16)));
        wanted.failures = wanted.failures.saturating_add(1);
        cx.timeout(pause);
    }

    fn handle(&mut self, event: Event<Step>, _: &mut Context<Peer>) -> Outcome<Peer> {
        match event {
            Timeout | Message(Step::Hurry) => goto(Connecting),
            other => Parent(other),
        }
    }
}
