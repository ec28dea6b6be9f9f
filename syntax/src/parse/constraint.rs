//! Keys, indexes and constraints. Only a primary key is enforced. An index cannot change a result,
//! so it is a hint, and the rest need their [check](crate::checks) to be off.

use sqlparser::tokenizer::Token;

use crate::checks::Check;
use crate::cursor::Cursor;
use crate::error::Result;
use crate::words::is_word;

/// An element of a table that is no column.
pub(super) enum Constraint {
    PrimaryKey(Vec<String>),
    /// Its whole columns, and none if it has an expression or the start of a column.
    Unique(Vec<String>),
    LeftOut,
}

pub(super) fn refusal(what: &str) -> String {
    format!(
        "{what} is not supported; a column can have NOT NULL, DEFAULT, AUTO_INCREMENT, COMMENT and PRIMARY KEY"
    )
}

/// Takes nothing if a column comes next, which may be called `key` or `check`.
pub(super) fn constraint(cursor: &mut Cursor) -> Result<Option<Constraint>> {
    const KINDS: &[&str] = &["PRIMARY", "UNIQUE", "FOREIGN", "CHECK"];
    if cursor.take("CONSTRAINT") && !cursor.sees(KINDS) {
        cursor.identifier()?;
    }
    if cursor.take("PRIMARY KEY") {
        return Ok(Some(Constraint::PrimaryKey(primary_key(cursor)?)));
    }
    let starts_key = ["KEY", "INDEX"]
        .iter()
        .any(|it| is_word(cursor.peek(1), it));
    if cursor.sees(&["UNIQUE"]) && (starts_key || sees_key_parts(cursor)) {
        unique(cursor)?;
        return Ok(Some(Constraint::Unique(index(cursor)?)));
    }
    if cursor.take("FOREIGN KEY") {
        cursor.require_off(Check::ForeignKeys, &refusal("FOREIGN KEY"))?;
        index(cursor)?;
        references(cursor)?;
    } else if cursor.sees(&["CHECK"]) && *cursor.peek(1) == Token::LParen {
        check(cursor)?;
    } else if cursor.sees(&["KEY", "INDEX"]) && sees_key_parts(cursor)
        || cursor.sees(&["FULLTEXT", "SPATIAL"]) && starts_key
    {
        cursor.take_any(&["FULLTEXT", "SPATIAL"]);
        cursor.parser.advance_token();
        index(cursor)?;
    } else {
        return Ok(None);
    }
    Ok(Some(Constraint::LeftOut))
}

/// Takes a constraint that stands in the definition of a column.
pub(super) fn take_of_column(cursor: &mut Cursor) -> Result<bool> {
    if cursor.sees(&["UNIQUE"]) {
        unique(cursor)?;
        cursor.notes.push(UNIQUE_NOTE.to_owned());
    } else if cursor.sees(&["CHECK"]) {
        check(cursor)?;
    } else if cursor.sees(&["REFERENCES"]) {
        references(cursor)?;
    } else {
        return Ok(false);
    }
    Ok(true)
}

pub(super) const UNIQUE_NOTE: &str = "a unique key was left out: only the primary key is enforced";

/// Whether the next word is followed by `[name] (column, ...)`, and not by a type.
fn sees_key_parts(cursor: &Cursor) -> bool {
    const NESTED: [&str; 5] = ["ARRAY", "MAP", "TUPLE", "STRUCT", "NULLABLE"];
    match [1, 2, 3].map(|ahead| cursor.peek(ahead)) {
        [Token::LParen, ..] => true,
        [name, Token::LParen, Token::Word(_) | Token::LParen] => {
            !NESTED.iter().any(|word| is_word(name, word))
        }
        [_, using, _] => is_word(using, "USING"),
    }
}

fn unique(cursor: &mut Cursor) -> Result<()> {
    cursor.require_off(Check::Unique, &refusal("UNIQUE"))?;
    cursor.take_any(&["UNIQUE KEY", "UNIQUE INDEX", "UNIQUE"]);
    Ok(())
}

fn primary_key(cursor: &mut Cursor) -> Result<Vec<String>> {
    index_options(cursor)?;
    let columns = cursor.enclosed(|cursor| {
        let name = cursor.identifier()?;
        if *cursor.peek(0) == Token::LParen {
            let refusal = format!("a key cannot have only the start of column {name}");
            cursor.require_off(Check::Unique, &refusal)?;
            skip_group(cursor)?;
            (cursor.notes).push(format!("the primary key has all of column {name}"));
        }
        cursor.take_any(&["ASC", "DESC"]);
        Ok(name)
    })?;
    index_options(cursor).map(|()| columns)
}

/// `[name] (part, ...)` with its options. Returns the columns, if all parts are whole columns.
fn index(cursor: &mut Cursor) -> Result<Vec<String>> {
    if *cursor.peek(0) != Token::LParen && !cursor.sees(&["USING"]) {
        cursor.identifier()?;
    }
    index_options(cursor)?;
    let parts = cursor.enclosed(|cursor| {
        let is_name = matches!(cursor.peek(0), Token::Word(_));
        let mut column = is_name.then(|| cursor.identifier()).transpose()?;
        if column.is_none() || *cursor.peek(0) == Token::LParen {
            skip_group(cursor)?;
            column = None;
        }
        cursor.take_any(&["ASC", "DESC"]);
        Ok(column)
    })?;
    index_options(cursor)?;
    Ok(Option::from_iter(parts).unwrap_or_default())
}

fn index_options(cursor: &mut Cursor) -> Result<()> {
    loop {
        if cursor.take_any(&["USING", "COMMENT", "KEY_BLOCK_SIZE", "WITH PARSER"]) {
            cursor.take_token(Token::Eq);
            cursor.option_value()?;
        } else if !cursor.take_any(&["VISIBLE", "INVISIBLE", "IGNORED"]) {
            return Ok(());
        }
    }
}

fn references(cursor: &mut Cursor) -> Result<()> {
    const ACTIONS: &[&str] = &[
        "RESTRICT",
        "CASCADE",
        "SET NULL",
        "SET DEFAULT",
        "NO ACTION",
    ];
    cursor.require_off(Check::ForeignKeys, &refusal("REFERENCES"))?;
    cursor.expect("REFERENCES")?;
    let parent = cursor.name()?.table;
    if *cursor.peek(0) == Token::LParen {
        skip_group(cursor)?;
    }
    cursor.take_any(&["MATCH FULL", "MATCH PARTIAL", "MATCH SIMPLE"]);
    while cursor.take_any(&["ON DELETE", "ON UPDATE"]) {
        if !cursor.take_any(ACTIONS) {
            return Err(cursor.expected("RESTRICT, CASCADE, SET NULL or NO ACTION"));
        }
    }
    cursor.notes.push(format!(
        "the foreign key to {parent} was left out: nothing checks it, and nothing cascades"
    ));
    Ok(())
}

fn check(cursor: &mut Cursor) -> Result<()> {
    cursor.require_off(Check::All, &refusal("CHECK"))?;
    let start = cursor.parser.index();
    cursor.expect("CHECK")?;
    skip_group(cursor)?;
    let note = format!("{:.200} was left out", cursor.text_since(start));
    cursor.notes.push(note);
    cursor.take_any(&["ENFORCED", "NOT ENFORCED"]);
    Ok(())
}

/// Takes a pair of parentheses, whatever is inside.
fn skip_group(cursor: &mut Cursor) -> Result<()> {
    cursor.expect_token(Token::LParen)?;
    let mut depth = 1;
    while depth > 0 {
        match cursor.peek(0) {
            Token::LParen => depth += 1,
            Token::RParen => depth -= 1,
            Token::EOF => return Err(cursor.expected(")")),
            _ => {}
        }
        cursor.parser.advance_token();
    }
    Ok(())
}
