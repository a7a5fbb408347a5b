//! Reading and changing rule sets. `?set=NAME` names the set, which is otherwise the default one.

use http::HeaderValue;
use http::header::{CACHE_CONTROL, ETAG, IF_MATCH};
use serde::Deserialize;
use serde_json::json;
use sluicegate::live::{DEFAULT_SET, RuleSet};

use super::{Call, answer};
use crate::access::Role;
use crate::json::Malformed;
use crate::response::{Failure, Response, json, typed};

/// The query of a path that takes nothing else.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SetQuery {
    set: Option<String>,
}

/// The set, if the caller may change it.
fn owned(call: &Call<'_>, set: Option<&str>) -> Result<RuleSet, Failure> {
    let set = call.live().rule_set(set.unwrap_or(DEFAULT_SET))?;
    call.grant.require_set(set.name())?;
    Ok(set)
}

/// The set, if the caller may read it.
fn readable(call: &Call<'_>, set: Option<&str>) -> Result<RuleSet, Failure> {
    if call.grant.has(Role::Read) {
        Ok(call.live().rule_set(set.unwrap_or(DEFAULT_SET))?)
    } else {
        owned(call, set)
    }
}

pub(super) fn get(call: &Call<'_>) -> Result<Response, Failure> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Query {
        set: Option<String>,
        version: Option<u64>,
    }
    let Query { set, version } = call.query()?;
    let set = readable(call, set.as_deref())?;
    let (version, text) = match version {
        Some(version) => (version, set.text_of(version)?),
        None => set.current(),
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
        set: Option<String>,
        #[serde(default)]
        dry_run: bool,
        /// The version that the text was edited from, for a dry run to merge with later ones.
        base: Option<u64>,
        note: Option<String>,
    }
    let Query { set, dry_run, base, note } = call.query()?;
    let set = owned(call, set.as_deref())?;
    let text = str::from_utf8(call.body).map_err(Malformed::from)?;
    if dry_run {
        return answer(set.preview(text, base));
    } else if base.is_some() {
        return Err(Failure::bad_request("base is for dry_run=true; a push takes If-Match"));
    }
    answer(set.push(text, seen_version(call)?, &call.by(), note.as_deref()))
}

/// The version in `If-Match`.
fn seen_version(call: &Call<'_>) -> Result<Option<u64>, Failure> {
    let version = |tag: &HeaderValue| {
        // A proxy that compresses marks the tag as weak.
        let digits = tag.to_str().map(|tag| tag.trim_start_matches("W/").trim_matches('"'));
        let version = digits.ok().and_then(|digits| digits.parse().ok());
        version.ok_or_else(|| Failure::bad_request("If-Match must be the ETag of GET /v1/rules"))
    };
    call.head.headers.get(IF_MATCH).filter(|tag| *tag != "*").map(version).transpose()
}

pub(super) fn history(call: &Call<'_>) -> Result<Response, Failure> {
    let SetQuery { set } = call.query()?;
    Ok(json(&json!({ "versions": readable(call, set.as_deref())?.history() })))
}

pub(super) fn diff(call: &Call<'_>) -> Result<Response, Failure> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Query {
        set: Option<String>,
        from: u64,
        to: u64,
    }
    let Query { set, from, to } = call.query()?;
    answer(readable(call, set.as_deref())?.diff(from, to).map(|diff| json!({ "diff": diff })))
}

pub(super) fn rollback(call: &Call<'_>) -> Result<Response, Failure> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Rollback {
        to: Option<u64>,
        seen: Option<u64>,
    }
    let (SetQuery { set }, Rollback { to, seen }) = (call.query()?, call.json_beside_query()?);
    answer(owned(call, set.as_deref())?.rollback(to, seen, &call.by()))
}

pub(super) fn undo(call: &Call<'_>) -> Result<Response, Failure> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Query {
        set: Option<String>,
        #[serde(default)]
        dry_run: bool,
    }
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Undo {
        version: u64,
        seen: Option<u64>,
    }
    let (Query { set, dry_run }, Undo { version, seen }) =
        (call.query()?, call.json_beside_query()?);
    let set = owned(call, set.as_deref())?;
    answer(if dry_run { set.preview_undo(version) } else { set.undo(version, seen, &call.by()) })
}

pub(super) fn hand_over(call: &Call<'_>) -> Result<Response, Failure> {
    let SetQuery { set } = call.query()?;
    answer(owned(call, set.as_deref())?.hand_over(&call.by()))
}
