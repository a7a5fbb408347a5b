//! The dashboard in Chromium. The steps are in `scenarios/`; run `npm ci` in this folder first.

use std::io::Write;
use std::process::Command;

use serde_json::{Value, json};
use sluicegate_testkit::redis::{Form, Redis};
use sluicegate_testkit::{Launch, Sluicegate};
use tempfile::NamedTempFile;

const TOKENS: &str = "tokens:
  - { name: root, token: for-root, roles: [admin] }
  - { name: ann, token: for-ann, roles: [read, rules, keys] }
  - { name: bob, token: for-bob, roles: [read, rules] }
  - { name: pay, token: for-pay, roles: [read, rules, keys], sets: [pay] }
  - { name: viewer, token: for-viewer, roles: [read] }
  - { name: shop, token: for-checks, roles: [check] }";

fn launch() -> Launch {
    Sluicegate::launch(env!("CARGO_BIN_EXE_sluicegate"))
        .args(["--alert", "fire-after=0,latency=off"])
}

fn play(scenario: &str, servers: &[Sluicegate], mut setting: Value) {
    let describe = |server: &Sluicegate| json!({"address": server.address("http"), "pid": server.process.id(), "rulesFile": server.rules_file()});
    setting["servers"] = servers.iter().map(describe).collect();
    let output = Command::new("node")
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/browser/play.js"))
        .args([scenario, &setting.to_string()])
        .output()
        .expect("node is installed");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

fn play_with_tokens(scenario: &str, launch: Launch) {
    let mut tokens = NamedTempFile::new().unwrap();
    tokens.write_all(TOKENS.as_bytes()).unwrap();
    play(scenario, &[launch.args(["--tokens-file"]).args([tokens.path()]).start()], json!({}));
}

#[test]
#[ignore = "needs node, chromium and npm ci"]
fn an_operator_watches_limits_bite_asks_why_and_flips_the_switch() {
    play("operate", &[launch().start()], json!({}));
}

#[test]
#[ignore = "needs node, chromium and npm ci"]
fn two_operators_edit_the_rules_and_lose_no_work() {
    play_with_tokens("edit", launch());
}

#[test]
#[ignore = "needs node, chromium and npm ci"]
fn each_token_is_offered_what_it_may_do() {
    play_with_tokens("roles", launch().rules("rules: [{name: private, per: [user], limit: 9/s}]"));
}

#[test]
#[ignore = "needs node, chromium and npm ci"]
fn support_unblocks_a_customer() {
    play("unblock", &[launch().start()], json!({}));
}

#[test]
#[ignore = "needs node, chromium and npm ci"]
fn an_orders_denial_and_a_months_usage_can_be_looked_up() {
    play("records", &[launch().start()], json!({}));
}

#[test]
#[ignore = "needs node, chromium and npm ci"]
fn an_overloaded_rule_shows_its_shares() {
    play("overload", &[launch().start()], json!({}));
}

#[test]
#[ignore = "needs node, chromium and npm ci"]
fn every_page_fits_a_phone_in_chinese_and_markup_stays_text() {
    play("phone", &[launch().start()], json!({}));
}

#[test]
#[ignore = "needs node, chromium, npm ci and redis-server"]
fn a_fleets_figures_stay_true_as_servers_and_redis_go() {
    let redis = Redis::start(Form::Standalone);
    let servers = [(); 4].map(|()| launch().args(["--store", &redis.url()]).start());
    let pid: u32 = redis.servers()[0].info("process_id").parse().unwrap();
    play("fleet", &servers, json!({ "redis": pid }));
}

#[test]
#[ignore = "needs node, chromium, npm ci and redis-server"]
fn a_burst_among_198_busy_rules_is_counted_in_full_on_another_server() {
    let redis = Redis::start(Form::Standalone);
    let start = |()| launch().args(["--store", &redis.url(), "--store-timeout", "10s"]).start();
    play("crowd", &[(); 2].map(start), json!({}));
}

#[test]
#[ignore = "needs node, chromium and npm ci"]
fn each_key_has_its_own_row_and_its_own_incident() {
    play("incidents", &[launch().args(["--alert", "resolve-after=2s"]).start()], json!({}));
}

#[test]
#[ignore = "needs node, chromium and npm ci"]
fn a_load_tests_page_shows_that_a_limit_with_a_burst_held() {
    let server = launch().rules("rules: [{name: all, limit: 20/s, burst: 100}]").start();
    let report = server.directory().join("report.html");
    let output = Command::new(env!("CARGO_BIN_EXE_sluicegate"))
        .args("load --rate 100 --duration 3s --cost 2 --limit 20 --burst 100".split(' '))
        .args(["--target", &format!("http://{}", server.address("http")), "--html"])
        .arg(&report)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    play("report", &[], json!({ "report": report }));
}
