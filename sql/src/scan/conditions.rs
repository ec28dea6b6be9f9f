//! The conditions that a scan tests itself, in the order that has proved cheapest.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use arrow::array::{Array, ArrayRef, NullArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::cast::as_boolean_array;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExpr, split_conjunction};
use datafusion::physical_expr_common::physical_expr::{
    snapshot_generation, snapshot_physical_expr,
};
use upfuse_storage::scan::{Pruning, Stretch};
use upfuse_storage::util::lock;

use super::stored::{Condition, TableScan};
use super::thresholds;
use crate::batches::{batch_of, with_zone};
use crate::error::{Failure, Result, check_cancel};
use crate::vectorized;

/// An optional term that passes more than this share of rows costs more than it saves.
const USEFUL_SHARE: f64 = 0.75;
/// It is tried again after so many stretches, as other blocks may be different.
const SKIPPED_STRETCHES: u32 = 7;
/// What is measured on fewer rows counts for less.
const TELLING_ROWS: f64 = 4096.0;

pub(super) struct Term {
    condition: Condition,
    /// A later operator drops the same rows, so it need not be tested.
    is_optional: bool,
    columns: Vec<usize>,
    /// The scan's columns, without the types of those that it does not read.
    schema: SchemaRef,
    pruning: Pruning,
    /// Whether the planner had no chance to prune by it.
    is_late: bool,
    record: Mutex<Record>,
}

struct Record {
    passing_share: f64,
    nanos_per_row: f64,
    skips_left: u32,
}

impl Term {
    fn new(scan: &TableScan, condition: Condition, is_optional: bool) -> Result<Arc<Self>> {
        let read = collect_columns(&condition.expr).into_iter();
        let mut columns: Vec<_> = read.map(|column| column.index()).collect();
        columns.sort_unstable();
        columns.dedup();
        let unread = Arc::new(Field::new("", DataType::Null, true));
        let mut fields = vec![unread; scan.schema.fields().len()];
        let mut nanos_per_row = 0.0;
        for &at in &columns {
            let field = scan.schema.field(at).clone().with_nullable(true);
            nanos_per_row += field.data_type().primitive_width().map_or(8.0, |_| 1.0);
            fields[at] = Arc::new(field);
        }
        let (predicate, has_computed) = thresholds::predicate_of(&condition.expr, scan);
        let expr = vectorized::rewrite(condition.expr, &scan.schema)?;
        Ok(Arc::new(Self {
            condition: Condition { expr, ..condition },
            is_optional,
            columns,
            schema: Arc::new(Schema::new(fields)),
            pruning: scan.plan.pruning(&predicate)?,
            is_late: is_optional || has_computed,
            record: Mutex::new(Record {
                passing_share: 0.3,
                nanos_per_row,
                skips_left: 0,
            }),
        }))
    }

    /// The cost of dropping a row.
    fn rank(&self) -> f64 {
        let record = lock(&self.record);
        record.nanos_per_row / (1.001 - record.passing_share)
    }

    fn is_skipped(&self) -> bool {
        let skips_left = &mut lock(&self.record).skips_left;
        (skips_left.checked_sub(1).map(|left| *skips_left = left)).is_some()
    }

    fn note(&self, before: usize, after: usize, nanos: f64) {
        let (mut record, rows) = (lock(&self.record), before as f64);
        let weight = 0.8 * (rows / TELLING_ROWS).min(1.0);
        record.passing_share += weight * (after as f64 / rows - record.passing_share);
        record.nanos_per_row += weight * (nanos / rows - record.nanos_per_row);
        if self.is_optional && record.passing_share > USEFUL_SHARE {
            record.skips_left = SKIPPED_STRETCHES;
        }
    }

    /// Returns the failure of a term that could not decide all rows.
    fn apply(&self, stretch: &mut Stretch) -> Result<Option<Failure>> {
        if stretch.keep_in_range(&self.pruning)? {
            return Ok(None);
        }
        let test = |rows, values| self.test(rows, values);
        let failure = stretch.keep_passing(&self.columns, self.condition.is_pure, &test)?;
        Ok(failure.filter(|_| !self.is_optional))
    }

    fn test(&self, rows: usize, values: Vec<ArrayRef>) -> Result<BooleanBuffer> {
        check_cancel()?;
        let unread: ArrayRef = Arc::new(NullArray::new(rows));
        let mut columns = vec![unread; self.schema.fields().len()];
        for (&at, values) in self.columns.iter().zip(values) {
            columns[at] = match self.schema.field(at).data_type() {
                DataType::Timestamp(_, zone) => with_zone(&values, zone),
                _ => values,
            };
        }
        let batch = batch_of(self.schema.clone(), columns, rows)?;
        let answers = self.condition.expr.evaluate(&batch)?.into_array(rows)?;
        if answers.data_type().is_null() {
            return Ok(BooleanBuffer::new_unset(rows));
        }
        let answers = as_boolean_array(&answers)?;
        Ok(match answers.nulls() {
            Some(nulls) => answers.values() & nulls.inner(),
            None => answers.values().clone(),
        })
    }
}

/// The terms at one moment of a run.
#[derive(Default)]
pub(super) struct Terms {
    required: Vec<Arc<Term>>,
    /// For each dynamic filter, its generation and what it asked then.
    optional: Vec<(u64, Vec<Arc<Term>>)>,
    /// The columns that any of them reads.
    pub columns: Vec<usize>,
}

impl Terms {
    /// Makes the terms at the start of a run, and anew those whose dynamic filter has changed.
    pub fn update(known: &mut Option<Arc<Self>>, scan: &TableScan) -> Result<Arc<Self>> {
        let generations: Vec<_> = scan.dynamic.iter().map(snapshot_generation).collect();
        let kept = |at: usize| {
            let (generation, terms) = known.as_ref()?.optional.get(at)?;
            (*generation == generations[at]).then_some(terms)
        };
        if let Some(known) = &*known
            && (0..generations.len()).all(|at| kept(at).is_some())
        {
            return Ok(known.clone());
        }
        let required = (scan.required.iter()).map(|own| Term::new(scan, own.clone(), false));
        let mut terms = Self {
            required: match &*known {
                Some(known) => known.required.clone(),
                None => required.collect::<Result<_>>()?,
            },
            ..Self::default()
        };
        for (at, filter) in scan.dynamic.iter().enumerate() {
            let current = kept(at).map_or_else(|| optional(scan, filter), |own| Ok(own.clone()));
            terms.optional.push((generations[at], current?));
        }
        terms.columns = terms.all().flat_map(|term| term.columns.clone()).collect();
        terms.columns.sort_unstable();
        terms.columns.dedup();
        Ok(known.insert(Arc::new(terms)).clone())
    }

    fn all(&self) -> impl Iterator<Item = &Arc<Term>> {
        let optional = self.optional.iter().flat_map(|(_, terms)| terms);
        self.required.iter().chain(optional)
    }

    /// What the planned blocks have not been pruned by.
    pub fn late_prunings(&self) -> Vec<&Pruning> {
        let late = self.all().filter(|term| term.is_late);
        late.map(|term| &term.pruning).collect()
    }

    /// A term that fails waits until the others have dropped what they can, as it would in a filter.
    pub fn apply(&self, stretch: &mut Stretch) -> Result<()> {
        let tested = self.all().filter(|term| !term.is_skipped());
        let mut pending: Vec<_> = tested.map(|term| (term.rank(), term)).collect();
        pending.sort_by(|left, right| left.0.total_cmp(&right.0));
        while !pending.is_empty() {
            let (mut rows, mut failure) = (stretch.rows(), None);
            let at_start = rows;
            for (rank, term) in std::mem::take(&mut pending) {
                if rows == 0 {
                    return Ok(());
                }
                let started = Instant::now();
                if let Some(error) = term.apply(stretch)? {
                    failure.get_or_insert(error);
                    pending.push((rank, term));
                }
                let before = std::mem::replace(&mut rows, stretch.rows());
                term.note(before, rows, started.elapsed().as_nanos() as f64);
            }
            if let Some(failure) = failure.filter(|_| rows == at_start) {
                return Err(failure);
            }
        }
        Ok(())
    }
}

fn optional(scan: &TableScan, filter: &Arc<dyn PhysicalExpr>) -> Result<Vec<Arc<Term>>> {
    let current = snapshot_physical_expr(filter.clone())?;
    let terms = split_conjunction(&current).into_iter();
    let terms = terms.filter(|term| !thresholds::is_true(term)).map(|term| {
        let condition = Condition {
            expr: term.clone(),
            is_pure: true,
        };
        Term::new(scan, condition, true)
    });
    terms.collect()
}
