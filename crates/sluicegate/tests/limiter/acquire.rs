//! Waiting for a turn.

use std::time::Duration;

use futures_util::future::join_all;
use sluicegate::Reason;

use super::*;

const MINUTE: Duration = Duration::from_secs(60);

#[test]
fn it_waits_for_room_and_for_a_leaky_buckets_turn() {
    for rule in ["limit: 4/s, burst: 1", "algorithm: leaky-bucket, limit: 4/s"] {
        let bench = Bench::new(&format!("{{name: paced, {rule}}}"));
        let admitted_at = [(); 3].map(|()| {
            assert!(bench.limiter.acquire(NONE, 1, MINUTE).is_allowed());
            bench.clock.now().since(START).millis_up()
        });
        assert_eq!(admitted_at, [0, 250, 500], "{rule}");
    }
}

#[test]
fn it_gives_up_at_once_on_what_cannot_fit_in_time() {
    let bench = Bench::new("{name: hourly, limit: 1/h}");
    let reasons = [2, 1, 1].map(|cost| bench.limiter.acquire(NONE, cost, MINUTE).reason());
    assert_eq!(reasons, [Some(Reason::TooLarge), None, Some(Reason::Limit)]);
    assert_eq!(bench.clock.now(), START);
}

#[tokio::test]
async fn a_large_cost_is_not_starved_by_later_small_ones() {
    let limiter = Limiter::new(rules("{name: bank, limit: 20/s, burst: 10}"));
    assert!(limiter.check_cost(NONE, 10).is_allowed());
    let order = std::cell::RefCell::new(Vec::new());
    join_all([10, 1, 2, 1].into_iter().enumerate().map(async |(caller, cost)| {
        assert!(limiter.acquire_async(NONE, cost, MINUTE).await.is_allowed());
        order.borrow_mut().push(caller);
    }))
    .await;
    assert_eq!(order.into_inner(), [0, 1, 2, 3]);
}

#[tokio::test]
async fn a_cancelled_waiter_holds_nobody_up() {
    let limiter = Limiter::new(rules("{name: db, algorithm: concurrency, limit: 1, hold: 1h}"));
    let held = limiter.check(NONE);
    assert!(
        tokio::time::timeout(Duration::from_millis(10), limiter.acquire_async(NONE, 1, MINUTE))
            .await
            .is_err()
    );
    let (next, ()) = tokio::join!(limiter.acquire_async(NONE, 1, MINUTE), async { drop(held) });
    assert!(next.is_allowed());
}

#[tokio::test]
async fn a_call_that_is_cancelled_in_its_queue_is_no_success() {
    let rule = "{name: r, algorithm: leaky-bucket, limit: 1/h, max_wait: 1day,
        breaker: {error_ratio: 100%, min_calls: 2}}";
    let limiter = Limiter::new(rules(rule));
    let fail = || limiter.check(NONE).take_ticket().unwrap().done(sluicegate::Outcome::Error, None);
    fail();
    let queued = limiter.acquire_async(NONE, 1, 600 * MINUTE);
    assert!(tokio::time::timeout(Duration::from_millis(10), queued).await.is_err());
    fail();
    assert_eq!(limiter.check(NONE).reason(), Some(Reason::BreakerOpen));
}
