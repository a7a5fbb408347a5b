//! The command of nodes that use this server as their store.

use sluicegate::Pending;
use sluicegate_stores::remote::{Permission, Served, serve};

use super::Replies;
use super::handshake::Client;
use crate::access::Role;
use crate::context::Context;

/// `SG.STORE payload`
pub(super) fn execute(context: &Context, client: &Client, payload: &[u8], out: &mut Replies) {
    let permission = if client.grant.as_ref().is_some_and(|grant| grant.has(Role::Admin)) {
        Permission::CHANGE
    } else {
        Permission::CHARGE
    };
    match serve(&context.limiter, payload, permission) {
        Ok(Served::Ready(reply)) => out.when(Pending::Ready(reply), |reply, out| out.bulk(&reply)),
        Ok(Served::Later(reply)) => out.when(Pending::Later(reply), |reply, out| out.bulk(&reply)),
        Err(cause) => out.error(format_args!("ERR {cause}")),
    }
}
