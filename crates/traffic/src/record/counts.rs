//! One thread's requests since the last write, counted by second and attributes.

use std::hash::{BuildHasher, Hasher};
use std::io;

use foldhash::quality::{FoldHasher, RandomState};
use hashbrown::HashTable;
use sluicegate::Rules;
use sluicegate_core::TOKENS_MAX;

use super::{ABSENT, MAGIC, ROW_REQUESTS_MAX, VERSION};

const ATTRIBUTES_MAX: usize = u32::BITS as usize;
/// With [`KEY_BYTES_MAX`], holds one thread's counts to about 35 MiB.
pub(super) const ROWS_MAX: usize = 400_000;
const KEY_BYTES_MAX: usize = 16 << 20;
/// A request with a longer value is dropped: cutting it short could merge two callers.
pub(super) const VALUE_BYTES_MAX: usize = 1024;
/// Lines are handed on in pieces of about this size.
pub(super) const PIECE_BYTES: usize = 32 << 10;

/// The attributes that are recorded.
pub(super) struct Names(Vec<Column>);

struct Column {
    name: Box<[u8]>,
    hasher: FoldHasher<'static>,
}

/// A request's names and values.
pub(super) trait Attributes<'a>: Iterator<Item = (&'a [u8], &'a [u8])> + Clone {}

impl<'a, I: Iterator<Item = (&'a [u8], &'a [u8])> + Clone> Attributes<'a> for I {}

impl Names {
    pub fn new(names: &[String]) -> io::Result<Self> {
        let is_plain = |name: &String| !name.is_empty() && !name.contains(char::is_control);
        let is_repeated = |index: usize| names[..index].contains(&names[index]);
        if names.len() > ATTRIBUTES_MAX
            || !names.iter().all(is_plain)
            || (0..names.len()).any(is_repeated)
        {
            let cause = format!(
                "the recorded attributes must be at most {ATTRIBUTES_MAX} different, printable names"
            );
            return Err(io::Error::new(io::ErrorKind::InvalidInput, cause));
        }
        let column = |name: &String| Column {
            name: name.as_bytes().into(),
            hasher: RandomState::default().build_hasher(),
        };
        Ok(Self(names.iter().map(column).collect()))
    }

    /// A segment's first line.
    pub fn header(&self) -> Vec<u8> {
        let mut header = format!("{MAGIC}{VERSION}\tsecond\trequests\tcost").into_bytes();
        for Column { name, .. } in &self.0 {
            header.push(b'\t');
            header.extend_from_slice(name);
        }
        header.push(b'\n');
        header
    }

    /// The recorded attributes among a request's, each with its column. Of two with one name, the first counts.
    #[inline]
    fn select<'a>(
        &self,
        attributes: impl Attributes<'a>,
    ) -> impl Iterator<Item = (usize, &'a [u8])> {
        let mut seen = 0u32;
        attributes.filter_map(move |(name, value)| {
            // Names are a few bytes long, so a loop beats a call to memcmp.
            let is_it = |known: &[u8]| {
                known.len() == name.len() && known.iter().zip(name).all(|(a, b)| a == b)
            };
            let column = self.0.iter().position(|column| is_it(&column.name))?;
            let is_first = seen & (1 << column) == 0;
            seen |= 1 << column;
            is_first.then_some((column, value))
        })
    }

    /// Stands for a row's key, so that counting a known key neither copies nor compares it. The seeds
    /// are secret, and two of a full table's keys share one about once in seven years of full tables.
    #[inline]
    fn fingerprint<'a>(&self, second: u64, attributes: impl Attributes<'a>) -> u64 {
        self.select(attributes).fold(
            second.wrapping_mul(0x9e37_79b9_7f4a_7c15),
            |sum, (column, value)| {
                let mut hasher = self.0[column].hasher.clone();
                hasher.write(value);
                sum.wrapping_add(hasher.finish())
            },
        )
    }
}

#[derive(Default)]
pub(super) struct Counts {
    /// All that a request of cost 1 for a known key touches, kept small to stay in the cache.
    slots: HashTable<Slot>,
    /// In the order of their first requests.
    rows: Vec<Row>,
    /// The rows' keys, one after the other: for each value its column, its length in 2 bytes, and itself.
    keys: Vec<u8>,
}

struct Slot {
    fingerprint: u64,
    requests: u32,
    row: u32,
}

struct Row {
    second: u64,
    key_bytes: u32,
    /// Copied from the slot when the counts are drained.
    requests: u32,
    /// The cost beyond 1 a request.
    extra_cost: u64,
}

impl Counts {
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Counts a request of cost 1 or more, unless there is no room for it.
    #[inline]
    pub fn add<'a>(
        &mut self,
        names: &Names,
        second: u64,
        attributes: impl Attributes<'a>,
        cost: u64,
    ) -> bool {
        let fingerprint = names.fingerprint(second, attributes.clone());
        let Some(slot) = self.slots.find_mut(fingerprint, |slot| slot.fingerprint == fingerprint)
        else {
            let row = Row { second, key_bytes: 0, requests: 0, extra_cost: cost - 1 };
            return self.add_row(fingerprint, row, names.select(attributes));
        };
        if slot.requests == ROW_REQUESTS_MAX {
            return false;
        }
        slot.requests += 1;
        if cost > 1 {
            let row = &mut self.rows[slot.row as usize];
            row.extra_cost = row.extra_cost.saturating_add(cost - 1);
        }
        true
    }

    #[inline(never)]
    fn add_row<'a>(
        &mut self,
        fingerprint: u64,
        row: Row,
        values: impl Iterator<Item = (usize, &'a [u8])>,
    ) -> bool {
        let key_at = self.keys.len();
        if self.rows.len() == ROWS_MAX || key_at > KEY_BYTES_MAX {
            return false;
        }
        for (column, value) in values {
            if value.len() > VALUE_BYTES_MAX {
                self.keys.truncate(key_at);
                return false;
            }
            let [low, high] = (value.len() as u16).to_le_bytes();
            self.keys.extend_from_slice(&[column as u8, low, high]);
            self.keys.extend_from_slice(value);
        }
        let slot = Slot { fingerprint, requests: 1, row: self.rows.len() as u32 };
        self.slots.insert_unique(fingerprint, slot, |slot| slot.fingerprint);
        self.rows.push(Row { key_bytes: (self.keys.len() - key_at) as u32, ..row });
        true
    }

    /// Empties the counts into pieces of whole lines, each with the number of requests that it counts.
    /// Secrets are hashed here, so that no check waits for that.
    pub fn drain(&mut self, names: &Names, rules: &Rules, mut write: impl FnMut(&[u8], u64)) {
        let (mut text, mut requests) = (Vec::with_capacity(2 * PIECE_BYTES), 0);
        let mut values = vec![None; names.0.len()];
        for slot in self.slots.drain() {
            self.rows[slot.row as usize].requests = slot.requests;
        }
        let mut keys = &self.keys[..];
        for row in self.rows.drain(..) {
            let mut key;
            (key, keys) = keys.split_at(row.key_bytes as usize);
            while let &[column, low, high, ref rest @ ..] = key {
                let value;
                (value, key) = rest.split_at(u16::from_le_bytes([low, high]).into());
                values[usize::from(column)] = Some(value);
            }
            let cost = row.extra_cost.saturating_add(row.requests.into()).min(TOKENS_MAX);
            for number in [row.second, row.requests.into(), cost] {
                text.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
                text.push(b'\t');
            }
            for (value, Column { name, .. }) in values.iter_mut().zip(&names.0) {
                write_cell(
                    &mut text,
                    value.take().map(|value| rules.conceal(name, value)).as_deref(),
                );
                text.push(b'\t');
            }
            text.pop();
            text.push(b'\n');
            requests += u64::from(row.requests);
            if text.len() >= PIECE_BYTES {
                write(&text, std::mem::take(&mut requests));
                text.clear();
            }
        }
        if !text.is_empty() {
            write(&text, requests);
        }

        self.keys.clear();
    }
}

/// Everything but printable ASCII is escaped, so the text is safe to show and a value cannot forge a line.
fn write_cell(text: &mut Vec<u8>, value: Option<&[u8]>) {
    match value {
        None => text.extend_from_slice(ABSENT),
        Some(ABSENT) => text.extend_from_slice(br"\x2d"),
        Some(plain) if plain.iter().all(|&byte| (b' '..=b'~').contains(&byte) && byte != b'\\') => {
            text.extend_from_slice(plain);
        }
        Some(other) => text.extend(other.escape_ascii()),
    }
}
