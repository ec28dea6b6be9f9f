//! Turns input batches into rows of a table: columns in the table's order, defaults filled in,
//! and DELETE WHEN evaluated.

use std::collections::HashMap;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt8Array};
use arrow::compute::kernels::cmp::eq;
use arrow::compute::kernels::zip::zip;
use arrow::compute::{cast, prep_null_mask_filter};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::sql::sqlparser::ast::Expr;
use upfuse_storage::replace::Change;
use upfuse_storage::{ColumnDefinition, TableDefinition, TableName};

use super::auto_increment::AutoIncrement;
use super::defaults::DefaultValue;
use super::input_rows::InputRows;
use crate::context::Context;
use crate::convert::Converter;
use crate::error::{Result, invalid};
use crate::plan::{Compiled, Planner};

enum Fill {
    Input(usize),
    Default(DefaultValue),
}

pub(crate) struct RowBuilder {
    columns: Vec<(ColumnDefinition, Fill)>,
    /// The condition, and the input columns that it reads.
    delete_when: Option<(Compiled, Vec<usize>)>,
    /// For each column with gaps and a default: where the input has the gaps, and that default.
    gaps: HashMap<usize, (usize, DefaultValue)>,
    converter: Converter,
    pub auto_increment: AutoIncrement,
}

impl RowBuilder {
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
            gaps: HashMap::new(),
            converter: Converter::of(context),
            auto_increment: AutoIncrement::new(context, context.transaction.table(name)?),
        })
    }

    /// Puts a column's default where a row gives no value for it.
    pub(crate) fn with_gaps(mut self, context: &Context, rows: &InputRows) -> Result<Self> {
        for (column, fill) in &self.columns {
            if let Fill::Input(source) = *fill
                && let Some(gaps) = rows.gaps_of(source)
            {
                let default = DefaultValue::of(context, column)?;
                if !matches!(default, DefaultValue::Null) {
                    self.gaps.insert(source, (gaps, default));
                }
            }
        }
        Ok(self)
    }

    fn given_or_default(
        &self,
        input: &RecordBatch,
        source: usize,
        column: &ColumnDefinition,
    ) -> Result<ArrayRef> {
        let given = input.column(source);
        let Some((gaps, default)) = self.gaps.get(&source) else {
            return Ok(given.clone());
        };
        let is_given = eq(input.column(*gaps), &UInt8Array::new_scalar(0))?;
        let typed = |values: &ArrayRef| self.converter.to_column(values, column);
        let defaults = typed(&default.repeat(input.num_rows())?)?;
        Ok(zip(&is_given, &typed(given)?, &defaults)?)
    }

    /// The condition names input columns by their own names, or by the table columns that they fill.
    pub(crate) fn with_delete_when(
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

    /// The rows in the table's columns, each passed through `finish`.
    pub(crate) fn rows(
        &self,
        input: &RecordBatch,
        finish: impl Fn(ArrayRef, &ColumnDefinition) -> Result<ArrayRef>,
    ) -> Result<RecordBatch> {
        let columns = self.columns.iter().map(|(column, fill)| {
            let values = match fill {
                Fill::Input(source) => self.given_or_default(input, *source, column)?,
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
