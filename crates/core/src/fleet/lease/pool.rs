//! A hot bucket's leased tokens: spending them, and when to ask for how many more.
//!
//! A node has one loan for a bucket. Each renewal ends it and begins the next, which takes over the
//! tokens that are left. Where the bucket has plenty, a lease is padded so that chance seldom empties
//! it; otherwise it is a little smaller than the demand expected, so that no token lies idle.

use super::demand::Demand;
use super::terms::{Supply, Terms};
use crate::op::Place;
use crate::{Charge, Level, Micros, Op, Quota, Renewal, Timestamp, Verdict};

/// A node's clock may run this many parts in one slower than the store's: 1%, where quartz is 0.01%.
const DRIFT_DIVISOR: u64 = 100;
/// In a sliding window, the use of a loan is dated in this many slices.
const SLICES: usize = 4;
/// A slice with fewer tokens is not worth an operation, and is dated with the next.
const SLICE_TOKENS_MIN: u32 = 8;
/// Allows for a timer that fires late.
const LEAD_MIN: Micros = Micros::from_millis(3);
/// A lease for fewer requests than this is not worth its operations: with plenty, and without.
const PADDED_REQUESTS_MIN: f64 = 0.75;
const LEAN_REQUESTS_MIN: f64 = 3.0;
/// A bucket that was far short counts as scarce for this long, or nodes would take turns at hoarding it.
const SCARCE_FOR: Micros = Micros::SECOND;

#[derive(Clone, Copy, Debug, Default)]
struct Slice {
    tokens: u32,
    last_use: Timestamp,
}

/// The loan that the store is known to count.
#[derive(Clone, Copy, Debug)]
struct Loan {
    /// Its date at the store.
    date: Timestamp,
    ttl: Micros,
}

#[derive(Clone, Debug)]
pub(super) struct LeasePool {
    quota: Quota,
    pub(super) terms: Terms,
    left: u64,
    expires: Timestamp,
    loan: Option<Loan>,
    /// What has been spent since the last renewal left.
    used: [Slice; SLICES],
    slice: (u8, Timestamp),
    /// Counts the renewals, so that tokens go back only to the loan that they came from.
    serial: u16,
    /// A renewal is due when no more than this is left.
    low: u64,
    /// The largest cost since the last renewal.
    pub(super) cost_max: u64,
    round_trip: Micros,
    /// When the last renewal left.
    asked_at: Timestamp,
    /// The tokens that a renewal on its way asks for.
    asking: Option<u64>,
    pub(super) paused_until: Timestamp,
    /// No earlier than the end of a fixed window.
    window_end: Timestamp,
    supply: Supply,
    scarce_until: Timestamp,
    /// Whether the last renewal found too little demand.
    is_thin: bool,
    /// Whether it only has its last loan left to end.
    is_retired: bool,
}

/// Whether a lease for so many expected requests is worth having.
fn is_worthwhile(expected: f64, supply: Supply) -> bool {
    expected >= if supply == Supply::Scarce { LEAN_REQUESTS_MIN } else { PADDED_REQUESTS_MIN }
}

impl LeasePool {
    /// `None` if the demand is not worth a lease.
    pub(super) fn open(
        quota: Quota,
        demand: &Demand,
        level: Level,
        round_trip: Micros,
        now: Timestamp,
    ) -> Option<Self> {
        let terms = Terms::of(&quota).filter(|terms| round_trip.0 < terms.horizon.0 / 2)?;
        let supply = terms.supply(level.remaining);
        // Asking for more to start than to go on keeps a key at the threshold from flapping.
        is_worthwhile(demand.requests_in(terms.horizon) * 0.8, supply).then(|| Self {
            quota,
            terms,
            left: 0,
            expires: Timestamp::EPOCH,
            loan: None,
            used: Default::default(),
            slice: (0, Timestamp::EPOCH),
            // A request may still hold tokens of an earlier pool.
            serial: now.0 as u16,
            low: 0,
            cost_max: demand.tokens_for(1.0).min(terms.cost_max),
            round_trip,
            asked_at: Timestamp::EPOCH,
            asking: None,
            paused_until: Timestamp::EPOCH,
            window_end: Timestamp::EPOCH,
            supply,
            scarce_until: Timestamp::EPOCH,
            is_thin: false,
            is_retired: false,
        })
    }

    /// Carries on under a quota that keeps its leases.
    pub(super) fn loosen(&mut self, quota: Quota) {
        match Terms::of(&quota) {
            // A loan must not end before the one that it takes over.
            Some(terms) if !self.is_retired => {
                (self.quota, self.terms) =
                    (quota, Terms { ttl: terms.ttl.max(self.terms.ttl), ..terms });
            }
            _ => self.retire(),
        }
    }

    /// Stops spending and asking. What is left goes back with the next renewal.
    pub(super) fn retire(&mut self) {
        (self.is_retired, self.expires) = (true, Timestamp::EPOCH);
    }

    /// The bucket was reset, so the store has no loan left to end.
    pub(super) fn write_off(&mut self) {
        self.retire();
        self.loan = None;
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_retired && self.loan.is_none() && self.asking.is_none()
    }

    /// The tokens that may be spent at `now`, which a thread may have read before the last renewal.
    #[inline]
    pub(super) fn usable(&self, now: Timestamp) -> u64 {
        if now.max(self.asked_at) < self.expires { self.left } else { 0 }
    }

    /// Spends tokens that are [usable](Self::usable). The flag says that a renewal has become due.
    #[inline]
    pub(super) fn take(&mut self, tokens: u64, now: Timestamp) -> (Place, bool) {
        let (index, ends) = self.slice;
        if now >= ends && usize::from(index) + 1 < SLICES {
            self.slice = (index + 1, now + Micros(self.horizon().0 / SLICES as u64));
        }
        let slice = &mut self.used[usize::from(self.slice.0)];
        slice.tokens += tokens as u32;
        slice.last_use = slice.last_use.max(now);
        let was_high = self.left > self.low;
        self.left -= tokens;
        (
            Place::Lease { serial: self.serial, slice: self.slice.0 },
            was_high && self.left <= self.low,
        )
    }

    /// Takes back the tokens of a request that was denied after all. Says whether it could: those that a
    /// renewal has reported meanwhile count as spent at the store.
    pub(super) fn put_back(&mut self, tokens: u64, place: Place) -> bool {
        if let Place::Lease { serial, slice } = place
            && serial == self.serial
            && let Some(rest) = self.used[usize::from(slice)].tokens.checked_sub(tokens as u32)
        {
            self.used[usize::from(slice)].tokens = rest;
            self.left += tokens;
            return true;
        }
        false
    }

    fn horizon(&self) -> Micros {
        match self.supply {
            Supply::Scarce => self.terms.scarce_horizon,
            Supply::Enough => self.terms.horizon,
            Supply::Ample => self.terms.ample_horizon,
        }
    }

    /// How long before the need a renewal must leave.
    pub(super) fn lead(&self) -> Micros {
        (self.round_trip + self.round_trip + LEAD_MIN).min(Micros(self.terms.horizon.0 / 2))
    }

    /// When a renewal must leave; `None` while one is on its way.
    pub(super) fn due(&self, now: Timestamp) -> Option<Timestamp> {
        let wish = match self.asking {
            Some(_) => return None,
            None if self.is_retired => return Some(now),
            None if self.usable(now) <= self.low => now,
            None => (self.asked_at + self.terms.horizon.max(self.horizon()))
                .min(self.expires - self.lead()),
        };
        Some(self.earliest(wish))
    }

    /// The first time from `wish` on at which asking makes sense: not during a pause, and not in the
    /// last moment of a fixed window.
    fn earliest(&self, wish: Timestamp) -> Timestamp {
        let time = wish.max(self.paused_until);
        let is_last_moment = time + self.lead() + self.lead() >= self.window_end;
        if is_last_moment { time.max(self.window_end) } else { time }
    }

    /// Whether to renew in a round trip that leaves now in any case.
    pub(super) fn is_ripe(&self, now: Timestamp) -> bool {
        let is_halfway = now.since(self.asked_at).0 >= self.terms.horizon.0 / 2;
        self.due(now).is_some_and(|due| due <= now || (is_halfway && self.earliest(now) <= now))
    }

    /// Ends the loan and asks for the next. Each charge is a request of its own, and the lease is the last.
    pub(super) fn renew(
        &mut self,
        demand: &mut Demand,
        now: Timestamp,
        send: &mut impl FnMut(Charge),
    ) {
        let wanted = if self.is_retired { 0 } else { self.size(demand, now) };
        let loan = self.loan.take();
        let mut renewal = Renewal { ttl: self.terms.ttl.0 as u32, ..Renewal::default() };
        if let Some(loan) = loan {
            let kept = self.usable(now).min(wanted);
            renewal.date = loan.date;
            renewal.spent = self.used.iter().map(|slice| slice.tokens).sum();
            (renewal.kept, renewal.returned) = (kept as u32, (self.left - kept) as u32);
            self.left = kept;
            self.redate(loan, send);
        }
        (self.used, self.serial) = (Default::default(), self.serial.wrapping_add(1));
        (self.asked_at, self.cost_max) = (now, 0);
        self.slice = (0, now + Micros(self.horizon().0 / SLICES as u64));
        if wanted > 0 || loan.is_some() {
            let more = wanted - u64::from(renewal.kept);
            self.asking = Some(more);
            send(Charge::new(self.quota, more, Op::Lease(renewal)));
        }
    }

    /// Tells a sliding window when the tokens of a loan were used, as it dates them at the loan's end.
    fn redate(&self, loan: Loan, send: &mut impl FnMut(Charge)) {
        if !matches!(self.quota, Quota::SlidingWindow(_)) {
            return;
        }
        let (mut undated, mut tokens) = (self.used.iter().map(|slice| slice.tokens).sum(), 0);
        for slice in self.used.iter().filter(|slice| slice.tokens > 0) {
            tokens += slice.tokens;
            if tokens >= SLICE_TOKENS_MIN.min(undated) {
                // The store granted no earlier than this node asked, so this is no earlier than the use.
                let age = slice.last_use.since(self.asked_at);
                let to = loan.date - loan.ttl + age + Micros(age.0.div_ceil(DRIFT_DIVISOR - 1));
                send(Charge::new(self.quota, tokens.into(), Op::Redate { from: loan.date, to }));
                (undated, tokens) = (undated - tokens, 0);
            }
        }
    }

    /// The tokens to hold from now on. A pool that is no longer worth having retires.
    fn size(&mut self, demand: &mut Demand, now: Timestamp) -> u64 {
        let has_stopped = demand.has_stopped(now);
        demand.measure(now);
        let is_thin = !is_worthwhile(demand.requests_in(self.terms.horizon), self.supply);
        // One lull, as while another bucket denies everything, is no reason to start all over.
        let was_thin = std::mem::replace(&mut self.is_thin, is_thin);
        if has_stopped || (is_thin && was_thin) || self.round_trip.0 >= self.terms.horizon.0 / 2 {
            self.retire();
            return 0;
        }
        let until_edge =
            if self.window_end > now { self.window_end.since(now) } else { Micros::MAX };
        let expected = demand.requests_in((self.horizon() + self.lead()).min(until_edge));
        let padding = match self.supply {
            Supply::Scarce => 0.0,
            Supply::Enough => 1.5 * expected.sqrt() + 2.0,
            Supply::Ample => 3.0 * expected.sqrt() + 2.0,
        };
        let in_lead = demand.requests_in(self.lead());
        self.low = demand.tokens_for(in_lead + in_lead.sqrt()).max(self.cost_max.saturating_sub(1));
        let tokens = demand.tokens_for(expected + padding).max(2 * self.low + 1);
        self.low = self.low.min(self.terms.tokens_max / 2);
        tokens.min(self.terms.tokens_max)
    }

    /// Takes the answer to a lease; `None` if there was none, and then the tokens that are left stand
    /// until they expire. Says whether the store had less than was asked.
    pub(super) fn renewed(&mut self, verdict: Option<&Verdict>, now: Timestamp) -> bool {
        let Some(wanted) = self.asking.take() else { return false };
        let Some(Verdict { grant, level, at, .. }) = verdict else {
            self.pause(Micros::ZERO, now);
            return false;
        };
        self.round_trip = Micros((3 * self.round_trip.0 + now.since(self.asked_at).0) / 4);
        if grant.tokens < wanted / 2 {
            self.scarce_until = now + SCARCE_FOR;
        }
        self.supply = self.terms.supply(if now < self.scarce_until { 0 } else { level.remaining });
        if matches!(self.quota, Quota::FixedWindow(_)) {
            self.window_end = now + level.reset;
        }
        if !grant.carries {
            (self.left, self.used) = (0, Default::default());
            self.serial = self.serial.wrapping_add(1);
        }
        self.left += grant.tokens.min(wanted);
        let is_lent = self.left > 0 || self.used.iter().any(|slice| slice.tokens > 0);
        self.loan = is_lent.then_some(Loan { date: *at, ttl: grant.ttl });
        if !self.is_retired {
            self.expires =
                self.asked_at + Micros(grant.ttl.0 - grant.ttl.0.div_ceil(DRIFT_DIVISOR));
        }
        !self.is_retired && grant.tokens < wanted
    }

    /// Asks for nothing for a while, in which tokens gather at the store: about `wait`, if that is when
    /// a window has some again.
    pub(super) fn pause(&mut self, wait: Micros, now: Timestamp) {
        // Uneven pauses keep a node from always asking just after another has taken everything.
        let least = self.terms.pause.0;
        let scatter = (now.0.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) % least;
        self.paused_until = now + Micros(wait.0.max(least) + scatter).min(self.terms.horizon);
    }

    /// The longest that tokens may lie at the store before a renewal fetches them.
    pub(super) fn pause_max(&self) -> Micros {
        self.terms.pause + self.terms.pause + self.lead()
    }
}
