//! CASE that picks among whole columns. DataFusion's filters the batch for each branch.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::{ArrowNativeType, DataType};
use datafusion::error::Result;

use super::natives::{natives, of_natives};

/// A condition, and the value of the rows for which it is the first that holds.
pub(super) type Branch = (ArrayRef, ArrayRef);

pub(super) fn can_pick(data_type: &DataType) -> bool {
    matches!(data_type.primitive_width(), Some(4 | 8))
        && !matches!(data_type, DataType::Interval(_))
        || matches!(data_type, DataType::Decimal128(..))
}

/// There is at least one branch. Without `otherwise`, the other rows are NULL.
pub(super) fn pick(branches: &[Branch], otherwise: Option<&ArrayRef>) -> Result<ArrayRef> {
    match branches[0].1.data_type().primitive_width() {
        Some(4) => pick_natives::<i32>(branches, otherwise),
        Some(8) => pick_natives::<i64>(branches, otherwise),
        _ => pick_natives::<i128>(branches, otherwise),
    }
}

fn pick_natives<T: ArrowNativeType>(
    branches: &[Branch],
    otherwise: Option<&ArrayRef>,
) -> Result<ArrayRef> {
    let (rows, data_type) = (branches[0].1.len(), branches[0].1.data_type());
    let validity = |array: &ArrayRef| match array.nulls() {
        Some(nulls) => nulls.inner().clone(),
        None => BooleanBuffer::new_set(rows),
    };
    let mut values = otherwise.map(|array| natives::<T>(array));
    let mut valid = otherwise.map_or_else(|| BooleanBuffer::new_unset(rows), validity);
    for (condition, then) in branches.iter().rev() {
        let holds = condition.as_boolean().values() & &validity(condition);
        valid = &(&holds & &validity(then)) | &(&!&holds & &valid);
        let picked = natives::<T>(then);
        values = Some(match values {
            // What the other rows hold does not matter yet.
            None => picked,
            Some(values) => {
                let mut values = Vec::from(values);
                (holds.set_indices()).for_each(|row| values[row] = picked[row]);
                values.into()
            }
        });
    }
    let nulls = Some(NullBuffer::new(valid)).filter(|nulls| nulls.null_count() > 0);
    of_natives(
        values.unwrap_or_else(|| Vec::new().into()),
        nulls,
        data_type,
    )
}
