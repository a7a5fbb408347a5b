//! Leases and remembered denials: how a node decides for a hot bucket without asking its store.
//!
//! A node keeps a [`BucketCache`] for each shared bucket that it has met lately. Times are on the node's
//! steady clock, except the dates inside verdicts, which are the store's and only ever go back to it.
//!
//! Leases never admit beyond the rule, for three reasons. The store charges a lease when it grants it,
//! and counts it as on loan until it ends. The node counts a loan's life from when it asked, less a
//! margin for drift, so it stops before the store thinks that it has. And tokens go back to the store
//! only once, after the node has given them up. Everything else here decides how much is wasted, not
//! whether the limit holds.

mod cache;
mod demand;
mod pool;
mod table;
mod terms;

pub(super) use self::cache::{BucketCache, Cached};
pub(super) use self::table::LeaseTable;
pub(super) use self::terms::HORIZON_MAX;
