//! The emergency switch.

use serde::Deserialize;
use serde_json::json;
use sluicegate::Emergency;
use sluicegate::live::Live;

use super::{Call, duration};
use crate::response::{Failure, Response, json};

pub(super) fn get(call: &Call<'_>) -> Result<Response, Failure> {
    Ok(switch(call.live(), &[]))
}

pub(super) fn put(call: &Call<'_>) -> Result<Response, Failure> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Switch {
        mode: Emergency,
        r#for: Option<String>,
    }
    let Switch { mode, r#for } = call.json()?;
    let lasts = r#for.as_deref().map(duration).transpose()?;
    let change = call.live().set_emergency(mode, lasts, &call.by())?;
    Ok(switch(call.live(), &change.warnings))
}

fn switch(live: &Live, warnings: &[String]) -> Response {
    let status = live.status();
    json(
        &json!({ "mode": status.emergency, "until": status.emergency_until, "warnings": warnings }),
    )
}
