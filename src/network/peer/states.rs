//! The states of the actor that keeps this node connected to one peer. An attempt goes through
//! `Connecting` and `AwaitingHello` to `Up`. After any failure the actor waits in `Backoff`, and
//! then tries again.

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

/// The parent of all other states. It is active for as long as the node wants this peer.
#[derive(Debug, Default)]
pub(super) struct Wanted {
    /// How many attempts have failed since the peer was last up.
    failures: u32,
    /// The last error that was logged since the peer was last up. A repeat of it is not logged.
    last_logged_error: Option<ConnectError>,
}

impl State<PeerLink> for Wanted {
    type Parent = Top;

    fn handle(
        &mut self,
        event: Event<LinkMessage>,
        _: &mut Context<PeerLink>,
    ) -> Outcome<PeerLink> {
        // Only `Backoff` has a wait to cut short.
        if let Message(LinkMessage::RetryNow) = event { Handled } else { Parent(event) }
    }
}

/// The parent of the states of one attempt. Leaving it closes the connections, also on a stop.
#[derive(Debug, Default)]
pub(super) struct Dialed;

impl State<PeerLink> for Dialed {
    type Parent = Wanted;

    fn enter(&mut self, cx: &mut Context<PeerLink>) {
        let until = cx.cancel_token();
        cx.subsystem.io.dial(until);
    }

    fn exit(&mut self, cx: &mut Context<PeerLink>) {
        cx.subsystem.io.close();
    }

    fn handle(
        &mut self,
        event: Event<LinkMessage>,
        _: &mut Context<PeerLink>,
    ) -> Outcome<PeerLink> {
        match event {
            Message(LinkMessage::Failed(error)) => goto(Backoff(error)),
            other => Parent(other),
        }
    }
}

fn fail_attempt(why: impl Into<String>) -> Outcome<PeerLink> {
    goto(Backoff(ConnectError::Other(why.into())))
}

/// Waits for the TCP connections and their TLS handshakes.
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
        _: &mut Context<PeerLink>,
    ) -> Outcome<PeerLink> {
        match event {
            Message(LinkMessage::Connected) => goto(AwaitingHello),
            Timeout => fail_attempt("no connection in time"),
            other => Parent(other),
        }
    }
}

/// Waits for the peer's hello, which must show the expected node and that it is in a cluster.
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
            Message(LinkMessage::HelloReceived(hello)) => match hello.cluster {
                _ if hello.node != cx.subsystem.id => {
                    fail_attempt(format!("another node, {}, is there now", hello.node))
                }
                None => fail_attempt("it has not joined yet"),
                Some(_) => {
                    cx.subsystem.io.notify_watchers(PeerEvent::HelloReceived(hello));
                    goto(Up)
                }
            },
            Timeout => fail_attempt("it said no hello in time"),
            other => Parent(other),
        }
    }
}

/// The connections are open, and carry calls.
#[derive(Debug)]
pub(super) struct Up;

impl State<PeerLink> for Up {
    type Parent = Dialed;

    fn enter(&mut self, cx: &mut Context<PeerLink>) {
        let wanted = cx.ancestors.get::<Wanted>();
        (wanted.failures, wanted.last_logged_error) = (0, None);
        cx.subsystem.io.open();
        cx.subsystem.io.notify_watchers(PeerEvent::Up(cx.subsystem.id));
    }

    fn exit(&mut self, cx: &mut Context<PeerLink>) {
        cx.subsystem.io.notify_watchers(PeerEvent::Down(cx.subsystem.id));
    }
}

/// Waits after an attempt has failed with this error. The delay doubles with each failure, up to
/// `MAX_RECONNECT_DELAY`.
#[derive(Debug)]
pub(super) struct Backoff(ConnectError);

impl State<PeerLink> for Backoff {
    type Parent = Wanted;

    fn enter(&mut self, cx: &mut Context<PeerLink>) {
        let wanted = cx.ancestors.get::<Wanted>();
        let peer = &*cx.subsystem;
        if self.0 == ConnectError::ConnectionRefused {
            peer.io.notify_watchers(PeerEvent::ConnectionRefused(peer.id));
        }
        if wanted.last_logged_error.replace(self.0.clone()).as_ref() != Some(&self.0) {
            peer.io.warn(&self.0);
        }
        let delay = limits::MAX_RECONNECT_DELAY
            .min(limits::MIN_RECONNECT_DELAY * (1 << wanted.failures.min(16)));
        wanted.failures = wanted.failures.saturating_add(1);
        cx.timeout(delay);
    }

    fn handle(
        &mut self,
        event: Event<LinkMessage>,
        _: &mut Context<PeerLink>,
    ) -> Outcome<PeerLink> {
        match event {
            Timeout | Message(LinkMessage::RetryNow) => goto(Connecting),
            other => Parent(other),
        }
    }
}
