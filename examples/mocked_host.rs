//! Tests a host's states against mocks of Nightdesk's handles and consumers. It needs the `mocks`
//! feature, and no runtime, disk or port.
//!
//! The subsystem under test, `Heartbeat`, publishes an event every minute while its node leads. It
//! passes each result on to a consumer.

use std::time::Duration;

use nightdesk::mocks::{self, MockNodesHandle, MockTopicsConsumer, MockTopicsHandle};
use nightdesk::nodes::{NodesHandle, Role};
use nightdesk::states::Rig;
use nightdesk::states::prelude::*;
use nightdesk::topics::{TopicsConsumer, TopicsHandle};
use nightdesk::{Error, ErrorKind, Offset, Receipt};

const INTERVAL: Duration = Duration::from_secs(60);

struct Heartbeat {
    nodes: Box<dyn NodesHandle>,
    topics: Box<dyn TopicsHandle>,
    results: Box<dyn TopicsConsumer>,
    /// The number of the last heartbeat.
    sent: u64,
}

#[derive(Debug)]
enum Input {
    Role(Role),
    Published(u64, Result<Receipt, Error>),
}

impl Subsystem for Heartbeat {
    const NAME: &'static str = "heartbeat";
    type Message = Input;
    fn initial(&mut self) -> Target<Self> {
        Standby.into()
    }
}

#[derive(Debug, Default)]
struct Running;

impl State<Heartbeat> for Running {
    type Parent = Top;
    fn handle(&mut self, event: Event<Input>, cx: &mut Context<Heartbeat>) -> Outcome<Heartbeat> {
        match event {
            Message(Input::Role(Role::Leading { .. })) => goto(Beating),
            Message(Input::Role(_)) => goto(Standby),
            Message(Input::Published(number, result)) => {
                cx.subsystem.results.published(number, result);
                Handled
            }
            other => Parent(other),
        }
    }
}

#[derive(Debug)]
struct Standby;

impl State<Heartbeat> for Standby {
    type Parent = Running;
}

#[derive(Debug)]
struct Beating;

impl State<Heartbeat> for Beating {
    type Parent = Running;
    fn enter(&mut self, cx: &mut Context<Heartbeat>) {
        cx.timeout(INTERVAL);
    }
    fn handle(&mut self, event: Event<Input>, cx: &mut Context<Heartbeat>) -> Outcome<Heartbeat> {
        let Timeout = event else { return Parent(event) };
        let host = &mut *cx.subsystem;
        if !host.nodes.is_leader() {
            return goto(Standby);
        }
        host.sent += 1;
        if let Err(error) = host.topics.publish(host.sent, "heartbeats", "alive".into()) {
            host.results.published(host.sent, Err(error));
        }
        goto(Beating)
    }
}

fn main() {
    // The node leads for two heartbeats, and has lost its lease by the third.
    let mut nodes = MockNodesHandle::new();
    let mut leads = [true, true, false].into_iter();
    nodes.expect_is_leader().times(3).returning(move || leads.next() == Some(true));

    // The first heartbeat is accepted, and the second is refused.
    let mut topics = MockTopicsHandle::new();
    let publish = topics.expect_publish().withf(|_, topic, _| topic == "heartbeats").times(2);
    publish.returning(|number, _, _| match number {
        1 => Ok(()),
        _ => Err(mocks::error(ErrorKind::Unavailable, "too many calls")),
    });

    let mut results = MockTopicsConsumer::new();
    results.expect_published().withf(|n, result| *n == 1 && result.is_ok()).once().return_const(());
    results
        .expect_published()
        .withf(|n, result| *n == 2 && result.is_err())
        .once()
        .return_const(());

    let (nodes, topics, results) = (Box::new(nodes), Box::new(topics), Box::new(results));
    let mut rig = Rig::new(Heartbeat { nodes, topics, results, sent: 0 });
    rig.advance(INTERVAL * 10).assert_in::<Standby>();
    rig.send(Input::Role(Role::Leading { term: 1 })).advance(INTERVAL);
    rig.send(Input::Published(1, Ok(mocks::receipt(Offset(0)))));
    rig.advance(INTERVAL * 10).assert_in::<Standby>();
    print!("{}", rig.trace());
}
