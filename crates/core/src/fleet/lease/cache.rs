//! All that a node knows of one shared bucket.

use super::demand::Demand;
use super::pool::LeasePool;
use super::terms::{HORIZON_MAX, keeps_leases};
use crate::op::{Operation, Place};
use crate::{Charge, Family, Fit, Level, Micros, Op, Quota, Timestamp, Verdict};

/// How long a store's answer is repeated. A refund or reset at another node goes unseen this long.
const ANSWER_LIFE: Micros = HORIZON_MAX;
/// So many denials in a row are a flood. Until then each request gets the store's own answer.
const FLOOD: u8 = 3;

/// What a node can say of a take or a peek without its store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::fleet) enum Cached {
    /// A lease covers it.
    Leased,
    /// It does not fit for this long.
    Denied(Micros),
    /// Only the store can tell.
    Unknown,
}

/// The store's latest answer.
#[derive(Clone, Copy, Debug)]
struct Known {
    at: Timestamp,
    round_trip: Micros,
    level: Level,
    /// Whether the outage share has been told of it.
    is_handed_over: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Denial {
    tokens: u64,
    /// The tokens do not fit before this time,
    ends: Timestamp,
    /// and do by this one, if nothing else is taken.
    retry_at: Timestamp,
    in_a_row: u8,
}

/// A node's lease, demand and latest answer for one shared bucket.
#[derive(Clone, Debug)]
pub(in crate::fleet) struct BucketCache {
    quota: Quota,
    known: Option<Known>,
    denial: Denial,
    demand: Demand,
    pool: Option<Box<LeasePool>>,
}

impl BucketCache {
    pub(super) fn new(quota: Quota) -> Self {
        Self {
            quota,
            known: None,
            denial: Denial::default(),
            demand: Demand::default(),
            pool: None,
        }
    }

    /// What can be said of a charge here. Uses nothing.
    #[inline(always)]
    pub(in crate::fleet) fn assess(&mut self, op: &impl Operation, now: Timestamp) -> Cached {
        self.adopt(op.quota());
        if !matches!(op.op(), Op::Take | Op::Peek) {
            self.expect(op.op());
            return Cached::Unknown;
        }
        match &self.pool {
            Some(pool) if op.tokens() <= pool.terms.cost_max.min(pool.usable(now)) => {
                Cached::Leased
            }
            _ if self.denial.in_a_row < FLOOD => Cached::Unknown,
            _ => self.denied(op.tokens(), now).map_or(Cached::Unknown, Cached::Denied),
        }
    }

    /// How a charge would lately have fared, which is good enough for a request that another bucket
    /// denies anyway.
    pub(in crate::fleet) fn recall(&self, charge: &Charge, now: Timestamp) -> Option<Fit> {
        let known = self.known.filter(|known| now.since(known.at) < ANSWER_LIFE)?;
        let is_queue = matches!(self.quota, Quota::LeakyBucket(_) | Quota::WarmUp(_));
        if known.level.remaining >= if is_queue { 1 } else { charge.tokens } {
            return Some(Fit::NOW);
        }
        self.denied(charge.tokens, now).map(Fit::RetryIn)
    }

    /// The wait that follows from the store's last denial.
    fn denied(&self, tokens: u64, now: Timestamp) -> Option<Micros> {
        let more = tokens.checked_sub(self.denial.tokens).filter(|_| now < self.denial.ends)?;
        let longer = match self.quota {
            _ if more == 0 => Micros::ZERO,
            Quota::TokenBucket(bucket) if tokens <= bucket.burst => {
                // Under a lease the tokens must also have been fetched.
                let fetch = self.pool.as_ref().map_or(Micros::ZERO, |pool| pool.pause_max());
                bucket.rate.time_for(more) + fetch
            }
            Quota::FixedWindow(window) if tokens <= window.limit => Micros::ZERO,
            _ => return None,
        };
        Some(self.denial.retry_at.since(now) + longer)
    }

    /// Takes tokens that were [assessed](Self::assess) as leased at this same `now`. The flag says that
    /// a renewal has become due.
    #[inline]
    pub(in crate::fleet) fn take(&mut self, tokens: u64, now: Timestamp) -> (Place, bool) {
        self.pool.as_mut().expect("a lease covers it").take(tokens, now)
    }

    /// Takes back a request that another bucket denied: its leased tokens, and its part in the demand.
    /// Says whether the lease has the tokens again.
    pub(in crate::fleet) fn put_back(&mut self, tokens: u64, place: Place) -> bool {
        self.demand.uncount(tokens);
        self.pool.as_mut().is_some_and(|pool| pool.put_back(tokens, place))
    }

    /// How full the bucket is, as far as this node can tell.
    #[inline]
    pub(in crate::fleet) fn level(&self, now: Timestamp) -> Level {
        let leased = self.pool.as_ref().map_or(0, |pool| pool.usable(now));
        self.known.map_or(Level { remaining: leased, reset: Micros::ZERO }, |known| Level {
            remaining: known.level.remaining.saturating_add(leased),
            reset: (known.at + known.level.reset).since(now),
        })
    }

    /// The verdict for a charge that was [assessed](Self::assess) as denied for `wait`.
    pub(in crate::fleet) fn denial(&self, tokens: u64, wait: Micros, now: Timestamp) -> Verdict {
        let Level { remaining, reset } = self.level(now);
        let level =
            Level { remaining: remaining.min(tokens.saturating_sub(1)), reset: reset.max(wait) };
        Verdict { level, ..Verdict::of(Fit::RetryIn(wait)) }
    }

    /// Notes a request that another bucket has denied. A lease for it would go to waste, but it shows
    /// that the key is still in use.
    pub(in crate::fleet) fn notice(&mut self, now: Timestamp) {
        self.demand.notice(now);
    }

    /// Counts a request as demand.
    #[inline]
    pub(in crate::fleet) fn count(&mut self, tokens: u64, now: Timestamp) {
        if let Some(pool) = &mut self.pool {
            if tokens > pool.terms.cost_max {
                return;
            }
            pool.cost_max = pool.cost_max.max(tokens);
        }
        self.demand.count(tokens, now);
    }

    /// Takes the store's verdict on a charge that was sent at `asked`.
    pub(in crate::fleet) fn learn(
        &mut self,
        charge: &Charge,
        verdict: &Verdict,
        asked: Timestamp,
        now: Timestamp,
    ) {
        self.adopt(&charge.quota);
        self.expect(charge.op);
        self.know(verdict.level, now.since(asked), now);
        let is_short =
            self.denial.in_a_row >= FLOOD && now < self.denial.ends && self.pool.is_some();
        self.denial = match verdict.fit {
            // A renewal's word on a shortage outranks that of a request that crossed it.
            _ if is_short => self.denial,
            // A hold may be released at any moment.
            Fit::RetryIn(wait)
                if charge.op.is_admission() && self.quota.family() != Family::Holds =>
            {
                Denial {
                    tokens: charge.tokens,
                    ends: asked + wait.min(ANSWER_LIFE),
                    retry_at: now + wait,
                    in_a_row: self.denial.in_a_row.saturating_add(1),
                }
            }
            // A denial that ran out and let one request through is still the same flood.
            _ if verdict.level.remaining == 0 => Denial { ends: Timestamp::EPOCH, ..self.denial },
            _ => Denial::default(),
        };
    }

    fn know(&mut self, level: Level, round_trip: Micros, now: Timestamp) {
        self.known = Some(Known { at: now, round_trip, level, is_handed_over: false });
    }

    /// Drops what an operation that is on its way to the store makes untrue.
    fn expect(&mut self, op: Op) {
        if matches!(op, Op::Refund | Op::Undo { .. } | Op::Force | Op::Reset) {
            self.denial = Denial::default();
        }
        if op == Op::Reset {
            self.forget();
        }
    }

    /// Drops all that it knows, since the bucket has been reset.
    pub(in crate::fleet) fn forget(&mut self) {
        (self.known, self.denial) = (None, Denial::default());
        if let Some(pool) = &mut self.pool {
            pool.write_off();
        }
    }

    #[inline]
    fn adopt(&mut self, quota: &Quota) {
        if self.quota != *quota {
            self.change_quota(*quota);
        }
    }

    #[cold]
    fn change_quota(&mut self, quota: Quota) {
        // An empty bucket may be in debt beyond its limit, so a larger one is not known to have room.
        if let (Some(known), Some(old), Some(new)) =
            (&mut self.known, self.quota.limit(), quota.limit())
            && known.level.remaining > 0
        {
            known.level.remaining = new.saturating_sub(old.saturating_sub(known.level.remaining));
        }
        match &mut self.pool {
            Some(pool) if keeps_leases(&quota, &self.quota) => pool.loosen(quota),
            None if keeps_leases(&quota, &self.quota) => {}
            // A bucket that is asked under two quotas in turn never stays steady enough to be leased.
            _ => {
                self.retire();
                self.demand = Demand::default();
            }
        }
        (self.quota, self.denial) = (quota, Denial::default());
    }

    /// Stops leasing. What is left is then [due](Self::due) to go back.
    pub(in crate::fleet) fn retire(&mut self) {
        if let Some(pool) = &mut self.pool {
            pool.retire();
        }
    }

    /// Starts leasing if the bucket has become hot, and says whether it did. From then on it needs
    /// renewing for as long as it [is leased](Self::is_leased).
    pub(in crate::fleet) fn start_leasing(&mut self, now: Timestamp) -> bool {
        let Some(known) =
            self.known.filter(|_| self.pool.is_none() && self.demand.is_sustained(now))
        else {
            return false;
        };
        self.demand.measure(now);
        self.pool = LeasePool::open(self.quota, &self.demand, known.level, known.round_trip, now)
            .map(Box::new);
        self.pool.is_some()
    }

    pub(in crate::fleet) fn is_leased(&self) -> bool {
        self.pool.is_some()
    }

    /// When its lease next needs a round trip.
    pub(in crate::fleet) fn due(&self, now: Timestamp) -> Option<Timestamp> {
        self.pool.as_ref()?.due(now)
    }

    /// Gives `send` the charges of a renewal, if that is due or nearly so. Each is a request of its own,
    /// to be applied in order and at most once; the answer to an [`Op::Lease`] goes to
    /// [`renewed`](Self::renewed).
    pub(in crate::fleet) fn renew(&mut self, now: Timestamp, mut send: impl FnMut(Charge)) {
        if let Some(pool) = self.pool.as_mut().filter(|pool| pool.is_ripe(now)) {
            pool.renew(&mut self.demand, now, &mut send);
        }
        self.pool.take_if(|pool| pool.is_closed());
    }

    /// Takes the verdict on a lease under `quota`, or `None` once it is given up on.
    pub(in crate::fleet) fn renewed(
        &mut self,
        quota: &Quota,
        verdict: Option<&Verdict>,
        now: Timestamp,
    ) {
        let Some(pool) = &mut self.pool else { return };
        let is_short = pool.renewed(verdict, now);
        let Some(verdict) = verdict.filter(|_| *quota == self.quota) else { return };
        let promised = std::mem::take(&mut self.denial).retry_at;
        match verdict.fit {
            Fit::RetryIn(wait) if is_short && self.quota.family() == Family::Tokens => {
                // The node spends what it got and then denies, until the next renewal is back.
                pool.pause(wait, now);
                let ends = pool.paused_until + pool.lead();
                // Requests were told when to come back, and that stands if nothing has been taken since.
                let stands = verdict.grant.tokens == 0 && now + wait <= promised;
                let retry_at = if stands { promised } else { ends.max(now + wait) };
                self.denial =
                    Denial { tokens: 1, ends: ends.min(retry_at), retry_at, in_a_row: FLOOD };
            }
            _ if is_short => pool.pause(Micros::ZERO, now),
            _ => {}
        }
        let round_trip = self.known.map_or(Micros::ZERO, |known| known.round_trip);
        self.know(verdict.level, round_trip, now);
    }

    /// The part of the bucket that is known to be in use, from 0 to 1.
    pub(super) fn drained(&self, now: Timestamp) -> f64 {
        let (Some(known), Some(limit)) = (self.known, self.quota.limit()) else { return 0.0 };
        limit.saturating_sub(self.by_now(known, now).remaining) as f64 / limit.max(1) as f64
    }

    /// What the bucket has by now, if nobody has used it since.
    fn by_now(&self, known: Known, now: Timestamp) -> Level {
        let (limit, reset) =
            (self.quota.limit().unwrap_or(0), (known.at + known.level.reset).since(now));
        let remaining = match self.quota {
            _ if reset == Micros::ZERO => limit,
            Quota::FixedWindow(_) | Quota::SlidingWindow(_) | Quota::Concurrency(_) => {
                known.level.remaining
            }
            quota => {
                let owed = quota.rate().map_or(0, |rate| rate.tokens_in(reset).saturating_add(1));
                limit.saturating_sub(owed).max(known.level.remaining)
            }
        };
        Level { remaining, reset }
    }

    /// Whether it holds nothing that is still of use.
    pub(super) fn is_spent(&self, now: Timestamp) -> bool {
        let is_stale = |known: Known| now >= known.at + known.level.reset.max(ANSWER_LIFE);
        self.pool.is_none() && self.demand.has_stopped(now) && self.known.is_none_or(is_stale)
    }

    /// What the bucket is known to have, for the outage share. Each answer of the store is given once.
    pub(in crate::fleet) fn hand_over(&mut self, now: Timestamp) -> Option<Level> {
        let known = self.known.as_mut().filter(|known| !known.is_handed_over)?;
        known.is_handed_over = true;
        let known = *known;
        Some(self.by_now(known, now))
    }
}
