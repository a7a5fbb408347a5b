//! One other node, as its reports show it.

use std::collections::BTreeMap;

use super::keys::printable;
use super::report::{Report, RuleReport};
use super::{Counts, Decisions, NodeSnapshot, NodeState, Restrictions, TopKeys};
use crate::{Micros, Timestamp};

/// The most rules whose totals are kept for one node.
const RULES_MAX: usize = 20_000;
/// A node first heard of by this report has been followed from its start.
const YOUNG: u64 = 3;
/// Where a node's rules take turns, a rule's keys stand for this many reports.
const TURN_REPORTS: u64 = 60;
/// A node with no new report for this long is no longer counted.
const SILENCE: Micros = Micros::from_millis(3500);
/// The most reports that can be missed without such a silence.
const MISSED_MAX: u64 = 3;
/// A node is lost once a store that is answering has been without it for this long. That leaves it
/// time to return to a store that has restarted, or through another token server.
const ABSENCE: Micros = Micros::from_secs(3);

pub(super) struct Peer {
    /// The number of its latest report, and when that was first read.
    pub(super) number: u64,
    pub(super) heard_at: Timestamp,
    /// Whether the store has a report of it.
    pub(super) is_present: bool,
    /// Since when a store that is answering has had none.
    absent_since: Option<Timestamp>,
    /// Whether it has stopped in good order, or another node has taken its place.
    pub(super) is_accounted_for: bool,
    is_followed_from_start: bool,
    pub(super) node: NodeSnapshot,
    pub(super) restrictions: Restrictions,
    decisions: Decisions,
    totals: BTreeMap<String, Counts>,
    pub(super) recent: BTreeMap<String, Recent>,
}

/// One node's recent traffic under one rule.
///
/// Reports come a little early or late, and where rules take turns each covers several seconds. So what
/// a report adds is played out evenly over as many seconds as it covers, and every request counts once.
#[derive(Default)]
pub(super) struct Recent {
    number: u64,
    backlog: Counts<f64>,
    /// The seconds over which the backlog is to be played out.
    seconds: u64,
    pub(super) per_second: Counts<f64>,
    pub(super) keys: TopKeys,
}

impl Recent {
    fn add(&mut self, counts: &Counts<f64>, seconds: u64) {
        self.backlog = self.backlog.zip(counts, |a, b| a + b);
        // One second in hand bridges a late report.
        self.seconds = seconds + self.seconds.min(1);
    }

    fn play_second(&mut self) {
        self.per_second = self.backlog.map(|count| count / self.seconds.max(1) as f64);
        self.backlog = self.backlog.zip(&self.per_second, |a, b| a - b);
        self.seconds = self.seconds.saturating_sub(1);
    }
}

impl Peer {
    pub(super) fn new(report: &Report) -> Self {
        let is_young = report.number <= YOUNG;
        Self {
            number: 0,
            heard_at: Timestamp::EPOCH,
            is_present: true,
            absent_since: None,
            is_accounted_for: false,
            is_followed_from_start: is_young,
            node: NodeSnapshot::default(),
            restrictions: Restrictions::default(),
            // What an older node has decided so far may be in another server's totals already.
            decisions: if is_young { Decisions::default() } else { Decisions(report.decisions) },
            totals: BTreeMap::new(),
            recent: BTreeMap::new(),
        }
    }

    /// Notes whether the store has the node, which a store that does not answer cannot say.
    pub(super) fn set_presence(&mut self, is_present: bool, store_answers: bool, now: Timestamp) {
        let is_absent = !is_present && (store_answers || self.state(now) == Some(NodeState::Lost));
        self.absent_since = is_absent.then(|| self.absent_since.unwrap_or(now));
        self.is_present = is_present;
    }

    /// `None` for a node that is no longer worth a mention.
    pub(super) fn state(&self, now: Timestamp) -> Option<NodeState> {
        if self.is_present && now.since(self.heard_at) < SILENCE {
            Some(NodeState::Up)
        } else if self.is_accounted_for {
            None
        } else if self.absent_since.is_some_and(|since| now.since(since) >= ABSENCE) {
            Some(NodeState::Lost)
        } else {
            Some(NodeState::Unknown)
        }
    }

    pub(super) fn has_reported(&self, rule: &str) -> bool {
        self.totals.contains_key(rule)
    }

    /// Starts on a new report. Returns the decisions that it adds, and how many reports were missed.
    pub(super) fn begin(&mut self, report: &mut Report, now: Timestamp) -> (Decisions, u64) {
        let missed = report.number - std::mem::replace(&mut self.number, report.number) - 1;
        (self.heard_at, self.is_accounted_for) = (now, report.is_last);
        let (name, address) =
            (printable(&report.node.name), report.node.address.as_deref().map(printable));
        self.node = NodeSnapshot { name, address, state: NodeState::Up, ..report.node };
        self.restrictions = std::mem::take(&mut report.restrictions);
        for rule in self.recent.values_mut() {
            if !report.is_partial || report.number - rule.number >= TURN_REPORTS {
                rule.keys = TopKeys::default();
            }
        }
        let before = std::mem::replace(&mut self.decisions, Decisions(report.decisions));
        (self.decisions.since(&before), missed)
    }

    /// Takes one rule's part of a report, and returns what it adds.
    pub(super) fn take(&mut self, rule: RuleReport, span: Micros, missed: u64) -> Counts {
        let (total, recent) = (Counts::unpack(rule.total), Counts::unpack(rule.recent));
        let (added, seconds) = match self.totals.get(&rule.name) {
            // The node removed the rule and put it back.
            Some(before) if total.allowed < before.allowed || total.denied < before.denied => {
                (total, rule.seconds)
            }
            Some(before) => (total.since(before), rule.seconds),
            None if self.totals.len() >= RULES_MAX => return recent,
            None if self.is_followed_from_start => (total, rule.seconds),
            None => (recent, 1),
        };
        self.totals.insert(rule.name.clone(), total);
        let own = self.recent.entry(rule.name).or_default();
        (own.number, own.keys) = (self.number, rule.keys.unpack());
        match seconds.saturating_add(missed) {
            // What a node decided while it was not heard is not the traffic of now.
            _ if missed > MISSED_MAX => own.add(&recent.per_second(span), 1),
            0 | 1 => own.add(&added.per_second(span), 1),
            seconds => own.add(&added.per_second(Micros::SECOND), seconds),
        }
        added
    }

    /// Called once a second.
    pub(super) fn play_second(&mut self, now: Timestamp) {
        let state = self.state(now);
        self.recent.retain(|_, rule| {
            let was_playing = rule.seconds > 0;
            rule.play_second();
            match state {
                Some(NodeState::Up) => was_playing || rule.keys != TopKeys::default(),
                // A node that has stopped in good order still has its last second played out.
                None => was_playing,
                Some(_) => false,
            }
        });
    }
}
