//! The concurrency limit: tokens are held until they are released or their hold runs out.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::Algorithm;
use crate::{Concurrency, Fit, HoldId, Level, Micros, Op, Timestamp, Verdict};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Hold {
    id: HoldId,
    pub(super) ends: Timestamp,
    pub(super) tokens: u64,
}

/// The open holds, in the order that they run out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Holds {
    pub(super) open: VecDeque<Hold>,
    pub(super) total: u64,
    /// When the latest was released. A key in steady use is thereby not dropped between its calls.
    #[serde(skip)]
    released_at: Timestamp,
}

impl Holds {
    pub(super) fn used(&self, now: Timestamp) -> u64 {
        self.open.iter().filter(|hold| hold.ends > now).map(|hold| hold.tokens).sum()
    }

    pub(super) fn empty_at(&self) -> Timestamp {
        self.open.back().map_or(self.released_at, |hold| hold.ends)
    }
}

/// Whether `tokens` fit under `limit` beside `total` others, which go at the given times in order.
#[inline]
pub(super) fn fit_among(
    limit: u64,
    mut total: u64,
    others: impl Iterator<Item = (Timestamp, u64)>,
    tokens: u64,
    now: Timestamp,
) -> Fit {
    let Some(room) = limit.checked_sub(tokens) else { return Fit::TooLarge };
    let mut fit = Fit::NOW;
    for (gone_at, gone) in others {
        if total <= room {
            break;
        }
        total -= gone;
        fit = Fit::RetryIn(gone_at.since(now));
    }
    fit
}

impl Algorithm for Concurrency {
    type State = Holds;

    fn unused(&self, _now: Timestamp) -> Holds {
        Holds::default()
    }

    fn advance(&self, holds: &mut Holds, now: Timestamp) {
        while let Some(hold) = holds.open.pop_front_if(|hold| hold.ends <= now) {
            holds.total -= hold.tokens;
        }
    }

    fn fit(&self, holds: &Holds, tokens: u64, now: Timestamp) -> Fit {
        fit_among(
            self.limit,
            holds.total,
            holds.open.iter().map(|hold| (hold.ends, hold.tokens)),
            tokens,
            now,
        )
    }

    /// Only a hold takes anything: tokens that nobody can release would stay for the whole `hold`.
    fn take(&self, holds: &mut Holds, tokens: u64, op: Op, now: Timestamp) -> Timestamp {
        let ends = now + self.hold;
        if let Op::Hold(id) = op {
            let hold = Hold { id, ends, tokens };
            if holds.empty_at() <= ends {
                holds.open.push_back(hold);
            } else {
                holds.open.insert(holds.open.partition_point(|hold| hold.ends <= ends), hold);
            }
            holds.total += tokens;
        }
        ends
    }

    fn adjust(
        &self,
        holds: &mut Holds,
        _tokens: u64,
        op: Op,
        now: Timestamp,
        verdict: &mut Verdict,
    ) {
        if let Op::Release { id, at } = op {
            holds.released_at = now;
            if let Some(hold) = holds.open.pop_front_if(|hold| hold.id == id && hold.ends == at) {
                return holds.total -= hold.tokens;
            }
            let first = holds.open.partition_point(|hold| hold.ends < at);
            let offset = holds
                .open
                .range(first..)
                .take_while(|hold| hold.ends == at)
                .position(|hold| hold.id == id);
            match offset.and_then(|offset| holds.open.remove(first + offset)) {
                Some(hold) => holds.total -= hold.tokens,
                None => verdict.fit = Fit::Blocked,
            }
        }
    }

    fn level(&self, holds: &Holds, now: Timestamp) -> Level {
        Level {
            remaining: self.limit.saturating_sub(holds.total),
            reset: holds.open.back().map_or(Micros::ZERO, |hold| hold.ends.since(now)),
        }
    }
}
