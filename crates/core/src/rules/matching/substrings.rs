//! Finds which of many texts a value starts with, ends with or holds.
//!
//! Values are short and most hold none of the texts, so a cheap filter rules out nearly every place.
//! An automaton would wait on a load from memory for each byte.

use foldhash::HashMap;

use super::literal::Literals;

/// Texts at a value's start, or at its end.
#[derive(Clone, Debug, Default)]
pub(super) struct Affixes<const AT_START: bool> {
    /// Each length in use, in order, with the bytes at which texts of that length meet the wildcard.
    /// That is usually a slash or a dot, so few lengths are looked up for one value.
    lengths: Vec<(usize, [u64; 4])>,
    texts: Literals,
}

impl<const AT_START: bool> Affixes<AT_START> {
    pub fn add(&mut self, text: &[u8], id: u32) {
        let at = self.lengths.partition_point(|&(length, _)| length < text.len());
        if self.lengths.get(at).is_none_or(|&(length, _)| length != text.len()) {
            self.lengths.insert(at, (text.len(), [0; 4]));
        }
        set_bit(&mut self.lengths[at].1, Self::inner_byte(text));
        self.texts.insert(text, id);
    }

    #[inline(always)]
    pub fn find(&self, value: &[u8], visit: &mut dyn FnMut(u32)) {
        for (length, inner_bytes) in &self.lengths {
            let Some(rest) = value.len().checked_sub(*length) else { break };
            let text = if AT_START { &value[..*length] } else { &value[rest..] };
            if has_bit(inner_bytes, Self::inner_byte(text))
                && let Some(id) = self.texts.get_apart(text)
            {
                visit(id);
            }
        }
    }

    #[inline(always)]
    fn inner_byte(text: &[u8]) -> usize {
        text[if AT_START { text.len() - 1 } else { 0 }].into()
    }
}

/// Texts anywhere in a value, by the widest sample that each can give.
#[derive(Clone, Debug, Default)]
pub(super) struct Infixes(Sampled<4>, Sampled<2>, Sampled<1>);

impl Infixes {
    pub fn new(texts: &[(&[u8], u32)]) -> Self {
        let of_length = |lengths: std::ops::Range<usize>| {
            texts.iter().copied().filter(move |(text, _)| lengths.contains(&text.len()))
        };
        Self(
            Sampled::new(of_length(4..usize::MAX)),
            Sampled::new(of_length(2..4)),
            Sampled::new(of_length(1..2)),
        )
    }

    #[inline(always)]
    pub fn find(&self, value: &[u8], visit: &mut dyn FnMut(u32)) {
        self.0.find(value, visit);
        self.1.find(value, visit);
        self.2.find(value, visit);
    }
}

/// Each text is filed under the `WIDTH` bytes of it that the fewest others hold.
#[derive(Clone, Debug, Default)]
struct Sampled<const WIDTH: usize> {
    /// A bit for each hash of a sample; none if there are no texts.
    filter: Box<[u64]>,
    texts: HashMap<u32, Vec<Infix>>,
}

#[derive(Clone, Debug)]
struct Infix {
    text: Box<[u8]>,
    /// Where its sample starts.
    offset: usize,
    id: u32,
}

impl<const WIDTH: usize> Sampled<WIDTH> {
    fn new<'t>(texts: impl Iterator<Item = (&'t [u8], u32)> + Clone) -> Self {
        let mut holders = HashMap::<u32, usize>::default();
        for sample in texts.clone().flat_map(|(text, _)| Self::samples(text)) {
            *holders.entry(sample).or_default() += 1;
        }
        let mut filed = HashMap::<u32, Vec<Infix>>::default();
        for (text, id) in texts {
            let rarest = Self::samples(text).enumerate().min_by_key(|(_, sample)| holders[sample]);
            let (offset, sample) = rarest.expect("no text is shorter than its sample");
            filed.entry(sample).or_default().push(Infix { text: text.into(), offset, id });
        }
        // With a word for each sample, at most one place in 64 passes the filter by chance.
        let words = if filed.is_empty() { 0 } else { filed.len().next_power_of_two() };
        let mut sampled = Self { filter: vec![0; words].into(), texts: filed };
        for &sample in sampled.texts.keys() {
            let (word, bit) = sampled.place_of(sample);
            sampled.filter[word] |= bit;
        }
        sampled
    }

    #[inline(always)]
    fn samples(text: &[u8]) -> impl Iterator<Item = u32> {
        text.array_windows::<WIDTH>().map(|window| {
            let mut bytes = [0; 4];
            bytes[..WIDTH].copy_from_slice(window);
            u32::from_le_bytes(bytes)
        })
    }

    /// A sample's word in the filter and its bit there, by Fibonacci hashing.
    #[inline(always)]
    fn place_of(&self, sample: u32) -> (usize, u64) {
        let hash = u64::from(sample).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        ((hash >> 32) as usize & (self.filter.len() - 1), 1 << (hash >> 58))
    }

    #[inline(always)]
    fn find(&self, value: &[u8], visit: &mut dyn FnMut(u32)) {
        if self.filter.is_empty() {
            return;
        }
        for (at, sample) in Self::samples(value).enumerate() {
            let (word, bit) = self.place_of(sample);
            if self.filter[word] & bit != 0 {
                self.find_at(value, at, sample, visit);
            }
        }
    }

    #[inline(never)]
    fn find_at(&self, value: &[u8], at: usize, sample: u32, visit: &mut dyn FnMut(u32)) {
        for Infix { text, offset, id } in self.texts.get(&sample).into_iter().flatten() {
            let rest = at.checked_sub(*offset).map_or(&[][..], |start| &value[start..]);
            if rest.first() == text.first() && rest.starts_with(text) {
                visit(*id);
            }
        }
    }
}

fn set_bit(words: &mut [u64; 4], bit: usize) {
    words[bit / 64] |= 1 << (bit % 64);
}

#[inline(always)]
fn has_bit(words: &[u64; 4], bit: usize) -> bool {
    words[bit / 64] >> (bit % 64) & 1 != 0
}
