use std::sync::{Arc, mpsc};
use std::time::Duration;

use nightdesk_states::{Rig, Trace};
use serde_json::{Value, json};

use super::{line, pass};
use crate::market::protocol::{ClientCommand, parse};
use crate::market::store::PutResult;
use crate::market::{Market, MarketClient, MarketMessage, MockMarketIo, Requester};
use crate::model::limits;

crate::scenarios::scenarios!(
    a_late_supplier_has_each_request_once_and_a_repeat_is_answered_from_the_cache,
    a_rival_gets_no_offer_and_no_id_until_all_has_expired,
    a_scope_narrows_what_is_seen_and_said
);

struct Floor {
    rig: Rig<Market>,
    answers: mpsc::Receiver<MarketMessage>,
    members: u64,
}

impl Floor {
    fn new() -> Self {
        let (mut ledger, (found, answers)) = (MockMarketIo::new(), mpsc::channel());
        let stored = found.clone();
        ledger.expect_find().returning(move |asker, draft| {
            found.send(MarketMessage::Found(asker, draft, Ok(Vec::new()))).unwrap()
        });
        ledger.expect_store().returning(move |asker, record| {
            stored.send(MarketMessage::Stored(asker, record, Ok(PutResult::Stored))).unwrap()
        });
        Floor { rig: Rig::new(Market { ledger: Box::new(ledger) }), answers, members: 0 }
    }

    fn join(&mut self, name: &'static str, subjects: Option<&[String]>) -> Arc<MarketClient> {
        self.members += 1;
        MarketClient {
            number: self.members,
            pass: pass(name, subjects),
            line: line(name, &self.rig.trace()),
        }
        .into()
    }

    fn say(&mut self, member: &Arc<MarketClient>, frame: Value) -> &mut Self {
        let (reference, Ok(ClientCommand::Market(order))) = parse(&frame.to_string()) else {
            panic!("{frame}")
        };
        self.rig.send(MarketMessage::Order(
            Requester { member: member.clone(), reference, _room: None },
            order,
        ));
        self.answers.try_iter().for_each(|answer| _ = self.rig.send(answer));
        self
    }

    fn subscribe(&mut self, member: &Arc<MarketClient>, channel: &str) -> &mut Self {
        self.say(member, json!({ "op": "subscribe", "channel": channel }))
    }

    fn publish(
        &mut self,
        member: &Arc<MarketClient>,
        channel: &str,
        id: &str,
        ttl: &str,
    ) -> &mut Self {
        self.say(member, json!({ "op": "publish", "channel": channel, "id": id, "ttl": ttl }))
    }
}

fn a_late_supplier_has_each_request_once_and_a_repeat_is_answered_from_the_cache() -> Trace {
    let mut floor = Floor::new();
    let [buyer, supplier, again] =
        ["buyer", "supplier", "buyer"].map(|name| floor.join(name, None));
    floor
        .publish(&buyer, "request/hotels/paris", "r1", "9s")
        .subscribe(&supplier, "request/hotels/*")
        .subscribe(&supplier, "request/*");
    floor
        .publish(&buyer, "request/hotels/rome", "r2", "9s")
        .publish(&supplier, "offer/r1", "o1", "9s");
    floor.publish(&again, "request/hotels/paris", "r1", "9s").rig.trace()
}

fn a_rival_gets_no_offer_and_no_id_until_all_has_expired() -> Trace {
    let mut floor = Floor::new();
    let [buyer, supplier, rival] =
        ["buyer", "supplier", "rival"].map(|name| floor.join(name, None));
    floor.subscribe(&rival, "offer/r1").publish(&buyer, "request/a", "r1", "1s");
    floor
        .publish(&supplier, "offer/r1", "o1", "2s")
        .publish(&rival, "offer/r1", "o1", "1s")
        .rig
        .advance(Duration::from_secs(3));
    floor
        .publish(&rival, "request/a", "r1", "1s")
        .publish(&supplier, "offer/r1", "o2", "1s")
        .rig
        .advance(Duration::from_secs(1));
    floor.publish(&rival, "request/a", "r1", "1s");
    floor
        .say(
            &supplier,
            json!({ "op": "publish", "channel": "offer/r1", "id": "o3", "to": "buyer" }),
        )
        .rig
        .trace()
}

fn a_scope_narrows_what_is_seen_and_said() -> Trace {
    let mut floor = Floor::new();
    let (buyer, narrow) =
        (floor.join("buyer", None), floor.join("narrow", Some(&["hotels/*".into()])));
    floor.subscribe(&narrow, "request/cars").subscribe(&narrow, "request/*");
    floor.publish(&buyer, "request/cars", "r1", "9s").publish(
        &buyer,
        "request/hotels/paris",
        "r2",
        "9s",
    );
    floor
        .publish(&narrow, "offer/r1", "o1", "9s")
        .publish(&narrow, "request/cars", "r3", "9s")
        .rig
        .trace()
}

#[test]
fn one_that_is_over_its_limits_leaves_room_for_others_and_has_it_back_in_time() {
    let mut floor = Floor::new();
    let ([greedy, other], data) =
        (["greedy", "other"].map(|name| floor.join(name, None)), "x".repeat(250_000));
    let data = serde_json::value::to_raw_value(&data).unwrap();
    let publish = |floor: &mut Floor, member: &Arc<MarketClient>, id: usize| {
        let (_, Ok(ClientCommand::Market(crate::market::MarketCommand::Publish(mut draft)))) =
            parse(&format!(r#"{{"op":"publish","channel":"request/a","id":"{id}"}}"#))
        else {
            panic!()
        };
        draft.data = data.clone();
        floor.rig.send(MarketMessage::Found(
            Requester { member: member.clone(), reference: None, _room: None },
            draft,
            Ok(Vec::new()),
        ));
        floor.answers.try_recv().map(|stored| _ = floor.rig.send(stored)).is_ok()
    };
    let taken = (0..1000).take_while(|id| publish(&mut floor, &greedy, *id)).count();
    assert_eq!(taken, limits::MARKET_BYTES_PER_SENDER / 250_520);
    assert!(publish(&mut floor, &other, 1000));
    floor.rig.advance(limits::DEFAULT_TTL * 2);
    assert!(publish(&mut floor, &greedy, 1001));
    (0..=limits::SOCKET_SUBSCRIPTIONS)
        .for_each(|n| _ = floor.subscribe(&greedy, &format!("offer/x{n}")));
    assert_eq!(floor.rig.trace().to_string().matches("at most 1024 subscriptions").count(), 1);
}
