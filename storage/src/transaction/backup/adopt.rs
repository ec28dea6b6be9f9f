//! The commit that gives a backup the state of its original.

use std::sync::Arc;

use crate::format::catalog::{Catalog, TableRecord};
use crate::format::paths::TableId;
use crate::format::position::Position;
use crate::format::snapshot::{Publication, Snapshot};
use crate::transaction::draft::Draft;
use crate::{Result, TableName, delta};

/// Makes the draft hold the live tables of `source`, as `snapshots` has them, the states that were
/// `carried` for its streams, and nothing else.
pub(super) fn adopt(
    draft: &mut Draft,
    source: &Catalog,
    snapshots: &[Arc<Snapshot>],
    carried: &[Position],
) -> Result<()> {
    let (own, number) = (draft.catalog.clone(), draft.number());
    let mut catalog = source.flattened();
    for (database, _) in &source.dropped_databases {
        catalog.purge_database(database);
    }
    let all: Vec<TableId> = source.tables.iter().map(|(table, _)| *table).collect();
    all.into_iter()
        .for_each(|table| catalog.remove_table(table));
    (catalog.orphans_before_us, catalog.expiry) = (own.orphans_before_us, own.expiry.clone());
    // The VACUUM that follows removes those that stay dropped.
    let dropped = Some((TableName::new("", ""), draft.now_us()));
    for (table, record) in own.tables.iter() {
        let dropped = dropped.clone();
        catalog.tables.insert(
            *table,
            TableRecord {
                dropped,
                ..record.clone()
            },
        );
    }
    // Each of these may bring back files that the copy's earlier state lacked.
    let add_state = |catalog: &mut Catalog, position: Position| {
        let (table, current) = (position.table, position.at);
        let record = match catalog.tables.get(&table) {
            Some(earlier) => TableRecord {
                current,
                restores: [&earlier.restores[..], &[current.commit]].concat(),
                ..earlier.clone()
            },
            None => TableRecord {
                current,
                oldest: current.commit,
                restores: Vec::new(),
                dropped: dropped.clone(),
                publication: None,
                retention: None,
                predecessor: None,
            },
        };
        catalog.tables.insert(table, record);
    };
    let mut positions = carried.to_vec();
    for position in carried {
        add_state(&mut catalog, *position);
        let publication = own
            .tables
            .get(&position.table)
            .and_then(|it| it.publication);
        catalog.set_current(position.table, position.at, delta::ended(publication, true));
    }
    for snapshot in snapshots {
        // The copy's Delta log has its own versions: one for each run.
        let publication = own
            .tables
            .get(&snapshot.table)
            .and_then(|it| it.publication);
        let publication = delta::next_publication(publication, &snapshot.schema);
        let snapshot = copied(draft, snapshot, publication);
        let position = Position::of(&snapshot, number);
        add_state(&mut catalog, position);
        catalog.set_current(position.table, position.at, publication);
        if let Some(record) = catalog.tables.get_mut(&position.table) {
            (record.dropped, record.retention) = (None, snapshot.schema.retention()?);
        }
        positions.push(position);
        draft.put(snapshot);
    }
    move_streams(&mut catalog, &positions);
    *draft.catalog_mut() = catalog;
    Ok(())
}

/// Snapshots have other ids and commits in the copy.
fn move_streams(catalog: &mut Catalog, positions: &[Position]) {
    let moved = catalog.streams.iter().filter_map(|(key, stream)| {
        let old = stream.position?;
        Some((
            key.clone(),
            *positions.iter().find(|new| old.has_same_rows(new))?,
        ))
    });
    for (key, position) in moved.collect::<Vec<_>>() {
        if let Some(stream) = catalog.streams.get_mut(&key) {
            stream.position = Some(position);
        }
    }
}

/// `snapshot` as the copy holds it, after the table's state of the last run.
pub(super) fn copied(
    copy: &Draft,
    snapshot: &Snapshot,
    publication: Option<Publication>,
) -> Arc<Snapshot> {
    let earlier = copy.base.catalog.tables.get(&snapshot.table);
    Arc::new(Snapshot {
        id: copy.workspace.store.new_id(),
        previous: earlier.map(|record| record.current),
        writes: Vec::new(),
        rewritten: Vec::new(),
        moves: Default::default(),
        prepared_writes: Vec::new(),
        publication,
        base: Default::default(),
        ..snapshot.clone()
    })
}
