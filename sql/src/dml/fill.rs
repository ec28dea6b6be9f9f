//! A REPLACE that updates only the given columns: completes the input with stored values, by
//! MERGE's lookup. The write stays a REPLACE, with its rules for versions and repeated keys.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::compute::interleave;
use arrow::datatypes::{Schema, SchemaRef};
use upfuse_storage::transaction::TableState;
use upfuse_storage::{Cancel, ColumnDefinition, TableDefinition, TableName};

use super::address_set::describe;
use super::lookup::Lookup;
use super::source::chunks;
use crate::context::Context;
use crate::convert::Converter;
use crate::error::{Result, invalid};
use crate::write::{DefaultValue, InputRows, column_position};

/// Appends to `rows`, and to their `targets`, the table's columns that they lack: a row gets the
/// values stored for its key, or else the defaults.
pub(crate) fn with_stored_columns(
    context: &Context,
    name: &TableName,
    keys: &[String],
    rows: InputRows,
    targets: &mut Vec<Option<usize>>,
) -> Result<InputRows> {
    let state = context.transaction.table(name)?;
    context.transaction.note_read(&state);
    let definition = state.definition();
    let given = |column: usize| targets.iter().position(|target| *target == Some(column));
    let key = |name: &String| {
        let column = column_position(&definition, name)?;
        let input =
            given(column).ok_or_else(|| invalid(format!("the key column {name} is missing")));
        Ok((column, input?))
    };
    let (key_columns, key_inputs) = keys.iter().map(key).collect::<Result<(Vec<_>, Vec<_>)>>()?;
    let missing: Vec<_> = (0..definition.columns.len())
        .filter(|&column| given(column).is_none())
        .collect();
    let defaults = missing
        .iter()
        .map(|&column| DefaultValue::of(context, &definition.columns[column]));
    let mut fields = rows.schema.fields().to_vec();
    let stored = state.schema();
    fields.extend(
        missing
            .iter()
            .map(|&column| Arc::new(stored.field(column).clone().with_nullable(true))),
    );
    let stored_values = StoredValues {
        defaults: defaults.collect::<Result<_>>()?,
        columns: [&key_columns[..], &missing].concat(),
        schema: Arc::new(Schema::new(fields)),
        cancel: context.cancel().clone(),
        converter: Converter::of(context),
        key_inputs,
        definition,
        state,
    };
    targets.extend(missing.into_iter().map(Some));
    let chunks = chunks(context, rows.batches.map(|batch| Ok(batch?)));
    Ok(InputRows {
        schema: stored_values.schema.clone(),
        batches: Box::new(chunks.map(move |chunk| Ok(stored_values.fill(&chunk?)?))),
        files: rows.files,
    })
}

struct StoredValues {
    state: TableState,
    definition: TableDefinition,
    /// Where the input has each key column.
    key_inputs: Vec<usize>,
    /// The table's key columns, then the missing ones.
    columns: Vec<usize>,
    defaults: Vec<DefaultValue>,
    schema: SchemaRef,
    cancel: Cancel,
    converter: Converter,
}

impl StoredValues {
    fn fill(&self, chunk: &RecordBatch) -> Result<RecordBatch> {
        let (key_columns, missing) = self.columns.split_at(self.key_inputs.len());
        let key = |(&column, &input): (&usize, &usize)| {
            let column = &self.definition.columns[column];
            Ok((
                &column.name,
                self.convert(chunk.column(input), column)?,
                true,
            ))
        };
        let keys = key_columns.iter().zip(&self.key_inputs).map(key);
        let keys = RecordBatch::try_from_iter_with_nullable(keys.collect::<Result<Vec<_>>>()?)?;
        let lookup = Lookup {
            state: &self.state,
            cancel: &self.cancel,
            columns: &self.columns,
            key_columns,
            lists_every_pair: false,
        };
        // For each input row: a batch of `found`, counted from 1 after the defaults, and its row.
        let mut places: Vec<_> = (0..chunk.num_rows()).map(|row| (0, row)).collect();
        let mut found = Vec::new();
        for pairs in lookup.pairs(keys.columns(), keys.clone())? {
            let (stored, positions) = pairs?;
            found.push(stored);
            for (row, &position) in positions.values().iter().enumerate() {
                let position = position as usize;
                if std::mem::replace(&mut places[position], (found.len(), row)).0 != 0 {
                    return Err(self.stored_twice(&keys, position));
                }
            }
        }
        let mut columns = chunk.columns().to_vec();
        for (number, (&column, default)) in missing.iter().zip(&self.defaults).enumerate() {
            let defaults = default.repeat(chunk.num_rows())?;
            let defaults = self.convert(&defaults, &self.definition.columns[column])?;
            let stored = found
                .iter()
                .map(|rows| rows.column(1 + key_columns.len() + number));
            let parts: Vec<&dyn Array> = std::iter::once(&defaults)
                .chain(stored)
                .map(AsRef::as_ref)
                .collect();
            columns.push(interleave(&parts, &places)?);
        }
        Ok(RecordBatch::try_new(self.schema.clone(), columns)?)
    }

    fn convert(&self, values: &ArrayRef, column: &ColumnDefinition) -> Result<ArrayRef> {
        self.converter.to_column(values, column)
    }

    fn stored_twice(&self, keys: &RecordBatch, row: usize) -> crate::error::Failure {
        let names = keys
            .schema_ref()
            .fields()
            .iter()
            .map(|field| field.name().as_str());
        invalid(format!(
            "table {} has several rows with the key {}, so the values to keep are unclear; \
             MERGE can update each of them",
            self.state.name(),
            describe(keys, row, names.zip(0..))
        ))
    }
}
