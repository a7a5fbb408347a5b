//! A rule's breakers, one for each key. They judge from the calls that end on this node.

use std::sync::Arc;

use crate::Key;
use crate::protect::{Admission, Breaker, Call, Circuit, Position, Transition};
use serde::Serialize;

use super::keyed::{Entry, Keyed};
use super::log::{Event, Log};
use crate::op::{BreakerToken, BucketOp};
use crate::rules::Rules;
use crate::{Micros, Reason, RuleName, Timestamp};

/// A rule's breakers.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct BreakerStatus {
    /// The rule.
    pub rule: RuleName,
    /// Each key, as text, whose breaker is not closed.
    pub tripped: Vec<(String, Position)>,
}

impl Entry for Circuit {
    #[inline]
    fn is_marked(&self) -> bool {
        self.is_tripped()
    }

    fn worth(&self) -> f64 {
        self.bad_calls().into()
    }
}

pub(super) struct Breakers {
    settings: Breaker,
    /// How long a probe may stay out before another takes its place.
    probe_timeout: Micros,
    pub(super) circuits: Arc<Keyed<Circuit>>,
}

impl Breakers {
    pub(super) fn new(settings: Breaker, hold: Micros, earlier: Option<&Self>) -> Self {
        Self {
            settings,
            probe_timeout: hold.min(settings.open_for.max(settings.slow_call.unwrap_or_default())),
            circuits: earlier.map(|earlier| Arc::clone(&earlier.circuits)).unwrap_or_default(),
        }
    }

    /// Refuses the operation's request while its key's breaker is open. A probe that takes has its slot.
    pub(super) fn admit(&self, op: &mut BucketOp<'_>, now: Timestamp) {
        let admit = |circuit: &mut Circuit| {
            let admission = circuit.admission(self.probe_timeout, now);
            if admission == Admission::Probe && op.takes {
                circuit.start_probe(now);
            }
            admission
        };
        let admission =
            op.charge.op.is_admission().then(|| self.circuits.if_marked(&op.key, admit));
        let token = match admission.flatten() {
            None | Some(Admission::Pass) => return,
            Some(Admission::Probe) => BreakerToken::Probe,
            Some(Admission::RetryIn(wait)) => {
                op.refuse(wait, Reason::BreakerOpen);
                BreakerToken::Refused
            }
        };
        op.token = op.token.map(|_| token);
    }

    pub(super) fn is_slow(&self, latency: Micros) -> bool {
        self.settings.is_slow(latency)
    }

    pub(super) fn cancel_probe(&self, key: &Key<'_>, admitted_at: Timestamp) {
        self.circuits.if_marked(key, |circuit| circuit.cancel_probe(admitted_at));
    }

    #[inline]
    pub(super) fn ended(&self, key: &Key<'_>, call: Call, log: &Log, now: Timestamp) {
        let end = |circuit: &mut Circuit| circuit.end(&self.settings, call, now);
        match self.circuits.update(key, Circuit::default, end).flatten() {
            Some(reason @ Transition::Recovered) => {
                log.record(key, Event::BreakerClosed, reason, now);
            }
            Some(reason) => log.record(key, Event::BreakerOpened, reason, now),
            None => {}
        }
    }

    pub(super) fn tick(&self, now: Timestamp) {
        self.circuits.sweep_some(|circuit| circuit.is_stale(&self.settings, now));
    }

    pub(super) fn status(&self, rule: RuleName, rules: &Rules, now: Timestamp) -> BreakerStatus {
        let tripped = self.circuits.each_marked(|circuit| Some(circuit.position(now)));
        let tripped = tripped
            .into_iter()
            .map(|(key, position)| (rules.show_key_of(rule.as_str(), &key), position));
        BreakerStatus { rule, tripped: tripped.collect() }
    }
}
