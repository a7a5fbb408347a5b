//! Standing shares: how a node decides for the cold keys of a fast rule without asking its store.
//!
//! A node claims a few thousandths of the rule, as a hold at the store. That gives it a small bucket
//! for every key, while all nodes ask the store for each key under the quota less the shares that are
//! out. Buckets add up, so nothing is over, given three waits:
//!
//! - A node trusts its count of the shares for [`TRUST`]. So a new share is usable only once every
//!   older count has run out, every call made on one has arrived, and the buckets have refilled.
//! - A share's hold outlasts its last use by a refill. So does the part that it gives up for a new node.
//! - For a hot key a node recalls the shares of that key's group. Each holder stops using its share for
//!   the group and, a refill later, says so with a second hold, which the caller takes off its count.

mod protocol;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_128;

use self::protocol::Control;
pub(crate) use self::protocol::{CLAIMS, Call, Peers, RECALLS_TOPIC};
use crate::rules::{Rule, Scope};
use crate::{
    Charge, Fit, Key, Micros, Quota, RuleName, SlidingWindow, Timestamp, TokenBucket, Verdict,
};

/// All of a rule, in the unit of shares.
const WHOLE: u64 = 1000;
/// The most that is out in shares.
pub(crate) const OUT_MAX: u64 = 250;
/// How long a node goes by a count of the shares that are out, or by a renewal of its own.
const TRUST: Micros = Micros::from_millis(750);
/// A rule whose buckets take longer to refill has no shares: they would take too long to recall.
const REFILL_MAX: Micros = Micros::from_secs(2);
/// Below this limit each token counts.
const LIMIT_MIN: u64 = 64;
/// About how long a recall takes.
const RECALL_TIME: Micros = Micros::from_secs(3);

/// One of 4,096 classes of keys. It says too little of a key to be a secret.
type Group = u16;

fn group_of(key: &Key<'_>) -> Group {
    (xxh3_128(key.as_bytes()) % 4096) as Group
}

/// One rule's standing shares, as one node knows them.
pub(crate) struct Shares {
    pub(crate) rule: RuleName,
    /// The longest that a bucket which is shared takes to refill.
    refill: Micros,
    /// The rule's own quota, whose share is worked out ahead.
    quota: Quota,
    view: ArcSwap<View>,
    was_used: AtomicBool,
    control: Mutex<Control>,
}

/// What a check needs to know.
#[derive(Clone, Default)]
struct View {
    own: Option<Share>,
    /// The groups for which this node does not use its share, in order.
    yielded: Vec<Group>,
    /// The shares that are out, and when that count was asked for.
    out: (u64, Timestamp),
    /// For each group that this node recalls: the shares given up, and when that count was asked for.
    freed: Vec<(Group, u64, Timestamp)>,
}

#[derive(Clone, Copy)]
struct Share {
    size: u64,
    from: Timestamp,
    until: Timestamp,
    /// What it makes of the rule's own quota.
    quota: Option<Quota>,
}

/// How much of a key's quota is out in shares.
#[derive(Clone, Copy)]
pub(crate) struct Reserved {
    /// As far as is known, in thousandths.
    pub(crate) size: u64,
    /// The age of that knowledge.
    age: Micros,
}

impl Reserved {
    /// Whether the store may be asked under the rest without checking.
    pub(crate) fn is_trusted(self) -> bool {
        self.age < TRUST
    }

    /// Whether it is time to count again.
    pub(crate) fn is_aging(self) -> bool {
        self.age.0 >= TRUST.0 / 2
    }
}

fn is_shareable(quota: &Quota, refill: Micros) -> bool {
    matches!(quota, Quota::TokenBucket(_) | Quota::SlidingWindow(_) | Quota::FixedWindow(_))
        && quota.limit() >= Some(LIMIT_MIN)
        && quota.period().is_some_and(|period| period <= refill)
}

impl Shares {
    /// The rule's shares; `None` if it can have none. They outlive a reload that keeps its quota.
    pub(crate) fn of(rule: RuleName, settings: &Rule) -> Option<Self> {
        let refill = settings.quota.period()?.max(Micros::SECOND);
        let is_shared = !settings.per.is_empty()
            && settings.scope == Scope::Fleet
            && (settings.count, settings.lock_for) == (crate::rules::Count::All, None)
            && refill <= REFILL_MAX
            && is_shareable(&settings.quota, refill);
        is_shared.then(|| Self {
            rule,
            refill,
            quota: settings.quota,
            view: ArcSwap::default(),
            was_used: false.into(),
            control: Mutex::default(),
        })
    }

    /// Whether these can go on for a rule that has been reloaded.
    pub(crate) fn suits(&self, fresh: &Self) -> bool {
        self.quota == fresh.quota
    }

    /// Whether buckets of this quota are shared.
    pub(crate) fn covers(&self, quota: &Quota) -> bool {
        *quota == self.quota || is_shareable(quota, self.refill)
    }

    /// So many thousandths of a quota, paced 1% slower for a clock that runs fast; `None` if that is
    /// under one token.
    fn part(&self, quota: &Quota, size: u64) -> Option<Quota> {
        let limit = quota.limit()?.saturating_mul(size) / WHOLE;
        match quota {
            _ if limit == 0 || !self.covers(quota) => None,
            Quota::TokenBucket(bucket) => {
                let rate = bucket.rate.scaled(size * 99, WHOLE * 100)?;
                Some(Quota::TokenBucket(TokenBucket { rate, burst: limit }))
            }
            // A node's windows need not line up with the store's, so it holds to its part in any window.
            _ => {
                let period = Micros((quota.period()?.0 * 100).div_ceil(99));
                Some(Quota::SlidingWindow(SlidingWindow { limit, period, sub_windows: 20 }))
            }
        }
    }

    /// This node's own bucket for a key that has `quota`, if it may use one now.
    #[inline]
    pub(crate) fn own(&self, key: &Key<'_>, quota: &Quota, now: Timestamp) -> Option<Quota> {
        let view = self.view.load();
        let share = view.own.as_ref().filter(|share| (share.from..share.until).contains(&now))?;
        if !view.yielded.is_empty() && view.yielded.binary_search(&group_of(key)).is_ok() {
            return None;
        }
        if !self.was_used.load(Relaxed) {
            self.was_used.store(true, Relaxed);
        }
        if *quota == self.quota { share.quota } else { self.part(quota, share.size) }
    }

    /// How much of the key's quota the store must leave to the shares.
    pub(crate) fn reserved(&self, key: &Key<'_>, now: Timestamp) -> Reserved {
        let view = self.view.load();
        let (out, age) = (view.out.0, now.since(view.out.1));
        let freed = view.freed.iter().find(|&&(group, _, at)| {
            now.since(at) < TRUST && age < TRUST && group == group_of(key)
        });
        let size = out.saturating_sub(freed.map_or(0, |freed| freed.1));
        Reserved { size: size.min(OUT_MAX), age }
    }

    /// Leaves `reserved` thousandths of the charge's quota to the shares.
    pub(crate) fn reduce(charge: &mut Charge, reserved: u64) {
        if reserved > 0 {
            charge.quota = charge.quota.scaled(WHOLE - reserved, WHOLE);
        }
    }

    /// Takes the store's verdict on a charge whose quota was reduced, and recalls the shares of a key
    /// that is short of room.
    pub(crate) fn review(
        &self,
        key: &Key<'_>,
        charge: &Charge,
        verdict: &mut Verdict,
        now: Timestamp,
    ) {
        let limit = charge.quota.limit().unwrap_or(0);
        if verdict.fit == Fit::TooLarge && charge.tokens <= limit {
            verdict.fit = Fit::RetryIn(RECALL_TIME);
        }
        let is_short =
            matches!(verdict.fit, Fit::RetryIn(_)) || verdict.level.remaining < limit / 16;
        if is_short && let Some(mut control) = self.control.try_lock() {
            control.recall(group_of(key), now);
        }
    }

    /// Notes a request that had to wait for the store.
    pub(crate) fn note_miss(&self, key: &Key<'_>) {
        self.control.lock().note_miss(group_of(key));
    }
}
