//! Validates and matches market subjects, such as `hotels/paris`, and patterns, such as `hotels/*`.
//! A subject is the name under which a buyer publishes a request. Suppliers' subscriptions and
//! token scopes select subjects by patterns.

use std::sync::Arc;

use crate::model::limits;

/// Matches one subject, or every subject that starts with a prefix. It holds the pattern's stem,
/// which is its text without the final `*`. The stem of a prefix pattern is empty or ends in a
/// slash.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pattern(Arc<str>);

/// Whether `text` has a length and characters that are allowed in a market id or subject.
pub(crate) fn is_label(text: &str) -> bool {
    (1..=limits::LABEL_BYTES).contains(&text.len())
        && !text.contains(|it: char| it.is_control() || it == '*')
}

pub(crate) fn is_subject(text: &str) -> bool {
    is_label(text) && text.split('/').all(|part| !part.is_empty())
}

/// The stems of all patterns that match `subject`. For `a/b` they are the empty string, `a/b` and
/// `a/`.
pub(crate) fn stems(subject: &str) -> impl Iterator<Item = &str> {
    ["", subject].into_iter().chain(subject.match_indices('/').map(|(at, _)| &subject[..=at]))
}

impl Pattern {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        match text.strip_suffix('*') {
            Some(stem) => {
                (stem.is_empty() || stem.strip_suffix('/').is_some_and(is_subject)).then_some(stem)
            }
            None => is_subject(text).then_some(text),
        }
        .map(|stem| Pattern(stem.into()))
    }

    pub(crate) fn stem(&self) -> &Arc<str> {
        &self.0
    }

    pub(crate) fn matches(&self, subject: &str) -> bool {
        subject
            .strip_prefix(&*self.0)
            .is_some_and(|rest| rest.is_empty() || self.0.is_empty() || self.0.ends_with('/'))
    }

    /// Whether some subject matches both patterns.
    pub(crate) fn overlaps(&self, other: &Pattern) -> bool {
        self.matches(&other.0) || other.matches(&self.0)
    }
}

#[cfg(test)]
#[test]
fn a_star_matches_only_subjects_below_its_prefix() {
    let subjects = ["hotels", "hotels/paris", "hotels/paris/1", "hotelsx"];
    for (text, expected) in
        [("*", &subjects[..]), ("hotels", &subjects[..1]), ("hotels/*", &subjects[1..3])]
    {
        let pattern = Pattern::parse(text).unwrap();
        assert_eq!(Vec::from_iter(subjects.into_iter().filter(|it| pattern.matches(it))), expected);
        assert_eq!(
            Vec::from_iter(
                subjects.into_iter().filter(|it| stems(it).any(|stem| stem == &*pattern.0))
            ),
            expected
        );
    }
    for text in ["", "/", "a/", "a//b", "a*", "*/a", "/*", "a\n"] {
        assert_eq!(Pattern::parse(text), None, "{text}");
    }
}
