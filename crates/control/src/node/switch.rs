//! The emergency switch on one node.
//!
//! A node that returns with a switch which Redis no longer has cannot tell whether Redis lost it, or
//! lost the `off` that followed. It keeps the switch to itself until it has heard the other nodes.

use serde::{Deserialize, Serialize};
use sluicegate_core::{Emergency, Micros, Timestamp};

use crate::clock::{FleetClock, Skew};
use crate::control::Switch;
use crate::disk::{Saved, UnsentSwitch};
use crate::host::Host;

/// A node that was stopped for longer brings back no switch that the store lacks.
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
    LongStopped,
}

#[derive(Clone, Copy)]
struct Doubt {
    switch: Switch,
    /// Of the copy of the document that it was in.
    begun_at: Option<Timestamp>,
    absence: Absence,
}

impl Doubt {
    /// Whether the fleet has been running without the switch, so that it may have been turned off.
    fn is_outdated(&self, others: &[Witness]) -> bool {
        let has_run_without = |other: &Witness| {
            other.begun_at != self.begun_at && (other.is_settled || self.absence != Absence::CutOff)
        };
        others.iter().all(|other| other.set_at != Some(self.switch.set_at))
            && (self.absence == Absence::LongStopped || others.iter().any(has_run_without))
    }
}

pub(super) struct LocalSwitch {
    pub(super) unsent: Option<UnsentSwitch>,
    doubt: Option<Doubt>,
    absence: Absence,
    applied: (Switch, Skew),
}

impl LocalSwitch {
    pub(super) fn restore(saved: &Saved, now: Timestamp) -> Self {
        let is_long = saved.saved_at.is_some_and(|at| now.since(at) > ABSENCE_MAX);
        let absence = if is_long { Absence::LongStopped } else { Absence::Stopped };
        Self { unsent: saved.unsent_switch, doubt: None, absence, applied: Default::default() }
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
        } else if is_returning && own.mode != Emergency::Off {
            self.doubt = Some(Doubt { switch: own, begun_at, absence: self.absence });
            theirs
        } else {
            own
        }
    }

    /// Notes that a shared store has given its document, which ends the node's absence.
    pub(super) fn end_absence(&mut self) {
        if std::mem::replace(&mut self.absence, Absence::CutOff) == Absence::LongStopped {
            self.unsent.take_if(|unsent| unsent.switch.mode != Emergency::Off);
        }
    }

    /// Sends on the switch that is in doubt, or else gives it up and returns it.
    pub(super) fn resolve(&mut self, others: &[Witness], stores: Switch) -> Option<Switch> {
        let doubt = self.doubt.take()?;
        let is_outdated = doubt.is_outdated(others);
        // The store's setting, dated after the old one, keeps later nodes from bringing that back.
        let renewed = Switch { set_at: doubt.switch.set_at + Micros(1), ..stores };
        let switch = if is_outdated { renewed } else { doubt.switch };
        self.unsent.get_or_insert(UnsentSwitch { switch, is_local_time: false });
        is_outdated.then_some(doubt.switch)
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
    fn a_switch_comes_back_unless_the_fleet_may_have_turned_it_off() {
        let (old, set_at) = (Some(Timestamp(1)), Timestamp(5));
        let witness = |begun_at, set_at, is_settled| Witness { begun_at, set_at, is_settled };
        let holder = witness(old, Some(set_at), false);
        let lagging = witness(old, Some(Timestamp::EPOCH), true);
        let [newcomer, stranger] =
            [false, true].map(|it| witness(None, Some(Timestamp::EPOCH), it));
        for (absence, others, is_outdated) in [
            (Absence::Stopped, &[][..], false),
            (Absence::Stopped, &[lagging], false),
            (Absence::Stopped, &[newcomer], true),
            (Absence::Stopped, &[stranger, holder], false),
            (Absence::LongStopped, &[], true),
            (Absence::LongStopped, &[holder], false),
            (Absence::CutOff, &[newcomer], false),
            (Absence::CutOff, &[stranger], true),
        ] {
            let switch = Switch { mode: Emergency::DenyAll, until: None, set_at };
            let doubt = Doubt { switch, begun_at: old, absence };
            assert_eq!(doubt.is_outdated(others), is_outdated, "{absence:?} {others:?}");
        }
    }
}
