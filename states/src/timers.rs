//! A machine's timers that belong to no state: named timers, and scheduled messages.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use crate::Event;

/// A deadline, and a sequence number that orders equal deadlines by when they were set.
type Position = (Duration, u64);

pub(crate) struct Timers<M> {
    /// The name and deadline of each timer from `start_timer`. Names are constants, so they are few.
    pub(crate) named: Vec<(&'static str, Duration)>,
    /// The key and the message of each timer from `schedule`. There may be very many.
    scheduled: BTreeMap<Position, (String, M)>,
    positions: HashMap<String, Position>,
    next_sequence: u64,
}

impl<M> Timers<M> {
    pub(crate) fn new() -> Self {
        Timers {
            named: Vec::new(),
            scheduled: BTreeMap::new(),
            positions: HashMap::new(),
            next_sequence: 0,
        }
    }

    pub(crate) fn schedule(&mut self, key: String, due: Duration, message: M) {
        self.unschedule(&key);
        self.next_sequence += 1;
        self.positions.insert(key.clone(), (due, self.next_sequence));
        self.scheduled.insert((due, self.next_sequence), (key, message));
    }

    pub(crate) fn unschedule(&mut self, key: &str) -> Option<M> {
        let position = self.positions.remove(key)?;
        self.scheduled.remove(&position).map(|(_, message)| message)
    }

    pub(crate) fn is_scheduled(&self, key: &str) -> bool {
        self.positions.contains_key(key)
    }

    /// The key, the deadline and the message of each scheduled message, earliest first.
    pub(crate) fn scheduled(&self) -> impl Iterator<Item = (&str, Duration, &M)> {
        self.scheduled.iter().map(|((due, _), (key, message))| (key.as_str(), *due, message))
    }

    #[inline]
    pub(crate) fn next_deadline(&self) -> Option<Duration> {
        let first = self.scheduled.first_key_value().map(|((due, _), _)| *due);
        self.named.iter().map(|(_, due)| *due).chain(first).min()
    }

    /// Removes a timer whose deadline is `due`, which must be the earliest, and returns its event.
    pub(crate) fn take(&mut self, due: Duration) -> Option<Event<M>> {
        if let Some(at) = self.named.iter().position(|(_, it)| *it == due) {
            return Some(Event::Timer(self.named.remove(at).0));
        }
        let (_, (key, message)) = self.scheduled.pop_first()?;
        self.positions.remove(&key);
        Some(Event::Message(message))
    }
}
