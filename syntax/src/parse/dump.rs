//! The types, options and statements that MySQL's dumps hold and upfuse has no use for. Those that
//! could change a result are taken only with the [checks](crate::checks) off.

use sqlparser::tokenizer::Token;
use upfuse_storage::{ColumnType, Limit};

use crate::ast::{Control, Statement};
use crate::charsets::{check_charset, check_collation};
use crate::checks::Check;
use crate::cursor::Cursor;
use crate::error::{Result, invalid, unsupported};
use crate::types::{self, Declared};
use crate::words::is_word;

const SHAPES: &[&str] = &[
    "GEOMETRY",
    "POINT",
    "LINESTRING",
    "POLYGON",
    "MULTIPOINT",
    "MULTILINESTRING",
    "MULTIPOLYGON",
    "GEOMCOLLECTION",
    "GEOMETRYCOLLECTION",
];

/// Table options that only tune MySQL's storage.
const TUNING: &[&str] = &[
    "AVG_ROW_LENGTH",
    "CHECKSUM",
    "DELAY_KEY_WRITE",
    "KEY_BLOCK_SIZE",
    "MAX_ROWS",
    "MIN_ROWS",
    "PACK_KEYS",
    "PAGE_CHECKSUM",
    "STATS_AUTO_RECALC",
    "STATS_PERSISTENT",
    "STATS_SAMPLE_PAGES",
    "TABLESPACE",
    "TRANSACTIONAL",
];

/// The type of a column. With the checks off, one that upfuse lacks is the nearest that holds its values.
pub(super) fn column_type(cursor: &mut Cursor, column: &str) -> Result<Declared> {
    let start = cursor.parser.index();
    let Some(nearest) = nearest_type(cursor)? else {
        return types::declared(&mut cursor.parser, cursor.dialect);
    };
    let (given, name) = (cursor.text_since(start), nearest.to_sql());
    (cursor.notes).push(format!(
        "column {column} is {name} in place of {given:.200}"
    ));
    Ok(nearest)
}

fn nearest_type(cursor: &mut Cursor) -> Result<Option<Declared>> {
    if cursor.is_mysql && cursor.sees(&["ENUM", "SET"]) {
        return labels(cursor).map(Some);
    }
    Ok(Some(if !cursor.checks.are_off() {
        return Ok(None);
    } else if cursor.take("YEAR") {
        sizes(cursor)?;
        ColumnType::UInt16.into()
    } else if cursor.take_any(SHAPES) {
        ColumnType::Binary.into()
    } else if cursor.take("BIT") {
        let (column_type, bits) = match sizes(cursor)?[..] {
            [] | [1] => (ColumnType::Boolean, 1),
            [bits @ 2..=64] => (ColumnType::UInt64, bits as u8),
            _ => return Err(invalid("BIT takes 1 to 64 bits")),
        };
        let limit = Some(Limit::Bits(bits));
        Declared { column_type, limit }
    } else {
        return fraction(cursor);
    }))
}

fn sizes(cursor: &mut Cursor) -> Result<Vec<u64>> {
    match cursor.peek(0) {
        Token::LParen => cursor.enclosed(|cursor| Ok(cursor.parser.parse_literal_uint()?)),
        _ => Ok(Vec::new()),
    }
}

/// An ENUM or a SET is text that has room for its longest value.
fn labels(cursor: &mut Cursor) -> Result<Declared> {
    let name = cursor.identifier()?.to_uppercase();
    let refusal = format!("the type {name} is not supported; use STRING");
    cursor.require_off(Check::All, &refusal)?;
    let lengths = cursor.enclosed(|cursor| Ok(cursor.string()?.chars().count() as u32))?;
    let longest = match name.as_str() {
        "SET" => lengths.into_iter().reduce(|all, next| all + 1 + next),
        _ => lengths.into_iter().max(),
    };
    Ok(Declared {
        column_type: ColumnType::String,
        limit: longest.map(Limit::Chars),
    })
}

/// A float that rounds to a scale, or a float or decimal that is UNSIGNED.
fn fraction(cursor: &mut Cursor) -> Result<Option<Declared>> {
    let (is_float, has_scale) = (
        cursor.sees(&["FLOAT", "DOUBLE"]),
        *cursor.peek(1) == Token::LParen && *cursor.peek(3) == Token::Comma,
    );
    let is_unsigned = is_word(cursor.peek(if has_scale { 6 } else { 1 }), "UNSIGNED");
    if !(is_float && has_scale || is_unsigned && (is_float || cursor.sees(&["DECIMAL"]))) {
        return Ok(None);
    }
    let is_double = cursor.identifier()?.eq_ignore_ascii_case("DOUBLE");
    let sizes = sizes(cursor)?;
    cursor.take("UNSIGNED");
    Ok(Some(Declared::from(match (is_float, is_double) {
        (false, _) if sizes.is_empty() => types::decimal(&[10])?,
        (false, _) => types::decimal(&sizes)?,
        (true, false) => ColumnType::Float32,
        (true, true) => ColumnType::Float64,
    })))
}

/// Takes a character set or a collation. A dump's text is UTF-8 whatever its columns are.
pub(super) fn take_text_options(cursor: &mut Cursor) -> Result<bool> {
    let is_collation = cursor.take_any(&["DEFAULT COLLATE", "COLLATE"]);
    let charset = [
        "DEFAULT CHARACTER SET",
        "DEFAULT CHARSET",
        "CHARACTER SET",
        "CHARSET",
    ];
    if !is_collation && !cursor.take_any(&charset) {
        return Ok(false);
    }
    cursor.take_token(Token::Eq);
    let name = cursor.option_value()?;
    let checked = match is_collation {
        true => check_collation(&name),
        false => check_charset(&name),
    };
    if checked.is_ok() || !cursor.checks.are_off() {
        return checked.map(|()| true);
    }
    (cursor.notes).push(format!(
        "{name:.80} was left out: text is UTF-8, and compares by bytes"
    ));
    Ok(true)
}

/// Takes what a client says of how a table or a database is stored.
pub(super) fn take_storage_option(cursor: &mut Cursor) -> Result<bool> {
    if !cursor.is_mysql {
        return Ok(false);
    }
    if cursor.take_any(&["DEFAULT ENCRYPTION", "ENCRYPTION"]) {
        cursor.take_token(Token::Eq);
        if !cursor.string()?.eq_ignore_ascii_case("N") {
            return Err(unsupported("ENCRYPTION is not supported; encrypt the disk"));
        }
    } else if cursor.take_any(TUNING) {
        cursor.take_token(Token::Eq);
        cursor.option_value()?;
    } else if cursor.checks.are_off() && cursor.take("PARTITION BY") {
        while !cursor.at_end() && !cursor.sees(&["SELECT"]) {
            cursor.parser.advance_token();
        }
        (cursor.notes).push("PARTITION BY was left out".to_owned());
    } else {
        return Ok(false);
    }
    Ok(true)
}

/// Whether a dump gives a table an option that only a dump may: a collation, another character set,
/// or another engine that holds its own rows.
pub(super) fn leaves_out(cursor: &mut Cursor, (name, value): &(String, String)) -> bool {
    let is_foreign = match name.as_str() {
        "charset" => check_charset(value).is_err(),
        "collate" => check_collation(value).is_err(),
        "engine" => ["aria", "archive", "csv", "rocksdb"].contains(&&*value.to_lowercase()),
        _ => false,
    };
    let is_left_out = is_foreign && cursor.checks.are_off();
    (cursor.notes).extend(is_left_out.then(|| format!("{name} = {value:.80} was left out")));
    is_left_out
}

/// The statements about locks, and about the source's replication and statistics.
pub(super) fn statement(cursor: &mut Cursor) -> Result<Option<Statement>> {
    let nothing = || Control::Set(Vec::new());
    let control = if !cursor.is_mysql {
        return Ok(None);
    } else if cursor.take_any(&["LOCK TABLES", "LOCK TABLE"]) {
        match cursor.list(is_write_lock)?.contains(&true) {
            true => {
                let refusal = "LOCK TABLES ... WRITE is not supported; use BEGIN and COMMIT";
                cursor
                    .require_off(Check::ForeignKeys, refusal)
                    .map(|()| Control::LockForWriting)?
            }
            false => Control::LockTables,
        }
    } else if cursor.take_any(&["UNLOCK TABLES", "UNLOCK TABLE"]) {
        Control::UnlockTables
    } else if cursor.take_any(&["FLUSH TABLES", "FLUSH LOCAL TABLES"]) {
        match cursor.take("WITH READ LOCK") {
            true => Control::LockTables,
            false => nothing(),
        }
    } else if cursor.checks.are_off() && cursor.take("SET @@GLOBAL.GTID_PURGED") {
        cursor.expect_token(Token::Eq)?;
        cursor.string().map(|_| nothing())?
    } else if cursor.take("SET GLOBAL INNODB_STATS_AUTO_RECALC") {
        cursor.expect_token(Token::Eq)?;
        cursor.expression().map(|_| nothing())?
    } else {
        return Ok(None);
    };
    Ok(Some(Statement::Control(control)))
}

fn is_write_lock(cursor: &mut Cursor) -> Result<bool> {
    cursor.name()?;
    if cursor.take("AS") || !cursor.sees(&["READ", "WRITE"]) {
        cursor.identifier()?;
    }
    match cursor.take_any(&["READ LOCAL", "READ"]) {
        true => Ok(false),
        false => cursor.expect("WRITE").map(|()| true),
    }
}
