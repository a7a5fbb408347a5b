use std::time::Duration;

use serde_json::json;

use crate::{ORDERS, assert_fails, serve};

const STRICT: &str = "rules: [{name: orders, per: [user], limit: 0/min}]\n";

#[test]
fn rules_are_previewed_pushed_and_rolled_back() {
    let served = serve(ORDERS);
    let current = served.http("GET /v1/rules", &[], "");
    assert_eq!((current.header("ETag"), &*current.body), (Some("\"1\""), ORDERS));

    let preview = served.http("PUT /v1/rules?dry_run=true", &[], STRICT).json();
    assert!(preview["diff"].as_str().unwrap().contains(&format!("+{STRICT}")));
    assert_fails(&served.http("PUT /v1/rules?dryrun=true", &[], STRICT), 400, "unknown field");
    assert_fails(
        &served.http("PUT /v1/rules", &[], "rules: [{name: a, limt: 1/s}]"),
        400,
        "line 1",
    );
    assert_fails(&served.http("PUT /v1/rules", &[("If-Match", "\"7\"")], STRICT), 409, "version 1");
    assert_eq!(served.order("u1").status, 200);

    let pushed = served.http(
        "PUT /v1/rules",
        &[("If-Match", "\"1\""), ("X-Sluicegate-User", "ops")],
        STRICT,
    );
    assert_eq!(pushed.json()["version"], 2);
    assert_eq!(served.order("u1").status, 429);
    assert_eq!(
        served.http("GET /v1/rules/history", &[], "").json()["versions"][0]["by"],
        "ops at 127.0.0.1"
    );
    assert_eq!(served.http("GET /v1/rules?version=1", &[], "").body, ORDERS);

    assert_fails(
        &served.http("POST /v1/rules/rollback?dry_run=true", &[], ""),
        400,
        "unknown field",
    );
    assert_eq!(served.http("POST /v1/rules/rollback", &[], "").json()["version"], 3);
    assert_eq!(served.order("u1").json()["remaining"], 0);
}

#[test]
fn the_emergency_switch_expires() {
    let served = serve(ORDERS);
    assert_fails(&served.http("PUT /v1/emergency", &[], r#"{"mode": "panic"}"#), 400, "deny-all");
    let set = served.http("PUT /v1/emergency", &[], r#"{"mode": "deny-all", "for": "10min"}"#);
    assert_eq!(
        set.json(),
        json!({"mode": "deny-all", "until": "2027-01-15T08:10:00Z", "warnings": []})
    );
    assert_eq!(served.order("u1").json()["reason"], "emergency");
    served.clock.advance(Duration::from_mins(10));
    assert_eq!(served.order("u1").status, 200);
    assert_eq!(served.http("GET /v1/emergency", &[], "").json()["mode"], "off");
}

#[test]
fn a_key_is_inspected_limited_and_reset() {
    let served = serve(ORDERS);
    let key = json!({"rule": "orders", "attributes": {"user": "u1"}});
    let remaining = || served.post("/v1/keys/inspect", key.clone()).json()["remaining"].clone();
    assert_eq!(served.order("u1").status, 200);
    assert_eq!([remaining(), remaining()], [1, 1]);

    let limit =
        json!({"rule": "orders", "attributes": {"user": "u1"}, "limit": "10/min", "for": "1h"});
    assert_eq!(served.post("/v1/keys/limit", limit).status, 200);
    assert_eq!(remaining(), 9);
    assert_eq!(served.post("/v1/keys/unlimit", key.clone()).status, 200);
    assert_eq!(remaining(), 1);
    assert_eq!(served.post("/v1/keys/reset", key.clone()).status, 200);
    assert_eq!(remaining(), 2);
    assert_fails(&served.post("/v1/keys/reset", json!({"rule": "nothing"})), 404, "nothing");
}

#[test]
fn explaining_charges_only_when_asked_to() {
    let served = serve(
        "rules: [{name: user, per: [user], limit: 2/min}, {name: trial, limit: 0/s, mode: shadow}]",
    );
    let explain = |path| served.post(path, json!({"attributes": {"user": "u1"}})).json();
    let explained = explain("/v1/explain");
    assert_eq!(explained, explain("/v1/explain"));
    assert_eq!(explained["decision"]["allowed"], true);
    assert_eq!(
        explained["rules"][0],
        json!({
            "rule": "user", "key": "u1", "quota": "2/min, burst 2", "mode": "enforce", "allowed": true, "reason": null,
            "limit": 2, "remaining": 2, "retry_after_ms": 0, "reset_ms": 0, "wait_ms": 0,
        })
    );
    assert_eq!(
        [&explained["rules"][1]["mode"], &explained["rules"][1]["reason"]],
        ["shadow", "blocked"]
    );
    assert_eq!(explain("/v1/explain?charge=true")["rules"][0]["remaining"], 1);
}

#[test]
fn rule_sets_all_apply_and_each_has_its_own_history() {
    let served = serve(ORDERS);
    let pay = "rules: [{name: pay, match: {api: order}, limit: 1/min}]";
    assert_eq!(served.http("PUT /v1/rules?set=pay&note=first", &[], pay).json()["version"], 1);
    assert_eq!([served.order("u1").status, served.order("u2").status], [200, 429]);
    assert_fails(&served.http("PUT /v1/rules?set=pay", &[], ORDERS), 400, "orders");
    assert_eq!(served.http("PUT /v1/rules?set=pay", &[], "rules: []").json()["version"], 2);
    assert_eq!(served.order("u2").json()["rule"], "orders");

    assert_eq!(served.http("POST /v1/rules/rollback?set=pay", &[], "").json()["version"], 3);
    assert_eq!(served.http("GET /v1/rules?set=pay", &[], "").body, pay);
    assert_eq!(
        served.http("GET /v1/rules/history?set=pay", &[], "").json()["versions"][2]["note"],
        "first"
    );
    assert_eq!(served.http("GET /v1/rules", &[], "").header("ETag"), Some("\"1\""));
}

#[test]
fn a_table_is_loaded_whole_and_changed_row_by_row() {
    let served = serve(
        "attributes: {plan: {table: plans, by: user, default: free}}
rules: [{name: orders, per: [user], limit: 2/min, overrides: [{when: {plan: gold}, limit: 9/min}]}]",
    );
    let limits = || ["u1", "a/b 张"].map(|user| served.order(user).json()["limit"].clone());
    let row = |method, body| {
        served.http(&format!("{method} /v1/tables/plans/a%2Fb%20%E5%BC%A0"), &[], body)
    };
    assert_eq!(served.http("PUT /v1/tables/plans", &[], "user,plan\nu1,gold\n").json()["rows"], 1);
    assert_eq!(limits(), [9, 2]);
    assert_eq!(
        served.http("PUT /v1/tables/plans", &[], "user,plan\nu2,gold\nu2,free\n").status,
        400
    );
    assert_eq!(row("GET", "").status, 404);
    assert_eq!(row("PUT", r#"{"value": "gold"}"#).status, 200);
    assert_eq!(row("GET", "").json(), json!({"value": "gold"}));
    assert_eq!(limits(), [9, 9]);
    assert_eq!(row("DELETE", "").status, 200);
    assert_eq!(limits(), [9, 2]);
    assert_eq!(row("POST", "").header("Allow"), Some("GET, PUT, DELETE"));
}

#[test]
fn a_list_of_temporary_limits_is_set_whole_or_not_at_all() {
    let served = serve(ORDERS);
    let ban = |user, until| json!({"rule": "orders", "attributes": {"user": user}, "limit": "0/s", "until": until});
    let soon = "2027-01-15T16:10:00+08:00";
    let set = |limits| served.post("/v1/keys/limit", limits);
    assert_fails(&set(json!([ban("u1", soon), ban("u2", "2027-01-15 16:10")])), 400, "offset");
    assert_fails(&set(json!({"rule": "orders", "limit": "0/s"})), 400, "either `for` or `until`");
    assert_eq!(served.order("u1").status, 200);
    assert_eq!(set(json!([ban("u1", soon), ban("u2", soon)])).status, 200);
    assert_eq!([served.order("u1").status, served.order("u2").status], [429, 429]);
    served.clock.advance(Duration::from_mins(10));
    assert_eq!(served.order("u2").status, 200);
}
