//! A request is decided alike whether its operations have the narrow form or the general one.

use fastrand::Rng;
use sluicegate::Item;

use super::*;

fn rule(random: &mut Rng, name: usize) -> String {
    let mut pick = |choices: &[&'static str]| choices[random.usize(..choices.len())];
    let limit = pick(&[
        "limit: 7/s",
        "limit: 3/s, burst: 9",
        "limit: 9000000000/day",
        "algorithm: fixed-window, limit: 6/s",
        "algorithm: sliding-window, limit: 8/2s",
        "algorithm: leaky-bucket, limit: 9/s, max_wait: 1s",
        "limit: unlimited",
    ]);
    let per = pick(&["[]", "[a]", "[b]", "[a, b]", "[ip]", "[absent]"]);
    let more = pick(&[
        "",
        "",
        "match: {a: x}",
        "mode: shadow",
        "unit: requests",
        "overrides: [{when: {b: y}, limit: 2/min}]",
        "overrides: [{when: {a: y}, limit: 0/s, until: '2027-01-15T08:00:05Z'}]",
    ]);
    format!("{{name: r{name}, {limit}, per: {per}, {more}}}")
}

#[test]
fn both_forms_give_the_same_decisions_and_counts() {
    let (mut allowed, mut denied) = (0, 0);
    for seed in 0..60 {
        let random = &mut Rng::with_seed(seed);
        let list: Vec<_> =
            (0..[1, 1, 2, 3, 8][random.usize(..5)]).map(|n| rule(random, n)).collect();
        let [narrow, general] = [(); 2].map(|()| Bench::new(&list.join(",")));
        let mut seconds = 0.0;
        for _ in 0..200 {
            seconds += [0.0, 0.01, 0.3][random.usize(..3)];
            let mut pick = |values: [&'static str; 2]| values[random.usize(..2)].as_bytes();
            let attributes = [
                (&b"a"[..], pick(["x", "y"])),
                (b"b", pick(["x", "y"])),
                (b"ip", pick(["203.0.113.7", "2001:db8::7"])),
            ];
            let cost = [1, 1, 2, 10][random.usize(..4)];
            let quick = narrow.at(seconds).limiter.check_cost(&attributes, cost);
            // A deadline, however far off, needs the general form.
            let item = Item::new(&attributes, cost).max_wait(Micros::from_secs(3600));
            let full = general.at(seconds).limiter.submit(&[item]).wait().decision;
            let [shown, expected] = [&quick, &full].map(|it| serde_json::to_value(it).unwrap());
            assert_eq!(shown, expected, "seed {seed} at {seconds}: {list:?}");
            *if quick.is_allowed() { &mut allowed } else { &mut denied } += 1;
        }
        let counts = |bench: &Bench| -> Vec<_> {
            bench.limiter.metrics().snapshot().rules.iter().map(|rule| rule.local).collect()
        };
        assert_eq!(counts(&narrow), counts(&general), "seed {seed}");
    }
    assert!(allowed > 3000 && denied > 3000, "{allowed} and {denied}");
}
