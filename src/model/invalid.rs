//! The error for a setting that cannot be used.

/// A validation error: the setting or field that is invalid, and what is wrong with it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub(crate) struct Invalid {
    pub(crate) field: String,
    pub(crate) problem: String,
}

impl Invalid {
    pub(crate) fn new(field: impl Into<String>, problem: impl ToString) -> Self {
        Invalid { field: field.into(), problem: problem.to_string() }
    }

    /// Returns an error about `field` unless `is_valid`.
    pub(crate) fn unless(
        is_valid: bool,
        field: &str,
        problem: impl ToString,
    ) -> Result<(), Invalid> {
        if is_valid { Ok(()) } else { Err(Invalid::new(field, problem)) }
    }
}

pub(super) fn check_header_name(field: &str, name: &str) -> Result<(), Invalid> {
    Invalid::unless(
        name.parse::<http::HeaderName>().is_ok(),
        field,
        format!("{name:?} is not the name of a header"),
    )
}
