//! Checks that were answered without the store although it may have carried them out.
//!
//! The caller's answer stands, and the [journal](super::journal) brings the store into line. What the
//! answer used is written back unless the store has its [stamp](super::stamps); what it did not use is
//! handed back if the store has. The store's own answer, if it still comes, only makes that sooner.

use super::dispatch::{Dispatcher, Sent, WAIT_MAX};
use super::outage::is_owed;
use super::stamps::Stamped;
use super::{Fleet, to_store};
use crate::op::{BucketOp, Place, Role};
use crate::store::{Failure, FailureKind, Verdicts};
use crate::{Family, Micros, Mode, Now, Timestamp, Verdict};

/// What is kept of such a check for the store's answer.
pub(super) struct Doubt {
    /// The operations as they were sent, each with the journal's entry that would take it back.
    asked: Vec<(BucketOp<'static>, Option<u64>)>,
    stamped: Stamped,
    is_admitted: bool,
}

impl Fleet {
    /// Answers a check that is at the store without it: by `on_failure` if the store `is_silent`, and
    /// else with a denial.
    pub(super) fn abandon(&self, sent: Sent, is_silent: bool, now: Now) -> Doubt {
        let Sent { mut check, stamped, .. } = sent;
        let at_store = check.ops.iter().cloned().enumerate();
        let asked: Vec<_> = at_store.filter(|(_, op)| op.place == Place::Store).collect();
        if is_silent {
            self.place_on_outage_share(&check.policy, &mut check.ops, |_| true, now);
        } else {
            self.turn_away(&mut check.ops);
        }
        let is_admitted = self.complete(&check.policy, &mut check.ops, check.began, now);
        if is_admitted {
            self.record(&check.policy, &mut check.ops, &stamped.stamps, check.began);
        }
        // A retry may have been told by now that the request was admitted, and then it stays charged.
        let claim =
            asked.last().map(|it| it.1.clone()).filter(|op| !is_admitted && op.role == Role::Id);
        // By then neither a token server nor its own store still carries out the call.
        let (at, due) = (check.began.steady, now.steady + self.settings.call_timeout() + WAIT_MAX);
        let take_back = |(position, op): (usize, BucketOp<'static>)| {
            let stamp = stamped.stamps.iter().find(|it| it.0 == position).map(|it| it.1);
            let is_used = op.role == Role::Lock || (is_admitted && is_owed(&check.ops[position]));
            // A stamp does not say whether a rule in shadow mode had room.
            let is_vouched = op.charge.mode == Mode::Enforce || op.role == Role::Total;
            let entry = (op.charge.op.takes() && is_vouched && !is_used)
                .then(|| self.journal.take_back(&op, (stamp, claim.as_ref()), (at, due)));
            (op, entry.flatten())
        };
        let asked = asked.into_iter().map(take_back).collect();
        self.reply(check);
        Doubt { asked, stamped, is_admitted }
    }
}

impl Dispatcher {
    /// Takes the store's late answer to a check that was sent at `sent`.
    pub(super) fn resolve(
        &mut self,
        Doubt { asked, stamped, is_admitted }: Doubt,
        answer: Result<Verdicts, Failure>,
        sent: Timestamp,
        now: Now,
    ) {
        let verdicts = match answer.and_then(|verdicts| stamped.strip(verdicts)) {
            Err(Failure { kind: FailureKind::Unknown, .. }) => return,
            answer => answer.unwrap_or_default(),
        };
        // Verdicts beyond the operations' are on counts of shares, which may have denied it too.
        let lets_through = |(position, verdict): (usize, &Verdict)| match asked.get(position) {
            Some((op, _)) => !op.charge.denies(verdict.fit),
            None => verdict.fit.fits(),
        };
        let is_denied = !verdicts.iter().enumerate().all(lets_through);
        // One shard may have taken before another denied, and only the stamps show whether that was undone.
        if is_denied && verdicts.len() > 1 {
            return;
        }
        if is_denied || verdicts.len() < asked.len() {
            return asked.iter().filter_map(|it| it.1).for_each(|it| self.fleet.journal.cancel(it));
        }
        for ((mut op, entry), &verdict) in asked.into_iter().zip(verdicts.iter()) {
            op.verdict = verdict;
            // Nobody will release its holds, and a pace is not worth a stamp.
            let is_spare = match op.charge.quota.family() {
                Family::Holds => true,
                Family::Warmth => !is_admitted,
                _ => false,
            };
            if let Some(entry) = entry {
                self.fleet.journal.confirm(entry, verdict.at, now.steady);
                self.upkeep.hurry();
            } else if is_spare && op.has_taken() {
                self.fleet.correct(to_store(&op, op.reversal(Micros::MAX)));
            } else if is_admitted {
                self.fleet.learn(&op, &verdict, sent, now);
            }
        }
    }
}
