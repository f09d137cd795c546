//! Draws a Mermaid statechart from the traces of test runs, for use in documentation.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Formatter};

use crate::Trace;
use crate::erased::StateName;
use crate::trace::Step;

/// A Mermaid statechart of the states and transitions in some [`Trace`]s. It has only what the
/// traces visited. An [`Explorer`](crate::Explorer) draws all that a machine can reach.
///
/// Build it by collecting an iterator of traces, and print it with `Display`.
#[derive(Clone, Debug, Default)]
pub struct Chart {
    /// The children of each state. The key `None` holds the outermost states.
    children: BTreeMap<Option<StateName>, BTreeSet<StateName>>,
    /// The targets of each state's initial transitions. The key `None` holds the start states.
    initial: BTreeMap<Option<StateName>, BTreeSet<StateName>>,
    /// The names of the events that cause each transition, by source and target. A target of `None`
    /// means that the machine stops.
    transitions: BTreeMap<(StateName, Option<StateName>), BTreeSet<String>>,
    regions: BTreeSet<StateName>,
    finals: BTreeSet<StateName>,
}

impl FromIterator<Trace> for Chart {
    fn from_iter<I: IntoIterator<Item = Trace>>(traces: I) -> Self {
        let mut chart = Chart::default();
        chart.extend(traces);
        chart
    }
}

impl Extend<Trace> for Chart {
    fn extend<I: IntoIterator<Item = Trace>>(&mut self, traces: I) {
        for trace in traces {
            trace.steps().iter().for_each(|step| self.add(step));
        }
    }
}

/// What each state is called in Mermaid's source.
struct Identifiers(BTreeMap<StateName, String>);

impl Identifiers {
    /// A state's identifier is its short name. States that share one are numbered, and labelled with
    /// the part of their full names that differs.
    fn declare(states: BTreeSet<StateName>, f: &mut Formatter<'_>) -> Result<Self, fmt::Error> {
        let mut by_short_name = BTreeMap::<&str, Vec<StateName>>::new();
        states.into_iter().for_each(|it| by_short_name.entry(it.short()).or_default().push(it));
        let mut identifiers = BTreeMap::new();
        for (short, namesakes) in by_short_name {
            if let [only] = namesakes[..] {
                identifiers.insert(only, short.to_owned());
                continue;
            }
            let first = namesakes[0].0.split('<').next().unwrap_or_default();
            let modules = first.match_indices("::").map(|(at, _)| &first[..at + 2]);
            let shared =
                modules.take_while(|it| namesakes.iter().all(|name| name.0.starts_with(it)));
            let shared_len = shared.last().map_or(0, str::len);
            for (state, number) in namesakes.iter().zip(1..) {
                let label = state.0[shared_len..].replace('<', "#lt;").replace('>', "#gt;");
                writeln!(f, "    state \"{label}\" as {short}__{number}")?;
                identifiers.insert(*state, format!("{short}__{number}"));
            }
        }
        Ok(Identifiers(identifiers))
    }

    /// `None` is Mermaid's mark for a start or an end.
    fn of(&self, state: Option<StateName>) -> &str {
        state.and_then(|it| self.0.get(&it)).map_or("[*]", String::as_str)
    }

    fn sorted<'a>(&self, states: impl IntoIterator<Item = &'a StateName>) -> Vec<StateName> {
        let mut states = Vec::from_iter(states.into_iter().copied());
        states.sort_by_key(|it| self.of(Some(*it)));
        states
    }
}

impl Chart {
    /// Adds the states and transitions of `other`, such as those of another exploration.
    pub fn merge(&mut self, other: Chart) {
        let Chart { children, initial, transitions, regions, finals } = other;
        children.into_iter().for_each(|(key, it)| self.children.entry(key).or_default().extend(it));
        initial.into_iter().for_each(|(key, it)| self.initial.entry(key).or_default().extend(it));
        transitions
            .into_iter()
            .for_each(|(key, it)| self.transitions.entry(key).or_default().extend(it));
        self.regions.extend(regions);
        self.finals.extend(finals);
    }

    fn add(&mut self, step: &Step) {
        match step {
            Step::Enter { state, parent, is_region, is_final } => {
                self.children.entry(*parent).or_default().insert(*state);
                self.regions.extend(is_region.then_some(*state));
                // An outermost final state has a transition that stops the machine.
                self.finals.extend((*is_final && parent.is_some()).then_some(*state));
            }
            Step::Initial { of, to } => _ = self.initial.entry(*of).or_default().insert(*to),
            Step::Transition { from, to, on } => {
                // Replace punctuation, which Mermaid could read as its own syntax.
                let event_name = on.replace(|c: char| !c.is_alphanumeric() && c != '_', " ");
                self.transitions.entry((*from, *to)).or_default().insert(event_name);
            }
            Step::Heading(_) | Step::Line(_) | Step::Unhandled { .. } => {}
        }
    }

    /// Writes the states inside `parent` recursively, and then `parent`'s initial transitions.
    fn write_children(
        &self,
        f: &mut Formatter<'_>,
        names: &Identifiers,
        parent: Option<StateName>,
        indent: usize,
    ) -> fmt::Result {
        let children = names.sorted(self.children.get(&parent).into_iter().flatten());
        for (at, &state) in children.iter().enumerate() {
            let name = names.of(Some(state));
            if at > 0 && self.regions.contains(&state) {
                writeln!(f, "{:indent$}--", "")?;
            }
            if self.children.contains_key(&Some(state)) {
                writeln!(f, "{:indent$}state {name} {{", "")?;
                self.write_children(f, names, Some(state), indent + 4)?;
                writeln!(f, "{:indent$}}}", "")?;
            } else if self.finals.contains(&state) {
                writeln!(f, "{:indent$}{name} --> [*]", "")?;
            } else {
                writeln!(f, "{:indent$}{name}", "")?;
            }
        }
        let initial = names.sorted(self.initial.get(&parent).into_iter().flatten());
        initial
            .into_iter()
            .try_for_each(|to| writeln!(f, "{:indent$}[*] --> {}", "", names.of(Some(to))))
    }
}

impl Display for Chart {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "stateDiagram-v2")?;
        // A trace that was cleared may name a state without showing its entry.
        let entered = self.children.values().chain(self.initial.values()).flatten().copied();
        let parents = self.children.keys().flatten().copied();
        let ends = self.transitions.keys().flat_map(|(from, to)| [Some(*from), *to]).flatten();
        let names = Identifiers::declare(entered.chain(parents).chain(ends).collect(), f)?;
        self.write_children(f, &names, None, 4)?;
        let mut transitions = Vec::from_iter(&self.transitions);
        transitions
            .sort_by_key(|((from, to), _)| (names.of(Some(*from)), to.map(|_| names.of(*to))));
        transitions.into_iter().try_for_each(|((from, to), events)| {
            let events: Vec<&str> = events.iter().map(String::as_str).collect();
            writeln!(
                f,
                "    {} --> {}: {}",
                names.of(Some(*from)),
                names.of(*to),
                events.join(", ")
            )
        })
    }
}
