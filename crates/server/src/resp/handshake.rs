//! The commands that stock Redis clients send before they get to work.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use super::Encoder;
use super::command::is;
use super::parse::integer;
use super::reply::echo;
use crate::access::{Grant, Role, Tokens};
use crate::context::Context;
use crate::net::Peer;

/// The Redis whose protocol is spoken. Clients choose their features by it.
const REDIS_VERSION: &str = "7.0.15";
const NAME_BYTES_MAX: usize = 1024;
pub(super) const NO_AUTH: &str = "NOAUTH Authentication required.";

static NEXT_ID: AtomicI64 = AtomicI64::new(1);

/// Who is on a connection.
pub(super) struct Client {
    /// `None` until the client has shown the token that it needs.
    pub(super) grant: Option<Grant>,
    /// Whether `grant` has the role `check`.
    pub(super) may_check: bool,
    /// The token that the client has shown.
    token: Option<Box<[u8]>>,
    /// The tokens that `grant` was found among.
    tokens: Arc<Tokens>,
    peer: Peer,
    id: i64,
    name: Option<String>,
}

impl Client {
    pub(super) fn new(context: &Context, peer: Peer) -> Self {
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let tokens = Arc::clone(&context.access.tokens());
        let mut client =
            Self { grant: None, may_check: false, token: None, tokens, peer, id, name: None };
        client.find_grant(context);
        client
    }

    /// Applies a change of the token files, so that a revoked token stops working on open connections.
    #[inline]
    pub(super) fn follow_tokens(&mut self, context: &Context) {
        if self.token.is_some() && !Arc::ptr_eq(&self.tokens, &context.access.tokens()) {
            self.find_grant(context);
        }
    }

    fn find_grant(&mut self, context: &Context) {
        self.tokens = Arc::clone(&context.access.tokens());
        self.grant = context.access.grant(&self.tokens, self.peer, self.token.as_deref()).cloned();
        self.may_check = self.grant.as_ref().is_some_and(|grant| grant.has(Role::Check));
    }

    /// Says why the client may make no checks.
    #[cold]
    pub(super) fn refuse_checks(&self, out: &mut Encoder) {
        match self.grant.as_ref().and_then(|grant| grant.require(&[Role::Check]).err()) {
            Some(cause) => out.error(format_args!("NOPERM {cause}")),
            None => out.error(NO_AUTH),
        }
    }

    /// `RESET`
    pub(super) fn reset(&mut self, context: &Context, out: &mut Encoder) {
        (self.token, self.name, out.is_resp3) = (None, None, false);
        self.find_grant(context);
        out.simple("RESET");
    }

    /// `AUTH [user] token`; any user will do.
    pub(super) fn auth(&mut self, context: &Context, token: &[u8], out: &mut Encoder) {
        match self.sign_in(context, token) {
            Ok(()) => out.ok(),
            Err(cause) => out.error(cause),
        }
    }

    /// Where checks need no token a wrong one counts as none, so that clients can be given theirs
    /// before the server is.
    fn sign_in(&mut self, context: &Context, token: &[u8]) -> Result<(), &'static str> {
        if context.access.grant(&context.access.tokens(), self.peer, Some(token)).is_none() {
            return Err("WRONGPASS invalid username-password pair or user is disabled.");
        }
        self.token = Some(token.into());
        self.find_grant(context);
        Ok(())
    }

    /// `HELLO [2|3 [AUTH user token] [SETNAME name]]`
    pub(super) fn hello(&mut self, context: &Context, arguments: &[&[u8]], out: &mut Encoder) {
        match self.negotiate(context, arguments) {
            Ok(is_resp3) => out.is_resp3 = is_resp3.unwrap_or(out.is_resp3),
            Err(cause) => return out.error(cause),
        }
        let protocol = if out.is_resp3 { 3 } else { 2 };
        let texts = |out: &mut Encoder, texts: &[&str]| {
            texts.iter().for_each(|text| out.bulk(text.as_bytes()))
        };
        out.map(7);
        texts(out, &["server", "redis", "version", REDIS_VERSION, "proto"]);
        out.integer(protocol);
        texts(out, &["id"]);
        out.integer(self.id);
        texts(out, &["mode", "standalone", "role", "master", "modules"]);
        out.array(0);
    }

    /// Applies `HELLO`'s options, and says whether it asks for RESP3.
    fn negotiate(
        &mut self,
        context: &Context,
        arguments: &[&[u8]],
    ) -> Result<Option<bool>, &'static str> {
        let (is_resp3, mut options) = match arguments {
            [] => (None, arguments),
            [b"2", options @ ..] => (Some(false), options),
            [b"3", options @ ..] => (Some(true), options),
            _ => return Err("NOPROTO unsupported protocol version"),
        };
        loop {
            options = match options {
                [] if self.grant.is_none() => return Err(NO_AUTH),
                [] => return Ok(is_resp3),
                [option, _, token, rest @ ..] if is(option, "auth") => {
                    self.sign_in(context, token).and(Ok(rest))?
                }
                [option, name, rest @ ..] if is(option, "setname") => {
                    self.set_name(name).and(Ok(rest))?
                }
                _ => return Err("ERR Syntax error in HELLO option"),
            };
        }
    }

    fn set_name(&mut self, name: &[u8]) -> Result<(), &'static str> {
        if name.len() > NAME_BYTES_MAX {
            return Err("ERR client name is too long");
        }
        self.name = (!name.is_empty()).then(|| String::from_utf8_lossy(name).into_owned());
        Ok(())
    }

    /// `CLIENT subcommand …`
    pub(super) fn client(&mut self, subcommand: &[u8], rest: &[&[u8]], out: &mut Encoder) {
        match (&*subcommand.to_ascii_lowercase(), rest) {
            (b"setinfo", [_, _]) => out.ok(),
            (b"setname", [name]) => match self.set_name(name) {
                Ok(()) => out.ok(),
                Err(cause) => out.error(cause),
            },
            (b"getname", []) => out.bulk_or_null(self.name.as_deref()),
            (b"id", []) => out.integer(self.id),
            _ => unknown_subcommand(subcommand, out),
        }
    }
}

/// `SELECT index`; all databases are the same one.
pub(super) fn select(index: &[u8], out: &mut Encoder) {
    match integer(index) {
        Some(0..) => out.ok(),
        Some(_) => out.error("ERR DB index is out of range"),
        None => out.error("ERR value is not an integer or out of range"),
    }
}

/// `INFO`
pub(super) fn info(out: &mut Encoder) {
    let version = env!("CARGO_PKG_VERSION");
    out.verbatim(&format!(
        "# Server\r\nredis_version:{REDIS_VERSION}\r\nsluicegate_version:{version}\r\nredis_mode:standalone\r\n\r\n\
         # Persistence\r\nloading:0\r\n\r\n# Replication\r\nrole:master\r\n\r\n# Cluster\r\ncluster_enabled:0\r\n"
    ));
}

/// `CONFIG GET name…`, for the two settings that redis-benchmark asks about.
pub(super) fn config(subcommand: &[u8], names: &[&[u8]], out: &mut Encoder) {
    if !is(subcommand, "get") {
        return unknown_subcommand(subcommand, out);
    }
    let mut settings = vec![("save", ""), ("appendonly", "no")];
    settings.retain(|(setting, _)| names.iter().any(|name| is(name, setting)));
    out.map(settings.len());
    for (setting, value) in settings {
        out.bulk(setting.as_bytes());
        out.bulk(value.as_bytes());
    }
}

/// `COMMAND …` describes nothing, which clients take to mean that any command may be sent.
pub(super) fn list(arguments: &[&[u8]], out: &mut Encoder) {
    match arguments {
        [subcommand] if is(subcommand, "count") => out.integer(0),
        [subcommand, ..] if is(subcommand, "docs") => out.map(0),
        _ => out.array(0),
    }
}

fn unknown_subcommand(name: &[u8], out: &mut Encoder) {
    out.error(format_args!("ERR unknown subcommand '{}'", echo(name)));
}
