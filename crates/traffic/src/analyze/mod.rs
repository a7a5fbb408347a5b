//! Who calls what, and how hard.

mod apis;
mod callers;
mod chart;
mod html;
mod pace;
mod suggest;
mod tables;
#[cfg(test)]
mod tests;
mod timeline;

use serde::Serialize;
use sluicegate::{Micros, Rules, Timestamp};
use sluicegate_core::rules::RuleBuilder;

pub use self::apis::Api;
use self::apis::{Apis, Volume};
use self::callers::Crowd;
pub use self::callers::{Caller, Callers};
pub use self::pace::Percentiles;
pub use self::timeline::{Point, Timeline};
use crate::log::{Batch, Requests, Wanted};
use crate::text::{optional_rfc3339, quoted};
use crate::{Error, Input, ReadOptions, Reading};

const USUAL_CALLERS: [&str; 3] = ["user", "merchant", "ip"];

/// Finds who calls what in logs, and how hard.
///
/// ```
/// use sluicegate_traffic::{Analyzer, Input, ReadOptions};
///
/// let log = "time,ip,path\n1738108815,192.0.2.1,/orders/17\n1738108815,192.0.2.2,/orders/18\n";
/// let analyzer = Analyzer { suggest: true, ..Analyzer::default() };
/// let analysis = analyzer.run(&[Input::bytes("orders.csv", log)], &ReadOptions::default())?;
/// assert_eq!((analysis.apis[0].name.as_str(), analysis.apis[0].per_second.max), ("/orders/*", 2));
/// assert!(analysis.suggested_rules.unwrap().contains("per: [ip]"));
/// # Ok::<(), sluicegate_traffic::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Analyzer {
    /// The attributes that tell callers apart; if none, `user`, `merchant` and `ip`.
    pub callers: Vec<String>,
    /// Whether to suggest rules, which reads the logs a second time.
    pub suggest: bool,
}

/// What an [`Analyzer`] found. It serializes as `analyze --json`, and displays as `analyze`'s tables.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Analysis {
    /// How many requests there were.
    pub requests: u64,
    /// The lines that were skipped, and any warnings.
    #[serde(flatten)]
    pub reading: Reading,
    /// The second of the first request.
    #[serde(serialize_with = "optional_rfc3339")]
    pub first: Option<Timestamp>,
    /// The second of the last.
    #[serde(serialize_with = "optional_rfc3339")]
    pub last: Option<Timestamp>,
    /// The busiest second.
    #[serde(serialize_with = "optional_rfc3339")]
    pub peak_at: Option<Timestamp>,
    /// Requests a second, over the seconds that had any.
    pub per_second: Percentiles,
    /// Requests a minute, over the minutes that had any.
    pub per_minute: Percentiles,
    /// Volume over time.
    pub timeline: Timeline,
    /// How many APIs were called.
    pub distinct_apis: u64,
    /// The busiest of them.
    pub apis: Vec<Api>,
    /// The callers, by each attribute that any request had.
    pub callers: Vec<Callers>,
    /// A rules file with the evidence for each limit, if one was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suggested_rules: Option<String>,
}

impl Analyzer {
    /// Analyzes the logs, merged in time order.
    pub fn run(&self, logs: &[Input], options: &ReadOptions) -> Result<Analysis, Error> {
        if !self.suggest {
            return self.measure(logs, options);
        }
        let logs = logs.iter().map(Input::repeatable).collect::<Result<Vec<_>, _>>()?;
        let analysis = self.measure(&logs, options)?;
        Ok(Analysis {
            suggested_rules: Some(suggest::rules_file(&analysis, &logs, options)?),
            ..analysis
        })
    }

    fn measure(&self, logs: &[Input], options: &ReadOptions) -> Result<Analysis, Error> {
        let callers = if self.callers.is_empty() {
            USUAL_CALLERS.map(String::from).into()
        } else {
            self.callers.clone()
        };
        let keying = keying(&callers)?;
        let names = [vec!["api".to_owned(), "path".to_owned()], callers.clone()].concat();
        let mut requests = Requests::open(
            logs,
            options,
            Wanted { attributes: &names, costs_matter: false, outcomes: false },
        )?;

        let (mut volume, mut timeline, mut apis) =
            (Volume::default(), Timeline::default(), Apis::new());
        let mut crowds: Vec<Crowd> = callers.iter().map(|_| Crowd::new()).collect();
        let (mut batch, mut first, mut last) = (Batch::default(), None, None);
        while requests.next(&mut batch)? {
            let mut in_batch = 0;
            for request in batch.requests() {
                let count = request.event.count.map_or(1, u64::from);
                in_batch += count;
                let mut values = request.values(&names);
                let mut next = || values.next().and_then(|(_, value)| value);
                apis.add(next(), next(), batch.second, count);
                let attributes = values.filter_map(|(name, value)| Some((name.as_bytes(), value?)));
                keying.select(attributes, request.event.time, |selected| {
                    crowds[selected.index].add(&selected.key, batch.second, count);
                });
            }
            volume.add(batch.second, in_batch);
            let time = start_of(batch.second);
            timeline.add(Point {
                time,
                requests: in_batch,
                peak_per_second: volume.seconds.pace.current(),
            });
            (first, last) = (first.or(Some(time)), Some(time));
        }

        let mut reading = requests.finish()?;
        let (distinct_apis, apis) = apis.finish(&keying);
        let all = crowds
            .into_iter()
            .enumerate()
            .map(|(index, crowd)| crowd.finish(&callers[index], |key| keying.show_key(index, key)));
        let (callers, absent): (Vec<_>, Vec<_>) = all.partition(|callers| callers.distinct > 0);
        if !absent.is_empty()
            && volume.requests > 0
            && (callers.is_empty() || !self.callers.is_empty())
        {
            let names: Vec<_> =
                absent.iter().map(|callers| quoted(callers.attribute.as_bytes())).collect();
            reading.warnings.push(format!(
                "no request has {}; name the callers' field with --by",
                names.join(" or ")
            ));
        }
        Ok(Analysis {
            requests: volume.requests,
            reading,
            first,
            last,
            peak_at: first.map(|_| start_of(volume.seconds.pace.peak_period)),
            per_second: volume.seconds.finish(),
            per_minute: volume.minutes.finish(),
            timeline: timeline.finish(),
            distinct_apis,
            apis,
            callers,
            suggested_rules: None,
        })
    }
}

/// A rule for each attribute, so that callers are told apart exactly as a limit on them will.
fn keying(callers: &[String]) -> Result<Rules, Error> {
    let rule = |(index, name): (usize, &String)| {
        RuleBuilder::new(format!("by-{index}"), "1/s").matching(name, ["*"]).per([name])
    };
    Rules::build(callers.iter().enumerate().map(rule))
        .map_err(|cause| Error::Unusable(format!("--by: {cause}")))
}

fn start_of(second: u64) -> Timestamp {
    Timestamp::EPOCH + Micros::from_secs(second)
}
