use std::fs;
use std::path::Path;
use std::time::Duration;

use tempfile::tempdir;

use super::{await_error, await_limit, hourly, limit, passed, user};

use sluicegate::internal::Internal;
use sluicegate::live::{KeyRef, LiveError};
use sluicegate::{Emergency, Error, Limiter, ManualClock, Reason, Rules};

const MINUTE: Duration = Duration::from_secs(60);

fn start(directory: &Path, clock: &ManualClock) -> Limiter {
    Limiter::builder().data_dir(directory).clock(clock.clone()).build().unwrap()
}

#[test]
fn a_push_is_checked_shown_and_never_overwrites_an_unseen_version() {
    let limiter = Limiter::builder().build().unwrap();
    let live = limiter.live();
    assert!(live.status().ready);
    assert_eq!(live.push(&hourly(5), Some(0), "a").unwrap().version, 1);

    let preview = live.preview(&hourly(9)).unwrap();
    assert!(preview.diff.ends_with("-    limit: 5/h\n+    limit: 9/h\n"), "{}", preview.diff);
    assert_eq!(live.push(&hourly(7), Some(1), "b").unwrap().version, 2);
    assert_eq!(
        live.push(&hourly(9), Some(preview.version), "a"),
        Err(LiveError::Conflict { seen: 1, latest: 2 })
    );
    assert!(matches!(live.push("", None, "a"), Err(LiveError::Invalid(_))));
    let again = live.push(&hourly(7), None, "a").unwrap();
    assert_eq!((again.version, again.diff.as_str()), (2, ""));
    assert_eq!((limit(&limiter), live.status().version), (Some(7), 2));
}

#[test]
fn changing_rules_hands_no_usage_back() {
    let limiter = Limiter::builder().clock(ManualClock::default()).build().unwrap();
    let push = |text: String| limiter.live().push(&text, None, "a").unwrap();
    push(hourly(5));
    assert_eq!(passed(&limiter, "u"), 5);
    for number in 0..10 {
        push(format!("# {number}\n{}", hourly(5)));
        assert_eq!(passed(&limiter, "u"), 0);
    }
    push(hourly(10));
    assert_eq!(passed(&limiter, "u"), 5);
    push(hourly(2));
    assert_eq!(limiter.live().inspect(&user("u")).unwrap().remaining, Some(0));
}

#[test]
fn history_and_rollback_work_across_restarts() {
    let (directory, clock) = (tempdir().unwrap(), ManualClock::default());
    for limit in [1, 2, 3] {
        start(directory.path(), &clock).live().push(&hourly(limit), None, "ops").unwrap();
    }
    let limiter = start(directory.path(), &clock);
    let live = limiter.live();
    assert_eq!(limit(&limiter), Some(3));
    assert_eq!(live.rollback(None, Some(3), "ops").unwrap().version, 4);
    assert_eq!(limit(&limiter), Some(2));
    live.rollback(Some(1), None, "ops").unwrap();
    assert_eq!(limiter.rules().text(), hourly(1));
    assert_eq!(live.history()[0].note, "rolled back to version 1");
    assert_eq!(live.history().len(), 5);
    assert_eq!(live.rules_text(3), Ok(hourly(3)));
    assert!(matches!(live.rollback(Some(9), None, "ops"), Err(LiveError::NotFound(_))));
}

#[test]
fn rules_in_code_refuse_a_push_and_are_published_for_clients() {
    let limiter = Limiter::new(Rules::parse(&hourly(1)).unwrap());
    limiter.set_rules(Rules::parse(&hourly(2)).unwrap());
    assert!(matches!(limiter.live().push(&hourly(3), None, "a"), Err(LiveError::ReadOnly { .. })));
    assert_eq!(limiter.live().rules_text(2), Ok(hourly(2)));
}

#[test]
fn the_switch_survives_a_restart_and_ends_on_time() {
    let (directory, clock) = (tempdir().unwrap(), ManualClock::default());
    start(directory.path(), &clock)
        .live()
        .set_emergency(Emergency::DenyAll, Some(MINUTE), "ops")
        .unwrap();
    let limiter = start(directory.path(), &clock);
    assert_eq!(limiter.check(&[("user", "u")]).reason(), Some(Reason::Emergency));
    assert_eq!(limiter.live().status().emergency, Emergency::DenyAll);
    clock.advance(MINUTE);
    assert_eq!(passed(&limiter, "u"), 20);
    assert_eq!(limiter.live().status().emergency, Emergency::Off);
    assert!(limiter.live().set_emergency(Emergency::DenyAll, Some(Duration::MAX), "ops").is_err());
}

#[test]
fn one_key_can_be_looked_at_and_reset() {
    let limiter = Limiter::builder().clock(ManualClock::default()).build().unwrap();
    let live = limiter.live();
    live.push(&hourly(4), None, "a").unwrap();
    assert_eq!((passed(&limiter, "u"), passed(&limiter, "v")), (4, 4));
    live.set_emergency(Emergency::AllowAll, None, "a").unwrap();
    let state = live.inspect(&user("u")).unwrap();
    assert_eq!(
        (state.remaining, state.retry_after_ms, state.reset_ms),
        (Some(0), Some(900_000), 3_600_000)
    );
    assert_eq!((state.reason, state.used, &*state.set), (Some(Reason::Limit), Some(4), "default"));
    live.reset(&user("u"), "a").unwrap();
    live.set_emergency(Emergency::Off, None, "a").unwrap();
    assert_eq!(live.inspect(&user("u")).unwrap().remaining, Some(4));
    assert_eq!((passed(&limiter, "u"), passed(&limiter, "v")), (4, 0));

    assert!(matches!(
        live.reset(&KeyRef::new("r", [("usr", "u")]), "a"),
        Err(LiveError::BadRequest(_))
    ));
    assert!(matches!(
        live.inspect(&KeyRef::new("x", [("user", "u")])),
        Err(LiveError::NotFound(_))
    ));
}

#[test]
fn a_key_is_reset_even_while_its_rule_is_blocked() {
    let limiter = Limiter::builder().clock(ManualClock::default()).build().unwrap();
    limiter.live().push(&hourly(4), None, "a").unwrap();
    assert_eq!(passed(&limiter, "u"), 4);
    limiter.live().push(&hourly(0), None, "a").unwrap();
    limiter.live().reset(&user("u"), "a").unwrap();
    limiter.live().rollback(None, None, "a").unwrap();
    assert_eq!(passed(&limiter, "u"), 4);
}

#[test]
fn a_temporary_limit_outlives_pushes_and_restarts_but_not_its_end() {
    let (directory, clock) = (tempdir().unwrap(), ManualClock::default());
    let limiter = start(directory.path(), &clock);
    limiter.live().push(&hourly(2), None, "a").unwrap();
    assert_eq!(passed(&limiter, "u"), 2);
    limiter.live().set_limit(&user("u"), "9/h", None, MINUTE, "a").unwrap();
    limiter.live().set_limit(&user("u"), "7/h", None, MINUTE, "a").unwrap();
    limiter.live().set_limit(&user("w"), "0/s", None, MINUTE, "a").unwrap();
    limiter.live().clear_limit(&user("w"), "a").unwrap();
    assert!(matches!(limiter.live().clear_limit(&user("w"), "a"), Err(LiveError::NotFound(_))));
    assert!(matches!(
        limiter.live().set_limit(&user("w"), "7", None, MINUTE, "a"),
        Err(LiveError::BadRequest(_))
    ));
    limiter.live().push(&hourly(3), None, "a").unwrap();
    drop(limiter);

    let limiter = start(directory.path(), &clock);
    assert_eq!((passed(&limiter, "u"), passed(&limiter, "w")), (5, 3));
    assert_eq!(limiter.live().status().temporary_limits.len(), 1);
    assert!(limiter.live().inspect(&user("u")).unwrap().temporary_until.is_some());
    clock.advance(MINUTE);
    let state = limiter.live().inspect(&user("u")).unwrap();
    assert_eq!((state.limit, state.temporary_until), (Some(3), None));
}

#[test]
fn each_change_is_one_line_of_the_audit_log() {
    let directory = tempdir().unwrap();
    let limiter = start(directory.path(), &ManualClock::default());
    limiter.live().push(&hourly(2), None, "a\nb").unwrap();
    limiter.live().set_emergency(Emergency::FailOpen, None, "c").unwrap();
    limiter.live().reset(&user("u"), "d").unwrap();
    let log = fs::read_to_string(directory.path().join("audit.log")).unwrap();
    let entries = log.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let entries: Vec<_> =
        entries.map(|entry| format!("{} {}", entry["by"], entry["action"])).collect();
    assert_eq!(entries, [r#""a\nb" "push""#, r#""c" "emergency""#, r#""d" "reset""#]);
    drop(limiter);
    let trail = start(directory.path(), &ManualClock::default()).live().audit(2);
    assert_eq!(
        trail.iter().map(|entry| &*entry.action).collect::<Vec<_>>(),
        ["reset", "emergency"]
    );
    assert_eq!(fs::read_to_string(directory.path().join("audit.log")).unwrap(), log);
}

#[test]
fn a_disk_that_cannot_be_written_stops_no_change_and_is_tried_again() {
    let directory = tempdir().unwrap();
    let limiter = start(directory.path(), &ManualClock::default());
    let path = directory.path().join("control.state");
    fs::remove_file(&path).unwrap();
    fs::create_dir(&path).unwrap();
    let change = limiter.live().push(&hourly(2), None, "a").unwrap();
    assert!(change.warnings[0].starts_with("not saved"), "{change:?}");
    assert_eq!(limit(&limiter), Some(2));
    fs::remove_dir(&path).unwrap();
    super::eventually(|| limiter.live().status().disk_error.is_none() && path.is_file());
}

#[test]
fn a_damaged_control_file_stops_start_up_and_is_left_alone() {
    let directory = tempdir().unwrap();
    start(directory.path(), &ManualClock::default()).live().push(&hourly(2), None, "a").unwrap();
    let path = directory.path().join("control.state");
    let damaged = fs::read_to_string(&path).unwrap().replace("2/h", "9/h");
    fs::write(&path, &damaged).unwrap();
    assert!(matches!(
        Limiter::builder().data_dir(directory.path()).build(),
        Err(Error::Damaged { .. })
    ));
    assert_eq!(fs::read_to_string(&path).unwrap(), damaged);
}

#[test]
fn a_document_from_a_later_version_is_neither_followed_nor_overwritten() {
    let limiter = Limiter::builder().build().unwrap();
    limiter.live().push(&hourly(2), None, "a").unwrap();
    let known = limiter.board().document();
    assert!(
        limiter
            .host()
            .swap_document(known.revision, r#"{"format":3,"control":{}}"#.to_owned())
            .unwrap()
    );
    await_error(&limiter, "has format 3");
    assert!(matches!(limiter.live().push(&hourly(3), None, "a"), Err(LiveError::Store(_))));
    let unreadable = limiter.board().document().revision;
    assert!(limiter.host().swap_document(unreadable, known.text.to_string()).unwrap());
    await_limit(&limiter, 2);
}

#[test]
fn a_reset_reaches_each_bucket_of_the_key() {
    let overrides = "    overrides: [{when: {path: /export}, limit: 2/day}]\n";
    let rules = Rules::parse(&(hourly(4) + overrides)).unwrap();
    let limiter = Limiter::builder().rules(rules).clock(ManualClock::default()).build().unwrap();
    let export = [("user", "u"), ("path", "/export")];
    let exports = || (0..9).filter(|_| limiter.check(&export).is_allowed()).count();
    assert_eq!((passed(&limiter, "u"), exports()), (4, 2));
    limiter.live().reset(&user("u"), "a").unwrap();
    assert_eq!((passed(&limiter, "u"), exports()), (4, 2));
}

#[test]
fn a_log_that_ends_in_half_a_change_opens_and_a_damaged_one_stops_start_up() {
    let (directory, clock) = (tempdir().unwrap(), ManualClock::default());
    let set =
        |key| start(directory.path(), &clock).live().table("t").unwrap().set(key, "gold", "a");
    ["a", "b"].into_iter().for_each(|key| _ = set(key).unwrap());
    let files = fs::read_dir(directory.path()).unwrap().map(|file| file.unwrap().path());
    let is_table = |path: &_| String::from_utf8_lossy(&fs::read(path).unwrap()).contains("table:t");
    let path = files.into_iter().find(is_table).unwrap();
    let whole = fs::read(&path).unwrap();

    fs::write(&path, &whole[..whole.len() - 3]).unwrap();
    set("c").unwrap();
    let table = start(directory.path(), &clock).live().table("t").unwrap();
    assert_eq!(["a", "b", "c"].map(|key| table.get(key).is_ok()), [true, false, true]);

    let mut damaged = whole;
    damaged[60] ^= 1;
    fs::write(&path, &damaged).unwrap();
    let started = Limiter::builder().data_dir(directory.path()).build();
    assert!(matches!(started, Err(Error::Damaged { .. })));
    assert_eq!(fs::read(&path).unwrap(), damaged);
}

#[test]
fn a_table_whose_rows_ignore_case_would_lose_is_named_until_it_is_loaded_again() {
    let limiter = Limiter::builder().build().unwrap();
    let (live, file) = (limiter.live(), b"user,plan\nAnn,gold\n");
    let plans = live.table("plans").unwrap();
    plans.load(file, "a").unwrap();
    let rules = "attributes: {user: {ignore_case: true}, plan: {table: plans, by: user}}\n\
        rules: [{name: r, per: [user], limit: 1/h, overrides: [{when: {plan: gold}, limit: 3/h}]}]";
    live.push(rules, None, "a").unwrap();
    super::await_error(&limiter, "was loaded without `ignore_case`");
    plans.load(file, "a").unwrap();
    super::await_limit(&limiter, 1);
    assert_eq!(passed(&limiter, "ANN"), 3);
    assert!(plans.set("bob", "Gold", "a").unwrap_err().to_string().contains("only in case"));
}
