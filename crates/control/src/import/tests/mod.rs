mod envoy;
mod sentinel;

use sluicegate_core::rules::Rules;

/// Each bucket that a request of the form `name=value name=value` is charged to, as `rule [key] quota`.
fn buckets(rules: &Rules, request: &str) -> Vec<String> {
    let pairs = request.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    let attributes = pairs.map(|(name, value)| (name.as_bytes(), value.as_bytes()));
    let mut buckets = Vec::new();
    rules.select(attributes, sluicegate_core::Timestamp::EPOCH, |bucket| {
        buckets.push(format!(
            "{} [{}] {}",
            rules.list()[bucket.index].name,
            rules.show_key(bucket.index, &bucket.key),
            bucket.quota
        ));
    });
    buckets
}
