//! The RESP command parser.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| sluicegate_server::fuzz::resp_commands(bytes));
