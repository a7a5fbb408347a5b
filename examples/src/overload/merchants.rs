//! Four merchants under one total, two of which turn loud, with and without `fair`.

use std::ops::Range;
use std::time::{Duration, Instant};

use sluicegate::{Limiter, ManualClock, Rules, Timestamp};

use super::poisson;

/// The total, in requests a second.
pub const TOTAL: f64 = 500.0;
/// The length of a run.
pub const SECONDS: usize = 30;
/// The seconds in which all are loud that ever are, once that has lasted for two.
pub const CONTENDED: Range<usize> = 14..24;
/// How many nodes share a store.
const NODES: usize = 3;

/// One of those who share the total.
#[derive(Clone, Debug)]
pub struct Merchant {
    /// What the plot calls it.
    pub name: &'static str,
    /// `gold` has three times the weight.
    pub plan: &'static str,
    /// Its usual requests a second.
    usual: f64,
    /// The further ones that it sends in these seconds.
    surge: Option<(f64, Range<u64>)>,
}

/// They usually ask for two thirds of the total.
pub const MERCHANTS: [Merchant; 4] = [
    Merchant { name: "A retry loop", plan: "free", usual: 80.0, surge: Some((1420.0, 6..24)) },
    Merchant { name: "A sale, weight 3", plan: "gold", usual: 150.0, surge: Some((450.0, 12..24)) },
    Merchant { name: "Steady", plan: "free", usual: 80.0, surge: None },
    Merchant { name: "Small", plan: "free", usual: 20.0, surge: None },
];

/// One merchant's requests in each second.
#[derive(Clone, Copy, Debug, Default)]
pub struct Served {
    /// Those that it sent.
    pub asked: [f64; SECONDS],
    /// Those that were admitted.
    pub admitted: [f64; SECONDS],
}

impl Served {
    /// The requests a second that it sent, and that were admitted, in the [`CONTENDED`] seconds.
    pub fn contended(&self) -> (f64, f64) {
        let mean = |each: &[f64]| each[CONTENDED].iter().sum::<f64>() / CONTENDED.len() as f64;
        (mean(&self.asked), mean(&self.admitted))
    }
}

/// Each request's time and merchant, in order.
fn requests(random: &mut fastrand::Rng) -> Vec<(Duration, usize)> {
    let mut requests = Vec::new();
    for (index, merchant) in MERCHANTS.iter().enumerate() {
        let usual = (merchant.usual, 0..SECONDS as u64);
        for (rate, seconds) in merchant.surge.iter().chain([&usual]) {
            let [start, end] = [seconds.start, seconds.end].map(Duration::from_secs);
            let times = poisson(*rate, end - start, random.u64(..));
            requests.extend(times.map(|time| (start + time, index)));
        }
    }
    requests.sort();
    requests
}

/// Runs the merchants on one node with a manual clock or, given a `store`, in real time on three nodes
/// that share it. There each merchant sends two thirds of its requests to one node.
pub fn share_total(is_fair: bool, store: Option<&str>, seed: u64) -> anyhow::Result<[Served; 4]> {
    let fair = ", fair: {per: [merchant], weights: [{when: {plan: gold}, weight: 3}]}";
    let fields = if is_fair { fair } else { "" };
    let rules = Rules::parse(&format!("rules: [{{name: total, limit: {TOTAL}/s{fields}}}]"))?;
    let (clock, builder) = (ManualClock::default(), || Limiter::builder().rules(rules.clone()));
    let nodes: Vec<_> = match store {
        Some(url) => (0..NODES).map(|_| builder().store(url).build()).collect::<Result<_, _>>()?,
        None => vec![builder().clock(clock.clone()).build()?],
    };

    let (mut random, mut served) = (fastrand::Rng::with_seed(seed), [Served::default(); 4]);
    let (requests, started) = (requests(&mut random), Instant::now());
    for (time, index) in requests {
        match store {
            Some(_) => std::thread::sleep(time.saturating_sub(started.elapsed())),
            None => clock.set(Timestamp::EPOCH + time.into()),
        }
        let node = if random.bool() { index } else { random.usize(..NODES) };
        let Merchant { name, plan, .. } = MERCHANTS[index];
        let decision = nodes[node % nodes.len()].check(&[("merchant", name), ("plan", plan)]);
        let second = time.as_secs() as usize;
        served[index].asked[second] += 1.0;
        served[index].admitted[second] += f64::from(decision.is_allowed());
    }
    Ok(served)
}
