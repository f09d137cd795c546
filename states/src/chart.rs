use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Formatter};

use crate::Trace;
use crate::trace::Step;

type Name = &'static str;

/// A Mermaid statechart of the states and transitions in some [`Trace`]s. What no trace visited
/// is not drawn, so it also shows what the tests leave out.
///
/// Collect one from traces, and write it with `Display`.
#[derive(Debug, Default)]
pub struct Chart {
    /// The children of each state; `None` is the top.
    children: BTreeMap<Option<Name>, BTreeSet<Name>>,
    initial: BTreeMap<Option<Name>, BTreeSet<Name>>,
    /// The events that lead from a state to another, or to the end.
    arrows: BTreeMap<(Name, Option<Name>), BTreeSet<String>>,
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
                // Anything else could be read as Mermaid's own syntax.
                let plain = on.replace(|c: char| !c.is_alphanumeric() && c != '_', " ");
                self.arrows.entry((from, *to)).or_default().insert(plain);
            }
            Step::Heading(_) | Step::Line(_) => {}
        }
    }

    fn nest(&self, f: &mut Formatter<'_>, parent: Option<Name>, indent: usize) -> fmt::Result {
        for &state in self.children.get(&parent).into_iter().flatten() {
            if self.children.contains_key(&Some(state)) {
                writeln!(f, "{:indent$}state {state} {{", "")?;
                self.nest(f, Some(state), indent + 4)?;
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
        self.nest(f, None, 4)?;
        self.arrows.iter().try_for_each(|((from, to), events)| {
            let events: Vec<&str> = events.iter().map(String::as_str).collect();
            writeln!(f, "    {from} --> {}: {}", to.unwrap_or("[*]"), events.join(", "))
        })
    }
}
