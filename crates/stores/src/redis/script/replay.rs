//! Works out a call's verdicts by doing again, on the buckets' earlier values, what the script did.

use redis::Value;
use sluicegate_core::algorithm::{Judgement, Usage};
use sluicegate_core::record::Payload;
use sluicegate_core::store::{Failure, FailureKind, Verdicts};
use sluicegate_core::{Charge, Fit, Level, Micros, Op, Quota, Timestamp, Verdict};
use smallvec::SmallVec;

use super::records::{Seen, Swap};
use super::{Arguments, Line, Need, stored};

pub(super) struct Replay<'a> {
    arguments: &'a Arguments,
    values: &'a [Value],
    reports: std::slice::Iter<'a, Value>,
    now: Timestamp,
    is_full: bool,
    /// Each bucket that has been read, as the requests so far have left it.
    usage: Vec<Option<Usage>>,
    /// How many requests nothing has denied.
    pub(super) admitted: i64,
}

/// A line on its way through the replay.
struct Assessed<'a> {
    key: usize,
    payload: &'a [u8],
    charge: Charge,
    fit: Fit,
    /// A set of holds is too large to send back, so the script reports on it.
    report: Option<Report>,
}

#[derive(Clone, Copy)]
struct Report {
    total: u64,
    last_end: Timestamp,
    is_found: bool,
}

impl<'a> Replay<'a> {
    pub(super) fn new(
        arguments: &'a Arguments,
        values: &'a [Value],
        reports: &'a [Value],
        now: Timestamp,
        is_full: bool,
    ) -> Self {
        let usage = vec![None; values.len()];
        Self { arguments, values, reports: reports.iter(), now, is_full, usage, admitted: 0 }
    }

    /// Whether the call's next request found its records as it expected them. Here and below, `None`
    /// says that the reply is not understood.
    pub(super) fn is_due(&mut self, lines: &[(usize, Line)], swaps: &[Swap]) -> Option<bool> {
        let (now, mut is_due) = (self.now, true);
        for (key, line) in lines.iter().filter(|(_, line)| line.is_on_record()) {
            let usage = self.usage(*key, &line.charge.quota)?;
            is_due &= match Swap::find(swaps, line) {
                Some(swap) => swap.expects(usage.record(now)),
                None => usage.assess(&line.charge, now).fits(),
            };
        }
        Some(is_due)
    }

    /// The records at these positions, as the requests have left them.
    pub(super) fn records(&mut self, keys: impl Iterator<Item = usize>) -> Seen {
        let record = |key: usize| {
            let usage = self.usage[key].take()?;
            Some((self.arguments.places[key].bucket, usage.record(self.now).cloned()))
        };
        keys.filter_map(record).collect()
    }

    /// The answer to a request that was due.
    pub(super) fn answer(
        &mut self,
        lines: &'a [(usize, Line)],
    ) -> Option<Result<Verdicts, Failure>> {
        let mut request = SmallVec::<[Assessed<'_>; 4]>::new();
        for (key, Line { charge, payload, .. }) in lines {
            request.push(self.assess(*key, payload.as_deref().unwrap_or_default(), *charge)?);
        }
        let is_admitted =
            |request: &[Assessed<'_>]| !request.iter().any(|it| it.charge.denies(it.fit));
        if request.len() > 1 && is_admitted(&request) {
            let after = longest_wait(request.iter().map(|line| (&line.charge, line.fit)));
            for line in request.iter_mut().filter(|line| is_early(&line.charge, line.fit, after)) {
                *line = self.assess(
                    line.key,
                    line.payload,
                    Charge { op: Op::Queue { after }, ..line.charge },
                )?;
            }
        }
        let admitted = is_admitted(&request);
        self.admitted += i64::from(admitted);
        let refused = if admitted { Need::IfAdmitted } else { Need::Always };
        let lacks_memory =
            |(key, line): &(usize, Line)| line.need() >= refused && self.values[*key] == Value::Nil;
        if self.is_full && lines.iter().any(lacks_memory) {
            let cause = "Redis is full, and takes no new buckets";
            return Some(Err(Failure::new(FailureKind::Full, cause)));
        }
        let mut payload = None;
        let verdicts = request.iter().map(|line| self.apply(line, admitted, &mut payload));
        let mut verdicts: Verdicts = verdicts.collect::<Option<_>>()?;
        verdicts.payload = payload;
        Some(Ok(verdicts))
    }

    fn assess(&mut self, key: usize, payload: &'a [u8], charge: Charge) -> Option<Assessed<'a>> {
        let now = self.now;
        if !matches!(charge.quota, Quota::Concurrency(_)) {
            let fit = self.usage(key, &charge.quota)?.assess(&charge, now);
            return Some(Assessed { key, payload, charge, fit, report: None });
        }
        let Value::BulkString(report) = self.reports.next()? else { return None };
        let [wait, total, last_end, found] = stored::doubles(report.first_chunk::<32>()?);
        let fit = if wait == 0 { Fit::NOW } else { Fit::RetryIn(Micros(wait)) };
        let report = Report { total, last_end: Timestamp(last_end), is_found: found == 1 };
        let fit = fit.max(Usage::default().assess(&charge, now));
        Some(Assessed { key, payload, charge, fit, report: Some(report) })
    }

    fn apply(
        &mut self,
        line: &Assessed<'_>,
        admitted: bool,
        payload: &mut Option<Payload>,
    ) -> Option<Verdict> {
        let (charge, now) = (&line.charge, self.now);
        let judgement = Judgement { fit: line.fit, admitted };
        let Some(report) = line.report else {
            let usage = self.usage(line.key, &charge.quota)?;
            let (verdict, given) = usage.apply_with(charge, line.payload, judgement, now);
            *payload = payload.take().or(given);
            return Some(verdict);
        };
        let mut verdict = Usage::default().apply(charge, judgement, now);
        let remaining = charge.quota.limit()?.saturating_sub(report.total);
        verdict.level = Level { remaining, reset: report.last_end.since(now) };
        if matches!(charge.op, Op::Release { .. }) && report.is_found {
            verdict.fit = Fit::NOW;
        }
        Some(verdict)
    }

    fn usage(&mut self, key: usize, quota: &Quota) -> Option<&mut Usage> {
        if self.usage[key].is_none() {
            let earlier = |key: usize| match &self.values[key] {
                Value::BulkString(value) => stored::read(value, self.now).map(Some),
                other => (*other == Value::Nil).then_some(None),
            };
            let usage = match (earlier(key)?, self.arguments.places[key].parent) {
                (None, Some(parent)) => earlier(parent)?.filter(|usage| usage.drains_as(quota)),
                (usage, _) => usage,
            };
            self.usage[key] = Some(usage.unwrap_or_default());
        }
        self.usage[key].as_mut()
    }
}

/// How long an admitted request waits: for the latest of its turns.
pub(in crate::redis) fn longest_wait<'a>(fits: impl Iterator<Item = (&'a Charge, Fit)>) -> Micros {
    let waits = fits.filter_map(|(charge, fit)| match fit {
        Fit::After(wait) if charge.can_deny() => Some(wait),
        _ => None,
    });
    waits.max().unwrap_or_default()
}

/// Whether a charge that fits so would book a turn in a queue before its request goes.
pub(in crate::redis) fn is_early(charge: &Charge, fit: Fit, after: Micros) -> bool {
    matches!(charge.quota, Quota::LeakyBucket(_)) && charge.op.takes() && fit < Fit::After(after)
}
