//! What nodes send to a token server: calls, charges and ids' records; the first byte picks which.
#![no_main]

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use sluicegate::{Micros, Request, RuleName};
use sluicegate_core::record::{Payload, Record, RecordOp, from_payload};
use sluicegate_core::store::BucketCharge;
use sluicegate_core::{Charge, Key, Op, Quota};
use sluicegate_fuzz::{edited, limiter, pick};
use sluicegate_stores::remote::{Permission, Served, ServedStore, serve};

/// The payload of `SG.STORE`.
fn call(bytes: &[u8]) {
    _ = serve(limiter(), bytes, Permission::CHANGE);
}

/// The charges of a batch, which a fuzzer cannot give the right fingerprint.
fn batch(bytes: &[u8]) {
    let limiter = limiter();
    _ = serve(limiter, &sluicegate_stores::remote::fuzz_batch(limiter, bytes), Permission::CHANGE);
}

/// Edits what the store keeps for an id, and then repeats and settles its request.
fn record(edits: &[u8]) {
    static IDS: AtomicU64 = AtomicU64::new(0);
    let (limiter, id) = (limiter(), IDS.fetch_add(1, Relaxed).to_string());
    let user = [("user", &id)];
    let ask = || serde_json::to_vec(&limiter.ask(Request::new(&user).cost(5).id(&id)).wait());
    let on_record = |op, payload: Option<Payload>| {
        let (bucket, key) = (RuleName::new("sluicegate:id"), Key::of(id.as_bytes()).into_owned());
        let charge = Charge::new(Quota::Record(Micros::SECOND), 0, op);
        match limiter.apply([BucketCharge { bucket, key, charge, payload }].into()) {
            Served::Ready(Ok(verdicts)) => verdicts.payload,
            _ => unreachable!("the memory store answers at once"),
        }
    };
    ask().expect("a decision can be sent");
    let kept = on_record(Op::Peek, None).and_then(|payload| from_payload(&payload));
    let Record { claimant, payload, .. } = kept.expect("the request is admitted");
    on_record(Op::Record(RecordOp::Write(claimant)), Some(edited(payload, edits).into()));
    ask().expect("a decision can be sent");
    _ = limiter.settle(id.as_bytes(), if edits.len().is_multiple_of(2) { 1 } else { 9 }).wait();
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| pick(&[call, batch, record], bytes));
