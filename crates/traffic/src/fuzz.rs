//! Entry points for fuzzers. Each reads arbitrary bytes as one format, and must return without a panic.

use crate::log::{Batch, Requests, Wanted};
use crate::{Input, ReadOptions};

/// Any log: detects the compression, the encoding and the format.
pub fn log(bytes: &[u8]) {
    read(bytes, &ReadOptions::default());
}

/// A `--log-format` on the first line, and then a log to read by it.
pub fn given_format(bytes: &[u8]) {
    let (format, log) = bytes.split_at(memchr::memchr(b'\n', bytes).unwrap_or(bytes.len()));
    if let Ok(format) = String::from_utf8_lossy(format).parse() {
        let fields = vec![("api".into(), "request.headers.api".into())];
        read(log, &ReadOptions { format, fields, ..ReadOptions::default() });
    }
}

fn read(bytes: &[u8], options: &ReadOptions) {
    let attributes =
        ["ip", "user", "host", "method", "path", "agent", "api", "request.host"].map(String::from);
    let wanted = Wanted { attributes: &attributes, costs_matter: true, outcomes: true };
    let Ok(mut requests) = Requests::open(&[Input::bytes("fuzz", bytes)], options, wanted) else {
        return;
    };
    let (mut batch, mut last) = (Batch::default(), None);
    while let Ok(true) = requests.next(&mut batch) {
        for request in batch.requests() {
            assert!(
                last.replace(request.event.time) <= Some(request.event.time),
                "requests come in time order"
            );
            assert_eq!(request.values(&attributes).count(), attributes.len());
        }
    }
}

/// The lines of an access log.
pub fn access_log(bytes: &[u8]) {
    after("192.0.2.1 - - [29/Jan/2025:00:00:13 +0000] \"GET / HTTP/1.1\" 200 5\n", bytes);
}

/// The lines of a W3C log.
pub fn w3c(bytes: &[u8]) {
    after("#Fields: date time c-ip cs-uri-stem cs(User-Agent) sc-status time-taken\n", bytes);
}

/// The lines of a gateway's JSON log.
pub fn gateway_json(bytes: &[u8]) {
    after("{\"ts\":1738108813,\"request\":{\"uri\":\"/\"},\"duration\":0}\n", bytes);
}

/// The lines of a JSON Lines log.
pub fn json_lines(bytes: &[u8]) {
    after("{\"time\": 1738108813}\n", bytes);
}

/// The rows of a CSV log, which start with a time.
pub fn table(bytes: &[u8]) {
    after("time,user,cost,status,latency_ms\n1738108813,u,1,200,5\n", bytes);
}

/// The lines of a traffic record.
pub fn record(bytes: &[u8]) {
    after(
        "#sluicegate-record 1\tsecond\trequests\tcost\tapi\tuser\n1738108813\t1\t1\tpay\t-\n",
        bytes,
    );
}

fn after(start: &str, bytes: &[u8]) {
    log(&[start.as_bytes(), bytes].concat());
}
