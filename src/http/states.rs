//! The HTTP subsystem's states. They decide when the TLS certificate is reloaded, and how long a
//! stop waits for requests in progress. `server.rs` does the I/O.

use nightdesk_states::prelude::*;

use super::{Drained, Http};
use crate::model::limits;

impl Subsystem for Http {
    const NAME: &'static str = "http";
    type Message = Drained;

    fn initial(&mut self) -> Target<Self> {
        Serving.into()
    }
}

/// The port accepts connections.
#[derive(Debug)]
pub(super) struct Serving;

impl State<Http> for Serving {
    type Parent = Top;

    fn enter(&mut self, cx: &mut Context<Http>) {
        cx.subsystem.io.serve();
    }

    fn handle(&mut self, event: Event<Drained>, cx: &mut Context<Http>) -> Outcome<Http> {
        match event {
            Stop if cx.subsystem.stop_delay.is_zero() => goto(Draining),
            Stop => goto(Unready),
            // A certificate and its key are seldom replaced at the same instant, so wait for the
            // other file before reloading.
            FileChanged(_) => {
                cx.timeout(limits::CERTIFICATE_RELOAD_DELAY);
                Handled
            }
            Timeout => {
                cx.subsystem.io.reload_certificate();
                Handled
            }
            other => Parent(other),
        }
    }
}

/// The node is stopping, so `/readyz` fails. It serves for `stop_delay`, while load balancers learn of that.
#[derive(Debug)]
pub(super) struct Unready;

impl State<Http> for Unready {
    type Parent = Top;

    fn enter(&mut self, cx: &mut Context<Http>) {
        cx.timeout(cx.subsystem.stop_delay);
    }

    fn handle(&mut self, event: Event<Drained>, _: &mut Context<Http>) -> Outcome<Http> {
        if let Timeout = event { goto(Draining) } else { Handled }
    }
}

/// The node is stopping. The port is closed, and requests in progress have `DRAIN_TIMEOUT` to
/// finish.
#[derive(Debug)]
pub(super) struct Draining;

impl State<Http> for Draining {
    type Parent = Top;

    fn enter(&mut self, cx: &mut Context<Http>) {
        cx.subsystem.io.drain();
        cx.timeout(limits::DRAIN_TIMEOUT);
    }

    fn handle(&mut self, event: Event<Drained>, _: &mut Context<Http>) -> Outcome<Http> {
        match event {
            Message(Drained) | Timeout => Stopped,
            _ => Handled,
        }
    }
}
