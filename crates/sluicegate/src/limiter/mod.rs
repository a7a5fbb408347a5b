//! The limiter: the calls that applications make, each a thin way into the one engine.

mod acquire;
mod billing;
mod builder;
mod handle;
mod housekeeper;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sluicegate_core::engine::{self, Item};
use sluicegate_core::membership::Membership;
use sluicegate_core::memory::MemoryStatus;
use sluicegate_core::stage::{Outcome, Protections};

use self::acquire::Queues;
pub use self::builder::Builder;
pub use self::handle::RuleHandle;
use self::housekeeper::Housekeeper;
use crate::decision::{Decision, ToDecision};
use crate::denials::{Denials, Label};
use crate::live::Live;
use crate::metrics::{HasStore, Metrics, Sources};
use crate::node::{Deliver, Node};
use crate::report::{Report, ToReport};
use crate::store::StoreStatus;
use crate::{
    Denied, Emergency, Error, Pending, Permit, Request, Rules, Ticket, TicketError, Timestamp,
};

/// Decides requests by a set of [`Rules`]. Clones share everything, and are cheap.
///
/// | To | Call |
/// |---|---|
/// | guard a piece of work | [`admit`](Self::admit), [`admit_async`](Self::admit_async) |
/// | only decide | [`check`](Self::check), [`check_cost`](Self::check_cost), [`check_async`](Self::check_async), or [`ask`](Self::ask) with a whole [`Request`] |
/// | wait until the request fits | [`acquire`](Self::acquire), [`acquire_async`](Self::acquire_async) |
/// | use one rule, as fast as can be | [`rule`](Self::rule) |
/// | charge several items, refund, or see each rule's part | [`submit`](Self::submit) |
///
/// Attributes are pairs of name and value, as text or bytes. A request that is past the
/// [limits](crate::RequestError) of every interface is denied as [invalid](Decision::error).
#[derive(Clone)]
pub struct Limiter {
    pub(crate) node: Arc<Node>,
    pub(crate) shared: Arc<Shared>,
}

/// What the clones of a limiter share beyond its node. The background work stops when it goes.
pub(crate) struct Shared {
    housekeeper: Housekeeper,
    live: Live,
    queues: Queues,
    /// This node's Sentinel clients, by namespace.
    pub(crate) clients: Mutex<BTreeMap<String, u64>>,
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

    /// Admits a request of cost 1 or says why not. In a leaky bucket it first waits for the request's
    /// turn. Keep the permit until the work is done.
    pub fn admit<N: AsRef<[u8]>, V: AsRef<[u8]>>(
        &self,
        attributes: &[(N, V)],
    ) -> Result<Permit, Denied> {
        pollster::block_on(self.admit_async(Request::new(attributes)))
    }

    /// As [`admit`](Self::admit), for any request and on any async runtime. Dropped before it is ready,
    /// it has spent the request's tokens and holds nothing.
    pub async fn admit_async<N: AsRef<[u8]>, V: AsRef<[u8]>>(
        &self,
        request: Request<'_, N, V>,
    ) -> Result<Permit, Denied> {
        Permit::of(self.take_turn(self.ask(request).await).await)
    }

    /// Decides a request of cost 1.
    ///
    /// On the memory store, on leased tokens and on a standing share this neither waits nor allocates.
    /// Otherwise it blocks for a round trip: no longer than the timeout if the store is silent, and a
    /// second in all.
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
        self.ask(Request::new(attributes).cost(cost)).wait()
    }

    /// As [`check_cost`](Self::check_cost), but `.await` the result instead of blocking. The request is
    /// charged and counted even if the result is dropped.
    #[inline]
    pub fn check_async<N: AsRef<[u8]>, V: AsRef<[u8]>>(
        &self,
        attributes: &[(N, V)],
        cost: u64,
    ) -> Pending<Decision> {
        self.ask(Request::new(attributes).cost(cost))
    }

    /// Decides any request. [`wait`](Pending::wait) for the result, or `.await` it.
    #[inline(always)]
    pub fn ask<N: AsRef<[u8]>, V: AsRef<[u8]>>(
        &self,
        request: Request<'_, N, V>,
    ) -> Pending<Decision> {
        match request.label.id {
            [] => self.run(request.matching(), request.label, ToDecision),
            id => self.ask_with_id(&request, id),
        }
    }

    /// Decides a request of several items, all or nothing, and reports what each rule made of each.
    ///
    /// ```
    /// use sluicegate::{Action, Item, Limiter, Rules};
    ///
    /// let limiter = Limiter::new(Rules::parse("rules: [{name: sku, per: [sku], limit: 5/h}]")?);
    /// let (tea, rice) = ([(&b"sku"[..], &b"tea"[..])], [(&b"sku"[..], &b"rice"[..])]);
    /// let basket = [Item::new(&tea, 2), Item::new(&rice, 6)];
    /// assert!(!limiter.submit(&basket).wait().decision.is_allowed());
    /// let tea_left = limiter.submit(&[Item::new(&tea, 1).action(Action::Peek)]).wait();
    /// assert_eq!(tea_left.decision.remaining(), Some(5));
    /// # Ok::<(), sluicegate::Error>(())
    /// ```
    pub fn submit(&self, items: &[Item<'_>]) -> Pending<Report> {
        self.run(items, Label::default(), ToReport)
    }

    #[inline(always)]
    pub(crate) fn run<'a, D: Deliver>(
        &self,
        request: impl engine::Request<'a>,
        label: Label<'_>,
        deliver: D,
    ) -> Pending<D::Output> {
        let now = self.node.now();
        self.node.decide(&self.node.local(), request, &label, now, deliver)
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
        Ticket::end_detached(&self.node, ticket, outcome, latency)
    }

    /// The rules in force.
    pub fn rules(&self) -> Arc<Rules> {
        Arc::clone(self.node.policy().rules())
    }

    /// Swaps the rules without pausing checks. Usage stays, under each rule's name. From then on the
    /// limiter no longer follows its source's or its store's rules.
    pub fn set_rules(&self, rules: impl Into<Arc<Rules>>) {
        self.shared.live.set_rules(rules.into());
    }

    /// The position of this node's emergency switch, and when it goes back to off.
    pub fn emergency(&self) -> (Emergency, Option<Timestamp>) {
        self.node.policy().switch(self.now())
    }

    /// Pushes rules, sets the emergency switch and acts on single keys, on every node.
    pub fn live(&self) -> &Live {
        &self.shared.live
    }

    /// The time on the limiter's clock.
    #[inline]
    pub fn now(&self) -> Timestamp {
        self.node.clock.now().wall
    }

    /// How many buckets this process's memory holds, and whether they are being saved.
    pub fn memory_status(&self) -> MemoryStatus {
        self.node.engine.memory().status()
    }

    /// What has been decided so far.
    pub fn metrics(&self) -> Metrics<'_> {
        let Node { engine, meters, clock, .. } = &*self.node;
        Metrics::of(meters, Sources { engine, clock, live: &self.shared.live, store: &*self.node })
    }

    /// The latest requests that were denied.
    pub fn denials(&self) -> Denials<'_> {
        Denials { log: &self.node.denials, host: &*self.node }
    }

    /// The breakers, adaptive limits and anomalies.
    pub fn protections(&self) -> &Protections {
        self.node.engine.protections()
    }

    /// How the store is doing; `None` for the memory store.
    pub fn store_status(&self) -> Option<StoreStatus> {
        self.node.store_status()
    }

    /// What the nodes on the store tell each other.
    pub fn board(&self) -> &Membership {
        self.node.engine.membership()
    }

    /// Hands leases back to a shared store, saves usage to the data directory and stops the background
    /// work. Dropping the last clone does the same. Checks after it are not saved.
    pub fn close(&self) {
        // A save that fails has been logged.
        _ = self.try_close();
    }

    /// As [`close`](Self::close), and says if usage could not be saved.
    pub fn try_close(&self) -> Result<(), Error> {
        self.shared.housekeeper.close()
    }
}

impl std::fmt::Debug for Limiter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Limiter").field("rules", &self.rules().list().len()).finish_non_exhaustive()
    }
}
