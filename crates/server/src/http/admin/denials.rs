//! The fleet's denial log.

use serde_json::json;
use sluicegate::denials::Query;

use super::Call;
use crate::response::{Failure, Response, json};

const LIMIT_MAX: usize = 10_000;

/// Any name that is not one of the query's own is an attribute's.
pub(super) fn get(call: &Call<'_>) -> Result<Response, Failure> {
    let mut query = Query::default();
    for (name, value) in call.query::<Vec<(String, String)>>()? {
        query = match &*name {
            "id" => query.id(&value),
            "trace_id" => query.trace_id(&value),
            "rule" => query.rule(&value),
            "limit" => query.limit(limit(&value)?),
            _ => query.attribute(&name, &value),
        };
    }
    let log = call.context.limiter.denials();
    Ok(json(&json!({ "denials": log.search(&query), "unlisted": log.unlisted() })))
}

fn limit(text: &str) -> Result<usize, Failure> {
    let limit = text.parse().ok().filter(|&limit| limit <= LIMIT_MAX);
    limit.ok_or_else(|| {
        Failure::bad_request(format_args!("limit must be a whole number up to {LIMIT_MAX}"))
    })
}
