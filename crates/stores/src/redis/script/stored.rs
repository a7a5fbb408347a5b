//! The values that the script keeps in Redis: a kind, and that kind's fields in MessagePack.
//!
//! | Kind | Fields |
//! |---|---|
//! | 2, a debt | rate's tokens, its period, date, whole tokens, part, unused; with loans, their total and entries |
//! | 3, a count | the window's start and length, tokens; optionally, whether it follows a used window, and a total's limit and label |
//! | 4, a log | date, total, entries |
//! | 5, warmth | date, time booked, warmth |
//! | 6, a record | not in MessagePack: see [`records`] |
//!
//! An entry is two little-endian doubles: when its tokens leave, and how many they are. Kind 1 is only
//! read: a debt as seven bytes of when it is paid off and four of one token's time. A changed layout
//! gets a new kind, while fields at the end are ignored by versions that do not know them.

use rmpv::ValueRef;
use sluicegate_core::algorithm::{CLOCK_STEP_MIN, Usage};
use sluicegate_core::record::{Total, from_payload};
use sluicegate_core::{Micros, Rate, Timestamp, Window};

use super::records;

pub(super) const HOLDS: u8 = 0;
const SHORT_DEBT: u8 = 1;
pub(super) const DEBT: u8 = 2;
pub(super) const COUNT: u8 = 3;
pub(super) const LOG: u8 = 4;
pub(super) const WARMTH: u8 = 5;
pub(super) const RECORD: u8 = 6;

/// The usage in a value. If that was written after `now`, the clock has been set back, and no time has
/// passed for the bucket.
pub fn read(value: &[u8], now: Timestamp) -> Option<Usage> {
    let (&kind, rest) = value.split_first()?;
    let mut fields = Fields(rest);
    let (date, mut usage) = match kind {
        SHORT_DEBT => {
            let mut number = [0; 16];
            number.get_mut(..rest.len())?.copy_from_slice(rest);
            let number = u128::from_le_bytes(number);
            let rate = Rate::new(1, Micros((number >> 56) as u64))?;
            let paid_at = Timestamp(number as u64 & ((1 << 56) - 1));
            return Usage::owing(rate, paid_at, (0, 0), []);
        }
        DEBT => {
            let rate = Rate::new(fields.number()?, Micros(fields.number()?))?;
            let (date, tokens) = (fields.date()?, (fields.number()?, fields.number()?));
            let (_unused, _total, loans) = (fields.next(), fields.next(), fields.entries());
            (date, Usage::owing(rate, date, tokens, loans.into_iter().flatten())?)
        }
        COUNT => {
            let (start, length) = (fields.date()?, Micros(fields.number()?));
            // A longer window is moved by its algorithm, which waits out a small step.
            let start = if length <= CLOCK_STEP_MIN { start.min(now) } else { start };
            let (window, tokens) = (Window { start, end: start + length }, fields.number()?);
            let follows_use = fields.flag();
            let Some(label) = fields.bytes() else {
                return Usage::counted(window, tokens, follows_use);
            };
            let (limit, label) = from_payload(&label)?;
            return Usage::totalled(window.end, Total { used: tokens, limit, label });
        }
        LOG => {
            let (date, _total) = (fields.date()?, fields.next());
            (date, Usage::logged(date, fields.entries()?)?)
        }
        WARMTH => {
            let date = fields.date()?;
            (date, Usage::warmed(date, fields.double()?, fields.double()?))
        }
        RECORD => return records::read(rest).map(Usage::recorded),
        _ => return None,
    };
    if date > now {
        usage.shift_back(date.since(now));
    }
    Some(usage)
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn next(&mut self) -> Option<ValueRef<'a>> {
        if self.0.is_empty() { None } else { rmpv::decode::read_value_ref(&mut self.0).ok() }
    }

    fn double(&mut self) -> Option<f64> {
        self.next()?.to_owned().as_f64()
    }

    fn number(&mut self) -> Option<u64> {
        Some(self.double()? as u64)
    }

    fn date(&mut self) -> Option<Timestamp> {
        self.number().map(Timestamp)
    }

    fn flag(&mut self) -> bool {
        self.next() == Some(ValueRef::Boolean(true))
    }

    fn bytes(&mut self) -> Option<Vec<u8>> {
        let ValueRef::String(bytes) = self.next()? else { return None };
        Some(bytes.as_bytes().to_vec())
    }

    fn entries(&mut self) -> Option<Vec<(Timestamp, u64)>> {
        Some(self.bytes()?.as_chunks().0.iter().map(entry).collect())
    }
}

fn entry(bytes: &[u8; 16]) -> (Timestamp, u64) {
    let [leaves, tokens] = doubles(bytes);
    (Timestamp(leaves), tokens)
}

/// Whole numbers that Lua packed as doubles. There must be bytes for all of them.
pub(super) fn doubles<const N: usize>(bytes: &[u8]) -> [u64; N] {
    std::array::from_fn(|at| f64::from_le_bytes(bytes.as_chunks().0[at]) as u64)
}
