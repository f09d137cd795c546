//! The states that retry a starting node's changes until they have been made.

use nightdesk_states::prelude::*;

use crate::model::limits;
use crate::topics::Rejection;

pub(super) struct Bootstrap {
    pub(super) io: Box<dyn BootstrapIo>,
}

#[cfg_attr(test, mockall::automock)]
pub(super) trait BootstrapIo: Send {
    /// Makes one attempt, and answers `Tried`.
    fn try_changes(&self);
    /// Tells those who wait that the changes have been made.
    fn report_done(&self);
}

/// The result of one attempt to make the changes.
#[derive(Debug)]
pub(super) struct Tried(pub(super) Result<(), Rejection>);

impl Subsystem for Bootstrap {
    const NAME: &'static str = "founding";
    type Message = Tried;

    fn initial(&mut self) -> Target<Self> {
        Trying.into()
    }
}

/// An attempt is running, or the next one is waiting.
#[derive(Debug)]
struct Trying;

impl State<Bootstrap> for Trying {
    type Parent = Top;

    fn enter(&mut self, cx: &mut Context<Bootstrap>) {
        cx.subsystem.io.try_changes();
    }

    fn handle(&mut self, event: Event<Tried>, cx: &mut Context<Bootstrap>) -> Outcome<Bootstrap> {
        match event {
            Message(Tried(Ok(()))) => return goto(Done),
            Message(Tried(Err(Rejection::Invalid(error)))) => {
                tracing::error!("forward_to is ignored: {error}");
                return goto(Done);
            }
            Message(Tried(Err(Rejection::Storage(error)))) => return Panic(error.to_string()),
            // There is no leader yet, or another node made the same change first.
            Message(Tried(Err(_))) => cx.timeout(limits::FOUNDING_RETRY_DELAY),
            Timeout => return goto(Trying),
            other => return Parent(other),
        }
        Handled
    }
}

#[derive(Debug)]
struct Done;

impl State<Bootstrap> for Done {
    type Parent = Top;

    fn enter(&mut self, cx: &mut Context<Bootstrap>) {
        cx.subsystem.io.report_done();
    }
}
