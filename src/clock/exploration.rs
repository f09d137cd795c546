//! The inputs with which the explorer drives the clock check.

use nightdesk_states::Exploration;

use super::{ClockCheck, MockClockIo, Readings};
use crate::exploration::{accept_calls, answer, explorer};
use crate::model::Timestamp;

/// Readings in a cluster of three, on a node whose own time is 1 s.
fn readings(machine: u64, others: u64) -> Readings {
    Readings {
        steady: Timestamp(1000),
        machine: Timestamp(machine),
        others: vec![Timestamp(others); 2],
        members: 3,
    }
}

pub(crate) fn explore() -> Exploration {
    explorer(|replies| {
        let mut io = MockClockIo::new();
        accept_calls!(io: expect_adopt_machine_time, expect_adopt_majority_time);
        answer!(replies, io.expect_read_clocks(), () => [readings(1000, 1000), readings(90_000, 1000), readings(90_000, 90_000)]);
        ClockCheck { io: Box::new(io) }
    })
    .run()
}
