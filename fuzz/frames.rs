//! Fuzzes the parsers of log segments and their entries, and applying those entries to the catalog.
//! No input may cause a panic. Run it with `fuzz/run frames SECONDS`.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| nightdesk::parsers::frames(bytes));
