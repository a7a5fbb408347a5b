//! The metrics of whole limiters, on a manual clock and with the ticks made by hand.

mod fleet;

use std::time::Duration;

use super::report::{Report, TOPIC};
use super::*;
use crate::internal::Internal;
use crate::{Limiter, ManualClock, Reason, Rules, Timestamp};

struct Node {
    limiter: Limiter,
    clock: ManualClock,
}

impl Node {
    fn new(rules: &str) -> Self {
        let clock = ManualClock::at(Timestamp(1_800_000_000_000_000));
        let rules = Rules::parse(&format!("rules: [{rules}]")).unwrap();
        let limiter = Limiter::builder().rules(rules).clock(clock.clone()).build().unwrap();
        limiter.close();
        Self { limiter, clock }
    }

    fn with_role(rules: &str, role: Role) -> Self {
        let node = Self::new(rules);
        node.limiter.metrics().set_role(role);
        node
    }

    fn send(&self, user: &str, requests: usize) {
        (0..requests).for_each(|_| _ = self.limiter.check(&[("user", user)]));
    }

    fn pass_second(&self) {
        self.clock.advance(Duration::from_secs(1));
        self.limiter.node.tick();
    }

    fn report(&self) -> Report {
        let board = self.limiter.board();
        board.read(TOPIC).remove(&board.node()).unwrap()
    }

    fn hear(&self, other: &Self) {
        for (node, report) in other.limiter.board().excerpt(&[TOPIC, following::TOPIC]) {
            if node == other.limiter.board().node() {
                self.limiter.board().receive(node, report, self.clock.now());
            }
        }
    }

    fn rule(&self, name: &str) -> RuleSnapshot {
        self.limiter.metrics().snapshot().rules.into_iter().find(|rule| rule.name == name).unwrap()
    }

    fn used(&self, name: &str) -> Option<(String, u32)> {
        self.rule(name)
            .fullest
            .map(|used| (used.key.clone(), (used.share() * 100.0).round() as u32))
    }
}

fn listed(counts: &[KeyCount]) -> Vec<(&str, u64)> {
    counts.iter().map(|count| (count.key.as_str(), count.requests)).collect()
}

#[test]
fn each_rule_counts_what_it_made_of_each_request() {
    let node = Node::new(
        "{name: total, limit: 100/h}, {name: user, per: [user], limit: 6/h}, {name: trial, limit: 2/h, mode: shadow}",
    );
    (0..5).for_each(|_| _ = node.limiter.check_cost(&[("user", "a")], 2));
    _ = node.limiter.check_cost(&[("user", "a")], 0);

    assert_eq!(node.rule("total").local.pack(), [3, 0, 0, 2, 0, 10, 6]);
    assert_eq!(node.rule("user").local.pack(), [3, 2, 0, 0, 0, 10, 6]);
    assert_eq!(node.rule("trial").local.pack(), [1, 0, 4, 0, 0, 10, 2]);
    let snapshot = node.limiter.metrics().snapshot();
    assert_eq!((snapshot.local.allowed(), snapshot.local.denied()), (3, 2));
    assert_eq!(snapshot.latency.count(), 5);
}

#[test]
fn a_handles_requests_are_decisions_too_even_after_its_rule_is_gone() {
    let node = Node::new("{name: user, per: [user], limit: 2/h}");
    let handle = node.limiter.rule("user").unwrap();
    for cost in [1, 1, 1, 3] {
        _ = handle.check_cost("a", cost);
    }
    node.limiter.set_rules(Rules::default());
    let decisions = node.limiter.metrics().snapshot().local;
    let denials: Vec<_> = decisions.denials().filter(|&(_, count)| count > 0).collect();
    assert_eq!(decisions.allowed(), 2);
    assert_eq!(denials, [(Reason::Limit, 1), (Reason::TooLarge, 1)]);
}

#[test]
fn counts_are_exact_across_threads_and_reloads() {
    let node = Node::new("{name: total, limit: 1000/h}");
    std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(|| node.send("a", 5000))));
    node.limiter.set_rules(Rules::parse("rules: [{name: total, limit: 9/s}]").unwrap());
    let total = node.rule("total");
    assert_eq!((total.local.allowed, total.local.denied), (1000, 19_000));
    assert_eq!(total.limit.per_second, Some(9.0));
}

#[test]
fn top_keys_are_exact_at_low_traffic_and_gone_after_a_minute() {
    let node = Node::new("{name: user, per: [user], limit: 10/h}");
    for _ in 0..20 {
        node.send("heavy", 3);
        node.send("\x1b[2J", 1);
        node.pass_second();
    }
    let top = node.limiter.metrics().top_keys("user").unwrap();
    assert_eq!(listed(&top.busiest), [("heavy", 60), (r"\u{1b}[2J", 20)]);
    assert_eq!(listed(&top.most_denied), [("heavy", 50), (r"\u{1b}[2J", 10)]);

    (0..65).for_each(|_| node.pass_second());
    assert_eq!(node.limiter.metrics().top_keys("user"), Some(TopKeys::default()));
    assert_eq!(node.limiter.metrics().top_keys("other"), None);
}

#[test]
fn at_high_traffic_the_heavy_key_is_found_and_no_light_one_is_blamed() {
    fastrand::seed(1);
    let node = Node::new(
        "{name: user, per: [user], limit: 20/s, overrides: [{when: {user: heavy}, limit: 20000/s}]}",
    );
    for second in 0..6 {
        for request in 0..10_000 {
            node.send("heavy", 1);
            node.send(&format!("{second}-{request}"), 1);
        }
        node.pass_second();
    }
    let top = node.limiter.metrics().top_keys("user").unwrap();
    assert_eq!(top.busiest[0].key, "heavy");
    assert!((54_000..66_000).contains(&top.busiest[0].requests), "{top:?}");
    let (key, percent) = node.used("user").unwrap();
    assert!(key == "heavy" && (40..62).contains(&percent), "{key} at {percent}%");
}

#[test]
fn use_is_the_pace_of_a_quick_bucket_and_the_fill_of_a_slow_one() {
    let node = Node::new(
        "{name: quick, limit: 10/s}, {name: slow, per: [user], algorithm: fixed-window, limit: 100/day}",
    );
    node.pass_second();
    for _ in 0..10 {
        node.send("a", 8);
        node.pass_second();
    }
    assert_eq!(node.used("quick"), Some(("(all)".into(), 80)));
    assert_eq!(node.used("slow"), Some(("a".into(), 80)));
    assert_eq!(node.rule("quick").per_second.allowed, 8.0);

    (0..10).for_each(|_| node.pass_second());
    assert_eq!((node.used("quick"), node.rule("quick").per_second.allowed), (None, 0.0));
}

#[test]
fn long_keys_that_differ_only_in_the_middle_stay_apart() {
    let node = Node::new("{name: user, per: [user], limit: 10/s}");
    let long = |middle| format!("{0}{middle}{0}", "k".repeat(60));
    for _ in 0..10 {
        node.send(&long('a'), 6);
        node.send(&long('b'), 6);
        node.pass_second();
    }
    let top = node.limiter.metrics().top_keys("user").unwrap();
    assert_eq!(top.busiest.iter().map(|count| count.requests).collect::<Vec<_>>(), [60, 60]);
    assert!(top.busiest.iter().all(|count| keys::printable(&count.key) == count.key));
    assert!(node.used("user").unwrap().1 < 70);
}

#[cfg(feature = "prometheus")]
#[test]
fn the_series_do_not_grow_with_the_clients() {
    let node = Node::new(r#"{name: 'a"b\c', per: [user], limit: 1/h}"#);
    let series_after = |clients: usize| {
        (0..clients).for_each(|client| node.send(&client.to_string(), 1));
        node.pass_second();
        let text = node.limiter.metrics().prometheus();
        let series = text.lines().filter(|line| !line.starts_with('#'));
        series.map(|line| line.rsplit_once(' ').unwrap().0.to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(series_after(100), series_after(100_000));
    let line =
        r#"sluicegate_rule_requests_total{rule="a\"b\\c",origin="local",result="denied"} 100"#;
    assert!(node.limiter.metrics().prometheus().lines().any(|found| found == line));
}

#[cfg(feature = "prometheus")]
#[test]
fn breakers_and_rules_that_were_passed_over_have_series() {
    let node = Node::new(
        "{name: bank, breaker: {window: 1min}}, {name: pool, algorithm: concurrency, limit: 4}",
    );
    _ = node.limiter.decide(&[crate::Item::new(&[], 1).without_ticket()]).wait();
    for _ in 0..5 {
        let mut decision = node.limiter.check(&[("user", "a")]);
        decision.take_ticket().unwrap().done(crate::Outcome::Error, None);
    }
    node.send("a", 1);
    let text = node.limiter.metrics().prometheus();
    for line in [
        r#"sluicegate_rule_passed_over_total{rule="pool",origin="local"} 1"#,
        r#"sluicegate_rule_limit_tokens_at_once{rule="pool",buckets="one"} 4"#,
        r#"sluicegate_rule_breakers_open{rule="bank"} 1"#,
        r#"sluicegate_decisions_total{origin="local",result="breaker-open"} 1"#,
    ] {
        assert!(text.lines().any(|found| found == line), "no {line} in {text}");
    }
}
