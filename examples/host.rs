//! Embeds a node in a program, with no port and no delivery: `cargo run --example host`.
//!
//! The program adds a subsystem of its own, which adds up the prices in the topic `orders`. That
//! subsystem starts after the node, so it stops before the node, and can still publish its total
//! while it stops.

use nightdesk::actors::{Reply, Scope, System};
use nightdesk::states::prelude::*;
use nightdesk::{Config, NewTopic, Node, Offset, Page, Topics};

/// The program's own subsystem: a till (cash register) that adds up orders.
struct Till {
    scope: Scope<Till>,
    topics: Topics,
}

#[derive(Debug)]
enum TillMessage {
    /// The next events of `orders` have been read.
    OrdersRead(Page),
    /// Asks for a reply once this many orders have been counted.
    WaitForOrders(u64, Reply<()>),
    /// The total has been published.
    Published,
    Failed(nightdesk::Error),
}

impl Subsystem for Till {
    const NAME: &'static str = "till";
    type Message = TillMessage;
    fn initial(&mut self) -> Target<Self> {
        Counting { next: Offset(0), cents: 0 }.into()
    }
}

/// The first state. It reads one page of orders, and then enters itself again with the new total.
#[derive(Debug)]
struct Counting {
    /// The offset of the next order, which is also the number of orders counted so far.
    next: Offset,
    cents: u64,
}

impl State<Till> for Counting {
    type Parent = Top;
    fn enter(&mut self, cx: &mut Context<Till>) {
        let topics = cx.subsystem.topics.clone();
        let from = self.next;
        let read = async move {
            topics
                .wait("orders", from, 100)
                .await
                .map_or_else(TillMessage::Failed, TillMessage::OrdersRead)
        };
        cx.subsystem.scope.spawn_for("read", read);
    }
    fn handle(&mut self, event: Event<TillMessage>, _: &mut Context<Till>) -> Outcome<Till> {
        match event {
            Message(TillMessage::OrdersRead(page)) => {
                let prices = page
                    .events
                    .iter()
                    .filter_map(|order| str::from_utf8(&order.body()).ok()?.parse::<u64>().ok());
                goto(Counting { next: page.next, cents: self.cents + prices.sum::<u64>() })
            }
            Message(TillMessage::WaitForOrders(orders, reply)) if orders <= self.next.0 => {
                reply.send(());
                Handled
            }
            Message(TillMessage::WaitForOrders(..)) => Postpone(event),
            Message(TillMessage::Failed(error)) => Panic(error.to_string()),
            Stop => goto(CashingUp(self.cents)),
            other => Parent(other),
        }
    }
}

/// The last state. It publishes the total, in cents, to the topic `totals`, and then stops.
#[derive(Debug)]
struct CashingUp(u64);

impl State<Till> for CashingUp {
    type Parent = Top;
    fn enter(&mut self, cx: &mut Context<Till>) {
        let topics = cx.subsystem.topics.clone();
        let total = self.0.to_string();
        let publish = async move {
            topics
                .publish("totals", total)
                .await
                .map_or_else(TillMessage::Failed, |_| TillMessage::Published)
        };
        cx.subsystem.scope.spawn_for("publish", publish);
    }
    fn handle(&mut self, event: Event<TillMessage>, _: &mut Context<Till>) -> Outcome<Till> {
        match event {
            Message(TillMessage::Published) => Stopped,
            Message(TillMessage::Failed(error)) => Panic(error.to_string()),
            _ => Handled,
        }
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let system = System::new();
    let config = Config::in_memory().without_delivery();
    let node = Node::start_in(&system, config.clone()).await?;
    let topics = node.topics();
    let till_topics = node.topics();
    for name in ["orders", "totals"] {
        topics.create(NewTopic::named(name)).await?;
    }
    let till = system
        .actor()
        .start(move |scope| Till { scope: scope.clone(), topics: till_topics.clone() })
        .await?;
    for cents in ["250", "420", "330"] {
        topics.publish("orders", cents).await?;
    }
    till.ask(|reply| TillMessage::WaitForOrders(3, reply), std::time::Duration::from_secs(10))
        .await?;
    system.stop().await?;

    // A clone of an in-memory config shares its data, so this node has the first node's events.
    let node = Node::start(config).await?;
    let total = node.topics().read("totals", Offset(0), 1).await?.events[0].body();
    assert_eq!(total, "1000");
    println!("the till published a total of {} cents while it was stopping", total.escape_ascii());
    Ok(node.stop().await?)
}
