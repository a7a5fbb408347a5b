//! Tests of a rules file: requests with their times and the decisions expected of them.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde_json::Value;
use sluicegate::{Micros, Outcome, Rules, Timestamp};
use sluicegate_core::TOKENS_MAX;
use sluicegate_core::rules::parse_duration;

use super::trial::Trial;
use super::{TableFile, tables};
use crate::Error;
use crate::log::{Event, MICROS_END};
use crate::text::{counted, escaped, quoted};

/// 2030-01-01T00:00:00Z. A fixed start gives the same result on every run.
const START: Timestamp = Timestamp(1_893_456_000_000_000);
/// Some seconds of work.
const REQUESTS_MAX: u64 = 10_000_000;
const DECISION_FIELDS: [&str; 9] = [
    "allowed",
    "reason",
    "rule",
    "limit",
    "remaining",
    "retry_after_ms",
    "reset_ms",
    "wait_ms",
    "would_deny",
];

/// Requests with the decisions that some rules should give them.
///
/// ```
/// use sluicegate::Rules;
/// use sluicegate_traffic::Cases;
///
/// let rules = Rules::parse("rules: [{name: all, limit: 1/min}]")?;
/// let cases = Cases::parse(
///     "cases: [{name: one a minute, requests: [{expect: allowed}, {at: 59s, expect: denied}]}]",
/// )?;
/// assert!(cases.run(&rules, &[])?.passed());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Cases(Vec<(String, Vec<Step>)>);

/// One request, perhaps repeated.
struct Step {
    event: Event,
    attributes: BTreeMap<String, String>,
    repeat: u32,
    expected: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenFile {
    cases: Vec<WrittenCase>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenCase {
    name: String,
    requests: Vec<WrittenRequest>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenRequest {
    at: Option<String>,
    #[serde(default)]
    attributes: BTreeMap<String, String>,
    cost: Option<String>,
    repeat: Option<u32>,
    outcome: Option<WrittenOutcome>,
    latency: Option<String>,
    expect: Value,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum WrittenOutcome {
    Ok,
    Error,
}

/// How each case went. It displays as `rules test` prints it.
#[derive(Clone, Debug)]
pub struct CaseReport {
    /// Each case's name, and its requests that got another decision.
    cases: Vec<(String, Vec<String>)>,
    /// What may make the results mislead.
    pub warnings: Vec<String>,
}

impl Cases {
    /// Reads cases from YAML or JSON.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let file: Option<WrittenFile> = serde_saphyr::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|cause| Error::Unusable(cause.without_snippet().to_string()))?;
        let file = file.ok_or_else(|| Error::Unusable("the file has no cases".into()))?;
        let requests = file.cases.iter().flat_map(|case| &case.requests);
        match requests.map(|request| u64::from(request.repeat.unwrap_or(1))).sum() {
            0 => Err(Error::Unusable("the cases have no request".into())),
            1..=REQUESTS_MAX => {
                file.cases.into_iter().map(WrittenCase::check).collect::<Result<_, _>>().map(Self)
            }
            _ => Err(Error::Unusable(format!("more than {}", counted(REQUESTS_MAX, "request")))),
        }
    }

    /// Runs each case on its own, from full buckets.
    pub fn run(&self, rules: &Rules, tables: &[TableFile]) -> Result<CaseReport, Error> {
        let warnings = tables::check(tables, [rules])?;
        let run = |(name, steps): &(String, Vec<Step>)| {
            let mut trial = Trial::new(rules.clone(), tables)?;
            let difference = |(number, step): (usize, &Step)| {
                Some(format!("request {number}{}", step.run(&mut trial)?))
            };
            Ok((escaped(name.as_bytes()), (1..).zip(steps).filter_map(difference).collect()))
        };
        Ok(CaseReport { cases: self.0.iter().map(run).collect::<Result<_, Error>>()?, warnings })
    }
}

impl WrittenCase {
    fn check(self) -> Result<(String, Vec<Step>), Error> {
        let name = quoted(self.name.as_bytes());
        if self.requests.is_empty() {
            return Err(Error::Unusable(format!("case {name} has no request")));
        }
        let (mut origin, mut steps) = (START, Vec::<Step>::new());
        for (number, request) in (1..).zip(self.requests) {
            let before = steps.last().map(|step| step.event.time);
            let at_fault =
                |cause| Error::Unusable(format!("case {name}, request {number}: {cause}"));
            steps.push(request.check(&mut origin, before).map_err(at_fault)?);
        }
        Ok((self.name, steps))
    }
}

impl WrittenRequest {
    /// `origin` is what a duration in `at` counts from: the last date given.
    fn check(self, origin: &mut Timestamp, before: Option<Timestamp>) -> Result<Step, String> {
        let time = match self.at.as_deref().map(|at| (at.parse::<jiff::Timestamp>(), at)) {
            None => before.unwrap_or(START),
            Some((Ok(date), _)) => {
                *origin = Timestamp(date.as_microsecond().try_into().unwrap_or(MICROS_END));
                *origin
            }
            Some((_, at)) => {
                let hint =
                    "`at` is a duration such as 90s, or a date such as 2030-11-11T09:00:00+08:00";
                *origin + duration(at).map_err(|_| hint)?
            }
        };
        if time.0 >= MICROS_END {
            return Err("`at` is not between 1970 and 2200".into());
        }
        if before.is_some_and(|before| time < before) {
            return Err("`at` is earlier than the request before it".into());
        }
        let cost = self.cost.map_or(Some(1), |text| text.parse().ok());
        let cost = cost.filter(|&cost| cost <= TOKENS_MAX);
        let (Some(cost), repeat @ 1..) = (cost, self.repeat.unwrap_or(1)) else {
            return Err("`cost` is a whole number up to 2^53, and `repeat` at least 1".into());
        };
        let latency = self.latency.as_deref().map(duration).transpose()?;
        let failed = self.outcome == Some(WrittenOutcome::Error);
        let outcome = if failed { Outcome::Error } else { Outcome::Ok };
        let event = Event { time, cost, count: None, outcome, latency };
        Ok(Step { event, attributes: self.attributes, repeat, expected: expected(self.expect)? })
    }
}

fn duration(text: &str) -> Result<Micros, String> {
    match text {
        "0" | "0s" | "0ms" => Ok(Micros(0)),
        _ => parse_duration(text).map_err(|cause| cause.to_string()),
    }
}

fn expected(written: Value) -> Result<BTreeMap<String, Value>, String> {
    match written {
        Value::String(word) if word == "allowed" || word == "denied" => {
            Ok([("allowed".into(), (word == "allowed").into())].into())
        }
        Value::Object(fields)
            if !fields.is_empty() && fields.keys().all(|key| DECISION_FIELDS.contains(&&**key)) =>
        {
            Ok(fields.into_iter().collect())
        }
        _ => Err(format!(
            "`expect` is allowed, denied, or a map of some of {}",
            DECISION_FIELDS.join(", ")
        )),
    }
}

impl Step {
    /// Sends every repeat, and describes the first whose decision differs.
    fn run(&self, trial: &mut Trial) -> Option<String> {
        let pairs = self.attributes.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes()));
        let (attributes, mut difference) = (pairs.collect::<Vec<_>>(), None);
        for turn in 1..=self.repeat {
            let decision = trial.decide(&self.event, &attributes);
            if difference.is_some() {
                continue;
            }
            let got = serde_json::to_value(&decision).expect("a decision is plain data");
            // A decision leaves out a list that is empty.
            let fits = |(name, value): (&String, &Value)| {
                got[name] == *value || (got[name].is_null() && *value == Value::Array(Vec::new()))
            };
            if !self.expected.iter().all(fits) {
                let turn = match self.repeat {
                    1 => String::new(),
                    repeat => format!(" ({turn} of {repeat})"),
                };
                let expected: Value = self.expected.clone().into_iter().collect();
                difference = Some(format!("{turn}: expected {expected}, got {got}"));
            }
        }
        difference
    }
}

impl CaseReport {
    /// Whether every request got the decision that was expected.
    pub fn passed(&self) -> bool {
        self.cases.iter().all(|(_, differences)| differences.is_empty())
    }
}

impl fmt::Display for CaseReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, differences) in &self.cases {
            writeln!(f, "{:<7}{name}", if differences.is_empty() { "ok" } else { "FAILED" })?;
            differences.iter().try_for_each(|difference| writeln!(f, "       {difference}"))?;
        }
        let passed = self.cases.iter().filter(|(_, differences)| differences.is_empty()).count();
        writeln!(f, "{passed} of {} passed", counted(self.cases.len() as u64, "case"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(rule: &str, cases: &str) -> CaseReport {
        let rules = Rules::parse(&format!("rules: [{rule}]")).unwrap();
        Cases::parse(cases).unwrap().run(&rules, &[]).unwrap()
    }

    #[test]
    fn each_case_starts_afresh_and_a_difference_names_its_request() {
        let cases = "
cases:
  - name: two a minute
    requests:
      - { at: 0s, attributes: { user: 007 }, repeat: 2, expect: allowed }
      - { attributes: { user: 7 }, cost: '2', expect: { remaining: 0 } }
      - { at: 29s, attributes: { user: 007 }, expect: { rule: user, retry_after_ms: 1000 } }
      - { at: 30s, attributes: { user: 007 }, expect: allowed }
  - name: three
    requests:
      - { attributes: { user: 007 }, repeat: 4, expect: allowed }
";
        let report = report("{name: user, per: [user], limit: 2/min}", cases);
        let text = report.to_string();
        let start = "ok     two a minute\nFAILED three\n       request 1 (3 of 4): \
                     expected {\"allowed\":true}, got {\"allowed\":false,";
        assert!(text.starts_with(start) && text.ends_with("\n1 of 2 cases passed\n"), "{text}");
        assert!(!report.passed());
    }

    #[test]
    fn dates_outcomes_and_latencies_reach_the_rules() {
        let case = |requests: &str| format!("cases: [{{name: a, requests: [{requests}]}}]");
        for (rule, requests) in [
            (
                "{name: daily, algorithm: fixed-window, limit: 1/day}",
                "{at: '2026-03-02T07:59:00+08:00', expect: allowed}, {at: 59s, expect: denied},
                 {at: 1min, expect: allowed}",
            ),
            (
                "{name: db, algorithm: concurrency, limit: 1}",
                "{latency: 2s, expect: allowed}, {at: 1s, expect: denied}, {at: 2s, expect: allowed}",
            ),
            (
                "{name: bank, breaker: {error_ratio: 50%, min_calls: 2, window: 10s, open_for: 30s}}",
                "{outcome: error, repeat: 2, expect: allowed}, {at: 1s, expect: denied}",
            ),
        ] {
            let report = report(rule, &case(requests));
            assert!(report.passed(), "{rule}: {report}");
        }
    }

    #[test]
    fn a_case_that_could_not_fail_or_cannot_be_run_is_refused() {
        for (requests, expected) in [
            ("", "no request"),
            ("{cost: 1}", "expect"),
            ("{cost: 1.5, expect: allowed}", "`cost` is a whole number"),
            ("{expect: {}}", "case `a`, request 1: `expect` is"),
            ("{expect: {alowed: true}}", "`expect` is"),
            ("{expect: allowed, user: ann}", "user"),
            ("{expect: allowed}, {expect: allowed, repeat: 0}", "`repeat` at least 1"),
            ("{expect: allowed, repeat: 10000001}", "more than 10,000,000 requests"),
            ("{at: '2030-01-01 10:00', expect: allowed}", "`at` is a duration"),
            ("{at: 2s, expect: allowed}, {at: 1s, expect: allowed}", "request 2: `at` is earlier"),
        ] {
            let text = format!("cases: [{{name: a, requests: [{requests}]}}]");
            let refusal = Cases::parse(&text).err().expect(requests).to_string();
            assert!(refusal.contains(expected), "{refusal}");
        }
        assert_eq!(Cases::parse("").err().unwrap().to_string(), "the file has no cases");
    }
}
