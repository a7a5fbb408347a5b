//! All of a limiter's meters, and the once-a-second work on them.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use sluicegate_control::Live;
use sluicegate_core::engine::Engine;
use sluicegate_core::membership::Membership;

use super::counts::per_second;
use super::following::{self, Following};
use super::keys::{merge_uses, rank_uses};
use super::meter::{RuleMeters, ThreadCounters, Totals};
use super::peers::{Peers, Reader};
use super::report::{self, RESTRICTIONS_MAX, Report};
use super::rule::RuleState;
use super::{
    Counts, Decisions, KeyUse, Latencies, Limit, NodeSnapshot, Restrictions, Role, RuleSnapshot,
    Snapshot, TopKeys,
};
use crate::clock::Clock;
use crate::store::StoreStatus;
use crate::{Micros, RuleName, Rules, Timestamp};

/// The most tripped breakers, and the most tightened keys, of this node in a snapshot's restrictions.
const OWN_RESTRICTIONS_MAX: usize = 50;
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
    /// When this second was due to start. It moves by whole seconds, so all nodes keep one pace.
    second: Timestamp,
    /// When it did start, and the totals then.
    began: Timestamp,
    decisions: Decisions,
    latency: Latencies,
    /// The length of the last second.
    span: Micros,
    reports: u64,
    /// The rule whose turn it is to come first in a report.
    turn: usize,
    read_at: Timestamp,
    following: Following,
    peers: Peers,
}

impl Meters {
    pub(crate) fn new(clock: &Clock) -> Self {
        let host = gethostname::gethostname();
        let name = format!("{}/{}", host.to_string_lossy(), std::process::id());
        let (node, now) = (NodeSnapshot { name, ..NodeSnapshot::default() }, clock.now().wall);
        Self {
            totals: Arc::new(Totals::new(clock.clone())),
            state: Mutex::new(State { node, second: now, began: now, ..State::default() }),
        }
    }

    /// The meter of each of these rules, which replace the earlier ones.
    pub(crate) fn install(&self, rules: &Arc<Rules>) -> RuleMeters {
        let state = &mut *self.state.lock();
        let mut earlier: HashMap<_, _> = state.rules.drain(..).map(|old| (old.name, old)).collect();
        for rule in rules.list() {
            let earlier = earlier.remove(&RuleName::new(&rule.name));
            state.rules.push(RuleState::new(rule, rules, earlier));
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

    pub(super) fn set_role(&self, role: Role, membership: &Membership) {
        self.state.lock().node.role = role;
        if role != Role::Client {
            membership.publish(following::TOPIC, &role);
            membership.follow(following::TOPIC);
        }
    }

    pub(super) fn set_address(&self, address: String) {
        self.state.lock().node.address = Some(address);
    }

    pub(super) fn follow_fleet(&self, now: Timestamp) {
        self.state.lock().following.want(now);
    }

    pub(super) fn second(&self) -> Timestamp {
        self.state.lock().second
    }

    /// Called every 100 ms of real time.
    pub(crate) fn tick(&self, engine: &Engine, store: &dyn HasStore, now: Timestamp) {
        let state = &mut *self.state.lock();
        let is_due = now < state.read_at || now.since(state.read_at) >= READ_EVERY;
        // In its first second on a shared store, a server has yet to learn how many are before it.
        let knows_its_place = state.reports > 0 || engine.fleet().is_none();
        if is_due && state.node.role != Role::Client && knows_its_place {
            state.read_at = now;
            state.read_reports(engine.membership(), store, now);
        }
        let passed = now.since(state.second).0;
        if now < state.second || passed >= Micros::SECOND.0 {
            state.second = Timestamp(now.0 - passed % Micros::SECOND.0);
            state.peers.play_second(now);
            if let Some(report) = self.close_second(state, engine, store, now) {
                engine.membership().publish(report::TOPIC, &report);
            }
        }
    }

    /// Posts what has been decided since the last report, before the node leaves its store.
    pub(crate) fn report_last(&self, engine: &Engine, store: &dyn HasStore, now: Timestamp) {
        if let Some(report) = self.close_second(&mut self.state.lock(), engine, store, now) {
            engine.membership().publish(report::TOPIC, &Report { is_last: true, ..report });
        }
    }

    /// Returns the second's report, if there is anybody to read one.
    fn close_second(
        &self,
        state: &mut State,
        engine: &Engine,
        store: &dyn HasStore,
        now: Timestamp,
    ) -> Option<Report> {
        state.span = now.since(std::mem::replace(&mut state.began, now));
        let busy_rules = state.rules.iter_mut().map(|rule| u64::from(rule.close_second())).sum();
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
        (engine.fleet().is_some() || node.role != Role::Client).then(|| state.report(engine, now))
    }

    pub(super) fn snapshot(&self, Sources { engine, clock, live, store }: Sources<'_>) -> Snapshot {
        // These take locks under which rules are installed, so they come before the state's.
        let (store, live) = (store.store_status(), live.status());
        let (breakers, tightened) =
            (engine.protections().breakers(), engine.protections().tightened());
        let (state, now) = (self.state.lock(), clock.now().wall);
        let mut restrictions =
            Restrictions::new(&state.node.name, &breakers, &tightened, OWN_RESTRICTIONS_MAX);
        state.peers.add_restrictions(&mut restrictions, now);
        Snapshot {
            at: now,
            second: state.second,
            covers_fleet: state.following.covers_fleet(now),
            silent_nodes: state.peers.silent_nodes(now),
            restrictions,
            local: self.totals.decisions(),
            clients: state.peers.clients,
            latency: self.totals.latency.snapshot(),
            rules: state.rules(engine, now),
            nodes: [&state.node].into_iter().chain(state.peers.nodes(now)).cloned().collect(),
            memory: engine.memory().status(),
            store,
            live,
            breakers,
            tightened,
            shedding: engine.protections().shedding(),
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
            Some(rule_state) => rule_state.top_keys(now),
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

    fn read_reports(&mut self, membership: &Membership, store: &dyn HasStore, now: Timestamp) {
        if !self.following.decide(membership, self.node.role, now) {
            return self.peers.forget_nodes();
        }
        let names: foldhash::HashSet<_> = self.rules.iter().map(|it| it.name.as_str()).collect();
        let reader = Reader {
            id: membership.node(),
            node: &self.node,
            store_answers: store.store_status().is_none_or(|store| !store.degraded),
            has_rule: &|name: &str| names.contains(name),
            now,
        };
        self.peers.read(membership.read(report::TOPIC), &reader);
    }

    fn report(&mut self, engine: &Engine, now: Timestamp) -> Report {
        self.reports += 1;
        let protections = engine.protections();
        // Readers put the node's name in.
        let restrictions = Restrictions::new(
            "",
            &protections.breakers(),
            &protections.tightened(),
            RESTRICTIONS_MAX,
        );
        let (mut rules, mut bytes, mut is_partial) =
            (Vec::new(), report::bytes(&restrictions), false);
        let (adapted, first) = (protections.limits(), self.turn.min(self.rules.len()));
        for position in (first..self.rules.len()).chain(0..first) {
            let Some(rule) = self.rules[position].report(engine, &adapted, now) else { continue };
            bytes += report::bytes(&rule);
            if bytes > report::BYTES_MAX && !rules.is_empty() {
                (self.turn, is_partial) = (position, true);
                break;
            }
            self.rules[position].mark_reported();
            rules.push(rule);
        }
        Report {
            number: self.reports,
            span: self.span,
            node: self.node.clone(),
            decisions: self.decisions.0,
            rules,
            is_partial,
            restrictions,
            is_last: false,
        }
    }

    /// See [`RuleSnapshot::fleet_limit`].
    fn fleet_limit(&self, rule: &str, limit: &Limit, is_own: bool, now: Timestamp) -> Option<f64> {
        let rate = limit.per_second.filter(|_| !limit.is_per_key() && !limit.is_slow)?;
        let checksum = is_own.then_some(self.node.rules_checksum);
        let nodes = || usize::from(is_own) + self.peers.count_with(rule, checksum, now);
        Some(if limit.is_per_node { rate * nodes().max(1) as f64 } else { rate })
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
                merge_uses(&mut uses, &own.fullest(now));
            }
            rank_uses(&mut uses, TopKeys::LENGTH);
            RuleSnapshot {
                name: name.to_owned(),
                fleet_limit: self.fleet_limit(name, &limit, own.is_some(), now),
                limit,
                local: own.map_or_else(Counts::default, |own| own.meter.counts()),
                clients: self.peers.clients.map(|_| clients.unwrap_or_default()),
                per_second,
                fullest: uses.first().cloned(),
                fullest_keys: uses,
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
