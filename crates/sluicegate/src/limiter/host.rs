//! The limiter, as the control plane steers it.

use std::sync::Arc;

use sluicegate_control::{Host, Inspection, StoreState};
use sluicegate_core::changelog::{LogCall, LogReply};
use sluicegate_core::membership::Membership;
use sluicegate_core::rules::{Scope, Selected};
use sluicegate_core::{Charge, FixedWindow, Op, Quota, Span};

use super::Engine;
use crate::store::Line;
use crate::{Emergency, Micros, Rules, Timestamp};

impl Engine {
    /// Goes straight to the store, so that neither the switch nor the metrics have a part in it.
    fn apply(&self, rules: &Rules, bucket: &Selected<'_, '_>, charge: Charge) -> Line<'static> {
        let rule = &rules.list()[bucket.index];
        let mut line = Line::new(bucket.bucket, bucket.key.clone(), charge);
        line.scope = rule.scope;
        self.settle_owned(vec![line]).wait().swap_remove(0)
    }
}

impl Host for Engine {
    fn now(&self) -> Timestamp {
        self.clock.now()
    }

    fn name(&self) -> String {
        format!("{}/{}", gethostname::gethostname().to_string_lossy(), std::process::id())
    }

    fn membership(&self) -> &Membership {
        &self.membership
    }

    fn rules(&self) -> Arc<Rules> {
        Arc::clone(&self.active().rules)
    }

    fn set_rules(&self, rules: Arc<Rules>) {
        Engine::set_rules(self, rules);
    }

    fn set_rules_missing(&self, are_missing: bool) {
        if are_missing {
            tracing::debug!("there are no rules yet");
        }
    }

    fn emergency(&self) -> (Emergency, Option<Timestamp>) {
        Engine::emergency(self)
    }

    fn set_emergency(&self, mode: Emergency, until: Option<Timestamp>) {
        Engine::set_emergency(self, mode, until);
    }

    fn store(&self) -> Option<StoreState> {
        let status = self.shared.as_ref()?.status();
        Some(StoreState {
            is_token_server: status.address.starts_with("sluicegate"),
            address: status.address,
            contacted: status.contacted,
            answered: status.answered,
            degraded: status.degraded,
        })
    }

    fn swap_document(&self, seen: u64, text: String) -> Result<bool, String> {
        match &self.shared {
            Some(shared) => pollster::block_on(shared.swap_document(seen, text)).map_err(|e| e.0),
            None => Ok(self.membership.swap_document(seen, &text)),
        }
    }

    fn call_logs(&self, call: LogCall) -> Result<LogReply, String> {
        match &self.shared {
            Some(_) => Err("this store keeps no logs".to_owned()),
            None => self.logs.answer(call, self.clock.now()),
        }
    }

    fn inspect(&self, rules: &Rules, bucket: &Selected<'_, '_>) -> Inspection {
        let line = self.apply(rules, bucket, Charge::new(*bucket.quota, 1, Op::Peek));
        Inspection { quota: *bucket.quota, verdict: line.verdict, degraded: line.degraded }
    }

    fn reset(&self, rules: &Rules, bucket: &Selected<'_, '_>) -> bool {
        // A key that is blocked or unlimited for now may still have usage, which any token quota reaches.
        let any = Quota::FixedWindow(FixedWindow { limit: 1, span: Span::Every(Micros::SECOND) });
        let quotas = [*bucket.quota, rules.list()[bucket.index].quota];
        let quota = quotas.into_iter().find(Quota::counts).unwrap_or(any);
        let is_reached = !self.apply(rules, bucket, Charge::new(quota, 0, Op::Reset)).degraded;
        Engine::forget(self);
        is_reached
    }

    fn forget(&self, rules: &Rules, bucket: &Selected<'_, '_>) {
        if rules.list()[bucket.index].scope == Scope::Node {
            self.reset(rules, bucket);
        }
        Engine::forget(self);
    }
}
