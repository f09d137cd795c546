//! The rate limiter for topics, subscriptions, sockets and logins: the generic cell rate algorithm,
//! which behaves like a token bucket. Callers pass in the monotonic time, so states can use it.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::Duration;

/// A sustained rate, and how large a burst may be.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rate {
    /// The time that one use costs.
    pub(crate) interval: Duration,
    /// How far ahead of the sustained rate a caller may get.
    pub(crate) tolerance: Duration,
}

impl Rate {
    /// One use per `interval`, and up to `burst` uses at once.
    pub(crate) fn with_burst(interval: Duration, burst: u32) -> Self {
        Rate { interval, tolerance: interval * burst.saturating_sub(1) }
    }

    /// One use per `interval`, and up to a second's worth at once.
    pub(crate) fn with_one_second_burst(interval: Duration) -> Self {
        Rate { interval, tolerance: Duration::from_secs(1).saturating_sub(interval) }
    }
}

/// The uses of one caller. The rate is passed to each call, because its setting may change.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RateLimiter {
    /// When the uses so far will have been paid off.
    idle_at: Duration,
}

impl RateLimiter {
    /// A limiter that allows one use now, and earns its burst only as time passes.
    pub(crate) fn without_burst(tolerance: Duration, now: Duration) -> Self {
        RateLimiter { idle_at: now + tolerance }
    }

    /// How long the next use must wait. Zero means that it is allowed now.
    pub(crate) fn wait(&self, rate: Rate, now: Duration) -> Duration {
        self.idle_at.saturating_sub(now + rate.tolerance)
    }

    /// Counts one use, allowed or not.
    pub(crate) fn charge(&mut self, rate: Rate, now: Duration) {
        self.idle_at = self.idle_at.max(now) + rate.interval;
    }

    /// Counts one use if it is allowed. The error is the time to wait.
    pub(crate) fn try_charge(&mut self, rate: Rate, now: Duration) -> Result<(), Duration> {
        match self.wait(rate, now) {
            Duration::ZERO => {
                self.charge(rate, now);
                Ok(())
            }
            wait => Err(wait),
        }
    }

    /// Takes back one use.
    pub(crate) fn refund(&mut self, rate: Rate) {
        self.idle_at = self.idle_at.saturating_sub(rate.interval);
    }
}

/// A limiter for each key that has been used lately.
#[derive(Debug)]
pub(crate) struct KeyedRateLimiter<K>(HashMap<K, RateLimiter>);

impl<K> Default for KeyedRateLimiter<K> {
    fn default() -> Self {
        KeyedRateLimiter(HashMap::new())
    }
}

impl<K: Eq + Hash> KeyedRateLimiter<K> {
    /// The limiter of `key`, which is made if there is none. Idle limiters are dropped before the
    /// map grows, so its size follows the number of keys that are in use.
    pub(crate) fn entry(&mut self, key: K, now: Duration) -> &mut RateLimiter {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, limiter| limiter.idle_at > now);
            // Leave the map at most half full, so that the next scan is far off.
            self.0.reserve(self.0.len());
        }
        self.0.entry(key).or_default()
    }

    /// As [`RateLimiter::wait`]. It stores nothing, so a refused caller cannot grow the map.
    pub(crate) fn wait(&self, key: &K, rate: Rate, now: Duration) -> Duration {
        self.0.get(key).map_or(Duration::ZERO, |limiter| limiter.wait(rate, now))
    }

    pub(crate) fn refund(&mut self, key: &K, rate: Rate) {
        if let Some(limiter) = self.0.get_mut(key) {
            limiter.refund(rate);
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_burst_is_followed_by_the_sustained_rate() {
        let (mut limiter, rate) = (RateLimiter::default(), Rate::with_burst(SECOND, 3));
        let waits = [0, 0, 0, 0, 1, 1, 9].map(|at| limiter.try_charge(rate, SECOND * at).err());
        assert_eq!(waits, [None, None, None, Some(SECOND), None, Some(SECOND), None]);
    }

    #[test]
    fn keys_that_are_idle_are_forgotten() {
        let (mut limiters, rate) = (KeyedRateLimiter::default(), Rate::with_burst(SECOND, 1));
        for key in 0..10_000 {
            limiters.entry(key, SECOND * key).charge(rate, SECOND * key);
        }
        assert!(limiters.len() < 16, "{}", limiters.len());
    }
}
