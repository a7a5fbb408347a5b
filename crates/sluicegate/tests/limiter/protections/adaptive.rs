use super::*;
use sluicegate::internal::Internal;
use sluicegate::protect::LoadError;

const ADAPTIVE_TOPIC: &str = "adaptive.1";

use sluicegate::Outcome::{Error, Ok};
use sluicegate::Reason;

const DB: &str = "{name: db, limit: 200/s, adaptive: {min: 50/s, max: 400/s}}";

impl Rig {
    fn limit(&self) -> f64 {
        self.limiter.protections().limits()[0].per_second
    }

    /// Offers `rate` calls a second that all end alike, and returns the last second's admissions.
    fn run(&self, seconds: u64, rate: u64, outcome: Outcome, millis: u64) -> u64 {
        (0..seconds).fold(0, |_, _| self.second(rate, |_| self.call("a", outcome, millis)))
    }

    fn idle(&self, seconds: u64) {
        (0..seconds).for_each(|_| _ = self.second(10, |_| self.ask("a", 0).is_allowed()));
    }
}

#[test]
fn it_rises_to_max_only_while_healthy_demand_is_there() {
    let rig = Rig::new(DB);
    rig.run(10, 100, Ok, 5);
    assert_eq!((rig.limit(), rig.log().len()), (200.0, 0));
    rig.run(12, 600, Ok, 5);
    assert_eq!(rig.limit(), 400.0);
    assert!(rig.log()[0].contains("from 200/s to 2"), "{:?}", rig.log());
    assert!((400..=405).contains(&rig.run(30, 600, Ok, 99)));
}

#[test]
fn it_falls_to_min_on_latency_or_errors_and_returns_with_no_signal() {
    for (outcome, millis, reason) in
        [(Ok, 150, "is over target"), (Ok, 60_000, "is over target"), (Error, 5, "calls failed")]
    {
        let rig = Rig::new(DB);
        rig.run(20, 300, outcome, millis);
        assert_eq!(rig.limit(), 50.0, "{millis}");
        assert!(rig.log().iter().all(|line| line.ends_with(reason)), "{:?}", rig.log());
        assert!((49..=51).contains(&rig.run(10, 300, outcome, millis)));
        rig.idle(20);
        assert_eq!((rig.limit(), rig.ask("a", 0).limit()), (200.0, Some(200)));
    }
}

#[test]
fn a_few_errors_and_tickets_that_never_end_do_not_hold_it_down() {
    let rig = Rig::new(DB);
    let mut lost = Vec::new();
    for _ in 0..15 {
        rig.second(600, |request| match request % 101 {
            0 => rig.call("a", Error, 5),
            1..30 => rig.ask("a", 1).take_ticket().map(|ticket| lost.push(ticket)).is_some(),
            _ => rig.call("a", Ok, 5),
        });
    }
    assert_eq!(rig.limit(), 400.0);
}

#[test]
fn a_posted_load_steers_callers_that_end_no_tickets() {
    // (seconds between posts, seconds to settle) for a backend whose load is 80% at 120/s
    for (gap, seconds) in [(1, 30), (15, 90)] {
        let rig = Rig::new(DB);
        let send = |_| rig.limiter.decide(&[sluicegate::Item::new(&[], 1).without_ticket()]).wait();
        for second in 1..=seconds {
            let passed = rig.second(300, |request| send(request).is_allowed());
            if second % gap == 0 {
                rig.limiter
                    .protections()
                    .post_load(None, (passed as f64 / 150.0).min(1.0))
                    .unwrap();
            }
        }
        assert!((110.0..130.0).contains(&rig.limit()), "{gap}: {}", rig.limit());
        rig.idle(3 * gap + 20);
        assert_eq!(rig.limit(), 200.0);
    }
}

#[test]
fn a_load_that_nothing_could_use_is_refused() {
    let post = |list, rule, load| Rig::new(list).limiter.protections().post_load(rule, load);
    assert_eq!(post(DB, Some("db"), 85.0), Err(LoadError::NotAShare(85.0)));
    assert!(post(DB, None, f64::NAN).is_err());
    assert_eq!(post(DB, Some("bd"), 0.5), Err(LoadError::UnknownRule("bd".into())));
    assert_eq!(post("{name: db, limit: 1/s}", None, 0.5), Err(LoadError::NoRule));
}

#[test]
fn a_lowered_limit_makes_no_cost_too_large() {
    for algorithm in ["token-bucket", "sliding-window", "fixed-window"] {
        let rig = Rig::new(&DB.replace("limit:", &format!("algorithm: {algorithm}, limit:")));
        rig.run(10, 300, Error, 5);
        assert_eq!(rig.limit(), 50.0);
        assert_eq!(rig.ask("a", 201).reason(), Some(Reason::TooLarge));
        while rig.ask("a", 1).is_allowed() {}
        rig.wait(rig.ask("a", 200).retry_after_ms().unwrap());
        assert!(rig.ask("a", 200).is_allowed(), "{algorithm}");
    }
}

#[test]
fn a_reload_keeps_the_limit_within_the_new_bounds_and_a_new_limit_restarts_it() {
    let rig = Rig::new(DB);
    rig.run(5, 300, Error, 5);
    let reloaded =
        [DB.into(), DB.replace("50/s", "80/s"), DB.replace("200/s", "300/s")].map(|list| {
            rig.limiter.set_rules(rules(&list));
            rig.limit()
        });
    assert_eq!(reloaded, [50.0, 80.0, 300.0]);
}

/// A second of 300 calls to each node, with a heartbeat after each quarter. Only `sick` sees errors.
fn fleet_second(nodes: &[&Rig], sick: &Rig) {
    for _ in 0..4 {
        for node in nodes {
            for _ in 0..75 {
                node.clock.advance(Duration::from_micros(3333));
                node.call("a", if std::ptr::eq(*node, sick) { Error } else { Ok }, 5);
            }
        }
        for (from, to) in nodes.iter().flat_map(|from| nodes.iter().map(move |to| (from, to))) {
            let (board, id) = (from.limiter.board(), from.limiter.board().node());
            let post = [(ADAPTIVE_TOPIC.into(), board.read(ADAPTIVE_TOPIC).remove(&id).unwrap())];
            if !std::ptr::eq(*from, *to) {
                to.limiter.board().receive(id, post.into(), to.limiter.now());
            }
        }
    }
}

#[test]
fn any_node_s_signal_moves_the_whole_fleet_and_a_new_leader_inherits_the_limit() {
    let mut nodes = [(); 3].map(|()| Rig::new(DB));
    nodes.sort_by_key(|node| node.limiter.board().node());
    let [newcomer, leader, follower] = &nodes;
    (0..8).for_each(|_| fleet_second(&[leader, follower], follower));
    assert_eq!((leader.limit(), follower.limit()), (50.0, 50.0));
    (0..2).for_each(|_| fleet_second(&[newcomer, leader, follower], follower));
    assert_eq!(nodes.each_ref().map(Rig::limit), [50.0; 3]);
}

#[test]
fn a_report_with_an_impossible_count_of_steps_is_not_followed() {
    let mut nodes = [(); 2].map(|()| Rig::new(DB));
    nodes.sort_by_key(|node| node.limiter.board().node());
    let [leader, follower] = &nodes;
    fleet_second(&[leader, follower], follower);
    let id = follower.limiter.board().node();
    let mut post: serde_json::Value =
        follower.limiter.board().read(ADAPTIVE_TOPIC).remove(&id).unwrap();
    post["db"]["steps"] = u64::MAX.into();
    let report = [(ADAPTIVE_TOPIC.into(), post)].into();
    leader.limiter.board().receive(id, report, leader.limiter.now());
    (0..8).for_each(|_| fleet_second(&[leader, follower], follower));
    assert_eq!((leader.limit(), follower.limit()), (50.0, 50.0));
}
