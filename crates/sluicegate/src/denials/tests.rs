use sluicegate_core::membership::NodeId;

use super::entries::KEY_ENTRIES_MAX;
use super::recorder::{LABELLED_MAX, NOTES_MAX};
use super::*;
use crate::{Emergency, Limiter, ManualClock, Micros, Request, Timestamp};

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const CARD: &str = "4111111111111111";
const START: Timestamp = Timestamp(1_900_000_000_000_000);

/// A limiter without a background thread, so that only the test ticks.
fn limiter(list: &str) -> (Limiter, ManualClock) {
    let (rules, clock) =
        (Rules::parse(&format!("rules: [{list}]")).unwrap(), ManualClock::at(START));
    let limiter = Limiter::builder().rules(rules).clock(clock.clone()).build().unwrap();
    limiter.close();
    (limiter, clock)
}

fn blocking() -> Limiter {
    limiter("{name: r, per: [user], limit: 0/s}").0
}

fn deny(limiter: &Limiter, user: &str, trace_id: &str) {
    assert!(!limiter.ask(Request::new(&[("user", user)]).trace_id(trace_id)).wait().is_allowed());
}

fn search(limiter: &Limiter, query: Query) -> Vec<Denial> {
    limiter.denials().search(&query.limit(usize::MAX))
}

fn count(limiter: &Limiter, query: Query) -> u64 {
    search(limiter, query).iter().map(|denial| denial.count).sum()
}

fn user(user: &str) -> Query {
    Query::default().attribute("user", user)
}

fn tick(limiter: &Limiter) {
    limiter.node.denials.tick(&*limiter.node);
}

#[test]
fn a_denial_names_its_rule_key_reason_and_trace_and_hides_secrets() {
    let (limiter, _) = limiter(
        "{name: roomy, limit: 9/h}, {name: pay, per: [card, shop], limit: 1/h},
         {name: trial, per: [shop], limit: 1/h, mode: shadow}",
    );
    let (attributes, parent) =
        ([("card", CARD), ("shop", "s\x1b1")], format!("00-{TRACE}-00f067aa0ba902b7-01"));
    assert!(limiter.check(&attributes).is_allowed());
    assert!(!limiter.check_cost(&attributes, 0).is_allowed());
    assert_eq!(search(&limiter, Query::default()), [], "neither an admission nor a look is listed");

    assert!(!limiter.ask(Request::new(&attributes).trace_id(&parent)).wait().is_allowed());
    let found = search(&limiter, Query::default().trace_id(TRACE));
    let rows: Vec<_> = found.iter().map(|it| (it.rule.as_deref(), it.reason, it.shadow)).collect();
    assert_eq!(rows, [(Some("pay"), Reason::Limit, false), (Some("trial"), Reason::Limit, true)]);
    assert_eq!((found[0].time, found[0].trace_id.as_deref()), (START.into(), Some(TRACE)));
    let shown = limiter.rules().show_value("card", CARD);
    assert_eq!(found[0].key, Some(format!(r"{shown}, s\u{{1b}}1")));
    assert!(!serde_json::to_string(&found).unwrap().contains(CARD));

    for card in [CARD, &shown] {
        assert_eq!(search(&limiter, Query::default().attribute("card", card)), found[..1]);
    }
    assert_eq!(search(&limiter, Query::default().rule("trial")), found[1..]);
    assert_eq!(search(&limiter, Query::default().rule("trial").attribute("card", CARD)), []);
}

#[test]
fn the_switch_and_a_bad_request_are_listed_without_a_rule() {
    let limiter = blocking();
    _ = limiter.check(&[("user", "a"), ("user", "b")]);
    limiter.node.set_emergency(Emergency::DenyAll, None);
    _ = limiter.check(&[("user", "a")]);
    let found =
        search(&limiter, Query::default()).into_iter().map(|it| (it.rule, it.key, it.reason));
    assert_eq!(
        found.collect::<Vec<_>>(),
        [(None, None, Reason::Emergency), (None, None, Reason::Invalid)]
    );
}

#[test]
fn a_request_is_found_by_its_id_and_so_is_one_replay_too_many() {
    let (limiter, _) = limiter("{name: r, per: [user], limit: 1/h}");
    let ask = |id: &str| limiter.ask(Request::new(&[("user", "u")]).id(id)).wait().is_allowed();
    assert_eq!((0..12).filter(|_| ask("first")).count(), 11);
    assert!(!ask("second") && !ask(&format!("order-{CARD}")));
    for id in ["first", "second", &format!("order-{CARD}")] {
        let found = search(&limiter, Query::default().id(id));
        let rows: Vec<_> = found.iter().map(|it| (it.rule.as_deref(), it.reason)).collect();
        assert_eq!(rows, [(Some("r"), Reason::Limit)], "{id}");
        assert!(!found[0].id.as_ref().unwrap().contains(CARD));
    }
}

#[test]
fn repeats_are_folded_for_a_minute_and_taken_once() {
    let (limiter, clock) = limiter("{name: r, per: [user], limit: 0/s}");
    let mut taken = Vec::new();
    for (seconds, denials) in [(0, 3), (59, 2), (60, 4)] {
        clock.set(START + Micros::from_secs(seconds));
        (0..denials).for_each(|_| deny(&limiter, "u", ""));
        taken.extend(limiter.denials().take_new().iter().map(|denial| denial.count));
    }
    assert_eq!((taken, limiter.denials().take_new()), (vec![3, 2, 4], vec![]));
    let seconds = |time: jiff::Timestamp| time.duration_since(START.into()).as_secs();
    let found = search(&limiter, user("u"))
        .into_iter()
        .map(|it| (seconds(it.first_time), seconds(it.time), it.count));
    assert_eq!(found.collect::<Vec<_>>(), [(60, 60, 4), (0, 59, 5)]);
}

#[test]
fn a_flood_from_one_key_is_counted_exactly_and_pushes_out_no_other() {
    let limiter = blocking();
    deny(&limiter, "before", "t");
    std::thread::scope(|threads| {
        for _ in 0..4 {
            threads.spawn(|| {
                (0..10_000).for_each(|request| deny(&limiter, "flood", &request.to_string()))
            });
        }
        (0..20).for_each(|_| _ = search(&limiter, Query::default()));
    });
    deny(&limiter, "after", "t");
    assert_eq!(count(&limiter, user("flood")), 40_000);
    assert!(search(&limiter, user("flood")).len() <= LABELLED_MAX as usize + 10);

    for request in 0..2 * KEY_ENTRIES_MAX {
        tick(&limiter);
        deny(&limiter, "flood", &format!("slow-{request}"));
    }
    assert_eq!(search(&limiter, user("flood")).len(), KEY_ENTRIES_MAX);
    assert_eq!(["before", "after"].map(|name| count(&limiter, user(name))), [1, 1]);
}

#[test]
fn keys_that_take_each_others_slots_keep_their_own_counts() {
    let (limiter, mut random) = (blocking(), fastrand::Rng::with_seed(1));
    let mut expected = [0; 300];
    for step in 0..3000 {
        let key = random.usize(..if step % 2 == 0 { 20 } else { 300 });
        deny(&limiter, &key.to_string(), "");
        expected[key] += 1;
        if random.u8(..100) == 0 {
            tick(&limiter);
        }
    }
    assert_eq!(std::array::from_fn(|key| count(&limiter, user(&key.to_string()))), expected);
}

#[test]
fn a_flood_of_keys_is_bounded_and_what_is_left_out_is_counted() {
    let limiter = blocking();
    let long = |key: i32| format!("{key:x>1000}");
    (0..NOTES_MAX + 500).for_each(|key| deny(&limiter, &long(key), ""));
    assert_eq!(
        (count(&limiter, Query::default()), limiter.denials().unlisted()),
        (NOTES_MAX as u64, 500)
    );

    for round in 1..4 {
        (0..50).for_each(|_| tick(&limiter));
        (round * NOTES_MAX..(round + 1) * NOTES_MAX).for_each(|key| deny(&limiter, &long(key), ""));
    }
    assert_eq!([0, 4 * NOTES_MAX - 1].map(|key| count(&limiter, user(&long(key)))), [0, 1]);
}

/// Passes the nodes' reports to each other, as heartbeats would, for some ticks.
fn run(nodes: &[&Limiter], ticks: usize) {
    for _ in 0..ticks {
        let reports: BTreeMap<NodeId, _> =
            nodes.iter().flat_map(|node| node.board().outgoing()).collect();
        for node in nodes {
            node.board().incoming(reports.clone());
            tick(node);
        }
    }
}

#[test]
fn a_gatherer_gets_every_denial_once_whenever_it_joins_and_whatever_it_misses() {
    let (node, server) = (blocking(), blocking());
    let deny_all =
        |users: std::ops::Range<u32>| users.for_each(|user| deny(&node, &user.to_string(), ""));
    deny_all(0..300);
    run(&[&node], 60);
    server.denials().gather_from_fleet();
    deny(&server, "own", "");
    run(&[&node, &server], 60);
    assert_eq!([&node, &server].map(|it| count(it, Query::default())), [300, 301]);

    deny_all(200..400);
    run(&[&node], 60);
    run(&[&node, &server], 60);
    assert_eq!(count(&server, Query::default()), 501);
    assert_eq!(server.denials().take_new().iter().map(|denial| denial.count).sum::<u64>(), 501);

    let settled = [&node, &server].map(|it| it.board().outgoing());
    run(&[&node, &server], 30);
    let later = [&node, &server].map(|it| it.board().outgoing());
    assert_eq!(settled[1], later[1], "nothing is asked for again");
    assert!(serde_json::to_string(&later[0]).unwrap().len() < 1000, "the last batch is taken down");
}
