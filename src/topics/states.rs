//! The states of the topics subsystem. They decide when queued events are proposed to the Raft log
//! as a batch, and when a waiting sender times out. On the leader they also decide when to *seal*
//! (close the log's open chunk) and when to *trim* (drop events whose retention has ended).
//!
//! `Running` is the parent of `AwaitingLeader` and `Accepting`, and `Accepting` is the parent of
//! `Forwarding` and `Leading`.

use std::time::Duration;

use nightdesk_states::statechart::*;

use super::subsystem::UpdateCause;
use super::{TopicAge, TopicsMessage, TopicsSubsystem};
use crate::consensus::{ProposalError, Role};
use crate::model::{Timestamp, limits};

/// The timer that ends a partial batch's wait for the previous batch.
const LINGER: &str = "linger";
/// The timer for proposing again after a failure.
const RETRY: &str = "retry";
/// The timer for failing the proposals that have waited too long.
const SWEEP: &str = "sweep";

type Cx<'a, 'b> = &'a mut Context<'b, TopicsSubsystem>;

impl Subsystem for TopicsSubsystem {
    const NAME: &'static str = "topics";
    type Message = TopicsMessage;

    fn initial(&mut self) -> Target<Self> {
        AwaitingLeader.into()
    }
}

/// The root state, which queues events and changes whether or not there is a leader.
#[derive(Debug, Default)]
pub(super) struct Running {
    /// The subsystem has been told to stop. It refuses new work, and stops once nothing is pending.
    draining: bool,
    clock_jumps: super::clock_jumps::ClockJumps,
    /// When the subsystem started, on the monotonic clock.
    started: Duration,
}

impl State<TopicsSubsystem> for Running {
    type Parent = Top;

    fn enter(&mut self, cx: Cx) {
        self.started = cx.now();
        self.clock_jumps.observe(cx.now(), cx.wall().into());
    }

    /// Updates the pending proposals, and then lets the inner states decide what to propose.
    fn intercept(&mut self, event: Event<TopicsMessage>, cx: Cx) -> Outcome<TopicsSubsystem> {
        let now = cx.now();
        let proposals = &mut cx.subsystem.proposals;
        let mut cause = UpdateCause::Other;
        match event {
            Message(TopicsMessage::Publish(queued)) if !self.draining => {
                let joins_batch = proposals.has_waiting();
                proposals.add_event(queued);
                // The timers that the batch's first event started cover this one too.
                if joins_batch && !proposals.has_full_batch() {
                    return Handled;
                }
            }
            Message(TopicsMessage::Change(change, reply)) if !self.draining => {
                proposals.add_change(&change.0, reply, now)
            }
            Message(TopicsMessage::Publish(late)) => {
                late.reply.into_iter().for_each(|it| it.send(Err(ProposalError::NotTaken)))
            }
            Message(TopicsMessage::Change(.., reply)) => reply.send(Err(ProposalError::NotTaken)),
            Message(TopicsMessage::Answered(id, result)) => {
                cause = if result.is_ok() { UpdateCause::Applied } else { UpdateCause::Failed };
                proposals.handle_result(id, result);
            }
            Timer(SWEEP) => proposals.expire(now),
            Stop => self.draining = true,
            other => return Pass(other),
        }
        if self.draining && proposals.is_empty() {
            return Stopped;
        }
        if !proposals.is_empty() && !cx.timer_is_running(SWEEP) {
            cx.start_timer(SWEEP, limits::PROPOSAL_EXPIRY_INTERVAL);
        }
        Pass(Message(TopicsMessage::ProposalsUpdated(cause)))
    }

    fn handle(&mut self, event: Event<TopicsMessage>, cx: Cx) -> Outcome<TopicsSubsystem> {
        match event {
            Message(TopicsMessage::Role(role)) => {
                cx.subsystem.proposals.abandon_attempts_in_flight();
                match role {
                    Role::Leading { .. } => goto(Leading::default()),
                    Role::Following { .. } => goto(Forwarding),
                    Role::Leaderless => goto(AwaitingLeader),
                }
            }
            // These matter only while there is a leader, or only on the leader.
            Message(_) | Timer(LINGER | RETRY) => Handled,
            other => Parent(other),
        }
    }
}

/// There is no leader. Events are queued and not refused, because some senders never retry.
#[derive(Debug)]
pub(super) struct AwaitingLeader;

impl State<TopicsSubsystem> for AwaitingLeader {
    type Parent = Running;
}

/// There is a leader, so queued events and changes are proposed.
#[derive(Debug, Default)]
pub(super) struct Accepting;

impl Accepting {
    /// Proposes everything that is pending to a new leader, without waiting for batches to fill.
    fn propose_all_pending(cx: Cx) {
        let TopicsSubsystem { log, proposals, .. } = &mut *cx.subsystem;
        proposals.retry(&**log);
        proposals.propose_ready(&**log, true);
    }
}

impl State<TopicsSubsystem> for Accepting {
    type Parent = Running;

    fn handle(&mut self, event: Event<TopicsMessage>, cx: Cx) -> Outcome<TopicsSubsystem> {
        match event {
            Message(TopicsMessage::ProposalsUpdated(UpdateCause::Failed))
                if !cx.timer_is_running(RETRY) =>
            {
                cx.start_timer(RETRY, limits::PROPOSAL_RETRY_DELAY)
            }
            Message(TopicsMessage::ProposalsUpdated(_)) | Timer(LINGER | RETRY) => {}
            other => return Parent(other),
        }
        let TopicsSubsystem { log, proposals, .. } = &mut *cx.subsystem;
        if let Timer(RETRY) = event {
            proposals.retry(&**log);
        }
        proposals.propose_ready(&**log, matches!(event, Timer(LINGER)));
        if !proposals.has_waiting() {
            cx.cancel_timer(LINGER);
        } else if !cx.timer_is_running(LINGER) {
            cx.start_timer(LINGER, limits::BATCH_LINGER);
        }
        Handled
    }
}

/// Another node leads, so proposals are forwarded to it.
#[derive(Debug)]
pub(super) struct Forwarding;

impl State<TopicsSubsystem> for Forwarding {
    type Parent = Accepting;

    fn enter(&mut self, cx: Cx) {
        Accepting::propose_all_pending(cx);
    }
}

/// This node leads, so it also seals chunks and trims topics.
#[derive(Debug, Default)]
pub(super) struct Leading {
    /// A seal is in progress. Only one may be at a time.
    sealing: bool,
    /// A trim is in progress. Only one may be at a time.
    trimming: bool,
}

impl Leading {
    /// Seals the open chunk if it has reached a limit, or if that would free expired events' space.
    fn seal_if_full(&mut self, cx: Cx) {
        let fill = cx.subsystem.log.fill();
        let now = Timestamp::from(cx.wall());
        let full = fill.bytes >= cx.subsystem.chunk_bytes
            || fill.events >= limits::CHUNK_EVENTS
            || fill.entries >= limits::CHUNK_ENTRIES
            || fill.first_event_time.is_some_and(|oldest| now.since(oldest) >= limits::CHUNK_AGE);
        if (full || fill.seal_would_free_space) && !std::mem::replace(&mut self.sealing, true) {
            cx.subsystem.log.seal();
        }
    }

    /// Trims the topics whose oldest event has outlived their retention.
    fn trim_if_old(&mut self, cx: Cx) {
        let mut topics = cx.subsystem.log.topic_ages();
        let now = Timestamp::from(cx.wall());
        let monotonic_now = cx.now();
        let Running { clock_jumps, started, .. } = cx.ancestors.get::<Running>();
        // Expire nothing just after a start, because the machine's clock may still be wrong.
        topics.retain(|age| {
            monotonic_now - *started >= limits::EXPIRY_DELAY_AFTER_START.min(age.retention / 10)
        });
        clock_jumps.observe(monotonic_now, now);
        topics.iter_mut().for_each(|age| {
            age.retention = clock_jumps.extended_retention(age.retention, monotonic_now)
        });
        // Let events outlast their retention slightly, so that one trim entry drops many of them.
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
        Accepting::propose_all_pending(cx);
        cx.timeout(limits::RETENTION_CHECK_INTERVAL);
    }

    fn handle(&mut self, event: Event<TopicsMessage>, cx: Cx) -> Outcome<TopicsSubsystem> {
        match event {
            Message(TopicsMessage::SealFinished) => self.sealing = false,
            Message(TopicsMessage::TrimFinished) => self.trimming = false,
            Timeout => {
                self.trim_if_old(cx);
                self.seal_if_full(cx);
                cx.timeout(limits::RETENTION_CHECK_INTERVAL);
            }
            Message(TopicsMessage::LogGrew) => self.seal_if_full(cx),
            Message(TopicsMessage::ProposalsUpdated(
                UpdateCause::Applied | UpdateCause::Failed,
            )) => {
                self.seal_if_full(cx);
                return Parent(event);
            }
            other => return Parent(other),
        }
        Handled
    }
}
