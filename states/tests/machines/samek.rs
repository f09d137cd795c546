//! Runs Miro Samek's test machine (QHsmTst, from the QP framework), which has every kind of
//! transition. The order of entries, exits and initial transitions must match QP's output.

use nightdesk_states::Rig;
use nightdesk_states::prelude::*;

#[derive(Default)]
struct Samek {
    flag: bool,
    log: String,
}

impl Subsystem for Samek {
    const NAME: &'static str = "samek";
    type Message = char;

    fn initial(&mut self) -> Target<Self> {
        self.flag = false;
        self.log += "top-INIT;";
        S2.into()
    }
}

/// Defines a state from its name in the log, its parent, an optional initial child, and its
/// reactions to signals.
macro_rules! state {
    ($state:ident $name:literal in $parent:ident $(starts $initial:ident)?, |$it:ident| {
        $($signal:literal $(if $guard:expr)? => $reaction:expr,)*
    }) => {
        #[derive(Debug, Default)]
        struct $state;

        impl State<Samek> for $state {
            type Parent = $parent;

            fn enter(&mut self, cx: &mut Context<Samek>) {
                cx.subsystem.log += concat!($name, "-ENTRY;");
            }

            fn exit(&mut self, cx: &mut Context<Samek>) {
                cx.subsystem.log += concat!($name, "-EXIT;");
            }

            $(fn initial(&mut self, cx: &mut Context<Samek>) -> Option<Child<Samek, Self>> {
                cx.subsystem.log += concat!($name, "-INIT;");
                child($initial)
            })?

            fn handle(&mut self, event: Event<char>, cx: &mut Context<Samek>) -> Outcome<Samek> {
                let $it = &mut *cx.subsystem;
                match event {
                    $(Message($signal) $(if $guard)? => {
                        $it.log += concat!($name, "-", $signal, ";");
                        $reaction
                    })*
                    other => Parent(other),
                }
            }
        }
    };
}

state!(S "s" in Top starts S11, |it| {
    'E' => goto(S11),
    'I' if it.flag => { it.flag = false; Handled },
});
state!(S1 "s1" in S starts S11, |it| {
    'A' => goto(S1),
    'B' => goto(S11),
    'C' => goto(S2),
    'D' if !it.flag => { it.flag = true; goto(S) },
    'F' => goto(S211),
    'I' => Handled,
});
state!(S11 "s11" in S1, |it| {
    'D' if it.flag => { it.flag = false; back_to::<_, S1>() },
    'G' => goto(S211),
    'H' => goto(S),
});
state!(S2 "s2" in S starts S211, |it| {
    'C' => goto(S1),
    'F' => goto(S11),
    'I' if !it.flag => { it.flag = true; Handled },
});
state!(S21 "s21" in S2 starts S211, |it| {
    'A' => goto(S21),
    'B' => goto(S211),
    'G' => goto(S1),
});
state!(S211 "s211" in S21, |it| {
    'D' => goto(S21),
    'H' => back_to::<_, S>(),
});

/// The expected log, as QP 7.1.3 prints it. Each line after the first is for one signal.
const PUBLISHED: &str = "\
top-INIT;s-ENTRY;s2-ENTRY;s2-INIT;s21-ENTRY;s211-ENTRY;
A:s21-A;s211-EXIT;s21-EXIT;s21-ENTRY;s21-INIT;s211-ENTRY;
B:s21-B;s211-EXIT;s211-ENTRY;
D:s211-D;s211-EXIT;s21-INIT;s211-ENTRY;
E:s-E;s211-EXIT;s21-EXIT;s2-EXIT;s1-ENTRY;s11-ENTRY;
I:s1-I;
F:s1-F;s11-EXIT;s1-EXIT;s2-ENTRY;s21-ENTRY;s211-ENTRY;
I:s2-I;
I:s-I;
F:s2-F;s211-EXIT;s21-EXIT;s2-EXIT;s1-ENTRY;s11-ENTRY;
A:s1-A;s11-EXIT;s1-EXIT;s1-ENTRY;s1-INIT;s11-ENTRY;
B:s1-B;s11-EXIT;s11-ENTRY;
D:s1-D;s11-EXIT;s1-EXIT;s-INIT;s1-ENTRY;s11-ENTRY;
D:s11-D;s11-EXIT;s1-INIT;s11-ENTRY;
E:s-E;s11-EXIT;s1-EXIT;s1-ENTRY;s11-ENTRY;
G:s11-G;s11-EXIT;s1-EXIT;s2-ENTRY;s21-ENTRY;s211-ENTRY;
H:s211-H;s211-EXIT;s21-EXIT;s2-EXIT;s-INIT;s1-ENTRY;s11-ENTRY;
H:s11-H;s11-EXIT;s1-EXIT;s-INIT;s1-ENTRY;s11-ENTRY;
C:s1-C;s11-EXIT;s1-EXIT;s2-ENTRY;s2-INIT;s21-ENTRY;s211-ENTRY;
G:s21-G;s211-EXIT;s21-EXIT;s2-EXIT;s1-ENTRY;s1-INIT;s11-ENTRY;
C:s1-C;s11-EXIT;s1-EXIT;s2-ENTRY;s2-INIT;s21-ENTRY;s211-ENTRY;
C:s2-C;s211-EXIT;s21-EXIT;s2-EXIT;s1-ENTRY;s1-INIT;s11-ENTRY;";

#[test]
fn gives_the_published_trace() {
    let mut rig = Rig::new(Samek::default());
    for signal in "ABDEIFIIFABDDEGHHCGCC".chars() {
        rig.machine().subsystem_mut().log += &format!("\n{signal}:");
        rig.send(signal);
    }
    assert_eq!(rig.machine().subsystem().log, PUBLISHED);
}
