//! What an exploration has found.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use crate::{Chart, Panic, Trace};

/// The result of [`Explorer::run`](crate::Explorer::run). Its `Display` form is a report for people.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
#[must_use = "call `assert_ok`, or read the findings"]
pub struct Exploration {
    /// One for each distinct problem, in order of the length of their traces.
    pub findings: Vec<Finding>,
    /// For each name of an event: the paths of the states in which nothing handled it.
    pub unhandled: BTreeMap<String, BTreeSet<String>>,
    /// Every state and transition that was reached.
    pub chart: Chart,
    /// How many configurations were reached.
    pub configurations: usize,
    /// False if a bound ended the search, so that some configurations were not visited.
    pub is_complete: bool,
}

/// A problem, and a shortest run that shows it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finding {
    /// What is wrong.
    pub problem: Problem,
    /// How many inputs the run has.
    pub inputs: usize,
    /// The run, from the machine's start.
    pub trace: Trace,
}

/// The kinds of problem that an exploration finds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Problem {
    /// A state panicked.
    Panic(Panic),
    /// The invariant of this name does not hold.
    BrokenInvariant(&'static str),
    /// The machine has been sent `Stop`, and no order of inputs stops it from these active states.
    CannotStop(Vec<&'static str>),
}

impl Exploration {
    /// Fails the test, with the report, if there is a finding.
    #[track_caller]
    pub fn assert_ok(&self) -> &Self {
        assert!(self.findings.is_empty(), "{self}");
        self
    }
}

impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Problem::Panic(panic) => panic.fmt(f),
            Problem::BrokenInvariant(name) => write!(f, "the invariant {name:?} is broken"),
            Problem::CannotStop(path) => write!(f, "{} cannot stop", path.join("/")),
        }
    }
}

impl Display for Exploration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let extent = if self.is_complete { "all that can be reached" } else { "up to the bound" };
        writeln!(f, "{} configurations, {extent}", self.configurations)?;
        for (event, states) in &self.unhandled {
            let states = Vec::from_iter(states.iter().map(String::as_str));
            writeln!(f, "nothing handles {event} in {}", states.join(", "))?;
        }
        self.findings.iter().try_for_each(|Finding { problem, inputs, trace }| {
            write!(f, "\n{problem}, after {inputs} inputs:\n{trace}")
        })
    }
}
