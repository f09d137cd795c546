//! The filters that a subscription has had. With them, the delivery history can tell whether an event
//! was skipped, although nothing is stored for a skipped event.

use serde::{Deserialize, Serialize};

use crate::model::{Filter, LogIndex, Offset, limits};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct FilterHistory {
    /// Oldest first.
    former: Vec<FormerFilter>,
    /// The filter for events below this offset has been forgotten.
    known_from: Offset,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct FormerFilter {
    filter: Option<Filter>,
    /// It judged the events below this offset that no earlier filter had.
    until: Offset,
    /// The entry that replaced it.
    replaced_at: LogIndex,
}

impl FilterHistory {
    /// Records that the entry `at` replaces `filter`, which has judged the events below `until`. The topic
    /// retains the events from `first` on.
    pub(super) fn push(
        &mut self,
        filter: Option<Filter>,
        until: Offset,
        at: LogIndex,
        first: Offset,
    ) {
        self.former.push(FormerFilter { filter, until, replaced_at: at });
        let is_expired = |it: &FormerFilter| it.until < first;
        let excess = self.former.len().saturating_sub(limits::FORMER_FILTERS);
        let dropped = excess.max(self.former.partition_point(is_expired));
        self.known_from =
            self.former.drain(..dropped).map(|it| it.until).fold(self.known_from, Ord::max);
    }

    /// Records that an actor with the settings of `revision` has read up to `cursor`. An actor saves once
    /// more after its settings have been replaced.
    pub(super) fn extend(&mut self, revision: LogIndex, cursor: Offset) {
        for former in self.former.iter_mut().filter(|it| it.replaced_at > revision) {
            former.until = former.until.max(cursor);
        }
    }

    /// The filter that judged the event at `offset`, given the `current` one. `None` if it is forgotten.
    pub(crate) fn filter_at<'a>(
        &'a self,
        offset: Offset,
        current: &'a Option<Filter>,
    ) -> Option<&'a Option<Filter>> {
        let former = self.former.iter().find(|it| offset < it.until);
        (offset >= self.known_from).then(|| former.map_or(current, |it| &it.filter))
    }
}
