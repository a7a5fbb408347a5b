//! Requests held back, second by second, until no earlier one is expected.

use std::collections::BTreeMap;

use sluicegate::Outcome;
use sluicegate_core::{Micros, Timestamp};

use super::parser::Event;
use super::schema::Row;

/// Nothing is let go before so many lines have come. It costs little, and sorts a short log in any order.
const SORTED_WHOLE_LINES: u64 = 32_768;
/// Past this the oldest lines go early: about five minutes of 15,000 requests a second.
const HELD_BYTES_MAX: usize = 256 << 20;
/// A quiet log has a batch for every line or two, so small ones are used again. A large one would pass
/// a peak's memory on to a quiet second.
const SPARE_BYTES_MAX: usize = 1024;
const SPARES_MAX: usize = 1024;
/// Stands in a value's length for an absent attribute.
const ABSENT: u8 = u8::MAX;
/// Stands in a value's length when four more bytes give it.
const LONG: u8 = u8::MAX - 1;

#[derive(Default)]
pub(super) struct Reorder {
    seconds: BTreeMap<u64, Batch>,
    /// How many lines have come.
    lines: u64,
    /// How much is held.
    bytes: usize,
    /// The time of the last request let go. An earlier one can no longer be put in its place.
    released: Timestamp,
    /// Used batches, kept for their allocations.
    spares: Vec<Batch>,
}

/// The requests of one second. A second too busy to hold comes as several batches.
#[derive(Default)]
pub(crate) struct Batch {
    pub second: u64,
    entries: Vec<Entry>,
    /// Each entry's attribute values, each after its length.
    values: Vec<u8>,
}

/// An [`Event`] and its place, packed.
struct Entry {
    line: u64,
    cost: u64,
    log: u32,
    /// Since the start of the second.
    micros: u32,
    count: u32,
    /// `u32::MAX` for none. The longest, 71 minutes, is far beyond any ticket's hold.
    latency: u32,
    values_at: u32,
    outcome: Outcome,
}

/// A line of a log that gave a request, or a line of a record that counts some.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub event: Event,
    /// Which of the [`names`](super::Requests::names) the log has.
    pub log: usize,
    pub line: u64,
    values: &'a [u8],
}

impl Reorder {
    /// Holds a request, unless it is too late.
    #[inline]
    pub fn hold(
        &mut self,
        event: &Event,
        log: u32,
        line: u64,
        row: &Row,
        attributes: usize,
    ) -> bool {
        if event.time < self.released {
            return false;
        }
        let second = event.time.0 / Micros::SECOND.0;
        let batch = match self.seconds.last_entry() {
            Some(newest) if *newest.key() == second => newest.into_mut(),
            _ => self
                .seconds
                .entry(second)
                .or_insert_with(|| Batch { second, ..self.spares.pop().unwrap_or_default() }),
        };
        let values_at = batch.values.len();
        for slot in 0..attributes {
            let value = row.get(slot);
            match value.map(<[u8]>::len) {
                None => batch.values.push(ABSENT),
                Some(length) if length < LONG.into() => batch.values.push(length as u8),
                Some(length) => {
                    batch.values.extend([LONG].into_iter().chain((length as u32).to_le_bytes()))
                }
            }
            batch.values.extend_from_slice(value.unwrap_or_default());
        }
        batch.entries.push(Entry {
            line,
            cost: event.cost,
            log,
            micros: (event.time.0 % Micros::SECOND.0) as u32,
            count: event.count.unwrap_or(0),
            latency: event
                .latency
                .map_or(u32::MAX, |latency| latency.0.min((u32::MAX - 1).into()) as u32),
            values_at: values_at as u32,
            outcome: event.outcome,
        });
        self.lines += 1;
        self.bytes += size_of::<Entry>() + batch.values.len() - values_at;
        true
    }

    pub fn is_full(&self) -> bool {
        self.bytes > HELD_BYTES_MAX
    }

    /// Puts the oldest second in `batch`, if it ended before `horizon` or memory requires. Without
    /// a horizon, nothing more is to come.
    pub fn release(&mut self, horizon: Option<Timestamp>, batch: &mut Batch) -> bool {
        let must = self.is_full() || horizon.is_none();
        let Some(oldest) = self.seconds.first_entry() else { return false };
        let is_past = horizon.is_some_and(|horizon| *oldest.key() < horizon.0 / Micros::SECOND.0);
        if !(must || (is_past && self.lines > SORTED_WHOLE_LINES)) {
            return false;
        }
        let mut used = std::mem::replace(batch, oldest.remove());
        if self.spares.len() < SPARES_MAX
            && used.entries.capacity() * size_of::<Entry>() + used.values.capacity()
                <= SPARE_BYTES_MAX
        {
            used.entries.clear();
            used.values.clear();
            self.spares.push(used);
        }
        batch.entries.sort_unstable_by_key(|entry| (entry.micros, entry.log, entry.line));
        self.released = batch.request(batch.len() - 1).event.time;

        self.bytes -= batch.len() * size_of::<Entry>() + batch.values.len();
        true
    }
}

impl Batch {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether any of it comes from a record.
    pub fn has_counts(&self) -> bool {
        self.entries.iter().any(|entry| entry.count > 0)
    }

    #[inline]
    pub fn request(&self, index: usize) -> Request<'_> {
        let entry = &self.entries[index];
        let event = Event {
            time: Timestamp(self.second * Micros::SECOND.0 + u64::from(entry.micros)),
            cost: entry.cost,
            count: (entry.count > 0).then_some(entry.count),
            outcome: entry.outcome,
            latency: (entry.latency < u32::MAX).then_some(Micros(entry.latency.into())),
        };
        Request {
            event,
            log: entry.log as usize,
            line: entry.line,
            values: &self.values[entry.values_at as usize..],
        }
    }

    /// In time order, ties in the order of the logs and their lines.
    #[inline]
    pub fn requests(&self) -> impl Iterator<Item = Request<'_>> {
        (0..self.len()).map(|index| self.request(index))
    }
}

impl<'a> Request<'a> {
    /// Each of the attributes that the logs were opened for, given in the same order, with its value.
    #[inline]
    pub fn values<N>(
        &self,
        attributes: impl IntoIterator<Item = N>,
    ) -> impl Iterator<Item = (N, Option<&'a [u8]>)> {
        let mut rest = self.values;
        attributes.into_iter().map(move |name| {
            let (length, tail) = match *rest {
                [LONG, a, b, c, d, ref tail @ ..] => {
                    (Some(u32::from_le_bytes([a, b, c, d]) as usize), tail)
                }
                [length, ref tail @ ..] => ((length != ABSENT).then_some(length.into()), tail),
                [] => unreachable!("more attributes were asked for than were read"),
            };
            rest = &tail[length.unwrap_or(0)..];
            (name, length.map(|length| &tail[..length]))
        })
    }
}
