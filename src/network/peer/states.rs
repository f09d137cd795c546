//! When to dial, and when to give up.

use nightdesk_states::prelude::*;

use super::{LinkMessage, PeerLink};
use crate::model::limits;
use crate::network::{ConnectError, PeerEvent};

impl Subsystem for PeerLink {
    const NAME: &'static str = "peer";
    type Message = LinkMessage;

    fn initial(&mut self) -> Target<Self> {
        Connecting.into()
    }
}

#[derive(Debug, Default)]
pub(super) struct Wanted {
    attempt: u64,
    /// Both are since it was last up.
    failures: u32,
    warned_of: Option<ConnectError>,
}

impl State<PeerLink> for Wanted {
    type Parent = Top;

    fn handle(
        &mut self,
        event: Event<LinkMessage>,
        _: &mut Context<PeerLink>,
    ) -> Outcome<PeerLink> {
        // Of an attempt that is over, or a hurry that is not needed.
        if let Message(_) = event { Handled } else { Parent(event) }
    }
}

/// However it is left, by a stop too, the connections are closed.
#[derive(Debug, Default)]
pub(super) struct Dialed;

impl State<PeerLink> for Dialed {
    type Parent = Wanted;

    fn enter(&mut self, cx: &mut Context<PeerLink>) {
        let wanted = cx.ancestors.get::<Wanted>();
        wanted.attempt += 1;
        cx.subsystem.line.dial(wanted.attempt);
    }

    fn exit(&mut self, cx: &mut Context<PeerLink>) {
        cx.subsystem.line.hang_up();
    }

    fn handle(
        &mut self,
        event: Event<LinkMessage>,
        cx: &mut Context<PeerLink>,
    ) -> Outcome<PeerLink> {
        match event {
            Message(LinkMessage::Failed(attempt, fault)) if is_present(attempt, cx) => {
                goto(Backoff(fault))
            }
            other => Parent(other),
        }
    }
}

fn is_present(attempt: u64, cx: &mut Context<PeerLink>) -> bool {
    cx.ancestors.get::<Wanted>().attempt == attempt
}

fn give_up(why: impl Into<String>) -> Outcome<PeerLink> {
    goto(Backoff(ConnectError::Other(why.into())))
}

#[derive(Debug)]
pub(super) struct Connecting;

impl State<PeerLink> for Connecting {
    type Parent = Dialed;

    fn enter(&mut self, cx: &mut Context<PeerLink>) {
        cx.timeout(limits::PEER_CONNECT_TIMEOUT);
    }

    fn handle(
        &mut self,
        event: Event<LinkMessage>,
        cx: &mut Context<PeerLink>,
    ) -> Outcome<PeerLink> {
        match event {
            Message(LinkMessage::Connected(attempt)) if is_present(attempt, cx) => {
                goto(AwaitingHello)
            }
            Timeout => give_up("no connection in time"),
            other => Parent(other),
        }
    }
}

#[derive(Debug)]
pub(super) struct AwaitingHello;

impl State<PeerLink> for AwaitingHello {
    type Parent = Dialed;

    fn enter(&mut self, cx: &mut Context<PeerLink>) {
        cx.timeout(limits::PEER_CONNECT_TIMEOUT);
    }

    fn handle(
        &mut self,
        event: Event<LinkMessage>,
        cx: &mut Context<PeerLink>,
    ) -> Outcome<PeerLink> {
        match event {
            Message(LinkMessage::Greeted(attempt, hello)) if is_present(attempt, cx) => {
                match hello.cluster {
                    _ if hello.node != cx.subsystem.id => {
                        give_up(format!("another node, {}, is there now", hello.node))
                    }
                    None => give_up("it has not joined yet"),
                    Some(_) => {
                        cx.subsystem.line.announce(PeerEvent::Heard(hello));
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

impl State<PeerLink> for Up {
    type Parent = Dialed;

    fn enter(&mut self, cx: &mut Context<PeerLink>) {
        let wanted = cx.ancestors.get::<Wanted>();
        (wanted.failures, wanted.warned_of) = (0, None);
        cx.subsystem.line.open();
        cx.subsystem.line.announce(PeerEvent::Up(cx.subsystem.id));
    }

    fn exit(&mut self, cx: &mut Context<PeerLink>) {
        cx.subsystem.line.announce(PeerEvent::Down(cx.subsystem.id));
    }
}

#[derive(Debug)]
pub(super) struct Backoff(ConnectError);

impl State<PeerLink> for Backoff {
    type Parent = Wanted;

    fn enter(&mut self, cx: &mut Context<PeerLink>) {
        let (wanted, peer) = (cx.ancestors.get::<Wanted>(), &*cx.subsystem);
        if self.0 == ConnectError::Gone {
            peer.line.announce(PeerEvent::Gone(peer.id));
        }
        if wanted.warned_of.replace(self.0.clone()).as_ref() != Some(&self.0) {
            peer.line.warn(&self.0);
        }
        let pause = limits::MAX_RECONNECT_DELAY
            .min(limits::MIN_RECONNECT_DELAY * (1 << wanted.failures.min(16)));
        wanted.failures = wanted.failures.saturating_add(1);
        cx.timeout(pause);
    }

    fn handle(
        &mut self,
        event: Event<LinkMessage>,
        _: &mut Context<PeerLink>,
    ) -> Outcome<PeerLink> {
        match event {
            Timeout | Message(LinkMessage::Hurry) => goto(Connecting),
            other => Parent(other),
        }
    }
}
