//! MessagePack as the script reads it. Writing to memory cannot fail.

use rmp::encode::{self, ByteBuf};

/// The entries of a map.
pub(super) struct Fields<'a> {
    out: &'a mut ByteBuf,
    count: u16,
}

/// Writes the map that `fill` gives entries to.
pub(super) fn write_map(out: &mut ByteBuf, fill: impl FnOnce(&mut Fields<'_>)) {
    let start = out.as_slice().len();
    out.as_mut_vec().extend([rmp::Marker::Map16.to_u8(), 0, 0]);
    let mut fields = Fields { out, count: 0 };
    fill(&mut fields);
    let count = fields.count.to_be_bytes();
    out.as_mut_vec()[start + 1..start + 3].copy_from_slice(&count);
}

pub(super) fn write_array<T>(
    out: &mut ByteBuf,
    items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
    write: impl Fn(&mut ByteBuf, T),
) {
    let items = items.into_iter();
    _ = encode::write_array_len(out, items.len() as u32);
    items.for_each(|item| write(out, item));
}

/// Writes a table that has values at only some positions.
pub(super) fn write_sparse<T>(
    out: &mut ByteBuf,
    items: impl Iterator<Item = (usize, T)> + Clone,
    write: impl Fn(&mut ByteBuf, T),
) {
    _ = encode::write_map_len(out, items.clone().count() as u32);
    for (position, item) in items {
        write_position(out, position);
        write(out, item);
    }
}

pub(super) fn write_number(out: &mut ByteBuf, number: usize) {
    _ = encode::write_uint(out, number as u64);
}

/// Lua counts from 1.
pub(super) fn write_position(out: &mut ByteBuf, position: usize) {
    write_number(out, position + 1);
}

/// Redis's MessagePack has no type for bytes but text.
pub(super) fn write_text(out: &mut ByteBuf, text: &[u8]) {
    _ = encode::write_str_len(out, text.len() as u32);
    out.as_mut_vec().extend(text);
}

impl Fields<'_> {
    /// Starts an entry, whose value is to be written next.
    pub(super) fn name(&mut self, name: &str) -> &mut ByteBuf {
        self.count += 1;
        write_text(self.out, name.as_bytes());
        self.out
    }

    pub(super) fn double(&mut self, name: &str, value: f64) -> &mut Self {
        _ = encode::write_f64(self.name(name), value);
        self
    }

    pub(super) fn number(&mut self, name: &str, value: u64) -> &mut Self {
        self.double(name, value as f64)
    }

    pub(super) fn flag(&mut self, name: &str, is_set: bool) -> &mut Self {
        if is_set {
            _ = encode::write_bool(self.name(name), true);
        }
        self
    }

    pub(super) fn text(&mut self, name: &str, text: &[u8]) -> &mut Self {
        write_text(self.name(name), text);
        self
    }
}
