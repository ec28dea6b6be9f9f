//! Parquet and Arrow IPC. Their writers fill a buffer, which is handed on after each batch.

use std::fmt::Display;
use std::mem::take;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::ipc::writer::{FileWriter, StreamWriter};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression as Codec;
use parquet::file::properties::WriterProperties;
use upfuse_storage::{Error, ErrorKind, Result};

use super::json::distinct_schema;
use crate::input::with_leaves;

/// A row group is held in memory until it is full.
const ROW_GROUP_ROWS: usize = 128 * 1024;
const ROW_GROUP_BYTES: usize = 64 << 20;

pub(super) enum BinaryEncoder {
    Parquet(Box<ArrowWriter<Vec<u8>>>),
    ArrowFile(Box<FileWriter<Vec<u8>>>, SchemaRef),
    ArrowStream(Box<StreamWriter<Vec<u8>>>, SchemaRef),
}

impl BinaryEncoder {
    pub fn parquet(schema: &Schema, codec: Codec) -> Result<Self> {
        let properties = WriterProperties::builder()
            .set_compression(codec)
            .set_max_row_group_row_count(Some(ROW_GROUP_ROWS))
            .set_max_row_group_bytes(Some(ROW_GROUP_BYTES));
        // An embedded Arrow schema would hand other programs string views, which many cannot use.
        let options = ArrowWriterOptions::new()
            .with_properties(properties.build())
            .with_skip_arrow_metadata(true);
        let schema = Arc::new(distinct_schema(schema));
        let writer = ArrowWriter::try_new_with_options(Vec::new(), schema, options);
        Ok(Self::Parquet(Box::new(writer.map_err(refused)?)))
    }

    pub fn arrow_file(schema: &Schema) -> Result<Self> {
        let schema = plain_schema(schema);
        let writer = FileWriter::try_new(Vec::new(), &schema).map_err(refused)?;
        Ok(Self::ArrowFile(Box::new(writer), schema))
    }

    pub fn arrow_stream(schema: &Schema) -> Result<Self> {
        let schema = plain_schema(schema);
        let writer = StreamWriter::try_new(Vec::new(), &schema).map_err(refused)?;
        Ok(Self::ArrowStream(Box::new(writer), schema))
    }

    /// Encodes a batch, and returns the bytes that are ready.
    pub fn rows(&mut self, batch: &RecordBatch) -> Result<Vec<u8>> {
        Ok(take(match self {
            Self::Parquet(writer) => {
                writer.write(batch).map_err(refused)?;
                writer.inner_mut()
            }
            Self::ArrowFile(writer, schema) => {
                writer.write(&cast_to(batch, schema)?).map_err(refused)?;
                writer.get_mut()
            }
            Self::ArrowStream(writer, schema) => {
                writer.write(&cast_to(batch, schema)?).map_err(refused)?;
                writer.get_mut()
            }
        }))
    }

    /// Returns the last bytes.
    pub fn finish(self) -> Result<Vec<u8>> {
        match self {
            Self::Parquet(writer) => writer.into_inner().map_err(refused),
            Self::ArrowFile(writer, _) => writer.into_inner().map_err(refused),
            Self::ArrowStream(writer, _) => writer.into_inner().map_err(refused),
        }
    }
}

/// The types that every reader takes. A view would also carry the whole buffer that it points into,
/// with the text of rows that the query left out.
fn plain_schema(schema: &Schema) -> SchemaRef {
    fn plain(leaf: &DataType) -> Option<DataType> {
        match leaf {
            DataType::Utf8View => Some(DataType::LargeUtf8),
            DataType::BinaryView => Some(DataType::LargeBinary),
            DataType::Dictionary(_, values) => Some(with_leaves(values, &plain)),
            _ => None,
        }
    }
    let field = |field: &FieldRef| {
        Field::clone(field).with_data_type(with_leaves(field.data_type(), &plain))
    };
    let schema = distinct_schema(schema);
    Arc::new(Schema::new(Vec::from_iter(
        schema.fields().iter().map(field),
    )))
}

fn cast_to(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = batch.columns().iter().zip(schema.fields());
    let columns: Result<Vec<ArrayRef>, ArrowError> = columns
        .map(|(array, field)| cast(array, field.data_type()))
        .collect();
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    columns
        .and_then(|columns| {
            RecordBatch::try_new_with_options(Arc::clone(schema), columns, &options)
        })
        .map_err(refused)
}

fn refused(cause: impl Display) -> Error {
    let message = format!("the rows cannot be written in this format: {cause}");
    Error::new(ErrorKind::Unsupported, message)
}
