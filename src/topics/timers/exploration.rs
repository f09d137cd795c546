//! The inputs with which the explorer drives the timers subsystem.

use nightdesk_states::Exploration;

use super::ReleaseOutcome::*;
use super::TimersMessage::*;
use super::{MockTimersIo, Timers};
use crate::exploration::{ROLES, answer, explorer};
use crate::model::Timestamp;

pub(crate) fn explore() -> Exploration {
    explorer(|replies| {
        let mut io = MockTimersIo::new();
        io.expect_next_due().return_const(Some(Timestamp(0)));
        answer!(replies, io.expect_release(), (_, _) => [Unfinished, Finished, Failed].map(Released));
        Timers { io: Box::new(io) }
    })
    .messages(|_| ROLES.map(Role).into_iter().chain([TimerSet]))
    .run()
}
