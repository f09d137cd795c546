//! When a batch leaves, how long a sender waits, and when the log is sealed and trimmed.

use std::time::Duration;

use nightdesk_states::prelude::*;

use super::{TopicAge, TopicsMessage, TopicsSubsystem};
use crate::consensus::{ProposalError, Role};
use crate::model::{Timestamp, limits};

const LINGER: &str = "linger";
const RETRY: &str = "retry";
const SWEEP: &str = "sweep";

type Cx<'a, 'b> = &'a mut Context<'b, TopicsSubsystem>;

impl Subsystem for TopicsSubsystem {
    const NAME: &'static str = "topics";
    type Message = TopicsMessage;

    fn initial(&mut self) -> Target<Self> {
        AwaitingLeader.into()
    }
}

/// Keeps the outbox, with or without a leader. Once told to stop, it goes on until that is empty.
#[derive(Debug, Default)]
pub(super) struct Running {
    draining: bool,
    leaps: super::clock_jumps::ClockJumps,
    started: Duration,
}

impl Running {
    fn keep(
        &mut self,
        event: Event<TopicsMessage>,
        topics: &mut TopicsSubsystem,
        now: Duration,
    ) -> Outcome<TopicsSubsystem> {
        let outbox = &mut topics.outbox;
        match event {
            Message(TopicsMessage::Publish(publication)) if !self.draining => {
                outbox.add_event(publication)
            }
            Message(TopicsMessage::Change(change, audit, reply)) if !self.draining => {
                outbox.add_change(&change, &audit.0, reply, now)
            }
            Message(TopicsMessage::Publish(late)) => {
                late.reply.into_iter().for_each(|it| it.send(Err(ProposalError::NotTaken)))
            }
            Message(TopicsMessage::Change(.., reply)) => reply.send(Err(ProposalError::NotTaken)),
            Message(TopicsMessage::Answered(ticket, result)) => outbox.answered(ticket, result),
            Message(TopicsMessage::Role(role)) => {
                outbox.recall();
                return match role {
                    Role::Leading { .. } => goto(Leading::default()),
                    Role::Following { .. } => goto(Forwarding),
                    Role::Leaderless => goto(AwaitingLeader),
                };
            }
            Timer(SWEEP) => outbox.expire(now),
            Stop => self.draining = true,
            Message(TopicsMessage::Grown | TopicsMessage::Sealed | TopicsMessage::Trimmed)
            | Timer(LINGER | RETRY) => {}
            other => return Parent(other),
        }
        if self.draining && outbox.is_empty() { Stopped } else { Handled }
    }
}

impl State<TopicsSubsystem> for Running {
    type Parent = Top;

    fn enter(&mut self, cx: Cx) {
        self.started = cx.now();
        self.leaps.look(cx.now(), cx.wall().into());
    }
}

/// Has [`Running`] deal with an event, so that a child can go on from there.
fn keep(event: Event<TopicsMessage>, cx: Cx) -> Outcome<TopicsSubsystem> {
    let now = cx.now();
    let outcome = cx.ancestors.get::<Running>().keep(event, cx.subsystem, now);
    if !cx.subsystem.outbox.is_empty() && !cx.timer_is_running(SWEEP) {
        cx.start_timer(SWEEP, limits::PROPOSAL_EXPIRY_INTERVAL);
    }
    outcome
}

/// Senders are held rather than refused, since some never try twice.
#[derive(Debug)]
pub(super) struct AwaitingLeader;

impl State<TopicsSubsystem> for AwaitingLeader {
    type Parent = Running;

    fn handle(&mut self, event: Event<TopicsMessage>, cx: Cx) -> Outcome<TopicsSubsystem> {
        keep(event, cx)
    }
}

#[derive(Debug, Default)]
pub(super) struct Accepting;

impl Accepting {
    /// Everything that has waited goes to a new leader at once.
    fn begin(cx: Cx) {
        let TopicsSubsystem { log, outbox, .. } = &mut *cx.subsystem;
        outbox.retry(&**log);
        outbox.send(&**log, true);
    }
}

impl State<TopicsSubsystem> for Accepting {
    type Parent = Running;

    fn handle(&mut self, event: Event<TopicsMessage>, cx: Cx) -> Outcome<TopicsSubsystem> {
        let (lingered, retry) = (matches!(event, Timer(LINGER)), matches!(event, Timer(RETRY)));
        if matches!(event, Message(TopicsMessage::Answered(_, Err(_))))
            && !cx.timer_is_running(RETRY)
        {
            cx.start_timer(RETRY, limits::PROPOSAL_RETRY_DELAY);
        }
        let outcome = keep(event, cx);
        if !matches!(outcome, Handled) {
            return outcome;
        }
        let TopicsSubsystem { log, outbox, .. } = &mut *cx.subsystem;
        if retry {
            outbox.retry(&**log);
        }
        outbox.send(&**log, lingered);
        if !outbox.has_waiting() {
            cx.cancel_timer(LINGER);
        } else if !cx.timer_is_running(LINGER) {
            cx.start_timer(LINGER, limits::BATCH_LINGER);
        }
        Handled
    }
}

#[derive(Debug)]
pub(super) struct Forwarding;

impl State<TopicsSubsystem> for Forwarding {
    type Parent = Accepting;

    fn enter(&mut self, cx: Cx) {
        Accepting::begin(cx);
    }
}

#[derive(Debug, Default)]
pub(super) struct Leading {
    sealing: bool,
    trimming: bool,
}

impl Leading {
    fn seal_if_full(&mut self, cx: Cx) {
        let (fill, now) = (cx.subsystem.log.fill(), Timestamp::from(cx.wall()));
        let full = fill.bytes >= cx.subsystem.chunk_bytes
            || fill.events >= limits::CHUNK_EVENTS
            || fill.entries >= limits::CHUNK_ENTRIES
            || fill.oldest.is_some_and(|oldest| now.since(oldest) >= limits::CHUNK_AGE);
        if (full || fill.spent) && !std::mem::replace(&mut self.sealing, true) {
            cx.subsystem.log.seal();
        }
    }

    fn trim_if_old(&mut self, cx: Cx) {
        let (mut topics, now) = (cx.subsystem.log.ages(), Timestamp::from(cx.wall()));
        let (steady, Running { leaps, started, .. }) = (cx.now(), cx.ancestors.get::<Running>());
        // A machine may start with any time on its clock, and be set right a little later.
        topics.retain(|age| {
            steady - *started >= limits::EXPIRY_DELAY_AFTER_START.min(age.retention / 10)
        });
        leaps.look(steady, now);
        topics.iter_mut().for_each(|age| age.retention = leaps.stretch(age.retention, steady));
        let slack = |age: &TopicAge| limits::TRIM_SLACK.min(age.retention / 100);
        topics.retain(|age| now.since(age.oldest) > age.retention + slack(age));
        if !topics.is_empty() && !std::mem::replace(&mut self.trimming, true) {
            cx.subsystem.log.trim(topics, now);
        }
    }
}

impl State<TopicsSubsystem> for Leading {
    type Parent = Accepting;

    fn enter(&mut self, cx: Cx) {
        Accepting::begin(cx);
        cx.timeout(limits::RETENTION_CHECK_INTERVAL);
    }

    fn handle(&mut self, event: Event<TopicsMessage>, cx: Cx) -> Outcome<TopicsSubsystem> {
        match event {
            Message(TopicsMessage::Sealed) => self.sealing = false,
            Message(TopicsMessage::Trimmed) => self.trimming = false,
            Timeout => {
                self.trim_if_old(cx);
                self.seal_if_full(cx);
                cx.timeout(limits::RETENTION_CHECK_INTERVAL);
            }
            Message(TopicsMessage::Grown) => self.seal_if_full(cx),
            Message(TopicsMessage::Answered(..)) => {
                self.seal_if_full(cx);
                return Parent(event);
            }
            other => return Parent(other),
        }
        Handled
    }
}
