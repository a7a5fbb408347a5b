//! Named tokens, and token files that change.

use std::fs;
use std::time::Duration;

use serde_json::json;
use sluicegate::live::{KeyRef, LiveError};
use sluicegate::store::StoreOptions;
use sluicegate::{Emergency, Limiter};
use sluicegate_server::{FrontEnd, TokenFile};
use sluicegate_testkit::{HttpReply, wait_until};
use tempfile::NamedTempFile;

use crate::{ORDERS, Served, assert_fails, converse, serve_with};

const TOKENS: &str = "tokens:
  - { name: shop, token: check, roles: [check] }
  - { name: viewer, token: read, roles: [read] }
  - { name: ci, token: rules, roles: [rules] }
  - { name: support, token: keys, roles: [keys] }
  - { name: root, token: admin, roles: [admin] }
  - { name: pay-ci, token: pay, roles: [check, read, rules, keys], sets: [pay] }
";

fn file(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    file
}

pub(crate) fn with_named_tokens() -> (Served, NamedTempFile) {
    let file = file(TOKENS);
    let tokens = TokenFile::named(file.path()).unwrap();
    (serve_with(ORDERS, |config| config.token_files = vec![tokens]), file)
}

pub(crate) fn call(served: &Served, token: &str, request: &str, body: &str) -> HttpReply {
    served.http(request, &[("Authorization", &format!("Bearer {token}"))], body)
}

#[test]
fn each_role_opens_its_own_operations_and_admin_opens_all() {
    let (served, _file) = with_named_tokens();
    for (request, roles) in [
        ("POST /v1/check", "check admin"),
        ("POST /v1/done", "check admin"),
        ("POST /v1/settle", "check admin"),
        ("POST /v1/load", "check admin"),
        ("GET /metrics", "check read admin"),
        ("GET /v1/status", "read admin"),
        ("POST /v1/explain", "read admin"),
        ("POST /v1/explain?charge=true", "admin"),
        ("GET /v1/rules", "read rules admin"),
        ("GET /v1/rules/history", "read rules admin"),
        ("GET /v1/rules/diff", "read rules admin"),
        ("PUT /v1/rules?dry_run=true", "rules admin"),
        ("POST /v1/rules/rollback", "rules admin"),
        ("POST /v1/rules/undo", "rules admin"),
        ("POST /v1/rules/hand-over", "rules admin"),
        ("GET /v1/usage", "read admin"),
        ("GET /v1/audit", "read admin"),
        ("PUT /v1/tables/plans", "keys admin"),
        ("GET /v1/tables/plans/m1", "read keys admin"),
        ("PUT /v1/tables/plans/m1", "keys admin"),
        ("DELETE /v1/tables/plans/m1", "keys admin"),
        ("GET /v1/emergency", "read admin"),
        ("PUT /v1/emergency", "admin"),
        ("POST /v1/keys/inspect", "read keys admin"),
        ("POST /v1/keys/reset", "keys admin"),
        ("POST /v1/keys/limit", "keys admin"),
        ("POST /v1/keys/unlimit", "keys admin"),
    ] {
        let is_let_in = |token: &&str| call(&served, token, request, "{}").status != 403;
        let let_in: Vec<_> =
            ["check", "read", "rules", "keys", "admin"].into_iter().filter(is_let_in).collect();
        assert_eq!(let_in.join(" "), roles, "{request}");
        assert_eq!(served.http(request, &[], "{}").status, 401, "{request}");
    }
    assert_fails(
        &call(&served, "read", "PUT /v1/rules", ""),
        403,
        r#""viewer" lacks the role rules"#,
    );
    let auth = |token| served.http("GET /v1/auth", &[("X-Sluicegate-Token", token)], "").status;
    assert_eq!([auth("read"), auth("check")], [401, 200]);
}

#[test]
fn a_token_is_told_what_it_may_do() {
    let (served, _file) = with_named_tokens();
    assert_eq!(
        call(&served, "pay", "GET /v1/whoami", "").json(),
        json!({"name": "pay-ci", "roles": ["check", "read", "rules", "keys"], "sets": ["pay"]})
    );
    assert_eq!(call(&served, "wrong", "GET /v1/whoami", "").status, 401);
}

#[test]
fn resp_needs_the_role_check() {
    let (served, _file) = with_named_tokens();
    let refusal = r#"-NOPERM token "viewer" lacks the role check"#;
    converse(
        &mut served.resp(),
        &[
            ("AUTH read", "OK"),
            ("PING", "PONG"),
            ("SG.CHECK 1", refusal),
            ("SG.ASK {}", refusal),
            ("SG.SETTLE id 0", refusal),
            ("SG.DONE ticket", refusal),
            ("SG.HTTP 1 GET / h ::1 a:b", refusal),
            ("CL.THROTTLE key 1 1 1", refusal),
            ("SG.STORE x", refusal),
            ("AUTH check", "OK"),
            ("SG.CHECK 1", "[1 -1 0 0 nil nil]"),
        ],
    );
}

#[test]
fn a_token_changes_no_rule_or_key_outside_its_sets() {
    let (served, _file) = with_named_tokens();
    let key = json!({"rule": "orders", "attributes": {"user": "u1"}}).to_string();
    for (request, body) in
        [("PUT /v1/rules", ORDERS), ("POST /v1/rules/rollback", ""), ("POST /v1/keys/reset", &key)]
    {
        assert_fails(&call(&served, "pay", request, body), 403, r#"rule set "default""#);
    }
    let shop = "attributes: {plan: {table: plans, by: shop}}\nrules: [{name: shop, per: [plan], limit: 1/s}]";
    assert_eq!(call(&served, "rules", "PUT /v1/rules?set=shop", shop).status, 200);
    for request in ["PUT /v1/tables/plans", "DELETE /v1/tables/plans/s1"] {
        assert_fails(&call(&served, "pay", request, "shop,plan"), 403, r#"rule set "shop""#);
    }

    let own = "rules: [{name: pay, limit: 1/s}]";
    assert_eq!(call(&served, "pay", "PUT /v1/rules?set=pay", own).status, 200);
    assert_eq!(call(&served, "pay", "POST /v1/keys/reset", r#"{"rule": "pay"}"#).status, 200);
    assert_eq!(call(&served, "pay", "GET /v1/rules", "").body, ORDERS);
    let trail = call(&served, "read", "GET /v1/audit?limit=2", "").json();
    let made = |index: usize| ["by", "action"].map(|field| trail["entries"][index][field].clone());
    assert_eq!(
        [made(0), made(1)],
        [["pay-ci at 127.0.0.1", "reset"], ["pay-ci at 127.0.0.1", "push"]]
    );
}

#[test]
fn a_node_on_this_store_changes_only_what_its_token_may() {
    let (served, _file) = with_named_tokens();
    let node = |token: &str| {
        let mut store = StoreOptions::from(&*format!(
            "sluicegate://{token}@{}",
            served.address(FrontEnd::Resp)
        ));
        store.timeout = Duration::from_secs(10);
        let node = Limiter::builder().store(store).build().unwrap();
        wait_until("the rules", || node.live().status().rules > 0);
        node
    };
    let push = |node: &Limiter, set: &str| {
        let rules = format!("rules: [{{name: {set}-rule, limit: 1/s}}]");
        node.live().rule_set(set).unwrap().push(&rules, None, "node", None).map(drop)
    };
    let refusal = |result: Result<(), LiveError>| result.unwrap_err().to_string();
    let key = KeyRef { rule: "orders".into(), attributes: [("user".into(), "u1".into())].into() };

    let (shop, pay, root) = (node("check"), node("pay"), node("admin"));
    assert!(refusal(push(&shop, "pay")).contains("lacks the role rules"));
    assert!(refusal(push(&pay, "default")).contains(r#"is not for the rule set "default""#));
    push(&pay, "pay").unwrap();
    wait_until("the new set", || {
        call(&served, "read", "GET /v1/rules?set=pay", "").body.contains("pay-rule")
    });
    assert!(pay.live().reset(&key, "node").is_err());
    root.live().reset(&key, "node").unwrap();

    let switch = pay.live().set_emergency(Emergency::AllowAll, None, "node");
    assert!(format!("{switch:?}").contains("lacks the role admin"), "{switch:?}");
    assert_eq!(served.limiter.live().status().emergency, Emergency::Off);
    assert_eq!(call(&served, "read", "GET /v1/rules", "").body, ORDERS);
}

#[test]
fn history_names_the_token_and_not_what_a_header_claims() {
    let (served, _file) = with_named_tokens();
    let headers = [("Authorization", "Bearer rules"), ("X-Sluicegate-User", "root")];
    assert_eq!(served.http("PUT /v1/rules", &headers, "rules: []").status, 200);
    let history = call(&served, "read", "GET /v1/rules/history", "").json();
    assert_eq!(history["versions"][0]["by"], "ci at 127.0.0.1");
}

#[test]
fn tokens_rotate_without_a_restart_and_on_open_connections() {
    let file = file("old\n");
    let tokens = TokenFile::for_checks(file.path()).unwrap();
    let served = serve_with(ORDERS, |config| config.token_files = vec![tokens]);
    let statuses =
        || ["old", "new"].map(|token| call(&served, token, "POST /v1/check", "{}").status);
    let mut client = served.resp();
    assert_eq!(client.call("AUTH old"), "OK");

    fs::write(&file, "new\nold\n").unwrap();
    wait_until("both tokens", || statuses() == [200, 200]);
    assert_eq!(client.call("PING"), "PONG");

    fs::write(&file, "new\n").unwrap();
    served.server.reload();
    assert_eq!(statuses(), [401, 200]);
    converse(
        &mut client,
        &[("SG.CHECK 1", "-NOAUTH Authentication required."), ("AUTH new", "OK")],
    );
}

#[test]
fn a_broken_file_keeps_the_last_good_tokens_and_raises_an_alert() {
    let (served, file) = with_named_tokens();
    let alerts = || call(&served, "admin", "GET /v1/status", "").json()["alerts"].to_string();
    let repeated = format!("{TOKENS}  - {{ name: other, token: check, roles: [admin] }}");
    for broken in ["", "tokens: [", &repeated] {
        fs::write(&file, broken).unwrap();
        served.server.reload();
        assert_eq!(call(&served, "check", "POST /v1/check", "{}").status, 200);
        assert_eq!(call(&served, "check", "GET /v1/rules", "").status, 403);
    }
    wait_until("the alert", || {
        alerts().contains("credentials-rejected") && alerts().contains("are the same")
    });

    fs::write(&file, "tokens: []").unwrap();
    served.server.reload();
    assert_eq!(call(&served, "check", "POST /v1/check", "{}").status, 401);
    assert_eq!(served.order("u1").status, 401);
}
