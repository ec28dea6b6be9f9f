//! Turns input batches into rows of a table: columns in the table's order, defaults filled in,
//! and DELETE WHEN evaluated.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::{cast, prep_null_mask_filter, take};
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use datafusion::sql::sqlparser::ast::Expr;
use upfuse_storage::engine::{Change, conform};
use upfuse_storage::{ColumnDefinition, ColumnType, TableDefinition};

use crate::sql::context::Context;
use crate::sql::error::{Result, invalid, not_found};
use crate::sql::functions::MAX_VALUE_BYTES;
use crate::sql::plan::{Compiled, Planner};
use crate::sql::settings::Zone;
use crate::sql::{functions, parse, scan};

/// Brings values to a column's type, exactly or not at all. Wall times are read in `zone`.
pub(crate) fn to_column(
    values: &ArrayRef,
    column: &str,
    to: &ColumnType,
    zone: &Zone,
) -> Result<ArrayRef> {
    let zoned = DataType::Timestamp(TimeUnit::Microsecond, zone.clone());
    let values = match (values.data_type(), to) {
        (_, ColumnType::Json) => functions::to_json_text(values)
            .map_err(|failure| failure.at(format_args!("column {column}")))?,
        (from, ColumnType::Timestamp)
            if zone.is_some() && (from.is_string() || *from == DataType::Date32) =>
        {
            conform(values, column, to)?;
            let instants = cast(values, &zoned)?;
            if instants.null_count() > values.null_count() {
                return Err(invalid(format!(
                    "column {column}: a time is skipped or repeated by a clock change in the session's zone; give its offset"
                )));
            }
            instants
        }
        (DataType::Timestamp(..), ColumnType::String) => {
            Arc::new(arrow::array::StringViewArray::from_iter(
                (0..values.len()).map(|row| crate::output::value_text(values, row)),
            ))
        }
        // The day of a timestamp is that of the session's zone.
        (DataType::Timestamp(_, Some(_)), ColumnType::Date) => cast(values, &DataType::Date32)
            .ok()
            .filter(|days| {
                cast(days, values.data_type()).is_ok_and(|midnights| midnights == values.clone())
            })
            .unwrap_or_else(|| values.clone()),
        _ => values.clone(),
    };
    let values = conform(&values, column, to)?;
    check_lengths(&values, column)?;
    Ok(values)
}

fn check_lengths(values: &ArrayRef, column: &str) -> Result<()> {
    let views = match values.data_type() {
        _ if values.get_buffer_memory_size() <= MAX_VALUE_BYTES => return Ok(()),
        DataType::Utf8View => values.as_string_view().views(),
        DataType::BinaryView => values.as_binary_view().views(),
        _ => return Ok(()),
    };
    // A view starts with its value's length.
    if views
        .iter()
        .any(|view| *view as u32 as usize > MAX_VALUE_BYTES)
    {
        return Err(invalid(format!(
            "a value for column {column} is longer than the limit of {} MiB",
            MAX_VALUE_BYTES >> 20
        )));
    }
    Ok(())
}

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
}

impl DefaultValue {
    pub(crate) fn of(context: &Context, column: &ColumnDefinition) -> Result<Self> {
        Ok(match (&column.default_value, &column.default_sql) {
            (Some(value), _) => Self::Constant(value.clone()),
            (None, Some(sql)) => Self::Computed(
                Planner::new(context).compile(&parse::expression(sql)?, &Schema::empty())?,
            ),
            (None, None) => Self::Null,
        })
    }

    pub(crate) fn repeat(&self, rows: usize) -> Result<ArrayRef> {
        match self {
            Self::Null => Ok(new_null_array(&DataType::Null, rows)),
            Self::Constant(value) => Ok(take(value, &UInt32Array::from(vec![0; rows]), None)?),
            Self::Computed(expr) => expr.evaluate_times(rows),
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
    zone: Zone,
}

impl Shape {
    /// `targets` has, for each input column, the table column that it fills.
    pub(crate) fn new(
        context: &Context,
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
            zone: context.settings.zone.clone(),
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
                fields.push(Field::new(
                    name,
                    input.field(source).data_type().clone(),
                    true,
                ));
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

    pub(crate) fn apply(&self, input: &RecordBatch) -> Result<Change> {
        let columns = self.columns.iter().map(|(column, fill)| {
            let values = match fill {
                Fill::Input(source) => input.column(*source).clone(),
                Fill::Default(default) => default.repeat(input.num_rows())?,
            };
            // Storage converts and checks the rest.
            let is_plain = match column.column_type {
                ColumnType::Json => false,
                ColumnType::String | ColumnType::Binary => {
                    !values.data_type().is_temporal()
                        && values.get_buffer_memory_size() <= MAX_VALUE_BYTES
                }
                _ => self.zone.is_none(),
            };
            let values = match is_plain {
                true => values,
                false => to_column(&values, &column.name, &column.column_type, &self.zone)?,
            };
            Ok((column.name.as_str(), values, true))
        });
        let rows = RecordBatch::try_from_iter_with_nullable(columns.collect::<Result<Vec<_>>>()?)?;
        let mut change = Change::from(rows);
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
            scan::as_json(field)
        } else {
            field
        })
    };
    Schema::new(columns.map(field).collect::<Vec<_>>())
}
