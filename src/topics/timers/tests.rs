//! Scenarios for the timers states.

use std::sync::Arc;
use std::time::Duration;

use nightdesk_states::{Rig, Trace};
use parking_lot::Mutex;

use super::ReleaseOutcome::*;
use super::TimersMessage::*;
use super::{MockTimersIo, Timers};
use crate::consensus::Role::{Leaderless, Leading};
use crate::model::Timestamp;

const MS: Duration = Duration::from_millis(1);

crate::scenarios::scenarios!(only_the_leader_releases_and_never_early, failures_lengthen_the_pause);

fn started(due: u64) -> (Rig<Timers>, Arc<Mutex<Option<Timestamp>>>) {
    let (mut io, trace, due) =
        (MockTimersIo::new(), Trace::new(), Arc::new(Mutex::new(Some(Timestamp(due)))));
    let (on_release, current) = (trace.clone(), due.clone());
    io.expect_next_due().returning(move || *current.lock());
    io.expect_release()
        .returning(move |_, now| on_release.note(format!("release at {} ms", now.0)));
    (Rig::with_trace(Timers { io: Box::new(io) }, trace), due)
}

fn only_the_leader_releases_and_never_early() -> Trace {
    let (mut rig, due) = started(900);
    rig.send(Role(Leading { term: 1 })).advance(100 * MS);
    *due.lock() = Some(Timestamp(300));
    rig.send(TimerSet).advance(199 * MS);
    assert!(!rig.trace().to_string().contains("release at"));
    rig.advance(MS).send(Released(Unfinished)).advance(MS).send(Role(Leaderless));
    rig.send(Released(Finished)).advance(5000 * MS).trace()
}

fn failures_lengthen_the_pause() -> Trace {
    let (mut rig, _) = started(0);
    rig.send(Role(Leading { term: 1 }));
    for outcome in [Failed, Failed, Finished, Failed] {
        rig.advance(20 * MS).send(Released(outcome));
    }
    rig.trace()
}
