//! CHECK TABLE: reading everything, and comparing it with what the metadata claims.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};

use crate::cancel::Cancel;
use crate::format::paths::TableFile;
use crate::format::schema::Column;
use crate::format::segment::Block;
use crate::format::snapshot::{Snapshot, Totals};
use crate::keys::{Keys, Value};
use crate::scan::{LookupKeys, read_rows, rows_except};
use crate::store::TableFiles;
use crate::types::describe_value;
use crate::write::{Rows, Sorter, Target};
use crate::{Error, ErrorKind, Result};

const CHECKSUMS: &str = "checksums";
const COUNTS: &str = "counts";
const BOUNDS: &str = "bounds";
const KEY_INDEXES: &str = "key indexes";
const KEY_UNIQUENESS: &str = "key uniqueness";

/// The outcome of one check, or one fault that it found.
#[derive(Clone, Debug)]
pub struct CheckFinding {
    /// `checksums`, `counts`, `bounds`, `key indexes`, `key uniqueness` or `Delta log`.
    pub check: &'static str,
    /// Whether all is well.
    pub ok: bool,
    /// What was checked, or what is wrong and where.
    pub detail: String,
}

type Faults = Vec<(&'static str, String)>;

pub(crate) fn check(
    files: &TableFiles,
    snapshot: &Snapshot,
    commit: u64,
    cancel: &Cancel,
) -> Result<Vec<CheckFinding>> {
    let mut faults = Faults::new();
    // This process has these in memory, but the next one to open the database needs their files.
    let store = files.store();
    let head = store.known_head();
    let newest = head.as_ref().map_or(0, |head| head.number);
    for number in BTreeSet::from([commit.min(newest), newest]).range(1..) {
        let carrier = store.carrier(*number);
        let carried = carrier.and_then(|carrier| store.carried(&carrier, snapshot.table));
        unless_damaged(carried, &mut faults)?;
    }
    for layer in head.iter().flat_map(|head| &head.catalog.layers) {
        unless_damaged(store.layer(layer, newest), &mut faults)?;
    }
    let mut parts = Vec::new();
    for part in snapshot.with_nested() {
        parts.push((part, check_blocks(files, part, cancel, &mut faults)?));
    }
    let is_readable = faults.iter().all(|(check, _)| *check != CHECKSUMS);
    // A key has a row or a tombstone, never both.
    let tombstones = snapshot.tombstones.as_deref();
    let (keyed, others): (Vec<_>, Vec<_>) = parts.iter().partition(|(part, _)| {
        std::ptr::eq(*part, snapshot) || tombstones.is_some_and(|it| std::ptr::eq(*part, it))
    });
    for parts in others.chunks(1).chain([&keyed[..]]).filter(|_| is_readable) {
        faults.extend(repeated_key(files, parts, cancel)?.map(|key| (KEY_UNIQUENESS, key)));
    }
    Ok(findings(snapshot, &parts[0].1, faults, is_readable))
}

/// Checks the segments and blocks of one snapshot, and gives the blocks.
fn check_blocks(
    files: &TableFiles,
    snapshot: &Snapshot,
    cancel: &Cancel,
    faults: &mut Faults,
) -> Result<Vec<Block>> {
    let mut blocks = snapshot.loose.clone();
    for segment in &snapshot.segments {
        let Some(listed) = unless_damaged(files.segment_blocks(segment), faults)? else {
            continue;
        };
        let listed: Vec<_> = listed.into_iter().map(|(_, block)| block).collect();
        let path = files.full_path(TableFile::Segment(segment.id));
        if Totals::of(&listed) != segment.totals {
            faults.push((
                COUNTS,
                format!("the totals of {path} are not those of its blocks"),
            ));
        }
        let escapes = |column: &&Column| {
            segment.bounds.of(column.id).is_some_and(|outer| {
                listed.iter().any(|block| {
                    block
                        .meta
                        .bounds
                        .of(column.id)
                        .is_none_or(|inner| !outer.contains(inner))
                })
            })
        };
        if let Some(column) = snapshot.schema.columns.iter().find(escapes) {
            faults.push((
                BOUNDS,
                format!(
                    "a block lies outside the bounds of {path} in column {}",
                    column.name
                ),
            ));
        }
        blocks.extend(listed);
    }
    let found = files.store().pool.map(&blocks, |block| {
        cancel.check()?;
        let mut faults = Faults::new();
        let checked = check_block(files, snapshot, block, &mut faults);
        unless_damaged(checked, &mut faults)?;
        Ok(faults)
    })?;
    faults.extend(found.into_iter().flatten());
    Ok(blocks)
}

fn findings(
    snapshot: &Snapshot,
    blocks: &[Block],
    faults: Faults,
    is_readable: bool,
) -> Vec<CheckFinding> {
    let totals = Totals::of(blocks);
    let indexed = blocks
        .iter()
        .filter(|block| block.meta.index.is_some())
        .count();
    let keys = totals.live_rows;
    let uniqueness = match &snapshot.tombstones {
        _ if snapshot.schema.primary_key.is_empty() => "the table has no primary key".into(),
        Some(deleted) => format!(
            "distinct keys: {keys}; tombstones: {}",
            deleted.totals().live_rows
        ),
        None => format!("distinct keys: {keys}"),
    };
    let passed = [
        (
            CHECKSUMS,
            format!(
                "blocks with their masks: {} ({} bytes); segments: {}",
                totals.blocks,
                totals.file_bytes,
                snapshot.segments.len()
            ),
        ),
        (
            COUNTS,
            format!(
                "live rows: {}; masked: {}",
                totals.live_rows, totals.masked_rows
            ),
        ),
        (
            BOUNDS,
            format!(
                "columns: {}; blocks: {}",
                snapshot.schema.columns.len(),
                totals.blocks
            ),
        ),
        (KEY_INDEXES, format!("blocks that have one: {indexed}")),
        (KEY_UNIQUENESS, uniqueness),
    ];
    let mut findings = Vec::new();
    for (check, detail) in passed {
        let failed = |detail: &String| CheckFinding {
            check,
            ok: false,
            detail: detail.clone(),
        };
        let before = findings.len();
        findings.extend(
            faults
                .iter()
                .filter(|(other, _)| *other == check)
                .map(|(_, detail)| failed(detail)),
        );
        if findings.len() == before {
            findings.push(match is_readable {
                true => CheckFinding {
                    check,
                    ok: true,
                    detail,
                },
                false => failed(&"not checked in full, since a file is damaged".into()),
            });
        }
    }
    findings
}

fn unless_damaged<T>(result: Result<T>, faults: &mut Faults) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::Damaged => {
            faults.push((CHECKSUMS, error.to_string()));
            Ok(None)
        }
        other => other.map(Some),
    }
}

fn check_block(
    files: &TableFiles,
    snapshot: &Snapshot,
    block: &Block,
    faults: &mut Faults,
) -> Result<()> {
    let (meta, schema) = (&block.meta, &snapshot.schema);
    let path = files.full_path(TableFile::Block(meta.id));
    for layer in meta.layers() {
        files.read_checked(&layer, Some(0..layer.file_bytes()))?;
    }
    files.mask(block)?;
    let mut rows = Rows::default();
    for batch in read_rows(files, meta, &schema.columns, None)? {
        rows.push(batch?.1)?;
    }
    for (position, column) in schema.columns.iter().enumerate() {
        let values = rows.column(position)?;
        let Some(bounds) = meta.bounds.of(column.id) else {
            continue;
        };
        let mut actual = bounds.clone();
        actual.range = Value::range(&values);
        if !bounds.contains(&actual) {
            faults.push((
                BOUNDS,
                format!(
                    "column {} of {path} has values outside its bounds",
                    column.name
                ),
            ));
        }
        if bounds.nulls != values.null_count() as u64 {
            faults.push((
                COUNTS,
                format!(
                    "column {} of {path} has the wrong number of NULLs",
                    column.name
                ),
            ));
        }
    }
    let Some(index) = &meta.index else {
        return Ok(());
    };
    let ids: Vec<_> = index.columns().iter().map(|(id, _)| *id).collect();
    // An index on columns that were since dropped or widened is never used.
    if schema.key_schema(&ids).ok().as_ref() != Some(index.columns()) {
        return Ok(());
    }
    let keys = Keys::new(&rows.columns(&schema.positions(&ids)?)?)?;
    let keyed = (0..meta.rows)
        .filter(|&row| !keys.is_null(row as usize))
        .count();
    let lookup = LookupKeys::distinct(
        &keys,
        Arc::new(index.columns().clone()),
        schema.clone(),
        &files.store().pool,
    );
    let unmasked = Block {
        meta: meta.clone(),
        mask: None,
    };
    if lookup.find(files, &unmasked)?.matches.len() != keyed {
        faults.push((
            KEY_INDEXES,
            format!("the key index of {path} does not find all of its rows"),
        ));
    }
    Ok(())
}

/// Describes a primary key that two live rows of `parts` have, if there is one.
fn repeated_key(
    files: &TableFiles,
    parts: &[&(&Snapshot, Vec<Block>)],
    cancel: &Cancel,
) -> Result<Option<String>> {
    let schema = &parts[0].0.schema;
    if schema.primary_key.is_empty() {
        return Ok(None);
    }
    let target = Target::for_sorting(files.clone(), schema, cancel);
    let positions: Vec<_> = (0..schema.primary_key.len()).collect();
    let order = |rows: &Rows, _| {
        let values = rows.columns(&positions)?;
        let (keys, mut order) = (Keys::new(&values)?, rows.in_input_order());
        keys.sort(&mut order, target.pool());
        let repeat = order.windows(2).find(|pair| {
            keys.compare(pair[0] as usize, &keys, pair[1] as usize)
                .is_eq()
        });
        let Some(repeat) = repeat else {
            return Ok(order);
        };
        let shown = |column: &ArrayRef| describe_value(column, repeat[0] as usize);
        let shown: Vec<_> = values.iter().map(shown).collect();
        Err(Error::new(
            ErrorKind::DuplicateKey,
            format!("two rows have the key ({})", shown.join(", ")),
        ))
    };
    let sort = || {
        let mut sorter = Sorter::new(&target, positions.clone());
        for (snapshot, blocks) in parts {
            let key = snapshot.schema.primary_key.iter();
            let columns = key.map(|&id| snapshot.schema.column(id).cloned());
            let columns = columns.collect::<Result<Vec<_>>>()?;
            for block in blocks {
                let live = rows_except(&block.meta, &*files.mask(block)?);
                for batch in read_rows(files, &block.meta, &columns, live.as_ref())? {
                    sorter.buffer.push(batch?.1)?;
                }
                if sorter.is_full() {
                    sorter.spill(&order)?;
                }
            }
        }
        sorter.finish(&order, |rows| order(&rows, true).map(drop))
    };
    match sort() {
        Err(error) if error.kind() == ErrorKind::DuplicateKey => Ok(Some(error.to_string())),
        sorted => sorted.map(|()| None),
    }
}
