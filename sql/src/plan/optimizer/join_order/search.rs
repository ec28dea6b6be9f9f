//! Finds a cheap tree of joins: greedily while there are many relations, and then by dynamic
//! programming over all subsets of what is left.

use std::collections::HashMap;
use std::rc::Rc;

use datafusion::common::{JoinType, internal_datafusion_err};
use datafusion::error::Result;

use super::graph::{Graph, Term};
use super::sizes::Sizes;
use super::{Set, is_within, members};
use crate::error::check_cancel;

/// The work triples with each more.
const MAX_EXHAUSTIVE: usize = 10;

/// For each row, in about nanoseconds.
const COLLECTING_COST: f64 = 12.0;
const PROBING_COST: f64 = 4.0;
const FILTERING_COST: f64 = 1.0;
const OUTPUT_COST: f64 = 4.0;
const PAIR_COST: f64 = 2.0;
/// The part of a relation's cost that no filter of a join saves.
const FIXED_SHARE: f64 = 0.1;

#[derive(Clone)]
pub(super) struct Tree {
    pub set: Set,
    pub rows: f64,
    pub cost: f64,
    /// The side that is collected, and the other. `None` for one relation.
    pub sides: Option<[Rc<Tree>; 2]>,
    /// The relations with which it shares a class.
    neighbors: Set,
}

/// How two trees are joined.
#[derive(Clone, Copy)]
struct Link {
    /// With the first tree on the left.
    kind: JoinType,
    has_keys: bool,
    /// How many pairs have equal keys, if that differs from the rows that the join gives.
    pairs: Option<f64>,
}

impl Term {
    /// The operands that belong to `left` and to `right`, if it is a key of their join.
    pub(super) fn key_order(&self, left: Set, right: Set) -> Option<[usize; 2]> {
        let sides = self.sides.as_ref()?;
        let fits =
            |[a, b]: &[usize; 2]| is_within(sides[*a].1, left) && is_within(sides[*b].1, right);
        [[0, 1], [1, 0]].into_iter().find(fits)
    }
}

struct Search<'a> {
    graph: &'a Graph,
    sizes: &'a Sizes,
    attached: Set,
    /// The relations whose scans the filter of a join would reach, through all of their keys.
    filterable: Set,
}

pub(super) fn cheapest(graph: &Graph, sizes: &Sizes) -> Result<Rc<Tree>> {
    let search = Search::new(graph, sizes);
    let mut trees: Vec<_> = (0..graph.relations.len())
        .map(|at| search.leaf(at))
        .collect();
    let mut known_rows = HashMap::new();
    while trees.len() > MAX_EXHAUSTIVE {
        check_cancel()?;
        search.join_smallest(&mut trees, &mut known_rows)?;
    }
    let best = (search.best_of(&trees, true)).or_else(|| search.best_of(&trees, false));
    best.ok_or_else(no_order)
}

fn no_order() -> datafusion::error::DataFusionError {
    internal_datafusion_err!("the joins have no order")
}

impl<'a> Search<'a> {
    fn new(graph: &'a Graph, sizes: &'a Sizes) -> Self {
        let (mut attached, mut filterable) = (0, Set::MAX);
        let mut keys: Vec<_> = (graph.classes.iter().flatten()).map(|own| &own.1).collect();
        for (at, relation) in graph.relations.iter().enumerate() {
            if let Some(attachment) = &relation.attachment {
                attached |= 1 << at;
                let pairs = attachment.on.iter();
                keys.extend(
                    pairs
                        .flat_map(|(a, b)| [a, b])
                        .flat_map(|key| key.column_refs()),
                );
            }
        }
        for key in keys {
            if !graph.values(key).is_some_and(|values| values.takes_filters) {
                filterable &= !graph.named_by(&key.clone().into());
            }
        }
        Self {
            graph,
            sizes,
            attached,
            filterable,
        }
    }

    fn leaf(&self, relation: usize) -> Rc<Tree> {
        let (set, estimate) = (1 << relation, &self.graph.relations[relation].estimate);
        let classes = self.graph.classes.iter();
        let classes = classes.map(|class| class.iter().fold(0, |all, own| all | 1 << own.0));
        Rc::new(Tree {
            set,
            rows: estimate.rows,
            cost: estimate.cost,
            sides: None,
            neighbors: (classes.filter(|class: &Set| class & set != 0))
                .fold(0, |all, own| all | own),
        })
    }

    /// `None` if the two cannot be joined.
    fn link(&self, first: &Tree, second: &Tree) -> Option<Link> {
        let is_attached = |tree: &Tree| tree.sides.is_none() && tree.set & self.attached != 0;
        match (is_attached(first), is_attached(second)) {
            (true, true) => None,
            (true, false) => self.link(second, first).map(|link| Link {
                kind: link.kind.swap(),
                ..link
            }),
            (false, true) => {
                let relation = members(second.set).next()?;
                let attachment = self.graph.relations[relation].attachment.as_ref()?;
                is_within(attachment.needs, first.set).then(|| Link {
                    kind: attachment.kind,
                    has_keys: !attachment.on.is_empty(),
                    pairs: (attachment.filter.as_ref())
                        .map(|_| first.rows * self.sizes.fan_outs[relation]),
                })
            }
            (false, false) => Some(Link {
                kind: JoinType::Inner,
                has_keys: first.neighbors & second.set != 0
                    || (self.graph.terms.iter())
                        .any(|term| term.key_order(first.set, second.set).is_some()),
                pairs: None,
            }),
        }
    }

    /// The cost of a tree that collects `left` and gives `rows`.
    fn cost(&self, left: &Tree, right: &Tree, link: Link, rows: f64) -> f64 {
        use JoinType::*;
        let fixed = left.cost + left.rows * COLLECTING_COST + rows * OUTPUT_COST;
        if !link.has_keys {
            return fixed + right.cost + left.rows * right.rows * PAIR_COST;
        }
        let fixed = fixed + link.pairs.unwrap_or(0.0) * OUTPUT_COST;
        let matching = match link.kind {
            Right | Full | RightAnti | RightMark => {
                return fixed + right.cost + right.rows * PROBING_COST;
            }
            Inner | RightSemi => rows,
            _ => {
                left.rows
                    * members(right.set)
                        .next()
                        .map_or(1.0, |at| self.sizes.fan_outs[at])
            }
        };
        let share = (matching / right.rows).min(1.0);
        let saved = match right.sides.is_none() && right.set & self.filterable != 0 {
            true => (1.0 - share) * (1.0 - FIXED_SHARE),
            false => 0.0,
        };
        fixed + right.cost * (1.0 - saved) + right.rows * (FILTERING_COST + share * PROBING_COST)
    }

    /// The lower cost, and whether that is for collecting `second`.
    fn cheaper(&self, first: &Tree, second: &Tree, link: Link, rows: f64) -> (f64, bool) {
        let kind = link.kind.swap();
        let swapped = self.cost(second, first, Link { kind, ..link }, rows);
        let kept = self.cost(first, second, link, rows);
        (kept.min(swapped), swapped < kept)
    }

    fn join(mut sides: [Rc<Tree>; 2], rows: f64, (cost, is_swapped): (f64, bool)) -> Rc<Tree> {
        if is_swapped {
            sides.reverse();
        }
        Rc::new(Tree {
            set: sides[0].set | sides[1].set,
            rows,
            cost,
            neighbors: sides[0].neighbors | sides[1].neighbors,
            sides: Some(sides),
        })
    }

    /// Joins the two trees that give the fewest rows, by keys if any have those.
    fn join_smallest(
        &self,
        trees: &mut Vec<Rc<Tree>>,
        known_rows: &mut HashMap<Set, f64>,
    ) -> Result<()> {
        let pairs =
            (1..trees.len()).flat_map(|second| (0..second).map(move |first| (first, second)));
        let links = pairs.filter_map(|(a, b)| Some((a, b, self.link(&trees[a], &trees[b])?)));
        let links: Vec<_> = links.collect();
        let has_keys = links.iter().any(|(.., link)| link.has_keys);
        let sized = (links
            .into_iter()
            .filter(|(.., link)| link.has_keys == has_keys))
        .map(|(a, b, link)| {
            let set = trees[a].set | trees[b].set;
            let rows = *known_rows
                .entry(set)
                .or_insert_with(|| self.sizes.rows(set));
            (rows, a, b, link)
        });
        let smallest = sized.min_by(|one, other| one.0.total_cmp(&other.0));
        let (rows, first, second, link) = smallest.ok_or_else(no_order)?;
        let choice = self.cheaper(&trees[first], &trees[second], link, rows);
        trees[first] = Self::join([trees[first].clone(), trees.remove(second)], rows, choice);
        Ok(())
    }

    /// The cheapest tree over all of `trees`. If it `needs_keys`, there may be none.
    fn best_of(&self, trees: &[Rc<Tree>], needs_keys: bool) -> Option<Rc<Tree>> {
        let mut best: Vec<Option<Rc<Tree>>> = vec![None; 1 << trees.len()];
        for subset in 1..best.len() {
            let lowest = subset & subset.wrapping_neg();
            if subset == lowest {
                best[subset] = Some(trees[subset.trailing_zeros() as usize].clone());
                continue;
            }
            let (mut rows, mut found) = (None, None::<([&Rc<Tree>; 2], (f64, bool))>);
            let mut second = subset ^ lowest;
            while second != 0 {
                if let (Some(a), Some(b)) = (&best[subset ^ second], &best[second])
                    && let Some(link) = self.link(a, b)
                    && (link.has_keys || !needs_keys || link.kind != JoinType::Inner)
                {
                    let rows = *rows.get_or_insert_with(|| self.sizes.rows(a.set | b.set));
                    let choice = self.cheaper(a, b, link, rows);
                    if found.is_none_or(|(_, (cost, _))| choice.0 <= cost) {
                        found = Some(([a, b], choice));
                    }
                }
                second = (second - 1) & (subset ^ lowest);
            }
            best[subset] = (found.zip(rows))
                .map(|((sides, choice), rows)| Self::join(sides.map(Rc::clone), rows, choice));
        }
        best.pop().flatten()
    }
}
