//! What sluicegate's own server, replay and bindings need of a limiter. It is no part of the public API,
//! and changes without notice.

use std::collections::BTreeMap;
use std::sync::Arc;

use sluicegate_control::Host;
use sluicegate_core::engine::{Attribute, Begun, CLIENTS_TOPIC, Decided, Item};
use sluicegate_core::{BucketOp, Policy};

use crate::decision::{Decision, ToDecision};
use crate::denials::Label;
use crate::node::{Deliver, Node};
use crate::report::{Report, ToReport};
use crate::{Emergency, Limiter, Pending, Request, Timestamp};

/// A limiter's calls for sluicegate's own crates.
pub trait Internal {
    /// As [`Limiter::submit`], without each rule's part.
    fn decide(&self, items: &[Item<'_>]) -> Pending<Decision>;

    /// As [`decide`](Self::decide), with a [trace id](Request::trace_id), which may be empty.
    fn decide_traced(&self, items: &[Item<'_>], trace_id: &[u8]) -> Pending<Decision>;

    /// As [`Limiter::submit`], with a [trace id](Request::trace_id), which may be empty.
    fn submit_traced(&self, items: &[Item<'_>], trace_id: &[u8]) -> Pending<Report>;

    /// As [`Limiter::check_cost`] on the memory store, and shows `observe` each rule's operation.
    fn check_observed<N: AsRef<[u8]>, V: AsRef<[u8]>>(
        &self,
        attributes: &[(N, V)],
        cost: u64,
        observe: impl FnMut(&BucketOp<'_>),
    ) -> Decision;

    /// For a caller that holds its next request already: starts loading that request's buckets into the
    /// processor's cache. It changes nothing, and calls `next` only if the store is large enough to gain.
    fn prefetch<'a, I: Iterator<Item = Attribute<'a>>>(&self, next: impl FnOnce() -> Option<I>);

    /// The limiter as its control plane sees it.
    fn host(&self) -> &dyn Host;

    /// Whether nothing has a say in a request of these parts: no rule, even in shadow mode, and not the
    /// emergency switch. Its decision names no rule in any of those cases.
    fn lacks_rule(&self, parts: &[&[Attribute<'_>]]) -> bool;

    /// Says how many Sentinel clients of a namespace this node serves, for rules with `per_client`.
    /// Returns the number on all nodes.
    fn set_clients(&self, namespace: &str, clients: u64) -> u64;
}

impl Internal for Limiter {
    #[inline]
    fn decide(&self, items: &[Item<'_>]) -> Pending<Decision> {
        self.decide_traced(items, &[])
    }

    #[inline]
    fn decide_traced(&self, items: &[Item<'_>], trace_id: &[u8]) -> Pending<Decision> {
        self.run(items, Label { id: &[], trace_id }, ToDecision)
    }

    fn submit_traced(&self, items: &[Item<'_>], trace_id: &[u8]) -> Pending<Report> {
        self.run(items, Label { id: &[], trace_id }, ToReport)
    }

    #[inline]
    fn check_observed<N: AsRef<[u8]>, V: AsRef<[u8]>>(
        &self,
        attributes: &[(N, V)],
        cost: u64,
        mut observe: impl FnMut(&BucketOp<'_>),
    ) -> Decision {
        let (node, request) = (&self.node, Request::new(attributes).cost(cost).matching());
        let local = node.local();
        let policy: &Arc<Policy> = &local.active.policy;
        let done = |decided: Decided<'_>| {
            decided.ops.iter().for_each(&mut observe);
            ToDecision.deliver(node, policy, decided)
        };
        match node.engine.begin(policy, request, node.now(), done) {
            Begun::Done(decision) => decision,
            Begun::Waiting(_) => unreachable!("only a shared store makes a request wait"),
        }
    }

    #[inline]
    fn prefetch<'a, I: Iterator<Item = Attribute<'a>>>(&self, next: impl FnOnce() -> Option<I>) {
        let memory = self.node.engine.memory();
        if memory.is_beyond_cache()
            && let Some(attributes) = next()
        {
            let local = self.node.local();
            let rules = local.active.policy.rules();
            rules.select(attributes, Timestamp::EPOCH, |selected| {
                let load =
                    |family| memory.prefetch(selected.bucket, selected.key.as_bytes(), family);
                load(selected.quota.family());
                if rules.list()[selected.index].warm_up.is_some() {
                    load(sluicegate_core::Family::Warmth);
                }
            });
        }
    }

    fn lacks_rule(&self, parts: &[&[Attribute<'_>]]) -> bool {
        let (rules, now) = (self.rules(), self.now());
        let mut is_ruled = matches!(self.emergency().0, Emergency::AllowAll | Emergency::DenyAll);
        for attributes in parts {
            rules.select(attributes.iter().copied(), now, |_| is_ruled = true);
        }
        !is_ruled
    }

    fn host(&self) -> &dyn Host {
        &*self.node
    }

    fn set_clients(&self, namespace: &str, clients: u64) -> u64 {
        let Node { engine, .. } = &*self.node;
        let own: &mut BTreeMap<String, u64> = &mut self.shared.clients.lock();
        match clients {
            0 => own.remove(namespace),
            _ => own.insert(namespace.to_owned(), clients),
        };
        engine.membership().publish(CLIENTS_TOPIC, own);
        engine.count_clients(&self.node.policy());
        engine.clients(namespace)
    }
}

#[cfg(feature = "remote")]
mod served {
    use sluicegate_core::Operation;
    use sluicegate_core::changelog::{LogCall, LogReply};
    use sluicegate_core::engine::Decided;
    use sluicegate_core::membership::Membership;
    use sluicegate_core::store::{Failure, FailureKind, StoreRequest, Verdicts};
    use sluicegate_stores::Sealing;
    use sluicegate_stores::remote::{Served, ServedStore};

    use crate::{Limiter, Pending, Timestamp};

    fn served<T>(pending: Pending<T>) -> Served<T> {
        match pending {
            Pending::Ready(answer) => Served::Ready(answer),
            Pending::Later(answer) => Served::Later(answer),
        }
    }

    #[doc(hidden)]
    impl ServedStore for Limiter {
        fn apply(&self, request: StoreRequest) -> Served<Result<Verdicts, Failure>> {
            let read = |decided: Decided<'_>| match decided.ops.iter().any(|op| op.is_degraded()) {
                true if decided.ops[0].lacks_room => {
                    Err(Failure::new(FailureKind::Full, "the token server's own store is full"))
                }
                true => Err(Failure::unknown("the token server cannot reach its own store")),
                false => Ok(decided.verdicts()),
            };
            served(self.node.direct(read, |policy, now, read| {
                self.node.engine.apply(policy, request, now, read)
            }))
        }

        fn swap_document(&self, seen: u64, text: String) -> Served<Result<bool, Failure>> {
            served(self.node.swap(seen, text))
        }

        fn call_logs(&self, call: LogCall) -> Served<Result<LogReply, Failure>> {
            served(self.node.ask_logs(call))
        }

        fn membership(&self) -> &Membership {
            self.board()
        }

        fn is_ready(&self) -> bool {
            let health = self.node.engine.fleet().map(|fleet| fleet.status().health);
            health.is_none_or(|health| health.contacted && !health.is_unreachable)
        }

        fn sealing(&self) -> Option<Sealing> {
            match &self.node.driver {
                Some(driver) => driver.backend().sealing(),
                None => Some(Sealing::Memory(self.node.engine.memory().secret().to_vec())),
            }
        }

        fn now(&self) -> Timestamp {
            Limiter::now(self)
        }
    }
}
