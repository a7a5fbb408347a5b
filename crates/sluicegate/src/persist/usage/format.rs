//! The usage file, format version 2.
//!
//! ```text
//! file   = "sluicegate usage" version:u32 frame(secret) frame(record…)…
//! frame  = length:u32 crc32(length, body):u32 body END
//! record = id:u128 packed:u128 [usage [members]]
//! ```
//!
//! Numbers are little-endian. A `packed` that points elsewhere holds the length of what follows it,
//! in postcard's encoding. A later record of a bucket replaces an earlier one. The record whose `id` is
//! all ones holds the time of the save in place of `packed`. Version 1 has neither that nor `members`.
//!
//! A write that was cut short never got as far as its `END`. So a bad frame with no `END` after it is a
//! torn tail, and any other is damage.

use sluicegate_core::algorithm::{Packed, Usage};

use sluicegate_core::memory::{Record, Secret};
use sluicegate_core::{BucketId, Timestamp};

const MAGIC: &[u8; 16] = b"sluicegate usage";
const VERSION: u32 = 2;
const CLOCK_ID: BucketId = BucketId::MAX;
const END: &[u8; 12] = b"\xFFsg-frame\r\n\0";
const HEAD_BYTES: usize = 8;

/// The bytes that an ordinary bucket takes.
pub(super) const RECORD_BYTES: u64 = 32;

fn checksum(length: [u8; 4], body: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&length);
    hasher.update(body);
    hasher.finalize()
}

/// Appends a frame with the body that `write` appends, unless that is empty.
pub(super) fn push_frame(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend([0; HEAD_BYTES]);
    write(out);
    let (head, body) = out[start..].split_at_mut(HEAD_BYTES);
    if body.is_empty() {
        return out.truncate(start);
    }
    let length = u32::try_from(body.len()).expect("one shard is under 4 GiB").to_le_bytes();
    head[..4].copy_from_slice(&length);
    head[4..].copy_from_slice(&checksum(length, body).to_le_bytes());
    out.extend(END);
}

/// The start of a file.
pub(super) fn header(secret: &Secret) -> Vec<u8> {
    let mut out = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
    push_frame(&mut out, |body| body.extend(secret));
    out
}

pub(super) fn push_record(out: &mut Vec<u8>, Record { id, usage, members }: Record<'_>) {
    out.extend(id.to_le_bytes());
    if let Some(packed) = Packed::of(usage).filter(|_| members.is_none()) {
        return out.extend(packed.to_bits().to_le_bytes());
    }
    let mut large = postcard::to_stdvec(usage).expect("usage is plain data");
    if let Some(members) = members {
        large = postcard::to_extend(members, large).expect("members are plain data");
    }
    out.extend(Packed::elsewhere(large.len()).to_bits().to_le_bytes());
    out.extend(large);
}

/// Appends a frame that says when the records around it were saved.
pub(super) fn push_clock(out: &mut Vec<u8>, now: Timestamp) {
    push_frame(out, |body| {
        body.extend([CLOCK_ID, now.0.into()].map(u128::to_le_bytes).as_flattened())
    });
}

/// Splits a sound frame's body from what follows the frame.
fn split_frame(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (&length, rest) = bytes.split_first_chunk()?;
    let (&expected, rest) = rest.split_first_chunk()?;
    let (body, rest) = rest.split_at_checked(u32::from_le_bytes(length) as usize)?;
    (checksum(length, body) == u32::from_le_bytes(expected))
        .then_some((body, rest.strip_prefix(END)?))
}

/// Gives the first record to `visit`, or its time to `saved_at`, and returns what follows it.
fn read_record<'a>(
    bytes: &'a [u8],
    saved_at: &mut Timestamp,
    visit: &mut impl FnMut(Record<'_>),
) -> Option<&'a [u8]> {
    let (&id, rest) = bytes.split_first_chunk()?;
    let (&packed, rest) = rest.split_first_chunk()?;
    let (id, bits) = (BucketId::from_le_bytes(id), u128::from_le_bytes(packed));
    if id == CLOCK_ID {
        *saved_at = Timestamp(bits.try_into().ok()?);
        return Some(rest);
    }
    let packed = Packed::from_bits(bits);
    let (large, rest) = rest.split_at_checked(packed.index().unwrap_or(0))?;
    let (usage, members): (Usage, _) = match packed.index() {
        Some(_) => postcard::take_from_bytes(large).ok()?,
        None => (packed.unpack(), large),
    };
    let members: Option<Vec<u16>> =
        if members.is_empty() { None } else { Some(postcard::from_bytes(members).ok()?) };
    visit(Record { id, usage: &usage.checked()?, members: members.as_deref() });
    Some(rest)
}

/// How a file that has been read ends.
pub(super) struct End {
    /// Its length without its torn tail.
    pub(super) length: usize,
    /// Whether it is of this version.
    pub(super) is_current: bool,
    /// The time of its last save; the epoch if it does not say.
    pub(super) saved_at: Timestamp,
}

/// A file being read. Errors name the cause and the place.
pub(super) struct Reader<'a> {
    file: &'a [u8],
    rest: &'a [u8],
    version: u32,
    pub(super) secret: Secret,
}

impl<'a> Reader<'a> {
    pub(super) fn new(file: &'a [u8]) -> Result<Self, String> {
        let versioned = file.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk);
        let (&version, rest) = versioned.ok_or("it is not a sluicegate usage file")?;
        let version = u32::from_le_bytes(version);
        if !(1..=VERSION).contains(&version) {
            return Err(format!(
                "it has format version {version}, and this sluicegate reads up to version {VERSION}"
            ));
        }
        let opened = split_frame(rest).and_then(|(secret, rest)| {
            Some(Self { file, rest, version, secret: secret.try_into().ok()? })
        });
        opened.ok_or_else(|| "its header is damaged".to_owned())
    }

    /// Visits every record.
    pub(super) fn read(mut self, mut visit: impl FnMut(Record<'_>)) -> Result<End, String> {
        let (mut saved_at, is_current) = (Timestamp::EPOCH, self.version == VERSION);
        loop {
            let offset = self.file.len() - self.rest.len();
            let damage = || format!("it is damaged at byte {offset}");
            let Some((mut body, rest)) = split_frame(self.rest) else {
                let is_torn = memchr::memmem::find(self.rest, END).is_none();
                return if is_torn {
                    Ok(End { length: offset, is_current, saved_at })
                } else {
                    Err(damage())
                };
            };
            while !body.is_empty() {
                body = read_record(body, &mut saved_at, &mut visit).ok_or_else(damage)?;
            }
            self.rest = rest;
        }
    }
}
