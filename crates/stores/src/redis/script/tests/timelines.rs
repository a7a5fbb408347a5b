//! What the script does that the algorithms alone do not.

use sluicegate_core::store::{FailureKind, Verdicts};
use sluicegate_core::*;

use super::{Rig, line};

const MINUTE: Micros = Micros::from_secs(60);
const HOUR: Micros = Micros::from_secs(3600);
const DAY: Micros = Micros::from_secs(86_400);

fn token(limit: u64, period: Micros) -> Quota {
    Quota::TokenBucket(TokenBucket { rate: Rate::new(limit, period).unwrap(), burst: limit })
}

fn leaky(limit: u64, period: Micros, max_wait: Micros) -> Quota {
    Quota::LeakyBucket(LeakyBucket { rate: Rate::new(limit, period).unwrap(), max_wait })
}

fn sliding(limit: u64, period: Micros) -> Quota {
    Quota::SlidingWindow(SlidingWindow { limit, period, sub_windows: 20 })
}

fn fixed(limit: u64, span: Span) -> Quota {
    Quota::FixedWindow(FixedWindow { limit, span })
}

fn concurrency(limit: u64, hold: Micros) -> Quota {
    Quota::Concurrency(Concurrency { limit, hold })
}

fn hold(id: u128) -> Op {
    Op::Hold(HoldId(id.to_be_bytes()))
}

fn bytes(hex: &str) -> Vec<u8> {
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
}

impl Rig {
    fn charge(&mut self, name: &str, quota: Quota, tokens: u64, op: Op) -> Verdict {
        self.call(&[vec![line(name, Charge::new(quota, tokens, op))]]).remove(0).unwrap()[0]
    }
}

/// Version 0.1 wrote these names and values, for costs of 1 and 2.
#[test]
#[ignore = "needs redis-server"]
fn buckets_stored_by_0_1_carry_over() {
    let mut rig = Rig::start();
    rig.now = Timestamp(1_798_887_588_310_257);
    let strings = [
        ("bHmj7o4Y2IUXBdCAgf5C", "019fac0e68146406002a7515"),
        ("7-CiZJjoRYuYCU7k9YmT", "0207cf000000141dd76000cf0006641427afa34c02cf000000141dd6526400"),
        ("COPE2h2m4c5IAzuWn-6x", "01ae8d792914640680969800"),
        ("O6xt1Ge6Wcy8C2x36k_7", "03cf0006640af00b8000cf000000141dd7600003"),
        ("aXiavvxavKgHoOXrP2iB", "05cf0006641427b11732ce01118f87ce02252c2b"),
        (
            "UN6m2eRSIQcPxWbOereU",
            "04cf0006641427b0863803d920\
             141b10f953901943000000000000f03fe0a810f9539019430000000000000040",
        ),
    ];
    for (digest, value) in strings {
        rig.query::<()>(&[b"SET", format!("sg:1:{{add}}{digest}").as_bytes(), &bytes(value)]);
    }
    let first = bytes("000000000000f03fd43149e650901943133be82ddf61b7728d965b5c32e59d1f");
    let second = bytes("0000000000000040dcc149e6509019432364f7e4bc83678a40db29f0c3a511d8");
    let (set, ends) =
        (b"sg:1:{add}wNSdFcpiQSuGNImI2GX_", [b"1798887888276597", b"1798887888285815"]);
    rig.query::<()>(&[b"ZADD", set, b"-3", b"", ends[0], &first, ends[1], &second]);

    let holds = concurrency(10, Micros::from_secs(300));
    for (name, quota, remaining) in [
        ("short", token(10, HOUR), 5),
        ("long", token(7, DAY), 2),
        ("leaky", leaky(6, MINUTE, MINUTE), 2),
        ("fixed", fixed(10, Span::Days(1, Zone::UTC)), 5),
        ("sliding", sliding(10, HOUR), 5),
        ("holds", holds, 5),
    ] {
        // The second verdict shows what the script made of the value.
        rig.charge(name, quota, 1, hold(1));
        assert_eq!(rig.charge(name, quota, 1, hold(2)).level.remaining, remaining, "{name}");
    }
    let id = HoldId(second[16..].try_into().unwrap());
    let release = Op::Release { id, at: Timestamp(1_798_887_888_285_815) };
    let released = rig.charge("holds", holds, 2, release);
    assert_eq!((released.fit, released.level.remaining), (Fit::NOW, 7));

    let warm_up = Quota::WarmUp(WarmUp {
        rate: Rate::new(10, MINUTE).unwrap(),
        period: Micros::from_secs(600),
        cold_factor_permille: 3000,
        saves: MINUTE,
        max_wait: Micros::ZERO,
    });
    let (date, booked) = (Timestamp(0x0006_6414_27b1_1732), Micros(0x0111_8f87));
    let wait = (date + booked).since(rig.now);
    assert_eq!(rig.charge("warm", warm_up, 1, Op::Take).fit, Fit::RetryIn(wait));
}

#[test]
#[ignore = "needs redis-server"]
fn a_clock_that_steps_back_shuts_a_limit_for_one_period_at_most_and_earns_nothing() {
    let mut rig = Rig::start();
    let second = Micros::SECOND;
    let rates = [token(50, second), sliding(50, second), fixed(50, Span::Every(second))];
    let short_steps = rates.map(|quota| (quota, Micros::from_secs(3)));
    let long_steps = rates.into_iter().chain([concurrency(50, second)]).map(|quota| (quota, HOUR));
    for (index, (quota, step)) in long_steps.chain(short_steps).enumerate() {
        let name = index.to_string();
        assert_eq!(rig.charge(&name, quota, 50, hold(1)).fit, Fit::NOW);
        rig.now = rig.now - step;
        assert_eq!(rig.charge(&name, quota, 50, hold(2)).fit, Fit::RetryIn(second), "{quota:?}");
        rig.now = rig.now + second;
        assert_eq!(rig.charge(&name, quota, 50, hold(3)).fit, Fit::NOW, "{quota:?}");
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_large_cost_on_a_full_concurrency_bucket_takes_few_commands() {
    let mut rig = Rig::start();
    let (quota, start) = (concurrency(3000, MINUTE), rig.now);
    for call in 0..30_u128 {
        rig.now = start + Micros(call as u64);
        let request = |id| vec![line("slots", Charge::new(quota, 1, hold(call * 100 + id)))];
        rig.call(&(0..100).map(request).collect::<Vec<_>>());
    }
    rig.query::<()>(&[b"CONFIG", b"RESETSTAT"]);
    // The 2,000th hold was made in the twentieth call, ten microseconds ago.
    assert_eq!(rig.charge("slots", quota, 2000, hold(0)).fit, Fit::RetryIn(Micros(MINUTE.0 - 10)));
    rig.now = rig.now + MINUTE;
    assert_eq!(rig.charge("slots", quota, 2000, hold(0)).level.remaining, 1000);
    let commands: u32 = rig.redis.servers()[0].info("total_commands_processed").parse().unwrap();
    assert!(commands < 25, "{commands} commands");
}

#[test]
#[ignore = "needs redis-server"]
fn every_queue_of_a_request_books_the_turn_at_which_it_goes() {
    let mut rig = Rig::start();
    let patience = Micros::from_secs(2);
    let bank = line("bank", Charge::new(leaky(10, Micros::SECOND, patience), 1, Op::Take));
    let user = |name| line(name, Charge::new(leaky(1, Micros::SECOND, patience), 1, Op::Take));
    let requests = ["a", "a", "b", "b", "c"].map(|name| vec![bank.clone(), user(name)]);
    let worst = |verdicts: Verdicts| verdicts[0].fit.max(verdicts[1].fit);
    let waits: Vec<_> = rig.call(&requests).into_iter().map(|it| worst(it.unwrap())).collect();
    let after = |millis| Fit::After(Micros::from_millis(millis));
    let too_late = Fit::RetryIn(Micros::from_millis(100));
    assert_eq!(waits, [after(0), after(1000), after(1100), too_late, after(1200)]);
}

#[test]
#[ignore = "needs redis-server"]
fn an_overrides_own_bucket_starts_from_the_usage_that_its_rule_kept_at_that_rate() {
    let mut rig = Rig::start();
    let own = |suffix| RuleName::new("user").variant(suffix).as_str();
    rig.charge("user", token(10, DAY), 10, Op::Take);
    assert!(!rig.charge(own("export"), token(10, DAY), 1, Op::Take).fit.fits());
    assert_eq!(rig.charge(own("import"), token(20, DAY), 1, Op::Take).level.remaining, 19);
    rig.charge("user", token(1000, Micros::SECOND), 1, Op::Take);
    assert!(!rig.charge(own("export"), token(10, DAY), 1, Op::Take).fit.fits());
}

#[test]
#[ignore = "needs redis-server"]
fn a_full_redis_serves_the_buckets_that_it_has_and_starts_no_more() {
    let mut rig = Rig::start();
    let (daily, slots) = (token(2, DAY), concurrency(2, MINUTE));
    rig.charge("daily", daily, 1, Op::Take);
    rig.charge("slots", slots, 1, hold(1));
    let billed = Quota::Tally(record::Tally { list: 0, until: rig.now + DAY, limit: None });
    rig.charge("billed", billed, 1, Op::Take);
    rig.redis.servers()[0].order(&["CONFIG", "SET", "maxmemory", "1"]);
    rig.is_full = true;

    let take = |name| line(name, Charge::new(daily, 1, Op::Take));
    let refused = rig.call(&[vec![take("daily"), take("new")]]).remove(0);
    assert_eq!(refused.unwrap_err().kind, FailureKind::Full);
    for (name, quota) in [("daily", daily), ("slots", slots)] {
        assert_eq!(rig.charge(name, quota, 1, hold(2)).fit, Fit::NOW, "{name}");
        assert!(!rig.charge(name, quota, 1, hold(3)).fit.fits(), "{name}");
    }
    let denied = rig.call(&[vec![take("daily"), take("new")]]).remove(0).unwrap();
    assert_eq!(denied.iter().map(|it| it.fit.fits()).collect::<Vec<_>>(), [false, true]);
    assert_eq!(rig.charge("new", daily, 1, Op::Peek).level.remaining, 2);

    let write_back = Op::Backdate { age: Micros::ZERO };
    assert_eq!(rig.charge("billed", billed, 1, write_back).level.total(), 2);
    let new_total = vec![line("new total", Charge::new(billed, 1, write_back))];
    assert_eq!(rig.call(&[new_total]).remove(0).unwrap_err().kind, FailureKind::Full);

    let total = super::Line { is_unbounded: false, ..take("total") };
    assert!(rig.call(&[vec![total]])[0].is_ok());
    assert_eq!(rig.charge("total", daily, 1, Op::Peek).level.remaining, 1);
}
