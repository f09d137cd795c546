//! When the certificate is read again, and how long requests that are under way may hold up a stop.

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

#[derive(Debug)]
pub(super) struct Serving;

impl State<Http> for Serving {
    type Parent = Top;

    fn enter(&mut self, cx: &mut Context<Http>) {
        cx.subsystem.port.serve();
    }

    fn handle(&mut self, event: Event<Drained>, cx: &mut Context<Http>) -> Outcome<Http> {
        match event {
            Stop => goto(Draining),
            // A certificate and its key are seldom replaced at the very same moment.
            FileChanged(_) => {
                cx.timeout(limits::CERTIFICATE_RELOAD_DELAY);
                Handled
            }
            Timeout => {
                cx.subsystem.port.reload();
                Handled
            }
            other => Parent(other),
        }
    }
}

#[derive(Debug)]
pub(super) struct Draining;

impl State<Http> for Draining {
    type Parent = Top;

    fn enter(&mut self, cx: &mut Context<Http>) {
        cx.subsystem.port.drain();
        cx.timeout(limits::DRAIN_TIMEOUT);
    }

    fn handle(&mut self, event: Event<Drained>, _: &mut Context<Http>) -> Outcome<Http> {
        match event {
            Message(Drained) | Timeout => Stopped,
            _ => Handled,
        }
    }
}
