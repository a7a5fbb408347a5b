//! Waiting until a request fits.
//!
//! Callers that wait for one bucket form a queue, and only its head asks the store. Nothing is booked
//! ahead, so a caller that gives up has spent nothing.

use std::collections::HashMap;
use std::time::Duration;

use futures_channel::oneshot;
use parking_lot::Mutex;
use sluicegate_core::engine::{Attribute, Item};
use sluicegate_core::stage::Action;
use sluicegate_core::{BucketId, Family, Operation};

use super::Limiter;
use crate::{Decision, Micros, Request};

/// A concurrency slot is usually freed long before its hold runs out, so its queue asks this often.
const POLL_HOLDS: Duration = Duration::from_millis(2);
/// The head of a queue asks at least this often, in case the rules have changed.
const POLL_RULES: Duration = Duration::from_secs(1);

/// For each bucket with a queue, the signal that its last caller has left.
#[derive(Default)]
pub(super) struct Queues(Mutex<HashMap<BucketId, oneshot::Receiver<()>>>);

/// A place in a queue, given up on drop.
struct Turn<'a> {
    queues: &'a Queues,
    bucket: BucketId,
    left: oneshot::Sender<()>,
}

/// A decision that waits for its turn. If the wait is given up, its call was never made.
struct Queued(Option<Decision>);

impl Drop for Queued {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(Decision::abandon);
    }
}

impl Queues {
    /// Joins a bucket's queue. The receiver fires when the caller ahead has left.
    fn join(&self, bucket: BucketId) -> (Turn<'_>, Option<oneshot::Receiver<()>>) {
        let (left, signal) = oneshot::channel();
        let ahead = self.0.lock().insert(bucket, signal);
        (Turn { queues: self, bucket, left }, ahead)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut queues = self.queues.0.lock();
        if queues.get(&self.bucket).is_some_and(|last| self.left.is_connected_to(last)) {
            queues.remove(&self.bucket);
        }
    }
}

impl Limiter {
    /// Waits for an admitted request's turn in a leaky bucket.
    pub(super) async fn take_turn(&self, decision: Decision) -> Decision {
        let wait = decision.wait();
        let mut queued = Queued(Some(decision));
        self.node.clock.sleep(wait).await;
        queued.0.take().expect("it is there until now")
    }

    /// Blocks until the request is admitted and, in a leaky bucket, its turn has come. Callers in this
    /// process that wait for the same bucket are admitted in the order that they came.
    ///
    /// The decision is a denial if the request can never fit, or as soon as it is clear that it will not
    /// within `timeout`.
    ///
    /// ```
    /// use std::time::Duration;
    /// use sluicegate::{Limiter, Rules};
    ///
    /// let limiter = Limiter::new(Rules::parse("rules: [{name: bank, limit: 100/s, burst: 1}]")?);
    /// for _ in 0..3 {
    ///     assert!(limiter.acquire(&[("api", "pay")], 1, Duration::from_secs(5)).is_allowed());
    /// }
    /// # Ok::<(), sluicegate::Error>(())
    /// ```
    pub fn acquire<N: AsRef<[u8]>, V: AsRef<[u8]>>(
        &self,
        attributes: &[(N, V)],
        cost: u64,
        timeout: Duration,
    ) -> Decision {
        pollster::block_on(self.acquire_async(attributes, cost, timeout))
    }

    /// As [`acquire`](Self::acquire), on any async runtime. Dropped while it waits for room, it has spent
    /// nothing; dropped while it waits for a booked turn in a leaky bucket, that turn goes unused.
    pub async fn acquire_async<N: AsRef<[u8]>, V: AsRef<[u8]>>(
        &self,
        attributes: &[(N, V)],
        cost: u64,
        timeout: Duration,
    ) -> Decision {
        let attributes: Vec<Attribute<'_>> = Request::new(attributes).matching().0.collect();
        let ask = |action| self.submit(&[Item::new(&attributes, cost).action(action)]);
        let (clock, queues) = (&self.node.clock, &self.shared.queues);
        let deadline = self.now() + Micros::from(timeout);
        let time_left = || Duration::from(deadline.since(self.now()));

        let mut awaited = None;
        if !queues.0.lock().is_empty() {
            let ops = ask(Action::Peek).await.ops;
            awaited =
                ops.iter().map(|op| op.id).find(|bucket| queues.0.lock().contains_key(bucket));
        }
        let mut turn = None;
        loop {
            if let Some(bucket) = awaited.take().filter(|_| turn.is_none()) {
                let (mine, ahead) = queues.join(bucket);
                turn = Some(mine);
                if let Some(ahead) = ahead {
                    let timer = futures_timer::Delay::new(time_left().min(Micros::MAX.into()));
                    futures_util::future::select(ahead, timer).await;
                }
            }
            let report = ask(Action::Take).await;
            let (decision, ops) = (report.decision, report.ops);
            if decision.is_allowed() {
                drop(turn);
                return self.take_turn(decision).await;
            }
            let for_holds = decision.quota().family() == Family::Holds;
            match decision
                .retry_after()
                .map(|wait| if for_holds { wait.min(POLL_HOLDS) } else { wait })
            {
                Some(wait) if wait <= time_left() => {
                    awaited = ops.iter().find(|op| op.denies()).map(|op| op.id);
                    if turn.is_some() || awaited.is_none() {
                        clock.sleep(wait.min(POLL_RULES)).await;
                    }
                }
                _ => return decision,
            }
        }
    }
}
