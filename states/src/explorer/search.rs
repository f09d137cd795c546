//! The breadth-first search through a machine's configurations. Because it is breadth first, the
//! first run that shows a problem is a shortest one.

use std::collections::HashMap;

use super::{Exploration, Explorer, Finding, Problem, Replies};
use crate::trace::Step;
use crate::{Event, Panic, Rig, Subsystem, Trace};

/// One input, named so that a replay can make it again.
#[derive(Clone, Copy)]
enum Input {
    /// The event at this index, among all that the explorer's sources give.
    Event(usize),
    Reply {
        at: usize,
        choice: usize,
    },
    NextDeadline,
    Wait(usize),
    Stop,
}

/// A configuration that has been reached.
struct Visit {
    /// The visit before it on a shortest run, and the input that leads from there.
    from: Option<(usize, Input)>,
    /// Every visit that has an input which leads here.
    sources: Vec<usize>,
    /// The machine has stopped or shown another problem here, or the search has not gone on from here.
    /// Such a visit is no evidence that the machine cannot stop.
    may_stop: bool,
    is_stopping: bool,
    path: Vec<&'static str>,
}

/// A machine in the middle of a run.
struct Run<S: Subsystem> {
    rig: Rig<S>,
    replies: Replies<S::Message>,
    is_stopping: bool,
}

struct Search<'a, S: Subsystem> {
    explorer: &'a Explorer<S>,
    visits: Vec<Visit>,
    by_configuration: HashMap<String, usize>,
    report: Exploration,
}

impl<S: Subsystem> Explorer<S> {
    /// Explores the machine.
    pub fn run(&self) -> Exploration {
        let report = Exploration { is_complete: true, ..Exploration::default() };
        let mut search =
            Search { explorer: self, visits: Vec::new(), by_configuration: HashMap::new(), report };
        search.visit(None);
        let mut next = 0;
        while next < search.visits.len() {
            search.expand(next);
            next += 1;
        }
        search.find_states_that_cannot_stop();
        search.report.findings.sort_by_key(|it| it.inputs);
        Exploration { configurations: search.visits.len(), ..search.report }
    }

    fn events_for(&self, run: &mut Run<S>) -> impl Iterator<Item = Event<S::Message>> {
        let machine = &*run.rig.machine();
        self.inputs.iter().flat_map(move |source| source(machine))
    }

    fn inputs_for(&self, run: &mut Run<S>) -> Vec<Input> {
        let mut inputs = Vec::from_iter((0..self.events_for(run).count()).map(Input::Event));
        for (at, reply) in run.replies.pending().iter().enumerate() {
            inputs.extend((0..reply.choices.len()).map(|choice| Input::Reply { at, choice }));
        }
        inputs.extend(run.rig.machine().next_deadline().map(|_| Input::NextDeadline));
        inputs.extend((0..self.waits.len()).map(Input::Wait));
        inputs.extend((!run.is_stopping).then_some(Input::Stop));
        inputs
    }

    /// Builds a new machine, and gives it `inputs`.
    fn replay(&self, inputs: &[Input], trace: &Trace) -> Result<Run<S>, Panic> {
        let replies = Replies::new();
        let rig = Rig::try_with_trace((self.build)(&replies), trace.clone())?;
        let mut run = Run { rig, replies, is_stopping: false };
        for input in inputs {
            self.apply(&mut run, *input)?;
        }
        Ok(run)
    }

    fn apply(&self, run: &mut Run<S>, input: Input) -> Result<(), Panic> {
        const DIVERGED: &str = "a replay took another course, so the machine is not deterministic";
        match input {
            Input::Event(at) => {
                let event = self.events_for(run).nth(at).expect(DIVERGED);
                run.rig.try_dispatch(event)
            }
            Input::Reply { at, choice } => {
                assert!(at < run.replies.pending().len(), "{DIVERGED}");
                let reply = run.replies.pending().remove(at);
                let message = reply.choices.into_iter().nth(choice).expect(DIVERGED);
                run.rig.try_send_unless(&reply.token.unwrap_or_default(), message).map(drop)
            }
            Input::NextDeadline => run.rig.fire_next(),
            Input::Wait(at) => run.rig.try_advance(self.waits[at]).map(drop),
            Input::Stop => {
                run.is_stopping = true;
                run.rig.try_dispatch(Event::Stop)
            }
        }
    }

    fn configuration(&self, run: &mut Run<S>) -> String {
        let machine = &*run.rig.machine();
        let mut parts = vec![
            machine.describe_configuration(),
            run.replies.describe(),
            run.is_stopping.to_string(),
        ];
        parts.extend(self.extra_data.iter().map(|data| data(machine)));
        parts.join("\0")
    }
}

impl<S: Subsystem> Search<'_, S> {
    /// The inputs of the run that ends with `last`.
    fn inputs_to(&self, last: Option<(usize, Input)>) -> Vec<Input> {
        let backwards = std::iter::successors(last, |(visit, _)| self.visits[*visit].from);
        let mut inputs = Vec::from_iter(backwards.map(|(_, input)| input));
        inputs.reverse();
        inputs
    }

    /// Tries every input in one configuration, unless a bound forbids that.
    fn expand(&mut self, visit: usize) {
        if self.visits[visit].may_stop {
            return;
        }
        let inputs = self.inputs_to(self.visits[visit].from);
        if inputs.len() >= self.explorer.max_depth
            || self.visits.len() >= self.explorer.max_configurations
        {
            self.report.is_complete = false;
            self.visits[visit].may_stop = true;
        } else if let Ok(mut run) = self.explorer.replay(&inputs, &Trace::new()) {
            for input in self.explorer.inputs_for(&mut run) {
                self.visit(Some((visit, input)));
            }
        }
    }

    /// Makes the run that ends with `last`, checks it, and records the configuration that it reaches.
    fn visit(&mut self, last: Option<(usize, Input)>) {
        let inputs = self.inputs_to(last);
        let trace = Trace::new();
        let result = self.explorer.replay(&inputs, &trace);
        self.report.chart.extend([trace.clone()]);
        for step in trace.steps().iter() {
            // What was still postponed when the machine stopped has no state to blame.
            if let Step::Unhandled { event, state } = step
                && !state.is_empty()
            {
                self.report.unhandled.entry(event.clone()).or_default().insert(state.clone());
            }
        }
        let source = last.map(|(visit, _)| visit);
        let mut run = match result {
            Ok(run) => run,
            Err(panic) => {
                return self.report_problem(Problem::Panic(panic), inputs.len(), trace, source);
            }
        };
        let machine = &*run.rig.machine();
        if let Some((name, _)) = self.explorer.invariants.iter().find(|(_, holds)| !holds(machine))
        {
            return self.report_problem(
                Problem::BrokenInvariant(name),
                inputs.len(),
                trace,
                source,
            );
        }
        let may_stop = machine.is_stopped();
        let path = machine.path();
        let configuration = self.explorer.configuration(&mut run);
        let visit = *self.by_configuration.entry(configuration).or_insert(self.visits.len());
        if visit == self.visits.len() {
            self.visits.push(Visit {
                from: last,
                sources: Vec::new(),
                may_stop,
                is_stopping: run.is_stopping,
                path,
            });
        }
        self.visits[visit].sources.extend(source);
    }

    /// Records `problem`, unless a run that is no longer has shown it already.
    fn report_problem(
        &mut self,
        problem: Problem,
        inputs: usize,
        trace: Trace,
        source: Option<usize>,
    ) {
        // The run ends here, so it says nothing about stopping.
        source.into_iter().for_each(|visit| self.visits[visit].may_stop = true);
        if self.report.findings.iter().all(|it| it.problem != problem) {
            self.report.findings.push(Finding { problem, inputs, trace });
        }
    }

    fn find_states_that_cannot_stop(&mut self) {
        let mut open =
            Vec::from_iter((0..self.visits.len()).filter(|it| self.visits[*it].may_stop));
        while let Some(visit) = open.pop() {
            for source in std::mem::take(&mut self.visits[visit].sources) {
                if !std::mem::replace(&mut self.visits[source].may_stop, true) {
                    open.push(source);
                }
            }
        }
        for visit in 0..self.visits.len() {
            let Visit { from, may_stop: false, is_stopping: true, ref path, .. } =
                self.visits[visit]
            else {
                continue;
            };
            // Only the first such visit of a run is a cause. The later ones follow from it.
            let follows = from
                .is_some_and(|(it, _)| self.visits[it].is_stopping && !self.visits[it].may_stop);
            let problem = Problem::CannotStop(path.clone());
            if !follows && self.report.findings.iter().all(|it| it.problem != problem) {
                let inputs = self.inputs_to(from);
                let trace = Trace::new();
                let _ = self.explorer.replay(&inputs, &trace);
                self.report_problem(problem, inputs.len(), trace, None);
            }
        }
    }
}
