//! A refill rate as an exact fraction.

use serde::{Deserialize, Serialize};

use crate::Micros;

/// The largest cost, burst or limit: every whole number up to here is exact in a Lua double.
pub const TOKENS_MAX: u64 = 1 << 53;

/// So many tokens in so many microseconds, in lowest terms, neither of them zero.
///
/// The algorithms count in *ticks*: a microsecond is `tokens` ticks and a token is `period` ticks,
/// so both are whole numbers and nothing drifts, at 3/s or any other rate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "(u64, Micros)", into = "(u64, Micros)")]
pub struct Rate {
    tokens: u64,
    period: u64,
    /// The two numbers in [`Rate::CODE_BITS`] bits, or 0 if they do not fit.
    code: u64,
}

const TOKENS_BITS: u32 = 22;
const DIGITS_BITS: u32 = 20;
const POWERS_OF_TEN: [u64; 16] = {
    let mut powers = [1; 16];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

impl Rate {
    pub(crate) const CODE_BITS: u32 = TOKENS_BITS + DIGITS_BITS + POWERS_OF_TEN.len().ilog2();

    /// `tokens` in every `period`. `None` if either is zero, or in lowest terms above
    /// [`TOKENS_MAX`] or [`Micros::MAX`].
    pub fn new(tokens: u64, period: Micros) -> Option<Self> {
        if tokens == 0 || period.0 == 0 {
            return None;
        }
        let divisor = num_integer::gcd(tokens, period.0);
        let (tokens, period) = (tokens / divisor, period.0 / divisor);
        (tokens <= TOKENS_MAX && period <= Micros::MAX.0).then(|| Self {
            tokens,
            period,
            code: encode(tokens, period),
        })
    }

    /// The tokens in one [`period`](Self::period).
    #[inline]
    pub const fn tokens(self) -> u64 {
        self.tokens
    }

    /// The shortest whole time that holds a whole number of tokens.
    #[inline]
    pub const fn period(self) -> Micros {
        Micros(self.period)
    }

    /// Tokens a second, for sizing and display.
    pub fn per_second(self) -> f64 {
        self.tokens as f64 / self.period().as_secs_f64()
    }

    /// The whole tokens that refill in `time`, rounded down.
    pub fn tokens_in(self, time: Micros) -> u64 {
        self.tokens_down(self.ticks_in(time.0))
    }

    /// The time that `tokens` take to refill, rounded up.
    pub fn time_for(self, tokens: u64) -> Micros {
        self.time_up(self.ticks_for(tokens))
    }

    /// This rate times `numerator / denominator`, if that is a rate.
    pub fn scaled(self, numerator: u64, denominator: u64) -> Option<Self> {
        Self::new(
            self.tokens.checked_mul(numerator)?,
            Micros(self.period.checked_mul(denominator)?),
        )
    }

    #[inline]
    pub(crate) fn ticks_in(self, micros: u64) -> u128 {
        u128::from(micros) * u128::from(self.tokens)
    }

    #[inline]
    pub(crate) fn ticks_for(self, tokens: u64) -> u128 {
        u128::from(tokens) * u128::from(self.period)
    }

    pub(crate) fn is_faster_than(self, other: Self) -> bool {
        self.ticks_in(other.period) > other.ticks_in(self.period)
    }

    #[inline(always)]
    pub(crate) fn time_up(self, ticks: u128) -> Micros {
        Micros(divide(ticks + u128::from(self.tokens - 1), self.tokens).min(Micros::MAX.0))
    }

    #[inline]
    pub(crate) fn tokens_down(self, ticks: u128) -> u64 {
        divide(ticks, self.period)
    }

    #[inline(always)]
    pub(crate) fn tokens_up(self, ticks: u128) -> u64 {
        divide(ticks + u128::from(self.period - 1), self.period)
    }

    #[inline]
    pub(crate) const fn code(self) -> u64 {
        self.code
    }

    #[inline]
    pub(crate) fn from_code(code: u64) -> Self {
        let digits = (code >> TOKENS_BITS) & ((1 << DIGITS_BITS) - 1);
        let exponent = (code >> (TOKENS_BITS + DIGITS_BITS)) as usize % POWERS_OF_TEN.len();
        Self {
            tokens: code & ((1 << TOKENS_BITS) - 1),
            period: digits.wrapping_mul(POWERS_OF_TEN[exponent]),
            code,
        }
    }
}

/// Periods that people write are a few digits and many zeros, so they are kept in decimal form.
fn encode(tokens: u64, period: u64) -> u64 {
    let exponent =
        POWERS_OF_TEN.iter().take_while(|&&power| period.is_multiple_of(power)).count() - 1;
    let digits = period / POWERS_OF_TEN[exponent];
    if tokens >> TOKENS_BITS != 0 || digits >> DIGITS_BITS != 0 {
        return 0;
    }
    (exponent as u64) << (TOKENS_BITS + DIGITS_BITS) | digits << TOKENS_BITS | tokens
}

/// A saturating quotient that avoids the slow 128-bit division for all ordinary values.
#[inline(always)]
fn divide(dividend: u128, divisor: u64) -> u64 {
    match u64::try_from(dividend) {
        Ok(dividend) if divisor == 1 => dividend,
        Ok(dividend) => dividend / divisor,
        Err(_) => divide_wide(dividend, divisor),
    }
}

#[cold]
fn divide_wide(dividend: u128, divisor: u64) -> u64 {
    (dividend / u128::from(divisor)).try_into().unwrap_or(u64::MAX)
}

impl TryFrom<(u64, Micros)> for Rate {
    type Error = &'static str;

    fn try_from((tokens, period): (u64, Micros)) -> Result<Self, Self::Error> {
        Self::new(tokens, period).ok_or("a rate is zero or out of range")
    }
}

impl From<Rate> for (u64, Micros) {
    fn from(rate: Rate) -> Self {
        (rate.tokens, rate.period())
    }
}
