//! Counting the clients of each namespace, for rules with `per_client`.

use std::collections::HashMap;

use parking_lot::Mutex;
use sluicegate::Limiter;
use sluicegate::internal::Internal;

/// Every client counts in this namespace as well as in its own.
const ALL: &str = "*";
/// A namespace is an application's name, or the path of its jar.
const NAMESPACE_BYTES_MAX: usize = 512;
/// Each node tells the others about all of its namespaces several times a second.
const NAMESPACES_MAX: usize = 1000;

/// This node's clients in each namespace.
#[derive(Default)]
pub(super) struct Census(Mutex<HashMap<String, u64>>);

/// A connection that counts as a client until this is dropped.
pub(super) struct Member<'a> {
    census: &'a Census,
    limiter: &'a Limiter,
    namespace: String,
}

impl Census {
    /// Counts a client, and returns the number in its namespace on all nodes. `None` if the namespace
    /// is blank, too long or one too many.
    pub fn join<'a>(&'a self, limiter: &'a Limiter, namespace: &[u8]) -> Option<(Member<'a>, u64)> {
        if namespace.trim_ascii().is_empty() || namespace.len() > NAMESPACE_BYTES_MAX {
            return None;
        }
        let namespace = String::from_utf8_lossy(namespace).into_owned();
        let mut counts = self.0.lock();
        if counts.len() > NAMESPACES_MAX && !counts.contains_key(&namespace) {
            return None;
        }
        let clients = adjust(&mut counts, limiter, &namespace, 1);
        Some((Member { census: self, limiter, namespace }, clients))
    }
}

impl Drop for Member<'_> {
    fn drop(&mut self) {
        adjust(&mut self.census.0.lock(), self.limiter, &self.namespace, -1);
    }
}

/// The limiter is told under the census's lock, so that it hears the counts in order.
fn adjust(counts: &mut HashMap<String, u64>, limiter: &Limiter, namespace: &str, by: i64) -> u64 {
    if namespace != ALL {
        adjust(counts, limiter, ALL, by);
    }
    let count = counts.remove(namespace).unwrap_or(0).saturating_add_signed(by);
    if count > 0 {
        counts.insert(namespace.to_owned(), count);
    }
    limiter.set_clients(namespace, count)
}

#[cfg(test)]
mod tests {
    use sluicegate::Rules;

    use super::*;

    #[test]
    fn namespaces_are_bounded_and_their_room_is_given_back() {
        let nearly_full = (1..NAMESPACES_MAX).map(|number| (number.to_string(), 1)).collect();
        let (census, limiter) = (Census(Mutex::new(nearly_full)), Limiter::new(Rules::default()));
        let last = census.join(&limiter, b"last");
        assert!(last.is_some() && census.join(&limiter, b"extra").is_none());
        assert_eq!(census.join(&limiter, b"last").map(|(_, clients)| clients), Some(2));
        drop(last);
        assert!(census.join(&limiter, b"extra").is_some());
    }
}
