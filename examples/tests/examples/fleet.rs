//! Protections and the order service across nodes that share a real store.

use std::net::SocketAddr;
use std::process::Command;
use std::time::{Duration, Instant};

use sluicegate::store::StoreOptions;
use sluicegate::{Limiter, Outcome, Rules, TicketError};
use sluicegate_server::{Config, FrontEnd, Server};
use sluicegate_testkit::redis::{Form, Redis};
use sluicegate_testkit::{Process, free_port, http, wait_until};

const PAY: [(&str, &str); 1] = [("api", "pay")];

/// A timeout so long that a busy machine never makes a node decide alone.
fn node(store: &str, rule: &str) -> Limiter {
    let mut options = StoreOptions::from(store);
    options.timeout = Duration::from_secs(10);
    let rules = Rules::parse(&format!("rules: [{rule}]")).unwrap();
    Limiter::builder().rules(rules).store(options).build().unwrap()
}

fn limit(node: &Limiter) -> f64 {
    node.protections().limits()[0].per_second
}

/// Floods the nodes for a second. Returns what they admitted, and the seconds that it really took.
fn flood(nodes: &[Limiter]) -> (f64, f64) {
    let (started, mut admitted) = (Instant::now(), 0);
    while started.elapsed() < Duration::from_secs(1) {
        admitted += nodes.iter().filter(|node| node.check(&PAY).is_allowed()).count();
        std::thread::sleep(Duration::from_micros(200));
    }
    (admitted as f64, started.elapsed().as_secs_f64())
}

fn an_adaptive_limit_is_one_limit(store: &str) {
    let rule = "{name: adaptive, limit: 400/s, adaptive: {min: 100/s, max: 600/s}}";
    let nodes = [(); 3].map(|()| node(store, rule));
    let all_at = |expected| nodes.iter().all(|node| limit(node) == expected);
    wait_until("one node's errors to lower every node's limit", || {
        let tickets = (0..10).filter_map(|_| nodes[1].check(&PAY).take_ticket());
        tickets.for_each(|ticket| ticket.done(Outcome::Error, None));
        all_at(100.0)
    });

    nodes[2].protections().post_load(None, 1.0).unwrap();
    while nodes[0].check(&PAY).is_allowed() {}
    flood(&nodes);
    let (admitted, seconds) = flood(&nodes);
    assert!(admitted > 0.0 && admitted <= 100.0 * seconds + 50.0, "{admitted} in {seconds} s");

    let newcomer = node(store, rule);
    wait_until("a new node to inherit the limit", || {
        nodes[2].protections().post_load(None, 1.0).unwrap();
        limit(&newcomer) == 100.0 && all_at(100.0)
    });
}

fn slots_are_shared_and_any_node_ends_a_ticket(store: &str) {
    let [one, other] =
        [(); 2].map(|()| node(store, "{name: slots, algorithm: concurrency, limit: 2}"));
    let (ticket, guard) =
        (one.check(&PAY).take_ticket().unwrap().detach().wait(), other.check(&PAY));
    assert!(guard.is_allowed() && !one.check(&PAY).is_allowed());
    let done = |node: &Limiter| node.done(ticket.as_bytes(), Outcome::Ok, None).wait();
    assert_eq!([done(&other), done(&one)], [Ok(()), Err(TicketError::NotOpen)]);
    drop(guard);
    wait_until("both slots to be free", || one.check_cost(&PAY, 2).is_allowed());
}

fn nodes_share_one_cold_pace(store: &str) {
    let rule = "{name: cold, limit: 600/s, warm_up: {period: 1h, cold_factor: 3}}";
    let (admitted, seconds) = flood(&[(); 3].map(|()| node(store, rule)));
    assert!(admitted > 0.0 && admitted <= 200.0 * seconds + 15.0, "{admitted} in {seconds} s");
}

fn a_flood_on_one_node_leaves_room_for_a_merchant_on_another(store: &str) {
    let rule = "{name: fair, limit: 200/s, fair: {per: [merchant]}}";
    let ([loud, quiet], mut in_a_row) = ([(); 2].map(|()| node(store, rule)), 0);
    wait_until("the quiet merchant to pass while its node knows of the flood", || {
        let denied = (0..100).filter(|_| !loud.check(&[("merchant", "loud")]).is_allowed()).count();
        let passes = quiet.check(&[("merchant", "quiet")]).is_allowed();
        let shedding = quiet.protections().shedding();
        let is_known = shedding.first().is_some_and(|it| it.priorities[0].keys == 2);
        in_a_row = if passes && is_known && denied > 0 { in_a_row + 1 } else { 0 };
        std::thread::sleep(Duration::from_millis(20));
        in_a_row == 20
    });
}

fn protections_hold(store: &str) {
    an_adaptive_limit_is_one_limit(store);
    slots_are_shared_and_any_node_ends_a_ticket(store);
    nodes_share_one_cold_pace(store);
    a_flood_on_one_node_leaves_room_for_a_merchant_on_another(store);
}

fn token_server() -> (Server, String) {
    let config = Config::default().listen(FrontEnd::Resp, "127.0.0.1:0".parse().unwrap());
    let server = Server::start(Limiter::new(Rules::default()), config).unwrap();
    let url = format!("sluicegate://{}", server.address(FrontEnd::Resp).unwrap());
    (server, url)
}

#[test]
fn protections_hold_across_nodes_on_a_token_server() {
    let (_server, url) = token_server();
    protections_hold(&url);
}

#[test]
#[ignore = "needs redis-server"]
fn protections_hold_across_nodes_on_redis() {
    let redis = Redis::start(Form::Standalone);
    protections_hold(&redis.url());
}

#[test]
fn three_order_services_share_a_user_s_limit() {
    let (_server, url) = token_server();
    let rules = concat!(env!("CARGO_MANIFEST_DIR"), "/rules.yaml");
    let services = [(); 3].map(|()| {
        let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
        let flags = ["--listen", &address.to_string(), "--rules", rules, "--store", &url];
        let mut command = Command::new(env!("CARGO_BIN_EXE_orders"));
        let mut process = Process::spawn(command.args(flags).args(["--store-timeout-ms", "10000"]));
        process.wait_for_port(address.port());
        (address, process)
    });
    let started = Instant::now();
    let order =
        |turn: usize, user| http(services[turn % 3].0, "POST /orders", &[("X-User-Id", user)], "");
    let created = (0..30).filter(|&turn| order(turn, "u1").status == 201).count() as u64;
    assert!((10..=10 + started.elapsed().as_secs() / 6).contains(&created), "{created} of 10/min");
    assert_eq!(order(0, "u2").status, 201);
    assert_eq!(http(services[0].0, "GET /orders/1", &[], "").body, r#"{"id":1}"#);
}
