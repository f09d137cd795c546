//! Tests of a node that is embedded as a library in a host program, and shares a `System` (the
//! supervisor of actors) with the host's own subsystems.

use nightdesk::actors::System;
use nightdesk::states::prelude::*;
use nightdesk::{Config, ErrorKind, NewTopic, Node, Offset};
use tokio::task::JoinSet;

use crate::support::with_timeout;

/// A subsystem of the host's, which panics on its first message.
struct Faulty;

#[derive(Debug)]
struct Armed;

impl Subsystem for Faulty {
    const NAME: &'static str = "faulty";
    type Message = ();

    fn initial(&mut self) -> Target<Self> {
        Armed.into()
    }
}

impl State<Faulty> for Armed {
    type Parent = Top;

    fn handle(&mut self, event: Event<()>, _: &mut Context<Faulty>) -> Outcome<Faulty> {
        if let Message(()) = event { panic!("a bug") } else { Parent(event) }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_panic_under_load_stops_the_node_loses_nothing_and_frees_the_folder() {
    let folder = tempfile::tempdir().unwrap();
    let config = Config::on_disk(folder.path()).listen(([127, 0, 0, 1], 0).into());
    let node = Node::start(config.clone()).await.unwrap();
    let topics = node.topics();
    let faulty = node.system().actor().start(|_| Faulty).await.unwrap();
    topics.create(NewTopic::named("t")).await.unwrap();
    let mut publishers = JoinSet::new();
    for topics in vec![topics.clone(); 8] {
        publishers.spawn(async move {
            let mut receipts = Vec::new();
            while let Ok(receipt) = topics.publish("t", "x").await {
                receipts.push(receipt);
            }
            receipts
        });
    }
    with_timeout(topics.wait("t", Offset(100), 1)).await.unwrap();
    faulty.send(()).await.unwrap();

    let error = with_timeout(node.stopped()).await.unwrap_err();
    let panic = error.panic().unwrap();
    assert_eq!(
        (error.kind(), panic.subsystem, &*panic.path, &*panic.cause),
        (ErrorKind::Failed, "faulty", &["Armed"][..], "a bug")
    );
    assert!(
        folder.path().join("group-0/end").exists(),
        "storage, the last to stop, closed its log"
    );
    assert_eq!(
        with_timeout(topics.wait("t", Offset(u64::MAX), 1)).await.unwrap_err().kind(),
        ErrorKind::Unavailable
    );

    let restarted = Node::start(config).await.unwrap();
    for receipt in with_timeout(publishers.join_all()).await.concat() {
        assert_eq!(
            restarted.topics().read("t", receipt.offset.unwrap(), 1).await.unwrap().events[0].id(),
            receipt.id
        );
    }
}

#[tokio::test]
async fn a_host_starts_only_what_it_needs_in_a_system_of_its_own() {
    let system = System::new();
    system.actor().start(|_| Faulty).await.unwrap();
    let node = Node::start_in(&system, Config::in_memory().without_delivery()).await.unwrap();
    let names = Vec::from_iter(system.status().into_iter().map(|status| status.name));
    assert_eq!(
        (&names[..], node.address()),
        (
            &[
                "faulty",
                "storage",
                "network",
                "market",
                "consensus",
                "clock",
                "sync",
                "compaction",
                "nodes",
                "fleet",
                "topics",
                "timers",
                "founding",
                "users"
            ][..],
            None
        )
    );
    assert_eq!(node.topics().publish("t", "x").await.unwrap_err().kind(), ErrorKind::NotFound);
    drop(node);
    with_timeout(system.stopped()).await.unwrap();
}

/// The usual error type of a web application. An impl of `From` for an associated type, in this crate or a dependency,
/// makes its conversion fail to compile.
struct HostError(Box<dyn std::error::Error>);

impl<E: Into<Box<dyn std::error::Error>>> From<E> for HostError {
    fn from(error: E) -> Self {
        HostError(error.into())
    }
}

#[tokio::test]
async fn a_host_may_convert_every_error_into_its_own_type() {
    let node = Node::start(Config::in_memory()).await.unwrap();
    let HostError(error) = node.topics().publish("missing", "x").await.unwrap_err().into();
    assert_eq!(error.downcast::<nightdesk::Error>().unwrap().kind(), ErrorKind::NotFound);
}
