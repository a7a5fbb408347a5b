//! The denial log, over HTTP, as a command and as a file.

use serde_json::{Value, json};
use sluicegate::{Limiter, Rules};
use sluicegate_testkit::redis::{Form, Redis};
use sluicegate_testkit::{Sluicegate, http, wait_for};

use super::*;

const RULES: &str = "rules: [{name: pay, per: [card], limit: 0/s}]\n";
const CARD: &str = "4111111111111111";
const ADMIN: [&str; 2] = ["--admin-token", "adm1n"];

fn denials(server: &Sluicegate, query: &str) -> Vec<Value> {
    let token = [("Authorization", "Bearer adm1n")];
    let reply = http(server.address("http"), &format!("GET /v1/denials?{query}"), &token, "");
    reply.json()["denials"].as_array().unwrap_or_else(|| panic!("{reply:?}")).clone()
}

fn trace(number: u8) -> (String, String) {
    let id = format!("{number:a>32}");
    (format!("00-{id}-00f067aa0ba902b7-01"), id)
}

#[test]
fn a_denial_is_found_by_its_trace_however_it_was_asked_and_its_card_is_written_nowhere() {
    let mut server =
        launch().rules(RULES).args(ADMIN).args(["--denial-log", "denials.jsonl"]).start();
    let ask = |request, trace: &str, body: &str| {
        http(server.address("http"), request, &[("traceparent", trace)], body).status
    };
    let body = |trace: Option<&str>| {
        json!({ "attributes": { "card": CARD }, "trace_id": trace }).to_string()
    };
    assert_eq!(ask("POST /v1/check", &trace(0).0, &body(None)), 429);
    assert_eq!(ask("GET /v1/auth", &trace(1).0, ""), 429);
    resp(&server).call(&format!("SG.ASK {}", body(Some(&trace(2).1))));
    resp(&server).call(&format!("SG.HTTP 1 GET / shop ::1 Traceparent:{}", trace(3).0));
    let by_card = denials(&server, &format!("card={CARD}"));
    let shown = by_card[0]["key"].as_str().unwrap();
    assert!(shown.starts_with("hash:") && shown.ends_with(":1111"), "{shown}");
    for (number, key) in [(0, shown), (1, "(missing)"), (2, shown), (3, "(missing)")] {
        let found = denials(&server, &format!("trace_id={}", trace(number).1));
        let rows: Vec<_> =
            found.iter().map(|it| json!([it["rule"], it["key"], it["reason"]])).collect();
        assert_eq!(rows, [json!(["pay", key, "blocked"])]);
    }
    let found = ["rule=pay", "rule=other", "limit=1", &format!("card={CARD}")];
    assert_eq!(found.map(|query| denials(&server, query).len()), [4, 0, 1, 2]);
    assert_eq!(http(server.address("http"), "GET /v1/denials", &[], "").status, 401);

    let flags = format!("--server http://{} --admin-token adm1n", server.address("http"));
    let run = |arguments: &str| {
        Ran::of(&mut command(server.directory(), &format!("{arguments} {flags}")))
    };
    let listed = run(&format!("denials --rule pay card={CARD}"));
    assert_eq!(listed.says(0, &trace(2).1).says(0, shown).out.lines().count(), 3);
    run("denials --limit 10001").fails("up to 10000");

    server.stop();
    let file = std::fs::read_to_string(server.directory().join("denials.jsonl")).unwrap();
    let traces =
        file.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["trace_id"].take());
    assert_eq!(traces.collect::<Vec<_>>(), [0, 1, 2, 3].map(|number| json!(trace(number).1)));
    assert!(!file.contains(CARD));
}

#[test]
#[ignore = "needs redis-server"]
fn a_server_lists_what_libraries_denied_before_it_started_and_as_they_left() {
    let redis = Redis::start(Form::Standalone);
    let library = |url: &str| {
        Limiter::builder().rules(Rules::parse(RULES).unwrap()).store(url).build().unwrap()
    };
    let serve = || launch().rules(RULES).args(ADMIN).args(["--store", &redis.url()]).start();
    let deny = |limiter: &Limiter| (0..3).for_each(|_| _ = limiter.check(&[("card", CARD)]));
    let on_redis = library(&redis.url());
    deny(&on_redis);
    let (token_server, server) = (serve(), serve());
    let behind_it = library(&format!("sluicegate://{}", token_server.address("resp")));
    deny(&behind_it);
    let by_card = format!("card={CARD}");
    let count = |server| {
        denials(server, &by_card).iter().map(|it| it["count"].as_u64().unwrap()).sum::<u64>()
    };
    wait_for("both are listed", || (count(&server) == 6).then_some(()));

    deny(&on_redis);
    on_redis.close();
    for server in [&server, &token_server] {
        wait_for("its last denials are listed", || (count(server) == 9).then_some(()));
    }
}
