//! Type names, as Databend, MySQL and DuckDB spell them.

use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;
use upfuse_storage::{ColumnType, Limit};

use crate::dialect::Dialect;
use crate::error::{Error, Result};
use crate::quote::quote_name;
use crate::words::{is_word, take_words};

const MAX_TYPE_DEPTH: usize = 16;
const MAX_PRECISION: u64 = 38;
const MAX_SECOND_DIGITS: u64 = 6;
const MAX_FIXED_BYTES: u64 = 255;

/// Types that MySQL has and upfuse lacks, and the type to use instead.
const UNSUPPORTED_TYPES: &[(&[&str], &str)] = &[
    (&["ENUM", "SET"], "STRING"),
    (&["YEAR"], "SMALLINT"),
    (&["BIT"], "BOOLEAN or BIGINT UNSIGNED"),
    (&["GEOMETRY", "POINT", "LINESTRING", "POLYGON"], "BINARY"),
];

/// A type as it was declared, such as `VARCHAR(20)`.
#[derive(Clone)]
pub struct Declared {
    /// How its values are stored.
    pub column_type: ColumnType,
    /// What the declaration adds, such as a length.
    pub limit: Option<Limit>,
}

impl Declared {
    /// Its name, which reads back the same in any dialect.
    pub fn to_sql(&self) -> String {
        let limited = self
            .limit
            .and_then(|limit| limit.type_name(&self.column_type));
        limited.unwrap_or_else(|| type_to_sql(&self.column_type))
    }

    /// Only a whole column can have a limit.
    fn into_member(self, dialect: Dialect) -> Result<ColumnType> {
        if self.limit.is_none() || dialect == Dialect::Format1 {
            return Ok(self.column_type);
        }
        Err(Error::Unsupported(format!(
            "{} cannot be part of an ARRAY, MAP or TUPLE; use {}",
            self.to_sql(),
            self.column_type
        )))
    }
}

impl From<ColumnType> for Declared {
    fn from(column_type: ColumnType) -> Self {
        Self {
            column_type,
            limit: None,
        }
    }
}

pub(super) fn declared(parser: &mut Parser, dialect: Dialect) -> Result<Declared> {
    nested_type(parser, dialect, 0)
}

/// The name of a type, quoted so that it reads back the same.
pub fn type_to_sql(column_type: &ColumnType) -> String {
    match column_type {
        ColumnType::Array(item) => format!("ARRAY({})", type_to_sql(item)),
        ColumnType::Map(key, value) => format!("MAP({}, {})", type_to_sql(key), type_to_sql(value)),
        ColumnType::Tuple(fields) => {
            let field_to_sql =
                |(position, (name, field)): (usize, &(String, ColumnType))| match *name
                    == (position + 1).to_string()
                {
                    true => type_to_sql(field),
                    false => format!("{} {}", quote_name(name), type_to_sql(field)),
                };
            let fields: Vec<_> = fields.iter().enumerate().map(field_to_sql).collect();
            format!("TUPLE({})", fields.join(", "))
        }
        plain => plain.to_string(),
    }
}

fn nested_type(parser: &mut Parser, dialect: Dialect, mut depth: usize) -> Result<Declared> {
    let too_deep = || {
        Err(Error::Syntax(format!(
            "a type is nested too deeply; the limit is {MAX_TYPE_DEPTH} levels"
        )))
    };
    if depth > MAX_TYPE_DEPTH {
        return too_deep();
    }
    let token = parser.next_token();
    let Token::Word(word) = &token.token else {
        return Ok(parser.expected("a type", token)?);
    };
    let name = word.value.to_uppercase();
    if let Some((_, instead)) = UNSUPPORTED_TYPES
        .iter()
        .find(|(names, _)| names.contains(&name.as_str()))
    {
        let message = format!("the type {name} is not supported; use {instead}");
        return Err(Error::Unsupported(message));
    }
    let mut result = match name.as_str() {
        "NULLABLE" | "ARRAY" | "MAP" | "TUPLE" | "STRUCT" => {
            container(parser, dialect, &name, depth + 1)?
        }
        _ => match plain_type(parser, dialect, &name)? {
            Some(plain) => plain,
            None => {
                return Err(Error::Syntax(format!(
                    "unknown type {}{}",
                    word.value, token.span.start
                )));
            }
        },
    };
    while parser.consume_tokens(&[Token::LBracket, Token::RBracket]) {
        depth += 1;
        if depth > MAX_TYPE_DEPTH {
            return too_deep();
        }
        result = ColumnType::Array(Box::new(result.into_member(dialect)?)).into();
    }
    Ok(result)
}

fn container(parser: &mut Parser, dialect: Dialect, name: &str, depth: usize) -> Result<Declared> {
    // Values inside a container may always be NULL.
    let inner = |parser: &mut Parser| -> Result<Declared> {
        let member = nested_type(parser, dialect, depth)?;
        _ = take_words(parser, "NOT NULL") || take_words(parser, "NULL");
        Ok(member)
    };
    let member = |parser: &mut Parser| inner(parser)?.into_member(dialect);
    parser.expect_token(&Token::LParen)?;
    let result = match name {
        "NULLABLE" => inner(parser)?,
        "ARRAY" => ColumnType::Array(Box::new(member(parser)?)).into(),
        "MAP" => {
            let key = member(parser)?;
            parser.expect_token(&Token::Comma)?;
            ColumnType::Map(Box::new(key), Box::new(member(parser)?)).into()
        }
        _ => {
            let mut position = 0;
            ColumnType::Tuple(parser.parse_comma_separated(|parser| {
                position += 1;
                let second = &parser.peek_nth_token_ref(1).token;
                let ends_type = ["NOT", "NULL", "UNSIGNED"]
                    .iter()
                    .any(|word| is_word(second, word));
                let name = match second {
                    Token::Word(_) if !ends_type => parser.parse_identifier()?.value.to_lowercase(),
                    _ => position.to_string(),
                };
                Ok((name, member(parser)?))
            })?)
            .into()
        }
    };
    parser.expect_token(&Token::RParen)?;
    Ok(result)
}

fn plain_type(parser: &mut Parser, dialect: Dialect, name: &str) -> Result<Option<Declared>> {
    use ColumnType::*;
    let has_second_word = match name {
        "DOUBLE" => take_words(parser, "PRECISION"),
        "CHAR" | "CHARACTER" => take_words(parser, "VARYING"),
        "SIGNED" | "UNSIGNED" => take_words(parser, "INTEGER") || take_words(parser, "INT"),
        _ => false,
    };
    let mut sizes = Vec::new();
    if parser.consume_token(&Token::LParen) {
        sizes = parser.parse_comma_separated(Parser::parse_literal_uint)?;
        parser.expect_token(&Token::RParen)?;
    }
    let is_mysql = dialect == Dialect::MySql;
    let signed = match name {
        "INT8" if is_mysql => Int64,
        "REAL" if is_mysql => Float64,
        "LONG" if is_mysql => String,
        "DECIMAL" | "NUMERIC" | "DEC" if is_mysql && sizes.is_empty() => decimal(&[10])?,
        "BOOLEAN" | "BOOL" => Boolean,
        "TINYINT" | "INT8" => Int8,
        "SMALLINT" | "INT16" | "INT2" => Int16,
        "INT" | "INTEGER" | "MEDIUMINT" | "INT32" | "INT4" => Int32,
        "BIGINT" | "INT64" | "SIGNED" | "LONG" => Int64,
        "UINT8" | "UTINYINT" => UInt8,
        "UINT16" | "USMALLINT" => UInt16,
        "UINT32" | "UINTEGER" => UInt32,
        "UINT64" | "UBIGINT" | "UNSIGNED" => UInt64,
        "FLOAT" if sizes.len() == 1 && sizes[0] > 24 => Float64,
        "FLOAT" | "FLOAT32" | "FLOAT4" | "REAL" => Float32,
        "DOUBLE" | "FLOAT64" | "FLOAT8" => Float64,
        "DECIMAL" | "NUMERIC" | "DEC" => decimal(&sizes)?,
        "HUGEINT" => decimal(&[MAX_PRECISION])?,
        "STRING" | "VARCHAR" | "CHAR" | "CHARACTER" | "NVARCHAR" | "NCHAR" | "TEXT"
        | "TINYTEXT" | "MEDIUMTEXT" | "LONGTEXT" | "UUID" => String,
        "BINARY" | "VARBINARY" | "BLOB" | "TINYBLOB" | "MEDIUMBLOB" | "LONGBLOB" | "BYTEA" => {
            Binary
        }
        "DATE" => Date,
        "TIMESTAMP" | "DATETIME" | "TIMESTAMPTZ" => {
            _ = take_words(parser, "WITH TIME ZONE") || take_words(parser, "WITHOUT TIME ZONE");
            Timestamp
        }
        "TIME" => Time,
        "JSON" | "JSONB" | "VARIANT" => Json,
        _ => return Ok(None),
    };
    let name = match signed {
        String if has_second_word => "VARCHAR",
        _ => name,
    };
    let limit = match dialect {
        Dialect::Format1 => None,
        _ => limit(name, &signed, &sizes)?,
    };
    let column_type = match take_words(parser, "UNSIGNED").then_some(&signed) {
        Some(Int8) => UInt8,
        Some(Int16) => UInt16,
        Some(Int32) => UInt32,
        Some(Int64) => UInt64,
        Some(_) => return Err(Error::Syntax(format!("{name} cannot be UNSIGNED"))),
        None => {
            take_words(parser, "SIGNED");
            signed
        }
    };
    Ok(Some(Declared { column_type, limit }))
}

/// What the name of a type and the numbers after it say of its values.
fn limit(name: &str, column_type: &ColumnType, sizes: &[u64]) -> Result<Option<Limit>> {
    use ColumnType::{Binary, Decimal, Float32, Float64, String, Time, Timestamp};
    let length = |size: u64| u32::try_from(size).unwrap_or(u32::MAX);
    Ok(Some(match (name, column_type, sizes) {
        ("MEDIUMINT", _, [] | [_]) => Limit::Medium,
        ("TINYTEXT" | "TINYBLOB", _, []) => Limit::Bytes(Limit::TINY_BYTES),
        ("MEDIUMTEXT" | "MEDIUMBLOB", _, []) => Limit::Bytes(Limit::MEDIUM_BYTES),
        // The number only asks for a type that holds so much.
        ("TEXT" | "BLOB", _, [_]) | ("FLOAT", _, [..=53]) => return Ok(None),
        ("CHAR" | "CHARACTER" | "NCHAR", _, &[size]) => Limit::FixedChars(length(size)),
        ("BINARY", _, &[size @ ..=MAX_FIXED_BYTES]) => Limit::FixedBytes(length(size)),
        ("BINARY", _, [_]) => {
            return Err(Error::Syntax(format!(
                "BINARY takes {MAX_FIXED_BYTES} bytes at most; use VARBINARY"
            )));
        }
        (_, String, &[size]) => Limit::Chars(length(size)),
        (_, Binary, &[size]) => Limit::Bytes(length(size)),
        (_, Timestamp | Time, &[digits @ ..MAX_SECOND_DIGITS]) => Limit::SecondDigits(digits as u8),
        (_, Timestamp | Time, [MAX_SECOND_DIGITS]) | (_, Decimal { .. }, _) | (_, _, []) => {
            return Ok(None);
        }
        (_, Timestamp | Time, [_]) => {
            return Err(Error::Unsupported(format!(
                "{name} has {MAX_SECOND_DIGITS} digits of a second at most"
            )));
        }
        (_, Float32 | Float64, [precision, scale]) => {
            return Err(Error::Unsupported(format!(
                "{name}({precision}, {scale}) would round its values; use DECIMAL({precision}, {scale}), or {name} alone"
            )));
        }
        // A display width.
        (_, integer, [_]) if integer.to_arrow().is_integer() => return Ok(None),
        _ => {
            return Err(Error::Syntax(format!(
                "{name} does not take these numbers in parentheses"
            )));
        }
    }))
}

pub(super) fn decimal(sizes: &[u64]) -> Result<ColumnType> {
    let (precision, scale) = match *sizes {
        [] => (18, 3),
        [precision] => (precision, 0),
        [precision, scale] => (precision, scale),
        _ => {
            return Err(Error::Syntax(
                "DECIMAL takes a precision and a scale".to_owned(),
            ));
        }
    };
    if !(1..=MAX_PRECISION).contains(&precision) || scale > precision {
        return Err(Error::Syntax(format!(
            "DECIMAL({precision}, {scale}): the precision must be 1 to {MAX_PRECISION}, and the scale at most that"
        )));
    }
    Ok(ColumnType::Decimal {
        precision: precision as u8,
        scale: scale as u8,
    })
}
