//! Runs a script on a slot's primary. A call is sent again only after an answer that proves it did not
//! run, which is why the `redis` crate's cluster client is not used: that resends after a lost reply.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use redis::{Cmd, FromRedisValue, ServerError, Value, cmd, pipe};
use sluicegate_core::store::{Failure, FailureKind, Shard};
use sluicegate_core::{Error, Timestamp};
use tokio::task::JoinSet;

use super::NOT_UNDERSTOOD;
use super::address::{Address, Form};
use super::keys::Keys;
use super::link::{Access, IDLE_TIMEOUT, Link, Script, Session};
use super::proxy::ProxyDetector;
use super::topology::Topology;
use crate::dial::Dialer;
use crate::{CALL_TIMEOUT, StoreOptions};

/// A slot that moves while a call follows it takes a MOVED and an ASK, each with a NOSCRIPT.
const SENDS_MAX: usize = 6;
/// Errors that Redis gives before a script's first write.
const REFUSALS: [&str; 10] = [
    "BUSY",
    "CLUSTERDOWN",
    "LOADING",
    "MASTERDOWN",
    "MISCONF",
    "NOAUTH",
    "NOPERM",
    "NOREPLICAS",
    "READONLY",
    "TRYAGAIN",
];

pub(super) struct Refusal {
    pub(super) failure: Failure,
    /// The slot is being moved, and until it has been a call may name only one key.
    pub(super) is_migrating: bool,
    /// The call named keys in several slots, and the server has turned out to be sharded.
    pub(super) is_cross_slot: bool,
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Self { failure, is_migrating: false, is_cross_slot: false }
    }
}

pub(super) struct Client {
    pub(super) address: Address,
    /// Redis is to do nothing for a call that reaches it later than this.
    pub(super) call_timeout: Duration,
    access: Access,
    /// Started by the first call, which has a runtime.
    topology: OnceLock<(Arc<Topology>, JoinSet<()>)>,
}

impl Client {
    pub(super) fn new(options: &StoreOptions, keys: &Keys) -> Result<Self, Error> {
        let address = Address::parse(&options.url)
            .map_err(|cause| Error::Store(format!("the Redis address is not valid: {cause}")))?;
        let dialer = Dialer::new(address.tls, options.ca_file.as_deref())?;
        Ok(Self {
            access: Access {
                dialer: dialer.trusting(address.hosts.iter().map(|host| &*host.name)),
                logins: vec![address.login.clone()],
                holds_data: true,
                proxy: (address.form == Form::Standalone).then(|| ProxyDetector::new(keys).into()),
                idle_timeout: IDLE_TIMEOUT.max(options.timeout),
            },
            address,
            call_timeout: CALL_TIMEOUT.max(options.timeout),
            topology: OnceLock::new(),
        })
    }

    /// Whether a call may name the keys of only one slot.
    pub(super) fn is_cluster(&self) -> bool {
        self.address.form == Form::Cluster || self.is_behind_proxy()
    }

    /// Whether the one address has been found to stand for a sharded service.
    pub(super) fn is_behind_proxy(&self) -> bool {
        self.access.proxy.as_ref().is_some_and(|proxy| proxy.is_found())
    }

    /// The shard that has a slot, as far as is known by now. Behind a proxy any slot may fail by itself.
    pub(super) fn shard_of(&self, slot: u16) -> Shard {
        match self.topology.get() {
            _ if self.is_behind_proxy() => Shard(slot),
            Some((topology, _)) => topology.shard_of(slot),
            None => Shard::default(),
        }
    }

    /// Whether the primary of a slot is known to have no room for new buckets.
    pub(super) fn is_full(&self, slot: u16) -> bool {
        self.topology.get().is_some_and(|(topology, _)| topology.is_full(slot))
    }

    /// Whether any primary is.
    pub(super) fn is_any_full(&self) -> bool {
        self.topology.get().is_some_and(|(topology, _)| topology.is_any_full())
    }

    /// Waits for the connection to an address that may be a proxy's, as only then is
    /// [`is_cluster`](Self::is_cluster) known.
    pub(super) async fn detect_proxy(&self) -> Result<(), Failure> {
        if self.access.proxy.is_some() {
            self.primary(0).await?.session().await?;
        }
        Ok(())
    }

    pub(super) async fn primary(&self, slot: u16) -> Result<Arc<Link>, Failure> {
        self.topology().primary(slot).await
    }

    fn topology(&self) -> &Topology {
        &self.topology.get_or_init(|| Topology::start(&self.address, &self.access)).0
    }

    /// The script's reply, and who gave it. `write` is told the server's time, and appends the number
    /// of keys, the keys and the arguments.
    pub(super) async fn run(
        &self,
        script: &Script,
        slot: u16,
        write: impl Fn(&mut Cmd, Timestamp),
    ) -> Result<(Value, Arc<Session>), Refusal> {
        self.follow(script, slot, write).await.inspect_err(|_| self.topology().doubt())
    }

    /// The reply of a script that needs no time. `write` appends as for [`run`](Self::run).
    pub(super) async fn ask<T: FromRedisValue>(
        &self,
        script: &Script,
        slot: u16,
        write: impl Fn(&mut Cmd),
    ) -> Result<T, Failure> {
        let reply = self.run(script, slot, |command, _| write(command)).await;
        let (reply, _) = reply.map_err(|refusal| refusal.failure)?;
        T::from_redis_value(reply).map_err(|_| Failure::unknown(NOT_UNDERSTOOD))
    }

    async fn follow(
        &self,
        script: &Script,
        slot: u16,
        write: impl Fn(&mut Cmd, Timestamp),
    ) -> Result<(Value, Arc<Session>), Refusal> {
        let mut link = self.topology().primary(slot).await?;
        let (mut is_asking, mut is_loaded) = (false, true);
        for _ in 0..SENDS_MAX {
            let session = link.session().await?;
            let mut command = cmd(if is_loaded { "EVALSHA" } else { "EVAL" });
            write(command.arg(if is_loaded { script.hash() } else { script.text }), session.now());
            let reply = if is_asking {
                let replies = session.call_all(pipe().cmd("ASKING").add_command(command)).await;
                replies?.pop().unwrap_or_default()
            } else {
                session.call(&command).await?
            };
            let Value::ServerError(error) = reply else { return Ok((reply, session)) };
            match (error.code(), redirection(&error)) {
                ("NOSCRIPT", _) => is_loaded = false,
                ("MOVED" | "ASK", _) if self.address.form != Form::Cluster => {
                    let cause = format_args!("{} is in a cluster: use redis+cluster://", link.host);
                    return Err(Failure::uncharged(cause).into());
                }
                (code @ ("MOVED" | "ASK"), Some((name, port))) => {
                    is_asking = code == "ASK";
                    link = self.topology().link(&link.host.neighbour(name, port));
                    self.topology().doubt();
                }
                _ => return Err(self.refusal(&link, &session, &error)),
            }
        }
        Err(Failure::uncharged(format_args!("the cluster disagrees on who has slot {slot}")).into())
    }

    /// Learns what an error says of the server.
    fn refusal(&self, link: &Link, session: &Session, error: &ServerError) -> Refusal {
        let code = error.code();
        let text = format!("{code} {}", error.details().unwrap_or_default());
        // Before Redis 7, an error inside a script has the code ERR, and its own in the text.
        let says = |code: &str| error.code() == code || text.contains(&format!("-{code} "));
        let is_cross_slot = self.access.proxy.as_ref().is_some_and(|proxy| proxy.hear(&text));
        if says("READONLY") {
            // The name may lead to the new primary by now.
            session.close(&text);
        }
        let kind = if says("OOM") {
            link.set_full(true);
            FailureKind::Full
        } else if is_cross_slot || REFUSALS.into_iter().any(says) {
            FailureKind::Uncharged
        } else {
            FailureKind::Unknown
        };
        let failure = Failure::new(kind, format_args!("{}: {text}", link.host));
        Refusal { failure, is_migrating: code == "TRYAGAIN", is_cross_slot }
    }
}

/// The host and port in `SLOT HOST:PORT`.
fn redirection(error: &ServerError) -> Option<(&str, u16)> {
    let (name, port) = error.details()?.split_once(' ')?.1.rsplit_once(':')?;
    Some((name, port.parse().ok()?))
}
