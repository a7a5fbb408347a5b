//! Usage outlasts any edit.

use crate::deployment::{ALGORITHMS, Deployment, NOBODY, check, passed, rules, slow_rules};

/// Uses tokens under one limit and says how many of 20 requests pass under another, for each algorithm.
fn passed_after(deployment: &Deployment, limit: u64, used: usize, edits: &[u64]) -> [usize; 3] {
    let node = deployment.node(&slow_rules(limit));
    for algorithm in ALGORITHMS {
        assert_eq!(passed(&node, &[("algorithm", algorithm)], used), used.min(limit as usize));
    }
    edits.iter().for_each(|&limit| node.set_rules(rules(&slow_rules(limit))));
    ALGORITHMS.map(|algorithm| passed(&node, &[("algorithm", algorithm)], 20))
}

pub fn a_reload_keeps_usage(deployment: &Deployment) {
    assert_eq!(passed_after(deployment, 5, 6, &[5; 10]), [0; 3]);
}

pub fn raising_a_limit_keeps_usage(deployment: &Deployment) {
    assert_eq!(passed_after(deployment, 5, 6, &[10]), [5; 3]);
}

pub fn lowering_a_limit_takes_effect(deployment: &Deployment) {
    assert_eq!(passed_after(deployment, 100, 5, &[2]), [0; 3]);
    let node = deployment.node(&slow_rules(2));
    assert_eq!(check(&node, &[("algorithm", "token-bucket")], 1).remaining(), Some(0));
}

pub fn another_algorithm_takes_over_the_usage(deployment: &Deployment) {
    let node = deployment.node("");
    let use_three = |algorithm| {
        node.set_rules(rules(&format!("{{name: r, algorithm: {algorithm}, limit: 10/1000day}}")));
        passed(&node, NOBODY, 3)
    };
    assert_eq!([0, 1, 2, 0, 2].map(|algorithm| use_three(ALGORITHMS[algorithm])), [3, 3, 3, 1, 0]);
}

pub fn a_slow_override_holds_beside_a_fast_rule(deployment: &Deployment) {
    let node = deployment.node(
        "{name: r, per: [user], limit: 1000/s, overrides: [{when: {path: /export}, limit: 10/day},
           {when: {tier: free}, limit: 3/day}, {when: {tier: basic}, limit: 5/day}]}",
    );
    let round = |_| {
        assert_eq!(passed(&node, &[("user", "u"), ("path", "/orders")], 1), 1);
        passed(&node, &[("user", "u"), ("path", "/export")], 10)
    };
    assert_eq!((0..10).map(round).sum::<usize>(), 10);
    let tiers = ["free", "gold", "free", "basic"]
        .map(|tier| passed(&node, &[("user", "v"), ("tier", tier)], 6));
    assert_eq!(tiers, [3, 6, 0, 2]);
}

pub fn a_faster_limit_reaches_a_drained_key(deployment: &Deployment) {
    let node = deployment.node(&slow_rules(100));
    assert!(
        ALGORITHMS
            .iter()
            .all(|algorithm| check(&node, &[("algorithm", algorithm)], 100).is_allowed())
    );
    node.set_rules(rules(&slow_rules(100).replace("/1000day", "/s")));
    let waits = ALGORITHMS
        .map(|algorithm| check(&node, &[("algorithm", algorithm)], 100).retry_after().unwrap());
    let longest = waits.into_iter().max().unwrap();
    assert!(longest <= std::time::Duration::from_secs(1), "{waits:?}");
    std::thread::sleep(longest);
    assert_eq!(ALGORITHMS.map(|algorithm| passed(&node, &[("algorithm", algorithm)], 1)), [1; 3]);
}
