//! Tests the market's states with mock clients and a mock store. The scenarios' traces are compared
//! with the files in `snapshots/`.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use nightdesk_states::{Rig, Trace};
use serde_json::{Value, json};

use super::{grant_for, tracing_sink};
use crate::market::protocol::{ClientCommand, parse};
use crate::market::store::PutResult;
use crate::market::{Market, MarketClient, MarketMessage, MockMarketIo, Requester};
use crate::model::limits;

crate::scenarios::scenarios!(
    a_late_supplier_has_each_request_once_and_a_repeat_is_answered_from_the_cache,
    a_rival_gets_no_offer_and_no_id_until_all_has_expired,
    a_scope_narrows_what_is_seen_and_said
);

/// A market whose store finds no records from other nodes, and accepts every record.
struct TestMarket {
    rig: Rig<Market>,
    /// The mock store's results, which have not yet been passed to the market.
    answers: mpsc::Receiver<MarketMessage>,
    /// How many clients have joined.
    client_count: u64,
}

impl TestMarket {
    fn new() -> Self {
        let mut io = MockMarketIo::new();
        let (found, answers) = mpsc::channel();
        let stored = found.clone();
        io.expect_find().returning(move |requester, draft| {
            found.send(MarketMessage::Found(requester, draft, Ok(Vec::new()))).unwrap()
        });
        io.expect_store().returning(move |requester, record| {
            stored.send(MarketMessage::Stored(requester, record, Ok(PutResult::Stored))).unwrap()
        });
        TestMarket { rig: Rig::new(Market { io: Box::new(io) }), answers, client_count: 0 }
    }

    fn join(&mut self, name: &'static str, subjects: Option<&[String]>) -> Arc<MarketClient> {
        self.client_count += 1;
        MarketClient {
            id: self.client_count,
            grant: grant_for(name, subjects),
            outbox: tracing_sink(name, &self.rig.trace()),
        }
        .into()
    }

    /// Sends a client's frame to the market, followed by the store's results.
    fn send_frame(&mut self, client: &Arc<MarketClient>, frame: Value) -> &mut Self {
        let (reference, Ok(ClientCommand::Market(command))) = parse(&frame.to_string()) else {
            panic!("{frame}")
        };
        self.rig.send(MarketMessage::Command(
            Requester { client: client.clone(), reference, _permit: None },
            command,
        ));
        self.answers.try_iter().for_each(|answer| _ = self.rig.send(answer));
        self
    }

    fn subscribe(&mut self, client: &Arc<MarketClient>, channel: &str) -> &mut Self {
        self.send_frame(client, json!({ "op": "subscribe", "channel": channel }))
    }

    fn publish(
        &mut self,
        client: &Arc<MarketClient>,
        channel: &str,
        id: &str,
        ttl: &str,
    ) -> &mut Self {
        self.send_frame(
            client,
            json!({ "op": "publish", "channel": channel, "id": id, "ttl": ttl }),
        )
    }
}

fn a_late_supplier_has_each_request_once_and_a_repeat_is_answered_from_the_cache() -> Trace {
    let mut market = TestMarket::new();
    let [buyer, supplier, buyer_again] =
        ["buyer", "supplier", "buyer"].map(|name| market.join(name, None));
    market
        .publish(&buyer, "request/hotels/paris", "r1", "9s")
        .subscribe(&supplier, "request/hotels/*")
        .subscribe(&supplier, "request/*");
    market
        .publish(&buyer, "request/hotels/rome", "r2", "9s")
        .publish(&supplier, "offer/r1", "o1", "9s");
    market.publish(&buyer_again, "request/hotels/paris", "r1", "9s").rig.trace()
}

fn a_rival_gets_no_offer_and_no_id_until_all_has_expired() -> Trace {
    let mut market = TestMarket::new();
    let [buyer, supplier, rival] =
        ["buyer", "supplier", "rival"].map(|name| market.join(name, None));
    market.subscribe(&rival, "offer/r1").publish(&buyer, "request/a", "r1", "1s");
    market
        .publish(&supplier, "offer/r1", "o1", "2s")
        .publish(&rival, "offer/r1", "o1", "1s")
        .rig
        .advance(Duration::from_secs(3));
    market
        .publish(&rival, "request/a", "r1", "1s")
        .publish(&supplier, "offer/r1", "o2", "1s")
        .rig
        .advance(Duration::from_secs(1));
    market.publish(&rival, "request/a", "r1", "1s");
    market
        .send_frame(
            &supplier,
            json!({ "op": "publish", "channel": "offer/r1", "id": "o3", "to": "buyer" }),
        )
        .rig
        .trace()
}

fn a_scope_narrows_what_is_seen_and_said() -> Trace {
    let mut market = TestMarket::new();
    let buyer = market.join("buyer", None);
    let narrow = market.join("narrow", Some(&["hotels/*".into()]));
    market.subscribe(&narrow, "request/cars").subscribe(&narrow, "request/*");
    market.publish(&buyer, "request/cars", "r1", "9s").publish(
        &buyer,
        "request/hotels/paris",
        "r2",
        "9s",
    );
    market
        .publish(&narrow, "offer/r1", "o1", "9s")
        .publish(&narrow, "request/cars", "r3", "9s")
        .rig
        .trace()
}

#[test]
fn a_sender_at_its_quota_blocks_nobody_else_and_can_publish_again_after_expiry() {
    let mut market = TestMarket::new();
    let [greedy, other] = ["greedy", "other"].map(|name| market.join(name, None));
    let data = "x".repeat(250_000);
    let data = serde_json::value::to_raw_value(&data).unwrap();
    let publish = |market: &mut TestMarket, client: &Arc<MarketClient>, id: usize| {
        let (_, Ok(ClientCommand::Market(crate::market::MarketCommand::Publish(mut draft)))) =
            parse(&format!(r#"{{"op":"publish","channel":"request/a","id":"{id}"}}"#))
        else {
            panic!()
        };
        draft.data = data.clone();
        market.rig.send(MarketMessage::Found(
            Requester { client: client.clone(), reference: None, _permit: None },
            draft,
            Ok(Vec::new()),
        ));
        market.answers.try_recv().map(|stored| _ = market.rig.send(stored)).is_ok()
    };
    let accepted = (0..1000).take_while(|id| publish(&mut market, &greedy, *id)).count();
    // Each record counts as its data, its ids and subject, and 512 bytes of overhead.
    assert_eq!(accepted, limits::MARKET_BYTES_PER_SENDER / 250_520);
    assert!(publish(&mut market, &other, 1000));
    market.rig.advance(limits::DEFAULT_TTL * 2);
    assert!(publish(&mut market, &greedy, 1001));
    (0..=limits::SOCKET_SUBSCRIPTIONS)
        .for_each(|n| _ = market.subscribe(&greedy, &format!("offer/x{n}")));
    assert_eq!(market.rig.trace().to_string().matches("at most 1024 subscriptions").count(), 1);
}
