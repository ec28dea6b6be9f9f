//! Brings decoded values to the type that the input gives their column.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewBuilder};
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit};
use upfuse_storage::error::Detail;
use upfuse_storage::types::conform;
use upfuse_storage::{ColumnType, Error, Result};
use uuid::Uuid;

use super::StoredColumn;
use crate::input::column::Column;
use crate::input::durations::{as_microseconds, with_leaves};
use crate::input::hints::WithOption;
use crate::input::{internal, invalid};

pub(in crate::input) struct Fit {
    pub name: String,
    pub column_type: ColumnType,
    is_uuid: bool,
    drop_nanoseconds: bool,
}

impl Fit {
    pub fn new(stored: &StoredColumn, column: &Column, drop_nanoseconds: bool) -> Result<Self> {
        if let Some(refusal) = &stored.refusal {
            return Err(refusal.clone());
        }
        Ok(Self {
            name: column.name.clone(),
            column_type: column.column_type.clone(),
            is_uuid: stored.is_uuid,
            drop_nanoseconds,
        })
    }

    /// `locate` says where a row of `array` is.
    pub fn apply(&self, mut array: ArrayRef, locate: impl Fn(usize) -> String) -> Result<ArrayRef> {
        if self.is_uuid && self.column_type == ColumnType::String {
            array = uuid_text(&array);
        }
        if self.drop_nanoseconds {
            array = cast(&array, &in_microseconds(array.data_type())).map_err(internal)?;
        }
        let fitted = |array: &ArrayRef| {
            conform(
                &as_microseconds(array, &self.name)?,
                &self.name,
                &self.column_type,
            )
        };
        fitted(&array).map_err(|error| {
            let row = first_refused_row(&array, |slice| fitted(slice).is_err());
            let coarser = cast(&array.slice(row, 1), &in_microseconds(array.data_type()));
            // A new error, without the row within this array, by which a write would locate it again.
            let place = invalid(format!("{}: ", locate(row))).with_detail(Detail::BadValue);
            let error = place.with_cause(error);
            match coarser.is_ok_and(|value| fitted(&value).is_ok()) {
                true => with_nanosecond_advice(error),
                false => error,
            }
        })
    }
}

pub(in crate::input) fn with_nanosecond_advice(error: Error) -> Error {
    error
        .with_text("; tables keep microseconds, so to give up the last digits use ")
        .with_option("nanoseconds", &["drop"])
}

/// As views, the texts of a dictionary are not copied for each row that has them.
pub(in crate::input) fn with_shared_texts(array: ArrayRef) -> Result<ArrayRef> {
    let views = match array.data_type() {
        DataType::Dictionary(_, values) => match **values {
            DataType::Utf8 => DataType::Utf8View,
            DataType::Binary => DataType::BinaryView,
            _ => return Ok(array),
        },
        _ => return Ok(array),
    };
    cast(&array, &views).map_err(internal)
}

/// Finds by halving the first row of an array that `refused` objects to.
fn first_refused_row(array: &ArrayRef, refused: impl Fn(&ArrayRef) -> bool) -> usize {
    let (mut start, mut len) = (0, array.len());
    while len > 1 {
        let half = len / 2;
        if refused(&array.slice(start, half)) {
            len = half;
        } else {
            (start, len) = (start + half, len - half);
        }
    }
    start
}

fn in_microseconds(data_type: &DataType) -> DataType {
    with_leaves(data_type, &|leaf| match leaf {
        DataType::Timestamp(TimeUnit::Nanosecond, zone) => {
            Some(DataType::Timestamp(TimeUnit::Microsecond, zone.clone()))
        }
        DataType::Time64(TimeUnit::Nanosecond) => Some(DataType::Time64(TimeUnit::Microsecond)),
        DataType::Duration(TimeUnit::Nanosecond) => Some(DataType::Duration(TimeUnit::Microsecond)),
        _ => None,
    })
}

fn uuid_text(array: &ArrayRef) -> ArrayRef {
    let mut texts = StringViewBuilder::with_capacity(array.len());
    let mut buffer = Uuid::encode_buffer();
    for value in array.as_fixed_size_binary() {
        let uuid = value.and_then(|bytes| Uuid::from_slice(bytes).ok());
        texts.append_option(uuid.map(|uuid| uuid.hyphenated().encode_lower(&mut buffer)));
    }
    Arc::new(texts.finish())
}
