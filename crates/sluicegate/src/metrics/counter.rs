//! A count that one thread keeps, and that says when to take a sample.
//!
//! Up to its budget of samples a second, a counter samples every request. Above it, it samples one in
//! `stride` at random gaps, and each sample stands for that many requests. The stride follows the
//! last second's traffic, and doubles whenever a spike uses up the budget before the next.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// One thread's count of one kind of request. Only that thread writes the counts, so they need no
/// locked add. The housekeeper also writes the pacing: a lost race misplaces one sample.
#[derive(Default)]
#[repr(C)]
pub(super) struct Counter {
    requests: AtomicU64,
    tokens: AtomicU64,
    /// The value of `requests` at which the next sample is due.
    due: AtomicU64,
    /// The stride less one.
    skip: AtomicU64,
    /// Samples taken at this stride since the last pacing.
    samples: AtomicU64,
    /// The value of `requests` at the last pacing.
    paced: AtomicU64,
}

impl Counter {
    /// Counts a request, and says whether to [`sample`](Self::sample) it.
    #[inline(always)]
    pub(super) fn count(&self, tokens: u64) -> bool {
        if tokens != 0 {
            self.tokens.store(self.tokens.load(Relaxed).wrapping_add(tokens), Relaxed);
        }
        let requests = self.requests.load(Relaxed) + 1;
        self.requests.store(requests, Relaxed);
        requests >= self.due.load(Relaxed)
    }

    /// Schedules the next sample, and returns how many requests this one stands for.
    pub(super) fn sample(&self, budget: u64) -> u64 {
        let weight = self.skip.load(Relaxed) + 1;
        let samples = self.samples.load(Relaxed) + 1;
        let (stride, samples) = if samples < budget { (weight, samples) } else { (weight * 2, 0) };
        self.samples.store(samples, Relaxed);
        self.skip.store(stride - 1, Relaxed);
        // Random gaps that average the stride: even ones would see only one of two alternating keys.
        self.due.store(self.requests() + fastrand::u64(1..stride * 2), Relaxed);
        weight
    }

    /// Sets the stride for the coming second from the past one.
    pub(super) fn pace(&self, budget: u64) {
        let requests = self.requests();
        let past = requests.saturating_sub(self.paced.swap(requests, Relaxed));
        let skip = past / budget;
        self.skip.store(skip, Relaxed);
        self.samples.store(0, Relaxed);
        self.due.fetch_min(requests + skip * 2 + 1, Relaxed);
    }

    pub(super) fn requests(&self) -> u64 {
        self.requests.load(Relaxed)
    }

    pub(super) fn tokens(&self) -> u64 {
        self.tokens.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The number of samples and their total weight in one second of `requests`.
    fn second(lane: &Counter, requests: u64) -> (u64, u64) {
        let sampled = (0..requests).filter(|_| lane.count(1)).map(|_| lane.sample(1000));
        let seen = sampled.fold((0, 0), |(samples, sum), weight| (samples + 1, sum + weight));
        lane.pace(1000);
        seen
    }

    #[test]
    fn low_traffic_is_sampled_exactly_and_high_traffic_thinly() {
        fastrand::seed(7);
        let lane = Counter::default();
        assert_eq!(second(&lane, 999), (999, 999));
        for samples_max in [11_000, 1100] {
            let (samples, weight) = second(&lane, 1_000_000);
            assert!(samples < samples_max, "{samples} samples");
            assert!((950_000..1_050_000).contains(&weight), "stand for {weight}");
        }
        second(&lane, 0);
        assert_eq!(second(&lane, 5), (5, 5));
    }
}
