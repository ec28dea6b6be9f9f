//! The tables that readers see, the position at which they all stand, and the times that go with
//! it.

use upfuse_storage::mirrors::{HiddenTable, MirrorRecord};
use upfuse_storage::transaction::Transaction;
use upfuse_storage::{Error, ErrorKind, Result, TableName};

use super::apply::{Followed, Invalidated, stored_tables};
use super::context::{Context, hidden_databases};
use super::source::{Block, Position};
use super::state::MirrorState;

/// The property of a retired table that gives the last commit at which it was exact.
pub(super) const EXACT_AT: &str = "mirror/exact-at";

/// Bounds on when some changes were committed, by the source's clock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Span {
    pub first_us: i64,
    pub last_us: i64,
}

/// After a failed commit it must be loaded again.
pub(super) struct Visible {
    pub state: MirrorState,
    pub record: MirrorRecord,
    pub followed: Followed,
}

impl Visible {
    pub fn load(context: &Context, transaction: &Transaction) -> Result<Self> {
        let database = &context.database;
        let missing = || {
            let message = format!("the stored state of the mirror of {database} is incomplete");
            Error::new(ErrorKind::Damaged, message)
        };
        let state = MirrorState::of(transaction, database)?.ok_or_else(missing)?;
        let record = MirrorRecord::of(transaction, database)?.ok_or_else(missing)?;
        let schemas = &state.selection.schemas;
        let mut followed = Followed::new(schemas, stored_tables(transaction, schemas)?);
        let copying = record.copying.iter();
        followed.uncopied = copying.map(|(table, _)| table.clone()).collect();
        Ok(Self {
            state,
            record,
            followed,
        })
    }

    pub fn store(&mut self, context: &Context, transaction: &Transaction) -> Result<()> {
        let Followed {
            tables, uncopied, ..
        } = &mut self.followed;
        uncopied.retain(|table| !tables.contains_key(table));
        let copying = &mut self.record.copying;
        copying.retain(|(table, _)| uncopied.contains(table));
        let mut earlier = std::mem::take(&mut self.record.hidden);
        for (name, _) in &self.record.copying {
            let known = earlier.iter().position(|hidden| hidden.name == *name);
            let known = known.map(|at| earlier.swap_remove(at));
            (self.record.hidden).push(known.unwrap_or_else(|| hidden_table(context, name, None)));
        }
        context.live.show(&self.record);
        if let Some(selection) = context.selection.get() {
            self.state.selection.withheld = selection.withheld.clone();
        }
        let polls = &context.live.polls;
        self.record.clock_offset_us = polls.clock_offset_us();
        self.record.safe_us = polls.safe_us().unwrap_or(0).max(self.record.safe_us);
        self.state.store(transaction, &context.database)?;
        self.record.store(transaction)
    }

    pub fn move_to(&mut self, position: Position) {
        self.record.position.clone_from(&position.text);
        self.state.position = Some(position);
    }

    /// Notes that the next commit changes what readers see.
    pub fn add_batch(&mut self, context: &Context, span: Span) {
        let record = &mut self.record;
        // A time that was called safe must go on meaning the same commit.
        let after_safe_us = context.live.polls.safe_us().map_or(0, |safe| safe + 1);
        let exact_us = record
            .hidden
            .iter()
            .filter_map(|it| it.exact_until_us)
            .max();
        let after_safe_us = after_safe_us.max(exact_us.map_or(0, |exact| exact + 1));
        record.batch += 1;
        record.first_change_us = record.first_change_us.max(span.first_us);
        let not_before_us = record.first_change_us.max(record.last_change_us);
        record.last_change_us = span.last_us.max(not_before_us).max(after_safe_us);
    }

    /// As `add_batch`, for a change that is the mirror's own doing.
    pub fn add_batch_now(&mut self, context: &Context) {
        let time_us = context.live.polls.safe_us().unwrap_or(0);
        let (first_us, last_us) = (time_us, time_us);
        self.add_batch(context, Span { first_us, last_us });
    }

    /// Stops following a table, which is then copied again.
    pub fn invalidate(
        &mut self,
        context: &Context,
        transaction: &Transaction,
        table: &str,
        reason: &str,
    ) -> Result<()> {
        let invalidated = self.followed.invalidate(table, reason);
        self.hide(context, transaction, invalidated)
    }

    /// Keeps a table from being copied. The caller invalidates it.
    pub fn block(&mut self, context: &Context, block: &Block) {
        if block.needs_resync {
            let stored = (block.what.clone(), context.text_of(block.fix.clone()));
            self.state.blocks.insert(block.table.clone(), stored);
        } else {
            context.blocks.add(block);
        }
    }

    /// Takes tables out of view, so that fresh reads of them fail until they have been copied.
    pub fn hide(
        &mut self,
        context: &Context,
        transaction: &Transaction,
        invalidated: Vec<Invalidated>,
    ) -> Result<()> {
        for Invalidated { table, reason } in invalidated {
            if retire_table(context, transaction, &table)? {
                context.note(&format!("Copying table {table} again: {reason}"));
                let (record, polls) = (&mut self.record, &context.live.polls);
                let safe_us = polls.safe_us().unwrap_or(0).max(record.safe_us);
                let exact_us = Some(safe_us.max(record.last_change_us));
                record.hidden.retain(|hidden| hidden.name != table);
                record.hidden.push(hidden_table(context, &table, exact_us));
            }
            self.await_copy(&table, &reason);
        }
        Ok(())
    }

    /// Keeps stale reads from going back to the last state of a table that was just hidden.
    pub fn withdraw(&mut self, table: &str) {
        self.record.hidden.retain(|hidden| hidden.name != table);
    }

    /// Names a table that is not in view among those being copied.
    pub fn await_copy(&mut self, table: &str, reason: &str) {
        self.followed.uncopied.insert(table.to_owned());
        let copying = &mut self.record.copying;
        if !copying.iter().any(|(name, _)| name == table) {
            copying.push((table.to_owned(), reason.to_owned()));
        }
    }
}

fn hidden_table(context: &Context, name: &str, exact_until_us: Option<i64>) -> HiddenTable {
    let TableName { database, table } = context.schemas().target_of(name);
    HiddenTable {
        name: name.to_owned(),
        database,
        table,
        exact_until_us,
    }
}

/// Returns whether the table was in view.
pub(super) fn retire_table(
    context: &Context,
    transaction: &Transaction,
    table: &str,
) -> Result<bool> {
    let visible_name = context.schemas().target_of(table);
    // A table whose name differs only by case is another table on the source.
    if transaction
        .entry(&visible_name)
        .is_none_or(|entry| entry.name != visible_name.table || entry.view.is_some())
    {
        return Ok(false);
    }
    let hidden = TableName::new(&context.retired, table);
    drop_hidden(context, transaction, &hidden)?;
    // This commit may leave it with a part of a source transaction.
    let exact_at = transaction.base_commit().to_string();
    transaction.set_table_property(&visible_name, EXACT_AT, Some(&exact_at))?;
    transaction
        .rename_table(&visible_name, &hidden)
        .map(|()| true)
}

pub(super) fn drop_if_present(transaction: &Transaction, name: &TableName) -> Result<()> {
    match transaction.entry(name) {
        Some(_) => transaction.drop_table(name),
        None => Ok(()),
    }
}

/// Drops a staged or retired table, if it is there. Retention and erasure go by the name that a
/// table was dropped under, so it first gets its own, in a hidden database of its target.
pub(super) fn drop_hidden(
    context: &Context,
    transaction: &Transaction,
    name: &TableName,
) -> Result<()> {
    let target = context.schemas().target_of(&name.table);
    if transaction.entry(name).is_none() || target == TableName::new(&context.database, &name.table)
    {
        return drop_if_present(transaction, name);
    }
    let [_, retired] = hidden_databases(&target.database);
    create_hidden(transaction, &retired)?;
    let last = TableName::new(retired, target.table);
    transaction.rename_table(name, &last)?;
    transaction.drop_table(&last)
}

pub(super) fn create_hidden(transaction: &Transaction, database: &str) -> Result<()> {
    if transaction.database(database).is_none() {
        transaction.create_database(database)?;
    }
    transaction.set_owner(database, Some("a mirror"))?;
    transaction.set_hidden(database, true)
}

/// Drops the tables of a hidden `database` that are not to be kept.
pub(super) fn retain_tables(
    context: &Context,
    transaction: &Transaction,
    database: &str,
    keeps: impl Fn(&str) -> bool,
) -> Result<()> {
    let entries = transaction.entries(database)?.into_iter();
    let mut unwanted = entries.filter(|entry| !keeps(&entry.name));
    unwanted.try_for_each(|entry| {
        drop_hidden(context, transaction, &TableName::new(database, entry.name))
    })
}
