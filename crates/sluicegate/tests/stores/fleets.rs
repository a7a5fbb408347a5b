//! Several nodes on one limit.

use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use sluicegate::{Limiter, ManualClock, Micros};

use crate::deployment::{ALGORITHMS, Deployment, NOBODY, check, passed, slow_rules};

pub fn a_small_quota_is_not_wasted(deployment: &Deployment) {
    let node = deployment.node("{name: r, limit: 10/h}");
    // The pauses outlast any lease that the requests before them could have brought.
    let five = || {
        sleep(Duration::from_millis(300));
        passed(&node, NOBODY, 5)
    };
    assert_eq!([five(), five(), five()], [5, 5, 0]);
}

pub fn a_bucket_that_refills_quickly_is_not_forgotten(deployment: &Deployment) {
    let node = deployment.node("{name: r, limit: 100/s, burst: 10}");
    let started = Instant::now();
    let at_once: Vec<_> = (0..50).map(|_| node.check_async(NOBODY, 1)).collect();
    let admitted = at_once.into_iter().map(|check| check.wait()).filter(|d| d.is_allowed()).count();
    assert!(
        (10..=10 + started.elapsed().as_millis() as usize / 10).contains(&admitted),
        "{admitted}"
    );
}

pub fn nodes_flat_out_stay_within_the_rule(deployment: &Deployment) {
    for algorithm in ALGORITHMS {
        let nodes: [_; 3] = deployment
            .nodes(&format!("{{name: {algorithm}, algorithm: {algorithm}, limit: 1000/400ms}}"));
        let started = Instant::now();
        let flat_out = |node: &Limiter| {
            let mut admitted = 0;
            // Together more than two periods' worth, however slow the machine.
            while admitted < 700 {
                let burst: Vec<_> = (0..20).map(|_| node.check_async(NOBODY, 1)).collect();
                for decision in burst.into_iter().map(|check| check.wait()) {
                    assert!(!decision.is_degraded());
                    admitted += u128::from(decision.is_allowed());
                }
                sleep(Duration::from_millis(1));
            }
            admitted
        };
        let admitted: u128 = scope(|threads| {
            let running = nodes.each_ref().map(|node| threads.spawn(|| flat_out(node)));
            running.map(|node| node.join().unwrap()).iter().sum()
        });
        let micros = started.elapsed().as_micros();
        let most = match algorithm {
            "token-bucket" => 1000 + micros / 400,
            "sliding-window" => 1000 * micros.div_ceil(400_000),
            _ => 1000 * (micros.div_ceil(400_000) + 1),
        };
        assert!(admitted <= most, "{algorithm}: {admitted} in {micros} µs");
    }
}

pub fn the_nodes_clocks_refill_nothing(deployment: &Deployment) {
    let list = "{name: r, limit: 1/h, burst: 150}";
    let punctual = deployment.node(list);
    let clock = ManualClock::at(punctual.now() + Micros::from_secs(2 * 3600));
    let ahead = deployment.node_from(Limiter::builder().clock(clock), list);
    let in_turn = |_| passed(&punctual, NOBODY, 1) + passed(&ahead, NOBODY, 1);
    assert_eq!((0..500).map(in_turn).sum::<usize>(), 150);
}

pub fn a_nodes_fuse_and_a_fleet_rule_are_all_or_nothing(deployment: &Deployment) {
    let [first, second] = deployment.nodes(
        "{name: fuse, scope: node, limit: 3/h}, {name: fleet, match: {api: pay}, limit: 5/h}",
    );
    assert_eq!([&first, &second].map(|node| passed(node, &[("api", "pay")], 10)), [3, 2]);
    assert_eq!([&first, &second].map(|node| passed(node, NOBODY, 10)), [0, 1]);
}

pub fn usage_outlives_the_node(deployment: &Deployment) {
    for remaining in [7, 4, 1] {
        let node = deployment.node(&slow_rules(10));
        for algorithm in ALGORITHMS {
            assert_eq!(check(&node, &[("algorithm", algorithm)], 3).remaining(), Some(remaining));
        }
    }
}

pub fn a_nodes_queue_and_the_fleets_each_keep_their_pace(deployment: &Deployment) {
    use crate::counting::{TURNS, turns_in_two_queues};
    assert_eq!(turns_in_two_queues(deployment, "node", "fleet"), TURNS);
    assert_eq!(turns_in_two_queues(deployment, "fleet", "node"), TURNS);
}
