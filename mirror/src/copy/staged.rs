//! Tables in the staging database, and how far the copy of each has come.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use upfuse_storage::transaction::Transaction;
use upfuse_storage::{Result, TableName};

use crate::apply::{create_table, description, keep_layout, stored_tables};
use crate::context::Context;
use crate::source::{KeyRange, Position, SourceTable};
use crate::state::{decode, encode};
use crate::visible::{EXACT_AT, drop_hidden};

const PLAN: &str = "mirror/plan";

pub(super) type StagedTables = BTreeMap<String, Staged>;

pub(super) struct Staged {
    pub name: TableName,
    pub table: Arc<SourceTable>,
    pub plan: Plan,
    /// For each range that is finished, the order of the position at which it was read.
    pub copied: Vec<Option<u64>>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Plan {
    /// No stored row is older. The log from here on brings the table up to date.
    pub since: Position,
    pub ranges: Vec<KeyRange>,
    /// The last snapshot that ranges were read at, if that is not `since`.
    #[serde(default)]
    pub newest: Option<Position>,
}

impl Staged {
    pub fn all(context: &Context, transaction: &Transaction) -> Result<StagedTables> {
        let mut all = BTreeMap::new();
        for table in stored_tables(transaction, &context.staged())? {
            let name = TableName::new(&context.staging, &table.name);
            let state = transaction.table(&name)?;
            let plan: Plan = decode(state.property(PLAN).unwrap_or_default())?;
            let order = |range| state.property(&range_key(range)).map(decode).transpose();
            let copied = (0..plan.ranges.len()).map(order).collect::<Result<_>>()?;
            let staged = Self {
                name,
                table,
                plan,
                copied,
            };
            all.insert(staged.table.name.clone(), staged);
        }
        Ok(all)
    }

    /// An empty table, in place of any other of its name.
    pub fn create(
        context: &Context,
        transaction: &Transaction,
        table: Arc<SourceTable>,
        plan: Plan,
    ) -> Result<Self> {
        let name = TableName::new(&context.staging, &table.name);
        drop_hidden(context, transaction, &name)?;
        create_table(transaction, &name, &table)?;
        let earlier = TableName::new(&context.retired, &table.name);
        if transaction.entry(&earlier).is_some() {
            keep_layout(transaction, &earlier, &name)?;
        }
        let staged = Self {
            name,
            table,
            copied: vec![None; plan.ranges.len()],
            plan,
        };
        staged.store_plan(transaction).map(|()| staged)
    }

    pub fn store_plan(&self, transaction: &Transaction) -> Result<()> {
        transaction.set_table_property(&self.name, PLAN, Some(&encode(&self.plan)?))
    }

    pub fn finish_range(&self, transaction: &Transaction, range: usize, order: u64) -> Result<()> {
        transaction.set_table_property(&self.name, &range_key(range), Some(&encode(&order)?))
    }

    pub fn is_complete(&self) -> bool {
        self.copied.iter().all(Option::is_some)
    }

    pub fn finished_ranges(&self) -> usize {
        self.copied.iter().flatten().count()
    }

    /// Whether some rows are newer than `since`, so that the log repeats changes that they hold.
    pub fn is_mixed(&self) -> bool {
        let mut orders = self.copied.iter().flatten();
        orders.any(|&order| order > self.plan.since.order)
    }

    /// Moves the table into view, with the history of its last copy in place of the half-copied
    /// snapshots.
    pub fn make_visible(&self, context: &Context, transaction: &Transaction) -> Result<()> {
        transaction.set_table_property(&self.name, PLAN, None)?;
        for range in 0..self.copied.len() {
            transaction.set_table_property(&self.name, &range_key(range), None)?;
        }
        transaction.forget_history(&self.name)?;
        let earlier = TableName::new(&context.retired, &self.table.name);
        if let Some(exact_at) = last_exact_commit(context, transaction, &earlier)? {
            transaction.continue_history(&self.name, &earlier, exact_at)?;
        }
        let visible_name = context.schemas().target_of(&self.table.name);
        transaction.rename_table(&self.name, &visible_name)
    }
}

/// `None` if there is no such retired table, or it holds a column that has been excluded since.
fn last_exact_commit(
    context: &Context,
    transaction: &Transaction,
    retired: &TableName,
) -> Result<Option<u64>> {
    if transaction.entry(retired).is_none() {
        return Ok(None);
    }
    let state = transaction.table(retired)?;
    let (Some(table), Some(selection)) = (description(&state)?, context.selection.get()) else {
        return Ok(None);
    };
    let is_selected = (table.columns.iter()).all(|it| selection.has_column(&table.name, &it.name));
    let exact_at = state.property(EXACT_AT).filter(|_| is_selected);
    exact_at.map(decode).transpose()
}

/// The other tables whose changes reach `table` through foreign-key actions.
pub(super) fn parents(table: &SourceTable) -> impl Iterator<Item = &String> {
    let all = table.foreign_keys.iter().map(|key| &key.parent);
    all.filter(|parent| **parent != table.name)
}

/// Takes out each table that has a parent which `is_missing`, until none has. Gives those tables.
pub(super) fn remove_orphans(
    tables: &mut StagedTables,
    is_missing: impl Fn(&StagedTables, &Staged, &str) -> bool,
) -> Vec<Staged> {
    let mut orphans = Vec::new();
    loop {
        let is_orphan =
            |child: &&Staged| parents(&child.table).any(|parent| is_missing(tables, child, parent));
        let Some(orphan) = tables.values().find(is_orphan) else {
            return orphans;
        };
        let name = orphan.table.name.clone();
        orphans.extend(tables.remove(&name));
    }
}

fn range_key(range: usize) -> String {
    format!("mirror/copied/{range}")
}
