//! A backend under twice the load that it can take, which loses half its workers and gets them back.
//!
//! [`simulate`] runs that on a manual clock and [`serve`] for real; both give a [`Timeline`].

mod merchants;
mod neighbour;
mod plot;
mod real;
mod simulation;
mod timeline;

use std::time::Duration;

pub use merchants::{MERCHANTS, Merchant, Served, share_total};
pub use neighbour::{Neighbours, retry_loop};
pub use plot::{plot, plot_shares};
pub use real::serve;
pub use simulation::{Policy, simulate};
pub use timeline::{Figures, Timeline};

/// The `target_latency` of the adaptive rule. A response within twice this counts as goodput.
pub const TARGET: Duration = Duration::from_millis(100);
/// The mean time that a worker spends on a call.
const WORK: Duration = Duration::from_millis(20);

/// The size and length of a run.
#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    /// The backend's workers, each of which finishes 50 calls a second.
    pub workers: usize,
    /// The seconds in each of the three phases: whole, halved and whole again.
    pub phase: usize,
    /// Seeds arrivals and work.
    pub seed: u64,
}

impl Scenario {
    /// The calls a second that the whole backend can finish.
    pub fn capacity(&self) -> f64 {
        self.workers as f64 / WORK.as_secs_f64()
    }

    fn length(&self) -> Duration {
        Duration::from_secs(3 * self.phase as u64)
    }

    fn workers_at(&self, time: Duration) -> usize {
        if time.as_secs() as usize / self.phase == 1 { self.workers / 2 } else { self.workers }
    }

    /// A rule that starts at the backend's capacity, or at one node's share of it.
    fn adaptive_rule(&self, nodes: usize) -> String {
        let [limit, min, max] = [1.0, 0.2, 1.6].map(|it| (it * self.capacity()) as usize / nodes);
        let target = TARGET.as_millis();
        format!(
            "limit: {limit}/s, adaptive: {{min: {min}/s, max: {max}/s, target_latency: {target}ms}}"
        )
    }

    /// The times at which requests arrive.
    fn arrivals(&self) -> impl Iterator<Item = Duration> + use<> {
        poisson(2.0 * self.capacity(), self.length(), self.seed)
    }
}

fn exponential(mean: Duration, random: &mut fastrand::Rng) -> Duration {
    mean.mul_f64(-(1.0 - random.f64()).ln())
}

fn poisson(rate: f64, length: Duration, seed: u64) -> impl Iterator<Item = Duration> {
    let (mut random, gap) = (fastrand::Rng::with_seed(seed), Duration::from_secs_f64(1.0 / rate));
    let next = move |time: &Duration| Some(*time + exponential(gap, &mut random));
    std::iter::successors(Some(Duration::ZERO), next).take_while(move |time| *time < length)
}

/// The time that one call takes a worker: half of it fixed, and half random.
fn work(random: &mut fastrand::Rng) -> Duration {
    WORK / 2 + exponential(WORK / 2, random)
}
