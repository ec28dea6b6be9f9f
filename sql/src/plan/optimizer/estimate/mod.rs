//! Guesses how many rows each step of a plan gives, and what it costs.

mod filters;
mod scans;

use std::rc::Rc;

use datafusion::common::DFSchema;
use datafusion::logical_expr::{Aggregate, Expr, FetchType, GroupingSet, LogicalPlan};

pub(super) use self::filters::share_of;
use self::scans::Source;
pub(super) use self::scans::of_scan;
use crate::scan::Spread;

/// Costs are about nanoseconds.
const GROUPING_COST: f64 = 20.0;
const SORTING_COST: f64 = 60.0;
/// The rows of a source that does not tell.
const UNKNOWN_ROWS: f64 = 1e6;

#[derive(Clone)]
pub(super) struct Estimate {
    pub rows: f64,
    pub cost: f64,
    /// One for each column.
    pub columns: Vec<Values>,
}

/// What a column holds.
#[derive(Clone)]
pub(super) struct Values {
    /// The stored column that they come from. It is sampled only if somebody asks.
    origin: Option<(Rc<Source>, usize)>,
    /// Whether they are those of `origin`, and not computed from them.
    is_copy: bool,
    /// Whether the filter of a join on them would reach the scan.
    pub takes_filters: bool,
    /// How many rows there were before any filter.
    domain: f64,
    /// What filters have left of the range.
    range: Option<(f64, f64)>,
    /// There are no more distinct ones than this.
    at_most: f64,
}

impl Values {
    pub(super) fn unknown(rows: f64) -> Self {
        Self {
            origin: None,
            is_copy: false,
            takes_filters: false,
            domain: rows.max(1.0),
            range: None,
            at_most: rows.max(1.0),
        }
    }

    /// Without a look at the table.
    pub(super) fn rough_spread(&self) -> Spread {
        Spread {
            distinct: self.domain,
            known: 1.0,
            range: None,
        }
    }

    /// The values that might be there. Filters on other columns are taken to choose among them
    /// at random, so they leave this as it is.
    pub(super) fn spread(&self) -> Spread {
        let stored = (self.origin.as_ref()).and_then(|(source, at)| source.spread(*at));
        let Some(mut spread) = stored else {
            return self.rough_spread();
        };
        spread.range = spread.range.filter(|_| self.is_copy);
        if let (Some((low, high)), Some((from, to))) = (spread.range, self.range) {
            let (from, to) = (from.max(low), to.min(high).max(from.max(low)));
            spread.distinct = (spread.distinct * (to - from + 1.0) / (high - low + 1.0)).max(1.0);
            spread.range = Some((from, to));
        }
        spread
    }

    pub(super) fn distinct(&self) -> f64 {
        self.spread().distinct.min(self.at_most)
    }

    pub(super) fn among(mut self, rows: f64) -> Self {
        self.at_most = self.at_most.min(rows.max(1.0));
        self
    }
}

/// If all are columns of one stored table: its rows, and whether they hold its primary key.
pub(super) fn common_table(columns: &[&Values]) -> Option<(f64, bool)> {
    let (source, _) = columns.first()?.origin.as_ref()?;
    let positions = columns.iter().map(|values| {
        let (own, position) = values.origin.as_ref()?;
        Rc::ptr_eq(own, source).then_some(*position)
    });
    let positions = positions.collect::<Option<Vec<_>>>()?;
    Some((source.rows, source.is_key(&positions)))
}

impl Estimate {
    fn of_unknown(rows: f64, cost: f64, schema: &DFSchema) -> Self {
        let columns = vec![Values::unknown(rows); schema.fields().len()];
        Self {
            rows,
            cost,
            columns,
        }
    }

    fn with_rows(mut self, rows: f64) -> Self {
        self.rows = rows.clamp(1.0, 1e30);
        (self.columns.iter_mut()).for_each(|own| own.at_most = own.at_most.min(self.rows));
        self
    }

    fn out_of_reach(mut self) -> Self {
        (self.columns.iter_mut()).for_each(|values| values.takes_filters = false);
        self
    }

    /// What `expr` gives for these rows, whose columns `schema` names.
    pub(super) fn values_of(&self, expr: &Expr, schema: &DFSchema) -> Values {
        let find = |column: &_| self.columns.get(schema.maybe_index_of_column(column)?);
        values_of(expr, self.rows, &find)
    }

    /// For any step but a scan or a join, given the estimates of its inputs.
    pub(super) fn of_step(step: &LogicalPlan, mut inputs: Vec<Self>) -> Self {
        let cost = inputs.iter().map(|input| input.cost).sum();
        let Some(mut input) = inputs.pop() else {
            let rows = match step {
                LogicalPlan::Values(values) => values.values.len() as f64,
                LogicalPlan::EmptyRelation(_) => 1.0,
                _ => UNKNOWN_ROWS,
            };
            return Self::of_unknown(rows, rows, step.schema());
        };
        let rows = input.rows;
        input.cost = cost;
        match step {
            LogicalPlan::SubqueryAlias(_) | LogicalPlan::MaterializedCte(_) => input,
            LogicalPlan::Projection(projection) => {
                let values = |expr| input.values_of(expr, projection.input.schema());
                let columns = projection.expr.iter().map(values).collect();
                Self { columns, ..input }
            }
            LogicalPlan::Filter(filter) => input.filtered(&filter.predicate, filter.input.schema()),
            LogicalPlan::Aggregate(grouping) => input.grouped(grouping),
            LogicalPlan::Sort(sort) => {
                input.cost += rows * SORTING_COST;
                input.limited(sort.fetch)
            }
            LogicalPlan::Limit(limit) => match limit.get_fetch_type() {
                Ok(FetchType::Literal(fetch)) => input.limited(fetch),
                _ => input.out_of_reach(),
            },
            LogicalPlan::Window(window) => {
                input.cost += rows * SORTING_COST;
                (input.columns).resize(window.schema.fields().len(), Values::unknown(rows));
                input.out_of_reach()
            }
            LogicalPlan::Union(_) => {
                for other in inputs {
                    input.rows += other.rows;
                    for (all, own) in input.columns.iter_mut().zip(other.columns) {
                        (all.at_most, all.range) = (all.at_most + own.at_most, None);
                        all.domain = all.domain.max(own.domain);
                    }
                }
                input
            }
            _ => {
                let rows = inputs.iter().fold(rows, |most, own| most.max(own.rows));
                Self::of_unknown(rows, cost, step.schema())
            }
        }
    }

    fn limited(self, fetch: Option<usize>) -> Self {
        match fetch {
            Some(fetch) => {
                let rows = self.rows.min(fetch as f64);
                self.with_rows(rows).out_of_reach()
            }
            None => self,
        }
    }

    fn grouped(self, grouping: &Aggregate) -> Self {
        let (keys, sets): (Vec<&Expr>, usize) = match &grouping.group_expr[..] {
            [Expr::GroupingSet(sets @ GroupingSet::GroupingSets(listed))] => {
                (sets.distinct_expr(), listed.len())
            }
            [Expr::GroupingSet(sets)] => (sets.distinct_expr(), 2),
            plain => (plain.iter().collect(), 1),
        };
        let values = |key: &&Expr| self.values_of(key, grouping.input.schema());
        let mut columns: Vec<_> = keys.iter().map(values).collect();
        // Columns of one table have no more combinations than it has rows left.
        let mut tables: Vec<(Option<&Rc<Source>>, f64)> = Vec::new();
        for values in &columns {
            let source = values.origin.as_ref().map(|(source, _)| source);
            let is_same = |known: Option<&Rc<Source>>| {
                (known.zip(source)).is_some_and(|(known, own)| Rc::ptr_eq(known, own))
            };
            match tables.iter_mut().find(|(known, _)| is_same(*known)) {
                Some((_, groups)) if *groups >= self.rows => {}
                Some((_, groups)) => *groups *= values.distinct(),
                None => tables.push((source, values.distinct())),
            }
        }
        let within = |(source, groups): (Option<&Rc<Source>>, f64)| {
            groups.min(source.map_or(f64::MAX, |source| source.passing))
        };
        let groups = tables.into_iter().map(within).product::<f64>();
        let rows = groups.min(self.rows) * sets as f64;
        columns.resize(grouping.schema.fields().len(), Values::unknown(rows));
        let cost = self.cost + self.rows * GROUPING_COST * sets as f64;
        let grouped = Self {
            rows,
            cost,
            columns,
        };
        grouped.with_rows(rows)
    }
}

/// What `expr` gives for `rows` rows. A function of one column is taken to keep its values apart.
pub(super) fn values_of<'a>(
    expr: &Expr,
    rows: f64,
    find: &dyn Fn(&datafusion::common::Column) -> Option<&'a Values>,
) -> Values {
    let found = match expr {
        Expr::Alias(alias) => return values_of(&alias.expr, rows, find),
        Expr::Column(column) => find(column).cloned(),
        _ => match Vec::from_iter(expr.column_refs())[..] {
            [] => Some(Values::unknown(1.0)),
            [column] => find(column).map(|values| Values {
                is_copy: matches!(expr, Expr::Cast(_)) && values.is_copy,
                ..values.clone()
            }),
            _ => None,
        },
    };
    found.unwrap_or_else(|| Values::unknown(rows))
}
