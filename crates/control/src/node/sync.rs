//! Keeping a node's control document and the store's the same.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Keeper, Node, Origin, SOURCE_TOPIC};
use crate::control::{Control, Switch};
use crate::{LiveError, keys};
use sluicegate_core::{Micros, Timestamp};

/// Between attempts to write to a store or a disk that has refused.
pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// How long a change keeps trying while other nodes' changes get in first.
const CONTENTION_WAIT: Duration = Duration::from_secs(3);

impl Node {
    /// Adopts the store's document if it has changed. A store without one changes nothing here, and
    /// neither does a Redis that has gone back to an older one.
    pub(super) fn receive(&mut self) {
        let document = self.host.membership().document();
        if document.revision == self.seen.revision {
            return;
        }
        match (document.revision > 0).then(|| Control::decode(&document.text)).transpose() {
            Ok(control) => {
                self.document_error = None;
                self.is_store_behind = self.keeper == Keeper::Nodes
                    && control.as_ref().is_some_and(|it| it.changed_at < self.control.changed_at);
                match control {
                    Some(older) if self.is_store_behind => {
                        self.keep_later_switch(older.switch);
                        self.apply_control();
                    }
                    Some(control) => self.adopt(control),
                    None => {}
                }
            }
            Err(error) => {
                tracing::error!("{error}");
                self.document_error = Some(error);
            }
        }
        self.seen = document;
    }

    /// The later setting wins, even if it is in the older of two copies.
    fn keep_later_switch(&mut self, switch: Switch) {
        if switch.set_at > self.unsent_switch.unwrap_or(self.control.switch).set_at {
            (self.unsent_switch, self.is_saved) = (Some(switch), false);
        }
    }

    fn adopt(&mut self, control: Control) {
        let before = std::mem::replace(&mut self.control, control);
        self.is_saved &= before == self.control;
        if self.keeper == Keeper::Nodes {
            self.keep_later_switch(before.switch);
            // Rules that this node published on a copy which has lost to another are published again.
            let was_latest = before.history.text() == Some(self.rules().text());
            self.has_unsent_rules |= was_latest && !self.control.history.continues(&before.history);
        }
        self.apply_control();
        if before.limits != self.control.limits {
            self.install();
        }
        for reset in self
            .control
            .resets
            .iter()
            .filter(|reset| before.resets.iter().all(|old| old.id != reset.id))
        {
            keys::follow_reset(&*self.host, &reset.key);
        }
    }

    /// Gives the store what only this node has: its rules, its switch, or the whole of a lost document.
    pub(super) fn send(&mut self) {
        let publishes = self.shares_rules && self.origin != Origin::Store;
        if publishes {
            self.host.membership().publish(SOURCE_TOPIC, &self.edit_at());
        }
        let good = self.good.as_ref().map(|good| Arc::clone(&good.rules));
        // A push that got in while this node was cut off gives way to the source of truth.
        let rules = good.filter(|_| {
            publishes && (self.has_unsent_rules || self.control.history.publisher.is_none())
        });
        let is_lost = self.seen.revision == 0
            && match self.keeper {
                Keeper::Itself => true,
                Keeper::Nodes => self.control != Control::default(),
                Keeper::TokenServer => false,
            };
        let is_due =
            rules.is_some() || self.unsent_switch.is_some() || is_lost || self.is_store_behind;
        let store = self.host.store();
        if !is_due
            || Instant::now() < self.next_send
            || store.is_some_and(|store| !store.contacted || store.degraded)
        {
            return;
        }
        let (source, now) = (self.origin.name().to_owned(), self.host.now());
        let edit_at = self.edit_at();
        // Undated, so that a node which starts on an emptied Redis outranks no operator's change.
        let sent = self.commit_dated(Timestamp::EPOCH, |control| {
            if let Some(rules) = &rules {
                control.history.add(rules.text(), now, &source, "loaded");
                control.history.publisher.clone_from(&edit_at);
            }
            Ok(())
        });
        match sent {
            Ok(()) => self.has_unsent_rules = false,
            Err(error) => {
                tracing::debug!("{error}");
                self.next_send = Instant::now() + RETRY_PAUSE;
            }
        }
    }

    /// Changes the store's document by compare and swap, and adopts the result. `change` runs again
    /// whenever another node has got in first. An unsent switch goes along.
    pub(super) fn commit<T>(
        &mut self,
        change: impl FnMut(&mut Control) -> Result<T, LiveError>,
    ) -> Result<T, LiveError> {
        self.commit_dated(self.host.now(), change)
    }

    fn commit_dated<T>(
        &mut self,
        date: Timestamp,
        mut change: impl FnMut(&mut Control) -> Result<T, LiveError>,
    ) -> Result<T, LiveError> {
        let deadline = Instant::now() + CONTENTION_WAIT;
        loop {
            self.receive();
            if let Some(error) = &self.document_error {
                return Err(LiveError::Store(error.clone()));
            }
            let (mut next, now) = (self.control.clone(), self.host.now());
            next.switch = self.unsent_switch.unwrap_or(next.switch);
            next.limits.retain(|limit| limit.lasts_at(now));
            // Putting a copy back as it was does not make it newer than other nodes' copies.
            let unchanged = next.clone();
            let result = change(&mut next)?;
            if next != unchanged {
                next.changed_at = date.max(next.changed_at + Micros(1));
            }
            let (seen, text) = (self.seen.revision, next.encode());
            if self.host.store().is_some_and(|store| store.degraded) {
                return Err(LiveError::unreachable());
            }
            if self.host.swap_document(seen, text).map_err(LiveError::Store)? {
                self.is_store_behind = false;
                self.adopt(next);
                return Ok(result);
            }
            while self.host.membership().document() == self.seen && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(5));
            }
            if Instant::now() >= deadline {
                return Err(LiveError::Store("other changes kept getting in first".to_owned()));
            }
        }
    }
}
