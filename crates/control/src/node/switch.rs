//! The emergency switch on one node.
//!
//! A node that returns with a switch which Redis no longer has cannot tell whether Redis lost it, or
//! lost the `off` that followed. It keeps the switch to itself until it has heard the other nodes.
//! Only a node that has run under a switch since the store had it can vouch for it; a file cannot.

use serde::{Deserialize, Serialize};
use sluicegate_core::{Emergency, Micros, Timestamp};

use crate::clock::{FleetClock, Skew};
use crate::control::Switch;
use crate::disk::{Saved, UnsentSwitch};
use crate::host::Host;

/// A node that was stopped for longer does not obey its saved switch even while the store is down.
const ABSENCE_MAX: Micros = Micros::from_secs(600);

/// What a node on Redis tells the others of its switch.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Witness {
    /// Of its copy of the control document.
    pub(super) begun_at: Option<Timestamp>,
    /// When the switch that it has been running under was set.
    pub(super) set_at: Option<Timestamp>,
    /// Whether it has been in touch with the store for longer than a node takes to reconnect.
    pub(super) is_settled: bool,
}

/// Where a node with a switch that the store lacks has been.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Absence {
    CutOff,
    Stopped,
}

#[derive(Clone, Copy)]
struct Doubt {
    switch: Switch,
    /// Of the copy of the document that it was in.
    begun_at: Option<Timestamp>,
    absence: Absence,
}

/// What becomes of a switch that is in doubt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fate {
    PutBack,
    /// Nobody vouches for it, though a node that is still cut off may yet.
    Dropped,
    /// The fleet has been running without it, so it may have been turned off.
    Overruled,
}

impl Doubt {
    fn fate(&self, others: &[Witness]) -> Fate {
        let has_run_without = |other: &Witness| other.begun_at != self.begun_at && other.is_settled;
        if others.iter().any(|other| other.set_at == Some(self.switch.set_at)) {
            Fate::PutBack
        } else if others.iter().any(has_run_without) {
            Fate::Overruled
        } else if self.absence == Absence::CutOff {
            Fate::PutBack
        } else {
            Fate::Dropped
        }
    }
}

/// Takes the switch out of what a node on a shared store saved long ago.
pub(super) fn take_if_stale(saved: &mut Saved, now: Timestamp) -> Option<Switch> {
    saved.saved_at.filter(|&at| now.since(at) > ABSENCE_MAX)?;
    let unsent = saved.unsent_switch.take_if(|unsent| unsent.switch.mode != Emergency::Off);
    let confirmed = &mut saved.control.switch;
    let confirmed = (confirmed.mode != Emergency::Off).then(|| std::mem::take(confirmed));
    unsent.map(|unsent| unsent.switch).or(confirmed)
}

pub(super) struct LocalSwitch {
    pub(super) unsent: Option<UnsentSwitch>,
    doubt: Option<Doubt>,
    absence: Absence,
    /// Whether the store has been unreachable since the node started.
    has_met_outage: bool,
    applied: (Switch, Skew),
}

impl LocalSwitch {
    pub(super) fn restore(saved: &Saved) -> Self {
        Self {
            unsent: saved.unsent_switch,
            doubt: None,
            absence: Absence::Stopped,
            has_met_outage: false,
            applied: Default::default(),
        }
    }

    pub(super) fn note_outage(&mut self) {
        self.has_met_outage = true;
    }

    /// Makes a setting that is later than any that this node knows of.
    pub(super) fn set(
        &mut self,
        mode: Emergency,
        until: Option<Timestamp>,
        clock: &FleetClock,
    ) -> Switch {
        let set_at = clock.now().max(self.applied.0.set_at + Micros(1));
        let switch = Switch { mode, until: until.filter(|_| mode != Emergency::Off), set_at };
        self.unsent = Some(UnsentSwitch { switch, is_local_time: !clock.is_known() });
        (self.doubt, self.absence) = (None, Absence::CutOff);
        switch
    }

    /// Chooses between the switch in this node's copy and that in a document which Redis has given.
    pub(super) fn reconcile(
        &mut self,
        (own, begun_at): (Switch, Option<Timestamp>),
        theirs: Switch,
        is_returning: bool,
    ) -> Switch {
        if own.set_at <= theirs.set_at {
            theirs
        } else if (is_returning || self.absence == Absence::Stopped) && own.mode != Emergency::Off {
            self.doubt = Some(Doubt { switch: own, begun_at, absence: self.absence });
            theirs
        } else {
            own
        }
    }

    /// Notes that a shared store has given its document, which ends the node's absence. Gives up and
    /// returns an unsent switch if the store came back while the node was stopped and `has_lost` its data.
    pub(super) fn end_absence(&mut self, has_lost: bool) -> Option<Switch> {
        let was_stopped = std::mem::replace(&mut self.absence, Absence::CutOff) == Absence::Stopped;
        let is_stale = was_stopped && has_lost && !self.has_met_outage;
        self.unsent.take_if(|it| is_stale && it.switch.mode != Emergency::Off).map(|it| it.switch)
    }

    /// Sends on the switch that is in doubt, or else gives it up and returns it.
    pub(super) fn resolve(&mut self, others: &[Witness], stores: Switch) -> Option<Switch> {
        let doubt = self.doubt.take()?;
        let fate = doubt.fate(others);
        let switch = match fate {
            Fate::PutBack => doubt.switch,
            Fate::Dropped => return Some(doubt.switch),
            // The store's setting, dated after the old one, keeps later nodes from bringing that back.
            Fate::Overruled => Switch { set_at: doubt.switch.set_at + Micros(1), ..stores },
        };
        self.unsent.get_or_insert(UnsentSwitch { switch, is_local_time: false });
        (fate == Fate::Overruled).then_some(doubt.switch)
    }

    pub(super) fn is_in_doubt(&self) -> bool {
        self.doubt.is_some()
    }

    pub(super) fn is_on(&self) -> bool {
        self.applied.0.mode != Emergency::Off
    }

    /// The switch to save with a copy of the document that has `stores`.
    pub(super) fn confirmed(&self, stores: Switch) -> Switch {
        self.doubt.map_or(stores, |doubt| doubt.switch)
    }

    pub(super) fn witness(&self, begun_at: Option<Timestamp>, is_settled: bool) -> Witness {
        let absence = self.doubt.map_or(self.absence, |doubt| doubt.absence);
        let set_at = (absence == Absence::CutOff).then_some(self.applied.0.set_at);
        Witness { begun_at, set_at, is_settled }
    }

    /// Puts the latest setting in force, and says whether it is a new one.
    pub(super) fn apply(&mut self, stores: Switch, clock: &FleetClock, host: &dyn Host) -> bool {
        let skew = clock.skew();
        if let Some(unsent) = self.unsent.as_mut().filter(|it| it.is_local_time && clock.is_known())
        {
            let Switch { mode, until, set_at } = unsent.switch;
            let (until, set_at) = (until.map(|until| skew.to_fleet(until)), skew.to_fleet(set_at));
            let switch =
                Switch { mode, until, set_at: set_at.min(clock.now().max(unsent.switch.set_at)) };
            *unsent = UnsentSwitch { switch, is_local_time: false };
        }
        let was_sent =
            self.unsent.take_if(|unsent| unsent.switch.set_at <= stores.set_at).is_some();
        self.doubt.take_if(|doubt| doubt.switch.set_at <= stores.set_at);
        let switch = self.unsent.map_or(self.confirmed(stores), |unsent| unsent.switch);
        let before = std::mem::replace(&mut self.applied, (switch, skew));
        if before != self.applied {
            host.set_emergency(switch.mode, switch.until.map(|until| skew.to_local(until)));
        }
        if (before.0.mode, before.0.until) != (switch.mode, switch.until) {
            let until =
                switch.until.map(|until| tracing::field::display(jiff::Timestamp::from(until)));
            tracing::warn!(mode = ?switch.mode, until, "the emergency switch is set");
        }
        was_sent || before.0 != switch
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_switch_is_put_back_only_for_a_node_that_has_run_under_it_all_along() {
        let (old, set_at) = (Some(Timestamp(1)), Timestamp(5));
        let witness = |begun_at, set_at, is_settled| Witness { begun_at, set_at, is_settled };
        let holder = witness(old, Some(set_at), false);
        let lagging = witness(old, Some(Timestamp::EPOCH), true);
        let [newcomer, stranger] =
            [false, true].map(|it| witness(None, Some(Timestamp::EPOCH), it));
        for (absence, others, fate) in [
            (Absence::Stopped, &[][..], Fate::Dropped),
            (Absence::Stopped, &[lagging], Fate::Dropped),
            (Absence::Stopped, &[witness(old, None, true)], Fate::Dropped),
            (Absence::Stopped, &[newcomer], Fate::Dropped),
            (Absence::Stopped, &[stranger], Fate::Overruled),
            (Absence::Stopped, &[stranger, holder], Fate::PutBack),
            (Absence::CutOff, &[], Fate::PutBack),
            (Absence::CutOff, &[newcomer, lagging], Fate::PutBack),
            (Absence::CutOff, &[stranger], Fate::Overruled),
        ] {
            let switch = Switch { mode: Emergency::DenyAll, until: None, set_at };
            let doubt = Doubt { switch, begun_at: old, absence };
            assert_eq!(doubt.fate(others), fate, "{absence:?} {others:?}");
        }
    }
}
