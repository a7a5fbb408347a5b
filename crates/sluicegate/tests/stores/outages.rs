//! A store that cannot be reached.

use std::thread::sleep;
use std::time::{Duration, Instant};

use sluicegate::store::StoreOptions;
use sluicegate::{Limiter, Outcome, Pending, Reason, TicketError};
use sluicegate_testkit::wait_until;

use crate::deployment::{ALGORITHMS, Deployment, NOBODY, check, connect, passed, rules};

/// What a busy machine may add to a timeout, which the simulation holds exactly. A wait for the
/// connection itself would take 900 ms.
pub const SLACK: Duration = Duration::from_millis(250);

fn node(options: &StoreOptions, list: &str) -> Limiter {
    connect(Limiter::builder().store(options.clone()), list)
}

fn passed_alone(node: &Limiter, attributes: &[(&str, &str)], requests: usize) -> usize {
    (0..requests).filter(|_| node.check(attributes).is_allowed()).count()
}

fn wait_for_recovery(node: &Limiter, attributes: &[(&str, &str)]) {
    wait_until("the store is back", || {
        !node.store_status().unwrap().degraded && !node.check_cost(attributes, 0).is_degraded()
    });
}

pub fn a_silent_store_stalls_nobody(deployment: &Deployment) {
    let (proxy, mut options) = deployment.proxy();
    options.timeout = StoreOptions::default().timeout;
    let node = node(&options, "{name: r, per: [user], limit: 10/h}");
    proxy.black_hole();
    let wait = |user: u32| {
        let started = Instant::now();
        assert!(node.check(&[("user", user.to_string())]).is_degraded());
        started.elapsed()
    };
    let waits: Vec<_> = (0..1000).map(wait).collect();
    assert!(waits.iter().all(|&wait| wait < options.timeout + SLACK), "{:?}", waits.iter().max());
    assert!(waits.iter().filter(|&&wait| wait >= options.timeout / 2).count() <= 10);
    proxy.heal();
    wait_for_recovery(&node, NOBODY);
}

pub fn each_node_falls_back_to_its_share(deployment: &Deployment) {
    let (proxy, options) = deployment.proxy();
    let nodes = [(); 3].map(|()| node(&options, "{name: r, limit: 90/h, outage_share: 100%}"));
    wait_until("each node knows of the others", || {
        nodes.iter().all(|node| node.store_status().unwrap().fleet_size == 3)
    });
    proxy.cut();
    assert_eq!(nodes.each_ref().map(|node| passed_alone(node, NOBODY, 300)), [30; 3]);
}

pub fn a_drained_key_gets_no_fresh_burst(deployment: &Deployment) {
    let (proxy, options) = deployment.proxy();
    let node = node(&options, "{name: r, per: [user], limit: 5/h}");
    assert_eq!(passed(&node, &[("user", "drained")], 6), 5);
    proxy.cut();
    assert_eq!(["drained", "new"].map(|user| passed_alone(&node, &[("user", user)], 20)), [0, 1]);
    let reasons = ["drained", "new"].map(|user| node.check(&[("user", user)]).reason());
    assert_eq!(reasons, [Some(Reason::Limit), Some(Reason::StoreUnavailable)]);
    let fullest = node.metrics().top_keys("r").unwrap().fullest;
    assert!(
        fullest.iter().all(|it| it.key != "new"),
        "an outage share is not the key's use: {fullest:?}"
    );
    assert!(matches!(node.try_close(), Err(sluicegate::Error::UsageLost(1))));
}

pub fn each_rule_fails_its_own_way(deployment: &Deployment) {
    let (proxy, options) = deployment.proxy();
    let rule =
        |way| format!("{{name: {way}, match: {{way: {way}}}, limit: 2/h, on_failure: {way}}}");
    let node = node(&options, &["local", "allow", "deny"].map(rule).join(","));
    proxy.cut();
    assert_eq!(
        ["local", "allow", "deny"].map(|way| passed_alone(&node, &[("way", way)], 9)),
        [1, 9, 0]
    );
    assert_eq!(node.check(&[("way", "deny")]).reason(), Some(Reason::StoreUnavailable));
    for way in ["local", "deny"] {
        assert_eq!(node.check_cost(&[("way", way)], 3).reason(), Some(Reason::TooLarge));
    }
    proxy.heal();
    wait_for_recovery(&node, &[("way", "deny")]);
    assert_eq!(passed(&node, &[("way", "deny")], 9), 2);
}

pub fn usage_during_an_outage_lands_in_no_later_window(deployment: &Deployment) {
    let (proxy, mut options) = deployment.proxy();
    options.timeout = Duration::from_millis(300);
    let node = node(&options, "{name: r, algorithm: fixed-window, limit: 5/2s}");
    let into_window = || Duration::from_micros(node.now().0 % 2_000_000);
    let sleep_to_next_window = || sleep(Duration::from_secs(2) - into_window());
    sleep_to_next_window();
    proxy.black_hole();
    assert!(passed_alone(&node, NOBODY, 100) >= 5);
    sleep_to_next_window();
    proxy.heal();
    wait_for_recovery(&node, NOBODY);
    assert!(check(&node, NOBODY, 5).is_allowed());
}

fn wait_for_write_back(node: &Limiter) {
    wait_until("the store has the journal", || node.store_status().unwrap().journal == 0);
}

pub fn usage_during_an_outage_is_charged_when_the_store_returns(deployment: &Deployment) {
    for (algorithm, way) in
        ALGORITHMS.into_iter().zip(["outage_share: 40%", "on_failure: allow", "outage_share: 50%"])
    {
        let (proxy, options) = deployment.proxy();
        let node = node(
            &options,
            &format!("{{name: {algorithm}, algorithm: {algorithm}, limit: 200/1000day, {way}}}"),
        );
        proxy.cut();
        assert_eq!(passed_alone(&node, NOBODY, 80), 80);
        proxy.heal();
        wait_for_recovery(&node, NOBODY);
        assert_eq!(passed(&node, NOBODY, 200), 120, "{algorithm}");
        wait_for_write_back(&node);
    }
}

pub fn a_used_up_quota_gains_only_the_outage_share_from_each_deploy(deployment: &Deployment) {
    const RULE: &str = "{name: r, algorithm: fixed-window, limit: 100/1000day}";
    let (proxy, options) = deployment.proxy();
    assert_eq!(passed(&node(&options, RULE), NOBODY, 101), 100);
    let deploy = |_| {
        let node = node(&options, RULE);
        wait_until("it is alone", || node.store_status().unwrap().fleet_size == 1);
        proxy.cut();
        let admitted = passed_alone(&node, NOBODY, 200);
        proxy.heal();
        wait_for_write_back(&node);
        proxy.cut();
        let again = passed_alone(&node, NOBODY, 200);
        proxy.heal();
        (admitted, again)
    };
    assert_eq!([0, 1, 2].map(deploy), [(10, 0); 3]);
}

pub fn the_journal_and_the_fleets_size_outlive_a_restart_in_an_outage(deployment: &Deployment) {
    const RULE: &str = "{name: r, per: [card], limit: 90/1000day, outage_share: 100%}";
    const CARD: &[(&str, &str)] = &[("card", "4111111111111111")];
    let ((proxy, options), directory) = (deployment.proxy(), tempfile::tempdir().unwrap());
    let builder = || Limiter::builder().store(options.clone()).data_dir(directory.path());
    let (first, _others) = (connect(builder(), RULE), [(); 2].map(|()| node(&options, RULE)));
    wait_until("it knows of the others", || first.store_status().unwrap().fleet_size == 3);
    proxy.cut();
    assert_eq!(passed_alone(&first, CARD, 20), 20);
    drop(first);
    let second = builder().rules(rules(RULE)).build().unwrap();
    assert_eq!(second.store_status().unwrap().fleet_size, 3);
    assert_eq!(passed_alone(&second, CARD, 20), 10);
    proxy.heal();
    wait_for_write_back(&second);
    assert_eq!(check(&second, CARD, 0).remaining(), Some(60));
}

pub fn a_key_with_room_is_never_told_to_come_back_next_month(deployment: &Deployment) {
    let (proxy, options) = deployment.proxy();
    let nodes = [(); 3].map(|()| node(&options, "{name: r, limit: 5/month}"));
    wait_until("it knows of the others", || nodes[0].store_status().unwrap().fleet_size == 3);
    assert_eq!(passed(&nodes[0], NOBODY, 1), 1);
    proxy.cut();
    assert!(nodes[0].check(NOBODY).is_allowed());
    let denied = nodes[0].check(NOBODY);
    assert_eq!(
        (denied.reason(), denied.retry_after_ms()),
        (Some(Reason::StoreUnavailable), Some(1000))
    );
}

pub fn any_node_accepts_the_end_of_a_ticket_from_an_outage(deployment: &Deployment) {
    let (proxy, options) = deployment.proxy();
    let [first, second] =
        [(); 2].map(|()| node(&options, "{name: r, algorithm: concurrency, limit: 20}"));
    wait_until("they know of each other", || {
        [&first, &second].iter().all(|it| it.store_status().unwrap().fleet_size == 2)
    });
    proxy.cut();
    let ticket = first.check(NOBODY).take_ticket().unwrap().detach().wait();
    let end = || second.done(ticket.as_bytes(), Outcome::Ok, None).wait();
    assert_eq!([end(), end()], [Ok(()), Err(TicketError::NotOpen)]);
}

pub fn a_breakers_ticket_costs_no_round_trip(deployment: &Deployment) {
    let [first, second] = deployment.nodes("{name: bank, breaker: {window: 1min}}");
    for _ in 0..5 {
        let ticket = first.check(NOBODY).take_ticket().unwrap().detach().wait();
        assert_eq!(second.done(ticket.as_bytes(), Outcome::Error, None).wait(), Ok(()));
    }
    assert_eq!(second.check(NOBODY).reason(), Some(Reason::BreakerOpen));
    assert_eq!([first, second].map(|node| node.store_status().unwrap().round_trips), [0, 0]);
}

pub fn a_check_that_is_dropped_is_counted_and_frees_its_slot(deployment: &Deployment) {
    let node = deployment.node("{name: r, algorithm: concurrency, limit: 1}");
    drop(node.check_async(NOBODY, 1));
    wait_until("it is counted", || node.metrics().snapshot().rules[0].local.allowed == 1);
    wait_until("its slot is free", || node.check_cost(NOBODY, 0).is_allowed());
}

pub fn a_burst_of_checks_waits_its_turn_and_nobody_goes_over(deployment: &Deployment) {
    let mut options = deployment.options();
    options.timeout = Duration::from_millis(400);
    let node = node(&options, "{name: r, per: [user], limit: 3/1000day}");
    let burst: Vec<_> =
        (0..20_000).map(|at| node.check_async(&[("user", (at % 2000).to_string())], 1)).collect();
    let mut admitted = [0; 2000];
    for (at, decision) in burst.into_iter().map(Pending::wait).enumerate() {
        assert!(!(decision.is_allowed() && decision.is_degraded()));
        admitted[at % 2000] += u32::from(decision.is_allowed());
    }
    assert_eq!(admitted.into_iter().max().map(|most| (1..=3).contains(&most)), Some(true));
}

pub fn a_rule_of_one_node_outlives_its_restart(deployment: &Deployment) {
    let directory = tempfile::tempdir().unwrap();
    let start = || {
        deployment.node_from(
            Limiter::builder().data_dir(directory.path()),
            "{name: r, scope: node, limit: 5/day}",
        )
    };
    let (first, neighbour) = (start(), start());
    assert_eq!([&first, &neighbour].map(|node| passed(node, NOBODY, 3)), [3, 3]);
    drop(first);
    assert_eq!(passed(&start(), NOBODY, 9), 2);
}
