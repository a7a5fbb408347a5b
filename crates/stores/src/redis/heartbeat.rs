//! The nodes' reports and the control document.
//!
//! A topic falls in one of 4,096 *bands* by its hash. A node keeps one *entry* in each band that it
//! uses, with what it and its clients say there. A heartbeat writes only the entries that have
//! changed, and reads only the changes in the bands that the node follows.
//!
//! Each heartbeat leaves a new *stamp* and names the last one. If Redis has another, then it has lost
//! something that the node wrote or read, and the node writes and reads everything again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use redis::Cmd;
use sluicegate_core::membership::{Document, NodeId, NodeReport};
use sluicegate_core::store::Failure;

use super::keys::Keys;
use super::link::Script;
use super::{NOT_UNDERSTOOD, Redis};
use crate::bucket::crc16;

pub(super) static HEARTBEAT: Script = Script::new(include_str!("heartbeat.lua"));
static SWAP: Script = Script::new(include_str!("swap.lua"));

/// Every heartbeat renews the document, so it goes only when its fleet has been gone for ten years.
pub(super) const DOCUMENT_LIFE_MS: u64 = 3650 * 86_400_000;
/// A node that has sent no heartbeat for this long, plus its last round trip, has left.
const NODE_LIFE: Duration = Duration::from_millis(1200);
/// Leaves a score 40 bits for the number of a change.
const BANDS: u16 = 4096;
/// Starts each entry.
const ENTRY_VERSION: u8 = 1;

type Band = u16;
type Reports = BTreeMap<NodeId, NodeReport>;
/// The reply of `heartbeat.lua`.
type Reply = (u64, Option<Vec<u64>>, Vec<Vec<Vec<u8>>>, u64, Option<String>);

/// What this node and Redis are known to have told each other.
#[derive(Default)]
pub(super) struct Exchange {
    /// The stamp of the last heartbeat, or 0 unless that was answered.
    stamp: u64,
    round_trip: Duration,
    sent: BTreeMap<Band, Reports>,
    /// The last change seen, and in which bands.
    change: u64,
    bands_read: BTreeSet<Band>,
    /// The entries of each other live node.
    heard: BTreeMap<NodeId, BTreeMap<Band, Reports>>,
}

fn band_of(topic: &str) -> Band {
    crc16(topic.as_bytes()) % BANDS
}

impl Exchange {
    /// The entries for these reports, with an empty one in each band that they no longer use.
    fn entries(&self, reports: Reports) -> BTreeMap<Band, Reports> {
        let mut entries: BTreeMap<_, _> =
            self.sent.keys().map(|&band| (band, Reports::new())).collect();
        for (node, report) in reports {
            for (topic, value) in report {
                let entry = entries.entry(band_of(&topic)).or_default();
                entry.entry(node).or_default().insert(topic, value);
            }
        }
        entries
    }

    fn hear(&mut self, own: NodeId, nodes: Option<Vec<u64>>, entries: &[Vec<Vec<u8>>]) {
        if let Some(nodes) = nodes {
            let mut before = std::mem::take(&mut self.heard);
            let others = nodes.into_iter().map(NodeId).filter(|&node| node != own);
            self.heard =
                others.map(|node| (node, before.remove(&node).unwrap_or_default())).collect();
        }
        for entry in entries.iter().flatten() {
            if let Ok((ENTRY_VERSION, node, band, reports)) = serde_json::from_slice(entry)
                && let Some(entries) = self.heard.get_mut(&node)
            {
                entries.insert(band, reports);
            }
        }
    }

    /// What the other nodes and their clients say.
    fn reports(&self) -> Reports {
        let mut all: Reports = self.heard.keys().map(|&node| (node, NodeReport::new())).collect();
        for (&node, report) in self.heard.values().flat_map(BTreeMap::values).flatten() {
            all.entry(node).or_default().extend(report.clone());
        }
        all
    }
}

impl Redis {
    /// Makes these the node's reports, and brings the membership up to date.
    pub(super) async fn report(&self, reports: impl FnOnce() -> Reports) -> Result<(), Failure> {
        let exchange = &mut *self.exchange.lock().await;
        let entries = exchange.entries(reports());
        // The second try sends everything, so it needs no stamp.
        for _ in 0..2 {
            if self.try_report(exchange, &entries).await? {
                exchange.sent = entries;
                return Ok(());
            }
        }
        Err(Failure::unknown(NOT_UNDERSTOOD))
    }

    /// Says whether Redis had the last stamp.
    async fn try_report(
        &self,
        exchange: &mut Exchange,
        entries: &BTreeMap<Band, Reports>,
    ) -> Result<bool, Failure> {
        let (last_stamp, stamp) = (std::mem::take(&mut exchange.stamp), fastrand::u64(1..));
        if last_stamp == 0 {
            exchange.change = 0;
        }
        // Redis may come to hold an entry in any of these bands, even if its reply is lost.
        entries.keys().for_each(|&band| _ = exchange.sent.entry(band).or_default());
        let (node, seen) = (self.membership.node(), self.membership.document().revision);
        let is_news = |(band, entry): &(&Band, &Reports)| {
            last_stamp == 0 || exchange.sent.get(band) != Some(entry)
        };
        let encode = |(&band, entry)| {
            let json = serde_json::to_vec(&(ENTRY_VERSION, node, band, entry));
            (band, json.expect("reports are JSON already"))
        };
        let changed: Vec<_> = entries.iter().filter(is_news).map(encode).collect();
        let bands: BTreeSet<_> = self.membership.topics().iter().map(|it| band_of(it)).collect();
        let keys = ["reports", "nodes", "document"].map(|name| self.keys.fleet_key(name));
        let life_ms = (NODE_LIFE + exchange.round_trip).as_millis() as u64;
        let write = |command: &mut Cmd| {
            command.arg(keys.len()).arg(&keys).arg(node.0).arg(life_ms).arg(last_stamp).arg(stamp);
            command.arg(seen).arg(DOCUMENT_LIFE_MS).arg(exchange.change);
            command.arg(changed.len()).arg(&changed);
            for band in &bands {
                command.arg(band).arg(if exchange.bands_read.contains(band) {
                    exchange.change
                } else {
                    0
                });
            }
        };
        let started = Instant::now();
        let reply: Option<Reply> = self.client.ask(&HEARTBEAT, Keys::fleet_slot(), write).await?;
        exchange.round_trip = started.elapsed();
        let Some((change, nodes, news, revision, text)) = reply else { return Ok(false) };

        if let Some(text) = text {
            self.membership.replace_document(seen, Document { revision, text: text.into() });
        }
        let has_news = nodes.is_some() || news.iter().any(|entries| !entries.is_empty());
        if has_news || bands != exchange.bands_read {
            for entries in exchange.heard.values_mut() {
                entries.retain(|band, _| last_stamp != 0 && bands.contains(band));
            }
            exchange.hear(node, nodes, &news);
            self.membership.incoming(exchange.reports());
        }
        (exchange.stamp, exchange.change, exchange.bands_read) = (stamp, change, bands);
        Ok(true)
    }

    pub(super) async fn swap(&self, seen: u64, text: &str) -> Result<bool, Failure> {
        let (key, next) = (self.keys.fleet_key("document"), Document::new(text).revision);
        let write = |command: &mut Cmd| {
            command.arg(1).arg(&key).arg(seen).arg(next).arg(text).arg(DOCUMENT_LIFE_MS);
        };
        self.client.ask(&SWAP, Keys::fleet_slot(), write).await
    }
}
