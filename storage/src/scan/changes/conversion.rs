//! Bringing the values of deleted rows to a column's later type, as ALTER did with the others.

use arrow::array::{Array, ArrayRef, new_null_array};
use arrow::compute::{cast, concat};

use crate::format::schema::{Column, Retype};
use crate::store::Store;
use crate::{ColumnDefinition, Result};

/// The changes of type that lead from `old` to `column`; none if that holds all of its values.
/// Those that `column` has recorded count only if it `descends` from `old`.
pub(super) fn steps_between(old: &Column, column: &Column, descends: bool) -> Vec<Retype> {
    let later = column.retypes().strip_prefix(old.retypes());
    let mut steps = later.filter(|_| descends).unwrap_or_default().to_vec();
    let reached = steps
        .last()
        .map_or((&old.column_type, old.limit), |it| (&it.to, it.limit));
    steps.extend(Retype::unless_wider(reached, column, ""));
    steps
}

pub(super) fn converted(
    store: &Store,
    mut values: ArrayRef,
    steps: &[Retype],
    column: &Column,
) -> Result<ArrayRef> {
    // Between two steps the column may have been widened.
    for step in steps {
        values = apply(store, &cast(&values, &step.from.to_arrow())?, step)?;
    }
    Ok(cast(&values, &column.column_type.to_arrow())?)
}

/// A row that was deleted before an ALTER need not fit the new type. Such a value becomes NULL.
fn apply(store: &Store, values: &ArrayRef, step: &Retype) -> Result<ArrayRef> {
    match (exactly(store, values, step), values.len()) {
        (Ok(converted), _) => Ok(converted),
        (Err(_), length @ (0 | 1)) => Ok(new_null_array(&step.to.to_arrow(), length)),
        (Err(_), length) => {
            let first = apply(store, &values.slice(0, length / 2), step)?;
            let rest = apply(
                store,
                &values.slice(first.len(), length - first.len()),
                step,
            )?;
            Ok(concat(&[&first, &rest])?)
        }
    }
}

fn exactly(store: &Store, values: &ArrayRef, step: &Retype) -> Result<ArrayRef> {
    let mut column = ColumnDefinition::new("", step.to.clone());
    column.limit = step.limit;
    let values = match &store.compiler {
        Some(sql) => sql.convert(values, &column, &step.rules)?,
        None => values.clone(),
    };
    let values = crate::types::conform(&values, "", &step.to)?;
    (step.limit).map_or(Ok(()), |limit| limit.check(&values, "", &step.to))?;
    Ok(values)
}
