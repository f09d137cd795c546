//! Tests of the topics states against a mock log. Each scenario returns a trace of the inputs and
//! of what the states did, which is compared with a snapshot.

use std::sync::Arc;
use std::time::Duration;

use nightdesk_actors::Reply;
use nightdesk_states::{Event, Rig, Trace};
use parking_lot::Mutex;

use super::proposals::PendingProposals;
use super::{MockTopicsIo, ProposalId, QueuedEvent, TopicAge, TopicsMessage, TopicsSubsystem};
use crate::catalog::{ApplyResult, Change, Changed, EventResult, Origin, Stamp};
use crate::consensus::{ProposalError, Role};
use crate::model::{LogIndex, NodeId, Offset, Timestamp, TopicId};
use crate::storage::LogFill;

crate::scenarios::scenarios!(
    a_batch_gathers_what_came_while_the_last_was_in_flight,
    a_batch_does_not_wait_for_one_that_is_far_away,
    events_are_held_for_a_leader_and_proposed_again_to_the_next,
    a_sender_is_told_in_time_whether_its_event_may_be_stored,
    a_follower_forwards_and_tries_again_until_a_leader_takes_it,
    a_stop_waits_for_answers_and_takes_nothing_new,
    the_leader_seals_a_full_chunk_and_trims_an_old_topic,
);

const SECOND: Duration = Duration::from_secs(1);

struct Fixture {
    rig: Rig<TopicsSubsystem>,
    /// What the mock log returns from `fill` and `topic_ages`.
    log_state: Arc<Mutex<(LogFill, Vec<TopicAge>)>>,
    /// One receiver for each published event, in order.
    senders: Vec<nightdesk_actors::Answer<Result<EventResult, ProposalError>>>,
}

impl Fixture {
    fn new() -> Self {
        let mut log = MockTopicsIo::new();
        let trace = Trace::new();
        let log_state = Arc::<Mutex<(LogFill, Vec<TopicAge>)>>::default();
        let [propose_trace, seal_trace, trim_trace] = std::array::from_fn(|_| trace.clone());
        let [fill, ages] = [log_state.clone(), log_state.clone()];
        log.expect_propose().returning(move |id, kind, data| {
            let (stamp, rest) = Stamp::read(&data).unwrap();
            propose_trace.note(format!(
                "propose {id:?} {kind:?} {}, settled {}",
                rest.escape_ascii(),
                stamp.settled
            ));
        });
        log.expect_seal().returning(move || seal_trace.note("seal"));
        log.expect_trim().returning(move |topics, _| {
            trim_trace.note(format!("trim {:?}", Vec::from_iter(topics.iter().map(|it| it.topic))))
        });
        log.expect_fill().returning(move || fill.lock().0);
        log.expect_topic_ages().returning(move || ages.lock().1.clone());
        let proposals = PendingProposals::new(Origin { node: NodeId(1), boot: 1 });
        Fixture {
            rig: Rig::with_trace(
                TopicsSubsystem { log: Box::new(log), proposals, chunk_bytes: 1000 },
                trace,
            ),
            log_state,
            senders: Vec::new(),
        }
    }

    fn role(&mut self, role: Role) -> &mut Self {
        self.rig.send(TopicsMessage::Role(role));
        self
    }

    fn lead(&mut self, term: u64) -> &mut Self {
        self.role(Role::Leading { term })
    }

    fn publish(&mut self, record: &str) -> &mut Self {
        let (reply, answer) = Reply::channel();
        self.senders.push(answer);
        self.rig.send(TopicsMessage::Publish(QueuedEvent {
            record: record.into(),
            received_at: self.rig.now(),
            reply: Some(reply),
            permit: None,
        }));
        self.note_answers()
    }

    /// Delivers a proposal's result. `Ok` holds the offsets that the batch's events get.
    fn answer(
        &mut self,
        sequence: u64,
        attempt: u32,
        result: Result<std::ops::Range<u64>, ProposalError>,
    ) -> &mut Self {
        let result = result.map(|offsets| {
            ApplyResult::Events(offsets.map(Offset).map(EventResult::Stored).collect())
        });
        self.rig.send(TopicsMessage::Answered(ProposalId { sequence, attempt }, result));
        self.note_answers()
    }

    fn advance(&mut self, by: Duration) -> &mut Self {
        self.rig.advance(by);
        self.note_answers()
    }

    /// Adds to the trace each result that a sender has received since the last call.
    fn note_answers(&mut self) -> &mut Self {
        for (sender, answer) in self.senders.iter_mut().enumerate() {
            answer.try_take().inspect(|answer| {
                self.rig.trace().note(format!("sender {sender} hears {answer:?}"))
            });
        }
        self
    }
}

fn a_batch_gathers_what_came_while_the_last_was_in_flight() -> Trace {
    Fixture::new()
        .lead(1)
        .publish("a")
        .publish("b")
        .publish("c")
        .answer(0, 1, Ok(0..1))
        .answer(1, 1, Ok(1..3))
        .rig
        .trace()
}

fn a_batch_does_not_wait_for_one_that_is_far_away() -> Trace {
    Fixture::new().lead(1).publish("a").publish("b").advance(Duration::from_millis(4)).rig.trace()
}

fn events_are_held_for_a_leader_and_proposed_again_to_the_next() -> Trace {
    let mut fixture = Fixture::new();
    fixture.publish("a").lead(1).role(Role::Leaderless).publish("b").lead(2);
    fixture
        .answer(0, 1, Err(ProposalError::Unknown))
        .answer(0, 2, Ok(0..1))
        .answer(1, 1, Ok(1..2))
        .rig
        .trace()
}

fn a_sender_is_told_in_time_whether_its_event_may_be_stored() -> Trace {
    let mut fixture = Fixture::new();
    fixture.lead(1).publish("proposed").publish("refused").advance(Duration::from_millis(4));
    fixture.answer(1, 1, Err(ProposalError::NotTaken)).role(Role::Leaderless).publish("held");
    // Leave out the sweeps before the first timeout, which do nothing.
    fixture.advance(Duration::from_millis(7900)).rig.trace().clear();
    fixture.advance(Duration::from_millis(300)).advance(Duration::from_millis(1400)).rig.trace()
}

fn a_stop_waits_for_answers_and_takes_nothing_new() -> Trace {
    let mut fixture = Fixture::new();
    let (reply, mut changed) = Reply::channel();
    fixture.lead(1).rig.send(TopicsMessage::Change(
        super::EncodedChange(
            Change::DeleteTopic { name: "t".parse().unwrap(), expect: Default::default() }
                .encode(&[]),
        ),
        reply,
    ));
    fixture.rig.dispatch(Event::Stop);
    fixture.publish("late").rig.send(TopicsMessage::Answered(
        ProposalId { sequence: 0, attempt: 1 },
        Ok(ApplyResult::Change(Ok(Changed::Removed))),
    ));
    assert_eq!(changed.try_take(), Some(Ok(Ok(Changed::Removed))));
    fixture.rig.trace()
}

fn the_leader_seals_a_full_chunk_and_trims_an_old_topic() -> Trace {
    let age = |topic, seconds| TopicAge {
        topic: TopicId(topic),
        revision: LogIndex(0),
        oldest: Timestamp(0),
        retention: SECOND * seconds,
    };
    let mut fixture = Fixture::new();
    *fixture.log_state.lock() =
        (LogFill { bytes: 1000, ..LogFill::default() }, vec![age(1, 1), age(2, 60)]);
    fixture.lead(1).publish("a").answer(0, 1, Ok(0..1)).advance(SECOND * 3);
    *fixture.log_state.lock() = Default::default();
    fixture
        .rig
        .send(TopicsMessage::SealFinished)
        .send(TopicsMessage::TrimFinished)
        .advance(SECOND)
        .trace()
}

#[test]
fn a_chunk_is_sealed_by_count_by_age_and_to_free_disk_space() {
    let hour_old = LogFill { first_event_time: Some(Timestamp(0)), ..LogFill::default() };
    let counts = [
        LogFill { events: 65_536, ..LogFill::default() },
        LogFill { entries: 32_768, ..LogFill::default() },
    ];
    for (fill, seconds) in [
        (hour_old, 3600),
        (counts[0], 1),
        (counts[1], 1),
        (LogFill { seal_would_free_space: true, ..LogFill::default() }, 1),
    ] {
        let mut fixture = Fixture::new();
        fixture.log_state.lock().0 = fill;
        assert!(
            !fixture
                .lead(1)
                .advance(SECOND * (seconds - 1))
                .rig
                .trace()
                .to_string()
                .contains("· seal")
        );
        assert!(fixture.advance(SECOND).rig.trace().to_string().contains("· seal"), "{fill:?}");
    }
}

#[test]
fn memory_budget_is_not_released_while_a_stuck_log_holds_the_bytes() {
    let mut log = MockTopicsIo::new();
    let stuck = Arc::<Mutex<Vec<_>>>::default();
    let queue = stuck.clone();
    let budget = Arc::new(tokio::sync::Semaphore::new(1));
    log.expect_propose().returning(move |_, _, data| queue.lock().push(data));
    let mut proposals = PendingProposals::new(Origin { node: NodeId(1), boot: 1 });
    let permit = budget.clone().try_acquire_owned().ok();
    proposals.add_event(QueuedEvent {
        record: vec![0],
        received_at: Duration::ZERO,
        reply: None,
        permit,
    });
    proposals.propose_ready(&log, true);
    proposals.expire(SECOND * 10);
    assert_eq!((proposals.is_empty(), budget.available_permits()), (true, 0));
    stuck.lock().clear();
    assert_eq!(budget.available_permits(), 1);
}

fn a_follower_forwards_and_tries_again_until_a_leader_takes_it() -> Trace {
    let mut fixture = Fixture::new();
    fixture.log_state.lock().0.seal_would_free_space = true;
    fixture.role(Role::Following { leader: NodeId(2), term: 1 }).publish("a").answer(
        0,
        1,
        Err(ProposalError::Unknown),
    );
    fixture
        .advance(Duration::from_millis(20))
        .role(Role::Following { leader: NodeId(3), term: 2 })
        .answer(0, 3, Ok(0..1))
        .rig
        .trace()
}
