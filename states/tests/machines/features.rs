//! Tests each feature of a state machine: history, postponing, timers, panics and traces. All tests
//! use one machine, a music player, whose states run the closures that the tests send them. Its
//! states are `Off` and `On`. `On` contains `Radio` and `Disc`, and `Disc` contains `Side`, which
//! contains `Track`.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use insta::assert_snapshot;
use nightdesk_states::prelude::*;
use nightdesk_states::{Chart, Rig};

const SECOND: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Player {
    /// The notes, timers and other events that the states have handled, in order.
    seen: Vec<&'static str>,
    /// How often `file_changed` was called.
    reloads: u32,
    /// The entry or exit that panics, such as `"exit Radio"`.
    panics_on: Option<&'static str>,
}

enum Command {
    /// The active state with this name runs the function, and returns its outcome.
    Do(&'static str, fn(&mut Context<Player>) -> Outcome<Player>),
    /// Postponed while `Off`. Otherwise its text is added to `seen`.
    Note(&'static str),
    /// Postponed while `Off`; otherwise it switches off.
    SwitchOff,
    /// Raises itself again, without end.
    Echo,
}
use Command::*;

impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Do(..) => write!(f, "Do"),
            Note(text) => write!(f, "Note({text})"),
            SwitchOff => write!(f, "SwitchOff"),
            Echo => write!(f, "Echo"),
        }
    }
}

impl Subsystem for Player {
    const NAME: &'static str = "player";
    const MAX_POSTPONED: usize = 4;
    const MAX_RAISED: usize = 10;
    type Message = Command;

    fn initial(&mut self) -> Target<Self> {
        Off.into()
    }

    fn file_changed(&mut self, _: &Path) -> Outcome<Self> {
        self.reloads += 1;
        Handled
    }
}

#[derive(Debug, Default)]
struct Off;
#[derive(Debug, Default)]
struct On {
    volume: u8,
}
#[derive(Debug, Default)]
struct Radio;
#[derive(Debug, Default)]
struct Disc {
    number: u8,
}
#[derive(Debug, Default)]
struct Side {
    label: char,
}
#[derive(Debug, Default)]
struct Track(u8);

/// The event handler of every state. `state_name` is the state that is handling the event.
fn handle_in_state(
    state_name: &'static str,
    event: Event<Command>,
    cx: &mut Context<Player>,
) -> Outcome<Player> {
    match event {
        Message(Do(state, act)) if state == state_name => return act(cx),
        Message(Note(_) | SwitchOff) if state_name == "Off" => return Postpone(event),
        Message(SwitchOff) => return goto(Off),
        Message(Note(text)) | Timer(text) => cx.subsystem.seen.push(text),
        Message(Echo) => cx.raise(Echo),
        Timeout if state_name == "On" => cx.subsystem.seen.push("On timed out"),
        FileChanged(_) if state_name == "Disc" => cx.subsystem.seen.push("Disc saw the file"),
        Stop if state_name == "Disc" => cx.subsystem.seen.push("Disc ejects first"),
        other => return Parent(other),
    }
    Handled
}

/// Implements `State`, given the parent, the kind of history and an optional initial child.
macro_rules! state {
    ($state:ident in $parent:ident, $history:ident $(, starts $initial:expr)?) => {
        impl State<Player> for $state {
            type Parent = $parent;
            const HISTORY: History = History::$history;

            fn enter(&mut self, cx: &mut Context<Player>) {
                assert!(cx.subsystem.panics_on != Some(concat!("enter ", stringify!($state))), "no");
            }

            fn exit(&mut self, cx: &mut Context<Player>) {
                assert!(cx.subsystem.panics_on != Some(concat!("exit ", stringify!($state))), "no");
            }

            $(fn initial(&mut self, _: &mut Context<Player>) -> Option<Child<Player, Self>> {
                child($initial)
            })?

            fn handle(&mut self, event: Event<Command>, cx: &mut Context<Player>) -> Outcome<Player> {
                handle_in_state(stringify!($state), event, cx)
            }
        }
    };
}

state!(Off in Top, None);
state!(On in Top, Deep, starts Radio);
state!(Radio in On, None);
state!(Disc in On, Shallow, starts Side { label: 'A' });
state!(Side in Disc, None, starts Track(1));
state!(Track in Side, None);

fn playing_track_7_of_side_b() -> Rig<Player> {
    let mut rig = Rig::starting_in(Player::default(), Disc { number: 2 });
    rig.send(Do("Disc", |_| goto(Side { label: 'B' }))).send(Do("Side", |_| goto(Track(7))));
    rig
}

fn take_seen(rig: &mut Rig<Player>) -> Vec<&'static str> {
    std::mem::take(&mut rig.machine().subsystem_mut().seen)
}

#[test]
fn deep_history_restores_every_level_with_its_data() {
    let mut rig = playing_track_7_of_side_b();
    rig.send(SwitchOff).send(Do("Off", |_| resume(On::default())));
    let state = (rig.state::<Disc>().number, rig.state::<Side>().label, rig.state::<Track>().0);
    assert_eq!(state, (2, 'B', 7));
}

#[test]
fn shallow_history_restores_one_level() {
    let mut rig = playing_track_7_of_side_b();
    rig.send(Do("On", |_| goto(Radio))).send(Do("Radio", |_| resume(Disc::default())));
    assert_eq!((rig.state::<Side>().label, rig.state::<Track>().0), ('B', 1));
}

#[test]
fn history_is_used_only_when_there_is_some_and_it_is_asked_for() {
    Rig::new(Player::default()).send(Do("Off", |_| resume(On::default()))).assert_in::<Radio>();
    let mut rig = playing_track_7_of_side_b();
    rig.send(SwitchOff).send(Do("Off", |_| goto(On::default()))).assert_in::<Radio>();
}

#[test]
fn a_child_changes_an_ancestor_and_the_subsystem_at_once() {
    let mut rig = playing_track_7_of_side_b();
    rig.send(Do("Track", |cx| {
        let on = cx.ancestors.get::<On>();
        let player = &mut *cx.subsystem;
        (on.volume, player.reloads) = (11, 3);
        back_to::<_, On>()
    }));
    assert_eq!(rig.assert_in::<Radio>().state::<On>().volume, 11);
    assert_eq!(rig.machine().subsystem().reloads, 3);
}

#[test]
fn an_active_ancestor_takes_the_data_of_a_goto() {
    let mut rig = playing_track_7_of_side_b();
    rig.send(Do("Track", |_| goto(On { volume: 4 })));
    assert_eq!(rig.state::<On>().volume, 4);
}

#[test]
fn raised_events_come_before_postponed_ones_which_keep_their_order() {
    let mut rig = Rig::new(Player::default());
    rig.send(Note("a")).send(SwitchOff).send(Note("b")).send(Note("c"));
    rig.send(Do("Off", |_| goto(Off)));
    assert!(take_seen(&mut rig).is_empty(), "a state that goes to itself is no change of state");
    rig.send(Do("Off", |cx| {
        cx.raise(Note("raised"));
        goto(Radio)
    }));
    assert_eq!(take_seen(&mut rig), ["raised", "a"]);
    rig.send(Do("Off", |_| goto(Radio)));
    assert_eq!(take_seen(&mut rig), ["b", "c"]);
}

#[test]
fn a_timeout_belongs_to_its_state() {
    fn wait(cx: &mut Context<Player>) -> Outcome<Player> {
        cx.timeout(SECOND);
        Handled
    }
    let mut rig = Rig::starting_in(Player::default(), Radio);
    rig.send(Do("Radio", wait)).advance(SECOND);
    assert_eq!((take_seen(&mut rig), rig.machine().unhandled()), (vec![], 1), "it must not bubble");

    rig.send(Do("On", wait)).send(Do("Radio", wait)).send(Do("Radio", |_| goto(Disc::default())));
    rig.advance(SECOND);
    assert_eq!((take_seen(&mut rig), rig.machine().unhandled()), (vec!["On timed out"], 1));

    rig.send(Do("On", wait)).send(Do("On", |cx| {
        cx.cancel_timeout();
        Handled
    }));
    assert_eq!(rig.machine().next_deadline(), None);
}

#[test]
fn named_timers_outlive_states_and_can_be_replaced_or_cancelled() {
    let mut rig = Rig::new(Player::default());
    rig.send(Do("Off", |cx| {
        for (name, seconds) in [("late", 1), ("never", 2), ("early", 3), ("late", 4)] {
            cx.start_timer(name, SECOND * seconds);
        }
        cx.cancel_timer("never");
        assert!(cx.timer_is_running("late") && !cx.timer_is_running("never"));
        goto(Radio)
    }));
    assert_eq!(take_seen(rig.advance(SECOND * 3)), ["early"]);
    assert_eq!(take_seen(rig.advance(SECOND * 9)), ["late"]);
}

#[test]
fn a_state_can_override_the_default_handling_of_stop_and_file_changes() {
    let mut rig = playing_track_7_of_side_b();
    rig.dispatch(FileChanged("a.toml".into())).dispatch(Stop).assert_in::<Track>();
    assert_eq!(take_seen(&mut rig), ["Disc saw the file", "Disc ejects first"]);

    rig.send(SwitchOff).dispatch(FileChanged("a.toml".into())).dispatch(Stop);
    assert_eq!(rig.machine().subsystem().reloads, 1);
    assert!(rig.machine().is_stopped());
}

#[test]
fn what_is_still_postponed_at_the_end_counts_as_unhandled() {
    let mut rig = Rig::new(Player::default());
    rig.send(Note("a")).dispatch(Stop).send(Note("b"));
    assert_eq!(rig.machine().unhandled(), 2);
}

#[test]
fn mistakes_are_panics_that_name_the_states() {
    let fail = |rig: &mut Rig<Player>, command| rig.try_dispatch(Message(command)).unwrap_err();
    let mut off = Rig::new(Player::default());
    off.send(Note("1")).send(Note("2")).send(Note("3")).send(Note("4"));
    let mut on = Rig::starting_in(Player::default(), Radio);
    let panics = [
        fail(&mut off, Note("a secret")),
        fail(&mut on, Echo),
        fail(&mut on, Do("Radio", |_| back_to::<_, Disc>())),
        fail(&mut on, Do("On", |cx| goto(Track(cx.ancestors.get::<Disc>().number)))),
        fail(&mut on, Do("On", |_| Postpone(Timeout))),
        fail(&mut on, Do("On", |_| Panic("the aerial is gone".into()))),
    ];
    assert_snapshot!(panics.map(|panic| panic.to_string()).join("\n"), @"
    player panicked in Off during Note: Off postponed more than 4 events
    player panicked in On/Radio during Echo: more than 10 events were raised in a row
    player panicked in On/Radio during Do: Disc is not an ancestor of Radio
    player panicked in On/Radio during Do: Disc is not an ancestor of this state
    player panicked in On/Radio during Do: On postponed its timeout, which no other state can take
    player panicked in On/Radio during Do: the aerial is gone
    ");
}

#[test]
fn a_transition_is_finished_after_a_panic_halfway() {
    for (moment, path) in [("exit Radio", "On/Radio"), ("enter Side", "On/Disc/Side")] {
        let player = Player { panics_on: Some(moment), ..Player::default() };
        let mut rig = Rig::starting_in(player, Radio);
        let panic = rig.try_dispatch(Message(Do("Radio", |_| goto(Disc::default())))).unwrap_err();
        assert_eq!(panic.path.join("/"), path);
        rig.machine().carry_on().unwrap();
        assert_eq!(rig.machine().path(), ["On", "Disc", "Side", "Track"]);
        assert_eq!(rig.trace().to_string().matches(moment).count(), 1);
    }
}

#[test]
fn a_trace_records_the_run_and_a_chart_draws_it() {
    let mut rig = Rig::new(Player::default());
    rig.send(SwitchOff).advance(SECOND).send(Do("Off", |_| goto(On::default())));
    rig.trace().note("a note");
    rig.send(Do("Nobody", |_| Handled)).dispatch(Stop);
    assert_snapshot!(rig.trace(), @"
    > start
        enter Off
    > SwitchOff
        postponed by Off
    + 1s
    > Do
        Off -> On
        exit Off
        enter On
        enter Radio
    > again: SwitchOff
        Radio -> Off
        exit Radio
        exit On
        enter Off
        · a note
    > Do
        unhandled
    > Stop
        Off stops
        exit Off
    ");
    assert_snapshot!(Chart::from_iter([rig.trace()]), @"
    stateDiagram-v2
        Off
        state On {
            Radio
            [*] --> Radio
        }
        [*] --> Off
        Off --> [*]: Stop
        Off --> On: Do
        Radio --> Off: SwitchOff
    ");
}
