//! Type names, as Databend, MySQL and DuckDB spell them.

use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;
use upfuse_storage::ColumnType;

use super::cursor::{is_word, take_words};

type Parsed<T> = Result<T, ParserError>;

const MAX_TYPE_DEPTH: usize = 16;
const MAX_PRECISION: u64 = 38;

/// A type, and whether it was wrapped in `Nullable(...)`.
pub(super) fn column_type(parser: &mut Parser) -> Parsed<(ColumnType, bool)> {
    let nullable = is_word(&parser.peek_token_ref().token, "NULLABLE");
    Ok((nested_type(parser, 0)?, nullable))
}

/// The name of a type, quoted so that it reads back the same.
pub(crate) fn spell(column_type: &ColumnType) -> String {
    match column_type {
        ColumnType::Array(item) => format!("ARRAY({})", spell(item)),
        ColumnType::Map(key, value) => format!("MAP({}, {})", spell(key), spell(value)),
        ColumnType::Tuple(fields) => {
            let spell_field =
                |(position, (name, field)): (usize, &(String, ColumnType))| match *name
                    == (position + 1).to_string()
                {
                    true => spell(field),
                    false => format!("{} {}", super::quote_name(name), spell(field)),
                };
            let fields: Vec<_> = fields.iter().enumerate().map(spell_field).collect();
            format!("TUPLE({})", fields.join(", "))
        }
        plain => plain.to_string(),
    }
}

fn refuse<T>(message: String) -> Parsed<T> {
    Err(ParserError::ParserError(message))
}

fn nested_type(parser: &mut Parser, mut depth: usize) -> Parsed<ColumnType> {
    let too_deep = || {
        refuse(format!(
            "a type is nested too deeply; the limit is {MAX_TYPE_DEPTH} levels"
        ))
    };
    if depth > MAX_TYPE_DEPTH {
        return too_deep();
    }
    let token = parser.next_token();
    let Token::Word(word) = &token.token else {
        return parser.expected("a type", token);
    };
    let name = word.value.to_uppercase();
    super::absent::refuse_type(&name)?;
    let mut result = match name.as_str() {
        "NULLABLE" | "ARRAY" | "MAP" | "TUPLE" | "STRUCT" => container(parser, &name, depth + 1)?,
        _ => match plain_type(parser, &name)? {
            Some(plain) => plain,
            None => return refuse(format!("unknown type {}{}", word.value, token.span.start)),
        },
    };
    while parser.consume_tokens(&[Token::LBracket, Token::RBracket]) {
        depth += 1;
        if depth > MAX_TYPE_DEPTH {
            return too_deep();
        }
        result = ColumnType::Array(Box::new(result));
    }
    Ok(result)
}

fn container(parser: &mut Parser, name: &str, depth: usize) -> Parsed<ColumnType> {
    // Values inside a container may always be NULL.
    let member = |parser: &mut Parser| -> Parsed<ColumnType> {
        let member = nested_type(parser, depth)?;
        _ = take_words(parser, "NOT NULL") || take_words(parser, "NULL");
        Ok(member)
    };
    parser.expect_token(&Token::LParen)?;
    let result = match name {
        "NULLABLE" => member(parser)?,
        "ARRAY" => ColumnType::Array(Box::new(member(parser)?)),
        "MAP" => {
            let key = member(parser)?;
            parser.expect_token(&Token::Comma)?;
            ColumnType::Map(Box::new(key), Box::new(member(parser)?))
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
        }
    };
    parser.expect_token(&Token::RParen)?;
    Ok(result)
}

fn plain_type(parser: &mut Parser, name: &str) -> Parsed<Option<ColumnType>> {
    use ColumnType::*;
    _ = match name {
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
    let signed = match name {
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
    if !take_words(parser, "UNSIGNED") {
        take_words(parser, "SIGNED");
        return Ok(Some(signed));
    }
    Ok(Some(match signed {
        Int8 => UInt8,
        Int16 => UInt16,
        Int32 => UInt32,
        Int64 => UInt64,
        _ => return refuse(format!("{name} cannot be UNSIGNED")),
    }))
}

fn decimal(sizes: &[u64]) -> Parsed<ColumnType> {
    let (precision, scale) = match *sizes {
        [] => (18, 3),
        [precision] => (precision, 0),
        [precision, scale] => (precision, scale),
        _ => return refuse("DECIMAL takes a precision and a scale".to_owned()),
    };
    if !(1..=MAX_PRECISION).contains(&precision) || scale > precision {
        return refuse(format!(
            "DECIMAL({precision}, {scale}): the precision must be 1 to {MAX_PRECISION}, and the scale at most that"
        ));
    }
    Ok(ColumnType::Decimal {
        precision: precision as u8,
        scale: scale as u8,
    })
}
