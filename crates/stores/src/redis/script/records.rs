//! Records, which the script changes by compare-and-swap, so that only Rust knows what they mean.
//!
//! A value is a head of 32 bytes, its date and expiry as little-endian doubles, and the payload. A call says
//! what it expects, by what it has [`Seen`] or else by a guess, and what its charges make of that. A request
//! that meets another value is put off, and sent again.
//!
//! A stamp that is not listed yet needs no guess: the script adds it to its batch's record.

use foldhash::HashMap;
use rmp::encode::{self, ByteBuf};
use sluicegate_core::algorithm::{Judgement, Usage};
use sluicegate_core::record::{Claimant, Record, RecordOp, from_payload};
use sluicegate_core::{Charge, Micros, Mode, Op, Quota, Timestamp};
use smallvec::SmallVec;

use super::fields::{Fields, write_map, write_position};
use super::stored::{self, RECORD};
use super::{Line, Need};
use crate::redis::keys::Bucket;

/// The records that a batch has met, each as it was last seen or is about to be.
pub(in crate::redis) type Seen = HashMap<Bucket, Option<Record>>;

/// A change is worked out as of this time, by which a new date or expiry can be told.
const NOW: Timestamp = Timestamp::EPOCH;
/// So many bytes of a head are its kind and nonce, which name a batch.
const NAME_BYTES: usize = 5;

fn head(record: &Record) -> Vec<u8> {
    let Record { claimant: Claimant { fingerprint, nonce }, is_pending, replays, settled, .. } =
        *record;
    let flags = [is_pending.into(), replays, settled.is_some().into()];
    let cost = settled.unwrap_or_default().to_le_bytes();
    [&[RECORD][..], &nonce.to_le_bytes(), &fingerprint, &flags, &cost].concat()
}

/// The record in what follows a value's kind.
pub(super) fn read(value: &[u8]) -> Option<Record> {
    let (&nonce, rest) = value.split_first_chunk()?;
    let (&fingerprint, rest) = rest.split_first_chunk()?;
    let (&[is_pending, replays, is_settled], rest) = rest.split_first_chunk()?;
    let (&cost, rest) = rest.split_first_chunk()?;
    let (dates, payload) = rest.split_at_checked(16)?;
    let [date, expires] = stored::doubles(dates).map(Timestamp);
    Some(Record {
        claimant: Claimant { fingerprint, nonce: u32::from_le_bytes(nonce) },
        date,
        expires,
        is_pending: is_pending == 1,
        replays,
        settled: (is_settled == 1).then_some(u64::from_le_bytes(cost)),
        payload: payload.to_vec(),
    })
}

/// Lines to apply all or nothing.
pub(in crate::redis) struct Request {
    pub(super) lines: SmallVec<[Line; 2]>,
    /// One for each of its records but those that it only stamps, in the order of their buckets.
    pub(super) swaps: Vec<Swap>,
}

impl Request {
    /// Notes in `seen` what the request is likely to make of its records, for those that follow it.
    pub(in crate::redis) fn new(lines: impl IntoIterator<Item = Line>, seen: &mut Seen) -> Self {
        let (lines, mut swaps): (SmallVec<[Line; 2]>, Vec<Swap>) =
            (lines.into_iter().collect(), Vec::new());
        let mut records: SmallVec<[&Line; 4]> =
            lines.iter().filter(|it| it.is_on_record()).collect();
        records.sort_by_key(|line| line.bucket);
        for lines in records.chunk_by(|a, b| a.bucket == b.bucket) {
            let seen = seen.get(&lines[0].bucket);
            if !are_new_stamps(lines, seen.and_then(Option::as_ref)) {
                swaps.push(Swap::new(lines, seen));
            }
        }
        drop(records);
        let is_denied = swaps.iter().any(|swap| swap.denies);
        for swap in &swaps {
            let change = if is_denied { &swap.if_denied } else { &swap.if_admitted };
            if let (Expected::Whole(_), Some(Change { record, life: None })) =
                (&swap.expected, change)
            {
                seen.insert(swap.bucket, record.clone());
            }
        }
        Self { lines, swaps }
    }

    /// Whether the script sets the line's stamp by itself.
    pub(super) fn is_stamp(&self, line: &Line) -> bool {
        line.is_on_record() && Swap::find(&self.swaps, line).is_none()
    }
}

/// Whether the lines set different stamps of one batch, and none is known to be listed.
fn are_new_stamps(lines: &[&Line], seen: Option<&Record>) -> bool {
    let Charge { op: Op::Record(RecordOp::Stamp(batch)), mode: Mode::Enforce, .. } =
        lines[0].charge
    else {
        return false;
    };
    let listed = seen.filter(|it| it.claimant.nonce == batch).map_or(&[][..], |it| &it.payload);
    lines.iter().enumerate().all(|(at, line)| {
        Charge { tokens: lines[0].charge.tokens, ..line.charge } == lines[0].charge
            && !listed.contains(&position(line))
            && lines[..at].iter().all(|other| position(other) != position(line))
    })
}

fn position(stamp: &Line) -> u8 {
    stamp.charge.tokens as u8
}

/// The stamps that a call sets in one batch's record.
pub(super) struct Stamps {
    /// What they have in common.
    charge: Charge,
    positions: Vec<u8>,
    /// The request of each, counted from 1.
    requests: Vec<u8>,
}

impl Stamps {
    pub(super) fn new(line: &Line) -> Self {
        Self { charge: line.charge, positions: Vec::new(), requests: Vec::new() }
    }

    pub(super) fn has_room_for(&self, line: &Line) -> bool {
        Charge { tokens: self.charge.tokens, ..line.charge } == self.charge
            && !self.positions.contains(&position(line))
    }

    pub(super) fn add(&mut self, line: &Line, request: usize) {
        self.positions.push(position(line));
        self.requests.push(u8::try_from(request + 1).expect("a call has at most 128 requests"));
    }

    pub(super) fn write(&self, out: &mut ByteBuf, key: usize) {
        let Charge { quota: Quota::Record(life), op: Op::Record(RecordOp::Stamp(nonce)), .. } =
            self.charge
        else {
            unreachable!("it is made of stamps")
        };
        let head = head(&Record::new(Claimant { nonce, ..Claimant::default() }, NOW, life));
        write_map(out, |fields| {
            write_position(fields.name("key"), key);
            fields.text("name", &head[..NAME_BYTES]).text("head", &head);
            fields.flag("is_new", true).number("life", life.0);
            fields.text("positions", &self.positions).text("requests", &self.requests);
        });
    }
}

/// What a request does to one record, if it finds what it expects.
pub(super) struct Swap {
    pub(super) bucket: Bucket,
    expected: Expected,
    denies: bool,
    need: Need,
    if_admitted: Option<Change>,
    if_denied: Option<Change>,
}

enum Expected {
    Anything,
    /// A record that differs from this one at most in its dates and payload.
    Head(Record),
    Whole(Option<Record>),
}

struct Change {
    /// `None` if it is forgotten.
    record: Option<Record>,
    /// How long it is kept from now, unless its expiry stays.
    life: Option<Micros>,
}

impl Swap {
    /// The swap for the lines of a request that are on one record.
    fn new(lines: &[&Line], seen: Option<&Option<Record>>) -> Self {
        let only_reads = lines.iter().all(|line| line.charge.op == Op::Peek);
        let expected = match (seen, lines, lines[0].charge.op) {
            _ if only_reads => Expected::Anything,
            (Some(seen), ..) => Expected::Whole(seen.clone()),
            // An answer is written soon after its claim.
            (None, [_], Op::Record(RecordOp::Write(claimant))) => {
                Expected::Head(Record::new(claimant, NOW + Micros(1), Micros::MAX))
            }
            (None, [line], Op::Record(RecordOp::Settle)) => {
                Expected::Whole(line.payload.as_deref().and_then(from_payload))
            }
            _ => Expected::Whole(None),
        };
        let before = match &expected {
            Expected::Head(record) | Expected::Whole(Some(record)) => Some(record),
            _ => None,
        };
        let mut usage = before.cloned().map(Usage::recorded).unwrap_or_default();
        let fits: SmallVec<[_; 2]> = lines.iter().map(|it| usage.assess(&it.charge, NOW)).collect();
        let denies = lines.iter().zip(&fits).any(|(line, &fit)| line.charge.denies(fit));
        let change = |admitted| {
            let mut usage = usage.clone();
            for (line, &fit) in lines.iter().zip(&fits) {
                let payload = line.payload.as_deref().unwrap_or_default();
                usage.apply_with(&line.charge, payload, Judgement { fit, admitted }, NOW);
            }
            let after = usage.record(NOW);
            let expires =
                after.map(|it| it.expires).filter(|&it| Some(it) != before.map(|it| it.expires));
            (after != before || matches!(expected, Expected::Head(_)))
                .then(|| Change { record: after.cloned(), life: expires.map(|it| it.since(NOW)) })
        };
        let (if_admitted, if_denied) = (if denies { None } else { change(true) }, change(false));
        let need = lines.iter().map(|line| line.need()).fold(Need::Never, Need::max);
        Self { bucket: lines[0].bucket, expected, denies, need, if_admitted, if_denied }
    }

    /// Of a request's swaps, the one that a line is part of.
    pub(super) fn find<'a>(swaps: &'a [Self], line: &Line) -> Option<&'a Self> {
        swaps.binary_search_by_key(&line.bucket, |swap| swap.bucket).ok().map(|at| &swaps[at])
    }

    pub(super) fn expects(&self, found: Option<&Record>) -> bool {
        match &self.expected {
            Expected::Anything => true,
            Expected::Head(record) => found.is_some_and(|found| head(found) == head(record)),
            Expected::Whole(record) => found == record.as_ref(),
        }
    }

    pub(super) fn write(&self, out: &mut ByteBuf, key: usize) {
        write_map(out, |fields| {
            write_position(fields.name("key"), key);
            match &self.expected {
                Expected::Anything => {}
                Expected::Head(record) => _ = fields.text("expected", &head(record)),
                Expected::Whole(None) => _ = encode::write_bool(fields.name("expected"), false),
                Expected::Whole(Some(record)) => {
                    let dates = [record.date, record.expires].map(|it| (it.0 as f64).to_le_bytes());
                    fields.text(
                        "expected",
                        &[&head(record), dates.as_flattened(), &record.payload].concat(),
                    );
                }
            }
            fields.flag("denies", self.denies).number("need", self.need as u64);
            for (name, change) in
                [("if_admitted", &self.if_admitted), ("if_denied", &self.if_denied)]
            {
                if let Some(change) = change {
                    write_map(fields.name(name), |fields| change.write(fields));
                }
            }
        });
    }
}

impl Change {
    fn write(&self, fields: &mut Fields<'_>) {
        let forgotten = Record::new(Claimant::default(), NOW, Micros::ZERO);
        let record = self.record.as_ref().unwrap_or(&forgotten);
        fields.text("head", &head(record)).text("payload", &record.payload);
        fields.flag("is_new", record.date == NOW);
        if let Some(life) = self.life {
            fields.number("life", life.0);
        }
    }
}
