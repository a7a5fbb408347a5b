//! Changing the rules of running limiters.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use sluicegate::Limiter;
use sluicegate::live::{Change, KeyRef, Live, LiveError, RuleSource, TemporaryLimit};
use sluicegate_bench::{median, row, table};
use sluicegate_server::{Config, FrontEnd, Server};
use sluicegate_testkit::redis::{Form, Redis};
use sluicegate_testkit::{free_port, wait_until};

const KEYS: usize = 1_000_000;
const RELOADS: usize = 100;
const NODES: usize = 10;
const CHANGES: usize = 10;
const ROWS: usize = 1_000_000;
const LIMITS: usize = 100_000;
/// Each holds a whole table.
const TABLE_NODES: usize = 3;

/// Each user has one token, which does not come back during a run.
fn rules(version: usize) -> String {
    format!(
        "rules:\n- {{ name: user, per: [user], limit: 1/day }}\n- {{ name: all, limit: {}/s }}\n",
        1_000_000_000 + version
    )
}

pub fn reloads_under_load() -> anyhow::Result<()> {
    let data = tempfile::tempdir()?;
    let limiter = Limiter::builder().data_dir(data.path()).build()?;
    limiter.live().push(&rules(0), None, "bench")?;
    let users: Vec<_> = (0..KEYS).map(|number| format!("user-{number}")).collect();
    let pass = || users.iter().filter(|user| limiter.check(&[("user", user)]).is_allowed()).count();
    anyhow::ensure!(pass() == KEYS, "every user has a token to begin with");

    let is_done = AtomicBool::new(false);
    let load = || {
        let (mut checks, mut regained) = (0, 0);
        while !is_done.load(Relaxed) {
            (checks, regained) = (checks + KEYS, regained + pass());
        }
        (checks, regained)
    };
    let (failed, [a, b]) = std::thread::scope(|scope| {
        let threads = [scope.spawn(load), scope.spawn(load)];
        let failed = (1..=RELOADS)
            .filter(|&version| limiter.live().push(&rules(version), None, "bench").is_err())
            .count();
        is_done.store(true, Relaxed);
        (failed, threads.map(|thread| thread.join().expect("a check never panics")))
    });
    table(
        "Reloads under load on two threads",
        &["Keys", "Reloads", "Failed", "Checks", "Tokens handed back"],
    );
    row(&[&KEYS, &RELOADS, &failed, &(a.0 + b.0), &(a.1 + b.1 + pass())]);
    Ok(())
}

pub fn spread() -> anyhow::Result<()> {
    table("Time until a change is live on 10 nodes", &["Change", "Median, ms", "Longest, ms"]);
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, rules(0))?;
    let address = format!("127.0.0.1:{}", free_port());
    let hub = Limiter::builder().rules_from(RuleSource::file(&file)).build()?;
    let config =
        Config::default().listen(FrontEnd::Resp, address.parse().map_err(anyhow::Error::msg)?);
    let _server = Server::start(hub, config)?;
    let edit = |_: &Limiter, text: &str| Ok(std::fs::write(&file, text)?);
    time_changes("A token server's file is edited", &format!("sluicegate://{address}"), edit)?;

    let redis = Redis::start(Form::Standalone);
    let push = |node: &Limiter, text: &str| Ok(node.live().push(text, None, "bench").map(drop)?);
    time_changes("A push, on Redis", &redis.url(), push)
}

fn time_changes(
    what: &str,
    store: &str,
    change: impl Fn(&Limiter, &str) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let nodes = (0..NODES)
        .map(|_| Limiter::builder().store(store).build())
        .collect::<Result<Vec<_>, _>>()?;
    let mut millis = Vec::new();
    for version in 1..=CHANGES {
        // Changes come at any point between two heartbeats.
        std::thread::sleep(Duration::from_millis(fastrand::u64(..250)));
        let (text, started) = (rules(version), Instant::now());
        change(&nodes[version % NODES], &text)?;
        wait_until("the change to spread", || nodes.iter().all(|node| node.rules().text() == text));
        millis.push(started.elapsed().as_secs_f64() * 1e3);
    }
    let longest = millis.iter().copied().fold(0.0, f64::max);
    row(&[&what, &format!("{:.0}", median(millis)), &format!("{longest:.0}")]);
    Ok(())
}

pub fn tables() -> anyhow::Result<()> {
    table(
        "Time until a change is live on 3 nodes with data directories, ms",
        &[
            "Store",
            "Load 1,000,000 rows",
            "One row, median",
            "Longest",
            "100,000 limits",
            "One more change",
        ],
    );
    let (redis, data) = (Redis::start(Form::Standalone), tempfile::tempdir()?);
    let address = format!("127.0.0.1:{}", free_port());
    let config =
        Config::default().listen(FrontEnd::Resp, address.parse().map_err(anyhow::Error::msg)?);
    let _server = Server::start(Limiter::builder().data_dir(data.path()).build()?, config)?;
    time_tables("Memory, one node", "memory", 1)?;
    time_tables("Token server", &format!("sluicegate://{address}"), TABLE_NODES)?;
    time_tables("Redis", &redis.url(), TABLE_NODES)
}

fn time_tables(what: &str, store: &str, count: usize) -> anyhow::Result<()> {
    let data = tempfile::tempdir()?;
    let start = |n: usize| {
        Limiter::builder().store(store).data_dir(data.path().join(n.to_string())).build()
    };
    let nodes = (0..count).map(start).collect::<Result<Vec<_>, _>>()?;
    let live = nodes[0].live();
    live.push(
        &format!("attributes: {{ plan: {{ table: plans, by: user }} }}\n{}", rules(0)),
        None,
        "bench",
    )?;
    let time = |change: &dyn Fn() -> Result<Change, LiveError>, is_live: &dyn Fn(&Live) -> bool| {
        let started = Instant::now();
        change()?;
        wait_until("the change to spread", || nodes.iter().all(|node| is_live(node.live())));
        anyhow::Ok((started.elapsed().as_secs_f64() * 1e3).round())
    };
    let has_row = |live: &Live, key: &str| live.table("plans").is_ok_and(|it| it.get(key).is_ok());

    let plans = live.table("plans")?;
    let csv: String = (0..ROWS).map(|n| format!("user-{n},plan-{}\n", n % 4)).collect();
    let csv = format!("user,plan\n{csv}");
    let load = time(&|| plans.load(csv.as_bytes(), "bench"), &|live| has_row(live, "user-0"))?;
    let mut one_row = Vec::new();
    for key in (0..CHANGES).map(|n| format!("new-{n}")) {
        std::thread::sleep(Duration::from_millis(fastrand::u64(..200)));
        one_row.push(time(&|| plans.set(&key, "gold", "bench"), &|live| has_row(live, &key))?);
    }

    let (until, key) = (live.end_of(Duration::from_secs(3600))?, |n| {
        KeyRef::new("user", [("user", format!("user-{n}"))])
    });
    let limits: Vec<_> =
        (0..LIMITS).map(|n| TemporaryLimit::new(key(n), "0/s", None, until)).collect();
    let counts = |count| move |live: &Live| live.status().temporary_limit_count == count;
    let many = time(&|| live.set_limits(&limits, "bench"), &counts(LIMITS))?;
    let one = time(&|| live.clear_limit(&key(0), "bench"), &counts(LIMITS - 1))?;
    let longest = one_row.iter().copied().fold(0.0, f64::max);
    row(&[&what, &load, &median(one_row), &longest, &many, &one]);
    Ok(())
}
