//! One call of the script in `lua/`, whose first file describes its arguments and reply.
//!
//! The script only changes state. Each charge reaches it as a [`step`], it sends back the buckets'
//! [`stored`] values as they were before, and the verdicts come from a [`replay`] on those.

mod replay;
mod step;
mod stored;
#[cfg(test)]
mod tests;

use std::time::Duration;

use foldhash::HashMap;
use redis::{Cmd, Value};
use rmp::encode::{self, ByteBuf};
use sluicegate_core::record::Payload;
use sluicegate_core::store::{Failure, Verdicts};
use sluicegate_core::{Charge, Timestamp};

pub(super) use self::replay::{is_early, longest_wait};
use self::step::Step;
#[cfg(fuzzing)]
pub use self::stored::read as read_stored;
use super::keys::{Bucket, Keys};
use super::link::Script;

pub(super) static APPLY: Script = Script::new(concat!(
    include_str!("lua/0-call.lua"),
    include_str!("lua/1-plain.lua"),
    include_str!("lua/2-arithmetic.lua"),
    include_str!("lua/3-debt.lua"),
    include_str!("lua/4-windows.lua"),
    include_str!("lua/5-holds.lua"),
    include_str!("lua/6-records.lua"),
    include_str!("lua/7-stored.lua"),
    include_str!("lua/8-batch.lua"),
));

/// A line shares its step with an equal one among this many of the latest.
const STEPS_SEARCHED: usize = 8;

/// A charge, and where Redis keeps its bucket.
#[derive(Clone, Debug)]
pub(super) struct Line {
    pub(super) bucket: Bucket,
    /// A bucket in the same slot that may hold this one's usage, until this one exists.
    pub(super) parent: Option<Bucket>,
    pub(super) charge: Charge,
    pub(super) payload: Option<Payload>,
    /// For a total: its field in the hash that `bucket` names.
    pub(super) field: Option<Bucket>,
    /// Whether callers can make any number of such buckets, so that a full Redis starts no more.
    pub(super) is_unbounded: bool,
}

/// What a call is written for, besides its lines.
#[derive(Clone, Copy)]
pub(super) struct Circumstances {
    /// After this long the script refuses the call.
    pub(super) timeout: Duration,
    /// Whether Redis is out of memory, or nearly.
    pub(super) is_full: bool,
}

/// The answer to each request of a call.
pub(super) type Answers = Vec<Result<Verdicts, Failure>>;

/// The requests of one call.
#[derive(Default)]
pub(super) struct Arguments {
    buckets: Vec<Bucket>,
    positions: HashMap<Bucket, usize>,
    /// Positions in `buckets`, of a bucket and of its parent.
    parents: HashMap<usize, usize>,
    steps: Vec<Step>,
    lines: Vec<Indices>,
    /// How many of them are stamps, which cost little.
    stamps: usize,
}

/// A line as the script gets it.
#[derive(Clone, Copy)]
struct Indices {
    key: usize,
    step: usize,
    /// For a stamp, its position.
    position: u8,
}

impl Arguments {
    /// Adds lines to apply all or nothing.
    pub(super) fn push(&mut self, request: impl ExactSizeIterator<Item = Line>) {
        let count = request.len();
        for (index, line) in request.enumerate() {
            let known = self.buckets.len();
            let key = self.position(line.bucket);
            if let Some(parent) = line.parent.filter(|_| key == known) {
                let parent = self.position(parent);
                self.parents.insert(key, parent);
            }
            let is_stamp = line.charge.op.is_on_stamp();
            let position = if is_stamp { line.charge.tokens as u8 } else { 0 };
            self.stamps += usize::from(is_stamp);
            let step = Step::new(line, index + 1 == count);
            let mut latest = self.steps.iter().enumerate().rev().take(STEPS_SEARCHED);
            let equal = latest.find_map(|(at, other)| (*other == step).then_some(at));
            self.lines.push(Indices { key, step: equal.unwrap_or(self.steps.len()), position });
            self.steps.extend(equal.is_none().then_some(step));
        }
    }

    fn position(&mut self, bucket: Bucket) -> usize {
        *self.positions.entry(bucket).or_insert_with(|| {
            self.buckets.push(bucket);
            self.buckets.len() - 1
        })
    }

    pub(super) fn lines(&self) -> usize {
        self.lines.len() - self.stamps
    }

    /// Appends the key count, keys and arguments, for a server whose clock shows about `now`.
    pub(super) fn write(
        &self,
        command: &mut Cmd,
        keys: &Keys,
        now: Timestamp,
        circumstances: Circumstances,
    ) {
        command.arg(self.buckets.len());
        let mut name = String::new();
        for &bucket in &self.buckets {
            keys.name(bucket, &mut name);
            command.arg(&name);
        }
        let mut out = ByteBuf::with_capacity(256 + 4 * self.lines.len());
        // Writing to memory cannot fail.
        _ = encode::write_f64(&mut out, (now + circumstances.timeout.into()).0 as f64);
        _ = encode::write_bool(&mut out, circumstances.is_full);
        let is_plain = self.parents.is_empty() && self.steps.iter().all(Step::is_plain);
        _ = encode::write_bool(&mut out, is_plain && !circumstances.is_full);
        _ = encode::write_array_len(&mut out, self.steps.len() as u32);
        self.steps.iter().for_each(|step| step.write(&mut out, now));
        _ = encode::write_array_len(&mut out, 2 * self.lines.len() as u32);
        write_positions(&mut out, self.lines.iter().map(|line| (line.key, line.step)));
        _ = encode::write_str_len(&mut out, 2 * self.lines.len() as u32);
        out.as_mut_vec().extend(self.lines.iter().flat_map(|line| [line.position, 0]));
        _ = encode::write_map_len(&mut out, self.parents.len() as u32);
        write_positions(&mut out, self.parents.iter().map(|(&key, &parent)| (key, parent)));
        command.arg(out.as_slice());
    }

    /// The server's time and, unless the call was out of date and did nothing, the answers.
    pub(super) fn read(
        &self,
        reply: &Value,
        circumstances: Circumstances,
    ) -> Option<(Timestamp, Option<Answers>)> {
        let [Value::Int(now), rest @ ..] = reply.as_sequence()? else { return None };
        let now = Timestamp(u64::try_from(*now).ok()?);
        let [Value::Int(admitted), rest @ ..] = rest else {
            return rest.is_empty().then_some((now, None));
        };
        let (values, reports) = rest.split_at_checked(self.buckets.len())?;
        let mut replay = replay::Replay::new(self, values, reports, now, circumstances.is_full);
        let requests = self.lines.split_inclusive(|line| self.steps[line.step].is_last);
        let answers = requests.map(|request| replay.answer(request)).collect::<Option<_>>()?;
        // Verdicts that differ from what the script did must reach no caller.
        (replay.admitted == *admitted).then_some((now, Some(answers)))
    }
}

/// Lua counts from 1.
fn write_positions(out: &mut ByteBuf, pairs: impl Iterator<Item = (usize, usize)>) {
    for position in pairs.flat_map(<[usize; 2]>::from) {
        _ = encode::write_uint(out, position as u64 + 1);
    }
}
