use std::time::{Duration, SystemTime};

use nightdesk_states::Clock;
use tokio::time::Instant;

pub(crate) type WallClock = Box<dyn Fn() -> SystemTime + Send + Sync>;

/// Runs on tokio's time, so it stands still where that is paused.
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
