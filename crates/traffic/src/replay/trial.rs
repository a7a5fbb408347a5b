//! One set of rules on the log's clock: its limiter, its open tickets and its tallies.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use sluicegate::internal::Internal;
use sluicegate::{
    Attribute, Decision, Limiter, ManualClock, Micros, Outcome, Rules, Ticket, Timestamp,
};
use sluicegate_core::{Key, Mode, Operation};

use super::{Change, Changes, KeyCount, ReplayReport, RuleReport, TableFile, tables};
use crate::keys::Keys;
use crate::log::Event;
use crate::{Error, Reading};

/// How many of a rule's denied keys are tallied exactly.
const DENIED_KEYS_MAX: usize = 100_000;
const TOP_KEYS: usize = 10;
/// Past this many calls in flight, the one due first ends early.
const OPEN_TICKETS_MAX: usize = 1_000_000;

pub(super) struct Trial {
    rules: Arc<Rules>,
    /// The same rules as the report shows keys by them, which is alike in every run.
    shown: Rules,
    clock: ManualClock,
    limiter: Limiter,
    /// The calls in flight, by when they end and then by when they came.
    open: BTreeMap<(Timestamp, u64), (Ticket, Outcome, Duration)>,
    tallies: Vec<Tally>,
    first: Option<Timestamp>,
    requests: u64,
    denied: u64,
    /// The rules that matched the last request.
    matched: Vec<usize>,
    /// The first rule that denied the last request, as 4 bytes, and then its key.
    last_denial: Vec<u8>,
}

#[derive(Default)]
struct Tally {
    matched: u64,
    denials: Denials,
    /// The last second in which a request was admitted, and how many were.
    second: (u64, u64),
    admitted_peak: u64,
}

/// Denied requests by key.
pub(super) struct Denials {
    requests: u64,
    keys: Keys<u64>,
}

impl Default for Denials {
    fn default() -> Self {
        Self { requests: 0, keys: Keys::with_room_for(DENIED_KEYS_MAX) }
    }
}

impl Denials {
    #[inline]
    pub fn add(&mut self, key: &[u8]) {
        self.requests += 1;
        *self.keys.entry(key, drop) += 1;
    }

    fn top(self, count: impl Fn(&[u8], u64) -> KeyCount) -> Vec<KeyCount> {
        self.keys
            .into_ranking()
            .iter()
            .take(TOP_KEYS)
            .map(|(key, requests)| count(key, *requests))
            .collect()
    }
}

impl Trial {
    pub fn new(rules: Rules, tables: &[TableFile]) -> Result<Self, Error> {
        let (clock, shown) = (ManualClock::default(), rules.clone());
        let limiter = Limiter::builder().rules(rules).clock(clock.clone()).build();
        let limiter = limiter.expect("the memory store without a data directory cannot fail");
        tables::load(tables, &limiter)?;
        let rules = limiter.rules();
        let tallies = rules.list().iter().map(|_| Tally::default()).collect();
        let (open, matched, last_denial) = Default::default();
        Ok(Self {
            rules,
            shown,
            clock,
            limiter,
            open,
            tallies,
            first: None,
            requests: 0,
            denied: 0,
            matched,
            last_denial,
        })
    }

    #[inline]
    pub fn decide(&mut self, event: &Event, attributes: &[Attribute<'_>]) -> Decision {
        if !self.open.is_empty() {
            self.end_calls_by(event.time);
        }
        self.clock.set(event.time);
        self.first.get_or_insert(event.time);
        self.requests += 1;
        self.matched.clear();
        self.last_denial.clear();
        let mut decision = self.limiter.check_observed(attributes, event.cost, |op| {
            let Some(index) = op.rule else { return };
            let tally = &mut self.tallies[index as usize];
            tally.matched += 1;
            self.matched.push(index as usize);
            let fits = op.fit().fits();
            if !fits || op.flagged {
                tally.denials.add(op.key.as_bytes());
            }
            if !fits && op.charge.mode == Mode::Enforce && self.last_denial.is_empty() {
                self.last_denial.extend_from_slice(&index.to_le_bytes());
                self.last_denial.extend_from_slice(op.key.as_bytes());
            }
        });
        if !decision.is_allowed() {
            self.denied += 1;
            return decision;
        }
        let second = event.time.0 / Micros::SECOND.0;
        for &index in &self.matched {
            let tally = &mut self.tallies[index];
            tally.second = (second, if tally.second.0 == second { tally.second.1 + 1 } else { 1 });
            tally.admitted_peak = tally.admitted_peak.max(tally.second.1);
        }
        if let Some(ticket) = decision.take_ticket() {
            let latency = event.latency.unwrap_or_default();
            let end = event.time + decision.wait().into() + latency;
            self.open.insert((end, self.requests), (ticket, event.outcome, latency.into()));
        }
        decision
    }

    fn end_calls_by(&mut self, now: Timestamp) {
        while let is_crowded = self.open.len() >= OPEN_TICKETS_MAX
            && let Some(call) = self.open.first_entry()
            && (call.key().0 <= now || is_crowded)
        {
            let ((end, _), (ticket, outcome, latency)) = call.remove_entry();
            self.clock.set(end.min(now));
            ticket.done(outcome, Some(latency));
        }
    }

    pub fn denied(&self) -> u64 {
        self.denied
    }

    /// Names the rule and key that denied the last request, for [`change`](Self::change).
    pub fn last_denial(&self) -> &[u8] {
        &self.last_denial
    }

    pub fn change(&self, denials: Denials) -> Change {
        let (requests, keys) = (denials.requests, denials.keys.distinct());
        let top = denials.top(|denial, requests| match denial.split_first_chunk() {
            Some((index, key)) => {
                self.key_count(u32::from_le_bytes(*index) as usize, key, requests)
            }
            // A request past the limits on input is refused before any rule sees it.
            None => KeyCount { rule: String::new(), key: "(invalid request)".into(), requests },
        });
        Change { requests, keys, top }
    }

    fn key_count(&self, rule: usize, key: &[u8], requests: u64) -> KeyCount {
        KeyCount {
            rule: self.rules.list()[rule].name.clone(),
            key: self.shown.show_key(rule, &Key::from_bytes(key)),
            requests,
        }
    }

    pub fn report(mut self, mut reading: Reading, against: Option<Changes>) -> ReplayReport {
        let mut rules = Vec::new();
        for (index, tally) in std::mem::take(&mut self.tallies).into_iter().enumerate() {
            let rule = &self.rules.list()[index];
            if tally.denials.keys.is_approximate() {
                let name = &rule.name;
                reading.warnings.push(format!(
                    "`{name}` denied so many keys that each key's count is a lower bound"
                ));
            }
            rules.push(RuleReport {
                name: rule.name.clone(),
                mode: rule.mode,
                matched: tally.matched,
                denied: tally.denials.requests,
                keys_denied: tally.denials.keys.distinct(),
                admitted_peak_per_second: tally.admitted_peak,
                top_denied: tally.denials.top(|key, requests| self.key_count(index, key, requests)),
            });
        }
        let (requests, denied) = (self.requests, self.denied);
        let span = self.first.map(|first| (first, self.clock.now()));
        ReplayReport { requests, allowed: requests - denied, denied, reading, rules, against, span }
    }
}
