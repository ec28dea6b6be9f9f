//! Turns the rows that a statement found into changes: each row takes the first clause whose
//! condition holds. Nothing of a clause is evaluated for a row that an earlier one took.

use std::ops::ControlFlow;
use std::sync::atomic::Ordering;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::{filter_record_batch, not};
use datafusion::sql::sqlparser::ast::{Expr, visit_expressions};
use upfuse_storage::engine::{Change, WriteRequest};
use upfuse_storage::{ColumnDefinition, ColumnType};

use super::evaluator::Evaluator;
use super::scope::{Mentions, Scope};
use super::target::Target;
use super::{Stream, flatten};
use crate::sql::error::{Result, invalid, not_found};
use crate::sql::parse::{Action, Assigned, Cell, Clause};
use crate::sql::statements::{DefaultValue, column_position, literal_column, to_column};

/// The clauses of one case. In its rows the target's address and columns come first, if it has
/// a target row, and then the source's columns.
pub(super) struct Clauses(Vec<Bound>);

struct Bound {
    condition: Option<Evaluator>,
    removes: bool,
    /// The row to add: a value for each of the table's columns.
    adds: Option<Vec<Value>>,
}

enum Value {
    /// The stored value, from this position.
    Kept(usize),
    Computed(Evaluator),
    Fixed(DefaultValue),
}

/// What a clause says of one column.
pub(super) enum Given<'a> {
    Nothing,
    SourceByName,
    SourceByPosition,
    Cell(&'a Cell),
}

/// What `assigned` gives each of the table's columns.
pub(super) fn given<'a>(target: &Target, assigned: &'a Assigned) -> Result<Vec<Given<'a>>> {
    let (name, columns) = (target.state.name(), &target.definition.columns);
    let each = |given: fn() -> Given<'a>| columns.iter().map(|_| given()).collect::<Vec<_>>();
    match assigned {
        Assigned::ByName => Ok(each(|| Given::SourceByName)),
        Assigned::ByPosition => Ok(each(|| Given::SourceByPosition)),
        Assigned::All(cells) if cells.len() == columns.len() => {
            Ok(cells.iter().map(Given::Cell).collect())
        }
        Assigned::All(cells) => Err(wrong_width(target, cells.len())),
        Assigned::Listed(pairs) => {
            let mut given = each(|| Given::Nothing);
            for (column, cell) in pairs {
                let position = column_position(&target.definition, column);
                let slot = &mut given[position.map_err(|failure| failure.at(name))?];
                if !matches!(std::mem::replace(slot, Given::Cell(cell)), Given::Nothing) {
                    return Err(invalid(format!("column {column} is given twice")));
                }
            }
            Ok(given)
        }
    }
}

fn wrong_width(target: &Target, given: usize) -> crate::sql::error::Failure {
    invalid(format!(
        "table {} has {} columns, but INSERT has {given} values; list the columns to fill",
        target.state.name(),
        target.definition.columns.len()
    ))
}

/// Adds the columns that `clause` reads: those that it names, and those that an UPDATE keeps.
/// The columns of a `*` are left out; they are the source's alone.
pub(super) fn mention(target: &Target, clause: &Clause, mentions: &mut Mentions) -> Result<()> {
    if let Some(condition) = &clause.condition {
        mentions.add_all(condition);
    }
    let Some(assigned) = clause.action.assigned() else {
        return Ok(());
    };
    for (column, given) in target
        .definition
        .columns
        .iter()
        .zip(given(target, assigned)?)
    {
        match given {
            Given::Cell(Cell::Expression(expr)) => mentions.add_all(expr),
            Given::Nothing if matches!(clause.action, Action::Update(_)) => {
                mentions.add(Some(target.qualifier), &column.name);
            }
            _ => {}
        }
    }
    Ok(())
}

/// Whether `expr` is an array, tuple or map of literals, which is read as its column's type.
pub(super) fn is_nested_literal(expr: &Expr) -> bool {
    let is_nested = |expr: &Expr| {
        matches!(
            expr,
            Expr::Array(_) | Expr::Tuple(_) | Expr::Dictionary(_) | Expr::Map(_)
        )
    };
    let other = visit_expressions(expr, |part| match part {
        Expr::Value(_) | Expr::UnaryOp { .. } | Expr::Cast { .. } => ControlFlow::Continue(()),
        _ if is_nested(part) => ControlFlow::Continue(()),
        _ => ControlFlow::Break(()),
    });
    is_nested(expr) && other.is_continue()
}

struct Binder<'a> {
    target: &'a Target<'a>,
    scope: &'a Scope,
    /// Where the source's columns begin.
    source_start: usize,
}

impl Binder<'_> {
    fn clause(&self, clause: &Clause) -> Result<Bound> {
        let condition = clause.condition.as_ref();
        let condition = condition.map(|expr| Evaluator::condition(self.target, self.scope, expr));
        let is_update = matches!(clause.action, Action::Update(_));
        let row = |assigned| {
            let columns = self.target.definition.columns.iter().enumerate();
            columns
                .zip(given(self.target, assigned)?)
                .map(|((position, column), given)| self.value(position, column, &given, is_update))
                .collect::<Result<Vec<_>>>()
        };
        Ok(Bound {
            condition: condition.transpose()?,
            removes: is_update || matches!(clause.action, Action::Delete),
            adds: clause.action.assigned().map(row).transpose()?,
        })
    }

    fn value(
        &self,
        position: usize,
        column: &ColumnDefinition,
        given: &Given,
        is_update: bool,
    ) -> Result<Value> {
        let Self { target, scope, .. } = *self;
        let fields = &scope.schema.fields()[self.source_start..];
        let from_source = |index: usize| {
            let data_type = fields[index].data_type().clone();
            Value::Computed(Evaluator::Column(self.source_start + index, data_type))
        };
        Ok(match given {
            Given::Nothing if is_update => {
                let stored = scope.position(Some(target.qualifier), &column.name);
                Value::Kept(stored.ok_or_else(|| invalid("a kept column was not read"))?)
            }
            Given::Nothing | Given::Cell(Cell::Default) => {
                Value::Fixed(DefaultValue::of(target.context, column)?)
            }
            Given::SourceByName => {
                let name = column.name.to_lowercase();
                let found = fields.iter().position(|field| *field.name() == name);
                from_source(found.ok_or_else(|| {
                    not_found(format!(
                        "* needs every column of table {} in the source, which has no column {}; \
                         list the columns to set",
                        target.state.name(),
                        column.name
                    ))
                })?)
            }
            Given::SourceByPosition if fields.len() == target.definition.columns.len() => {
                from_source(position)
            }
            Given::SourceByPosition => return Err(wrong_width(target, fields.len())),
            Given::Cell(Cell::Expression(expr)) if !is_nested_literal(expr) => {
                Value::Computed(Evaluator::new(target, scope, expr)?)
            }
            Given::Cell(cell) => {
                let value = literal_column(target.context, &[cell], column)?;
                Value::Fixed(DefaultValue::Constant(value))
            }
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
        let bound = clauses.map(|clause| binder.clause(clause));
        Ok(Self(bound.collect::<Result<_>>()?))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether each batch costs a query, so that batches should be large.
    pub(super) fn run_queries(&self) -> bool {
        let mut evaluators = self.0.iter().flat_map(|clause| {
            let values = clause.adds.iter().flatten();
            let computed = values.filter_map(|value| match value {
                Value::Computed(evaluator) => Some(evaluator),
                _ => None,
            });
            computed.chain(&clause.condition)
        });
        evaluators.any(|evaluator| matches!(evaluator, Evaluator::Queried(..)))
    }

    /// If every row is written by only copying columns: the position that each is copied from.
    pub(super) fn copied_positions(&self) -> Option<Vec<usize>> {
        let clause = self.0.first().filter(|clause| clause.condition.is_none())?;
        let position = |value: &Value| match value {
            Value::Kept(position) => Some(*position),
            Value::Computed(evaluator) => evaluator.as_column(),
            Value::Fixed(_) => None,
        };
        clause.adds.as_ref()?.iter().map(position).collect()
    }

    /// The changes for each batch of `rows`. Updated rows are counted in `request`.
    pub(super) fn apply<'a>(
        &'a self,
        target: &'a Target,
        request: &'a WriteRequest,
        rows: impl Iterator<Item = Result<RecordBatch>> + 'a,
    ) -> Stream<'a, Change> {
        Box::new(rows.flat_map(move |rows| {
            let changes = rows.and_then(|rows| self.changes(target, request, rows));
            flatten(changes.map(|changes| changes.into_iter().map(Ok)))
        }))
    }

    fn changes(
        &self,
        target: &Target,
        request: &WriteRequest,
        mut rest: RecordBatch,
    ) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        for clause in &self.0 {
            if rest.num_rows() == 0 {
                break;
            }
            request.cancel.check()?;
            let taken;
            (taken, rest) = match &clause.condition {
                None => (rest.clone(), rest.slice(0, 0)),
                Some(condition) => {
                    let holds = condition.holds(target, &rest)?;
                    let others = filter_record_batch(&rest, &not(&holds)?)?;
                    (filter_record_batch(&rest, &holds)?, others)
                }
            };
            if taken.num_rows() == 0 {
                continue;
            }
            if clause.removes && clause.adds.is_some() {
                let rows = taken.num_rows() as u64;
                request.updated_rows.fetch_add(rows, Ordering::Relaxed);
            }
            let added = clause.adds.as_ref();
            changes.push(Change {
                rows: added
                    .map(|values| new_rows(target, values, &taken))
                    .transpose()?,
                remove: clause
                    .removes
                    .then(|| taken.column(0).as_primitive().clone()),
                delete_when: None,
            });
        }
        Ok(changes)
    }
}

fn new_rows(target: &Target, values: &[Value], found: &RecordBatch) -> Result<RecordBatch> {
    let zone = &target.context.settings.zone;
    let column_of = |column: &ColumnDefinition, value: &Value| -> Result<ArrayRef> {
        let values = match value {
            Value::Kept(position) => return Ok(found.column(*position).clone()),
            Value::Computed(evaluator) => evaluator.evaluate(target, found)?,
            Value::Fixed(fixed) => fixed.repeat(found.num_rows())?,
        };
        // Storage converts and checks the rest.
        match column.column_type == ColumnType::Json || zone.is_some() {
            true => to_column(&values, &column.name, &column.column_type, zone),
            false => Ok(values),
        }
    };
    let columns = target.definition.columns.iter().zip(values);
    let columns =
        columns.map(|(column, value)| Ok((&column.name, column_of(column, value)?, true)));
    let columns = columns.collect::<Result<Vec<_>>>()?;
    Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
}
