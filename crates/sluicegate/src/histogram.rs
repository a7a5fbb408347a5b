//! Latencies, counted in fixed buckets.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use serde::Serialize;

use crate::Micros;

/// The upper bounds, from a decision in memory to a stall. One more bucket takes the rest.
const BOUNDS: [u64; 14] =
    [10, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 25_000, 50_000, 100_000, 250_000, 1_000_000];
const BUCKETS: usize = BOUNDS.len() + 1;

/// Latencies as they are recorded, from any thread.
#[derive(Debug, Default)]
pub struct Histogram {
    counts: [AtomicU64; BUCKETS],
    sum: AtomicU64,
}

impl Histogram {
    /// Counts one latency.
    pub fn record(&self, latency: Micros) {
        self.record_many(latency, 1);
    }

    /// Counts a sample that stands for `weight` latencies.
    pub(crate) fn record_many(&self, latency: Micros, weight: u64) {
        self.counts[BOUNDS.partition_point(|&bound| bound < latency.0)].fetch_add(weight, Relaxed);
        self.sum.fetch_add(latency.0.saturating_mul(weight), Relaxed);
    }

    /// What has been recorded so far.
    pub fn snapshot(&self) -> Latencies {
        Latencies {
            counts: std::array::from_fn(|bucket| self.counts[bucket].load(Relaxed)),
            sum: Micros(self.sum.load(Relaxed)),
        }
    }
}

/// How many latencies fell into each bucket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Latencies {
    counts: [u64; BUCKETS],
    sum: Micros,
}

impl Latencies {
    /// How many there are.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// Their total.
    pub fn sum(&self) -> Micros {
        self.sum
    }

    /// Each bound, with the number of latencies up to it.
    pub fn cumulative(&self) -> impl Iterator<Item = (Micros, u64)> {
        BOUNDS.into_iter().zip(self.counts).scan(0, |so_far, (bound, count)| {
            *so_far += count;
            Some((Micros(bound), *so_far))
        })
    }

    /// Those recorded after `earlier` was taken.
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            counts: std::array::from_fn(|at| self.counts[at].saturating_sub(earlier.counts[at])),
            sum: Micros(self.sum.0.saturating_sub(earlier.sum.0)),
        }
    }

    /// The latency that `share` of them are within, interpolated inside its bucket as Prometheus
    /// does. `None` if there are none.
    pub fn quantile(&self, share: f64) -> Option<Micros> {
        let rank = share * std::num::NonZero::new(self.count())?.get() as f64;
        let (mut lower, mut below) = (0, 0);
        for (Micros(upper), up_to) in self.cumulative() {
            if up_to as f64 >= rank && up_to > below {
                let inside = (rank - below as f64) / (up_to - below) as f64;
                return Some(Micros(lower + ((upper - lower) as f64 * inside).ceil() as u64));
            }
            (lower, below) = (upper, up_to);
        }
        Some(Micros(lower))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_interpolate_inside_their_bucket() {
        let histogram = Histogram::default();
        assert_eq!(histogram.snapshot().quantile(0.5), None);
        histogram.record_many(Micros(1000), 90);
        let earlier = histogram.snapshot();
        histogram.record_many(Micros(100_001), 10);
        let all = histogram.snapshot();
        assert_eq!(all.quantile(0.45), Some(Micros(750)));
        assert_eq!(all.quantile(0.95), Some(Micros(175_000)));
        assert_eq!(
            (all.since(&earlier).count(), all.since(&earlier).sum()),
            (10, Micros(1_000_010))
        );
    }
}
