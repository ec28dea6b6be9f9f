//! Rows as `arrow2` chunks, which cross Arrow's C data interface and share their buffers.
//!
//! `arrow2` has no view arrays, so text and bytes from a scan are laid out once more, as
//! `LargeUtf8` and `LargeBinary`. Nothing else is copied, in either direction.
//!
//! ```
//! use upfuse_storage::chunks::arrow2::array::Int64Array;
//! use upfuse_storage::chunks::arrow2::datatypes::{DataType, Field, Schema};
//! use upfuse_storage::chunks::{self, Chunk};
//! # use upfuse_storage::{ColumnDefinition, ColumnType, Database, TableDefinition};
//! # let folder = tempfile::tempdir()?;
//! # let database = Database::open(folder.path().to_str().unwrap())?;
//! # let columns = vec![ColumnDefinition::new("id", ColumnType::Int64)];
//! # let table = database.create_table("t", &TableDefinition::new(columns))?;
//!
//! let schema = Schema::from(vec![Field::new("id", DataType::Int64, false)]);
//! let chunk = Chunk::new(vec![Int64Array::from_slice([1, 2, 3]).boxed()]);
//! table.replace(&["id"], [chunks::to_batch(&schema, &chunk)])?;
//!
//! for batch in table.scan()? {
//!     let (_schema, read) = chunks::from_batch(&batch?)?;
//!     assert_eq!(read, chunk);
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::mem::transmute;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, make_array};
use arrow::datatypes::{DataType, Field, FieldRef};
use arrow::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi};
/// The version of `arrow2` that chunks are exchanged in.
pub use arrow2;
use arrow2::array::Array;
use arrow2::datatypes::Schema;
use arrow2::ffi::{self, ArrowArray, ArrowSchema};

use crate::{Error, Result};

/// Columns of equal length.
pub type Chunk = arrow2::chunk::Chunk<Box<dyn Array>>;

/// A chunk as a batch for [`Table::replace`](crate::Table::replace). `schema` names its columns.
pub fn to_batch(schema: &Schema, chunk: &Chunk) -> Result<RecordBatch> {
    let (fields, arrays) = (&schema.fields, chunk.arrays());
    if fields.len() != arrays.len() {
        let (fields, arrays) = (fields.len(), arrays.len());
        let message = format!("the schema has {fields} columns, and the chunk has {arrays}");
        return Err(Error::invalid(message));
    }
    let columns = fields.iter().zip(arrays).map(|(field, array)| {
        let array = import(array.clone()).map_err(|cause| refused(&field.name, &cause))?;
        Ok((&field.name, array, true))
    });
    let columns = columns.collect::<Result<Vec<_>>>()?;
    Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
}

/// A batch of a scan or a query as a chunk, with its schema.
pub fn from_batch(batch: &RecordBatch) -> Result<(Schema, Chunk)> {
    let (mut fields, mut arrays) = (Vec::new(), Vec::new());
    for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let array = export(array).map_err(|cause| refused(field.name(), &cause))?;
        let (data_type, is_nullable) = (array.data_type().clone(), field.is_nullable());
        fields.push(arrow2::datatypes::Field::new(
            field.name(),
            data_type,
            is_nullable,
        ));
        arrays.push(array);
    }
    Ok((
        fields.into(),
        Chunk::try_new(arrays).map_err(Error::internal)?,
    ))
}

fn import(array: Box<dyn Array>) -> Result<ArrayRef> {
    // The array's own type describes its buffers, whatever the caller's schema says.
    let field = arrow2::datatypes::Field::new("", array.data_type().clone(), true);
    let (schema, array) = (
        ffi::export_field_to_c(&field),
        ffi::export_array_to_c(array),
    );
    // SAFETY: both crates lay these structs out as the C data interface does, each moves with the
    // duty to release it, and the schema is that of the array.
    let data = unsafe {
        let schema = transmute::<ArrowSchema, FFI_ArrowSchema>(schema);
        from_ffi(transmute::<ArrowArray, FFI_ArrowArray>(array), &schema)?
    };
    Ok(make_array(data))
}

fn export(array: &ArrayRef) -> Result<Box<dyn Array>> {
    let data = arrow::compute::cast(array, &without_views(array.data_type()))?.to_data();
    let (array, schema) = arrow::ffi::to_ffi(&data)?;
    // SAFETY: as in `import`.
    let exported = unsafe {
        let schema = transmute::<FFI_ArrowSchema, ArrowSchema>(schema);
        let array = transmute::<FFI_ArrowArray, ArrowArray>(array);
        ffi::import_field_from_c(&schema)
            .and_then(|field| ffi::import_array_from_c(array, field.data_type))
    };
    exported.map_err(|cause| Error::invalid(cause.to_string()))
}

fn without_views(data_type: &DataType) -> DataType {
    let inner = |field: &FieldRef| {
        Arc::new(Field::clone(field).with_data_type(without_views(field.data_type())))
    };
    match data_type {
        DataType::Utf8View => DataType::LargeUtf8,
        DataType::BinaryView => DataType::LargeBinary,
        DataType::List(item) => DataType::List(inner(item)),
        DataType::Map(entries, is_sorted) => DataType::Map(inner(entries), *is_sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(inner).collect()),
        other => other.clone(),
    }
}

fn refused(column: &str, cause: &Error) -> Error {
    Error::invalid(format!(
        "column {column} cannot pass between arrow2 and upfuse: {cause}"
    ))
}
