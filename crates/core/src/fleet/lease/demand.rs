//! How fast a node uses one bucket.

use super::terms::HORIZON_MAX;
use crate::{Micros, Timestamp};

/// Demand must last this long to be leased for, so that a lone burst is counted exactly at the store.
const SUSTAINED: Micros = HORIZON_MAX;
/// Fewer requests say nothing about their pace.
const REQUESTS_MIN: u64 = 4;
/// A shorter silence never means that demand has stopped, and a longer one always does.
const IDLE_MIN: Micros = Micros(HORIZON_MAX.0 / 2);
const IDLE_MAX: Micros = Micros::SECOND;
/// In between, it does if this many requests were expected.
const MISSED_MAX: f64 = 8.0;
/// How far back a steady pace is averaged.
const MEMORY: Micros = Micros::from_millis(750);

/// The requests that a bucket admitted, or was alone in denying.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Demand {
    /// When the counts below began.
    since: Timestamp,
    last: Timestamp,
    requests: u64,
    tokens: u64,
    /// Requests a microsecond; zero until demand has been sustained.
    pace: f64,
    /// Tokens a request.
    cost: f64,
}

impl Demand {
    #[inline]
    pub(super) fn count(&mut self, tokens: u64, now: Timestamp) {
        self.notice(now);
        self.requests += 1;
        self.tokens = self.tokens.saturating_add(tokens);
    }

    /// Takes back the count of a request that another bucket denied.
    pub(super) fn uncount(&mut self, tokens: u64) {
        if self.requests > 0 && self.tokens >= tokens {
            (self.requests, self.tokens) = (self.requests - 1, self.tokens - tokens);
        }
    }

    /// Notes that requests are still coming, whether or not they count.
    #[inline]
    pub(super) fn notice(&mut self, now: Timestamp) {
        if self.has_stopped(now) {
            *self = Self { since: now, ..Self::default() };
        }
        self.last = self.last.max(now);
    }

    #[inline]
    pub(super) fn has_stopped(&self, now: Timestamp) -> bool {
        let silence = now.since(self.last);
        let pace = || match self.pace {
            0.0 => {
                self.requests.saturating_sub(1) as f64 / (self.last.since(self.since).0 + 1) as f64
            }
            pace => pace,
        };
        silence > IDLE_MIN && (silence > IDLE_MAX || silence.0 as f64 * pace() > MISSED_MAX)
    }

    /// Whether there is enough to [`measure`](Self::measure) for a bucket that is not leased.
    pub(super) fn is_sustained(&self, now: Timestamp) -> bool {
        self.requests >= REQUESTS_MIN && now.since(self.since) >= SUSTAINED
    }

    /// Folds the counts into the pace: gently where they could be chance, at once where they cannot.
    pub(super) fn measure(&mut self, now: Timestamp) {
        let (elapsed, requests) = (now.since(self.since).0.max(1) as f64, self.requests as f64);
        let (seen, expected) = (requests / elapsed, self.pace * elapsed);
        let is_surprise = (requests - expected).abs() > 3.0 * expected.sqrt() + 1.0;
        let weight = if is_surprise { 1.0 } else { elapsed / (elapsed + MEMORY.0 as f64) };
        // A clump of requests earns a lease of twice its size, however fast it came.
        let most = self.pace + 2.0 * requests / HORIZON_MAX.0 as f64;
        self.pace = (self.pace + (seen - self.pace) * weight).min(most);
        if self.requests > 0 {
            self.cost = self.tokens as f64 / requests;
        }
        (self.since, self.requests, self.tokens) = (now, 0, 0);
    }

    /// The requests to expect in `time`.
    pub(super) fn requests_in(&self, time: Micros) -> f64 {
        self.pace * time.0 as f64
    }

    /// The tokens that so many requests cost.
    pub(super) fn tokens_for(&self, requests: f64) -> u64 {
        (requests * self.cost).round() as u64
    }
}
