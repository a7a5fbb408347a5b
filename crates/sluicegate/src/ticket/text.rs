//! A ticket as text, format version 2.
//!
//! ```text
//! text = base64url(2, key's name:4, nonce:24, XChaCha20-Poly1305(id, time, parts))
//! ```
//!
//! The sealed part is in postcard's encoding. Version 1 was not sealed, so only a hold that the store
//! still has can vouch for it.

use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use chacha20poly1305::aead::Aead;
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use sluicegate_core::engine::{Engine, Part, Receipt};
use sluicegate_core::{BreakerToken, HoldId, Key, Place, RuleName};

use super::TicketError;
use crate::Timestamp;
use crate::node::{TicketKey, TicketKeys};

const VERSION: u8 = 2;
/// Longer text is no ticket: this holds 48 rules, each with the longest key.
const TEXT_BYTES_MAX: usize = 96 * 1024;

type Body<P> = (HoldId, Timestamp, Vec<P>);

/// A part as version 1 has it.
#[derive(Deserialize)]
struct PartV1<'a> {
    rule: &'a str,
    #[serde(borrow)]
    key: Key<'a>,
    held: Option<Timestamp>,
    on_node: bool,
    degraded: bool,
    /// The time of admission and, in the two low bits, what the breaker said.
    note: Option<u64>,
}

impl<'a> From<PartV1<'a>> for Part<'a> {
    fn from(PartV1 { rule, key, held, on_node, degraded, note }: PartV1<'a>) -> Self {
        let place = match (on_node, degraded) {
            (true, _) => Place::Memory,
            (_, true) => Place::Outage,
            _ => Place::Store,
        };
        let token = note.map(|note| match note & 3 {
            0 => BreakerToken::Refused,
            1 => BreakerToken::Passed,
            _ => BreakerToken::Probe,
        });
        Self { bucket: rule, key, held, place, token, attempt: None }
    }
}

fn name_of(key: &TicketKey) -> [u8; 4] {
    let digest = Sha256::digest(key);
    std::array::from_fn(|at| digest[at])
}

pub(super) fn write(receipt: &Receipt, key: &TicketKey) -> String {
    seal(&body(receipt), key)
}

pub(super) fn body(receipt: &Receipt) -> Vec<u8> {
    let body: Body<_> = (receipt.id, receipt.issued_at, receipt.parts().collect());
    postcard::to_stdvec(&body).expect("a receipt is plain data")
}

pub(super) fn seal(body: &[u8], key: &TicketKey) -> String {
    let nonce = rand::random::<[u8; 24]>();
    let sealed =
        XChaCha20Poly1305::new(key.into()).encrypt(&nonce.into(), body).expect("it is short");
    BASE64_URL_SAFE_NO_PAD.encode([&[VERSION][..], &name_of(key), &nonce, &sealed].concat())
}

/// The receipt in a ticket, and whether the ticket is signed.
pub(super) fn read(
    text: &[u8],
    engine: &Engine,
    keys: &TicketKeys,
) -> Result<(Receipt, bool), TicketError> {
    let bytes = (text.len() <= TEXT_BYTES_MAX).then(|| BASE64_URL_SAFE_NO_PAD.decode(text).ok());
    match bytes.flatten().as_deref() {
        Some([VERSION, rest @ ..]) => {
            let (name, rest) = rest.split_first_chunk().ok_or(TicketError::Malformed)?;
            let (nonce, sealed) = rest.split_first_chunk::<24>().ok_or(TicketError::Malformed)?;
            let key = keys.find(engine.membership(), |key| name_of(key) == *name);
            let plain = key.and_then(|key| {
                XChaCha20Poly1305::new(&key.into()).decrypt(nonce.into(), sealed).ok()
            });
            let plain = plain.ok_or(TicketError::NotOpen)?;
            let (id, issued_at, parts): Body<Part<'_>> =
                postcard::from_bytes(&plain).map_err(|_| TicketError::Malformed)?;
            Ok((engine.receipt(id, issued_at, parts.into_iter()), true))
        }
        Some([1, rest @ ..]) => {
            let (id, issued_at, parts): Body<PartV1<'_>> =
                postcard::from_bytes(rest).map_err(|_| TicketError::Malformed)?;
            // A ticket without a hold of its own had one under this name.
            RuleName::new("sluicegate:ticket");
            Ok((engine.receipt(id, issued_at, parts.into_iter().map(Part::from)), false))
        }
        _ => Err(TicketError::Malformed),
    }
}
