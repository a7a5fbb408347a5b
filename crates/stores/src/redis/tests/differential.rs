//! Random timelines through both the Rust algorithms and the Lua, comparing every verdict.

use std::collections::HashMap;

use fastrand::Rng;
use redis::{Connection, cmd};
use sluicegate_core::algorithm::Usage;
use sluicegate_core::*;
use sluicegate_testkit::redis::{Form, Redis};

use super::super::keys::{Bucket, Keys};
use super::super::wire::{Arguments, SETTLE};
use sluicegate_core::RuleName;
use sluicegate_core::store::BucketCharge;

/// Goes before the script. It takes the time from the last argument, and notes when each key would
/// expire by that clock in place of letting it.
const TEST_CLOCK: &str = "
local real, micros = redis.call, tonumber(table.remove(ARGV))
local redis = { call = function(command, key, ...)
  if command == 'TIME' then return { math.floor(micros / 1e6), micros % 1e6 } end
  if command ~= 'SET' and command ~= 'PEXPIRE' then return real(command, key, ...) end
  real('HSET', 'expiries', key, string.format('%.0f', micros + 1000 * select(-1, ...)))
  if command == 'SET' then real('SET', key, (...)) end
end }
";

const TIMELINES: u64 = 600;
const CALLS: usize = 40;
const ZONES: [&str; 4] = ["UTC", "Asia/Shanghai", "America/New_York", "Australia/Lord_Howe"];

/// Draws a timeline's numbers from ranges that make its requests meet their limits.
struct Dice {
    rng: Rng,
    /// The most tokens in a size.
    tokens: u64,
    /// The longest period.
    micros: u64,
}

impl Dice {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let tokens = rng.choice([3, 12, 12, 5000, 1 << 40, TOKENS_MAX]).unwrap();
        let micros = rng.choice([20, 1_000_000, 3_600_000_000, 1 << 42]).unwrap();
        Self { rng, tokens, micros }
    }

    fn up_to(&mut self, most: u64) -> u64 {
        match self.rng.u8(..6) {
            0 => most,
            1 => 1,
            _ => self.rng.u64(1..=most.max(1)),
        }
    }

    fn size(&mut self) -> u64 {
        self.up_to(self.tokens)
    }

    fn time(&mut self) -> Micros {
        Micros(self.up_to(self.micros))
    }

    fn wait(&mut self) -> Micros {
        if self.rng.bool() { self.time() } else { Micros::ZERO }
    }

    fn cost(&mut self) -> u64 {
        match self.rng.u8(..40) {
            0 => TOKENS_MAX + 1,
            1 => 0,
            2..8 => self.size(),
            _ => self.up_to(self.tokens / 6),
        }
    }

    fn quota(&mut self, algorithm: u8) -> Quota {
        let (limit, period) = (self.size(), self.time());
        let rate = Rate::new(self.size(), period).unwrap();
        let zone = Zone::named(self.rng.choice(ZONES).unwrap()).unwrap();
        match algorithm {
            0 => Quota::TokenBucket(TokenBucket { rate, burst: limit }),
            1 => Quota::Throttle(TokenBucket { rate, burst: limit }),
            2 => Quota::LeakyBucket(LeakyBucket { rate, max_wait: self.wait().min(period) }),
            3 => {
                let sub_windows = self.rng.choice([1, 4, 20]).unwrap();
                Quota::SlidingWindow(SlidingWindow { limit, period, sub_windows })
            }
            4 => {
                let spans = [
                    Span::Every(period),
                    Span::Every(period),
                    Span::Days(self.rng.u16(1..8), zone),
                    Span::Months(self.rng.u16(1..3), zone),
                ];
                Quota::FixedWindow(FixedWindow { limit, span: self.rng.choice(spans).unwrap() })
            }
            5 => Quota::Concurrency(Concurrency { limit, hold: period }),
            _ => Quota::WarmUp(WarmUp {
                rate,
                period: self.time(),
                cold_factor_permille: self.rng.u32(1000..6000),
                saves: self.time(),
                max_wait: self.wait(),
            }),
        }
    }

    /// `past` has the hold and the date of earlier charges to the same bucket.
    fn op(&mut self, quota: &Quota, past: &[(HoldId, Timestamp)], now: Timestamp) -> Op {
        let recent = &past[past.len().saturating_sub(4)..];
        let (id, at) = self.rng.choice(recent).copied().unwrap_or((HoldId([0; 16]), now));
        let holds = quota.family() == Family::Holds;
        match self.rng.u8(..30) {
            0..2 => Op::Peek,
            2 => Op::Force,
            3 => Op::Refund,
            4..7 => Op::Undo { at },
            7..10 => Op::Lease { ttl: self.time() },
            10..12 => Op::Redate { from: at, to: at - Micros(self.time().0 / 4) },
            12..14 => Op::Borrow { max_wait: self.time() },
            14 if self.rng.u8(..4) == 0 => Op::Reset,
            15..20 if holds => Op::Release { id, at },
            _ if holds => Op::Hold(HoldId(self.rng.u128(..).to_le_bytes())),
            _ => Op::Take,
        }
    }
}

struct Timeline<'a> {
    dice: Dice,
    connection: &'a mut Connection,
    script: &'a str,
    keys: Keys,
    now: Timestamp,
    /// Each rule's algorithm and quota.
    rules: Vec<(u8, Quota)>,
    usage: HashMap<Bucket, Usage>,
    past: HashMap<Bucket, Vec<(HoldId, Timestamp)>>,
    /// Whether no debt has passed 2^53 tokens and no date the year 2255. Past those the script rounds.
    is_in_range: bool,
}

impl Timeline<'_> {
    fn pass_time(&mut self) {
        let step = self.dice.time().0;
        self.now = match self.dice.rng.u8(..20) {
            0 => self.now - Micros(step / 8),
            1 => self.now + Micros(step),
            2..5 => self.now + Micros(1),
            5..8 => self.now,
            _ => self.now + Micros(step / 12),
        };
    }

    fn edit_rules(&mut self) {
        for (algorithm, quota) in &mut self.rules {
            if self.dice.rng.u8(..12) == 0 {
                if *algorithm < 5 && self.dice.rng.bool() {
                    *algorithm = self.dice.rng.u8(..5);
                }
                *quota = self.dice.quota(*algorithm);
            }
        }
    }

    fn request(&mut self) -> Vec<(Bucket, Charge)> {
        let mut request = Vec::<(Bucket, Charge)>::new();
        for _ in 0..self.dice.rng.usize(1..4) {
            let rule = self.dice.rng.usize(..self.rules.len());
            let mut charge = Charge::new(self.rules[rule].1, self.dice.cost(), Op::Take);
            let bucket =
                Bucket::of(&BucketCharge::new(RuleName::new(&rule.to_string()), Key::SHARED, charge));
            charge.op = self.dice.op(&charge.quota, self.past.entry(bucket).or_default(), self.now);
            if self.dice.rng.u8(..8) == 0 {
                charge.mode = Mode::Shadow;
            }
            if !request.iter().any(|(other, earlier)| *other == bucket && earlier.op.takes()) {
                request.push((bucket, charge));
            }
        }
        request
    }

    /// Settles as the memory store does.
    fn in_rust(&mut self, request: &[(Bucket, Charge)]) -> Vec<Verdict> {
        let now = self.now;
        let assess = |(bucket, charge): &(Bucket, _)| {
            let usage = self.usage.entry(*bucket).or_default();
            let fit = usage.assess(charge, now);
            self.is_in_range &= usage.used(now) <= TOKENS_MAX;
            fit
        };
        let fits: Vec<_> = request.iter().map(assess).collect();
        let admitted =
            request.iter().zip(&fits).all(|((_, charge), fit)| fit.fits() || !charge.can_deny());
        let settle = |((bucket, charge), fit): (&(Bucket, Charge), _)| {
            let usage = self.usage.get_mut(bucket).unwrap();
            usage.assess(charge, now);
            let verdict = usage.settle(charge, Some((fit, admitted)), now);
            self.is_in_range &=
                usage.used(now) <= TOKENS_MAX && verdict.at.0 + self.dice.micros < TOKENS_MAX;
            let id = if let Op::Hold(id) = charge.op { id } else { HoldId([0; 16]) };
            self.past.entry(*bucket).or_default().push((id, verdict.at));
            verdict
        };
        request.iter().zip(fits).map(settle).collect()
    }

    fn in_lua(&mut self, arguments: &Arguments) -> Vec<Verdict> {
        let mut command = cmd("EVALSHA");
        arguments.write(command.arg(self.script), &self.keys, self.now);
        let reply: Vec<u8> = command.arg(self.now.0).query(self.connection).unwrap();
        arguments.read(&reply).unwrap().1.unwrap()
    }

    /// Compares one call of a few requests, and gives its verdicts; nothing once out of range.
    fn compare_call(&mut self, seed: u64) -> Option<Vec<Verdict>> {
        let stored: Vec<_> = self.usage.keys().copied().collect();
        let (mut arguments, mut expected, mut charges) = (Arguments::default(), vec![], vec![]);
        self.is_in_range &= self.usage.values().all(|usage| usage.used(self.now) <= TOKENS_MAX);
        for _ in 0..self.dice.rng.usize(1..4) {
            self.edit_rules();
            let request = self.request();
            arguments.push(request.iter().copied());
            expected.extend(self.in_rust(&request));
            charges.extend(request);
        }
        self.is_in_range.then_some(())?;
        let now = self.now;
        for ((verdict, expected), (_, charge)) in
            self.in_lua(&arguments).iter().zip(&expected).zip(&charges)
        {
            assert_eq!(verdict, expected, "seed {seed}, {now:?}, {charge:?} among {charges:?}");
        }
        // No store adds a bucket that is as good as new, and none may forget one before it is.
        self.usage.retain(|bucket, usage| stored.contains(bucket) || !usage.is_recovered_by(now));
        for (bucket, usage) in self.usage.iter().filter(|(_, usage)| !usage.is_recovered_by(now)) {
            let mut name = String::new();
            self.keys.name(*bucket, &mut name);
            let expiry = cmd("HGET").arg("expiries").arg(name).query(self.connection).unwrap();
            let is_kept = usage.is_recovered_by(Timestamp(expiry)) || expiry >= Micros::MAX.0;
            assert!(is_kept, "seed {seed}: {usage:?} expires at {expiry}");
        }
        Some(expected)
    }
}

#[test]
#[ignore = "needs redis-server"]
fn the_script_gives_the_verdicts_of_the_rust() {
    let redis = Redis::start(Form::Standalone);
    let mut connection = redis::Client::open(redis.url()).unwrap().get_connection().unwrap();
    let text = [TEST_CLOCK, SETTLE.text].concat();
    let script: String = cmd("SCRIPT").arg("LOAD").arg(text).query(&mut connection).unwrap();
    let timelines =
        std::env::var("SLUICEGATE_TEST_TIMELINES").map_or(TIMELINES, |n| n.parse().unwrap());
    let mut verdicts = Vec::new();
    for seed in 0..timelines {
        let mut dice = Dice::new(seed);
        let mut rule = |algorithm| (algorithm, dice.quota(algorithm));
        let rules = vec![rule((seed % 7) as u8), rule((seed / 7 % 7) as u8)];
        let mut timeline = Timeline {
            now: Timestamp(dice.rng.u64(1_700_000_000_000_000..2_000_000_000_000_000)),
            dice,
            connection: &mut connection,
            script: &script,
            keys: Keys::new(&seed.to_string()).unwrap(),
            rules,
            usage: HashMap::new(),
            past: HashMap::new(),
            is_in_range: true,
        };
        let call = |_| {
            timeline.pass_time();
            timeline.compare_call(seed)
        };
        verdicts.extend((0..CALLS).map_while(call).flatten());
    }
    let share =
        |is: fn(&Verdict) -> bool| verdicts.iter().filter(|v| is(v)).count() * 100 / verdicts.len();
    assert!(verdicts.len() as u64 > timelines * 100, "{} verdicts", verdicts.len());
    assert!(share(|verdict| verdict.fit == Fit::NOW) > 30);
    assert!(share(|verdict| matches!(verdict.fit, Fit::RetryIn(_))) > 10);
    assert!(share(|verdict| verdict.grant.tokens > 0) > 1);
}
