//! The node, as the control plane steers it.

use std::sync::Arc;

use sluicegate_control::{Host, Inspection, StoreState};
use sluicegate_core::Operation;
use sluicegate_core::changelog::{LogCall, LogReply};
use sluicegate_core::membership::Membership;
use sluicegate_core::rules::{OnFailure, Selected};
use sluicegate_core::store::Failure;

use super::Node;
use crate::pending::Pending;
use crate::{Emergency, Rules, Timestamp};

impl Node {
    /// Replaces the store's document if its revision is still `seen`, and says whether it was.
    pub(crate) fn swap(&self, seen: u64, text: String) -> Pending<Result<bool, Failure>> {
        match &self.driver {
            Some(driver) => {
                driver.call(|store| async move { store.swap_document(seen, text).await })
            }
            None => Pending::Ready(Ok(self.engine.membership().swap_document(seen, &text))),
        }
    }

    /// Carries out a call on the store's logs.
    pub(crate) fn ask_logs(&self, call: LogCall) -> Pending<Result<LogReply, Failure>> {
        match &self.driver {
            Some(driver) => driver.call(|store| async move { store.call_logs(call).await }),
            None => Pending::Ready(
                self.logs.answer(call, self.clock.now().wall).map_err(Failure::uncharged),
            ),
        }
    }
}

impl Host for Node {
    fn now(&self) -> Timestamp {
        self.clock.now().wall
    }

    fn name(&self) -> String {
        self.meters.node_name()
    }

    fn membership(&self) -> &Membership {
        self.engine.membership()
    }

    fn rules(&self) -> Arc<Rules> {
        Arc::clone(self.policy().rules())
    }

    fn set_rules(&self, rules: Arc<Rules>) {
        self.install(rules);
    }

    fn set_awaiting_rules(&self, meanwhile: Option<OnFailure>) {
        self.change_policy(|policy| policy.awaiting_rules(meanwhile));
    }

    fn emergency(&self) -> (Emergency, Option<Timestamp>) {
        self.policy().switch(self.clock.now().wall)
    }

    fn set_emergency(&self, mode: Emergency, until: Option<Timestamp>) {
        self.change_policy(|policy| policy.with_switch(mode, until));
    }

    fn store(&self) -> Option<StoreState> {
        let (backend, health) =
            (self.driver.as_ref()?.backend(), self.engine.fleet()?.status().health);
        Some(StoreState {
            address: backend.address(),
            is_token_server: backend.condition().is_token_server,
            contacted: health.contacted,
            answered: health.answered,
            degraded: health.is_unreachable,
        })
    }

    fn swap_document(&self, seen: u64, text: String) -> Result<bool, String> {
        self.swap(seen, text).wait().map_err(|failure| failure.cause)
    }

    fn call_logs(&self, call: LogCall) -> Result<LogReply, String> {
        self.ask_logs(call).wait().map_err(|failure| failure.cause)
    }

    fn inspect(&self, _: &Rules, bucket: &Selected<'_, '_>) -> Inspection {
        let asked = self.direct(
            |decided| {
                let op = &decided.ops[0];
                Inspection {
                    quota: op.charge.quota,
                    verdict: op.verdict,
                    reason: decided.ruling.reason(),
                    total: op.total(),
                    degraded: op.is_degraded(),
                }
            },
            |policy, now, read| self.engine.inspect(policy, bucket, now, read),
        );
        asked.wait()
    }

    fn reset(&self, _: &Rules, bucket: &Selected<'_, '_>) -> bool {
        let asked = self.direct(
            |decided| !decided.ops.iter().any(|op| op.is_degraded()),
            |policy, now, read| self.engine.reset(policy, bucket, now, read),
        );
        asked.wait()
    }

    fn forget(&self, _: &Rules, bucket: &Selected<'_, '_>) {
        self.engine.forget(&self.policy(), bucket, self.clock.now());
    }
}
