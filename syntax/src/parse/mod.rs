//! From tokens to a [`Statement`]. The first words choose the module that reads the rest.

mod account;
mod admin;
mod assignments;
mod column;
mod conflict;
mod constraint;
mod define;
mod dump;
mod load_data;
mod mutate;
mod set;
mod stream;
mod transaction;
mod unsupported;
mod write;

use crate::ast::{CatalogChange, Control, Maintenance, SessionChange, Statement};
use crate::cursor::Cursor;
use crate::error::Result;

pub(crate) fn statement(cursor: &mut Cursor) -> Result<Statement> {
    if let Some(statement) = transaction::set_as_of(cursor)? {
        return Ok(statement);
    }
    let statement = maybe_explain(cursor)?;
    Ok(match std::mem::take(&mut cursor.read_times) {
        times if times.is_empty() => statement,
        times => Statement::AsOf {
            times,
            statement: Box::new(statement),
        },
    })
}

fn maybe_explain(cursor: &mut Cursor) -> Result<Statement> {
    if !cursor.take("EXPLAIN") {
        return plain_statement(cursor);
    }
    let analyze = cursor.take("ANALYZE");
    Ok(Statement::Explain {
        analyze,
        statement: Box::new(plain_statement(cursor)?),
    })
}

fn plain_statement(cursor: &mut Cursor) -> Result<Statement> {
    type Reader = fn(&mut Cursor) -> Result<Statement>;
    const READERS: &[(&str, Reader)] = &[
        ("REPLACE", write::replace),
        ("INSERT", write::insert),
        ("COPY", write::copy),
        ("LOAD DATA", load_data::load_data),
        ("CREATE", define::create),
        ("DROP", define::drop_object),
        ("ALTER", define::alter),
        ("SHOW", admin::show),
        ("DESCRIBE", admin::describe),
        ("DESC", admin::describe),
        ("SET", set::set),
        ("UNSET", set::unset),
        ("RESET", set::unset),
        ("KILL", admin::kill),
        ("OPTIMIZE", admin::optimize),
        ("VACUUM", admin::vacuum),
    ];
    if let Some(mutation) = mutate::mutation(cursor)? {
        return Ok(Statement::Mutation(Box::new(mutation)));
    }
    if cursor.sees_query(0) {
        return Ok(Statement::Query(cursor.query()?));
    }
    if let Some(statement) = account::statement(cursor)? {
        return Ok(statement);
    }
    if let Some(statement) = dump::statement(cursor)? {
        return Ok(statement);
    }
    unsupported::refuse_statement(cursor)?;
    match READERS.iter().find(|(word, _)| cursor.take(word)) {
        Some((_, read)) => read(cursor),
        None => short_statement(cursor),
    }
}

fn short_statement(cursor: &mut Cursor) -> Result<Statement> {
    let control = |cursor: &mut Cursor, control| {
        cursor.take_any(&["TRANSACTION", "WORK"]);
        Statement::Control(control)
    };
    Ok(if cursor.take_any(&["BEGIN", "START TRANSACTION"]) {
        cursor.take_any(&["TRANSACTION", "WORK"]);
        transaction::begin(cursor)?
    } else if cursor.take("COMMIT") {
        control(cursor, Control::Commit)
    } else if cursor.take("SAVEPOINT") {
        Statement::Control(Control::Savepoint(cursor.identifier()?))
    } else if cursor.take("RELEASE SAVEPOINT") {
        Statement::Control(Control::Release(cursor.identifier()?))
    } else if cursor.take_any(&["ROLLBACK TO", "ROLLBACK WORK TO"]) {
        cursor.take("SAVEPOINT");
        Statement::Control(Control::RollbackTo(cursor.identifier()?))
    } else if cursor.take_any(&["ROLLBACK", "ABORT"]) {
        control(cursor, Control::Rollback)
    } else if cursor.take_any(&["USE DATABASE", "USE"]) {
        Statement::Control(Control::Set(vec![SessionChange::Use(cursor.identifier()?)]))
    } else if cursor.take_any(&["TRUNCATE TABLE", "TRUNCATE"]) {
        Statement::Catalog(CatalogChange::Truncate(cursor.name()?))
    } else if cursor.take("RENAME TABLE") {
        Statement::Catalog(CatalogChange::Rename(cursor.list(define::rename)?))
    } else if cursor.take("UNDROP TABLE") {
        Statement::Catalog(CatalogChange::UndropTable(cursor.name()?))
    } else if cursor.take("UNDROP DATABASE") {
        Statement::Catalog(CatalogChange::UndropDatabase(cursor.identifier()?))
    } else if cursor.take("CHECK TABLE") {
        Statement::Maintain(Maintenance::Check(cursor.name()?))
    } else if cursor.take_any(&["ANALYZE TABLE", "ANALYZE"]) {
        Statement::Maintain(Maintenance::Analyze(cursor.name()?))
    } else {
        return Err(cursor.expected("a statement"));
    })
}
