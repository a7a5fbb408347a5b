//! Keeping a node's control document and the store's the same.

use std::time::{Duration, Instant};

use serde_json::json;

use super::switch::Witness;
use super::{Node, RETRY_PAUSE};
use crate::control::{Control, Switch};
use crate::format_1::{conceal_history, decode};
use crate::host::{Owner, is_reachable};
use crate::logs::Trail;
use crate::report::LiveError;

/// The topic of each node's [`Witness`].
const SWITCH_TOPIC: &str = "switch";
/// How long a change keeps trying while other nodes' changes get in first.
const CONTENTION_WAIT: Duration = Duration::from_secs(3);

/// Tells the operator of a switch that a returning node has given up.
pub(super) fn note_dropped(trail: &Trail, Switch { mode, .. }: Switch) {
    tracing::warn!(
        ?mode,
        "this node's emergency switch may have been turned off while it was away, so it is dropped"
    );
    trail.record_locally("start-up", "drop-emergency", &json!({ "mode": mode }));
}

impl Node {
    /// Puts in force what the sources and the store have said.
    pub(crate) fn receive(&mut self) {
        self.sets.note_held(&self.control);
        self.contact.note(is_reachable(&*self.host));
        if self.host.store().is_some_and(|store| store.contacted && !store.answered) {
            self.switch.note_outage();
        }
        let has_answered = self.host.store().is_none_or(|store| store.answered);
        let document = self.host.membership().document();
        if has_answered && self.seen != Some(document.revision) {
            match (document.revision > 0).then(|| decode(&document.text)).transpose() {
                Ok(decoded) => {
                    let (mut theirs, old_limits) = decoded.unzip();
                    if let (Some(theirs), Some(Some(_))) = (&mut theirs, &old_limits) {
                        conceal_history(theirs, self.logs.tables.secret());
                    }
                    self.document_error = None;
                    self.take_document(theirs);
                    if let Some(limits) = old_limits.flatten() {
                        self.old_limits.push(limits);
                        self.is_store_behind |= self.owner == Owner::Nodes;
                    }
                }
                Err(error) => {
                    tracing::error!("{error}");
                    self.document_error = Some(error);
                }
            }
            self.seen = Some(document.revision);
        }
        self.is_saved &= !self.sets.install();
        self.hear_servers();
        if self.owner == Owner::Nodes {
            self.hear_witnesses();
        }
        self.apply_switch();
        self.sets.report_awaiting(self.awaiting_rules());
    }

    /// A store without a document changes no rules here, and neither does a Redis that has gone back.
    fn take_document(&mut self, theirs: Option<Control>) {
        let has_lost = theirs.as_ref().is_none_or(|theirs| {
            self.control.begun_at.is_some_and(|own| Some(own) != theirs.begun_at)
        });
        let next = match (self.owner, &theirs) {
            (Owner::Nodes, _) => {
                let mut next = theirs.clone().unwrap_or_default();
                next.take_from(&self.control);
                let own = (self.control.switch, self.control.begun_at);
                next.switch =
                    self.switch.reconcile(own, next.switch, !self.contact.has_heard_all());
                next
            }
            (_, Some(theirs)) => theirs.clone(),
            // A client cannot put a switch back, so it does not come back under one that is lost.
            (Owner::TokenServer, None) if self.seen.is_none() => {
                Control { switch: Switch::default(), ..self.control.clone() }
            }
            (_, None) => self.control.clone(),
        };
        self.is_store_behind = match self.owner {
            Owner::ThisNode => theirs.is_none(),
            Owner::Nodes => next != theirs.unwrap_or_default(),
            Owner::TokenServer => false,
        };
        if self.owner != Owner::ThisNode
            && let Some(old) = self.switch.end_absence(has_lost)
        {
            note_dropped(&self.logs.trail, old);
        }
        self.adopt(next);
    }

    fn adopt(&mut self, control: Control) {
        let before = std::mem::replace(&mut self.control, control);
        self.is_saved &= before == self.control;
        self.apply_control();
        // A node that had no copy holds nothing of the keys that were reset before it started.
        let is_new = self.seen.is_none() && before.begun_at.is_none();
        let started = self.logs.store.clock.skew().to_fleet(self.started.1);
        for reset in self.control.resets.iter().filter(|reset| !is_new || reset.at >= started) {
            if before.resets.iter().all(|old| old.id != reset.id) {
                self.resets.add(reset.clone());
            }
        }
    }

    fn hear_witnesses(&mut self) {
        let (membership, has_heard_all) = (self.host.membership(), self.contact.has_heard_all());
        membership.follow(SWITCH_TOPIC);
        if has_heard_all && self.switch.is_in_doubt() {
            let mut others = membership.read::<Witness>(SWITCH_TOPIC);
            others.remove(&membership.node());
            let others: Vec<_> = others.into_values().collect();
            if let Some(old) = self.switch.resolve(&others, self.control.switch) {
                note_dropped(&self.logs.trail, old);
            }
        }
        membership
            .publish(SWITCH_TOPIC, &self.switch.witness(self.control.begun_at, has_heard_all));
    }

    /// Gives the store what only this node has: its rules, its switch, or what the store has lost.
    pub(crate) fn send(&mut self) {
        let is_switch_dated = self.switch.unsent.is_none_or(|unsent| !unsent.is_local_time);
        // Only the switch is urgent enough to replace a document whose limits are not in their log yet.
        let is_migrating =
            !self.old_limits.is_empty() || (self.logs.is_seeding() && self.switch.unsent.is_none());
        let can_send = self.contact.is_up() && !self.switch.is_in_doubt() && !is_migrating;
        if !can_send
            || Instant::now() < self.next_send
            || !is_switch_dated && !self.contact.has_heard_all()
        {
            return;
        }
        let due = self.sets_to_publish();
        let mut sent = if due.is_empty() { Ok(()) } else { self.publish(&due) };
        if self.switch.unsent.is_some() || self.is_store_behind {
            sent = self.commit(|_| Ok(())).and(sent);
        }
        if let Err(error) = sent {
            tracing::debug!("{error}");
            self.next_send = Instant::now() + RETRY_PAUSE;
        }
    }

    /// Changes the store's document by compare and swap, and adopts the result. `change` runs again
    /// whenever another node has got in first. An unsent switch goes along.
    pub(crate) fn commit<T>(
        &mut self,
        mut change: impl FnMut(&mut Control) -> Result<T, LiveError>,
    ) -> Result<T, LiveError> {
        let deadline = Instant::now() + CONTENTION_WAIT;
        loop {
            self.receive();
            if let Some(error) = &self.document_error {
                return Err(LiveError::Store(error.clone()));
            }
            let mut next = self.control.clone();
            next.begun_at.get_or_insert_with(|| self.logs.store.clock.now());
            next.switch = self.switch.unsent.map_or(next.switch, |unsent| unsent.switch);
            let result = change(&mut next)?;
            let is_degraded = self.host.store().is_some_and(|store| store.degraded);
            let seen = self.seen.filter(|_| !is_degraded).ok_or_else(LiveError::unreachable)?;
            if self.host.swap_document(seen, next.encode()).map_err(LiveError::Store)? {
                self.is_store_behind = false;
                self.adopt(next);
                return Ok(result);
            }
            while self.host.membership().document().revision == seen && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(5));
            }
            if Instant::now() >= deadline {
                return Err(LiveError::contended());
            }
        }
    }
}
