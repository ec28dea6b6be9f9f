//! Turns the rows that a statement found into changes: each row takes the first clause whose
//! condition holds. Nothing of a clause is evaluated for a row that an earlier one took.

use std::cell::RefCell;
use std::sync::atomic::Ordering;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::kernels::cmp::lt;
use arrow::compute::{filter_record_batch, not};
use upfuse_storage::replace::{Change, WriteRequest};
use upfuse_syntax::{Action, Assigned, Cell, Clause};

use super::address_set::AddressSet;
use super::evaluator::Evaluator;
use super::scope::{ColumnRefs, Scope};
use super::target::Target;
use super::values::{Assignment, Binder, NewRow, assignments};
use super::{Stream, flatten, on_update};
use crate::error::Result;

/// The clauses of one case. In its rows the target's address and columns come first, if it has
/// a target row, and then the source's columns.
pub(super) struct Clauses(Vec<Bound>);

struct Bound {
    condition: Option<Evaluator>,
    removes: bool,
    adds: Option<NewRow>,
    versions: Option<Versions>,
}

/// A MERGE that takes the version from its source is an upsert, and leaves newer rows alone.
struct Versions {
    /// The version column's position in the table.
    column: usize,
    /// The positions of the stored and the source's version in the rows.
    stored: usize,
    given: usize,
}

impl Versions {
    fn of(binder: &Binder, row: &NewRow) -> Result<Option<Self>> {
        let Some(column) = binder.target.obeyed_version() else {
            return Ok(None);
        };
        let given = row.copied_from(column);
        let Some(given) = given.filter(|&given| given >= binder.source_start) else {
            return Ok(None);
        };
        let stored = binder.stored(&binder.target.definition.columns[column])?;
        Ok(Some(Self {
            column,
            stored,
            given,
        }))
    }

    /// A NULL version stays, so that the write refuses it.
    fn without_older(&self, target: &Target, rows: &RecordBatch) -> Result<RecordBatch> {
        let column = &target.definition.columns[self.column];
        let values = |position: usize| target.converter.to_column(rows.column(position), column);
        let is_older = lt(&values(self.given)?, &values(self.stored)?)?;
        let stays = is_older.iter().map(|is_older| Some(is_older != Some(true)));
        Ok(filter_record_batch(rows, &stays.collect::<BooleanArray>())?)
    }
}

/// Adds the columns that `clause` reads: those that it names, and those that an UPDATE keeps.
/// The columns of a `*` are left out; they are the source's alone.
pub(super) fn add_column_refs(
    target: &Target,
    clause: &Clause,
    refs: &mut ColumnRefs,
) -> Result<()> {
    if let Some(condition) = &clause.condition {
        refs.add_all(condition);
    }
    let Some(assigned) = clause.action.assigned() else {
        return Ok(());
    };
    if let (Action::Update(_), Some(version)) = (&clause.action, target.obeyed_version()) {
        let name = &target.definition.columns[version].name;
        refs.add(Some(target.qualifier), name);
    }
    if matches!(clause.action, Action::Update(_)) {
        for column in on_update::watched(&target.definition, assigned) {
            refs.add(
                Some(target.qualifier),
                &target.definition.columns[column].name,
            );
        }
    }
    if let Assigned::InOrder(pairs) = assigned {
        for (column, cell) in pairs {
            refs.add(Some(target.qualifier), column);
            if let Cell::Expression(expr) = cell {
                refs.add_all(expr);
            }
        }
    }
    let columns = target.definition.columns.iter().enumerate();
    for ((position, column), given) in columns.zip(assignments(target, assigned)?) {
        match given {
            Assignment::Cell(Cell::Expression(expr)) => refs.add_all(expr),
            Assignment::Nothing
                if matches!(clause.action, Action::Update(_)) && target.writes(position) =>
            {
                refs.add(Some(target.qualifier), &column.name);
            }
            _ => {}
        }
    }
    Ok(())
}

impl Bound {
    fn new(binder: &Binder, clause: &Clause) -> Result<Self> {
        let condition = clause.condition.as_ref();
        let condition =
            condition.map(|expr| Evaluator::condition(binder.target, binder.scope, expr));
        let is_update = matches!(clause.action, Action::Update(_));
        let row = clause
            .action
            .assigned()
            .map(|assigned| binder.row(assigned, is_update));
        let (condition, adds) = (condition.transpose()?, row.transpose()?);
        let versions = match adds.as_ref().filter(|_| is_update) {
            Some(row) => Versions::of(binder, row)?,
            None => None,
        };
        Ok(Self {
            condition,
            removes: is_update || matches!(clause.action, Action::Delete),
            adds,
            versions,
        })
    }
}

impl Clauses {
    /// The source's columns begin at `source_start` in `scope`.
    pub(super) fn new<'a>(
        target: &Target,
        clauses: impl Iterator<Item = &'a Clause>,
        scope: &Scope,
        source_start: usize,
    ) -> Result<Self> {
        let binder = Binder {
            target,
            scope,
            source_start,
        };
        let bound = clauses.map(|clause| Bound::new(&binder, clause));
        Ok(Self(bound.collect::<Result<_>>()?))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether each row written has the stored value in `column`, or else that at `position`.
    pub(super) fn keep(&self, column: usize, position: Option<usize>) -> bool {
        let mut rows = self.0.iter().flat_map(|clause| &clause.adds);
        rows.all(|row| row.keeps(column, position))
    }

    /// Whether each batch costs a query, so that batches should be large.
    pub(super) fn run_queries(&self) -> bool {
        let mut evaluators = self.0.iter().flat_map(|clause| {
            let values = clause.adds.iter().flat_map(NewRow::evaluators);
            values.chain(&clause.condition)
        });
        evaluators.any(|evaluator| matches!(evaluator, Evaluator::Queried(..)))
    }

    /// If every row is written by only copying columns: the position that each is copied from.
    pub(super) fn copied_positions(&self) -> Option<Vec<usize>> {
        let clause = self.0.first().filter(|clause| clause.condition.is_none())?;
        clause.adds.as_ref()?.copied_positions()
    }

    /// The changes for each batch of `rows`. Updated rows are counted in `request`. Where a
    /// stored row may come twice, `changed` notes those that a clause changes.
    pub(super) fn apply<'a>(
        &'a self,
        target: &'a Target,
        request: &'a WriteRequest,
        changed: Option<&'a RefCell<AddressSet>>,
        rows: impl Iterator<Item = Result<RecordBatch>> + 'a,
    ) -> Stream<'a, Change> {
        Box::new(rows.flat_map(move |rows| {
            let changes = rows.and_then(|rows| self.changes(target, request, changed, rows));
            flatten(changes.map(|changes| changes.into_iter().map(Ok)))
        }))
    }

    fn changes(
        &self,
        target: &Target,
        request: &WriteRequest,
        changed: Option<&RefCell<AddressSet>>,
        mut rest: RecordBatch,
    ) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        for clause in &self.0 {
            if rest.num_rows() == 0 {
                break;
            }
            request.cancel.check()?;
            let mut taken;
            (taken, rest) = match &clause.condition {
                None => (rest.clone(), rest.slice(0, 0)),
                Some(condition) => {
                    let holds = condition.holds(target, &rest)?;
                    let others = filter_record_batch(&rest, &not(&holds)?)?;
                    (filter_record_batch(&rest, &holds)?, others)
                }
            };
            if let Some(versions) = &clause.versions {
                taken = versions.without_older(target, &taken)?;
            }
            if let Some(changed) = changed.filter(|_| clause.removes) {
                taken = changed.borrow_mut().insert_new(taken)?;
            }
            if taken.num_rows() == 0 {
                continue;
            }
            if clause.removes && clause.adds.is_some() {
                let rows = taken.num_rows() as u64;
                request.updated_rows.fetch_add(rows, Ordering::Relaxed);
            }
            let added = clause.adds.as_ref();
            changes.push(Change {
                rows: added.map(|row| row.evaluate(target, &taken)).transpose()?,
                remove: clause
                    .removes
                    .then(|| taken.column(0).as_primitive().clone()),
                delete_when: None,
            });
        }
        Ok(changes)
    }
}
