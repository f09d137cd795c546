//! Shows how to test a state with a mock and a simulated clock. The machine is an alarm that pages
//! someone every five minutes until it is acknowledged.

use std::time::Duration;

use nightdesk_states::Rig;
use nightdesk_states::prelude::*;

/// The machine's consumer: the trait that its states call for I/O, and that the test mocks.
#[mockall::automock]
trait Pager: Send {
    fn page(&self, who: &str);
}

struct Alarm(Box<dyn Pager>);

#[derive(Debug)]
struct Acknowledge;

impl Subsystem for Alarm {
    const NAME: &'static str = "alarm";
    type Message = Acknowledge;
    fn initial(&mut self) -> Target<Self> {
        Ringing.into()
    }
}

#[derive(Debug)]
struct Ringing;

impl State<Alarm> for Ringing {
    type Parent = Top;
    fn enter(&mut self, cx: &mut Context<Alarm>) {
        cx.timeout(Duration::from_secs(300));
    }
    fn handle(&mut self, event: Event<Acknowledge>, cx: &mut Context<Alarm>) -> Outcome<Alarm> {
        match event {
            Message(Acknowledge) => goto(Quiet),
            Timeout => {
                cx.subsystem.0.page("the second on call");
                goto(Ringing)
            }
            other => Parent(other),
        }
    }
}

#[derive(Debug)]
struct Quiet;

impl State<Alarm> for Quiet {
    type Parent = Top;
}

fn main() {
    let mut pager = MockPager::new();
    pager.expect_page().withf(|who| who == "the second on call").times(2).return_const(());
    let mut rig = Rig::new(Alarm(Box::new(pager)));
    rig.advance(Duration::from_secs(700)).send(Acknowledge).assert_in::<Quiet>();
    rig.advance(Duration::from_secs(86_400));
    // In a test: insta::assert_snapshot!(rig.trace());
    print!("{}", rig.trace());
}
