//! The other nodes' reports, as a server follows them.
//!
//! Such a server keeps each node's last totals, and so knows what each report adds. Of the first token
//! servers, only the one that a client's id picks puts that addition into its own totals. These never
//! fall when nodes come and go, and summed over the servers they hold each decision once.

use std::collections::BTreeMap;

use super::following::FOLLOWERS;
use super::keys::printable;
use super::peer::{Peer, Recent};
use super::report::{RESTRICTIONS_MAX, Report};
use super::{Counts, Decisions, Limit, NodeSnapshot, NodeState, Restrictions, Role};
use crate::store::NodeId;
use crate::{Micros, Timestamp};

/// The most nodes that are remembered. Those that left longest ago make room.
const NODES_MAX: usize = 4096;
/// The most rule names that are taken from other nodes, beyond this node's own.
pub(super) const FOREIGN_RULES_MAX: usize = 1000;
const NAME_BYTES_MAX: usize = 256;
/// A node that is back within this time has all that it decided meanwhile counted. A rule that no
/// node has reported for this long is forgotten.
const MEMORY: Micros = Micros::from_secs(3600);
/// How long a node that was lost is listed.
const LOST_LISTED: Micros = Micros::from_secs(600);

/// A rule that other nodes have reported.
pub(super) struct Reported {
    seen_at: Timestamp,
    /// The last node to report it, and the checksum of that node's rules then.
    source: (NodeId, u32),
    /// Whether this server had the rule too.
    was_own: bool,
    pub(super) limit: Limit,
    /// What the clients that this server counts have made of it.
    pub(super) clients: Counts,
}

#[derive(Default)]
pub(super) struct Peers {
    nodes: BTreeMap<NodeId, Peer>,
    pub(super) rules: BTreeMap<String, Reported>,
    /// The decisions of the clients that this server counts; `None` until there has been one.
    pub(super) clients: Option<Decisions>,
}

/// The server that reads the reports.
pub(super) struct Reader<'a> {
    pub(super) id: NodeId,
    pub(super) node: &'a NodeSnapshot,
    pub(super) store_answers: bool,
    pub(super) has_rule: &'a dyn Fn(&str) -> bool,
    pub(super) now: Timestamp,
}

impl Peers {
    /// Takes the latest report of each live node.
    pub(super) fn read(&mut self, mut reports: BTreeMap<NodeId, Report>, reader: &Reader<'_>) {
        reports.remove(&reader.id);
        let is_server = |role| role == Role::TokenServer;
        let mut servers: Vec<_> =
            reports.iter().filter(|(_, r)| is_server(r.node.role)).map(|(&id, _)| id).collect();
        servers.push(reader.id);
        servers.sort();
        servers.truncate(FOLLOWERS);

        self.forget(&reports, reader);
        let mut foreign = self.rules.keys().filter(|name| !(reader.has_rule)(name)).count();
        for (id, mut report) in reports {
            let is_client = is_server(reader.node.role) && !is_server(report.node.role);
            if is_client {
                self.clients.get_or_insert_default();
            }
            let is_ours = is_client && servers[id.0 as usize % servers.len()] == reader.id;
            if self.nodes.len() >= NODES_MAX && !self.nodes.contains_key(&id) {
                continue;
            }
            let peer = self.nodes.entry(id).or_insert_with(|| Peer::new(&report));
            if report.number <= peer.number {
                continue;
            }
            let (decided, missed) = peer.begin(&mut report, reader.now);
            if is_ours {
                self.clients = self.clients.map(|clients| clients.plus(&decided));
            }
            for rule in report.rules {
                if !self.rules.contains_key(&rule.name) && !(reader.has_rule)(&rule.name) {
                    if foreign >= FOREIGN_RULES_MAX || !is_name(&rule.name) {
                        continue;
                    }
                    foreign += 1;
                }
                let (name, limit) = (rule.name.clone(), shown(&rule.limit));
                let added = peer.take(rule, report.span, missed);
                let so_far = self.rules.get(&name).map_or_else(Counts::default, |r| r.clients);
                let clients = if is_ours { so_far.plus(&added) } else { so_far };
                let (source, was_own) = ((id, peer.node.rules_checksum), (reader.has_rule)(&name));
                let seen_at = reader.now;
                self.rules.insert(name, Reported { seen_at, source, was_own, limit, clients });
            }
        }
    }

    /// Forgets the nodes, when this server stops following them. Its totals stay.
    pub(super) fn forget_nodes(&mut self) {
        self.nodes.clear();
    }

    /// Called once a second.
    pub(super) fn play_second(&mut self, now: Timestamp) {
        self.nodes.values_mut().for_each(|peer| peer.play_second(now));
    }

    fn forget(&mut self, live: &BTreeMap<NodeId, Report>, reader: &Reader<'_>) {
        let is_recent = |seen_at| reader.now.since(seen_at) < MEMORY;
        self.rules.retain(|name, rule| is_recent(rule.seen_at) || (reader.has_rule)(name));
        self.nodes.retain(|id, peer| {
            peer.set_presence(live.contains_key(id), reader.store_answers, reader.now);
            // A server that is started again on its host and address makes up for the one that was there.
            let mut running = live.values().map(|report| &report.node).chain([reader.node]);
            peer.is_accounted_for = peer.is_accounted_for
                || !peer.is_present && running.any(|node| node.takes_place_of(&peer.node));
            peer.is_present || is_recent(peer.heard_at)
        });
        let new = live.keys().filter(|id| !self.nodes.contains_key(id)).count();
        let excess = (self.nodes.len() + new).saturating_sub(NODES_MAX);
        if excess > 0 {
            let departed = self.nodes.iter().filter(|(_, peer)| !peer.is_present);
            let mut departed: Vec<_> = departed.map(|(&id, peer)| (peer.heard_at, id)).collect();
            departed.sort();
            departed.iter().take(excess).for_each(|(_, id)| _ = self.nodes.remove(id));
        }
    }

    /// Whether a rule that this server lacks may have been removed since it was last reported.
    pub(super) fn is_outdated(&self, rule: &Reported) -> bool {
        let (node, checksum) = rule.source;
        // A client may have rules of its own, whose counts should outlive it.
        let has_moved_on = |peer: &Peer| {
            peer.node.rules_checksum != checksum
                || !peer.is_present && peer.node.role != Role::Client
        };
        rule.was_own || self.nodes.get(&node).is_some_and(has_moved_on)
    }

    fn up(&self, now: Timestamp) -> impl Iterator<Item = &Peer> {
        self.nodes.values().filter(move |peer| peer.state(now) == Some(NodeState::Up))
    }

    pub(super) fn nodes(&self, now: Timestamp) -> impl Iterator<Item = &NodeSnapshot> {
        self.up(now).map(|peer| &peer.node)
    }

    /// The nodes that are lost or unknown, without their outdated figures.
    pub(super) fn silent_nodes(&self, now: Timestamp) -> Vec<NodeSnapshot> {
        let listed = self.nodes.values().filter_map(|peer| {
            let state = peer.state(now).filter(|&state| state != NodeState::Up)?;
            let NodeSnapshot { name, address, role, .. } = peer.node.clone();
            let is_news = state == NodeState::Unknown || now.since(peer.heard_at) < LOST_LISTED;
            is_news.then(|| NodeSnapshot { name, address, role, state, ..NodeSnapshot::default() })
        });
        listed.collect()
    }

    /// How many of the nodes have a rule that is among the rules with this checksum.
    pub(super) fn count_with(&self, rule: &str, checksum: Option<u32>, now: Timestamp) -> usize {
        let has_it =
            |peer: &&Peer| Some(peer.node.rules_checksum) == checksum || peer.has_reported(rule);
        self.up(now).filter(has_it).count()
    }

    pub(super) fn add_restrictions(&self, all: &mut Restrictions, now: Timestamp) {
        self.up(now)
            .for_each(|peer| all.extend(&peer.node.name, &peer.restrictions, RESTRICTIONS_MAX));
    }

    /// Each live node's last second under each rule.
    pub(super) fn recent(&self) -> impl Iterator<Item = (&str, &Recent)> {
        let rules = self.nodes.values().flat_map(|peer| &peer.recent);
        rules.map(|(name, recent)| (name.as_str(), recent))
    }
}

fn is_name(name: &str) -> bool {
    name.len() <= NAME_BYTES_MAX && !name.contains(char::is_control)
}

fn shown(limit: &Limit) -> Limit {
    Limit { text: printable(&limit.text), per: printable(&limit.per), ..*limit }
}
