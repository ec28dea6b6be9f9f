//! Takes JSON apart into arrays, maps and tuples.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, MapArray, StringViewArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, FieldRef};

use super::text::{Kind, items, kind, member, sorted_members, unquoted};
use crate::error::{Result, invalid};

/// `to`, with text in place of every plain type. A cast of that text then gives `to`.
pub(super) fn shape_of(to: &DataType) -> DataType {
    let inner = |field: &FieldRef| {
        let shape = shape_of(field.data_type());
        Arc::new(Field::clone(field).with_data_type(shape))
    };
    match to {
        DataType::List(item) => DataType::List(inner(item)),
        DataType::Map(entries, is_sorted) => DataType::Map(inner(entries), *is_sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(inner).collect()),
        _ => DataType::Utf8View,
    }
}

/// The values in the [shape](shape_of) of `to`. `null` becomes NULL, and with `is_try` so does a
/// value of another shape. Items that `to` marks as JSON stay JSON.
pub(super) fn shaped(values: &[Option<&str>], to: &Field, is_try: bool) -> Result<ArrayRef> {
    let of_kind = |wanted: Kind, name: &str| -> Result<NullBuffer> {
        let fits = |json: &Option<&str>| match json {
            Some(json) if kind(json) == wanted => Ok(true),
            Some(json) if kind(json) != Kind::Null && !is_try => {
                Err(invalid(format!("the JSON value {json:.80} is not {name}")))
            }
            _ => Ok(false),
        };
        Ok(values.iter().map(fits).collect::<Result<Vec<_>>>()?.into())
    };
    let all = || values.iter().map(|json| json.unwrap_or(""));
    Ok(match (to.data_type(), shape_of(to.data_type())) {
        (DataType::List(item), DataType::List(shape)) => {
            let nulls = of_kind(Kind::Array, "an array")?;
            let ends = OffsetBuffer::from_lengths(all().map(|json| items(json).count()));
            let inside: Vec<_> = all().flat_map(items).map(Some).collect();
            let inside = shaped(&inside, item, is_try)?;
            Arc::new(ListArray::try_new(shape, ends, inside, Some(nulls))?)
        }
        (DataType::Struct(fields), DataType::Struct(shape)) => {
            let nulls = of_kind(Kind::Object, "an object")?;
            let column = |field: &FieldRef| {
                let inside: Vec<_> = all().map(|json| member(json, field.name())).collect();
                shaped(&inside, field, is_try)
            };
            let columns = fields.iter().map(column).collect::<Result<_>>()?;
            Arc::new(StructArray::try_new(shape, columns, Some(nulls))?)
        }
        (DataType::Map(entries, _), DataType::Map(ref shape, is_sorted))
            if let (DataType::Struct(pair), DataType::Struct(pair_shape)) =
                (entries.data_type(), shape.data_type()) =>
        {
            let nulls = of_kind(Kind::Object, "an object")?;
            let objects: Vec<_> = all().map(members_in_order).collect();
            let ends = OffsetBuffer::from_lengths(objects.iter().map(Vec::len));
            let names = objects.iter().flatten().map(|(name, _)| name.as_ref());
            let inside: Vec<_> = objects
                .iter()
                .flatten()
                .map(|(_, json)| Some(*json))
                .collect();
            let columns = vec![
                Arc::new(StringViewArray::from_iter_values(names)) as ArrayRef,
                shaped(&inside, &pair[1], is_try)?,
            ];
            let entries = StructArray::try_new(pair_shape.clone(), columns, None)?;
            let maps = MapArray::try_new(shape.clone(), ends, entries, Some(nulls), is_sorted);
            Arc::new(maps?)
        }
        _ if upfuse_formats::input::is_json_field(to) => {
            Arc::new(StringViewArray::from(values.to_vec()))
        }
        (plain, _) => {
            let texts = all().map(|json| match kind(json) {
                Kind::Null => None,
                Kind::Boolean if plain.is_numeric() => {
                    Some(if json.contains('t') { "1" } else { "0" }.into())
                }
                // A fraction in JSON is a double, whose halves go to the even integer.
                Kind::Number if plain.is_integer() && json.contains(['.', 'e', 'E']) => {
                    let whole = json.parse().map(f64::round_ties_even);
                    Some(whole.map_or(json.into(), |whole| format!("{whole:.0}").into()))
                }
                _ => Some(unquoted(json)),
            });
            Arc::new(texts.collect::<StringViewArray>())
        }
    })
}

/// Each name once, in the order of the text.
pub(super) fn members_in_order(json: &str) -> Vec<(std::borrow::Cow<'_, str>, &str)> {
    let mut members = sorted_members(json);
    members.sort_by_key(|(_, value)| value.as_ptr());
    members
}
