//! Real servers on loopback for sluicegate's tests and benchmarks. Everything here panics on failure,
//! and stops what it started when it is dropped.

mod network;
mod process;
pub mod proxy;
pub mod redis;
mod sluicegate;
mod wire;

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::sync::Mutex;
use std::time::{Duration, Instant};

pub use network::in_own_network;
pub use process::Process;
pub use sluicegate::{Launch, Sluicegate};
pub use wire::{HttpReply, RespClient, http};

/// How long anything is waited for; generous, since the machine may be busy.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// Below the ports that the kernel hands to outgoing connections, which would take one meanwhile.
const PORTS: Range<u16> = 10_240..32_000;

/// A loopback port that is free, and that this process has not been given before.
pub fn free_port() -> u16 {
    static GIVEN: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    let mut random = fastrand::Rng::new();
    loop {
        let port = random.u16(PORTS);
        if GIVEN.lock().unwrap().insert(port)
            && TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()
        {
            return port;
        }
    }
}

/// Polls until `probe` gives a value, for at most [`PATIENCE`].
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Polls until `holds`, for at most [`PATIENCE`].
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}
