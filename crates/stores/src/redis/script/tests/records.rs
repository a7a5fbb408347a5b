//! Records, and how many calls they take given that a call has to know their values.

use sluicegate_core::record::{Claimant, Record, RecordOp, from_payload};
use sluicegate_core::store::Verdicts;
use sluicegate_core::{Charge, Micros, Op, Quota, Rate, TokenBucket};

use super::{Arguments, Line, Request, Rig, Seen, line};

const DAY: Micros = Micros::from_secs(86_400);

fn on_record(name: &str, op: RecordOp, tokens: u64) -> Line {
    line(name, Charge::new(Quota::Record(DAY), tokens, Op::Record(op)))
}

fn on_bucket(op: Op) -> Line {
    let bucket = TokenBucket { rate: Rate::new(1, DAY).unwrap(), burst: 1000 };
    line("bucket", Charge::new(Quota::TokenBucket(bucket), 1, op))
}

fn record(verdicts: &Verdicts) -> Record {
    from_payload(verdicts.payload.as_deref().unwrap()).unwrap()
}

impl Rig {
    /// The calls that a batch takes, how many of its requests are admitted, and the last one's verdicts.
    fn count(&mut self, batch: &[Vec<Line>]) -> (usize, usize, Verdicts) {
        self.calls = 0;
        let mut answers: Vec<_> = self.call(batch).into_iter().map(Result::unwrap).collect();
        let admitted = answers.iter().filter(|it| it.iter().all(|verdict| verdict.fit.fits()));
        (self.calls, admitted.count(), answers.pop().unwrap())
    }
}

#[test]
#[ignore = "needs redis-server"]
fn an_id_is_claimed_answered_and_settled_in_one_call_each() {
    let (mut rig, claimant) = (Rig::start(), Claimant { fingerprint: [7; 16], nonce: 1 });
    let claim = vec![on_bucket(Op::Take), on_record("id", RecordOp::Claim(claimant), 0)];
    assert!(matches!(rig.count(&[claim]), (1, 1, _)));

    let payload = Some((*b"answer").into());
    let write = Line { payload, ..on_record("id", RecordOp::Write(claimant), 0) };
    let (calls, _, written) = rig.count(&[vec![write]]);
    assert_eq!((calls, &record(&written).payload[..]), (1, &b"answer"[..]));

    let settle = Line { payload: written.payload.clone(), ..on_record("id", RecordOp::Settle, 5) };
    let (calls, admitted, settled) = rig.count(&[vec![settle.clone()]]);
    assert_eq!((calls, admitted), (1, 1));
    assert_eq!(record(&settled), Record { settled: Some(5), ..record(&written) });
    assert!(matches!(rig.count(&[vec![settle]]), (2, 0, _)));
}

#[test]
#[ignore = "needs redis-server"]
fn a_flood_of_one_id_is_charged_once_and_takes_two_calls() {
    let mut rig = Rig::start();
    let claim = |nonce| RecordOp::Claim(Claimant { fingerprint: [7; 16], nonce });
    let request = |nonce| vec![on_bucket(Op::Take), on_record("id", claim(nonce), 0)];
    let (calls, admitted, last) = rig.count(&(0..60).map(request).collect::<Vec<_>>());
    assert_eq!((calls, admitted, last[0].level.remaining, record(&last).replays), (2, 1, 999, 11));
}

#[test]
#[ignore = "needs redis-server"]
fn a_lost_batch_is_written_back_or_handed_back_in_two_calls() {
    let mut rig = Rig::start();
    let batch = |positions: std::ops::Range<u64>, op, on_stamp| -> Vec<_> {
        positions.map(|it| vec![on_bucket(op), on_record("stamps", on_stamp, it)]).collect()
    };
    let outcome =
        |(calls, admitted, last): (_, _, Verdicts)| (calls, admitted, last[0].level.remaining);
    assert_eq!(outcome(rig.count(&batch(0..60, Op::Take, RecordOp::Stamp(1)))), (1, 60, 940));
    // The store has had half of these, and their stamps are now relied on.
    let write_back = batch(30..90, Op::Backdate { age: Micros::ZERO }, RecordOp::Stamp(1));
    assert_eq!(outcome(rig.count(&write_back)), (2, 30, 910));
    let hand_back = batch(0..60, Op::Return { at: rig.now }, RecordOp::Unstamp(1));
    assert_eq!(outcome(rig.count(&hand_back)), (2, 30, 940));
}

#[test]
#[ignore = "needs redis-server"]
fn a_value_that_cannot_be_read_leaves_no_id_claimed_without_its_charge() {
    let (mut rig, mut arguments) = (Rig::start(), Arguments::default());
    let claim = vec![on_bucket(Op::Take), on_record("id", RecordOp::Claim(Claimant::default()), 0)];
    let foreign = line("foreign", on_bucket(Op::Take).charge);
    rig.query::<()>(&[b"SET", rig.name(foreign.bucket).as_bytes(), b"c"]);
    for lines in [claim.clone(), vec![foreign]] {
        arguments.push(Request::new(lines, &mut Seen::default()));
    }
    assert!(rig.run(&arguments).is_none());
    let (_, admitted, verdicts) = rig.count(&[claim]);
    assert_eq!((admitted, verdicts[0].level.remaining), (1, 999));
}
