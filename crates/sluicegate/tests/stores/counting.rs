//! What each algorithm admits.

use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use sluicegate::{Action, Item, Outcome, Reason};
use sluicegate_core::{Span, Zone};
use sluicegate_testkit::wait_until;

use crate::deployment::{ALGORITHMS, Deployment, NOBODY, check, passed, slow_rules};

pub fn a_denied_request_drains_no_other_limit(deployment: &Deployment) {
    for order in [1, -1] {
        let mut list = [
            format!("{{name: total{order}, limit: 10/h}}"),
            format!("{{name: user{order}, per: [user], limit: 2/h}}"),
        ];
        if order < 0 {
            list.reverse();
        }
        let node = deployment.node(&list.join(","));
        assert_eq!(passed(&node, &[("user", "greedy")], 8), 2);
        let others = ["a", "b", "c", "d", "e"].map(|user| passed(&node, &[("user", user)], 2));
        assert_eq!(others, [2, 2, 2, 2, 0]);
    }
}

pub fn racing_checks_do_not_overshoot(deployment: &Deployment) {
    let nodes: [_; 4] = deployment.nodes(&slow_rules(40));
    for algorithm in ALGORITHMS {
        let total: usize = scope(|threads| {
            let race = |node| threads.spawn(move || passed(node, &[("algorithm", algorithm)], 7));
            let racers: Vec<_> = nodes.iter().cycle().take(64).map(race).collect();
            racers.into_iter().map(|racer| racer.join().unwrap()).sum()
        });
        assert_eq!(total, 40, "{algorithm}");
    }
}

pub fn a_retry_after_the_stated_wait_passes(deployment: &Deployment) {
    for algorithm in ALGORITHMS {
        let node = deployment
            .node(&format!("{{name: {algorithm}, algorithm: {algorithm}, limit: 1/300ms}}"));
        let denial =
            (0..100).map(|_| check(&node, NOBODY, 1)).find(|decision| !decision.is_allowed());
        let wait_ms = denial.unwrap().retry_after_ms().unwrap();
        assert!((1..=300).contains(&wait_ms), "{algorithm}: {wait_ms} ms");
        sleep(Duration::from_millis(wait_ms));
        assert_eq!(passed(&node, NOBODY, 1), 1, "{algorithm}");
    }
}

pub fn a_cost_that_never_fits_says_so(deployment: &Deployment) {
    let node = deployment.node(&slow_rules(300));
    for algorithm in ALGORITHMS {
        let denial = check(&node, &[("algorithm", algorithm)], 301);
        assert_eq!((denial.reason(), denial.retry_after()), (Some(Reason::TooLarge), None));
        assert!(check(&node, &[("algorithm", algorithm)], 300).is_allowed());
    }
}

pub fn rates_above_one_a_millisecond_are_not_rounded(deployment: &Deployment) {
    for rate in [1500, 2500, 50_000] {
        let node =
            deployment.node(&format!("{{name: r{rate}, limit: {rate}/s, burst: {}}}", rate * 60));
        assert_eq!(check(&node, NOBODY, rate * 60).reset(), Duration::from_secs(60));
        let node = deployment
            .node(&format!("{{name: q{rate}, limit: {rate}/s, algorithm: leaky-bucket}}"));
        assert_eq!(check(&node, NOBODY, rate * 60).reset(), Duration::from_secs(60));
    }
}

pub fn a_queue_is_shared_and_first_in_first_out(deployment: &Deployment) {
    let nodes: [_; 2] =
        deployment.nodes("{name: q, algorithm: leaky-bucket, limit: 1/h, max_wait: 3h}");
    let turns = [0, 1, 0, 1, 0].map(|node| {
        let decision = check(&nodes[node], NOBODY, 1);
        decision.is_allowed().then(|| decision.wait().as_secs().div_ceil(3600))
    });
    assert_eq!(turns, [Some(0), Some(1), Some(2), Some(3), None]);
}

pub fn a_sliding_window_frees_nothing_early(deployment: &Deployment) {
    let node = deployment.node("{name: r, algorithm: sliding-window, limit: 5000/500ms}");
    let started = Instant::now();
    assert!(check(&node, NOBODY, 5000).is_allowed());
    wait_until("a token is free", || check(&node, NOBODY, 1).is_allowed());
    assert!(started.elapsed() >= Duration::from_millis(500));
}

pub fn days_and_months_are_the_calendars(deployment: &Deployment) {
    let zone = Zone::named("Asia/Shanghai").unwrap();
    for (period, span) in [("day", Span::Days(1, zone)), ("month", Span::Months(1, zone))] {
        let node = deployment.node(&format!(
            "{{name: {period}, algorithm: fixed-window, limit: 3/{period}, time_zone: Asia/Shanghai}}"
        ));
        let denial =
            (0..8).map(|_| check(&node, NOBODY, 1)).find(|decision| !decision.is_allowed());
        let (now, wait) = (node.now(), denial.unwrap().retry_after().unwrap());
        let until_the_end = Duration::from(span.window_at(now).end.since(now));
        assert!(wait.abs_diff(until_the_end) < Duration::from_secs(5), "{period}: {wait:?}");
    }
}

pub fn a_refund_creates_no_quota(deployment: &Deployment) {
    let node = deployment.node(&slow_rules(2));
    for algorithm in ALGORITHMS {
        let attributes = [(&b"algorithm"[..], algorithm.as_bytes())];
        let refund = || node.submit(&[Item::new(&attributes, 1).action(Action::Refund)]).wait();
        for expected in [2, 1] {
            assert!(refund().decision.is_allowed());
            assert_eq!(passed(&node, &[("algorithm", algorithm)], 3), expected, "{algorithm}");
        }
    }
}

pub fn a_dead_holders_slots_come_back(deployment: &Deployment) {
    let [holder, other] = deployment.nodes("{name: r, algorithm: concurrency, limit: 2, hold: 1s}");
    let started = Instant::now();
    // A detached ticket that nobody ends is all that a dead holder leaves behind.
    check(&holder, NOBODY, 2).take_ticket().unwrap().detach().wait();
    wait_until("a slot is free", || check(&other, NOBODY, 1).is_allowed());
    assert!(started.elapsed() >= Duration::from_secs(1));
}

pub fn a_ticket_can_be_ended_on_another_node(deployment: &Deployment) {
    let [first, second] = deployment.nodes("{name: r, algorithm: concurrency, limit: 2}");
    let tickets = [(); 2].map(|()| check(&first, NOBODY, 1).take_ticket().unwrap().detach().wait());
    assert_eq!(passed(&second, NOBODY, 1), 0);
    let end = || second.done(tickets[0].as_bytes(), Outcome::Ok, None).wait();
    assert!(end().is_ok());
    assert!(end().is_err(), "a ticket ends once");
    let held = [&first, &second].map(|node| check(node, NOBODY, 1));
    assert_eq!(held.each_ref().map(|decision| decision.is_allowed()), [true, false]);
    drop(held);
    wait_until("the dropped ticket's slot is free", || check(&second, NOBODY, 1).is_allowed());
}

pub fn a_cold_rule_admits_less_than_its_rate(deployment: &Deployment) {
    let nodes: [_; 2] =
        deployment.nodes("{name: r, limit: 300/s, warm_up: {period: 1h, cold_factor: 3}}");
    let (started, mut admitted) = (Instant::now(), 0);
    while admitted < 50 {
        admitted += nodes.iter().map(|node| passed(node, NOBODY, 1)).sum::<usize>();
        sleep(Duration::from_millis(1));
    }
    // The cold pace is 100 a second, after the 8 that light traffic may bring at once.
    assert!(started.elapsed() >= Duration::from_millis(420), "{:?}", started.elapsed());
}

pub fn a_shadow_rule_denies_nothing(deployment: &Deployment) {
    let trial = |mode| format!("{{name: trial, per: [user], limit: 3/h, mode: {mode}}}");
    let node = deployment.node(&format!("{}, {{name: total, limit: 5/h}}", trial("shadow")));
    assert_eq!([passed(&node, &[("user", "a")], 4), passed(&node, &[("user", "b")], 4)], [4, 1]);
    let node = deployment.node(&trial("enforce"));
    assert_eq!([passed(&node, &[("user", "a")], 4), passed(&node, &[("user", "b")], 4)], [0, 2]);
}

/// Five users each send two requests. Returns when each admitted one goes, in whole hours.
pub fn turns_in_two_queues(
    deployment: &Deployment,
    bank_scope: &str,
    user_scope: &str,
) -> Vec<u64> {
    let node = deployment.node(&format!(
        "{{name: bank, scope: {bank_scope}, algorithm: leaky-bucket, limit: 1/h, max_wait: 20h}},
         {{name: user, scope: {user_scope}, per: [user], algorithm: leaky-bucket, limit: 1/10h, max_wait: 20h}}"
    ));
    let requests = ["a", "a", "b", "b", "c", "c", "d", "d", "e", "e"]
        .map(|user| check(&node, &[("user", user)], 1));
    requests
        .iter()
        .filter(|it| it.is_allowed())
        .map(|it| it.wait().as_secs().div_ceil(3600))
        .collect()
}

/// A user's second turn is ten hours after the first, and the bank's queue moves on from there.
pub const TURNS: [u64; 6] = [0, 10, 11, 12, 13, 14];

pub fn two_queues_each_keep_their_pace(deployment: &Deployment) {
    assert_eq!(turns_in_two_queues(deployment, "fleet", "fleet"), TURNS);
}

pub fn a_shadow_rule_with_an_open_breaker_leaks_no_hold(deployment: &Deployment) {
    let node = deployment.node(
        "{name: r, algorithm: concurrency, limit: 10, breaker: {window: 1min}, mode: shadow}",
    );
    for _ in 0..5 {
        check(&node, NOBODY, 1).take_ticket().unwrap().done(sluicegate::Outcome::Error, None);
    }
    assert!((0..3).all(|_| check(&node, NOBODY, 1).would_deny()[0].as_str() == "r"));
    let key = sluicegate::live::KeyRef::new("r", [("", ""); 0]);
    sluicegate_testkit::wait_until("no slot is held", || {
        node.live().inspect(&key).unwrap().remaining == Some(10)
    });
}

pub fn the_rule_with_the_least_of_its_limit_left_is_named(deployment: &Deployment) {
    let node = deployment
        .node("{name: count, unit: requests, limit: 20/day}, {name: amount, limit: 50000/day}");
    let decision = check(&node, NOBODY, 49_900);
    assert_eq!((decision.rule(), decision.remaining()), (Some("amount"), Some(100)));
}
