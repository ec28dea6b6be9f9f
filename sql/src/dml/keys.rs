//! The equalities of ON by which storage can find rows, as it does for REPLACE.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::Expr;
use upfuse_formats::input::is_json_field;
use upfuse_storage::ColumnType;

use super::conditions::{sides, terms};
use super::evaluator::Evaluator;
use super::scope::{ColumnRefs, Scope};
use super::target::Target;
use crate::error::Result;
use crate::write::find_column;

/// A column of the table that must equal a value of the source row.
pub(super) struct Key {
    /// Its position in the table.
    pub column: usize,
    pub value: Evaluator,
    /// Whether storage is asked for it. An index serves one exact set of columns.
    is_lookup_key: bool,
}

pub(super) struct Keys {
    pub keys: Vec<Key>,
    /// Whether ON has no other term, and its equalities hold exactly when the keys' bytes are equal.
    pub cover_condition: bool,
}

/// The keys of one chunk of the source, in the types of their columns.
pub(super) struct KeyValues {
    pub all: Vec<ArrayRef>,
    pub lookup_keys: RecordBatch,
}

impl Keys {
    /// `pair` is the target's columns followed by those of `source`.
    pub(super) fn of(target: &Target, on: &Expr, pair: &Scope, source: &Scope) -> Self {
        let (mut keys, mut cover_condition) = (Vec::<Key>::new(), true);
        for term in terms(on) {
            let key = sides(term).and_then(|[left, right]| {
                Key::of(target, left, right, pair, source)
                    .or_else(|| Key::of(target, right, left, pair, source))
            });
            match key.filter(|key| keys.iter().all(|other| other.column != key.column)) {
                Some(key) => {
                    let column_type = &target.definition.columns[key.column].column_type;
                    cover_condition &= !column_type.to_arrow().is_floating();
                    keys.push(key);
                }
                None => cover_condition = false,
            }
        }
        let primary = primary_key(target);
        let is_key = |column: &usize| keys.iter().any(|key| key.column == *column);
        if !primary.is_empty() && primary.iter().all(is_key) {
            for key in &mut keys {
                key.is_lookup_key = primary.contains(&key.column);
            }
        }
        Self {
            keys,
            cover_condition,
        }
    }

    /// `None` if the keys cannot narrow the search: storage is asked for none, or a value of this chunk does
    /// not convert exactly. The query engine then compares them by its own rules.
    pub(super) fn values(&self, target: &Target, chunk: &RecordBatch) -> Result<Option<KeyValues>> {
        let (mut all, mut lookup_keys) = (Vec::new(), Vec::new());
        for key in &self.keys {
            let column = &target.definition.columns[key.column];
            let to = &column.column_type;
            let converted = key.value.evaluate(target, chunk).and_then(|values| {
                match values.data_type().is_integer() && to.to_arrow().is_integer() {
                    // What is out of range becomes NULL, which equals nothing.
                    true => Ok(cast(&values, &to.to_arrow())?),
                    false => target.converter.to_type(&values, &column.name, to),
                }
            });
            let Ok(values) = converted else {
                return Ok(None);
            };
            if key.is_lookup_key {
                lookup_keys.push((&column.name, values.clone(), true));
            }
            all.push(values);
        }
        if lookup_keys.is_empty() {
            return Ok(None);
        }
        let lookup_keys = RecordBatch::try_from_iter_with_nullable(lookup_keys)?;
        Ok(Some(KeyValues { all, lookup_keys }))
    }
}

impl Key {
    fn of(
        target: &Target,
        stored: &Expr,
        given: &Expr,
        pair: &Scope,
        source: &Scope,
    ) -> Option<Self> {
        let position = pair.resolve(stored)?;
        if pair.qualifiers[position] != target.qualifier {
            return None;
        }
        let column = find_column(&target.definition, pair.schema.field(position).name())?;
        // It must mean the same with the target's columns in scope, and without.
        Evaluator::new(target, pair, given).ok()?;
        let value = Evaluator::new(target, source, given).ok()?;
        // JSON compares by its value, not by its text.
        let is_usable = match &value {
            Evaluator::Column(position, _) => !is_json_field(source.schema.field(*position)),
            Evaluator::Compiled(compiled) => compiled.is_deterministic && !compiled.is_json,
            Evaluator::Queried(..) => false,
        };
        let to = &target.definition.columns[column].column_type;
        (is_usable && compares_as(value.data_type(), to)).then(|| Self {
            column,
            value,
            is_lookup_key: !ColumnRefs::of(given).is_empty(),
        })
    }
}

pub(super) fn primary_key(target: &Target) -> Vec<usize> {
    let names = target.definition.primary_key.iter();
    names
        .filter_map(|name| find_column(&target.definition, name))
        .collect()
}

/// Whether a value of type `from` equals a stored one just when its exact conversion does.
fn compares_as(from: &DataType, to: &ColumnType) -> bool {
    let stored = to.to_arrow();
    let is_exact = |number: &DataType| number.is_integer() || number.is_decimal();
    to.can_be_key()
        && match to {
            ColumnType::String => from.is_string(),
            ColumnType::Binary => from.is_binary(),
            ColumnType::Date => from.is_string() || *from == stored,
            ColumnType::Timestamp => {
                from.is_string() || matches!(from, DataType::Date32 | DataType::Timestamp(..))
            }
            _ => *from == stored || is_exact(from) && is_exact(&stored),
        }
}
