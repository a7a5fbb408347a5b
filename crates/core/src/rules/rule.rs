//! One rule, checked and ready to use.

use crate::protect::{Adaptive, Anomaly, Breaker};
use crate::{Micros, Mode, Quota, Span};

/// What a rule counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Unit {
    /// The request's cost.
    #[default]
    Cost,
    /// One for each request, whatever its cost.
    Requests,
}

/// Who shares a rule's buckets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scope {
    /// Every node on the store.
    #[default]
    Fleet,
    /// Each node counts alone, in memory.
    Node,
}

/// What a rule does while its store is unreachable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnFailure {
    /// Each node enforces its share of the limit.
    #[default]
    Local,
    /// Admit everything.
    Allow,
    /// Deny everything.
    Deny,
}

/// Which requests a rule counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Count {
    /// All that are admitted.
    #[default]
    All,
    /// A request is charged when it is admitted, and handed back if its ticket ends well.
    Errors,
}

/// A rule's `usage`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metering {
    /// The periods that totals are kept for, which are those of the rule's own limit.
    pub span: Span,
    /// When to post an event, lowest first.
    pub notify_at: Vec<Threshold>,
}

/// A share of a limit, in millionths, so that it is exact.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Threshold(pub(super) u32);

impl Threshold {
    /// The least usage that reaches this share of `limit`.
    pub fn of(self, limit: u64) -> u64 {
        let tokens = (u128::from(limit) * u128::from(self.0)).div_ceil(1_000_000);
        tokens.try_into().unwrap_or(u64::MAX)
    }

    /// The share as it was written: 80 for 80%.
    pub fn percent(self) -> f64 {
        f64::from(self.0) / 1e4
    }
}

/// A rule's `fair`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fair {
    /// The attributes that tell apart those who share the limit, sorted.
    pub per: Vec<String>,
}

/// A rule's `warm_up`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Warming {
    /// How much demand it takes to get warm.
    pub period: Micros,
    /// How many times slower the rule is when cold, in thousandths.
    pub cold_factor_permille: u32,
}

/// One rule, checked and ready to use.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Rule {
    /// Unique among the rules; usage is kept under it.
    pub name: String,
    /// The attributes that make up a key, sorted so that listing them in another order keeps usage.
    pub per: Vec<String>,
    /// What a bucket allows where no override fits.
    pub quota: Quota,
    /// What is counted.
    pub unit: Unit,
    /// Whether the rule may deny.
    pub mode: Mode,
    /// Who shares the buckets.
    pub scope: Scope,
    /// What to do while the store is unreachable.
    pub on_failure: OnFailure,
    /// The share of a slow limit, from 0 to 1, that all nodes together may admit in an outage.
    pub outage_share: f64,
    /// How long a ticket may stay open.
    pub hold: Micros,
    /// Which requests are counted.
    pub count: Count,
    /// Whether a success clears the key, where errors are counted.
    pub reset_on_success: bool,
    /// How long a key is denied once it has reached the limit.
    pub lock_for: Option<Micros>,
    /// Keeps each key's total for each period.
    pub usage: Option<Metering>,
    /// Each priority's condition in words, highest first.
    pub priorities: Vec<String>,
    /// Shares the limit out under overload.
    pub fair: Option<Fair>,
    /// Multiplies the limit by the number of Sentinel clients connected under this namespace.
    pub per_client: Option<String>,
    /// Divides that number of clients, for a fraction of a request each.
    pub per_client_divisor: u64,
    /// Holds a cold bucket below its limit.
    pub warm_up: Option<Warming>,
    /// Stops calls to a failing backend.
    pub breaker: Option<Breaker>,
    /// Moves the limit with the backend's health.
    pub adaptive: Option<Adaptive>,
    /// Tightens a key whose demand jumps.
    pub anomaly: Option<Anomaly>,
}

impl Rule {
    pub(super) const OUTAGE_SHARE_DEFAULT: f64 = 0.1;
}
