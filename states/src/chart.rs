//! Draws a Mermaid statechart from the traces of test runs, for use in documentation.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Formatter};

use crate::Trace;
use crate::trace::Step;

type StateName = &'static str;

/// A Mermaid statechart of the states and transitions in some [`Trace`]s. It has only what the
/// traces visited, so it also shows what the tests leave out.
///
/// Build it by collecting an iterator of traces, and print it with `Display`.
#[derive(Debug, Default)]
pub struct Chart {
    /// The children of each state. The key `None` holds the outermost states.
    children: BTreeMap<Option<StateName>, BTreeSet<StateName>>,
    /// The targets of each state's initial transitions. The key `None` holds the start states.
    initial: BTreeMap<Option<StateName>, BTreeSet<StateName>>,
    /// The names of the events that cause each transition, by source and target. A target of `None`
    /// means that the machine stops.
    transitions: BTreeMap<(StateName, Option<StateName>), BTreeSet<String>>,
}

impl FromIterator<Trace> for Chart {
    fn from_iter<I: IntoIterator<Item = Trace>>(traces: I) -> Self {
        let mut chart = Chart::default();
        for trace in traces {
            trace.steps().iter().for_each(|step| chart.add(step));
        }
        chart
    }
}

impl Chart {
    fn add(&mut self, step: &Step) {
        match step {
            Step::Enter(state, parent) => {
                _ = self.children.entry(*parent).or_default().insert(state)
            }
            Step::Initial { of, to } => _ = self.initial.entry(*of).or_default().insert(to),
            Step::Transition { from, to, on } => {
                // Replace punctuation, which Mermaid could read as its own syntax.
                let event_name = on.replace(|c: char| !c.is_alphanumeric() && c != '_', " ");
                self.transitions.entry((from, *to)).or_default().insert(event_name);
            }
            Step::Heading(_) | Step::Line(_) => {}
        }
    }

    /// Writes the states inside `parent` recursively, and then `parent`'s initial transitions.
    fn write_children(
        &self,
        f: &mut Formatter<'_>,
        parent: Option<StateName>,
        indent: usize,
    ) -> fmt::Result {
        for &state in self.children.get(&parent).into_iter().flatten() {
            if self.children.contains_key(&Some(state)) {
                writeln!(f, "{:indent$}state {state} {{", "")?;
                self.write_children(f, Some(state), indent + 4)?;
                writeln!(f, "{:indent$}}}", "")?;
            } else {
                writeln!(f, "{:indent$}{state}", "")?;
            }
        }
        let mut initial = self.initial.get(&parent).into_iter().flatten();
        initial.try_for_each(|to| writeln!(f, "{:indent$}[*] --> {to}", ""))
    }
}

impl Display for Chart {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "stateDiagram-v2")?;
        self.write_children(f, None, 4)?;
        self.transitions.iter().try_for_each(|((from, to), events)| {
            let events: Vec<&str> = events.iter().map(String::as_str).collect();
            writeln!(f, "    {from} --> {}: {}", to.unwrap_or("[*]"), events.join(", "))
        })
    }
}
