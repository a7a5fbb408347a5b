//! What a load test does.

use std::time::{Duration, SystemTime};

use crate::{Counts, Keys, Rate, Report, Target};

const DURATION_MAX: Duration = Duration::from_secs(24 * 3600);
const CONNECTIONS_MAX: usize = 100_000;
const DEPTH_MAX: usize = 4096;
const THREADS_MAX: usize = 256;

/// A load test. Start from [`Plan::new`] and change what differs.
#[derive(Clone)]
#[non_exhaustive]
pub struct Plan {
    /// The servers.
    pub targets: Vec<Target>,
    /// How long requests are sent for.
    pub duration: Duration,
    /// How many a second; `None` for as many as are answered.
    pub rate: Option<Rate>,
    /// Each request's attributes. `{key}` in a value stands for the key's number.
    pub attributes: Vec<(String, String)>,
    /// How the key is drawn.
    pub keys: Keys,
    /// Each request's cost.
    pub cost: u32,
    /// The connections, shared out among the targets by weight, at least one each.
    pub connections: usize,
    /// The requests in flight on one connection. HTTP has one.
    pub depth: usize,
    /// A request that is unanswered this long after it was due is an error.
    pub timeout: Duration,
    /// The servers' `--token`.
    pub token: Option<String>,
    /// The threads that drive the connections.
    pub threads: usize,
    /// Seeds the keys and the choice of target.
    pub seed: u64,
}

/// Why a load test could not start.
#[derive(Debug, thiserror::Error)]
pub enum PlanError {
    /// A setting is out of range or does not suit a target's protocol.
    #[error("{0}")]
    Invalid(String),
    /// A target could not be reached at the start.
    #[error("{target}: {cause}")]
    Unreachable {
        /// The target.
        target: String,
        /// What went wrong.
        cause: String,
    },
}

impl Plan {
    /// Requests of cost 1 with no attributes, flat out on 16 connections.
    pub fn new(targets: Vec<Target>, duration: Duration) -> Self {
        Self {
            targets,
            duration,
            rate: None,
            attributes: Vec::new(),
            keys: Keys::ONE,
            cost: 1,
            connections: 16,
            depth: 1,
            timeout: Duration::from_secs(2),
            token: None,
            threads: 1,
            seed: 0,
        }
    }

    /// Runs the test, which takes at most `duration` and twice `timeout` once it has connected. `progress`
    /// is shown the counts of each second that has passed. Call it outside any async runtime.
    pub fn run(&self, progress: impl FnMut(&[Counts])) -> Result<Report, PlanError> {
        let within = |name: &str, value: usize, most: usize| {
            (1..=most)
                .contains(&value)
                .then_some(())
                .ok_or_else(|| PlanError::Invalid(format!("{name} must be from 1 to {most}")))
        };
        within("the number of targets", self.targets.len(), CONNECTIONS_MAX)?;
        within("connections", self.connections, CONNECTIONS_MAX)?;
        within("depth", self.depth, DEPTH_MAX)?;
        within("threads", self.threads, THREADS_MAX)?;
        if [self.duration, self.timeout].iter().any(|time| time.is_zero() || *time > DURATION_MAX) {
            return Err(PlanError::Invalid(
                "the duration and the timeout must be above zero and at most 24 hours".into(),
            ));
        }
        let started = Some(SystemTime::now());
        Ok(Report { started, ..crate::run::run(self, progress)? })
    }
}
