//! What the nodes on one store tell each other.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use crate::{Micros, Timestamp};

/// The topic for a node's latest denials, which stays up for a moment after the node has left.
pub const DENIALS_TOPIC: &str = "denials";

/// A node that uses this one as its store, and has reported nothing for this long has left.
const CLIENT_LIFE: Micros = Micros::SECOND;
/// Far above the topics that there are; a client cannot make a token server remember more.
const TOPICS_MAX: usize = 64;

/// Names one running limiter. It is random, and new after a restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u64);

/// What one node has to say, by topic.
pub type NodeReport = BTreeMap<String, serde_json::Value>;

/// The one document that a store keeps for all its nodes: rules, switch and temporary limits.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Document {
    /// A hash of the text, or 0 until there is a document. A count would repeat once a store lost its data.
    pub revision: u64,
    /// The document itself.
    pub text: Arc<str>,
}

impl Document {
    /// The document with this text.
    pub fn new(text: &str) -> Self {
        Self { revision: (xxh3_128(text.as_bytes()) as u64).max(1), text: text.into() }
    }
}

/// This node's view of every node's latest [`NodeReport`] and of the store's [`Document`].
///
/// On a shared store the heartbeat keeps it current. On the memory store it is the original, which a
/// token server lets its clients report to.
#[derive(Debug)]
pub struct Membership {
    node: NodeId,
    own: Mutex<NodeReport>,
    others: Mutex<BTreeMap<NodeId, Received>>,
    /// The topics that have been read here. A store need send no others.
    topics: Mutex<BTreeSet<String>>,
    /// Set by each call of a client, which may report to another of its servers.
    pub was_called: std::sync::atomic::AtomicBool,
    document: Mutex<Document>,
}

#[derive(Debug)]
struct Received {
    report: NodeReport,
    /// When the node reported here, if it is a client of this token server and not of this node's store.
    client_at: Option<Timestamp>,
}

impl Membership {
    /// The view of a node that has heard of no other yet.
    pub fn new(node: NodeId) -> Self {
        Self {
            node,
            own: Mutex::default(),
            others: Mutex::default(),
            topics: Mutex::default(),
            was_called: false.into(),
            document: Mutex::default(),
        }
    }

    /// This node.
    #[inline]
    pub fn node(&self) -> NodeId {
        self.node
    }

    /// Whether no other node is known.
    pub fn is_alone(&self) -> bool {
        self.others.lock().is_empty()
    }

    /// Replaces what this node says on `topic`.
    pub fn publish(&self, topic: &str, value: &impl Serialize) {
        self.own.lock().insert(topic.to_owned(), serde_json::to_value(value).unwrap_or_default());
    }

    /// What each live node, this one included, says on `topic`, in the order of their ids. On a shared
    /// store, the others may appear only one heartbeat after a topic is first read.
    pub fn read<T: DeserializeOwned>(&self, topic: &str) -> BTreeMap<NodeId, T> {
        self.follow(topic);
        let read = |node: NodeId, report: &NodeReport| {
            Some((node, T::deserialize(report.get(topic)?).ok()?))
        };
        let mut values: BTreeMap<_, _> = self
            .others
            .lock()
            .iter()
            .filter_map(|(&node, other)| read(node, &other.report))
            .collect();
        values.extend(read(self.node, &self.own.lock()));
        values
    }

    /// Asks the store for a topic from now on.
    pub fn follow(&self, topic: &str) {
        let mut topics = self.topics.lock();
        if topics.len() < TOPICS_MAX && !topics.contains(topic) {
            topics.insert(topic.to_owned());
        }
    }

    /// Stops asking the store for a topic, until it is next read or followed.
    pub fn unfollow(&self, topic: &str) {
        self.topics.lock().remove(topic);
    }

    /// Takes the latest report of a node that uses this one as its store.
    pub fn receive(&self, node: NodeId, report: NodeReport, now: Timestamp) {
        self.others.lock().insert(node, Received { report, client_at: Some(now) });
    }

    /// Forgets the clients that have left. The store says when others have, and an outage says nothing.
    pub fn expire(&self, now: Timestamp) {
        self.others
            .lock()
            .retain(|_, other| other.client_at.is_none_or(|at| now.since(at) < CLIENT_LIFE));
    }

    /// The store's document as last seen.
    pub fn document(&self) -> Document {
        self.document.lock().clone()
    }

    /// Replaces the document if its revision is still `seen`.
    pub fn swap_document(&self, seen: u64, text: &str) -> bool {
        self.replace_document(seen, Document::new(text))
    }

    /// Takes this document if the revision here is still `seen`.
    pub fn replace_document(&self, seen: u64, new: Document) -> bool {
        let mut document = self.document.lock();
        let is_current = document.revision == seen;
        if is_current {
            *document = new;
        }
        is_current
    }
}

/// What the heartbeat carries between a node and a store.
impl Membership {
    /// This node's report and its clients', which only it can pass on to its store.
    pub fn outgoing(&self) -> BTreeMap<NodeId, NodeReport> {
        let own = (self.node, self.own.lock().clone());
        let others = self.others.lock();
        let clients = others.iter().filter(|(_, other)| other.client_at.is_some());
        clients.map(|(&node, client)| (node, client.report.clone())).chain([own]).collect()
    }

    /// Takes all the reports that this node's store has.
    pub fn incoming(&self, reports: BTreeMap<NodeId, NodeReport>) {
        let mut others = self.others.lock();
        others.retain(|_, other| other.client_at.is_some());
        for (node, report) in reports.into_iter().filter(|&(node, _)| node != self.node) {
            others.entry(node).or_insert(Received { report, client_at: None });
        }
    }

    /// Whether a topic has been read here.
    pub fn follows(&self, topic: &str) -> bool {
        self.topics.lock().contains(topic)
    }
}

/// The membership of a token server, as its clients use it.
impl Membership {
    /// The topics that have been read here.
    pub fn topics(&self) -> Vec<String> {
        self.topics.lock().iter().cloned().collect()
    }

    /// What every live node says on these topics.
    pub fn excerpt(&self, topics: &[&str]) -> BTreeMap<NodeId, NodeReport> {
        let excerpt = |report: &NodeReport| {
            let wanted = report.iter().filter(|(topic, _)| topics.contains(&topic.as_str()));
            wanted.map(|(topic, value)| (topic.clone(), value.clone())).collect()
        };
        let own = (self.node, excerpt(&self.own.lock()));
        let others = self.others.lock();
        others.iter().map(|(&node, other)| (node, excerpt(&other.report))).chain([own]).collect()
    }

    /// How many nodes use this one as their store.
    pub fn clients(&self) -> usize {
        self.others.lock().values().filter(|other| other.client_at.is_some()).count()
    }

    /// Whether another node is known to be live.
    pub fn has(&self, node: NodeId) -> bool {
        self.others.lock().contains_key(&node)
    }

    /// Forgets a client that has said that it leaves.
    pub fn remove(&self, node: NodeId) {
        self.others.lock().remove(&node);
    }
}
