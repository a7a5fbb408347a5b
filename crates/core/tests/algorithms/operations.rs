//! The operations other than a plain take, as timelines worked out by hand.

use sluicegate_core::{Concurrency, Grant, HoldId, Renewal, Zone};

use super::*;

const MS: u64 = 1000;

fn per_second(tokens: u64) -> Rate {
    Rate::new(tokens, Micros::SECOND).unwrap()
}

fn token_bucket(tokens: u64, burst: u64) -> Quota {
    Quota::TokenBucket(TokenBucket { rate: per_second(tokens), burst })
}

fn sliding(limit: u64) -> Quota {
    Quota::SlidingWindow(SlidingWindow { limit, period: Micros::SECOND, sub_windows: 20 })
}

fn fixed(limit: u64) -> Quota {
    Quota::FixedWindow(FixedWindow { limit, span: Span::Every(Micros::SECOND) })
}

fn at(millis: u64) -> Timestamp {
    Timestamp(START + millis * MS)
}

fn lease(millis: u64) -> Op {
    Op::Lease(Renewal { ttl: (millis * MS) as u32, ..Renewal::default() })
}

/// Renews for 200 ms the loan dated at `millis`.
fn renew(millis: u64, [spent, kept, returned]: [u32; 3]) -> Op {
    Op::Lease(Renewal { date: at(millis), spent, kept, returned, ttl: 200_000 })
}

/// Each row is a time in ms, tokens, an operation, and what remains after it.
#[track_caller]
fn replay(quota: Quota, rows: &[(u64, u64, Op, u64)]) {
    let mut bucket = Bucket::default();
    for &(millis, tokens, op, remaining) in rows {
        assert_eq!(
            bucket.settle(quota, tokens, op, at(millis).0).level.remaining,
            remaining,
            "{op:?} at {millis} ms"
        );
    }
}

#[test]
fn a_bucket_refills_only_to_its_burst_less_the_tokens_on_loan() {
    let quota = token_bucket(1000, 1000);
    let verdict = Bucket::default().settle(quota, 5000, lease(400), START);
    assert_eq!(verdict.grant, Grant { tokens: 1000, ttl: Micros(400 * MS), carries: false });
    assert_eq!(verdict.fit, Fit::RetryIn(Micros(401 * MS)));
    replay(
        quota,
        &[
            (0, 300, lease(400), 700),
            (100, 200, Op::Take, 500),
            (399, 1, Op::Peek, 700),
            (399, 500, Op::Refund, 700),
            (450, 1, Op::Peek, 750),
        ],
    );
}

#[test]
fn unspent_tokens_go_back_exactly_while_their_loan_is_counted() {
    let quota = token_bucket(1000, 1000);
    let first = (0, 300, lease(400), 700);
    let renewed = [first, (300, 50, renew(400, [100, 20, 180]), 830), (499, 1, Op::Peek, 930)];
    replay(quota, &renewed);
    replay(quota, &[first, (400, 0, renew(400, [100, 20, 180]), 700)]);
}

#[test]
fn backdated_tokens_count_only_in_the_window_of_their_date() {
    let ago = |millis| Op::Backdate { age: Micros(millis * MS) };
    replay(fixed(10), &[(1200, 3, ago(200), 7), (1200, 3, ago(201), 7)]);
    let rows = [(1200, 3, ago(900), 7), (1200, 3, ago(1000), 7), (1300, 1, Op::Peek, 10)];
    replay(sliding(10), &rows);
}

#[test]
fn an_undated_refund_never_credits_a_later_window() {
    let rows = [(990, 5, Op::Take, 0), (1000, 5, Op::Take, 0), (1001, 5, Op::Refund, 0)];
    replay(fixed(5), &rows);
    replay(fixed(5), &[(990, 5, Op::Take, 0), (2000, 5, Op::Take, 0), (2001, 5, Op::Refund, 5)]);
    let rows = [(0, 2, Op::Take, 3), (900, 3, Op::Take, 0), (901, 2, Op::Refund, 2)];
    replay(sliding(5), &[&rows[..], &[(1000, 1, Op::Peek, 2)]].concat());
}

#[test]
fn a_shorter_period_applies_at_the_next_check_even_if_that_is_denied() {
    let day = Micros::from_secs(86_400);
    let slow = [
        Quota::TokenBucket(TokenBucket { rate: Rate::new(1000, day).unwrap(), burst: 1000 }),
        Quota::SlidingWindow(SlidingWindow { limit: 1000, period: day, sub_windows: 20 }),
        Quota::FixedWindow(FixedWindow { limit: 1000, span: Span::Every(day) }),
    ];
    let fast = [(token_bucket(100, 100), 4010), (sliding(100), 1000), (fixed(100), 1000)];
    for (slow, (fast, wait)) in slow.into_iter().zip(fast) {
        let mut bucket = Bucket::default();
        bucket.take(slow, 500, START);
        assert_eq!(bucket.take(fast, 1, START).fit, Fit::RetryIn(Micros(wait * MS)), "{fast:?}");
    }
}

#[test]
fn two_algorithms_in_turn_deny_nothing_under_the_limit() {
    for quotas in [[token_bucket(50, 50), sliding(50)], [fixed(50), sliding(50)]] {
        let mut bucket = Bucket::default();
        for step in 0..400 {
            let verdict = bucket.take(quotas[step as usize % 2], 1, at(step * 25).0);
            assert!(verdict.fit.fits(), "{quotas:?} at step {step}");
        }
    }
}

#[test]
fn undo_hands_back_only_what_has_not_refilled() {
    replay(
        token_bucket(100, 100),
        &[(0, 50, Op::Take, 50), (100, 50, Op::Undo { at: at(0) }, 100)],
    );
    let refilled =
        [(0, 10, Op::Take, 90), (100, 60, Op::Take, 40), (100, 10, Op::Undo { at: at(0) }, 40)];
    replay(token_bucket(100, 100), &refilled);
}

#[test]
fn a_fixed_windows_lease_ends_with_it_and_returns_only_to_it() {
    assert_eq!(
        Bucket::default().settle(fixed(10), 4, lease(200), at(900).0).grant.ttl,
        Micros::from_millis(100)
    );
    let back = renew(900, [5, 0, 3]);
    replay(
        fixed(10),
        &[(900, 8, lease(200), 2), (950, 0, back, 5), (1000, 6, Op::Take, 4), (1001, 0, back, 4)],
    );
}

#[test]
fn leased_tokens_leave_a_sliding_window_a_period_after_their_last_use() {
    replay(
        sliding(100),
        &[
            (0, 60, lease(200), 40),
            (150, 25, Op::Redate { from: at(200), to: at(100) }, 40),
            (150, 0, renew(200, [25, 30, 5]), 45),
            (1099, 1, Op::Peek, 45),
            (1100, 1, Op::Peek, 70),
            (1349, 1, Op::Peek, 70),
            (1350, 1, Op::Peek, 100),
        ],
    );
}

#[test]
fn forced_tokens_stay_owed_and_a_refund_never_creates_any() {
    replay(
        token_bucket(10, 10),
        &[(0, 30, Op::Force, 0), (2000, 1, Op::Peek, 0), (2100, 1, Op::Peek, 1)],
    );
    for quota in [token_bucket(10, 10), sliding(10), fixed(10)] {
        replay(
            quota,
            &[
                (0, 5, Op::Refund, 10),
                (0, 4, Op::Take, 6),
                (0, 1, Op::Refund, 7),
                (0, 99, Op::Refund, 10),
            ],
        );
        replay(quota, &[(0, 12, Op::Force, 0), (0, 3, Op::Refund, 1), (0, 0, Op::Reset, 10)]);
    }
}

#[test]
fn borrowed_tokens_are_dated_when_they_are_used() {
    let (mut bucket, borrow) =
        (Bucket::default(), Op::Borrow { max_wait: Micros::from_millis(100) });
    bucket.take(sliding(1), 1, START);
    assert_eq!(
        bucket.settle(sliding(1), 1, borrow, at(899).0).fit,
        Fit::RetryIn(Micros::from_millis(101))
    );
    assert_eq!(
        bucket.settle(sliding(1), 1, borrow, at(900).0).fit,
        Fit::After(Micros::from_millis(100))
    );
    assert_eq!(bucket.take(sliding(1), 1, at(1000).0).fit, Fit::RetryIn(Micros::SECOND));
}

#[test]
fn a_leaky_turn_is_freed_only_while_it_is_the_last() {
    let quota = Quota::LeakyBucket(LeakyBucket {
        rate: per_second(10),
        max_wait: Micros::from_millis(400),
    });
    let undo = |millis| Op::Undo { at: at(millis) };
    replay(
        quota,
        &[
            (0, 1, Op::Take, 4),
            (0, 1, Op::Take, 3),
            (0, 1, Op::Take, 2),
            (0, 1, undo(100), 2),
            (0, 1, undo(200), 3),
        ],
    );
}

#[test]
fn a_hold_ends_once_and_only_by_its_id() {
    let quota = Quota::Concurrency(Concurrency { limit: 3, hold: Micros::SECOND });
    let release = |id| Op::Release { id: HoldId([id; 16]), at: at(1000) };
    replay(
        quota,
        &[
            (0, 2, Op::Hold(HoldId([1; 16])), 1),
            (0, 1, Op::Hold(HoldId([2; 16])), 0),
            (10, 0, release(3), 0),
            (10, 0, release(2), 1),
            (10, 0, release(2), 1),
            (1000, 1, Op::Peek, 3),
        ],
    );
}

#[test]
fn usage_drains_at_the_rate_of_its_last_check() {
    let mut bucket = Bucket::default();
    bucket.take(token_bucket(3, 3), 3, START);
    assert_eq!(bucket.take(token_bucket(1000, 3), 3, at(500).0).fit, Fit::RetryIn(Micros(1500)));
}

#[test]
fn usage_is_carried_from_any_algorithm_to_any_other() {
    let quotas = [token_bucket(10, 10), sliding(10), fixed(10)];
    for (from, to) in quotas.into_iter().flat_map(|from| quotas.map(|to| (from, to))) {
        let mut bucket = Bucket::default();
        bucket.take(from, 7, START);
        assert_eq!(bucket.take(to, 1, START).level.remaining, 2, "{from:?} to {to:?}");
    }
}

#[test]
fn a_clock_that_swings_back_and_forth_earns_nothing() {
    for quota in [token_bucket(1, 5), sliding(5), fixed(5)] {
        let mut bucket = Bucket::default();
        let times = [10_000, 5_000].into_iter().cycle().take(100);
        let admitted =
            times.filter(|&millis| bucket.take(quota, 1, at(millis).0).fit.fits()).count();
        assert_eq!(admitted, 5, "{quota:?}");
    }
}

#[test]
fn calendar_windows_follow_the_zone() {
    let window = |span: Span, now: &str| {
        let window = span.window_at(now.parse::<jiff::Timestamp>().unwrap().into());
        [window.start, window.end].map(|edge| jiff::Timestamp::from(edge).to_string())
    };
    let zone = |name| Zone::named(name).unwrap();
    let spring_forward = window(Span::Days(1, zone("America/New_York")), "2024-03-10T12:00:00Z");
    assert_eq!(spring_forward, ["2024-03-10T05:00:00Z", "2024-03-11T04:00:00Z"]);
    let no_midnight = window(Span::Days(1, zone("America/Sao_Paulo")), "2017-10-15T12:00:00Z");
    assert_eq!(no_midnight, ["2017-10-15T03:00:00Z", "2017-10-16T02:00:00Z"]);
    let quarter = window(Span::Months(3, zone("Asia/Shanghai")), "2024-03-31T16:00:00Z");
    assert_eq!(quarter, ["2024-03-31T16:00:00Z", "2024-06-30T16:00:00Z"]);
    assert_eq!(
        window(Span::Days(7, Zone::UTC), "1970-01-09T00:00:00Z"),
        ["1970-01-08T00:00:00Z", "1970-01-15T00:00:00Z"]
    );
}
