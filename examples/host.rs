//! Embeds a node in a program, with no port: `cargo run --example host`.
//!
//! The program adds a subsystem of its own, which takes orders from a pull subscription, adds up their prices, and
//! acknowledges them. That subsystem starts after the node, so it stops before the node, and can still publish its total
//! while it stops.

use std::time::Duration;

use nightdesk::actors::{Reply, Scope, System};
use nightdesk::states::prelude::*;
use nightdesk::{
    Config, LeaseId, LeasedEvent, NewSubscription, NewTopic, Node, Offset, Topics, Worker,
};

/// The program's own subsystem: a till (cash register) that adds up orders.
struct Till {
    scope: Scope<Till>,
    topics: Topics,
    orders: Worker,
}

#[derive(Debug)]
enum TillMessage {
    /// The last orders are acknowledged, and these are leased.
    OrdersReceived(Vec<LeasedEvent>),
    /// Asks for a reply once this many orders have been counted.
    WaitForOrders(usize, Reply<()>),
    /// The total has been published.
    Published,
    Failed(nightdesk::Error),
}

impl Subsystem for Till {
    const NAME: &'static str = "till";
    type Message = TillMessage;
    fn initial(&mut self) -> Target<Self> {
        Counting::default().into()
    }
}

/// The first state. It receives some orders, and then enters itself again with the new total.
#[derive(Debug, Default)]
struct Counting {
    orders: usize,
    cents: u64,
    /// The leases of the orders that have just been counted.
    counted: Vec<LeaseId>,
}

impl State<Till> for Counting {
    type Parent = Top;

    fn enter(&mut self, cx: &mut Context<Till>) {
        let (orders, counted) = (cx.subsystem.orders.clone(), self.counted.clone());
        let receive = async move {
            orders.ack(&counted).await?;
            orders.receive(100, Duration::from_secs(20)).await
        };
        cx.subsystem.scope.spawn_for("receive", async {
            receive.await.map_or_else(TillMessage::Failed, TillMessage::OrdersReceived)
        });
    }

    fn handle(&mut self, event: Event<TillMessage>, _: &mut Context<Till>) -> Outcome<Till> {
        match event {
            Message(TillMessage::OrdersReceived(orders)) => {
                let prices = orders
                    .iter()
                    .filter_map(|it| str::from_utf8(&it.event.body()).ok()?.parse::<u64>().ok());
                goto(Counting {
                    orders: self.orders + orders.len(),
                    cents: self.cents + prices.sum::<u64>(),
                    counted: orders.iter().map(|it| it.lease).collect(),
                })
            }
            Message(TillMessage::WaitForOrders(orders, reply)) if orders <= self.orders => {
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
    let config = Config::in_memory();
    let node = Node::start_in(&system, config.clone()).await?;
    let topics = node.topics();
    let till_topics = node.topics();
    for name in ["orders", "totals"] {
        topics.create(NewTopic::named(name)).await?;
    }
    topics.subscribe("orders", NewSubscription::pull("till")).await?;
    let orders = node.worker("orders", "till");
    let till = system
        .actor()
        .start(move |scope| Till {
            scope: scope.clone(),
            topics: till_topics.clone(),
            orders: orders.clone(),
        })
        .await?;
    for cents in ["250", "420", "330"] {
        topics.publish("orders", cents).await?;
    }
    till.ask(|reply| TillMessage::WaitForOrders(3, reply), Duration::from_secs(10)).await?;
    system.stop().await?;

    // A clone of an in-memory config shares its data, so this node has the first node's events.
    let node = Node::start(config).await?;
    let total = node.topics().read("totals", Offset(0), 1).await?.events[0].body();
    assert_eq!(total, "1000");
    println!("the till published a total of {} cents while it was stopping", total.escape_ascii());
    Ok(node.stop().await?)
}
