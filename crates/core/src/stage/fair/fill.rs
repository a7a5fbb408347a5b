//! Filling a supply by priority, and within one to a common level: weighted max-min fairness.

/// A rule's most priorities, and one for what fits none.
pub(super) const CLASSES: usize = 16;
/// The part of a priority's supply that new keys may take from its regulars. It falls to the least as
/// their demand outgrows the whole supply, since they are then a flood and no long tail.
const NEWCOMERS_MAX: f64 = 0.5;
const NEWCOMERS_MIN: f64 = 0.1;

/// What is asked in one priority, in tokens a second.
#[derive(Default)]
pub(super) struct Demand {
    /// Each regular's demand and weight.
    pub(super) flows: Vec<(f64, f64)>,
    /// That of regulars which are too small to be known singly.
    pub(super) small: f64,
    pub(super) newcomers: f64,
}

/// What one priority gets, in tokens a second.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Class {
    /// The most for a regular of weight 1.
    pub(super) level: f64,
    /// The most for all new keys together.
    pub(super) newcomers: f64,
    pub(super) demand: f64,
    pub(super) supply: f64,
    /// Its regulars that are known singly, and those of them that are held to their share.
    pub(super) flows: usize,
    pub(super) flows_held: usize,
    /// The demand that is within its share.
    pub(super) unheld: f64,
}

/// What every priority gets.
#[derive(Clone, Debug, Default)]
pub(super) struct Plan {
    pub(super) classes: [Class; CLASSES],
    pub(super) demand: f64,
    pub(super) unheld: f64,
}

impl Demand {
    fn regulars(&self) -> f64 {
        self.small + self.flows.iter().map(|flow| flow.0).sum::<f64>()
    }

    fn total(&self) -> f64 {
        self.regulars() + self.newcomers
    }

    fn fill(&mut self, supply: f64) -> Class {
        let part = NEWCOMERS_MAX * supply / self.newcomers.max(f64::MIN_POSITIVE);
        let reserved = supply * part.clamp(NEWCOMERS_MIN, NEWCOMERS_MAX);
        let newcomers = reserved.max(supply - self.regulars());
        let left = supply - self.newcomers.min(reserved) - self.small;
        let level = level(&mut self.flows, left.max(0.0));
        let held = || self.flows.iter().filter(|flow| flow.0 > flow.1 * level);
        let flooding = if self.newcomers > newcomers { self.newcomers } else { 0.0 };
        let (flows_held, unheld) =
            (held().count(), self.total() - flooding - held().map(|flow| flow.0).sum::<f64>());
        Class {
            level,
            newcomers,
            demand: self.total(),
            supply,
            flows: self.flows.len(),
            flows_held,
            unheld: unheld.max(0.0),
        }
    }
}

/// Shares out `supply` and a `nudge` to it. A nudge down spares the priorities that fit the supply
/// while a lower one has any demand.
pub(super) fn plan(mut demands: [Demand; CLASSES], supply: f64, nudge: f64) -> Plan {
    let lowest = demands.iter().rposition(|demand| demand.total() > 0.0).unwrap_or(0);
    let mut plan = Plan::default();
    for (priority, demand) in demands.iter_mut().enumerate() {
        let (asked, left) = (demand.total(), supply - plan.demand);
        let nudge = if asked <= left && priority < lowest { nudge.max(0.0) } else { nudge };
        plan.classes[priority] = demand.fill((left + nudge).max(0.0));
        plan.demand += asked;
        plan.unheld += plan.classes[priority].unheld;
    }
    plan
}

/// The level at which the flows use up `supply`, each taking its demand or its weight times the level
/// if that is less. Where all fit, it is the level at which the largest could take what is spare.
fn level(flows: &mut [(f64, f64)], mut supply: f64) -> f64 {
    flows.sort_by(|one, other| (one.0 / one.1).total_cmp(&(other.0 / other.1)));
    let Some((&(_, mut weights), smaller)) = flows.split_last() else { return supply };
    weights += smaller.iter().map(|flow| flow.1).sum::<f64>();
    for &(demand, weight) in smaller {
        if demand / weight * weights >= supply {
            break;
        }
        (supply, weights) = (supply - demand, weights - weight);
    }
    supply / weights
}

#[cfg(test)]
mod tests {
    use super::*;

    fn demands<const N: usize>(flows: [&[(f64, f64)]; N]) -> [Demand; CLASSES] {
        let of = |at: usize| flows.get(at).map_or_else(Vec::new, |flows| flows.to_vec());
        std::array::from_fn(|at| Demand { flows: of(at), ..Demand::default() })
    }

    #[test]
    fn what_a_small_flow_leaves_is_shared_by_weight() {
        assert_eq!(level(&mut [(900.0, 3.0), (20.0, 1.0), (600.0, 1.0)], 500.0), 120.0);
        assert_eq!(level(&mut [(300.0, 3.0), (20.0, 1.0), (600.0, 1.0)], 500.0), 180.0);
        assert_eq!(level(&mut [(30.0, 1.0), (20.0, 1.0)], 500.0), 480.0);
    }

    #[test]
    fn a_nudge_down_falls_on_the_priority_that_is_shed() {
        let flows: [&[_]; 3] = [&[(346.0, 1.0)], &[(1504.0, 1.0)], &[(10.0, 1.0)]];
        let levels = |nudge| plan(demands(flows), 500.0, nudge).classes.map(|class| class.level);
        assert_eq!(levels(0.0)[..3], [500.0, 154.0, 0.0]);
        assert_eq!(levels(-300.0)[..3], [500.0, 0.0, 0.0]);
        assert_eq!(levels(50.0)[..3], [550.0, 204.0, 0.0]);
    }

    #[test]
    fn new_keys_get_up_to_half_and_less_as_a_flood() {
        let class = |newcomers| {
            let class = Demand { flows: vec![(900.0, 1.0)], small: 0.0, newcomers }.fill(500.0);
            (class.level, class.newcomers)
        };
        let expected = [(400.0, 250.0), (250.0, 250.0), (375.0, 125.0), (450.0, 50.0)];
        assert_eq!([100.0, 400.0, 1000.0, 50_000.0].map(class), expected);
    }
}
