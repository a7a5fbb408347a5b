//! Which server is the primary for each slot, as Redis Sentinel or the cluster last said.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redis::{FromRedisValue, Value, cmd, pipe};
use sluicegate_core::store::{Failure, Shard};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::address::{Address, Form, Host};
use super::keys::SLOTS;
use super::link::{Access, Link};

/// A demoted primary may go on accepting writes, so the layout is read again even when all is well.
const ASK_EVERY: Duration = Duration::from_millis(500);
/// How often it is read while calls fail, and how long a second opinion is waited for.
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(100);
/// How many of a cluster's servers are asked at once, so that a silent one delays nothing.
const CLUSTER_SOURCES: usize = 2;

/// One server's account of the layout.
struct Layout {
    /// Of two accounts, the one with the higher number is the later.
    epoch: u64,
    /// The last slot and the primary of each range, by its first slot.
    ranges: BTreeMap<u16, (u16, Host)>,
    replicas: Vec<Host>,
}

impl Layout {
    fn single(epoch: u64, primary: Host) -> Self {
        Self { epoch, ranges: [(0, (SLOTS - 1, primary))].into(), replicas: Vec::new() }
    }

    fn primary(&self, slot: u16) -> Option<&Host> {
        let (_, (last, primary)) = self.ranges.range(..=slot).next_back()?;
        (slot <= *last).then_some(primary)
    }

    fn primaries(&self) -> impl Iterator<Item = &Host> {
        self.ranges.values().map(|(_, primary)| primary)
    }
}

pub(super) struct Topology {
    access: Access,
    links: Mutex<HashMap<Host, Arc<Link>>>,
    /// The last layout heard, or why none has been; `None` until the first attempt ends.
    layout: watch::Sender<Option<Result<Layout, Failure>>>,
    doubts: Notify,
}

impl Topology {
    /// Connects in the background, and follows the layout until the tasks are dropped.
    pub(super) fn start(address: &Address, access: &Access) -> (Arc<Self>, JoinSet<()>) {
        let topology = Arc::new(Self {
            access: access.clone(),
            links: Mutex::default(),
            layout: watch::Sender::new(None),
            doubts: Notify::new(),
        });
        let (mut tasks, hosts) = (JoinSet::new(), address.hosts.clone());
        match &address.form {
            Form::Standalone => topology.adopt(Ok(Layout::single(0, hosts[0].clone())), &[]),
            Form::Sentinel { master, login } => {
                let logins = login.clone().map_or_else(|| address.sentinel_logins(), |it| vec![it]);
                let access = Access { logins, holds_data: false, ..access.clone() };
                let open = |host| Arc::new(Link::open(host, access.clone()));
                let sentinels = hosts.into_iter().map(open).collect();
                tasks.spawn(Arc::clone(&topology).follow_sentinels(sentinels, master.clone()));
            }
            Form::Cluster => _ = tasks.spawn(Arc::clone(&topology).follow_cluster(hosts)),
        }
        (topology, tasks)
    }

    pub(super) async fn primary(&self, slot: u16) -> Result<Arc<Link>, Failure> {
        let mut layouts = self.layout.subscribe();
        let layout = layouts.wait_for(Option::is_some).await.map_err(Failure::uncharged)?;
        let layout =
            layout.as_ref().expect("it was waited for").as_ref().map_err(Failure::clone)?;
        let primary = layout.primary(slot).map(|primary| self.link(primary));
        primary.ok_or_else(|| {
            Failure::uncharged(format_args!("no server in the cluster has slot {slot}"))
        })
    }

    pub(super) fn is_full(&self, slot: u16) -> bool {
        let Some(Ok(layout)) = &*self.layout.borrow() else { return false };
        layout.primary(slot).is_some_and(|primary| self.is_known_full(primary))
    }

    pub(super) fn is_any_full(&self) -> bool {
        let Some(Ok(layout)) = &*self.layout.borrow() else { return false };
        layout.primaries().any(|primary| self.is_known_full(primary))
    }

    fn is_known_full(&self, host: &Host) -> bool {
        self.links.lock().get(host).is_some_and(|link| link.is_full())
    }

    /// A shard is named by its lowest slot, which a failover does not change.
    pub(super) fn shard_of(&self, slot: u16) -> Shard {
        let Some(Ok(layout)) = &*self.layout.borrow() else { return Shard::default() };
        let lowest = match layout.primary(slot) {
            Some(primary) => layout.ranges.iter().find(|(_, it)| it.1 == *primary).map(|it| *it.0),
            // Slots that no server has are named by the first of them.
            None => layout.ranges.range(..=slot).next_back().map(|(_, (last, _))| last + 1),
        };
        Shard(lowest.unwrap_or(0))
    }

    pub(super) fn link(&self, host: &Host) -> Arc<Link> {
        let mut links = self.links.lock();
        links.get(host).cloned().unwrap_or_else(|| {
            let link = Arc::new(Link::open(host.clone(), self.access.clone()));
            links.insert(host.clone(), Arc::clone(&link));
            link
        })
    }

    /// Says that the layout may have changed.
    pub(super) fn doubt(&self) {
        self.doubts.notify_one();
    }

    /// Takes a layout, connects to its primaries and lets go of all others but `sources`. A failure
    /// leaves the last layout in force.
    fn adopt(&self, heard: Result<Layout, Failure>, sources: &[Host]) {
        if let Ok(layout) = &heard {
            self.links.lock().retain(|host, link| {
                Arc::strong_count(link) > 1
                    || layout.primaries().chain(sources).any(|kept| kept == host)
            });
            layout.primaries().for_each(|primary| _ = self.link(primary));
        }
        self.layout.send_modify(|known| {
            if heard.is_ok() || !matches!(known, Some(Ok(_))) {
                *known = Some(heard);
            }
        });
    }

    /// Waits until it is time to ask again, and says whether a failed call made it so.
    async fn pause(&self) -> bool {
        sleep(ASK_AGAIN_AFTER).await;
        timeout(ASK_EVERY - ASK_AGAIN_AFTER, self.doubts.notified()).await.is_ok()
    }

    async fn follow_sentinels(self: Arc<Self>, sentinels: Vec<Arc<Link>>, master: String) {
        loop {
            let questions =
                sentinels.iter().map(|link| ask_sentinel(Arc::clone(link), master.clone()));
            self.hear(questions.collect(), &[]).await;
            self.pause().await;
        }
    }

    async fn follow_cluster(self: Arc<Self>, seeds: Vec<Host>) {
        let (mut sources, mut turn) = (seeds.clone(), 0);
        loop {
            let questions = sources.iter().map(|host| ask_cluster(self.link(host)));
            let is_heard = self.hear(questions.collect(), &sources).await;
            if self.pause().await || !is_heard || sources.len() > CLUSTER_SOURCES {
                let mut servers = seeds.clone();
                if let Some(Ok(layout)) = &*self.layout.borrow() {
                    let others = layout.primaries().chain(&layout.replicas);
                    servers.extend(others.filter(|host| !seeds.contains(host)).cloned());
                    servers.dedup();
                }
                turn = (turn + 1) % servers.len();
                servers.rotate_left(turn);
                servers.truncate(CLUSTER_SOURCES);
                sources = servers;
            }
        }
    }

    /// Adopts the latest of the first answer and those that follow it closely. Says whether any came.
    async fn hear(
        &self,
        mut questions: JoinSet<Result<Layout, Failure>>,
        sources: &[Host],
    ) -> bool {
        let mut heard = Err(Failure::uncharged("no server was asked"));
        loop {
            // Calls are waiting for the first layout, so that one is taken unconfirmed.
            let wait = match &heard {
                Ok(_) if self.layout.borrow().is_none() => break,
                Ok(_) => ASK_AGAIN_AFTER,
                Err(_) => Duration::MAX,
            };
            let Ok(Some(Ok(answer))) = timeout(wait, questions.join_next()).await else { break };
            let epoch =
                |answer: &Result<Layout, _>| answer.as_ref().ok().map(|layout| layout.epoch);
            if epoch(&answer) >= epoch(&heard) {
                heard = answer.map_err(|failure| Failure::uncharged(failure.cause));
            }
        }
        // Left to run, they find out whether their servers are silent.
        questions.detach_all();
        let is_heard = heard.is_ok();
        self.adopt(heard, sources);
        is_heard
    }
}

fn parse<T: FromRedisValue>(link: &Link, reply: Value) -> Result<T, Failure> {
    let failure =
        |cause: &dyn std::fmt::Display| Failure::uncharged(format_args!("{}: {cause}", link.host));
    let reply = reply.extract_error().map_err(|cause| failure(&cause))?;
    T::from_redis_value(reply).map_err(|cause| failure(&cause))
}

async fn ask_sentinel(link: Arc<Link>, master: String) -> Result<Layout, Failure> {
    // Only the second names a promoted replica before the other replicas have been moved to it.
    let mut questions = pipe();
    for question in ["MASTER", "GET-MASTER-ADDR-BY-NAME"] {
        questions.cmd("SENTINEL").arg(question).arg(&master);
    }
    let replies = link.session().await?.call_all(&questions).await?;
    let (fields, (name, port)): (HashMap<String, String>, (String, u16)) =
        parse(&link, Value::Array(replies))?;
    let epoch = fields.get("config-epoch").and_then(|epoch| epoch.parse().ok());
    Ok(Layout::single(epoch.unwrap_or(0), link.host.neighbour(&name, port)))
}

async fn ask_cluster(link: Arc<Link>) -> Result<Layout, Failure> {
    let reply = link.session().await?.call(cmd("CLUSTER").arg("SLOTS")).await?;
    let host = |server: &Value| match server.as_sequence() {
        Some([name, port, ..]) => {
            let name = parse::<Option<String>>(&link, name.clone())?.unwrap_or_default();
            Ok(link.host.neighbour(&name, parse(&link, port.clone())?))
        }
        _ => {
            Err(Failure::uncharged(format_args!("{}: CLUSTER SLOTS is not understood", link.host)))
        }
    };
    let mut layout = Layout { epoch: 0, ranges: BTreeMap::new(), replicas: Vec::new() };
    for range in parse::<Vec<Value>>(&link, reply)? {
        if let Some([first, last, primary, replicas @ ..]) = range.as_sequence() {
            let (first, last) = (parse(&link, first.clone())?, parse(&link, last.clone())?);
            layout.ranges.insert(first, (last, host(primary)?));
            layout.replicas.extend(replicas.iter().flat_map(host));
        }
    }
    if layout.ranges.is_empty() {
        return Err(Failure::uncharged(format_args!("{}: it knows of no slots", link.host)));
    }
    Ok(layout)
}
