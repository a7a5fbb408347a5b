use sluicegate_testkit::free_port;

use crate::{ORDERS, ask, launch, run};

#[test]
fn the_exit_code_is_the_decision() {
    let server = launch().rules(ORDERS).start();
    ask(&server, "check user=u1").says(0, "allowed by orders: 1 of 2 left\n");
    ask(&server, "check user=u1 --json").says(0, "\"remaining\":0");
    ask(&server, "check user=u1")
        .says(1, "denied (limit) by orders: 0 of 2 left, retry in 11h 59m");
    ask(&server, "check user=u2 --cost 3")
        .says(1, "(too-large) by orders: 2 of 2 left, and waiting will not help");
    ask(&server, "check user").fails("name=value");
    ask(&server, "check user=u1 user=u2").fails("given twice");
    ask(&server, "check --cost 9007199254740993").fails("cost must be a whole number");
    run(server.directory(), &format!("check --server 127.0.0.1:{}", free_port()))
        .fails("no answer from 127.0.0.1");
}

#[test]
fn an_explanation_shows_every_matching_rule_and_no_control_character() {
    let rules = "rules:
      - {name: user, per: [user], limit: 2/day}
      - {name: trial, limit: 0/s, mode: shadow}
      - {name: refunds, match: {api: refund}, limit: 1/s}";
    let server = launch().rules(rules).start();
    ask(&server, "check user=u1 --dry-run")
        .says(0, "user: fits\n  key    u1\n  quota  2/day, burst 2\n  state  2 of 2 left");
    let explained = ask(&server, "check user=u1 --explain");
    explained
        .says(0, "state  1 of 2 left")
        .says(0, "trial: would deny (blocked), but is in shadow");
    assert!(!explained.out.contains("refunds"));
    assert!(!ask(&server, "check user=\x1b[2J --explain").says(0, "[2J").out.contains('\x1b'));
}

#[test]
fn an_id_is_remembered_for_its_lifetime() {
    let [lasting, brief] =
        ["1h", "1ms"].map(|it| launch().rules(ORDERS).args(["--id-lifetime", it]).start());
    for server in [&lasting, &brief] {
        ask(server, "check user=u1 --id a").says(0, "1 of 2 left");
    }
    ask(&lasting, "check user=u1 --id a").says(0, "replayed");
    ask(&lasting, "check user=u2 --id a").fails("other attributes");
    ask(&brief, "check user=u1 --id a").says(0, "0 of 2 left");
}
