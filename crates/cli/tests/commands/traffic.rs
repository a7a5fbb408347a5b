//! `replay` and `analyze`. What they compute is tested in `sluicegate-traffic`.

use std::fs::{self, File};

use serde_json::Value;
use tempfile::TempDir;

use crate::{ORDERS, Ran, command, run};

fn directory() -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    let log = "at,user,items\n2000,ann,1\n0,ann,2\nsoon,bob,1\n3000,bob,1\n";
    fs::write(directory.path().join("orders.csv"), log).unwrap();
    fs::write(directory.path().join("rules.yaml"), ORDERS).unwrap();
    directory
}

#[test]
fn replay_prints_a_table_a_report_or_decisions_and_names_skipped_lines_apart() {
    let directory = directory();
    let replay = |flags: &str| {
        run(directory.path(), &format!("replay --rules rules.yaml --time-field at {flags}"))
    };
    replay("orders.csv").fails("orders.csv:2: the time `2000` is a number whose unit is unclear");
    replay("absent.log").fails("absent.log");
    replay("--time-unit ms orders.csv").says(0, "3 allowed, 0 denied");

    let ran = replay("--time-unit ms --cost-field items --json orders.csv");
    let report: Value = serde_json::from_str(&ran.out).unwrap();
    assert_eq!(["allowed", "denied", "skipped"].map(|field| &report[field]), [2, 1, 1]);
    assert!(ran.err.starts_with("skipped 1 line (orders.csv:4)"), "{ran:?}");

    let ran = replay("--time-unit ms --decisions orders.csv");
    let line = |text| serde_json::from_str::<Value>(text).unwrap()["line"].clone();
    assert_eq!(ran.out.lines().map(line).collect::<Vec<_>>(), [3, 2, 5]);
}

#[test]
fn rules_suggested_from_standard_input_replay_against_the_old_ones() {
    let directory = directory();
    let (path, reading) = (directory.path(), "--time-field at --time-unit ms");
    let mut analyze = command(path, &format!("analyze {reading} --suggest --html report.html -"));
    let ran = Ran::of(analyze.stdin(File::open(path.join("orders.csv")).unwrap()));
    fs::write(path.join("new.yaml"), &ran.says(0, "per: [user]").out).unwrap();
    assert!(fs::read_to_string(path.join("report.html")).unwrap().contains(">ann</td>"));

    let flags = "--cost-field items --rules new.yaml --against rules.yaml orders.csv";
    run(path, &format!("replay {reading} {flags}")).says(0, "Newly admitted: 1 request of 1 key");
}

#[test]
fn a_page_overwrites_only_an_earlier_report() {
    let directory = directory();
    fs::write(directory.path().join("index.html"), "<!DOCTYPE html><title>Shop</title>").unwrap();
    let analyze = |page: &str| {
        let reading = "--time-field at --time-unit ms orders.csv";
        run(directory.path(), &format!("analyze --html {page} {reading}"))
    };
    analyze("orders.csv").fails("would overwrite");
    analyze("index.html").fails("would overwrite");
    analyze("report.html").says(0, "3 requests");
    analyze("report.html").says(0, "3 requests");
}

#[test]
fn a_logs_format_is_said_or_given_and_its_fields_and_encoding_are_named() {
    let directory = directory();
    let path = directory.path();
    let line = "192.0.2.1 - ann [29/Jan/2025:00:00:01 +0000] \"GET /pay HTTP/1.1\" 200 5\n";
    fs::write(path.join("access.log"), line).unwrap();
    assert_eq!(run(path, "analyze access.log").says(0, "/pay").err, "log format: common\n");

    fs::write(path.join("own.log"), b"1738108801|Ren\xe9\n").unwrap();
    run(path, "analyze own.log").fails("--encoding");
    run(path, "analyze own.log --encoding latin1").fails("--log-format");
    run(path, "analyze own.log --encoding latin1 --log-format $msec|$name --field user=name")
        .says(0, "René");
}

#[test]
fn new_denials_fail_a_replay_only_if_that_is_asked_for() {
    let directory = directory();
    fs::write(directory.path().join("strict.yaml"), ORDERS.replace("2/day", "1/day")).unwrap();
    let replay = |flags: &str| {
        run(directory.path(), &format!("replay --time-field at --time-unit ms orders.csv {flags}"))
    };
    let (stricter, looser) =
        ("--rules strict.yaml --against rules.yaml", "--rules rules.yaml --against strict.yaml");
    replay(stricter).says(0, "Newly denied: 1 request");
    replay(&format!("{stricter} --fail-on-new-denials")).says(1, "Newly denied: 1 request");
    replay(&format!("{looser} --fail-on-new-denials")).says(0, "Newly denied: 0 requests");
    replay("--rules rules.yaml --fail-on-new-denials").fails("--against");
}

#[test]
fn a_test_of_rules_exits_by_whether_each_decision_is_the_one_expected() {
    let directory = directory();
    let test = |request: &str| {
        let cases = format!("cases: [{{name: orders, requests: [{request}]}}]");
        fs::write(directory.path().join("cases.yaml"), cases).unwrap();
        run(directory.path(), "rules test --rules rules.yaml cases.yaml")
    };
    test("{repeat: 2, expect: allowed}").says(0, "1 of 1 case passed");
    test("{repeat: 3, expect: allowed}").says(1, "request 1 (3 of 3)");
    test("{expect: maybe}").fails("cases.yaml: case `orders`, request 1");
}

#[test]
fn tables_are_filled_from_files() {
    let directory = directory();
    let write = |name: &str, text: &str| fs::write(directory.path().join(name), text).unwrap();
    write(
        "rules.yaml",
        "attributes: {plan: {table: plans, by: user, default: free}}
rules: [{name: free, match: {plan: free}, limit: 0/s}]",
    );
    write("plans.csv", "user,plan\nann,gold\n");
    write("bad.csv", "user,plan\nann,gold\nann,free\n");
    write(
        "cases.yaml",
        "cases: [{name: a, requests: [{attributes: {user: ann}, expect: allowed}]}]",
    );
    let replay = |flags: &str| {
        let arguments = "replay --rules rules.yaml --time-field at --time-unit ms orders.csv";
        run(directory.path(), &format!("{arguments} {flags}"))
    };
    let ran = replay("--table plans=plans.csv");
    assert!(!ran.says(0, "2 allowed, 1 denied").err.contains("warning"), "{ran:?}");
    assert!(replay("--json").says(0, r#""denied":3"#).err.contains("`plans` is empty"));
    replay("--table plan=plans.csv").fails("`plan` is read by no rule");
    replay("--table plans=bad.csv").fails("line 3");
    run(directory.path(), "rules test --rules rules.yaml --table plans=plans.csv cases.yaml")
        .says(0, "1 of 1 case passed");
}
