//! Real gateways and clients against the `sluicegate` binary, on loopback, with the files that
//! `integrations/` ships. `integrations/setup` installs them.

mod clients;
mod envoy;
mod forward_auth;
mod lua;
mod sentinel;
mod support;
mod webhook;
