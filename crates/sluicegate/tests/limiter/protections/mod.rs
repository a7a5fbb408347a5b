//! The protections as users meet them: through a limiter, on a manual clock.

mod adaptive;
mod anomaly;
mod breaker;
mod cold_and_busy;

use std::time::Duration;

use sluicegate::{Decision, Limiter, ManualClock, Outcome, Rules, Timestamp};

struct Rig {
    limiter: Limiter,
    clock: ManualClock,
}

fn rules(list: &str) -> Rules {
    Rules::parse(&format!("rules: [{list}]")).unwrap()
}

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

impl Rig {
    fn new(list: &str) -> Self {
        let clock = ManualClock::at(Timestamp(1_800_000_000_000_000));
        let limiter = Limiter::builder().rules(rules(list)).clock(clock.clone()).build().unwrap();
        Self { limiter, clock }
    }

    fn wait(&self, millis: u64) {
        self.clock.advance(ms(millis));
    }

    fn ask(&self, key: &str, cost: u64) -> Decision {
        self.limiter.check_cost(&[("shop", key)], cost)
    }

    /// Whether a call was admitted, which then ends at once as if it had taken `millis`.
    fn call(&self, key: &str, outcome: Outcome, millis: u64) -> bool {
        let mut decision = self.ask(key, 1);
        if let Some(ticket) = decision.take_ticket() {
            ticket.done(outcome, Some(ms(millis)));
        }
        decision.is_allowed()
    }

    /// Offers `rate` requests evenly over a second, and counts those that `send` says passed.
    fn second(&self, rate: u64, mut send: impl FnMut(u64) -> bool) -> u64 {
        let start = self.clock.now().0;
        let passed = (0..rate).filter(|&request| {
            self.clock.set(Timestamp(start + request * 1_000_000 / rate));
            send(request)
        });
        let passed = passed.count() as u64;
        self.clock.set(Timestamp(start + 1_000_000));
        passed
    }

    fn log(&self) -> Vec<String> {
        let changes = self.limiter.protections().changes();
        changes.iter().map(|change| format!("{}: {}", change.event, change.reason)).collect()
    }
}
