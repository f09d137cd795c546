//! Fuzzes the parsers of the messages that one node sends to another. No input may cause a panic.
//! Run it with `fuzz/run peers SECONDS`.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| nightdesk::parsers::peers(bytes));
