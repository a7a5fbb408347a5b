//! Telling the keys that keep coming from a flood of new ones.
//!
//! Max-min shares alone would hand a bucket to whoever invents the most keys. So a key earns a share of
//! its own only by coming back, and all others in a priority count as one flow.

use foldhash::HashMap;

use crate::{Micros, Timestamp};

const KEYS_MAX: usize = 8192;
/// A key's score is its requests, which fade by this factor in each window.
const FADE: f32 = 0.93;
/// The score that makes a regular, which is three requests close together, and the one that keeps it.
const SCORE_EARNS: f32 = 2.3;
const SCORE_KEEPS: f32 = 0.7;
/// A key is forgotten below this.
const SCORE_MIN: f32 = 0.3;
/// Even the busiest key is forgotten about a hundred windows after its last request.
const SCORE_MAX: f32 = 500.0;

#[derive(Default)]
pub(super) struct Regulars {
    keys: HashMap<u64, Standing>,
    /// The number of keys that have been entered, which orders them.
    entered: u64,
    faded_at: Timestamp,
}

#[derive(Clone, Copy)]
struct Standing {
    score: f32,
    is_regular: bool,
    serial: u64,
}

impl Regulars {
    /// Says whether the key is a regular, after noting a request of its if that `counts`.
    pub(super) fn note(&mut self, key: u64, counts: bool) -> bool {
        if let Some(standing) = self.keys.get_mut(&key) {
            standing.score = (standing.score + f32::from(counts)).min(SCORE_MAX);
            standing.is_regular |= standing.score >= SCORE_EARNS;
            return standing.is_regular;
        }
        if counts && self.keys.len() < KEYS_MAX {
            self.entered += 1;
            self.keys.insert(key, Standing { score: 1.0, is_regular: false, serial: self.entered });
        }
        false
    }

    /// Takes another node's word that a key is a regular, since this one may seldom see it.
    pub(super) fn adopt(&mut self, key: u64) {
        self.note(key, !self.keys.contains_key(&key));
        if let Some(standing) = self.keys.get_mut(&key) {
            (standing.score, standing.is_regular) = (standing.score.max(1.0), true);
        }
    }

    /// Fades the scores, and makes room by forgetting the keys with the lowest, the oldest first.
    pub(super) fn age(&mut self, window: Micros, now: Timestamp) {
        let windows = now.since(self.faded_at).0 / window.0;
        if windows > 0 || now < self.faded_at {
            self.faded_at = now;
            let fade = FADE.powi(windows.min(10) as i32);
            self.keys.retain(|_, standing| {
                standing.score *= fade;
                standing.is_regular &= standing.score >= SCORE_KEEPS;
                standing.score >= SCORE_MIN
            });
        }
        if self.keys.len() > KEYS_MAX / 4 * 3 {
            let rank = |it: &Standing| (it.is_regular, it.score.to_bits(), it.serial);
            let mut ranks: Vec<_> = self.keys.values().map(rank).collect();
            let least = *ranks.select_nth_unstable(self.keys.len() - KEYS_MAX / 2).1;
            self.keys.retain(|_, standing| rank(standing) >= least);
        }
    }

    pub(super) fn len(&self) -> usize {
        self.keys.len()
    }
}
