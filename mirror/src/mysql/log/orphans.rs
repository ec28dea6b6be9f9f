//! Finds out when MySQL does not carry out a foreign key's action that the mirror does.
//!
//! After one ALTER has renamed and rebuilt a parent, InnoDB can ignore the keys that refer to it
//! until the server restarts. Neither the catalog nor the log shows that. So the values that
//! parents have lost are looked up on the source: a child that still has one, and no parent, was
//! left alone, unless a client has since written one of the two without `foreign_key_checks`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;

use super::actions::{acting_rows, referred_columns};
use super::event::{self, Event};
use super::rows::{Buffers, Decoder, RowsEvent};
use super::table_map::{TABLE_ID_BYTES, mapped_name};
use super::transactions::{PATIENTLY, Step, Transactions};
use crate::mysql::bytes::Bytes;
use crate::mysql::catalog::Catalog;
use crate::mysql::client::{Client, Failure, NO_SUCH_TABLE, quoted};
use crate::mysql::position::BinlogPosition;
use crate::mysql::schema::Definition;
use crate::mysql::server::{Server, ask_log_end};
use crate::mysql::values::cell_to_sql;
use crate::source::{Changes, ForeignKey, Result, TableChanges};

/// A key that does not act stays so, and a sample is enough.
const SAMPLE_BYTES: usize = 64 << 10;
const SAMPLE_VALUES: usize = 1000;
const INTERVAL: Duration = Duration::from_secs(1);
const NO_SUCH_COLUMN: u16 = 1054;

#[derive(Default)]
pub(super) struct OrphanCheck {
    /// By parent, its first deletes and its first updates since the last check, and where they start.
    samples: BTreeMap<String, ([Sample; 2], BinlogPosition)>,
    /// By parent, the order of a write without checks that explains the orphans of earlier samples.
    unchecked_at: BTreeMap<String, u64>,
    checked_at: Option<Instant>,
    client: Option<Client>,
}

#[derive(Default)]
struct Sample {
    events: Vec<(Arc<Decoder>, Event)>,
    bytes: usize,
}

impl OrphanCheck {
    /// The event is decoded again only when it is checked, which few are while catching up.
    pub fn add(
        &mut self,
        decoder: &Arc<Decoder>,
        event: &Event,
        is_update: bool,
        after: &BinlogPosition,
    ) {
        let parent = &decoder.table().name;
        let Some((samples, _)) = self.samples.get_mut(parent) else {
            self.samples
                .insert(parent.clone(), (Default::default(), after.clone()));
            return self.add(decoder, event, is_update, after);
        };
        let sample = &mut samples[usize::from(is_update)];
        if sample.bytes < SAMPLE_BYTES {
            sample.bytes += event.bytes().len();
            sample.events.push((decoder.clone(), event.clone()));
        }
    }

    pub fn rename(&mut self, from: &str, to: &str) {
        let moved = self.samples.remove(from);
        self.samples
            .extend(moved.map(|samples| (to.into(), samples)));
    }

    #[inline]
    pub fn is_due(&self) -> bool {
        !self.samples.is_empty() && self.checked_at.is_none_or(|at| at.elapsed() >= INTERVAL)
    }

    /// Invalidates the children that were left alone.
    pub fn run(&mut self, server: &Server, catalog: &mut Catalog) -> Result<()> {
        for (parent, (samples, start)) in std::mem::take(&mut self.samples) {
            self.checked_at = Some(Instant::now());
            if self.unchecked_at.get(&parent) >= Some(&start.order()) {
                continue;
            }
            let (name, mut changes) = (server.scope.locate(&parent), Changes::default());
            for (decoder, event) in samples.iter().flat_map(|sample| &sample.events) {
                if let Some(rows) = RowsEvent::read(event)? {
                    decoder.decode(&rows, &mut changes, &mut Buffers::default())?;
                }
            }
            let (mut broken, mut is_behind) = (Vec::new(), false);
            for mut changes in changes.take() {
                let rows = changes.rows.finish()?;
                for (child, key) in catalog.keys_to(&name) {
                    let paths = [&child.table.name, &parent].map(|it| server.path(it));
                    let Some(sql) = orphan_query(&changes, &rows, key, paths)? else {
                        continue;
                    };
                    match self.finds_row(server, &sql) {
                        Ok(found) => broken.extend(found.then(|| child.table.name.clone())),
                        Err(Failure::Broken(fault)) => return Err(fault),
                        Err(refusal) => {
                            is_behind |= refusal.is_any_of(&[NO_SUCH_TABLE, NO_SUCH_COLUMN])
                        }
                    }
                }
            }
            let reason = format!(
                "MySQL did not act on its foreign key to {parent}, and will not until that key is \
                 dropped and added again"
            );
            for child in broken {
                match unchecked_write(server, &start, [&parent, &child])? {
                    Some(order) => drop(self.unchecked_at.insert(parent.clone(), order)),
                    None => catalog.invalidate_followed(&server.scope.locate(&child), &reason),
                }
            }
            // The log has yet to tell of the new names.
            if is_behind {
                self.samples.insert(parent, (samples, start));
            }
        }
        Ok(())
    }

    fn finds_row(&mut self, server: &Server, sql: &str) -> Result<bool, Failure> {
        // The connection may have been idle for long.
        let answer = match self.client.as_mut().map(|client| client.query(sql)) {
            None | Some(Err(Failure::Broken(_))) => {
                let client = self.client.insert(server.connect_to_current()?);
                client.query(&format!(
                    "SET lock_wait_timeout = 1, max_execution_time = 2000; {sql}"
                ))
            }
            Some(answer) => answer,
        };
        Ok(!answer?.rows.is_empty())
    }
}

/// The order of the first transaction from `start` on that wrote one of `tables` without checks.
fn unchecked_write(
    server: &Server,
    start: &BinlogPosition,
    tables: [&String; 2],
) -> Result<Option<u64>> {
    let (scope, end) = (
        &server.scope,
        ask_log_end(&mut server.connect_to_current()?)?.order(),
    );
    let tables = tables.map(|name| scope.key(&scope.locate(name)));
    let (mut log, mut ids) = (Transactions::open(server, start.clone())?, Vec::new());
    while log.position.order() < end {
        match log.next(PATIENTLY)? {
            Some(Step::Boundary { .. }) => ids.clear(),
            Some(Step::Event) if log.event.code() == event::TABLE_MAP => {
                let id = Bytes(log.event.body()).integer(TABLE_ID_BYTES)?;
                ids.extend(
                    tables
                        .contains(&scope.key(&mapped_name(&log.event)?))
                        .then_some(id),
                );
            }
            Some(Step::Event) => {
                let rows = RowsEvent::read(&log.event)?;
                if rows.is_some_and(|rows| !rows.cascades && ids.contains(&rows.table_id)) {
                    return Ok(Some(log.position.order()));
                }
            }
            _ => {}
        }
    }
    Ok(None)
}

/// A query of a child that holds one of the values which these rows lost, and has no parent.
fn orphan_query(
    changes: &TableChanges,
    rows: &RecordBatch,
    key: &ForeignKey,
    [child, parent]: [String; 2],
) -> Result<Option<String>> {
    let definition = Definition::of(&changes.table)?;
    let kind = |name: &String| Some(&definition.column(name)?.kind);
    let kinds: Option<Vec<_>> = key.parent_columns.iter().map(kind).collect();
    let Some((columns, kinds)) = referred_columns(changes, key).zip(kinds) else {
        return Ok(None);
    };
    let mut tuples = Vec::new();
    for row in acting_rows(changes, rows, key)?
        .into_iter()
        .take(SAMPLE_VALUES)
    {
        if columns
            .iter()
            .all(|&column| rows.column(column).is_valid(row))
        {
            let cell = |(&column, kind): (&usize, &&_)| cell_to_sql(kind, rows.column(column), row);
            let cells: Result<Vec<_>, _> = columns.iter().zip(&kinds).map(cell).collect();
            tuples.push(format!("({})", cells?.join(", ")));
        }
    }
    let held: Vec<_> = key
        .columns
        .iter()
        .map(|it| format!("c.{}", quoted(it)))
        .collect();
    let equal = |(held, referred): (_, &String)| format!("p.{} = {held}", quoted(referred));
    let join: Vec<_> = held.iter().zip(&key.parent_columns).map(equal).collect();
    Ok((!tuples.is_empty()).then(|| {
        format!(
            "SELECT 1 FROM {child} c WHERE ({}) IN ({}) \
             AND NOT EXISTS (SELECT /*+ NO_SEMIJOIN() */ 1 FROM {parent} p WHERE {}) LIMIT 1",
            held.join(", "),
            tuples.join(", "),
            join.join(" AND ")
        )
    }))
}
