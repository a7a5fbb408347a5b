//! What every backend does with the membership.

use std::collections::BTreeMap;

use sluicegate_core::membership::{DENIALS_TOPIC, Document, Membership, NodeId, NodeReport};
use sluicegate_core::store::Failure;

use crate::backend::{Backend, within_document_timeout};

/// The topic for what a node has decided.
const COUNTS_TOPIC: &str = "metrics";

/// What a node leaves behind: its last counts and denials, which stay until they run out.
pub(crate) fn last(membership: &Membership) -> BTreeMap<NodeId, NodeReport> {
    let mut own = membership.outgoing().remove(&membership.node()).unwrap_or_default();
    own.retain(|topic, _| [COUNTS_TOPIC, DENIALS_TOPIC].contains(&topic.as_str()));
    (!own.is_empty()).then(|| (membership.node(), own)).into_iter().collect()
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
