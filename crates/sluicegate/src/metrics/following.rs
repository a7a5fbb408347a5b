//! Which servers follow the other nodes' reports.
//!
//! Were it all of them, the store's work would grow with servers times nodes. So the first few do, token
//! servers before sidecars and then by id, and any other only while somebody wants its view of the fleet.

use sluicegate_core::membership::Membership;

use super::{Role, report};
use crate::{Micros, Timestamp};

/// The membership's topic on which each server gives its role.
pub(super) const TOPIC: &str = "servers";
/// The servers that always follow.
pub(super) const FOLLOWERS: usize = 8;
/// How long another server follows after it was last asked to.
const WANTED_FOR: Micros = Micros::from_secs(600);
/// How long the first reports take to arrive and be counted.
const CATCH_UP: Micros = Micros::from_secs(2);

#[derive(Default)]
pub(super) struct Following {
    is_on: bool,
    wanted_until: Timestamp,
    /// From when on the reports cover the fleet.
    covers_from: Timestamp,
}

impl Following {
    pub(super) fn want(&mut self, now: Timestamp) {
        self.wanted_until = now + WANTED_FOR;
    }

    /// Says whether to read the reports now, and tells the store when they are no longer needed.
    pub(super) fn decide(&mut self, membership: &Membership, role: Role, now: Timestamp) -> bool {
        let place = |id, role| (role != Role::TokenServer, id);
        let (servers, own) = (membership.read::<Role>(TOPIC), place(membership.node(), role));
        let ahead = servers.iter().filter(|&(&id, &role)| place(id, role) < own).count();
        let was_on =
            std::mem::replace(&mut self.is_on, ahead < FOLLOWERS || now < self.wanted_until);
        if !self.is_on {
            self.covers_from = now + CATCH_UP;
            if was_on {
                membership.unfollow(report::TOPIC);
            }
        }
        self.is_on
    }

    pub(super) fn covers_fleet(&self, now: Timestamp) -> bool {
        now >= self.covers_from
    }
}
