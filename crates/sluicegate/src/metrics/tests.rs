//! The metrics of whole limiters, on a manual clock and with the ticks made by hand.

use std::time::Duration;

use super::peers::FOREIGN_RULES_MAX;
use super::report::{Report, TOPIC};
use super::*;
use crate::internal::Internal;
use crate::{Limiter, ManualClock, Reason, Rules, Timestamp};
use sluicegate_core::membership::NodeReport;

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
        let post =
            NodeReport::from([(TOPIC.to_owned(), serde_json::to_value(other.report()).unwrap())]);
        self.limiter.board().receive(other.limiter.board().node(), post, self.clock.now());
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

/// Lets a second pass in which every node hears every other.
fn gossip(nodes: &[&Node]) {
    for _ in 0..2 {
        nodes.iter().for_each(|node| node.pass_second());
        for (at, node) in nodes.iter().enumerate() {
            let others = nodes.iter().enumerate().filter(|&(position, _)| position != at);
            others.for_each(|(_, other)| node.hear(other));
        }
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

const USER: &str = "{name: user, per: [user], limit: 100/s}";

#[test]
fn each_client_is_counted_once_whichever_servers_there_are() {
    let servers = [(); 3].map(|()| Node::with_role(USER, Role::TokenServer));
    let clients = [(); 8].map(|()| Node::with_role(USER, Role::Sidecar));
    let counted = |server: &Node| server.rule("user").clients.unwrap().allowed;
    let mut nodes: Vec<_> = clients.iter().chain(&servers).collect();
    gossip(&nodes);

    clients.iter().for_each(|client| client.send("a", 10));
    servers[0].send("a", 5);
    gossip(&nodes);
    assert_eq!(servers.iter().map(counted).sum::<u64>(), 80);
    assert_eq!(clients[0].rule("user").clients, None);
    for node in &nodes {
        let top = node.limiter.metrics().top_keys("user").unwrap();
        assert_eq!(listed(&top.busiest), [("a", 85)]);
    }

    // A server and a client leave.
    nodes.pop();
    nodes.remove(0);
    gossip(&nodes);
    assert_eq!(servers[0].limiter.metrics().snapshot().nodes.len(), 9);
    clients[1..].iter().for_each(|client| client.send("a", 10));
    gossip(&nodes);
    assert_eq!(servers.iter().map(counted).sum::<u64>(), 150);
    let decided = |server: &Node| server.limiter.metrics().snapshot().clients.unwrap().allowed();
    assert_eq!(servers.iter().map(decided).sum::<u64>(), 150);
}

#[test]
fn a_client_that_was_cut_off_is_caught_up_with_but_one_older_than_the_server_is_not() {
    let (server, client) =
        (Node::with_role("", Role::TokenServer), Node::with_role(USER, Role::Sidecar));
    client.send("a", 50);
    (0..10).for_each(|_| client.pass_second());
    gossip(&[&server, &client]);
    assert_eq!(server.rule("user").clients.unwrap().allowed, 0);

    for _ in 0..5 {
        client.send("a", 7);
        client.pass_second();
        server.pass_second();
    }
    gossip(&[&server, &client]);
    assert_eq!(server.rule("user").clients.unwrap().allowed, 35);
    assert_eq!(server.rule("user").limit.per_second, Some(100.0));
}

#[test]
fn a_rule_that_every_node_has_removed_is_no_longer_listed() {
    let server = Node::with_role("{name: shared, limit: 9/s}", Role::TokenServer);
    let client =
        Node::with_role("{name: shared, limit: 9/s}, {name: own, limit: 9/s}", Role::TokenServer);
    let listed = || server.limiter.metrics().snapshot().rules.into_iter().map(|rule| rule.name);
    client.send("ann", 1);
    gossip(&[&server, &client]);
    assert_eq!(listed().collect::<Vec<_>>(), ["shared", "own"]);
    [&server, &client].iter().for_each(|node| node.limiter.set_rules(Rules::default()));
    gossip(&[&server, &client]);
    assert_eq!(listed().count(), 0);
}

#[test]
fn a_departed_servers_rules_are_no_longer_listed() {
    let [new, old] =
        ["", "{name: old, limit: 9/s}"].map(|rules| Node::with_role(rules, Role::TokenServer));
    old.send("ann", 1);
    gossip(&[&new, &old]);
    assert_eq!(new.rule("old").name, "old");
    gossip(&[&new]);
    assert!(new.limiter.metrics().snapshot().rules.is_empty());
}

#[test]
fn reports_stay_small_and_rules_take_turns() {
    let rule = |number| format!("{{name: r{number}, per: [user], limit: 100/h}}");
    let rules: Vec<_> = (0..FOREIGN_RULES_MAX + 50).map(rule).collect();
    let client = Node::with_role(&rules.join(","), Role::Sidecar);
    let server = Node::with_role("", Role::TokenServer);
    client.send("a", 2);
    // Keys this long make the turns outlast the minute for which keys are remembered.
    (0..5).for_each(|user| client.send(&format!("{user:90}"), 1));
    for _ in 0..90 {
        client.pass_second();
        assert!(serde_json::to_vec(&client.report()).unwrap().len() <= 8 * 1024);
        server.hear(&client);
        server.pass_second();
    }
    let rules = server.limiter.metrics().snapshot().rules;
    assert_eq!(rules.len(), FOREIGN_RULES_MAX);
    assert!(rules.iter().all(|rule| rule.clients.unwrap().allowed == 7));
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
