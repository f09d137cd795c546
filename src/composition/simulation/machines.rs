//! The simulation's durable machine, in the topic `bank`. Its instances are accounts, which pay each other by publishing
//! events, at once or from a timer. The checker compares their states with the topic.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, from_value, json};

use super::Breaches;
use super::api::put_subscription;
use super::clients::World;
use crate::model::Caller;
use crate::topics::Consistency;
use crate::{NewTopic, Offset, Topics};

pub(super) const TOPIC: &str = "bank";
const ACCOUNTS: u64 = 6;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct MachineHistory {
    /// The topic's events, apart from timers: each one's offset, account and body.
    pub(super) inputs: Vec<(u64, String, Transfer)>,
    pub(super) accounts: BTreeMap<String, Account>,
}

/// A debit has `to`. A credit has `debit`, the offset of the input that caused it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Transfer {
    amount: i64,
    to: Option<String>,
    pub(super) debit: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Account {
    pub(super) balance: i64,
    /// The offsets of the inputs that have taken effect, in order.
    pub(super) applied: Vec<u64>,
    /// The credits that the timer will publish.
    unsent: Vec<Value>,
}

pub(super) async fn create(topics: &Topics, url: String) -> Option<()> {
    _ = topics.create(NewTopic::named(TOPIC)).await;
    let spec = json!({
        "name": TOPIC, "kind": "machine", "url": url, "order": { "kind": "path", "segments": 1 }, "timeout": "4s",
        "retry": { "waits": ["100ms"] },
    });
    put_subscription(topics, TOPIC, spec).await
}

pub(super) async fn order_transfer(topics: &Topics, random: u64) {
    let [from, to] = [random, random >> 8].map(|it| format!("/{}", it % ACCOUNTS));
    let body =
        json!(Transfer { amount: (random >> 16) as i64 % 100 + 1, to: Some(to), debit: None });
    _ = topics
        .publish_request(TOPIC, http::Request::post(from).body(body.to_string()).unwrap())
        .await;
}

/// The handler.
pub(super) fn step(request: &[u8]) -> String {
    let request: Value = serde_json::from_slice(request).unwrap();
    let mut account =
        from_value::<Option<Account>>(request["state"].clone()).unwrap().unwrap_or_default();
    let (event, mut answer) = (&request["input"]["event"], json!({}));
    match event["offset"].as_u64() {
        None => answer["publish"] = std::mem::take(&mut account.unsent).into(),
        Some(offset) => {
            let Transfer { amount, to, .. } = from_value(event["json"].clone()).unwrap();
            account.applied.push(offset);
            account.balance += if to.is_some() { -amount } else { amount };
            let credit = to.map(|to| json!({ "topic": TOPIC, "path": to, "json": Transfer { amount, to: None, debit: Some(offset) } }));
            match credit {
                Some(credit) if amount % 2 == 0 => answer["publish"] = json!([credit]),
                Some(credit) => {
                    account.unsent.push(credit);
                    answer["timers"] = json!({ "send": "300ms" });
                }
                None => {}
            }
        }
    }
    answer["label"] = json!(if account.balance < 0 { "Open/Overdrawn" } else { "Open/InCredit" });
    answer["state"] = json!(account);
    answer.to_string()
}

impl World {
    /// Reads the topic and the accounts. Returns `None` while a step or a timer is still to come.
    pub(super) async fn read_accounts(self, topics: Topics) -> Option<()> {
        let (names, mut history) = ((TOPIC, TOPIC), MachineHistory::default());
        let read = |topic: &crate::catalog::Topic, it: &crate::catalog::Subscription| {
            (it.backlog(topic.retained()), it.parked_instances(), topic.next)
        };
        let before = topics
            .handles
            .reader
            .subscription(TOPIC, TOPIC, Consistency::Strong, read)
            .await
            .ok()?;
        for key in (0..ACCOUNTS).map(|it| format!("/{it}")) {
            let found = match topics.handles.instances().get(names, &key).await {
                Err(crate::topics::Rejection::NoInstance(_)) => continue,
                found => found.ok()?,
            };
            if found.parked_at.is_some() {
                topics.handles.instances().go_on(Caller::HOST, names, &key, false).await.ok()?;
            }
            let account: Account = serde_json::from_str(&found.instance.state).ok()?;
            // A timer that a wrong clock has set far ahead is brought forward, as an operator would do.
            let soon = topics.handles.reader.now().plus(std::time::Duration::from_secs(2));
            if found.instance.head.timers.values().any(|it| it.created_at() > soon) {
                let update = |now| {
                    Ok(crate::model::InstanceUpdate {
                        timers: [("send".into(), Some(now))].into(),
                        ..Default::default()
                    })
                };
                topics
                    .handles
                    .instances()
                    .change(Caller::HOST, names, &key, None, update)
                    .await
                    .ok()?;
            }
            history.accounts.insert(key, found.instance.head.timers.is_empty().then_some(account)?);
        }
        let mut next = Offset(0);
        while next < before.2 {
            let page = topics.read(TOPIC, next, 500).await.ok()?;
            let inputs = page.events.iter().filter(|it| !it.is_machine_timer());
            history.inputs.extend(inputs.map(|it| {
                (it.offset().0, it.path().into(), serde_json::from_slice(&it.body()).unwrap())
            }));
            next = page.next;
        }
        let after = topics
            .handles
            .reader
            .subscription(TOPIC, TOPIC, Consistency::Strong, read)
            .await
            .ok()?;
        (before == after && after.0 == 0).then(|| *self.machines.lock() = history)
    }
}

impl MachineHistory {
    pub(super) fn check(&self) -> Breaches {
        let mut breaches = Breaches::new();
        let total: i64 = self.accounts.values().map(|it| it.balance).sum();
        if total != 0 {
            breaches.insert("changed total", total.to_string());
        }
        for (offset, key, transfer) in &self.inputs {
            let applied = self
                .accounts
                .get(key)
                .into_iter()
                .flat_map(|it| &it.applied)
                .filter(|it| *it == offset)
                .count();
            let credits = self.inputs.iter().filter(|it| it.2.debit == Some(*offset)).count();
            if applied != 1 || credits != usize::from(transfer.to.is_some()) {
                let kind = if applied > 1 || credits > 1 { "double commit" } else { "lost step" };
                breaches.entry(kind).or_insert(format!(
                    "{offset}: applied {applied} times, with {credits} credits"
                ));
            }
        }
        if let Some(account) = self.accounts.values().find(|it| !it.applied.is_sorted()) {
            breaches.insert("steps out of order", format!("{account:?}"));
        }
        breaches
    }
}
