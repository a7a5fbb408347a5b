//! What a node tells the others about its decisions.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::counts::Packed;
use super::keys::printable;
use super::{Decisions, KeyCount, KeyUse, Limit, NodeSnapshot, Restrictions, TopKeys};
use crate::Micros;

/// The membership's topic for reports.
pub(super) const TOPIC: &str = "metrics";
/// Room for about 10 rules with full lists of keys, or 35 without. More busy rules take turns.
pub(super) const BYTES_MAX: usize = 7 * 1024;
/// The length of each list of keys. A key among the fleet's first ten need not be so on each node.
pub(super) const KEYS: usize = 2 * TopKeys::LENGTH;
/// The most tripped breakers, and the most tightened keys, in a report.
pub(super) const RESTRICTIONS_MAX: usize = 8;
/// Shares travel in these parts, which are shorter to write than fractions.
const PARTS: f32 = 10_000.0;

/// A node's latest second. It carries totals, so a report that is missed or read twice does no harm.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Report {
    /// Counts from 1 in the node's life.
    pub(super) number: u64,
    /// The length of that second.
    pub(super) span: Micros,
    pub(super) node: NodeSnapshot,
    pub(super) decisions: [u64; Decisions::KINDS],
    /// The rules that have had traffic in the last minute, or since they were last reported.
    pub(super) rules: Vec<RuleReport>,
    /// Whether some of those must wait for a later report.
    pub(super) is_partial: bool,
    pub(super) restrictions: Restrictions,
    /// Whether the node is stopping in good order.
    pub(super) is_last: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct RuleReport {
    pub(super) name: String,
    pub(super) limit: Limit,
    pub(super) total: Packed,
    /// The part of `total` that came in the last second.
    pub(super) recent: Packed,
    /// Over how many seconds the part of `total` came that has not been reported before.
    pub(super) seconds: u64,
    pub(super) keys: PackedKeys,
}

/// [`TopKeys`] with each key once: its requests, denials, pace and fill, or 0 where it is not listed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct PackedKeys(BTreeMap<String, [u64; 4]>);

impl PackedKeys {
    /// As many of the keys as leave half of a report for other rules.
    pub(super) fn new(mut keys: TopKeys) -> Self {
        let mut length = KEYS;
        loop {
            keys.rank(length);
            let packed = Self::of_all(&keys);
            if bytes(&packed) <= BYTES_MAX / 2 {
                return packed;
            }
            length /= 2;
        }
    }

    fn of_all(keys: &TopKeys) -> Self {
        let mut rows = BTreeMap::<_, [u64; 4]>::new();
        for (column, counts) in [&keys.busiest, &keys.most_denied].into_iter().enumerate() {
            for count in counts {
                rows.entry(count.key.clone()).or_default()[column] = count.requests;
            }
        }
        for used in &keys.fullest {
            let shares = [used.pace, used.fill].map(|share| (share * PARTS).round() as u64);
            rows.entry(used.key.clone()).or_default()[2..].copy_from_slice(&shares);
        }
        Self(rows)
    }

    /// The keys, fit to show whatever the other node sent.
    pub(super) fn unpack(&self) -> TopKeys {
        let mut keys = TopKeys::default();
        for (key, &[requests, denied, pace, fill]) in &self.0 {
            let key = printable(key);
            let count = |requests| (requests > 0).then(|| KeyCount { key: key.clone(), requests });
            keys.busiest.extend(count(requests));
            keys.most_denied.extend(count(denied));
            if pace > 0 || fill > 0 {
                keys.fullest.push(KeyUse {
                    key,
                    pace: pace as f32 / PARTS,
                    fill: fill as f32 / PARTS,
                });
            }
        }
        keys.rank(KEYS);
        keys
    }
}

/// The size of a part of a report on the wire.
pub(super) fn bytes(part: &impl Serialize) -> usize {
    serde_json::to_vec(part).map_or(0, |json| json.len() + 1)
}
