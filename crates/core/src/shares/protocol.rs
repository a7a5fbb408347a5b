//! Claiming, renewing, counting and recalling standing shares, all as holds at the store.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use super::{Group, OUT_MAX, Share, Shares, TRUST, View, WHOLE};
use crate::store::{BucketCharge, StoreRequest};
use crate::{Charge, Concurrency, HoldId, Key, Micros, Op, Quota, RuleName, Timestamp, Verdict};

/// The buckets of the shares that are out, one for each rule.
pub(crate) static CLAIMS: LazyLock<RuleName> = LazyLock::new(|| RuleName::new("sluicegate:shares"));
/// The buckets of the shares that have been given up, one for each rule and group.
static YIELDS: LazyLock<RuleName> = LazyLock::new(|| RuleName::new("sluicegate:yielded"));

/// The membership's topic for the groups that a node recalls, by rule.
pub(crate) const RECALLS_TOPIC: &str = "recalls";
/// Orphans of lost replies may add up to more than the whole, so holds are counted against this.
const COUNT_MAX: u64 = 1_000_000;
/// A hold is renewed once it is this old.
const RENEW_AFTER: Micros = Micros::from_millis(120);
/// The life of the hold by which a node gives up its share for a group.
const YIELD_LIFE: Micros = Micros::SECOND;
/// A group is recalled until it has had room for this long.
const RECALL_LIFE: Micros = Micros::from_secs(10);
/// With more groups recalled than this, shares are not worth their upkeep.
const RECALLS_MAX: usize = 64;
/// A node claims a share once so many groups, of 64 classes, have missed within [`MISS_WINDOW`].
const MISSES_MIN: u32 = 12;
const MISS_WINDOW: Micros = Micros::SECOND;
/// A share that goes unused this long is left to run out.
const IDLE_MAX: Micros = Micros::from_secs(30);

/// What the answer to a request from [`Shares::poll`] is for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Call {
    Count,
    Claim(HoldId, u64),
    CountYields(Group),
    Yield(Group, HoldId),
}

/// What a node knows of the others.
pub(crate) struct Peers<'a> {
    /// The nodes among which the shares are divided; 0 if this node is to hold none.
    pub(crate) holders: u64,
    /// The rule's groups that any other node recalls.
    pub(crate) recalled: &'a BTreeSet<Group>,
    /// The longest that a call takes to reach the store.
    pub(crate) call_timeout: Micros,
    /// Makes this node's hold ids unlike any other's.
    pub(crate) node: u64,
}

/// A hold that is kept alive by replacing it.
#[derive(Clone, Copy, Default)]
struct Standing {
    held: Option<(HoldId, Timestamp)>,
    /// Nothing is sent before this time.
    next: Timestamp,
}

#[derive(Clone, Copy)]
struct Yield {
    hold: Standing,
    /// When the share may be used for the group again, if it is no longer recalled.
    resumes: Timestamp,
}

#[derive(Default)]
pub(super) struct Control {
    claim: Standing,
    size: u64,
    /// The size before it last shrank, and until when that is still claimed.
    former: (u64, Timestamp),
    /// How long after a claim its share is usable.
    delay: Micros,
    used_at: Timestamp,
    misses: (u64, Timestamp),
    /// The groups that this node recalls, and until when.
    recalls: BTreeMap<Group, Timestamp>,
    yields: BTreeMap<Group, Yield>,
}

impl Control {
    pub(super) fn recall(&mut self, group: Group, now: Timestamp) {
        if self.recalls.len() <= RECALLS_MAX || self.recalls.contains_key(&group) {
            self.recalls.insert(group, now + RECALL_LIFE);
        }
    }

    fn claimed(&self, now: Timestamp) -> u64 {
        if now < self.former.1 { self.former.0 } else { self.size }
    }

    pub(super) fn note_miss(&mut self, group: Group) {
        self.misses.0 |= 1 << (group % 64);
    }
}

fn holds(limit: u64, hold: Micros) -> Quota {
    Quota::Concurrency(Concurrency { limit, hold })
}

impl Standing {
    /// The request that replaces the hold, atomically, with one for `size`.
    fn replace(
        &mut self,
        bucket: &BucketCharge,
        quota: Quota,
        size: u64,
        id: HoldId,
    ) -> StoreRequest {
        let release =
            self.held.take().map(|(id, at)| Charge::new(quota, 0, Op::Release { id, at }));
        let charges = [Charge::new(quota, size, Op::Hold(id))].into_iter().chain(release);
        charges.map(|charge| BucketCharge { charge, ..bucket.clone() }).collect()
    }
}

impl Shares {
    /// Counts the holds of a bucket. It denies its request if they are more than `most`.
    fn count(&self, group: Option<Group>, most: u64) -> BucketCharge {
        let rule = self.rule.as_str().as_bytes();
        let (bucket, key) = match group {
            None => (*CLAIMS, Key::join(&[rule])),
            Some(group) => (*YIELDS, Key::join(&[rule, &group.to_le_bytes()])),
        };
        let charge = Charge::new(holds(COUNT_MAX, Micros::SECOND), COUNT_MAX - most, Op::Peek);
        BucketCharge::new(bucket, key, charge)
    }

    /// A charge for [`Call::Count`], which denies its request if more than `reserved` is out.
    pub(crate) fn guard(&self, reserved: u64) -> BucketCharge {
        self.count(None, if reserved >= OUT_MAX { COUNT_MAX - 1 } else { reserved })
    }

    /// The groups that this node recalls.
    pub(crate) fn recalls(&self) -> Vec<Group> {
        self.control.lock().recalls.keys().copied().collect()
    }

    /// Whether it has nothing to keep up.
    pub(crate) fn is_idle(&self) -> bool {
        let control = self.control.lock();
        control.size == 0 && control.recalls.is_empty() && control.yields.is_empty()
    }

    /// Gives `send` what is due. Call it about four times a second while the rule is in use.
    pub(crate) fn poll(
        &self,
        peers: &Peers<'_>,
        now: Timestamp,
        mut send: impl FnMut(Call, StoreRequest),
    ) {
        let (control, mut view) = (&mut *self.control.lock(), View::clone(&self.view.load()));
        let id =
            || HoldId((u128::from(peers.node) << 64 | u128::from(fastrand::u64(..))).to_le_bytes());
        control.recalls.retain(|_, until| now < *until && view.out.0 > 0);
        view.freed.retain(|(group, ..)| control.recalls.contains_key(group));
        let recalled: BTreeSet<_> =
            peers.recalled.iter().chain(control.recalls.keys()).copied().collect();
        self.choose_size(control, &mut view, peers, recalled.len(), now);
        if control.size > 0 && now >= control.claim.next {
            // The store caps a new claim. A renewal adds nothing, as it ends the hold that it replaces.
            let limit = if view.own.is_some() { COUNT_MAX } else { OUT_MAX };
            let (quota, id) = (holds(limit, YIELD_LIFE + TRUST + TRUST + self.refill), id());
            control.claim.next = now + peers.call_timeout;
            let size = control.claimed(now);
            send(
                Call::Claim(id, size),
                control.claim.replace(&self.count(None, 0), quota, size, id),
            );
        }
        for &group in control.recalls.keys() {
            send(Call::CountYields(group), [self.count(Some(group), COUNT_MAX - 1)].into());
        }
        // A yield that has ended may be counted on for this long, and the buckets must then refill.
        let resumes = now + peers.call_timeout + YIELD_LIFE + control.delay;
        for &group in recalled.iter().filter(|_| view.own.is_some()) {
            let hold = Standing { held: None, next: now + self.refill };
            let given_up = control.yields.entry(group).or_insert(Yield { hold, resumes });
            given_up.resumes = resumes;
            // Only a share that has been set aside for all nodes is in their counts.
            let is_counted =
                view.own.is_some_and(|own| own.from <= now + self.refill && now < own.until);
            if is_counted && now >= given_up.hold.next {
                // Without an answer the hold may be there, and must run out before it is made again.
                given_up.hold.next = now + peers.call_timeout + YIELD_LIFE;
                let (bucket, quota, id) =
                    (self.count(Some(group), 0), holds(COUNT_MAX, YIELD_LIFE), id());
                send(
                    Call::Yield(group, id),
                    given_up.hold.replace(&bucket, quota, control.size, id),
                );
            }
        }
        control.yields.retain(|_, given_up| now < given_up.resumes);
        view.yielded = control.yields.keys().copied().collect();
        self.view.store(Arc::new(view));
    }

    /// Decides whether this node holds a share, and how large. A share may shrink, but never grows.
    fn choose_size(
        &self,
        control: &mut Control,
        view: &mut View,
        peers: &Peers<'_>,
        recalled: usize,
        now: Timestamp,
    ) {
        let is_wanted = control.misses.0.count_ones() >= MISSES_MIN;
        if now.since(control.misses.1) >= MISS_WINDOW {
            control.misses = (0, now);
        }
        if self.was_used.swap(false, Relaxed) || is_wanted {
            control.used_at = now;
        }
        let even = OUT_MAX.checked_div(peers.holders).filter(|_| recalled <= RECALLS_MAX);
        let even = even.filter(|&size| self.part(&self.quota, size).is_some()).unwrap_or(0);
        let has_lapsed = view.own.is_some_and(|own| now >= own.until + YIELD_LIFE);
        if let Some(own) = view.own.as_mut().filter(|_| (1..control.size).contains(&even)) {
            // What it gives up stays claimed until the buckets have refilled, and no count has the larger yields.
            let wait = self.refill.max(peers.call_timeout + YIELD_LIFE + TRUST);
            (control.former, control.size) = ((control.claimed(now), now + wait), even);
            (own.size, own.quota) = (even, self.part(&self.quota, even));
        }
        let is_unfit = control.size > even || control.size * 2 < even;
        if control.size > 0 && (has_lapsed || is_unfit || now.since(control.used_at) > IDLE_MAX) {
            // The hold is left to run out, as the buckets of the share may not have refilled.
            (control.size, control.claim.held, view.own) = (0, None, None);
            control.former = Default::default();
        } else if control.size == 0 && is_wanted {
            (control.size, control.delay) = (even, TRUST + peers.call_timeout + self.refill);
        }
    }

    /// Takes the verdict on the first charge of a request that was sent at `asked`.
    pub(crate) fn handle(&self, call: Call, verdict: &Verdict, asked: Timestamp, now: Timestamp) {
        let (control, mut view) = (&mut *self.control.lock(), View::clone(&self.view.load()));
        let count = COUNT_MAX - verdict.level.remaining.min(COUNT_MAX);
        match call {
            Call::Count if asked >= view.out.1 => view.out = (count, asked),
            Call::Claim(id, size)
                if verdict.fit.fits() && [control.size, control.former.0].contains(&size) =>
            {
                control.claim =
                    Standing { held: Some((id, verdict.at)), next: asked + RENEW_AFTER };
                // A renewal that comes after the hold has run out would be a claim that nothing capped.
                let from = match view.own {
                    Some(own) if now < own.until + YIELD_LIFE => own.from,
                    Some(_) => return,
                    None => now + control.delay,
                };
                let quota = self.part(&self.quota, control.size);
                view.own = Some(Share { size: control.size, from, until: asked + TRUST, quota });
            }
            Call::CountYields(group) => {
                view.freed.retain(|freed| freed.0 != group);
                view.freed.push((group, count.min(WHOLE), asked));
            }
            Call::Yield(group, id) => {
                if let Some(given_up) = control.yields.get_mut(&group) {
                    given_up.hold =
                        Standing { held: Some((id, verdict.at)), next: asked + RENEW_AFTER };
                }
            }
            Call::Count | Call::Claim(..) => return,
        }
        self.view.store(Arc::new(view));
    }
}
