//! Servers on one Redis whose rules differ.

use std::fs;
use std::time::{Duration, Instant};

use sluicegate::live::RuleSource;
use sluicegate::{Builder, Limiter, Rules};
use sluicegate_testkit::redis::{Form, Redis};
use tempfile::{NamedTempFile, tempdir};

use super::stores::node;
use super::{await_limit, eventually, hourly, limit};

fn sharing(redis: &Redis, limit: u64) -> Builder {
    node(&redis.url()).rules(Rules::parse(&hourly(limit)).unwrap()).share_rules()
}

fn server(redis: &Redis, limit: u64) -> Limiter {
    sharing(redis, limit).build().unwrap()
}

/// Asserts that a node keeps its limit for longer than other rules need to take over.
#[track_caller]
fn keeps(node: &Limiter, expected: u64) {
    let start = Instant::now();
    while start.elapsed() < Duration::from_secs(6) {
        assert_eq!(limit(node), Some(expected));
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// The sources of the servers that differ from the fleet.
fn dissenters(node: &Limiter) -> Vec<String> {
    let mismatches = node.live().status().mismatches.into_iter();
    mismatches.flat_map(|mismatch| mismatch.nodes).map(|node| node.source).collect()
}

#[test]
#[ignore = "needs redis-server"]
fn pushed_rules_give_way_only_to_a_hand_over() {
    let redis = Redis::start(Form::Standalone);
    let follower = node(&redis.url()).share_rules().build().unwrap();
    follower.live().push(&hourly(1), None, "a").unwrap();
    let extra = NamedTempFile::new().unwrap();
    fs::write(&extra, "rules: [{name: extra, limit: 0/s}]").unwrap();
    let _with_a_set = node(&redis.url())
        .rule_set_from("extra", RuleSource::file(&extra))
        .share_rules()
        .build()
        .unwrap();
    let visitors = [server(&redis, 9), server(&redis, 9)];
    keeps(&follower, 1);
    assert_eq!((follower.rules().list().len(), limit(&visitors[0])), (1, Some(9)));
    eventually(|| {
        dissenters(&follower)
            == ["the application's code", "the application's code", extra.path().to_str().unwrap()]
    });
    let alert = follower.live().status().mismatches[0].to_string();
    assert!(alert.contains(&format!("/{} has", std::process::id())), "{alert}");
    follower.live().push(&hourly(2), Some(1), "a").unwrap();

    assert!(follower.live().rule_set("default").unwrap().hand_over("a").is_err());
    visitors[0].live().rule_set("default").unwrap().hand_over("a").unwrap();
    await_limit(&follower, 9);
    assert_eq!(follower.live().rules_text(2), Ok(hourly(2)));
}

#[test]
#[ignore = "needs redis-server"]
fn a_canary_changes_nobody_and_a_rolling_deploy_hands_over_by_itself() {
    let redis = Redis::start(Form::Standalone);
    let (old, follower) = (server(&redis, 1), node(&redis.url()).build().unwrap());
    await_limit(&follower, 1);
    let canary = server(&redis, 2);
    keeps(&follower, 1);
    drop(old);
    await_limit(&follower, 2);
    eventually(|| dissenters(&follower).is_empty());
    assert_eq!(canary.live().history().len(), 2);
}

#[test]
#[ignore = "needs redis-server"]
fn a_gray_release_spreads_only_once_most_servers_have_it() {
    let redis = Redis::start(Form::Standalone);
    let (servers, follower) =
        ([1, 1, 1].map(|limit| server(&redis, limit)), node(&redis.url()).build().unwrap());
    await_limit(&follower, 1);
    servers[0].set_rules(Rules::parse(&hourly(5)).unwrap());
    keeps(&follower, 1);
    servers[1].set_rules(Rules::parse(&hourly(5)).unwrap());
    await_limit(&follower, 5);
}

#[test]
#[ignore = "needs redis-server"]
fn a_hand_over_holds_against_the_majority_until_its_server_leaves() {
    let redis = Redis::start(Form::Standalone);
    let ([_a, _b, canary], follower) =
        ([1, 1, 2].map(|limit| server(&redis, limit)), node(&redis.url()).build().unwrap());
    canary.live().rule_set("default").unwrap().hand_over("ops").unwrap();
    await_limit(&follower, 2);
    keeps(&follower, 2);
    drop(canary);
    await_limit(&follower, 1);
}

#[test]
#[ignore = "needs redis-server"]
fn a_visitor_keeps_nothing_from_the_absence_of_the_server_in_force() {
    let (redis, data) = (Redis::start(Form::Cluster), tempdir().unwrap());
    let start = || sharing(&redis, 1).data_dir(data.path()).build().unwrap();
    let (resident, follower) = (start(), node(&redis.url()).build().unwrap());
    await_limit(&follower, 1);
    let _visitor = server(&redis, 9);
    eventually(|| !dissenters(&follower).is_empty());
    let left_at = Instant::now();
    drop(resident);
    await_limit(&follower, 9);
    assert!(left_at.elapsed() > Duration::from_secs(4), "a restart takes less");
    let _resident = start();
    await_limit(&follower, 1);
}
