//! The Redis store without leases beside a plain Lua token bucket, and its return after a failover.

mod failover;
mod stages;

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sluicegate::store::StoreOptions;
use sluicegate::{Limiter, Rules};
use sluicegate_bench::{in_turns, row, table};
use sluicegate_testkit::redis::{Form, Redis, Server};
use sluicegate_testkit::wait_until;

const TURN: Duration = Duration::from_millis(400);
/// A timeout that a busy machine does not reach.
const PATIENT: Duration = Duration::from_millis(900);
const HOT_KEYS: usize = 100_000;
/// Fills Redis's tables as a million keys do.
const STORED_KEYS: usize = 250_000;
/// Slow enough that no key expires during a run, and large enough that every request writes.
const BURST: u32 = 1000;
const RULES: &str = "rules: [{name: user, per: [user], limit: 1/min, burst: 1000}]";

/// Sends requests for some keys together, and waits for all their answers.
trait Contender {
    fn decide(&mut self, keys: Range<usize>);
}

struct Plain {
    connection: redis::Connection,
    script: String,
}

impl Plain {
    fn connect(url: &str) -> Result<Self> {
        let mut connection = redis::Client::open(url)?.get_connection()?;
        let script = redis::cmd("SCRIPT")
            .arg("LOAD")
            .arg(include_str!("plain.lua"))
            .query(&mut connection)?;
        Ok(Self { connection, script })
    }
}

impl Contender for Plain {
    fn decide(&mut self, keys: Range<usize>) {
        let mut pipeline = redis::pipe();
        for key in keys {
            pipeline.cmd("EVALSHA").arg(&self.script).arg(1).arg(format!("u{key}"));
            pipeline.arg(1.0 / 60.0).arg(BURST).arg(1);
        }
        let replies: Vec<(bool, u32)> =
            pipeline.query(&mut self.connection).expect("Redis answers");
        assert!(replies.iter().all(|(allowed, _)| *allowed));
    }
}

impl Contender for Limiter {
    fn decide(&mut self, keys: Range<usize>) {
        let checks: Vec<_> =
            keys.map(|key| self.check_async(&[("user", format!("u{key}"))], 1)).collect();
        assert!(
            checks
                .into_iter()
                .map(|check| check.wait())
                .all(|d| d.is_allowed() && !d.is_degraded())
        );
    }
}

fn unleased(url: &str, timeout: Duration) -> Result<Limiter> {
    let mut store = StoreOptions::from(url);
    (store.leases, store.timeout) = (false, timeout);
    let limiter = Limiter::builder().rules(Rules::parse(RULES)?).store(store).build()?;
    wait_until("Redis answers", || !limiter.check_cost(&[("user", "")], 0).is_degraded());
    Ok(limiter)
}

/// Makes decisions for one turn, and says how many.
fn turn(contender: &mut dyn Contender, together: usize) -> f64 {
    let (started, mut decided) = (Instant::now(), 0);
    while started.elapsed() < TURN {
        let first = fastrand::usize(..HOT_KEYS);
        contender.decide(first..first + together);
        decided += together;
    }
    decided as f64
}

/// Decisions a second.
fn throughput(contender: &mut dyn Contender, together: usize) -> f64 {
    let started = Instant::now();
    turn(contender, together) / started.elapsed().as_secs_f64()
}

/// Microseconds of Redis's CPU for each decision.
fn cpu(contender: &mut dyn Contender, together: usize, server: &Server) -> f64 {
    let seconds = |field| server.info(field).parse::<f64>().expect("Redis gives its CPU time");
    let used = || seconds("used_cpu_user") + seconds("used_cpu_sys");
    let before = used();
    let decided = turn(contender, together);
    (used() - before) * 1e6 / decided
}

fn bytes_a_key(contender: &mut dyn Contender, server: &Server) -> Result<f64> {
    server.order(&["FLUSHALL", "SYNC"]);
    let before: f64 = server.info("used_memory").parse()?;
    // The second round leaves values as keys in use have them.
    for first in (0..2 * STORED_KEYS).step_by(500).map(|first| first % STORED_KEYS) {
        contender.decide(first..first + 500);
    }
    ensure!(server.call(&["DBSIZE"]).parse::<usize>()? >= STORED_KEYS, "keys expired");
    Ok((server.info("used_memory").parse::<f64>()? - before) / STORED_KEYS as f64)
}

fn beside_the_plain_bucket() -> Result<()> {
    let (redis, cluster) = (Redis::start(Form::Standalone), Redis::start(Form::Cluster));
    let mut plain = Plain::connect(&redis.url())?;
    let (mut ours, mut clustered) =
        (unleased(&redis.url(), PATIENT)?, unleased(&cluster.url(), PATIENT)?);

    table(
        "Unleased decisions a second on Redis",
        &["in flight", "plain Lua bucket", "sluicegate", "ratio", "sluicegate on a cluster of 3"],
    );
    for together in [1, 16, 64, 512] {
        let [plain, ours, clustered] = in_turns([
            &mut || throughput(&mut plain, together),
            &mut || throughput(&mut ours, together),
            &mut || throughput(&mut clustered, together),
        ]);
        row(&[
            &together,
            &plain.round(),
            &ours.round(),
            &format!("{:.2}", ours / plain),
            &clustered.round(),
        ]);
    }

    table(
        "Microseconds of Redis's CPU for an unleased decision",
        &["in flight", "plain Lua bucket", "sluicegate", "ratio"],
    );
    let server = &redis.servers()[0];
    for together in [1, 16, 64, 512] {
        let [plain, ours] = in_turns([&mut || cpu(&mut plain, together, server), &mut || {
            cpu(&mut ours, together, server)
        }]);
        let [plain, ours, ratio] = [plain, ours, plain / ours].map(|it| format!("{it:.2}"));
        row(&[&together, &plain, &ours, &ratio]);
    }

    table("Bytes a key in Redis", &["plain Lua bucket", "sluicegate"]);
    row(&[&bytes_a_key(&mut plain, server)?.round(), &bytes_a_key(&mut ours, server)?.round()]);
    Ok(())
}

/// With `throughput`, `stages` or `failover` as its argument, runs only that part.
fn main() -> Result<()> {
    let parts: [(_, fn() -> _); 3] = [
        ("throughput", beside_the_plain_bucket),
        ("stages", stages::run),
        ("failover", failover::run),
    ];
    let wanted = std::env::args().nth(1);
    let is_wanted = |name| wanted.as_deref().is_none_or(|wanted| wanted == name);
    ensure!(parts.iter().any(|(name, _)| is_wanted(*name)), "unknown part");
    parts.iter().filter(|(name, _)| is_wanted(*name)).try_for_each(|(_, run)| run())
}
