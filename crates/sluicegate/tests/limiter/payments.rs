//! Request ids, settling, lock-outs and totals, as time passes.

use std::time::Duration;

use sluicegate::internal::Internal;
use sluicegate::{
    Action, Item, Limiter, Outcome, Reason, Request, RequestError, SettleError, UsageError,
};

use crate::{Bench, NONE, rules};

const CARD: &[(&str, &str)] = &[("card", "c1")];

impl Bench {
    fn pay(&self, cost: u64, id: &str) -> sluicegate::Decision {
        self.limiter.ask(Request::new(CARD).cost(cost).id(id)).wait()
    }

    fn left(&self) -> u64 {
        self.limiter.check_cost(CARD, 0).remaining().unwrap()
    }

    fn attempt(&self, outcome: Outcome) {
        self.check(CARD).take_ticket().unwrap().done(outcome, None);
    }

    fn denial(&self) -> (Option<Reason>, Option<u64>) {
        let decision = self.check(CARD);
        (decision.reason(), decision.retry_after().map(|wait| wait.as_secs()))
    }
}

#[test]
fn an_id_is_remembered_for_its_lifetime() {
    let bench = Bench::new("{name: r, algorithm: fixed-window, limit: 100/day}");
    assert!(!bench.pay(10, "a").is_replayed());
    assert!(bench.at(599.9).pay(10, "a").is_replayed());
    assert_eq!(bench.at(600.0).limiter.settle(b"a", 0).wait(), Err(SettleError::Unknown));
    assert_eq!(bench.pay(20, "a").remaining(), Some(70));
    assert_eq!(bench.pay(1, &"x".repeat(129)).error(), Some(&RequestError::IdTooLong));
    assert!(Limiter::builder().id_lifetime(Duration::ZERO).build().is_err());
}

#[test]
fn the_order_of_attributes_does_not_make_another_request() {
    let limiter = Limiter::new(rules("{name: r, limit: 1/day}"));
    let ask = |attributes| limiter.ask(Request::new(attributes).id("a")).wait();
    assert!(ask(&[("a", "1"), ("b", "2")]).is_allowed());
    assert!(ask(&[("b", "2"), ("a", "1")]).is_replayed());
}

#[test]
fn a_refund_goes_only_to_the_window_that_still_holds_it() {
    for algorithm in ["fixed-window", "sliding-window", "token-bucket"] {
        let bench = Bench::new(&format!("{{name: r, algorithm: {algorithm}, limit: 5/min}}"));
        assert!(bench.pay(5, "a").is_allowed() && bench.at(60.0).pay(5, "b").is_allowed());
        bench.limiter.settle(b"a", 0).wait().unwrap();
        assert_eq!(bench.left(), 0, "{algorithm}");
        bench.limiter.settle(b"b", 0).wait().unwrap();
        assert_eq!(bench.left(), 5, "{algorithm}");
    }
}

#[test]
fn a_rule_that_counts_requests_is_settled_as_one_or_none() {
    let bench = Bench::new("{name: r, algorithm: fixed-window, limit: 5/day, unit: requests}");
    for (id, asked, settled, left) in [("a", 300, 900, 4), ("b", 300, 0, 4), ("c", 0, 70, 3)] {
        assert!(bench.pay(asked, id).is_allowed());
        bench.limiter.settle(id.as_bytes(), settled).wait().unwrap();
        assert_eq!(bench.left(), left);
    }
}

#[test]
fn a_decision_settles_its_own_request_and_no_other() {
    let bench = Bench::new("{name: r, algorithm: fixed-window, limit: 100/day}");
    let (admitted, conflicting) = (bench.pay(30, "a"), bench.pay(31, "a"));
    for other in [conflicting, bench.check(CARD)] {
        assert_eq!(other.settle(0).wait(), Err(SettleError::Unknown));
    }
    assert_eq!((admitted.settle(9).wait(), bench.left()), (Ok(()), 90));
}

#[test]
fn a_flood_of_keys_crowds_out_no_id_or_total_and_an_id_without_room_is_refused() {
    let list = "{name: ip, match: {ip: '*'}, per: [ip], limit: 1000/day},
        {name: r, match: {card: '*'}, algorithm: fixed-window, limit: 1000/day, usage: true}";
    let bench = Bench::with_max_keys(list, 10);
    assert!((0..100).all(|ip| bench.check(&[("ip", &ip.to_string())]).is_allowed()));
    let reasons: Vec<_> = (0..11).map(|id| bench.pay(1, &id.to_string()).reason()).collect();
    assert_eq!(reasons, [[None; 9].as_slice(), &[Some(Reason::StoreUnavailable); 2]].concat());
    assert!(bench.pay(1, "0").is_replayed());
    assert_eq!(bench.limiter.usage("r", None, None).wait().unwrap().keys[0].used, 9);
    assert_eq!(bench.limiter.memory_status().keys, 20);
}

#[test]
fn every_attempt_of_a_caller_without_tickets_stays_charged_and_its_first_denial_locks() {
    let bench = Bench::new("{name: pin, limit: 2/min, count: errors, lock_for: 1h}");
    let attempt =
        |_| bench.limiter.decide(&[Item::new(&[], 1).without_ticket()]).wait().is_allowed();
    assert_eq!([(); 3].map(attempt), [true, true, false]);
    assert_eq!(bench.at(120.0).denial(), (Some(Reason::Locked), Some(3480)));
}

#[test]
fn a_lock_lasts_from_the_first_denial_and_is_not_prolonged() {
    let bench = Bench::new("{name: r, per: [card], limit: 2/s, lock_for: 1min}");
    assert_eq!(bench.passes(2, CARD), 2);
    assert_eq!(
        bench.limiter.check_cost(CARD, 0).reason(),
        Some(Reason::Limit),
        "asking locks nothing"
    );
    assert_eq!(bench.denial(), (Some(Reason::Locked), Some(60)));
    assert_eq!(bench.at(59.0).denial(), (Some(Reason::Locked), Some(1)));
    assert_eq!(bench.at(60.0).passes(3, CARD), 2);

    let reset = [Item::new(&[(b"card", b"c1")], 0).action(Action::Reset)];
    _ = bench.limiter.submit(&reset).wait();
    assert_eq!(bench.passes(2, CARD), 2);
}

#[test]
fn neither_another_rules_denial_nor_a_replay_locks() {
    let bench = Bench::new("{name: r, limit: 2/min, lock_for: 1h}, {name: other, limit: 1/s}");
    assert_eq!(bench.passes(2, NONE), 1);
    assert!(bench.at(1.0).pay(1, "a").is_allowed() && bench.pay(1, "a").is_replayed());
    assert!(bench.at(60.0).check(NONE).is_allowed());
}

#[test]
fn the_error_that_uses_up_the_limit_locks_and_a_success_may_clear() {
    for (clears, errors_to_lock) in [(false, 1), (true, 3)] {
        let bench = Bench::new(&format!(
            "{{name: r, per: [card], algorithm: sliding-window, limit: 3/min, count: errors,
              reset_on_success: {clears}, lock_for: 1h}}"
        ));
        [Outcome::Error, Outcome::Error, Outcome::Ok, Outcome::Ok]
            .into_iter()
            .for_each(|it| bench.attempt(it));
        (0..errors_to_lock).for_each(|_| bench.at(10.0).attempt(Outcome::Error));
        assert_eq!(bench.at(610.0).denial(), (Some(Reason::Locked), Some(3000)));
        assert!(bench.at(3610.0).check(CARD).is_allowed());
    }
}

#[test]
fn a_dropped_permit_keeps_its_attempt_charged_and_is_a_success_to_a_breaker() {
    let bench = Bench::new(
        "{name: pin, per: [card], limit: 3/day, count: errors, reset_on_success: true, lock_for: 1h},
         {name: bank, breaker: {error_ratio: 30%, min_calls: 3}}",
    );
    (0..2).for_each(|_| drop(bench.limiter.admit(CARD).unwrap()));
    assert_eq!(bench.left(), 1);
    bench.attempt(Outcome::Error);
    assert_eq!(bench.limiter.protections().changes()[0].reason, "1 of 3 calls failed");
    assert_eq!(bench.at(60.0).denial().0, Some(Reason::Locked));
}

#[test]
fn a_ticket_past_its_hold_hands_nothing_back() {
    let bench = Bench::new("{name: r, algorithm: fixed-window, limit: 3/h, count: errors}");
    let ticket = bench.check(CARD).take_ticket().unwrap().detach().wait();
    assert!(bench.at(31.0).limiter.done(ticket.as_bytes(), Outcome::Ok, None).wait().is_err());
    assert_eq!(bench.left(), 2);
}

#[test]
fn totals_are_kept_for_thirteen_periods_with_shadow_overage_and_no_secret() {
    let bench = Bench::new(
        "{name: r, per: [card], algorithm: fixed-window, limit: 2/h, usage: true, mode: shadow}",
    );
    assert_eq!(bench.passes(5, &[("card", "4111111111111111")]), 5);
    let usage = |period| bench.limiter.usage("r", period, None).wait();
    let first = usage(None).unwrap();
    assert_eq!(
        (&*first.period, first.keys[0].used, first.keys[0].limit),
        ("2027-01-15T08:00Z", 5, Some(2))
    );
    assert!(!first.keys[0].attributes["card"].contains("411111"));
    bench.at(13.0 * 3600.0 - 1.0);
    assert_eq!(
        (usage(None).unwrap().keys, usage(Some(&first.period))),
        (vec![], Ok(first.clone()))
    );
    bench.at(13.0 * 3600.0);
    assert!(matches!(usage(Some(&first.period)), Err(UsageError::Invalid(_))));
    assert_eq!(bench.limiter.usage("other", None, None).wait(), Err(UsageError::UnknownRule));
}

#[test]
fn ids_locks_and_totals_outlive_a_restart() {
    let directory = tempfile::tempdir().unwrap();
    let list = "{name: r, per: [card], algorithm: fixed-window, limit: 9/1000day, usage: true, lock_for: 1h}";
    let start =
        || Limiter::builder().rules(rules(list)).data_dir(directory.path()).build().unwrap();
    let pay = |limiter: &Limiter| limiter.ask(Request::new(CARD).cost(7).id("a")).wait();
    let limiter = start();
    assert!(pay(&limiter).is_allowed() && !limiter.check_cost(CARD, 3).is_allowed());
    drop(limiter);

    let limiter = start();
    assert!(pay(&limiter).is_replayed());
    assert_eq!(limiter.check(CARD).reason(), Some(Reason::Locked));
    limiter.settle(b"a", 4).wait().unwrap();
    assert_eq!(limiter.usage("r", None, None).wait().unwrap().keys[0].used, 4);
}

#[test]
fn a_repeated_id_is_no_way_past_a_lock_that_errors_set() {
    let bench = Bench::new("{name: pin, per: [card], limit: 2/h, count: errors, lock_for: 15min}");
    for id in ["a", "b"] {
        bench.pay(1, id).take_ticket().unwrap().done(Outcome::Error, None);
    }
    let again = bench.at(60.0).pay(1, "a");
    assert_eq!((again.reason(), again.rule()), (Some(Reason::Locked), Some("pin")));
    assert_eq!(again.retry_after(), Some(Duration::from_secs(14 * 60)));

    let bench = Bench::new("{name: pay, per: [card], limit: 1/h, lock_for: 15min}");
    assert!(bench.pay(1, "a").is_allowed());
    assert_eq!(bench.pay(1, "b").reason(), Some(Reason::Locked));
    assert!(bench.pay(1, "a").is_replayed(), "a payment that was admitted stays so");
}
