//! The keys that sign a fleet's tickets, and the tickets that have been ended here.
//!
//! With a fleet secret the key follows from that, and no store sees it. Otherwise each node reports the
//! key that it signs with, all move to the lowest, and each accepts every key that it has seen.

use std::collections::VecDeque;

use foldhash::HashMap;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use sluicegate_core::HoldId;
use sluicegate_core::membership::Membership;

use crate::Timestamp;

const TOPIC: &str = "ticket-key";
/// The keys that are accepted, which far outnumber those that a fleet goes through within one hold.
const KEYS_MAX: usize = 256;
/// The ended tickets that are remembered. Beyond it, one without a hold could be ended twice.
const ENDED_MAX: usize = 1_000_000;

/// A key for XChaCha20-Poly1305.
pub(crate) type TicketKey = [u8; 32];

pub(crate) struct TicketKeys {
    is_fixed: bool,
    state: Mutex<State>,
    /// The tickets without a hold that have been ended, and when each would have run out.
    ended: Mutex<HashMap<[u8; 16], Timestamp>>,
}

struct State {
    current: TicketKey,
    accepted: VecDeque<TicketKey>,
    /// Whether another node's key has been seen.
    has_company: bool,
}

impl TicketKeys {
    /// The keys of a node that has this `fleet_secret`, or else starts from a secret of its `own`.
    pub(crate) fn new(fleet_secret: Option<&[u8]>, own: &[u8], membership: &Membership) -> Self {
        let seed = fleet_secret.unwrap_or(own);
        let current = Sha256::new()
            .chain_update("sluicegate ticket key")
            .chain_update(seed)
            .finalize()
            .into();
        let state = Mutex::new(State { current, accepted: [current].into(), has_company: false });
        let keys = Self { is_fixed: fleet_secret.is_some(), state, ended: Mutex::default() };
        keys.exchange(membership);
        keys
    }

    /// Learns the other nodes' keys, and reports this one's.
    fn exchange(&self, membership: &Membership) {
        if self.is_fixed {
            return;
        }
        let mut others = membership.read::<TicketKey>(TOPIC);
        others.remove(&membership.node());
        let state = &mut *self.state.lock();
        for key in others.values() {
            if !state.accepted.contains(key) {
                state.accepted.truncate(KEYS_MAX - 1);
                state.accepted.push_front(*key);
            }
        }
        if let Some(&lowest) = others.values().min() {
            // A newcomer takes a key that the others know already.
            let is_new = !std::mem::replace(&mut state.has_company, true);
            state.current = if is_new { lowest } else { lowest.min(state.current) };
        }
        membership.publish(TOPIC, &state.current);
    }

    /// The key to sign with.
    pub(crate) fn current(&self, membership: &Membership) -> TicketKey {
        let has_company = self.state.lock().has_company;
        if !has_company && !membership.is_alone() {
            self.exchange(membership);
        }
        self.state.lock().current
    }

    /// The accepted key that `is_meant`.
    pub(crate) fn find(
        &self,
        membership: &Membership,
        is_meant: impl Fn(&TicketKey) -> bool,
    ) -> Option<TicketKey> {
        let find = || self.state.lock().accepted.iter().copied().find(&is_meant);
        find().or_else(|| {
            self.exchange(membership);
            find()
        })
    }

    /// Notes the end of a ticket that is good until `expires`, and says whether it was open.
    pub(crate) fn end_once(&self, id: HoldId, expires: Timestamp, now: Timestamp) -> bool {
        let mut ended = self.ended.lock();
        let is_open = now < expires && !ended.contains_key(&id.0);
        if is_open && ended.len() < ENDED_MAX {
            ended.insert(id.0, expires);
        }
        is_open
    }

    /// Called about once a second.
    pub(crate) fn tick(&self, membership: &Membership, now: Timestamp) {
        self.exchange(membership);
        self.ended.lock().retain(|_, expires| now < *expires);
    }
}
