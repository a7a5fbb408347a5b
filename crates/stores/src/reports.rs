//! The nodes' reports as a store keeps them, and what a heartbeat makes of them.

use std::collections::BTreeMap;

use sluicegate_core::membership::{Document, Membership, NodeId, NodeReport};
use sluicegate_core::store::Failure;

use crate::backend::{Backend, within_document_timeout};

/// The topic for whether a node takes a share of each limit during an outage.
const SHARE_TOPIC: &str = "share";
/// The topic for what a node has decided.
pub(crate) const COUNTS_TOPIC: &str = "metrics";
/// The first byte of the reports that a store keeps.
const FORMAT_VERSION: u8 = 1;

/// Two lines of JSON. The second has the counts, which are most of the bytes and which few nodes read.
pub(crate) fn encode(mut reports: BTreeMap<NodeId, NodeReport>) -> Vec<u8> {
    let take_counts =
        |(&node, report): (&NodeId, &mut NodeReport)| Some((node, report.remove(COUNTS_TOPIC)?));
    let counts: BTreeMap<_, _> = reports.iter_mut().filter_map(take_counts).collect();
    let mut bytes = vec![FORMAT_VERSION];
    serde_json::to_writer(&mut bytes, &reports).expect("reports are JSON already");
    bytes.push(b'\n');
    serde_json::to_writer(&mut bytes, &counts).expect("reports are JSON already");
    bytes
}

pub(crate) fn decode(bytes: &[u8]) -> Option<BTreeMap<NodeId, NodeReport>> {
    let mut lines = bytes.strip_prefix(&[FORMAT_VERSION])?.splitn(2, |&byte| byte == b'\n');
    let mut reports: BTreeMap<NodeId, NodeReport> = serde_json::from_slice(lines.next()?).ok()?;
    let counts: BTreeMap<NodeId, _> = serde_json::from_slice(lines.next().unwrap_or(b"{}")).ok()?;
    for (node, counts) in counts {
        reports.entry(node).or_default().insert(COUNTS_TOPIC.to_owned(), counts);
    }
    Some(reports)
}

/// Takes the reports that a store has, each with the node that left it there.
pub(crate) fn receive<'a>(
    membership: &Membership,
    stored: impl Iterator<Item = (NodeId, &'a [u8])>,
) {
    let mut reports = BTreeMap::new();
    for (node, bytes) in stored.filter(|(node, _)| *node != membership.node()) {
        // A node of a later version still takes its share.
        let unread = || [(node, [(SHARE_TOPIC.to_owned(), true.into())].into())].into();
        reports.extend(decode(bytes).unwrap_or_else(unread));
    }
    membership.incoming(reports);
}

/// What a node leaves behind: its last counts, which stay until they run out.
pub(crate) fn last_report(membership: &Membership) -> Option<Vec<u8>> {
    let counts = membership.outgoing().remove(&membership.node())?.remove_entry(COUNTS_TOPIC)?;
    Some(encode([(membership.node(), [counts].into())].into()))
}

/// Waits for the swap of the store's document for `text`. Whichever way that goes, the membership
/// then has the store's latest.
pub(crate) async fn follow_swap(
    backend: &dyn Backend,
    membership: &Membership,
    seen: u64,
    text: &str,
    swap: impl Future<Output = Result<bool, Failure>>,
) -> Result<bool, Failure> {
    let is_swapped = within_document_timeout(swap).await?;
    if !(is_swapped && membership.replace_document(seen, Document::new(text))) {
        // If this fails, the next heartbeat brings the document.
        _ = within_document_timeout(backend.heartbeat()).await;
    }
    Ok(is_swapped)
}
