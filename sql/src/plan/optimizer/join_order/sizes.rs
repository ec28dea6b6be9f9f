//! Estimates the rows of a set of relations, whatever the order in which they are joined.

use datafusion::common::JoinType;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::utils::split_conjunction;

use super::graph::{Attachment, Graph};
use super::{Set, is_within, members};
use crate::plan::optimizer::estimate::{Values, common_table, share_of, values_of};
use crate::scan::Spread;

/// A range with fewer values than this says little of where they lie.
const MIN_DENSITY: f64 = 0.02;
const MIN_UNMATCHED_SHARE: f64 = 0.1;

pub(super) struct Sizes {
    /// For each relation, what it multiplies the rows by.
    factors: Vec<f64>,
    /// For each attached relation, how many of its rows have the keys of one other row.
    pub fan_outs: Vec<f64>,
    classes: Vec<Vec<(usize, Spread)>>,
    /// What a set must hold for a share of its rows to go.
    shares: Vec<(Set, f64)>,
    /// For each relation: earlier ones with which it has several keys, and how many more rows
    /// match than if those were independent.
    corrections: Vec<Vec<(usize, f64)>>,
}

/// The share of all combinations of rows in which the columns are equal.
fn equal_share(columns: impl Iterator<Item = Spread> + Clone) -> f64 {
    let dense_range = |spread: &Spread| {
        (spread.range).filter(|(low, high)| spread.distinct >= (high - low) * MIN_DENSITY)
    };
    let ranges = columns.clone().filter_map(|spread| dense_range(&spread));
    let common = ranges.reduce(|all, own| (all.0.max(own.0), all.1.min(own.1)));
    let (mut share, mut fewest) = (1.0, f64::MAX);
    for spread in columns {
        let within = match (common, dense_range(&spread)) {
            (Some((from, to)), Some((low, high))) => {
                (to - from + 1.0).max(1.0) / (high - low + 1.0)
            }
            _ => 1.0,
        };
        let distinct = (spread.distinct * within).max(1.0);
        share *= spread.known * within / distinct;
        fewest = fewest.min(distinct);
    }
    share * fewest
}

impl Sizes {
    /// Without `samples`, each column is taken to be unique in its table.
    pub(super) fn new(graph: &Graph, samples: bool) -> Self {
        let model = Model { graph, samples };
        let with_spreads = |class: &Vec<(usize, _)>| {
            let spread = |(at, column): &(usize, datafusion::common::Column)| {
                (*at, model.spread(&model.values(&column.clone().into())))
            };
            let mut class: Vec<_> = class.iter().map(spread).collect();
            class.sort_by_key(|(relation, _)| *relation);
            class
        };
        let shares = graph.terms.iter().map(|term| {
            let share = match &term.sides {
                Some([left, right]) => model.keys_share(&[(&left.0, &right.0)]).0,
                None => model.share(&term.expr),
            };
            (term.needs, share)
        });
        let factors = graph.relations.iter().map(|own| match &own.attachment {
            Some(attachment) => model.attached(attachment, own.estimate.rows),
            None => (own.estimate.rows, 0.0),
        });
        let (factors, fan_outs) = factors.unzip();
        let corrections = (0..graph.relations.len()).map(|own| {
            let earlier = (0..own).filter_map(|other| Some((other, model.correction(own, other)?)));
            earlier.collect()
        });
        Self {
            factors,
            fan_outs,
            classes: graph.classes.iter().map(with_spreads).collect(),
            shares: shares.collect(),
            corrections: corrections.collect(),
        }
    }

    pub(super) fn rows(&self, set: Set) -> f64 {
        let has = |relation: usize| set >> relation & 1 == 1;
        // Sums of logarithms, as the products of 60 tables are out of range.
        let mut size = 0.0;
        for relation in members(set) {
            let present = self.corrections[relation].iter().filter(|own| has(own.0));
            let correction = present.fold(1.0, |most, own| own.1.max(most));
            size += (self.factors[relation] * correction).ln();
        }
        for class in &self.classes {
            let present = class.iter().filter(|own| has(own.0)).map(|own| own.1);
            if present.clone().nth(1).is_some() {
                size += equal_share(present).max(f64::MIN_POSITIVE).ln();
            }
        }
        let shares = self.shares.iter().filter(|own| is_within(own.0, set));
        size += shares
            .map(|own| own.1.max(f64::MIN_POSITIVE).ln())
            .sum::<f64>();
        size.exp().clamp(1.0, 1e30)
    }
}

struct Model<'a> {
    graph: &'a Graph,
    samples: bool,
}

impl Model<'_> {
    fn rows_of(&self, expr: &Expr) -> f64 {
        let named = members(self.graph.named_by(expr));
        named.fold(1.0, |most, at| {
            self.graph.relations[at].estimate.rows.max(most)
        })
    }

    fn values(&self, expr: &Expr) -> Values {
        values_of(expr, self.rows_of(expr), &|column| {
            self.graph.values(column)
        })
    }

    fn spread(&self, values: &Values) -> Spread {
        match self.samples {
            true => values.spread(),
            false => values.rough_spread(),
        }
    }

    fn share(&self, condition: &Expr) -> f64 {
        let values = |operand: &Expr| match self.samples {
            true => self.values(operand),
            false => Values::unknown(self.rows_of(operand)),
        };
        let terms = split_conjunction(condition).into_iter();
        terms.map(|term| share_of(term, &values)).product()
    }

    /// The share of pairs whose keys are equal, and that share if the keys were independent. Keys
    /// seldom are: together they have no more values than a side has rows.
    fn keys_share(&self, keys: &[(&Expr, &Expr)]) -> (f64, f64) {
        let values = keys
            .iter()
            .map(|(left, right)| [left, right].map(|key| self.values(key)));
        let values: Vec<_> = values.collect();
        let share = |pair: &[Values; 2]| {
            equal_share(pair.each_ref().map(|own| self.spread(own)).into_iter())
        };
        let independent = values.iter().map(share).product::<f64>();
        if keys.len() < 2 {
            return (independent, independent);
        }
        let sides = [0, 1].map(|side| {
            let columns: Vec<_> = values.iter().map(|pair| &pair[side]).collect();
            let own_rows = || self.rows_of([keys[0].0, keys[0].1][side]);
            common_table(&columns).unwrap_or_else(|| (own_rows(), false))
        });
        let combinations = match sides {
            [(rows, true), (_, false)] | [(_, false), (rows, true)] => rows,
            [(left, _), (right, _)] => left.max(right),
        };
        (independent.max(1.0 / combinations), independent)
    }

    fn correction(&self, own: usize, other: usize) -> Option<f64> {
        let pairs = self.graph.classes.iter().filter_map(|class| {
            let of = |relation| class.iter().find(|member| member.0 == relation);
            Some((of(own)?, of(other)?))
        });
        let pairs: Vec<(Expr, Expr)> =
            (pairs.map(|(own, other)| (own.1.clone().into(), other.1.clone().into()))).collect();
        pairs.get(1)?;
        let keys: Vec<_> = pairs.iter().map(|(own, other)| (own, other)).collect();
        let (share, independent) = self.keys_share(&keys);
        Some(share / independent.max(f64::MIN_POSITIVE))
    }

    /// What a relation of `rows` rows multiplies the others by, and its fan-out.
    fn attached(&self, attachment: &Attachment, rows: f64) -> (f64, f64) {
        let keys: Vec<_> = attachment
            .on
            .iter()
            .map(|(other, own)| (other, own))
            .collect();
        let fan_out = rows * self.keys_share(&keys).0;
        let matches = fan_out * (attachment.filter.as_ref()).map_or(1.0, |own| self.share(own));
        let factor = match attachment.kind {
            JoinType::Inner => matches,
            JoinType::LeftSemi => matches.min(1.0),
            JoinType::LeftAnti => (1.0 - matches).max(MIN_UNMATCHED_SHARE),
            JoinType::LeftMark => 1.0,
            JoinType::Full => {
                let others = members(attachment.needs).map(|at| &self.graph.relations[at]);
                let others: f64 = others.map(|other| other.estimate.rows).sum();
                matches.max(1.0).max(rows / others)
            }
            _ => matches.max(1.0),
        };
        (factor.max(f64::MIN_POSITIVE), fan_out)
    }
}
