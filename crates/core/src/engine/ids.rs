//! Request ids: a retry gets the first answer again, and is not charged.
//!
//! The id's [record](crate::record) is one more operation of the request. It fits only if the id is new,
//! so it is made together with the charges, and a retry is denied by it before anything is taken. The
//! record's payload says what was charged; once the request is decided, the answer and the charges' own
//! dates are added.

use serde::{Deserialize, Serialize};

use super::request::{Attribute, List, Matching, Request};
use super::sequel::Sequel;
use super::{Decided, Ruling};
use crate::op::{BucketOp, Place, Role};
use crate::policy::Policy;
use crate::record::{
    Claimant, Fingerprint, PAYLOAD_BYTES_MAX, Payload, REPLAYS_MAX, Record, RecordOp, from_payload,
    to_payload,
};
use crate::rules::{OnFailure, Scope, Unit};
use crate::store::{BucketCharge, seal};
use crate::{
    Charge, Family, Fit, Key, Level, Micros, Mode, Now, Op, Operation, Quota, Reason, RequestError,
    RuleName, Timestamp,
};

/// The name that records are kept under.
const IDS: &str = "sluicegate:id";
/// The layout of an [`Admission`].
const VERSION: u8 = 1;

/// A request with an id.
pub struct WithId<'a, I>(pub Matching<I>, pub &'a [u8]);

/// The payload of a record.
#[derive(Serialize, Deserialize)]
pub(super) struct Admission {
    version: u8,
    /// The node that holds the buckets of `scope: node`.
    pub(super) node: u64,
    pub(super) charged: Vec<Charged>,
    answer: Option<Answer>,
}

/// What a request was charged to one bucket.
#[derive(Serialize, Deserialize)]
pub(super) struct Charged {
    pub(super) bucket: String,
    /// [Sealed](seal), so it holds no value.
    pub(super) key: Vec<u8>,
    pub(super) quota: Quota,
    pub(super) tokens: u64,
    /// Whether the bucket counts requests, whatever they cost.
    pub(super) counts_requests: bool,
    pub(super) is_on_node: bool,
    /// Its date, and the bucket after it; `None` until the request is decided.
    pub(super) verdict: Option<(Timestamp, Level)>,
    /// The label of a total.
    pub(super) label: Option<Payload>,
}

#[derive(Serialize, Deserialize)]
struct Answer {
    rule: Option<String>,
    quota: Quota,
    fit: Fit,
    level: Level,
    degraded: bool,
}

impl Admission {
    pub(super) fn of(record: &Record) -> Option<Self> {
        from_payload(&record.payload).filter(|it: &Self| it.version == VERSION)
    }

    fn into_payload(mut self) -> Payload {
        loop {
            let payload = to_payload(&self);
            // Only a request under many hundreds of rules comes near this.
            if payload.len() <= PAYLOAD_BYTES_MAX {
                return payload;
            }
            self.charged.truncate(self.charged.len() * 3 / 4);
        }
    }
}

impl<'a, I: Iterator<Item = Attribute<'a>> + Clone> Request<'a> for WithId<'a, I> {
    fn add_to(self, list: &mut List<'_, '_, 'a>) -> Result<(), RequestError> {
        let Self(request, id) = self;
        if id.len() > RequestError::ID_BYTES_MAX {
            return Err(RequestError::IdTooLong);
        }
        let (attributes, cost) = (request.0.clone(), request.1.cost);
        request.add_to(list)?;
        let list = list.widen();
        let fingerprint = fingerprint(list.policy, id, attributes, cost);
        let op = Op::Record(RecordOp::Claim(Claimant { fingerprint, nonce: fastrand::u32(..) }));
        // Only the store's own dates let another node hand tokens back.
        list.ops.iter_mut().for_each(|op| op.needs_store = true);
        let mut record = list.sequel.on_record(id, op, 0);
        (record.role, record.payload) =
            (Role::Id, Some(list.sequel.admission(list.policy, &list.ops, false).into_payload()));
        // A retry cannot be told without the store, which a rule that denies without it must not risk.
        let is_strict = |op: &BucketOp<'_>| {
            op.scope == Scope::Fleet && op.on_failure == OnFailure::Deny && op.charge.can_deny()
        };
        if list.ops.iter().any(is_strict) {
            record.on_failure = OnFailure::Deny;
        }
        list.ops.push(record);
        list.is_staged = true;
        Ok(())
    }
}

/// The same for the same cost and attributes, in any order.
fn fingerprint<'a>(
    policy: &Policy,
    id: &[u8],
    attributes: impl Iterator<Item = Attribute<'a>>,
    cost: u64,
) -> Fingerprint {
    let mut attributes: Vec<_> = attributes.collect();
    attributes.sort_unstable();
    policy.rules().secret().digest(&to_payload(&(id, cost, attributes))).to_bytes()
}

impl Sequel {
    /// An operation on the record of an id.
    pub(super) fn on_record<'a>(&self, id: &'a [u8], op: Op, tokens: u64) -> BucketOp<'a> {
        let (bucket, key) = (RuleName::new(IDS), Key::of(id));
        let charge = Charge::new(Quota::Record(self.id_lifetime), tokens, op);
        let id = self.memory.id(bucket, key.as_bytes(), Family::Records);
        BucketOp { needs_store: true, ..BucketOp::new(bucket, key, id, charge) }
    }

    /// What a request's operations charge, with their verdicts if it `is_decided`.
    pub(super) fn admission(
        &self,
        policy: &Policy,
        ops: &[BucketOp<'_>],
        is_decided: bool,
    ) -> Admission {
        let charged = ops.iter().filter_map(|op| self.charged(policy, op, is_decided)).collect();
        Admission { version: VERSION, node: self.node, charged, answer: None }
    }

    /// What settling would change of an operation. Holds and attempts are for the ticket to end.
    fn charged(&self, policy: &Policy, op: &BucketOp<'_>, is_decided: bool) -> Option<Charged> {
        let quota = op.charge.quota;
        let is_used = matches!(op.role, Role::Plain | Role::Total)
            && quota.counts()
            && quota.family() != Family::Holds;
        // Whether a rule in shadow mode takes its tokens is not known beforehand.
        let is_taken = if is_decided {
            op.verdict.fit.fits()
        } else {
            op.charge.mode == Mode::Enforce || op.role == Role::Total
        };
        let rule = &policy.rules().list()[op.rule.filter(|_| is_used && is_taken)? as usize];
        let key = match self.fleet.as_ref().filter(|_| op.scope == Scope::Fleet) {
            Some(fleet) => {
                fleet.seal(&BucketCharge::new(op.bucket, op.key.clone().into_owned(), op.charge))?
            }
            None => seal(op.id ^ op.bucket.salt(quota.family()), &[]),
        };
        let date = if op.place == Place::Outage { None } else { Some(op.verdict.at) };
        Some(Charged {
            bucket: op.bucket.to_string(),
            key: key.as_bytes().to_vec(),
            quota,
            tokens: if op.takes { op.charge.tokens } else { 0 },
            counts_requests: rule.unit == Unit::Requests,
            is_on_node: op.scope == Scope::Node,
            verdict: date.filter(|_| is_decided).map(|date| (date, op.verdict.level)),
            label: op.payload.clone(),
        })
    }

    /// Has the record of an admitted request kept with its answer. It waits out an outage. `unsure` are
    /// the request's other operations, if any of it was decided without the store.
    pub(super) fn keep_answer(
        &self,
        record: &BucketOp<'_>,
        (mut admission, unsure): (Admission, &[BucketOp<'_>]),
        ruling: &Ruling,
        now: Now,
    ) {
        // The journal charges a window as of now, and the record will be dated when the store is back.
        for charged in &mut admission.charged {
            if matches!(charged.quota, Quota::FixedWindow(_) | Quota::SlidingWindow(_)) {
                charged.verdict.get_or_insert((now.wall, Level::default()));
            }
        }
        let Ruling { rule, quota, fit, level, degraded, .. } = *ruling;
        admission.answer =
            Some(Answer { rule: rule.map(|rule| rule.to_string()), quota, fit, level, degraded });
        let Op::Record(RecordOp::Claim(claimant)) = record.charge.op else { return };
        let charge = Charge { op: Op::Record(RecordOp::Write(claimant)), ..record.charge };
        let write = BucketOp { charge, payload: Some(admission.into_payload()), ..record.clone() };
        if let Some(fleet) = &self.fleet {
            fleet.keep_answer(&write, unsure, now);
        }
        if self.fleet.is_none() || record.is_degraded() {
            self.memory.apply_general(&mut [write], now.wall);
        }
    }
}

/// The denial of a repeated attempt whose key errors have locked. A replay has no ticket to count an
/// error by, so it would be a free guess.
pub(super) fn lock_on_errors(ops: &[BucketOp<'_>]) -> Option<Ruling> {
    ops.iter().filter(|op| op.role == Role::Attempt).find_map(|attempt| {
        let is_lock = |op: &&BucketOp<'_>| op.role == Role::Lock && op.rule == attempt.rule;
        let lock =
            ops.iter().filter(is_lock).find(|op| op.denies() && op.cause == Reason::Locked)?;
        Some(Ruling { quota: attempt.charge.quota, ..Ruling::of_one(lock) })
    })
}

/// The decision on a request that its record has denied. `peeked` is what its rules say by now.
pub(super) fn answer_again(
    op: &BucketOp<'_>,
    peeked: Ruling,
    began: Timestamp,
) -> Decided<'static> {
    let decided = |ruling, error, is_replayed| Decided {
        ruling,
        ops: &[],
        receipt: None,
        error,
        began,
        is_replayed,
    };
    let record =
        op.payload().filter(|_| op.verdict.fit == Fit::Blocked).and_then(from_payload::<Record>);
    let (Some(record), Op::Record(RecordOp::Claim(asked) | RecordOp::Recall(asked))) =
        (record, op.charge.op)
    else {
        // The store is too far behind, has no room for the id, or has yet to hear how the first request ended.
        let ruling = Ruling::unruled(Fit::RetryIn(Micros::SECOND), Reason::StoreUnavailable);
        return decided(Ruling { degraded: op.is_degraded(), ..ruling }, None, false);
    };
    if asked.fingerprint != record.claimant.fingerprint {
        return decided(
            Ruling::unruled(Fit::Blocked, Reason::Invalid),
            Some(RequestError::IdConflict),
            false,
        );
    }
    let first = match Admission::of(&record).and_then(|admission| admission.answer) {
        Some(Answer { rule, quota, fit, level, degraded }) => Ruling {
            rule: rule.and_then(|rule| RuleName::try_new(&rule)),
            quota,
            fit,
            level,
            degraded,
            cause: Reason::Limit,
        },
        None => Ruling { fit: Fit::NOW, cause: Reason::Limit, ..peeked },
    };
    if record.replays > REPLAYS_MAX {
        let now = if op.verdict.at == Timestamp::EPOCH { began } else { op.verdict.at };
        return decided(
            Ruling { fit: Fit::RetryIn(record.expires.since(now).max(Micros(1))), ..first },
            None,
            false,
        );
    }
    decided(first, None, true)
}
