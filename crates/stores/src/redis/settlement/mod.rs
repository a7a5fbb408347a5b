//! One request on its way to being settled, in as many parts as its slots make it.
//!
//! A request in one slot is one atomic part. Otherwise the part with the tightest limit per key goes first,
//! while the others only peek; they take once everything has fitted; and if a race denies one of them
//! after all, what was taken is handed back before the reply. So a caller who is over that limit
//! never touches a bucket that others share.
//!
//! Every queue books the turn at which the request really goes. If a later part holds the request back
//! for longer than its peek said, the turns that were booked before it are moved.
//!
//! The record of a request id goes first of all, and stays pending until the other parts have taken. A
//! retry that meets it meanwhile is sent again, and so is never told of an admission that then fails.
//!
//! A slot that is being moved takes one key a call. Corrections then wait for the lines that can deny them.

#[cfg(test)]
mod tests;

use sluicegate_core::algorithm::Usage;
use sluicegate_core::record::RecordOp;
use sluicegate_core::store::{BucketCharge, Failure, FailureKind, ONCE, Verdicts};
use sluicegate_core::{Charge, Fit, Key, Micros, Op, Quota, Verdict};
use smallvec::SmallVec;

use super::keys::{Bucket, Keys};
use super::script::{Line, is_early, longest_wait};

/// A part is sent this often at most. The record of an admitted id cannot change so often.
const TRIES_MAX: u8 = 16;

/// What to do to the line at a position in its request.
type Action = (usize, Op);
type Actions = SmallVec<[Action; 2]>;

/// Actions of one request that the script settles all or nothing.
pub(super) struct Part {
    /// The request's position in its batch.
    pub(super) request: usize,
    pub(super) slot: u16,
    /// Whether it names one key, and needs a call that names no other.
    pub(super) is_alone: bool,
    /// How often the script has put it off.
    tries: u8,
    actions: Actions,
}

pub(super) struct Settlement<'a> {
    request: usize,
    lines: &'a [BucketCharge],
    keys: &'a Keys,
    /// Whether its lines are parted by slot.
    pub(super) is_cluster: bool,
    buckets: SmallVec<[Bucket; 2]>,
    verdicts: Verdicts,
    /// The parts that have not been answered.
    awaited: usize,
    /// What is only done once the other parts have admitted the request.
    deferred: Actions,
    /// The corrections of parts that were split, and whether anything in their round has denied or failed.
    held_back: Actions,
    is_refused: bool,
    /// What would hand back the takes so far.
    undo: Actions,
    /// What confirms the request's record once it is admitted.
    confirmation: Option<Action>,
    is_denied: bool,
    /// Whether the answer is known, and the parts that are out only correct the buckets.
    is_undoing: bool,
    /// Whether the store has been changed, even if that was then undone.
    has_changed: bool,
    failure: Option<Failure>,
}

impl<'a> Settlement<'a> {
    /// Adds the first parts to `due`.
    pub(super) fn start(
        request: usize,
        lines: &'a [BucketCharge],
        keys: &'a Keys,
        is_cluster: bool,
        due: &mut Vec<Part>,
    ) -> Self {
        let mut this = Self {
            request,
            lines,
            keys,
            is_cluster,
            buckets: keys.buckets(lines, is_cluster),
            verdicts: lines.iter().map(|_| Verdict::of(Fit::NOW)).collect(),
            awaited: 0,
            deferred: Actions::new(),
            held_back: Actions::new(),
            is_refused: false,
            undo: Actions::new(),
            confirmation: None,
            is_denied: false,
            is_undoing: false,
            has_changed: false,
            failure: None,
        };
        let mut actions: Actions = lines.iter().map(|line| line.charge.op).enumerate().collect();
        if (1..lines.len()).any(|line| this.slot(line) != this.slot(0)) {
            let tightness = |&line: &usize| {
                let BucketCharge { charge, key, .. } = &lines[line];
                let is_record = matches!(charge.quota, Quota::Record(_));
                (
                    !is_record,
                    !charge.can_deny(),
                    *key == Key::SHARED,
                    charge.quota.limit().unwrap_or(u64::MAX),
                )
            };
            let others = (0..lines.len()).filter(|&line| !lines[line].charge.op.is_on_stamp());
            let first = others.min_by_key(tightness).map(|line| this.slot(line));
            actions.retain(|(line, op)| {
                if let Op::Record(RecordOp::Claim(claimant)) = *op {
                    *op = Op::Record(RecordOp::Reserve(claimant));
                    this.confirmation = Some((*line, Op::Record(RecordOp::Write(claimant))));
                }
                let follows = op.follows_admission() || op.is_on_stamp();
                if !(op.takes() || follows) || Some(this.slot(*line)) == first {
                    return true;
                }
                this.deferred.push((*line, std::mem::replace(op, Op::Peek)));
                !follows
            });
        }
        this.send(actions, false, due);
        this
    }

    fn slot(&self, line: usize) -> u16 {
        if self.is_cluster { self.buckets[line].slot() } else { 0 }
    }

    /// Adds a part for each slot, or for each bucket if `is_alone`.
    fn send(&mut self, mut actions: Actions, is_alone: bool, due: &mut Vec<Part>) {
        let place = |&(line, _): &Action| (self.slot(line), is_alone.then(|| self.buckets[line]));
        actions.sort_by_key(place);
        let before = due.len();
        due.extend(actions.chunk_by(|a, b| place(a) == place(b)).map(|actions| Part {
            request: self.request,
            slot: place(&actions[0]).0,
            is_alone,
            tries: 0,
            actions: actions.into(),
        }));
        self.awaited += due.len() - before;
    }

    pub(super) fn lines(&self, part: &Part) -> impl Iterator<Item = Line> {
        part.actions.iter().map(|&(index, op)| {
            let (line, bucket) = (&self.lines[index], self.buckets[index]);
            let is_debt =
                matches!(line.charge.quota, Quota::TokenBucket(_) | Quota::LeakyBucket(_));
            let may_inherit = is_debt && !part.is_alone;
            let is_total = matches!(line.charge.quota, Quota::Tally(_));
            Line {
                bucket,
                hash: is_total.then(|| Bucket::totals(line, bucket.tag)),
                payload: line.payload.clone(),
                parent: may_inherit.then(|| Bucket::parent_of(line, &self.keys.secret)).flatten(),
                charge: Charge { op, ..line.charge },
                is_unbounded: line.key != Key::SHARED && line.bucket != *ONCE,
            }
        })
    }

    /// Sends a part that did not run again, a bucket at a time.
    pub(super) fn split(&mut self, Part { mut actions, .. }: Part, due: &mut Vec<Part>) {
        self.awaited -= 1;
        for action in actions.iter_mut().filter(|(_, op)| op.follows_admission()) {
            self.held_back.push((action.0, std::mem::replace(&mut action.1, Op::Peek)));
        }
        self.send(actions, true, due);
    }

    /// Sends a part again that found a record other than it expected. In the end a check with an id is told
    /// that the id is busy, as when another try has reserved it, since the store has not failed.
    pub(super) fn put_off(&mut self, part: Part, is_in_time: bool, due: &mut Vec<Part>) {
        let asks_for_id = |op: Op| {
            matches!(
                op,
                Op::Record(RecordOp::Claim(_) | RecordOp::Reserve(_) | RecordOp::Recall(_))
            )
        };
        let fit =
            |&(_, op): &Action| if asks_for_id(op) { Fit::RetryIn(Micros(1)) } else { Fit::NOW };
        if is_in_time && part.tries + 1 < TRIES_MAX {
            due.push(Part { tries: part.tries + 1, ..part });
        } else if part.actions.iter().any(|&(_, op)| asks_for_id(op)) {
            self.record(&part, &part.actions.iter().map(fit).map(Verdict::of).collect());
        } else {
            self.fail(&Failure::uncharged("a record in Redis keeps changing"));
        }
    }

    /// Takes a part's verdicts.
    pub(super) fn record(&mut self, part: &Part, verdicts: &Verdicts) {
        self.awaited -= 1;
        let answers = || part.actions.iter().zip(verdicts.iter());
        let is_held_back = |line| self.held_back.iter().any(|it| it.0 == line);
        let is_admitted = !answers()
            .any(|(&(line, _), it)| self.lines[line].charge.denies(it.fit) && !is_held_back(line));
        self.is_refused |= !is_admitted;
        if self.is_undoing {
            return answers()
                .for_each(|(&(line, _), undone)| self.verdicts[line].level = undone.level);
        }
        self.is_denied |= !is_admitted;
        self.verdicts.payload = self.verdicts.payload.take().or_else(|| verdicts.payload.clone());
        for (&(line, op), &verdict) in answers() {
            self.verdicts[line] = verdict;
            let has_taken = op.takes() && is_admitted && verdict.fit.fits();
            let has_settled = op == Op::Record(RecordOp::Settle) && is_admitted;
            self.has_changed |= has_taken || has_settled || !op.is_admission();
            match op {
                Op::Record(RecordOp::Stamp(batch)) if is_admitted => {
                    self.undo.push((line, Op::Record(RecordOp::Unstamp(batch))));
                }
                _ if !has_taken => {}
                Op::Hold(id) => self.undo.push((line, Op::Release { id, at: verdict.at })),
                Op::Record(_) => self.undo.push((line, Op::Undo { at: verdict.at })),
                // It stays if its node has meanwhile admitted the request, and relied on its stamp.
                _ => self.undo.push((line, Op::Return { at: verdict.at })),
            }
        }
    }

    /// Notes that a part has no answer. A denied request that may still be charged is then in doubt, and
    /// its node hands back what its stamps show.
    pub(super) fn fail(&mut self, failure: &Failure) {
        self.awaited -= 1;
        self.is_refused = true;
        if !self.is_undoing || self.is_denied {
            self.has_changed |= failure.kind == FailureKind::Unknown;
            self.failure = Some(failure.clone());
        }
    }

    /// Once every part is answered, adds the next ones to `due` or gives the request's answer.
    pub(super) fn advance(&mut self, due: &mut Vec<Part>) -> Option<Result<Verdicts, Failure>> {
        if self.awaited > 0 {
            return None;
        }
        let held_back = std::mem::take(&mut self.held_back);
        if !std::mem::take(&mut self.is_refused) && !held_back.is_empty() {
            self.send(held_back, true, due);
            return None;
        }
        if !self.is_undoing && self.lines.len() > 1 {
            let fits = self.lines.iter().zip(self.verdicts.iter());
            let after = longest_wait(fits.map(|(line, verdict)| (&line.charge, verdict.fit)));
            let early = if self.is_denied { Actions::new() } else { self.join_queues(after) };
            let mut deferred = std::mem::take(&mut self.deferred);
            self.is_undoing = self.is_denied || self.failure.is_some() || deferred.is_empty();
            let mut undo = self.undo.clone();
            if self.is_denied || self.failure.is_some() {
                self.send(undo, false, due);
            } else if deferred.is_empty() {
                undo.retain(|(line, _)| early.iter().any(|(other, _)| other == line));
                self.send(undo, false, due);
                self.send(early, false, due);
                self.send(self.confirmation.into_iter().collect(), false, due);
            } else {
                for action in &mut deferred {
                    *action = early.iter().copied().find(|it| it.0 == action.0).unwrap_or(*action);
                }
                self.send(deferred, false, due);
            }
            if self.awaited > 0 {
                return None;
            }
        }
        Some(match self.failure.take() {
            Some(failure) if self.has_changed => Err(Failure::unknown(failure.cause)),
            Some(failure) => Err(failure),
            None => Ok(std::mem::take(&mut self.verdicts)),
        })
    }

    /// The actions that book a turn `after` from now in each queue whose own comes sooner. A queue that
    /// would not wait so long denies the request.
    fn join_queues(&mut self, after: Micros) -> Actions {
        let mut early = Actions::new();
        for (index, (line, verdict)) in self.lines.iter().zip(self.verdicts.iter_mut()).enumerate()
        {
            if is_early(&line.charge, verdict.fit, after) {
                let charge = Charge { op: Op::Queue { after }, ..line.charge };
                let fit = Usage::default().assess(&charge, verdict.at);
                self.is_denied |= charge.denies(fit);
                if !fit.fits() {
                    verdict.fit = fit;
                }
                early.push((index, charge.op));
            }
        }
        early
    }
}
