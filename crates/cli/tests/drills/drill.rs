//! What the drills share: nodes, load in stages, and the bounds.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use sluicegate::store::StoreOptions;
use sluicegate_load::{Bounds, Counts, Plan, Rate, Report};
use sluicegate_testkit::{Launch, Sluicegate, http, wait_until};

/// The fleet's limit a second, and its burst, in the long form.
pub const LIMIT: u32 = 5000;
/// The bursts that an outage allows: the rule's own, and one as the nodes' shares take over.
pub const OUTAGE_BURSTS: f64 = 2.0;
/// One more if the store comes back without its buckets.
pub const LOST_DATA_BURSTS: f64 = OUTAGE_BURSTS + 1.0;
/// What two cores add to a check's time while they also run the load, every node and the fault.
const SCHEDULING: Duration = Duration::from_millis(100);
/// The share of a rate that must be admitted while more is offered.
const SERVED_MIN: f64 = 0.95;
/// The share of decisions that may be made without a store which is up, since a process that is kept off
/// the cores for the timeout is as silent as one that is down.
const DEGRADED_MAX: f64 = 0.005;

pub struct Drill {
    is_long: bool,
    _alone: MutexGuard<'static, ()>,
}

pub fn launch() -> Launch {
    Sluicegate::launch(env!("CARGO_BIN_EXE_sluicegate")).args(["--threads", "1"])
}

/// Waits until each node's fleet is as large as these nodes make it.
pub fn wait_for_fleet(nodes: &[Sluicegate]) {
    for node in nodes {
        wait_until("the nodes know of each other", || {
            let metrics = http(node.address("http"), "GET /metrics", &[], "").body;
            let mut lines = metrics.lines();
            let size = lines.find_map(|line| line.strip_prefix("sluicegate_store_fleet_size "));
            size.is_some_and(|size| size.parse::<usize>().unwrap() >= nodes.len())
        });
    }
}

impl Drill {
    pub fn begin() -> Self {
        static ALONE: Mutex<()> = Mutex::new(());
        let is_long = match std::env::var("SLUICEGATE_DRILLS").as_deref() {
            Ok("long") => true,
            Ok("short") | Err(_) => false,
            Ok(other) => panic!("SLUICEGATE_DRILLS is {other:?}; it must be `short` or `long`"),
        };
        Self { is_long, _alone: ALONE.lock().unwrap_or_else(PoisonError::into_inner) }
    }

    /// A rate of the long form, as this form runs it.
    pub fn scaled(&self, per_second: u32) -> f64 {
        f64::from(per_second) / if self.is_long { 1.0 } else { 10.0 }
    }

    pub fn stage_seconds(&self) -> usize {
        if self.is_long { 10 } else { 2 }
    }

    /// One rule for all requests, of [`LIMIT`].
    pub fn rules(&self) -> String {
        format!("rules:\n  - {{name: total, limit: {}/s}}\n", self.scaled(LIMIT))
    }

    /// Starts a node with the default settings on each store, and waits until they know of each other.
    pub fn nodes(&self, stores: &[String]) -> Vec<Sluicegate> {
        Self::nodes_under(&self.rules(), stores)
    }

    /// The same, under other rules.
    pub fn nodes_under(rules: &str, stores: &[String]) -> Vec<Sluicegate> {
        let start = |store: &String| launch().rules(rules).args(["--store", store]).start();
        let nodes: Vec<_> = stores.iter().map(start).collect();
        wait_for_fleet(&nodes);
        nodes
    }

    /// An even load on the nodes, of a rate of the long form, for so many stages.
    pub fn load(&self, nodes: &[Sluicegate], per_second: u32, stages: usize) -> Plan {
        let target =
            |node: &Sluicegate| format!("http://{}", node.address("http")).parse().unwrap();
        let duration = Duration::from_secs((stages * self.stage_seconds()) as u64);
        let mut plan = Plan::new(nodes.iter().map(target).collect(), duration);
        plan.rate = Some(Rate::steady(self.scaled(per_second)));
        plan.timeout = Duration::from_secs(10);
        // Enough that checks which wait out the timeout hold up no others.
        plan.connections = (self.scaled(per_second) * 0.06).max(16.0) as usize;
        plan
    }

    /// Runs the load, and calls `at_stage` as each stage but the first, stage 0, begins.
    pub fn run(&self, plan: &Plan, mut at_stage: impl FnMut(usize)) -> Outcome<'_> {
        let stage_length = Duration::from_secs(self.stage_seconds() as u64);
        let report = scope(|threads| {
            let started = Instant::now();
            let load = threads.spawn(|| plan.run(|_| {}).unwrap());
            for stage in (1..).take_while(|&stage| stage_length * stage < plan.duration) {
                sleep((stage_length * stage).saturating_sub(started.elapsed()));
                at_stage(stage as usize);
            }
            load.join().unwrap()
        });
        println!("\n{}\n{report}", std::thread::current().name().unwrap_or_default());
        Outcome { drill: self, report }
    }
}

pub struct Outcome<'a> {
    drill: &'a Drill,
    pub report: Report,
}

impl Outcome<'_> {
    /// The requests of these stages, less their first second, in which the change takes hold.
    fn settled(&self, stages: Range<usize>) -> (Counts, f64) {
        let length = self.drill.stage_seconds();
        let seconds = &self.report.seconds[stages.start * length + 1..stages.end * length];
        let mut counts = Counts::default();
        seconds.iter().for_each(|second| counts.add(second));
        (counts, seconds.len() as f64)
    }

    /// Every request was decided, and none waited past the timeout.
    #[track_caller]
    pub fn assert_answered_in_time(&self) {
        self.assert_answered_within(StoreOptions::default().timeout);
    }

    /// Every request was decided, and none waited past this and [`SCHEDULING`].
    #[track_caller]
    pub fn assert_answered_within(&self, wait: Duration) {
        assert_eq!(self.report.total.errors, 0, "{:?}", self.report.causes);
        let slowest = self.report.latency.max;
        assert!(slowest <= wait + SCHEDULING, "a check took {slowest:?}");
    }

    /// No run of seconds admitted more than this rate of the long form, and so many seconds of it at once.
    #[track_caller]
    pub fn assert_within(&self, per_second: u32, bursts: f64) {
        let (mut report, limit) = (self.report.clone(), self.drill.scaled(per_second));
        report.judge(&Bounds {
            limit: Some(limit),
            burst: Some(limit * bursts),
            ..Bounds::default()
        });
        assert_eq!(report.broken, [""; 0]);
    }

    /// These stages admitted most of this rate of the long form.
    #[track_caller]
    pub fn assert_serves(&self, stages: Range<usize>, per_second: u32) {
        let (counts, seconds) = self.settled(stages);
        let share = counts.admitted as f64 / seconds / self.drill.scaled(per_second);
        assert!(share >= SERVED_MIN, "it admitted {share:.3} of the rate");
    }

    /// The share of these stages' decisions that were made without the store.
    pub fn degraded(&self, stages: Range<usize>) -> f64 {
        let (counts, _) = self.settled(stages);
        counts.degraded as f64 / counts.offered as f64
    }

    /// In this stage the store decided.
    #[track_caller]
    pub fn assert_shared(&self, stage: usize) {
        let degraded = self.degraded(stage..stage + 1);
        assert!(degraded <= DEGRADED_MAX, "{degraded:.3} were degraded");
    }

    /// The bound for a fault that is no outage: the store decided from the first second to the last, so
    /// the rule held but for [`DEGRADED_MAX`] of the requests.
    #[track_caller]
    pub fn assert_undisturbed(&self) {
        let Counts { offered, degraded, .. } = self.report.total;
        let excused = offered as f64 * DEGRADED_MAX;
        assert!(degraded as f64 <= excused, "{degraded} of {offered} were degraded");
        self.assert_rode_out(1.0 + excused / self.drill.scaled(LIMIT));
    }

    /// The bound for an outage of the whole store under overload, after which the last stage is shared:
    /// the rule's rate throughout, and so many of its bursts.
    #[track_caller]
    pub fn assert_rode_out(&self, bursts: f64) {
        let stages = self.report.seconds.len() / self.drill.stage_seconds();
        self.assert_within(LIMIT, bursts);
        self.assert_serves(0..stages, LIMIT);
        self.assert_shared(stages - 1);
        self.assert_answered_in_time();
    }
}
