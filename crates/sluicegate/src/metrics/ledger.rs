//! All of a limiter's meters, and the once-a-second work on them.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use sluicegate_core::rules::{Rule, Scope};

use super::counts::per_second;
use super::keys::{merge_uses, rank_uses};
use super::meter::Totals;
use super::peers::{Peers, Reader};
use super::report::{self, Report, RuleReport};
use super::{
    Counts, Decisions, KeyUse, Latencies, Limit, Meter, NodeSnapshot, Role, RuleSnapshot, Snapshot,
    TopKeys,
};
use crate::clock::Clock;
use crate::limiter::Engine;
use crate::protect::AdaptiveLimit;
use crate::store::Line;
use crate::{Decision, Limiter, Micros, RuleName, Timestamp};

/// Other nodes' reports are read this often, so that each is seen at least once.
const READ_EVERY: Micros = Micros::from_millis(250);

/// The counts of all of a limiter's rules.
pub(crate) struct Meters {
    totals: Arc<Totals>,
    /// No check takes this lock.
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
    rules: Vec<Account>,
    /// The decisions that the meters of removed rules held.
    retired: Decisions,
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

struct Account {
    name: RuleName,
    rule: Rule,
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
            ledger: Mutex::new(Ledger { node, began: clock.now(), ..Ledger::default() }),
        }
    }

    /// The meter of each of these rules, which replace the earlier ones and are written as `text`.
    pub(crate) fn install(&self, rules: &[(RuleName, &Rule)], text: &str) -> Vec<Arc<Meter>> {
        let ledger = &mut *self.ledger.lock();
        let mut earlier: HashMap<_, _> =
            ledger.rules.drain(..).map(|old| (old.name, old)).collect();
        for &(name, rule) in rules {
            ledger.rules.push(match earlier.remove(&name) {
                Some(old) => {
                    if old.rule.quota != rule.quota {
                        old.meter.keys.lock().forget_fills();
                    }
                    Account { rule: rule.clone(), ..old }
                }
                None => Account {
                    name,
                    rule: rule.clone(),
                    meter: Arc::new(Meter::new(Arc::clone(&self.totals))),
                    total: Counts::default(),
                    recent: Counts::default(),
                    reported: Counts::default(),
                },
            });
        }
        let removed = earlier.values().map(|removed| removed.meter.decisions());
        ledger.retired = removed.fold(ledger.retired, |sum, decisions| sum.plus(&decisions));
        ledger.node.rules_checksum = crc32fast::hash(text.as_bytes());
        ledger.rules.iter().map(|account| Arc::clone(&account.meter)).collect()
    }

    /// Counts a request that took the general path, unless it only looked or corrected the books.
    #[inline]
    pub(crate) fn record(&self, decision: &Decision, lines: &[Line<'_>], started: Timestamp) {
        if lines.is_empty() || lines.iter().any(|line| line.charge.op.takes()) {
            self.totals.record(decision.reason(), started);
        }
    }

    pub(super) fn set_role(&self, role: Role) {
        self.ledger.lock().node.role = role;
    }

    /// Called every 100 ms of real time.
    pub(crate) fn tick(&self, engine: &Engine, now: Timestamp) {
        let ledger = &mut *self.ledger.lock();
        if now < ledger.began || now.since(ledger.began) >= Micros::SECOND {
            self.close_second(ledger, engine, now);
        }
        let is_due = now < ledger.read_at || now.since(ledger.read_at) >= READ_EVERY;
        if is_due && ledger.node.role != Role::Client {
            ledger.read_at = now;
            let names: foldhash::HashSet<_> =
                ledger.rules.iter().map(|a| a.name.as_str()).collect();
            let has_rule = &|name: &str| names.contains(name);
            let reader =
                Reader { id: engine.membership.node(), role: ledger.node.role, has_rule, now };
            ledger.peers.read(engine.membership.read(report::TOPIC), &reader);
        }
    }

    /// Posts what has been decided since the last report, before the node leaves its store.
    pub(crate) fn report_last(&self, engine: &Engine) {
        self.close_second(&mut self.ledger.lock(), engine, engine.clock.now());
    }

    fn decisions(&self, ledger: &Ledger) -> Decisions {
        let alone = ledger.rules.iter().map(|account| account.meter.decisions());
        alone.fold(self.totals.decisions().plus(&ledger.retired), |sum, more| sum.plus(&more))
    }

    fn close_second(&self, ledger: &mut Ledger, engine: &Engine, now: Timestamp) {
        ledger.span = now.since(std::mem::replace(&mut ledger.began, now));
        let mut busy_rules = 0;
        for account in &mut ledger.rules {
            let before = std::mem::replace(&mut account.total, account.meter.counts());
            account.recent = account.total.since(&before);
            busy_rules += u64::from(account.total != before);
        }
        self.totals.pace(busy_rules);
        ledger.rules.iter().for_each(|account| account.meter.pace(now));

        let (decisions, latency) = (self.decisions(ledger), self.totals.latency.snapshot());
        let decided = decisions.since(&std::mem::replace(&mut ledger.decisions, decisions));
        let took = latency.since(&std::mem::replace(&mut ledger.latency, latency));
        let node = &mut ledger.node;
        node.allowed_per_second = per_second(decided.allowed(), ledger.span);
        node.denied_per_second = per_second(decided.denied(), ledger.span);
        node.p99_ms = took.quantile(0.99).map(|p99| p99.as_secs_f64() * 1000.0);
        let store = engine.shared.as_ref().map(|shared| shared.status()).unwrap_or_default();
        (node.degraded, node.leases) = (store.degraded, store.leases);
        if engine.shared.is_some() || node.role != Role::Client {
            engine.membership.publish(report::TOPIC, &ledger.report(engine, now));
        }
    }

    pub(super) fn snapshot(&self, limiter: &Limiter, engine: &Engine) -> Snapshot {
        // These take locks under which rules are installed, so they come before the ledger's.
        let (store, live) = (limiter.store_status(), limiter.live().status());
        let (breakers, tightened) = (engine.protections.breakers(), engine.protections.tightened());
        let (ledger, now) = (self.ledger.lock(), limiter.now());
        Snapshot {
            at: now,
            local: self.decisions(&ledger),
            clients: ledger.peers.clients,
            latency: self.totals.latency.snapshot(),
            rules: ledger.rules(engine, now),
            nodes: [&ledger.node].into_iter().chain(ledger.peers.nodes()).cloned().collect(),
            memory: limiter.memory_status(),
            store,
            live,
            breakers,
            tightened,
        }
    }

    pub(super) fn limit(&self, rule: &str, engine: &Engine) -> Option<Limit> {
        let ledger = self.ledger.lock();
        let own = ledger.account(rule).map(|own| own.limit(engine, &engine.protections.limits()));
        own.or_else(|| Some(ledger.peers.rules.get(rule)?.limit.clone()))
    }

    pub(super) fn top_keys(&self, rule: &str, now: Timestamp) -> Option<TopKeys> {
        let ledger = self.ledger.lock();
        let mut keys = match ledger.account(rule) {
            Some(account) => account.top_keys(TopKeys::LENGTH * 2, now),
            None => ledger.peers.rules.contains_key(rule).then(TopKeys::default)?,
        };
        let others = ledger.peers.recent().filter(|&(name, _)| name == rule);
        others.for_each(|(_, recent)| keys.merge(&recent.keys));
        keys.rank(TopKeys::LENGTH);
        Some(keys)
    }
}

impl Ledger {
    fn account(&self, rule: &str) -> Option<&Account> {
        self.rules.iter().find(|account| account.name.as_str() == rule)
    }

    fn report(&mut self, engine: &Engine, now: Timestamp) -> Report {
        self.reports += 1;
        let adapted = engine.protections.limits();
        let (mut rules, mut bytes, mut is_partial) = (Vec::new(), 0, false);
        let first = self.turn.min(self.rules.len());
        for position in (first..self.rules.len()).chain(0..first) {
            let account = &mut self.rules[position];
            if account.total == account.reported && account.meter.keys.lock().is_empty() {
                continue;
            }
            let rule = RuleReport {
                name: account.name.to_string(),
                limit: account.limit(engine, &adapted),
                total: account.total.pack(),
                recent: account.recent.pack(),
                keys: account.top_keys(report::KEYS, now),
            };
            bytes += rule.bytes();
            if bytes > report::RULES_BYTES_MAX && !rules.is_empty() {
                (self.turn, is_partial) = (position, true);
                break;
            }
            account.reported = account.total;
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
        let mut snapshot = |name: &str, limit, clients: Option<Counts>, own: Option<&Account>| {
            let (mut per_second, mut uses) = others.remove(name).unwrap_or_default();
            if let Some(own) = own {
                per_second = per_second.zip(&own.recent.per_second(self.span), |a, b| a + b);
                let fullest = own.meter.keys.lock().fullest(report::KEYS, now);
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
        let adapted = engine.protections.limits();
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

impl Account {
    fn limit(&self, engine: &Engine, adapted: &[AdaptiveLimit]) -> Limit {
        let clients = self.rule.per_client.as_ref().map(|namespace| engine.clients(namespace));
        let quota =
            clients.map_or(self.rule.quota, |count| self.rule.quota.scaled(count.max(1), 1));
        Limit::new(&self.rule, &quota, adapted.iter().find(|limit| limit.rule == self.name))
    }

    fn top_keys(&self, length: usize, now: Timestamp) -> TopKeys {
        let keys = self.meter.keys.lock().top(length, now);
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
