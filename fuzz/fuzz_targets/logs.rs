//! Each log format and the traffic record; the first byte picks which.
#![no_main]

use sluicegate_traffic::fuzz::{
    access_log, gateway_json, given_format, json_lines, log, record, table, w3c,
};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let readers = [log, access_log, json_lines, table, record, given_format, w3c, gateway_json];
    sluicegate_fuzz::pick(&readers, bytes);
});
