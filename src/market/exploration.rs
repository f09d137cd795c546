//! The inputs with which the explorer drives the market.

use std::sync::Arc;

use nightdesk_states::{Exploration, Trace};

use super::MarketMessage::*;
use super::protocol::{ClientCommand, parse};
use super::store::PutResult;
use super::tests::{grant_for, tracing_sink};
use super::{Market, MarketClient, MockMarketIo, Requester};
use crate::exploration::{answer, explorer};

pub(crate) fn explore() -> Exploration {
    let outbox = tracing_sink("ann", &Trace::new());
    let client = Arc::new(MarketClient { id: 1, grant: grant_for("ann", None), outbox });
    let copy =
        |it: &Requester| Requester { client: it.client.clone(), reference: None, _permit: None };
    let command = move |frame: &str| {
        let (reference, Ok(ClientCommand::Market(command))) = parse(frame) else {
            panic!("{frame}")
        };
        Command(Requester { client: client.clone(), reference, _permit: None }, command)
    };
    explorer(move |replies| {
        let mut io = MockMarketIo::new();
        answer!(replies, io.expect_find(), (requester, draft) => [Found(requester, draft, Ok(Vec::new()))]);
        answer!(replies, io.expect_store(), (requester, record) => [
            Stored(copy(&requester), record.clone(), Err("that is down".into())),
            Stored(requester, record, Ok(PutResult::Stored)),
        ]);
        Market { io: Box::new(io) }
    })
    .messages(move |_| {
        let request = r#"{"op":"publish","channel":"request/a","id":"r1","ttl":"1s"}"#;
        [command(request), command(r#"{"op":"subscribe","channel":"request/*"}"#), Left(1)]
    })
    .wait(std::time::Duration::from_secs(5))
.run()
}
