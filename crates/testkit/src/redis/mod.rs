//! Real Redis in each of its forms, from the `redis-server` and `redis-cli` on the path.

mod server;
mod sharded;

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

pub use self::server::Server;
use self::sharded::ShardProxy;
use crate::{free_port, wait_until};

/// The name under which Redis Sentinel knows the primary.
pub const MASTER: &str = "limits";
/// How long a primary is silent before it is replaced; long enough for a busy machine.
const DOWN_AFTER_MS: u32 = 2000;
const SHARDS: usize = 3;
const SLOTS: usize = 16384;

/// How Redis is deployed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// One server.
    Standalone,
    /// A primary and a replica under three Redis Sentinels.
    Sentinel,
    /// Three primaries.
    Cluster,
    /// Three primaries with a replica each.
    ReplicatedCluster,
    /// A cluster of one primary, addressed as a single server. Like a serverless cache, it refuses a
    /// call with keys in several slots.
    OneNodeCluster,
    /// Three primaries behind a strict proxy, which takes neither a password nor TLS.
    ShardedService,
    /// Three separate servers behind that proxy, so that nothing refuses keys of several slots.
    RoutedServers,
}

/// What a client needs to get in.
#[derive(Clone, Copy, Default)]
pub struct Security<'a> {
    /// The default user's password, on Redis Sentinels too.
    pub password: Option<&'a str>,
    /// Only TLS, with a certificate for 127.0.0.1 that `openssl` makes.
    pub tls: bool,
}

/// A running deployment. Its processes are killed when it is dropped.
pub struct Redis {
    form: Form,
    password: Option<String>,
    servers: Vec<Server>,
    sentinels: Vec<Server>,
    /// How its address names each server.
    host: &'static str,
    proxy: Option<ShardProxy>,
    certificates: Option<TempDir>,
}

impl Redis {
    /// Starts it open to all, and waits until it could serve and fail over.
    pub fn start(form: Form) -> Self {
        Self::start_secured(form, Security::default())
    }

    /// As [`start`](Self::start), with a password or TLS.
    pub fn start_secured(form: Form, security: Security<'_>) -> Self {
        Self::start_at("127.0.0.1", form, security)
    }

    /// With TLS and a certificate only for `localhost`, though its servers announce 127.0.0.1.
    pub fn start_named(form: Form) -> Self {
        Self::start_at("localhost", form, Security { password: None, tls: true })
    }

    fn start_at(host: &'static str, form: Form, security: Security<'_>) -> Self {
        let mut redis = Self {
            form,
            password: security.password.map(String::from),
            servers: Vec::new(),
            sentinels: Vec::new(),
            host,
            proxy: None,
            certificates: security.tls.then(|| make_certificates(host)),
        };
        match form {
            Form::Standalone => redis.add_server(""),
            Form::Sentinel => redis.start_sentinels(),
            Form::Cluster => redis.start_cluster(SHARDS, SHARDS),
            Form::ReplicatedCluster => redis.start_cluster(SHARDS, 2 * SHARDS),
            Form::OneNodeCluster => redis.start_cluster(1, 1),
            Form::ShardedService => redis.start_cluster(SHARDS, SHARDS),
            Form::RoutedServers => (0..SHARDS).for_each(|_| redis.add_server("")),
        }
        if matches!(form, Form::ShardedService | Form::RoutedServers) {
            redis.proxy = Some(ShardProxy::start(redis.servers.iter().map(Server::port).collect()));
        }
        redis
    }

    fn spawn(&self, config: &str, is_sentinel: bool) -> Server {
        let certificates = self.certificates.as_ref().map(TempDir::path);
        Server::start(config, self.password.as_deref(), certificates, is_sentinel)
    }

    fn add_server(&mut self, config: &str) {
        let password = self.password.as_deref().unwrap_or_default();
        let config =
            format!("save \"\"\nrepl-diskless-sync-delay 0\nmasterauth {password:?}\n{config}");
        self.servers.push(self.spawn(&config, false));
    }

    fn start_sentinels(&mut self) {
        self.add_server("");
        let port = self.servers[0].port();
        self.add_server(&format!("replicaof 127.0.0.1 {port}"));
        self.wait_for_replicas();
        let mut config = format!(
            "sentinel monitor {MASTER} 127.0.0.1 {port} 2\n\
             sentinel down-after-milliseconds {MASTER} {DOWN_AFTER_MS}\n\
             sentinel failover-timeout {MASTER} {}\n",
            2 * DOWN_AFTER_MS
        );
        if let Some(password) = &self.password {
            config += &format!("sentinel auth-pass {MASTER} {password:?}\n");
        }
        self.sentinels = (0..3).map(|_| self.spawn(&config, true)).collect();
        for sentinel in &self.sentinels {
            wait_until("the Redis Sentinels know each other and the replica", || {
                sentinel.info("master0").contains("slaves=1,sentinels=3")
            });
        }
    }

    fn start_cluster(&mut self, shards: usize, servers: usize) {
        let buses: Vec<_> = (0..servers).map(|_| free_port().to_string()).collect();
        for bus in &buses {
            self.add_server(&format!(
                "cluster-enabled yes\ncluster-port {bus}\ncluster-node-timeout {DOWN_AFTER_MS}\n\
                 cluster-replica-validity-factor 0\ncluster-allow-replica-migration no"
            ));
        }
        for (index, server) in self.servers.iter().enumerate() {
            server.order(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()]);
            if index < shards {
                let range = [index * SLOTS / shards, (index + 1) * SLOTS / shards - 1];
                let [first, last] = range.map(|slot| slot.to_string());
                server.order(&["CLUSTER", "ADDSLOTSRANGE", &first, &last]);
            }
            for (other, bus) in self.servers.iter().zip(&buses).take(index) {
                server.order(&["CLUSTER", "MEET", "127.0.0.1", &other.port().to_string(), bus]);
            }
        }
        for (replica, primary) in self.servers[shards..].iter().zip(&self.servers) {
            let id = primary.call(&["CLUSTER", "MYID"]);
            wait_until("the replica knows its primary", || {
                replica.call(&["CLUSTER", "REPLICATE", &id]) == "OK"
            });
        }
        for server in &self.servers {
            wait_until("the cluster is up", || {
                server.call(&["CLUSTER", "INFO"]).contains("cluster_state:ok")
                    && server.call(&["CLUSTER", "NODES"]).matches("slave").count()
                        == servers - shards
            });
        }
        self.wait_for_replicas();
    }

    /// The address for `--store`, with the password.
    pub fn url(&self) -> String {
        let protocol = if self.certificates.is_some() { "rediss" } else { "redis" };
        let login =
            self.password.as_ref().map(|password| format!(":{password}@")).unwrap_or_default();
        let hosts = |servers: &[Server]| {
            let hosts = servers.iter().map(|server| format!("{}:{}", self.host, server.port()));
            hosts.collect::<Vec<_>>().join(",")
        };
        if let Some(proxy) = &self.proxy {
            return format!("redis://{}:{}", self.host, proxy.port);
        }
        match self.form {
            Form::Standalone | Form::OneNodeCluster => {
                format!("{protocol}://{login}{}", hosts(&self.servers))
            }
            Form::Sentinel => {
                format!("{protocol}+sentinel://{login}{}/{MASTER}", hosts(&self.sentinels))
            }
            _ => format!("{protocol}+cluster://{login}{}", hosts(&self.servers[..SHARDS])),
        }
    }

    /// The authority that signed its certificate, if it has TLS.
    pub fn ca_file(&self) -> Option<PathBuf> {
        self.certificates.as_ref().map(|directory| directory.path().join("ca.pem"))
    }

    /// The servers that hold data: the first primaries, then their replicas in the same order.
    pub fn servers(&self) -> &[Server] {
        &self.servers
    }

    /// The Redis Sentinels.
    pub fn sentinels(&self) -> &[Server] {
        &self.sentinels
    }

    /// The servers that are primaries now.
    pub fn primaries(&self) -> Vec<&Server> {
        self.servers.iter().filter(|server| server.is_primary()).collect()
    }

    /// Waits until each running replica has all that its primary has now.
    pub fn wait_for_replicas(&self) {
        for replica in self.servers.iter().filter(|server| server.info("role") == "slave") {
            let port = replica.info("master_port");
            let primary =
                self.servers.iter().find(|server| server.port().to_string() == port).unwrap();
            let offset =
                |server: &Server| server.info("master_repl_offset").parse::<u64>().unwrap();
            let written = offset(primary);
            wait_until("the replica has caught up", || {
                replica.info("master_link_status") == "up" && offset(replica) >= written
            });
        }
    }

    /// Starts moving a cluster's slot. Its keys stay until [`finish_move`](Self::finish_move).
    pub fn begin_move(&self, slot: u16, from: &Server, to: &Server) {
        let (slot, id) = (slot.to_string(), |server: &Server| server.call(&["CLUSTER", "MYID"]));
        to.order(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &id(from)]);
        from.order(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &id(to)]);
    }

    /// Moves the slot's keys and hands it over.
    pub fn finish_move(&self, slot: u16, from: &Server, to: &Server) {
        let (slot, port, id) =
            (slot.to_string(), to.port().to_string(), to.call(&["CLUSTER", "MYID"]));
        while let keys = from.call(&["CLUSTER", "GETKEYSINSLOT", &slot, "100"])
            && !keys.is_empty()
        {
            let migrate = ["MIGRATE", "127.0.0.1", &port, "", "0", "5000", "KEYS"];
            let reply = from.call(&migrate.into_iter().chain(keys.lines()).collect::<Vec<_>>());
            assert!(matches!(&*reply, "OK" | "NOKEY"), "{reply}");
        }
        for server in [to, from] {
            server.order(&["CLUSTER", "SETSLOT", &slot, "NODE", &id]);
        }
    }
}

/// A directory with `ca.pem`, and `server.pem` and `server.key` for `host`.
fn make_certificates(host: &str) -> TempDir {
    let openssl = |directory: &Path, arguments: &str| {
        let common = "req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
        let output = Command::new("openssl")
            .args(common.split(' ').chain(arguments.split(' ')))
            .current_dir(directory)
            .output()
            .expect("openssl must be installed");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    };
    let directory = tempfile::tempdir().unwrap();
    openssl(directory.path(), "-subj /CN=authority -keyout ca.key -out ca.pem");
    let kind = if host.parse::<IpAddr>().is_ok() { "IP" } else { "DNS" };
    openssl(
        directory.path(),
        &format!(
            "-subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
         -addext subjectAltName={kind}:{host} -addext basicConstraints=CA:FALSE"
        ),
    );
    directory
}
