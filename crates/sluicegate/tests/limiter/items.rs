//! Requests of several items, refunds and forced charges.

use sluicegate::internal::Internal;
use sluicegate::{Action, Attribute, Item};

use super::*;

const TEA: &[Attribute<'_>] = &[(b"sku", b"tea")];
const RICE: &[Attribute<'_>] = &[(b"sku", b"rice")];

fn admits(bench: &Bench, items: &[Item<'_>]) -> bool {
    bench.limiter.decide(items).wait().is_allowed()
}

#[test]
fn items_that_share_a_bucket_must_fit_it_together() {
    let bench = Bench::new("{name: total, limit: 10/h}, {name: sku, per: [sku], limit: 6/h}");
    assert!(!admits(&bench, &[Item::new(TEA, 6), Item::new(RICE, 5)]));
    assert!(!admits(&bench, &[Item::new(TEA, 4), Item::new(TEA, 3)]));
    let report =
        bench.limiter.submit(&[Item::new(TEA, 3), Item::new(RICE, 1), Item::new(TEA, 3)]).wait();
    assert_eq!([0, 1, 2].map(|item| report.item(item).remaining()), [Some(0), Some(3), Some(0)]);
    assert_eq!(bench.passes(9, &[("sku", "rice")]), 3);
}

#[test]
fn a_refund_creates_no_quota() {
    let bench = Bench::new("{name: total, limit: 2/min}");
    assert!(admits(&bench, &[Item::new(TEA, 1).action(Action::Refund)]));
    assert_eq!(bench.passes(3, NONE), 2);
    assert!(admits(&bench, &[Item::new(TEA, 1).action(Action::Refund)]));
    assert_eq!(bench.passes(3, NONE), 1);
}

#[test]
fn a_forced_charge_is_recorded_over_the_limit_even_in_a_denied_request() {
    let bench = Bench::new("{name: sku, per: [sku], limit: 10/s}");
    assert!(!admits(&bench, &[Item::new(TEA, 25).action(Action::Force), Item::new(RICE, 11)]));
    assert_eq!(bench.check(&[("sku", "tea")]).retry_after_ms(), Some(1600));
}

#[test]
fn a_reset_forgets_the_usage_of_one_key() {
    let bench = Bench::new("{name: sku, per: [sku], limit: 2/h}, {name: total, limit: 5/h}");
    assert_eq!(["tea", "rice"].map(|sku| bench.passes(3, &[("sku", sku)])), [2, 2]);
    assert!(admits(&bench, &[Item::new(TEA, 0).action(Action::Reset)]));
    assert_eq!(["rice", "tea"].map(|sku| bench.passes(3, &[("sku", sku)])), [0, 2]);
}

#[test]
fn a_refund_does_not_credit_the_window_after_the_one_that_was_charged() {
    let bench = Bench::new("{name: r, algorithm: fixed-window, limit: 5/min}");
    assert_eq!([59.0, 61.0].map(|time| bench.at(time).passes(9, NONE)), [5, 5]);
    bench.limiter.submit(&[Item::new(&[], 5).action(Action::Refund)]).wait();
    assert_eq!(bench.passes(9, NONE), 0);
}
