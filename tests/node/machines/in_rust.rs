//! Tests of a durable machine that the host program runs.

use std::time::Duration;

use nightdesk::states::Registry;
use nightdesk::states::statechart::*;
use nightdesk::{Config, DurableMachine, ErrorKind, NewSubscription, Node, Outbox, Publish};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{SUB, instance, last_error, send, wait_for};
use crate::support::*;

struct Oven(Box<dyn Outbox>);

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Command {
    Start,
    Open,
    Close,
    Ping,
    Break,
    Finish,
}

machine! {
    subsystem Oven("oven", Command), start Off, with(self, event, cx);

    #[derive(Serialize, Deserialize)]
    state Off in Top {
        on {
            Message(Command::Start) => goto(On),
            Message(Command::Break) => { cx.subsystem.0.publish(Publish::to("t")); panic!("a bug") }
            other @ Message(_) => Postpone(other),
        }
    }
    #[derive(Serialize, Deserialize)]
    state On in Top {
        history { Deep }
        enter { cx.start_timer("clean", Duration::from_secs(3600)) }
        regions { Regions::new().with(Heater).with(Lamp) }
        on {
            Message(Command::Open) => goto(DoorOpen),
            Message(Command::Ping) => { cx.subsystem.0.publish(Publish::to("t").path("/pinged").json(&"Start")); Handled }
            Message(Command::Finish) => Stopped,
        }
    }
    #[derive(Serialize, Deserialize)]
    state Heater in On { initial { child(Warming) } }
    #[derive(Serialize, Deserialize)]
    state Warming in Heater {
        enter { cx.timeout(Duration::from_millis(50)) }
        on { Timeout => goto(Hot) }
    }
    #[derive(Serialize, Deserialize)]
    state Hot in Heater {}
    #[derive(Serialize, Deserialize)]
    state Lamp in On {}
    #[derive(Serialize, Deserialize)]
    state DoorOpen in Top { on { Message(Command::Close) => resume(On) } }
}

impl From<()> for Hot {
    fn from((): ()) -> Self {
        Hot
    }
}

fn without_hot() -> Registry<Oven> {
    Registry::new()
        .state::<Off>()
        .state::<On>()
        .state::<Heater>()
        .state::<Warming>()
        .state::<Lamp>()
        .state::<DoorOpen>()
        .timer("clean")
}

fn oven(registry: Registry<Oven>) -> DurableMachine<Oven> {
    DurableMachine::new(
        registry,
        |_, outbox| Oven(outbox),
        |event| serde_json::from_slice(&event.body()),
    )
}

#[tokio::test]
async fn regions_history_postponing_and_timeouts_last_and_a_missing_state_is_refused() {
    let config = Config::in_memory();
    let (node, api) = start_node_with(config.clone()).await;
    node.run_machine("t", "s", oven(without_hot().state::<Hot>())).await.unwrap();
    node.topics().subscribe("t", NewSubscription::machine("s").keyed_by_path(1)).await.unwrap();
    for command in ["Ping", "Start"] {
        send(api, "a", json!(command)).await;
    }
    for key in ["a", "pinged"] {
        wait_for(api, key, "label", "On/Heater/Hot/Lamp").await;
    }
    send(api, "a", json!("Open")).await;
    wait_for(api, "a", "label", "DoorOpen").await;
    node.stop().await.unwrap();

    let node =
        Node::start(config.listen(([127, 0, 0, 1], 0).into()).admin_token(TOKEN)).await.unwrap();
    let api = Api(node.address().unwrap());
    let refusal = node.run_machine("t", "s", oven(without_hot())).await.unwrap_err();
    assert!(
        refusal.kind() == ErrorKind::Conflict
            && refusal.to_string().contains("Hot (instances in it: 1)"),
        "{refusal}"
    );
    send(api, "a", json!("Close")).await;
    api.wait_for_field(SUB, "state", "down").await;
    assert!(
        api.get(SUB).await["last_error"].as_str().unwrap().starts_with("the leader has no handler")
    );

    let migrated = without_hot().migrate::<(), Hot>("Hot").state_as::<Hot>("Ready");
    node.run_machine("t", "s", oven(migrated)).await.unwrap();
    wait_for(api, "a", "label", "On/Heater/Ready/Lamp").await;
    assert!(api.get(&instance("a")).await["timers"]["clean"].is_string());
    send(api, "a", json!("Finish")).await;
    api.wait_for_field(SUB, "instances", 1).await;
}

#[tokio::test]
async fn a_panic_fails_its_step_only_and_a_refused_event_is_a_dead_letter() {
    let (node, api) = start_node().await;
    node.run_machine("t", "s", oven(without_hot().state::<Hot>())).await.unwrap();
    let order = json!({ "kind": "path", "segments": 1 });
    api.call("PUT", SUB, json!({ "kind": "machine", "order": order, "retry": { "waits": [] } }))
        .await
        .json(201);
    for (key, command) in [("a", "Break"), ("b", "Dance"), ("b", "Open")] {
        send(api, key, json!(command)).await;
    }
    wait_for(api, "a", "parked", true).await;
    wait_for(api, "b", "label", "Off").await;
    assert_eq!(last_error(api, 0).await, "handler: oven panicked in Off during Break: a bug");
    assert!(last_error(api, 1).await.starts_with("unknown variant `Dance`"));
    assert_eq!((api.stored_count().await, &api.get(SUB).await["dead"]), (3, &json!(1)));
}
