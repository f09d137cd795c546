//! Limits how often a password may be guessed. There are three limits: for a user name from one
//! address, for an address, and for a user name. Only failed attempts count. The users states
//! consult it before they verify a password.

use std::net::IpAddr;
use std::time::Duration;

use super::LoginAttempt;
use crate::model::{KeyedRateLimiter, Rate, digest, limits};

/// A hash of what is limited, so that a long user name takes no more memory than a short one.
type LimitKey = [u8; 16];

#[derive(Default)]
pub(super) struct LoginLimiter(KeyedRateLimiter<LimitKey>);

/// The three limits that an attempt counts against.
fn limits_of(LoginAttempt { user, from }: &LoginAttempt) -> impl Iterator<Item = (LimitKey, Rate)> {
    // A client with one IPv6 address usually controls its whole /64, so that counts as one address.
    let from = match from {
        IpAddr::V4(it) => it.octets().to_vec(),
        IpAddr::V6(it) => it.octets()[..8].to_vec(),
    };
    [digest(&[user.as_bytes(), &from]), digest(&[b"", b"", &from]), digest(&[user.as_bytes()])]
        .into_iter()
        .zip(limits::LOGIN_RATE_LIMITS.map(|(burst, interval)| Rate::with_burst(interval, burst)))
}

impl LoginLimiter {
    /// Counts the attempt as a failure until `succeeded` is called. If a limit has been reached, it
    /// counts nothing and returns the time to wait.
    pub(super) fn begin(&mut self, attempt: &LoginAttempt, now: Duration) -> Result<(), Duration> {
        let longest = limits_of(attempt).map(|(key, rate)| self.0.wait(&key, rate, now)).max();
        if let Some(wait) = longest.filter(|it| !it.is_zero()) {
            return Err(wait);
        }
        limits_of(attempt).for_each(|(key, rate)| self.0.entry(key, now).charge(rate, now));
        Ok(())
    }

    pub(super) fn succeeded(&mut self, attempt: &LoginAttempt) {
        limits_of(attempt).for_each(|(key, rate)| self.0.refund(&key, rate));
    }
}

impl std::fmt::Debug for LoginLimiter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} records", self.0.len())
    }
}
