//! What a load test must show to pass.

use std::time::Duration;

use crate::Report;

/// The bounds to hold a [`Report`] to. Those that are `None` are not checked.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bounds {
    /// No run of T seconds may admit more than `burst + limit × T` tokens.
    pub limit: Option<f64>,
    /// Defaults to one second of `limit`.
    pub burst: Option<f64>,
    /// The fewest requests a second to admit, on average.
    pub min_admitted: Option<f64>,
    /// The highest 99th percentile of latency.
    pub max_p99: Option<Duration>,
    /// The most requests that may get no decision.
    pub max_errors: Option<u64>,
}

/// Of the runs of seconds that end with one second, the one furthest over the limit.
pub(crate) struct Run {
    /// Its first second, from 1.
    first: usize,
    /// The tokens that it admitted beyond what the limit allows; negative if some were left.
    pub excess: f64,
}

impl Report {
    /// Notes the limit, and each bound in [`held`](Self::held) or [`broken`](Self::broken).
    pub fn judge(&mut self, bounds: &Bounds) {
        (self.limit, self.burst) =
            (bounds.limit, bounds.limit.map(|it| bounds.burst.unwrap_or(it)));
        let admitted = self.total.admitted as f64 / self.duration.as_secs_f64();
        let (p99, errors) = (self.latency.p99, self.total.errors);
        let compare = |holds: bool, found: String, [within, beyond]: [&str; 2], bound: String| {
            (holds, format!("{found}, {} {bound}", if holds { within } else { beyond }))
        };
        let (at_most, at_least) = (["within", "over"], ["at least", "under"]);
        let verdicts = [
            (errors > 0 && errors == self.total.offered)
                .then(|| (false, "no request got a decision".to_owned())),
            self.limit_verdict(),
            bounds.min_admitted.map(|least| {
                let found = format!("{admitted:.0} admitted a second");
                compare(admitted >= least, found, at_least, least.to_string())
            }),
            bounds.max_p99.map(|most| {
                compare(p99 <= most, format!("p99 is {p99:.2?}"), at_most, format!("{most:.2?}"))
            }),
            bounds.max_errors.map(|most| {
                compare(errors <= most, format!("{errors} errors"), at_most, most.to_string())
            }),
        ];
        (self.held, self.broken) = Default::default();
        for (holds, words) in verdicts.into_iter().flatten() {
            if holds { &mut self.held } else { &mut self.broken }.push(words);
        }
    }

    fn limit_verdict(&self) -> Option<(bool, String)> {
        let (limit, burst) = self.limit.zip(self.burst)?;
        let over = (1..).zip(self.worst_runs()).filter(|(_, run)| run.excess >= 1.0);
        let worst = over.reduce(|a, b| if b.1.excess > a.1.excess { b } else { a });
        Some(match worst {
            Some((last, Run { first, excess })) => {
                (false, format!("{excess:.0} tokens over the limit in seconds {first} to {last}"))
            }
            None => {
                (true, format!("no run of T seconds admitted over {burst} + {limit} × T tokens"))
            }
        })
    }

    /// A run for each second, if there is a limit. A request is counted in the second that it was due
    /// but decided some time before its answer, so a run lasts until its last answer.
    pub(crate) fn worst_runs(&self) -> Vec<Run> {
        let Some((limit, burst)) = self.limit.zip(self.burst) else { return Vec::new() };
        // The tokens over the rate since `first`, where that sum is highest.
        let (mut first, mut over_rate, mut answered_by) = (0, 0.0, 0.0_f64);
        let mut runs = Vec::new();
        for (second, counts) in self.seconds.iter().enumerate() {
            if over_rate <= 0.0 {
                (first, over_rate) = (second + 1, 0.0);
            }
            let length = (self.duration.as_secs_f64() - second as f64).min(1.0);
            over_rate += counts.admitted as f64 * f64::from(self.cost) - limit * length;
            answered_by = (answered_by - length).max(counts.slowest_us as f64 / 1e6);
            runs.push(Run { first, excess: over_rate - limit * answered_by - burst });
        }
        runs
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Counts;

    fn broken(seconds: &[(u64, u64)]) -> Vec<String> {
        let counts = |&(admitted, slowest_ms)| Counts {
            admitted,
            slowest_us: slowest_ms * 1000,
            ..Counts::default()
        };
        let duration = Duration::from_secs(seconds.len() as u64);
        let mut report = Report {
            duration,
            cost: 1,
            seconds: seconds.iter().map(counts).collect(),
            ..Report::default()
        };
        report.judge(&Bounds { limit: Some(100.0), burst: Some(50.0), ..Bounds::default() });
        report.broken
    }

    #[test]
    fn every_run_of_seconds_is_held_to_the_limit() {
        assert!(broken(&[(150, 0), (100, 0), (0, 0), (150, 0)]).is_empty());
        assert_eq!(
            broken(&[(0, 0), (0, 0), (130, 0), (130, 0)]),
            ["10 tokens over the limit in seconds 3 to 4"]
        );
    }

    #[test]
    fn a_slow_answer_may_have_been_decided_in_the_next_second() {
        assert!(broken(&[(160, 100)]).is_empty());
        assert_eq!(broken(&[(161, 100)]), ["1 tokens over the limit in seconds 1 to 1"]);
    }
}
