//! A store, and the nodes that a scenario starts on it.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use sluicegate::store::StoreOptions;
use sluicegate::{Builder, Decision, Limiter, Rules};
use sluicegate_server::{Config, FrontEnd, Server};
use sluicegate_testkit::proxy::Proxy;
use sluicegate_testkit::redis::{Form, Redis};
use sluicegate_testkit::wait_until;

/// Long enough that a busy machine does not turn a check over to `on_failure`.
const PATIENT: Duration = Duration::from_millis(900);

pub const NOBODY: &[(&str, &str)] = &[];

#[derive(Clone, Copy)]
pub enum Store {
    Memory,
    TokenServer,
    Redis(Form),
}

enum Running {
    /// Its nodes are all this one limiter.
    Memory(Limiter),
    TokenServer(Server),
    Redis(Arc<Redis>),
}

pub struct Deployment {
    running: Running,
    options: StoreOptions,
}

/// Scenarios that run at the same time share a Redis, each under a key prefix of its own.
fn shared_redis(form: Form) -> Arc<Redis> {
    static RUNNING: [Mutex<Weak<Redis>>; 4] = [const { Mutex::new(Weak::new()) }; 4];
    let mut running = RUNNING[form as usize].lock().unwrap_or_else(PoisonError::into_inner);
    running.upgrade().unwrap_or_else(|| {
        let redis = Arc::new(Redis::start(form));
        *running = Arc::downgrade(&redis);
        redis
    })
}

impl Deployment {
    pub fn new(store: Store) -> Self {
        let memory = || Limiter::new(Rules::default());
        match store {
            Store::Memory => Self::on("memory", Running::Memory(memory())),
            Store::TokenServer => Self::serving(memory()),
            Store::Redis(form) => Self::on_redis(&shared_redis(form)),
        }
    }

    /// A token server on this limiter's store.
    pub fn serving(limiter: Limiter) -> Self {
        let config = Config::default().listen(FrontEnd::Resp, "127.0.0.1:0".parse().unwrap());
        let server = Server::start(limiter, config).unwrap();
        let url = format!("sluicegate://{}", server.address(FrontEnd::Resp).unwrap());
        Self::on(&url, Running::TokenServer(server))
    }

    pub fn on_redis(redis: &Arc<Redis>) -> Self {
        Self::on(&redis.url(), Running::Redis(Arc::clone(redis)))
    }

    fn on(url: &str, running: Running) -> Self {
        let mut options = StoreOptions::from(url);
        options.key_prefix = format!("test-{}", fastrand::u64(..));
        (options.leases, options.timeout) = (false, PATIENT);
        Self { running, options }
    }

    pub fn with_leases(mut self) -> Self {
        self.options.leases = true;
        self
    }

    pub fn options(&self) -> StoreOptions {
        self.options.clone()
    }

    /// Starts a node with these rules, written as the items of a YAML list.
    pub fn node(&self, list: &str) -> Limiter {
        self.node_from(Limiter::builder(), list)
    }

    pub fn node_from(&self, builder: Builder, list: &str) -> Limiter {
        if let Running::Memory(limiter) = &self.running {
            limiter.set_rules(rules(list));
            return limiter.clone();
        }
        connect(builder.store(self.options()), list)
    }

    pub fn nodes<const N: usize>(&self, list: &str) -> [Limiter; N] {
        std::array::from_fn(|_| self.node(list))
    }

    /// A proxy before the store's one server, and the options of a node behind it.
    pub fn proxy(&self) -> (Proxy, StoreOptions) {
        let (scheme, port) = match &self.running {
            Running::Memory(_) => unreachable!("there is no network before the memory store"),
            Running::TokenServer(server) => {
                let address = server.address(FrontEnd::Resp).unwrap().to_string();
                ("sluicegate", address.parse::<SocketAddr>().unwrap().port())
            }
            Running::Redis(redis) => ("redis", redis.servers()[0].port()),
        };
        let (proxy, mut options) = (Proxy::to(port), self.options());
        options.url = format!("{scheme}://{}", proxy.address());
        (proxy, options)
    }
}

pub fn rules(list: &str) -> Rules {
    Rules::parse(&format!("rules: [{list}]")).unwrap()
}

/// Starts a node and waits until its store has answered.
pub fn connect(builder: Builder, list: &str) -> Limiter {
    let node = builder.rules(rules(list)).build().unwrap();
    wait_until("the store answers", || {
        node.store_status().is_some_and(|status| status.contacted && !status.degraded)
    });
    node
}

/// A decision that the store, or a lease from it, made.
#[track_caller]
pub fn check(node: &Limiter, attributes: &[(&str, &str)], cost: u64) -> Decision {
    let decision = node.check_cost(attributes, cost);
    assert!(!decision.is_degraded(), "{:?}", node.store_status());
    decision
}

/// How many of so many requests pass.
#[track_caller]
pub fn passed(node: &Limiter, attributes: &[(&str, &str)], requests: usize) -> usize {
    (0..requests).filter(|_| check(node, attributes, 1).is_allowed()).count()
}

/// One rule for each algorithm that counts tokens, each of which admits `limit` at once and then
/// nothing for hours. A request names its rule as the attribute `algorithm`.
pub fn slow_rules(limit: u64) -> String {
    let rule = |algorithm| {
        format!(
            "{{name: {algorithm}, match: {{algorithm: {algorithm}}}, algorithm: {algorithm}, limit: {limit}/1000day}}"
        )
    };
    ALGORITHMS.map(rule).join(",")
}

pub const ALGORITHMS: [&str; 3] = ["token-bucket", "sliding-window", "fixed-window"];
