//! What people add to the end of a format: `name=value` pairs, and the latency as a bare number.

use super::field::{cell_length, set_unless_absent, unquoted, word_length};
use crate::log::number::Decimal;
use crate::log::reading::Fault;
use crate::log::schema::{Row, Schema};
use crate::log::time::unix_micros;

pub(super) struct Extras {
    /// For each slot, whether a pair may fill it.
    open: Vec<bool>,
    takes_bare_latency: bool,
}

impl Extras {
    /// `None` if the format's own fields fill every slot that matters.
    pub fn new(schema: &Schema, filled: &[usize], has_bare_latency: bool) -> Option<Self> {
        let is_timed = schema.latencies.clone().any(|slot| filled.contains(&slot));
        let is_open = |slot: usize| {
            !filled.contains(&slot)
                && (slot < schema.attributes
                    || (schema.latencies.contains(&slot) && !is_timed)
                    || (slot == schema.cost && schema.cost_is_named))
        };
        let open: Vec<bool> = (0..schema.names.len()).map(is_open).collect();
        let takes_bare_latency = has_bare_latency && !schema.latencies.is_empty();
        open.contains(&true).then_some(Self { open, takes_bare_latency })
    }

    /// Fills the row, and says whether the latency was clear.
    pub fn read(&self, mut rest: &[u8], schema: &Schema, row: &mut Row) -> bool {
        let (mut first_number, mut has_fraction) = (None, false);
        loop {
            rest = rest.trim_ascii_start();
            let word = &rest[..word_length(rest)];
            let name_length = match word.iter().position(|&byte| byte == b'=') {
                _ if word.is_empty() => break,
                Some(at) if word[0] != b'"' => at + 1,
                _ => 0,
            };
            let extra;
            (extra, rest) = rest.split_at(name_length + cell_length(&rest[name_length..]));
            let extra = unquoted(extra);
            if let Some(at) = memchr::memchr(b'=', extra) {
                let mut targets = schema.targets(&extra[..at]);
                targets.retain(|target| self.open[target.slot]);
                set_unless_absent(row, &targets, unquoted(&extra[at + 1..]));
            } else if self.takes_bare_latency
                && Decimal::parse(extra).is_some_and(|number| unix_micros(number).is_none())
            {
                first_number.get_or_insert(extra);
                has_fraction |= extra.contains(&b'.');
            }
        }
        let is_named = row.filled(schema.latencies.clone()).next().is_some();
        let Some(number) = first_number.filter(|_| !is_named) else { return true };
        // nginx's $request_time has a fraction. Apache's %D and %T have none, and differ in unit.
        let name: &[u8] = if has_fraction { b"request_time" } else { b"latency" };
        let targets = schema.targets(name);
        row.set(&targets, number);
        targets.is_empty() || number.contains(&b'.') == has_fraction
    }
}

pub(super) fn unclear_latency() -> Fault {
    let cause = "more than one number at the end of the line could be its latency";
    Fault::Ambiguous(format!("{cause}; pass the server's format as --log-format"))
}
