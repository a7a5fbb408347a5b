//! The replies of Nacos and Apollo.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| sluicegate_control::fuzz::centre_replies(bytes));
