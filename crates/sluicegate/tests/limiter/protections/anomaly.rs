use super::*;
use sluicegate::Reason;
use sluicegate::internal::Internal;

const MERCHANTS: &str = "{name: merchant, per: [shop], limit: 1000/s, anomaly: true}";

impl Rig {
    /// A second in which 20 keys each send `rate(key)` requests, shuffled. Returns each key's denials.
    fn crowd(&self, rate: impl Fn(usize) -> usize) -> [usize; 20] {
        let mut keys: Vec<_> = (0..20).flat_map(|key| vec![key; rate(key)]).collect();
        fastrand::Rng::with_seed(self.clock.now().0).shuffle(&mut keys);
        let mut denied = [0; 20];
        self.second(keys.len() as u64, |request| {
            let key = keys[request as usize];
            denied[key] += usize::from(!self.ask(&key.to_string(), 1).is_allowed());
            true
        });
        denied
    }

    fn with_history(list: &str) -> Self {
        let rig = Self::new(list);
        assert!((0..15).all(|_| rig.crowd(|_| 4) == [0; 20]));
        rig
    }

    fn tightened(&self) -> Vec<String> {
        self.limiter.protections().tightened().into_iter().map(|found| found.key).collect()
    }
}

fn retry_loop(key: usize) -> usize {
    if key == 7 { 200 } else { 4 }
}

#[test]
fn a_key_that_jumps_is_tightened_alone_and_recovers_by_itself() {
    let rig = Rig::with_history(MERCHANTS);
    let denied: Vec<_> = (0..10).map(|_| rig.crowd(retry_loop)).collect();
    assert!(denied.iter().all(|second| second.iter().sum::<usize>() == second[7]));
    assert_eq!((denied[0][7], denied[1][7]), (0, 0));
    assert!(denied[2..].iter().all(|second| (180..=193).contains(&second[7])), "{denied:?}");
    assert_eq!(rig.tightened(), ["7"]);

    while rig.ask("7", 0).is_allowed() {
        assert!(rig.ask("7", 1).is_allowed());
    }
    let denial = rig.ask("7", 1);
    assert_eq!((denial.reason(), denial.rule()), (Some(Reason::Limit), Some("merchant")));
    rig.wait(denial.retry_after_ms().unwrap());
    assert!(rig.ask("7", 1).is_allowed());

    (0..7).for_each(|_| _ = rig.crowd(|_| 4));
    let log = [
        "key tightened: 200 requests a second, where 4.0 are usual",
        "key released: its demand has been ordinary for 5 s",
    ];
    assert_eq!(rig.log(), log);
}

#[test]
fn a_tightened_key_that_falls_silent_is_released() {
    let rig = Rig::with_history(MERCHANTS);
    (0..3).for_each(|_| _ = rig.crowd(retry_loop));
    assert_eq!(rig.tightened(), ["7"]);
    (0..6).for_each(|_| _ = rig.crowd(|key| if key == 7 { 0 } else { 4 }));
    assert!(rig.tightened().is_empty());
}

#[test]
fn a_sale_a_short_spike_and_a_new_key_trigger_nothing() {
    let rig = Rig::with_history(MERCHANTS);
    rig.crowd(retry_loop);
    rig.crowd(|_| 4);
    (0..5).for_each(|_| _ = rig.second(300, |_| rig.ask("new", 1).is_allowed()));
    for _ in 0..5 {
        assert_eq!(rig.crowd(|key| 100 + 10 * key), [0; 20]);
    }
    assert_eq!(rig.log(), [""; 0]);
}

#[test]
fn a_key_that_was_silent_for_its_whole_history_starts_anew() {
    let rig = Rig::with_history(MERCHANTS);
    rig.wait(3_600_000);
    assert!((0..5).all(|_| rig.crowd(retry_loop) == [0; 20]));
}

#[test]
fn a_loop_is_found_during_a_sale_and_beside_another_loop() {
    let rig = Rig::with_history(MERCHANTS);
    (0..3).for_each(|_| _ = rig.crowd(|key| if key < 2 { 800 } else { 12 }));
    assert_eq!(rig.tightened(), ["0", "1"]);
}

#[test]
fn in_shadow_it_reports_and_denies_nothing() {
    let rig = Rig::with_history("{name: m, per: [shop], limit: 1000/s, anomaly: {mode: shadow}}");
    assert!((0..4).all(|_| rig.crowd(retry_loop) == [0; 20]));
    assert!(rig.limiter.protections().tightened()[0].shadow);
    let mut flagged = false;
    for _ in 0..20 {
        let _ = rig.limiter.check_observed(&[("shop", "7")], 1, |line| flagged = line.flagged);
    }
    assert!(flagged);
}

#[test]
fn a_flood_of_keys_is_bounded_and_erases_no_regular_history() {
    let rig = Rig::with_history(MERCHANTS);
    rig.second(100_000, |key| rig.ask(&format!("new {key}"), 1).is_allowed());
    assert!(rig.limiter.protections().keys() <= 65_536);
    (0..3).for_each(|_| _ = rig.crowd(retry_loop));
    assert_eq!(rig.tightened(), ["7"]);
}

#[test]
fn a_tightened_key_is_held_back_alike_in_either_form_and_uses_no_other_rule() {
    let run = |mode: &str| {
        let total =
            format!("{{name: total, algorithm: fixed-window, limit: 9000/day, mode: {mode}}}");
        let rig = Rig::with_history(&format!("{total}, {MERCHANTS}"));
        let denied: Vec<_> = (0..5).map(|_| rig.crowd(retry_loop)[7]).collect();
        (denied, rig.limiter.rule("total").unwrap().check_cost("", 0).remaining())
    };
    // A rule in shadow mode gives the list the general form before the key is counted.
    let ((denied, left), (in_general_form, _)) = (run("enforce"), run("shadow"));
    assert_eq!(denied, in_general_form);
    let (sent, denied) = (15 * 80 + 5 * 276, denied.iter().sum::<usize>() as u64);
    assert!(denied >= 3 * 180, "{denied}");
    assert_eq!(left, Some(9000 - (sent - denied)));
}
