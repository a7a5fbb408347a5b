//! A table's CSV, the control document, and the logs' entries and files; the first byte picks which.
#![no_main]

use sluicegate_control::fuzz::{document, log_entry, log_file, table};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    sluicegate_fuzz::pick(&[table, document, log_entry, log_file], bytes);
});
