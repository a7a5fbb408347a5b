//! How denials travel: in the heartbeat, from every node to those that gather them.
//!
//! A node publishes the entries that have changed as a numbered batch, and leaves it up for long enough
//! to pass a few heartbeats. A gatherer that is new, or has missed a batch, raises its count of
//! requests. Then every node sends again all that it remembers, the latest first.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sluicegate_core::membership::{DENIALS_TOPIC, Membership, NodeId};

use super::Denial;
use super::entries::Entries;

/// The topic for each gatherer's count of requests.
const GATHERERS_TOPIC: &str = "denial-gatherers";
/// A batch stays for three heartbeats before the next, and much longer if none follows.
const BATCH_TICKS: u32 = 8;
const LAST_BATCH_TICKS: u32 = 30;
const READ_EVERY_TICKS: u32 = 2;
/// About 130 entries. A token server keeps 64 KiB of a client's report, its counts included.
const BATCH_BYTES_MAX: usize = 32 << 10;

#[derive(Default, Serialize, Deserialize)]
struct Batch {
    /// Counts from 1.
    number: u64,
    /// An entry's number and the entry as JSON on each line, so that only a new batch is parsed.
    lines: String,
    unlisted: u64,
}

#[derive(Default)]
pub(super) struct Exchange {
    ticks: u32,
    batch: Batch,
    /// How long the batch has to stay before the next, and before it is taken down.
    next_in: u32,
    down_in: u32,
    gatherers: BTreeMap<NodeId, u64>,
    gathering: Option<Gathering>,
}

#[derive(Default)]
struct Gathering {
    requests: u64,
    /// The last batch of each live node.
    numbers: BTreeMap<NodeId, u64>,
    unlisted: u64,
}

impl Exchange {
    pub(super) fn gather(&mut self, membership: &Membership) {
        membership.follow(DENIALS_TOPIC);
        membership.publish(GATHERERS_TOPIC, &self.gathering.get_or_insert_default().requests);
    }

    pub(super) fn unlisted_elsewhere(&self) -> u64 {
        self.gathering.as_ref().map_or(0, |gathering| gathering.unlisted)
    }

    pub(super) fn tick(&mut self, entries: &mut Entries, membership: &Membership, unlisted: u64) {
        self.ticks = self.ticks.wrapping_add(1);
        if self.ticks.is_multiple_of(READ_EVERY_TICKS) {
            self.gathering.iter_mut().for_each(|gathering| gathering.read(entries, membership));
            let mut gatherers = membership.read(GATHERERS_TOPIC);
            gatherers.remove(&membership.node());
            if gatherers.iter().any(|(node, requests)| self.gatherers.get(node) != Some(requests)) {
                entries.send_again();
            }
            self.gatherers = gatherers;
        }
        (self.next_in, self.down_in) =
            (self.next_in.saturating_sub(1), self.down_in.saturating_sub(1));
        if self.next_in == 0 {
            self.send(entries, membership, unlisted);
        }
        if self.down_in == 0 && !std::mem::take(&mut self.batch.lines).is_empty() {
            membership.publish(DENIALS_TOPIC, &self.batch);
        }
    }

    /// The batch that is up may not have been heard yet, so the last one has the latest of all entries.
    pub(super) fn send_last(
        &mut self,
        entries: &mut Entries,
        membership: &Membership,
        unlisted: u64,
    ) {
        entries.send_again();
        self.send(entries, membership, unlisted);
    }

    fn send(&mut self, entries: &mut Entries, membership: &Membership, unlisted: u64) {
        let mut lines = String::new();
        entries.send(|number, denial| {
            let line = serde_json::to_string(&(number, denial)).expect("a denial is plain data");
            let fits = lines.is_empty() || lines.len() + line.len() < BATCH_BYTES_MAX;
            if fits {
                lines.extend([&line, "\n"]);
            }
            fits
        });
        if !lines.is_empty() {
            self.batch = Batch { number: self.batch.number + 1, lines, unlisted };
            (self.next_in, self.down_in) = (BATCH_TICKS, LAST_BATCH_TICKS);
            membership.publish(DENIALS_TOPIC, &self.batch);
        }
    }
}

impl Gathering {
    fn read(&mut self, entries: &mut Entries, membership: &Membership) {
        let mut batches = membership.read::<Batch>(DENIALS_TOPIC);
        batches.remove(&membership.node());
        let mut has_missed = false;
        for (&node, batch) in &batches {
            let last = self.numbers.get(&node).copied().unwrap_or(0);
            if batch.number > last {
                has_missed |= batch.number > last + 1 || batch.lines.is_empty();
                for (number, denial) in
                    batch.lines.lines().flat_map(serde_json::from_str::<(u64, Denial)>)
                {
                    entries.receive(node, number, denial);
                }
            }
        }
        self.numbers = batches.iter().map(|(&node, batch)| (node, batch.number)).collect();
        self.unlisted = batches.values().fold(0, |sum, batch| sum.saturating_add(batch.unlisted));
        if has_missed {
            self.requests += 1;
            membership.publish(GATHERERS_TOPIC, &self.requests);
        }
    }
}
