//! What a request id, settling, a lock-out and usage totals cost beside a plain check.

use std::time::Instant;

use anyhow::Result;
use sluicegate::store::StoreOptions;
use sluicegate::{Limiter, Request, Rules};
use sluicegate_bench::{in_turns, row, table};
use sluicegate_testkit::redis::{Form, Redis};
use sluicegate_testkit::wait_until;

const RULES: &str = "rules:
  - {name: plain, match: {api: plain}, per: [user], algorithm: fixed-window, limit: 1000000000/day}
  - {name: locks, match: {api: locks}, per: [user], algorithm: fixed-window, limit: 1000000000/day, lock_for: 1h}
  - {name: usage, match: {api: usage}, per: [user], algorithm: fixed-window, limit: 1000000000/day, usage: true}";
const USERS: u32 = 1000;

/// The microseconds that one call takes when each waits for the last. It is given a user and a new id.
fn micros(calls: u32, call: impl Fn(&str, &[u8])) -> f64 {
    let users: Vec<_> = (0..USERS).map(|user| format!("u{user}")).collect();
    let started = Instant::now();
    for user in users.iter().cycle().take(calls as usize) {
        call(user, &fastrand::u128(..).to_le_bytes());
    }
    started.elapsed().as_secs_f64() * 1e6 / f64::from(calls)
}

fn measure(name: &str, url: &str, calls: u32) -> Result<()> {
    let mut store = StoreOptions::from(url);
    (store.leases, store.timeout) = (false, crate::PATIENT);
    let limiter = Limiter::builder().rules(Rules::parse(RULES)?).store(store).build()?;
    wait_until("the store answers", || !limiter.check(&[("api", "plain")]).is_degraded());
    let ask = |api, user: &str, id: &[u8]| {
        let decision = limiter.ask(Request::new(&[("api", api), ("user", user)]).id(id)).wait();
        assert!(decision.is_allowed() && !decision.is_degraded());
    };
    let settle = |user: &str, id: &[u8]| {
        ask("plain", user, id);
        limiter.settle(id, 0).wait().expect("the id is known");
    };
    let figures = in_turns([
        &mut || micros(calls, |user, _| ask("plain", user, b"")),
        &mut || micros(calls, |user, id| ask("plain", user, id)),
        &mut || micros(calls, settle),
        &mut || micros(calls, |user, _| ask("locks", user, b"")),
        &mut || micros(calls, |user, _| ask("usage", user, b"")),
    ]);
    let [plain, id, settled, locks, usage] = figures.map(|micros| format!("{micros:.2}"));
    row(&[&name, &plain, &id, &settled, &locks, &usage]);
    Ok(())
}

pub fn run() -> Result<()> {
    table(
        "Microseconds for one check, with one in flight",
        &["store", "plain", "with an id", "with an id, then settled", "`lock_for`", "`usage`"],
    );
    measure("memory", "memory", 20_000)?;
    measure("Redis", &Redis::start(Form::Standalone).url(), 500)?;
    measure("Redis Cluster", &Redis::start(Form::Cluster).url(), 300)
}
