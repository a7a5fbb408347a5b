//! The tables from which rules look attributes up.

use serde::Deserialize;
use serde_json::json;
use sluicegate::live::Table;

use super::{Call, NoQuery, answer};
use crate::response::{Failure, Response};

/// The table, if the caller may change every rule set that reads it.
fn owned(call: &Call<'_>) -> Result<Table, Failure> {
    call.query::<NoQuery>()?;
    let name = call.parameter("{name}")?;
    call.live().sets_using_table(&name).iter().try_for_each(|set| call.grant.require_set(set))?;
    Ok(call.live().table(&name)?)
}

pub(super) fn load(call: &Call<'_>) -> Result<Response, Failure> {
    answer(owned(call)?.load(call.body, &call.by()))
}

pub(super) fn get(call: &Call<'_>) -> Result<Response, Failure> {
    let table = call.live().table(&call.parameter("{name}")?)?;
    answer(table.get(&call.parameter("{key}")?).map(|value| json!({ "value": value })))
}

pub(super) fn set(call: &Call<'_>) -> Result<Response, Failure> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Row {
        value: String,
    }
    let (table, Row { value }) = (owned(call)?, call.json()?);
    answer(table.set(&call.parameter("{key}")?, &value, &call.by()))
}

pub(super) fn remove(call: &Call<'_>) -> Result<Response, Failure> {
    answer(owned(call)?.remove(&call.parameter("{key}")?, &call.by()))
}
