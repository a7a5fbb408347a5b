//! Looking at one key, resetting it, and giving it a temporary limit.

use std::collections::BTreeMap;

use serde::Deserialize;
use sluicegate::live::{KeyRef, TemporaryLimit};

use super::{Call, NoQuery, answer, duration};
use crate::json::Malformed;
use crate::response::{Failure, Response};

/// Holds 100,000 temporary limits.
pub(super) const LIMITS_BYTES_MAX: usize = 32 * 1024 * 1024;

fn key(call: &Call<'_>) -> Result<KeyRef, Failure> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Key {
        rule: String,
        #[serde(default)]
        attributes: BTreeMap<String, String>,
    }
    call.json().map(|Key { rule, attributes }| KeyRef { rule, attributes })
}

/// The key, if the caller may change it.
fn owned(call: &Call<'_>, key: KeyRef) -> Result<KeyRef, Failure> {
    if let Some(set) = call.live().set_of_rule(&key.rule) {
        call.grant.require_set(&set)?;
    }
    Ok(key)
}

pub(super) fn inspect(call: &Call<'_>) -> Result<Response, Failure> {
    answer(call.live().inspect(&key(call)?))
}

pub(super) fn reset(call: &Call<'_>) -> Result<Response, Failure> {
    answer(call.live().reset(&owned(call, key(call)?)?, &call.by()))
}

pub(super) fn unlimit(call: &Call<'_>) -> Result<Response, Failure> {
    answer(call.live().clear_limit(&owned(call, key(call)?)?, &call.by()))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Limit {
    rule: String,
    #[serde(default)]
    attributes: BTreeMap<String, String>,
    limit: String,
    burst: Option<u64>,
    r#for: Option<String>,
    until: Option<String>,
}

impl Limit {
    fn validate(self, call: &Call<'_>) -> Result<TemporaryLimit, Failure> {
        let Self { rule, attributes, limit, burst, r#for, until } = self;
        let until = match (r#for, until) {
            (Some(lasts), None) => call.live().end_of(duration(&lasts)?)?,
            (None, Some(until)) => until.parse().map_err(|_| {
                Failure::bad_request(
                    "until: expected a time with its offset, such as 2030-11-11T02:00:00+08:00",
                )
            })?,
            _ => return Err(Failure::bad_request("a limit needs either `for` or `until`")),
        };
        Ok(TemporaryLimit::new(owned(call, KeyRef { rule, attributes })?, &limit, burst, until))
    }
}

/// Sets one temporary limit, or a list of them, all or none.
pub(super) fn limit(call: &Call<'_>) -> Result<Response, Failure> {
    let text = call.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(call.body);
    let limits: Vec<Limit> = if text.trim_ascii_start().starts_with(b"[") {
        call.query::<NoQuery>()?;
        serde_json::from_slice(text).map_err(Malformed::from)?
    } else {
        vec![call.json()?]
    };
    let limits: Result<Vec<_>, _> = limits.into_iter().map(|limit| limit.validate(call)).collect();
    answer(call.live().set_limits(&limits?, &call.by()))
}
