//! What a limiter and its store say to each other. Applications need only [`StoreOptions`]; the rest
//! serves the token server and status pages.

mod line;
mod options;
mod shared;

#[cfg(feature = "remote")]
pub use crate::fleet::remote::Permission;
pub use line::Line;
pub(crate) use line::Lines;
pub use options::StoreOptions;
pub(crate) use shared::{Node, Shared};
pub use shared::{StoreError, StoreStatus};
pub use sluicegate_core::membership::{
    Document, Membership, NodeId, NodeReport, NodeReport as Post,
};
