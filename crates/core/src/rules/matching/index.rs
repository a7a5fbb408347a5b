//! Narrows many filters down to the few that a request may fit.
//!
//! The index is a tree. Each node files every filter under the anchors of its rarest clause, and
//! filters that still share an anchor are filed again by their other clauses. The tree only
//! proposes: each candidate is then tried in full, so a poor filing costs time and never a match.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::lookup::{Anchor, Ids, Lookup};
use super::{Pattern, Request};

/// Up to this many filters, trying each is faster than the tree.
const SCANNED_MAX: usize = 8;
/// Up to this many filters under one anchor are not filed further.
const LEAF_MAX: usize = 2;
/// Bounds the tree's depth, and how many parts of one pattern are filed.
const DEPTH_MAX: usize = 6;
/// Lists on several attributes multiply. The tree stops growing at this many times the anchors.
const WORK_FACTOR: usize = 16;

/// Something that a request fits or does not.
pub(in crate::rules) trait Filter {
    fn fits(&self, request: &Request<'_>) -> bool;

    /// Clauses that all hold for every request that fits.
    fn clauses(&self) -> Vec<Clause<'_>>;
}

/// Holds if the attribute's value has one of the anchors.
pub(in crate::rules) struct Clause<'a> {
    attribute: u32,
    anchors: Vec<Anchor<'a>>,
}

impl<'a> Clause<'a> {
    /// The clauses that hold when one of `patterns`, all on one attribute, fits.
    pub(super) fn for_any_of(patterns: &'a [Pattern]) -> Vec<Self> {
        let anchors: Vec<_> = patterns.iter().map(Pattern::anchors).collect();
        let clause = |nth: usize| Self {
            attribute: patterns[0].attribute,
            anchors: anchors.iter().map(|anchors| anchors[nth.min(anchors.len() - 1)]).collect(),
        };
        (0..anchors.iter().map(Vec::len).max().unwrap_or(0).min(DEPTH_MAX)).map(clause).collect()
    }

    fn keys(&self) -> impl Iterator<Item = (u32, Anchor<'a>)> {
        self.anchors.iter().map(|&anchor| (self.attribute, anchor))
    }
}

/// Filters in order, with their index.
#[derive(Clone, Debug)]
pub(in crate::rules) struct Indexed<T> {
    items: Vec<T>,
    /// The root is the last. Empty where the items are few.
    nodes: Vec<TreeNode>,
}

#[derive(Clone, Debug, Default)]
struct TreeNode {
    /// Candidates for any request that gets here.
    items: Vec<u32>,
    /// Sorted by attribute; the lookups give nodes.
    branches: Vec<(u32, Lookup)>,
}

impl<T> Default for Indexed<T> {
    fn default() -> Self {
        Self { items: Vec::new(), nodes: Vec::new() }
    }
}

impl<T: Filter> Indexed<T> {
    pub fn new(items: Vec<T>) -> Self {
        let nodes = if items.len() > SCANNED_MAX { Planter::plant(&items) } else { Vec::new() };
        Self { items, nodes }
    }

    #[inline]
    pub fn items(&self) -> &[T] {
        &self.items
    }

    /// The caller must not change what the item fits.
    pub fn item_mut(&mut self, index: usize) -> &mut T {
        &mut self.items[index]
    }

    /// Visits the items that fit, in order, until `visit` breaks.
    #[inline(always)]
    pub fn each_fitting<'s, B>(
        &'s self,
        request: &Request<'_>,
        mut visit: impl FnMut(usize, &'s T) -> ControlFlow<B>,
    ) -> Option<B> {
        const FIRST: [u32; SCANNED_MAX] = [0, 1, 2, 3, 4, 5, 6, 7];
        let mut found;
        let candidates = if self.nodes.is_empty() {
            &FIRST[..self.items.len()]
        } else {
            found = Ids::new();
            candidates(&self.nodes, request, &mut found);
            &found[..]
        };
        for &index in candidates {
            let item = &self.items[index as usize];
            if item.fits(request)
                && let ControlFlow::Break(result) = visit(index as usize, item)
            {
                return Some(result);
            }
        }
        None
    }

    #[inline(never)]
    pub fn any_fits(&self, request: &Request<'_>) -> bool {
        self.each_fitting(request, |_, _| ControlFlow::Break(())).is_some()
    }

    /// How many items are tried for this request.
    #[cfg(test)]
    pub fn tried(&self, request: &Request<'_>) -> usize {
        let mut found = Ids::new();
        candidates(&self.nodes, request, &mut found);
        if self.nodes.is_empty() { self.items.len() } else { found.len() }
    }
}

fn candidates(nodes: &[TreeNode], request: &Request<'_>, found: &mut Ids) {
    if let Some(root) = nodes.last() {
        Descent { nodes, request, found, entered: Ids::new() }.enter(root);
    }
    found.sort_unstable();
    if !found.is_sorted_by(|a, b| a < b) {
        found.dedup();
    }
}

/// One request's way down the tree.
struct Descent<'a, 'v> {
    nodes: &'a [TreeNode],
    request: &'a Request<'v>,
    found: &'a mut Ids,
    /// The nodes that have been entered, since a value may hold one anchor many times.
    entered: Ids,
}

impl Descent<'_, '_> {
    fn enter(&mut self, node: &TreeNode) {
        let request = self.request;
        node.items.iter().for_each(|&item| self.found.push(item));
        if node.branches.len() > SCANNED_MAX {
            return request.each_value(|attribute, value| {
                if let Ok(at) = node.branches.binary_search_by_key(&attribute, |branch| branch.0) {
                    node.branches[at].1.find(value, request, |id| self.reach(id));
                }
            });
        }
        for (attribute, lookup) in &node.branches {
            if let Some(value) = request.value(*attribute) {
                lookup.find(
                    value,
                    request,
                    #[inline(always)]
                    |id| self.reach(id),
                );
            }
        }
    }

    #[inline(always)]
    fn reach(&mut self, id: u32) {
        let node = &self.nodes[id as usize];
        if node.branches.is_empty() && node.items.len() <= LEAF_MAX {
            // Finding so few items twice costs less than remembering the node.
            node.items.iter().for_each(|&item| self.found.push(item));
        } else if !self.entered.contains(&id) {
            self.entered.push(id);
            self.enter(node);
        }
    }
}

/// An item on its way down the tree.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Filing {
    item: u32,
    /// The clauses it has been filed by.
    used: SmallVec<[u32; DEPTH_MAX]>,
}

struct Planter<'c, 'a> {
    clauses: &'c [Vec<Clause<'a>>],
    nodes: Vec<TreeNode>,
    work_left: usize,
}

impl<'c, 'a> Planter<'c, 'a> {
    fn plant(items: &[impl Filter]) -> Vec<TreeNode> {
        let clauses: Vec<_> = items.iter().map(Filter::clauses).collect();
        let anchors: usize = clauses.iter().flatten().map(|clause| clause.anchors.len()).sum();
        let mut planter =
            Planter { clauses: &clauses, nodes: Vec::new(), work_left: anchors * WORK_FACTOR };
        let everything: Vec<_> =
            (0..items.len() as u32).map(|item| Filing { item, used: SmallVec::new() }).collect();
        planter.add_node(&everything, 0);
        planter.nodes
    }

    fn unused(&self, filing: &Filing) -> impl Iterator<Item = (u32, &'c Clause<'a>)> {
        (0..)
            .zip(&self.clauses[filing.item as usize])
            .filter(|(index, _)| !filing.used.contains(index))
    }

    fn add_node(&mut self, filings: &[Filing], depth: usize) -> u32 {
        let node = if filings.len() > LEAF_MAX && depth < DEPTH_MAX && self.work_left > 0 {
            self.split(filings, depth)
        } else {
            TreeNode {
                items: filings.iter().map(|filing| filing.item).collect(),
                branches: Vec::new(),
            }
        };
        self.nodes.push(node);
        self.nodes.len() as u32 - 1
    }

    fn split(&mut self, filings: &[Filing], depth: usize) -> TreeNode {
        let mut sharers = HashMap::<_, usize>::default();
        for key in filings
            .iter()
            .flat_map(|filing| self.unused(filing))
            .flat_map(|(_, clause)| clause.keys())
        {
            *sharers.entry(key).or_default() += 1;
        }
        self.work_left = self.work_left.saturating_sub(sharers.values().sum());
        // Nearly every request has the anchor `Present`, however few filters ask for it.
        let commonness = |clause: &Clause<'a>| {
            clause.keys().map(|key| (key.1 == Anchor::Present, sharers[&key])).max()
        };

        let mut node = TreeNode::default();
        let mut groups = BTreeMap::<u32, HashMap<Anchor<'a>, Vec<Filing>>>::new();
        for filing in filings {
            let Some((index, clause)) =
                self.unused(filing).min_by_key(|(_, clause)| commonness(clause))
            else {
                node.items.push(filing.item);
                continue;
            };
            let mut filed = filing.clone();
            filed.used.push(index);
            for (attribute, anchor) in clause.keys() {
                let group = groups.entry(attribute).or_default().entry(anchor).or_default();
                if group.last() != Some(&filed) {
                    group.push(filed.clone());
                }
            }
        }
        for (attribute, groups) in groups {
            // The values of one list lead to one node.
            let mut planted = HashMap::default();
            let children = groups.into_iter().map(|(anchor, group)| {
                (
                    anchor,
                    *planted
                        .entry(group)
                        .or_insert_with_key(|group| self.add_node(group, depth + 1)),
                )
            });
            node.branches.push((attribute, Lookup::new(children)));
        }
        node
    }
}
