//! What is legal in a rules file, but is unlikely to be meant.

use std::fmt;
use std::ops::ControlFlow;

use super::Rules;
use super::error::{Place, Quoted};
use super::matching::{Condition, Request};
use super::selector::{Override, Selector};
use super::show::is_hash;
use crate::Timestamp;

/// A part of a rules file that is legal, but is unlikely to be meant.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Warning {
    /// The line, counted from 1.
    pub line: usize,
    /// The column, counted from 1.
    pub column: usize,
    /// What is amiss, naming the rule.
    pub cause: String,
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}, column {}: {}", self.line, self.column, self.cause)
    }
}

impl Rules {
    /// The overrides that will never apply from `now` on, and the conditions that hold a short hash.
    pub fn warnings(&self, now: Timestamp) -> Vec<Warning> {
        let mut warnings = Vec::new();
        for (index, selector) in self.selectors.items().iter().enumerate() {
            let mut warn = |Place { line, column }: Place, cause: String| {
                let cause = format!("rule {}: {cause}", Quoted(&self.list[index].name));
                warnings.push(Warning { line, column, cause });
            };
            if let Some(name) = selector.conditions().find_map(|found| self.short_hash_in(found)) {
                let cause = format!(
                    "a condition holds the short hash of a value of {}, which fits only recorded \
                     traffic; write the value itself, which is concealed before it is stored",
                    Quoted(name)
                );
                warn(self.places[index], cause);
            }
            for (number, own) in selector.overrides.items().iter().enumerate() {
                if let Some(until) = own.schedule.until.filter(|&until| until <= now) {
                    let until = jiff::Timestamp::from(until);
                    warn(own.place, format!("the override's `until`, {until}, is in the past"));
                } else if let Some(earlier) = self.hider(selector, number, now) {
                    let line = earlier.place.line;
                    let cause = format!(
                        "the override never applies: it is hidden by the earlier one on line {line}"
                    );
                    warn(own.place, cause);
                }
            }
        }
        warnings
    }

    /// An earlier override that fits whenever the one at `number` does. Any such fits a sample of the
    /// requests that the later one fits, so the index finds it without trying every pair.
    fn hider<'s>(
        &self,
        selector: &'s Selector,
        number: usize,
        now: Timestamp,
    ) -> Option<&'s Override> {
        let later = &selector.overrides.items()[number];
        let mut sample = Request::new();
        later.when.fill_sample(&self.names, &mut sample);
        let found = selector.overrides.each_fitting(&sample, |earlier_number, earlier| {
            if earlier_number >= number {
                ControlFlow::Break(None)
            } else if earlier.schedule.covers(&later.schedule, now)
                && earlier.when.covers(&later.when, &self.names)
            {
                ControlFlow::Break(Some(earlier))
            } else {
                ControlFlow::Continue(())
            }
        });
        found.flatten()
    }

    /// The attribute, if the condition holds a value as pages and logs show a secret.
    fn short_hash_in<'s>(&'s self, condition: &'s Condition) -> Option<&'s str> {
        let mut values = condition.values(&self.names);
        values.find(|(_, pattern)| pattern.exact().is_some_and(is_hash)).map(|(name, _)| name)
    }
}
