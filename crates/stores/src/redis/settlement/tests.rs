//! Requests whose parts go their own ways.

use sluicegate_core::{LeakyBucket, Rate, RuleName, TOKENS_MAX, Timestamp};
use sluicegate_testkit::redis::{Form, Redis};

use super::*;
use crate::testing::{Node, charge, request};

#[test]
fn a_denial_whose_hand_back_fails_is_in_doubt() {
    let keys = Keys::new("sg", Default::default()).unwrap();
    let (lines, mut due) = ([charge("total", "all", 10), charge("user", "a", 2)], Vec::new());
    let mut settlement = Settlement::start(0, &lines, &keys, true, &mut due);
    // The user's take and the total's peek fit, and the total's take then does not.
    for fit in [Fit::NOW, Fit::RetryIn(Micros::SECOND)] {
        for part in std::mem::take(&mut due) {
            settlement.record(&part, &[Verdict::of(fit)].into_iter().collect());
        }
        assert_eq!(settlement.advance(&mut due), None);
    }
    assert!(matches!(due.pop().unwrap().actions[..], [(1, Op::Return { .. })]));
    settlement.fail(&Failure::uncharged("the connection is closed"));
    assert_eq!(settlement.advance(&mut due).unwrap().unwrap_err().kind, FailureKind::Unknown);
}

#[test]
#[ignore = "needs redis-server"]
fn queues_in_several_slots_book_the_turn_at_which_the_request_goes() {
    let redis = Redis::start(Form::Cluster);
    let node = Node::open(redis.url().as_str());
    let hours = |hours: u64| Micros::from_secs(hours * 3600);
    let queue = |name, key, every| {
        let mut line = charge(name, key, 1);
        let rate = Rate::new(1, hours(every)).unwrap();
        line.charge.quota = Quota::LeakyBucket(LeakyBucket { rate, max_wait: hours(25) });
        line
    };
    let (bank, a, b) = (queue("bank", "all", 1), queue("user", "a", 10), queue("user", "b", 10));
    let slot = |line| Bucket::of(line, &Default::default()).slot();
    assert!(slot(&bank) != slot(&a) && slot(&bank) != slot(&b));
    let waits = |batch: &[_]| -> Vec<_> {
        let wait = |verdicts: Verdicts| match verdicts[0].fit.max(verdicts[1].fit) {
            Fit::After(wait) => Some((wait.0 + hours(1).0 / 2) / hours(1).0),
            _ => None,
        };
        node.apply(batch).into_iter().map(|answer| wait(answer.unwrap())).collect()
    };
    // In one batch each request's peek at the bank sees none of the others.
    let first = [request([&bank, &a]), request([&bank, &a])];
    assert_eq!(waits(&first), [Some(0), Some(10)]);
    assert_eq!(waits(&[request([&bank, &b])]), [Some(11)]);
    assert_eq!(waits(&[request([&bank, &b])]), [Some(21)]);
    assert_eq!(waits(&[request([&bank, &b])]), [None]);
}

#[test]
fn a_check_whose_id_keeps_changing_is_told_to_retry() {
    let (keys, mut due) = (Keys::new("sg", Default::default()).unwrap(), Vec::new());
    let lines = [charge("user", "a", 2), on_record("id", RecordOp::Claim(Default::default()), 0)];
    let mut settlement = Settlement::start(0, &lines, &keys, false, &mut due);
    let mut sends = 0;
    while let Some(part) = due.pop() {
        sends += 1;
        settlement.put_off(part, true, &mut due);
    }
    let verdicts = settlement.advance(&mut due).unwrap().unwrap();
    assert_eq!((sends, verdicts[1].fit), (16, Fit::RetryIn(Micros(1))));
}

#[test]
#[ignore = "needs redis-server"]
fn a_correction_is_made_once_while_its_slot_moves() {
    let redis = Redis::start(Form::Cluster);
    let node = Node::open(redis.url().as_str());
    let on_bucket = |tokens, op| {
        let line = charge("user", "k", 100);
        BucketCharge { charge: Charge { tokens, op, ..line.charge }, ..line }
    };
    let stamp = |op| BucketCharge { bucket: *ONCE, ..on_record("stamps", op, 0) };
    let (take, claim) =
        (on_bucket(50, Op::Take), on_record("id", RecordOp::Claim(Default::default()), 0));
    assert_eq!(node.admitted(&[request([&take, &claim])]), 1);
    let slot = Bucket::of(&take, &Default::default()).slot();
    let shard = usize::from(slot) * 3 / 16384;
    redis.begin_move(slot, &redis.servers()[shard], &redis.servers()[(shard + 1) % 3]);

    let (back, more) =
        (Op::Return { at: Timestamp(TOKENS_MAX) }, Op::Backdate { age: Micros::ZERO });
    // The key that does not exist yet has the settling split too.
    let settle = on_record("id", RecordOp::Settle, 0);
    let absent = BucketCharge { bucket: RuleName::new("absent"), ..on_bucket(1, back) };
    for (correction, left) in [
        (request([&settle, &on_bucket(10, back), &absent]), 60),
        (request([&on_bucket(5, more), &stamp(RecordOp::Stamp(1))]), 55),
        (request([&on_bucket(5, back), &stamp(RecordOp::Unstamp(2))]), 55),
    ] {
        assert!(node.apply(&vec![correction; 3]).iter().all(Result::is_ok));
        assert_eq!(node.left(&on_bucket(1, Op::Peek)), left);
    }
}

fn on_record(name: &str, op: RecordOp, tokens: u64) -> BucketCharge {
    let on_record = Charge::new(Quota::Record(Micros::from_secs(600)), tokens, Op::Record(op));
    BucketCharge { charge: on_record, ..charge(name, "k", 1) }
}
