//! VALUES, straight to arrays of the table's types. Literals are read from their text, so nothing
//! passes through a float, and only cells that are expressions need DataFusion.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, BooleanArray, ListArray, MapArray, StringViewArray,
    StructArray, UInt32Array, new_null_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{cast, concat, take};
use arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::{Expr, Value};
use upfuse_storage::{ColumnDefinition, ColumnType, Limit};
use upfuse_syntax::{self as parse, Cell, Dialect, visit_expressions};

use super::defaults::DefaultValue;
use crate::context::Context;
use crate::convert::Converter;
use crate::error::{Result, invalid};
use crate::functions::json::literal_of;
use crate::plan::Planner;

/// One column of VALUES, as an array of `column`'s type.
pub(crate) fn column(
    context: &Context,
    cells: &[&Cell],
    column: &ColumnDefinition,
) -> Result<ArrayRef> {
    in_dialect(context, context.settings.dialect(), cells, column)
}

pub(crate) fn in_dialect(
    context: &Context,
    dialect: Dialect,
    cells: &[&Cell],
    column: &ColumnDefinition,
) -> Result<ArrayRef> {
    let reader = Reader {
        context,
        dialect,
        converter: Converter::of(context),
        column,
    };
    if !matches!(column.limit, Some(Limit::Bits(_))) {
        return reader.read(cells, &column.column_type);
    }
    let number = |cell: &&Cell| number_of_bits(cell).unwrap_or_else(|| Cell::clone(cell));
    let numbers: Vec<_> = cells.iter().map(number).collect();
    reader.read(&Vec::from_iter(&numbers), &column.column_type)
}

/// In a BIT column, a string is the number that its bytes make.
fn number_of_bits(cell: &Cell) -> Option<Cell> {
    let bytes = match cell {
        Cell::Text(text) => text.clone().into_bytes(),
        Cell::Expression(expr) => bytes_of(expr)?,
        _ => return None,
    };
    let next = |number: u64, byte| Some(number.checked_mul(256)? + u64::from(byte));
    Some(Cell::Number(match bytes.into_iter().try_fold(0, next) {
        Some(number) => number.to_string(),
        // Too large for any column.
        None => u128::MAX.to_string(),
    }))
}

fn bytes_of(expr: &Expr) -> Option<Vec<u8>> {
    match expr {
        Expr::Value(literal) if let Value::HexStringLiteral(digits) = &literal.value => {
            hex::decode(digits).ok()
        }
        _ => None,
    }
}

/// The type for cells that fill no column, and that only DELETE WHEN reads.
pub(crate) fn own_type(context: &Context, cells: &[&Cell]) -> Result<ColumnType> {
    let is_fraction =
        |cell: &&Cell| matches!(cell, Cell::Number(digits) if digits.parse::<i64>().is_err());
    Ok(
        match cells
            .iter()
            .find(|cell| !matches!(cell, Cell::Null | Cell::Default))
        {
            Some(Cell::Number(_)) if cells.iter().any(is_fraction) => ColumnType::Float64,
            Some(Cell::Number(_)) => ColumnType::Int64,
            Some(Cell::Text(_)) => ColumnType::String,
            Some(Cell::Expression(expr)) => {
                ColumnType::from_arrow(&Planner::new(context).constant(expr)?.data_type())
                    .unwrap_or(ColumnType::String)
            }
            _ => ColumnType::Boolean,
        },
    )
}

/// Whether `expr` is an array, tuple or map of literals, which is read as its column's type.
pub(crate) fn is_nested_literal(expr: &Expr) -> bool {
    let is_nested = |expr: &Expr| {
        matches!(
            expr,
            Expr::Array(_) | Expr::Tuple(_) | Expr::Dictionary(_) | Expr::Map(_)
        )
    };
    let other = visit_expressions(expr, |part| match part {
        Expr::Value(_) | Expr::UnaryOp { .. } | Expr::Cast { .. } => ControlFlow::Continue(()),
        _ if is_nested(part) => ControlFlow::Continue(()),
        _ => ControlFlow::Break(()),
    });
    is_nested(expr) && other.is_continue()
}

struct Reader<'a> {
    context: &'a Context<'a>,
    dialect: Dialect,
    converter: Converter,
    column: &'a ColumnDefinition,
}

impl Reader<'_> {
    /// Reads the literals of each kind together, and then puts all values back in order.
    fn read(&self, cells: &[&Cell], to: &ColumnType) -> Result<ArrayRef> {
        let (mut texts, mut flags, mut defaults, mut others) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        // A client can write back what it was sent.
        let reads_json = self.dialect == Dialect::MySql && to.to_arrow().is_nested();
        for (row, cell) in (0_u32..).zip(cells) {
            match cell {
                Cell::Null => texts.push((row, None)),
                Cell::Number(digits) if to.to_arrow().is_temporal() => {
                    return Err(invalid(format!(
                        "column {} is {to}, and {digits} is a number; write the time in quotes",
                        self.column.name
                    )));
                }
                Cell::Number(digits) if *to == ColumnType::String && !is_as_printed(digits) => {
                    others.push((row, self.expression(&parse::expression(digits)?, to)?))
                }
                Cell::Text(json) if reads_json => {
                    let place = format_args!("column {}", self.column.name);
                    let literal = literal_of(json, to).map_err(|failure| failure.at(place))?;
                    others.push((row, self.read(&[&literal.into()], to)?))
                }
                Cell::Number(text) | Cell::Text(text) => texts.push((row, Some(text.as_str()))),
                Cell::Boolean(value) => flags.push((row, *value)),
                Cell::Default => defaults.push(row),
                Cell::Expression(expr) => others.push((row, self.expression(expr, to)?)),
            }
        }
        let text_values = StringViewArray::from_iter(texts.iter().map(|(_, text)| *text));
        let mut parts = vec![self.convert(Arc::new(text_values), to)?];
        if texts.len() == cells.len() {
            return Ok(parts.remove(0));
        }
        parts.push(self.convert(
            Arc::new(BooleanArray::from_iter(
                flags.iter().map(|(_, flag)| Some(*flag)),
            )),
            to,
        )?);
        if !defaults.is_empty() {
            parts.push(self.convert(
                DefaultValue::of(self.context, self.column)?.repeat(defaults.len())?,
                to,
            )?);
        }
        let rows = texts
            .iter()
            .map(|(row, _)| *row)
            .chain(flags.iter().map(|(row, _)| *row));
        let mut places = vec![0_u32; cells.len()];
        for (place, row) in (0..).zip(
            rows.chain(defaults)
                .chain(others.iter().map(|(row, _)| *row)),
        ) {
            places[row as usize] = place;
        }
        parts.extend(others.into_iter().map(|(_, value)| value));
        let all = concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
        Ok(take(&all, &UInt32Array::from(places), None)?)
    }

    fn convert(&self, values: ArrayRef, to: &ColumnType) -> Result<ArrayRef> {
        if values.null_count() == values.len() {
            return Ok(new_null_array(&to.to_arrow(), values.len()));
        }
        self.converter.to_type(&values, &self.column.name, to)
    }

    /// The members of `[...]`, `(...)` and `{...}` are cells again, read as the members' types.
    fn expression(&self, expr: &Expr, to: &ColumnType) -> Result<ArrayRef> {
        self.context.cancel().check()?;
        let members = |exprs: Vec<&Expr>, to: &ColumnType| {
            let cells: Vec<Cell> = exprs.into_iter().map(|expr| expr.clone().into()).collect();
            self.read(&cells.iter().collect::<Vec<_>>(), to)
        };
        let one_row = |length| OffsetBuffer::from_lengths([length]);
        match (expr, to, to.to_arrow()) {
            // Clients send all bytes this way, and planning each value would be slow.
            _ if let Some(bytes) = bytes_of(expr) => {
                self.convert(Arc::new(BinaryViewArray::from_iter_values([bytes])), to)
            }
            // So do programs send their times. Text that fits as it is needs no rounding.
            (
                Expr::Cast {
                    expr, data_type, ..
                },
                _,
                arrow_type,
            ) if arrow_type.is_temporal()
                && self.dialect == Dialect::Embedded
                && data_type.to_string() == parse::type_to_sql(to)
                && let Cell::Text(text) = Cell::from(Expr::clone(expr))
                && let Ok(time) = self.convert(Arc::new(StringViewArray::from(vec![text])), to) =>
            {
                Ok(time)
            }
            (Expr::Array(list), ColumnType::Array(item), DataType::List(field)) => {
                let items = members(list.elem.iter().collect(), item)?;
                Ok(Arc::new(ListArray::try_new(
                    field,
                    one_row(items.len()),
                    items,
                    None,
                )?))
            }
            (Expr::Tuple(values), ColumnType::Tuple(types), DataType::Struct(fields))
                if values.len() == types.len() =>
            {
                let columns = values
                    .iter()
                    .zip(types)
                    .map(|(value, (_, to))| members(vec![value], to));
                Ok(Arc::new(StructArray::try_new(
                    fields,
                    columns.collect::<Result<_>>()?,
                    None,
                )?))
            }
            (
                Expr::Dictionary(_) | Expr::Map(_),
                ColumnType::Map(key, value),
                DataType::Map(field, _),
            ) => {
                let (keys, values) = entries(expr);
                let keys = members(keys.iter().collect(), key)?;
                self.require_distinct(&keys)?;
                let DataType::Struct(pair) = field.data_type() else {
                    return Err(invalid("a map has no entries"));
                };
                let entries =
                    StructArray::try_new(pair.clone(), vec![keys, members(values, value)?], None)?;
                Ok(Arc::new(MapArray::try_new(
                    field.clone(),
                    one_row(entries.len()),
                    entries,
                    None,
                    false,
                )?))
            }
            _ => {
                let value = Planner::new(self.context)
                    .in_dialect(self.dialect)
                    .constant(expr);
                let value = value.map_err(|failure| {
                    failure.at(format_args!("the value for column {}", self.column.name))
                })?;
                self.convert(value.to_array()?, to)
            }
        }
    }

    fn require_distinct(&self, keys: &ArrayRef) -> Result<()> {
        let texts = cast(keys, &DataType::Utf8View)?;
        let mut seen = HashSet::new();
        match texts
            .as_string_view()
            .iter()
            .flatten()
            .all(|key| seen.insert(key))
            && keys.null_count() == 0
        {
            true => Ok(()),
            false => Err(invalid(format!(
                "column {}: the keys of a map must differ, and cannot be NULL",
                self.column.name
            ))),
        }
    }
}

/// Whether a number is written as it prints.
fn is_as_printed(digits: &str) -> bool {
    let unsigned = digits.trim_start_matches('-').as_bytes();
    let is_padded = matches!(unsigned, [b'.', ..] | [.., b'.'] | [b'0', b'0'..=b'9', ..]);
    !(is_padded || digits.contains(['e', 'E']) || digits.starts_with("-0"))
}

fn entries(braces: &Expr) -> (Vec<Expr>, Vec<&Expr>) {
    match braces {
        Expr::Map(map) => map
            .entries
            .iter()
            .map(|entry| (entry.key.as_ref().clone(), entry.value.as_ref()))
            .unzip(),
        Expr::Dictionary(fields) => {
            let key = |name: &str| Expr::value(Value::SingleQuotedString(name.to_owned()));
            fields
                .iter()
                .map(|field| (key(&field.key.value), field.value.as_ref()))
                .unzip()
        }
        _ => Default::default(),
    }
}
