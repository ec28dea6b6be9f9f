//! Which values a table's columns hold after a statement, where the log lets us know.

use upfuse_storage::ColumnType;

use super::Followed;
use crate::mysql::values::default_of;
use crate::source::{ColumnOrigin, SourceColumn, is_same_name};

/// Where each mirrored column of `new` has its values from.
pub(super) fn trace_columns(
    old: &Followed,
    new: &Followed,
    origins: Option<&[Option<usize>]>,
) -> Result<Vec<ColumnOrigin>, String> {
    let earlier = |position: usize| {
        let origin = origins.map_or(Some(position), |origins| origins[position]);
        origin.map(|origin| &old.definition.columns[origin])
    };
    let mut columns = new.definition.columns.iter().enumerate();
    let has_new_types = columns.any(|(at, now)| earlier(at).is_some_and(|it| it.kind != now.kind));
    let trace = |mirrored: &SourceColumn| {
        let position = new.definition.position(&mirrored.name)?;
        let is_text = |mirrored: &SourceColumn| mirrored.column_type == ColumnType::String;
        let column = &new.definition.columns[position];
        let is_printed = column.kind.has_zero_dates() && is_text(mirrored);
        let Some(before) = earlier(position) else {
            return default_of(column)
                .filter(|_| !is_printed)
                .map(ColumnOrigin::Added);
        };
        // An expression can give other values once what it reads has another type.
        let is_computed_anew = column.is_generated && has_new_types;
        let keeps_values = before.kind.keeps_values_as(&column.kind)
            && before.nullable <= column.nullable
            && before.is_auto_increment >= column.is_auto_increment
            && before.is_generated == column.is_generated
            && !is_computed_anew;
        let mut old_columns = old.table.columns.iter();
        let origin = old_columns.position(|it| is_same_name(&it.name, &before.name))?;
        let prints_the_same = is_text(&old.table.columns[origin]) == is_text(mirrored)
            && (!is_printed || before.kind == column.kind);
        (keeps_values && prints_the_same).then_some(ColumnOrigin::Kept(origin))
    };

    let unlogged = |name| format!("the log does not hold the new values of its column {name}");
    (new.table.columns.iter())
        .map(|column| trace(column).ok_or_else(|| unlogged(&column.name)))
        .collect()
}
