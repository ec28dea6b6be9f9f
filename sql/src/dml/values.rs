//! The row that an UPDATE or an INSERT clause writes: where each of its columns gets its value.

use arrow::array::{ArrayRef, RecordBatch};
use upfuse_storage::ColumnDefinition;
use upfuse_storage::error::Detail;
use upfuse_syntax::{Assigned, Cell};

use super::evaluator::Evaluator;
use super::on_update;
use super::scope::Scope;
use super::target::Target;
use crate::batches::with_zone;
use crate::error::{Failure, Result, invalid, no_column};
use crate::write::{ColumnIndex, DefaultValue, literals};

pub(super) struct NewRow {
    /// Assignments that change the found rows one after another, before `values` are taken.
    steps: Vec<Step>,
    /// For each of the table's columns.
    values: Vec<Value>,
    /// What [`on_update::stamp`] compares. Empty unless a column may get the time.
    watched: Vec<(usize, usize)>,
    /// The columns that have ON UPDATE.
    stamped: Vec<usize>,
    is_update: bool,
}

struct Step {
    /// The column's position in the table, and in the found rows.
    column: usize,
    position: usize,
    value: Value,
}

enum Value {
    /// The stored value, from this position.
    Kept(usize),
    /// The stored value, which is neither read nor written.
    Untouched,
    Computed(Evaluator),
    Fixed(DefaultValue),
}

/// What a clause says of one column.
pub(super) enum Assignment<'a> {
    Nothing,
    SourceByName,
    SourceByPosition,
    Cell(&'a Cell),
}

/// What `assigned` gives each of the table's columns.
pub(super) fn assignments<'a>(
    target: &Target,
    assigned: &'a Assigned,
) -> Result<Vec<Assignment<'a>>> {
    let (name, columns) = (target.state.name(), &target.definition.columns);
    let each = |given: fn() -> Assignment<'a>| columns.iter().map(|_| given()).collect::<Vec<_>>();
    match assigned {
        Assigned::ByName => Ok(each(|| Assignment::SourceByName)),
        Assigned::ByPosition => Ok(each(|| Assignment::SourceByPosition)),
        Assigned::All(cells) if cells.len() == columns.len() => {
            Ok(cells.iter().map(Assignment::Cell).collect())
        }
        Assigned::All(cells) => Err(wrong_width(target, cells.len())),
        Assigned::Listed(pairs) | Assigned::InOrder(pairs) => {
            let mut given = each(|| Assignment::Nothing);
            let index = ColumnIndex::new(&target.definition, pairs.len());
            for (column, cell) in pairs {
                let position = index.position(column);
                let slot = &mut given[position.map_err(|failure| failure.at(name))?];
                if !matches!(
                    std::mem::replace(slot, Assignment::Cell(cell)),
                    Assignment::Nothing
                ) && matches!(assigned, Assigned::Listed(_))
                {
                    return Err(invalid(format!("column {column} is given twice")));
                }
            }
            Ok(given)
        }
    }
}

fn wrong_width(target: &Target, given: usize) -> Failure {
    invalid(format!(
        "table {} has {} columns, but INSERT has {given} values; list the columns to fill",
        target.state.name(),
        target.definition.columns.len()
    ))
    .with_detail(Detail::ValueCount)
}

pub(super) struct Binder<'a> {
    pub target: &'a Target<'a>,
    pub scope: &'a Scope,
    /// Where the source's columns begin.
    pub source_start: usize,
}

impl Binder<'_> {
    pub(super) fn row(&self, assigned: &Assigned, is_update: bool) -> Result<NewRow> {
        let columns = &self.target.definition.columns;
        let (mut given, mut steps) = (assignments(self.target, assigned)?, Vec::new());
        if let Assigned::InOrder(pairs) = assigned {
            let index = ColumnIndex::new(&self.target.definition, pairs.len());
            for (name, cell) in pairs {
                let column = index.position(name)?;
                given[column] = Assignment::Nothing;
                steps.push(Step {
                    column,
                    position: self.stored(&columns[column])?,
                    value: self.value(
                        column,
                        &columns[column],
                        &Assignment::Cell(cell),
                        is_update,
                    )?,
                });
            }
        }
        let values = columns.iter().enumerate().zip(&given);
        let values = values
            .map(|((position, column), given)| self.value(position, column, given, is_update));
        let watched = match is_update {
            true => on_update::watched(&self.target.definition, assigned),
            false => Vec::new(),
        };
        let watched = (watched.into_iter()).map(|at| Ok((at, self.stored(&columns[at])?)));
        Ok(NewRow {
            watched: watched.collect::<Result<_>>()?,
            stamped: on_update::stamped(&self.target.definition).collect(),
            steps,
            values: values.collect::<Result<_>>()?,
            is_update,
        })
    }

    pub(super) fn stored(&self, column: &ColumnDefinition) -> Result<usize> {
        let position = self
            .scope
            .position(Some(self.target.qualifier), &column.name);
        position.ok_or_else(|| invalid("a kept column was not read"))
    }

    fn value(
        &self,
        position: usize,
        column: &ColumnDefinition,
        given: &Assignment,
        is_update: bool,
    ) -> Result<Value> {
        let Self { target, scope, .. } = *self;
        let fields = &scope.schema.fields()[self.source_start..];
        let from_source = |index: usize| {
            let data_type = fields[index].data_type().clone();
            Value::Computed(Evaluator::Column(self.source_start + index, data_type))
        };
        Ok(match given {
            Assignment::Nothing if !target.writes(position) => Value::Untouched,
            Assignment::Nothing if is_update => Value::Kept(self.stored(column)?),
            Assignment::Nothing | Assignment::Cell(Cell::Default) => {
                Value::Fixed(DefaultValue::of(target.context, column)?)
            }
            Assignment::SourceByName => {
                let name = column.name.to_lowercase();
                let found = fields.iter().position(|field| *field.name() == name);
                from_source(found.ok_or_else(|| {
                    no_column(format!(
                        "* needs every column of table {} in the source, which has no column {}; \
                         list the columns to set",
                        target.state.name(),
                        column.name
                    ))
                })?)
            }
            Assignment::SourceByPosition if fields.len() == target.definition.columns.len() => {
                from_source(position)
            }
            Assignment::SourceByPosition => return Err(wrong_width(target, fields.len())),
            Assignment::Cell(Cell::Expression(expr)) if !literals::is_nested_literal(expr) => {
                Value::Computed(Evaluator::new(target, scope, expr)?)
            }
            Assignment::Cell(cell) => {
                let value = literals::column(target.context, &[cell], column)?;
                Value::Fixed(DefaultValue::Constant(value))
            }
        })
    }
}

impl NewRow {
    pub(super) fn evaluators(&self) -> impl Iterator<Item = &Evaluator> {
        let values = self
            .steps
            .iter()
            .map(|step| &step.value)
            .chain(&self.values);
        values.filter_map(|value| match value {
            Value::Computed(evaluator) => Some(evaluator),
            _ => None,
        })
    }

    /// Whether `column` keeps its stored value, or else is copied from `position`.
    pub(super) fn keeps(&self, column: usize, position: Option<usize>) -> bool {
        match &self.values[column] {
            Value::Kept(_) if !self.watched.is_empty() && self.stamped.contains(&column) => false,
            Value::Kept(_) => self.steps.iter().all(|step| step.column != column),
            Value::Computed(value) => position.is_some() && value.as_column() == position,
            Value::Untouched => true,
            Value::Fixed(_) => false,
        }
    }

    /// The position that `column` is copied from, if it is assigned a plain column.
    pub(super) fn copied_from(&self, column: usize) -> Option<usize> {
        let step = self.steps.iter().rfind(|step| step.column == column);
        match step.map_or(&self.values[column], |step| &step.value) {
            Value::Computed(value) => value.as_column(),
            _ => None,
        }
    }

    /// If it only copies columns: the position that each is copied from.
    pub(super) fn copied_positions(&self) -> Option<Vec<usize>> {
        let position = |value: &Value| match value {
            Value::Kept(position) if self.steps.is_empty() && self.watched.is_empty() => {
                Some(*position)
            }
            Value::Computed(evaluator) => evaluator.as_column(),
            _ => None,
        };
        self.values.iter().map(position).collect()
    }

    /// The rows to write for the `stored` rows that were found.
    pub(super) fn evaluate(&self, target: &Target, stored: &RecordBatch) -> Result<RecordBatch> {
        let (definitions, mut found) = (&target.definition.columns, stored.clone());
        for step in &self.steps {
            let values = step.value.evaluate(target, &found)?;
            let values = target
                .converter
                .to_column(&values, &definitions[step.column])?;
            let mut columns = found.columns().to_vec();
            columns[step.position] = with_zone(&values, &target.context.settings.zone);
            // A column may pass through NULL on its way to its last value.
            let names = found.schema_ref().fields().iter().map(|field| field.name());
            let columns = names
                .zip(columns)
                .map(|(name, values)| (name, values, true));
            found = RecordBatch::try_from_iter_with_nullable(columns)?;
        }
        let columns = definitions.iter().zip(&self.values).map(|(column, value)| {
            if matches!(value, Value::Untouched) {
                return Ok(None);
            }
            let mut values = value.evaluate(target, &found)?;
            if !matches!(value, Value::Kept(_)) {
                values = target.converter.for_storage(values, column)?;
            }
            if !self.is_update {
                values = target.auto_increment.fill(values, column)?;
            }
            Ok(Some(values))
        });
        let mut written = columns.collect::<Result<Vec<_>>>()?;
        if !self.watched.is_empty() {
            let (definition, now_us) = (&target.definition, target.context.started_us);
            on_update::stamp(
                definition,
                &target.converter,
                now_us,
                &self.watched,
                stored,
                &mut written,
            )?;
        }
        let columns = definitions.iter().zip(written);
        let columns = columns.filter_map(|(column, values)| Some((&column.name, values?, true)));
        Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
    }
}

impl Value {
    fn evaluate(&self, target: &Target, found: &RecordBatch) -> Result<ArrayRef> {
        match self {
            Self::Kept(position) => Ok(found.column(*position).clone()),
            Self::Untouched => Err(invalid("a kept column was not read")),
            Self::Computed(evaluator) => evaluator.evaluate(target, found),
            Self::Fixed(fixed) => fixed.repeat(found.num_rows()),
        }
    }
}
