//! From changes in log order to each row's last state. Nothing here reads or writes a file.
//!
//! A *pass* applies the changes in order. Where it needs a stored row that has not been read, it
//! notes that and goes on. The caller reads all that was noted in bulk and starts another pass; the
//! first one that lacks nothing is exact. Whole rows without foreign-key actions take one pass,
//! partial rows two, and actions one more for each level that they reach.

mod actions;

use upfuse_storage::Result;

use self::actions::{AppliedAction, ParentChange};
use super::Followed;
use super::cells::{Batch, Cells, Row};
use super::link::{self, Link};
use super::log::{RowChange, TableLog};
use super::table::Table;
use crate::source::{Action, RowKind};

/// Tables whose changes are applied together.
pub(super) struct Coalescer<'a> {
    logs: &'a [TableLog],
    /// For each log its table and its rows, unless that table is no longer followed.
    logged: Vec<Option<(usize, Batch)>>,
    pub cells: Cells,
    pub tables: Vec<Table>,
    pub links: Vec<Link>,
    /// The position of the change that is being applied.
    change: usize,
    parent_changes: Vec<ParentChange>,
    /// By table and identity, the last action on each row.
    applied_actions: Vec<Vec<Option<AppliedAction>>>,
    scratch: Vec<u8>,
}

impl<'a> Coalescer<'a> {
    /// `reached` names the tables that foreign-key actions may start from or change.
    pub fn new(logs: &'a [TableLog], reached: &[String], followed: &Followed) -> Result<Self> {
        let mut names: Vec<_> = logs.iter().map(|log| &log.table.name).collect();
        names.extend(reached);
        names.sort_unstable();
        names.dedup();
        names.retain(|name| followed.tables.contains_key(*name));
        let tables = names.iter().map(|name| Table::new(&followed.tables[*name]));
        let mut tables: Vec<_> = tables.collect();
        let mut cells = Cells::default();
        let logged = logs.iter().map(|log| {
            let batch = cells.add(log.rows.columns().iter().map(Some))?;
            let table = names.binary_search(&&log.table.name).ok();
            Ok(table.map(|table| (table, batch)))
        });
        Ok(Self {
            logs,
            logged: logged.collect::<Result<_>>()?,
            cells,
            links: match reached.is_empty() {
                true => Vec::new(),
                false => link::between(&mut tables),
            },
            applied_actions: vec![Vec::new(); tables.len()],
            tables,
            change: 0,
            parent_changes: Vec::new(),
            scratch: Vec::new(),
        })
    }

    /// Runs one pass, and says whether it lacked no stored row.
    pub fn run_pass(&mut self, changes: &[RowChange]) -> bool {
        self.cells.forget_patches();
        self.tables.iter_mut().for_each(Table::start_pass);
        self.applied_actions.iter_mut().for_each(Vec::clear);
        for link in &mut self.links {
            link.start_pass(&self.cells, &self.tables[link.child]);
        }
        for (position, change) in changes.iter().enumerate() {
            self.change = position;
            if let Some((table, batch)) = self.logged[change.log as usize] {
                self.apply_change(table, &self.logs[change.log as usize], batch, change.row);
            }
        }
        self.tables.iter().all(|table| table.missing.is_empty())
            && self.links.iter().all(|link| link.missing.is_empty())
    }

    fn apply_change(&mut self, number: usize, log: &TableLog, batch: Batch, position: u32) {
        let (table, cells) = (&mut self.tables[number], &mut self.cells);
        let (row, origin) = (batch.row(position as usize), log.origins[position as usize]);
        let unchanged = log.unchanged(position);
        if table.is_replaying && !table.has_key() {
            return table
                .invalidate("it has no key, and changed while its copy was being caught up");
        }
        if origin.kind == RowKind::Insert {
            if unchanged.count() > 0 {
                table.invalidate("the log gave only part of a new row");
            }
            return self.add(number, row, 1);
        }
        let is_delete = origin.kind == RowKind::Delete;
        let before = match (position as usize).checked_sub(1) {
            _ if is_delete => Some(row),
            Some(before) if log.origins[before].kind == RowKind::Before => Some(batch.row(before)),
            _ => None,
        };
        let key = &table.source.key;
        let is_unknown = |column: usize| match before {
            Some(before) => log.lacks_old_values[column] && cells.value(before, column).is_none(),
            None => !key.contains(&column),
        };
        if before.is_none() && (key.is_empty() || unchanged.clone().any(|c| key.contains(&c))) {
            return table.invalidate("the log does not say which row an update changed");
        }
        let action_needs_more = |link: &Link| {
            link.action(is_delete) != Action::Nothing
                && link.parent_columns.iter().any(|&column| is_unknown(column))
        };
        let mut links = table.to_children.iter().map(|&link| &self.links[link]);
        let needs_present_row =
            unchanged.clone().any(is_unknown) || (origin.cascades && links.any(action_needs_more));

        let mut old = before.unwrap_or(row);
        let identity = table.identify(cells, old);
        if needs_present_row {
            old = table.whole_row(identity, old).unwrap_or(old);
        }
        table.count(identity, old, -1);
        let new = (!is_delete).then(|| match unchanged.clone().next() {
            None => row,
            Some(_) => {
                let kept = unchanged.map(|column| (column, Some((old, column))));
                cells.patch(row, table.source.columns.len(), kept)
            }
        });
        let has_children = !table.to_children.is_empty();
        if let Some(new) = new {
            self.add(number, new, 1);
        }
        if has_children {
            self.act_on_children(number, old, new, origin.cascades);
        }
    }

    fn add(&mut self, number: usize, row: Row, copies: i64) {
        let table = &mut self.tables[number];
        let identity = table.identify(&self.cells, row);
        table.count(identity, row, copies);
        for &link in &self.tables[number].to_parents {
            let link = &mut self.links[link];
            link.add_new_child(&self.cells, identity, row, &self.tables[link.parent]);
        }
    }
}
