//! Alerts as timelines of one reading a second.

use sluicegate::store::StoreStatus;

use super::Status::{Firing, Resolved};
use super::*;
use crate::observe::history::History;
use crate::observe::window::Window;

/// The second of each change, where `value` gives each second's reading.
fn changes(settings: &[&str], kind: Kind, value: impl Fn(u64) -> f64) -> Vec<(u64, Status)> {
    let mut all = AlertSettings::default();
    settings.iter().for_each(|setting| all.set(setting).unwrap());
    let mut alerts = Alerts::new(all);
    let at = |second| {
        let readings = vec![Reading::new(kind, value(second), String::new())];
        let changes = alerts.update(readings, Timestamp::EPOCH + Micros::from_secs(second));
        changes.into_iter().map(move |alert| (second, alert.status))
    };
    (1..2000).flat_map(at).collect()
}

fn during(seconds: std::ops::Range<u64>, value: f64) -> impl Fn(u64) -> f64 {
    move |second| if seconds.contains(&second) { value } else { 0.0 }
}

#[test]
fn a_measure_fires_after_five_seconds_at_its_threshold_and_resolves_after_fifteen() {
    assert_eq!(changes(&[], Kind::RuleUse, during(10..30, 0.8)), [(15, Firing), (44, Resolved)]);
    assert_eq!(changes(&[], Kind::RuleUse, during(10..30, 0.79)), []);
    assert_eq!(changes(&[], Kind::RuleUse, during(10..15, 9.0)), []);
    assert_eq!(changes(&[], Kind::KeyUse, during(10..30, 0.9_f32.into()))[0], (15, Firing));
}

#[test]
fn hovering_at_the_threshold_is_one_alert() {
    let hover = |second| if second / 30 % 2 == 0 { 0.82 } else { 0.75 };
    assert_eq!(changes(&[], Kind::RuleUse, hover), [(6, Firing)]);
}

#[test]
fn waves_end_up_as_one_alert() {
    let waves = |second| if second % 60 < 10 { 0.5 } else { 0.0 };
    let expected = [(6, Firing), (24, Resolved), (65, Firing), (99, Resolved), (125, Firing)];
    assert_eq!(changes(&[], Kind::Denied, waves), expected);
}

#[test]
fn states_fire_at_once() {
    assert_eq!(changes(&[], Kind::Emergency, during(10..12, 1.0)), [(10, Firing), (12, Resolved)]);
    assert_eq!(changes(&[], Kind::Degraded, during(10..12, 1.0)), [(10, Firing), (26, Resolved)]);
}

#[test]
fn a_mismatch_that_passes_quickly_is_no_alert() {
    assert_eq!(changes(&[], Kind::RulesMismatch, during(10..14, 1.0)), []);
    assert_eq!(changes(&[], Kind::RulesMismatch, during(10..20, 1.0))[0], (15, Firing));
}

#[test]
fn an_unreachable_config_centre_is_not_called_bad_rules() {
    let mut snapshot = sluicegate::Limiter::new(sluicegate::Rules::default()).metrics().snapshot();
    snapshot.live.error = Some("a cause".into());
    for (is_outage, kind) in [(true, Kind::RulesSource), (false, Kind::RulesRejected)] {
        snapshot.live.source_unreachable = is_outage;
        let readings = read(&snapshot, &Window::default(), &History::default());
        assert_eq!(readings.iter().map(|reading| reading.kind).collect::<Vec<_>>(), [kind]);
    }
}

#[test]
fn settings_move_thresholds_and_times() {
    let slow = || during(10..30, 0.3);
    let quick = ["all=off", "latency=250ms", "fire-after=1s", "resolve-after=2s"];
    assert_eq!(changes(&quick, Kind::StoreLatency, slow()), [(11, Firing), (31, Resolved)]);
    assert_eq!(changes(&quick, Kind::Denied, slow()), []);
    assert_eq!(changes(&["denied=40%"], Kind::Denied, slow()), []);
}

#[test]
fn a_bad_setting_says_what_is_expected() {
    let cause = |setting| AlertSettings::default().set(setting).unwrap_err().to_string();
    assert!(cause("rule-use=0.9").contains("percentage"));
    assert!(cause("rule-use=NaN%").contains("percentage"));
    assert!(cause("degraded=5%").contains("on or off"));
    assert!(cause("ruleuse=90%").contains("rule-use"));
}

#[test]
fn it_takes_five_slow_calls_to_be_slow() {
    let is_slow = |quick: usize, slow: usize| {
        let histogram = sluicegate::metrics::Histogram::default();
        (0..quick).for_each(|_| histogram.record(Micros(200)));
        (0..slow).for_each(|_| histogram.record(Micros::from_millis(200)));
        readings::slow(&histogram.snapshot()) > Some(Micros::from_millis(100))
    };
    assert_eq!([is_slow(0, 0), is_slow(0, 4), is_slow(20, 4), is_slow(1000, 9)], [false; 4]);
    assert_eq!([is_slow(0, 5), is_slow(20, 5), is_slow(1000, 11)], [true; 3]);
}

#[test]
fn an_odd_decision_without_a_store_that_seems_well_is_one_alert() {
    let limiter = sluicegate::Limiter::new(sluicegate::Rules::default());
    let mut snapshot = limiter.metrics().snapshot();
    let (mut window, history) = (Window::default(), History::default());
    let mut alerts = Alerts::new(AlertSettings::default());
    let mut changes = Vec::new();
    for second in 0..400 {
        let mut store = StoreStatus::default();
        store.degraded_decisions = second.min(200) / 20;
        snapshot.store = Some(store);
        window.push(&snapshot);
        let now = Timestamp::EPOCH + Micros::from_secs(second);
        let changed = alerts.update(read(&snapshot, &window, &history), now);
        changes.extend(changed.into_iter().map(|alert| (second, alert.alert, alert.status)));
    }
    assert_eq!(changes, [(20, Kind::Degraded, Firing), (224, Kind::Degraded, Resolved)]);
}

#[test]
fn each_key_has_an_incident_of_its_own_with_its_start_and_peak() {
    let mut alerts = Alerts::new(AlertSettings::default());
    let at = |second| Timestamp::EPOCH + Micros::from_secs(second);
    for second in 0..100 {
        let uses = match second {
            10..20 => [3.0, 0.0],
            20..25 => [0.91, 1.5],
            25..40 => [0.0, 1.2],
            _ => [0.0, 0.0],
        };
        let reading = |(key, value): (&str, f64)| Reading {
            key: Some(key.into()),
            ..Reading::new(Kind::KeyUse, value, format!("{key} at {value}"))
        };
        alerts.update(["a", "b"].into_iter().zip(uses).map(reading).collect(), at(second));
    }
    let told = |alert: &Alert| (alert.message.clone(), alert.peak, alert.since);
    let expected = [("b at 1.5".into(), 1.5, at(25).into()), ("a at 3".into(), 3.0, at(15).into())];
    assert_eq!(alerts.resolved().iter().map(told).collect::<Vec<_>>(), expected);
}
