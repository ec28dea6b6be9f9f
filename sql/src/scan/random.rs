//! `ENGINE = RANDOM`: a table that stores nothing and gives endless random rows, none of them NULL.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryViewArray, BooleanArray, ListArray, MapArray, PrimitiveArray, StringViewArray,
    StructArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::*;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use fastrand::Rng;
use upfuse_storage::util::MICROS_PER_DAY;
use upfuse_storage::{ColumnType, TableDefinition};

use super::exec::Parts;
use crate::batches::{batch_of, query_schema, with_json_marks};
use crate::error::{Result, unsupported};
use crate::settings::Zone;

/// 1000-01-01 and 10000-01-01, in days since 1970.
const DAYS: std::ops::Range<i64> = -354_285..2_932_897;

pub(crate) fn is_random(definition: &TableDefinition) -> bool {
    definition
        .options
        .get("engine")
        .is_some_and(|engine| engine == "random")
}

#[derive(Debug)]
pub(crate) struct RandomTable {
    schema: SchemaRef,
    holds_json: Vec<bool>,
}

impl RandomTable {
    pub(crate) fn new(definition: &TableDefinition, zone: &Zone) -> Self {
        let fields = definition
            .columns
            .iter()
            .map(|column| Field::new(&column.name, column.column_type.to_arrow(), true));
        let types = definition.columns.iter().map(|column| &column.column_type);
        let schema = with_json_marks(&Schema::new(fields.collect::<Vec<_>>()), types);
        Self::named(definition, query_schema(&schema, zone))
    }

    /// With the column names and types of `schema`.
    pub(crate) fn named(definition: &TableDefinition, schema: SchemaRef) -> Self {
        Self {
            schema,
            holds_json: definition
                .columns
                .iter()
                .map(|column| holds_json(&column.column_type))
                .collect(),
        }
    }
}

fn holds_json(column_type: &ColumnType) -> bool {
    match column_type {
        ColumnType::Array(inner) | ColumnType::Map(_, inner) => holds_json(inner),
        ColumnType::Tuple(fields) => fields.iter().any(|(_, field)| holds_json(field)),
        other => *other == ColumnType::Json,
    }
}

#[async_trait]
impl TableProvider for RandomTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&[usize]>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let schema = super::projected(&self.schema, projection)?;
        let rows = limit.unwrap_or(usize::MAX).clamp(1, super::BATCH_ROWS);
        let json: Vec<bool> = match projection {
            Some(positions) => positions
                .iter()
                .map(|&position| self.holds_json[position])
                .collect(),
            None => self.holds_json.clone(),
        };
        let parts = Parts {
            description: "random".to_owned(),
            schema: schema.clone(),
            count: 1,
            rows: Precision::Absent,
            open: Arc::new(move |_| {
                let (schema, json, mut rng) = (schema.clone(), json.clone(), Rng::new());
                Ok(Box::new(std::iter::repeat_with(move || {
                    let fields = schema.fields().iter().zip(&json);
                    let columns = fields
                        .map(|(field, &json)| column(field.data_type(), json, rows, &mut rng));
                    let columns = columns.collect::<Result<_>>()?;
                    Ok(batch_of(schema.clone(), columns, rows)?)
                })))
            }),
        };
        Ok(parts.into_plan(session))
    }
}

/// With `json`, text is also valid JSON.
fn column(data_type: &DataType, json: bool, rows: usize, rng: &mut Rng) -> Result<ArrayRef> {
    macro_rules! primitive {
        ($type:ty, $value:expr) => {{
            let values = PrimitiveArray::<$type>::from_iter_values((0..rows).map(|_| $value));
            Arc::new(values.with_data_type(data_type.clone()))
        }};
    }
    let word = |rng: &mut Rng| (0..8).map(|_| rng.alphanumeric()).collect::<String>();
    Ok(match data_type {
        DataType::Boolean => Arc::new(BooleanArray::from_iter((0..rows).map(|_| Some(rng.bool())))),
        DataType::Int8 => primitive!(Int8Type, rng.i8(..)),
        DataType::Int16 => primitive!(Int16Type, rng.i16(..)),
        DataType::Int32 => primitive!(Int32Type, rng.i32(..)),
        DataType::Int64 => primitive!(Int64Type, rng.i64(..)),
        DataType::UInt8 => primitive!(UInt8Type, rng.u8(..)),
        DataType::UInt16 => primitive!(UInt16Type, rng.u16(..)),
        DataType::UInt32 => primitive!(UInt32Type, rng.u32(..)),
        DataType::UInt64 => primitive!(UInt64Type, rng.u64(..)),
        DataType::Float32 => primitive!(Float32Type, rng.f32()),
        DataType::Float64 => primitive!(Float64Type, rng.f64()),
        DataType::Decimal128(precision, _) => {
            let end = 10_i128.pow(u32::from(*precision));
            primitive!(Decimal128Type, rng.i128(1 - end..end))
        }
        DataType::Date32 => primitive!(Date32Type, rng.i64(DAYS) as i32),
        DataType::Time64(_) => primitive!(Time64MicrosecondType, rng.i64(0..MICROS_PER_DAY)),
        DataType::Timestamp(..) => {
            primitive!(
                TimestampMicrosecondType,
                rng.i64(DAYS.start * MICROS_PER_DAY..DAYS.end * MICROS_PER_DAY)
            )
        }
        DataType::Utf8View if json => Arc::new(StringViewArray::from_iter_values(
            (0..rows).map(|_| rng.i32(..).to_string()),
        )),
        DataType::Utf8View => Arc::new(StringViewArray::from_iter_values(
            (0..rows).map(|_| word(rng)),
        )),
        DataType::BinaryView => Arc::new(BinaryViewArray::from_iter_values(
            (0..rows).map(|_| word(rng)),
        )),
        DataType::Struct(fields) => {
            let columns = fields
                .iter()
                .map(|field| column(field.data_type(), json, rows, rng));
            Arc::new(StructArray::try_new(
                fields.clone(),
                columns.collect::<Result<_>>()?,
                None,
            )?)
        }
        DataType::List(item) => {
            let offsets = OffsetBuffer::from_lengths((0..rows).map(|_| rng.usize(0..3)));
            let items = column(item.data_type(), json, offsets[rows] as usize, rng)?;
            Arc::new(ListArray::try_new(item.clone(), offsets, items, None)?)
        }
        // One entry each, so that no key repeats.
        DataType::Map(entry, is_sorted) => {
            let offsets = OffsetBuffer::from_lengths(std::iter::repeat_n(1, rows));
            let entries = StructArray::from(column(entry.data_type(), json, rows, rng)?.to_data());
            Arc::new(MapArray::try_new(
                entry.clone(),
                offsets,
                entries,
                None,
                *is_sorted,
            )?)
        }
        other => {
            return Err(unsupported(format!(
                "ENGINE = RANDOM cannot make values of {other}"
            )));
        }
    })
}
