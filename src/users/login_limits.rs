//! How often a password may be guessed.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use super::LoginAttempt;
use crate::model::{digest, limits};

/// For each of the three limits: when it will have no failure against it.
#[derive(Default)]
pub(super) struct LoginLimiter(HashMap<[u8; 16], Duration>);

fn accounts(
    LoginAttempt { user, from }: &LoginAttempt,
) -> impl Iterator<Item = ([u8; 16], (u32, Duration))> {
    // Whoever has one IPv6 address has its whole block.
    let from = match from {
        IpAddr::V4(it) => it.octets().to_vec(),
        IpAddr::V6(it) => it.octets()[..8].to_vec(),
    };
    [digest(&[user.as_bytes(), &from]), digest(&[b"", b"", &from]), digest(&[user.as_bytes()])]
        .into_iter()
        .zip(limits::ATTEMPTS)
}

impl LoginLimiter {
    /// Counts it as a failure until it is known not to be, or says how long to wait.
    pub(super) fn begin(&mut self, attempt: &LoginAttempt, now: Duration) -> Result<(), Duration> {
        if self.0.len() >= limits::ATTEMPT_RECORDS.min(self.0.capacity()) {
            self.0.retain(|_, clear| *clear > now);
        }
        let wait = |(key, (burst, period)): (_, (u32, Duration))| {
            self.0.get(&key).copied().unwrap_or(now).saturating_sub(now + period * (burst - 1))
        };
        if let Some(wait) = accounts(attempt).map(wait).max().filter(|it| !it.is_zero()) {
            return Err(wait);
        }
        for (key, (_, period)) in accounts(attempt) {
            let clear = self.0.entry(key).or_default();
            *clear = now.max(*clear) + period;
        }
        Ok(())
    }

    pub(super) fn succeeded(&mut self, attempt: &LoginAttempt) {
        for (key, (_, period)) in accounts(attempt) {
            self.0.entry(key).and_modify(|clear| *clear = clear.saturating_sub(period));
        }
    }
}

impl std::fmt::Debug for LoginLimiter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} records", self.0.len())
    }
}
