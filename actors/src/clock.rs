//! The default clock of a System, which its actors' state machines read.

use std::time::{Duration, SystemTime};

use nightdesk_states::Clock;
use tokio::time::Instant;

pub(crate) type WallClock = Box<dyn Fn() -> SystemTime + Send + Sync>;

/// A clock whose monotonic time is tokio's, so a test that pauses tokio's time pauses it too.
pub(crate) struct TokioClock {
    origin: Instant,
    wall: WallClock,
}

impl TokioClock {
    pub(crate) fn new(wall: WallClock) -> Self {
        TokioClock { origin: Instant::now(), wall }
    }
}

impl Clock for TokioClock {
    fn now(&self) -> Duration {
        self.origin.elapsed()
    }

    fn wall(&self) -> SystemTime {
        (self.wall)()
    }
}
