//! Tests the kinds of transition, on a machine whose states return the outcomes that a test sends.

use nightdesk_states::statechart::*;
use nightdesk_states::{Chart, Rig};

#[derive(Default)]
struct Link {
    log: Vec<String>,
}

type MakeOutcome = fn() -> Outcome<Link>;

#[derive(Clone, Debug)]
enum Input {
    Return(MakeOutcome),
    /// `Door(false)` postpones it.
    Walk(&'static str),
}

machine! {
    subsystem Link("link", Input), start Door(false), with(self, event, cx);

    state Door(bool) in Top {
        on {
            Message(Input::Return(outcome)) => outcome(),
            Message(Input::Walk(_)) if !self.0 => Postpone(event),
            Message(Input::Walk(who)) => {
                cx.subsystem.log.push(who.into());
                Handled
            }
        }
    }
    state Conn(u32) in Top {
        history { Shallow }
        enter { cx.subsystem.log.push(format!("enter {}", self.0)) }
        exit { cx.subsystem.log.push(format!("exit {}", self.0)) }
        initial { history_or(Quiet) }
    }
    state Quiet in NoDefault<Conn> { on { Message(Input::Return(outcome)) => outcome() } }
    state Busy in NoDefault<Conn> { on { Message(Input::Return(outcome)) => outcome() } }
    state Restless in Top { always { Some(goto(Restless)) } }
    state Both in Top { regions { Regions::new().with(Left).with(Right) } }
    state Left in Both { on { Message(Input::Walk(_)) => goto(InsideLeft) } }
    state InsideLeft in Left {}
    state Right in Both { on { Message(Input::Walk(_)) => goto(Door(true)) } }
}

fn after(outcomes: &[MakeOutcome]) -> Rig<Link> {
    let mut rig = Rig::new(Link::default());
    outcomes.iter().for_each(|it| _ = rig.send(Input::Return(*it)));
    rig
}

fn log(rig: &mut Rig<Link>) -> String {
    rig.machine().subsystem().log.join(", ")
}

#[test]
fn postponed_events_come_back_after_a_transition_to_the_same_state() {
    let mut rig = after(&[]);
    rig.send(Input::Walk("first"))
        .send(Input::Return(|| goto(Door(true))))
        .send(Input::Walk("second"));
    assert_eq!(log(&mut rig), "first, second");
}

#[test]
fn goto_swaps_an_ancestors_data_and_reenter_leaves_and_enters_it() {
    let mut rig = after(&[|| goto(Conn(1)), || goto(Conn(2)), || reenter(Conn(3))]);
    assert_eq!(log(&mut rig), "enter 1, exit 2, enter 3");
}

#[test]
fn an_initial_transition_to_history_has_its_own_default() {
    after(&[|| goto(Conn(1))]).assert_in::<Quiet>();
    after(&[|| goto(Conn(1)), || goto(Busy), || goto(Door(true)), || goto(Conn(2))])
        .assert_in::<Busy>();
}

#[test]
fn a_parent_without_default_must_be_supplied() {
    assert_eq!(after(&[|| goto(Busy).with_parent(Conn(7))]).state::<Conn>().0, 7);
    let panic = after(&[]).try_send(Input::Return(|| goto(Busy))).err().unwrap();
    assert!(panic.cause.contains("Conn"), "{panic}");
}

#[test]
fn only_exit_and_panic_runs_the_exits() {
    let cases: [(MakeOutcome, _); 3] = [
        (|| ExitAndPanic("boom".into()), "enter 1, exit 1"),
        (|| Panic("boom".into()), "enter 1"),
        (|| panic!("boom"), "enter 1"),
    ];
    for (outcome, expected) in cases {
        let mut rig = after(&[|| goto(Conn(1))]);
        let panic = rig.try_send(Input::Return(outcome)).err().unwrap();
        assert_eq!(panic.to_string(), "link panicked in Conn/Quiet during Return: boom");
        assert_eq!(log(&mut rig), expected);
    }
}

#[test]
fn a_cycle_of_eventless_transitions_is_a_panic() {
    let panic = after(&[]).try_send(Input::Return(|| goto(Restless))).err().unwrap();
    assert_eq!(panic.cause, "more than 65536 eventless transitions were taken in a row");
}

#[test]
fn a_transition_into_a_child_wins_over_a_later_regions_exit() {
    let mut rig = after(&[|| goto(Both)]);
    assert_eq!(rig.send(Input::Walk("")).machine().path(), ["Both", "Left", "InsideLeft", "Right"]);
}

/// Defines a module with a state named `Idle`.
macro_rules! idle_in {
    ($module:ident) => {
        mod $module {
            use super::*;

            #[derive(Debug)]
            pub struct Idle;

            impl State<Link> for Idle {
                type Parent = Top;

                fn handle(&mut self, event: Event<Input>, _: &mut Context<Link>) -> Outcome<Link> {
                    if let Message(Input::Return(outcome)) = event {
                        outcome()
                    } else {
                        Parent(event)
                    }
                }
            }
        }
    };
}
idle_in!(a);
idle_in!(b);

#[test]
fn a_chart_keeps_states_of_the_same_name_apart() {
    insta::assert_snapshot!(Chart::from_iter([
        after(&[|| goto(a::Idle), || goto(b::Idle)]).trace()
    ]));
}
