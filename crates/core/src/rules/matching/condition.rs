//! A `match`, an `unless` or a `when`.

use super::{Clause, Filter, Indexed, Names, Pattern, Request};

/// Fits a request that passes all its tests.
#[derive(Clone, Debug, Default)]
pub(in crate::rules) struct Condition(pub Vec<Test>);

/// What one attribute must be.
#[derive(Clone, Debug)]
#[repr(u8)]
pub(in crate::rules) enum Test {
    One(Pattern),
    AnyOf(Indexed<Pattern>),
}

impl Test {
    /// `patterns` are at least one, and all on the same attribute.
    pub fn new(patterns: Vec<Pattern>) -> Self {
        match <[_; 1]>::try_from(patterns) {
            Ok([only]) => Self::One(only),
            Err(patterns) => Self::AnyOf(Indexed::new(patterns)),
        }
    }

    fn patterns(&self) -> &[Pattern] {
        match self {
            Self::One(only) => std::slice::from_ref(only),
            Self::AnyOf(patterns) => patterns.items(),
        }
    }

    fn attribute(&self) -> u32 {
        self.patterns()[0].attribute
    }

    fn name<'n>(&self, names: &'n Names) -> &'n str {
        &names.list()[self.attribute() as usize]
    }

    #[inline(always)]
    fn fits(&self, request: &Request<'_>) -> bool {
        match self {
            Self::One(only) => only.fits(request),
            Self::AnyOf(patterns) => patterns.any_fits(request),
        }
    }

    /// Whether every value that fits `other` is sure to pass.
    fn covers(&self, other: &Pattern, names: &Names) -> bool {
        if other.is_range() {
            return self.patterns().iter().any(|own| own.covers_range(other));
        }
        let mut sample = Request::new();
        sample.add_copy(names.attribute(other.attribute), &other.sample());
        self.fits(&sample)
    }

    fn describe(&self, names: &Names, show: &dyn Fn(&str, &[u8]) -> String) -> String {
        const SHOWN_MAX: usize = 8;
        let (name, patterns) = (self.name(names), self.patterns());
        let describe =
            |own: &Pattern| own.exact().map_or_else(|| own.to_string(), |text| show(name, text));
        let mut values: Vec<_> = patterns.iter().take(SHOWN_MAX).map(describe).collect();
        if patterns.len() > SHOWN_MAX {
            values.push(format!("{} more", patterns.len() - SHOWN_MAX));
        }
        format!("{name} is {}", values.join(" or "))
    }
}

impl Condition {
    /// `show` is given each whole value, with its attribute's name.
    pub fn describe(&self, names: &Names, show: &dyn Fn(&str, &[u8]) -> String) -> String {
        self.0.iter().map(|test| test.describe(names, show)).collect::<Vec<_>>().join(" and ")
    }

    /// The names of the attributes that it tests.
    pub fn attributes<'s>(&'s self, names: &'s Names) -> impl Iterator<Item = &'s str> {
        self.0.iter().map(|test| test.name(names))
    }

    /// The values and patterns that it holds, each with its attribute's name.
    pub fn values<'s>(&'s self, names: &'s Names) -> impl Iterator<Item = (&'s str, &'s Pattern)> {
        self.0.iter().flat_map(|test| test.patterns().iter().map(|own| (test.name(names), own)))
    }

    /// Those for one attribute that are not concealed, as text.
    pub fn patterns<'s>(&'s self, name: &'s str, names: &'s Names) -> impl Iterator<Item = String> {
        let plain = self.values(names).filter(|(_, own)| own.concealed().is_none());
        plain.filter(move |(own, _)| *own == name).map(|(_, own)| own.text())
    }

    /// The same bytes however the condition is ordered or spelled. Stored buckets are named by them,
    /// so they must never change.
    pub fn identity(&self, names: &Names) -> Vec<u8> {
        let with_names = self.0.iter().flat_map(|test| {
            test.patterns().iter().map(|own| (test.name(names).as_bytes(), own.identity()))
        });
        let sorted: std::collections::BTreeSet<_> = with_names.collect();
        let mut identity = Vec::new();
        for part in sorted.iter().flat_map(|(name, pattern)| [*name, pattern]) {
            identity.extend((part.len() as u64).to_le_bytes());
            identity.extend(part);
        }
        identity
    }

    /// Gives a request values that fit.
    pub fn fill_sample(&self, names: &Names, request: &mut Request<'_>) {
        for test in &self.0 {
            request.add_copy(names.attribute(test.attribute()), &test.patterns()[0].sample());
        }
    }

    /// Whether every request that fits `other` is sure to fit.
    pub fn covers(&self, other: &Self, names: &Names) -> bool {
        self.0.iter().all(|own| {
            let narrower = other.0.iter().find(|test| test.attribute() == own.attribute());
            narrower.is_some_and(|test| test.patterns().iter().all(|one| own.covers(one, names)))
        })
    }
}

impl Filter for Condition {
    #[inline(always)]
    fn fits(&self, request: &Request<'_>) -> bool {
        // Written out, since the compiler leaves `Iterator::all` as a call here.
        for test in &self.0 {
            if !test.fits(request) {
                return false;
            }
        }
        true
    }

    fn clauses(&self) -> Vec<Clause<'_>> {
        self.0.iter().flat_map(|test| Clause::for_any_of(test.patterns())).collect()
    }
}
