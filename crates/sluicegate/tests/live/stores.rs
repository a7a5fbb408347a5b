//! Nodes on real stores.

use std::time::Duration;

use sluicegate::store::StoreOptions;
use sluicegate::{Builder, Emergency, Limiter};
use sluicegate_server::{Config, FrontEnd, Server};
use sluicegate_testkit::free_port;

use super::eventually;

/// A node whose timeout a loaded machine does not trip.
pub fn node(url: &str) -> Builder {
    let mut store = StoreOptions::from(url);
    store.timeout = Duration::from_secs(2);
    Limiter::builder().store(store)
}

pub fn nodes(url: &str) -> [Limiter; 2] {
    [(); 2].map(|()| node(url).build().unwrap())
}

pub fn serve(limiter: &Limiter, port: u16) -> Server {
    let config =
        Config::default().listen(FrontEnd::Resp, format!("127.0.0.1:{port}").parse().unwrap());
    Server::start(limiter.clone(), config).unwrap()
}

pub fn token_server() -> (Server, String) {
    let port = free_port();
    (serve(&Limiter::builder().build().unwrap(), port), format!("sluicegate://127.0.0.1:{port}"))
}

#[track_caller]
pub fn await_switch(limiter: &Limiter, mode: Emergency) {
    eventually(|| limiter.emergency().0 == mode);
}

pub fn is_degraded(limiter: &Limiter) -> bool {
    limiter.store_status().unwrap().degraded
}

/// Runs each scenario, which is given a store's address, on a token server, Redis and a Redis Cluster.
macro_rules! on_every_store {
    ($($scenario:ident),*) => {$(
        mod $scenario {
            #[test]
            fn token_server() {
                let (_server, url) = $crate::stores::token_server();
                super::$scenario(&url);
            }

            #[test]
            #[ignore = "needs redis-server"]
            fn redis() {
                use sluicegate_testkit::redis::{Form, Redis};
                let redis = Redis::start(Form::Standalone);
                super::$scenario(&redis.url());
            }

            #[test]
            #[ignore = "needs redis-server"]
            fn redis_cluster() {
                use sluicegate_testkit::redis::{Form, Redis};
                let redis = Redis::start(Form::Cluster);
                super::$scenario(&redis.url());
            }
        }
    )*};
}

pub(crate) use on_every_store;
