//! Fuzzes the parsers of client input: tokens, keys, login challenges, cookies and WebSocket
//! frames. No input may cause a panic. Run it with `fuzz/run tokens SECONDS`.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| nightdesk::parsers::tokens(bytes));
