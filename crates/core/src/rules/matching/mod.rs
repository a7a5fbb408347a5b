//! Decides which conditions a request fits, at a cost that does not grow with those it does not.

mod concealed;
mod condition;
mod index;
mod literal;
mod lookup;
mod pattern;
mod request;
mod substrings;

pub(super) use concealed::Concealed;
pub(super) use condition::{Condition, Test};
pub(super) use index::{Clause, Filter, Indexed};
pub(super) use pattern::Pattern;
pub(super) use request::{Attribute, Names, Request};
