//! A request as the rules see it: only the attributes they read, numbered and canonical.

use std::net::{IpAddr, Ipv6Addr};
use std::ops::Range;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::literal::{Ends, Literal};
use crate::rules::canonical::{self, AddressText, Form, Text};
use crate::{FleetSecret, Key};

/// Up to this many names, comparing with each is faster than hashing.
const SCANNED_NAMES_MAX: usize = 8;
/// So many attributes have a place of their own in a request.
const SLOTS: usize = 8;

/// An attribute that some rule reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::rules) struct Attribute {
    pub id: u32,
    pub form: Form,
}

/// The attributes that the rules read, numbered in the order they were met.
#[derive(Clone, Debug)]
pub(in crate::rules) struct Names {
    /// Of the attributes that the file declares.
    forms: HashMap<String, Form>,
    names: Vec<String>,
    attributes: Vec<(Literal, Attribute)>,
    by_name: HashMap<Box<[u8]>, Attribute>,
    /// What the conditions on them digest values with.
    pub secret: FleetSecret,
}

impl Names {
    pub fn new(forms: impl Iterator<Item = (String, Form)>, secret: FleetSecret) -> Self {
        let forms = forms.collect();
        Self {
            forms,
            names: Vec::new(),
            attributes: Vec::new(),
            by_name: HashMap::default(),
            secret,
        }
    }

    pub fn add(&mut self, name: &str) -> Attribute {
        *self.by_name.entry(name.as_bytes().into()).or_insert_with(|| {
            let form = self.forms.get(name).copied().unwrap_or(Form::of(name.as_bytes()));
            let attribute = Attribute { id: self.names.len() as u32, form };
            self.names.push(name.to_owned());
            self.attributes.push((Literal::new(name.as_bytes()), attribute));
            attribute
        })
    }

    pub fn list(&self) -> &[String] {
        &self.names
    }

    pub(super) fn attribute(&self, id: u32) -> Attribute {
        self.attributes[id as usize].1
    }

    #[inline(always)]
    pub fn find(&self, name: &[u8]) -> Option<Attribute> {
        if self.attributes.len() > SCANNED_NAMES_MAX {
            return self.find_hashed(name);
        }
        let ends = Ends::of(name);
        self.attributes.iter().find(|(known, _)| known.is(name, ends)).map(|(_, found)| *found)
    }

    #[inline(never)]
    fn find_hashed(&self, name: &[u8]) -> Option<Attribute> {
        self.by_name.get(name).copied()
    }
}

pub(in crate::rules) struct Request<'v> {
    /// By attribute, the values that are the caller's own bytes.
    slots: [Option<&'v [u8]>; SLOTS],
    /// Each value that has no slot or was rewritten: its attribute, and where it is in `copies`.
    others: SmallVec<[(u32, Range<usize>); 8]>,
    copies: SmallVec<[u8; 512]>,
    /// The `ip` attribute, if it is an address that had to be read to be made canonical.
    address: Option<IpAddr>,
}

impl<'v> Request<'v> {
    #[inline(always)]
    pub fn new() -> Self {
        Self {
            slots: [None; SLOTS],
            others: SmallVec::new(),
            copies: SmallVec::new(),
            address: None,
        }
    }

    #[inline(always)]
    pub fn read(&mut self, names: &Names, attributes: impl Iterator<Item = (&'v [u8], &'v [u8])>) {
        for (name, value) in attributes {
            if let Some(attribute) = names.find(name) {
                self.add(attribute, value);
            }
        }
    }

    /// Does nothing if the attribute has a value already.
    #[inline(always)]
    pub fn add(&mut self, attribute: Attribute, value: &'v [u8]) {
        match self.slots.get_mut(attribute.id as usize) {
            Some(slot) if attribute.form == Form::Text => _ = slot.get_or_insert(value),
            _ => self.add_any(attribute, value),
        }
    }

    #[inline(never)]
    fn add_any(&mut self, attribute: Attribute, value: &'v [u8]) {
        if self.value(attribute.id).is_some() {
            return;
        }
        let is_plain = match attribute.form {
            Form::Ip => canonical::is_plain_ipv4(value),
            Form::Path => canonical::is_plain_path(value),
            _ => false,
        };
        match self.slots.get_mut(attribute.id as usize) {
            Some(slot) if is_plain => *slot = Some(value),
            _ => self.add_respelled(attribute, value),
        }
    }

    #[inline(never)]
    fn add_respelled(&mut self, attribute: Attribute, value: &'v [u8]) {
        let text = attribute.form.apply(value, &mut self.address);
        match (self.slots.get_mut(attribute.id as usize), &text) {
            (Some(slot), Text::Borrowed(text)) => *slot = Some(text),
            _ => self.push(attribute.id, &text),
        }
    }

    /// Adds a value that does not outlive the request, for an attribute that has none.
    #[inline(always)]
    pub fn add_copy(&mut self, attribute: Attribute, value: &[u8]) {
        if attribute.form == Form::Text {
            return self.push(attribute.id, value);
        }
        let text = attribute.form.apply(value, &mut self.address);
        self.push(attribute.id, &text);
    }

    #[inline(always)]
    fn push(&mut self, id: u32, value: &[u8]) {
        let start = self.copies.len();
        self.copies.extend_from_slice(value);
        self.others.push((id, start..start + value.len()));
    }

    #[inline]
    pub fn remove(&mut self, attribute: Attribute) {
        if let Some(slot) = self.slots.get_mut(attribute.id as usize) {
            *slot = None;
        }
        if !self.others.is_empty() {
            self.others.retain(|(id, _)| *id != attribute.id);
        }
        if attribute.form == Form::Ip {
            self.address = None;
        }
    }

    #[inline(always)]
    fn slot(&self, id: u32) -> Option<&'v [u8]> {
        *self.slots.get(id as usize)?
    }

    #[inline]
    fn other(&self, id: u32) -> Option<&[u8]> {
        let (_, range) = self.others.iter().find(|(present, _)| *present == id)?;
        self.copies.get(range.clone())
    }

    #[inline(always)]
    pub fn value(&self, id: u32) -> Option<&[u8]> {
        self.slot(id).or_else(|| self.other(id))
    }

    /// The address in `value`, which is that of the `ip` attribute.
    #[inline]
    pub(super) fn address(&self, value: &[u8]) -> Option<IpAddr> {
        self.address.or_else(|| canonical::ipv4(value))
    }

    #[inline(always)]
    pub(super) fn each_value(&self, mut visit: impl FnMut(u32, &[u8])) {
        (0..)
            .zip(&self.slots)
            .for_each(|(id, slot)| slot.iter().for_each(|value| visit(id, value)));
        self.others.iter().for_each(|(id, range)| visit(*id, &self.copies[range.clone()]));
    }

    /// The request's key under a rule with these `per` attributes.
    #[inline(always)]
    pub fn key(&self, per: &[Attribute]) -> Key<'v> {
        self.borrowed_key(per).map_or_else(|| self.joined_key(per), Key::from_bytes)
    }

    /// The bytes of that key, where they need not be made.
    #[inline(always)]
    pub fn borrowed_key(&self, per: &[Attribute]) -> Option<&'v [u8]> {
        match per {
            [] => Some(Key::SHARED_BYTES),
            [only] if only.form != Form::Ip || self.ipv6().is_none() => {
                self.slot(only.id).filter(|value| Key::is_verbatim(value))
            }
            _ => None,
        }
    }

    /// That key where there is no [`borrowed_key`](Self::borrowed_key).
    #[inline(never)]
    pub fn joined_key(&self, per: &[Attribute]) -> Key<'static> {
        let mut buffer: AddressText = [0; _];
        let client = self.ipv6().map(|address| canonical::write_client(&mut buffer, address));
        let mut parts = SmallVec::<[_; 8]>::new();
        for attribute in per {
            match client.filter(|_| attribute.form == Form::Ip).or_else(|| self.value(attribute.id))
            {
                Some(part) => parts.push(part),
                None => return Key::MISSING,
            }
        }
        Key::join(&parts)
    }

    #[inline]
    fn ipv6(&self) -> Option<Ipv6Addr> {
        match self.address {
            Some(IpAddr::V6(address)) => Some(address),
            _ => None,
        }
    }
}
