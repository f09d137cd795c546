//! A program that runs the node's storage and topics, with no port and no delivery, and a
//! subsystem of its own that consumes a topic. It starts last, so it stops first, and can still
//! publish as it does.

use nightdesk::actors::{Reply, Scope, System};
use nightdesk::states::prelude::*;
use nightdesk::{Config, NewTopic, Node, Offset, Page, Topics};

struct Till {
    scope: Scope<Till>,
    topics: Topics,
}

#[derive(Debug)]
enum Request {
    Read(Page),
    /// Answered once this many orders have been counted.
    Await(u64, Reply<()>),
    Published,
    Failed(nightdesk::Error),
}

impl Subsystem for Till {
    const NAME: &'static str = "till";
    type Message = Request;
    fn initial(&mut self) -> Target<Self> {
        Counting { next: Offset(0), cents: 0 }.into()
    }
}

#[derive(Debug)]
struct Counting {
    next: Offset,
    cents: u64,
}

impl State<Till> for Counting {
    type Parent = Top;
    fn enter(&mut self, cx: &mut Context<Till>) {
        let (topics, from) = (cx.subsystem.topics.clone(), self.next);
        let read = async move {
            topics.wait("orders", from, 100).await.map_or_else(Request::Failed, Request::Read)
        };
        cx.subsystem.scope.spawn_for("read", read);
    }
    fn handle(&mut self, event: Event<Request>, _: &mut Context<Till>) -> Outcome<Till> {
        match event {
            Message(Request::Read(page)) => {
                let prices = page
                    .events
                    .iter()
                    .filter_map(|order| str::from_utf8(&order.body()).ok()?.parse::<u64>().ok());
                goto(Counting { next: page.next, cents: self.cents + prices.sum::<u64>() })
            }
            Message(Request::Await(orders, reply)) if orders <= self.next.0 => {
                reply.send(());
                Handled
            }
            Message(Request::Await(..)) => Postpone(event),
            Message(Request::Failed(error)) => Panic(error.to_string()),
            Stop => goto(CashingUp(self.cents)),
            other => Parent(other),
        }
    }
}

#[derive(Debug)]
struct CashingUp(u64);

impl State<Till> for CashingUp {
    type Parent = Top;
    fn enter(&mut self, cx: &mut Context<Till>) {
        let (topics, total) = (cx.subsystem.topics.clone(), self.0.to_string());
        let publish = async move {
            topics
                .publish("totals", total)
                .await
                .map_or_else(Request::Failed, |_| Request::Published)
        };
        cx.subsystem.scope.spawn_for("publish", publish);
    }
    fn handle(&mut self, event: Event<Request>, _: &mut Context<Till>) -> Outcome<Till> {
        match event {
            Message(Request::Published) => Stopped,
            Message(Request::Failed(error)) => Panic(error.to_string()),
            _ => Handled,
        }
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (system, config) = (System::new(), Config::in_memory().without_delivery());
    let node = Node::start_in(&system, config.clone()).await?;
    let (topics, for_till) = (node.topics(), node.topics());
    for name in ["orders", "totals"] {
        topics.create(NewTopic::named(name)).await?;
    }
    let till = system
        .actor()
        .start(move |scope| Till { scope: scope.clone(), topics: for_till.clone() })
        .await?;
    for cents in ["250", "420", "330"] {
        topics.publish("orders", cents).await?;
    }
    till.ask(|reply| Request::Await(3, reply), std::time::Duration::from_secs(10)).await?;
    system.stop().await?;

    let node = Node::start(config).await?;
    let total = node.topics().read("totals", Offset(0), 1).await?.events[0].body();
    assert_eq!(total, "1000");
    println!("the till cashed up {} cents as it stopped", total.escape_ascii());
    Ok(node.stop().await?)
}
