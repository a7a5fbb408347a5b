//! Whose turn it is to report trouble with the store, which the servers cannot ask the store.
//!
//! They go by the order in which they last saw each other. The first reports at once, and each of the
//! others a minute after the one before, if its trouble has lasted. So an outage of the whole fleet is
//! one message and then a reminder a minute, and a server that is cut off alone is still heard.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::observe::alerts::{Kind, Status};

const TURN: Duration = Duration::from_secs(60);

/// Firing alerts that wait for their turn.
pub(super) struct Turns<A>(BTreeMap<Kind, (Instant, A)>);

impl<A> Turns<A> {
    pub(super) fn new() -> Self {
        Self(BTreeMap::new())
    }

    /// Gives the alert back if it is to be sent now. `ahead` is the number of servers before this one.
    pub(super) fn offer(
        &mut self,
        (kind, status): (Kind, Status),
        alert: A,
        ahead: u32,
        now: Instant,
    ) -> Option<A> {
        match status {
            Status::Firing if ahead > 0 => {
                self.0.insert(kind, (now + TURN * ahead, alert));
                None
            }
            // An alert that nobody was told of needs no end either.
            Status::Resolved if self.0.remove(&kind).is_some() => None,
            _ => Some(alert),
        }
    }

    pub(super) fn take_due(&mut self, now: Instant) -> Vec<A> {
        let due: Vec<_> =
            self.0.iter().filter(|(_, (at, _))| *at <= now).map(|(&kind, _)| kind).collect();
        due.iter().filter_map(|kind| Some(self.0.remove(kind)?.1)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_server_reports_only_what_lasts_until_its_turn() {
        let (mut turns, start) = (Turns::new(), Instant::now());
        let (firing, resolved) =
            ((Kind::Degraded, Status::Firing), (Kind::Degraded, Status::Resolved));
        assert_eq!(turns.offer(firing, "first", 0, start), Some("first"));
        assert_eq!(turns.offer(resolved, "its end", 0, start), Some("its end"));

        assert_eq!(turns.offer(firing, "brief", 2, start), None);
        assert_eq!(turns.offer(resolved, "its end", 0, start + TURN), None);
        assert_eq!(turns.take_due(start + TURN * 2), [""; 0]);

        assert_eq!(turns.offer(firing, "lasting", 2, start), None);
        assert_eq!(turns.take_due(start + TURN), [""; 0]);
        assert_eq!(turns.take_due(start + TURN * 2), ["lasting"]);
        assert_eq!(turns.offer(resolved, "its end", 2, start + TURN * 3), Some("its end"));
    }
}
