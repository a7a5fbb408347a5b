//! Compares the short texts of rules without a call to `memcmp`, which costs more than they do.

use foldhash::HashMap;

/// A text's first and last bytes. With its length they are the whole of a short text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Ends(u64, u64);

impl Ends {
    const WHOLE_BYTES_MAX: usize = 16;

    #[inline(always)]
    pub fn of(text: &[u8]) -> Self {
        if let (Some(first), Some(last)) = (text.first_chunk(), text.last_chunk()) {
            Self(u64::from_le_bytes(*first), u64::from_le_bytes(*last))
        } else if let (Some(first), Some(last)) = (text.first_chunk(), text.last_chunk()) {
            Self(u32::from_le_bytes(*first).into(), u32::from_le_bytes(*last).into())
        } else if let (Some(first), Some(&last)) = (text.first_chunk(), text.last()) {
            Self(u16::from_le_bytes(*first).into(), last.into())
        } else {
            Self(text.first().copied().unwrap_or(0).into(), 0)
        }
    }
}

/// Numbers under texts.
#[derive(Clone, Debug, Default)]
pub(super) struct Literals {
    /// A short text is its length and its ends, so finding it follows no pointer.
    short: HashMap<(u8, Ends), u32>,
    long: HashMap<Box<[u8]>, u32>,
}

impl Literals {
    /// As [`get`](Self::get), for a loop that seldom gets this far.
    #[inline(never)]
    pub fn get_apart(&self, text: &[u8]) -> Option<u32> {
        self.get(text)
    }

    pub fn insert(&mut self, text: &[u8], id: u32) {
        if text.len() <= Ends::WHOLE_BYTES_MAX {
            self.short.insert((text.len() as u8, Ends::of(text)), id);
        } else {
            self.long.insert(text.into(), id);
        }
    }

    #[inline(always)]
    pub fn get(&self, text: &[u8]) -> Option<u32> {
        if text.len() <= Ends::WHOLE_BYTES_MAX {
            self.short.get(&(text.len() as u8, Ends::of(text))).copied()
        } else if self.long.is_empty() {
            None
        } else {
            self.long.get(text).copied()
        }
    }
}

/// A text that many others are compared with.
#[derive(Clone, Debug)]
pub(super) struct Literal {
    ends: Ends,
    bytes: Box<[u8]>,
}

impl Literal {
    pub fn new(bytes: &[u8]) -> Self {
        Self { ends: Ends::of(bytes), bytes: bytes.into() }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Whether this is `text`, whose ends are `ends`.
    #[inline(always)]
    pub fn is(&self, text: &[u8], ends: Ends) -> bool {
        self.bytes.len() == text.len()
            && self.ends == ends
            && (text.len() <= Ends::WHOLE_BYTES_MAX || *self.bytes == *text)
    }
}
