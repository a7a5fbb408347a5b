//! The token server's side: a limiter as the store of other nodes.

use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::join_all;
use sluicegate_core::rules::OnFailure;
use sluicegate_core::{Family, Key, Micros, Op, TOKENS_MAX, Timestamp};

use super::wire::{self, Body, Call, Entry, Reply};
use crate::clock::wall_time;
use crate::backend::{Failure, NEEDS_ADMIN, Request, Verdicts};
use crate::heartbeat;
use crate::store::{BucketCharge, NodeId, NodeReport};
use crate::{Limiter, Pending, RuleName};

/// The most lines in one batch. A client sends more than 512 only as one request.
const LINES_MAX: usize = 16_384;
/// The longest lease that a client may ask for; four times what clients do.
const TTL_MAX: Micros = Micros::SECOND;
/// The most clients whose posts one server keeps.
const GUESTS_MAX: usize = 4096;
/// What is kept of one node's post. Beyond it the largest topics are left out.
const POST_BYTES_MAX: usize = 64 * 1024;
/// The most that a client may post for itself and, if it is a sidecar, for its own clients.
const POSTS_BYTES_MAX: usize = 4 * 1024 * 1024;
const TOPIC_LIST_BYTES_MAX: usize = 4096;
const STORE_IS_DOWN: &str = "the token server cannot reach its own store";

/// What a client of a token server may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permission {
    /// Charge buckets, and read the store's document.
    Charge,
    /// Also reset buckets and replace the document.
    Change,
}

impl Limiter {
    /// Answers the payload of `SG.STORE`, by which nodes on `sluicegate://` use this limiter as their
    /// store. The error says why a payload is not one; nothing of it has then been charged.
    pub fn serve_store(
        &self,
        payload: &[u8],
        permission: Permission,
    ) -> Result<Pending<Vec<u8>>, String> {
        let (call, rest) = wire::decode(payload)?;
        self.board().was_called.store(true, Relaxed);
        let body = match call {
            Call::Settle { not_after } => settle(self, requests(rest)?, not_after, permission),
            Call::Hello => Pending::Ready(readiness(self).map(|()| Body::Ready)),
            Call::Beat { node, post, revision, topics } => {
                receive(self, node, post)?;
                Pending::Ready(readiness(self).map(|()| news(self, revision, topics)))
            }
            Call::Swap { .. } if permission != Permission::Change => {
                Pending::Ready(Err(Failure::uncharged(NEEDS_ADMIN)))
            }
            Call::Swap { seen, text } => self
                .swap_document(seen, text.to_owned())
                .map(|swapped| swapped.map(Body::Swapped).map_err(Failure::unknown)),
        };
        let server = self.board().node();
        Ok(body.map(move |body| wire::encode(&Reply { server, time: wall_time(), body })))
    }
}

fn readiness(limiter: &Limiter) -> Result<(), Failure> {
    let is_ready = limiter.store_status().is_none_or(|store| store.contacted && !store.degraded);
    if is_ready { Ok(()) } else { Err(Failure::uncharged(STORE_IS_DOWN)) }
}

fn requests(mut bytes: &[u8]) -> Result<Vec<Request>, String> {
    let (mut batch, mut lines) = (Vec::<Request>::new(), 0);
    while !bytes.is_empty() {
        let entry: Entry<'_>;
        (entry, bytes) = wire::take(bytes)?;
        lines += 1;
        if lines > LINES_MAX {
            return Err(format!("a batch may have at most {LINES_MAX} lines"));
        }
        match batch.last_mut() {
            Some(request) if !entry.starts_request => request.push(line(entry)?),
            _ => batch.push(vec![line(entry)?]),
        }
    }
    Ok(batch)
}

fn line(Entry { rule, key, charge, .. }: Entry<'_>) -> Result<BucketCharge, String> {
    let is_date = |date: Timestamp| date.0 <= TOKENS_MAX;
    let is_in_range = match charge.op {
        Op::Lease { ttl } => ttl <= TTL_MAX,
        Op::Borrow { max_wait } => max_wait <= Micros::MAX,
        Op::Undo { at } => is_date(at),
        Op::Release { at, .. } => is_date(at) && charge.quota.family() == Family::Holds,
        Op::Redate { from, to } => is_date(from) && is_date(to),
        Op::Take | Op::Hold(_) | Op::Peek | Op::Force | Op::Refund | Op::Reset => true,
    };
    if !(is_in_range && charge.quota.is_valid()) {
        return Err("a charge has a number that is out of range".into());
    }
    if key.as_bytes().len() > Key::BYTES_MAX {
        return Err(format!("a key may have at most {} bytes", Key::BYTES_MAX));
    }
    let rule = RuleName::try_new(rule).ok_or("a rule's name is too long, or one too many")?;
    // If this server's own store fails, nothing is charged here and the client applies its own policy.
    Ok(BucketCharge { on_failure: OnFailure::Deny, ..BucketCharge::new(rule, key.into_owned(), charge) })
}

fn settle(
    limiter: &Limiter,
    batch: Vec<Request>,
    not_after: Option<Timestamp>,
    permission: Permission,
) -> Pending<Result<Body, Failure>> {
    if not_after.is_some_and(|time| wall_time() > time) {
        return Pending::Ready(Err(Failure::uncharged(
            "the batch reached the token server too late",
        )));
    }
    let settle = |request: Request| {
        if permission != Permission::Change
            && request.iter().any(|line| line.charge.op == Op::Reset)
        {
            return Pending::Ready(Err(Failure::uncharged(NEEDS_ADMIN)));
        }
        limiter.settle(request).map(verdicts)
    };
    let answers: Vec<_> = batch.into_iter().map(settle).collect();
    let answers = if answers.iter().all(|answer| matches!(answer, Pending::Ready(_))) {
        Pending::Ready(answers.into_iter().map(Pending::wait).collect())
    } else {
        Pending::Later(Box::pin(join_all(answers.into_iter().map(IntoFuture::into_future))))
    };
    answers.map(|answers| Ok(Body::Settled(answers)))
}

fn verdicts(lines: Vec<BucketCharge>) -> Result<Verdicts, Failure> {
    if lines.iter().any(|line| line.degraded) {
        return Err(Failure::unknown(STORE_IS_DOWN));
    }
    Ok(lines.iter().map(|line| line.verdict).collect())
}

fn receive(limiter: &Limiter, node: NodeId, post: Option<&[u8]>) -> Result<(), String> {
    let board = limiter.board();
    let Some(bytes) = post else {
        board.remove(node);
        return Ok(());
    };
    if bytes.len() > POSTS_BYTES_MAX {
        return Err(format!("a heartbeat may post at most {POSTS_BYTES_MAX} bytes"));
    }
    let posts = heartbeat::decode(bytes).ok_or("a heartbeat's post is malformed")?;
    let new = posts.keys().filter(|&&node| !board.has(node)).count();
    if new > 0 && board.clients() + new > GUESTS_MAX {
        return Err(format!("a token server takes at most {GUESTS_MAX} nodes"));
    }
    for (node, post) in posts {
        let post = if bytes.len() > POST_BYTES_MAX { trimmed(post) } else { post };
        board.receive(node, post, limiter.now());
    }
    Ok(())
}

fn trimmed(post: NodeReport) -> NodeReport {
    let sized = |(topic, value): (String, serde_json::Value)| {
        (topic.len() + value.to_string().len(), topic, value)
    };
    let mut topics: Vec<_> = post.into_iter().map(sized).collect();
    topics.sort_by_key(|&(bytes, ..)| bytes);
    let mut total = 0;
    let kept = topics.into_iter().take_while(|(bytes, ..)| {
        total += bytes;
        total <= POST_BYTES_MAX
    });
    kept.map(|(_, topic, value)| (topic, value)).collect()
}

fn news(limiter: &Limiter, seen: u64, topics: &str) -> Body {
    let board = limiter.board();
    let topics: Vec<_> =
        topics[..topics.floor_char_boundary(TOPIC_LIST_BYTES_MAX)].lines().collect();
    // A sidecar must fetch from its own store whatever its clients read.
    topics.iter().for_each(|topic| board.follow(topic));
    let (posts, document) = (board.excerpt(&topics), board.document());
    Body::News {
        nodes: posts.keys().copied().collect(),
        posts: heartbeat::encode(posts),
        document: (document.revision != seen)
            .then(|| (document.revision, document.text.to_string())),
    }
}
