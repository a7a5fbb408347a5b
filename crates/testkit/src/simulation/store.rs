//! The simulated store: the shipped memory store, and the nodes' reports.

use std::collections::BTreeMap;
use std::sync::Arc;

use sluicegate_core::engine::{Begun, Decided, Engine};
use sluicegate_core::membership::{NodeId, NodeReport};
use sluicegate_core::rules::Rules;
use sluicegate_core::store::{StoreRequest, Verdicts};
use sluicegate_core::{Family, Micros, Op, Policy, Timestamp};

use super::Defect;
use super::node::alone;

/// A report that is not renewed for this long is dropped.
const REPORT_LIFE: Micros = Micros::from_millis(1200);

pub(super) type Reports = BTreeMap<NodeId, NodeReport>;

pub(super) struct Store {
    pub(super) engine: Engine,
    policy: Arc<Policy>,
    reports: BTreeMap<NodeId, (Timestamp, NodeReport)>,
    defect: Option<Defect>,
}

impl Store {
    pub(super) fn new(defect: Option<Defect>) -> Self {
        let (engine, policy) = alone(Rules::default());
        Self { engine, policy, reports: BTreeMap::new(), defect }
    }

    pub(super) fn apply(&self, mut request: StoreRequest, now: Timestamp) -> Verdicts {
        let mut lent = None;
        for sent in &mut request {
            let charge = &mut sent.charge;
            match (self.defect, &mut charge.op) {
                (Some(Defect::Prefetch), Op::Lease(renewal)) => {
                    lent = Some(std::mem::take(&mut renewal.ttl))
                }
                (Some(Defect::HiddenShares), Op::Hold(_))
                    if charge.quota.family() == Family::Holds =>
                {
                    charge.tokens = 0
                }
                (Some(Defect::Forgetful), Op::Backdate { .. }) => charge.tokens = 0,
                _ => {}
            }
        }
        let read = |decided: Decided<'_>| decided.verdicts();
        let Begun::Done(mut verdicts) = self.engine.apply(&self.policy, request, now.into(), read)
        else {
            unreachable!("memory never makes a request wait")
        };
        if let Some(ttl) = lent {
            verdicts[0].grant.ttl = Micros(ttl.into());
        }
        verdicts
    }

    /// Takes a node's reports, and gives those of all that are live.
    pub(super) fn heartbeat(&mut self, reports: Reports, now: Timestamp) -> Reports {
        self.reports.extend(reports.into_iter().map(|(node, report)| (node, (now, report))));
        self.reports.retain(|_, (at, _)| now.since(*at) < REPORT_LIFE);
        self.reports.iter().map(|(&node, (_, report))| (node, report.clone())).collect()
    }
}
