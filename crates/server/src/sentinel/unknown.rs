//! Which ids without a rule, or without their parameter, the log has lately named.

use std::collections::HashSet;

use parking_lot::Mutex;
use sluicegate::{Micros, Timestamp};

/// The log names an id once in this time.
const PERIOD: Micros = Micros::from_secs(60);
/// And no more ids than this, so that a client cannot fill the log or the memory.
const IDS_MAX: usize = 100;

#[derive(Default)]
pub(super) struct UnknownIds(Mutex<Named>);

#[derive(Default)]
struct Named {
    until: Timestamp,
    ids: HashSet<(&'static str, u64)>,
}

impl UnknownIds {
    /// Whether to name this id now.
    pub fn is_news(&self, attribute: &'static str, id: u64, now: Timestamp) -> bool {
        let mut named = self.0.lock();
        if now >= named.until {
            *named = Named { until: now + PERIOD, ids: HashSet::new() };
        }
        named.ids.len() < IDS_MAX && named.ids.insert((attribute, id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_id_is_named_once_a_period_and_only_so_many() {
        let (unknown, start) = (UnknownIds::default(), Timestamp(1));
        let news = |ids: &mut dyn Iterator<Item = u64>, now| {
            ids.filter(|&id| unknown.is_news("flow_id", id, now)).count()
        };
        assert_eq!(news(&mut std::iter::repeat_n(7, 100), start), 1);
        assert_eq!(news(&mut (0..10_000), start), IDS_MAX - 1);
        assert_eq!(news(&mut std::iter::repeat_n(7, 100), start + PERIOD), 1);
    }
}
