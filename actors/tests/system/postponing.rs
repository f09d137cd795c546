//! Tests that postponed events slow senders down, and are not kept for askers that have gone.

use std::time::Duration;

use futures_util::FutureExt;
use nightdesk_actors::{Address, AskError, Inbox, Reply, SendError, System};
use nightdesk_states::Rig;
use nightdesk_states::statechart::*;

use crate::probe::{TIMEOUT, wait_until};

/// Postpones every item until it is opened, and then passes them on.
struct Gate(Address<Gate>);

#[derive(Debug)]
enum Input {
    Item(u32),
    Ask(Reply<()>),
    Open,
    OpenLater,
}

impl Subsystem for Gate {
    const NAME: &'static str = "gate";
    const MAX_POSTPONED: usize = 4;
    type Message = Input;

    fn initial(&mut self) -> Target<Self> {
        Shut.into()
    }
}

#[derive(Debug)]
struct Shut;

impl State<Gate> for Shut {
    type Parent = Top;

    fn handle(&mut self, event: Event<Input>, cx: &mut Context<Gate>) -> Outcome<Gate> {
        match event {
            Message(Input::Open) | Timeout => goto(Open),
            Message(Input::OpenLater) => {
                cx.timeout(Duration::from_secs(1));
                Handled
            }
            // Open the gate, and stop behind the items.
            Stop => {
                cx.timeout(Duration::ZERO);
                Postpone(event)
            }
            other => Postpone(other),
        }
    }
}

#[derive(Debug)]
struct Open;

impl State<Gate> for Open {
    type Parent = Top;

    fn handle(&mut self, event: Event<Input>, cx: &mut Context<Gate>) -> Outcome<Gate> {
        match event {
            Message(Input::Ask(reply)) => reply.send(()),
            Message(item) => _ = cx.subsystem.0.tell(item),
            other => return Parent(other),
        }
        Handled
    }
}

async fn start() -> (System, Address<Gate>, Inbox<Gate>) {
    let (system, output) = (System::new(), Inbox::new());
    let next = output.address();
    let gate =
        system.actor().capacity(8).start_once(|_| Gate(next)).await.expect("the gate starts");
    (system, gate, output)
}

fn items(output: &Inbox<Gate>) -> Vec<u32> {
    let number = |it| if let Input::Item(number) = it { Some(number) } else { None };
    output.messages().into_iter().filter_map(number).collect()
}

async fn wait_for_counts(system: &System, postponed: usize, queued: usize) {
    wait_until(async || {
        system.status().iter().all(|it| (it.postponed, it.queued) == (postponed, queued))
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_send_waits_at_the_limit_while_a_tell_a_timer_or_a_stop_gets_through() {
    let releases: [fn(&Address<Gate>); 3] =
        [|gate| _ = gate.tell(Input::Open), |gate| _ = gate.tell(Input::OpenLater), Address::stop];
    for release in releases {
        let (system, gate, output) = start().await;
        (0..7).for_each(|number| gate.try_send(Input::Item(number)).unwrap());
        wait_for_counts(&system, 4, 3).await;
        assert!(matches!(gate.try_send(Input::Item(7)), Err(SendError::Full(_))));
        assert!(gate.send(Input::Item(7)).now_or_never().is_none());
        release(&gate);
        wait_for_counts(&system, 0, 0).await;
        system.stop().await.unwrap();
        assert_eq!(items(&output), Vec::from_iter(0..7));
    }
}

#[tokio::test(start_paused = true)]
async fn waiting_senders_go_on_once_the_postponed_events_have_been_released() {
    let (system, gate, output) = start().await;
    gate.tell(Input::OpenLater);
    let send = async |from: u32| {
        for number in from..from + 1000 {
            gate.send(Input::Item(number)).await.unwrap();
        }
    };
    tokio::join!(send(0), send(1000), send(2000));
    system.stop().await.unwrap();
    let mut items = items(&output);
    items.sort_by_key(|number| number / 1000);
    assert_eq!(items, Vec::from_iter(0..3000));
}

#[tokio::test(start_paused = true)]
async fn an_ask_whose_caller_has_gone_is_not_kept() {
    let (system, gate, _output) = start().await;
    let ask = || gate.ask(Input::Ask, Duration::from_secs(1));
    let answers = futures_util::future::join_all((0..20).map(|_| ask())).await;
    assert_eq!(answers, [Err(AskError::TimedOut); 20]);
    wait_for_counts(&system, 0, 0).await;
    gate.tell(Input::OpenLater);
    assert_eq!(gate.ask(Input::Ask, TIMEOUT).await, Ok(()));
}

#[test]
fn an_inbox_gives_a_rig_an_address_without_a_runtime() {
    let (between, output) = (Inbox::new(), Inbox::new());
    let mut first = Rig::starting_in(Gate(between.address()), Open);
    let mut second = Rig::starting_in(Gate(output.address()), Open);
    first.send(Input::Item(1)).send(Input::Item(2));
    let token = CancelToken::new();
    between.address().until(token.clone()).tell(Input::Item(3));
    token.cancel();
    between.deliver_to(&mut second);
    assert_eq!(items(&output), [1, 2]);
    let address = output.address();
    drop(output);
    assert_eq!((address.tell(Input::Open), address.ended().now_or_never()), (false, Some(Ok(()))));
}
