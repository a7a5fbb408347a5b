//! Logs run through rules, on the logs' own clock.

mod cases;
mod report;
mod spread;
mod tables;
#[cfg(test)]
mod tests;
mod trial;

use std::io::{self, Write};

use serde::Serialize;
use sluicegate::{Attribute, Decision, Rules};
use sluicegate_core::Family;
use sluicegate_core::rules::{Count, Unit};
use smallvec::SmallVec;

pub use self::cases::{CaseReport, Cases};
pub use self::report::{Change, Changes, KeyCount, ReplayReport, RuleReport};
pub use self::tables::TableFile;
use self::trial::{Denials, Trial};
use crate::log::{Batch, Request, Requests, Wanted};
use crate::{Error, Input, ReadOptions};

/// Runs logs through rules, and reports whom they would have denied.
///
/// ```
/// use sluicegate::Rules;
/// use sluicegate_traffic::{Input, ReadOptions, Replay};
///
/// let rules = Rules::parse("rules: [{name: user, per: [user], limit: 1/min}]")?;
/// let log = Input::bytes("orders.csv", "time,user\n2025-01-29 10:00:00,ann\n2025-01-29 10:00:59,ann\n");
/// let report = Replay::new(rules).run(&[log], &ReadOptions::default())?;
/// assert_eq!((report.allowed, report.denied), (1, 1));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use]
pub struct Replay<'a> {
    rules: Rules,
    old_rules: Option<Rules>,
    tables: Vec<TableFile>,
    decisions: Option<&'a mut dyn Write>,
}

/// A line of `replay --decisions`.
#[derive(Serialize)]
struct Decided<'a> {
    /// Left out where there is only one.
    #[serde(skip_serializing_if = "Option::is_none")]
    log: Option<&'a str>,
    line: u64,
    #[serde(flatten)]
    decision: &'a Decision,
}

/// The old rules' trial, and where it disagrees with the new rules'.
struct Comparison {
    old: Trial,
    newly_denied: Denials,
    newly_admitted: Denials,
}

impl<'a> Replay<'a> {
    /// A replay of these rules.
    pub fn new(rules: Rules) -> Self {
        Self { rules, old_rules: None, tables: Vec::new(), decisions: None }
    }

    /// Runs the old rules beside them, and reports the [`Changes`].
    pub fn against(mut self, old_rules: Rules) -> Self {
        self.old_rules = Some(old_rules);
        self
    }

    /// Fills the tables that the rules read, the old ones too.
    pub fn tables(mut self, tables: Vec<TableFile>) -> Self {
        self.tables = tables;
        self
    }

    /// Writes each decision as a line of JSON, with the `line` of its request.
    pub fn decisions(mut self, out: &'a mut dyn Write) -> Self {
        self.decisions = Some(out);
        self
    }

    /// Replays the logs, merged in time order.
    pub fn run(mut self, logs: &[Input], options: &ReadOptions) -> Result<ReplayReport, Error> {
        let all_rules = || [&self.rules].into_iter().chain(&self.old_rules);
        let warnings = tables::check(&self.tables, all_rules())?;
        let mut names: Vec<String> =
            all_rules().flat_map(|rules| rules.used_attributes()).cloned().collect();
        names.sort_unstable();
        names.dedup();
        let costs_matter = all_rules().flat_map(Rules::list).any(|rule| rule.unit == Unit::Cost);
        let outcomes = all_rules().any(issue_tickets);
        let mut requests =
            Requests::open(logs, options, Wanted { attributes: &names, costs_matter, outcomes })?;
        let log_names = requests.names().to_vec();

        // A secret has one number in the report, whichever rules denied it.
        if let Some(old_rules) = &mut self.old_rules {
            old_rules.attach(self.rules.tables());
        }
        let mut trial = Trial::new(self.rules, &self.tables)?;
        let old = self.old_rules.map(|rules| Trial::new(rules, &self.tables)).transpose()?;
        let mut comparison = old.map(|old| Comparison {
            old,
            newly_denied: Denials::default(),
            newly_admitted: Denials::default(),
        });
        let mut batch = Batch::default();
        while requests.next(&mut batch)? {
            spread::each_request(&batch, |request: &Request<'_>| {
                let mut attributes = SmallVec::<[Attribute<'_>; 8]>::new();
                for (name, value) in request.values(&names) {
                    attributes.extend(value.map(|value| (name.as_bytes(), value)));
                }
                let decision = trial.decide(&request.event, &attributes);
                if let Some(Comparison { old, newly_denied, newly_admitted }) = &mut comparison {
                    match (
                        old.decide(&request.event, &attributes).is_allowed(),
                        decision.is_allowed(),
                    ) {
                        (true, false) => newly_denied.add(trial.last_denial()),
                        (false, true) => newly_admitted.add(old.last_denial()),
                        _ => {}
                    }
                }
                let Some(out) = &mut self.decisions else { return Ok(()) };
                let log = (log_names.len() > 1).then(|| log_names[request.log].as_str());
                write_line(out, &Decided { log, line: request.line, decision: &decision })
                    .map_err(Error::Write)
            })?;
        }
        requests.warn_of_missing_fields();
        let changes = comparison.map(|Comparison { old, newly_denied, newly_admitted }| Changes {
            denied_before: old.denied(),
            newly_denied: trial.change(newly_denied),
            newly_admitted: old.change(newly_admitted),
        });
        let mut reading = requests.finish()?;
        reading.warnings.extend(warnings);
        Ok(trial.report(reading, changes))
    }
}

fn issue_tickets(rules: &Rules) -> bool {
    let list = rules.list();
    list.iter().any(|rule| {
        rule.quota.family() == Family::Holds
            || rule.count == Count::Errors
            || rule.breaker.is_some()
            || rule.adaptive.is_some()
    })
}

fn write_line(mut out: impl Write, decided: &Decided<'_>) -> io::Result<()> {
    serde_json::to_writer(&mut out, decided)?;
    out.write_all(b"\n")
}
