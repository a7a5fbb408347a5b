//! `/metrics` and the status API.

use sluicegate::Limiter;
use sluicegate_testkit::redis::{Form, Redis};
use sluicegate_testkit::{RespClient, wait_for, wait_until};

use super::*;

const USER: &str = "rules: [{name: user, per: [user], limit: 3/h}]";

#[test]
fn there_is_no_series_for_each_client() {
    let server = launch().rules("rules: [{name: user, per: [user], limit: 1/h}]").start();
    let mut client = RespClient::connect(server.address("resp"));
    let mut series_after = |clients: usize| {
        for first in (0..clients).step_by(100) {
            let command = |user| RespClient::encode(&format!("SG.CHECK 1 user u{user}"));
            client.send(&(first..first + 100).flat_map(command).collect::<Vec<_>>());
            (0..100).for_each(|_| _ = client.reply());
        }
        let name = |line: &str| line.rsplit_once(' ').unwrap().0.to_owned();
        scrape(&server).lines().map(name).collect::<Vec<_>>()
    };
    assert_eq!(series_after(100), series_after(100_000));
    assert_eq!(sum(&scrape(&server), &["rule_requests_total"]), 100_100.0);
    assert_eq!(get(&server, "/v1/status/keys?rule=user")["busiest"].as_array().unwrap().len(), 10);
}

#[test]
fn a_thousand_rules_have_seven_series_each() {
    let rules: String = (0..1000).map(|n| format!("\n- {{name: r{n}, limit: 9/s}}")).collect();
    let server = launch().rules(&format!("rules:{rules}")).start();
    check(server.address("http"), "a");
    assert_eq!(scrape(&server).lines().filter(|line| line.contains("{rule=")).count(), 7000);
}

#[test]
fn the_status_api_gives_counts_keys_and_history() {
    let server = launch().rules(USER).start();
    for user in ["a", "a", "a", "a", "a", "b"] {
        check(server.address("http"), user);
    }
    let counts = &get(&server, "/v1/status")["rules"][0]["local"];
    assert_eq!((&counts["allowed"], &counts["denied"]), (&json!(4), &json!(2)));
    let keys = get(&server, "/v1/status/keys?rule=user");
    assert_eq!(keys["busiest"], json!([{"key": "a", "requests": 5}, {"key": "b", "requests": 1}]));
    assert_eq!(keys["most_denied"], json!([{"key": "a", "requests": 2}]));
    wait_until("a point at which the key is full", || {
        let history = get(&server, "/v1/status/history?rule=user&range=1h");
        history["points"].as_array().unwrap().iter().any(|point| point["use"].as_f64() > Some(0.9))
    });

    for (query, status) in [("rule=nobody", 404), ("range=1y", 400), ("width=0&height=65535", 200)]
    {
        let request = format!("GET /v1/status/history?{query}");
        assert_eq!(http(server.address("http"), &request, &[], "").status, status, "{query}");
    }
}

#[test]
fn keys_are_shown_only_to_the_admin() {
    let server = launch().rules(USER).listen("status").args(["--admin-token", "sesame"]).start();
    check(server.address("http"), "u-private");
    let ask = |headers| http(server.address("http"), "GET /v1/status/keys?rule=user", headers, "");
    assert_eq!(ask(&[]).status, 401);
    assert!(ask(&[("Authorization", "Bearer sesame")]).body.contains("u-private"));
    let metrics = http(server.address("status"), "GET /metrics", &[], "").body;
    assert!(metrics.contains(r#"rule="user""#) && !metrics.contains("u-private"));
}

#[test]
fn the_token_server_counts_what_a_client_decides_on_leases() {
    let server = launch().rules("rules: [{name: total, limit: 1000000/s}]").start();
    let store = format!("sluicegate://{}", server.address("resp"));
    let client = Limiter::builder().store(store.as_str()).build().unwrap();
    wait_until("the client to have the rules", || !client.rules().list().is_empty());
    let mut sent = 0.0;
    wait_until("decisions on leases", || {
        (0..200).for_each(|_| _ = client.check(&[("user", "a")]));
        sent += 200.0;
        client.store_status().unwrap().leased_decisions > 1000
    });
    let counted = || sum(&scrape(&server), &["rule_requests_total", r#"origin="clients""#]);
    wait_until("the server to count them", || counted() >= sent);

    // What it decides in its last moment is counted too, and stays counted when it has gone.
    (0..50).for_each(|_| _ = client.check(&[("user", "a")]));
    drop(client);
    wait_until("the client to leave", || sum(&scrape(&server), &["sluicegate_nodes"]) == 1.0);
    assert_eq!(counted(), sent + 50.0);
    assert_eq!(sum(&scrape(&server), &["rule_requests_total", r#"origin="local""#]), 0.0);
}

#[test]
#[ignore = "needs redis-server"]
fn servers_on_one_redis_count_each_client_once() {
    let redis = Redis::start(Form::Standalone);
    let start = |store: &str| launch().args(["--store", store]);
    let servers = [(); 2].map(|()| start(&redis.url()).rules(USER).start());
    let through = |server: &Sluicegate| format!("sluicegate://{}", server.address("resp"));
    let sidecars = [0, 0, 1, 1].map(|at| start(&through(&servers[at])).rules(USER).start());
    let sees_all = |server| sum(&scrape(server), &["sluicegate_nodes"]) == 6.0;
    wait_until("both servers to see every node", || servers.iter().all(sees_all));

    for node in servers.iter().chain(&sidecars) {
        (0..5).for_each(|_| _ = check(node.address("http"), "a"));
    }
    for server in &servers {
        let busiest =
            || get(server, "/v1/status/keys?rule=user")["busiest"][0]["requests"].as_u64();
        assert_eq!(wait_for("every report", || busiest().filter(|&count| count >= 30)), 30);
    }
    let counted = servers.iter().map(|server| sum(&scrape(server), &["rule_requests_total"]));
    assert_eq!(counted.sum::<f64>(), 30.0);
}

#[test]
#[ignore = "needs redis-server"]
fn eight_servers_follow_the_fleet_and_another_once_it_is_looked_at() {
    let redis = Redis::start(Form::Standalone);
    let servers = [(); 10].map(|()| launch().args(["--store", &redis.url()]).start());
    let seeing = |nodes| {
        let sees = move |server: &&Sluicegate| sum(&scrape(server), &["sluicegate_nodes"]) == nodes;
        servers.iter().filter(sees).collect::<Vec<_>>()
    };
    let alone = wait_for("eight to see all, and two only themselves", || {
        Some(seeing(1.0)).filter(|alone| alone.len() == 2 && seeing(10.0).len() == 8)
    });
    assert_eq!(get(alone[0], "/v1/status")["covers_fleet"], false);
    wait_until("the ninth to catch up", || {
        let status = get(alone[0], "/v1/status");
        status["covers_fleet"] == true && status["nodes"].as_array().unwrap().len() == 10
    });
}

#[test]
fn the_metrics_and_explain_say_what_is_being_shed() {
    let rules =
        "rules: [{name: total, limit: 50/s, priorities: [{user: vip}], fair: {per: [user]}}]";
    let server = launch().rules(rules).start();
    assert!(!scrape(&server).contains("rule_shed_priority"));
    let loud = r#"{"attributes": {"user": "loud"}}"#;
    wait_until("the last priority is shed", || {
        (0..30).for_each(|_| _ = check(server.address("http"), "loud"));
        let explained = http(server.address("http"), "POST /v1/explain", &[], loud).body;
        let metrics = scrape(&server);
        explained.contains("what fits no priority is shed down to a fair level")
            && sum(&metrics, &["rule_shed_priority"]) == 1.0
            && sum(&metrics, &["rule_fair_level_tokens_per_second"]) > 0.0
    });
}
