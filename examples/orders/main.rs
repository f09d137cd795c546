//! Runs orders as durable machines: `cargo run --example orders`. One order is paid and shipped, and another is cancelled
//! when its time to pay is over. docs/guides/orders.md explains it.

mod order;
#[cfg(test)]
mod tests;

use std::time::Duration;

use nightdesk::{
    Config, DurableMachine, Error, NewSubscription, NewTopic, Node, Offset, Topics, Worker,
};

use self::order::{Input, Order};

type AnyError = Box<dyn std::error::Error + Send + Sync>;

/// Sends an input to the order whose key is `path`. A repeat with the same `id` is stored once.
async fn send(topics: &Topics, path: &str, id: &str, input: Input) -> Result<(), AnyError> {
    let request = http::Request::post(path)
        .header("idempotency-key", id)
        .body(serde_json::to_vec(&input)?)?;
    topics.publish_request("shop", request).await?;
    Ok(())
}

/// The outside work. A real one would call a payment provider, with the event's id as the idempotency key.
async fn make_charges(charges: Worker, topics: Topics) -> Result<(), AnyError> {
    loop {
        for job in charges.receive(10, Duration::from_secs(20)).await? {
            send(&topics, job.event.path(), &job.event.id().to_string(), Input::Charged).await?;
            charges.ack(&[job.lease]).await?;
        }
    }
}

async fn run_orders(node: &Node, time_to_pay: Duration) -> Result<(), Error> {
    let machine = DurableMachine::new(
        order::registry(),
        move |key, outbox| Order { key: key.into(), outbox, time_to_pay },
        |event| serde_json::from_slice::<Input>(&event.body()),
    );
    node.run_machine("shop", "order", machine).await?;
    node.topics().subscribe("shop", NewSubscription::machine("order").keyed_by_path(2)).await
}

#[tokio::main]
async fn main() -> Result<(), AnyError> {
    let node = Node::start(Config::in_memory()).await?;
    let topics = node.topics();
    for name in ["shop", "charges", "outcomes"] {
        topics.create(NewTopic::named(name)).await?;
    }
    topics.subscribe("charges", NewSubscription::pull("payments")).await?;
    tokio::spawn(make_charges(node.worker("charges", "payments"), node.topics()));
    // A real shop would allow 30 minutes.
    run_orders(&node, Duration::from_secs(3)).await?;

    send(&topics, "/orders/42", "1", Input::Place { cents: 1200 }).await?;
    send(&topics, "/orders/42", "2", Input::Pay).await?;
    send(&topics, "/orders/42", "3", Input::Ship).await?;
    send(&topics, "/orders/43", "4", Input::Place { cents: 500 }).await?;
    for offset in [Offset(0), Offset(1)] {
        let outcome = &topics.wait("outcomes", offset, 1).await?.events[0];
        println!("{} is {}", outcome.path(), outcome.body().escape_ascii());
        assert_eq!(outcome.body() == "shipped", outcome.path() == "/orders/42");
    }
    Ok(node.stop().await?)
}
