//! The JSON of checks and decisions, which HTTP and RESP share.

mod check;

use serde::{Deserialize, Serialize};
use sluicegate::Decision;

pub(crate) use self::check::{CheckBody, SettleBody};

/// Why a body cannot be read.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Malformed {
    #[error("the body is not UTF-8: {0}")]
    Encoding(#[from] std::str::Utf8Error),
    #[error("the body must be a JSON object")]
    NotObject,
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

/// Reads a JSON object.
#[inline]
pub(crate) fn parse<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, Malformed> {
    let text = str::from_utf8(body)?.trim_start_matches('\u{feff}');
    // serde would also fill a struct from an array.
    if !text.trim_ascii_start().starts_with('{') {
        return Err(Malformed::NotObject);
    }
    Ok(serde_json::from_str(text)?)
}

/// A decision with its ticket.
#[derive(Serialize)]
pub(crate) struct DecisionBody<'a> {
    #[serde(flatten)]
    pub(crate) decision: &'a Decision,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) ticket: Option<&'a str>,
}
