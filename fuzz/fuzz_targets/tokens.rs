//! The files of tokens.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| sluicegate_server::fuzz::tokens_file(text));
