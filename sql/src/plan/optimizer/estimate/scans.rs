//! Estimates a scan by trying its filters on a sample of the table.

use std::rc::Rc;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use datafusion::catalog::TableProvider;
use datafusion::catalog::cte_worktable::CteWorkTable;
use datafusion::common::DFSchema;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::context::ExecutionProps;
use datafusion::functions_table::generate_series::{GenerateSeriesTable, GenericSeriesState};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, TableScan};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};

use super::filters::range_of;
use super::{Estimate, UNKNOWN_ROWS, Values};
use crate::scan::{RandomTable, Spread, StoredTable};

/// Filters are tried on this many rows, and then on four times as many, until enough have passed.
const FIRST_ROWS: usize = 1024;
const ENOUGH_PASSING: usize = 24;
/// A range that no sampled row is in may lie between two runs of the sample.
const GAP_SHARE: f64 = 1.0 / 16.0;
const ITERATION_ROWS: f64 = 100.0;
const ENDLESS_ROWS: f64 = 1e15;

/// One scan of a stored table.
pub(super) struct Source {
    table: Arc<dyn TableProvider>,
    key: Vec<usize>,
    pub rows: f64,
    /// How many rows pass its filters.
    pub passing: f64,
}

impl Source {
    pub(super) fn spread(&self, position: usize) -> Option<Spread> {
        self.table.downcast_ref::<StoredTable>()?.spread(position)
    }

    pub(super) fn is_key(&self, positions: &[usize]) -> bool {
        !self.key.is_empty() && self.key.iter().all(|own| positions.contains(own))
    }
}

/// `above` is the condition of a filter right above the scan.
pub(in crate::plan::optimizer) fn of_scan(
    scan: &TableScan,
    above: Option<&Expr>,
) -> Result<Estimate> {
    let table = source_as_provider(&scan.source)?;
    let mut terms = Vec::new();
    for term in scan.filters.iter().chain(above).flat_map(split_conjunction) {
        let term = unnormalize_col(term.clone());
        if !terms.contains(&term) {
            terms.push(term);
        }
    }
    let schema = DFSchema::try_from(table.schema())?;
    let mut estimate = match table.downcast_ref::<StoredTable>() {
        Some(stored) => of_stored(&table, stored, &schema, &terms),
        None => {
            let rows = match table.statistics() {
                _ if table.is::<RandomTable>() => ENDLESS_ROWS,
                _ if table.is::<CteWorkTable>() => ITERATION_ROWS,
                Some(known) => (known.num_rows.get_value()).map_or(UNKNOWN_ROWS, |n| *n as f64),
                None => (rows_in_memory(&table).or_else(|| rows_of_series(&table)))
                    .unwrap_or(UNKNOWN_ROWS),
            };
            let all = Estimate::of_unknown(rows, rows, &schema).with_rows(rows);
            (terms.iter()).fold(all, |left, term| left.filtered(term, &schema))
        }
    };
    if let Some(positions) = &scan.projection {
        let kept = positions.iter().map(|&at| estimate.columns[at].clone());
        estimate.columns = kept.collect();
    }
    estimate.cost += estimate.rows * estimate.columns.len() as f64;
    Ok(estimate.limited(scan.fetch))
}

fn rows_in_memory(table: &Arc<dyn TableProvider>) -> Option<f64> {
    let table = table.downcast_ref::<datafusion::datasource::MemTable>()?;
    let rows = table.batches.iter().map(|batches| {
        let batches = batches.try_read().ok()?;
        Some(batches.iter().map(RecordBatch::num_rows).sum::<usize>())
    });
    Some(rows.sum::<Option<usize>>()? as f64)
}

fn rows_of_series(table: &Arc<dyn TableProvider>) -> Option<f64> {
    let table = table.downcast_ref::<GenerateSeriesTable>()?;
    let generator = table.as_generator(1).ok()?;
    let generator = generator.read();
    let series: &GenericSeriesState<i64> = generator.as_any().downcast_ref()?;
    let steps = (*series.end() as f64 - *series.start() as f64) / *series.step() as f64;
    steps.is_finite().then(|| steps.max(0.0) + 1.0)
}

fn of_stored(
    table: &Arc<dyn TableProvider>,
    stored: &StoredTable,
    schema: &DFSchema,
    terms: &[Expr],
) -> Estimate {
    let (rows, key) = (stored.estimated_rows().max(1.0), stored.primary_key());
    let with_passing = |passing: f64| {
        let source = Rc::new(Source {
            table: table.clone(),
            key: key.clone(),
            rows,
            passing: passing.max(1.0),
        });
        let values = |position| Values {
            origin: Some((source.clone(), position)),
            is_copy: true,
            takes_filters: true,
            ..Values::unknown(rows)
        };
        let columns = (0..schema.fields().len()).map(values).collect();
        let cost = passing;
        Estimate {
            rows,
            cost,
            columns,
        }
        .with_rows(passing)
    };
    if let Some(listed) = listed_keys(&key, schema, terms) {
        return with_passing(listed.min(rows));
    }
    let (sampled, others): (Vec<_>, Vec<_>) = terms.iter().partition(|term| {
        term.any_column_refs() && !term.is_volatile() && !term.contains_scalar_subquery()
    });
    let guess = |terms: &[&Expr]| {
        let mut all = with_passing(rows);
        (terms.iter())
            .map(|term| all.apply(term, schema))
            .product::<f64>()
    };
    let tried = Trial::of(stored, schema, &sampled, key.first().copied());
    let share = match &tried {
        None => guess(&sampled),
        Some(trial) if trial.passed > 0 => trial.passed as f64 / trial.rows as f64,
        Some(trial) if !trial.is_even && sampled.iter().all(|term| range_of(term).is_some()) => {
            guess(&sampled).min(GAP_SHARE)
        }
        Some(trial) => 0.5 / trial.rows as f64,
    };
    let mut estimate = with_passing(rows * share * guess(&others));
    estimate.cost = rows;
    for (column, range) in terms.iter().filter_map(range_of) {
        if let Some(position) = schema.maybe_index_of_column(column) {
            estimate.columns[position].narrow(range);
        }
    }
    if let Some(range) = tried.and_then(|trial| trial.key_range) {
        estimate.columns[key[0]].narrow(range);
    }
    estimate
}

/// How many keys the terms allow, if they list values for each column of the key.
fn listed_keys(key: &[usize], schema: &DFSchema, terms: &[Expr]) -> Option<f64> {
    fn listed(term: &Expr, name: &str) -> Option<f64> {
        let is_column = |expr: &Expr| expr.try_as_col().is_some_and(|own| own.name == name);
        match term {
            Expr::InList(list) if !list.negated && is_column(&list.expr) => {
                Some(list.list.len() as f64)
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
                Operator::Eq if is_column(left) && !right.any_column_refs() => Some(1.0),
                Operator::Or => Some(listed(left, name)? + listed(right, name)?),
                _ => None,
            },
            _ => None,
        }
    }
    let count = |&at: &usize| (terms.iter()).find_map(|term| listed(term, schema.field(at).name()));
    key.first().and(key.iter().map(count).product())
}

/// What came of trying filters on a sample.
struct Trial {
    rows: usize,
    passed: usize,
    is_even: bool,
    /// That of the first key column among the rows that passed. A filter on the year of a calendar
    /// keeps few of its keys, and yet many of those that other tables name.
    key_range: Option<(f64, f64)>,
}

impl Trial {
    fn of(
        table: &StoredTable,
        schema: &DFSchema,
        terms: &[&Expr],
        key: Option<usize>,
    ) -> Option<Self> {
        terms.first()?;
        let key = key.filter(|&at| schema.field(at).data_type().is_integer());
        let columns = terms.iter().flat_map(|term| term.column_refs());
        let positions = columns.map(|column| schema.maybe_index_of_column(column));
        let mut positions = (positions.chain(key.map(Some))).collect::<Option<Vec<_>>>()?;
        positions.sort_unstable();
        positions.dedup();
        let (sample, is_even) = table.sample(&positions)?;
        let sampled = DFSchema::try_from(sample.schema()).ok()?;
        let (properties, context) = (ExecutionProps::new(), PhysicalPlanningContext::default());
        let compile = |term: &&Expr| create_physical_expr(term, &sampled, &properties, &context);
        let tests = terms.iter().map(compile).collect::<Result<Vec<_>>>().ok()?;
        let key = key
            .filter(|_| is_even)
            .and_then(|key| positions.binary_search(&key).ok());
        let mut trial = Self {
            rows: 0,
            passed: 0,
            is_even,
            key_range: None,
        };
        while trial.rows < sample.num_rows() && trial.passed < ENOUGH_PASSING {
            let count = (trial.rows * 3).max(FIRST_ROWS);
            let rows = sample.slice(trial.rows, count.min(sample.num_rows() - trial.rows));
            let passing = passing(&tests, &rows)?;
            trial.rows += rows.num_rows();
            trial.passed += passing.count_set_bits();
            if let Some(key) = key {
                let keys = cast(rows.column(key), &DataType::Float64).ok()?;
                for row in passing.set_indices() {
                    let key = keys.as_primitive::<Float64Type>().value(row);
                    let (low, high) = trial.key_range.unwrap_or((key, key));
                    trial.key_range = Some((low.min(key), high.max(key)));
                }
            }
        }
        // A few rows that are far apart say little of where the others lie.
        let is_sure = trial.passed >= 4 || trial.rows as f64 * 4.0 >= table.estimated_rows();
        trial.key_range = trial.key_range.filter(|_| is_sure);
        Some(trial)
    }
}

/// `None` if a test fails on some row.
fn passing(tests: &[Arc<dyn PhysicalExpr>], rows: &RecordBatch) -> Option<BooleanBuffer> {
    let mut passing = BooleanBuffer::new_set(rows.num_rows());
    for test in tests {
        let results = test.evaluate(rows).ok()?.into_array(rows.num_rows()).ok()?;
        passing = &passing & results.as_boolean_opt()?.values();
        if let Some(nulls) = results.nulls() {
            passing = &passing & nulls.inner();
        }
    }
    Some(passing)
}
