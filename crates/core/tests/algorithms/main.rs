//! Each algorithm against a naive exact model, on seeded random timelines.

mod models;
mod operations;

use fastrand::Rng;
use sluicegate_core::algorithm::{Packed, Usage};
use sluicegate_core::{
    Charge, Fit, FixedWindow, LeakyBucket, Micros, Op, Quota, Rate, SlidingWindow, Span,
    TOKENS_MAX, Timestamp, TokenBucket, Verdict,
};

use self::models::{Admissions, Jar, Queue};

const START: u64 = 1_800_000_000_000_000;
const SEEDS: u64 = 200;
const STEPS: usize = 300;

/// A bucket that is packed and unpacked between charges whenever it fits, as a store would.
#[derive(Clone, Default)]
struct Bucket(Usage);

impl Bucket {
    fn settle(&mut self, quota: Quota, tokens: u64, op: Op, now: u64) -> Verdict {
        let (charge, now) = (Charge::new(quota, tokens, op), Timestamp(now));
        let quick = match (op, Packed::of(&self.0)) {
            (Op::Take, Some(packed)) => packed.after_take(&quota, tokens, now),
            _ => None,
        };
        let verdict = self.0.apply_alone(&charge, now);
        assert_eq!(self.0.clone().checked().as_ref(), Some(&self.0));
        if let Some(packed) = Packed::of(&self.0) {
            assert_eq!(packed.unpack(), self.0);
            assert!(quick.is_none_or(|quick| quick == (verdict, packed)), "the short cut differs");
        }
        verdict
    }

    /// Takes tokens, and checks that a denial's wait is exact: neither too short nor a microsecond long.
    fn take(&mut self, quota: Quota, tokens: u64, now: u64) -> Verdict {
        let verdict = self.settle(quota, tokens, Op::Take, now);
        if let Fit::RetryIn(wait) = verdict.fit
            && wait < Micros::MAX
        {
            let fits_after =
                |wait| self.clone().settle(quota, tokens, Op::Peek, now + wait).fit.fits();
            assert!(
                fits_after(wait.0) && !fits_after(wait.0 - 1),
                "{quota:?} said to wait {wait:?}"
            );
        }
        verdict
    }
}

/// Tokens and a period, from round to awkward to huge.
fn random_rate(random: &mut Rng) -> (u64, u64) {
    let tokens = [1, 3, 7, 5000, 999_983, 123_456_789_123, TOKENS_MAX][random.usize(..7)];
    (
        tokens,
        [1_000, 1_000_000, 60_000_000, 86_400_000_000, 2_592_000_000_000, 7_777_777]
            [random.usize(..6)],
    )
}

/// Mostly none or short against `scale`, sometimes a long idle gap.
fn random_gap(random: &mut Rng, scale: u64) -> u64 {
    match random.u8(..20) {
        0..=5 => 0,
        6..=18 => random.u64(..=scale),
        _ => random.u64(..=scale * 20),
    }
}

fn random_cost(random: &mut Rng, size: u64) -> u64 {
    if random.bool() { 1 } else { random.u64(1..=(size + 1).min(TOKENS_MAX)) }
}

#[test]
fn a_token_bucket_equals_exact_arithmetic() {
    for seed in 0..SEEDS {
        let mut random = Rng::with_seed(seed);
        let (tokens, period) = random_rate(&mut random);
        let burst = [1, 2, 10, tokens][random.usize(..4)];
        let quota = Quota::TokenBucket(TokenBucket {
            rate: Rate::new(tokens, Micros(period)).unwrap(),
            burst,
        });
        let (mut bucket, mut model, mut now) =
            (Bucket::default(), Jar::new(tokens, period, burst, START), START);
        for _ in 0..STEPS {
            now += random_gap(&mut random, period.div_ceil(tokens) * 2);
            let cost = random_cost(&mut random, burst);
            let verdict = bucket.take(quota, cost, now);
            assert_eq!(
                (verdict.fit.fits(), verdict.level.remaining),
                model.take(cost, now),
                "seed {seed}"
            );
            assert_eq!(verdict.fit == Fit::TooLarge, cost > burst, "seed {seed}");
        }
    }
}

#[test]
fn a_leaky_bucket_equals_a_real_queue() {
    for seed in 0..SEEDS {
        let mut random = Rng::with_seed(seed);
        let (tokens, period) = random_rate(&mut random);
        let token_time = period.div_ceil(tokens);
        let max_wait = random.u64(..=token_time * 8);
        let quota = Quota::LeakyBucket(LeakyBucket {
            rate: Rate::new(tokens, Micros(period)).unwrap(),
            max_wait: Micros(max_wait),
        });
        let (mut bucket, mut model, mut now) =
            (Bucket::default(), Queue::new(tokens, period, max_wait), START);
        for _ in 0..STEPS {
            now += random_gap(&mut random, token_time * 2);
            let cost = random_cost(&mut random, 5);
            let wait = if let Fit::After(wait) = bucket.take(quota, cost, now).fit {
                Some(wait.0)
            } else {
                None
            };
            assert_eq!(wait, model.join(cost, now), "seed {seed}");
        }
    }
}

#[test]
fn a_fixed_window_equals_counting_its_admissions() {
    for seed in 0..SEEDS {
        let mut random = Rng::with_seed(seed);
        let (limit, period) = random_rate(&mut random);
        let quota = Quota::FixedWindow(FixedWindow { limit, span: Span::Every(Micros(period)) });
        let (mut bucket, mut model, mut now) = (Bucket::default(), Admissions::default(), START);
        for _ in 0..STEPS {
            now += random_gap(&mut random, period / 8);
            let cost = random_cost(&mut random, limit);
            let fits = model.since(now / period * period) + cost <= limit;
            assert_eq!(bucket.take(quota, cost, now).fit.fits(), fits, "seed {seed}");
            model.add(fits, cost, now);
        }
    }
}

#[test]
fn a_sliding_window_is_exact_for_small_limits_and_never_early_for_large() {
    for seed in 0..SEEDS {
        let mut random = Rng::with_seed(seed);
        let (limit, period) = random_rate(&mut random);
        let (limit, sub_windows) =
            (if random.bool() { random.u64(1..60) } else { limit }, random.u32(1..30));
        let quota =
            Quota::SlidingWindow(SlidingWindow { limit, period: Micros(period), sub_windows });
        let late = if limit <= sub_windows.into() { 0 } else { period / u64::from(sub_windows) };
        let (mut bucket, mut model, mut now) = (Bucket::default(), Admissions::default(), START);
        for _ in 0..STEPS {
            now += random_gap(&mut random, period / 20);
            let cost = random_cost(&mut random, limit / 4);
            let fits = bucket.take(quota, cost, now).fit.fits();
            let room_since = |start| model.since(start + 1) + cost <= limit;
            assert!(
                if fits { room_since(now - period) } else { !room_since(now - period - late) },
                "seed {seed}"
            );
            model.add(fits, cost, now);
        }
    }
}
