//! What the server's half refuses.

use sluicegate_core::engine::{Begun, Engine};
use sluicegate_core::memory::Memory;
use sluicegate_core::record::RecordOp;
use sluicegate_core::*;

use super::super::wire::{self, Body, Call, Entry, Reply};
use super::super::{Permission, serve};
use super::*;

fn batch(host: &Host, not_after: u64, key: &[u8], charges: &[Charge]) -> Vec<u8> {
    let entry = |charge| Entry {
        payload: None,
        starts_request: true,
        bucket: "r",
        key: Key::from_bytes(key),
        charge,
    };
    let sealing = host.sealing().unwrap().fingerprint();
    let head = wire::encode(&Call::Apply { not_after: Timestamp(not_after), sealing });
    charges.iter().fold(head, |payload, &charge| wire::append(payload, &entry(charge)))
}

fn window(period: u64) -> Charge {
    let quota = Quota::FixedWindow(FixedWindow { limit: 5, span: Span::Every(Micros(period)) });
    Charge::new(quota, 1, Op::Take)
}

fn body(host: &Host, payload: &[u8]) -> Result<Result<Body, Failure>, String> {
    let reply = serve(host, payload, Permission::CHANGE)?.wait().now_or_never().unwrap();
    Ok(wire::decode::<Reply>(&reply).unwrap().0.body)
}

#[test]
fn a_payload_out_of_bounds_is_refused_whole() {
    let (host, good) = (Host::new(None), window(1 << 50));
    let batch = |key: &[u8], charges: &[Charge]| batch(&host, u64::MAX, key, charges);
    let (time, date) = (Micros(u64::MAX), Timestamp(u64::MAX));
    let bad_ops = [
        Op::Lease(Renewal { ttl: u32::MAX, ..Renewal::default() }),
        Op::Lease(Renewal { date, ..Renewal::default() }),
        Op::Queue { after: time },
        Op::Borrow { max_wait: time },
        Op::Backdate { age: time },
        Op::Undo { at: date },
        Op::Redate { from: Timestamp::EPOCH, to: date },
        Op::Release { id: HoldId([0; 16]), at: Timestamp::EPOCH },
    ];
    let bad_ops = bad_ops.map(|op| (batch(b"k", &[good, Charge { op, ..good }]), "out of range"));
    for (payload, cause) in bad_ops.into_iter().chain([
        (vec![], "empty"),
        (vec![1, 0], "speaks store protocol 1"),
        (vec![wire::VERSION, 99], "malformed"),
        (batch(b"k", &[good, window(0)]), "out of range"),
        (batch(&[0; 1025], &[good]), "at most 1024 bytes"),
        (batch(b"k", &vec![good; 16_385]), "at most 16384 charges"),
    ]) {
        let refusal = body(&host, &payload).err().unwrap();
        assert!(refusal.contains(cause), "{refusal}");
    }
    assert!(host.requests.lock().is_empty());
}

#[test]
fn a_batch_that_comes_too_late_is_not_applied() {
    let host = Host::new(None);
    let failure = body(&host, &batch(&host, 1, b"k", &[window(1)])).unwrap().err();
    assert_eq!(failure, Some(Failure::uncharged("the batch reached the token server too late")));
    assert!(host.requests.lock().is_empty());
}

#[test]
fn no_charge_however_extreme_or_damaged_gets_past_the_server_to_make_the_engine_panic() {
    let (host, mut random) = (Host::new(None), fastrand::Rng::with_seed(3));
    let memory = Arc::new(Memory::new(1000, std::array::from_fn(|at| at as u8)));
    let engine = Engine::new(memory, Arc::new(Membership::new(NodeId(1))), None);
    let (policy, mut now) = (Arc::default(), Timestamp(1_900_000_000_000_000));
    let (mut applied, mut refused) = (0, 0);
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
            Quota::FixedWindow(FixedWindow { limit: c, span: Span::Every(period) }),
            Quota::Record(period),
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
            Op::Lease(Renewal {
                date: at,
                spent: a as u32,
                kept: b as u32,
                returned: c as u32,
                ttl: f as u32,
            }),
            Op::Queue { after: Micros(f) },
            Op::Backdate { age: Micros(f) },
            Op::Return { at },
            Op::Clear,
            Op::List,
            Op::Record(RecordOp::Claim(Default::default())),
            Op::Record(RecordOp::Settle),
            Op::Record(RecordOp::Withdraw(Default::default())),
            Op::Record(RecordOp::Stamp(a as u32)),
            Op::Record(RecordOp::Unstamp(b as u32)),
            Op::Redate { from: at, to: Timestamp(f) },
            Op::Reset,
        ];
        let charge =
            Charge::new(random.choice(quotas).unwrap(), tokens, random.choice(ops).unwrap());
        let mut payload = batch(&host, u64::MAX, &[random.u8(..8)], &[charge; 2]);
        if random.u8(..4) == 0 {
            let place = random.usize(..payload.len());
            payload[place] = random.u8(..);
        }
        refused += u32::from(body(&host, &payload).is_err());
        now = now + Micros(random.u64(..2000));
        for request in host.requests.lock().drain(..) {
            applied += u32::from(matches!(
                engine.apply(&policy, request, now.into(), |_| ()),
                Begun::Done(())
            ));
        }
    }
    assert!(applied > 1000 && refused > 1000, "{applied} applied, {refused} refused");
}
