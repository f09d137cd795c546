//! The states against a mocked register and store, and one suite for both registers.

use std::sync::Arc;
use std::time::Duration;

use nightdesk_states::{Event, Rig, Trace};
use parking_lot::Mutex;

use super::consumer::MockFleetConsumer;
use super::register::{BoardStep, Register, StepResult};
use super::subsystem::{CustomFleet, CustomFleetMessage, MockCustomFleetIo};
use crate::error::{Error, ErrorKind};
use crate::redis_server::RedisServer;
use crate::redis_server::process::Redis;

crate::scenarios::scenarios!(
    changes_during_a_report_become_one_more_report,
    a_node_that_lacks_the_tip_or_is_unhealthy_has_no_lease,
    an_unreachable_register_is_tried_again_by_the_timer_only,
    a_stop_withdraws_only_after_the_report_is_answered,
);

type Letters = Vec<char>;
type Input = CustomFleetMessage<char>;

/// A node whose store has the positions in the returned value, with a lease of 2 s.
fn started() -> (Rig<CustomFleet<Letters>>, Arc<Mutex<Option<Letters>>>) {
    let trace = Trace::new();
    let views = Arc::new(Mutex::new(Some(vec!['a'])));
    let mut io = MockCustomFleetIo::<Letters>::new();
    let mut store = MockFleetConsumer::<Letters>::new();
    let [asks, tips, retains] = std::array::from_fn(|_| trace.clone());
    let [reported, held] = std::array::from_fn(|_| views.clone());
    io.expect_ask().returning(move |step| asks.note(format!("{step:?}")));
    io.expect_publish().return_const(());
    store.expect_views().returning(move || reported.lock().clone());
    store.expect_holds().returning(move |tip| held.lock().iter().any(|it| it.contains(tip)));
    store.expect_tip_changed().returning(move |tip| tips.note(format!("the tip is {tip}")));
    store
        .expect_retain()
        .returning(move |report, tip| retains.note(format!("retain {report:?} and {tip:?}")));
    let lease = Duration::from_secs(2);
    let fleet = CustomFleet {
        io: Box::new(io),
        store: Box::new(store),
        node: "n".into(),
        lease,
        tip: None,
    };
    (Rig::with_trace(fleet, trace), views)
}

fn answered(tip: char, has_lease: bool) -> Input {
    Input::Answered(Ok(StepResult { tip: Some(tip), has_lease }))
}

fn changes_during_a_report_become_one_more_report() -> Trace {
    let (mut rig, views) = started();
    *views.lock() = Some(vec!['a', 'b', 'c']);
    rig.send(Input::StoreChanged).send(Input::StoreChanged);
    rig.send(answered('a', true)).send(answered('c', true)).trace()
}

fn a_node_that_lacks_the_tip_or_is_unhealthy_has_no_lease() -> Trace {
    let (mut rig, views) = started();
    rig.send(answered('x', false));
    *views.lock() = None;
    rig.advance(Duration::from_millis(500)).send(answered('x', false)).trace()
}

fn an_unreachable_register_is_tried_again_by_the_timer_only() -> Trace {
    let (mut rig, _) = started();
    rig.send(Input::Answered(Err(Error::new(ErrorKind::Unavailable, "down"))));
    rig.send(Input::StoreChanged).advance(Duration::from_millis(500)).trace()
}

fn a_stop_withdraws_only_after_the_report_is_answered() -> Trace {
    let (mut rig, _) = started();
    rig.dispatch(Event::Stop).send(answered('a', true)).send(answered('a', false)).trace()
}

fn report(node: &str, views: &str, held_tip: Option<char>, lease_ms: u64) -> BoardStep<Letters> {
    let lease = Duration::from_millis(lease_ms);
    BoardStep::Report { node: node.into(), views: views.chars().collect(), held_tip, lease }
}

async fn suite(register: Register<Letters>) {
    const LONG: u64 = 3_600_000;
    for (what, step, tip, has_lease) in [
        ("there is no tip at first", BoardStep::Read, None, false),
        ("a lone node sets the tip", report("1", "ab", None, LONG), Some('b'), true),
        ("a node that lacks the tip is refused", report("2", "a", None, LONG), Some('b'), false),
        ("a node that has it is accepted", report("2", "bc", None, LONG), Some('b'), true),
        (
            "a node on another branch holds the tip",
            report("1", "x", Some('b'), LONG),
            Some('b'),
            true,
        ),
        ("the tip moves when both have a position", report("2", "bx", None, LONG), Some('x'), true),
        ("one node cannot move it", report("2", "xy", None, LONG), Some('x'), true),
        ("a withdrawal lets it move", BoardStep::Withdraw { node: "1".into() }, Some('y'), false),
        ("a node joins with a short lease", report("3", "y", None, 20), Some('y'), true),
    ] {
        let result = register.0.step(step).await.unwrap();
        assert_eq!((result.tip, result.has_lease), (tip, has_lease), "{what}");
    }
    while register.0.step(report("2", "yz", None, LONG)).await.unwrap().tip != Some('z') {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    // Reports that race must all be stored. Each node lacks one of the capitals, so the tip would
    // move to that capital if the node's report were lost.
    let capitals = "ABCDEFGH";
    let racing = capitals.chars().map(|lacked| {
        let views = format!("z{}", capitals.replace(lacked, ""));
        register.0.step(report(&lacked.to_string(), &views, None, LONG))
    });
    futures_util::future::try_join_all(racing).await.unwrap();
    let last = register.0.step(report("2", &format!("z{capitals}"), None, LONG)).await.unwrap();
    assert_eq!(last.tip, Some('z'));
}

#[tokio::test]
async fn the_register_in_memory_follows_the_rules() {
    suite(Register::in_memory()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_register_in_redis_follows_the_rules_and_names_a_board_of_another_type() {
    let redis = Redis::new().await;
    let server = RedisServer::connect(&redis.url()).await.unwrap();
    suite(Register::in_redis(&server, "letters")).await;
    let numbers = Register::<Vec<u64>>::in_redis(&server, "letters");
    let error = numbers.0.step(BoardStep::Read).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
    let other = Register::<Vec<u64>>::in_redis(&server, "numbers");
    assert_eq!(other.0.step(BoardStep::Read).await.unwrap().tip, None);
}
