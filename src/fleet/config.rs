//! The settings of the fleet tip, which is the position that all nodes answer reads from.

use std::time::Duration;

use crate::model::{Invalid, limits};

/// The settings for [`start`](super::start) and [`start_for_log`](super::start_for_log).
#[derive(Clone, Debug)]
#[must_use]
pub struct FleetConfig {
    pub(super) lease: Duration,
}

impl Default for FleetConfig {
    fn default() -> Self {
        FleetConfig { lease: limits::FLEET_LEASE }
    }
}

impl FleetConfig {
    /// Sets how long each of this node's reports is valid. That is how long the node holds the tip
    /// back if it dies. The default is 2 s, and it must be 100 ms to 60 s.
    pub fn lease(self, lease: Duration) -> Self {
        FleetConfig { lease }
    }

    pub(crate) fn check(&self) -> Result<(), Invalid> {
        Invalid::unless(
            limits::FLEET_LEASES.contains(&self.lease),
            "fleet_lease",
            "must be 100ms to 60s",
        )
    }
}
