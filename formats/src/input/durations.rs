//! No table has a type for durations, so each is read as its microseconds, whatever its unit.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use upfuse_storage::Result;

use super::{internal, invalid};

/// `data_type`, with each type in it that is not nested replaced by what `change` gives, if anything.
pub fn with_leaves(
    data_type: &DataType,
    change: &impl Fn(&DataType) -> Option<DataType>,
) -> DataType {
    let child = |field: &FieldRef| {
        Arc::new(Field::clone(field).with_data_type(with_leaves(field.data_type(), change)))
    };
    match data_type {
        DataType::List(item) => DataType::List(child(item)),
        DataType::LargeList(item) => DataType::LargeList(child(item)),
        DataType::FixedSizeList(item, size) => DataType::FixedSizeList(child(item), *size),
        DataType::Map(entries, sorted) => DataType::Map(child(entries), *sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(child).collect()),
        leaf => change(leaf).unwrap_or_else(|| leaf.clone()),
    }
}

fn durations_as(data_type: &DataType, to: &DataType) -> DataType {
    with_leaves(data_type, &|leaf| {
        matches!(leaf, DataType::Duration(_)).then(|| to.clone())
    })
}

/// The type that [`as_microseconds`] gives.
pub(super) fn counted_type(data_type: &DataType) -> DataType {
    durations_as(data_type, &DataType::Int64)
}

/// Makes the durations in `array` counts of microseconds, exactly or not at all.
pub(super) fn as_microseconds(array: &ArrayRef, column: &str) -> Result<ArrayRef> {
    let (stored, counted) = (array.data_type(), counted_type(array.data_type()));
    if *stored == counted {
        return Ok(Arc::clone(array));
    }
    let wanted = durations_as(stored, &DataType::Duration(TimeUnit::Microsecond));
    let is_exact = |micros: &ArrayRef| cast(micros, stored).is_ok_and(|back| *back == **array);
    match cast(array, &wanted).ok().filter(is_exact) {
        Some(micros) => cast(&micros, &counted).map_err(internal),
        None => Err(invalid(format!(
            "the column {column} has a duration that is no whole number of microseconds in a BIGINT"
        ))),
    }
}
