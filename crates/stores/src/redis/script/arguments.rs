//! The requests of one call. The script gets these values, one after another:
//!
//! | | |
//! |---|---|
//! | `earliest`, `deadline` | The times that the call is for: the caller has not given up, and its calendar windows are current |
//! | `is_full` | Whether Redis is |
//! | `steps` | Each a [`Step`] |
//! | `lines`, `lasts` | For each charge to a bucket an index into `KEYS` and one into the steps, and where each request's last pair is |
//! | `plain` | For each key one of its steps if all are [plain](Step::plain_rate) and have one rate, or else 0 |
//! | `parents`, `fields` | For some keys the index of a parent to start from, or the field of a hash that holds the value |
//! | `swaps`, `stamps` | For some requests their [`Swap`]s, and the [`Stamps`] of each batch |

use foldhash::HashMap;
use redis::{Cmd, Value};
use rmp::encode::{self, ByteBuf};
use sluicegate_core::{Micros, Timestamp};

use super::fields::{write_array, write_number, write_position, write_sparse, write_text};
use super::records::{Request, Stamps, Swap};
use super::replay::Replay;
use super::step::Step;
use super::{Answers, Circumstances, Line};
use crate::redis::keys::{Bucket, Keys};

/// A call takes no further request once it has this many requests, or charges other than stamps. They hold
/// Redis for about 0.5 ms.
const CALL_LINES: usize = 128;
/// A line shares its step with an equal one among this many of the latest.
const STEPS_SEARCHED: usize = 8;

/// Where a value is kept.
pub(super) struct Place {
    pub(super) bucket: Bucket,
    hash: Option<Bucket>,
    /// The position of the one to start from.
    pub(super) parent: Option<usize>,
    is_swapped: bool,
    stamps: Option<Stamps>,
}

#[derive(Default)]
pub(in crate::redis) struct Arguments {
    pub(super) places: Vec<Place>,
    pub(super) positions: HashMap<Bucket, usize>,
    /// Each with the position of its place.
    lines: Vec<(usize, Line)>,
    /// Where each request's lines end, and its swaps.
    requests: Vec<(usize, Vec<Swap>)>,
    stamp_count: usize,
}

impl Arguments {
    /// Whether the request may join the call. The script sets stamps last, so nothing else may look at them.
    pub(in crate::redis) fn has_room_for(&self, request: &Request) -> bool {
        let has_room =
            |line: &Line| match self.positions.get(&line.bucket).map(|&it| &self.places[it]) {
                Some(Place { stamps: Some(stamps), .. }) => {
                    request.is_stamp(line) && stamps.has_room_for(line)
                }
                Some(place) => !(place.is_swapped && request.is_stamp(line)),
                None => true,
            };
        (self.lines.len() - self.stamp_count).max(self.requests.len()) < CALL_LINES
            && request.lines.iter().filter(|line| line.is_on_record()).all(has_room)
    }

    /// Adds lines to apply all or nothing.
    pub(in crate::redis) fn push(&mut self, mut request: Request) {
        for line in std::mem::take(&mut request.lines) {
            let known = self.places.len();
            let key = self.position(line.bucket, line.hash);
            if let Some(parent) = line.parent.filter(|_| key == known) {
                self.places[key].parent = Some(self.position(parent, None));
            }
            if request.is_stamp(&line) {
                let stamps = self.places[key].stamps.get_or_insert_with(|| Stamps::new(&line));
                stamps.add(&line, self.requests.len());
                self.stamp_count += 1;
            } else {
                self.places[key].is_swapped = line.is_on_record();
            }
            self.lines.push((key, line));
        }
        self.requests.push((self.lines.len(), request.swaps));
    }

    fn position(&mut self, bucket: Bucket, hash: Option<Bucket>) -> usize {
        *self.positions.entry(bucket).or_insert_with(|| {
            self.places.push(Place { bucket, hash, parent: None, is_swapped: false, stamps: None });
            self.places.len() - 1
        })
    }

    fn requests(&self) -> impl Iterator<Item = (&[(usize, Line)], &[Swap])> {
        self.requests.iter().scan(0, |start, (end, swaps)| {
            Some((&self.lines[std::mem::replace(start, *end)..*end], &swaps[..]))
        })
    }

    /// Appends the key count, keys and arguments, for a server whose clock shows about `now`.
    pub(in crate::redis) fn write(
        &self,
        command: &mut Cmd,
        keys: &Keys,
        now: Timestamp,
        Circumstances { timeout, is_full }: Circumstances,
    ) {
        command.arg(self.places.len());
        let mut name = String::new();
        for place in &self.places {
            keys.name(place.hash.unwrap_or(place.bucket), &mut name);
            command.arg(&name);
        }
        let Lines { steps, lines, lasts, plain } = self.lines(is_full);
        let windows = steps.iter().filter_map(|step| step.calendar_window(now));
        let (earliest, deadline) = windows
            .fold((Timestamp::EPOCH, now + timeout.into()), |it, window| {
                (it.0.max(window.start), it.1.min(window.end - Micros(1)))
            });

        let out = &mut ByteBuf::with_capacity(512 + 8 * self.lines.len());
        _ = encode::write_f64(out, earliest.0 as f64);
        _ = encode::write_f64(out, deadline.0 as f64);
        _ = encode::write_bool(out, is_full);
        write_array(out, &steps, |out, step| step.write(out, now));
        write_array(out, lines, write_position);
        write_array(out, lasts, |out, end| _ = encode::write_sint(out, end as i64 - 1));
        write_array(out, plain, |out, step| {
            write_number(out, step.flatten().map_or(0, |it| it + 1))
        });
        let places = self.places.iter().enumerate();
        write_sparse(
            out,
            places.clone().filter_map(|(key, it)| Some((key, it.parent?))),
            write_position,
        );
        let fields = places.clone().filter(|(_, place)| place.hash.is_some());
        write_sparse(out, fields, |out, place| write_text(out, &place.bucket.digest));
        let swaps = self.requests.iter().map(|(_, swaps)| swaps).enumerate();
        write_sparse(out, swaps.filter(|(_, swaps)| !swaps.is_empty()), |out, swaps| {
            write_array(out, swaps, |out, swap| swap.write(out, self.positions[&swap.bucket]));
        });
        let stamps: Vec<_> =
            places.filter_map(|(key, it)| Some((key, it.stamps.as_ref()?))).collect();
        write_array(out, stamps, |out, (key, stamps)| stamps.write(out, key));
        command.arg(out.as_slice());
    }

    fn lines(&self, is_full: bool) -> Lines<'_> {
        let may_be_plain = |place: &Place| (is_full || place.parent.is_some()).then_some(None);
        let mut it =
            Lines { plain: self.places.iter().map(may_be_plain).collect(), ..Lines::default() };
        for (lines, _) in self.requests() {
            for (key, line) in lines.iter().filter(|(_, line)| !line.is_on_record()) {
                let step = Step::new(line);
                let mut latest = it.steps.iter().enumerate().rev().take(STEPS_SEARCHED);
                let equal = latest.find_map(|(at, other)| (*other == step).then_some(at));
                let (at, rate) = (equal.unwrap_or(it.steps.len()), step.plain_rate());
                it.steps.extend(equal.is_none().then_some(step));
                it.lines.extend([*key, at]);
                let first = it.plain[*key].unwrap_or(Some(at));
                it.plain[*key] = Some(
                    first.filter(|&first| rate.is_some() && it.steps[first].plain_rate() == rate),
                );
            }
            it.lasts.push(it.lines.len());
        }
        it
    }

    /// The server's time and, unless the call was for another and did nothing, the answers.
    pub(in crate::redis) fn read(
        &self,
        reply: &Value,
        circumstances: Circumstances,
    ) -> Option<(Timestamp, Option<Answers>)> {
        let [Value::Int(now), rest @ ..] = reply.as_sequence()? else { return None };
        let now = Timestamp(u64::try_from(*now).ok()?);
        let [Value::Int(admitted), rest @ ..] = rest else {
            return rest.is_empty().then_some((now, None));
        };
        let (values, reports) = rest.split_at_checked(self.places.len())?;
        let mut replay = Replay::new(self, values, reports, now, circumstances.is_full);
        let answer = |(lines, swaps)| match replay.is_due(lines, swaps)? {
            true => replay.answer(lines).map(Some),
            false => Some(None),
        };
        let requests = self.requests().map(answer).collect::<Option<_>>()?;
        let records = self.lines.iter().filter(|(_, line)| line.is_on_record());
        let seen = replay.records(records.map(|&(key, _)| key));
        // Verdicts that differ from what the script did must reach no caller.
        (replay.admitted == *admitted).then_some((now, Some(Answers { requests, seen })))
    }
}

/// The charges to buckets, as the script gets them.
#[derive(Default)]
struct Lines<'a> {
    steps: Vec<Step<'a>>,
    lines: Vec<usize>,
    lasts: Vec<usize>,
    /// For each place that has been judged, its step if it is plain.
    plain: Vec<Option<Option<usize>>>,
}
