//! Decides which states get an event, and acts on what they return.
//!
//! An event first goes inwards, through each state's `intercept`. It then goes outwards, through each
//! state's `handle`, until one handles it. A parallel state offers it to all of its regions, and
//! gets it itself only if none handled it. As in SCXML, every region answers before any transition
//! begins.

use super::Machine;
use super::machine::{Postponed, StepResult};
use crate::event::EventName;
use crate::trace::Step;
use crate::{CancelToken, Event, Outcome, Panic, Subsystem};

/// An outcome, with the level of the state that returned it.
type Answer<S> = (usize, Outcome<S>);

impl<S: Subsystem> Machine<S> {
    /// Offers `event` to the active states, and then applies the default handling. `trace_prefix`
    /// shows in the trace where the event came from.
    #[inline]
    pub(super) fn deliver(
        &mut self,
        mut event: Event<S::Message>,
        token: Option<&CancelToken>,
        trace_prefix: &str,
    ) -> StepResult {
        self.event_name.set_from(&event);
        self.services.record(|| Step::Heading(format!("{trace_prefix} {}", event.describe())));
        if self.may_need_full_delivery && !self.is_stopped() {
            return self.deliver_in_full(event, token);
        }
        for level in (0..self.active.len()).rev() {
            match self.call(level, |state, cx| state.on_event(event, cx)) {
                Outcome::Handled => return Ok(()),
                Outcome::Parent(passed) | Outcome::Pass(passed) => event = passed,
                outcome => return self.apply_outcome(Some(level), outcome, token),
            }
        }
        self.handle_by_default(event, token)
    }

    #[inline(never)]
    fn deliver_in_full(
        &mut self,
        event: Event<S::Message>,
        token: Option<&CancelToken>,
    ) -> StepResult {
        let mut answers = Vec::new();
        let passed = self.offer(0, event, &mut answers);
        self.may_need_full_delivery = self
            .active
            .iter()
            .any(|it| it.activation.may_intercept || it.activation.copy_for_regions.is_some());
        match passed {
            Some(event) => self.handle_by_default(event, token),
            None => self.apply_answers(answers, token),
        }
    }

    /// Offers `event` to the state at `level` and to those inside it. It returns the event if none
    /// of them handled it.
    fn offer(
        &mut self,
        level: usize,
        mut event: Event<S::Message>,
        answers: &mut Vec<Answer<S>>,
    ) -> Option<Event<S::Message>> {
        let passed_or_answered = |outcome, answers: &mut Vec<Answer<S>>| match outcome {
            Outcome::Parent(event) | Outcome::Pass(event) => Some(event),
            outcome => {
                answers.push((level, outcome));
                None
            }
        };
        if self.active[level].activation.may_intercept {
            event = passed_or_answered(
                self.call(level, |state, cx| state.on_intercept(event, cx)),
                answers,
            )?;
        }
        if let Some(copy) = self.active[level].activation.copy_for_regions {
            let answers_before = answers.len();
            for region in Vec::from_iter(self.children_of(level)) {
                match event.copy(copy) {
                    Some(copied) => drop(self.offer(region, copied, answers)),
                    None => event = self.offer(region, event, answers)?,
                }
            }
            if answers.len() > answers_before {
                return None;
            }
        } else if !self.inside(Some(level)).is_empty() {
            event = self.offer(level + 1, event, answers)?;
        }
        passed_or_answered(self.call(level, |state, cx| state.on_event(event, cx)), answers)
    }

    /// Acts on the outcomes of several regions. A panic overrides the others. The event is postponed
    /// only if every region that answered has postponed it, or else one would get it twice.
    fn apply_answers(
        &mut self,
        mut answers: Vec<Answer<S>>,
        token: Option<&CancelToken>,
    ) -> StepResult {
        let is_panic =
            |(_, it): &Answer<S>| matches!(it, Outcome::Panic(_) | Outcome::ExitAndPanic(_));
        let is_postponed = |(_, it): &Answer<S>| matches!(it, Outcome::Postpone(_));
        if let Some(at) = answers.iter().position(is_panic) {
            answers = vec![answers.swap_remove(at)];
        } else if answers.iter().all(is_postponed) {
            answers.truncate(1);
        } else {
            for (level, _) in answers.extract_if(.., |it| is_postponed(it)) {
                let state = self.name_at(Some(level));
                self.services.record(|| {
                    Step::Line(format!("not postponed for {state}: another region has handled it"))
                });
            }
        }
        answers
            .into_iter()
            .try_for_each(|(level, outcome)| self.apply_outcome(Some(level), outcome, token))
    }

    /// Asks the active states for eventless transitions, and plans them. Returns whether there is one.
    #[inline(never)]
    pub(super) fn take_eventless_transitions(&mut self) -> StepResult<bool> {
        // If a condition panics or its transition fails, it would do so again. So `carry_on` must not
        // ask again. The next event does.

        self.always_has_failed = true;
        let mut answers = Vec::new();
        if !self.is_stopped() {
            self.ask_always(0, &mut answers);
        }
        let has_answer = !answers.is_empty();
        if has_answer {
            self.event_name = EventName::new("always");
            self.services.record(|| Step::Heading("> always".into()));
            self.apply_answers(answers, None)?;
        }
        self.always_has_failed = false;
        self.may_have_always = self.active.iter().any(|it| it.activation.may_have_always);
        Ok(has_answer)
    }

    fn ask_always(&mut self, level: usize, answers: &mut Vec<Answer<S>>) {
        let answers_before = answers.len();
        let mut child = self.inside(Some(level));
        while !child.is_empty() {
            self.ask_always(child.start, answers);
            child.start = self.inside(Some(child.start)).end;
        }
        if answers.len() == answers_before && self.active[level].activation.may_have_always {
            let outcome = self.call(level, |state, cx| state.on_always(cx));
            answers
                .extend(outcome.filter(|it| !matches!(it, Outcome::Handled)).map(|it| (level, it)));
        }
    }

    /// Delivers a timeout or `Done` to the state at `level` only. Its ancestors never get it.
    pub(super) fn deliver_to_one(&mut self, level: usize, event: Event<S::Message>) -> StepResult {
        self.event_name.set_from(&event);
        self.services
            .record(|| Step::Heading(format!("> {event:?} of {}", self.name_at(Some(level)))));
        let is_region = self.parent_of(level).is_some_and(|parent| self.is_parallel(parent));
        match self.call(level, |state, cx| state.on_event(event, cx)) {
            // A region that is done usually just waits for the others.
            Outcome::Parent(Event::Done) if is_region => Ok(()),
            outcome => self.apply_outcome(Some(level), outcome, None),
        }
    }

    fn handle_by_default(
        &mut self,
        event: Event<S::Message>,
        token: Option<&CancelToken>,
    ) -> StepResult {
        let outcome = match event {
            // The panic has been logged and counted already.
            Event::WorkFailed(_) => Outcome::Handled,
            _ if self.is_stopped() => Outcome::Parent(event),
            Event::Stop => Outcome::Stopped,
            Event::FileChanged(path) => self.subsystem.file_changed(&path),
            other => Outcome::Parent(other),
        };
        self.apply_outcome(None, outcome, token)
    }

    /// Acts on an event's final outcome. `handler` is the level of the state that returned it, or
    /// `None` if the event passed all states.
    pub(super) fn apply_outcome(
        &mut self,
        handler: Option<usize>,
        outcome: Outcome<S>,
        token: Option<&CancelToken>,
    ) -> StepResult {
        match outcome {
            Outcome::Handled => {}
            Outcome::Parent(_) | Outcome::Pass(_) => {
                self.unhandled += 1;
                let state = self.path().join("/");
                let event = self.event_name.as_str();
                self.services
                    .record(|| Step::Unhandled { event: event.into(), state: state.clone() });
                tracing::warn!(subsystem = S::NAME, state, event, "no state handled an event");
            }
            Outcome::Goto(target) => self.plan_transition(handler, target)?,
            Outcome::Postpone(event) => self.postpone(handler, event, token)?,
            Outcome::Stopped => self.plan_stop(handler),
            Outcome::Panic(cause) => return Err(cause),
            Outcome::ExitAndPanic(cause) => {
                self.panic_after_exits = Some(self.panic(cause).into());
                self.plan_stop(handler);
            }
        }
        Ok(())
    }

    fn postpone(
        &mut self,
        handler: Option<usize>,
        event: Event<S::Message>,
        token: Option<&CancelToken>,
    ) -> StepResult {
        let state = self.name_at(handler);
        match event {
            Event::Timeout => {
                return Err(format!(
                    "{state} postponed its timeout, which no other state can take"
                ));
            }
            Event::Done => {
                return Err(format!("{state} postponed `Done`, which no other state can take"));
            }
            _ if token.is_some_and(CancelToken::is_cancelled) => return Ok(()),
            _ if self.postponed.len() >= self.postpone_limit => {
                return Err(format!("{state} postponed more than {} events", S::MAX_POSTPONED));
            }
            _ => {}
        }
        self.services.record(|| Step::Line(format!("postponed by {state}")));
        self.postponed.push_back(Postponed { event, token: token.cloned() });
        Ok(())
    }

    #[cold]
    pub(super) fn panic(&self, cause: String) -> Panic {
        Panic::new(S::NAME, self.path(), self.event_name.as_str(), cause)
    }
}
