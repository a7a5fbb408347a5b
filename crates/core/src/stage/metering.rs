//! `usage`: each key's total for each period, in a bucket of its own that admits everything.

use std::sync::Arc;

use arc_swap::ArcSwapOption;

use crate::op::{BucketOp, Role};
use crate::record::{Tally, to_payload};
use crate::rules::{Metering, Rules, Threshold};
use crate::{Charge, Family, Micros, Mode, Op, Quota, RuleName, Span, Timestamp, Window};

/// How many periods' totals are kept, the current one included.
pub(crate) const PERIODS_KEPT: usize = 13;

/// A key's attributes as they may be shown, which is the label of its total.
pub(crate) type Label = Vec<(String, String)>;

pub(crate) struct Meter {
    rule: RuleName,
    pub(crate) span: Span,
    pub(crate) notify_at: Vec<Threshold>,
    /// The period that was last asked for.
    latest: ArcSwapOption<Period>,
}

/// One period of one rule.
pub(crate) struct Period {
    pub(crate) window: Window,
    /// The name that its totals are kept under.
    pub(crate) bucket: RuleName,
    /// For each threshold, the name under which it is kept that a key has been reported.
    pub(crate) notices: Vec<RuleName>,
    until: Timestamp,
}

impl Period {
    pub(crate) fn tally(&self, limit: Option<u64>) -> Quota {
        Quota::Tally(Tally {
            list: self.bucket.salt(Family::Records) as u64,
            until: self.until,
            limit,
        })
    }
}

impl Meter {
    pub(super) fn new(rule: RuleName, Metering { span, notify_at, .. }: &Metering) -> Self {
        Self { rule, span: *span, notify_at: notify_at.clone(), latest: ArcSwapOption::empty() }
    }

    pub(crate) fn period_at(&self, now: Timestamp) -> Arc<Period> {
        let holds_now =
            |period: &Arc<Period>| (period.window.start..period.window.end).contains(&now);
        self.latest.load_full().filter(holds_now).unwrap_or_else(|| {
            let period = Arc::new(self.period(self.span.window_at(now)));
            self.latest.store(Some(Arc::clone(&period)));
            period
        })
    }

    pub(crate) fn period(&self, window: Window) -> Period {
        let [start, end] = [window.start, window.end].map(|time| time.0 / Micros::SECOND.0);
        let notice = |threshold: &Threshold| {
            self.rule.variant(&format!("notice {start}-{end} {}", threshold.percent()))
        };
        Period {
            window,
            bucket: self.rule.variant(&format!("usage {start}-{end}")),
            notices: self.notify_at.iter().map(notice).collect(),
            until: (1..PERIODS_KEPT).fold(window.end, |end, _| self.span.window_at(end).end),
        }
    }

    /// The operation that does to the key's total what `own` does to its limit.
    pub(crate) fn on_total<'a>(
        &self,
        own: &BucketOp<'a>,
        rules: &Rules,
        now: Timestamp,
    ) -> BucketOp<'a> {
        let period = self.period_at(now);
        let op = if own.charge.op.takes() { Op::Take } else { own.charge.op };
        let charge = Charge {
            quota: period.tally(own.charge.quota.limit()),
            op,
            mode: Mode::Shadow,
            ..own.charge
        };
        let mut total = own.secondary(period.bucket, charge);
        let label = own.rule.map(|index| rules.show_key_values(index as usize, &own.key));
        (total.role, total.needs_store) = (Role::Total, true);
        total.payload = Some(to_payload(&label.unwrap_or_default()));
        total
    }
}
