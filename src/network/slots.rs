//! Limits the connections to the peer port whose callers have not proved to be members.
//!
//! Anyone can open such a connection. If a full table made new callers wait, idle strangers could
//! keep members from reconnecting. So a new caller always gets a slot, and an old one loses its own.

use std::collections::{BTreeMap, VecDeque};

use tokio::sync::oneshot;

/// Resolves when the connection must close. Dropping it frees the slot.
pub(super) type Slot = oneshot::Receiver<()>;

pub(super) struct NonMemberSlots {
    limit: usize,
    /// Each caller's address, oldest first. Dropping the sender closes the connection.
    taken: VecDeque<(String, oneshot::Sender<()>)>,
}

impl NonMemberSlots {
    pub(super) fn new(limit: usize) -> Self {
        NonMemberSlots { limit, taken: VecDeque::new() }
    }

    /// Gives a slot to a caller from `address`. If none is free, it takes the oldest slot of the
    /// address that has the most, so a flood from one address closes only its own connections.
    pub(super) fn take(&mut self, address: &str) -> Slot {
        self.taken.retain(|(_, slot)| !slot.is_closed());
        if self.taken.len() >= self.limit {
            let mut counts = BTreeMap::<&str, usize>::new();
            self.taken.iter().for_each(|(it, _)| *counts.entry(it).or_default() += 1);
            let most = counts.values().max();
            let victim = self.taken.iter().position(|(it, _)| counts.get(it.as_str()) == most);
            victim.and_then(|at| self.taken.remove(at));
        }
        let (sender, slot) = oneshot::channel();
        self.taken.push_back((address.into(), sender));
        slot
    }
}

#[cfg(test)]
#[test]
fn the_address_with_the_most_slots_loses_its_oldest() {
    let mut slots = NonMemberSlots::new(3);
    let mut all = ["member", "flood", "flood", "flood", "flood"].map(|it| slots.take(it));
    let is_closed = |it: &mut Slot| it.try_recv() == Err(oneshot::error::TryRecvError::Closed);
    assert_eq!(all.each_mut().map(is_closed), [false, true, true, false, false]);
}
