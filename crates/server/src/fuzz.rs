//! Entry points for fuzzers.

use serde_json::Value;
use sluicegate::{Limiter, Request};

pub use crate::access::fuzz_tokens_file as tokens_file;
use crate::context::Context;
use crate::json::{self, CheckBody, SettleBody};
pub use crate::resp::parse_commands as resp_commands;
pub use crate::sentinel::parse_frames as sentinel_frames;

/// Reads any bytes as the body of a check and of a settlement, and carries them out. What is accepted
/// must be what a plain JSON parser finds there.
pub fn json_body(body: &[u8], limiter: &Limiter) {
    let plain = || json::parse::<Value>(body).expect("an accepted body is JSON");
    if let Ok(check) = json::parse::<CheckBody<'_>>(body) {
        let (plain, attributes) = (plain(), check.attributes());
        assert_eq!(plain["cost"].as_f64().unwrap_or(1.0), check.cost as f64);
        for (name, value) in plain["attributes"].as_object().into_iter().flatten() {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            assert!(value.is_null() || attributes.contains(&(name.as_bytes(), text.as_bytes())));
        }
        let request = Request::new(&attributes).cost(check.cost).id(check.id());
        let decision = limiter.ask(request.trace_id(check.trace_id().unwrap_or_default())).wait();
        serde_json::to_vec(&decision).expect("a decision can be sent");
    }
    if let Ok(settle) = json::parse::<SettleBody<'_>>(body) {
        assert_eq!(plain()["cost"].as_f64(), Some(settle.cost as f64));
        _ = limiter.settle(settle.id(), settle.cost).wait();
    }
}

/// A server's front ends, with no listener.
pub struct FrontEnds(Context);

impl FrontEnds {
    /// Those of this limiter, with the default settings.
    pub fn new(limiter: Limiter) -> Self {
        Self(Context::new(limiter, crate::Config::default()).expect("the defaults are sound"))
    }

    /// Reads any bytes as a call from Envoy, and answers it.
    pub fn envoy_call(&self, message: &[u8]) {
        crate::envoy::fuzz_call(message, &self.0);
    }

    /// Reads any bytes as calls of the admin API, and carries them out.
    pub fn admin_calls(&self, calls: &[u8]) {
        crate::http::fuzz_admin_calls(calls, &self.0);
    }
}
