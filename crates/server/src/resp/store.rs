//! The command of nodes that use this server as their store.

use sluicegate::Pending;
use sluicegate::live::required_rights;
use sluicegate_stores::remote::{Permission, Served, serve};

use super::Replies;
use crate::access::{Forbidden, Grant, Role};
use crate::context::Context;

/// `SG.STORE payload`
pub(super) fn execute(context: &Context, grant: &Grant, payload: &[u8], out: &mut Replies) {
    let permission = Permission {
        // The protocol does not say which rule set a bucket or a temporary limit belongs to.
        may_reset: grant.has(Role::Keys) && !grant.is_confined(),
        may_audit: grant.has(Role::Rules) || grant.has(Role::Keys),
        may_swap: &|old, new| may_swap(grant, old, new).map_err(|cause| cause.to_string()),
    };
    match serve(&context.limiter, payload, permission) {
        Ok(Served::Ready(reply)) => out.bulk(&reply),
        Ok(Served::Later(reply)) => out.when(Pending::Later(reply), |reply, out| out.bulk(&reply)),
        Err(cause) => out.error(format_args!("ERR {cause}")),
    }
}

/// Holds a change of the control document to the same roles as the admin API does.
fn may_swap(grant: &Grant, old: &str, new: &str) -> Result<(), Forbidden> {
    // First, so that a token for checks cannot make the server parse large documents.
    grant.require(&[Role::Rules, Role::Keys])?;
    let rights = required_rights(old, new);
    let needed = [
        (rights.admin, Role::Admin),
        (rights.keys, Role::Keys),
        (!rights.sets.is_empty(), Role::Rules),
    ];
    for (_, role) in needed.into_iter().filter(|&(is_needed, _)| is_needed) {
        grant.require(&[role])?;
    }
    rights.sets.iter().try_for_each(|set| grant.require_set(set))
}
