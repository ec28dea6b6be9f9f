//! CREATE, DROP and ALTER.

use sqlparser::tokenizer::Token;

use super::column::{column, no_such_constraint, take_text_options};
use crate::ast::{
    CatalogChange, Column, ColumnChange, CreateTable, Maintenance, Materialize, Name, OnExists,
    Point, Position, Statement, StoredExpr, TableChange,
};
use crate::cursor::Cursor;
use crate::error::{Result, invalid, unsupported};
use crate::quote::quote_always;
use crate::stored::Stored;
use crate::types;
use crate::words::is_word;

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
    if cursor.take_any(&["TABLE", "TRANSIENT TABLE"]) {
        let on_exists = on_exists(cursor)?;
        Ok(Statement::CreateTable(Box::new(create_table(
            cursor, on_exists,
        )?)))
    } else if cursor.take("VIEW") {
        let on_exists = on_exists(cursor)?;
        view(cursor, on_exists)
    } else if cursor.take("MATERIALIZED VIEW") {
        let on_exists = on_exists(cursor)?;
        view_of_kind(cursor, on_exists, true)
    } else if cursor.take("STREAM") {
        let on_exists = on_exists(cursor)?;
        super::stream::create(cursor, on_exists)
    } else if cursor.take_any(&["DATABASE", "SCHEMA"]) {
        let on_exists = on_exists(cursor)?;
        let name = cursor.identifier()?;
        cursor
            .take("ENGINE")
            .then(|| (cursor.take_token(Token::Eq), cursor.take("DEFAULT")));
        while cursor.is_mysql && take_text_options(cursor)? {}
        let options = cursor.sees(&["RETENTION"]).then(|| option(cursor));
        Ok(Statement::Catalog(CatalogChange::CreateDatabase {
            name,
            on_exists,
            options: options.transpose()?.into_iter().collect(),
        }))
    } else if cursor.take("INDEX") {
        // An index cannot change a result, so it is a hint: only its table must exist.
        cursor.take("IF NOT EXISTS");
        cursor.identifier()?;
        cursor.expect("ON")?;
        let table = cursor.name()?;
        cursor.enclosed(|cursor| Ok((cursor.expression()?, cursor.take_any(&["ASC", "DESC"]))))?;
        Ok(Statement::Maintain(Maintenance::Analyze(table)))
    } else if cursor.sees(&["UNIQUE"]) {
        Err(unsupported(
            "only a primary key can be unique; use ALTER TABLE t ADD PRIMARY KEY (...)",
        ))
    } else if cursor.sees(&["TEMP", "TEMPORARY"]) {
        Err(unsupported(
            "there are no temporary tables; create a table and drop it afterwards",
        ))
    } else {
        Err(cursor.expected("TABLE, VIEW, STREAM or DATABASE"))
    }
}

fn view(cursor: &mut Cursor, on_exists: OnExists) -> Result<Statement> {
    view_of_kind(cursor, on_exists, false)
}

fn view_of_kind(
    cursor: &mut Cursor,
    on_exists: OnExists,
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
    if !columns.is_empty() {
        let alias = quote_always(&name.table);
        sql = format!("SELECT * FROM ({sql}) AS {alias} ({})", columns.join(", "));
    }
    Ok(Statement::Catalog(CatalogChange::CreateView {
        name,
        on_exists,
        materialize: is_materialized.then_some(Materialize { time_zone }),
        sql: Stored {
            dialect,
            text: &sql,
        }
        .marked(),
    }))
}

fn create_table(cursor: &mut Cursor, on_exists: OnExists) -> Result<CreateTable> {
    let mut table = CreateTable {
        name: cursor.name()?,
        on_exists,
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
        cursor.enclosed(|cursor| table_element(cursor, &mut table))?;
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
        } else if !cursor.take_token(Token::Comma) && !cursor.take("DEFAULT") {
            table.options.push(option(cursor)?);
        }
    }
    if table.columns.is_empty() && table.like.is_none() && table.query.is_none() {
        return Err(cursor.expected("columns, LIKE or AS SELECT"));
    }
    Ok(table)
}

fn table_element(cursor: &mut Cursor, table: &mut CreateTable) -> Result<()> {
    if cursor.take("CONSTRAINT") && !cursor.sees(&["PRIMARY"]) {
        cursor.identifier()?;
    }
    if cursor.take("PRIMARY KEY") {
        return set_primary_key(table, cursor.enclosed(Cursor::identifier)?);
    }
    let opens = |ahead| *cursor.peek(ahead) == Token::LParen;
    if cursor.sees(&["UNIQUE", "CHECK", "FOREIGN"]) && (opens(1) || is_word(cursor.peek(1), "KEY"))
    {
        return Err(no_such_constraint(cursor));
    }
    // MySQL's `KEY name (columns)` is an index, which cannot change a result.
    let names_columns = matches!(cursor.peek(3), Token::Word(_));
    let is_type = ["ARRAY", "MAP", "TUPLE", "STRUCT", "NULLABLE"]
        .iter()
        .any(|word| is_word(cursor.peek(1), word));
    if cursor.sees(&["KEY", "INDEX"]) && (opens(1) || opens(2) && names_columns && !is_type) {
        while *cursor.peek(0) != Token::LParen {
            cursor.parser.advance_token();
        }
        cursor.enclosed(Cursor::expression)?;
        cursor.take_any(&["USING BTREE", "USING HASH"]);
        return Ok(());
    }
    let column = column(cursor)?;
    if column.primary_key {
        set_primary_key(table, vec![column.name.clone()])?;
    }
    table.columns.push(column);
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
    let change = if cursor.take("TABLE") {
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
        cursor.take("CASCADE");
        CatalogChange::DropDatabase { name, if_exists }
    } else {
        return Err(cursor.expected("TABLE, VIEW, STREAM or DATABASE"));
    };
    cursor.take("ALL");
    Ok(Statement::Catalog(change))
}

pub(super) fn rename(cursor: &mut Cursor) -> Result<(Name, Name)> {
    let from = cursor.name()?;
    cursor.expect("TO")?;
    Ok((from, cursor.name()?))
}

pub(super) fn alter(cursor: &mut Cursor) -> Result<Statement> {
    if cursor.take("VIEW") {
        return view(cursor, OnExists::Replace);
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
    let change = if cursor.take("ADD PRIMARY KEY") {
        TableChange::PrimaryKey(cursor.enclosed(Cursor::identifier)?)
    } else if cursor.take("DROP PRIMARY KEY") {
        TableChange::PrimaryKey(Vec::new())
    } else if cursor.take("DROP CLUSTER KEY") {
        TableChange::ClusterBy(Vec::new())
    } else if cursor.take("CLUSTER BY") {
        TableChange::ClusterBy(cluster_key(cursor)?)
    } else if cursor.take_any(&["ADD COLUMN", "ADD"]) {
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
    } else if cursor.take_any(&["RENAME TO", "RENAME AS"]) {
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
