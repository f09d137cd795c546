//! Fuzzes the verification of webhook signatures, for every provider. No input may cause a panic.
//! Run it with `fuzz/run signatures SECONDS`.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| nightdesk::parsers::signatures(bytes));
