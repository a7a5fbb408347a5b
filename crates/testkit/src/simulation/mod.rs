//! A fleet in a box: the engine and the dispatcher that ship, on a network and clocks that one seed drives.
//!
//! Nodes share a total, a rule for each merchant if the traffic has merchants, and a daily quota for
//! each of a few users if the [`Scenario`] has one. The promises are audited from outside:
//!
//! - Never over: each admission that the store vouches for is timed by true time, at its node or at the
//!   store, and held against its rule over every interval.
//! - All or nothing, usage survives, and nothing is forgotten: once the faults have healed, what the
//!   store has counted of each daily quota is what was admitted that day, with or without the store.

mod audit;
mod node;
#[cfg(test)]
mod overload;
mod payments;
mod store;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod timelines;
mod traffic;
mod world;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use sluicegate_core::Micros;
use sluicegate_core::rules::Rules;

pub use self::audit::Audit;
pub use self::payments::PaymentsOutcome;
pub use self::traffic::{Arrival, Shape, Traffic};

/// What to simulate.
#[derive(Clone, Debug)]
pub struct Scenario {
    /// The requests.
    pub traffic: Traffic,
    /// The algorithm and limit of the rule for all of them, as the fields of a rule.
    pub total: String,
    /// The same for each merchant's.
    pub merchant: String,
    /// The limit and any further fields of a daily quota, which one request in eight falls under.
    pub daily: Option<String>,
    /// Whether clients also pay with request ids, settle, and get locked out.
    pub payments: bool,
    /// What goes wrong.
    pub faults: Faults,
    /// When the figures for a steady fleet start.
    pub warm_after: Micros,
}

/// What goes wrong.
#[derive(Clone, Debug)]
pub struct Faults {
    /// The microseconds that a message takes, each way. Messages overtake each other.
    pub delay: RangeInclusive<u64>,
    /// The share of messages that are lost, each way.
    pub loss: f64,
    /// How much faster or slower than the store's a node's clock may run, as a fraction.
    pub drift: f64,
    /// How many shards the store has.
    pub shards: u16,
    /// What happens now and then, each as likely as any other.
    pub upsets: Vec<Upset>,
    /// How often each second one of those does.
    pub upsets_per_second: f64,
    /// All faults but drift end after this long.
    pub heals_after: Micros,
    /// A fault in the store itself, which the audit must be able to catch.
    pub defect: Option<Defect>,
}

/// Something that goes wrong at one moment, or from then for up to two seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Upset {
    /// A node crashes, and starts again from its data directory.
    Restart,
    /// A node's wall clock is set a day forward or back.
    ClockStep,
    /// A node has its total and its merchants' limits halved, or put back.
    RuleEdit,
    /// The store freezes, and then works through what has queued.
    Stall,
    /// The store refuses connections, as during a failover to a replica that has every write.
    Failover,
    /// One shard answers nothing.
    LostShard,
    /// One node is cut off.
    Partition,
}

impl Upset {
    /// Every kind.
    pub const ALL: [Self; 7] = [
        Self::Restart,
        Self::ClockStep,
        Self::RuleEdit,
        Self::Stall,
        Self::Failover,
        Self::LostShard,
        Self::Partition,
    ];
}

/// A way in which a store could be wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Defect {
    /// It charges a lease as a plain take, and does not hold it as a loan.
    Prefetch,
    /// It says that no standing share is out.
    HiddenShares,
    /// It drops usage that comes after an outage.
    Forgetful,
}

impl Faults {
    /// A healthy network inside one data centre, with round trips of about half a millisecond.
    pub const NONE: Self = Self {
        delay: 150..=350,
        loss: 0.0,
        drift: 0.0001,
        shards: 1,
        upsets: Vec::new(),
        upsets_per_second: 0.0,
        heals_after: Micros::ZERO,
        defect: None,
    };
}

/// What came of a scenario.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Outcome {
    /// The requests made.
    pub offered: u64,
    /// Those admitted.
    pub admitted: u64,
    /// Those that one central limiter admits of the same traffic.
    pub central: u64,
    /// The admissions' operations that were placed on a lease, and on a standing share.
    pub leased: (u64, u64),
    /// The requests decided without the store.
    pub degraded: u64,
    /// The most tokens by which any bucket went beyond its rule, in any interval.
    pub over: u64,
    /// The tokens of daily quotas that were admitted and that the store lacks.
    pub forgotten: u64,
    /// The tokens that the store has counted and nobody was admitted for, beyond those of checks that a
    /// crash left without any answer.
    pub overcharged: u64,
    /// What became of the payments.
    pub payments: PaymentsOutcome,
    /// The longest that a check waited.
    pub longest_wait: Micros,
    /// Once the fleet is warm: the requests, and the round trips of every kind.
    pub steady: (u64, u64),
    /// Once it is warm: the requests admitted, and by the central limiter.
    pub steady_admitted: (u64, u64),
}

impl Outcome {
    /// What a [troubled](Scenario::troubled) run must never show.
    pub fn broken_promise(&self) -> Option<&'static str> {
        let (recovered, central) = self.steady_admitted;
        let broken = [
            (self.over > 0, "it admitted beyond a rule"),
            (self.forgotten > 0, "it forgot usage"),
            (self.overcharged > 0, "it charged a request that was denied, or one twice"),
            (self.longest_wait > Micros::SECOND, "a check waited over a second"),
            (recovered * 100 < central * 80, "it did not recover"),
        ];
        broken.into_iter().find_map(|(is_broken, promise)| is_broken.then_some(promise))
    }
}

impl Scenario {
    /// Runs it. The same scenario always has the same outcome.
    pub fn run(&self) -> Outcome {
        world::run(world::start(self))
    }

    /// Its rules, with these limits for the total and the merchants.
    fn rules_with(&self, total: &str, merchant: &str) -> Rules {
        let daily = self.daily.iter().map(|daily| {
            format!(", {{name: daily, match: {{user: '*'}}, per: [user], algorithm: fixed-window, {daily}}}")
        });
        let text = format!(
            "rules: [{{name: total, {total}}}, {{name: merchant, match: {{merchant: '*'}}, per: [merchant], {merchant}}}{}]",
            daily.chain(self.payments.then(|| payments::RULES.to_owned())).collect::<String>()
        );
        Rules::parse(&text).expect("the scenario's rules are valid")
    }

    /// Its rules.
    pub fn rules(&self) -> Rules {
        self.rules_with(&self.total, &self.merchant)
    }

    /// The most tokens by which any bucket went beyond its rule. Bucket 0 is the total, and the others
    /// are merchants'.
    pub fn over(&self, audits: BTreeMap<u32, Audit>) -> u64 {
        let rules = self.rules();
        let over =
            |(bucket, audit): (u32, Audit)| audit.over(rules.list()[usize::from(bucket > 0)].quota);
        audits.into_iter().map(over).max().unwrap_or(0)
    }

    /// Eight seconds of faults and five to recover, all chosen by the seed.
    pub fn troubled(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut pick = |count: usize| random.usize(..count);
        let algorithms = ["token-bucket", "fixed-window", "sliding-window"];
        // The day ends four seconds into the run in the second zone.
        let zone = ["UTC", "Etc/GMT-12"][usize::from(seed % 4 == 2)];
        let cost_max = [1, 1, 3][pick(3)];
        Self {
            traffic: Traffic {
                seed,
                nodes: 1 + pick(4),
                per_second: [150.0, 300.0, 600.0][pick(3)],
                shape: [Shape::Even, Shape::MovingHotNode, Shape::Spikes, Shape::HotMerchant]
                    [pick(4)],
                merchants: [0, 3, 200, 200][pick(4)],
                cost_max,
                duration: Micros::from_secs(13),
            },
            total: format!("algorithm: {}, limit: {}/s", algorithms[pick(3)], 200 * (cost_max + 1)),
            merchant: format!(
                "algorithm: {}, limit: {}/s",
                algorithms[pick(3)],
                50 * (cost_max + 1)
            ),
            payments: false,
            daily: [None, Some("limit: 100/day"), Some("limit: 9000/day, on_failure: allow")]
                [pick(3)]
            .map(|fields| format!("{fields}, time_zone: {zone}")),
            faults: Faults {
                delay: 10..=[100, 2000, 2000, 40_000, 90_000][pick(5)],
                loss: [0.0, 0.0, 0.01, 0.1][pick(4)],
                drift: 0.009,
                shards: [1, 1, 3][pick(3)],
                upsets: Upset::ALL.into(),
                upsets_per_second: [0.0, 0.5, 2.0][pick(3)],
                heals_after: Micros::from_secs(8),
                defect: None,
            },
            warm_after: Micros::from_secs(11),
        }
    }
}
