//! Fuzzes the parsers of checkpoints, stored votes and backups. No input may cause a panic. Run it
//! with `fuzz/run checkpoints SECONDS`.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| nightdesk::parsers::checkpoints(bytes));
