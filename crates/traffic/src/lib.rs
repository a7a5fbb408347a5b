//! Limits chosen and tried on real traffic.
//!
//! | To | Use |
//! |---|---|
//! | keep per-second counts of a server's requests | [`Recorder`] |
//! | see who calls what, and get suggested rules | [`Analyzer`] |
//! | see whom some rules would have denied | [`Replay`] |
//! | test rules on requests whose decisions are known | [`Cases`] |
//!
//! An [`Input`] is a server's or gateway's access log, JSON Lines, CSV or TSV, plain or compressed, or a
//! recorder's directory. Memory does not grow with its length.

mod analyze;
mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod keys;
mod log;
mod record;
mod replay;
mod text;

pub use analyze::{Analysis, Analyzer, Api, Caller, Callers, Percentiles, Point, Timeline};
pub use error::Error;
pub use log::{DateOrder, Encoding, Input, LogFormat, Place, ReadOptions, Reading, Skip, TimeUnit};
pub use record::{RecordOptions, Recorder};
pub use replay::{
    CaseReport, Cases, Change, Changes, KeyCount, Replay, ReplayReport, RuleReport, TableFile,
};
