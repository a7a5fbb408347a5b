use sluicegate_core::{
    Charge, Concurrency, FixedWindow, HoldId, Key, LeakyBucket, Micros, Op, Quota, Rate,
    SlidingWindow, Span, TOKENS_MAX, TokenBucket, WarmUp,
};

use super::*;
use crate::{Limiter, Rules};

fn batch(key: &[u8], charges: impl IntoIterator<Item = Charge>) -> Vec<u8> {
    let entry =
        |charge| Entry { starts_request: true, rule: "r", key: Key::from_bytes(key), charge };
    let head = wire::encode(&Call::Settle { not_after: None });
    charges.into_iter().fold(head, |payload, charge| wire::append(payload, &entry(charge)))
}

fn window(limit: u64, period: u64) -> Quota {
    Quota::FixedWindow(FixedWindow { limit, span: Span::Every(Micros(period)) })
}

#[test]
fn an_address_is_shown_without_its_token() {
    let shown = |url: &str| {
        open(&url.into(), &Arc::new(Membership::new(NodeId(1)))).map(|remote| remote.address())
    };
    for (url, expected) in [
        ("sluicegate://hunter2@a:1, b ,[::1]:3/", "sluicegate://a:1,b:7401,[::1]:3"),
        ("Sluicegate://:hun/ter@2@a", "sluicegate://a:7401"),
        ("sluicegate+unix://hunter2@/run/sg.sock", "sluicegate+unix:///run/sg.sock"),
        ("sluicegate+unix:///run/a@b.sock", "sluicegate+unix:///run/a@b.sock"),
    ] {
        assert_eq!(shown(url).unwrap(), expected);
    }
    for url in [
        "sluicegate://",
        "sluicegate://a,",
        "sluicegate://a:hunter2",
        "sluicegate://a/hunter2",
        "sluicegate+unix://hunter2",
        "sluicegatex://a",
    ] {
        assert!(!shown(url).unwrap_err().to_string().contains("hunter2"), "{url}");
    }
}

#[test]
fn a_payload_out_of_bounds_is_refused_whole() {
    let limiter = Limiter::new(Rules::default());
    let good = Charge::new(window(5, 1 << 50), 1, Op::Take);
    for (payload, cause) in [
        (vec![], "empty"),
        (vec![wire::VERSION + 1, 0], "protocol 2"),
        (vec![wire::VERSION, 99], "malformed"),
        (batch(b"k", [good, Charge { quota: window(5, 0), ..good }]), "out of range"),
        (
            batch(b"k", [good, Charge { op: Op::Lease { ttl: Micros::MAX }, ..good }]),
            "out of range",
        ),
        (batch(&[0; 1025], [good]), "at most 1024 bytes"),
        (batch(b"k", vec![good; 16_385]), "at most 16384 lines"),
    ] {
        let refusal = limiter.serve_store(&payload, Permission::Change).err().unwrap();
        assert!(refusal.contains(cause), "{refusal}");
    }
    assert_eq!(limiter.memory_status().keys, 0);
}

#[test]
fn no_charge_however_extreme_or_damaged_makes_the_server_panic() {
    let (limiter, mut random) = (Limiter::new(Rules::default()), fastrand::Rng::with_seed(3));
    let (mut settled, mut refused) = (0, 0);
    for _ in 0..20_000 {
        let mut number =
            || random.choice([0, 1, 7, 1_000_000, 1 << 52, TOKENS_MAX, u64::MAX]).unwrap();
        let [a, b, c, d, e, f, tokens] = std::array::from_fn(|_| number());
        let Some(rate) = Rate::new(a, Micros(b)) else { continue };
        let (bucket, period, at) = (TokenBucket { rate, burst: c }, Micros(d), Timestamp(e));
        let quotas = [
            Quota::TokenBucket(bucket),
            Quota::Throttle(bucket),
            Quota::LeakyBucket(LeakyBucket { rate, max_wait: period }),
            Quota::SlidingWindow(SlidingWindow { limit: c, period, sub_windows: a as u32 }),
            window(c, d),
            Quota::Concurrency(Concurrency { limit: c, hold: period }),
            Quota::WarmUp(WarmUp {
                rate,
                period,
                cold_factor_permille: c as u32,
                saves: Micros(e),
                max_wait: Micros(f),
            }),
        ];
        let id = HoldId([0; 16]);
        let ops = [
            Op::Take,
            Op::Hold(id),
            Op::Borrow { max_wait: Micros(f) },
            Op::Peek,
            Op::Force,
            Op::Refund,
            Op::Undo { at },
            Op::Release { id, at },
            Op::Lease { ttl: Micros(f) },
            Op::Redate { from: at, to: Timestamp(f) },
            Op::Reset,
        ];
        let charge =
            Charge::new(random.choice(quotas).unwrap(), tokens, random.choice(ops).unwrap());
        let mut payload = batch(&[random.u8(..8)], [charge; 2]);
        if random.u8(..4) == 0 {
            let place = random.usize(..payload.len());
            payload[place] = random.u8(..);
        }
        match limiter.serve_store(&payload, Permission::Change) {
            Ok(reply) => {
                settled += u32::from(wire::decode::<Reply>(&reply.wait()).unwrap().0.body.is_ok())
            }
            Err(_) => refused += 1,
        }
    }
    assert!(settled > 1000 && refused > 1000, "{settled} settled, {refused} refused");
}
