//! Wraps each of Nightdesk's own parsers in a function that takes arbitrary bytes and must not
//! panic. The fuzz targets in `fuzz/` call these functions. The test at the end of this file runs
//! them on mutations of the files in `fuzz/seeds`.

use futures_util::FutureExt;
use serde_json::json;

use crate::catalog::{Catalog, SealedKeys};
use crate::model::{
    Accept, Caller, EventId, Method, Offset, Record, RecordBuilder, Timestamp, TopicId,
};
use crate::signatures;
pub use crate::storage::parsers::{checkpoints, indexes};

/// Parses a log segment and the events in its entries, and applies the entries to a catalog.
pub fn frames(bytes: &[u8]) {
    let mut catalog = Catalog::default();
    for entry in crate::storage::parsers::entries(bytes) {
        for record in entry
            .data
            .get(crate::catalog::Stamp::BYTES..)
            .and_then(Record::parse_all)
            .into_iter()
            .flatten()
        {
            _ = (
                record.headers().count(),
                crate::Event::new(Offset(0), entry.time, record.bytes.to_vec().into()),
            );
        }
        let _ = catalog.apply(&entry, &SealedKeys::new());
    }
}

/// Parses what a peer sends over a connection: each payload, as a greeting and as a Raft call.
pub fn peers(mut bytes: &[u8]) {
    while let Some(Ok(payload)) = crate::network::read_payload(&mut bytes).now_or_never() {
        let _ = serde_json::from_slice::<crate::network::Hello>(&payload);
        crate::consensus::fuzz_call_parsers(payload);
    }
}

/// Parses text from a client: as a join token, an event id, a WebSocket frame, a user's proof of a
/// key, a bearer token and a session cookie.
pub fn tokens(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let checksum = crc32fast::hash(bytes).to_le_bytes();
    // Also try the bytes as a join token with a valid checksum, so that parsing goes further.
    let encoded = base64::Engine::encode(
        &base64::prelude::BASE64_URL_SAFE_NO_PAD,
        [bytes, &checksum].concat(),
    );
    _ = [&*text, &format!("ndj_{encoded}")].map(str::parse::<crate::nodes::JoinToken>);
    _ = (text.parse::<EventId>(), crate::market::protocol::parse(&text));
    crate::users::exercise_login_parsers(&text);
    if let Ok(value) = http::HeaderValue::from_bytes(bytes) {
        _ = crate::topics::bearer(&value);
        _ = crate::topics::session(&[(http::header::COOKIE, value)].into_iter().collect());
    }
}

/// Runs a request through every provider's signature scheme. The input is a line with the query,
/// lines of `name: value`, an empty line, and then the body.
pub fn signatures(bytes: &[u8]) {
    let mut lines = bytes[..bytes.len().min(60_000)].split(|byte| *byte == b'\n');
    let query = lines.next().map(String::from_utf8_lossy);
    let mut record =
        RecordBuilder::new(TopicId(1), Caller::SIGNED, Method::Post, "", query.as_deref());
    for line in lines.by_ref().take_while(|it| !it.is_empty()) {
        let (name, value) = line.split_at(memchr::memchr(b':', line).unwrap_or(0));
        record.header(&String::from_utf8_lossy(name), value.get(2..).unwrap_or_default());
    }
    lines.for_each(|line| record.body(line));
    let record = record.view();
    let now = Timestamp(1_700_000_000_000);
    let kinds =
        ["github", "stripe", "slack", "shopify", "twilio", "zoom", "meta", "standard-webhooks"]
            .map(|kind| json!({ "kind": kind }));
    for mut accept in kinds
        .into_iter()
        .chain([json!({ "kind": "hmac", "header": "x-signature", "prefix": "v=" })])
    {
        accept["secrets"] = json!(["whsec_AAAAAAAAAAAAAAAAAAAAAAAA"]);
        let accept: Accept = serde_json::from_value(accept).expect("these settings are valid");
        _ = (
            signatures::verify(&accept, "/in/t", &record, now),
            signatures::event_id(&accept, &record),
        );
        _ = signatures::signed_handshake(&accept, &accept.secrets()[0], &record);
        _ = signatures::sign_again(&accept, &record, || "http://h/".into(), now);
    }
}

#[cfg(test)]
#[test]
fn no_mutation_of_a_fuzz_seed_causes_a_panic() {
    use rand::{RngExt, SeedableRng};

    type Target = (&'static str, fn(&[u8]));
    let targets: [Target; _] = [
        ("frames", frames),
        ("indexes", indexes),
        ("checkpoints", checkpoints),
        ("peers", peers),
        ("tokens", tokens),
        ("signatures", signatures),
    ];
    for (name, target) in targets {
        let seeds =
            std::fs::read_dir(format!("{}/fuzz/seeds/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        for seed in seeds.map(|it| std::fs::read(it.unwrap().path()).unwrap()) {
            let mut rng = rand::rngs::SmallRng::seed_from_u64(seed.len() as u64);
            for changes in (0..150).map(|round| round % 4) {
                let mut bytes = seed.clone();
                for _ in 0..changes {
                    let at = rng.random_range(..=bytes.len());
                    let len = rng.random_range(1..=8);
                    // Insert the new bytes, or overwrite with them, or replace the whole tail.
                    let new = vec![[0, 0xff, b'9', rng.random()][rng.random_range(..4usize)]; len];
                    bytes.splice(
                        at..[at, at + len, at + len, usize::MAX][rng.random_range(..4usize)]
                            .min(bytes.len()),
                        new,
                    );
                }
                assert!(
                    std::panic::catch_unwind(|| target(&bytes)).is_ok(),
                    "{name}: {}",
                    bytes.escape_ascii()
                );
            }
        }
    }
}
