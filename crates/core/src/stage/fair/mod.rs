//! A rule's priorities and fair shares: who gets the tokens of a bucket that has too few.
//!
//! A bucket that runs low gets a [`Pool`], which measures what each flow asks of it. A flow is one key
//! of `fair` within one priority. Once the bucket has denied a request, each tick adds up all nodes'
//! [reports](report), [fills](fill) the bucket's [supply] by priority and then to a common level, and
//! holds each flow to this node's part of its weight times that level. Flows over their share are
//! refused before they reach the bucket, which so keeps tokens in hand for all the others.
//!
//! The stage only ever refuses, so the limit holds however wrong an estimate is.

mod fill;
mod flow;
mod pool;
mod regulars;
mod report;
mod status;
mod supply;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use self::pool::Pool;
use self::regulars::Regulars;
pub(super) use self::report::Reports;
pub use self::status::{PriorityShare, Shedding};
use self::supply::Reading;
pub(crate) use self::supply::may_be_low;
use super::log::{Event, Log};
use crate::op::{BucketOp, FlowId};
use crate::rules::{Flow, Rule, Rules, Scope};
use crate::{Micros, Mode, Operation, Quota, Reason, RuleName, Timestamp};

/// The buckets of one rule that are shared out at once. Any further one is first come, first served.
const POOLS_MAX: usize = 1024;
/// The flows that one rule measures singly. Any further one counts among the new keys.
const FLOWS_MAX: usize = 16_384;
/// The requests in each tick whose keys are noted while no bucket runs low.
const SAMPLES_A_TICK: u32 = 128;
/// Demand is measured over a second, or for a slow rule over the time in which it earns this many tokens.
const WINDOW_TOKENS: u64 = 50;
const WINDOW_MAX: Micros = Micros::from_secs(3600);

pub(crate) struct Sharing {
    priorities: Vec<String>,
    has_keys: bool,
    mode: Mode,
    pub(super) is_shared: bool,
    /// The time over which demand is measured. All other times here are multiples of it.
    window: Micros,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    has_pools: AtomicBool,
    samples_left: AtomicU32,
    tables: Mutex<Tables>,
}

#[derive(Default)]
struct Tables {
    /// By a name for the bucket that is the same on every node.
    pools: BTreeMap<u64, Pool>,
    flows: usize,
    regulars: Regulars,
}

impl Sharing {
    /// `None` if the rule has neither `priorities` nor `fair`.
    pub(super) fn new(rule: &Rule, earlier: Option<&Self>) -> Option<Self> {
        if rule.priorities.is_empty() && rule.fair.is_none() {
            return None;
        }
        let earned = rule.quota.rate().map(|rate| rate.time_for(WINDOW_TOKENS));
        let earlier = earlier.filter(|earlier| earlier.priorities == rule.priorities);
        Some(Self {
            priorities: rule.priorities.clone(),
            has_keys: rule.fair.is_some(),
            mode: rule.mode,
            is_shared: rule.scope == Scope::Fleet,
            window: earned.unwrap_or_default().clamp(Micros::SECOND, WINDOW_MAX),
            state: earlier.map_or_else(Arc::default, |earlier| Arc::clone(&earlier.state)),
        })
    }

    /// Whether no bucket runs low, and no more keys are to be noted.
    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        !self.state.has_pools.load(Relaxed) && self.state.samples_left.load(Relaxed) == 0
    }

    /// Refuses the rule's own operation if its flow is over its share.
    #[inline(never)]
    pub(super) fn admit(&self, own: &mut BucketOp<'_>, flow: Flow, rules: &Rules, now: Timestamp) {
        let could_fit = own.charge.quota.limit().is_some_and(|limit| own.charge.tokens <= limit);
        if !(own.charge.op.is_admission() && could_fit && own.refusal == Micros::ZERO) {
            return;
        }
        let key = rules.secret().digest(&flow.key.to_le_bytes()).0 as u64;
        let Tables { pools, flows, regulars } = &mut *self.state.tables.lock();
        let samples_left = &self.state.samples_left;
        samples_left.store(samples_left.load(Relaxed).saturating_sub(1), Relaxed);
        let (mut id, mut weight) = (FlowId::regular(flow.priority, key), flow.weight);
        let is_regular = !self.has_keys || regulars.note(id.key(), own.takes);
        if pools.is_empty() {
            return;
        }
        let Some(pool) = pools.get_mut(&pool_name(own, rules)) else { return };
        if !(pool.has(id) || is_regular && *flows < FLOWS_MAX) {
            (id, weight) = (FlowId::newcomers(flow.priority), 1);
        }
        *flows += usize::from(own.takes && !pool.has(id));
        own.flow = Some(id);
        if let Some(wait) = pool.ask(id, weight, own, now) {
            own.refuse(wait, Reason::Limit);
        } else if pool.is_overloaded() && matches!(own.charge.quota, Quota::SlidingWindow(_)) {
            // Leased tokens take up room in a window before they are used, and it has none to spare.
            own.needs_store = true;
        }
    }

    /// Learns how the rule's own operation, at `position` among those placed, has fared. A request that
    /// repeats an id is no demand.
    #[inline]
    pub(crate) fn hear(
        &self,
        ops: &mut [BucketOp<'_>],
        position: usize,
        (admitted, is_repeat): (bool, bool),
        rules: &Rules,
        now: Timestamp,
    ) {
        let own = &ops[position];
        let may_be_denied = !admitted || self.mode == Mode::Shadow;
        if own.flow.is_some() || may_be_denied || may_be_low(own) {
            self.learn(ops, position, is_repeat, rules, now);
        }
    }

    #[inline(never)]
    fn learn(
        &self,
        ops: &mut [BucketOp<'_>],
        position: usize,
        is_repeat: bool,
        rules: &Rules,
        now: Timestamp,
    ) {
        let own = &ops[position];
        let is_pace = |op: &&BucketOp<'_>| matches!(op.charge.quota, Quota::WarmUp(_));
        let pace = ops[position + 1..].iter().take_while(|op| op.is_secondary).find(is_pace);
        let is_other = |op: &&BucketOp<'_>| op.id != own.id && pace.is_none_or(|it| it.id != op.id);
        let is_denied_anyway = is_repeat || ops.iter().filter(is_other).any(BucketOp::denies);
        let reading = Reading::of(own, pace, self.window).filter(|_| !is_denied_anyway);
        let is_shed = own.flow.is_some() && own.refusal > Micros::ZERO;
        if own.takes && (own.flow.is_some() || reading.as_ref().is_some_and(|it| it.is_low)) {
            let (pools, name) = (&mut self.state.tables.lock().pools, pool_name(own, rules));
            if reading.is_some() && pools.len() < POOLS_MAX {
                pools.entry(name).or_insert_with(|| Pool::new(self.window, now));
                self.state.has_pools.store(true, Relaxed);
            }
            match (pools.get_mut(&name), reading, own.flow) {
                (Some(pool), Some(reading), _) => pool.observe(own, &reading, now),
                (Some(pool), None, Some(id)) => pool.withdraw(id, own.charge.tokens, is_shed),
                _ => {}
            }
        }
        if is_shed {
            // What the bucket has left is for others.
            ops[position].verdict.level.remaining = 0;
        }
    }

    /// Shares out each bucket anew, and returns what to tell the `others`. An outage share is one of
    /// `nodes`.
    pub(super) fn tick(
        &self,
        others: Vec<Reports>,
        nodes: u32,
        log: &Log,
        now: Timestamp,
    ) -> Reports {
        let Tables { pools, flows, regulars } = &mut *self.state.tables.lock();
        regulars.age(self.window, now);
        let mut heard = BTreeMap::<_, Vec<_>>::new();
        for (name, report) in others.into_iter().flatten() {
            if report.is_low && pools.len() < POOLS_MAX {
                pools.entry(name).or_insert_with(|| Pool::new(self.window, now));
            }
            report.regulars().for_each(|id| regulars.adopt(id.key()));
            heard.entry(name).or_default().push(report);
        }
        let listed = report::flows_listed(pools.len());
        pools.retain(|name, pool| {
            let was_shedding = pool.has_shed;
            let lasts = pool.tick(heard.remove(name).unwrap_or_default(), (nodes, listed), now);
            let shedding = self.status_of(pool, log.rule).filter(|_| lasts && !was_shedding);
            if let Some(shedding) = shedding {
                pool.has_shed = true;
                log.record(&pool.key, Event::SheddingStarted, format_args!("{shedding:#}"), now);
            } else if was_shedding && !(lasts && pool.is_overloaded()) {
                pool.has_shed = false;
                log.record(&pool.key, Event::SheddingEnded, "demand is within the limit", now);
            }
            lasts
        });
        *flows = pools.values().map(Pool::len).sum();
        self.state.has_pools.store(!pools.is_empty(), Relaxed);
        self.state.samples_left.store(if self.has_keys { SAMPLES_A_TICK } else { 0 }, Relaxed);
        report::busiest(pools.iter().filter_map(|(&name, pool)| Some((name, pool.report()?))))
    }

    fn status_of(&self, pool: &Pool, rule: RuleName) -> Option<Shedding> {
        let (priority, plan, limit) = pool.shed()?;
        let conditions = self.priorities.iter().cloned().map(Some).chain([None]);
        let priorities = conditions.zip(&plan.classes).map(|(condition, class)| PriorityShare {
            condition,
            demand: class.demand,
            share: class.demand.min(class.supply),
            keys: class.flows,
            keys_held: class.flows_held,
        });
        Some(Shedding {
            rule,
            key: None,
            priority: priority as u32,
            condition: self.priorities.get(priority).cloned(),
            level: plan.classes[priority].level,
            demand: plan.demand,
            limit,
            shadow: self.mode == Mode::Shadow,
            priorities: priorities.collect(),
        })
    }

    /// The buckets that shed requests now.
    pub(super) fn status(&self, rule: RuleName, rules: &Rules) -> Vec<Shedding> {
        let shown = |pool: &Pool| {
            let status = self.status_of(pool, rule)?;
            let has_key = pool.key != crate::Key::SHARED;
            Some(Shedding {
                key: has_key.then(|| rules.show_key_of(rule.as_str(), &pool.key)),
                ..status
            })
        };
        self.state.tables.lock().pools.values().filter_map(shown).collect()
    }

    /// How many keys and flows it remembers.
    pub(super) fn len(&self) -> usize {
        let tables = self.state.tables.lock();
        tables.flows + tables.regulars.len()
    }
}

/// A bucket's name on every node, which does not give its key away.
fn pool_name(own: &BucketOp<'_>, rules: &Rules) -> u64 {
    let key = rules.secret().digest(own.key.as_bytes()).0 as u64;
    xxh3_128_with_seed(own.bucket.as_str().as_bytes(), key) as u64
}
