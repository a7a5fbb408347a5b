//! The library on the memory store, beside `governor`.

mod memory;
mod shapes;
mod store;

use std::hint::black_box;
use std::num::NonZeroU32;

use governor::clock::DefaultClock;
use governor::state::keyed::DashMapStateStore;
use governor::{DefaultKeyedRateLimiter, RateLimiter};
use sluicegate::{Limiter, Rules};
use sluicegate_bench::{SHORT_TURN, in_short_turns, nanos_per_call, row, table};

/// Keys of 14 characters, in a random order that is as long for few keys as for many.
struct Keys(Vec<String>);

impl Keys {
    const LENGTH: usize = 1 << 20;

    fn new(count: usize) -> Self {
        let length = if count > 100_000 { Self::LENGTH } else { 1 << 15 };
        let mut numbers: Vec<_> = (0..length).map(|number| number % count).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut numbers);
        Self::of(numbers.into_iter().map(key))
    }

    /// There must be a power of two of them.
    fn of(keys: impl Iterator<Item = String>) -> Self {
        Self(keys.collect())
    }

    #[inline]
    fn get(&self, call: usize) -> &String {
        &self.0[call & (self.0.len() - 1)]
    }

    /// Nanoseconds for each check, from one thread or from all of several together.
    fn time(&self, threads: usize, check: impl Fn(&String) -> bool + Sync) -> f64 {
        let run = |thread: usize| {
            nanos_per_call(SHORT_TURN, |call| _ = black_box(check(self.get(call + thread * 7919))))
        };
        std::thread::scope(|scope| {
            let others: Vec<_> =
                (1..threads).map(|thread| scope.spawn(move || run(thread))).collect();
            let nanos =
                [run(0)].into_iter().chain(others.into_iter().map(|other| other.join().unwrap()));
            1.0 / nanos.map(f64::recip).sum::<f64>()
        })
    }

    /// Has `check` meet every key, so that what is timed is not the first sight of it.
    fn warm(&self, check: impl Fn(&String) -> bool) {
        self.0.iter().for_each(|key| _ = check(key));
    }
}

fn key(number: usize) -> String {
    format!("m-{:012}", number as u64 * 2_654_435_761 % 1_000_000_000_000)
}

fn limiter(rules: &str) -> Limiter {
    Limiter::new(Rules::parse(&format!("rules: [{rules}]")).unwrap())
}

/// One token a minute and a burst that no run uses up: every check is admitted and no bucket is reclaimed.
const ROOMY: &str = "limit: 1/min, burst: 200000000";

fn roomy() -> governor::Quota {
    governor::Quota::per_minute(NonZeroU32::MIN).allow_burst(NonZeroU32::new(200_000_000).unwrap())
}

fn default_governor() -> DefaultKeyedRateLimiter<String> {
    RateLimiter::keyed(roomy())
}

fn tuned_governor()
-> RateLimiter<String, DashMapStateStore<String, foldhash::fast::RandomState>, DefaultClock> {
    RateLimiter::dashmap_with_hasher(roomy(), foldhash::fast::RandomState::default())
}

fn one_rule() {
    let columns = [
        "Keys",
        "Threads",
        "sluicegate",
        "governor",
        "governor, foldhash",
        "Against governor",
        "Against foldhash",
    ];
    table("One keyed token bucket, ns a check", &columns);
    for count in [1, 20_000, 1_000_000] {
        let keys = Keys::new(count);
        let handle = limiter(&format!("{{name: merchant, per: [merchant], {ROOMY}}}"))
            .rule("merchant")
            .unwrap();
        let (default, tuned) = (default_governor(), tuned_governor());
        keys.warm(|key| handle.check(key).is_allowed());
        keys.warm(|key| default.check_key(key).is_ok());
        keys.warm(|key| tuned.check_key(key).is_ok());
        for threads in [1, 2] {
            let [ours, default, tuned] = in_short_turns([
                &mut || keys.time(threads, |key| handle.check(key).is_allowed()),
                &mut || keys.time(threads, |key| default.check_key(key).is_ok()),
                &mut || keys.time(threads, |key| tuned.check_key(key).is_ok()),
            ]);
            row(&[
                &count,
                &threads,
                &nanos(ours),
                &nanos(default),
                &nanos(tuned),
                &times(default / ours),
                &times(tuned / ours),
            ]);
        }
    }
}

fn batch() {
    const BATCH: usize = 256;
    table(
        "Batches of 256 keys, ns a check",
        &["Keys", "sluicegate", "governor, foldhash", "Against foldhash"],
    );
    for count in [1, 20_000, 1_000_000] {
        let (keys, tuned) = (Keys::new(count), tuned_governor());
        let handle = limiter(&format!("{{name: merchant, per: [merchant], {ROOMY}}}"))
            .rule("merchant")
            .unwrap();
        keys.warm(|key| handle.check(key).is_allowed());
        keys.warm(|key| tuned.check_key(key).is_ok());
        let time = |admitted: &dyn Fn(&[String]) -> usize| {
            let (started, mut batches) =
                (std::time::Instant::now(), keys.0.chunks(BATCH).cycle().enumerate());
            let done = batches.find(|(_, batch)| {
                black_box(admitted(batch)) == 0 || started.elapsed() >= SHORT_TURN
            });
            started.elapsed().as_nanos() as f64 / ((done.expect("it cycles").0 + 1) * BATCH) as f64
        };
        let [ours, tuned] = in_short_turns([
            &mut || {
                time(&|batch| handle.check_many(batch).iter().filter(|it| it.is_allowed()).count())
            },
            &mut || time(&|batch| batch.iter().filter(|key| tuned.check_key(key).is_ok()).count()),
        ]);
        row(&[&count, &nanos(ours), &nanos(tuned), &times(tuned / ours)]);
    }
}

fn three_rules() {
    table(
        "Full matching, three rules apply, ns a check",
        &["Keys", "sluicegate", "Three checks on governor, foldhash", "Against foldhash"],
    );
    for count in [1, 20_000, 1_000_000] {
        let (keys, api) = (Keys::new(count), "preorder".to_owned());
        let limiter = limiter(&format!(
            "{{name: api, match: {{api: preorder}}, per: [api], {ROOMY}}},
             {{name: merchant, match: {{api: preorder}}, per: [merchant], {ROOMY}}},
             {{name: user, match: {{user: '*'}}, per: [user], {ROOMY}}}"
        ));
        let governors = [(); 3].map(|()| tuned_governor());
        let ours = |key: &String| {
            limiter.check(&[("api", api.as_str()), ("merchant", key), ("user", key)]).is_allowed()
        };
        let theirs = |key: &String| {
            governors
                .iter()
                .zip([&api, key, key])
                .all(|(governor, key)| governor.check_key(key).is_ok())
        };
        keys.warm(ours);
        keys.warm(theirs);
        let [ours, theirs] =
            in_short_turns([&mut || keys.time(1, ours), &mut || keys.time(1, theirs)]);
        row(&[&count, &nanos(ours), &nanos(theirs), &times(theirs / ours)]);
    }
}

fn nanos(nanos: f64) -> String {
    format!("{nanos:.1}")
}

fn times(ratio: f64) -> String {
    format!("{ratio:.2}x")
}

fn main() {
    let wanted: Vec<_> = std::env::args().skip(1).collect();
    if let [flag, contender, count] = &wanted[..]
        && flag == memory::CHILD_FLAG
    {
        return memory::measure(contender, count.parse().unwrap());
    }
    sluicegate_bench::run_parts(&[
        ("one-rule", one_rule),
        ("batch", batch),
        ("three-rules", three_rules),
        ("memory", memory::table_of_sizes),
        ("algorithms", shapes::algorithms),
        ("shapes", shapes::shapes),
        ("store", store::growth_reloads_and_restart),
    ]);
}
