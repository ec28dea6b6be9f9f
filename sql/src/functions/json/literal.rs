//! Reads back the JSON that a client is sent for an array, a map or a tuple.

use datafusion::sql::sqlparser::ast::{Array, Expr, Map, MapEntry, Value};
use upfuse_storage::ColumnType;

use super::shape::members_in_order;
use super::text::{Kind, checked, items, kind, member, unquoted};
use crate::error::{Result, invalid};

/// The literal, such as `['1', '2']`, of the value of type `to` that was printed as `text`.
pub(crate) fn literal_of(text: &str, to: &ColumnType) -> Result<Expr> {
    literal(checked(text)?, to)
}

fn literal(json: &str, to: &ColumnType) -> Result<Expr> {
    let misfit = || invalid(format!("the JSON value {json:.80} is not {to}"));
    Ok(match (kind(json), to) {
        (Kind::Null, _) => Expr::value(Value::Null),
        (Kind::Array, ColumnType::Array(item)) => Expr::Array(Array {
            elem: Result::from_iter(items(json).map(|json| literal(json, item)))?,
            named: false,
        }),
        (Kind::Object, ColumnType::Map(key, value)) => {
            let members = members_in_order(json).into_iter();
            let entries = members.map(|(name, json)| {
                Ok(MapEntry {
                    key: Box::new(plain(name.into_owned(), key)?),
                    value: Box::new(literal(json, value)?),
                })
            });
            Expr::Map(Map {
                entries: entries.collect::<Result<_>>()?,
            })
        }
        (Kind::Object, ColumnType::Tuple(fields))
            if members_in_order(json).len() == fields.len() =>
        {
            let values = fields.iter().map(|(name, to)| {
                let value = member(json, name).ok_or_else(misfit)?;
                literal(value, to)
            });
            Expr::Tuple(values.collect::<Result<_>>()?)
        }
        _ if to.to_arrow().is_nested() => return Err(misfit()),
        (Kind::Array | Kind::Object, _) if *to != ColumnType::Json => return Err(misfit()),
        _ => plain(unquoted(json).into_owned(), to)?,
    })
}

/// Bytes are printed in hexadecimal.
fn plain(text: String, to: &ColumnType) -> Result<Expr> {
    Ok(Expr::value(match to {
        ColumnType::Binary if hex::decode(&text).is_ok() => Value::HexStringLiteral(text),
        ColumnType::Binary => return Err(invalid(format!("'{text:.80}' is not hexadecimal"))),
        _ => Value::SingleQuotedString(text),
    }))
}
