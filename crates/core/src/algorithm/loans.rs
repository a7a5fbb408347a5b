//! A token bucket with tokens on loan to nodes.
//!
//! A lease is charged at once, and until its loan ends the debt does not drain below the tokens on
//! loan. So the bucket's level plus all unspent stock never passes the level of one central bucket,
//! and unspent tokens can go back exactly for as long as their loan is counted.

use serde::{Deserialize, Serialize};

use super::Algorithm;
use super::bucket::Debt;
use crate::{Fit, Grant, Level, Micros, Op, Renewal, Timestamp, TokenBucket, Verdict};

/// Loans end on this grid, which bounds their number however many nodes there are.
pub const LOAN_GRID: Micros = Micros::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Loan {
    pub(super) ends: Timestamp,
    pub(super) tokens: u64,
}

/// A debt, and the loans that hold it up in the order that they end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Lent {
    pub(super) debt: Debt,
    pub(super) loans: Vec<Loan>,
}

impl Lent {
    pub(super) fn on_loan(&self) -> u128 {
        self.loans.iter().map(|loan| u128::from(loan.tokens)).sum()
    }

    /// The debt at `now`, given that it could not drain below the loans of each moment until then.
    pub(super) fn debt_at(&self, now: Timestamp) -> Debt {
        let (mut debt, mut on_loan) = (self.debt, self.on_loan() as u64);
        for loan in &self.loans {
            debt.raise_to(on_loan, now.min(loan.ends));
            if now < loan.ends {
                break;
            }
            on_loan -= loan.tokens;
        }
        debt
    }

    /// The debt as it will drain to `room` tokens, if no loan is renewed.
    fn debt_beyond(&self, room: u64) -> Debt {
        let (mut debt, mut on_loan) = (self.debt, self.on_loan() as u64);
        for loan in &self.loans {
            if on_loan <= room {
                break;
            }
            debt.raise_to(on_loan, loan.ends);
            on_loan -= loan.tokens;
        }
        debt
    }

    /// Ends the loan that a renewal replaces, and says whether it was still counted.
    fn repay(&mut self, renewal: &Renewal, now: Timestamp) -> bool {
        let index = self.loans.iter().position(|loan| loan.ends == renewal.date);
        let Some(index) = index.filter(|&index| self.loans[index].tokens >= renewal.lent()) else {
            return false;
        };
        self.loans[index].tokens -= renewal.lent();
        self.loans.retain(|loan| loan.tokens > 0);
        self.debt.subtract(self.debt.rate.ticks_for(renewal.returned.into()), now);
        true
    }

    fn lend(&mut self, tokens: u64, ends: Timestamp) {
        match self.loans.binary_search_by_key(&ends, |loan| loan.ends) {
            Ok(index) => self.loans[index].tokens += tokens,
            Err(index) if tokens > 0 => self.loans.insert(index, Loan { ends, tokens }),
            Err(_) => {}
        }
    }
}

/// A token bucket that is being leased.
pub(super) struct Lending<'a>(pub(super) &'a TokenBucket);

impl Algorithm for Lending<'_> {
    type State = Lent;
    const LENDS_AHEAD: bool = true;

    fn unused(&self, now: Timestamp) -> Lent {
        Lent { debt: self.0.unused(now), loans: Vec::new() }
    }

    fn advance(&self, lent: &mut Lent, now: Timestamp) {
        lent.debt = lent.debt_at(now);
        lent.loans.retain(|loan| loan.ends > now);
        self.0.advance(&mut lent.debt, now);
    }

    fn fit(&self, lent: &Lent, tokens: u64, now: Timestamp) -> Fit {
        self.0.fit(&lent.debt_beyond(self.0.burst.saturating_sub(tokens)), tokens, now)
    }

    fn take(&self, lent: &mut Lent, tokens: u64, op: Op, now: Timestamp) -> Timestamp {
        lent.debt = lent.debt_at(now);
        self.0.take(&mut lent.debt, tokens, op, now)
    }

    fn adjust(&self, lent: &mut Lent, tokens: u64, op: Op, now: Timestamp, verdict: &mut Verdict) {
        let Op::Lease(renewal) = op else {
            self.0.adjust(&mut lent.debt, tokens, op, now, verdict);
            lent.debt = lent.debt_at(now);
            return;
        };
        let carries = lent.repay(&renewal, now);
        let tokens = tokens.min(self.0.level(&lent.debt, now).remaining);
        lent.debt.add(tokens, now);
        verdict.at = Timestamp((now + renewal.ttl()).0.next_multiple_of(LOAN_GRID.0));
        lent.lend(tokens + if carries { renewal.kept.into() } else { 0 }, verdict.at);
        verdict.grant = Grant { tokens, ttl: renewal.ttl(), carries };
    }

    fn level(&self, lent: &Lent, now: Timestamp) -> Level {
        let reset = self.0.level(&lent.debt_beyond(0), now).reset;
        Level { reset, ..self.0.level(&lent.debt, now) }
    }
}
