//! Statements about temporary tables. They run as any other, but in the table's own transaction.
//!
//! The session's tables change only once the statement can neither fail nor run again.

use std::sync::Arc;

use upfuse_storage::error::Detail;
use upfuse_storage::{Error, ErrorKind, TableName};
use upfuse_syntax::{CreateTable, OnExists, Statement, TableChange};

use super::catalog::stored_database;
use super::effect::Effect;
use crate::context::Context;
use crate::error::{Result, invalid, not_found, unsupported};
use crate::system;
use crate::temporary::TemporaryTable;

/// Each keeps its definition and its smallest blocks in memory.
const MAX_TABLES: usize = 10_000;

/// Ends a statement about a temporary table.
pub(crate) type Finish = Box<dyn FnOnce() -> Result<()>>;

/// Runs `statement`, which is about the temporary table `name`, by calling `run`.
pub(super) fn run(
    context: &Context,
    name: &TableName,
    statement: &Statement,
    run: impl FnOnce(&Context) -> Result<Effect>,
) -> Result<Effect> {
    let (effect, finish) = match statement {
        Statement::CreateTable(create) => match create_table(context, name, create, run)? {
            Some(created) => created,
            None => return Ok(Effect::Done),
        },
        Statement::Alter { changes, .. } => alter(context, name, changes, run)?,
        _ if statement.writes() => change(context, name, run)?,
        _ => return run(&context.of_temporary(existing(context, name)?.transaction()?)),
    };
    Ok(Effect::Later(Box::new(move || finish().map(|()| effect))))
}

/// Lets `work` change the temporary table `name`, atomically.
pub(crate) fn change<T>(
    context: &Context,
    name: &TableName,
    work: impl FnOnce(&Context) -> Result<T>,
) -> Result<(T, Finish)> {
    let mut table = existing(context, name)?;
    let transaction = table.transaction()?;
    let before = transaction.savepoint();
    let value = work(&context.of_temporary(transaction.clone()));
    let value = value.inspect_err(|_| transaction.restore(before))?;
    table.pending = Some(transaction);
    let (tables, name, commits) = (
        context.settings.temporary.clone(),
        name.clone(),
        context.commits_next,
    );
    let finish = move || {
        tables.put(&name, table);
        if commits { tables.commit() } else { Ok(()) }
    };
    Ok((value, Box::new(finish)))
}

/// `None` if the table exists, and is to stay.
fn create_table(
    context: &Context,
    name: &TableName,
    create: &CreateTable,
    run: impl FnOnce(&Context) -> Result<Effect>,
) -> Result<Option<(Effect, Finish)>> {
    let tables = context.settings.temporary.clone();
    match create.on_exists {
        OnExists::Keep if tables.has(name) => return Ok(None),
        OnExists::Fail if tables.has(name) => return Err(taken(name).into()),
        _ if tables.count() >= MAX_TABLES => {
            return Err(invalid(format!(
                "a session can have {MAX_TABLES} temporary tables; drop some"
            )));
        }
        _ => {}
    }
    let scratch = Arc::new(context.database.storage.scratch()?);
    let own = context.of_temporary(scratch.begin()?);
    make_room(&own, name)?;
    let effect = run(&own)?;
    refuse_publishing(&own, name)?;
    let table = TemporaryTable {
        scratch,
        pending: None,
        is_new: !context.commits_next && create.query.is_some(),
    };
    let (transaction, name) = (own.transaction, name.clone());
    let finish = move || {
        table.scratch.commit(transaction)?;
        tables.put(&name, table);
        Ok(())
    };
    Ok(Some((effect, Box::new(finish))))
}

fn alter(
    context: &Context,
    name: &TableName,
    changes: &[TableChange],
    run: impl FnOnce(&Context) -> Result<Effect>,
) -> Result<(Effect, Finish)> {
    let (tables, mut new_name) = (context.settings.temporary.clone(), name.clone());
    let scratch = existing(context, name)?.scratch;
    let (effect, finish) = change(context, name, |own| {
        for change in changes {
            match change {
                TableChange::Flashback(_) => {
                    return Err(unsupported("a temporary table has no history"));
                }
                // ROLLBACK could not give it back a name that another table has taken since.
                TableChange::Rename(_) if !context.commits_next => {
                    return Err(unsupported(
                        "a temporary table cannot be renamed inside a transaction",
                    ));
                }
                TableChange::Rename(to) => {
                    new_name = to.within(&new_name.database);
                    if tables
                        .get(&new_name)
                        .is_some_and(|it| !Arc::ptr_eq(&it.scratch, &scratch))
                    {
                        return Err(taken(&new_name).into());
                    }
                    if own.transaction.database(&new_name.database).is_none() {
                        make_room(own, &new_name)?;
                    }
                }
                _ => {}
            }
        }
        let effect = run(own)?;
        refuse_publishing(own, &new_name).map(|()| effect)
    })?;
    let name = name.clone();
    let finish = move || {
        finish()?;
        if let Some(table) = tables.get(&name) {
            tables.remove(&name);
            tables.put(&new_name, table);
        }
        Ok(())
    };
    Ok((effect, Box::new(finish)))
}

fn existing(context: &Context, name: &TableName) -> Result<TemporaryTable> {
    let table = context.settings.temporary.get(name);
    table.ok_or_else(|| not_found(format!("there is no temporary table {name}")))
}

/// Gives a scratch database the database of `name`, which must be a stored one.
fn make_room(own: &Context, name: &TableName) -> Result<()> {
    system::refuse_change(&name.database)?;
    let database = stored_database(own.for_reading(), &name.database)?;
    if own.transaction.database(&database).is_none() {
        own.transaction.create_database(&database)?;
    }
    Ok(())
}

fn refuse_publishing(own: &Context, name: &TableName) -> Result<()> {
    let options = own.transaction.table(name)?.definition().options;
    match options.get("publish").is_some_and(|to| !to.is_empty()) {
        true => Err(unsupported("a temporary table cannot be published")),
        false => Ok(()),
    }
}

fn taken(name: &TableName) -> Error {
    let message = format!("temporary table {name} already exists");
    let error = Error::new(ErrorKind::AlreadyExists, message).with_detail(Detail::Table);
    error.naming(&[&name.database, &name.table])
}
