//! Works out a call's verdicts by doing again, on the buckets' earlier values, what the script did.

use redis::Value;
use sluicegate_core::algorithm::{Judgement, Usage};
use sluicegate_core::record::Payload;
use sluicegate_core::store::{Failure, FailureKind, Verdicts};
use sluicegate_core::{Charge, Fit, Level, Micros, Op, Quota, Timestamp, Verdict};
use smallvec::SmallVec;

use super::{Arguments, Indices, stored};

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
struct Assessed {
    key: usize,
    step: usize,
    charge: Charge,
    fit: Fit,
    /// A set of holds or totals is too large to send back, so the script reports on it.
    report: Option<Report>,
}

#[derive(Clone, Copy, Default)]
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

    /// The answer to the call's next request; `None` if the reply is not understood.
    pub(super) fn answer(&mut self, lines: &[Indices]) -> Option<Result<Verdicts, Failure>> {
        let steps = &self.arguments.steps;
        let mut request = SmallVec::<[Assessed; 2]>::new();
        for &Indices { key, step, position } in lines {
            let charge = steps[step].charge;
            let tokens = if charge.op.is_on_stamp() { position.into() } else { charge.tokens };
            request.push(self.assess(key, step, Charge { tokens, ..charge })?);
        }
        let is_admitted = |request: &[Assessed]| !request.iter().any(|it| it.charge.denies(it.fit));
        if request.len() > 1 && is_admitted(&request) {
            let after = longest_wait(request.iter().map(|line| (&line.charge, line.fit)));
            for line in request.iter_mut().filter(|line| is_early(&line.charge, line.fit, after)) {
                *line = self.assess(
                    line.key,
                    line.step,
                    Charge { op: Op::Queue { after }, ..line.charge },
                )?;
            }
        }
        let admitted = is_admitted(&request);
        self.admitted += i64::from(admitted);
        let lacks_memory = |&Indices { key, step, .. }: &Indices| {
            steps[step].needs_memory && self.values[key] == Value::Nil
        };
        if self.is_full
            && lines.iter().any(lacks_memory)
            && (admitted || !request.iter().all(|line| line.charge.op.is_admission()))
        {
            let cause = "Redis is full, and takes no new buckets";
            return Some(Err(Failure::new(FailureKind::Full, cause)));
        }
        let mut payload = None;
        let verdicts = request.iter().map(|line| self.apply(line, admitted, &mut payload));
        let mut verdicts: Verdicts = verdicts.collect::<Option<_>>()?;
        verdicts.payload = payload;
        Some(Ok(verdicts))
    }

    fn assess(&mut self, key: usize, step: usize, charge: Charge) -> Option<Assessed> {
        let now = self.now;
        if let Quota::Tally(_) = charge.quota {
            let &Value::Int(total) = self.reports.next()? else { return None };
            let report = Report { total: total as u64, ..Report::default() };
            return Some(Assessed { key, step, charge, fit: Fit::NOW, report: Some(report) });
        }
        if !matches!(charge.quota, Quota::Concurrency(_)) {
            let fit = self.usage(key, &charge.quota)?.assess(&charge, now);
            return Some(Assessed { key, step, charge, fit, report: None });
        }
        let Value::BulkString(report) = self.reports.next()? else { return None };
        let [wait, total, last_end, found] = stored::doubles(report.first_chunk::<32>()?);
        let fit = if wait == 0 { Fit::NOW } else { Fit::RetryIn(Micros(wait)) };
        let report = Report { total, last_end: Timestamp(last_end), is_found: found == 1 };
        let fit = fit.max(Usage::default().assess(&charge, now));
        Some(Assessed { key, step, charge, fit, report: Some(report) })
    }

    fn apply(
        &mut self,
        line: &Assessed,
        admitted: bool,
        payload: &mut Option<Payload>,
    ) -> Option<Verdict> {
        let (charge, now) = (&line.charge, self.now);
        let judgement = Judgement { fit: line.fit, admitted };
        let Some(report) = line.report else {
            let brought = self.arguments.steps[line.step].payload.as_deref().unwrap_or_default();
            let usage = self.usage(line.key, &charge.quota)?;
            let (verdict, given) = usage.apply_with(charge, brought, judgement, now);
            *payload = payload.take().or(given);
            return Some(verdict);
        };
        if let Quota::Tally(_) = charge.quota {
            return Some(Verdict {
                level: Level::of_total(report.total),
                at: now,
                ..Verdict::of(line.fit)
            });
        }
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
            let usage = match (earlier(key)?, self.arguments.parents.get(&key)) {
                (None, Some(&parent)) => earlier(parent)?.filter(|usage| usage.drains_as(quota)),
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
