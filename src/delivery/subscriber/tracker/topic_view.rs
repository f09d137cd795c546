//! What a subscription's actor knows about its topic.

use std::fmt;
use std::ops::Range;

use crate::catalog::{Candidates, Subscription, Topic};
use crate::model::Offset;

#[derive(Clone, Default)]
pub(crate) struct TopicView {
    /// The offsets of the events that the topic has.
    pub(crate) retained: Range<Offset>,
    /// For a filtered subscription, the events that it may want. They are listed from the given offset to
    /// the end of `retained`.
    pub(crate) candidates: Option<(Offset, Candidates)>,
}

impl TopicView {
    pub(crate) fn new(topic: &Topic, subscription: &Subscription) -> Self {
        let candidates =
            subscription.candidates.clone().map(|it| (subscription.progress.cursor, it));
        TopicView { retained: topic.retained(), candidates }
    }

    /// The events from `cursor` to `end` that must be read.
    pub(super) fn unread(&self, cursor: Offset, end: Offset) -> Vec<Range<Offset>> {
        match &self.candidates {
            // The list starts after the cursor only if another actor has saved since this one started.
            Some((from, candidates)) if *from <= cursor => {
                let unlisted = self.retained.end.max(cursor)..end;
                candidates
                    .within(cursor..end)
                    .chain((!unlisted.is_empty()).then_some(unlisted))
                    .collect()
            }
            _ => Vec::from_iter((cursor < end).then_some(cursor..end)),
        }
    }
}

impl fmt::Debug for TopicView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.retained.fmt(f)
    }
}
