//! The strict sliding window: a log of when tokens leave the window.
//!
//! Up to `sub_windows` tokens each admission has its own entry, and the window is exact. Above that,
//! admissions in one sub-window share an entry with the date of the latest, so a token may leave up
//! to one sub-window late, and never early.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::usage::State;
use super::{AHEAD_MAX, Algorithm, Usage};
use crate::{Fit, Grant, Level, Micros, Op, SlidingWindow, TOKENS_MAX, Timestamp, Verdict};

/// A log that outgrows its inline entries gets up to this many at once, so that it allocates once.
const ENTRIES_RESERVED: u64 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Entry {
    pub(super) leaves: Timestamp,
    pub(super) tokens: u64,
}

/// The tokens in the window, in the order that they leave it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Log {
    pub(super) entries: SmallVec<[Entry; 2]>,
    pub(super) total: u64,
    /// The latest time seen, which dates admissions if the clock steps back.
    pub(super) latest: Timestamp,
}

impl Log {
    pub(super) fn used(&self, now: Timestamp) -> u64 {
        self.entries.iter().filter(|entry| entry.leaves > now).map(|entry| entry.tokens).sum()
    }

    #[inline]
    pub(super) fn empty_at(&self) -> Timestamp {
        self.entries.last().map_or(Timestamp::EPOCH, |entry| entry.leaves)
    }

    /// The index of the first entry that leaves at or after `leaves`; nearly always near the end.
    #[inline]
    fn position(&self, leaves: Timestamp) -> usize {
        self.entries.iter().rposition(|entry| entry.leaves < leaves).map_or(0, |before| before + 1)
    }

    fn remove(&mut self, index: usize, tokens: u64) -> u64 {
        let entry = &mut self.entries[index];
        let removed = tokens.min(entry.tokens);
        entry.tokens -= removed;
        self.total -= removed;
        if entry.tokens == 0 {
            self.entries.remove(index);
        }
        removed
    }
}

impl SlidingWindow {
    /// The length of a sub-window.
    #[inline]
    pub fn width(&self) -> Micros {
        Micros((self.period.0 / u64::from(self.sub_windows)).max(1))
    }

    /// The sub-window that `leaves` lies in.
    #[inline]
    fn sub_window(&self, leaves: Timestamp) -> std::ops::Range<Timestamp> {
        let Micros(width) = self.width();
        let start = Timestamp(leaves.0 - leaves.0 % width);
        start..start + Micros(width)
    }

    /// Logs tokens that are used no later than `used_at`.
    #[inline]
    fn insert(&self, log: &mut Log, tokens: u64, used_at: Timestamp) {
        let (leaves, tokens) = (used_at + self.period, tokens.min(TOKENS_MAX - log.total));
        if tokens == 0 || leaves <= log.latest {
            return;
        }
        log.total += tokens;
        let is_exact = self.limit.max(log.total) <= self.sub_windows.into();
        let shared = if is_exact { leaves..leaves + Micros(1) } else { self.sub_window(leaves) };
        let index = log.position(leaves);
        let shares =
            |&at: &usize| log.entries.get(at).is_some_and(|entry| shared.contains(&entry.leaves));
        if let Some(at) = [index, index.wrapping_sub(1)].into_iter().find(shares) {
            let entry = &mut log.entries[at];
            *entry = Entry { leaves: leaves.max(entry.leaves), tokens: entry.tokens + tokens };
        } else {
            if log.entries.len() == log.entries.inline_size() {
                log.entries.reserve_exact(
                    self.limit.min(self.sub_windows.into()).min(ENTRIES_RESERVED) as usize,
                );
            }
            log.entries.insert(index, Entry { leaves, tokens });
        }
    }

    /// Makes tokens that were logged under a longer period leave within this one.
    #[cold]
    fn shorten(&self, log: &mut Log) {
        let leaves = log.latest + self.period;
        let tokens = log.entries.drain(log.position(leaves)..).map(|entry| entry.tokens).sum();
        log.entries.push(Entry { leaves, tokens });
    }

    /// Takes out tokens that were logged with the date `at`, and returns how many were still there.
    fn extract(&self, log: &mut Log, tokens: u64, at: Timestamp) -> u64 {
        let leaves = at + self.period;
        let index = log.position(leaves);
        match log.entries.get(index) {
            Some(entry) if leaves > log.latest && entry.leaves < self.sub_window(leaves).end => {
                log.remove(index, tokens)
            }
            _ => 0,
        }
    }
}

impl Algorithm for SlidingWindow {
    type State = Log;

    const LENDS_AHEAD: bool = true;

    #[inline]
    fn unused(&self, now: Timestamp) -> Log {
        Log { entries: SmallVec::new(), total: 0, latest: now }
    }

    /// Tokens leave when they were due to. If they were dated now, nodes that differ in their
    /// algorithm during a deploy would keep each other's tokens in the bucket for ever.
    fn carry(&self, usage: &Usage, now: Timestamp) -> Log {
        let mut log = self.unused(now);
        let mut push = |leaves, tokens| {
            log.entries.push(Entry { leaves, tokens });
            log.total += tokens;
        };
        let used = usage.used(now).min(TOKENS_MAX);
        if let (Some(debt), 1..) = (usage.debt(now), used) {
            // In steps that double, so that the first to drain are not held up by the rest.
            let mut gone = 0;
            while gone < used {
                let step = gone.clamp(1, used - gone);
                gone += step;
                let ticks = debt.ticks(now).saturating_sub(debt.rate.ticks_for(used - gone));
                push(now + debt.rate.time_up(ticks).max(Micros(1)), step);
            }
        } else if let (State::Count(count), 1..) = (&usage.0, used) {
            push(count.window.end, used);
        }
        log
    }

    #[inline]
    fn advance(&self, log: &mut Log, now: Timestamp) {
        log.latest = log.latest.max(now);
        if log.empty_at() > log.latest + self.period + AHEAD_MAX {
            self.shorten(log);
        }
        let gone = log.entries.iter().take_while(|entry| entry.leaves <= now).count();
        if gone > 0 {
            log.total -= log.entries.drain(..gone).map(|entry| entry.tokens).sum::<u64>();
        }
    }

    #[inline]
    fn fit(&self, log: &Log, tokens: u64, now: Timestamp) -> Fit {
        let entries = log.entries.iter().map(|entry| (entry.leaves, entry.tokens));
        super::concurrency::fit_among(self.limit, log.total, entries, tokens, now)
    }

    #[inline]
    fn take(&self, log: &mut Log, tokens: u64, _op: Op, now: Timestamp) -> Timestamp {
        let used_at = now.max(log.latest);
        self.insert(log, tokens, used_at);
        used_at
    }

    fn backdate(&self, log: &mut Log, tokens: u64, age: Micros, now: Timestamp) {
        self.insert(log, tokens, now - age);
    }

    fn adjust(
        &self,
        log: &mut Log,
        mut tokens: u64,
        op: Op,
        _now: Timestamp,
        verdict: &mut Verdict,
    ) {
        match op {
            // The oldest go, as the charge may be any of them.
            Op::Refund => {
                while tokens > 0 && !log.entries.is_empty() {
                    tokens -= log.remove(0, tokens);
                }
            }
            Op::Undo { at } => _ = self.extract(log, tokens, at),
            Op::Redate { from, to } if to < from => {
                let moved = self.extract(log, tokens, from);
                self.insert(log, moved, to);
            }
            // A leased token leaves one period after its last possible use.
            Op::Lease(renewal) => {
                let (kept, ttl) = (u64::from(renewal.kept), renewal.ttl());
                let unspent = kept + u64::from(renewal.returned);
                let carries = renewal.date > log.latest
                    && self.extract(log, unspent, renewal.date) == unspent;
                let kept = if carries { kept } else { 0 };
                let tokens = tokens.min(self.limit.saturating_sub(log.total + kept));
                (verdict.grant, verdict.at) = (Grant { tokens, ttl, carries }, log.latest + ttl);
                self.insert(log, tokens + kept, verdict.at);
            }
            _ => {}
        }
    }

    #[inline]
    fn level(&self, log: &Log, now: Timestamp) -> Level {
        Level { remaining: self.limit.saturating_sub(log.total), reset: log.empty_at().since(now) }
    }
}
