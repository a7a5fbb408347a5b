//! The quickest way to one rule.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use sluicegate_core::engine::{OneRule, Ruling};
use sluicegate_core::stage::Terms;
use sluicegate_core::{Fit, Reason};

use super::Limiter;
use crate::decision::{Decision, ToDecision};
use crate::denials::Label;
use crate::node::{Active, Local};
use crate::{Error, Pending, RuleName};

/// A long batch reads the clock again after so many keys, which take about a microsecond.
const KEYS_A_READING: usize = 32;
/// Stands for the index of a rule that is not there.
const NO_RULE: u32 = u32::MAX;

/// Charges one rule without matching. It shares its buckets with [`Limiter::check`] and follows
/// changes to the rule. While no rule has its name it admits everything, and while the rule counts per
/// several attributes it denies everything as [invalid](Decision::error).
///
/// ```
/// use sluicegate::{Limiter, Rules};
///
/// let limiter = Limiter::new(Rules::parse("rules: [{name: merchant, per: [merchant], limit: 1000/h}]")?);
/// let merchants = limiter.rule("merchant")?;
/// assert_eq!(merchants.check("m-17").remaining(), Some(999));
/// assert_eq!(limiter.check(&[("merchant", "m-17")]).remaining(), Some(998));
/// assert_eq!(merchants.check_many(&["m-17", "m-18"])[0].remaining(), Some(997));
/// # Ok::<(), sluicegate::Error>(())
/// ```
#[derive(Debug)]
pub struct RuleHandle {
    limiter: Limiter,
    name: RuleName,
    /// The version of the rules in the high half, and in the low half the rule's index in them.
    place: AtomicU64,
}

impl RuleHandle {
    pub(super) fn new(limiter: &Limiter, name: &str) -> Result<Self, Error> {
        let rules = limiter.rules();
        let index = rules.index_of(name).ok_or_else(|| Error::UnknownRule(name.to_owned()))?;
        if rules.list()[index].per.len() > 1 {
            return Err(Error::SeveralAttributes(name.to_owned()));
        }
        Ok(Self {
            limiter: limiter.clone(),
            name: RuleName::new(name),
            place: AtomicU64::new(NO_RULE.into()),
        })
    }

    /// Decides a request of cost 1. `key` is the value of the rule's `per` attribute, if it has one.
    #[inline(always)]
    pub fn check(&self, key: impl AsRef<[u8]>) -> Decision {
        self.check_cost(key, 1)
    }

    /// Decides a request of any cost.
    #[inline(always)]
    pub fn check_cost(&self, key: impl AsRef<[u8]>, cost: u64) -> Decision {
        self.check_async(key, cost).wait()
    }

    /// As [`check_cost`](Self::check_cost), but `.await` the result instead of blocking on a shared store.
    #[inline(always)]
    pub fn check_async(&self, key: impl AsRef<[u8]>, cost: u64) -> Pending<Decision> {
        let node = &self.limiter.node;
        let (local, now) = (node.local(), node.now());
        let request = OneRule(self.index(&local) as usize, key.as_ref(), Terms::take(cost));
        node.decide(&local, request, &Label::NONE, now, ToDecision)
    }

    /// Decides a request of cost 1 for each key, in order. It reads the clock once for many, and those
    /// that need a shared store go there together.
    pub fn check_many<K: AsRef<[u8]>>(&self, keys: &[K]) -> Vec<Decision> {
        let node = &self.limiter.node;
        let blank = || const { Decision::of(Ruling::unruled(Fit::Blocked, Reason::Invalid)) };
        let (mut decisions, mut later) = (Vec::with_capacity(keys.len()), Vec::new());
        for keys in keys.chunks(KEYS_A_READING) {
            let (local, now, first) = (node.local(), node.now(), decisions.len());
            let index = self.index(&local) as usize;
            node.engine.prefetch(&local.active.policy, index, keys);
            decisions.resize_with(first + keys.len(), blank);
            for ((position, key), place) in (first..).zip(keys).zip(&mut decisions[first..]) {
                let request = OneRule(index, key.as_ref(), Terms::take(1));
                // Each is made in its place, which holds nothing to drop.
                let put = |decision| std::mem::forget(std::mem::replace(place, decision));
                if let Err(answer) =
                    node.decide_then(&local, request, &Label::NONE, now, ToDecision, put)
                {
                    later.push((position, Pending::Later(answer)));
                }
            }
        }
        later.into_iter().for_each(|(position, pending)| decisions[position] = pending.wait());
        decisions
    }

    #[inline(always)]
    fn index(&self, local: &Local) -> u32 {
        let place = self.place.load(Relaxed);
        if (place >> 32) as u32 == local.active.version {
            place as u32
        } else {
            self.locate(&local.active)
        }
    }

    #[cold]
    fn locate(&self, active: &Active) -> u32 {
        let index = active.policy.index_of(self.name).map_or(NO_RULE, |index| index as u32);
        self.place.store(u64::from(active.version) << 32 | u64::from(index), Relaxed);
        index
    }
}

impl Clone for RuleHandle {
    fn clone(&self) -> Self {
        Self {
            limiter: self.limiter.clone(),
            name: self.name,
            place: AtomicU64::new(self.place.load(Relaxed)),
        }
    }
}
