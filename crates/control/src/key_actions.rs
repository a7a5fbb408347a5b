//! What an operator does to keys: look at one, reset it, or give it its own limit.

use std::collections::BTreeSet;

use serde_json::json;
use sluicegate_core::{Fit, Micros, Quota, Timestamp, table};

use crate::control::Reset;
use crate::host::Inspection;
use crate::keys::{KeyRef, KeyState, TemporaryLimit};
use crate::logs::{LimitChange, LimitId};
use crate::node::{Node, each_bucket};
use crate::plane::Plane;
use crate::report::{Change, LiveError};
use crate::settings::DEFAULT_SET;

const TEMPORARY_LIMITS_MAX: usize = 100_000;
/// Far above any way to write a limit.
const LIMIT_BYTES_MAX: usize = 256;

pub(crate) fn inspect(plane: &Plane, key: &KeyRef) -> Result<KeyState, LiveError> {
    let rules = &plane.host.rules();
    let index = key.locate(rules)?;
    let selected = rules.select_rule(index, key.bytes(), plane.host.now());
    let Inspection { quota, verdict, reason, total, degraded } =
        plane.host.inspect(rules, &selected);
    let drawn = quota.limit().map(|limit| limit.saturating_sub(verdict.level.remaining));
    let (id, now) =
        ((key.rule.clone(), rules.key_digest(index, &selected.key)), plane.logs.store.clock.now());
    let look_up = |table: &str| {
        let (by, name) = rules.table_columns(table)?;
        let row = rules.row_digest(table, key.attributes.get(by)?.as_bytes());
        Some((name.to_owned(), rules.show_value(name, &*rules.tables().table(table).get(row)?)))
    };
    Ok(KeyState {
        looked_up: rules.table_names().into_iter().filter_map(look_up).collect(),
        rule: key.rule.clone(),
        key: rules.show_key(index, &selected.key),
        quota: quota.to_string(),
        limit: quota.limit(),
        remaining: (quota != Quota::Unlimited).then_some(verdict.level.remaining),
        used: total.or(drawn),
        set: plane.set_of_rule(&key.rule).unwrap_or_default(),
        reason,
        retry_after_ms: match verdict.fit {
            Fit::After(_) => Some(0),
            Fit::RetryIn(wait) => Some(wait.millis_up()),
            Fit::Blocked => {
                selected.blocked_until.map(|end| end.since(plane.host.now()).millis_up())
            }
            Fit::TooLarge => None,
        },
        reset_ms: verdict.level.reset.millis_up(),
        degraded,
        temporary_until: plane.logs.limits.lock().get(&id, now).map(|limit| limit.until.into()),
    })
}

pub(crate) fn reset(plane: &Plane, key: &KeyRef, by: &str) -> Result<Change, LiveError> {
    let rules = &plane.host.rules();
    let index = key.locate(rules)?;
    let (bytes, mut is_reached) =
        (rules.select_rule(index, key.bytes(), plane.host.now()).key, true);
    each_bucket(rules, index, &bytes, |bucket| is_reached &= plane.host.reset(rules, bucket));
    if !is_reached {
        return Err(LiveError::unreachable());
    }
    let (rule, at) = (key.rule.clone(), plane.logs.store.clock.now());
    let reset = Reset { id: rand::random(), rule, key: rules.key_digest(index, &bytes), at };
    Ok(plane.with_node(|node| {
        let sent = node.announce(reset);
        let mut change =
            plane.conclude(node, DEFAULT_SET, by, "reset", &json!(key.concealed(rules)));
        change
            .warnings
            .extend(sent.err().map(|error| format!("other nodes have not been told: {error}")));
        change
    }))
}

pub(crate) fn set_limits(
    plane: &Plane,
    limits: &[TemporaryLimit],
    by: &str,
) -> Result<Change, LiveError> {
    let too_many = || {
        LiveError::BadRequest(format!(
            "at most {TEMPORARY_LIMITS_MAX} keys have a temporary limit; use a table"
        ))
    };
    if limits.is_empty() {
        return Err(LiveError::BadRequest("give at least one limit".to_owned()));
    } else if limits.len() > TEMPORARY_LIMITS_MAX {
        return Err(too_many());
    }
    plane.with_node(Node::receive);
    let (rules, now) = (&plane.host.rules(), plane.logs.store.clock.now());
    let check = |limit: &TemporaryLimit| {
        let refuse = |cause| LiveError::BadRequest(format!("rule {:?}: {cause}", limit.key.rule));
        let until = Timestamp::from(limit.until);
        if until <= now || until.since(now) > Micros::MAX {
            return Err(refuse(format!("until: {} is not within the next 142 years", limit.until)));
        } else if limit.limit.len() > LIMIT_BYTES_MAX {
            return Err(refuse(format!("a limit is at most {LIMIT_BYTES_MAX} bytes")));
        }
        let parsed =
            table::TemporaryLimit::new(&limit.limit, limit.burst, until).map_err(refuse)?;
        rules.temporary_quota(limit.key.locate(rules)?, &parsed).map_err(refuse)?;
        plane.stored(rules, limit)
    };
    let numbered = |(number, limit)| match check(limit) {
        Err(error) if limits.len() > 1 => {
            Err(LiveError::BadRequest(format!("limit {}: {error}", number + 1)))
        }
        checked => checked,
    };
    let changes =
        limits.iter().enumerate().map(numbered).collect::<Result<Vec<LimitChange>, _>>()?;
    plane.logs.change_limits(|list| {
        let new = changes.iter().map(|(id, _)| id).filter(|id| list.get(id, now).is_none());
        let is_within =
            list.count(now) + new.collect::<BTreeSet<_>>().len() <= TEMPORARY_LIMITS_MAX;
        is_within.then(|| changes.clone()).ok_or_else(too_many)
    })?;
    let first = TemporaryLimit { key: limits[0].key.concealed(rules), ..limits[0].clone() };
    Ok(match limits.len() {
        1 => plane.conclude_logged(by, "set-limit", &json!(first)),
        count => {
            plane.conclude_logged(by, "set-limits", &json!({ "count": count, "first": first }))
        }
    })
}

pub(crate) fn clear_limit(plane: &Plane, key: &KeyRef, by: &str) -> Result<Change, LiveError> {
    plane.with_node(Node::receive);
    let (rules, now) = (&plane.host.rules(), plane.logs.store.clock.now());
    let (index, shown) = (key.locate(rules).map_err(LiveError::from), key.concealed(rules));
    let bucket =
        index.map(|index| (index, rules.select_rule(index, key.bytes(), plane.host.now()).key));
    plane.logs.change_limits(|list| {
        let id = |(index, bytes): &(usize, _)| -> LimitId {
            (key.rule.clone(), rules.key_digest(*index, bytes))
        };
        let by_value = bucket.as_ref().ok().map(id).filter(|id| list.get(id, now).is_some());
        match (by_value.or_else(|| list.find_shown(&shown, now)), &bucket) {
            (Some(id), _) => Ok(vec![(id, None)]),
            (None, Err(error)) => Err(error.clone()),
            (None, Ok((index, bytes))) => Err(LiveError::NotFound(format!(
                "{} has no temporary limit under {:?}",
                rules.show_key(*index, bytes),
                key.rule
            ))),
        }
    })?;
    Ok(plane.conclude_logged(by, "clear-limit", &json!(shown)))
}
