//! The recipes of `docs/protection.md`, run as they are written there.

use std::time::Duration;

use sluicegate::protect::Event;
use sluicegate::{Decision, Limiter, ManualClock, Outcome, Reason, Rules};

/// The limiter of the first rules file under a heading.
fn recipe(heading: &str) -> (Limiter, ManualClock) {
    let (_, section) = include_str!("../../../docs/protection.md").split_once(heading).unwrap();
    let text = section.split("```yaml").nth(1).unwrap().split("```").next().unwrap();
    let (rules, clock) = (Rules::parse(text).unwrap(), ManualClock::default());
    (Limiter::builder().rules(rules).clock(clock.clone()).build().unwrap(), clock)
}

/// Calls `step` for each millisecond of so many seconds.
fn each_millisecond(clock: &ManualClock, seconds: u64, mut step: impl FnMut(u64)) {
    for millisecond in 0..seconds * 1000 {
        step(millisecond);
        clock.advance(Duration::from_millis(1));
    }
}

#[test]
fn browsing_is_shed_before_checkout_when_the_backend_slows() {
    let (limiter, clock) = recipe("### Checkout first, whatever the backend can take");
    // Its latency is over the target while it gets more than 2,500 calls a second.
    let (mut backlog, mut served) = (0.0_f64, [0; 2]);
    each_millisecond(&clock, 24, |at| {
        backlog = (backlog - if at < 2000 { 5.0 } else { 2.5 }).max(0.0);
        for api in ["browse", "browse", "checkout", "browse"] {
            let mut decision = limiter.check(&[("api", api)]);
            let Some(ticket) = decision.take_ticket() else { continue };
            backlog += 1.0;
            ticket.done(Outcome::Ok, Some(Duration::from_secs_f64(0.02 + backlog / 2500.0)));
            served[usize::from(api == "browse")] += u32::from(at >= 20_000);
        }
    });
    assert!(served[0] >= 3960 && (4000..7000).contains(&served[1]), "{served:?} in 4 s");
    assert_eq!(limiter.protections().shedding()[0].condition, None);
}

#[test]
fn a_bad_neighbour_costs_the_others_nothing_and_gets_what_they_leave() {
    let (limiter, clock) = recipe("### A bad neighbour");
    let ask = |merchant: u64, cost| {
        limiter.check_cost(&[("api", "preorder"), ("merchant", &merchant.to_string())], cost)
    };
    let mut looped = 0;
    each_millisecond(&clock, 6, |at| {
        assert!(ask(1 + at % 50, 1).is_allowed() || (500..1500).contains(&at), "at {at} ms");
        looped += (0..10).filter(|_| ask(0, 1).is_allowed() && at >= 3000).count();
    });
    assert!((11_700..=12_300).contains(&looped), "4,000 a second for 3 s, not {looped}");

    while ask(0, 1).is_allowed() {}
    let (shed, other) = (ask(0, 0), ask(1, 0));
    assert_eq!((shed.reason(), shed.remaining()), (Some(Reason::Limit), Some(0)));
    assert!(other.is_allowed());
    clock.advance(shed.retry_after().unwrap());
    assert!(ask(0, 1).is_allowed());

    each_millisecond(&clock, 5, |at| assert!(ask(1 + at % 50, 1).is_allowed()));
    let events: Vec<_> = limiter.protections().changes().iter().map(|it| it.event).collect();
    assert_eq!(events, [Event::SheddingStarted, Event::SheddingEnded]);
}

#[test]
fn each_key_of_a_rule_is_shared_out_by_itself_with_weights_from_a_table() {
    let rules = "{attributes: {plan: {table: plans, by: user, default: free}}, rules: [{name: r, \
        per: [shop], limit: 200/s, fair: {per: [user], weights: [{when: {plan: gold}, weight: 3}]}}]}";
    let (rules, clock) = (Rules::parse(rules).unwrap(), ManualClock::default());
    let limiter = Limiter::builder().rules(rules).clock(clock.clone()).build().unwrap();
    let rules = limiter.rules();
    rules.tables().table("plans").set(rules.row_digest("plans", b"b"), "gold".into());
    let (callers, mut served) = ([("one", "a"), ("one", "b"), ("two", "a")], [0.0_f64; 3]);
    each_millisecond(&clock, 6, |at| {
        for ((shop, user), served) in callers.into_iter().zip(&mut served) {
            let is_allowed = limiter.check(&[("shop", shop), ("user", user)]).is_allowed();
            *served += f64::from(is_allowed && at >= 3000) / 3.0;
        }
    });
    for (served, share) in served.into_iter().zip([50.0, 150.0, 200.0]) {
        assert!((served / share - 1.0).abs() < 0.05, "{served} of {share}");
    }
    let mut keys: Vec<_> =
        limiter.protections().shedding().into_iter().flat_map(|it| it.key).collect();
    keys.sort();
    assert_eq!(keys, ["one", "two"]);
}

#[test]
fn a_capped_downstream_never_sees_more_than_its_cap_in_any_second() {
    let (limiter, clock) = recipe("### A downstream with a hard TPS cap");
    let ask = || limiter.check(&[("downstream", "bank")]);
    let mut sent_at = Vec::new();
    each_millisecond(&clock, 5, |at| {
        let admitted =
            (0..u64::from(at % 300 == 0) * 500).map(|_| ask()).filter(Decision::is_allowed);
        sent_at.extend(admitted.map(|decision| Duration::from_millis(at) + decision.wait()));
    });
    assert!(sent_at.len() > 5 * 190);
    assert!(sent_at.windows(191).all(|calls| calls[190] - calls[0] >= Duration::from_millis(999)));

    clock.advance(Duration::from_secs(5));
    (0..10).for_each(|_| ask().take_ticket().unwrap().done(Outcome::Error, None));
    assert_eq!(ask().reason(), Some(Reason::BreakerOpen));
}
