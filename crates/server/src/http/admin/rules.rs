//! Reading and changing rules.

use http::HeaderValue;
use http::header::{CACHE_CONTROL, ETAG, IF_MATCH};
use serde::Deserialize;
use serde_json::json;

use super::{Call, answer};
use crate::json::Malformed;
use crate::response::{Failure, Response, json, typed};

pub(super) fn get(call: &Call<'_>) -> Result<Response, Failure> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Query {
        version: Option<u64>,
    }
    let (version, text) = match call.query::<Query>()?.version {
        Some(version) => (version, call.live().rules_text(version)?),
        // The version first: if a push comes between the two, the caller's own is refused.
        None => (call.live().status().version, call.context.limiter.rules().text().to_owned()),
    };
    let text = if text.is_empty() { "rules: []\n".to_owned() } else { text };
    let mut response = typed("application/yaml", text);
    let tag = HeaderValue::try_from(format!("\"{version}\"")).expect("digits in quotes");
    response
        .headers_mut()
        .extend([(ETAG, tag), (CACHE_CONTROL, HeaderValue::from_static("no-store"))]);
    Ok(response)
}

pub(super) fn put(call: &Call<'_>) -> Result<Response, Failure> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Query {
        #[serde(default)]
        dry_run: bool,
    }
    call.grant.require_set("default")?;
    let text = str::from_utf8(call.body).map_err(Malformed::from)?;
    if call.query::<Query>()?.dry_run {
        return answer(call.live().preview(text));
    }
    let version = |tag: &HeaderValue| {
        // A proxy that compresses marks the tag as weak.
        let version = tag
            .to_str()
            .ok()
            .and_then(|tag| tag.trim_start_matches("W/").trim_matches('"').parse().ok());
        version.ok_or_else(|| Failure::bad_request("If-Match must be the ETag of GET /v1/rules"))
    };
    let seen =
        call.head.headers.get(IF_MATCH).filter(|tag| *tag != "*").map(version).transpose()?;
    answer(call.live().push(text, seen, &call.by()))
}

pub(super) fn history(call: &Call<'_>) -> Result<Response, Failure> {
    Ok(json(&json!({ "versions": call.live().history() })))
}

pub(super) fn rollback(call: &Call<'_>) -> Result<Response, Failure> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Rollback {
        to: Option<u64>,
        seen: Option<u64>,
    }
    call.grant.require_set("default")?;
    let Rollback { to, seen } = call.json()?;
    answer(call.live().rollback(to, seen, &call.by()))
}
