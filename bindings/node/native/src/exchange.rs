//! The two buffers through which a check passes. Reading or making JavaScript objects from here
//! would cost several times what the check does. `src/exchange.ts` is the other side.

use foldhash::HashMap;
use napi::bindgen_prelude::Buffer;
use sluicegate_bindings::Decision;

/// The numbers of a decision.
const FIELDS: usize = 10;
const ABSENT: f64 = -1.0;
/// The numbers that follow a decision's: a check's length and cost, and whether it has more to say.
const LENGTH: usize = FIELDS;
const COST: usize = FIELDS + 1;
const HAS_MORE: usize = FIELDS + 2;

/// The texts of a request, each after its length in four bytes.
pub(crate) struct Texts<'a>(&'a [u8]);

impl<'a> Iterator for Texts<'a> {
    type Item = &'a [u8];

    #[inline(always)]
    fn next(&mut self) -> Option<&'a [u8]> {
        let (length, rest) = self.0.split_first_chunk()?;
        let (text, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        self.0 = rest;
        Some(text)
    }
}

impl<'a> Texts<'a> {
    /// Those in the first `length` bytes of a buffer.
    #[inline(always)]
    pub(crate) fn new(buffer: &'a [u8], length: u32) -> Self {
        Self(&buffer[..buffer.len().min(length as usize)])
    }

    /// Takes names and values, up to `count` of each.
    #[inline(always)]
    pub(crate) fn pairs(&mut self, count: usize) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        std::iter::from_fn(|| self.next().zip(self.next())).take(count)
    }
}

/// Where decisions are written, with each rule and reason as a number that JavaScript looks up once.
pub(crate) struct Decisions {
    numbers: Buffer,
    /// Names live for ever, so their place in memory tells them apart.
    indices: HashMap<(usize, usize), u32>,
    pub(crate) names: Vec<&'static str>,
    /// Those of the latest decision.
    pub(crate) would_deny: Vec<&'static str>,
}

impl Decisions {
    pub(crate) fn new(numbers: Buffer) -> Self {
        Self { numbers, indices: HashMap::default(), names: Vec::new(), would_deny: Vec::new() }
    }

    /// The length and the cost of the check in the request's buffer.
    #[inline(always)]
    pub(crate) fn asked(&self) -> (u32, u64) {
        let number = |index: usize| f64::from_ne_bytes(self.numbers.as_chunks().0[index]);
        (number(LENGTH) as u32, number(COST) as u64)
    }

    #[inline(always)]
    pub(crate) fn set_has_more(&mut self, has_more: bool) {
        self.numbers.as_chunks_mut().0[HAS_MORE] = f64::from(has_more).to_ne_bytes();
    }

    #[inline(always)]
    pub(crate) fn write(&mut self, decision: &Decision) {
        let number = |value: Option<u64>| value.map_or(ABSENT, |value| value as f64);
        let fields: [f64; FIELDS] = [
            self.index(decision.reason().map(|reason| reason.as_str())),
            self.index(decision.rule()),
            number(decision.limit()),
            number(decision.remaining()),
            number(decision.retry_after_ms()),
            decision.reset_ms() as f64,
            decision.wait_ms() as f64,
            decision.is_degraded().into(),
            decision.would_deny().len() as f64,
            decision.is_replayed().into(),
        ];
        self.would_deny.clear();
        self.would_deny.extend(decision.would_deny().iter().map(|rule| rule.as_str()));
        for (place, field) in self.numbers.as_chunks_mut().0.iter_mut().zip(fields) {
            *place = field.to_ne_bytes();
        }
    }

    #[inline(always)]
    fn index(&mut self, name: Option<&'static str>) -> f64 {
        let Some(name) = name else { return ABSENT };
        let index = self.indices.entry((name.as_ptr().addr(), name.len())).or_insert_with(|| {
            self.names.push(name);
            self.names.len() as u32 - 1
        });
        f64::from(*index)
    }
}
