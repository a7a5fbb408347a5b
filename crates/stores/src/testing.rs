//! A backend that tests can call without a driver.

use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use sluicegate_core::membership::{Membership, NodeId};
use sluicegate_core::store::{BucketCharge, Failure, FailureKind, StoreRequest, Verdicts};
use sluicegate_core::{Charge, Key, Micros, Op, Quota, Rate, RuleName, TokenBucket};
use sluicegate_testkit::wait_for;
use tokio::runtime::{Builder, Runtime};

use crate::{Backend, StoreOptions};

pub(crate) static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap());

pub(crate) struct Node {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) membership: Arc<Membership>,
}

impl Node {
    pub(crate) fn open(options: impl Into<StoreOptions>) -> Self {
        let membership = Arc::new(Membership::new(NodeId(fastrand::u64(..))));
        Self { backend: crate::open(&options.into(), &membership).unwrap(), membership }
    }

    pub(crate) fn apply(&self, batch: &[StoreRequest]) -> Vec<Result<Verdicts, Failure>> {
        let answers = Mutex::new(vec![None; batch.len()]);
        let answer = |at: usize, result| assert!(answers.lock()[at].replace(result).is_none());
        RUNTIME.block_on(self.backend.apply(batch, &answer));
        answers.into_inner().into_iter().map(Option::unwrap).collect()
    }

    /// Applies one charge, and says how many tokens are left.
    pub(crate) fn take(&self, charge: &BucketCharge) -> Result<u64, Failure> {
        self.apply(&[[charge.clone()].into()]).remove(0).map(|verdicts| verdicts[0].level.remaining)
    }

    /// Applies one charge that must fail.
    pub(crate) fn failure(&self, charge: &BucketCharge) -> FailureKind {
        self.take(charge).unwrap_err().kind
    }

    /// How many tokens the charge's bucket has, once the store answers.
    pub(crate) fn left(&self, charge: &BucketCharge) -> u64 {
        let mut peek = charge.clone();
        peek.charge.op = Op::Peek;
        wait_for("the store answers", || self.take(&peek).ok())
    }

    pub(crate) fn admitted(&self, batch: &[StoreRequest]) -> usize {
        let answers = self.apply(batch).into_iter().map(Result::unwrap);
        answers.filter(|verdicts| verdicts.iter().all(|verdict| verdict.fit.fits())).count()
    }

    pub(crate) fn heartbeat(&self) -> Result<(), Failure> {
        RUNTIME.block_on(self.backend.heartbeat())
    }

    pub(crate) fn swap(&self, seen: u64, text: &str) -> Result<bool, Failure> {
        RUNTIME.block_on(self.backend.swap_document(seen, text.into()))
    }

    /// What the nodes say on a topic after a heartbeat, in order.
    pub(crate) fn hears(&self, topic: &str) -> Vec<u64> {
        self.membership.follow(topic);
        self.heartbeat().unwrap();
        let mut values: Vec<_> = self.membership.read(topic).into_values().collect();
        values.sort_unstable();
        values
    }

    pub(crate) fn says(&self, topic: &str, value: u64) {
        self.membership.publish(topic, &value);
        self.heartbeat().unwrap();
    }
}

/// One token from a bucket that takes a day to earn it back.
pub(crate) fn charge(name: &str, key: &str, burst: u64) -> BucketCharge {
    let rate = Rate::new(1, Micros::from_secs(86_400)).unwrap();
    let charge = Charge::new(Quota::TokenBucket(TokenBucket { rate, burst }), 1, Op::Take);
    BucketCharge {
        bucket: RuleName::new(name),
        key: Key::of(key.as_bytes()).into_owned(),
        charge,
        payload: None,
    }
}

pub(crate) fn request<const N: usize>(charges: [&BucketCharge; N]) -> StoreRequest {
    charges.into_iter().cloned().collect()
}
