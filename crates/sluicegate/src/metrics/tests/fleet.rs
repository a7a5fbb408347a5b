//! What a server makes of the other nodes' reports.

use super::*;
use crate::metrics::following::FOLLOWERS;
use crate::metrics::peers::FOREIGN_RULES_MAX;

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

const USER: &str = "{name: user, per: [user], limit: 100/s}";

#[test]
fn each_client_is_counted_once_whichever_servers_there_are() {
    let servers = [(); 3].map(|()| Node::with_role(USER, Role::TokenServer));
    let clients = [(); 8].map(|()| Node::with_role(USER, Role::Sidecar));
    let counted = |server: &Node| server.rule("user").clients.unwrap().allowed;
    let mut nodes: Vec<_> = clients.iter().chain(&servers).collect();
    clients.iter().for_each(|client| client.limiter.metrics().follow_fleet());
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

fn servers<const N: usize>(rules: &str) -> [Node; N] {
    [(); N].map(|()| Node::with_role(rules, Role::TokenServer))
}

fn silent(server: &Node) -> Vec<(Option<String>, NodeState)> {
    let nodes = server.limiter.metrics().snapshot().silent_nodes;
    nodes.into_iter().map(|node| (node.address, node.state)).collect()
}

#[test]
fn ten_keys_over_three_servers_are_all_counted() {
    let nodes = servers::<3>(USER);
    for (node, user) in nodes.iter().flat_map(|node| (1..=10).map(move |user| (node, user))) {
        node.send(&format!("m{user}"), user);
    }
    gossip(&nodes.each_ref());
    let top = nodes[0].limiter.metrics().top_keys("user").unwrap();
    let counts: Vec<_> = top.busiest.iter().map(|count| count.requests).collect();
    assert_eq!(counts, [30, 27, 24, 21, 18, 15, 12, 9, 6, 3]);
}

#[test]
fn a_burst_counts_once_however_many_rules_take_turns() {
    let rule = |number| {
        let limit = if number % 40 == 0 { 3 } else { 900 };
        format!("{{name: r{number}, per: [user], algorithm: fixed-window, limit: {limit}/s}}")
    };
    let [busy, other] = servers(&(0..198).map(rule).collect::<Vec<_>>().join(","));
    let (mut denied, mut requests) = (vec![0.0; 198], vec![0.0; 198]);
    for second in 0..50 {
        let sent = match second {
            12..15 => 40,
            0..25 => 1,
            _ => 0,
        };
        busy.send("a", sent);
        busy.pass_second();
        assert!(busy.report().is_partial);
        other.hear(&busy);
        other.clock.advance(Duration::from_millis(500));
        other.limiter.node.tick();
        other.hear(&busy);
        other.clock.advance(Duration::from_millis(500));
        other.limiter.node.tick();
        for (at, rule) in other.limiter.metrics().snapshot().rules.iter().enumerate() {
            denied[at] += rule.per_second.denied;
            requests[at] += rule.per_second.requests();
        }
    }
    for at in 0..198 {
        let expected = (if at % 40 == 0 { 111.0 } else { 0.0 }, 142.0);
        assert_eq!((f64::round(denied[at]), f64::round(requests[at])), expected, "r{at}");
    }
}

#[test]
fn a_server_that_vanishes_is_lost_until_its_place_is_taken_but_one_that_stops_is_not() {
    let [watcher, killed, stopped, again] = servers(USER);
    for (node, address) in [(&killed, "a:1"), (&stopped, "a:2"), (&again, "a:1")] {
        node.limiter.metrics().set_address(address.into());
    }
    gossip(&[&watcher, &killed, &stopped]);
    let node = &stopped.limiter.node;
    node.meters.report_last(&node.engine, &**node, stopped.clock.now());
    watcher.hear(&stopped);
    gossip(&[&watcher]);
    assert_eq!(silent(&watcher), [(Some("a:1".into()), NodeState::Unknown)]);
    (0..3).for_each(|_| watcher.pass_second());
    assert_eq!(silent(&watcher), [(Some("a:1".into()), NodeState::Lost)]);
    (0..2).for_each(|_| gossip(&[&watcher, &again]));
    assert_eq!(silent(&watcher), []);
}

#[test]
fn a_report_that_goes_stale_is_left_out_and_the_catch_up_is_no_spike() {
    let [watcher, other] = servers(USER);
    let seen = || {
        let snapshot = watcher.limiter.metrics().snapshot();
        (
            snapshot.nodes.len(),
            snapshot.rules[0].per_second.allowed,
            snapshot.rules[0].fullest.is_some(),
        )
    };
    let pass_second = |is_heard| {
        other.send("a", 95);
        other.pass_second();
        if is_heard {
            watcher.limiter.board().incoming(other.limiter.board().outgoing());
        }
        watcher.pass_second();
    };
    (0..5).for_each(|_| pass_second(true));
    assert_eq!(seen(), (2, 95.0, true));
    (0..4).for_each(|_| pass_second(false));
    assert_eq!((seen(), silent(&watcher)), ((1, 0.0, false), vec![(None, NodeState::Unknown)]));
    pass_second(true);
    assert_eq!(seen(), (2, 95.0, true));
}

#[test]
fn a_breaker_that_opens_on_one_node_shows_on_another() {
    let [watcher, other] =
        servers("{name: bank, per: [user], breaker: {window: 1min, open_for: 1min}}");
    for _ in 0..5 {
        let mut decision = other.limiter.check(&[("user", "a")]);
        decision.take_ticket().unwrap().done(crate::Outcome::Error, None);
    }
    gossip(&[&watcher, &other]);
    let breakers = |node: &Node| node.limiter.metrics().snapshot().restrictions.breakers;
    assert_eq!(breakers(&watcher), breakers(&other));
    assert_eq!(
        (breakers(&watcher)[0].rule.as_str(), breakers(&watcher)[0].key.as_str()),
        ("bank", "a")
    );
}

#[test]
fn the_fleets_limit_is_each_nodes_times_the_nodes_and_none_for_a_quota() {
    let nodes = servers::<3>(
        "{name: each, limit: 10/s, scope: node}, {name: all, limit: 10/s}, {name: daily, limit: 100/day}",
    );
    gossip(&nodes.each_ref());
    let limits = ["each", "all", "daily"].map(|name| nodes[0].rule(name).fleet_limit);
    assert_eq!(limits, [Some(30.0), Some(10.0), None]);
}

#[test]
fn only_the_first_servers_follow_the_fleet_and_those_that_are_asked_to() {
    let (servers, client) =
        (servers::<{ FOLLOWERS + 4 }>(USER), Node::with_role(USER, Role::Sidecar));
    let nodes: Vec<_> = servers.iter().chain([&client]).collect();
    let followers = || nodes.iter().filter(|node| node.limiter.board().follows(TOPIC)).count();
    let covers = |node: &Node| node.limiter.metrics().snapshot().covers_fleet;
    gossip(&nodes);
    client.send("a", 10);
    gossip(&nodes);
    assert_eq!((followers(), covers(&client)), (FOLLOWERS, false));
    let counted = servers.iter().filter_map(|server| server.rule("user").clients);
    assert_eq!(counted.map(|counts| counts.allowed).sum::<u64>(), 10);

    client.limiter.metrics().follow_fleet();
    gossip(&nodes);
    assert_eq!((followers(), covers(&client)), (FOLLOWERS + 1, true));
    assert_eq!(client.limiter.metrics().snapshot().nodes.len(), nodes.len());
}
