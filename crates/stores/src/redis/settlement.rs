//! One request on its way to being settled, in as many parts as its slots make it.
//!
//! A request in one slot is one atomic part. Otherwise the part with the tightest limit per key goes first,
//! while the others only peek; they take once everything has fitted; and if a race denies one of them
//! after all, what was taken is handed back before the reply. So a caller who is over that limit
//! never touches a bucket that others share.

use sluicegate_core::{Charge, Fit, Key, Op, Verdict};
use smallvec::SmallVec;

use super::keys::{Bucket, Keys};
use sluicegate_core::store::{BucketCharge, Failure, FailureKind, Verdicts};

/// What to do to the line at a position in its request.
type Step = (usize, Op);
type Steps = SmallVec<[Step; 2]>;

/// Steps of one request that the script settles all or nothing.
pub(super) struct Part {
    /// The request's position in its batch.
    pub(super) request: usize,
    pub(super) slot: u16,
    /// Whether it names one key, and needs a call that names no other.
    pub(super) is_alone: bool,
    steps: Steps,
}

pub(super) struct Settlement<'a> {
    request: usize,
    lines: &'a [BucketCharge],
    is_cluster: bool,
    buckets: SmallVec<[Bucket; 2]>,
    verdicts: Verdicts,
    /// The parts that have not been answered.
    awaited: usize,
    /// The takes that have only peeked so far.
    deferred: Steps,
    /// What would hand back the takes so far.
    undo: Steps,
    is_denied: bool,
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
        keys: &Keys,
        is_cluster: bool,
        due: &mut Vec<Part>,
    ) -> Self {
        let mut this = Self {
            request,
            lines,
            is_cluster,
            buckets: keys.buckets(lines),
            verdicts: lines.iter().map(|_| Verdict::of(Fit::NOW)).collect(),
            awaited: 0,
            deferred: Steps::new(),
            undo: Steps::new(),
            is_denied: false,
            is_undoing: false,
            has_changed: false,
            failure: None,
        };
        let mut steps: Steps = lines.iter().map(|line| line.charge.op).enumerate().collect();
        if (1..lines.len()).any(|line| this.slot(line) != this.slot(0)) {
            let tightness = |&line: &usize| {
                let BucketCharge { charge, key, .. } = &lines[line];
                (!charge.can_deny(), *key == Key::SHARED, charge.quota.limit().unwrap_or(u64::MAX))
            };
            let first = (0..lines.len()).min_by_key(tightness).map(|line| this.slot(line));
            for (line, op) in &mut steps {
                if op.takes() && Some(this.slot(*line)) != first {
                    this.deferred.push((*line, std::mem::replace(op, Op::Peek)));
                }
            }
        }
        this.send(steps, false, due);
        this
    }

    fn slot(&self, line: usize) -> u16 {
        if self.is_cluster { self.buckets[line].slot() } else { 0 }
    }

    /// Adds a part for each slot, or for each bucket if `is_alone`.
    fn send(&mut self, mut steps: Steps, is_alone: bool, due: &mut Vec<Part>) {
        let place = |&(line, _): &Step| (self.slot(line), is_alone.then(|| self.buckets[line]));
        steps.sort_by_key(place);
        let before = due.len();
        due.extend(steps.chunk_by(|a, b| place(a) == place(b)).map(|steps| Part {
            request: self.request,
            slot: place(&steps[0]).0,
            is_alone,
            steps: steps.into(),
        }));
        self.awaited += due.len() - before;
    }

    pub(super) fn charges(&self, part: &Part) -> impl ExactSizeIterator<Item = (Bucket, Charge)> {
        let charge =
            |&(line, op): &Step| (self.buckets[line], Charge { op, ..self.lines[line].charge });
        part.steps.iter().map(charge)
    }

    /// Sends a part that did not run again, a bucket at a time.
    pub(super) fn split(&mut self, part: Part, due: &mut Vec<Part>) {
        self.awaited -= 1;
        self.send(part.steps, true, due);
    }

    /// Takes a part's verdicts from the front of `verdicts`.
    pub(super) fn record(&mut self, part: &Part, verdicts: &mut &[Verdict]) {
        self.awaited -= 1;
        let own;
        (own, *verdicts) = verdicts.split_at(part.steps.len());
        let answers = || part.steps.iter().zip(own);
        if self.is_undoing {
            return answers()
                .for_each(|(&(line, _), undone)| self.verdicts[line].level = undone.level);
        }
        let lets_through = |(&(line, _), verdict): (&Step, &Verdict)| {
            verdict.fit.fits() || !self.lines[line].charge.can_deny()
        };
        let is_admitted = answers().all(lets_through);
        self.is_denied |= !is_admitted;
        for (&(line, op), &verdict) in answers() {
            self.verdicts[line] = verdict;
            let has_taken = op.takes() && is_admitted && verdict.fit.fits();
            self.has_changed |= has_taken || !op.is_admission();
            match op {
                _ if !has_taken => {}
                Op::Hold(id) => self.undo.push((line, Op::Release { id, at: verdict.at })),
                _ => self.undo.push((line, Op::Undo { at: verdict.at })),
            }
        }
    }

    /// Notes that a part has no answer. Failing to hand back leaves the bucket stricter, and no more.
    pub(super) fn fail(&mut self, failure: &Failure) {
        self.awaited -= 1;
        if !self.is_undoing {
            self.has_changed |= failure.kind == FailureKind::Unknown;
            self.failure = Some(failure.clone());
        }
    }

    /// Once every part is answered, adds the next ones to `due` or gives the request's answer.
    pub(super) fn advance(&mut self, due: &mut Vec<Part>) -> Option<Result<Verdicts, Failure>> {
        if self.awaited > 0 {
            return None;
        }
        self.is_undoing = self.is_denied || self.failure.is_some();
        let next =
            std::mem::take(if self.is_undoing { &mut self.undo } else { &mut self.deferred });
        if !next.is_empty() {
            self.send(next, false, due);
            return None;
        }
        Some(match self.failure.take() {
            Some(failure) if self.has_changed => Err(Failure::unknown(failure.cause)),
            Some(failure) => Err(failure),
            None => Ok(std::mem::take(&mut self.verdicts)),
        })
    }
}
