//! The limiter on the memory store, on a clock that the tests move.

mod acquire;
mod allocation;
mod changes;
mod counting;
mod forms;
mod items;
mod keys;
mod payments;
mod protections;
mod recipes;
mod threads;
mod tickets;
mod upgrade;

use sluicegate::{Decision, Limiter, ManualClock, Micros, Rules, Timestamp};

/// The top of an hour.
const START: Timestamp = Timestamp(1_800_000_000_000_000);
const NONE: &[(&str, &str)] = &[];

fn rules(list: &str) -> Rules {
    Rules::parse(&format!("rules: [{list}]")).unwrap()
}

/// A limiter and its clock.
struct Bench {
    limiter: Limiter,
    clock: ManualClock,
}

impl Bench {
    fn new(list: &str) -> Self {
        Self::with_max_keys(list, 1_000_000)
    }

    fn with_max_keys(list: &str, max_keys: usize) -> Self {
        let clock = ManualClock::at(START);
        let limiter = Limiter::builder()
            .rules(rules(list))
            .clock(clock.clone())
            .max_keys(max_keys)
            .build()
            .unwrap();
        Self { limiter, clock }
    }

    /// Sets the clock to so many seconds after the start.
    fn at(&self, seconds: f64) -> &Self {
        self.clock.set(START + Micros((seconds * 1e6).round() as u64));
        self
    }

    fn check(&self, attributes: &[(&str, &str)]) -> Decision {
        self.limiter.check(attributes)
    }

    /// How many of `count` equal requests are admitted.
    fn passes(&self, count: usize, attributes: &[(&str, &str)]) -> usize {
        (0..count).filter(|_| self.check(attributes).is_allowed()).count()
    }
}
