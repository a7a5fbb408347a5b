//! The token server's side: a limiter as the store of other nodes.

use std::sync::atomic::Ordering::Relaxed;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use sluicegate_core::changelog::{AUDIT_LOG, LogCall, LogReply};
use sluicegate_core::membership::{Membership, NodeId, NodeReport};
use sluicegate_core::record::PAYLOAD_BYTES_MAX;
use sluicegate_core::store::{BucketCharge, Failure, FailureKind, StoreRequest, Verdicts};
use sluicegate_core::{Family, Key, Micros, Op, Quota, RuleName, TOKENS_MAX, Timestamp};

use super::wire::{self, Body, Call, Entry, Reply};
use crate::backend::Sealing;

/// The most charges in one batch. A client sends more than 512 only as one request.
const CHARGES_MAX: usize = 16_384;
/// The longest lease that a client may ask for; four times what clients do.
const TTL_MAX: Micros = Micros::SECOND;
/// The most clients whose reports one server keeps.
const CLIENTS_MAX: usize = 4096;
/// What is kept of one node's report. Beyond it the largest topics are left out.
const REPORT_BYTES_MAX: usize = 64 * 1024;
/// The most that a client may report for itself and, if it is a sidecar, for its own clients.
const REPORTS_BYTES_MAX: usize = 4 * 1024 * 1024;
const TOPIC_LIST_BYTES_MAX: usize = 4096;
const STORE_IS_DOWN: &str = "the token server cannot reach its own store";
const NEEDS_ADMIN: &str =
    "resets, usage reports and changes to the rules need the token server's admin token";

/// An answer that is there at once, or comes later.
pub enum Served<T> {
    /// The answer.
    Ready(T),
    /// It has to wait for the server's own store.
    Later(BoxFuture<'static, T>),
}

impl<T: Send + 'static> Served<T> {
    fn map<U>(self, change: impl FnOnce(T) -> U + Send + 'static) -> Served<U> {
        match self {
            Self::Ready(answer) => Served::Ready(change(answer)),
            Self::Later(answer) => Served::Later(answer.map(change).boxed()),
        }
    }

    pub(super) async fn wait(self) -> T {
        match self {
            Self::Ready(answer) => answer,
            Self::Later(answer) => answer.await,
        }
    }

    fn all(answers: Vec<Self>) -> Served<Vec<T>> {
        if answers.iter().any(|answer| matches!(answer, Self::Later(_))) {
            return Served::Later(join_all(answers.into_iter().map(Self::wait)).boxed());
        }
        Served::Ready(answers.into_iter().filter_map(|it| it.wait().now_or_never()).collect())
    }
}

/// A limiter as the store of other nodes.
pub trait ServedStore: Send + Sync {
    /// Applies one request, whose keys may be [sealed](sluicegate_core::store::seal). If the limiter's
    /// own store fails, that is the answer: the client applies its own `on_failure`.
    fn apply(&self, request: StoreRequest) -> Served<Result<Verdicts, Failure>>;

    /// Replaces the document if its revision is still `seen`, and says whether it was.
    fn swap_document(&self, seen: u64, text: String) -> Served<Result<bool, Failure>>;

    /// Carries out one call to the logs.
    fn call_logs(&self, call: LogCall) -> Served<Result<LogReply, Failure>>;

    /// The limiter's view of its fleet.
    fn membership(&self) -> &Membership;

    /// Whether its own store has been reached, and is not down.
    fn is_ready(&self) -> bool;

    /// Its backend's [`sealing`](crate::Backend::sealing), or else its memory store's secret.
    fn sealing(&self) -> Option<Sealing>;

    /// The time by which the membership forgets clients.
    fn now(&self) -> Timestamp;
}

/// What a client of a token server may do, beyond charging buckets and reading.
#[derive(Clone, Copy)]
pub struct Permission<'a> {
    /// Whether it may reset buckets, list usage, and change tables and temporary limits.
    pub may_reset: bool,
    /// Whether it may change anything at all, and so add to the audit trail.
    pub may_audit: bool,
    /// Whether it may replace the first document's text with the second, or why not.
    pub may_swap: &'a dyn Fn(&str, &str) -> Result<(), String>,
}

impl Permission<'static> {
    /// Nothing more.
    pub const CHARGE: Self =
        Self { may_reset: false, may_audit: false, may_swap: &|_, _| Err(NEEDS_ADMIN.to_owned()) };
    /// Everything.
    pub const CHANGE: Self = Self { may_reset: true, may_audit: true, may_swap: &|_, _| Ok(()) };
}

/// Answers the payload of `SG.STORE`, by which nodes on `sluicegate://` use `host` as their store.
///
/// # Errors
/// Why the payload is not one. Nothing of it has then been applied.
pub fn serve(
    host: &dyn ServedStore,
    payload: &[u8],
    permission: Permission<'_>,
) -> Result<Served<Vec<u8>>, String> {
    let (call, rest) = wire::decode(payload)?;
    let membership = host.membership();
    membership.was_called.store(true, Relaxed);
    let body = match call {
        Call::Hello => Served::Ready(readiness(host).map(Body::Ready)),
        Call::Apply { not_after, sealing } => {
            let batch = requests(rest)?;
            match host.sealing() {
                None => Served::Ready(Err(Failure::uncharged(STORE_IS_DOWN))),
                Some(own) if own.fingerprint() != sealing => Served::Ready(Ok(Body::Ready(own))),
                Some(_) => apply(host, batch, not_after, permission),
            }
        }
        Call::Heartbeat { node, reports, revision, topics } => {
            receive(host, node, reports)?;
            let reply = |sealing| heartbeat_reply(membership, &sealing, revision, topics);
            Served::Ready(readiness(host).map(reply))
        }
        Call::Swap { seen, text } => {
            let document = membership.document();
            match (permission.may_swap)(&document.text, text) {
                // The permission holds only for a change from the document that is known here.
                _ if document.revision != seen => Served::Ready(Ok(Body::Swapped(false))),
                Err(cause) => forbidden(&cause),
                Ok(()) => host.swap_document(seen, text.to_owned()).map(|it| it.map(Body::Swapped)),
            }
        }
        Call::Logs(call) => match call.writes_to() {
            Some(AUDIT_LOG) if !permission.may_audit => forbidden(NEEDS_ADMIN),
            Some(name) if name != AUDIT_LOG && !permission.may_reset => forbidden(NEEDS_ADMIN),
            _ => host.call_logs(call).map(|reply| reply.map(Body::Logs)),
        },
    };
    let server = membership.node();
    Ok(body.map(move |body| wire::encode(&Reply { server, time: wall_time(), body })))
}

fn wall_time() -> Timestamp {
    jiff::Timestamp::now().into()
}

fn forbidden<T>(cause: &str) -> Served<Result<T, Failure>> {
    Served::Ready(Err(Failure::new(FailureKind::Forbidden, cause)))
}

fn readiness(host: &dyn ServedStore) -> Result<Sealing, Failure> {
    host.sealing().filter(|_| host.is_ready()).ok_or_else(|| Failure::uncharged(STORE_IS_DOWN))
}

fn requests(mut bytes: &[u8]) -> Result<Vec<StoreRequest>, String> {
    let (mut batch, mut charges) = (Vec::<StoreRequest>::new(), 0);
    while !bytes.is_empty() {
        let entry: Entry<'_>;
        (entry, bytes) = wire::take(bytes)?;
        charges += 1;
        if charges > CHARGES_MAX {
            return Err(format!("a batch may have at most {CHARGES_MAX} charges"));
        }
        match batch.last_mut() {
            Some(request) if !entry.starts_request => request.push(bucket_charge(entry)?),
            _ => batch.push([bucket_charge(entry)?].into()),
        }
    }
    Ok(batch)
}

fn bucket_charge(
    Entry { bucket, key, charge, payload, .. }: Entry<'_>,
) -> Result<BucketCharge, String> {
    let is_date = |date: Timestamp| date.0 <= TOKENS_MAX;
    let is_in_range = match charge.op {
        Op::Lease(renewal) => Micros(renewal.ttl.into()) <= TTL_MAX && is_date(renewal.date),
        Op::Borrow { max_wait: time } | Op::Queue { after: time } | Op::Backdate { age: time } => {
            time <= Micros::MAX
        }
        Op::Undo { at } | Op::Return { at } => is_date(at),
        Op::Record(_) => matches!(charge.quota, Quota::Record(_)),
        Op::List => matches!(charge.quota, Quota::Tally(_)),
        Op::Release { at, .. } => is_date(at) && charge.quota.family() == Family::Holds,
        Op::Redate { from, to } => is_date(from) && is_date(to),
        Op::Take | Op::Hold(_) | Op::Peek | Op::Force | Op::Refund | Op::Reset | Op::Clear => true,
    };
    if !(is_in_range && charge.quota.is_valid()) {
        return Err("a charge has a number that is out of range".into());
    }
    if key.as_bytes().len() > Key::BYTES_MAX {
        return Err(format!("a key may have at most {} bytes", Key::BYTES_MAX));
    }
    if payload.is_some_and(|payload| payload.len() > PAYLOAD_BYTES_MAX) {
        return Err(format!("a charge's payload may have at most {PAYLOAD_BYTES_MAX} bytes"));
    }
    let bucket = RuleName::try_new(bucket).ok_or("a rule's name is too long, or one too many")?;
    Ok(BucketCharge { bucket, key: key.into_owned(), charge, payload: payload.map(Into::into) })
}

fn apply(
    host: &dyn ServedStore,
    batch: Vec<StoreRequest>,
    not_after: Timestamp,
    permission: Permission<'_>,
) -> Served<Result<Body, Failure>> {
    if wall_time() > not_after {
        return Served::Ready(Err(Failure::uncharged(
            "the batch reached the token server too late",
        )));
    }
    let apply = |request: StoreRequest| {
        let resets = request.iter().any(|one| matches!(one.charge.op, Op::Reset | Op::List));
        if resets && !permission.may_reset { forbidden(NEEDS_ADMIN) } else { host.apply(request) }
    };
    Served::all(batch.into_iter().map(apply).collect()).map(|answers| Ok(Body::Applied(answers)))
}

fn receive(host: &dyn ServedStore, node: NodeId, bytes: &[u8]) -> Result<(), String> {
    let membership = host.membership();
    if bytes.len() > REPORTS_BYTES_MAX {
        return Err(format!("a heartbeat may report at most {REPORTS_BYTES_MAX} bytes"));
    }
    let reports = wire::decode_reports(bytes)?;
    if reports.is_empty() {
        membership.remove(node);
    }
    let new = reports.keys().filter(|&&node| !membership.has(node)).count();
    if new > 0 && membership.clients() + new > CLIENTS_MAX {
        return Err(format!("a token server takes at most {CLIENTS_MAX} nodes"));
    }
    for (node, report) in reports {
        let report = if bytes.len() > REPORT_BYTES_MAX { trimmed(report) } else { report };
        membership.receive(node, report, host.now());
    }
    Ok(())
}

fn trimmed(report: NodeReport) -> NodeReport {
    let sized = |(topic, value): (String, serde_json::Value)| {
        (topic.len() + value.to_string().len(), topic, value)
    };
    let mut topics: Vec<_> = report.into_iter().map(sized).collect();
    topics.sort_by_key(|&(bytes, ..)| bytes);
    let mut total = 0;
    let kept = topics.into_iter().take_while(|(bytes, ..)| {
        total += bytes;
        total <= REPORT_BYTES_MAX
    });
    kept.map(|(_, topic, value)| (topic, value)).collect()
}

fn heartbeat_reply(membership: &Membership, sealing: &Sealing, seen: u64, topics: &str) -> Body {
    let topics: Vec<_> =
        topics[..topics.floor_char_boundary(TOPIC_LIST_BYTES_MAX)].lines().collect();
    // A sidecar must fetch from its own store whatever its clients read.
    topics.iter().for_each(|topic| membership.follow(topic));
    let (reports, document) = (membership.excerpt(&topics), membership.document());
    Body::Heartbeat {
        sealing: sealing.fingerprint(),
        reports: wire::encode_reports(&reports),
        document: (document.revision != seen)
            .then(|| (document.revision, document.text.to_string())),
    }
}

/// The payload of a batch that `host` takes, with any bytes as its charges, for the fuzzer.
#[cfg(fuzzing)]
pub fn fuzz_batch(host: &dyn ServedStore, charges: &[u8]) -> Vec<u8> {
    let sealing = host.sealing().map_or(0, |sealing| sealing.fingerprint());
    [&wire::encode(&Call::Apply { not_after: Timestamp(u64::MAX), sealing }), charges].concat()
}
