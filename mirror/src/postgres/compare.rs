//! Works out what happened to a table from its stored layout, a later catalog, and Relation
//! messages.
//!
//! The catalog may be many changes ahead of the log, and a Relation message does not number its
//! columns. So a change is followed only if every history that fits gives the same rows. An error
//! here is the reason for copying the table again.

use super::catalog::Table;
use super::codec::{Codec, TEXT, VARCHAR};
use super::layout::{Column, Layout};
use super::lsn::precedes;
use super::pgoutput::{Relation, RelationColumn};

const UNCLEAR: &str = "its columns changed in a way that the log does not make clear";

/// Checks that between `old` and `table` no stored value changed without being logged. Partitions
/// that came or went are not its concern.
pub(super) fn check_history(old: &Layout, table: &Table) -> Result<(), String> {
    let new = &table.layout;
    if let Some(problem) = table.problems.first() {
        return Err(problem.what.clone());
    }
    if (&old.key, old.key_id) != (&new.key, new.key_id) {
        return Err("its key changed".into());
    }
    if old.publication.is_some() && old.publication != new.publication {
        return Err("the publication was altered, and may have left out changes".into());
    }
    if table.unpublished.contains_key(&old.id) {
        return Err("the mirror's publication no longer lists it".into());
    }
    if (old.entries.iter()).any(|(id, entry)| new.entries.get(id) != Some(entry)) {
        return Err("the mirror's publication did not list it for a while".into());
    }
    if new.highest < old.highest {
        return Err(UNCLEAR.into());
    }
    // TRUNCATE, VACUUM FULL and CLUSTER give a table a new file too, but touch no column.
    let file = |layout: &Layout| Some(layout.parts.get(&layout.id)?.file);
    let has_new_file = file(old) != file(new);
    if has_new_file && !table.stays_logged {
        return Err("it was rewritten, and may have been unlogged for a while".into());
    }
    for (column, codec) in new.mirrored() {
        let before = old.column(column.number);
        let name = &column.name;
        if has_new_file && before.is_none_or(|before| before.version != column.version) {
            return Err(format!(
                "it was rewritten, and column {name} is new or changed"
            ));
        }
        match before {
            None if column.number > old.highest => {}
            Some(before @ Column { codec: Some(_), .. }) => check_column(before, column, codec)?,
            _ => return Err(format!("column {name} was not mirrored before")),
        }
    }
    Ok(())
}

/// With no rewrite, the stored bytes are the same. They must also still mean the same.
fn check_column(old: &Column, new: &Column, codec: Codec) -> Result<(), String> {
    let is_text = |column: &Column| matches!(column.base_id, TEXT | VARCHAR);
    let means_the_same = match (old.codec, codec) {
        (Some(Codec::Text), Codec::Text) => {
            old.base_id == new.base_id || (is_text(old) && is_text(new))
        }
        (
            Some(Codec::Decimal { precision, scale }),
            Codec::Decimal {
                precision: new_precision,
                scale: new_scale,
            },
        ) => scale == new_scale && precision <= new_precision,
        (old, new) => old == Some(new),
    };
    let name = &new.name;
    if !means_the_same {
        return Err(format!("the type of column {name} changed"));
    }
    let is_kept =
        |(label, version)| new.labels.as_ref().and_then(|l| l.get(label)) == Some(version);
    if old.shape != new.shape || !old.labels.iter().flatten().all(is_kept) {
        return Err(format!(
            "the labels or fields of column {name}'s type changed"
        ));
    }
    Ok(())
}

/// The layout as of a Relation message of `transaction`, which lies between `old` and `table`, and
/// the number of each of the message's columns.
pub(super) fn layout_at(
    old: &Layout,
    table: &Table,
    relation: &Relation,
    transaction: u32,
) -> Result<(Layout, Vec<i16>), String> {
    check_history(old, table)?;
    let new = &table.layout;
    let mut numbers = numbers_at(old, new, relation.columns.len()).ok_or(UNCLEAR)?;
    old.sort_as_logged(relation.id, &mut numbers);
    let identity = relation.columns.iter().zip(&numbers);
    let identity: Vec<_> = identity.filter(|(column, _)| column.is_identity).collect();
    let is_key = !old.key.is_empty()
        && identity.len() == old.key.len()
        && identity.iter().all(|(_, number)| old.key.contains(number));
    if !relation.is_full && !is_key {
        return Err("its replica identity changed".into());
    }
    let columns = relation.columns.iter().zip(&numbers);
    let columns = columns.map(|(logged, &number)| column_at(old, new, number, logged));
    let mut layout = Layout {
        highest: numbers.iter().fold(old.highest, |a, &b| a.max(b)),
        columns: columns.collect::<Option<_>>().ok_or(UNCLEAR)?,
        ..old.clone()
    };
    layout.columns.sort_by_key(|column| column.number);
    if let Some(part) = new.parts.get(&relation.id) {
        layout.parts.entry(relation.id).or_insert(part.clone());
    }
    // A new column takes its labels and fields from the catalog, which may be ahead of its rows.
    let is_ahead = |column: &Column| match table.types_changed_by.get(&column.number) {
        Some(&by) if column.labels.is_some() => precedes(transaction, by),
        Some(&by) => !precedes(by, transaction),
        None => false,
    };
    let is_new = |column: &Column| old.column(column.number).is_none();
    if let Some((column, _)) = layout.mirrored().find(|(it, _)| is_new(it) && is_ahead(it)) {
        return Err(format!(
            "the type of its new column {} changed",
            column.name
        ));
    }
    Ok((layout, numbers))
}

/// The columns that existed when there were `count`, if only one set can have. Columns are added
/// at the end, and may be dropped in any order and have had any name.
fn numbers_at(old: &Layout, new: &Layout, count: usize) -> Option<Vec<i16>> {
    let numbers = |layout: &Layout| layout.columns.iter().map(|c| c.number).collect::<Vec<_>>();
    let (kept, added): (Vec<_>, Vec<_>) = numbers(new).iter().partition(|&&n| n <= old.highest);
    // A generated column may have become one that the log carries.
    if kept.iter().any(|&number| old.column(number).is_none()) {
        return None;
    }
    if count == kept.len() {
        return Some(kept);
    }
    // Otherwise a column that came and went might be among them.
    let are_all_known = added.len() == (new.highest - old.highest) as usize;
    let mut all = [numbers(old), added].concat();
    let is_clear = match kept.len() == old.columns.len() {
        true => (kept.len()..=all.len()).contains(&count),
        false => count == all.len(),
    };
    all.truncate(count);
    (are_all_known && is_clear).then_some(all)
}

fn column_at(old: &Layout, new: &Layout, number: i16, logged: &RelationColumn) -> Option<Column> {
    let (before, after) = (old.column(number), new.column(number));
    let has_type = |c: &&Column| (c.type_id, c.modifier) == (logged.type_id, logged.modifier);
    let is_excluded = after.or(before)?.codec.is_none();
    let mut column = match is_excluded {
        true => after.or(before)?,
        false => before.filter(has_type).or(after.filter(has_type))?,
    }
    .clone();
    column.name.clone_from(&logged.name);
    // What the catalog is ahead by is judged again once the log gets there.
    if let Some(before) = before {
        column.version = before.version;
        column.labels.clone_from(&before.labels);
    }
    Some(column)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layout(numbers: &[i16], highest: i16) -> Layout {
        let column = |&number: &i16| Column {
            number,
            ..Column::default()
        };
        Layout {
            highest,
            columns: numbers.iter().map(column).collect(),
            ..Layout::default()
        }
    }

    /// Every state along every history of up to `steps` more added or dropped columns.
    fn explore(history: &mut Vec<Layout>, steps: usize, placed: &mut usize) {
        let last = history.last().unwrap().clone();
        let numbers = |layout: &Layout| layout.columns.iter().map(|c| c.number).collect::<Vec<_>>();
        for state in history.iter() {
            let found = numbers_at(&history[0], &last, state.columns.len());
            assert!(found.iter().all(|found| *found == numbers(state)));
            *placed += usize::from(found.is_some());
        }
        let present = numbers(&last);
        let without = |gone: &i16| Vec::from_iter(present.iter().copied().filter(|n| n != gone));
        let drops = present.iter().map(|n| layout(&without(n), last.highest));
        let add = layout(
            &[&present[..], &[last.highest + 1]].concat(),
            last.highest + 1,
        );
        for next in drops.chain([add]).filter(|_| steps > 0) {
            history.push(next);
            explore(history, steps - 1, placed);
            history.pop();
        }
    }

    #[test]
    fn no_history_of_columns_is_taken_for_another() {
        let mut placed = 0;
        explore(&mut vec![layout(&[1, 3, 4], 5)], 6, &mut placed);
        assert!(placed > 1000, "{placed}");
    }

    #[test]
    fn a_column_that_begins_to_be_logged_is_not_taken_for_its_neighbour() {
        let (old, new) = (layout(&[1, 3, 4], 4), layout(&[1, 2, 3], 4));
        assert_eq!(numbers_at(&old, &new, 3), None);
    }

    #[test]
    fn a_drop_and_an_add_are_told_apart_only_where_the_count_decides() {
        let (old, new) = (layout(&[1, 2], 2), layout(&[1, 3], 3));
        let found = [1, 2, 3].map(|count| numbers_at(&old, &new, count));
        assert_eq!(found, [Some(vec![1]), None, Some(vec![1, 2, 3])]);
    }
}
