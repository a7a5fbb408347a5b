//! Usage and a ticket that release 0.1's server left behind when it stopped.

use sluicegate::{Outcome, TicketError};

use super::*;

const RULES: &str = "
  {name: api, match: {user: '*'}, per: [user], limit: 100/h, overrides: [{when: {tier: free}, limit: 10/day}]},
  {name: db, match: {pool: '*'}, per: [pool], algorithm: concurrency, limit: 2, hold: 1h}";
/// A second after `paid` used 40, `free` used 7 and the ticket was given.
const STOPPED: Timestamp = Timestamp(1_798_891_412_000_000);
const TICKET: &[u8] = b"Af9aIxLpVyN_9E2kxCTqb0r_-7bc0IKZAwECZGIEbWFpbgH_w4WR3oKZAwAAAA";

#[test]
fn usage_under_an_override_of_another_period_and_an_open_ticket_carry_over() {
    let data = tempfile::tempdir().unwrap();
    std::fs::write(data.path().join("usage"), include_bytes!("v0_1/usage")).unwrap();
    let start = || {
        let builder = Limiter::builder().rules(rules(RULES)).clock(ManualClock::at(STOPPED));
        builder.data_dir(data.path()).build().unwrap()
    };
    let remaining = |limiter: &Limiter| {
        [&[("user", "paid")][..], &[("user", "free"), ("tier", "free")], &[("pool", "main")]]
            .map(|attributes| limiter.check_cost(attributes, 0).remaining().unwrap())
    };
    assert_eq!(remaining(&start()), [60, 3, 1]);

    let limiter = start();
    assert!(limiter.check(&[("user", "free"), ("tier", "free")]).is_allowed());
    let ends = [(); 2].map(|()| limiter.done(TICKET, Outcome::Ok, None).wait());
    assert_eq!(ends, [Ok(()), Err(TicketError::NotOpen)]);
    drop(limiter);
    assert_eq!(remaining(&start()), [60, 2, 2]);
}
