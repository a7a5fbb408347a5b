//! The limiter: the one pipeline that every request goes through.

mod acquire;
mod active;
mod builder;
mod direct;
mod engine;
mod gather;
mod handle;
mod host;
mod housekeeper;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;

pub use self::builder::Builder;
pub(crate) use self::engine::Engine;
pub use self::handle::RuleHandle;
use self::housekeeper::Housekeeper;
use crate::item::{Target, Terms};
use crate::live::Live;
use crate::metrics::Metrics;
use crate::protect::Protections;
use crate::store::{Line, Membership, StoreError, StoreStatus};
use crate::{
    Action, Attribute, Decision, Emergency, Error, Item, MemoryStatus, Outcome, Pending, Report,
    Rules, Ticket, TicketError, Timestamp,
};

/// Decides requests by a set of [`Rules`]. Clones share everything, and are cheap.
///
/// | To | Call |
/// |---|---|
/// | decide now | [`check`](Self::check), or [`check_cost`](Self::check_cost) for a cost other than 1 |
/// | decide in async code, on a shared store | [`check_async`](Self::check_async) |
/// | wait until the request fits | [`acquire`](Self::acquire), [`acquire_async`](Self::acquire_async) |
/// | use one rule, as fast as can be | [`rule`](Self::rule) |
/// | charge several items, refund, or see each rule's part | [`submit`](Self::submit) |
///
/// Attributes are pairs of name and value, as text or bytes. If a name comes twice, the first counts.
#[derive(Clone)]
pub struct Limiter {
    engine: Arc<Engine>,
    live: Live,
    /// Stops the background work when the last clone goes.
    housekeeper: Arc<Housekeeper>,
}

#[inline]
fn bytes<N: AsRef<[u8]>, V: AsRef<[u8]>>(
    attributes: &[(N, V)],
) -> impl Iterator<Item = (&[u8], &[u8])> + Clone {
    attributes.iter().map(|(name, value)| (name.as_ref(), value.as_ref()))
}

impl Limiter {
    /// A limiter that counts in this process's memory.
    pub fn new(rules: Rules) -> Self {
        Self::builder()
            .rules(rules)
            .build()
            .expect("the memory store without a data directory cannot fail")
    }

    /// A limiter that counts in this process's memory, by the rules in a file. The file is read once;
    /// [`Builder::rules_from`] follows its changes.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let text = std::fs::read_to_string(path).map_err(Error::io(path))?;
        Ok(Self::new(
            Rules::parse(&text).map_err(|cause| Error::RulesFile { path: path.into(), cause })?,
        ))
    }

    /// Starts a limiter with another store, clock or size.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Decides a request of cost 1.
    ///
    /// On the memory store and on leased tokens this neither waits nor allocates. Otherwise it blocks
    /// for one round trip to the store, and never longer than the store's timeout.
    #[inline]
    pub fn check<N: AsRef<[u8]>, V: AsRef<[u8]>>(&self, attributes: &[(N, V)]) -> Decision {
        self.check_cost(attributes, 1)
    }

    /// Decides a request of any cost. Cost 0 charges nothing, and is allowed exactly when cost 1 would be.
    #[inline]
    pub fn check_cost<N: AsRef<[u8]>, V: AsRef<[u8]>>(
        &self,
        attributes: &[(N, V)],
        cost: u64,
    ) -> Decision {
        let otherwise = || self.check_generally(attributes, cost).wait();
        self.engine.take_directly(bytes(attributes), cost, |decision| decision, otherwise)
    }

    /// As [`check_cost`](Self::check_cost), but `.await` the result instead of blocking. The request is
    /// charged even if the result is dropped.
    #[inline]
    pub fn check_async<N: AsRef<[u8]>, V: AsRef<[u8]>>(
        &self,
        attributes: &[(N, V)],
        cost: u64,
    ) -> Pending<Decision> {
        let otherwise = || self.check_generally(attributes, cost);
        self.engine.take_directly(bytes(attributes), cost, Pending::Ready, otherwise)
    }

    #[inline(never)]
    fn check_generally<N: AsRef<[u8]>, V: AsRef<[u8]>>(
        &self,
        attributes: &[(N, V)],
        cost: u64,
    ) -> Pending<Decision> {
        self.engine.run(
            |request| request.add_matching(bytes(attributes), Terms::take(cost)),
            |decision, _| decision,
        )
    }

    /// As [`check_cost`](Self::check_cost), and shows `observe` the line of each rule that matched.
    pub fn check_observed<N: AsRef<[u8]>, V: AsRef<[u8]>>(
        &self,
        attributes: &[(N, V)],
        cost: u64,
        observe: impl FnMut(&Line<'_>),
    ) -> Decision {
        self.engine.run_observed(
            |request| request.add_matching(bytes(attributes), Terms::take(cost)),
            observe,
        )
    }

    /// For a caller that holds its next request already: starts loading that request's buckets into the
    /// processor's cache. It changes nothing, and calls `next` only if the store is large enough to gain.
    #[inline]
    pub fn prefetch<'a, I: Iterator<Item = Attribute<'a>>>(
        &self,
        next: impl FnOnce() -> Option<I>,
    ) {
        let memory = &self.engine.memory;
        if memory.is_beyond_cache()
            && let Some(attributes) = next()
        {
            let active = self.engine.cached();
            active.rules.select(attributes, Timestamp::EPOCH, |selected| {
                let rule = active.list[selected.index].name;
                memory.prefetch(memory.id(rule, &selected.key, selected.quota.family()));
            });
        }
    }

    /// Decides a request of several items, all or nothing.
    #[inline]
    pub fn decide(&self, items: &[Item<'_>]) -> Pending<Decision> {
        let otherwise =
            || self.engine.run(|request| request.add_items(items), |decision, _| decision);
        match items {
            [Item { target: Target::Matching(attributes), terms }]
                if terms.action == Action::Take =>
            {
                self.engine.take_directly(bytes(attributes), terms.cost, Pending::Ready, otherwise)
            }
            _ => otherwise(),
        }
    }

    /// As [`decide`](Self::decide), and reports what each rule made of each item.
    pub fn submit(&self, items: &[Item<'_>]) -> Pending<Report> {
        self.engine.run(
            |request| request.add_items(items),
            |decision, lines| Report {
                decision,
                lines: lines.iter().cloned().map(Line::into_owned).collect(),
            },
        )
    }

    /// A handle that charges the one named rule, whatever its `match` says.
    pub fn rule(&self, name: &str) -> Result<RuleHandle, Error> {
        RuleHandle::new(self, name)
    }

    /// Ends a [detached](Ticket::detach) ticket. Without a `latency`, the call took from its check until now.
    pub fn done(
        &self,
        ticket: &[u8],
        outcome: Outcome,
        latency: Option<Duration>,
    ) -> Pending<Result<(), TicketError>> {
        Ticket::end_detached(&self.engine, ticket, outcome, latency)
    }

    /// The rules in force.
    pub fn rules(&self) -> Arc<Rules> {
        Arc::clone(&self.engine.active().rules)
    }

    /// Reads the rules in force without counting a reference to them.
    #[cfg(feature = "tower")]
    #[inline]
    pub(crate) fn with_rules<T>(&self, read: impl FnOnce(&Rules) -> T) -> T {
        read(&self.engine.cached().rules)
    }

    /// Swaps the rules without pausing checks. Usage stays, under each rule's name. From then on the
    /// limiter no longer follows its source's or its store's rules.
    pub fn set_rules(&self, rules: impl Into<Arc<Rules>>) {
        self.live.set_rules(rules.into());
    }

    /// The position of this node's emergency switch, and when it goes back to off.
    pub fn emergency(&self) -> (Emergency, Option<Timestamp>) {
        self.engine.emergency()
    }

    /// Pushes rules, sets the emergency switch and acts on single keys, on every node.
    pub fn live(&self) -> &Live {
        &self.live
    }

    /// Says how many Sentinel clients of a namespace this node serves, for rules with `per_client`.
    /// Returns the number on all nodes.
    pub fn set_clients(&self, namespace: &str, clients: u64) -> u64 {
        self.engine.set_clients(namespace, clients)
    }

    /// The time on the limiter's clock.
    #[inline]
    pub fn now(&self) -> Timestamp {
        self.engine.clock.now()
    }

    /// How many buckets this process's memory holds, and whether they are being saved.
    pub fn memory_status(&self) -> MemoryStatus {
        self.engine.memory.status()
    }

    /// What has been decided so far.
    pub fn metrics(&self) -> Metrics<'_> {
        Metrics::of(self, &self.engine)
    }

    /// The breakers, adaptive limits and anomalies.
    pub fn protections(&self) -> &Protections {
        &self.engine.protections
    }

    /// Saves usage to the data directory, or hands leases back to a shared store, and stops the
    /// background work. Dropping the last clone does the same. Checks after it are not saved.
    pub fn close(&self) {
        self.housekeeper.stop();
    }
}

/// The limiter as a store for others.
impl Limiter {
    /// How the store is doing; `None` for the memory store.
    pub fn store_status(&self) -> Option<StoreStatus> {
        self.engine.shared.as_ref().map(|shared| shared.status())
    }

    /// What the nodes on the store tell each other.
    pub fn board(&self) -> &Membership {
        &self.engine.membership
    }

    /// Settles lines that another node made from its rules, all or nothing. Their quotas must be
    /// [valid](sluicegate_core::Quota::is_valid).
    #[cfg(feature = "remote")]
    pub(crate) fn settle(&self, lines: Vec<Line<'_>>) -> Pending<Vec<Line<'static>>> {
        self.engine.settle_owned(lines)
    }

    /// Replaces the store's [document](Membership::document) if its revision is still `seen`, and says
    /// whether it was.
    #[doc(hidden)]
    pub fn swap_document(&self, seen: u64, text: String) -> Pending<Result<bool, StoreError>> {
        match &self.engine.shared {
            Some(shared) => Pending::Later(shared.swap_document(seen, text).boxed()),
            None => Pending::Ready(Ok(self.engine.membership.swap_document(seen, &text))),
        }
    }
}

impl std::fmt::Debug for Limiter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Limiter").field("rules", &self.rules().list().len()).finish_non_exhaustive()
    }
}
