//! One call of the script in `lua/`.
//!
//! The script only changes state. A charge to a bucket reaches it as a [`step`], and one to a record as
//! the change that [`records`] has worked out. It sends back the [`stored`] values as they were before,
//! and the verdicts come from a [`replay`] on those.

mod arguments;
mod fields;
mod records;
mod replay;
mod step;
mod stored;
#[cfg(test)]
mod tests;

use std::time::Duration;

use sluicegate_core::record::{Payload, RecordOp};
use sluicegate_core::store::{Failure, Verdicts};
use sluicegate_core::{Charge, Op, Quota};

pub(super) use self::arguments::Arguments;
pub(super) use self::records::{Request, Seen};
pub(super) use self::replay::{is_early, longest_wait};
pub use self::stored::read as read_stored;
use super::keys::Bucket;
use super::link::Script;

pub(super) static APPLY: Script = Script::new(concat!(
    include_str!("lua/0-call.lua"),
    include_str!("lua/1-log.lua"),
    include_str!("lua/2-debt.lua"),
    include_str!("lua/3-holds.lua"),
    include_str!("lua/4-stored.lua"),
    include_str!("lua/5-buckets.lua"),
    include_str!("lua/6-records.lua"),
    include_str!("lua/7-batch.lua"),
));

/// A charge, and where Redis keeps its bucket.
#[derive(Clone, Debug)]
pub(super) struct Line {
    pub(super) bucket: Bucket,
    /// A bucket in the same slot that may hold this one's usage, until this one exists.
    pub(super) parent: Option<Bucket>,
    pub(super) charge: Charge,
    pub(super) payload: Option<Payload>,
    /// For a total: the hash that it is a field of.
    pub(super) hash: Option<Bucket>,
    /// Whether callers can make any number of such buckets, so that a full Redis starts no more.
    pub(super) is_unbounded: bool,
}

/// When a line needs memory for a bucket that does not exist, so that a full Redis refuses its request.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    Never,
    IfAdmitted,
    Always,
}

impl Line {
    fn is_on_record(&self) -> bool {
        matches!(self.charge.quota, Quota::Record(_))
    }

    fn need(&self) -> Need {
        match self.charge.op {
            _ if !self.is_unbounded => Need::Never,
            Op::Force | Op::Lease(_) | Op::Record(RecordOp::Write(_)) => Need::Always,
            op if op.takes() || matches!(op, Op::Backdate { .. }) => Need::IfAdmitted,
            _ => Need::Never,
        }
    }
}

/// What a call is written for, besides its lines.
#[derive(Clone, Copy)]
pub(super) struct Circumstances {
    /// After this long the script refuses the call.
    pub(super) timeout: Duration,
    /// Whether Redis is out of memory, or nearly.
    pub(super) is_full: bool,
}

/// What came of a call.
pub(super) struct Answers {
    /// For each request its answer, or `None` if it was put off untouched and is to be sent again.
    pub(super) requests: Vec<Option<Result<Verdicts, Failure>>>,
    /// Its records as it left them.
    pub(super) seen: Seen,
}
