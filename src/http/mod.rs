//! The port that senders and operators use. It turns requests into messages, and nothing more.

mod api;
mod ingest;
mod problem;
mod server;
mod states;
#[cfg(test)]
pub(crate) mod tests;

use nightdesk_actors::{StartError, System};
use tokio::net::TcpListener;
use tokio::sync::watch;

use crate::nodes::Office;
use crate::sync::Keeper;
use crate::topics::Desk;

struct Http {
    port: Box<dyn Port>,
}

#[derive(Debug)]
struct Drained;

/// A call only enqueues.
#[cfg_attr(test, mockall::automock)]
trait Port: Send {
    fn serve(&mut self);
    /// Closes the port, releases long polls, and answers `Drained` when the last request is done.
    fn drain(&self);
}

/// What every request can reach.
#[derive(Clone)]
struct Site {
    desk: Desk,
    office: Office,
    keeper: Keeper,
    system: System,
    draining: watch::Receiver<bool>,
}

impl Site {
    async fn until_draining(&self) {
        let _ = self.draining.clone().wait_for(|draining| *draining).await;
    }
}

pub(crate) async fn start(
    system: &System,
    listener: TcpListener,
    desk: Desk,
    office: Office,
    keeper: Keeper,
) -> Result<(), StartError> {
    let (mut listener, owner) = (Some(listener), system.clone());
    // A port cannot be bound anew, whatever policy a host's System has.
    let started = system.actor().policy(nightdesk_actors::Policy::Stop).start(move |scope| {
        let (drain, draining) = watch::channel(false);
        let site = Site {
            desk: desk.clone(),
            office: office.clone(),
            keeper: keeper.clone(),
            system: owner.clone(),
            draining,
        };
        Http { port: Box::new(server::Server::new(scope, listener.take(), site, drain)) }
    });
    started.await.map(drop)
}
