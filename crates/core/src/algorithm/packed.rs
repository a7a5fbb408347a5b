//! The usage of an ordinary bucket in 16 bytes.
//!
//! | bits | token or leaky bucket | fixed window | sliding window of one entry |
//! |---|---|---|---|
//! | 127–126 | 0 | 1 | 2 |
//! | the rest | rate code (46), `full_at` (80) | start (52), length (42), tokens (32) | latest (52), time to leave (42), tokens (32) |
//!
//! Kind 3 with bit 125 set is a fixed window that follows a used one: start (52), length (42) and tokens
//! (31). Without that bit it is left to the store, to point at usage that does not fit.

use super::bucket::Debt;
use super::fixed::Count;
use super::sliding::{Entry, Log};
use super::usage::State;
use super::{Algorithm, Judgement, Usage};
use crate::{FixedWindow, Micros, Op, Quota, Rate, Timestamp, Verdict, Window};

const KIND_SHIFT: u32 = 126;
const DEBT: u128 = 0;
const COUNT: u128 = 1;
const LOG: u128 = 2;
const ELSEWHERE: u128 = 3;

/// The top three bits of a count that follows a used window.
const LATER_COUNT: u128 = 0b111;
const FULL_AT_BITS: u32 = KIND_SHIFT - Rate::CODE_BITS;
const TOKENS_BITS: u32 = 32;
const LENGTH_BITS: u32 = 42;
const START_BITS: u32 = KIND_SHIFT - LENGTH_BITS - TOKENS_BITS;

/// A [`Usage`] in 16 bytes, or the number under which its store keeps a larger one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packed(u128);

impl Packed {
    /// An unused bucket: an empty count, which carries nothing over to any algorithm.
    pub const UNUSED: Self = Self(COUNT << KIND_SHIFT);

    /// The usage, if it fits.
    #[inline(always)]
    pub fn of(usage: &Usage) -> Option<Self> {
        match &usage.0 {
            State::Unused => Some(Self::UNUSED),
            State::Debt(debt) => Self::of_debt(debt),
            State::Count(Count { window, tokens, follows_use }) => {
                let Self(bits) = Self::of_interval(COUNT, window.start, window.end, *tokens)?;
                if !follows_use {
                    return Some(Self(bits));
                }
                let interval = (bits & !(ELSEWHERE << KIND_SHIFT)) >> TOKENS_BITS;
                let bits = LATER_COUNT << (KIND_SHIFT - 1) | interval << (TOKENS_BITS - 1);
                (tokens >> (TOKENS_BITS - 1) == 0).then_some(Self(bits | u128::from(*tokens)))
            }
            State::Log(log) => match *log.entries {
                [] => Self::of_interval(LOG, log.latest, log.latest, 0),
                [Entry { leaves, tokens }] => Self::of_interval(LOG, log.latest, leaves, tokens),
                _ => None,
            },
            _ => None,
        }
    }

    /// The 16 bytes as a number, to be saved.
    #[inline]
    pub fn to_bits(self) -> u128 {
        self.0
    }

    /// Saved bits. Check that what they [unpack](Self::unpack) to is [valid](Usage::checked).
    #[inline]
    pub fn from_bits(bits: u128) -> Self {
        Self(bits)
    }

    /// Points at usage that the store keeps under `index`.
    pub fn elsewhere(index: usize) -> Self {
        Self(ELSEWHERE << KIND_SHIFT | index as u128)
    }

    /// The index given to [`elsewhere`](Self::elsewhere), if that made this value.
    #[inline]
    pub fn index(self) -> Option<usize> {
        (self.0 >> (KIND_SHIFT - 1) == ELSEWHERE << 1).then_some(self.0 as usize)
    }

    /// The usage, or an unused one if it is kept elsewhere.
    #[inline(always)]
    pub fn unpack(self) -> Usage {
        let field = |shift: u32, bits: u32| (self.0 >> shift) as u64 & ((1 << bits) - 1);
        let follows_use = self.0 >> (KIND_SHIFT - 1) == LATER_COUNT;
        let tokens_bits = TOKENS_BITS - u32::from(follows_use);
        let start = Timestamp(field(LENGTH_BITS + tokens_bits, START_BITS));
        let end = start + Micros(field(tokens_bits, LENGTH_BITS));
        let tokens = field(0, tokens_bits);
        Usage(match if follows_use { COUNT } else { self.0 >> KIND_SHIFT } {
            DEBT => State::Debt(self.debt(Rate::from_code(field(FULL_AT_BITS, Rate::CODE_BITS)))),
            COUNT => State::Count(Count { window: Window { start, end }, tokens, follows_use }),
            LOG => {
                let entry = Entry { leaves: end, tokens };
                let entries =
                    smallvec::SmallVec::from_buf_and_len([entry; 2], usize::from(tokens > 0));
                State::Log(Log { entries, total: tokens, latest: start })
            }
            _ => State::Unused,
        })
    }

    /// The commonest charges, without leaving the registers: one `Take` from a token bucket that was
    /// last asked at the same rate, or from a fixed window. Gives the verdict and the usage if its
    /// request is admitted, or `None` for any other usage.
    #[inline(always)]
    pub fn after_take(self, quota: &Quota, tokens: u64, now: Timestamp) -> Option<(Verdict, Self)> {
        match quota {
            // No packed debt has code 0, so a rate without a code never matches.
            Quota::TokenBucket(bucket) if (self.0 >> FULL_AT_BITS) as u64 == bucket.rate.code() => {
                let mut debt = self.debt(bucket.rate);
                let verdict = bucket.take_narrow(&mut debt, tokens, now)?;
                let after = Self(self.0 >> FULL_AT_BITS << FULL_AT_BITS | debt.full_at);
                (debt.full_at >> FULL_AT_BITS == 0).then_some((verdict, after))
            }
            Quota::FixedWindow(window) => self.after_counting(window, tokens, now),
            _ => None,
        }
    }

    #[inline(always)]
    fn after_counting(
        self,
        window: &FixedWindow,
        tokens: u64,
        now: Timestamp,
    ) -> Option<(Verdict, Self)> {
        let Usage(State::Count(mut count)) = self.unpack() else { return None };
        // A window that has to move before its end does so whether or not the request is admitted.
        let before = count.window;
        let judgement =
            Judgement { fit: window.assess(&mut count, tokens, Op::Take, now), admitted: true };
        if count.window != before && now < before.end {
            return None;
        }
        let verdict = window.apply(&mut count, tokens, Op::Take, judgement, now);
        Some((verdict, Self::of(&Usage(State::Count(count)))?))
    }

    #[inline]
    fn debt(self, rate: Rate) -> Debt {
        Debt { full_at: self.0 & ((1 << FULL_AT_BITS) - 1), rate }
    }

    #[inline]
    fn of_debt(debt: &Debt) -> Option<Self> {
        let fits = debt.rate.code() != 0 && debt.full_at >> FULL_AT_BITS == 0;
        fits.then(|| Self(u128::from(debt.rate.code()) << FULL_AT_BITS | debt.full_at))
    }

    #[inline]
    fn of_interval(kind: u128, start: Timestamp, end: Timestamp, tokens: u64) -> Option<Self> {
        let length = end.0.checked_sub(start.0)?;
        let fits =
            start.0 >> START_BITS == 0 && length >> LENGTH_BITS == 0 && tokens >> TOKENS_BITS == 0;
        let interval = u128::from(start.0) << LENGTH_BITS | u128::from(length);
        fits.then(|| Self(kind << KIND_SHIFT | interval << TOKENS_BITS | u128::from(tokens)))
    }
}
