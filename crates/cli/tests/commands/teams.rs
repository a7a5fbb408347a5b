//! Several teams on one fleet: rule sets, tables, hand-overs and the audit trail.

use std::fs;

use sluicegate_testkit::redis::{Form, Redis};
use sluicegate_testkit::wait_until;

use crate::{ORDERS, ask, launch};

const PLANS: &str = "attributes: {plan: {table: plans, by: shop, default: free}}
rules:
  - name: shops
    match: {api: pay}
    per: [shop]
    limit: 1/day
    overrides:
      - {when: {plan: gold}, limit: 5/day}
      - {when: {plan: trial}, until: '2020-01-01T00:00:00Z', limit: 2/day}
";

#[test]
fn a_team_pushes_its_set_and_loads_its_table_beside_rules_from_files() {
    let other = tempfile::NamedTempFile::new().unwrap();
    fs::write(&other, "rules: [{name: search, match: {api: search}, limit: 1/day}]").unwrap();
    let source = format!("search={}", other.path().display());
    let server = launch().rules(ORDERS).args(["--rules", &source]).start();
    let write = |name, text| fs::write(server.directory().join(name), text).unwrap();
    write("pay.yaml", PLANS);
    write("plans.csv", "\u{feff}shop,plan\r\ns/1,gold\r\n");
    ask(&server, "check api=search user=u0").says(0, "allowed by search");
    ask(&server, "rules push pay.yaml --set search").fails("edit them there");
    for command in ["check", "push --set pay --dry-run", "push --set pay --note launch"] {
        let ran = ask(&server, &format!("rules {command} pay.yaml"));
        assert!(
            ran.code == 0 && ran.err.contains("warning: ") && ran.err.contains("line 9"),
            "{ran:?}"
        );
    }
    ask(&server, "rules history --set pay").says(0, "launch");
    ask(&server, "rules pull --set pay").says(0, PLANS);

    ask(&server, "table load plans plans.csv").says(0, "table plans has 1 row");
    ask(&server, "table get plans s/1").says(0, "gold");
    ask(&server, "key show shops shop=s/1").says(0, "5 of 5 left");
    ask(&server, "table remove plans s/1").says(0, "");
    ask(&server, "key show shops shop=s/1").says(0, "1 of 1 left");
    ask(&server, "table set plans s2 gold").says(0, "");
    ask(&server, "key show shops shop=s2").says(0, "5 of 5 left");
    ask(&server, "table load plans missing.csv").fails("missing.csv");

    let until = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(1);
    ask(&server, &format!("key limit shops shop=s2 --limit 7/day --until {until:.0}"))
        .says(0, &format!("until {until:.0}"));
    ask(&server, "audit --limit 1").says(0, "ops at 127.0.0.1").says(0, "7/day");
}

#[test]
#[ignore = "needs Redis"]
fn a_newcomers_rules_raise_an_alert_and_spread_only_when_handed_over() {
    let redis = Redis::start(Form::Standalone);
    let node = || launch().args(["--store", &redis.url(), "--store-timeout", "10s"]);
    let server = node().args(["--alert", "fire-after=0"]).start();
    fs::write(server.directory().join("pushed.yaml"), ORDERS).unwrap();
    ask(&server, "rules push pushed.yaml").says(0, "version 1");
    let own = "rules: [{name: staging, limit: 9/day}]\n";
    let newcomer = node().rules(own).start();
    let alerts = || {
        let status = sluicegate_testkit::http(server.address("http"), "GET /v1/status", &[], "");
        status.json()["alerts"].to_string()
    };
    let name = format!("/{} has", newcomer.process.id());
    wait_until("the alert", || alerts().contains("rules-mismatch") && alerts().contains(&name));
    ask(&server, "rules pull").says(0, ORDERS);

    ask(&newcomer, "rules hand-over").says(0, "+rules: [{name: staging");
    wait_until("the hand-over", || ask(&server, "rules pull").out.contains(own));
}
