//! The fields that a reader looks for, and their values on one line.

use std::ops::Range;

use smallvec::SmallVec;

use super::{ReadOptions, Wanted};

/// `@timestamp` folds to `timestamp`, but a line may have both.
const TIME_NAMES: [&str; 4] = ["time", "timestamp", "ts", "@timestamp"];
const LATENCY_NAMES: [&str; 10] = [
    "latency_ms",
    "duration_ms",
    "response_time_ms",
    "latency_us",
    "latency_ns",
    "request_time",
    "rt",
    "latency",
    "duration",
    "response_time",
];

/// Of the fields that fill one slot, the one of highest rank wins.
const RANK_OF_OWN_NAME: u8 = u8::MAX;
/// The slot's own name in another case or with other punctuation. Aliases rank below it.
const RANK_OF_LIKE_NAME: u8 = u8::MAX - 1;

/// Every wanted field has a slot. The attributes come first, in the caller's order.
#[derive(Clone)]
pub(super) struct Schema {
    pub names: Vec<String>,
    pub attributes: usize,
    pub times: Range<usize>,
    /// Completes a time that is only a time of day.
    pub date: usize,
    pub cost: usize,
    pub cost_is_named: bool,
    pub costs_matter: bool,
    /// These two are empty unless outcomes are wanted.
    pub status: Range<usize>,
    pub latencies: Range<usize>,
    /// Fields that fill a slot of another name, best first.
    aliases: Vec<(String, Target)>,
    /// The slots that only their aliases fill, such as those that `--field` names.
    mapped: Vec<usize>,
}

/// A slot that a field fills.
#[derive(Clone, Copy)]
pub(super) struct Target {
    pub slot: usize,
    rank: u8,
    take: Take,
}

/// What of a field's value goes in a slot.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Take {
    Whole,
    /// Gateways write `-` or nothing for what a request did not have.
    UnlessAbsent,
    /// In a forwarded-for list only the last address is not the caller's own claim.
    LastAddress,
}

impl Target {
    pub fn outranks(&self, other: &Self) -> bool {
        self.slot == other.slot && self.rank > other.rank
    }
}

pub(super) type Targets = SmallVec<[Target; 2]>;

impl Schema {
    pub fn new(
        Wanted { attributes, costs_matter, outcomes }: Wanted<'_>,
        options: &ReadOptions,
    ) -> Self {
        let mut names = attributes.to_vec();
        let mut add = |given: Option<&String>, usual: &[&str]| {
            let start = names.len();
            match given {
                Some(name) => names.push(name.clone()),
                None => names.extend(usual.iter().map(|&name| name.to_owned())),
            }
            start..names.len()
        };
        let mapped = |name: &str| {
            options.fields.iter().find(|(attribute, _)| attribute == name).map(|(_, field)| field)
        };
        let cost_field = options.cost_field.as_ref().or(mapped("cost"));
        let latency_field = options.latency_field.as_ref().or(mapped("latency"));
        let times = add(options.time_field.as_ref().or(mapped("time")), &TIME_NAMES);
        let date = add(None, &["date"]).start;
        let cost = add(cost_field, &["cost"]).start;
        let (status, latencies) = match outcomes {
            true => (add(None, &["status"]), add(latency_field, &LATENCY_NAMES)),
            false => (0..0, 0..0),
        };
        let cost_is_named = cost_field.is_some();
        let mut schema = Self {
            names,
            attributes: attributes.len(),
            times,
            date,
            cost,
            cost_is_named,
            costs_matter,
            status,
            latencies,
            aliases: Vec::new(),
            mapped: Vec::new(),
        };
        for (attribute, field) in &options.fields {
            if !["time", "cost", "latency"].contains(&attribute.as_str()) {
                schema.add_alias(attribute, field);
            }
        }
        schema.mapped = schema.aliases.iter().map(|(_, target)| target.slot).collect();
        schema
    }

    /// The same slots, which a format's own fields fill too.
    pub fn with_aliases(&self, aliases: &[(&str, &[&str])]) -> Self {
        let mut schema = self.clone();
        for (attribute, fields) in aliases {
            fields.iter().for_each(|field| schema.add_alias(attribute, field));
            // `--field` may call a field by the attribute that it gives.
            for (name, target) in &self.aliases {
                if same_name(name.as_bytes(), attribute.as_bytes()) {
                    let ranked = fields.iter().zip((0..target.rank).rev());
                    let alias =
                        |(&field, rank): (&&str, u8)| (field.into(), Target { rank, ..*target });
                    schema.aliases.extend(ranked.map(alias));
                }
            }
        }
        schema
    }

    /// Leaves these attributes to their aliases, whatever a field of their own name holds.
    pub fn ignoring_own_names(mut self, attributes: &[&str]) -> Self {
        let is_one =
            |name: &str| attributes.iter().any(|it| same_name(it.as_bytes(), name.as_bytes()));
        self.mapped.extend((0..self.attributes).filter(|&slot| is_one(&self.names[slot])));
        self
    }

    pub fn is_usual_latency(&self, slot: usize) -> bool {
        self.latencies.contains(&slot) && LATENCY_NAMES.contains(&self.names[slot].as_str())
    }

    fn add_alias(&mut self, attribute: &str, field: &str) {
        for slot in 0..self.names.len() {
            let fits = match attribute {
                "time" => slot == self.times.start,
                _ => same_name(self.names[slot].as_bytes(), attribute.as_bytes()),
            };
            if fits && !self.mapped.contains(&slot) {
                let better = self.aliases.iter().filter(|(_, target)| target.slot == slot).count();
                let rank = usize::from(RANK_OF_LIKE_NAME - 1).saturating_sub(better) as u8;
                let take = if attribute == "ip" { Take::LastAddress } else { Take::UnlessAbsent };
                self.aliases.push((field.to_owned(), Target { slot, rank, take }));
            }
        }
    }

    /// The slots that a field of this name fills. The time and the cost are not attributes.
    pub fn targets(&self, field: &[u8]) -> Targets {
        let field = field.trim_ascii();
        let aliases = self.aliases.iter().filter(|(name, _)| same_name(name.as_bytes(), field));
        let mut targets: Targets = aliases.map(|&(_, target)| target).collect();
        for (slot, name) in self.names.iter().enumerate() {
            if same_name(name.as_bytes(), field)
                && !self.mapped.contains(&slot)
                && !targets.iter().any(|alias| alias.slot == slot)
            {
                let rank =
                    if name.as_bytes() == field { RANK_OF_OWN_NAME } else { RANK_OF_LIKE_NAME };
                targets.push(Target { slot, rank, take: Take::Whole });
            }
        }
        let is_time = |target: &Target| self.times.contains(&target.slot);
        if targets.iter().any(|target| is_time(target) || target.slot == self.cost) {
            let best_time = targets
                .iter()
                .filter(|target| is_time(target))
                .max_by_key(|target| target.rank)
                .copied();
            targets.retain(|target| target.slot >= self.attributes && !is_time(target));
            targets.extend(best_time);
        }
        targets
    }

    pub fn is_time(&self, field: &[u8]) -> bool {
        self.names[self.times.clone()].iter().any(|name| same_name(name.as_bytes(), field))
    }

    /// Whether a wanted name such as `request.host` lies inside this field.
    pub fn reaches_into(&self, field: &[u8]) -> bool {
        self.names.iter().chain(self.aliases.iter().map(|(name, _)| name)).any(|name| {
            name.match_indices('.').any(|(at, _)| same_name(&name.as_bytes()[..at], field))
        })
    }
}

/// `User ID`, `userId` and `user_id` are one name.
fn same_name(a: &[u8], b: &[u8]) -> bool {
    fn folded(name: &[u8]) -> impl Iterator<Item = u8> {
        name.iter().filter(|byte| !b" \t_-@\"".contains(byte)).map(u8::to_ascii_lowercase)
    }
    folded(a).eq(folded(b))
}

/// The wanted values of one line.
pub(super) struct Row {
    bytes: Vec<u8>,
    spans: Vec<Option<Span>>,
}

#[derive(Clone, Copy)]
struct Span {
    start: u32,
    end: u32,
    rank: u8,
}

impl Row {
    pub fn new(schema: &Schema) -> Self {
        Self { bytes: Vec::new(), spans: vec![None; schema.names.len()] }
    }

    #[inline]
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.spans.fill(None);
    }

    #[inline]
    pub fn set(&mut self, targets: &[Target], value: &[u8]) {
        self.set_with(targets, |bytes| bytes.extend_from_slice(value));
    }

    /// Sets a value in which a web server or the recorder has escaped bytes with backslashes.
    #[inline]
    pub fn set_escaped(&mut self, targets: &[Target], mut value: &[u8]) {
        self.set_with(targets, |bytes| {
            while let Some(at) = memchr::memchr(b'\\', value) {
                let (byte, length) = unescape(&value[at + 1..]).unwrap_or((b'\\', 0));
                bytes.extend_from_slice(&value[..at]);
                bytes.push(byte);
                value = &value[at + 1 + length..];
            }
            bytes.extend_from_slice(value);
        });
    }

    #[inline]
    fn set_with(&mut self, targets: &[Target], write: impl FnOnce(&mut Vec<u8>)) {
        if targets.is_empty() {
            return;
        }
        let start = self.bytes.len();
        write(&mut self.bytes);
        let (written, end) = (&self.bytes[start..], self.bytes.len());
        for &Target { slot, rank, take } in targets {
            let value = match take {
                Take::LastAddress => match memchr::memrchr(b',', written) {
                    Some(at) => written[at + 1..].trim_ascii_start(),
                    None => written,
                },
                _ => written,
            };
            let is_absent = take != Take::Whole && matches!(value, b"" | b"-");
            if !is_absent && self.spans[slot].is_none_or(|span| span.rank <= rank) {
                let start = (end - value.len()) as u32;
                self.spans[slot] = Some(Span { start, end: end as u32, rank });
            }
        }
    }

    #[inline]
    pub fn get(&self, slot: usize) -> Option<&[u8]> {
        self.spans[slot].map(|span| &self.bytes[span.start as usize..span.end as usize])
    }

    /// Those of the slots that have a value.
    #[inline]
    pub fn filled(&self, slots: Range<usize>) -> impl Iterator<Item = (usize, &[u8])> {
        slots.filter_map(|slot| Some((slot, self.get(slot)?)))
    }
}

/// The byte that an escape stands for, and the escape's length without its backslash.
fn unescape(escape: &[u8]) -> Option<(u8, usize)> {
    let hex = |digit: u8| char::from(digit).to_digit(16).map(|value| value as u8);
    Some(match *escape {
        [b'x', high, low, ..] => (hex(high)? << 4 | hex(low)?, 3),
        [byte @ (b'"' | b'\\' | b'\''), ..] => (byte, 1),
        [b'n', ..] => (b'\n', 1),
        [b'r', ..] => (b'\r', 1),
        [b't', ..] => (b'\t', 1),
        _ => return None,
    })
}
