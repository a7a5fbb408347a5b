//! The targets that adaptive limits and anomaly detection must meet.

use std::time::Duration;

use sluicegate_examples::overload::{Policy, Scenario, retry_loop, share_total, simulate};

#[test]
fn an_adaptive_limit_follows_capacity_alone_and_in_a_fleet() {
    for (nodes, workers, seed) in [(1, 100, 1), (1, 30, 2), (3, 60, 3), (3, 100, 1)] {
        let scenario = Scenario { workers, phase: 20, seed };
        let figures = simulate(scenario, Policy::Adaptive(nodes)).figures(&scenario);
        assert!(figures.meet_targets(), "{nodes} nodes, {scenario:?}: {figures:?}");
    }
}

#[test]
fn a_static_limit_and_aimd_miss_the_targets() {
    let scenario = Scenario { workers: 30, phase: 20, seed: 1 };
    for policy in [Policy::Static, Policy::Aimd] {
        let figures = simulate(scenario, policy).figures(&scenario);
        assert!(!figures.meet_targets(), "{policy:?}: {figures:?}");
    }
}

#[test]
fn fair_shares_spare_the_quiet_merchants_and_go_by_weight() {
    let run = |is_fair| share_total(is_fair, None, 1).unwrap().map(|it| it.contended());
    let ([looping, sale, steady, small], plain) = (run(true), run(false));
    assert!(steady.1 >= 0.99 * steady.0 && small.1 >= 0.99 * small.0, "{steady:?} {small:?}");
    let level = (500.0 - steady.0 - small.0) / 4.0;
    for (admitted, weight) in [(looping.1, 1.0), (sale.1, 3.0)] {
        assert!((admitted / (weight * level) - 1.0).abs() < 0.05, "{admitted} at {level}");
    }
    assert!(plain[3].1 < 0.4 * small.0, "{plain:?}");
}

#[test]
fn a_run_repeats_exactly() {
    let scenario = Scenario { workers: 12, phase: 5, seed: 1 };
    assert!(simulate(scenario, Policy::Adaptive(3)) == simulate(scenario, Policy::Adaptive(3)));
}

#[test]
fn a_retry_loop_is_tightened_in_5_s_and_costs_the_others_under_a_thousandth() {
    let (guarded, bare) = (retry_loop(true, 1), retry_loop(false, 1));
    assert!(guarded.tightened_after.is_some_and(|after| after <= Duration::from_secs(5)));
    assert!(guarded.others_lost < 0.001 && bare.others_lost > 0.1, "{guarded:?} {bare:?}");
}
