//! The inputs with which the explorer drives the founding.

use nightdesk_states::Exploration;

use super::states::{Bootstrap, MockBootstrapIo, Tried};
use crate::exploration::{accept_calls, answer, explorer};
use crate::topics::Rejection;

pub(crate) fn explore() -> Exploration {
    explorer(|replies| {
        let mut io = MockBootstrapIo::new();
        accept_calls!(io: expect_report_done);
        answer!(replies, io.expect_try_changes(), () => [Tried(Ok(())), Tried(Err(Rejection::Forbidden))]);
        Bootstrap { io: Box::new(io) }
    })
    .run()
}
