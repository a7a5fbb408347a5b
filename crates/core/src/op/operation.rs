//! What the pipeline reads of an operation, whichever of its two forms it has.
//!
//! A [`BucketOp`] can say anything. Nearly every request has only [`Take`]s, which are a third of the
//! size and leave nothing to test. Each step of the pipeline is written once against [`Operation`], and
//! the compiler makes the quick copy.

use super::{BucketId, BucketOp, Place, Reason};
use crate::{Charge, Fit, Level, Micros, Mode, Op, Quota, RuleName, Timestamp, Verdict};

/// One bucket's part in a request. Each method stands for the [`BucketOp`] field of its name.
#[allow(missing_docs)]
pub trait Operation: Clone {
    fn id(&self) -> BucketId;
    fn bucket(&self) -> RuleName;
    fn key(&self) -> &[u8];
    fn rule(&self) -> Option<u32>;
    fn quota(&self) -> &Quota;
    fn tokens(&self) -> u64;
    fn op(&self) -> Op;
    fn mode(&self) -> Mode;
    fn verdict(&self) -> Verdict;
    fn set_verdict(&mut self, verdict: Verdict);
    fn place(&self) -> Place;
    fn set_place(&mut self, place: Place);

    /// The operations, if they have the general form. Only that has the remaining fields.
    fn all_general(ops: &[Self]) -> Option<&[BucketOp<'_>]>;

    /// As [`all_general`](Self::all_general), to be changed.
    fn with_all_general<R>(
        ops: &mut [Self],
        change: impl FnOnce(&mut [BucketOp<'_>]) -> R,
    ) -> Option<R>;

    /// As [`general`](Self::general), to be changed.
    #[inline(always)]
    fn with_general<R>(&mut self, change: impl FnOnce(&mut BucketOp<'_>) -> R) -> Option<R> {
        Self::with_all_general(std::slice::from_mut(self), |ops| change(&mut ops[0]))
    }

    /// The operation, if it has the general form.
    #[inline(always)]
    fn general(&self) -> Option<&BucketOp<'_>> {
        Self::all_general(std::slice::from_ref(self))?.first()
    }

    #[inline(always)]
    fn charge(&self) -> Charge {
        Charge { quota: *self.quota(), tokens: self.tokens(), op: self.op(), mode: self.mode() }
    }

    #[inline(always)]
    fn takes(&self) -> bool {
        self.general().is_none_or(|op| op.takes)
    }

    #[inline(always)]
    fn cause(&self) -> Reason {
        self.general().map_or(Reason::Limit, |op| op.cause)
    }

    /// The name of its rule.
    #[inline(always)]
    fn rule_name(&self) -> RuleName {
        self.bucket().parent().unwrap_or(self.bucket())
    }

    /// Whether it lets the request through. Tokens that are forced or handed back always do.
    #[inline(always)]
    fn fit(&self) -> Fit {
        if self.op().is_admission() { self.verdict().fit } else { Fit::NOW }
    }

    /// Whether its bucket denies its request, if this is how it fits.
    #[inline(always)]
    fn is_denial(&self, fit: Fit) -> bool {
        !fit.fits() && self.mode() == Mode::Enforce && self.op().is_admission()
    }

    /// Whether it denies its request.
    #[inline(always)]
    fn denies(&self) -> bool {
        let is_refused = self.general().is_some_and(|op| op.refusal > Micros::ZERO);
        self.is_denial(if is_refused { Fit::Blocked } else { self.verdict().fit })
    }

    /// Whether its rule is in shadow mode and does not fit, or one of its stages does not.
    #[inline(always)]
    fn would_deny(&self) -> bool {
        self.general().is_some_and(|op| op.flagged)
            || (self.mode() == Mode::Shadow && !self.fit().fits())
    }

    /// Whether `on_failure` decided it, and not the store.
    #[inline(always)]
    fn is_degraded(&self) -> bool {
        self.general().is_some_and(|op| op.place == Place::Outage)
    }
}

/// An enforced [`Op::Take`] that no stage has a say in.
#[derive(Clone, Copy)]
pub(crate) struct Take<'a> {
    id: BucketId,
    bucket: RuleName,
    quota: &'a Quota,
    key: &'a [u8],
    tokens: u64,
    fit: Fit,
    level: Level,
    at: Timestamp,
    rule: u32,
    place: Place,
}

impl<'a> Take<'a> {
    #[inline(always)]
    pub(crate) fn new(
        (rule, bucket): (u32, RuleName),
        (key, id): (&'a [u8], BucketId),
        quota: &'a Quota,
        tokens: u64,
    ) -> Self {
        let Verdict { fit, level, at, .. } = Verdict::of(Fit::NOW);
        Self { id, bucket, quota, key, tokens, fit, level, at, rule, place: Place::Memory }
    }
}

/// Writes the methods that only give a field.
macro_rules! getters {
    ($self:ident: $($name:ident -> $type:ty = $value:expr;)*) => {$(
        #[inline(always)]
        fn $name(&$self) -> $type {
            $value
        }
    )*};
}

impl Operation for Take<'_> {
    getters! { self:
        id -> BucketId = self.id;
        bucket -> RuleName = self.bucket;
        key -> &[u8] = self.key;
        rule -> Option<u32> = Some(self.rule);
        quota -> &Quota = self.quota;
        tokens -> u64 = self.tokens;
        op -> Op = Op::Take;
        mode -> Mode = Mode::Enforce;
        verdict -> Verdict = Verdict { level: self.level, at: self.at, ..Verdict::of(self.fit) };
        place -> Place = self.place;
    }

    #[inline(always)]
    fn all_general(_: &[Self]) -> Option<&[BucketOp<'_>]> {
        None
    }

    #[inline(always)]
    fn set_verdict(&mut self, verdict: Verdict) {
        (self.fit, self.level, self.at) = (verdict.fit, verdict.level, verdict.at);
    }

    #[inline(always)]
    fn set_place(&mut self, place: Place) {
        self.place = place;
    }

    #[inline(always)]
    fn with_all_general<R>(_: &mut [Self], _: impl FnOnce(&mut [BucketOp<'_>]) -> R) -> Option<R> {
        None
    }
}

impl Operation for BucketOp<'_> {
    getters! { self:
        id -> BucketId = self.id;
        bucket -> RuleName = self.bucket;
        key -> &[u8] = self.key.as_bytes();
        rule -> Option<u32> = self.rule;
        quota -> &Quota = &self.charge.quota;
        tokens -> u64 = self.charge.tokens;
        op -> Op = self.charge.op;
        mode -> Mode = self.charge.mode;
        verdict -> Verdict = self.verdict;
        place -> Place = self.place;
    }

    #[inline(always)]
    fn all_general(ops: &[Self]) -> Option<&[BucketOp<'_>]> {
        Some(ops)
    }

    #[inline(always)]
    fn set_verdict(&mut self, verdict: Verdict) {
        self.verdict = verdict;
    }

    #[inline(always)]
    fn set_place(&mut self, place: Place) {
        self.place = place;
    }

    #[inline(always)]
    fn with_all_general<R>(
        ops: &mut [Self],
        change: impl FnOnce(&mut [BucketOp<'_>]) -> R,
    ) -> Option<R> {
        Some(change(ops))
    }
}
