//! Keeping the board current, counting the nodes, and probing during an outage.
//!
//! A node is whatever would apply `on_failure` to requests if the store went: every limiter on it,
//! however it is connected. A token server hands a failure on to its clients, who apply their own. So
//! it counts only if it has no clients, or has lately decided requests of its own.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use super::backend::{Beat, DOCUMENT_PATIENCE, Failure, CALL_TIMEOUT, POST_LIFE};
use super::client::Fleet;
use super::trip::no_answer;
use crate::store::{Document, NodeId, NodeReport, StoreError};

const BEAT_EVERY: Duration = Duration::from_millis(250);
const PROBE_EVERY: Duration = Duration::from_millis(100);
/// The board's topic for whether a node takes a share of each limit during an outage.
const SHARE_TOPIC: &str = "share";
/// The board's topic for what a node has decided.
const COUNTS_TOPIC: &str = "metrics";
/// A token server keeps its share this long after its last decision.
const SHARE_KEPT: Duration = Duration::from_secs(60);
/// The first byte of the posts that a store keeps.
const FORMAT_VERSION: u8 = 1;

/// Two lines of JSON. The second has the counts, which are most of the bytes and which few nodes read.
pub(super) fn encode(mut posts: BTreeMap<NodeId, NodeReport>) -> Vec<u8> {
    let take_counts =
        |(&node, post): (&NodeId, &mut NodeReport)| Some((node, post.remove(COUNTS_TOPIC)?));
    let counts: BTreeMap<_, _> = posts.iter_mut().filter_map(take_counts).collect();
    let mut bytes = vec![FORMAT_VERSION];
    serde_json::to_writer(&mut bytes, &posts).expect("posts are JSON already");
    bytes.push(b'\n');
    serde_json::to_writer(&mut bytes, &counts).expect("posts are JSON already");
    bytes
}

pub(super) fn decode(bytes: &[u8]) -> Option<BTreeMap<NodeId, NodeReport>> {
    let mut lines = bytes.strip_prefix(&[FORMAT_VERSION])?.splitn(2, |&byte| byte == b'\n');
    let mut posts: BTreeMap<NodeId, NodeReport> = serde_json::from_slice(lines.next()?).ok()?;
    let counts: BTreeMap<NodeId, _> = serde_json::from_slice(lines.next().unwrap_or(b"{}")).ok()?;
    for (node, counts) in counts {
        posts.entry(node).or_default().insert(COUNTS_TOPIC.to_owned(), counts);
    }
    Some(posts)
}

pub(super) async fn run(fleet: Arc<Fleet>) {
    let (mut decided_at, mut called_at, mut answering_since) = (None, None, None);
    fleet.node.membership.follow(SHARE_TOPIC);
    loop {
        if fleet.has_decided.swap(false, Relaxed) {
            decided_at = Some(Instant::now());
        }
        let board = &fleet.node.membership;
        if board.was_called.swap(false, Relaxed) {
            called_at = Some(Instant::now());
        }
        let has_clients = called_at.is_some_and(|at| at.elapsed() < POST_LIFE);
        let has_decided = decided_at.is_some_and(|at| at.elapsed() < SHARE_KEPT);
        board.publish(SHARE_TOPIC, &(has_decided || !has_clients));
        let answered = beat(&fleet).await;
        answering_since = answered.then(|| answering_since.unwrap_or_else(Instant::now));
        if let Some(since) = answering_since {
            count_nodes(&fleet, since);
        }
        fleet.health.set_contacted();
        sleep(if answered && !fleet.health.is_down() { BEAT_EVERY } else { PROBE_EVERY }).await;
    }
}

fn count_nodes(fleet: &Fleet, answering_since: Instant) {
    let shares =
        fleet.node.membership.read::<bool>(SHARE_TOPIC).into_values().filter(|&takes| takes);
    let size = shares.count().clamp(1, u32::MAX as usize) as u32;
    // A store that has just come back has not heard from the others yet.
    if answering_since.elapsed() >= POST_LIFE {
        fleet.fallback.fleet_size.store(size, Relaxed);
    } else {
        fleet.fallback.fleet_size.fetch_max(size, Relaxed);
    }
}

/// Posts, takes the news to the board, and says whether the store answered.
async fn beat(fleet: &Fleet) -> bool {
    let (board, started) = (&fleet.node.membership, Instant::now());
    let seen = board.document().revision;
    let beat = Beat {
        node: board.node(),
        post: Some(encode(board.outgoing())),
        revision: seen,
        is_brief: !board.follows(COUNTS_TOPIC),
    };
    fleet.health.heartbeats.fetch_add(1, Relaxed);
    let mut call = fleet.backend.beat(beat);
    let (patience, mut news) = (CALL_TIMEOUT.max(fleet.timeout), None);
    while news.is_none() && started.elapsed() < DOCUMENT_PATIENCE.max(patience) {
        news = timeout(patience, &mut call).await.ok();
        if news.is_none() {
            fleet.health.failed(&no_answer(patience));
            fleet.health.set_contacted();
        }
    }
    let news = match news {
        Some(Ok(news)) => news,
        Some(Err(failure)) => {
            fleet.health.failed(&failure.cause);
            return false;
        }
        None => return false,
    };
    let took = started.elapsed();
    if let Some(document) = news.document {
        board.replace_document(seen, document);
    }
    let mut posts = BTreeMap::new();
    for (node, bytes) in news.posts.iter().filter(|(node, _)| *node != board.node()) {
        // A node of a later version still takes its share.
        let unread = || [(*node, [(SHARE_TOPIC.to_owned(), true.into())].into())].into();
        posts.extend(decode(bytes).unwrap_or_else(unread));
    }
    board.incoming(posts);
    fleet.health.answered(took);
    true
}

/// Takes this node's post down, but for its last counts, which stay until they run out.
pub(super) async fn leave(fleet: &Fleet) {
    let board = &fleet.node.membership;
    let counts =
        board.outgoing().remove(&board.node()).and_then(|mut own| own.remove_entry(COUNTS_TOPIC));
    let post = counts.map(|counts| encode([(board.node(), [counts].into())].into()));
    // If this fails, the post runs out by itself.
    _ = fleet
        .backend
        .beat(Beat {
            node: board.node(),
            post,
            revision: board.document().revision,
            is_brief: true,
        })
        .await;
}

/// Swaps the store's document. Whichever way that goes, the board then has the store's latest.
pub(super) async fn swap_document(
    fleet: Arc<Fleet>,
    seen: u64,
    text: String,
) -> Result<bool, StoreError> {
    let document = Document::new(&text);
    let swapped = timeout(DOCUMENT_PATIENCE, fleet.backend.swap_document(seen, text)).await;
    let swapped = swapped.unwrap_or_else(|_| Err(Failure::unknown(no_answer(DOCUMENT_PATIENCE))));
    let swapped = swapped.map_err(|failure| StoreError(failure.cause))?;
    if !(swapped && fleet.node.membership.replace_document(seen, document)) {
        beat(&fleet).await;
    }
    Ok(swapped)
}
