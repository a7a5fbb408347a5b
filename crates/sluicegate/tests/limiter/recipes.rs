//! The recipes of `docs/recipes.md`, with the rules as they are written there.

use sluicegate::{Limiter, ManualClock, Micros, Outcome, Reason, Request, Rules, Timestamp};

use crate::{Bench, NONE, START};

fn recipe(heading: &str) -> Bench {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/recipes.md");
    let page = std::fs::read_to_string(path).unwrap();
    let (_, section) = page.split_once(&format!("## {heading}\n\n```yaml\n")).unwrap();
    let (rules, clock) =
        (Rules::parse(section.split_once("```").unwrap().0).unwrap(), ManualClock::at(START));
    Bench { limiter: Limiter::builder().rules(rules).clock(clock.clone()).build().unwrap(), clock }
}

#[test]
fn a_cards_daily_amount_and_count() {
    let Bench { limiter, .. } = recipe("A card's daily amount and count");
    let card = [("api", "pay"), ("card", "4111111111111111")];
    let pay = |amount, order: u32| {
        limiter.ask(Request::new(&card).cost(amount).id(&order.to_string())).wait()
    };
    assert!(pay(30_000, 0).is_allowed() && pay(30_000, 0).is_replayed());
    assert_eq!(
        (pay(30_000, 1).reason(), pay(30_000, 1).rule()),
        (Some(Reason::Limit), Some("amount"))
    );
    limiter.settle(b"0", 0).wait().unwrap();
    assert!((1..=20).all(|order| pay(2000, order).is_allowed()));
    assert_eq!((pay(1, 21).reason(), pay(1, 21).rule()), (Some(Reason::Limit), Some("count")));
}

#[test]
fn a_pin_lock() {
    let (bench, card) = (recipe("A PIN lock"), [("api", "pin"), ("card", "c1")]);
    let attempt = |outcome| bench.check(&card).take_ticket().unwrap().done(outcome, None);
    let four_wrong = [Outcome::Error; 4];
    [&four_wrong[..], &[Outcome::Ok], &four_wrong].concat().into_iter().for_each(attempt);
    bench.at(600.0);
    attempt(Outcome::Error);
    assert_eq!(bench.at(1499.0).check(&card).reason(), Some(Reason::Locked));
    assert!(bench.at(1500.0).check(&card).is_allowed());
}

#[test]
fn monthly_plans() {
    let (Bench { limiter, .. }, merchant) = (recipe("Monthly plans"), [("merchant", "m1")]);
    assert_eq!(
        [900, 900].map(|cost| limiter.check_cost(&merchant, cost).is_allowed()),
        [true, false]
    );
    assert_eq!(
        limiter.take_usage_notices().iter().map(|it| it.percent).collect::<Vec<_>>(),
        [80.0]
    );
    limiter.live().table("plans").unwrap().set("m1", "silver", "billing").unwrap();
    assert_eq!(limiter.check_cost(&merchant, 900).remaining(), Some(98_200));
    let page = limiter.usage("monthly", Some("2027-01"), None).wait().unwrap();
    assert_eq!((page.keys[0].used, page.keys[0].limit), (1800, Some(100_000)));
}

#[test]
fn a_sale() {
    let bench = recipe("A sale");
    let start: Timestamp = "2030-11-10T16:00:00Z".parse::<jiff::Timestamp>().unwrap().into();
    for (minutes, passes) in [(0, 100), (1, 900), (120, 900), (121, 100)] {
        bench.clock.set(start - Micros::from_secs(60) + Micros::from_secs(60 * minutes));
        assert_eq!(bench.passes(1000, NONE), passes, "at minute {minutes}");
    }
}
