//! What the control plane needs from the limiter that it steers.

use std::sync::Arc;

use sluicegate_core::changelog::{LogCall, LogReply};
use sluicegate_core::membership::Membership;
use sluicegate_core::rules::{OnFailure, Rules, Selected};
use sluicegate_core::{Emergency, Quota, Reason, Timestamp, Verdict};

/// The limiter that a [`Live`](crate::Live) steers. A method that needs the store blocks on it.
pub trait Host: Send + Sync {
    /// The time on the limiter's clock.
    fn now(&self) -> Timestamp;

    /// What people call this node, such as `host/pid`.
    fn name(&self) -> String;

    /// The other nodes' reports, and the store's document.
    fn membership(&self) -> &Membership;

    /// The rules in force.
    fn rules(&self) -> Arc<Rules>;

    /// Puts rules in force.
    fn set_rules(&self, rules: Arc<Rules>);

    /// Says what becomes of a request that no rule limits while the node waits for rules from its store
    /// or a source; `None` once it has them all.
    fn set_awaiting_rules(&self, meanwhile: Option<OnFailure>);

    /// The position of the switch, and when it goes back to off.
    fn emergency(&self) -> (Emergency, Option<Timestamp>);

    /// Sets this node's switch.
    fn set_emergency(&self, mode: Emergency, until: Option<Timestamp>);

    /// How the shared store is doing; `None` on the memory store.
    fn store(&self) -> Option<StoreState>;

    /// Replaces the store's document if its revision is still `seen`, and says whether it was.
    fn swap_document(&self, seen: u64, text: String) -> Result<bool, String>;

    /// Carries out a call on the store's logs.
    fn call_logs(&self, call: LogCall) -> Result<LogReply, String>;

    /// Looks at a bucket under one of `rules`, charging nothing.
    fn inspect(&self, rules: &Rules, bucket: &Selected<'_, '_>) -> Inspection;

    /// Forgets a key's usage under one of `rules`, and says whether its store was reached.
    fn reset(&self, rules: &Rules, bucket: &Selected<'_, '_>) -> bool;

    /// Drops what this node holds of a key that was reset elsewhere: its leases, remembered denials
    /// and usage that is counted on the node. It is called within that key's check, and never blocks.
    fn forget(&self, rules: &Rules, bucket: &Selected<'_, '_>);
}

/// What the control plane knows of a shared store.
#[derive(Clone, Debug)]
pub struct StoreState {
    /// Its address, without secrets.
    pub address: String,
    /// Whether it is a token server, which owns the document, and not Redis, which only holds it.
    pub is_token_server: bool,
    /// Whether it has answered or timed out at least once.
    pub contacted: bool,
    /// Whether it has answered at least once.
    pub answered: bool,
    /// Whether it is unreachable now.
    pub degraded: bool,
}

/// Whose the control document and the logs are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Owner {
    /// This node's, on the memory store.
    ThisNode,
    /// Redis holds them for the nodes, which put them back if they are lost.
    Nodes,
    TokenServer,
}

impl Owner {
    pub(crate) fn of(host: &dyn Host) -> Self {
        match host.store() {
            None => Self::ThisNode,
            Some(store) if store.is_token_server => Self::TokenServer,
            Some(_) => Self::Nodes,
        }
    }
}

/// Whether the store is answering now, as the memory store always is.
pub(crate) fn is_reachable(host: &dyn Host) -> bool {
    host.store().is_none_or(|store| store.answered && !store.degraded)
}

/// How a bucket stands.
#[derive(Clone, Copy, Debug)]
pub struct Inspection {
    /// What it allows now, after any scaling.
    pub quota: Quota,
    /// Whether one token fits, and what is left.
    pub verdict: Verdict,
    /// Why one token does not fit, if it does not.
    pub reason: Option<Reason>,
    /// Under a rule with `usage`, the key's total for this period.
    pub total: Option<u64>,
    /// Whether the store was unreachable, so that this is only the node's own view.
    pub degraded: bool,
}
