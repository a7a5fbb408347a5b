use std::fs;

use sluicegate_testkit::{http, wait_until};

use crate::{ORDERS, ask, launch, resp};

#[test]
fn pushed_rules_and_their_history_survive_a_restart() {
    let mut server = launch().start();
    let file = server.directory().join("new.yaml");
    fs::write(&file, ORDERS).unwrap();
    ask(&server, "rules push new.yaml --dry-run").says(0, "+rules: [").says(0, "not pushed");
    ask(&server, "rules push new.yaml").says(0, "version 1 is in force");
    ask(&server, "check user=u1").says(0, "1 of 2 left");
    fs::write(&file, ORDERS.replace("2/day", "5/day")).unwrap();
    ask(&server, "rules push new.yaml").says(0, &format!("-{ORDERS}"));
    fs::write(&file, "rules: 1").unwrap();
    ask(&server, "rules push new.yaml").fails("new.yaml: line 1");

    server.stop();
    server.restart();
    ask(&server, "check user=u1 --cost 0").says(0, "4 of 5 left");
    ask(&server, "rules history").says(0, "\n2  ").says(0, "ops at 127.0.0.1");
    ask(&server, "rules rollback").says(0, &format!("+{ORDERS}")).says(0, "version 3");
    ask(&server, "check user=u1 --cost 0").says(0, "1 of 2 left");
}

#[test]
fn a_push_does_not_overwrite_what_its_author_has_not_seen() {
    let server = launch().start();
    let write = |name, text: &str| fs::write(server.directory().join(name), text).unwrap();
    write("theirs.yaml", ORDERS);
    write("mine.yaml", &ask(&server, "rules pull").says(0, "rules: []").out);
    ask(&server, "rules push theirs.yaml").says(0, "version 1");
    ask(&server, "rules push mine.yaml").fails("version 1, not 0").fails("--seen 1");
    ask(&server, "check").says(0, "by orders");
    ask(&server, "rules push mine.yaml --seen 1").says(0, "version 2");
    assert_eq!(ask(&server, "rules pull 2").out, "rules: []\n");
}

#[test]
fn rules_from_a_file_follow_it_and_refuse_a_push() {
    let server = launch().rules(ORDERS).start();
    fs::write(server.directory().join("new.yaml"), "rules: []").unwrap();
    ask(&server, "rules push new.yaml").fails("rules.yaml; edit them there");
    fs::write(server.rules_file(), ORDERS.replace("2/day", "0/day")).unwrap();
    wait_until("the edit", || ask(&server, "check --cost 0").code == 1);
}

#[test]
fn the_emergency_switch_survives_a_kill() {
    let mut server = launch().rules(ORDERS).start();
    ask(&server, "emergency deny-all --for 1h").says(0, "is deny-all until 20");
    server.restart();
    ask(&server, "emergency").says(0, "is deny-all");
    ask(&server, "check").says(1, "denied (emergency)");
    ask(&server, "emergency off").says(0, "is off\n");
    ask(&server, "check").says(0, "allowed");
}

#[test]
fn one_key_is_shown_limited_and_reset() {
    let server = launch().rules(ORDERS).start();
    ask(&server, "check user=u1 --cost 2").says(0, "allowed");
    ask(&server, "key show orders user=u1").says(0, "0 of 2 left");
    ask(&server, "key limit orders user=u1 --limit 9/day --for 2h")
        .says(0, "7 of 9 left")
        .says(0, ", until 20");
    ask(&server, "key unlimit orders user=u1").says(0, "0 of 2 left");
    ask(&server, "key reset orders user=u1").says(0, "2 of 2 left");
    ask(&server, "key reset orders").fails("counts per \"user\"");
}

#[test]
fn a_locked_key_says_so() {
    let server =
        launch().rules("rules: [{name: pin, per: [user], limit: 1/day, lock_for: 15min}]").start();
    let show = || ask(&server, "key show pin user=u1");
    ask(&server, "check user=u1").says(0, "allowed");
    assert!(!show().says(0, "0 of 1 left").out.contains("locked"));
    ask(&server, "check user=u1").says(1, "denied");
    show().says(0, "\nlocked until `key reset`, or else denied for ");
    assert!(!ask(&server, "key reset pin user=u1").says(0, "1 of 1 left").out.contains("locked"));
}

#[test]
fn a_shed_requests_retry_time_is_called_an_estimate() {
    let rules = "rules: [{name: total, limit: 1/s, fair: {per: [user]}}]";
    let server = launch().rules(rules).start();
    let mut client = resp(&server);
    wait_until("the overload", || {
        (0..50).for_each(|_| _ = client.call("SG.CHECK 1 user u1"));
        ask(&server, "check user=u1 --dry-run").out.matches("(an estimate)").count() == 2
    });
    let status = http(server.address("http"), "GET /v1/status", &[], "").json();
    assert_eq!(status["shedding"][0]["retry_is_estimate"], true);
}
