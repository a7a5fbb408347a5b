//! The simulation's traffic, sent in real time to ten limiters on a real Redis.

use std::collections::BTreeMap;
use std::thread::sleep;

use sluicegate::store::{StoreOptions, StoreStatus};
use sluicegate::{Attribute, Item, Limiter, ManualClock};
use sluicegate_core::Operation;
use sluicegate_testkit::redis::{Form, Redis};
use sluicegate_testkit::simulation::{Audit, Outcome};
use sluicegate_testkit::wait_until;

use crate::Case;

const SECONDS: u64 = 3;

pub fn run() {
    let redis = Redis::start(Form::Standalone);
    let title =
        format!("Ten limiters on Redis, 5,000/s for {SECONDS} s once warm; heartbeats included");
    Case::table(&title, &["Degraded"]);
    let only =
        std::env::var("MERCHANTS").ok().map(|it| it.parse::<u32>().expect("MERCHANTS is a number"));
    for case in
        Case::all().into_iter().filter(|case| only.is_none_or(|only| case.merchants == only))
    {
        let outcome = measure(case, &redis.url());
        case.row(outcome, &[&outcome.degraded]);
    }
}

fn measure(case: Case, url: &str) -> Outcome {
    let scenario = case.scenario(SECONDS);
    let mut options = StoreOptions::from(url);
    options.key_prefix = format!("bench-{}", fastrand::u64(..));
    let start =
        |_| Limiter::builder().store(options.clone()).rules(scenario.rules()).build().unwrap();
    let nodes: Vec<_> = (0..scenario.traffic.nodes).map(start).collect();
    let sum = |figure: fn(StoreStatus) -> u64| {
        nodes.iter().filter_map(Limiter::store_status).map(figure).sum::<u64>()
    };
    let size = nodes.len() as u64;
    wait_until("each node knows of all", || sum(|status| status.fleet_size.into()) == size * size);

    let round_trips = || sum(|status| status.round_trips + status.heartbeats);
    let started = nodes[0].now();
    let (mut sent, mut warm) = (Vec::new(), None);
    for arrival in scenario.traffic.arrivals() {
        let (node, merchant) = (&nodes[arrival.node], arrival.merchant.map(u32::to_be_bytes));
        sleep((started + arrival.after).since(node.now()).into());
        if warm.is_none() && arrival.after >= scenario.warm_after {
            warm = Some((sent.len(), round_trips()));
        }
        let attribute =
            merchant.as_ref().map(|merchant| -> Attribute<'_> { (b"merchant", merchant) });
        sent.push((
            node.now(),
            arrival.merchant,
            node.submit(&[Item::new(attribute.as_slice(), 1)]),
        ));
    }
    let (early, before) = warm.expect("the run outlasts its warming");
    let steady = ((sent.len() - early) as u64, round_trips() - before);

    let (mut outcome, clock) = (Outcome { steady, ..Outcome::default() }, ManualClock::default());
    let central = Limiter::builder().rules(scenario.rules()).clock(clock.clone()).build().unwrap();
    let mut audits = BTreeMap::<u32, Audit>::new();
    for (position, (sent_at, merchant, report)) in sent.into_iter().enumerate() {
        let (report, attribute) =
            (report.wait(), merchant.map(|merchant| ("merchant", merchant.to_be_bytes())));
        clock.set(sent_at);
        let by_one = central.check(attribute.as_slice()).is_allowed();
        outcome.steady_admitted.0 += u64::from(position >= early && report.decision.is_allowed());
        outcome.steady_admitted.1 += u64::from(position >= early && by_one);
        for op in report
            .operations()
            .iter()
            .filter(|op| report.decision.is_allowed() && !op.is_degraded())
        {
            // The store and the nodes date what they admit by this same machine's clock.
            let bucket = merchant.filter(|_| op.bucket.as_str() == "merchant").unwrap_or(0);
            audits.entry(bucket).or_default().record(op.verdict.at, 1);
        }
    }
    outcome.over = scenario.over(audits);
    Outcome { degraded: sum(|status| status.degraded_decisions), ..outcome }
}
