//! A node with a Rust machine for the subscription `s` of the topic `t0`. It takes the arguments that benches/kit.py gives
//! `nightdesk serve`.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use nightdesk::states::Registry;
use nightdesk::states::statechart::*;
use nightdesk::{Config, DurableMachine, Node, Outbox, Publish};
use serde::{Deserialize, Serialize};

struct Counter(Box<dyn Outbox>);

machine! {
    subsystem Counter("counter", ()), start Counting { count: 0, text: String::new() }, with(self, event, cx);

    #[derive(Serialize, Deserialize)]
    state Counting { count: u64, text: String } in Top {
        on {
            Message(()) => {
                self.count += 1;
                self.text = format!("{:0200}", self.count);
                cx.timeout(Duration::from_secs(86_400));
                cx.subsystem.0.publish(Publish::to("t").body("x".repeat(100)));
                Handled
            }
        }
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments = Vec::from_iter(std::env::args().skip(2));
    let flags: HashMap<&str, &str> =
        arguments.chunks_exact(2).map(|it| (&*it[0], &*it[1])).collect();
    let config = Config::on_disk(flags["--data"])
        .name(flags["--name"])
        .listen(flags["--listen"].parse()?)
        .peer_listen(flags["--peer-listen"].parse()?)
        .peers(flags["--peers"].split(','))
        .cluster_secret(std::env::var("NIGHTDESK_CLUSTER_SECRET")?)
        .admin_token(std::env::var("NIGHTDESK_ADMIN_TOKEN")?);
    let node = Node::start(config).await?;
    println!("started");
    let machine = DurableMachine::new(
        Registry::new().state::<Counting>(),
        |_, outbox| Counter(outbox),
        |_| Ok::<_, Infallible>(()),
    );
    node.run_machine("t0", "s", machine).await?;
    Ok(node.stopped().await?)
}
