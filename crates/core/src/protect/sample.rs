//! What an adaptive rule saw over some time.

use serde::{Deserialize, Serialize};

use crate::Micros;

/// Latencies are counted in bins from a quarter of the target to 54 times it, four to each doubling.
/// The target is the upper edge of a bin, so no latency under it is ever taken for one over it.
const BINS: usize = 32;
const BINS_PER_DOUBLING: f64 = 4.0;
const TARGET_BIN: f64 = 8.0;

/// What an adaptive rule saw over some time. Every field is a sum, so the samples of threads and
/// nodes add up, and a running total less an earlier one is the sample in between.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    /// The seconds watched, by each node.
    pub seconds: f64,
    /// The tokens that the limit allowed in those seconds.
    pub allowed: f64,
    /// The tokens admitted.
    pub admitted: f64,
    /// The requests that the rule denied or made wait.
    pub held_back: u64,
    /// The tickets issued.
    pub issued: u64,
    /// The load figures posted.
    pub load_posts: u64,
    failed: u64,
    latencies: [u64; BINS],
}

impl Sample {
    /// Counts a call that has ended.
    #[inline]
    pub fn end(&mut self, latency: Micros, target: Micros, failed: bool) {
        // The first bin, where a healthy backend's calls are, needs no logarithm.
        let bin = if latency.0 <= target.0 / 4 {
            0
        } else {
            let doublings = (latency.0 as f64 / target.0 as f64).log2();
            (doublings * BINS_PER_DOUBLING + TARGET_BIN).ceil() as usize
        };
        self.latencies[bin.min(BINS - 1)] += 1;
        self.failed += u64::from(failed);
    }

    /// Adds what another thread or node saw.
    pub fn add(&mut self, other: &Self) {
        self.combine(other, 1.0, u64::saturating_add);
    }

    /// What was seen after `earlier`, where both are running totals.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        let mut sample = self.clone();
        sample.combine(earlier, -1.0, u64::saturating_sub);
        sample
    }

    fn combine(&mut self, other: &Self, sign: f64, count: fn(u64, u64) -> u64) {
        self.seconds += sign * other.seconds;
        self.allowed += sign * other.allowed;
        self.admitted += sign * other.admitted;
        self.held_back = count(self.held_back, other.held_back);
        self.issued = count(self.issued, other.issued);
        self.load_posts = count(self.load_posts, other.load_posts);
        self.failed = count(self.failed, other.failed);
        for (own, &other) in self.latencies.iter_mut().zip(&other.latencies) {
            *own = count(*own, other);
        }
    }

    pub(super) fn ended(&self) -> f64 {
        self.latencies.iter().map(|&calls| calls as f64).sum()
    }

    /// The share of calls that failed. One failure alone is no share of anything.
    pub(super) fn error_share(&self) -> f64 {
        if self.failed < 2 { 0.0 } else { self.failed as f64 / self.ended() }
    }

    /// The latency that nine calls in ten stayed under, as a multiple of the target.
    pub(super) fn p90(&self) -> Option<f64> {
        let (mut to_go, mut low) = (0.9 * self.ended(), 0.0);
        for (bin, &calls) in self.latencies.iter().enumerate() {
            let high = ((bin as f64 - TARGET_BIN) / BINS_PER_DOUBLING).exp2();
            if calls > 0 && to_go <= calls as f64 {
                return Some(low + (high - low) * to_go / calls as f64);
            }
            (to_go, low) = (to_go - calls as f64, high);
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bin_holds_the_latencies_up_to_its_edge() {
        for (latency, bin) in [(0, 0), (250, 0), (251, 1), (1000, 8), (1001, 9), (u64::MAX, 31)] {
            let mut sample = Sample::default();
            sample.end(Micros(latency), Micros(1000), false);
            assert_eq!(sample.latencies.iter().position(|&calls| calls == 1), Some(bin));
        }
    }
}
