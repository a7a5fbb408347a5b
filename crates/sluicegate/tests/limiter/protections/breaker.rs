use super::*;
use sluicegate::Outcome::{Error, Ok};
use sluicegate::internal::Internal;
use sluicegate::protect::Position;
use sluicegate::{Action, Item, Reason, Ticket};
use sluicegate_core::Operation;

const BANK: &str = "{name: bank, per: [shop], breaker: true}";

impl Rig {
    fn trip(&self, key: &str) {
        assert!((0..5).all(|_| self.call(key, Error, 1)));
    }

    /// All the probes that the breaker lets out at once.
    fn probes(&self, key: &str) -> Vec<Ticket> {
        (0..10).filter_map(|_| self.ask(key, 1).take_ticket()).collect()
    }

    fn tripped(&self) -> Vec<(String, Position)> {
        self.limiter.protections().breakers().remove(0).tripped
    }
}

#[test]
fn it_opens_for_its_time_and_closes_when_the_probes_succeed() {
    let rig = Rig::new(BANK);
    rig.trip("a");
    rig.wait(9_999);
    let denied = rig.ask("a", 1);
    assert_eq!((denied.reason(), denied.retry_after_ms()), (Some(Reason::BreakerOpen), Some(1)));
    assert_eq!(denied.rule(), Some("bank"));
    assert!(rig.call("b", Ok, 1));
    assert_eq!(rig.tripped(), [("a".into(), Position::Open)]);

    rig.wait(1);
    let probes = rig.probes("a");
    assert_eq!((probes.len(), rig.tripped()[0].1), (3, Position::HalfOpen));
    probes.into_iter().for_each(|probe| probe.done(Ok, None));
    assert_eq!(rig.probes("a").len(), 10);
    let log = ["breaker opened: 5 of 5 calls failed", "breaker closed: 3 probes succeeded"];
    assert_eq!(rig.log(), log);
}

#[test]
fn it_judges_what_it_names_at_its_share_within_its_window() {
    // (settings, the calls as (ms before it, outcome, latency), whether it opens)
    let (good, slow, failed) = ((0, Ok, 100), (0, Ok, 101), (0, Error, 1));
    let cases = [
        ("true", vec![slow; 4], false),
        ("true", vec![good, good, good, slow, slow], false),
        ("true", vec![good, good, good, slow, slow, slow], true),
        ("true", vec![slow, slow, failed, failed, good], false),
        ("true", vec![failed, failed, failed, failed, (900, Error, 1)], true),
        ("true", vec![failed, failed, failed, failed, (1000, Error, 1)], false),
        ("{error_ratio: 50%}", vec![slow; 9], false),
        ("{slow_call: 100ms}", vec![failed; 9], false),
        ("{slow_ratio: 100%}", vec![slow; 5], true),
    ];
    for (settings, calls, opens) in cases {
        let rig = Rig::new(&format!("{{name: bank, breaker: {settings}}}"));
        for &(gap, outcome, latency) in &calls {
            rig.wait(gap);
            assert!(rig.call("a", outcome, latency));
        }
        assert_eq!(!rig.ask("a", 0).is_allowed(), opens, "{settings} {calls:?}");
    }
}

#[test]
fn a_bad_probe_opens_it_again_and_older_calls_decide_nothing() {
    let rig = Rig::new(BANK);
    let mut older = rig.probes("a");
    rig.trip("a");
    rig.wait(10_000);
    older.drain(..5).for_each(|call| call.done(Ok, Some(ms(1))));
    assert!(rig.call("a", Ok, 101));
    assert_eq!(rig.ask("a", 1).retry_after_ms(), Some(10_000));
    rig.wait(10_000);
    assert!((0..3).all(|_| rig.call("a", Ok, 1)));
    older.into_iter().for_each(|call| call.done(Error, None));
    assert_eq!(rig.tripped(), []);
}

#[test]
fn probes_that_never_report_cannot_wedge_it() {
    let rig = Rig::new(BANK);
    rig.trip("a");
    rig.wait(10_000);
    let _lost = rig.probes("a");
    assert_eq!(rig.ask("a", 1).retry_after_ms(), Some(10_000));
    rig.wait(10_000);
    assert!((0..20).all(|_| rig.call("a", Ok, 1)));
    assert_eq!(rig.tripped(), []);
}

#[test]
fn a_probe_that_another_rule_denies_or_its_caller_abandons_frees_its_slot() {
    let rig = Rig::new(&format!("{BANK}, {{name: size, limit: 1000/s}}"));
    rig.trip("a");
    rig.wait(10_000);
    assert!((0..5).all(|_| rig.ask("a", 1001).reason() == Some(Reason::TooLarge)));
    rig.probes("a").into_iter().for_each(|probe| probe.abandon(ms(100)));
    let mut probes = rig.probes("a");
    assert_eq!(probes.len(), 3);
    probes.remove(0).abandon(ms(101));
    assert_eq!(rig.tripped()[0].1, Position::Open);
}

#[test]
fn cost_zero_is_allowed_exactly_when_cost_one_would_be() {
    let rig = Rig::new(BANK);
    let (mut random, mut open) = (fastrand::Rng::with_seed(1), Vec::new());
    for _ in 0..2000 {
        rig.wait(if random.u8(..20) == 0 { 5000 } else { 10 });
        let (mut free, mut paid) = (rig.ask("a", 0), rig.ask("a", 1));
        assert!(free.take_ticket().is_none());
        assert_eq!(free.retry_after(), paid.retry_after());
        open.extend(paid.take_ticket());
        if let Some(call) = open.pop_if(|_| random.bool()) {
            call.done(if random.u8(..3) == 0 { Error } else { Ok }, Some(ms(1)));
        }
    }
    assert!(rig.log().iter().filter(|line| line.starts_with("breaker closed")).count() > 2);
}

#[test]
fn an_open_breaker_charges_no_rule_and_outlives_a_reload_but_not_a_reset() {
    let list = format!("{{name: total, limit: 10/day}}, {BANK}");
    let rig = Rig::new(&list);
    rig.trip("a");
    rig.limiter.set_rules(rules(&list));
    assert!((0..20).all(|_| !rig.call("a", Ok, 1)));
    assert_eq!(rig.ask("b", 0).remaining(), Some(5));

    let key = [(&b"shop"[..], &b"a"[..])];
    let ticketless = rig.limiter.decide(&[Item::new(&key, 1).without_ticket()]).wait();
    assert!(ticketless.is_allowed());
    let _ = rig.limiter.decide(&[Item::new(&key, 1).action(Action::Reset)]).wait();
    assert_eq!(rig.tripped(), []);
}

#[test]
fn in_shadow_it_moves_alike_and_denies_nothing() {
    let rig = Rig::new("{name: bank, mode: shadow, breaker: true}");
    rig.trip("a");
    assert!((0..10).all(|_| rig.call("a", Ok, 1)));
    let mut would_deny = false;
    let _ = rig.limiter.check_observed(&[("shop", "a")], 1, |line| would_deny = !line.fit().fits());
    assert!(would_deny);
    assert_eq!(rig.log(), ["breaker opened: 5 of 5 calls failed"]);
}

#[test]
fn a_flood_of_keys_is_bounded_and_neither_closes_nor_hides_a_breaker() {
    let rig = Rig::new("{name: bank, per: [shop], breaker: {window: 1min}}");
    rig.trip("open");
    for key in 0..100_000 {
        assert!(rig.call(&key.to_string(), Ok, 1));
        if key % 20_000 == 0 {
            rig.call("failing", Error, 1);
        }
    }
    let kept = || rig.limiter.protections().keys();
    assert!(kept() <= 65_536);
    assert_eq!(rig.tripped().len(), 2);
    for _ in 0..130 {
        rig.wait(1000);
        let _ = rig.ask("other", 0);
    }
    assert_eq!(kept(), 2);
}
