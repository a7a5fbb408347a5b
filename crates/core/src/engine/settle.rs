//! Settling: setting the final cost of a request that had an id.
//!
//! The record is read first. Then one request marks it as settled and corrects the buckets, which it
//! does only if the mark is the first.

use std::sync::Arc;

use super::ids::{Admission, Charged};
use super::{Begun, Decided, Engine};
use crate::op::{BucketOp, BucketOps, hand_back};
use crate::policy::Policy;
use crate::record::{PAYLOAD_BYTES_MAX, Record, RecordOp, from_payload, to_payload};
use crate::rules::{OnFailure, Scope};
use crate::store::{BucketCharge, marker};
use crate::{Charge, Key, Micros, Now, Op, Operation, RuleName, TOKENS_MAX, Timestamp};

/// Why a request's cost was not set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SettleError {
    /// No admitted request is remembered under the id.
    #[error("no request has that id: it was not admitted, or the id's lifetime has passed")]
    Unknown,
    /// The request has been settled at another cost.
    #[error("the request has been settled at another cost")]
    Conflict,
    /// The store could not be asked. Settling again is safe.
    #[error("the store is unreachable; settle again later")]
    StoreUnavailable,
}

/// A request on its way to being settled. Give it each [`Decided`] until it has a result.
#[derive(Clone)]
pub struct Settling {
    id: Vec<u8>,
    cost: u64,
    step: Step,
}

#[derive(Clone)]
enum Step {
    Read,
    /// Mark the record and correct the fleet's buckets. The time is the store's when it was read.
    Mark(Record, Timestamp),
    /// Correct this node's own, once.
    CorrectNode(Record, Timestamp),
}

impl Settling {
    /// Starts to set the final cost of the request with this id.
    pub fn new(id: &[u8], cost: u64) -> Self {
        Self { id: id.to_vec(), cost: cost.min(TOKENS_MAX), step: Step::Read }
    }

    /// Takes the answer to the last [`Engine::settle`], and gives the result if there is no further step.
    pub fn handle(&mut self, decided: &Decided<'_>) -> Option<Result<(), SettleError>> {
        let step = std::mem::replace(&mut self.step, Step::Read);
        let (Step::Read | Step::Mark(..), Some(op)) = (&step, decided.ops.first()) else {
            return Some(Ok(()));
        };
        if decided.ops.iter().any(BucketOp::is_degraded) {
            return Some(Err(SettleError::StoreUnavailable));
        }
        self.step = match (step, op.payload().and_then(from_payload::<Record>)) {
            (Step::Mark(record, at), _) if op.verdict.fit.fits() => Step::CorrectNode(record, at),
            (_, None) => return Some(Err(SettleError::Unknown)),
            // It may have been settled through a node that does not hold its buckets of `scope: node`.
            (_, Some(record)) if record.settled == Some(self.cost) => {
                Step::CorrectNode(record, op.verdict.at)
            }
            (_, Some(Record { settled: Some(_), .. })) => return Some(Err(SettleError::Conflict)),
            (Step::Read, Some(record)) if !(record.is_pending || record.payload.is_empty()) => {
                Step::Mark(record, op.verdict.at)
            }
            _ => return Some(Err(SettleError::StoreUnavailable)),
        };
        None
    }
}

impl Engine {
    /// Takes the next step of settling.
    pub fn settle<T>(
        &self,
        policy: &Arc<Policy>,
        settling: &Settling,
        now: Now,
        done: impl FnOnce(Decided<'_>) -> T,
    ) -> Begun<T> {
        let Settling { id, cost, step } = settling;
        let mut ops = BucketOps::new();
        match step {
            Step::Read => ops.push(self.sequel.on_record(id, Op::Peek, 0)),
            Step::Mark(record, _) => {
                let mark = self.sequel.on_record(id, Op::Record(RecordOp::Settle), *cost);
                let payload = Some(to_payload(record)).filter(|it| it.len() <= PAYLOAD_BYTES_MAX);
                ops.push(BucketOp { payload, ..mark });
            }
            Step::CorrectNode(..) => {}
        }
        if let Step::Mark(record, at) | Step::CorrectNode(record, at) = step
            && let Some(Admission { node, charged, .. }) = Admission::of(record)
        {
            // Without a fleet every bucket is in the one memory, which outlives a restart.
            let is_apart = |charged: &Charged| charged.is_on_node && self.fleet.is_some();
            let is_due = |charged: &&Charged| match step {
                Step::Mark(..) => !is_apart(charged),
                _ => is_apart(charged) && node == self.sequel.node,
            };
            ops.extend(
                charged
                    .iter()
                    .filter(is_due)
                    .filter_map(|it| self.correction(it, *cost, record.date, *at)),
            );
            if matches!(step, Step::CorrectNode(..)) && !ops.is_empty() {
                let nonce =
                    [&record.claimant.fingerprint[..], &record.date.0.to_le_bytes()].concat();
                let once = self.named(marker(&nonce, record.expires.since(*at) + Micros::SECOND));
                ops.push(BucketOp { scope: Scope::Node, ..once });
            }
        }
        ops.iter_mut().for_each(|op| (op.on_failure, op.needs_store) = (OnFailure::Deny, true));
        self.run_named(policy, &mut ops, now, done)
    }

    /// What brings a charge of about this `date` to its final cost.
    fn correction(
        &self,
        charged: &Charged,
        cost: u64,
        date: Timestamp,
        now: Timestamp,
    ) -> Option<BucketOp<'static>> {
        let quota = Some(charged.quota).filter(|quota| quota.is_valid() && quota.counts())?;
        let (was, cost) =
            (charged.tokens, if charged.counts_requests { cost.min(1) } else { cost });
        let (at, level) = charged.verdict.unwrap_or((date, Default::default()));
        let charge = match cost.checked_sub(was) {
            Some(0) => return None,
            Some(more) => Charge::new(quota, more, Op::Backdate { age: Micros::ZERO }),
            None => hand_back(Charge::new(quota, was - cost, Op::Take), at, level, now.since(date)),
        };
        let (bucket, key) =
            (RuleName::try_new(&charged.bucket)?, Key::from_bytes(&charged.key).into_owned());
        let mut op =
            self.named(BucketCharge { bucket, key, charge, payload: charged.label.clone() });
        op.scope = if charged.is_on_node { Scope::Node } else { Scope::Fleet };
        Some(op)
    }
}
