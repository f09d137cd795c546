//! The public subsystems, composed by a host without `Node`. The examples cover their main uses.
//! These tests cover their limits, their errors and their reports.

use nightdesk::actors::System;
use nightdesk::network::{self, Network, NetworkConfig, NetworkConsumer, NetworkHandle};
use nightdesk::nodes::{self, ClusterMember, Nodes, NodesConfig, NodesConsumer, NodesHandle, Role};
use nightdesk::storage::{self, StorageConfig, StorageConsumer, StorageHandle};
use nightdesk::topics::{self, TopicsConfig, TopicsConsumer, TopicsHandle};
use nightdesk::{
    Bytes, Config, Error, ErrorKind, NewTopic, Node, NodeId, Offset, Page, Receipt, mocks,
};
use tokio::sync::mpsc;

use crate::support::{wait_until, with_timeout};

/// A consumer of every subsystem, which describes each report as text.
struct Recorder(mpsc::UnboundedSender<String>);

struct Reports(mpsc::UnboundedReceiver<String>);

fn recorder() -> (Recorder, Reports) {
    let (sender, receiver) = mpsc::unbounded_channel();
    (Recorder(sender), Reports(receiver))
}

impl Recorder {
    fn note(&self, text: String) {
        let _ = self.0.send(text);
    }
}

impl Reports {
    async fn next(&mut self) -> String {
        with_timeout(self.0.recv()).await.unwrap()
    }

    async fn skip_to(&mut self, text: &str) {
        while self.next().await != text {}
    }
}

impl StorageConsumer for Recorder {
    fn disk_full_changed(&self, is_full: bool) {
        self.note(format!("full: {is_full}"));
    }

    fn damage_changed(&self, problems: &[String]) {
        self.note(format!("damage: {}", problems.len()));
    }
}

impl NetworkConsumer for Recorder {
    fn peers_changed(&self, connected: &[NodeId]) {
        self.note(format!("peers: {}", connected.len()));
    }

    fn message_received(&self, from: NodeId, payload: Bytes) {
        self.note(format!("{from} sent {}", payload.len()));
    }
}

impl NodesConsumer for Recorder {
    fn role_changed(&self, role: Role) {
        self.note(format!("leads: {}", matches!(role, Role::Leading { .. })));
    }

    fn members_changed(&self, members: &[ClusterMember]) {
        let mut names = Vec::from_iter(members.iter().map(|it| it.name.as_str()));
        names.sort();
        self.note(format!("members: {}", names.join(" ")));
    }
}

impl TopicsConsumer for Recorder {
    fn published(&self, request: u64, result: Result<Receipt, Error>) {
        self.note(format!(
            "{request} published {:?}",
            result.map(|it| it.offset).map_err(|it| it.kind())
        ));
    }

    fn page_read(&self, request: u64, result: Result<Page, Error>) {
        self.note(format!(
            "{request} read {:?}",
            result.map(|it| it.events[0].body()).map_err(|it| it.kind())
        ));
    }
}

fn free_port() -> NetworkConfig {
    NetworkConfig::default().listen(([127, 0, 0, 1], 0).into())
}

async fn start_member(config: NodesConfig) -> (System, NodeId, Network, Nodes) {
    let system = System::new();
    let storage = storage::start(&system, StorageConfig::in_memory()).await.unwrap();
    let network = network::start(&system, &storage, free_port()).await.unwrap();
    let nodes = nodes::start(&system, &storage, &network, config).await.unwrap();
    (system, storage.node_id(), network, nodes)
}

#[tokio::test]
async fn messages_between_members_keep_their_order_and_their_limits() {
    let (system_a, a, network_a, nodes_a) = start_member(NodesConfig::default().name("a")).await;
    let (consumer, mut cluster) = recorder();
    tokio::spawn(nodes_a.report_to(consumer));
    cluster.skip_to("leads: true").await;
    assert!(nodes_a.is_leader());
    let token = nodes_a.invite().await.unwrap();
    let (system_b, b, network_b, nodes_b) =
        start_member(NodesConfig::default().name("b").join(token)).await;
    cluster.skip_to("members: a b").await;
    assert!(!nodes_b.is_leader());

    let (consumer, mut received) = recorder();
    tokio::spawn(network_b.report_to(consumer));
    received.skip_to("peers: 1").await;
    wait_until(async || network_a.connected_peers() == [b]).await;
    let send = |to, len: usize| network_a.send(to, vec![0; len].into()).map_err(|it| it.kind());
    assert_eq!(send(b, (1 << 20) + 1), Err(ErrorKind::Invalid));
    assert_eq!(send(a, 1), Err(ErrorKind::Unavailable));
    (0..500).for_each(|len| send(b, len).unwrap());
    for len in 0..500 {
        assert_eq!(received.next().await, format!("{a} sent {len}"));
    }
    // This task does not yield, so nothing is written, and the queue fills.
    let results = [(); 4].map(|()| send(b, 1 << 20));
    assert_eq!(results, [Ok(()), Ok(()), Ok(()), Err(ErrorKind::Unavailable)]);
    for _ in 0..3 {
        assert_eq!(received.next().await, format!("{a} sent {}", 1 << 20));
    }
    assert_eq!(send(b, 1 << 20), Ok(()));

    assert_eq!(nodes_a.remove("c").await.unwrap_err().kind(), ErrorKind::NotFound);
    nodes_a.remove("b").await.unwrap();
    cluster.skip_to("members: a").await;
    system_b.stop().await.unwrap();
    system_a.stop().await.unwrap();
    cluster.skip_to("leads: false").await;
    assert!(!nodes_a.is_leader());
}

#[tokio::test]
async fn a_client_for_states_publishes_in_order_while_reads_wait() {
    let system = System::new();
    let storage = storage::start(&system, StorageConfig::in_memory()).await.unwrap();
    let topics = topics::start_alone(&system, &storage, TopicsConfig::default()).await.unwrap();
    topics.create(NewTopic::named("t")).await.unwrap();
    let (consumer, mut reports) = recorder();
    let (client, serve) = topics.connect(consumer);
    let serving = tokio::spawn(serve);

    client.publish(0, "missing", "x".into()).unwrap();
    assert_eq!(reports.next().await, "0 published Err(NotFound)");
    client.read(99, "t", Offset(20), 1).unwrap();
    (0..20).for_each(|n| client.publish(n, "t", "early".into()).unwrap());
    for n in 0..20 {
        assert_eq!(reports.next().await, format!("{n} published Ok(Some({n}))"));
    }
    topics.publish("t", "late").await.unwrap();
    assert_eq!(reports.next().await, "99 read Ok(b\"late\")");

    let accepted = (0..2000).take_while(|n| client.read(*n, "t", Offset(21), 1).is_ok()).count();
    assert_eq!(accepted, 1024);
    system.stop().await.unwrap();
    for _ in 0..accepted {
        assert!(reports.next().await.ends_with("read Err(Unavailable)"));
    }
    serving.abort();
    let _ = serving.await;
    assert_eq!(client.publish(0, "t", "x".into()).unwrap_err().kind(), ErrorKind::Unavailable);
}

#[tokio::test]
async fn a_node_opens_a_folder_that_the_parts_wrote_and_its_storage_reports() {
    let folder = tempfile::tempdir().unwrap();
    let system = System::new();
    let storage = storage::start(&system, StorageConfig::on_disk(folder.path())).await.unwrap();
    let topics = topics::start_alone(&system, &storage, TopicsConfig::default()).await.unwrap();
    topics.create(NewTopic::named("t")).await.unwrap();
    topics.publish("t", [7; 10_000]).await.unwrap();
    let locked = storage::start(&System::new(), StorageConfig::on_disk(folder.path())).await;
    assert_eq!(locked.unwrap_err().kind(), ErrorKind::Storage);
    // The handles are still alive, and must not keep the folder locked.
    system.stop().await.unwrap();

    let node = Node::start(Config::on_disk(folder.path())).await.unwrap();
    assert_eq!(
        node.topics().read("t", Offset(0), 9).await.unwrap().events[0].body(),
        [7; 10_000][..]
    );
    assert_eq!(node.storage().node_id(), storage.node_id());
    assert!(node.storage().log_bytes() > 10_000);
    let (consumer, mut reports) = recorder();
    tokio::spawn(node.storage().report_to(consumer));
    assert_eq!([reports.next().await, reports.next().await], ["full: false", "damage: 0"]);
    node.stop().await.unwrap();
}

#[tokio::test]
async fn wrong_settings_of_a_part_name_their_cause() {
    let system = System::new();
    let storage = storage::start(&system, StorageConfig::in_memory()).await.unwrap();
    let port = free_port().bind().unwrap();
    let taken = NetworkConfig::default().listen(port.local_address().unwrap());
    assert_eq!(network::start(&system, &storage, taken).await.unwrap_err().kind(), ErrorKind::Port);
    network::start(&system, &storage, port.clone()).await.unwrap();
    let again = network::start(&system, &storage, port).await.unwrap_err();
    assert!(again.to_string().contains("earlier start"), "{again}");

    let portless = network::start(&system, &storage, NetworkConfig::default()).await.unwrap();
    let config = NodesConfig::default().peers(["127.0.0.1:1"]).cluster_secret("s");
    let error = nodes::start(&system, &storage, &portless, config).await.unwrap_err();
    assert_eq!(error.to_string(), "peer_listen: a node that has peers needs it");
    system.stop().await.unwrap();
}

#[test]
fn a_mock_page_has_the_given_bodies_at_consecutive_offsets() {
    let page = mocks::page(Offset(5), ["a", "b"]);
    let events = Vec::from_iter(page.events.iter().map(|it| (it.offset(), it.body())));
    assert_eq!(events, [(Offset(5), "a".into()), (Offset(6), "b".into())]);
    assert_eq!((page.next, page.events[0].id()), (Offset(7), mocks::receipt(Offset(5)).id));
}
