//! This node's last ten seconds, for measures that are totals in a snapshot.

use std::collections::VecDeque;

use sluicegate::metrics::{Latencies, Snapshot};

struct Totals {
    decisions: Latencies,
    store: Latencies,
    overflowed: u64,
    degraded_decisions: u64,
    data_losses: u64,
}

/// One entry a second, the oldest first.
#[derive(Default)]
pub(super) struct Window(VecDeque<Totals>);

impl Window {
    pub(super) const SECONDS: usize = 10;

    pub(super) fn push(&mut self, snapshot: &Snapshot) {
        if self.0.len() > Self::SECONDS {
            self.0.pop_front();
        }
        self.0.push_back(Totals {
            decisions: snapshot.latency,
            store: snapshot.store.as_ref().map(|store| store.latency).unwrap_or_default(),
            overflowed: snapshot.memory.overflowed,
            degraded_decisions: snapshot.store.as_ref().map_or(0, |store| store.degraded_decisions),
            data_losses: snapshot.store.as_ref().map_or(0, |store| store.data_losses),
        });
    }

    fn ends(&self) -> Option<(&Totals, &Totals)> {
        self.0.front().zip(self.0.back())
    }

    pub(super) fn decisions(&self) -> Latencies {
        self.ends().map(|(first, last)| last.decisions.since(&first.decisions)).unwrap_or_default()
    }

    pub(super) fn store(&self) -> Latencies {
        self.ends().map(|(first, last)| last.store.since(&first.store)).unwrap_or_default()
    }

    pub(super) fn has_overflowed(&self) -> bool {
        self.increase(|totals| totals.overflowed) > 0
    }

    pub(super) fn has_lost_data(&self) -> bool {
        self.increase(|totals| totals.data_losses) > 0
    }

    /// The requests that `on_failure` decided.
    pub(super) fn degraded_decisions(&self) -> u64 {
        self.increase(|totals| totals.degraded_decisions)
    }

    fn increase(&self, of: fn(&Totals) -> u64) -> u64 {
        self.ends().map_or(0, |(first, last)| of(last).saturating_sub(of(first)))
    }
}
