//! The control plane of sluicegate: rules, switches and tables that change while a limiter runs, and
//! the importers. Applications use it through the `sluicegate` crate.
//!
//! The nodes on a store share two kinds of state, and each keeps a copy in its data directory.
//!
//! - What changes seldom is one *control document* (`control.rs`), which the store replaces by compare
//!   and swap: the rule sets, the switch and the latest resets. `node/` follows it.
//! - What changes key by key is in append-only *logs* (`logs/`), of which a node reads only the new
//!   entries: each table, the temporary limits and the audit trail.
//!
//! `plane.rs` holds both for one limiter, and [`Live`], [`RuleSet`] and [`Table`] are its handles.

mod audit;
mod clock;
mod control;
mod csv;
mod disk;
mod election;
mod format_1;
#[cfg(fuzzing)]
pub mod fuzz;
mod history;
mod host;
pub mod import;
mod key_actions;
mod keys;
mod live;
mod logs;
mod merge;
mod node;
mod plane;
mod report;
mod rights;
mod rule_set;
mod settings;
mod source;
mod table;

pub use self::host::{Host, Inspection, StoreState};
pub use self::keys::{KeyRef, KeyState, TemporaryLimit};
pub use self::live::Live;
pub use self::report::{
    AuditEntry, Change, Dissenter, LiveError, Mismatch, SetStatus, Status, TableStatus, Version,
};
pub use self::rights::{Rights, required_rights};
pub use self::rule_set::RuleSet;
pub use self::settings::{DEFAULT_SET, Settings};
pub use self::source::RuleSource;
pub use self::table::Table;
