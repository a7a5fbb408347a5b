//! The command of nodes that use this server as their store.

use sluicegate::store::Permission;

use super::Replies;
use super::handshake::Client;
use crate::access::Role;
use crate::context::Context;

/// `SG.STORE payload`
pub(super) fn execute(context: &Context, client: &Client, payload: &[u8], out: &mut Replies) {
    let permission = if client.grant.as_ref().is_some_and(|grant| grant.has(Role::Admin)) {
        Permission::Change
    } else {
        Permission::Charge
    };
    match context.limiter.serve_store(payload, permission) {
        Ok(reply) => out.when(reply, |reply, out| out.bulk(&reply)),
        Err(cause) => out.error(format_args!("ERR {cause}")),
    }
}
