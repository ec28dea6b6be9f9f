//! ALTER TABLE. Most changes touch only metadata; the rest write the rows again.

use std::sync::Arc;

use upfuse_storage::engine::{Alteration, TableName, WriteMode};
use upfuse_storage::{ClusterTerm, ErrorKind, TableDefinition};

use super::catalog::changeable;
use super::shape::{Shape, column_position, find_column};
use super::write::{self, Rows};
use super::{Run, create};
use crate::sql::context::Context;
use crate::sql::error::{Result, invalid, unsupported};
use crate::sql::parse::{self, Column, ColumnChange, Name, Position, Spelled, TableChange};
use crate::sql::plan::{self, Order, Planner};
use crate::sql::scan::StoredTable;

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
    for change in changes {
        if let TableChange::Rename(to) = change {
            let to = to.within(&name.database);
            crate::sql::system::refuse_change(&to.database)?;
            context.transaction.rename_table(&name, &to)?;
            name = to;
        } else {
            let definition = context.transaction.table(&name)?.definition();
            Table {
                context,
                name: &name,
                definition,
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
                self.alter(Alteration::DropColumn(name.clone()))
            }
            TableChange::RenameColumn { from, to } => self.alter(Alteration::RenameColumn {
                from: from.clone(),
                to: to.clone(),
            }),
            TableChange::ChangeColumn { name, change } => self.change_column(name, change),
            TableChange::PrimaryKey(key) => {
                if !key.is_empty() && !self.definition.primary_key.is_empty() {
                    return Err(invalid(format!(
                        "table {} has a primary key; DROP PRIMARY KEY first",
                        self.name
                    )));
                }
                self.definition.primary_key.clone_from(key);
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
            TableChange::Flashback(point) => {
                Ok(transaction.flashback(self.name, &plan::history_point(context, point)?)?)
            }
            TableChange::Recluster => Ok(transaction
                .recluster(self.name, context.cancel())
                .map(drop)?),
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

    fn add_column(mut self, parsed: &Column, position: &Position) -> Result<()> {
        if parsed.primary_key {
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
        if column.default_sql.is_some() && column.default_value.is_none() {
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
                return Err(unsupported("write ADD PRIMARY KEY (column)"));
            }
            ColumnChange::Define(parsed) => {
                column = create::column(self.context, parsed)?;
                column.name.clone_from(&old.name);
                column.nullable = parsed.nullable.unwrap_or(!is_key);
            }
            ColumnChange::Type(column_type) => {
                column.column_type = column_type.clone();
                let default = old.default_sql.as_deref().map(spelled).transpose()?;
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
        context.transaction.note_read(&old);
        // The type of a cluster expression follows those of its columns.
        for position in 0..self.definition.cluster_by.len() {
            if let ClusterTerm::Sql { text, .. } = &self.definition.cluster_by[position] {
                self.definition.cluster_by[position] =
                    create::cluster_key(&self.definition, &[spelled(text)?])?.remove(0);
            }
        }
        self.alter(Alteration::Redefine(self.definition.clone()))?;
        let names = old.definition().columns.into_iter();
        let targets: Vec<_> = names
            .map(|column| find_column(&self.definition, &column.name))
            .collect();
        let planner = Planner::new(context).with_table(
            "old",
            Arc::new(StoredTable::new(old, &context.settings.zone)),
        );
        let rows = Rows::of_query(
            context,
            &planner.query(&*parse::query("SELECT * FROM old")?)?,
            Order::Any,
        )?;
        let mut request = context.write_request("ALTER TABLE", WriteMode::Insert);
        request.settings.duplicate_keys = upfuse_storage::DuplicateKeys::Error;
        write::store(
            context,
            self.name,
            &request,
            rows,
            &Shape::new(context, &self.definition, &targets)?,
            Run::Apply,
        )?;
        Ok(())
    }
}

fn spelled(text: &str) -> Result<Spelled> {
    Ok(Spelled {
        expr: parse::expression(text)?,
        text: text.to_owned(),
    })
}
