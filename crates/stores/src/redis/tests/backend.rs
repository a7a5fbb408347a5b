//! Connections, redirections and failures.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sluicegate_core::*;
use sluicegate_testkit::proxy::Proxy;
use sluicegate_testkit::redis::{Form, Redis, Security, Server};
use sluicegate_testkit::wait_until;
use tokio::runtime::Runtime;

use super::super::keys::Bucket;
use super::super::*;
use sluicegate_core::RuleName;
use crate::backend::Verdicts;
use crate::store::{Document, BucketCharge, NodeId};

struct Store {
    backend: Arc<dyn Backend>,
    runtime: Runtime,
}

impl Store {
    fn open(options: impl Into<StoreOptions>) -> Self {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        Self { backend: open(&options.into()).unwrap(), runtime: runtime.unwrap() }
    }

    fn settle(&self, batch: &[Request]) -> Vec<Result<Verdicts, Failure>> {
        let answers = Mutex::new(vec![None; batch.len()]);
        let answer =
            |position: usize, result| assert!(answers.lock()[position].replace(result).is_none());
        self.runtime.block_on(self.backend.settle(batch, &answer));
        answers.into_inner().into_iter().map(Option::unwrap).collect()
    }

    /// Takes one token, and says how many are left.
    fn take(&self, line: &BucketCharge) -> Result<u64, Failure> {
        self.settle(&[vec![line.clone()]]).remove(0).map(|verdicts| verdicts[0].level.remaining)
    }

    fn left(&self, line: &BucketCharge) -> u64 {
        let mut peek = line.clone();
        peek.charge.op = Op::Peek;
        wait_until("the store answers", || self.take(&peek).is_ok());
        self.take(&peek).unwrap()
    }

    fn admitted(&self, batch: &[Request]) -> usize {
        let answers = self.settle(batch).into_iter().map(Result::unwrap);
        answers.filter(|verdicts| verdicts.iter().all(|verdict| verdict.fit.fits())).count()
    }

    fn beat(&self, node: u64, post: Option<&[u8]>, revision: u64) -> Result<News, Failure> {
        let beat =
            Beat { node: NodeId(node), post: post.map(Vec::from), revision, is_brief: false };
        self.runtime.block_on(self.backend.beat(beat))
    }
}

/// One token from a bucket that takes a day to earn it back.
fn line(rule: &str, key: &str, burst: u64) -> BucketCharge {
    let rate = Rate::new(1, Micros::from_secs(86_400)).unwrap();
    let charge = Charge::new(Quota::TokenBucket(TokenBucket { rate, burst }), 1, Op::Take);
    BucketCharge::new(RuleName::new(rule), Key::of(key.as_bytes()).into_owned(), charge)
}

fn through(proxy: &Proxy) -> Store {
    Store::open(&*format!("redis://{}", proxy.address()))
}

fn owner<'a>(redis: &'a Redis, line: &BucketCharge) -> (&'a Server, &'a Server) {
    let shard = usize::from(Bucket::of(line).slot()) * 3 / 16384;
    (&redis.servers()[shard], &redis.servers()[(shard + 1) % 3])
}

#[test]
#[ignore = "needs redis-server"]
fn a_call_whose_reply_is_lost_is_not_sent_again() {
    let redis = Redis::start(Form::Standalone);
    let proxy = Proxy::to(redis.servers()[0].port());
    let (store, line) = (through(&proxy), line("r", "k", 10));
    assert_eq!(store.take(&line), Ok(9));
    proxy.lose_replies();
    assert!(store.take(&line).unwrap_err().may_be_charged);
    proxy.heal();
    assert_eq!(store.left(&line), 8);
}

#[test]
#[ignore = "needs redis-server"]
fn a_call_that_outlasts_a_partition_charges_nothing() {
    let redis = Redis::start(Form::Standalone);
    let proxy = Proxy::to(redis.servers()[0].port());
    let (store, line) = (through(&proxy), line("r", "k", 10));
    assert_eq!(store.take(&line), Ok(9));
    proxy.black_hole();
    let sent = Instant::now();
    assert!(store.take(&line).unwrap_err().may_be_charged);
    assert!(!store.take(&line).unwrap_err().may_be_charged, "the server is known to be down");
    std::thread::sleep(Duration::from_millis(1100).saturating_sub(sent.elapsed()));
    proxy.heal();
    wait_until("the call arrives", || {
        redis.servers()[0].info("cmdstat_evalsha").starts_with("calls=2,")
    });
    assert_eq!(store.left(&line), 9);
}

#[test]
#[ignore = "needs redis-server"]
fn a_flushed_script_and_a_restart_are_mended() {
    let redis = Redis::start(Form::Standalone);
    let (store, server, line) =
        (Store::open(&*redis.url()), &redis.servers()[0], line("r", "k", 10));
    assert_eq!(store.take(&line), Ok(9));
    server.order(&["SCRIPT", "FLUSH"]);
    assert_eq!(store.take(&line), Ok(8));
    server.kill();
    wait_until("it is known to be down", || !store.take(&line).unwrap_err().may_be_charged);
    server.restart();
    assert_eq!(store.left(&line), 10);
}

#[test]
#[ignore = "needs redis-server"]
fn a_full_redis_and_a_replica_refuse_charges_and_heartbeats_whole() {
    let (redis, other) = (Redis::start(Form::Standalone), Redis::start(Form::Standalone));
    let (store, server, line) =
        (Store::open(&*redis.url()), &redis.servers()[0], line("r", "k", 10));
    let assert_refused = |code: &str| {
        for failure in [store.take(&line).unwrap_err(), store.beat(1, Some(b""), 0).unwrap_err()] {
            assert!(failure.cause.contains(code) && !failure.may_be_charged, "{failure:?}");
        }
    };
    assert_eq!(store.take(&line), Ok(9));
    server.order(&["CONFIG", "SET", "maxmemory", "1"]);
    assert_refused("OOM");
    server.order(&["CONFIG", "SET", "maxmemory", "0"]);
    assert_eq!(store.take(&line), Ok(8));
    server.order(&["REPLICAOF", "127.0.0.1", &other.servers()[0].port().to_string()]);
    assert_refused("READONLY");
}

#[test]
#[ignore = "needs redis-server"]
fn a_calendar_window_is_that_of_the_servers_clock() {
    let redis = Redis::start(Form::Standalone);
    let mut connection = redis::Client::open(redis.url()).unwrap().get_connection().unwrap();
    let span = Span::Days(1, Zone::named("Asia/Shanghai").unwrap());
    let mut line = line("r", "k", 1);
    line.charge.quota = Quota::FixedWindow(FixedWindow { limit: 5, span });
    let mut arguments = Arguments::default();
    arguments.push([(Bucket::of(&line), line.charge)].into_iter());
    let mut call = |now| {
        let mut command = redis::cmd("EVAL");
        arguments.write(command.arg(wire::SETTLE.text), &Keys::new("sg").unwrap(), now);
        arguments.read(&command.query::<Vec<u8>>(&mut connection).unwrap()).unwrap()
    };
    let (now, verdicts) =
        call(Timestamp::from(jiff::Timestamp::now()) + Micros::from_secs(30 * 3600));
    assert_eq!(verdicts, None);
    let verdict = call(now).1.unwrap()[0];
    assert_eq!(
        (verdict.level.remaining, verdict.at + verdict.level.reset),
        (4, span.window_at(now).end)
    );
}

#[test]
#[ignore = "needs redis-server"]
fn nodes_read_each_others_posts_and_one_document() {
    let redis = Redis::start(Form::Standalone);
    let store = Store::open(&*redis.url());
    assert_eq!(store.beat(1, Some(b"one"), 0).unwrap().document, None);
    assert_eq!(store.beat(u64::MAX, None, 0).unwrap().posts, [(NodeId(1), b"one".into())]);
    wait_until("the post runs out", || {
        store.beat(2, Some(b"\xff"), 0).unwrap().posts == [(NodeId(2), vec![255])]
    });
    assert_eq!(store.beat(2, None, 0).unwrap().posts, []);

    let swap =
        |seen, text: &str| store.runtime.block_on(store.backend.swap_document(seen, text.into()));
    let [a, c] = ["a", "c"].map(|text| Document::new(text).revision);
    assert_eq!([swap(0, "a"), swap(0, "b"), swap(a, "c")], [Ok(true), Ok(false), Ok(true)]);
    let news = |revision| store.beat(1, None, revision).unwrap().document;
    assert_eq!([news(a), news(c)], [Some(Document::new("c")), None]);
    redis.servers()[0].order(&["FLUSHALL"]);
    assert_eq!(news(c), Some(Document::default()));
}

#[test]
#[ignore = "needs redis-server"]
fn a_cluster_spreads_keys_and_settles_across_slots_all_or_nothing() {
    let redis = Redis::start(Form::Cluster);
    let store = Store::open(&*redis.url());
    let keys: Vec<_> = (0..900).map(|n| vec![line("spread", &format!("{{same}}{n}"), 1)]).collect();
    assert_eq!(store.admitted(&keys), 900);
    for server in redis.servers() {
        assert!((250..350).contains(&server.call(&["DBSIZE"]).parse::<u32>().unwrap()));
    }

    let total = line("total", "all", 10);
    let request = |user: &str| vec![total.clone(), line("user", user, 2)];
    assert_ne!(Bucket::of(&total).slot(), Bucket::of(&request("flood")[1]).slot());
    assert_eq!(store.admitted(&vec![request("flood"); 300]), 2);
    assert_eq!(store.left(&total), 8);
    // All twenty see room in the total, and twelve then lose the race for it.
    let racers: Vec<_> = (0..20).map(|user| request(&user.to_string())).collect();
    assert_eq!(store.admitted(&racers), 8);
    assert_eq!(racers.iter().map(|request| 2 - store.left(&request[1])).sum::<u64>(), 8);

    let failure =
        Store::open(&*format!("redis://127.0.0.1:{}", owner(&redis, &total).1.port())).take(&total);
    assert!(failure.unwrap_err().cause.contains("use redis+cluster://"));
}

#[test]
#[ignore = "needs redis-server"]
fn usage_follows_a_slot_that_moves() {
    let redis = Redis::start(Form::Cluster);
    let store = Store::open(&*redis.url());
    let (old, new) = (line("old", "k", 10), line("new", "k", 3));
    let (slot, (from, to)) = (Bucket::of(&old).slot(), owner(&redis, &old));
    assert_eq!(store.take(&old), Ok(9));
    redis.begin_move(slot, from, to);
    assert_eq!(store.admitted(&vec![vec![old.clone(), new.clone()]; 5]), 3);
    assert_eq!((store.left(&old), store.left(&new)), (6, 0));
    redis.finish_move(slot, from, to);
    assert_eq!((store.take(&old), store.left(&new)), (Ok(5), 0));
}

fn needs_the_password_and_the_authority(form: Form) {
    let redis = Redis::start_secured(form, Security { password: Some("p@ss/w0rd"), tls: true });
    let line = line("r", "k", 10);
    let take = |url: &str, ca_file| Store::open(StoreOptions { ca_file, ..url.into() }).take(&line);
    let url = redis.url();
    assert_eq!(take(&url, redis.ca_file()), Ok(9));

    for server in redis.servers() {
        let commands = "+evalsha +eval +time +get +set +cluster|slots +asking".split(' ');
        let user = ["ACL", "SETUSER", "app", "on", ">0ther", "~sg:*"];
        server.order(&user.into_iter().chain(commands).collect::<Vec<_>>());
    }
    let options = if form == Form::Sentinel { "?sentinel_password=p%40ss/w0rd" } else { "" };
    assert_eq!(take(&(url.replace(":p@ss/w0rd", "app:0ther") + options), redis.ca_file()), Ok(8));

    for (url, ca_file, cause) in [
        (url.replace("p@ss", "wr0ng"), redis.ca_file(), "WRONGPASS"),
        (url.replace(":p@ss/w0rd@", ""), redis.ca_file(), "needs a password"),
        (url.clone(), None, "certificate"),
    ] {
        let failure = take(&url, ca_file).unwrap_err();
        assert!(failure.cause.contains(cause) && !failure.cause.contains("w0rd"), "{failure:?}");
        assert!(!failure.may_be_charged);
    }
}

#[test]
#[ignore = "needs redis-server and openssl"]
fn a_secured_server_needs_the_password_and_the_authority() {
    needs_the_password_and_the_authority(Form::Standalone);
}

#[test]
#[ignore = "needs redis-server and openssl"]
fn secured_sentinels_need_the_password_and_the_authority() {
    needs_the_password_and_the_authority(Form::Sentinel);
}

#[test]
#[ignore = "needs redis-server and openssl"]
fn a_secured_cluster_needs_the_password_and_the_authority() {
    needs_the_password_and_the_authority(Form::Cluster);
}
