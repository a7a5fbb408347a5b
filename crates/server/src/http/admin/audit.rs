//! The fleet's audit trail.

use serde::Deserialize;
use serde_json::json;

use super::Call;
use crate::response::{Failure, Response, json};

const DEFAULT_LIMIT: usize = 100;

pub(super) fn get(call: &Call<'_>) -> Result<Response, Failure> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Query {
        limit: Option<usize>,
    }
    let limit = call.query::<Query>()?.limit.unwrap_or(DEFAULT_LIMIT);
    Ok(json(&json!({ "entries": call.live().audit(limit) })))
}
