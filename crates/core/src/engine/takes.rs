//! The pipeline for a request whose operations are all [`Take`]s. It hands over to the general form as
//! soon as the store or a stage is needed.

use std::cell::OnceCell;
use std::sync::Arc;

use arrayvec::ArrayVec;

use super::{Begun, Conclude, Decided, Engine, RequestState, out_of_line};
use crate::op::{BucketOps, Operation, Placed, Take};
use crate::policy::Policy;
use crate::rules::Pick;
use crate::stage::may_be_low;
use crate::{Key, Now, Quota, Timestamp};

/// A request for more rules than this has the general form.
const TAKES_MAX: usize = 6;

/// The buckets that a request only takes from, being put together.
pub struct Picks<'r> {
    pub(super) policy: &'r Policy,
    pub(super) now: Timestamp,
    /// Room for one key that is not among the request's own bytes.
    pub(super) made_key: &'r OnceCell<Key<'static>>,
    pub(super) cost: u64,
    list: ArrayVec<Pick<'r>, TAKES_MAX>,
    /// Whether a fair share is to hear of it if a bucket runs low.
    is_watched: bool,
}

impl<'r> Picks<'r> {
    #[inline(always)]
    pub(super) fn new(
        policy: &'r Policy,
        made_key: &'r OnceCell<Key<'static>>,
        now: Timestamp,
    ) -> Self {
        Self { policy, now, made_key, cost: 0, list: ArrayVec::new(), is_watched: false }
    }

    /// Adds a rule's bucket, unless the rule does more than take from it.
    #[inline(always)]
    pub(super) fn add(&mut self, pick: Pick<'r>) -> Option<()> {
        let rule = &self.policy.list[pick.index as usize];
        if !rule.only_takes {
            rule.stages.as_ref().filter(|stages| stages.only_watch())?;
            self.is_watched = true;
        }
        self.list.try_push(pick).ok()
    }
}

impl Engine {
    /// Decides a request by its picks.
    #[inline(always)]
    pub(super) fn run_takes<C: Conclude>(
        &self,
        policy: &Arc<Policy>,
        picks: &Picks<'_>,
        now: Now,
        done: C,
    ) -> Begun<C::Output> {
        let Picks { cost, is_watched, ref list, .. } = *picks;
        match list[..] {
            [only] if self.fleet.is_none() && !self.lending.is_on() => {
                let mut takes = [self.take(only, cost)];
                self.memory.apply(&mut takes, now.wall);
                if is_watched && is_telling(&takes[0]) {
                    let takes = [{ takes[0] }];
                    return out_of_line(move || {
                        self.hand_over(policy, &takes, (Placed::All, true), now, done)
                    });
                }
                Begun::Done(done.conclude(policy, Decided::of(&takes, None, now.wall)))
            }
            // What is called is given a copy, so that a list of one can stay in the registers.
            [only] => out_of_line(move || {
                self.run_several(policy, &[only], (cost, is_watched), now, done)
            }),
            _ => out_of_line(move || self.run_several(policy, list, (cost, is_watched), now, done)),
        }
    }

    /// Starts loading the buckets that the rule at `index` has for these values, if they are too many to be
    /// in the processor's cache.
    #[inline]
    pub fn prefetch(&self, policy: &Policy, index: usize, values: &[impl AsRef<[u8]>]) {
        if self.memory.is_beyond_cache() {
            let picks =
                values.iter().filter_map(|value| policy.rules().pick_one(index, value.as_ref()));
            picks.for_each(|Pick { allowance, key, .. }| {
                self.memory.prefetch(allowance.bucket, key, allowance.quota.family())
            });
        }
    }

    #[inline(always)]
    fn take<'r>(&self, Pick { index, allowance, key }: Pick<'r>, cost: u64) -> Take<'r> {
        let id = self.memory.hash(key) ^ allowance.salt;
        Take::new((index, allowance.bucket), (key, id), &allowance.quota, cost)
    }

    #[inline(never)]
    fn run_several<C: Conclude>(
        &self,
        policy: &Arc<Policy>,
        picks: &[Pick<'_>],
        (cost, is_watched): (u64, bool),
        now: Now,
        done: C,
    ) -> Begun<C::Output> {
        let (mut takes, mut has_queue) = (ArrayVec::<_, TAKES_MAX>::new(), false);
        for &pick in picks {
            has_queue |= matches!(pick.allowance.quota, Quota::LeakyBucket(_));
            takes.push(self.take(pick, cost));
        }
        let placed = match &self.fleet {
            // A queue books its turn by the other operations', and shares change the quotas.
            _ if has_queue || self.lending.is_on() => Placed::First(0),
            None => {
                self.memory.apply(&mut takes, now.wall);
                Placed::All
            }
            Some(fleet) => fleet.place_takes(policy, &mut takes, now),
        };
        if placed == Placed::All && !(is_watched && takes.iter().any(is_telling)) {
            return Begun::Done(done.conclude(policy, Decided::of(&takes, None, now.wall)));
        }
        self.hand_over(policy, &takes, (placed, is_watched), now, done)
    }

    /// Goes on in the general form.
    #[inline(never)]
    fn hand_over<C: Conclude>(
        &self,
        policy: &Arc<Policy>,
        takes: &[Take<'_>],
        (placed, is_staged): (Placed, bool),
        now: Now,
        done: C,
    ) -> Begun<C::Output> {
        let mut ops = BucketOps::new();
        policy.generalize(takes, &mut ops);
        self.run_from(
            placed,
            policy,
            &mut ops,
            RequestState { is_staged, ..RequestState::plain(now) },
            done,
        )
    }
}

/// Whether a fair share wants to hear of it.
#[inline(always)]
fn is_telling(take: &Take<'_>) -> bool {
    take.denies() || may_be_low(take)
}
