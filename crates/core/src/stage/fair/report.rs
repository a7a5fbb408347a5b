//! What nodes tell each other about a bucket that runs low, and the demand that it adds up to.
//!
//! A node lists only its largest flows. What the others leave unlisted is taken to be spread over the
//! flows that are known, as far as none of them would then have been large enough to be listed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::fill::{CLASSES, Demand};
use crate::op::FlowId;

/// The most buckets in a node's reports on one rule, and the most flows in them all.
const REPORTS_MAX: usize = 64;
const LISTED_MAX: usize = 128;

/// One node's reports on a rule's buckets, by their names. There are none without overload.
pub(in crate::stage) type Reports = Vec<(u64, Report)>;

/// A flow, its weight, and its demand in tokens a second.
pub(super) type Listed = (FlowId, u32, f32);

/// What one node sees of one bucket.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(in crate::stage) struct Report {
    /// Whether the bucket has lately run low here, and whether requests have been denied or shed.
    pub(super) is_low: bool,
    pub(super) is_overloaded: bool,
    /// Tokens a second.
    pub(super) admitted: f32,
    /// The part of its rate that the node draws on, if that is not all.
    pub(super) part: Option<f32>,
    flows: Vec<Listed>,
    /// For each priority up to the last that has any: the demand of the flows that are not listed.
    unlisted: Vec<f32>,
    /// The demand of the largest of those.
    cutoff: f32,
}

/// How many flows to list for each of so many buckets.
pub(super) fn flows_listed(pools: usize) -> usize {
    LISTED_MAX / pools.clamp(1, REPORTS_MAX)
}

/// The reports that are worth sending.
pub(super) fn busiest(reports: impl Iterator<Item = (u64, Report)>) -> Reports {
    let mut reports: Reports = reports.collect();
    reports.sort_by_cached_key(|(_, report)| std::cmp::Reverse(report.demand().to_bits()));
    reports.truncate(REPORTS_MAX);
    reports
}

impl Report {
    /// A report of the `most` largest regulars among `flows`, and of all the newcomers.
    pub(super) fn of(flows: &[Listed], most: usize) -> Self {
        let (mut regulars, mut listed): (Vec<Listed>, Vec<Listed>) =
            flows.iter().filter(|flow| flow.2 > 0.0).partition(|flow| flow.0.is_regular());
        let (mut unlisted, mut cutoff) = (Vec::new(), 0.0);
        if regulars.len() > most {
            cutoff = regulars.select_nth_unstable_by(most, |a, b| b.2.total_cmp(&a.2)).1.2;
            for (id, _, demand) in regulars.drain(most..) {
                unlisted.resize(unlisted.len().max(id.priority() + 1), 0.0);
                unlisted[id.priority()] += demand;
            }
        }
        listed.append(&mut regulars);
        Self { flows: listed, unlisted, cutoff, ..Self::default() }
    }

    pub(super) fn regulars(&self) -> impl Iterator<Item = FlowId> {
        self.flows.iter().map(|flow| flow.0).filter(|id| id.is_regular())
    }

    pub(super) fn demand(&self) -> f32 {
        self.flows.iter().map(|flow| &flow.2).chain(&self.unlisted).sum()
    }
}

/// The demand on all nodes.
pub(super) struct Sum {
    /// For each flow that is known singly.
    pub(super) flows: BTreeMap<FlowId, f64>,
    pub(super) classes: [Demand; CLASSES],
}

/// What is known of one flow's demand.
#[derive(Default)]
struct Known {
    weight: u32,
    demand: f64,
    /// The most that the nodes which do not list it can have.
    hidden_max: f64,
}

impl Known {
    /// How much of the unlisted demand is likely to be its own, in proportion to other flows.
    fn likeness(&self) -> f64 {
        self.demand.min(self.hidden_max).max(0.0)
    }
}

/// Adds the `others`' reports to this node's `own` flows.
pub(super) fn add_up(own: &[Listed], others: &[Report]) -> Sum {
    let cutoffs: f64 = others.iter().map(|other| f64::from(other.cutoff)).sum();
    let lists = others.iter().map(|other| (&other.flows[..], other.cutoff)).chain([(own, 0.0)]);
    let mut flows = BTreeMap::<FlowId, Known>::new();
    for (list, cutoff) in lists {
        for &(id, weight, demand) in list {
            let hidden_max = if id.is_regular() { cutoffs } else { 0.0 };
            let flow = flows.entry(id).or_insert(Known { hidden_max, ..Known::default() });
            flow.weight = weight.max(1);
            flow.demand += f64::from(demand);
            flow.hidden_max -= f64::from(cutoff);
        }
    }

    let mut classes: [Demand; CLASSES] = Default::default();
    for other in others {
        classes.iter_mut().zip(&other.unlisted).for_each(|(it, &more)| it.small += f64::from(more));
    }
    let (unlisted, mut likenesses) = (classes.each_ref().map(|it| it.small), [0.0; CLASSES]);
    flows.iter().for_each(|(id, flow)| likenesses[id.priority()] += flow.likeness());
    for (id, flow) in &mut flows {
        let (priority, class) = (id.priority(), &mut classes[id.priority()]);
        if flow.likeness() > 0.0 {
            let part = flow.likeness() / likenesses[priority];
            let guessed = flow.hidden_max.min(unlisted[priority] * part);
            (flow.demand, class.small) = (flow.demand + guessed, (class.small - guessed).max(0.0));
        }
        if !id.is_regular() {
            class.newcomers += flow.demand;
        } else if flow.demand > 0.0 {
            class.flows.push((flow.demand, flow.weight.into()));
        }
    }
    Sum { flows: flows.into_iter().map(|(id, flow)| (id, flow.demand)).collect(), classes }
}
