//! The dashboard: static files that read the status and admin APIs.

use http::HeaderValue;
use http::header::{CONTENT_SECURITY_POLICY, REFERRER_POLICY};

use crate::response::{Response, typed};

/// Nothing inline, nothing from another origin, and no framing of the emergency switch.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

const SCRIPT: &str = "text/javascript; charset=utf-8";

macro_rules! asset {
    ($name:literal, $content_type:expr) => {
        (concat!("/assets/", $name), $content_type, include_str!(concat!("assets/", $name)))
    };
}

/// Each file's path, media type and content.
const FILES: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("assets/index.html")),
    asset!("style.css", "text/css; charset=utf-8"),
    asset!("icon.svg", "image/svg+xml"),
    ("/assets/chart.umd.js", SCRIPT, include_str!(concat!(env!("OUT_DIR"), "/chart.umd.js"))),
    asset!("address.js", SCRIPT),
    asset!("alerts.js", SCRIPT),
    asset!("api.js", SCRIPT),
    asset!("attributes.js", SCRIPT),
    asset!("chart.js", SCRIPT),
    asset!("chinese.js", SCRIPT),
    asset!("denials.js", SCRIPT),
    asset!("dialog.js", SCRIPT),
    asset!("dom.js", SCRIPT),
    asset!("draft.js", SCRIPT),
    asset!("editor.js", SCRIPT),
    asset!("emergency.js", SCRIPT),
    asset!("explain.js", SCRIPT),
    asset!("format.js", SCRIPT),
    asset!("health.js", SCRIPT),
    asset!("key.js", SCRIPT),
    asset!("language.js", SCRIPT),
    asset!("main.js", SCRIPT),
    asset!("overview.js", SCRIPT),
    asset!("rule.js", SCRIPT),
    asset!("session.js", SCRIPT),
    asset!("shares.js", SCRIPT),
    asset!("tables.js", SCRIPT),
    asset!("usage.js", SCRIPT),
    asset!("versions.js", SCRIPT),
];

/// The file at `path`, if there is one.
pub(crate) fn asset(path: &str) -> Option<Response> {
    let &(_, content_type, content) = FILES.iter().find(|(served, ..)| *served == path)?;
    let mut response = typed(content_type, content);
    response.headers_mut().insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
    response.headers_mut().insert(REFERRER_POLICY, HeaderValue::from_static("no-referrer"));
    Some(response)
}
