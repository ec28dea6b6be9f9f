//! Applying schema changes. None rewrites a row; what would have to, invalidates the table.

use std::sync::Arc;

use upfuse_storage::transaction::{Alteration, Transaction};
use upfuse_storage::{
    ClusterTerm, ColumnDefinition, Error, ErrorKind, Result, TableDefinition, TableName,
};

use super::Applier;
use super::stored::{column_definition, create_table, describe, is_refusal};
use crate::source::{ColumnOrigin, SchemaChange, SourceTable};

impl Applier {
    /// Applies a schema change, which comes after all rows applied so far.
    pub fn change_schema(&mut self, change: SchemaChange) -> Result<()> {
        match change {
            SchemaChange::Create(table) => self.create(table)?,
            SchemaChange::Drop(name) => self.drop_table(&name)?,
            SchemaChange::Truncate(name) => {
                if let Some(followed) = self.followed.tables.get(&name) {
                    self.transaction.truncate_table(&followed.name)?;
                }
            }
            SchemaChange::DeleteRows { table, region } => self.delete_rows(&table, &region)?,
            SchemaChange::Alter { from, to, origins } => self.alter(&from, to, &origins)?,
            SchemaChange::Invalidated { table, reason } => self.invalidate(&table, &reason),
            SchemaChange::Block(block) => self.invalidate(&block.table, &block.what),
        }
        self.invalidated.extend(self.followed.invalidate_orphans());
        Ok(())
    }

    fn create(&mut self, table: Arc<SourceTable>) -> Result<()> {
        let name = self.followed.schemas.target_of(&table.name);
        let refusal = match self.knows(&table.name) {
            true => Some("it was created again while it was being copied".into()),
            false => self.attempt(|transaction| create_table(transaction, &name, &table))?,
        };
        match refusal {
            Some(reason) => self.invalidate(&table.name, &reason),
            None => self.followed.add(table, false),
        }
        Ok(())
    }

    fn drop_table(&mut self, name: &str) -> Result<()> {
        self.followed.uncopied.remove(name);
        self.invalidated
            .retain(|invalidated| invalidated.table != name);
        self.followed.tables.remove(name);
        let stored = self.followed.schemas.target_of(name);
        // A source may tell apart names that differ only in letter case.
        let entry = self.transaction.entry(&stored);
        if entry.is_some_and(|entry| entry.name == stored.table && entry.view.is_none()) {
            self.transaction.drop_table(&stored)?;
        }
        Ok(())
    }

    fn alter(&mut self, from: &str, to: Arc<SourceTable>, origins: &[ColumnOrigin]) -> Result<()> {
        let is_renamed = from != to.name;
        let is_name_taken = is_renamed && self.knows(&to.name);
        let reason = match self.followed.tables.get(from).cloned() {
            Some(followed) if !(followed.is_replaying || is_name_taken) => {
                let target = self.followed.schemas.target_of(&to.name);
                let change = |transaction: &_| {
                    alter_table(transaction, (&followed.name, &target), &to, origins)
                };
                let Some(reason) = self.attempt(change)? else {
                    self.followed.tables.remove(from);
                    self.followed.add(to, false);
                    return Ok(());
                };
                reason
            }
            _ => "it was altered while it was being copied".into(),
        };
        self.invalidate(from, &reason);
        if is_renamed {
            self.invalidate(&to.name, &reason);
        }
        Ok(())
    }

    fn knows(&self, table: &str) -> bool {
        self.followed.tables.contains_key(table) || self.followed.uncopied.contains(table)
    }

    /// Makes a change whole, or else not at all and says why storage refused it.
    fn attempt(&self, change: impl FnOnce(&Transaction) -> Result<()>) -> Result<Option<String>> {
        let savepoint = self.transaction.savepoint();
        match change(&self.transaction) {
            Err(error) if is_refusal(&error) => {
                self.transaction.restore(savepoint);
                Ok(Some(error.to_string()))
            }
            outcome => outcome.map(|()| None),
        }
    }
}

fn alter_table(
    transaction: &Transaction,
    (name, target): (&TableName, &TableName),
    to: &SourceTable,
    origins: &[ColumnOrigin],
) -> Result<()> {
    let before = transaction.table(name)?.definition();
    for alteration in alterations(&before, to, origins)? {
        transaction.alter_table(name, &alteration)?;
    }
    describe(transaction, name, to)?;
    if name != target {
        transaction.rename_table(name, target)?;
    }
    Ok(())
}

/// The steps from the columns of `before` to those of `to`.
fn alterations(
    before: &TableDefinition,
    to: &SourceTable,
    origins: &[ColumnOrigin],
) -> Result<Vec<Alteration>> {
    let successors = successors(before, to, origins)?;
    let successor = |old: usize| successors[old].map(|new| &to.columns[new]);
    // Names may be swapped or reused, so those that end get temporary names first. No source allows
    // NUL.
    let aside = |old: usize| format!("\0{old}");
    let (mut steps, mut later) = (Vec::new(), Vec::new());

    let keeps = |name: &String, is_in_sql: bool| {
        let mut columns = before.columns.iter().enumerate();
        let (old, column) = columns.find(|(_, column)| column.name == *name)?;
        let new = successor(old)?;
        (!is_in_sql || (new.name == column.name && new.column_type == column.column_type))
            .then_some(())
    };
    let survives = |term: &&ClusterTerm| match term {
        ClusterTerm::Column(name)
        | ClusterTerm::YearMonth(name)
        | ClusterTerm::YearMonthDay(name) => keeps(name, false).is_some(),
        ClusterTerm::Sql { columns, .. } => columns.iter().all(|name| keeps(name, true).is_some()),
        _ => true,
    };
    let terms: Vec<_> = before.cluster_by.iter().filter(survives).cloned().collect();
    if terms != before.cluster_by {
        steps.push(Alteration::ClusterBy(terms));
    }

    for (old, column) in before.columns.iter().enumerate() {
        let new = successor(old);
        if new.is_none_or(|new| new.name != column.name) {
            steps.push(Alteration::RenameColumn {
                from: column.name.clone(),
                to: aside(old),
            });
            later.push(match new {
                None => Alteration::DropColumn(aside(old)),
                Some(new) => Alteration::RenameColumn {
                    from: aside(old),
                    to: new.name.clone(),
                },
            });
        }
        if let Some(new) = new {
            let mut definition = column_definition(new);
            // A column that stops taking NULL holds none, and storage need not know.
            definition.nullable |= column.nullable;
            if (&definition.column_type, definition.nullable)
                != (&column.column_type, column.nullable)
            {
                later.push(Alteration::ModifyColumn(definition));
            }
        }
    }
    for (column, origin) in to.columns.iter().zip(origins) {
        if let ColumnOrigin::Added(value) = origin {
            let mut with_value: ColumnDefinition = column_definition(column);
            with_value.default_value = Some(value.clone());
            steps.push(Alteration::AddColumn {
                column: with_value,
                position: None,
            });
            // The value is that of the older rows, and may not be the source's default.
            later.push(Alteration::ModifyColumn(column_definition(column)));
        }
    }
    steps.extend(later);
    let kept = successors.iter().flatten();
    if !kept.clone().copied().eq(0..kept.count()) {
        let names = to.columns.iter().map(|column| column.name.clone());
        steps.push(Alteration::OrderColumns(names.collect()));
    }
    Ok(steps)
}

/// For each column of `before`, its position in `to`. Fails unless the key stays the same.
fn successors(
    before: &TableDefinition,
    to: &SourceTable,
    origins: &[ColumnOrigin],
) -> Result<Vec<Option<usize>>> {
    let refused = |reason| Err(Error::new(ErrorKind::Unsupported, reason));
    let mut successors = vec![None; before.columns.len()];
    let is_placed = |(new, origin): (usize, &ColumnOrigin)| match origin {
        ColumnOrigin::Kept(old) => successors
            .get_mut(*old)
            .is_some_and(|successor| successor.replace(new).is_none()),
        ColumnOrigin::Added(_) => true,
    };
    if origins.len() != to.columns.len() || !origins.iter().enumerate().all(is_placed) {
        return refused("its new columns do not follow from its old ones");
    }
    let columns = before.columns.iter().zip(&successors);
    let mut key = columns.filter(|(column, _)| before.primary_key.contains(&column.name));
    let stays = key.all(|(_, new)| new.is_some_and(|new| to.key.contains(&new)));
    if !stays || before.primary_key.len() != to.key.len() {
        return refused("its key changed");
    }
    Ok(successors)
}
