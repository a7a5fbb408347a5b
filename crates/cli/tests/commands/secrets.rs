//! A card number and an API key go through every feature, and are then looked for in all that the
//! nodes have written.

use std::fs;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use serde_json::{Value, json};
use sluicegate_testkit::redis::{Form, Redis};
use sluicegate_testkit::{Sluicegate, http, wait_until};

use crate::{Webhook, ask, launch, resp};

const CARD: &str = "4242424242424242";
const API_KEY: &str = "live_9fQ2xLm8TzR4vKp7";
/// Not a secret. Finding it shows that the search reads what it should.
const SHOP: &str = "the-corner-shop";

const RULES: &str = "
attributes:
  api_key: { header: Authorization }
  plan: { table: plans, by: api_key, default: free }
rules:
  - { name: cards, match: { api: pay }, per: [shop, card], limit: 3/day }
  - { name: stolen, match: { api: refund, card: 4242424242424242 }, unless: { api_key: live_9fQ2xLm8TzR4vKp7 }, limit: 0/s }
  - { name: keys, per: [api_key], limit: 900/s, anomaly: true }
  - { name: plans, per: [plan], limit: 900/s, overrides: [{ when: { plan: gold }, limit: 999/s }] }
  - { name: billed, per: [api_key], algorithm: fixed-window, limit: 900/month, usage: { notify_at: [1%] } }
  - { name: pin, match: { api: bank }, per: [card], algorithm: sliding-window, limit: 3/h, count: errors, lock_for: 1h }
  - name: bank
    match: { api: bank }
    per: [shop, card]
    algorithm: concurrency
    limit: 50
    breaker: { error_ratio: 50%, min_calls: 2, open_for: 1min }
";

/// Everything that has been written, under the name of its place.
#[derive(Default)]
struct Written(Vec<(String, Vec<u8>)>);

impl Written {
    fn add(&mut self, place: impl Into<String>, bytes: impl Into<Vec<u8>>) {
        self.0.push((place.into(), bytes.into()));
    }

    fn add_files(&mut self, directory: &Path) {
        for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                self.add_files(&path);
                continue;
            }
            let bytes = fs::read(&path).unwrap();
            self.add(path.display().to_string(), zstd::decode_all(&*bytes).unwrap_or(bytes));
        }
    }

    /// The places that hold `value` as it is, in hex or in base64.
    fn places_of(&self, value: &str) -> Vec<&str> {
        let mut forms =
            vec![value.to_owned(), value.bytes().map(|it| format!("{it:02x}")).collect()];
        for shift in 0..3 {
            let whole_groups = &value.as_bytes()[shift..][..(value.len() - shift) / 3 * 3];
            forms.extend([
                STANDARD_NO_PAD.encode(whole_groups),
                URL_SAFE_NO_PAD.encode(whole_groups),
            ]);
        }
        let holds = |bytes: &[u8]| {
            let text = String::from_utf8_lossy(bytes);
            forms.iter().any(|form| text.contains(form))
        };
        self.0.iter().filter(|(_, bytes)| holds(bytes)).map(|(place, _)| place.as_str()).collect()
    }

    #[track_caller]
    fn assert_holds_no_secret(&self) {
        for place in ["log", "webhook", "record", "GET /v1/status", "audit", "denials.jsonl"] {
            let places = self.places_of(SHOP);
            assert!(places.iter().any(|it| it.contains(place)), "no {place} in {places:?}");
        }
        assert_eq!([self.places_of(CARD), self.places_of(API_KEY)], [[""; 0]; 2]);
    }
}

/// Keeps the answer, and returns it.
fn call(node: &Sluicegate, written: &mut Written, request: &str, body: &Value) -> Value {
    let body = body.as_str().map_or_else(|| body.to_string(), str::to_owned);
    let reply = http(node.address("http"), request, &[], &body);
    assert!([200, 429].contains(&reply.status), "{request}: {reply:?}");
    written.add(request.replace(API_KEY, "KEY"), &*reply.body);
    serde_json::from_str(&reply.body).unwrap_or_default()
}

fn send_traffic(node: &Sluicegate, written: &mut Written) {
    let check =
        |api| json!({"attributes": {"api": api, "shop": SHOP, "card": CARD, "api_key": API_KEY}});
    for _ in 0..8 {
        call(node, written, "POST /v1/check", &check("pay"));
        let decision = call(node, written, "POST /v1/check", &check("bank"));
        if let Some(ticket) = decision.get("ticket") {
            call(node, written, "POST /v1/done", &json!({"ticket": ticket, "outcome": "error"}));
        }
    }
    let mut payment = check("refundable");
    payment["id"] = format!("order-{}", node.process.id()).into();
    call(node, written, "POST /v1/check", &payment);
    call(node, written, "POST /v1/settle", &json!({"id": payment["id"], "cost": 0}));
    call(node, written, "POST /v1/explain", &check("pay"));
    let forwarded = [("Authorization", API_KEY), ("X-Forwarded-Uri", &*format!("/cards/{CARD}"))];
    written.add("forward auth", http(node.address("http"), "GET /v1/auth", &forwarded, "").body);
    for command in [
        format!("SG.CHECK 1 api bank shop other card {CARD} api_key {API_KEY}"),
        format!("SG.CHECK 1 card {CARD} card {CARD}"),
        format!("CL.THROTTLE {CARD} 1 1 3600"),
    ] {
        written.add("RESP", resp(node).call(&command));
    }
}

fn administer(node: &Sluicegate, written: &mut Written) {
    let key = json!({"rule": "cards", "attributes": {"shop": SHOP, "card": CARD}});
    let limit =
        json!({"rule": "keys", "attributes": {"api_key": API_KEY}, "limit": "5/s", "for": "1h"});
    call(node, written, "POST /v1/keys/inspect", &key);
    call(node, written, "POST /v1/keys/limit", &limit);
    call(node, written, "PUT /v1/tables/plans", &format!("key,plan\n{API_KEY},gold\n").into());
    call(node, written, &format!("PUT /v1/tables/plans/{API_KEY}"), &json!({"value": "free"}));
    for path in
        ["/v1/status", "/v1/status/keys?rule=cards", "/v1/status/keys?rule=keys", "/metrics"]
    {
        call(node, written, &format!("GET {path}"), &"".into());
    }
    call(node, written, "POST /v1/keys/reset", &key);
    for command in [
        format!("check api=pay card={CARD} api_key={API_KEY} --explain"),
        format!("key show keys api_key={API_KEY}"),
        format!("key unlimit cards shop={SHOP} card={CARD}"),
        format!("table get other {API_KEY}"),
        "usage billed --csv".to_owned(),
        "denials".to_owned(),
        "audit".to_owned(),
        "rules history".to_owned(),
        "rules pull".to_owned(),
    ] {
        let ran = ask(node, &command);
        written.add(command.split(' ').take(2).collect::<Vec<_>>().join(" "), ran.out + &ran.err);
    }
}

/// Uses a server on this store, and a sidecar of it, and stops both.
fn all_written_on(store: &str) -> Written {
    let webhook = Webhook::start();
    let node = |store: &str| {
        launch()
            .args(["--store", store, "--store-timeout", "10s", "--log", "debug"])
            .args(["--record", "record", "--record-attributes", "shop,card,api_key,path"])
            .args(["--denial-log", "denials.jsonl"])
            .args(["--alert-webhook", &webhook.url, "--alert", "fire-after=0"])
    };
    let mut server = node(store).rules(RULES).start();
    let mut sidecar = node(&format!("sluicegate://{}", server.address("resp"))).start();
    wait_until("the rules", || ask(&sidecar, "rules pull").out.contains("bank"));
    let mut written = Written::default();
    for node in [&server, &sidecar] {
        send_traffic(node, &mut written);
    }
    wait_until("the alerts", || {
        send_traffic(&server, &mut written);
        let received = webhook.received();
        ["breaker-open", "key-use", "notice"].iter().all(|alert| received.contains(alert))
    });
    for node in [&mut sidecar, &mut server] {
        administer(node, &mut written);
        node.stop();
        written.add("log", node.process.log());
        // The operator wrote the rules file, not the node.
        _ = fs::remove_file(node.rules_file());
        written.add_files(node.directory());
    }
    written.add("webhook", webhook.received());
    written
}

#[test]
fn no_secret_leaves_a_node_on_the_memory_store() {
    all_written_on("memory").assert_holds_no_secret();
}

#[test]
#[ignore = "needs Redis"]
fn no_secret_reaches_redis_or_its_append_only_file() {
    let redis = Redis::start(Form::Standalone);
    let server = &redis.servers()[0];
    server.order(&["CONFIG", "SET", "appendonly", "yes"]);
    wait_until("the file", || {
        ["aof_rewrite_in_progress", "aof_rewrite_scheduled"].map(|it| server.info(it)) == ["0"; 2]
    });
    let mut written = all_written_on(&redis.url());
    server.order(&["CONFIG", "SET", "appendonly", "no"]);
    let directory = server.call(&["CONFIG", "GET", "dir"]);
    written.add_files(Path::new(directory.lines().last().unwrap()));
    assert!(written.places_of("per: [shop, card]").iter().any(|place| place.ends_with(".aof")));
    written.assert_holds_no_secret();
}

#[test]
fn the_fleet_secret_changes_how_a_secret_is_shown() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let shown = |secret: &str| {
        fs::write(&file, secret).unwrap();
        let server =
            launch().rules(RULES).args(["--fleet-secret-file".as_ref(), file.path()]).start();
        ask(&server, &format!("key show keys api_key={API_KEY}")).says(0, "vKp7").out.clone()
    };
    let first = shown("one");
    assert_eq!(shown("one\r\n"), first);
    assert_ne!(shown("two"), first);
}
