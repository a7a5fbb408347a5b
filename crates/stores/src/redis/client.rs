//! Runs a script on a slot's primary. A call is sent again only after an answer that proves it did not
//! run, which is why the `redis` crate's cluster client is not used: that resends after a lost reply.

use std::sync::{Arc, OnceLock};

use redis::{Cmd, ServerError, Value, cmd, pipe};
use sluicegate_core::Timestamp;
use tokio::task::JoinSet;

use super::address::{Address, Form};
use super::link::{Script, Session};
use super::topology::Topology;
use crate::dial::Dialer;
use sluicegate_core::store::{Failure, FailureKind, Shard};

/// A slot that moves while a call follows it takes a MOVED and an ASK, each with a NOSCRIPT.
const SENDS_MAX: usize = 6;
/// Errors that Redis gives before a script's first write.
const REFUSALS: [&str; 11] = [
    "BUSY",
    "CLUSTERDOWN",
    "LOADING",
    "MASTERDOWN",
    "MISCONF",
    "NOAUTH",
    "NOPERM",
    "NOREPLICAS",
    "OOM",
    "READONLY",
    "TRYAGAIN",
];

pub(super) struct Refusal {
    pub(super) failure: Failure,
    /// The slot is being moved, and until it has been a call may name only one key.
    pub(super) is_migrating: bool,
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Self { failure, is_migrating: false }
    }
}

pub(super) struct Client {
    pub(super) address: Address,
    dialer: Dialer,
    /// Started by the first call, which has a runtime.
    topology: OnceLock<(Arc<Topology>, JoinSet<()>)>,
}

impl Client {
    pub(super) fn new(address: Address, dialer: Dialer) -> Self {
        Self { address, dialer, topology: OnceLock::new() }
    }

    pub(super) fn is_cluster(&self) -> bool {
        self.address.form == Form::Cluster
    }

    /// The shard that has a slot, as far as is known by now. It may be asked outside a runtime.
    pub(super) fn shard_of(&self, slot: u16) -> Shard {
        self.topology.get().map_or(Shard::default(), |(topology, _)| topology.shard_of(slot))
    }

    fn topology(&self) -> &Topology {
        &self.topology.get_or_init(|| Topology::start(&self.address, &self.dialer)).0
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
                ("MOVED" | "ASK" | "CROSSSLOT", _) if !self.is_cluster() => {
                    let cause = format_args!("{} is in a cluster: use redis+cluster://", link.host);
                    return Err(Failure::uncharged(cause).into());
                }
                (code @ ("MOVED" | "ASK"), Some((name, port))) => {
                    is_asking = code == "ASK";
                    link = self.topology().link(&link.host.neighbour(name, port));
                    self.topology().doubt();
                }
                (code, _) => {
                    let cause = format!("{code} {}", error.details().unwrap_or_default());
                    // The name may lead to the new primary by now. Before Redis 7 the code is ERR.
                    if cause.contains("READONLY") {
                        session.close(&cause);
                    }
                    let cause = format!("{}: {cause}", link.host);
                    let kind = match code {
                        "OOM" => FailureKind::Full,
                        _ if REFUSALS.contains(&code) => FailureKind::Uncharged,
                        _ => FailureKind::Unknown,
                    };
                    let failure = Failure { cause, kind };
                    return Err(Refusal { failure, is_migrating: code == "TRYAGAIN" });
                }
            }
        }
        Err(Failure::uncharged(format_args!("the cluster disagrees on who has slot {slot}")).into())
    }
}

/// The host and port in `SLOT HOST:PORT`.
fn redirection(error: &ServerError) -> Option<(&str, u16)> {
    let (name, port) = error.details()?.split_once(' ')?.1.rsplit_once(':')?;
    Some((name, port.parse().ok()?))
}
