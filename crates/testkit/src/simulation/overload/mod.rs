//! Priorities and fair shares, held against shares that are worked out by hand.

mod tests;

use std::ops::Range;
use std::sync::mpsc;

use fastrand::Rng;
use sluicegate_core::engine::{Begun, Decided, Engine, Matching, TICK};
use sluicegate_core::stage::{Shedding, Terms};
use sluicegate_core::{Micros, Operation, Policy, Timestamp};

use super::node::alone;
use super::world::{self, START};
use super::{Audit, Faults, Scenario, Shape, Traffic, Upset};

/// Where the requests are decided.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Nodes {
    /// In the memory of one node.
    Alone,
    /// On so many nodes with a shared store. Each stream favours another: its nth gets 1/n as much.
    Fleet(usize),
}

/// A Poisson stream of requests, from one merchant or spread evenly over several.
#[derive(Clone, Debug)]
struct Stream {
    api: &'static str,
    plan: &'static str,
    merchants: u32,
    per_second: f64,
    cost: u64,
    seconds: Range<f64>,
}

fn stream(per_second: f64) -> Stream {
    Stream {
        api: "browse",
        plan: "free",
        merchants: 1,
        per_second,
        cost: 1,
        seconds: 0.0..f64::MAX,
    }
}

/// What to simulate.
#[derive(Clone, Debug)]
struct Overload {
    /// The fields of the total's rule, and of each merchant's.
    total: String,
    merchant: &'static str,
    nodes: Nodes,
    streams: Vec<Stream>,
    seconds: f64,
    /// When the store refuses connections.
    outage: Range<f64>,
    seed: u64,
}

/// A request, and what became of it.
#[derive(Clone, Copy)]
struct Sent {
    at: f64,
    stream: usize,
    node: usize,
    merchant: u32,
    cost: u64,
    is_admitted: bool,
    /// Whether the total had no room for it or shed it, in shadow mode too.
    is_held_back: bool,
}

struct Run {
    sent: Vec<Sent>,
    /// What the first node said at the end, and the keys that it remembered.
    shedding: Vec<Shedding>,
    keys: usize,
    round_trips: u64,
    /// The bytes of all nodes' reports at the end.
    report_bytes: usize,
}

fn time(seconds: f64) -> Timestamp {
    START + Micros((seconds * 1e6) as u64)
}

impl Overload {
    fn scenario(&self) -> Scenario {
        let nodes = if let Nodes::Fleet(count) = self.nodes { count } else { 1 };
        Scenario {
            traffic: Traffic {
                seed: self.seed,
                nodes,
                per_second: 0.0,
                shape: Shape::Even,
                merchants: 0,
                cost_max: 1,
                duration: time(self.seconds).since(START),
            },
            total: self.total.clone(),
            merchant: self.merchant.to_owned(),
            daily: None,
            payments: false,
            faults: Faults::NONE,
            warm_after: Micros::ZERO,
        }
    }

    fn requests(&self, nodes: usize) -> Vec<Sent> {
        let (mut random, mut requests) = (Rng::with_seed(self.seed), Vec::new());
        let skew: Vec<_> = (0..nodes).flat_map(|nth| vec![nth; 2520 / (nth + 1)]).collect();
        for (index, stream) in self.streams.iter().enumerate() {
            let mut at = stream.seconds.start;
            loop {
                at -= (1.0 - random.f64()).ln() / stream.per_second;
                if at >= stream.seconds.end.min(self.seconds) {
                    break;
                }
                requests.push(Sent {
                    at,
                    stream: index,
                    node: (index + skew[random.usize(..skew.len())]) % nodes,
                    merchant: (index as u32) << 24 | random.u32(..stream.merchants),
                    cost: stream.cost,
                    is_admitted: false,
                    is_held_back: false,
                });
            }
        }
        requests.sort_by(|one, other| one.at.total_cmp(&other.at));
        requests
    }

    fn ask(
        &self,
        (engine, policy): (&Engine, &std::sync::Arc<Policy>),
        sent: Sent,
        now: sluicegate_core::Now,
        sender: mpsc::Sender<Sent>,
    ) {
        let (stream, merchant) = (&self.streams[sent.stream], sent.merchant.to_string());
        let attributes = [("api", stream.api), ("plan", stream.plan), ("merchant", &merchant)];
        let attributes = attributes.map(|(name, value)| (name.as_bytes(), value.as_bytes()));
        let done = move |decided: Decided<'_>| {
            let (is_admitted, is_held_back) =
                (decided.ruling.fit.fits(), !decided.ops[0].fit().fits());
            _ = sender.send(Sent { is_admitted, is_held_back, ..sent });
        };
        let request = Matching(attributes.into_iter(), Terms::take(sent.cost));
        if let Begun::Waiting(waiting) = engine.begin(policy, request, now, done.clone()) {
            engine.enqueue(*waiting, done);
        }
    }

    fn run(&self) -> Run {
        let (scenario, (sender, receiver)) = (self.scenario(), mpsc::channel());
        let requests = self.requests(scenario.traffic.nodes);
        let ending = |engine: &Engine, round_trips| Run {
            sent: receiver.try_iter().collect(),
            shedding: engine.protections().shedding(),
            keys: engine.protections().keys(),
            round_trips,
            report_bytes: (engine.membership().excerpt(&["fair.1"]).values().flatten())
                .map(|(_, report)| report.to_string().len())
                .sum(),
        };
        if self.nodes == Nodes::Alone {
            let ((engine, policy), mut tick) = (alone(scenario.rules()), START);
            let mut audit = Audit::default();
            for sent in requests {
                while tick <= time(sent.at) {
                    engine.tick_stages(tick);
                    tick = tick + TICK;
                }
                self.ask((&engine, &policy), sent, time(sent.at).into(), sender.clone());
            }
            let run = ending(&engine, 0);
            for sent in run.sent.iter().filter(|sent| sent.is_admitted && !sent.is_held_back) {
                audit.record(time(sent.at), sent.cost);
            }
            assert_eq!(audit.over(scenario.rules().list()[0].quota), 0, "{self:?}");
            return run;
        }
        let mut world = world::start(&scenario);
        for sent in requests {
            world.run_until(time(sent.at));
            if self.outage.contains(&sent.at) && world.outages.is_empty() {
                world.outages.push((Upset::Failover, 0, time(self.outage.end)));
            }
            let node = &world.nodes[sent.node];
            self.ask((&node.engine, &node.policy), sent, node.now(time(sent.at)), sender.clone());
            world.drive(sent.node);
        }
        ending(&world.nodes[0].engine, world.outcome.steady.1)
    }
}

impl Run {
    /// The tokens a second of the requests in a span of time that `counts`.
    fn rate(&self, seconds: &Range<f64>, counts: impl Fn(&Sent) -> bool) -> f64 {
        let sent = self.sent.iter().filter(|sent| seconds.contains(&sent.at) && counts(sent));
        sent.map(|sent| sent.cost as f64).sum::<f64>() / (seconds.end - seconds.start)
    }

    fn asked(&self, stream: usize, seconds: &Range<f64>) -> f64 {
        self.rate(seconds, |sent| sent.stream == stream)
    }

    fn served(&self, stream: usize, seconds: &Range<f64>) -> f64 {
        self.rate(seconds, |sent| sent.stream == stream && sent.is_admitted && !sent.is_held_back)
    }
}
