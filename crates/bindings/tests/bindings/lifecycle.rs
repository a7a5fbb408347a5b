//! Opening, watching and closing a limiter.

use std::sync::mpsc;

use sluicegate_bindings::{ErrorKind, Level, Limiter, Request, forward_logs, wait};
use sluicegate_testkit::PATIENCE;

use crate::{limiter, options};

#[test]
fn a_bad_option_is_named_with_its_cause() {
    for (name, value, expected) in [
        ("storeTimeout", "50", r#"storeTimeout: "50" is not a duration"#),
        ("store-timeout", "-1s", "is not a duration"),
        ("max_keys", "-1", r#"max_keys: "-1" is not a count"#),
        ("leases", "maybe", "is not true or false"),
        ("trusted_proxies", "10.0.0.0/88", "not an address or a range"),
        ("stor", "memory", r#"no option is named "stor"; there are rules, "#),
        ("rules", "no-such-rules.yaml", "no-such-rules.yaml"),
        ("rules_text", "rules: [{name: a, limt: 1/s}]", "limt"),
        ("store", "memory", "needs rules"),
    ] {
        let error = options(&[(name, value)]).and_then(Limiter::open).err().expect(name);
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains(expected), "{error}");
    }
    let spellings = [("store_timeout", "PT0.05S"), ("store_timeout", "10min"), ("leases", "False")];
    assert!(options(&spellings).is_ok());
}

#[test]
fn a_closed_limiter_refuses_calls_but_can_be_closed_again() {
    let limiter = limiter("rules: [{name: all, limit: 1/h}]");
    let check = || wait(limiter.check(&Request::new(&[]))).map(|it| it.decision.is_allowed());
    assert_eq!([check(), check(), check()], [Ok(true), Ok(false), Ok(false)]);
    let status = limiter.status().unwrap();
    assert_eq!((status.allowed, status.denied, status.rules[0].denied), (1, 2, 2));
    assert_eq!([limiter.close(), limiter.close()], [Ok(()), Ok(())]);
    assert_eq!(check().unwrap_err().kind(), ErrorKind::Closed);
}

#[test]
fn a_collected_ticket_frees_its_slot() {
    let limiter = limiter("rules: [{name: db, algorithm: concurrency, limit: 1}]");
    let check = || wait(limiter.check(&Request::new(&[]))).unwrap();
    let held = check();
    assert!(!check().decision.is_allowed());
    drop(held);
    assert!(check().decision.is_allowed());
}

#[test]
fn a_broken_edit_reaches_the_logger() {
    let (lines, logged) = mpsc::channel();
    forward_logs(move |level, line| _ = lines.send((level, line.to_owned())));
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("rules.yaml");
    std::fs::write(&file, "rules: []").unwrap();
    let _limiter = options(&[("rules", file.to_str().unwrap())]).and_then(Limiter::open).unwrap();
    std::fs::write(&file, "rules: [{name: a, misspelt: 1}]").unwrap();
    let mut lines = std::iter::repeat_with(|| logged.recv_timeout(PATIENCE).unwrap());
    let (level, _) = lines.find(|(_, line)| line.contains("misspelt")).unwrap();
    assert_ne!(level, Level::Info);
}
