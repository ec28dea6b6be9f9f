//! ALTER TABLE. Most changes touch only metadata; the rest write the rows again.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::compute::{cast, max};
use arrow::datatypes::{DataType, UInt64Type};
use datafusion::sql::sqlparser::ast::Expr;
use upfuse_storage::replace::WriteMode;
use upfuse_storage::transaction::{Alteration, Redo, TableState};
use upfuse_storage::{ClusterTerm, ColumnDefinition, ErrorKind, TableDefinition, TableName};
use upfuse_syntax::{
    self as parse, Cell, Column, ColumnChange, Dialect, Name, Position, Stored, TableChange,
};

use super::catalog::changeable;
use super::create;
use crate::context::Context;
use crate::convert::Converter;
use crate::error::{Result, invalid, unsupported};
use crate::plan::{self, Order, Planner};
use crate::scan::StoredTable;
use crate::system;
use crate::write::{self, InputRows, RowBuilder, RunMode, column_position, find_column};

const DEFAULT_BLOCK_ROWS: u32 = 131_072;

pub(super) fn run(
    context: &Context,
    table: &Name,
    if_exists: bool,
    changes: &[TableChange],
) -> Result<()> {
    let mut name = changeable(context, table)?;
    if if_exists && context.transaction.entry(&name).is_none() {
        return Ok(());
    }
    for (number, change) in changes.iter().enumerate() {
        if let TableChange::Rename(to) = change {
            let to = to.within(&name.database);
            system::refuse_change(&to.database)?;
            context.transaction.rename_table(&name, &to)?;
            name = to;
        } else {
            let definition = context.transaction.table(&name)?.definition();
            Table {
                context,
                name: &name,
                definition,
                is_first: number == 0,
            }
            .change(change)?;
        }
    }
    Ok(())
}

struct Table<'a> {
    context: &'a Context<'a>,
    name: &'a TableName,
    definition: TableDefinition,
    /// Whether no earlier change of the statement has touched the table.
    is_first: bool,
}

impl Table<'_> {
    fn change(mut self, change: &TableChange) -> Result<()> {
        let (context, transaction) = (self.context, &self.context.transaction);
        match change {
            TableChange::AddColumn {
                column,
                if_missing: true,
                ..
            } if self.has(&column.name) => Ok(()),
            TableChange::AddColumn {
                column, position, ..
            } => self.add_column(column, position),
            TableChange::DropColumn {
                name,
                if_exists: true,
            } if !self.has(name) => Ok(()),
            TableChange::DropColumn { name, .. } => {
                let position = find_column(&self.definition, name);
                if position.is_some_and(|at| self.definition.columns[at].auto_increment) {
                    transaction.restart_auto_increment(self.name, 0)?;
                }
                self.alter(Alteration::DropColumn(name.clone()))
            }
            TableChange::RenameColumn { from, to } => self.alter(Alteration::RenameColumn {
                from: from.clone(),
                to: to.clone(),
            }),
            TableChange::ChangeColumn { name, change } => self.change_column(name, change),
            TableChange::PrimaryKey(key) => {
                self.set_primary_key(key)?;
                self.rewrite()
            }
            TableChange::ClusterBy(terms) => self.alter(Alteration::ClusterBy(
                create::cluster_key(&self.definition, terms)?,
            )),
            TableChange::SetOptions(options) => self.change_options(|definition| {
                options
                    .iter()
                    .try_for_each(|(name, value)| create::set_option(definition, name, value))
            }),
            TableChange::UnsetOptions(names) => self.change_options(|definition| {
                for name in names {
                    match name.to_lowercase().as_str() {
                        "row_per_block" => definition.row_per_block = Some(DEFAULT_BLOCK_ROWS),
                        "version_column" => definition.version_column = None,
                        // An empty option counts as not set.
                        name => create::set_option(definition, name, "")?,
                    }
                }
                Ok(())
            }),
            TableChange::AutoIncrement(next) => self.restart_auto_increment(*next),
            TableChange::Flashback(point) => {
                Ok(transaction.flashback(self.name, &plan::history_point(context, point)?)?)
            }
            TableChange::Recluster => Ok(transaction
                .recluster(self.name, context.cancel())
                .map(drop)?),
            TableChange::PurgeTombstones(below) => self.purge_tombstones(below.as_deref()),
            TableChange::Rename(_) => Ok(()),
        }
    }

    fn has(&self, column: &str) -> bool {
        find_column(&self.definition, column).is_some()
    }

    fn alter(&self, alteration: Alteration) -> Result<()> {
        Ok(self
            .context
            .transaction
            .alter_table(self.name, &alteration)?)
    }

    /// The version is read as it would be in a row of VALUES.
    fn purge_tombstones(&self, below: Option<&Expr>) -> Result<()> {
        let (context, version) = (self.context, self.definition.version_column.as_ref());
        let below = below.zip(version).map(|(below, version)| {
            let column = &self.definition.columns[column_position(&self.definition, version)?];
            let value = write::literals::column(context, &[&Cell::from(below.clone())], column)?;
            Converter::of(context).to_column(&value, column)
        });
        let (below, transaction) = (below.transpose()?, &context.transaction);
        Ok(transaction.purge_tombstones(self.name, below.as_ref(), context.cancel())?)
    }

    fn set_primary_key(&mut self, key: &[String]) -> Result<()> {
        if !key.is_empty() && !self.definition.primary_key.is_empty() {
            return Err(invalid(format!(
                "table {} has a primary key; DROP PRIMARY KEY first",
                self.name
            )));
        }
        self.definition.primary_key = key.to_vec();
        Ok(())
    }

    /// The next value is `next`, unless a stored one is as high.
    fn restart_auto_increment(&self, next: u64) -> Result<()> {
        let (context, mut columns) = (self.context, self.definition.columns.iter());
        let mut last = next.saturating_sub(1);
        if let Some(column) = columns.find(|column| column.auto_increment) {
            let text = format!("SELECT max({}) FROM old", parse::quote_always(&column.name));
            for batch in self
                .query(context.transaction.table(self.name)?, &text, Order::Any)?
                .batches
            {
                let highest = cast(batch?.column(0), &DataType::UInt64)?;
                last = last.max(max(highest.as_primitive::<UInt64Type>()).unwrap_or(0));
            }
        }
        Ok(context
            .transaction
            .restart_auto_increment(self.name, last)?)
    }

    /// Runs a query that calls `table` old.
    fn query(&self, table: TableState, text: &str, order: Order) -> Result<InputRows> {
        let context = self.context;
        context.transaction.note_read(&table);
        let table = Arc::new(StoredTable::new(table, &context.settings.zone));
        let planner = Planner::new(context).with_table("old", table);
        InputRows::of_query(context, &planner.query(&*parse::query(text)?)?, order)
    }

    fn add_column(mut self, parsed: &Column, position: &Position) -> Result<()> {
        if parsed.primary_key && parsed.auto_increment {
            self.set_primary_key(std::slice::from_ref(&parsed.name))?;
        } else if parsed.primary_key {
            return Err(unsupported(
                "add the column, fill it, and then ADD PRIMARY KEY (column)",
            ));
        }
        let column = create::column(self.context, parsed)?;
        let position = match position {
            Position::First => 0,
            Position::After(name) => column_position(&self.definition, name)? + 1,
            Position::Last => self.definition.columns.len(),
        };
        if column.auto_increment || column.default_sql.is_some() && column.default_value.is_none() {
            // Each row needs a value of its own.
            self.definition.columns.insert(position, column);
            return self.rewrite();
        }
        self.alter(Alteration::AddColumn {
            column,
            position: Some(position),
        })
    }

    fn change_column(mut self, name: &str, change: &ColumnChange) -> Result<()> {
        let position = column_position(&self.definition, name)?;
        let old = self.definition.columns[position].clone();
        let mut column = old.clone();
        let is_key = self.definition.primary_key.contains(&old.name)
            || self.definition.version_column.as_ref() == Some(&old.name);
        match change {
            ColumnChange::Define(parsed) if parsed.primary_key => {
                self.set_primary_key(std::slice::from_ref(&old.name))?;
                self.definition.columns[position] = create::column(self.context, parsed)?;
                self.definition.columns[position].name = old.name;
                return self.rewrite();
            }
            ColumnChange::Define(parsed) => {
                column = create::column(self.context, parsed)?;
                column.name.clone_from(&old.name);
                column.nullable = parsed.nullable.unwrap_or(!is_key) && !parsed.auto_increment;
            }
            ColumnChange::Type(declared) => {
                (column.column_type, column.limit) = (declared.column_type.clone(), declared.limit);
                let default = old.default_sql.as_deref().map(Stored::read);
                let default = default.map(Stored::expression).transpose()?;
                create::set_default(self.context, &mut column, default.as_ref())?;
            }
            ColumnChange::Nullable(nullable) => column.nullable = *nullable,
            ColumnChange::Default(default) => {
                create::set_default(self.context, &mut column, default.as_deref())?
            }
            ColumnChange::Comment(comment) => column.comment = Some(comment.clone()),
        }
        if is_key && column.nullable {
            return Err(invalid(format!(
                "column {} must stay NOT NULL while it is in the primary key or is the version column",
                old.name
            )));
        }
        match self.alter(Alteration::ModifyColumn(column.clone())) {
            Err(failure) if failure.0.kind() == ErrorKind::Unsupported => {
                self.definition.columns[position] = column;
                self.rewrite()
            }
            result => result,
        }
    }

    fn change_options(
        mut self,
        change: impl FnOnce(&mut TableDefinition) -> Result<()>,
    ) -> Result<()> {
        let before = self.definition.clone();
        change(&mut self.definition)?;
        let TableDefinition {
            row_per_block,
            options,
            version_column,
            ..
        } = self.definition.clone();
        if options.get("engine") != before.options.get("engine") {
            return Err(unsupported("a table's engine cannot be changed"));
        }
        create::check_options(&self.definition)?;
        self.alter(Alteration::SetOptions {
            row_per_block,
            options,
        })?;
        if version_column != before.version_column {
            return self.rewrite();
        }
        Ok(())
    }

    /// Gives the table `self.definition`, and writes its rows again under it. A value that does
    /// not fit fails the statement.
    fn rewrite(mut self) -> Result<()> {
        let context = self.context;
        let old = context.transaction.table(self.name)?;
        self.retype_cluster_key()?;
        let rules = Converter::of(context).rules();
        self.alter(Alteration::Convert(self.definition.clone(), rules))?;
        let before = old.definition().columns;
        let target = |column: &ColumnDefinition| find_column(&self.definition, &column.name);
        let targets: Vec<_> = before.iter().map(target).collect();
        let mut builder = RowBuilder::new(context, self.name, &self.definition, &targets)?;
        let has_counter =
            |columns: &[ColumnDefinition]| columns.iter().any(|one| one.auto_increment);
        builder.auto_increment.keeps_zero |= has_counter(&before);
        let order = match has_counter(&self.definition.columns) && !has_counter(&before) {
            true => Order::Kept,
            false => Order::Any,
        };
        let mut request = context.write_request("ALTER TABLE", WriteMode::Insert);
        request.settings.duplicate_keys = upfuse_storage::DuplicateKeys::Error;
        let rows = self.query(old, "SELECT * FROM old", order)?;
        write::store(
            context,
            self.name,
            request.clone(),
            rows,
            &builder,
            RunMode::Apply,
        )?;
        if !(context.commits_next && self.is_first) {
            return Ok(());
        }
        // Only the rows that others have written meanwhile are converted again.
        let added = (0..self.definition.columns.len()).filter(|&new| !targets.contains(&Some(new)));
        let (added, request): (Vec<_>, _) =
            (added.collect(), builder.auto_increment.attach_to(request));
        let redo = |redo: &Redo| {
            let rows = self.query(redo.rows.clone(), "SELECT * FROM old", order)?;
            let written = write::feed(rows, &builder, |rows| redo.write(&request, &added, rows));
            Ok(written.map(drop)?)
        };
        Ok(context
            .transaction
            .redo_difference(self.name, redo)
            .map(drop)?)
    }

    /// The type of a cluster expression follows those of its columns.
    fn retype_cluster_key(&mut self) -> Result<()> {
        for position in 0..self.definition.cluster_by.len() {
            let ClusterTerm::Sql { text, .. } = &self.definition.cluster_by[position] else {
                continue;
            };
            let stored = Stored::read(text);
            let term = stored.expression().map_err(Into::into);
            match term.and_then(|term| create::cluster_key(&self.definition, &[term])) {
                Ok(mut terms) => self.definition.cluster_by[position] = terms.remove(0),
                // Storage ignores an expression of format 1 that is no longer accepted.
                Err(_) if stored.dialect == Dialect::Format1 => {}
                Err(failure) => return Err(failure),
            }
        }
        Ok(())
    }
}
