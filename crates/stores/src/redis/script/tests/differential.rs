//! Random timelines through both the Rust algorithms and the Lua, comparing every verdict.

use std::collections::HashMap;

use fastrand::Rng;
use sluicegate_core::algorithm::{CLOCK_STEP_MIN, Judgement, Usage};
use sluicegate_core::record::{Claimant, RecordOp, Tally};
use sluicegate_core::*;

use super::super::stored;
use super::{Bucket, Keys, Line, Rig, line};

const TIMELINES: u64 = 243;
const CALLS: usize = 40;
const ZONES: [&str; 4] = ["UTC", "Asia/Shanghai", "America/New_York", "Australia/Lord_Howe"];

/// Draws a timeline's numbers from ranges that make its requests meet their limits.
struct Dice {
    rng: Rng,
    /// The most tokens in a size.
    tokens: u64,
    /// The longest period.
    micros: u64,
    /// Whether nearly every charge is a take or a stamp, so that whole batches are plain.
    is_plain: bool,
}

impl Dice {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let tokens = rng.choice([3, 12, 12, 5000, 1 << 40, TOKENS_MAX]).unwrap();
        let micros = rng.choice([20, 1_000_000, 3_600_000_000, 1 << 42]).unwrap();
        Self { rng, tokens, micros, is_plain: seed % 5 == 4 }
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
            7 => Quota::Record(period),
            8 => Quota::Tally(Tally { list: 0, until: Timestamp(1 << 52), limit: Some(limit) }),
            _ => Quota::WarmUp(WarmUp {
                rate,
                period: self.time(),
                cold_factor_permille: self.rng.u32(1000..6000),
                saves: self.time(),
                max_wait: self.wait(),
            }),
        }
    }

    /// `past` has earlier charges to the same bucket.
    fn op(&mut self, quota: &Quota, past: &[(Op, Verdict)], now: Timestamp) -> Op {
        let recent = &past[past.len().saturating_sub(4)..];
        let earlier = self.rng.choice(recent);
        let at = earlier.map_or(now, |(_, verdict)| verdict.at);
        let id = if let Some(&(Op::Hold(id), _)) = earlier { id } else { HoldId([0; 16]) };
        let holds = quota.family() == Family::Holds;
        let nonce = self.rng.u32(..4) / 3;
        let claimant = Claimant { fingerprint: [self.rng.u8(..4) / 3; 16], nonce };
        let on_record = [
            RecordOp::Stamp(nonce),
            RecordOp::Stamp(nonce),
            RecordOp::Unstamp(nonce),
            RecordOp::Claim(claimant),
            RecordOp::Claim(claimant),
            RecordOp::Reserve(claimant),
            RecordOp::Recall(claimant),
            RecordOp::Write(claimant),
            RecordOp::Settle,
            RecordOp::Withdraw(claimant),
        ];
        let record_ops = if self.is_plain { 1 } else { on_record.len() };
        match self.rng.u8(..38) {
            7.. if matches!(quota, Quota::Record(_)) => {
                Op::Record(on_record[self.rng.usize(..record_ops)])
            }
            36.. => Op::Return { at },
            _ if self.is_plain && self.rng.u8(..30) > 0 => Op::Take,
            0..2 => Op::Peek,
            2 => Op::Force,
            3 => Op::Refund,
            4..7 => Op::Undo { at },
            7..12 if !holds => Op::Lease(self.renewal(past)),
            12..14 => Op::Redate { from: at, to: at - Micros(self.time().0 / 4) },
            14..17 => Op::Borrow { max_wait: self.time() },
            17..19 => Op::Backdate { age: self.wait() },
            19..21 => Op::Queue { after: self.time() },
            21 if self.rng.u8(..4) == 0 => self.rng.choice([Op::Reset, Op::Clear]).unwrap(),
            22..27 if holds => Op::Release { id, at },
            _ if holds => Op::Hold(HoldId(self.rng.u128(..).to_le_bytes())),
            _ => Op::Take,
        }
    }

    /// Renews the latest loan, if there is one.
    fn renewal(&mut self, past: &[(Op, Verdict)]) -> Renewal {
        let ttl = self.time().0.min(2_000_000) as u32;
        let Some((_, loan)) = past.iter().rfind(|(_, verdict)| verdict.grant.tokens > 0) else {
            return Renewal { ttl, ..Renewal::default() };
        };
        let lent = loan.grant.tokens.min(u32::MAX.into()) as u32;
        let spent = self.rng.u32(..=lent);
        let kept = self.rng.u32(..=lent - spent);
        Renewal { date: loan.at, spent, kept, returned: lent - spent - kept, ttl }
    }
}

struct Timeline<'a> {
    dice: Dice,
    rig: &'a mut Rig,
    /// Each rule's algorithm and quota.
    rules: Vec<(u8, Quota)>,
    usage: HashMap<Bucket, Usage>,
    past: HashMap<Bucket, Vec<(Op, Verdict)>>,
    /// Whether the clock may step back. Redis alone follows such a step, so each call then starts from
    /// what it has stored.
    steps_back: bool,
    /// Whether no debt has passed 2^53 tokens and no date the year 2255, where the script rounds, and no
    /// hold outlasts its rule's `hold` by so much that the script shortens it.
    is_in_range: bool,
}

impl Timeline<'_> {
    fn pass_time(&mut self) {
        let (step, now) = (self.dice.time().0, self.rig.now);
        self.rig.now = match self.dice.rng.u8(..20) {
            0..2 if self.steps_back => now - Micros(step / 8),
            2 => now + Micros(step),
            3..5 => now + Micros(1),
            5..8 => now,
            _ => now + Micros(step / 12),
        };
    }

    fn edit_rules(&mut self) {
        for (algorithm, quota) in &mut self.rules {
            if self.dice.rng.u8(..12) == 0 {
                if *algorithm < 5 && !self.dice.is_plain && self.dice.rng.bool() {
                    *algorithm = self.dice.rng.u8(..5);
                }
                *quota = self.dice.quota(*algorithm);
            }
        }
    }

    fn request(&mut self) -> Vec<Line> {
        let mut request = Vec::<Line>::new();
        for _ in 0..self.dice.rng.usize(1..4) {
            let rule = self.dice.rng.usize(..self.rules.len());
            let charge = Charge::new(self.rules[rule].1, self.dice.cost(), Op::Take);
            let mut line = line(&rule.to_string(), charge);
            let past = self.past.entry(line.bucket).or_default();
            line.charge.op = self.dice.op(&charge.quota, past, self.rig.now);
            if line.charge.op.is_on_stamp() {
                line.charge.tokens = self.dice.rng.u64(..6) * 51;
            }
            if self.dice.rng.u8(..8) == 0 && !self.dice.is_plain {
                line.charge.mode = Mode::Shadow;
            }
            // A take has its bucket to itself.
            let takes = line.charge.op.takes() || line.charge.quota.family() == Family::Records;
            line.payload = Some(vec![self.dice.rng.u8(..); 3].into());
            if !request.iter().any(|it| it.bucket == line.bucket && (takes || it.charge.op.takes()))
            {
                request.push(line);
            }
        }
        request
    }

    /// Applies a request as the memory store does.
    fn in_rust(&mut self, request: &[Line]) -> Vec<Verdict> {
        let now = self.rig.now;
        let mut assess = |line: Line| {
            let usage = self.usage.entry(line.bucket).or_default();
            self.is_in_range &= usage.used(now) <= TOKENS_MAX;
            if let Quota::Concurrency(quota) = line.charge.quota {
                self.is_in_range &= usage.is_recovered_by(now + quota.hold + CLOCK_STEP_MIN);
            }
            let fit = usage.assess(&line.charge, now);
            self.is_in_range &= usage.used(now) <= TOKENS_MAX;
            (line, fit)
        };
        let mut fits: Vec<_> = request.iter().cloned().map(&mut assess).collect();
        let worst = |fits: &[(Line, Fit)]| {
            fits.iter().filter(|it| it.0.charge.can_deny()).map(|it| it.1).max().unwrap_or(Fit::NOW)
        };
        if let Fit::After(after) = worst(&fits) {
            for (line, fit) in &mut fits {
                let is_queue = matches!(line.charge.quota, Quota::LeakyBucket(_));
                if is_queue && line.charge.op.takes() && *fit < Fit::After(after) {
                    line.charge.op = Op::Queue { after };
                    *fit = assess(line.clone()).1;
                }
            }
        }
        let admitted = worst(&fits).fits();
        let apply = |(line, fit): (Line, Fit)| {
            let usage = self.usage.get_mut(&line.bucket).unwrap();
            let payload = line.payload.as_deref().unwrap();
            let (verdict, _) =
                usage.apply_with(&line.charge, payload, Judgement { fit, admitted }, now);
            self.is_in_range &=
                usage.used(now) < TOKENS_MAX && verdict.at.0 + self.dice.micros < TOKENS_MAX;
            self.past.entry(line.bucket).or_default().push((line.charge.op, verdict));
            verdict
        };
        fits.into_iter().map(apply).collect()
    }

    fn is_string(&mut self, bucket: Bucket) -> bool {
        let kind: String = self.rig.query(&[b"TYPE", self.rig.name(bucket).as_bytes()]);
        kind == "string"
    }

    fn stored(&mut self, bucket: Bucket) -> Usage {
        let value: Option<Vec<u8>> = self.rig.query(&[b"GET", self.rig.name(bucket).as_bytes()]);
        value.map(|value| stored::read(&value, self.rig.now).unwrap()).unwrap_or_default()
    }

    /// Compares one call of a few requests, and gives its verdicts; nothing once out of range.
    fn compare_call(&mut self, seed: u64) -> Option<Vec<Verdict>> {
        let now = self.rig.now;
        let count = self.dice.rng.usize(1..4);
        let known: Vec<_> = self.usage.keys().copied().collect();
        for &bucket in &known {
            if self.steps_back && self.is_string(bucket) {
                let stored = self.stored(bucket);
                self.usage.insert(bucket, stored);
            }
        }
        let request = |_| {
            self.edit_rules();
            self.request()
        };
        let requests: Vec<_> = (0..count).map(request).collect();
        // The script is not asked what is out of its range.
        let before = (self.usage.clone(), self.past.clone());
        requests.iter().for_each(|request| _ = self.in_rust(request));
        (self.usage, self.past) = before;
        self.is_in_range.then_some(())?;
        let mut all = Vec::new();
        for (at, answer) in self.rig.apply(&requests) {
            let expected = self.in_rust(&requests[at]);
            self.is_in_range.then_some(())?;
            assert_eq!(answer.unwrap()[..], expected, "seed {seed}, {now:?}, {at} of {requests:?}");
            all.extend(expected);
        }
        // No store adds a bucket that has fully refilled, and none may forget one before it has.
        self.usage.retain(|bucket, usage| known.contains(bucket) || !usage.is_recovered_by(now));
        for line in &requests.concat() {
            self.compare_stored(line, seed);
        }
        Some(all)
    }

    fn compare_stored(&mut self, line: &Line, seed: u64) {
        let now = self.rig.now;
        let usage = self.usage.get(&line.bucket).cloned().unwrap_or_default();
        if !usage.is_recovered_by(now) {
            let name = self.rig.name(line.bucket);
            let expiry = self.rig.query(&[b"HGET", b"expiries", name.as_bytes()]);
            let is_kept = usage.is_recovered_by(Timestamp(expiry)) || expiry >= Micros::MAX.0;
            assert!(is_kept, "seed {seed}: {usage:?} expires at {expiry}");
        }
        if !matches!(line.charge.quota, Quota::Concurrency(_) | Quota::Tally(_)) {
            let (stored, later) = (self.stored(line.bucket), now + Micros(self.dice.time().0 / 8));
            let peek = Charge { op: Op::Peek, ..line.charge };
            let [ours, theirs] = [&usage, &stored].map(|it| {
                let fit = it.clone().assess(&peek, later);
                it.clone().apply_with(&peek, &[], Judgement { fit, admitted: true }, later)
            });
            assert_eq!(ours, theirs, "seed {seed}: {line:?} left {stored:?}, not {usage:?}");
        }
    }
}

#[test]
#[ignore = "needs redis-server"]
fn the_script_keeps_the_state_of_the_rust() {
    let mut rig = Rig::start();
    let timelines =
        std::env::var("SLUICEGATE_TEST_TIMELINES").map_or(TIMELINES, |n| n.parse().unwrap());
    let mut verdicts = Vec::new();
    for seed in 0..timelines {
        let mut dice = Dice::new(seed);
        let mut rule = |algorithm| {
            let algorithm = if dice.is_plain && algorithm < 6 {
                0
            } else if dice.is_plain {
                7
            } else {
                algorithm
            };
            (algorithm, dice.quota(algorithm))
        };
        let rules = vec![rule((seed % 9) as u8), rule((seed / 9 % 9) as u8)];
        rig.now = Timestamp(dice.rng.u64(1_700_000_000_000_000..2_000_000_000_000_000));
        rig.keys = Keys::new(&seed.to_string(), FleetSecret::default()).unwrap();
        let mut timeline = Timeline {
            dice,
            rig: &mut rig,
            rules,
            usage: HashMap::new(),
            past: HashMap::new(),
            steps_back: seed % 4 == 0,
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
    assert!(verdicts.len() as u64 > timelines * 80, "{} verdicts", verdicts.len());
    assert!(share(|verdict| verdict.fit == Fit::NOW) > 30);
    assert!(share(|verdict| matches!(verdict.fit, Fit::RetryIn(_))) > 10);
    assert!(share(|verdict| verdict.grant.tokens > 0) > 1);
    assert!(share(|verdict| verdict.grant.carries) > 0);
}
