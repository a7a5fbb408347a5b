//! Concurrency limits and the tickets that free them.

use std::time::Duration;

use sluicegate::internal::Internal;
use sluicegate::{Item, Outcome, TicketError};

use super::*;

const TWO_AT_ONCE: &str = "{name: db, algorithm: concurrency, limit: 2, hold: 5s}";

fn free(bench: &Bench) -> u64 {
    bench.limiter.check_cost(NONE, 0).remaining().unwrap()
}

fn detached(bench: &Bench) -> String {
    bench.check(NONE).take_ticket().unwrap().detach().wait()
}

#[test]
fn a_slot_is_freed_on_drop_and_on_panic() {
    let bench = Bench::new(TWO_AT_ONCE);
    let held = bench.check(NONE);
    assert_eq!(free(&bench), 1);
    let limiter = bench.limiter.clone();
    let worker = std::thread::spawn(move || {
        let _held = limiter.check(NONE);
        std::panic::resume_unwind(Box::new("the backend call panicked"));
    });
    assert!(worker.join().is_err());
    assert_eq!(free(&bench), 1);
    drop(held);
    assert_eq!(free(&bench), 2);
}

#[test]
fn a_dead_holder_keeps_its_slots_only_for_the_hold() {
    let bench = Bench::new(TWO_AT_ONCE);
    let tickets = [detached(&bench), detached(&bench)];
    assert_eq!(bench.at(4.0).check(NONE).retry_after_ms(), Some(1000));
    assert_eq!([4.0, 6.0].map(|time| free(bench.at(time))), [0, 2]);
    assert_eq!(
        bench.limiter.done(tickets[0].as_bytes(), Outcome::Ok, None).wait(),
        Err(TicketError::NotOpen)
    );
}

#[test]
fn a_ticket_ends_once_and_cannot_be_altered() {
    let bench = Bench::new(TWO_AT_ONCE);
    let (ticket, _other) = (detached(&bench), detached(&bench));
    let done = |ticket: &[u8]| bench.limiter.done(ticket, Outcome::Ok, None).wait();
    // The characters that spell its id.
    for position in 2..22 {
        let mut forged = ticket.clone().into_bytes();
        forged[position] = if forged[position] == b'A' { b'B' } else { b'A' };
        assert_eq!(done(&forged), Err(TicketError::NotOpen));
    }
    assert_eq!([done(b"nonsense"), done(ticket.as_bytes())], [Err(TicketError::Malformed), Ok(())]);
    assert_eq!(done(ticket.as_bytes()), Err(TicketError::NotOpen));
    assert_eq!(free(&bench), 1);
}

#[test]
fn a_request_that_another_rule_denies_holds_nothing() {
    let bench =
        Bench::new(&format!("{TWO_AT_ONCE}, {{name: hourly, match: {{api: a}}, limit: 1/h}}"));
    let mut decisions = [(); 2].map(|()| bench.check(&[("api", "a")]));
    assert_eq!(free(&bench), 1);
    assert!(decisions[1].take_ticket().is_none());
}

#[test]
fn a_caller_that_cannot_end_a_ticket_is_passed_over() {
    let bench = Bench::new(TWO_AT_ONCE);
    let _held = [bench.check(NONE), bench.check(NONE)];
    let mut decision = bench.limiter.decide(&[Item::new(&[], 1).without_ticket()]).wait();
    assert!(decision.is_allowed() && decision.take_ticket().is_none());
}

#[test]
fn tickets_end_once_and_free_their_slots_in_a_full_store() {
    for rule in ["algorithm: concurrency, limit: 100", "breaker: {error_ratio: 50%}"] {
        let list =
            format!("{{name: filler, limit: 1/h, burst: 9000}}, {{name: db, per: [key], {rule}}}");
        let bench = Bench::with_max_keys(&list, 1);
        let check = |key: u32, cost| bench.limiter.check_cost(&[("key", key.to_string())], cost);
        let tickets: Vec<_> =
            (0..2000).map(|key| check(key, 1).take_ticket().unwrap().detach().wait()).collect();
        assert_eq!(bench.limiter.memory_status().overflowed >= 2000, rule.contains("concurrency"));
        for expected in [Ok(()), Err(TicketError::NotOpen)] {
            let done = |ticket: &String| bench.limiter.done(ticket.as_bytes(), Outcome::Ok, None);
            assert!(tickets.iter().all(|ticket| done(ticket).wait() == expected), "{rule}");
        }
        assert!((0..60).all(|key| check(key, 100).is_allowed()), "{rule}");
    }
}

#[test]
fn a_permit_holds_its_slot_until_it_is_dropped() {
    let bench = Bench::new(TWO_AT_ONCE);
    let permits = [(); 2].map(|()| bench.limiter.admit(NONE).unwrap());
    let denied = bench.limiter.admit(NONE).unwrap_err();
    assert_eq!(denied.to_string(), r#"denied by rule "db" (limit); retry in 5000 ms"#);
    drop(permits);
    assert_eq!(free(&bench), 2);
}

#[test]
fn a_temporary_limit_holds_where_the_rule_has_no_size_of_its_own() {
    for limit in ["unlimited", "0"] {
        let bench =
            Bench::new(&format!("{{name: db, per: [f], algorithm: concurrency, limit: {limit}}}"));
        let key = sluicegate::live::KeyRef::new("db", [("f", "1")]);
        bench
            .limiter
            .live()
            .set_limit(&key, "2", None, Duration::from_secs(3600), "support")
            .unwrap();
        let calls = [(); 3].map(|()| bench.check(&[("f", "1")]));
        assert_eq!(calls.each_ref().map(Decision::is_allowed), [true, true, false], "{limit}");
    }
}
