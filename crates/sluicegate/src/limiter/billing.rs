//! Request ids, settling and usage.

use std::sync::{Arc, Weak};

use futures_channel::oneshot;
use futures_util::FutureExt;
use sluicegate_core::engine::{Begun, Settling, WithId};

use super::Limiter;
use crate::decision::ToDecision;
use crate::node::Node;
use crate::{Decision, Pending, Request, SettleError, UsageError, UsageNotice, UsagePage};

type Settled = Result<(), SettleError>;

/// A request's id, and the node to settle it on.
#[derive(Debug)]
pub(crate) struct RequestId {
    node: Weak<Node>,
    id: Box<[u8]>,
}

impl RequestId {
    pub(crate) fn settle(&self, cost: u64) -> Pending<Settled> {
        let (sender, mut receiver) = oneshot::channel();
        if let Some(node) = self.node.upgrade() {
            settle(&node, Settling::new(&self.id, cost), sender);
        } else {
            drop(sender);
        }
        match receiver.try_recv() {
            Ok(Some(settled)) => Pending::Ready(settled),
            _ => Pending::Later(
                receiver.map(|it| it.unwrap_or(Err(SettleError::StoreUnavailable))).boxed(),
            ),
        }
    }
}

impl Limiter {
    #[inline(never)]
    pub(super) fn ask_with_id<N: AsRef<[u8]>, V: AsRef<[u8]>>(
        &self,
        request: &Request<'_, N, V>,
        id: &[u8],
    ) -> Pending<Decision> {
        let kept = self.request_id(id);
        self.run(WithId(request.matching(), id), request.label, ToDecision)
            .map(|decision| decision.with_id(kept))
    }

    /// Sets the final cost of the admitted request with this [id](Request::id), from any node. Cost 0
    /// refunds it whole, as far as its windows still hold it, and a higher cost is charged even over the
    /// limit. Settling at the same cost again changes nothing.
    ///
    /// ```
    /// use sluicegate::{Limiter, Request, Rules};
    ///
    /// let limiter = Limiter::new(Rules::parse("rules: [{name: amount, per: [card], limit: 500/day}]")?);
    /// let card = [("card", "c-1")];
    /// let pay = || limiter.ask(Request::new(&card).cost(300).id("order-1")).wait();
    /// assert!(pay().is_allowed() && pay().is_replayed());
    /// limiter.settle(b"order-1", 120).wait()?;
    /// assert_eq!(limiter.check_cost(&card, 0).remaining(), Some(380));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn settle(&self, id: &[u8], cost: u64) -> Pending<Result<(), SettleError>> {
        self.request_id(id).settle(cost)
    }

    fn request_id(&self, id: &[u8]) -> RequestId {
        RequestId { node: Arc::downgrade(&self.node), id: id.into() }
    }

    /// A page of the keys that a rule with `usage` has admitted anything for. The `period` is one of the
    /// last 13, by default the current one, and the `cursor` is the `next` of the page before.
    pub fn usage(
        &self,
        rule: &str,
        period: Option<&str>,
        cursor: Option<&str>,
    ) -> Pending<Result<UsagePage, UsageError>> {
        let mut name = Err(UsageError::UnknownRule);
        let page = self.node.direct(
            |decided| UsagePage::of(&decided),
            |policy, now, read| match self.node.engine.usage(
                policy,
                rule,
                (period, cursor),
                now,
                read,
            ) {
                Ok((period, begun)) => {
                    name = Ok(period);
                    begun
                }
                Err(error) => Begun::Done(Err(error)),
            },
        );
        page.map(|page| page.and_then(|page| Ok(UsagePage { period: name?, ..page })))
    }

    /// Takes the notices of keys that have reached a rule's `notify_at`. Each comes to one node: the first
    /// to see a request of the key at or past the threshold.
    pub fn take_usage_notices(&self) -> Vec<UsageNotice> {
        self.node.engine.take_usage_notices()
    }
}

/// Takes the steps of settling, each on the thread that hears the answer to the last. So it goes on even
/// if nobody waits.
fn settle(node: &Arc<Node>, mut settling: Settling, sender: oneshot::Sender<Settled>) {
    loop {
        let mut next = settling.clone();
        match node
            .engine
            .settle(&node.policy(), &settling, node.now(), |decided| next.handle(&decided))
        {
            Begun::Done(Some(settled)) => {
                _ = sender.send(settled);
                return;
            }
            Begun::Done(None) => settling = next,
            Begun::Waiting(waiting) => {
                let owner = Arc::clone(node);
                return node.engine.enqueue(*waiting, move |decided| {
                    match settling.handle(&decided) {
                        Some(settled) => _ = sender.send(settled),
                        None => settle(&owner, settling, sender),
                    }
                });
            }
        }
    }
}
