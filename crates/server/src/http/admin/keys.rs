//! Looking at one key, resetting it, and giving it a temporary limit.

use std::collections::BTreeMap;

use serde::Deserialize;
use sluicegate::live::KeyRef;

use super::{Call, answer, duration};
use crate::response::{Failure, Response};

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
    call.grant.require_set("default")?;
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

pub(super) fn limit(call: &Call<'_>) -> Result<Response, Failure> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Limit {
        rule: String,
        #[serde(default)]
        attributes: BTreeMap<String, String>,
        limit: String,
        burst: Option<u64>,
        r#for: String,
    }
    let Limit { rule, attributes, limit, burst, r#for } = call.json()?;
    answer(call.live().set_limit(
        &owned(call, KeyRef { rule, attributes })?,
        &limit,
        burst,
        duration(&r#for)?,
        &call.by(),
    ))
}
