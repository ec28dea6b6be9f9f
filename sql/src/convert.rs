//! Brings the values of a write to their column's type, exactly or not at all.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, StringViewArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use upfuse_storage::error::Detail;
use upfuse_storage::types::conform;
use upfuse_storage::{ColumnDefinition, ColumnType, Limit};
use upfuse_syntax::Dialect;

use crate::batches::with_zone;
use crate::client::Client;
use crate::context::Context;
use crate::error::{Result, invalid};
use crate::functions::time::{self, Clock};
use crate::functions::{self, Conversion, MAX_VALUE_BYTES, Rounding};
use crate::settings::Zone;

#[derive(Clone)]
pub(crate) struct Converter {
    /// Wall times are read in it.
    zone: Zone,
    is_mysql: bool,
    /// A dump has CHAR and BINARY values as they were stored.
    is_dump: bool,
}

impl Converter {
    pub(crate) fn of(context: &Context) -> Self {
        Self {
            zone: context.settings.zone.clone(),
            is_mysql: context.settings.dialect() == Dialect::MySql,
            is_dump: (context.settings.client.as_ref()).is_some_and(Client::loads_dump),
        }
    }

    /// Its settings as text, which a table stores with a change of type.
    pub(crate) fn rules(&self) -> String {
        let kind = match (self.is_mysql, self.is_dump) {
            (false, _) => "embedded",
            (true, false) => "mysql",
            (true, true) => "dump",
        };
        format!("{kind} {}", self.zone.as_deref().unwrap_or_default())
    }

    /// Converts stored values as the converter with these [`rules`](Self::rules) did.
    pub(crate) fn repeat(
        rules: &str,
        values: &ArrayRef,
        column: &ColumnDefinition,
    ) -> Result<ArrayRef> {
        let (kind, zone) = rules.split_once(' ').unwrap_or_default();
        let converter = Self {
            zone: (!zone.is_empty()).then(|| zone.into()),
            is_mysql: matches!(kind, "mysql" | "dump"),
            is_dump: kind == "dump",
        };
        converter.for_storage(with_zone(values, &converter.zone), column)
    }

    /// Like [`Self::to_column`], but leaves to storage what it converts in the same way: its
    /// errors name the input row.
    pub(crate) fn for_storage(
        &self,
        values: ArrayRef,
        column: &ColumnDefinition,
    ) -> Result<ArrayRef> {
        let from = values.data_type();
        let is_plain = match &column.column_type {
            ColumnType::Json => false,
            ColumnType::String | ColumnType::Binary => {
                (from.is_string() || from.is_binary())
                    && !self.fixes_length(column)
                    && values.get_buffer_memory_size() <= MAX_VALUE_BYTES
            }
            ColumnType::Date | ColumnType::Timestamp => self.zone.is_none(),
            ColumnType::Float32 | ColumnType::Float64 => !from.is_decimal(),
            _ => true,
        };
        match is_plain {
            true => Ok(values),
            false => self.to_column(&values, column),
        }
    }

    /// The values as `column` stores them.
    pub(crate) fn to_column(
        &self,
        values: &ArrayRef,
        column: &ColumnDefinition,
    ) -> Result<ArrayRef> {
        let values = self.to_type(values, &column.name, &column.column_type)?;
        Ok(match column.limit.filter(|_| self.fixes_length(column)) {
            Some(Limit::FixedBytes(length)) => padded(values.as_binary_view(), length as usize),
            Some(_) => {
                let texts = values.as_string_view().iter();
                let trimmed = texts.map(|text| Some(text?.trim_end_matches(' ')));
                Arc::new(trimmed.collect::<StringViewArray>())
            }
            None => values,
        })
    }

    /// MySQL keeps no trailing spaces in a CHAR, and pads a BINARY with zeros.
    fn fixes_length(&self, column: &ColumnDefinition) -> bool {
        self.is_mysql
            && !self.is_dump
            && matches!(
                column.limit,
                Some(Limit::FixedChars(_) | Limit::FixedBytes(_))
            )
    }

    /// The same values in the type `to`. Errors name `column`.
    pub(crate) fn to_type(
        &self,
        values: &ArrayRef,
        column: &str,
        to: &ColumnType,
    ) -> Result<ArrayRef> {
        let as_a_query_would = || {
            let conversion = Conversion {
                rounding: Rounding::Nearest,
                is_try: false,
                is_mysql: self.is_mysql,
            };
            conversion.apply(values, &to.to_arrow())
        };
        let values = match (values.data_type(), to) {
            (_, ColumnType::Json) => functions::to_json_text(values)
                .map_err(|failure| failure.at(format_args!("column {column}")))?,
            (from, ColumnType::Timestamp)
                if self.zone.is_some() && (from.is_string() || *from == DataType::Date32) =>
            {
                conform(values, column, to)?;
                time::convert::instants(values, &Clock::new(&self.zone))
                    .map_err(|failure| failure.at(format_args!("column {column}")))?
            }
            (from, ColumnType::String)
                if from.is_floating() || from.is_temporal() || *from == DataType::Boolean =>
            {
                as_a_query_would()?
            }
            (from, ColumnType::Float32 | ColumnType::Float64) if from.is_decimal() => {
                as_a_query_would()?
            }
            // The day of a timestamp is that of the session's zone.
            (DataType::Timestamp(_, Some(zone)), ColumnType::Date) => {
                let days = cast(values, &DataType::Date32)?;
                if cast(&days, values.data_type())? != values.clone() {
                    return Err(invalid(format!(
                        "a time of day in {zone} does not fit column {column}, which is DATE; cast it"
                    )).with_detail(Detail::BadValue));
                }
                days
            }
            _ => values.clone(),
        };
        let values = conform(&values, column, to)?;
        check_lengths(&values, column)?;
        Ok(values)
    }
}

fn padded(values: &BinaryViewArray, length: usize) -> ArrayRef {
    let mut builder = arrow::array::BinaryViewBuilder::with_capacity(values.len());
    let mut buffer = Vec::new();
    for value in values {
        builder.append_option(value.map(|bytes| {
            bytes.clone_into(&mut buffer);
            buffer.resize(length.max(bytes.len()), 0);
            &buffer
        }));
    }
    Arc::new(builder.finish())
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
