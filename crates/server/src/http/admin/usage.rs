//! Each key's usage in one period, for billing.

use http::StatusCode;
use serde::Deserialize;
use sluicegate::UsageError;

use super::Call;
use crate::response::{Failure, Response, json};

pub(super) fn get(call: &Call<'_>) -> Result<Response, Failure> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Query {
        rule: String,
        period: Option<String>,
        cursor: Option<String>,
    }
    let Query { rule, period, cursor } = call.query()?;
    let page = call.context.limiter.usage(&rule, period.as_deref(), cursor.as_deref()).wait();
    page.map(|page| json(&page)).map_err(|cause| {
        let status = match cause {
            UsageError::UnknownRule => StatusCode::NOT_FOUND,
            UsageError::Invalid(_) => StatusCode::BAD_REQUEST,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Failure::new(status, cause)
    })
}
