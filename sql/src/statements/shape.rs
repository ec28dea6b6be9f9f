//! Turns input batches into rows of a table: columns in the table's order, defaults filled in,
//! and DELETE WHEN evaluated.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::{cast, prep_null_mask_filter, take};
use arrow::datatypes::{DataType, Field, Schema, TimestampMicrosecondType};
use datafusion::sql::sqlparser::ast::Expr;
use upfuse_storage::replace::Change;
use upfuse_storage::{ColumnDefinition, ColumnType, Limit, TableDefinition, TableName};
use upfuse_syntax::{Dialect, Stored};

use super::AutoIncrement;
use crate::batches::{as_json, with_zone};
use crate::context::Context;
use crate::convert::Converter;
use crate::error::{Result, invalid, not_found};
use crate::plan::{Compiled, Planner};

/// The position of a column, ignoring case.
pub(crate) fn find_column(definition: &TableDefinition, name: &str) -> Option<usize> {
    let name = name.to_lowercase();
    definition
        .columns
        .iter()
        .position(|column| column.name.to_lowercase() == name)
}

pub(crate) fn column_position(definition: &TableDefinition, name: &str) -> Result<usize> {
    find_column(definition, name).ok_or_else(|| {
        let names: Vec<_> = definition
            .columns
            .iter()
            .map(|column| column.name.as_str())
            .collect();
        not_found(format!(
            "the table has no column {name}; its columns are {:.600}",
            names.join(", ")
        ))
    })
}

/// What a column holds when a write leaves it out.
pub(crate) enum DefaultValue {
    Null,
    Constant(ArrayRef),
    Computed(Compiled),
    /// A time such as `now()`, cut to a whole number of so many microseconds.
    Cut(Compiled, i64),
    /// The day of a time.
    Day(Compiled),
}

impl DefaultValue {
    pub(crate) fn of(context: &Context, column: &ColumnDefinition) -> Result<Self> {
        Ok(match (&column.default_value, &column.default_sql) {
            (Some(value), _) => Self::Constant(value.clone()),
            (None, Some(sql)) => {
                let default = Stored::read(sql).expression()?;
                let planner = Planner::new(context).in_dialect(default.dialect);
                let expr = planner.compile(&default.expr, &Schema::empty())?;
                Self::computed(expr, default.dialect, column)
            }
            (None, None) => Self::Null,
        })
    }

    pub(super) fn computed(expr: Compiled, dialect: Dialect, column: &ColumnDefinition) -> Self {
        match (&expr.data_type, &column.column_type, column.limit) {
            // A clock is read as finely as the column asks.
            (DataType::Timestamp(..), _, Some(Limit::SecondDigits(digits)))
                if !expr.is_deterministic =>
            {
                Self::Cut(expr, 10_i64.pow(6_u32.saturating_sub(digits.into())))
            }
            // In format 1, a DATE plus some hours was a DATE.
            (DataType::Timestamp(..), ColumnType::Date, _) if dialect == Dialect::Format1 => {
                Self::Day(expr)
            }
            _ => Self::Computed(expr),
        }
    }

    pub(crate) fn repeat(&self, rows: usize) -> Result<ArrayRef> {
        match self {
            Self::Null => Ok(new_null_array(&DataType::Null, rows)),
            Self::Constant(value) => Ok(take(value, &UInt32Array::from(vec![0; rows]), None)?),
            Self::Computed(expr) => expr.evaluate_times(rows),
            Self::Cut(expr, unit_us) => {
                let instants = DataType::Timestamp(arrow::datatypes::TimeUnit::Microsecond, None);
                let times = with_zone(&expr.evaluate_times(rows)?, &None);
                let times = cast(&times, &instants)?;
                let times = times.as_primitive::<TimestampMicrosecondType>();
                let cut = |micros: i64| micros - micros.rem_euclid(*unit_us);
                Ok(Arc::new(times.unary::<_, TimestampMicrosecondType>(cut)))
            }
            Self::Day(expr) => Ok(cast(&expr.evaluate_times(rows)?, &DataType::Date32)?),
        }
    }
}

enum Fill {
    Input(usize),
    Default(DefaultValue),
}

pub(crate) struct Shape {
    columns: Vec<(ColumnDefinition, Fill)>,
    /// The condition, and the input columns that it reads.
    delete_when: Option<(Compiled, Vec<usize>)>,
    converter: Converter,
    pub auto_increment: AutoIncrement,
}

impl Shape {
    /// `targets` has, for each input column, the table column that it fills.
    pub(crate) fn new(
        context: &Context,
        name: &TableName,
        definition: &TableDefinition,
        targets: &[Option<usize>],
    ) -> Result<Self> {
        let mut sources = vec![None; definition.columns.len()];
        for (source, target) in targets.iter().enumerate() {
            if let Some(target) = *target
                && sources[target].replace(source).is_some()
            {
                return Err(invalid(format!(
                    "column {} is given twice",
                    definition.columns[target].name
                )));
            }
        }
        let columns = definition
            .columns
            .iter()
            .zip(sources)
            .map(|(column, source)| {
                let fill = match source {
                    Some(source) => Fill::Input(source),
                    None => Fill::Default(DefaultValue::of(context, column)?),
                };
                Ok((column.clone(), fill))
            });
        Ok(Self {
            columns: columns.collect::<Result<_>>()?,
            delete_when: None,
            converter: Converter::of(context),
            auto_increment: AutoIncrement::new(context, context.transaction.table(name)?),
        })
    }

    /// The condition names input columns by their own names, or by the table columns that they fill.
    pub(super) fn with_delete_when(
        mut self,
        context: &Context,
        condition: Option<&Expr>,
        input: &Schema,
    ) -> Result<Self> {
        let Some(condition) = condition else {
            return Ok(self);
        };
        let own = input
            .fields()
            .iter()
            .enumerate()
            .map(|(source, field)| (field.name(), source));
        let filled = self.columns.iter().filter_map(|(column, fill)| match fill {
            Fill::Input(source) => Some((&column.name, *source)),
            Fill::Default(_) => None,
        });
        let (mut fields, mut sources) = (Vec::<Field>::new(), Vec::new());
        for (name, source) in own.chain(filled) {
            let name = name.to_lowercase();
            if fields.iter().all(|field| *field.name() != name) {
                fields.push(
                    input
                        .field(source)
                        .clone()
                        .with_name(name)
                        .with_nullable(true),
                );
                sources.push(source);
            }
        }
        let compiled = Planner::new(context).compile(condition, &Schema::new(fields));
        let compiled = compiled.map_err(|failure| failure.at("DELETE WHEN"))?;
        if !matches!(compiled.data_type, DataType::Boolean | DataType::Null)
            && !compiled.data_type.is_integer()
        {
            return Err(invalid(format!(
                "DELETE WHEN needs a condition, and {condition} is not one"
            )));
        }
        self.delete_when = Some((compiled, sources));
        Ok(self)
    }

    /// The rows in the table's columns, which `finish` gives their last form.
    pub(super) fn rows(
        &self,
        input: &RecordBatch,
        finish: impl Fn(ArrayRef, &ColumnDefinition) -> Result<ArrayRef>,
    ) -> Result<RecordBatch> {
        let columns = self.columns.iter().map(|(column, fill)| {
            let values = match fill {
                Fill::Input(source) => input.column(*source).clone(),
                Fill::Default(default) => default.repeat(input.num_rows())?,
            };
            let values = self.converter.for_storage(values, column)?;
            Ok((column.name.as_str(), finish(values, column)?, true))
        });
        let columns = columns.collect::<Result<Vec<_>>>()?;
        Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
    }

    pub(crate) fn apply(&self, input: &RecordBatch) -> Result<Change> {
        let fill = |values, column: &_| self.auto_increment.fill(values, column);
        let mut change = Change::from(self.rows(input, fill)?);
        if let Some((condition, sources)) = &self.delete_when {
            let flags = cast(
                &condition.evaluate(&input.project(sources)?)?,
                &DataType::Boolean,
            )?;
            let flags = flags.as_boolean();
            change.delete_when = Some(if flags.null_count() > 0 {
                prep_null_mask_filter(flags)
            } else {
                flags.clone()
            });
        }
        Ok(change)
    }
}

/// The table's columns as types to read a text file with.
pub(crate) fn file_target<'a>(columns: impl Iterator<Item = (&'a str, &'a ColumnType)>) -> Schema {
    let field = |(name, column_type): (&str, &ColumnType)| {
        let field = Field::new(name, column_type.to_arrow(), true);
        Arc::new(if *column_type == ColumnType::Json {
            as_json(field)
        } else {
            field
        })
    };
    Schema::new(columns.map(field).collect::<Vec<_>>())
}
