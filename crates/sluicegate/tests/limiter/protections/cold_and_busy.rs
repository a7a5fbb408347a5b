//! Warm-up and concurrency limits.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::*;
use sluicegate::TicketError;

const COLD: &str = "{name: db, limit: 5000/s, warm_up: {period: 30s, cold_factor: 3}}";

impl Rig {
    fn offer(&self, rate: u64) -> u64 {
        self.second(rate, |_| self.ask("a", 1).is_allowed())
    }
}

#[test]
fn a_cold_rule_starts_at_a_third_rises_steadily_and_cools_again() {
    let rig = Rig::new(COLD);
    assert!((0..60).all(|_| rig.offer(100) == 100));
    let spike: Vec<_> = (0..32).map(|_| rig.offer(6000)).collect();
    assert!((1600..1800).contains(&spike[0]), "{spike:?}");
    assert!(spike[1..31].is_sorted() && (3200..3500).contains(&spike[15]), "{spike:?}");
    assert!((4950..=5050).contains(&spike[31]), "{spike:?}");
    assert!((0..40).all(|_| rig.offer(100) == 100));
    assert!((1600..1800).contains(&rig.offer(6000)));
}

#[test]
fn a_slot_is_freed_by_drop_panic_done_and_hold() {
    let rig = Rig::new("{name: db, algorithm: concurrency, limit: 2, hold: 5s}");
    let free = || rig.ask("a", 0).remaining().unwrap();
    let held = rig.ask("a", 2);
    assert_eq!(free(), 0);
    drop(held);
    let work = || {
        let _held = rig.ask("a", 2);
        std::panic::resume_unwind(Box::new(()))
    };
    assert!(catch_unwind::<_, ()>(AssertUnwindSafe(work)).is_err());

    let detach = || rig.ask("a", 2).take_ticket().unwrap().detach().wait();
    let done = |text: &str| rig.limiter.done(text.as_bytes(), Outcome::Ok, None).wait();
    let ticket = detach();
    assert_eq!([done(&ticket), done(&ticket)], [Ok(()), Err(TicketError::NotOpen)]);

    let dead = detach();
    rig.wait(4000);
    assert_eq!(free(), 0);
    rig.wait(2000);
    assert_eq!((free(), done(&dead)), (2, Err(TicketError::NotOpen)));
}
