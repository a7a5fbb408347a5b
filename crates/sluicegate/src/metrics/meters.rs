//! All of a limiter's meters, and the once-a-second work on them.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use sluicegate_control::Live;
use sluicegate_core::Key;
use sluicegate_core::engine::Engine;
use sluicegate_core::rules::{Rule, Scope};

use super::counts::per_second;
use super::keys::{merge_uses, rank_uses};
use super::meter::{Meter, RuleMeters, ThreadCounters, Totals};
use super::peers::{Peers, Reader};
use super::report::{self, Report, RuleReport};
use super::{
    Counts, Decisions, KeyUse, Latencies, Limit, NodeSnapshot, Role, RuleSnapshot, Snapshot,
    TopKeys,
};
use crate::clock::Clock;
use crate::protect::AdaptiveLimit;
use crate::store::StoreStatus;
use crate::{Micros, RuleName, Rules, Timestamp};

/// Other nodes' reports are read this often, so that each is seen at least once.
const READ_EVERY: Micros = Micros::from_millis(250);

/// Something that may have a shared store.
pub(crate) trait HasStore: Sync {
    /// How the store is doing; `None` for the memory store.
    fn store_status(&self) -> Option<StoreStatus>;
}

/// The parts of a limiter that a snapshot draws on.
#[derive(Clone, Copy)]
pub(crate) struct Sources<'a> {
    pub(crate) engine: &'a Engine,
    pub(crate) clock: &'a Clock,
    pub(crate) live: &'a Live,
    pub(crate) store: &'a dyn HasStore,
}

/// The counts of all of a limiter's rules.
pub(crate) struct Meters {
    totals: Arc<Totals>,
    /// No check takes this lock.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    rules: Vec<RuleState>,
    /// This node in the last second.
    node: NodeSnapshot,
    /// The start of this second, and the totals then.
    began: Timestamp,
    decisions: Decisions,
    latency: Latencies,
    /// The length of the last second.
    span: Micros,
    reports: u64,
    /// The rule whose turn it is to come first in a report.
    turn: usize,
    read_at: Timestamp,
    peers: Peers,
}

struct RuleState {
    name: RuleName,
    rule: Rule,
    /// The rules that it is among, which say how its keys may be shown.
    rules: Arc<Rules>,
    meter: Arc<Meter>,
    /// The counts at the start of this second.
    total: Counts,
    /// The part of those that came in the last second.
    recent: Counts,
    /// The counts when they were last in a report.
    reported: Counts,
}

impl Meters {
    pub(crate) fn new(clock: &Clock) -> Self {
        let host = gethostname::gethostname();
        let name = format!("{}/{}", host.to_string_lossy(), std::process::id());
        let node = NodeSnapshot { name, ..NodeSnapshot::default() };
        Self {
            totals: Arc::new(Totals::new(clock.clone())),
            state: Mutex::new(State { node, began: clock.now().wall, ..State::default() }),
        }
    }

    /// The meter of each of these rules, which replace the earlier ones.
    pub(crate) fn install(&self, rules: &Arc<Rules>) -> RuleMeters {
        let state = &mut *self.state.lock();
        let mut earlier: HashMap<_, _> = state.rules.drain(..).map(|old| (old.name, old)).collect();
        for rule in rules.list() {
            let (name, rules) = (RuleName::new(&rule.name), Arc::clone(rules));
            state.rules.push(match earlier.remove(&name) {
                Some(old) => {
                    if old.rule.quota != rule.quota {
                        old.meter.keys.lock().forget_fills();
                    }
                    RuleState { rule: rule.clone(), rules, ..old }
                }
                None => RuleState {
                    name,
                    rule: rule.clone(),
                    rules,
                    meter: Arc::default(),
                    total: Counts::default(),
                    recent: Counts::default(),
                    reported: Counts::default(),
                },
            });
        }
        state.node.rules_checksum = crc32fast::hash(rules.text().as_bytes());
        RuleMeters { meters: state.rules.iter().map(|rule| Arc::clone(&rule.meter)).collect() }
    }

    /// The counters that this thread writes under these rules.
    pub(crate) fn for_thread(&self, meters: &RuleMeters) -> ThreadCounters {
        ThreadCounters::new(&self.totals, meters)
    }

    /// What people call this node.
    pub(crate) fn node_name(&self) -> String {
        self.state.lock().node.name.clone()
    }

    pub(super) fn set_role(&self, role: Role) {
        self.state.lock().node.role = role;
    }

    /// Called every 100 ms of real time.
    pub(crate) fn tick(&self, engine: &Engine, store: &dyn HasStore, now: Timestamp) {
        let state = &mut *self.state.lock();
        if now < state.began || now.since(state.began) >= Micros::SECOND {
            self.close_second(state, engine, store, now);
        }
        let is_due = now < state.read_at || now.since(state.read_at) >= READ_EVERY;
        if is_due && state.node.role != Role::Client {
            state.read_at = now;
            let names: foldhash::HashSet<_> = state.rules.iter().map(|a| a.name.as_str()).collect();
            let has_rule = &|name: &str| names.contains(name);
            let reader =
                Reader { id: engine.membership().node(), role: state.node.role, has_rule, now };
            state.peers.read(engine.membership().read(report::TOPIC), &reader);
        }
    }

    /// Posts what has been decided since the last report, before the node leaves its store.
    pub(crate) fn report_last(&self, engine: &Engine, store: &dyn HasStore, now: Timestamp) {
        self.close_second(&mut self.state.lock(), engine, store, now);
    }

    fn close_second(
        &self,
        state: &mut State,
        engine: &Engine,
        store: &dyn HasStore,
        now: Timestamp,
    ) {
        state.span = now.since(std::mem::replace(&mut state.began, now));
        let mut busy_rules = 0;
        for rule_state in &mut state.rules {
            let before = std::mem::replace(&mut rule_state.total, rule_state.meter.counts());
            rule_state.recent = rule_state.total.since(&before);
            busy_rules += u64::from(rule_state.total != before);
        }
        self.totals.pace(busy_rules);
        state.rules.iter().for_each(|rule_state| rule_state.meter.pace(&self.totals, now));

        let (decisions, latency) = (self.totals.decisions(), self.totals.latency.snapshot());
        let decided = decisions.since(&std::mem::replace(&mut state.decisions, decisions));
        let took = latency.since(&std::mem::replace(&mut state.latency, latency));
        let node = &mut state.node;
        node.allowed_per_second = per_second(decided.allowed(), state.span);
        node.denied_per_second = per_second(decided.denied(), state.span);
        node.p99_ms = took.quantile(0.99).map(|p99| p99.as_secs_f64() * 1000.0);
        let store = store.store_status().unwrap_or_default();
        (node.degraded, node.leases) = (store.degraded, store.leases);
        if engine.fleet().is_some() || node.role != Role::Client {
            engine.membership().publish(report::TOPIC, &state.report(engine, now));
        }
    }

    pub(super) fn snapshot(&self, Sources { engine, clock, live, store }: Sources<'_>) -> Snapshot {
        // These take locks under which rules are installed, so they come before the state's.
        let (store, live) = (store.store_status(), live.status());
        let (breakers, tightened) =
            (engine.protections().breakers(), engine.protections().tightened());
        let (state, now) = (self.state.lock(), clock.now().wall);
        Snapshot {
            at: now,
            local: self.totals.decisions(),
            clients: state.peers.clients,
            latency: self.totals.latency.snapshot(),
            rules: state.rules(engine, now),
            nodes: [&state.node].into_iter().chain(state.peers.nodes()).cloned().collect(),
            memory: engine.memory().status(),
            store,
            live,
            breakers,
            tightened,
        }
    }

    pub(super) fn limit(&self, rule: &str, engine: &Engine) -> Option<Limit> {
        let state = self.state.lock();
        let own =
            state.rule_state(rule).map(|own| own.limit(engine, &engine.protections().limits()));
        own.or_else(|| Some(state.peers.rules.get(rule)?.limit.clone()))
    }

    pub(super) fn top_keys(&self, rule: &str, now: Timestamp) -> Option<TopKeys> {
        let state = self.state.lock();
        let mut keys = match state.rule_state(rule) {
            Some(rule_state) => rule_state.top_keys(TopKeys::LENGTH * 2, now),
            None => state.peers.rules.contains_key(rule).then(TopKeys::default)?,
        };
        let others = state.peers.recent().filter(|&(name, _)| name == rule);
        others.for_each(|(_, recent)| keys.merge(&recent.keys));
        keys.rank(TopKeys::LENGTH);
        Some(keys)
    }
}

impl State {
    fn rule_state(&self, rule: &str) -> Option<&RuleState> {
        self.rules.iter().find(|rule_state| rule_state.name.as_str() == rule)
    }

    fn report(&mut self, engine: &Engine, now: Timestamp) -> Report {
        self.reports += 1;
        let adapted = engine.protections().limits();
        let (mut rules, mut bytes, mut is_partial) = (Vec::new(), 0, false);
        let first = self.turn.min(self.rules.len());
        for position in (first..self.rules.len()).chain(0..first) {
            let rule_state = &mut self.rules[position];
            if rule_state.total == rule_state.reported && rule_state.meter.keys.lock().is_empty() {
                continue;
            }
            let rule = RuleReport {
                name: rule_state.name.to_string(),
                limit: rule_state.limit(engine, &adapted),
                total: rule_state.total.pack(),
                recent: rule_state.recent.pack(),
                keys: rule_state.top_keys(report::KEYS, now),
            };
            bytes += rule.bytes();
            if bytes > report::RULES_BYTES_MAX && !rules.is_empty() {
                (self.turn, is_partial) = (position, true);
                break;
            }
            rule_state.reported = rule_state.total;
            rules.push(rule);
        }
        Report {
            number: self.reports,
            span: self.span,
            node: self.node.clone(),
            decisions: self.decisions.0,
            rules,
            is_partial,
        }
    }

    fn rules(&self, engine: &Engine, now: Timestamp) -> Vec<RuleSnapshot> {
        let mut others = HashMap::<&str, (Counts<f64>, Vec<KeyUse>)>::new();
        for (name, recent) in self.peers.recent() {
            let (per_second, uses) = others.entry(name).or_default();
            *per_second = per_second.zip(&recent.per_second, |a, b| a + b);
            merge_uses(uses, &recent.keys.fullest);
        }
        let mut reported: std::collections::BTreeMap<_, _> =
            self.peers.rules.iter().map(|(name, rule)| (name.as_str(), rule)).collect();
        let mut snapshot = |name: &str, limit, clients: Option<Counts>, own: Option<&RuleState>| {
            let (mut per_second, mut uses) = others.remove(name).unwrap_or_default();
            if let Some(own) = own {
                per_second = per_second.zip(&own.recent.per_second(self.span), |a, b| a + b);
                let fullest =
                    own.meter.keys.lock().fullest(report::KEYS, &|key| own.show(key), now);
                merge_uses(&mut uses, &own.scoped(fullest));
            }
            rank_uses(&mut uses, 1);
            RuleSnapshot {
                name: name.to_owned(),
                limit,
                local: own.map_or_else(Counts::default, |own| own.meter.counts()),
                clients: self.peers.clients.map(|_| clients.unwrap_or_default()),
                per_second,
                fullest: uses.pop(),
            }
        };
        let adapted = engine.protections().limits();
        let mut rules = Vec::with_capacity(self.rules.len());
        for own in &self.rules {
            let clients = reported.remove(own.name.as_str()).map(|rule| rule.clients);
            rules.push(snapshot(
                own.name.as_str(),
                own.limit(engine, &adapted),
                clients,
                Some(own),
            ));
        }
        for (name, rule) in reported.into_iter().filter(|(_, rule)| !self.peers.is_outdated(rule)) {
            rules.push(snapshot(name, rule.limit.clone(), Some(rule.clients), None));
        }
        rules
    }
}

impl RuleState {
    fn show(&self, key: &Key<'_>) -> String {
        self.rules.show_key_of(self.name.as_str(), key)
    }

    fn limit(&self, engine: &Engine, adapted: &[AdaptiveLimit]) -> Limit {
        let clients = self.rule.per_client.as_ref().map(|namespace| engine.clients(namespace));
        let quota = clients.map_or(self.rule.quota, |count| {
            self.rule.quota.scaled(count.max(1), self.rule.per_client_divisor)
        });
        Limit::new(&self.rule, &quota, adapted.iter().find(|limit| limit.rule == self.name))
    }

    fn top_keys(&self, length: usize, now: Timestamp) -> TopKeys {
        let keys = self.meter.keys.lock().top(length, &|key| self.show(key), now);
        TopKeys { fullest: self.scoped(keys.fullest), ..keys }
    }

    /// Where each node has buckets of its own, the nodes' paces must not be added up.
    fn scoped(&self, mut uses: Vec<KeyUse>) -> Vec<KeyUse> {
        if self.rule.scope == Scope::Node {
            uses.iter_mut().for_each(|used| (used.pace, used.fill) = (0.0, used.share()));
        }
        uses
    }
}
