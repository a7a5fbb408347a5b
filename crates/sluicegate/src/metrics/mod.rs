//! What a limiter has decided, counted.
//!
//! ```
//! use sluicegate::{Limiter, Rules};
//!
//! let limiter = Limiter::new(Rules::parse("rules: [{name: orders, per: [user], limit: 1/min}]")?);
//! for _ in 0..3 {
//!     let _ = limiter.check(&[("user", "u1")]);
//! }
//! let orders = &limiter.metrics().snapshot().rules[0];
//! assert_eq!((orders.local.allowed, orders.local.denied), (1, 2));
//! assert_eq!(limiter.metrics().top_keys("orders").unwrap().most_denied[0].key, "u1");
//! # Ok::<(), sluicegate::Error>(())
//! ```
//!
//! Requests and tokens are counted exactly, by each thread apart. Keys and latencies are sampled: every
//! request at low traffic, and a fair share of them at high. Once a second each node posts a report of
//! its counts to the store, from which servers put the whole fleet's picture together.

mod counter;
mod counts;
mod following;
mod keys;
mod meter;
mod meters;
mod peer;
mod peers;
#[cfg(feature = "prometheus")]
mod prometheus;
mod report;
mod restrictions;
mod rule;
mod sketch;
mod snapshot;
#[cfg(test)]
mod tests;

pub use self::counts::{Counts, Decisions};
pub use self::keys::{KeyCount, KeyUse, TopKeys};
pub(crate) use self::meter::{RuleMeters, ThreadCounters};
pub(crate) use self::meters::{HasStore, Meters, Sources};
#[cfg(feature = "prometheus")]
pub use self::prometheus::Exposition;
pub use self::restrictions::{Restricted, Restrictions, Tightened, Tripped};
pub use self::snapshot::{Limit, NodeSnapshot, NodeState, Role, RuleSnapshot, Snapshot};
pub use crate::histogram::{Histogram, Latencies};

/// A limiter's metrics. A rule's counts outlive a reload, under its name.
#[derive(Clone, Copy)]
pub struct Metrics<'a> {
    meters: &'a Meters,
    sources: Sources<'a>,
}

impl<'a> Metrics<'a> {
    pub(crate) fn of(meters: &'a Meters, sources: Sources<'a>) -> Self {
        Self { meters, sources }
    }

    /// Everything, as it stands now.
    pub fn snapshot(&self) -> Snapshot {
        self.meters.snapshot(self.sources)
    }

    /// A rule's busiest, most denied and fullest keys; `None` if there is no such rule. On a server
    /// they cover the whole fleet.
    pub fn top_keys(&self, rule: &str) -> Option<TopKeys> {
        self.meters.top_keys(rule, self.sources.clock.now().wall)
    }

    /// Everything in Prometheus's text format, to be served as [`Exposition::CONTENT_TYPE`].
    #[cfg(feature = "prometheus")]
    pub fn prometheus(&self) -> String {
        Exposition::of(&self.snapshot()).to_text()
    }

    /// What a rule allows now; `None` if there is no such rule.
    pub fn limit(&self, rule: &str) -> Option<Limit> {
        self.meters.limit(rule, self.sources.engine)
    }

    /// Says what this node is to the others. Any role but [`Role::Client`] may follow their reports.
    #[doc(hidden)]
    pub fn set_role(&self, role: Role) {
        self.meters.set_role(role, self.sources.engine.membership());
    }

    /// Says where this server listens.
    #[doc(hidden)]
    pub fn set_address(&self, address: String) {
        self.meters.set_address(address);
    }

    /// Makes this server follow the other nodes for the next minutes, even if enough others do.
    #[doc(hidden)]
    pub fn follow_fleet(&self) {
        self.meters.follow_fleet(self.sources.clock.now().wall);
    }

    /// [`Snapshot::second`], without the cost of a snapshot.
    #[doc(hidden)]
    pub fn second(&self) -> crate::Timestamp {
        self.meters.second()
    }
}
