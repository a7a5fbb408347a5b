//! Twenty minutes of every protocol, algorithm and stage, with keys that never come back and rules that change.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use sluicegate_bench::{resident_bytes, row, table};
use sluicegate_load::Rate;
use sluicegate_testkit::{Sluicegate, http};

use crate::{launch, metric, plan};

const MINUTES: u64 = 20;
const RELOAD_EVERY: Duration = Duration::from_secs(2);
/// The payments after each change of the rules.
const PAYMENTS: usize = 20;
const EVER_NEW: &str = "uniform:1000000000000";

fn rules(version: u64) -> String {
    let limit = 3 + version % 5;
    format!(
        "attributes:
  plan: {{ table: plans, by: merchant, default: free }}
rules:
  - {{ name: total, limit: 1{limit}000/s, priorities: [{{ api: pay }}], fair: {{ per: [merchant], weights: [{{ when: {{ plan: gold }}, weight: 3 }}] }} }}
  - {{ name: billed, match: {{ card: '*' }}, per: [merchant], algorithm: fixed-window, limit: {limit}00/h, usage: {{ notify_at: [80%] }} }}
  - {{ name: pin, match: {{ card: '*' }}, per: [card], algorithm: sliding-window, limit: {limit}/10s, count: errors, lock_for: 10s }}
  - {{ name: user, match: {{ user: '*' }}, per: [user], limit: {limit}/min }}
  - {{ name: merchant, match: {{ merchant: '*' }}, per: [merchant], algorithm: sliding-window, limit: {limit}0/10s }}
  - {{ name: calls, match: {{ api: pay }}, per: [merchant], algorithm: concurrency, limit: {limit}, hold: 2s }}
  - {{ name: banned, match: {{ bot: '*' }}, per: [bot], limit: 0/s }}
  - {{ name: device, match: {{ device: '*' }}, per: [device], algorithm: fixed-window, limit: {limit}/10s }}
  - {{ name: flow, match: {{ param_flow_id: 1 }}, per: [param], algorithm: leaky-bucket, limit: {limit}/s, max_wait: 10ms }}
"
    )
}

/// Changes a merchant's plan, makes payments with ids, ends their tickets and settles them.
fn pay(server: &Sluicegate) {
    let call = |request: &str, body: Value| {
        let json = [("Content-Type", "application/json")];
        http(server.address("http"), request, &json, &body.to_string())
    };
    let plan = json!({"value": if fastrand::bool() { "gold" } else { "free" }});
    assert!(call(&format!("PUT /v1/tables/plans/m-{}", fastrand::u8(..)), plan).status < 300);
    for _ in 0..PAYMENTS {
        let (id, merchant) = (fastrand::u64(..).to_string(), format!("m-{}", fastrand::u16(..500)));
        let attributes =
            json!({"api": "pay", "merchant": merchant, "card": fastrand::u8(..).to_string()});
        let reply = call("POST /v1/check", json!({"id": id, "attributes": attributes}));
        assert!(matches!(reply.status, 200 | 429), "{}", reply.body);
        let decision: Value = serde_json::from_str(&reply.body).unwrap();
        let outcome = if fastrand::bool() { "ok" } else { "error" };
        let follow_ups = [
            ("POST /v1/done", json!({"ticket": decision["ticket"], "outcome": outcome})),
            ("POST /v1/settle", json!({"id": id, "cost": fastrand::u8(..3)})),
        ];
        for (request, body) in follow_ups.into_iter().filter(|_| reply.status == 200) {
            let reply = call(request, body);
            assert!(reply.status < 300, "{request}: {}", reply.body);
        }
    }
}

pub fn run() {
    let server = launch(&rules(0)).listen("grpc").listen("sentinel").start();
    let loads = [
        ("resp", &["user=u-{key}"][..], EVER_NEW, 9500.0),
        // These fill the denial log within the first minutes, and then turn it over.
        ("resp", &["bot=b-{key}"], EVER_NEW, 500.0),
        ("resp", &["merchant=m-{key}"], "zipf:100000", 5000.0),
        ("http", &["api=pay", "merchant=m-{key}"], "zipf:100000", 1000.0),
        ("grpc", &["domain=shop", "device=d-{key}"], EVER_NEW, 500.0),
        ("sentinel", &["param_flow_id=1", "param=p-{key}"], "zipf:1000000", 1000.0),
    ];
    let plans = loads.map(|(front_end, attributes, keys, rate)| {
        let mut load = plan(&[&server], front_end, attributes, keys, MINUTES * 60);
        (load.rate, load.connections, load.depth) = (Some(Rate::steady(rate)), 8, 64);
        load
    });

    table(
        "Mixed load of 17,500 a second, with new rules every 2 s",
        &["Minute", "Resident MB", "Keys held"],
    );
    let reports = std::thread::scope(|scope| {
        let running = plans.each_ref().map(|load| scope.spawn(|| crate::run(load)));
        let per_minute = 60 / RELOAD_EVERY.as_secs();
        let started = Instant::now();
        for version in 1..=MINUTES * per_minute {
            pay(&server);
            std::thread::sleep((RELOAD_EVERY * version as u32).saturating_sub(started.elapsed()));
            let edited = server.rules_file().with_extension("new");
            std::fs::write(&edited, rules(version)).unwrap();
            std::fs::rename(&edited, server.rules_file()).unwrap();
            if version % (2 * per_minute) == 0 {
                let resident = resident_bytes(server.process.id()) as f64 / 1e6;
                row(&[
                    &(version / per_minute),
                    &format!("{resident:.1}"),
                    &metric(&server, "sluicegate_keys"),
                ]);
            }
        }
        running.map(|load| load.join().unwrap())
    });
    let total = |count: fn(&sluicegate_load::Counts) -> u64| {
        reports.iter().map(|report| count(&report.total)).sum::<u64>()
    };
    println!(
        "\n{} requests, {} denied, {} errors.",
        total(|c| c.offered),
        total(|c| c.denied),
        total(|c| c.errors)
    );
    reports
        .iter()
        .flat_map(|report| &report.causes)
        .for_each(|(cause, count)| println!("{count} times: {cause}"));
}
