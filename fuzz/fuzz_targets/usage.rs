//! Stored usage: the usage file, the journal file and a value in Redis; the first byte picks which.
#![no_main]

use std::sync::Arc;

use sluicegate::{Micros, Timestamp};
use sluicegate_core::fleet::{Fleet, Settings};
use sluicegate_core::membership::{Membership, NodeId};
use sluicegate_core::memory::Memory;
use sluicegate_core::{Charge, Now, Op};
use sluicegate_fuzz::{REQUEST, START, limiter, pick};

fn journal_file(bytes: &[u8]) {
    let (memory, membership) = (Memory::new(1000, [7; _]), Membership::new(NodeId(1)));
    let settings = Settings { timeout: Micros::SECOND, retries: 0, leases: true, fleet_size: 1 };
    let fleet = Fleet::new(settings, Arc::new(memory), Arc::new(membership));
    sluicegate::fuzz::journal_file(bytes, &fleet);
    fleet.save(|bucket| Some(bucket.key.clone()), Now { wall: START, steady: START });
}

/// Whatever is read can be charged by every algorithm.
fn redis_value(bytes: &[u8]) {
    let Some(usage) = sluicegate_stores::read_redis_value(bytes, START) else { return };
    limiter().rules().select(REQUEST.into_iter(), Timestamp::EPOCH, |selected| {
        for op in [Op::Take, Op::Force, Op::Refund] {
            let mut usage = usage.clone();
            usage.apply_alone(&Charge::new(*selected.quota, 1, op), START);
            usage.used(START);
        }
    });
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    pick(&[sluicegate::fuzz::usage_file, journal_file, redis_value], bytes);
});
