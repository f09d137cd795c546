//! `/ws`, the WebSocket endpoint. The protocol's decisions are in `market/protocol/`.

mod following;
mod job;
mod outbox;
mod services;
mod task;

pub(super) use self::task::{PATH, converse, shake_hands};
