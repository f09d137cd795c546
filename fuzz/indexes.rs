//! Fuzzes the parser of index files, which locate the events in a sealed chunk of the log. No input
//! may cause a panic. Run it with `fuzz/run indexes SECONDS`.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| nightdesk::parsers::indexes(bytes));
