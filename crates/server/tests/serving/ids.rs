//! Request ids and settling, over both protocols.

use std::time::Duration;

use serde_json::{Value, json};

use crate::{Served, assert_fails, converse, serve};

const AMOUNT: &str = "rules: [{name: amount, algorithm: fixed-window, limit: 500/day}]";

fn remaining(served: &Served) -> Value {
    served.post("/v1/check", json!({"cost": 0})).json()["remaining"].clone()
}

#[test]
fn a_retry_over_either_protocol_is_charged_once() {
    let served = serve(AMOUNT);
    let payment = json!({"id": "order-1", "cost": 300});
    let first = served.post("/v1/check", payment.clone());
    assert_eq!((first.status, first.json().get("replayed")), (200, None));
    let again = served.post("/v1/check", payment.clone());
    assert_eq!((again.status, &again.json()["replayed"]), (200, &json!(true)));
    assert_eq!(served.resp().call(&format!("SG.ASK {payment}")), again.body.trim_end());
    assert_eq!(remaining(&served), 200);

    let other = json!({"id": "order-1", "cost": 1});
    assert_fails(&served.post("/v1/check", other.clone()), 409, "another cost");
    assert!(served.resp().call(&format!("SG.ASK {other}")).starts_with("-CONFLICT "));
    assert_fails(&served.post("/v1/check", json!({"id": "x".repeat(129)})), 400, "128 bytes");

    served.clock.advance(Duration::from_mins(11));
    assert_eq!(served.post("/v1/check", payment).status, 429);
}

#[test]
fn a_cost_is_settled_once_over_either_protocol() {
    let served = serve(AMOUNT);
    for id in [json!("a"), json!(17)] {
        assert_eq!(served.post("/v1/check", json!({"id": id, "cost": 200})).status, 200);
    }
    let settle = |body| served.post("/v1/settle", body);
    for _ in 0..2 {
        assert_eq!(settle(json!({"id": "a", "cost": 0})).status, 200);
        assert_eq!(served.resp().call("SG.SETTLE 17 250"), "OK");
        assert_eq!(remaining(&served), 250);
    }
    assert_fails(&settle(json!({"id": "a", "cost": 1})), 409, "another cost");
    assert_fails(&settle(json!({"id": "b", "cost": 1})), 404, "no request has that id");
    assert_fails(&settle(json!({"id": "a"})), 400, "cost");
    assert_fails(&settle(json!({"id": "a", "cost": u64::MAX})), 400, "cost");
    assert_fails(&settle(json!({"cost": 1})), 400, "id");
    converse(
        &mut served.resp(),
        &[
            ("SG.SETTLE a 1", "-CONFLICT the request has been settled at another cost"),
            ("SG.SETTLE a -1", "-ERR cost must be a whole number from 0 to 9007199254740992"),
        ],
    );
    assert!(served.resp().call("SG.SETTLE b 1").starts_with("-NOTFOUND "));
}

#[test]
fn an_end_users_headers_carry_no_id() {
    let served = serve(AMOUNT);
    let headers =
        ["Idempotency-Key", "X-Request-Id", "X-Sluicegate-Id", "Id"].map(|name| (name, "1"));
    for request in ["GET /v1/auth", "POST /v1/check"].repeat(2) {
        assert_eq!(served.http(request, &headers, "{}").status, 200);
    }
    assert_eq!(remaining(&served), 496);
}

#[test]
fn a_decision_names_the_shadow_rules_that_would_deny() {
    let served = serve("rules: [{name: trial, limit: 1/day, mode: shadow}]");
    let would_deny = || served.post("/v1/check", json!({})).json()["would_deny"].clone();
    assert_eq!([would_deny(), would_deny()], [Value::Null, json!(["trial"])]);
}
