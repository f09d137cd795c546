//! Tests the statechart features: regions, final states, eventless transitions, interception, work
//! that belongs to a state, scheduled messages and snapshots. All tests use one machine, an order.
//! `Open` has the regions `Payment` and `Shipping`. `OnHold` is outside it.

use std::time::Duration;

use insta::assert_snapshot;
use nightdesk_states::statechart::*;
use nightdesk_states::{Chart, Registry, Rig, Snapshot, SnapshotError};
use serde::{Deserialize, Serialize};

use self::Input::*;

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Order {
    is_locked: bool,
    entries: u32,
    /// The token of the charge that `Owing` has asked for.
    charge: CancelToken,
    notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Input {
    Pay(u32),
    Ship,
    /// Both regions handle it.
    PayAndShip,
    /// Both regions leave `Open`, for different states.
    Dispute,
    Hold,
    Release,
    /// Only `Shipped` handles it. `Packing` postpones it.
    Track,
    Remind(String, u32),
    Forget(String),
    Note(String),
}

machine! {
    subsystem Order("order", Input), start Open, with(self, event, cx);

    #[derive(Serialize, Deserialize)]
    state Open in Top {
        history { Deep }
        regions { Regions::new().with(Payment).with(Shipping) }
        intercept { Message(Ship) if cx.subsystem.is_locked => Handled }
        on {
            Done => goto(Closed),
            Message(Hold) => goto(OnHold),
            Message(Remind(key, minutes)) => {
                cx.schedule(&key, MINUTE * minutes, Note(key.clone()));
                Handled
            }
            Message(Forget(key)) => {
                cx.unschedule(&key);
                Handled
            }
            Message(Note(text)) => {
                cx.subsystem.notes.push(text);
                Handled
            }
        }
    }
    #[derive(Serialize, Deserialize)]
    state Payment in Open {
        initial { child(Owing(10)) }
        on { Message(Dispute) => goto(OnHold) }
    }
    #[derive(Serialize, Deserialize)]
    state Owing(u32) in Payment {
        enter {
            cx.subsystem.entries += 1;
            cx.subsystem.charge = cx.cancel_token();
            cx.timeout(MINUTE * 30);
        }
        always { (self.0 == 0).then(|| goto(Paid)) }
        on {
            Message(Pay(amount)) => {
                self.0 -= amount;
                Handled
            }
            Message(PayAndShip) => goto(Paid),
            Timeout => goto(Closed),
        }
    }
    #[derive(Serialize, Deserialize)]
    state Paid in Payment { final { true } }
    #[derive(Serialize, Deserialize)]
    state Shipping in Open {
        initial { child(Packing) }
        on { Message(Dispute) => goto(Closed) }
    }
    #[derive(Serialize, Deserialize)]
    state Packing in Shipping {
        on {
            Message(Ship | PayAndShip) => goto(Shipped),
            Message(Track) => Postpone(event),
        }
    }
    #[derive(Serialize, Deserialize)]
    state Shipped in Shipping {
        final { true }
        on {
            Message(Track) => {
                let note = format!("paid: {}, owing: {:?}", cx.is_active::<Paid>(), cx.state::<Owing>());
                cx.subsystem.notes.push(note);
                Handled
            }
        }
    }
    #[derive(Serialize, Deserialize)]
    state OnHold in Top { on { Message(Release) => resume(Open) } }
    state Closed in Top { final { true } }
}

fn order() -> Rig<Order> {
    Rig::new(Order::default())
}

fn notes(rig: &mut Rig<Order>) -> &[String] {
    &rig.machine().subsystem().notes
}

fn registry() -> Registry<Order> {
    let payment =
        Registry::new().state::<Open>().state::<Payment>().state::<Owing>().state::<Paid>();
    payment.state::<Shipping>().state::<Packing>().state::<Shipped>().state::<OnHold>()
}

fn saved(rig: &mut Rig<Order>) -> String {
    let snapshot = rig.machine().snapshot(&registry()).expect("every state is registered");
    serde_json::to_string(&snapshot).expect("a snapshot is JSON")
}

fn restored(json: &str) -> Result<Rig<Order>, SnapshotError> {
    Rig::restore(
        Order::default(),
        &registry(),
        serde_json::from_str::<Snapshot>(json).expect("a snapshot"),
    )
}

#[test]
fn regions_advance_side_by_side_and_their_parent_is_done_when_both_are() {
    let mut rig = order();
    rig.send(Pay(4)).send(Ship).assert_in::<Owing>().assert_in::<Shipped>().send(Pay(6));
    assert!(rig.machine().is_stopped());
    assert_eq!(rig.machine().unhandled(), 0);
    assert_snapshot!(rig.trace());
    assert_snapshot!(Chart::from_iter([rig.trace()]));
}

#[test]
fn one_event_can_move_every_region() {
    assert!(order().send(PayAndShip).machine().is_stopped());
}

#[test]
fn the_earlier_region_wins_when_two_transitions_conflict() {
    assert_eq!(order().send(Dispute).machine().path(), ["OnHold"]);
}

#[test]
fn deep_history_restores_every_region_with_its_data() {
    let mut rig = order();
    rig.send(Pay(3)).send(Ship).send(Hold).send(Release).assert_in::<Shipped>();
    assert_eq!(rig.state::<Owing>().0, 7);
}

#[test]
fn a_state_can_look_into_another_region() {
    let mut rig = order();
    rig.send(Track).send(Ship);
    assert_eq!(notes(&mut rig), ["paid: false, owing: Some(Owing(10))"]);
}

#[test]
fn a_parent_can_keep_an_event_from_its_children() {
    Rig::new(Order { is_locked: true, ..Order::default() }).send(Ship).assert_in::<Packing>();
}

#[test]
fn the_result_of_a_states_work_is_not_seen_once_that_state_has_been_left() {
    let mut rig = order();
    let first = rig.machine().subsystem().charge.clone();
    rig.send_unless(&first, Pay(1)).send_unless(&first, Track).send(Hold).send(Release);
    assert!(first.is_cancelled());
    rig.send_unless(&first, Pay(2)).send(Ship);
    assert_eq!((rig.state::<Owing>().0, notes(&mut rig).len()), (9, 0));
}

#[test]
fn a_scheduled_message_is_replaced_and_cancelled_by_its_key() {
    let mut rig = order();
    for (key, minutes) in [("a", 1), ("b", 2), ("c", 2), ("d", 2), ("a", 3)] {
        rig.send(Remind(key.into(), minutes));
    }
    rig.send(Forget("c".into())).advance(MINUTE * 5);
    assert_eq!(notes(&mut rig), ["b", "d", "a"]);
}

#[test]
fn a_restored_machine_runs_no_enter_and_has_its_postponed_events_and_remaining_times() {
    let mut rig = order();
    rig.send(Pay(3)).send(Track).send(Remind("a".into(), 25)).advance(MINUTE * 20);
    let json = saved(&mut rig);
    assert_snapshot!(json);
    let mut rig = restored(&json).unwrap();
    assert_eq!((rig.machine().subsystem().entries, saved(&mut rig)), (0, json));
    rig.send(Ship).advance(MINUTE * 5);
    assert_eq!(notes(&mut rig), ["paid: false, owing: Some(Owing(7))", "a"]);
    rig.advance(MINUTE * 4).assert_in::<Owing>().advance(MINUTE);
    assert!(rig.machine().is_stopped());
}

#[test]
fn a_restored_machine_has_its_history() {
    let mut rig = restored(&saved(order().send(Pay(3)).send(Ship).send(Hold))).unwrap();
    assert_eq!(rig.send(Release).assert_in::<Shipped>().state::<Owing>().0, 7);
}

#[test]
fn a_snapshot_that_does_not_fit_the_program_is_an_error_that_names_the_state() {
    let json = saved(&mut order());
    let error = |from, to| restored(&json.replace(from, to)).err().unwrap().to_string();
    assert_eq!(error("Packing", "Wrapping"), r#"the registry has no state "Wrapping""#);
    assert!(error(r#""data":10"#, r#""data":"ten""#).starts_with("the data of Owing does not fit"));
    assert!(error("Packing", "Paid").contains("Paid"));
}

#[test]
fn the_rig_returns_a_panic_from_its_try_calls() {
    let panic = order().try_send(Pay(11)).err().unwrap();
    assert_eq!(
        (panic.during.as_str(), panic.cause.as_str()),
        ("Pay", "attempt to subtract with overflow")
    );
}
