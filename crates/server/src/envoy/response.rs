//! A report as Envoy's response.

use bytes::Bytes;
use sluicegate::{Decision, Micros, Report};
use sluicegate_core::Quota;

use super::messages::{
    Code, Descriptor, DescriptorStatus, HeaderValue, RateLimit, RateLimitResponse, Seconds, Unit,
};

pub(super) fn reporting(report: &Report, descriptors: &[Descriptor]) -> RateLimitResponse {
    // Envoy sends none of its own.
    let retry_after = retry_seconds(&report.decision)
        .map(|seconds| HeaderValue { key: "retry-after".into(), value: seconds.to_string() });
    RateLimitResponse {
        overall_code: code(&report.decision).into(),
        statuses: descriptors
            .iter()
            .enumerate()
            .map(|(item, it)| status(&report.item(item), it))
            .collect(),
        response_headers_to_add: retry_after.into_iter().collect(),
    }
}

/// The denial of a request that no limit could be applied to.
pub(super) fn too_large(descriptors: usize) -> RateLimitResponse {
    let code = Code::OverLimit.into();
    let statuses = vec![DescriptorStatus { code, ..Default::default() }; descriptors];
    RateLimitResponse { overall_code: code, statuses, ..Default::default() }
}

fn code(decision: &Decision) -> Code {
    if decision.is_allowed() { Code::Ok } else { Code::OverLimit }
}

fn retry_seconds(decision: &Decision) -> Option<u64> {
    decision.retry_after_ms().filter(|_| !decision.is_allowed()).map(|ms| ms.div_ceil(1000))
}

/// As envoyproxy/ratelimit has it, what remains is 0 without a rule and over the limit, and the
/// largest number under an unlimited rule.
fn status(decision: &Decision, descriptor: &Descriptor) -> DescriptorStatus {
    let mut status = DescriptorStatus { code: code(decision).into(), ..Default::default() };
    let Some(rule) = decision.rule() else { return status };
    if decision.is_allowed() {
        status.limit_remaining = decision.remaining().map_or(u32::MAX, clamp);
    }
    if let Some((requests, unit)) = per_unit(decision.quota()) {
        // Only a caller that sends a multiplier is known to read one; another would take 30 s for 1 s.
        let own = descriptor.limit.as_ref().filter(|limit| limit.multiplier().is_some());
        status.current_limit = Some(RateLimit {
            requests_per_unit: clamp(requests),
            unit: own.map_or(unit.into(), |limit| limit.unit),
            unit_multiplier: own.and_then(|limit| limit.unit_multiplier),
            name: Bytes::from_static(rule.as_bytes()),
        });
        let seconds = retry_seconds(decision).unwrap_or(decision.reset_ms().div_ceil(1000));
        status.duration_until_reset = Some(Seconds { seconds });
    }
    status
}

/// The quota in Envoy's terms: what it holds if it recovers in exactly one unit, or else a bucket's
/// rate in the first unit that makes it whole. A window of any other length has no unit.
fn per_unit(quota: &Quota) -> Option<(u64, Unit)> {
    let (limit, period) = (quota.limit()?, quota.period());
    let units = || Unit::ALL.into_iter().filter_map(|unit| Some((unit, unit.length()?)));
    let held = units().find(|&(_, length)| Some(length) == period).map(|(unit, _)| (limit, unit));
    let rate = quota.rate();
    let whole = |(unit, length): (Unit, Micros)| {
        let tokens = rate?.tokens_in(length);
        (rate?.time_for(tokens) == length).then_some((tokens, unit))
    };
    let found = match quota {
        Quota::TokenBucket(_) => held.or_else(|| units().find_map(whole)),
        Quota::LeakyBucket(_) => units().find_map(whole),
        _ => held,
    };
    Some(found.unwrap_or((limit, Unit::Unknown)))
}

fn clamp(number: u64) -> u32 {
    number.try_into().unwrap_or(u32::MAX)
}
