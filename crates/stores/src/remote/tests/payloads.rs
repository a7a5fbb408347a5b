//! What the server's half refuses.

use sluicegate_core::{Charge, FixedWindow, HoldId, Key, Micros, Op, Quota, Renewal, Span};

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
