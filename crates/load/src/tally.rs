//! Counting answers as they come.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;

use crate::{Counts, Latency, Plan, Report};

/// Further kinds of error are counted without being named.
const CAUSES_MAX: usize = 16;
const CAUSE_CHARS_MAX: usize = 200;

/// What a server said to a request.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Answer {
    Decided { admitted: bool, degraded: bool },
    Failed(String),
}

impl Answer {
    pub(crate) fn of(admitted: bool) -> Self {
        Self::Decided { admitted, degraded: false }
    }
}

pub(crate) struct Tally {
    pub(crate) started: Instant,
    pub(crate) seconds: Vec<Counts>,
    targets: Vec<Counts>,
    latency_us: Histogram<u64>,
    causes: BTreeMap<String, u64>,
}

impl Tally {
    pub(crate) fn new(plan: &Plan) -> Self {
        Self {
            started: Instant::now(),
            seconds: vec![Counts::default(); plan.duration.as_secs_f64().ceil() as usize],
            targets: vec![Counts::default(); plan.targets.len()],
            latency_us: Histogram::new(3).expect("three digits is a valid precision"),
            causes: BTreeMap::new(),
        }
    }

    /// Counts an answer in the second that its request was due.
    pub(crate) fn record(
        &mut self,
        target: usize,
        due: Instant,
        answered: Instant,
        answer: &Answer,
    ) {
        let latency_us = answered.saturating_duration_since(due).as_micros() as u64;
        let mut counts = Counts { offered: 1, ..Counts::default() };
        match answer {
            &Answer::Decided { admitted, degraded } => {
                (counts.admitted, counts.denied, counts.degraded) =
                    (admitted.into(), (!admitted).into(), degraded.into());
                counts.slowest_us = latency_us;
                self.latency_us.record(latency_us).expect("the histogram grows to fit");
            }
            Answer::Failed(cause) => {
                counts.errors = 1;
                let cause: String = cause
                    .chars()
                    .take(CAUSE_CHARS_MAX)
                    .map(|c| if c.is_control() { ' ' } else { c })
                    .collect();
                if self.causes.len() < CAUSES_MAX || self.causes.contains_key(&cause) {
                    *self.causes.entry(cause).or_default() += 1;
                }
            }
        }
        let second = (due.saturating_duration_since(self.started).as_secs() as usize)
            .min(self.seconds.len() - 1);
        self.seconds[second].add(&counts);
        self.targets[target].add(&counts);
    }

    pub(crate) fn report(&self, plan: &Plan) -> Report {
        let mut total = Counts::default();
        self.seconds.iter().for_each(|second| total.add(second));
        let at = |quantile| {
            Duration::from_micros(self.latency_us.value_at_quantile(quantile).min(total.slowest_us))
        };
        Report {
            duration: plan.duration,
            cost: plan.cost,
            total,
            seconds: self.seconds.clone(),
            targets: plan
                .targets
                .iter()
                .map(ToString::to_string)
                .zip(self.targets.iter().copied())
                .collect(),
            latency: Latency {
                p50: at(0.5),
                p90: at(0.9),
                p99: at(0.99),
                p999: at(0.999),
                max: at(1.0),
            },
            causes: self.causes.clone(),
            ..Report::default()
        }
    }
}
