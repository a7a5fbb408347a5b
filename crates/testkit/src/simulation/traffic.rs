//! Seeded traffic for a fleet.

use sluicegate_core::Micros;

/// How requests are spread over nodes and time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Every node gets the same.
    Even,
    /// One node gets half of all, and every 1.3 s another takes over.
    MovingHotNode,
    /// Every two seconds, the load is a hundred times as high for 30 ms.
    Spikes,
    /// From [`Traffic::TURNS_HOT`] on, half of all requests are from one further merchant, on one node.
    HotMerchant,
    /// From [`Traffic::TURNS_HOT`] on, there are 100,000 requests a second.
    OneSpike,
}

/// A Poisson stream of requests.
#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    /// Drives all that is random.
    pub seed: u64,
    /// How many nodes get requests.
    pub nodes: usize,
    /// The requests a second, over all of them.
    pub per_second: f64,
    /// How they are spread.
    pub shape: Shape,
    /// How many merchants send them, the nth of them 1/n as many as the first. May be none.
    pub merchants: u32,
    /// Costs are even from 1 to this.
    pub cost_max: u64,
    /// How long it lasts.
    pub duration: Micros,
}

/// One request.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    /// The time since the start.
    pub after: Micros,
    /// The node that gets it.
    pub node: usize,
    /// Its merchant, counted from 1.
    pub merchant: Option<u32>,
    /// Its cost.
    pub cost: u64,
}

impl Traffic {
    /// When a shape that changes once does so.
    pub const TURNS_HOT: Micros = Micros::from_secs(5);

    /// The requests, in order.
    pub fn arrivals(self) -> impl Iterator<Item = Arrival> {
        let mut random = fastrand::Rng::with_seed(self.seed);
        let add = |sum: &mut f64, rank| {
            *sum += 1.0 / f64::from(rank);
            Some(*sum)
        };
        let popularity: Vec<f64> = (1..=self.merchants).scan(0.0, add).collect();
        let mut seconds = 0.0_f64;
        std::iter::from_fn(move || {
            let is_spike = self.shape == Shape::Spikes && seconds % 2.0 > 1.97;
            let has_turned = seconds >= Self::TURNS_HOT.as_secs_f64();
            let pace = match self.shape {
                Shape::OneSpike if has_turned => 100_000.0,
                _ => self.per_second * if is_spike { 100.0 } else { 1.0 },
            };
            let is_hot = self.shape == Shape::HotMerchant && has_turned && random.bool();
            seconds -= (1.0 - random.f64()).ln() / pace;
            let hot = (seconds / 1.3) as usize;
            let node = match self.shape {
                Shape::MovingHotNode if self.nodes == 1 || random.bool() => hot,
                Shape::MovingHotNode => hot + random.usize(1..self.nodes),
                _ if is_hot => 0,
                _ => random.usize(..self.nodes),
            };
            let merchant = popularity.last().map(|all| {
                if is_hot {
                    return self.merchants + 1;
                }
                let drawn = random.f64() * all;
                popularity.partition_point(|&sum| sum < drawn) as u32 + 1
            });
            let (after, cost) = (Micros((seconds * 1e6) as u64), random.u64(1..=self.cost_max));
            (after < self.duration).then_some(Arrival {
                after,
                node: node % self.nodes,
                merchant,
                cost,
            })
        })
    }
}
