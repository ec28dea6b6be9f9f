//! Which new rows get an AUTO_INCREMENT value, and which value the session reports.

use std::cell::Cell;

use arrow::array::{Array, ArrayRef, AsArray, Scalar, UInt8Array};
use arrow::compute::kernels::cmp::eq;
use arrow::compute::{cast, nullif};
use arrow::datatypes::{DataType, UInt64Type};
use upfuse_storage::ColumnDefinition;
use upfuse_storage::replace::WriteRequest;
use upfuse_storage::transaction::{Generated, Series, TableState};
use upfuse_storage::types::conform;

use crate::client::Client;
use crate::context::{Context, InsertId};
use crate::error::Result;

/// For one write.
pub(crate) struct AutoIncrement {
    table: TableState,
    series: Series,
    /// Whether 0 is stored as it is, and not replaced by a generated value.
    pub keeps_zero: bool,
    generated: Generated,
    /// The value of the last row.
    last: Cell<Option<u64>>,
}

impl AutoIncrement {
    pub(crate) fn new(context: &Context, table: TableState) -> Self {
        let client = context.settings.client.as_ref();
        Self {
            table,
            series: client.map(Client::series).unwrap_or_default(),
            keeps_zero: client.is_some_and(|client| client.has_mode("NO_AUTO_VALUE_ON_ZERO")),
            generated: Generated::default(),
            last: Cell::new(None),
        }
    }

    /// The values of `column` for new rows, with NULL for each that is to be generated.
    pub(crate) fn zeros_to_null(
        &self,
        values: ArrayRef,
        column: &ColumnDefinition,
    ) -> Result<ArrayRef> {
        if !column.auto_increment || self.keeps_zero {
            return Ok(values);
        }
        let values = conform(&values, &column.name, &column.column_type)?;
        let zero = cast(&UInt8Array::from(vec![0]), values.data_type())?;
        Ok(nullif(&values, &eq(&values, &Scalar::new(zero))?)?)
    }

    /// The values of `column` for new rows, with those generated that are missing.
    pub(crate) fn fill(&self, values: ArrayRef, column: &ColumnDefinition) -> Result<ArrayRef> {
        if !column.auto_increment || values.is_empty() {
            return Ok(values);
        }
        let (table, values) = (&self.table, self.zeros_to_null(values, column)?);
        let filled = table.auto_increment(&values, self.series, &self.generated)?;
        let last = cast(&filled.slice(filled.len() - 1, 1), &DataType::UInt64)?;
        self.last
            .set(last.as_primitive::<UInt64Type>().iter().flatten().next());
        Ok(filled)
    }

    /// Lets storage check at the commit that no other writer has used the generated values.
    pub(crate) fn attach_to(&self, request: WriteRequest) -> WriteRequest {
        WriteRequest {
            generated: self.generated.clone(),
            ..request
        }
    }

    /// Forgets the values of a write that was undone.
    pub(crate) fn clear(&self) {
        self.generated.clear();
    }

    pub(crate) fn insert_id(&self) -> Option<InsertId> {
        let generated = self.generated.first().map(InsertId::Generated);
        generated.or(self.last.get().map(InsertId::Given))
    }
}
