//! CREATE, DROP and ALTER.

use sqlparser::tokenizer::Token;

use super::column::column;
use super::constraint::{Constraint, UNIQUE_NOTE, constraint};
use super::unsupported::refuse_program;
use super::{account, dump};
use crate::ast::{
    CatalogChange, Column, ColumnChange, CreateTable, Maintenance, Materialize, Name, OnExists,
    Point, Position, Statement, StoredExpr, TableChange,
};
use crate::checks::Check;
use crate::cursor::Cursor;
use crate::error::{Result, invalid, unsupported};
use crate::quote::quote_always;
use crate::security::Security;
use crate::stored::Stored;
use crate::types;
use crate::words::is_word;

const TEMPORARY_TABLE: &[&str] = &["TEMPORARY TABLE", "TEMP TABLE"];

pub(super) fn create(cursor: &mut Cursor) -> Result<Statement> {
    let replace = cursor.take("OR REPLACE");
    let on_exists = |cursor: &mut Cursor| match (replace, cursor.take("IF NOT EXISTS")) {
        (true, true) => Err(invalid(
            "OR REPLACE and IF NOT EXISTS contradict each other",
        )),
        (true, false) => Ok(OnExists::Replace),
        (false, true) => Ok(OnExists::Keep),
        (false, false) => Ok(OnExists::Fail),
    };
    let has_security = cursor.sees(&["ALGORITHM", "DEFINER", "SQL"]);
    let security = account::view_security(cursor)?;
    refuse_program(cursor)?;
    if has_security && !cursor.sees(&["VIEW", "MATERIALIZED"]) {
        return Err(cursor.expected("VIEW"));
    }
    let is_temporary = cursor.take_any(TEMPORARY_TABLE);
    if is_temporary || cursor.take_any(&["TABLE", "TRANSIENT TABLE"]) {
        let on_exists = on_exists(cursor)?;
        Ok(Statement::CreateTable(Box::new(CreateTable {
            is_temporary,
            ..create_table(cursor, on_exists)?
        })))
    } else if cursor.take("VIEW") {
        let on_exists = on_exists(cursor)?;
        view(cursor, on_exists, security, false)
    } else if cursor.take("MATERIALIZED VIEW") {
        let on_exists = on_exists(cursor)?;
        view(cursor, on_exists, security, true)
    } else if cursor.take("STREAM") {
        let on_exists = on_exists(cursor)?;
        super::stream::create(cursor, on_exists)
    } else if cursor.take_any(&["DATABASE", "SCHEMA"]) {
        let on_exists = on_exists(cursor)?;
        let name = cursor.identifier()?;
        cursor
            .take("ENGINE")
            .then(|| (cursor.take_token(Token::Eq), cursor.take("DEFAULT")));
        while cursor.is_mysql && dump::take_text_options(cursor)?
            || dump::take_storage_option(cursor)?
        {}
        let options = cursor.sees(&["RETENTION"]).then(|| option(cursor));
        Ok(Statement::Catalog(CatalogChange::CreateDatabase {
            name,
            on_exists,
            options: options.transpose()?.into_iter().collect(),
        }))
    } else if cursor.sees(&["INDEX", "UNIQUE", "FULLTEXT"]) {
        if cursor.take("UNIQUE") {
            let refusal =
                "only a primary key can be unique; use ALTER TABLE t ADD PRIMARY KEY (...)";
            cursor.require_off(Check::Unique, refusal)?;
            cursor.notes.push(UNIQUE_NOTE.to_owned());
        }
        cursor.take("FULLTEXT");
        cursor.expect("INDEX")?;
        // An index cannot change a result, so it is a hint: only its table must exist.
        cursor.take("IF NOT EXISTS");
        cursor.identifier()?;
        cursor.expect("ON")?;
        let table = cursor.name()?;
        cursor.enclosed(|cursor| Ok((cursor.expression()?, cursor.take_any(&["ASC", "DESC"]))))?;
        Ok(Statement::Maintain(Maintenance::Analyze(table)))
    } else if cursor.sees(&["TEMP", "TEMPORARY"]) {
        Err(unsupported("only a table can be temporary"))
    } else {
        Err(cursor.expected("TABLE, VIEW, STREAM or DATABASE"))
    }
}

fn view(
    cursor: &mut Cursor,
    on_exists: OnExists,
    security: Option<Security>,
    is_materialized: bool,
) -> Result<Statement> {
    let name = cursor.name()?;
    let columns = match cursor.peek(0) {
        Token::LParen => cursor.enclosed(|cursor| Ok(quote_always(&cursor.identifier()?)))?,
        _ => Vec::new(),
    };
    let time_zone = (is_materialized && cursor.sees(&["TIME_ZONE"])).then(|| option(cursor));
    let time_zone = time_zone.transpose()?.map(|(_, zone)| zone);
    cursor.expect("AS")?;
    let (_, mut sql, dialect) = cursor.stored(Cursor::query)?;
    // It is about writing through a view, which nothing does.
    cursor.take_any(&[
        "WITH CHECK OPTION",
        "WITH CASCADED CHECK OPTION",
        "WITH LOCAL CHECK OPTION",
    ]);
    if !columns.is_empty() {
        let alias = quote_always(&name.table);
        sql = format!("SELECT * FROM ({sql}) AS {alias} ({})", columns.join(", "));
    }
    let sql = Stored {
        dialect,
        text: &sql,
    }
    .marked();
    Ok(Statement::Catalog(CatalogChange::CreateView {
        name,
        on_exists,
        materialize: is_materialized.then_some(Materialize { time_zone }),
        sql: security.map_or_else(|| sql.clone(), |security| security.mark(&sql)),
    }))
}

fn create_table(cursor: &mut Cursor, on_exists: OnExists) -> Result<CreateTable> {
    let mut table = CreateTable {
        name: cursor.name()?,
        on_exists,
        is_temporary: false,
        like: None,
        columns: Vec::new(),
        primary_key: Vec::new(),
        cluster_by: Vec::new(),
        options: Vec::new(),
        auto_increment: None,
        query: None,
    };
    if cursor.take("LIKE") {
        table.like = Some(cursor.name()?);
    } else if *cursor.peek(0) == Token::LParen && !cursor.sees_query(0) {
        table_elements(cursor, &mut table)?;
    }
    while !cursor.at_end() {
        if cursor.take("CLUSTER BY") {
            table.cluster_by = cluster_key(cursor)?;
        } else if cursor.take("PRIMARY KEY") {
            set_primary_key(&mut table, cursor.enclosed(Cursor::identifier)?)?;
        } else if cursor.take("AS") || cursor.sees_query(0) {
            table.query = Some(cursor.query()?);
            break;
        } else if let Some(first) = next_auto_increment(cursor)? {
            table.auto_increment = Some(first);
        } else if !dump::take_storage_option(cursor)?
            && !cursor.take_token(Token::Comma)
            && !cursor.take("DEFAULT")
        {
            let option = option(cursor)?;
            if !dump::leaves_out(cursor, &option) {
                table.options.push(option);
            }
        }
    }
    if table.columns.is_empty() && table.like.is_none() && table.query.is_none() {
        return Err(cursor.expected("columns, LIKE or AS SELECT"));
    }
    Ok(table)
}

fn table_elements(cursor: &mut Cursor, table: &mut CreateTable) -> Result<()> {
    let mut unique_keys = Vec::new();
    cursor.enclosed(|cursor| {
        match constraint(cursor)? {
            Some(Constraint::PrimaryKey(key)) => set_primary_key(table, key)?,
            Some(Constraint::Unique(key)) => unique_keys.push(key),
            Some(Constraint::LeftOut) => {}
            None => {
                let column = column(cursor)?;
                if column.primary_key {
                    set_primary_key(table, vec![column.name.clone()])?;
                }
                table.columns.push(column);
            }
        }
        Ok(())
    })?;
    // As in MySQL, the first unique key without NULLs stands in for a missing primary key.
    for key in unique_keys {
        let is_required = |name: &String| {
            let mut columns = table.columns.iter();
            columns.any(|it| it.name.eq_ignore_ascii_case(name) && it.nullable == Some(false))
        };
        match table.primary_key.is_empty() && !key.is_empty() && key.iter().all(is_required) {
            true => table.primary_key = key,
            false => cursor.notes.push(UNIQUE_NOTE.to_owned()),
        }
    }
    Ok(())
}

fn set_primary_key(table: &mut CreateTable, key: Vec<String>) -> Result<()> {
    if !table.primary_key.is_empty() {
        return Err(invalid(
            "a table has one primary key; write PRIMARY KEY (a, b) for several columns",
        ));
    }
    table.primary_key = key;
    Ok(())
}

fn next_auto_increment(cursor: &mut Cursor) -> Result<Option<u64>> {
    if !cursor.take("AUTO_INCREMENT") {
        return Ok(None);
    }
    cursor.take_token(Token::Eq);
    Ok(Some(cursor.parser.parse_literal_uint()?))
}

fn cluster_key(cursor: &mut Cursor) -> Result<Vec<StoredExpr>> {
    cursor.take("LINEAR");
    cursor.enclosed(|cursor| cursor.stored_expression(0))
}

/// `name [=] value`; a name alone is true.
pub(super) fn option(cursor: &mut Cursor) -> Result<(String, String)> {
    let name = match cursor.take("CHARACTER SET") {
        true => "charset".to_owned(),
        false => cursor.identifier()?.to_lowercase(),
    };
    if matches!(cursor.peek(0), Token::Comma | Token::RParen) {
        return Ok((name, "true".to_owned()));
    }
    _ = cursor.take_token(Token::Eq) || cursor.take_token(Token::RArrow);
    Ok((name, cursor.option_value()?))
}

pub(super) fn drop_object(cursor: &mut Cursor) -> Result<Statement> {
    if cursor.is_mysql && cursor.take("INDEX") {
        cursor.identifier()?;
        cursor.expect("ON")?;
        return Ok(Statement::Maintain(Maintenance::Analyze(cursor.name()?)));
    }
    let change = if cursor.take_any(TEMPORARY_TABLE) {
        let if_exists = cursor.take("IF EXISTS");
        CatalogChange::DropTemporaryTables {
            names: cursor.list(Cursor::name)?,
            if_exists,
        }
    } else if cursor.take("TABLE") {
        let if_exists = cursor.take("IF EXISTS");
        CatalogChange::DropTables {
            names: cursor.list(Cursor::name)?,
            if_exists,
        }
    } else if cursor.take_any(&["VIEW", "MATERIALIZED VIEW"]) {
        let if_exists = cursor.take("IF EXISTS");
        CatalogChange::DropViews {
            names: cursor.list(Cursor::name)?,
            if_exists,
        }
    } else if cursor.take("STREAM") {
        let if_exists = cursor.take("IF EXISTS");
        CatalogChange::DropStreams {
            names: cursor.list(Cursor::name)?,
            if_exists,
        }
    } else if cursor.take_any(&["DATABASE", "SCHEMA"]) {
        let if_exists = cursor.take("IF EXISTS");
        let name = cursor.identifier()?;
        CatalogChange::DropDatabase { name, if_exists }
    } else {
        return Err(cursor.expected("TABLE, VIEW, STREAM or DATABASE"));
    };
    // As in MySQL, these change nothing. A database goes whole, so it cannot say RESTRICT.
    _ = cursor.take_any(&["ALL", "CASCADE"])
        || !matches!(change, CatalogChange::DropDatabase { .. }) && cursor.take("RESTRICT");
    Ok(Statement::Catalog(change))
}

pub(super) fn rename(cursor: &mut Cursor) -> Result<(Name, Name)> {
    let from = cursor.name()?;
    cursor.expect("TO")?;
    Ok((from, cursor.name()?))
}

pub(super) fn alter(cursor: &mut Cursor) -> Result<Statement> {
    if cursor.sees(&["VIEW", "ALGORITHM", "DEFINER", "SQL"]) {
        let security = account::view_security(cursor)?;
        cursor.expect("VIEW")?;
        return view(cursor, OnExists::Replace, security, false);
    }
    if cursor.take_any(&["DATABASE", "SCHEMA"]) {
        return alter_database(cursor);
    }
    cursor.expect("TABLE")?;
    let if_exists = cursor.take("IF EXISTS");
    let table = cursor.name()?;
    let mut changes = Vec::new();
    cursor.list(|cursor| table_change(cursor, &mut changes))?;
    Ok(Statement::Alter {
        table,
        if_exists,
        changes,
    })
}

fn alter_database(cursor: &mut Cursor) -> Result<Statement> {
    let name = cursor.identifier()?;
    let options = if cursor.take_any(&["SET OPTIONS", "SET"]) {
        cursor.enclosed(option)?
    } else if cursor.take("UNSET OPTIONS") {
        let unset = |name: String| (name.to_lowercase(), String::new());
        option_names(cursor)?.into_iter().map(unset).collect()
    } else {
        return Err(cursor.expected("SET OPTIONS or UNSET OPTIONS"));
    };
    let change = CatalogChange::AlterDatabase { name, options };
    Ok(Statement::Catalog(change))
}

fn option_names(cursor: &mut Cursor) -> Result<Vec<String>> {
    match cursor.peek(0) {
        Token::LParen => cursor.enclosed(Cursor::identifier),
        _ => Ok(vec![cursor.identifier()?]),
    }
}

fn table_change(cursor: &mut Cursor, changes: &mut Vec<TableChange>) -> Result<()> {
    let change = if cursor.is_mysql && cursor.take_any(&["DISABLE KEYS", "ENABLE KEYS"]) {
        return Ok(());
    } else if cursor.take("DROP PRIMARY KEY") {
        TableChange::PrimaryKey(Vec::new())
    } else if cursor.take("DROP CLUSTER KEY") {
        TableChange::ClusterBy(Vec::new())
    } else if cursor.take("CLUSTER BY") {
        TableChange::ClusterBy(cluster_key(cursor)?)
    } else if cursor.take("ADD") {
        if !cursor.take("COLUMN")
            && let Some(constraint) = constraint(cursor)?
        {
            match constraint {
                Constraint::PrimaryKey(key) => changes.push(TableChange::PrimaryKey(key)),
                Constraint::Unique(_) => cursor.notes.push(UNIQUE_NOTE.to_owned()),
                Constraint::LeftOut => {}
            }
            return Ok(());
        }
        let if_missing = cursor.take("IF NOT EXISTS");
        let column = Box::new(column(cursor)?);
        TableChange::AddColumn {
            column,
            if_missing,
            position: position(cursor)?,
        }
    } else if cursor.take_any(&["DROP COLUMN", "DROP"]) {
        let if_exists = cursor.take("IF EXISTS");
        TableChange::DropColumn {
            name: cursor.identifier()?,
            if_exists,
        }
    } else if cursor.take_any(&["RENAME TO", "RENAME AS"])
        || matches!(
            cursor.peek(2),
            Token::EOF | Token::SemiColon | Token::Comma | Token::Period
        ) && cursor.take("RENAME")
    {
        TableChange::Rename(cursor.name()?)
    } else if cursor.take_any(&["RENAME COLUMN", "RENAME"]) {
        let from = cursor.identifier()?;
        cursor.expect("TO")?;
        TableChange::RenameColumn {
            from,
            to: cursor.identifier()?,
        }
    } else if cursor.take_any(&["CHANGE COLUMN", "CHANGE"]) {
        let (from, column) = (cursor.identifier()?, column(cursor)?);
        if from != column.name {
            changes.push(TableChange::RenameColumn {
                from,
                to: column.name.clone(),
            });
        }
        redefinition(column)
    } else if cursor.take_any(&["MODIFY COLUMN", "MODIFY", "ALTER COLUMN", "ALTER"])
        || matches!(changes.last(), Some(TableChange::ChangeColumn { .. })) && cursor.take("COLUMN")
    {
        column_change(cursor)?
    } else if cursor.take_any(&["SET OPTIONS", "SET"]) {
        TableChange::SetOptions(cursor.enclosed(option)?)
    } else if cursor.take("UNSET OPTIONS") {
        TableChange::UnsetOptions(option_names(cursor)?)
    } else if cursor.sees(&["COMMENT"]) {
        TableChange::SetOptions(vec![option(cursor)?])
    } else if let Some(next) = next_auto_increment(cursor)? {
        TableChange::AutoIncrement(next)
    } else if cursor.take("RECLUSTER") {
        cursor.take("FINAL");
        TableChange::Recluster
    } else if cursor.take("PURGE TOMBSTONES") {
        let below = cursor.take("BELOW").then(|| cursor.expression());
        TableChange::PurgeTombstones(below.transpose()?.map(Box::new))
    } else if cursor.take("FLASHBACK TO") {
        cursor.expect_token(Token::LParen)?;
        let kind = cursor.identifier()?;
        cursor.expect_token(Token::RArrow)?;
        let value = cursor.expression()?;
        cursor.expect_token(Token::RParen)?;
        TableChange::Flashback(Box::new(Point { kind, value }))
    } else {
        return Err(cursor.expected(
            "ADD, DROP, RENAME, MODIFY, CLUSTER BY, RECLUSTER, SET OPTIONS, PURGE TOMBSTONES or FLASHBACK TO",
        ));
    };
    changes.push(change);
    Ok(())
}

fn position(cursor: &mut Cursor) -> Result<Position> {
    Ok(if cursor.take("FIRST") {
        Position::First
    } else if cursor.take("AFTER") {
        Position::After(cursor.identifier()?)
    } else {
        Position::Last
    })
}

fn redefinition(column: Column) -> TableChange {
    TableChange::ChangeColumn {
        name: column.name.clone(),
        change: ColumnChange::Define(Box::new(column)),
    }
}

fn column_change(cursor: &mut Cursor) -> Result<TableChange> {
    if !["SET", "DROP", "TYPE", "COMMENT"]
        .iter()
        .any(|word| is_word(cursor.peek(1), word))
    {
        return Ok(redefinition(column(cursor)?));
    }
    let name = cursor.identifier()?;
    let change = if cursor.take_any(&["SET DATA TYPE", "SET TYPE", "TYPE"]) {
        ColumnChange::Type(types::declared(&mut cursor.parser, cursor.dialect)?)
    } else if cursor.take("SET NOT NULL") {
        ColumnChange::Nullable(false)
    } else if cursor.take("DROP NOT NULL") {
        ColumnChange::Nullable(true)
    } else if cursor.take("SET DEFAULT") {
        ColumnChange::Default(Some(Box::new(cursor.stored_expression(0)?)))
    } else if cursor.take("DROP DEFAULT") {
        ColumnChange::Default(None)
    } else if cursor.take("COMMENT") {
        ColumnChange::Comment(cursor.string()?)
    } else {
        return Err(cursor.expected("TYPE, SET or DROP NOT NULL, or SET or DROP DEFAULT"));
    };
    Ok(TableChange::ChangeColumn { name, change })
}
