//! Request ids, settling and usage.

use sluicegate_core::engine::{Begun, WithId};

use super::Limiter;
use crate::decision::ToDecision;
use crate::settling::RequestId;
use crate::{Decision, Pending, Request, SettleError, UsageError, UsageNotice, UsagePage};

impl Limiter {
    #[inline(never)]
    pub(super) fn ask_with_id<N: AsRef<[u8]>, V: AsRef<[u8]>>(
        &self,
        request: &Request<'_, N, V>,
        id: &[u8],
    ) -> Pending<Decision> {
        let kept = RequestId::new(&self.node, id);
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
        RequestId::new(&self.node, id).settle(cost)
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
