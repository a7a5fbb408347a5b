//! A request with more to it than attributes.

use sluicegate_core::engine::{Attribute, Matching};
use sluicegate_core::stage::Terms;

use crate::denials::Label;

/// A request for [`Limiter::ask`](crate::Limiter::ask).
///
/// ```
/// use sluicegate::{Limiter, Request, Rules};
///
/// let limiter = Limiter::new(Rules::parse("rules: [{name: amount, per: [card], limit: 500/day}]")?);
/// let payment = Request::new(&[("card", "c-1")]).cost(300);
/// assert_eq!(limiter.ask(payment).wait().remaining(), Some(200));
/// # Ok::<(), sluicegate::Error>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct Request<'a, N, V> {
    attributes: &'a [(N, V)],
    terms: Terms,
    pub(crate) label: Label<'a>,
}

impl<'a, N: AsRef<[u8]>, V: AsRef<[u8]>> Request<'a, N, V> {
    /// A request of cost 1, with pairs of name and value as text or bytes.
    #[inline(always)]
    pub fn new(attributes: &'a [(N, V)]) -> Self {
        Self { attributes, terms: Terms::take(1), label: Label::default() }
    }

    /// Gives it another cost. Cost 0 charges nothing, and is allowed exactly when cost 1 would be.
    #[inline(always)]
    pub fn cost(mut self, cost: u64) -> Self {
        self.terms.cost = cost;
        self
    }

    /// Gives it an id of up to 128 bytes. For the [id's lifetime](crate::Builder::id_lifetime) a retry on
    /// any node [gets the first admission again](crate::Decision::is_replayed) and is not charged, and
    /// the cost can be [settled](crate::Limiter::settle). An empty id is none.
    #[inline(always)]
    pub fn id(mut self, id: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        self.label.id = id.as_ref();
        self
    }

    /// Names its trace in the [denial log](crate::denials): a `traceparent` header, or the trace id alone.
    #[inline(always)]
    pub fn trace_id(mut self, trace_id: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        self.label.trace_id = trace_id.as_ref();
        self
    }

    /// For a caller that cannot end a ticket: concurrency limits and breakers are passed over, and the
    /// metrics count that.
    #[inline(always)]
    pub fn without_ticket(mut self) -> Self {
        self.terms.ends_tickets = false;
        self
    }

    /// For a call inside a request that has been checked. A rule that reads none of the call's
    /// attributes, nor a cost other than 1, has counted that request and is passed over.
    #[inline(always)]
    pub fn nested(mut self) -> Self {
        self.terms.is_nested = true;
        self
    }

    #[inline(always)]
    pub(crate) fn matching(
        &self,
    ) -> Matching<impl Iterator<Item = Attribute<'a>> + Clone + use<'a, N, V>> {
        let bytes = self.attributes.iter().map(|(name, value)| (name.as_ref(), value.as_ref()));
        Matching(bytes, self.terms)
    }
}
