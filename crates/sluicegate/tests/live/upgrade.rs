//! What release 0.1 stored opens whole, and loses its secret values.
//!
//! The files in `v0_1/` were written by that release's server, on memory and on Redis: three pushes
//! and a rollback, two temporary limits, two resets and the switch. `conditions.*` have two pushes,
//! each of which blocks a card.

use std::fs;
use std::path::Path;

use sha2::{Digest, Sha256};
use sluicegate::live::KeyRef;
use sluicegate::{Emergency, Limiter};
use sluicegate_testkit::redis::{Form, Redis};
use tempfile::{TempDir, tempdir};

use super::stores::node;
use super::{await_limit, eventually, is_in_files, limit, passed, user};

const BANNED: &str = "4111111111111111";
const RESET: &str = "5555555555554444";
const DOCUMENT_KEY: &str = "sg:1:{board}document";

fn data_directory(name: &str, state: &str) -> TempDir {
    let directory = tempdir().unwrap();
    fs::write(directory.path().join(name), state).unwrap();
    fs::write(directory.path().join("audit.log"), include_str!("v0_1/audit.log")).unwrap();
    directory
}

fn data_directory_for(url: &str) -> TempDir {
    let digest: String = Sha256::digest(format!("{url} (key prefix sg)"))[..6]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    data_directory(&format!("control-{digest}.state"), include_str!("v0_1/control-redis.state"))
}

#[track_caller]
fn assert_whole(limiter: &Limiter) {
    assert_rules_and_limits(limiter);
    let status = limiter.live().status();
    assert_eq!(status.emergency, Emergency::FailClosed);
    assert!(status.emergency_until.unwrap().to_string().starts_with("2126-12-09T10:4"));
}

#[track_caller]
fn assert_old_changes_listed(limiter: &Limiter) {
    let actions = || limiter.live().audit(99).into_iter().map(|it| it.action).collect::<Vec<_>>();
    let old = "emergency reset reset set-limit set-limit push push push push";
    eventually(|| actions().join(" ") == old);
}

#[track_caller]
fn assert_rules_and_limits(limiter: &Limiter) {
    let live = limiter.live();
    eventually(|| live.is_ready() && live.status().temporary_limit_count == 2);
    assert_eq!((limit(limiter), live.status().version), (Some(2), 4));
    let notes: Vec<_> = live.history().into_iter().map(|version| version.note).collect();
    assert_eq!(notes, ["rolled back to version 2", "pushed", "pushed", "pushed"]);
    for (version, limit) in [(1, "1/h"), (2, "2/h"), (3, "4/h")] {
        assert!(live.rules_text(version).unwrap().contains(&format!("[user]\n    limit: {limit}")));
    }
    assert_eq!(live.inspect(&user("vip")).unwrap().quota, "9/h, burst 7");
    let limit_of = |card| live.inspect(&KeyRef::new("pin", [("card", card)])).unwrap().limit;
    assert_eq!([BANNED, RESET].map(limit_of), [Some(0), Some(3)]);
}

#[track_caller]
fn assert_no_secrets(directory: &Path) {
    eventually(|| !is_in_files(directory, BANNED) && !is_in_files(directory, RESET));
    let audit_log = fs::read_to_string(directory.join("audit.log")).unwrap();
    assert_eq!(audit_log.matches(r#""by":"ops at 127.0.0.1""#).count(), 9);
    assert!(audit_log.contains(r#"{"user":"vip"}"#) && audit_log.contains(":4444"));
}

#[test]
fn a_data_directory_on_the_memory_store() {
    let data = data_directory("control.state", include_str!("v0_1/control.state"));
    for _ in 0..2 {
        let limiter = Limiter::builder().data_dir(data.path()).build().unwrap();
        assert_whole(&limiter);
        assert_old_changes_listed(&limiter);
        assert_no_secrets(data.path());
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_document_in_redis() {
    let redis = Redis::start(Form::Standalone);
    let (server, text) = (&redis.servers()[0], include_str!("v0_1/document.json"));
    server.order(&["HMSET", DOCUMENT_KEY, "revision", "3598131267103934731", "text", text]);
    let first = node(&redis.url()).build().unwrap();
    assert_whole(&first);
    eventually(|| server.call(&["HGET", DOCUMENT_KEY, "text"]).contains(r#""format":2"#));
    let document = server.call(&["HGET", DOCUMENT_KEY, "text"]);
    assert!(!document.contains(BANNED) && !document.contains(RESET));
    drop(first);
    assert_whole(&node(&redis.url()).build().unwrap());
}

#[test]
#[ignore = "needs redis-server"]
fn a_data_directory_of_a_redis_that_is_down_and_comes_back_empty() {
    let redis = Redis::start(Form::Standalone);
    let data = data_directory_for(&redis.url());
    redis.servers()[0].kill();
    let limiter = node(&redis.url()).data_dir(data.path()).build().unwrap();
    assert_whole(&limiter);
    assert_no_secrets(data.path());
    redis.servers()[0].restart();
    let other = node(&redis.url()).build().unwrap();
    await_limit(&other, 2);
    assert_rules_and_limits(&other);
    assert_old_changes_listed(&other);
    // Nobody can say that the switch was not turned off while this node was stopped.
    assert_eq!([limiter.emergency().0, other.emergency().0], [Emergency::Off; 2]);
}

#[test]
#[ignore = "needs redis-server"]
fn secret_values_in_conditions_leave_every_version_and_still_fit() {
    let redis = Redis::start(Form::Standalone);
    let (server, text) = (&redis.servers()[0], include_str!("v0_1/conditions.json"));
    server.order(&["HMSET", DOCUMENT_KEY, "revision", "1", "text", text]);
    let on_memory = data_directory("control.state", include_str!("v0_1/conditions.state"));
    for builder in [node(&redis.url()), Limiter::builder().data_dir(on_memory.path())] {
        let limiter = builder.fleet_secret(b"new").build().unwrap();
        await_limit(&limiter, 2);
        assert_eq!((passed(&limiter, BANNED), passed(&limiter, RESET)), (0, 2));
        limiter.live().rollback(None, None, "a").unwrap();
        assert_eq!((passed(&limiter, BANNED), passed(&limiter, RESET)), (2, 0));
    }
    let document = server.call(&["HGET", DOCUMENT_KEY, "text"]);
    assert!(!document.contains(BANNED) && !document.contains(RESET), "{document}");
    assert!(!is_in_files(on_memory.path(), BANNED) && !is_in_files(on_memory.path(), RESET));
}
