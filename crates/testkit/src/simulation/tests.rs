use sluicegate_core::Timestamp;

use super::*;

const ALGORITHMS: [&str; 3] = ["token-bucket", "fixed-window", "sliding-window"];

/// Ten nodes on 5,000/s in total and 1,000/s for each merchant.
fn healthy(algorithm: &str, per_second: f64, shape: Shape, merchants: u32) -> Scenario {
    let duration = Micros::from_secs(if merchants == 0 { 6 } else { 9 });
    Scenario {
        traffic: Traffic {
            seed: 1,
            nodes: 10,
            per_second,
            shape,
            merchants,
            cost_max: 1,
            duration,
        },
        total: format!("algorithm: {algorithm}, limit: 5000/s"),
        merchant: format!("algorithm: {algorithm}, limit: 1000/s"),
        payments: false,
        daily: None,
        faults: Faults::NONE,
        warm_after: Micros::from_secs(if merchants == 0 { 1 } else { 5 }),
    }
}

fn percent((part, whole): (u64, u64)) -> f64 {
    100.0 * part as f64 / whole as f64
}

fn per_round_trip(outcome: &Outcome) -> f64 {
    outcome.steady.0 as f64 / outcome.steady.1 as f64
}

fn troubled_seeds(seeds: std::ops::Range<u64>) {
    let mut all = Outcome::default();
    for seed in seeds {
        let outcome = Scenario::troubled(seed).run();
        assert_eq!(outcome.broken_promise(), None, "seed {seed}: {outcome:?}");
        all.leased = (all.leased.0 + outcome.leased.0, all.leased.1 + outcome.leased.1);
        (all.admitted, all.degraded) =
            (all.admitted + outcome.admitted, all.degraded + outcome.degraded);
    }
    let tried = [all.leased.0 * 3, all.leased.1 * 20, all.degraded * 20];
    assert!(tried.iter().all(|&count| count > all.admitted), "a place was hardly tried: {all:?}");
}

#[test]
fn the_promises_hold_whatever_goes_wrong_and_the_fleet_recovers() {
    troubled_seeds(0..100);
}

#[test]
fn the_promises_hold_for_a_hundred_seeds_more() {
    troubled_seeds(100..200);
}

#[test]
fn a_rate_that_is_edited_in_an_outage_adds_no_debt() {
    for seed in [3422, 8202, 9352, 10_953] {
        assert_eq!(Scenario::troubled(seed).run().broken_promise(), None, "seed {seed}");
    }
}

#[test]
fn what_a_denied_request_took_comes_back_through_a_failover_or_a_crash() {
    for seed in [20_503, 41_108] {
        assert_eq!(Scenario::troubled(seed).run().broken_promise(), None, "seed {seed}");
    }
}

#[test]
fn midnight_parts_usage_despite_drift_and_calls_that_overtake_each_other() {
    for seed in [818, 842] {
        assert_eq!(Scenario::troubled(seed).run().broken_promise(), None, "seed {seed}");
    }
}

#[test]
fn the_audit_catches_a_store_that_is_wrong() {
    let with = |defect, mut scenario: Scenario| {
        scenario.faults.defect = Some(defect);
        scenario.run()
    };
    for algorithm in ["token-bucket", "sliding-window"] {
        assert!(
            with(Defect::Prefetch, healthy(algorithm, 3000.0, Shape::Spikes, 0)).over > 0,
            "{algorithm}"
        );
    }
    assert!(
        with(Defect::HiddenShares, healthy("token-bucket", 3000.0, Shape::HotMerchant, 1000)).over
            > 0
    );
    assert!((0..20).any(|seed| with(Defect::Forgetful, Scenario::troubled(seed)).forgotten > 0));
}

#[test]
fn a_seed_replays() {
    for seed in 0..4 {
        assert_eq!(Scenario::troubled(seed).run(), Scenario::troubled(seed).run());
    }
}

#[test]
fn ten_nodes_admit_nearly_what_one_would_in_few_round_trips() {
    for algorithm in ALGORITHMS {
        // A full sliding window is renewed often, for little, to keep its tokens in use.
        let overloaded = if algorithm == "sliding-window" { 42.0 } else { 50.0 };
        for (per_second, least, decisions) in [(4000.0, 99.9, 50.0), (10_000.0, 97.0, overloaded)] {
            for shape in [Shape::Even, Shape::MovingHotNode] {
                let outcome = healthy(algorithm, per_second, shape, 0).run();
                let case = format!("{algorithm} {per_second} {shape:?}: {outcome:?}");
                assert!(percent(outcome.steady_admitted) >= least, "{case}");
                assert!(per_round_trip(&outcome) >= decisions && outcome.over == 0, "{case}");
            }
        }
    }
}

#[test]
fn a_sliding_window_that_is_full_admits_nearly_what_one_node_would() {
    for (per_second, merchants) in [(5000.0, 0), (6000.0, 0), (7500.0, 0), (6000.0, 10_000)] {
        let mut scenario = healthy("sliding-window", per_second, Shape::Even, merchants);
        (scenario.warm_after, scenario.traffic.duration) =
            (Micros::from_secs(3), Micros::from_secs(9));
        let outcome = scenario.run();
        assert!(percent(outcome.steady_admitted) >= 97.0 && outcome.over == 0, "{outcome:?}");
    }
}

#[test]
fn ten_thousand_merchants_take_a_round_trip_for_fifty_decisions() {
    for algorithm in ["token-bucket", "sliding-window"] {
        let outcome = healthy(algorithm, 4000.0, Shape::Even, 10_000).run();
        assert!(per_round_trip(&outcome) >= 50.0, "{algorithm}: {outcome:?}");
        assert!(
            percent(outcome.steady_admitted) >= 99.9 && outcome.over == 0,
            "{algorithm}: {outcome:?}"
        );
    }
}

#[test]
fn nodes_that_join_have_standing_shares_within_seven_seconds_and_the_others_keep_theirs() {
    for joining in [1, 3] {
        let run = |from, until| {
            let mut scenario = healthy("token-bucket", 2000.0, Shape::Even, 10_000);
            let joined = Micros::from_secs(5);
            scenario.warm_after = joined + Micros::from_secs(from);
            scenario.traffic.duration = joined + Micros::from_secs(until);
            let mut world = world::start(&scenario);
            world
                .outages
                .extend((0..joining).map(|node| (Upset::Partition, node, world::START + joined)));
            let outcome = world::run(world);
            assert_eq!(outcome.over, 0);
            per_round_trip(&outcome)
        };
        let (meanwhile, after) = (run(1, 3), run(7, 8));
        // Meanwhile only the new nodes ask the store for their merchants.
        assert!(
            meanwhile * joining as f64 >= 7.0 && after >= 25.0,
            "{joining}: {meanwhile} {after}"
        );
    }
}

#[test]
fn a_merchant_that_turns_hot_on_one_node_has_its_whole_limit_within_three_seconds() {
    for algorithm in ["token-bucket", "sliding-window"] {
        let mut scenario = healthy(algorithm, 3000.0, Shape::HotMerchant, 1000);
        scenario.warm_after = Traffic::TURNS_HOT + Micros::from_secs(3);
        scenario.traffic.duration = scenario.warm_after + Micros::from_secs(3);
        let outcome = scenario.run();
        // The others send 1,500/s and are all admitted.
        let hot = |admitted: u64| admitted - 3 * 1500;
        let (fleet, central) = outcome.steady_admitted;
        assert!(percent((hot(fleet), hot(central))) >= 97.0, "{algorithm}: {outcome:?}");
        assert!(outcome.leased.1 > 0 && outcome.over == 0, "{algorithm}: {outcome:?}");
    }
}

#[test]
fn a_spike_after_light_traffic_finds_the_whole_burst() {
    for per_second in [500.0, 2500.0] {
        let mut scenario = healthy("token-bucket", per_second, Shape::OneSpike, 0);
        scenario.total += ", burst: 8000";
        scenario.warm_after = Traffic::TURNS_HOT;
        scenario.traffic.duration = Traffic::TURNS_HOT + Micros::from_millis(200);
        let outcome = scenario.run();
        assert!(percent(outcome.steady_admitted) >= 95.0 && outcome.over == 0, "{outcome:?}");
    }
}

#[test]
fn a_check_waits_the_timeout_for_a_silent_store() {
    let mut scenario = healthy("token-bucket", 500.0, Shape::Even, 100);
    scenario.faults = Faults {
        upsets: vec![Upset::Stall],
        upsets_per_second: 1.0,
        heals_after: Micros::from_secs(7),
        ..Faults::NONE
    };
    let outcome = scenario.run();
    assert!(outcome.degraded > 0 && outcome.longest_wait <= node::TIMEOUT, "{outcome:?}");
}

#[test]
fn the_audit_finds_one_token_too_many() {
    let over = |algorithm, admissions: &[(u64, u64)]| {
        let rules =
            Rules::parse(&format!("rules: [{{name: r, algorithm: {algorithm}, limit: 10/s}}]"));
        let mut audit = Audit::default();
        admissions
            .iter()
            .for_each(|&(millis, tokens)| audit.record(Timestamp(millis * 1000), tokens));
        audit.over(rules.unwrap().list()[0].quota)
    };
    let [bucket, fixed, sliding] = ALGORITHMS;
    assert_eq!(over(bucket, &[(1900, 10), (2000, 1)]), 0);
    assert_eq!(over(bucket, &[(1900, 10), (1999, 1)]), 1);
    assert_eq!(over(fixed, &[(1999, 10), (2000, 10)]), 0);
    assert_eq!(over(fixed, &[(2000, 10), (2999, 1)]), 1);
    assert_eq!(over(sliding, &[(1500, 10), (2500, 10)]), 0);
    assert_eq!(over(sliding, &[(2499, 1), (1500, 10)]), 1);
}

#[test]
fn nothing_is_charged_twice_refunded_twice_or_lost_of_payments_and_locks() {
    let seeds = std::env::var("SLUICEGATE_TEST_TIMELINES").map_or(24, |it| it.parse().unwrap());
    let mut tried = [0; 3];
    for seed in 0..seeds {
        let mut scenario = Scenario { payments: true, ..Scenario::troubled(seed) };
        scenario.traffic.per_second = 30.0;
        let outcome = scenario.run().payments;
        assert_eq!((outcome.miscounted, outcome.unlocked), (0, 0), "seed {seed}: {outcome:?}");
        tried =
            [tried[0] + outcome.replayed, tried[1] + outcome.settled, tried[2] + outcome.locked];
    }
    assert!(tried[0] > seeds * 100 && tried[1] > seeds * 20 && tried[2] > seeds * 3, "{tried:?}");

    let mut forgetful = Scenario { payments: true, ..Scenario::troubled(0) };
    forgetful.faults = Faults { defect: Some(Defect::Forgetful), ..Faults::NONE };
    assert!(forgetful.run().payments.miscounted > 0, "the audit misses a store that drops charges");
}
