//! Testing a query's predicate against bounds.

use arrow::array::{Array, ArrayRef};

use crate::format::bounds::Bounds;
use crate::format::schema::{ColumnId, Schema};
use crate::keys::Value;

/// How a column is compared with a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    /// `=`
    Eq,
    /// `<>`
    NotEq,
    /// `<`
    Lt,
    /// `<=`
    LtEq,
    /// `>`
    Gt,
    /// `>=`
    GtEq,
}

/// A condition that prunes a scan. Rows that fail it may still be returned.
///
/// Columns are positions in the table's schema. Values are arrays of the column's Arrow type.
#[derive(Clone, Debug)]
pub enum Predicate {
    /// All hold.
    And(Vec<Predicate>),
    /// Some holds.
    Or(Vec<Predicate>),
    /// `column op value`
    Compare {
        /// The column.
        column: usize,
        /// The comparison.
        op: Comparison,
        /// One row.
        value: ArrayRef,
    },
    /// `column IN (values)`
    In {
        /// The column.
        column: usize,
        /// The list.
        values: ArrayRef,
    },
    /// `(columns) IN (rows)`
    Rows {
        /// The columns.
        columns: Vec<usize>,
        /// For each column, its value in each row.
        values: Vec<ArrayRef>,
    },
    /// The column is NULL.
    IsNull(usize),
    /// The column is not NULL.
    IsNotNull(usize),
    /// The row lies in one of these blocks.
    BlockNameIn(Vec<String>),
    /// Anything else, which any row may pass.
    Unknown,
}

impl Predicate {
    /// Arrays that together hold every value that a passing row can have in `wanted`.
    pub(crate) fn values_of(&self, wanted: usize) -> Option<Vec<&ArrayRef>> {
        match self {
            Self::And(parts) => parts.iter().find_map(|part| part.values_of(wanted)),
            Self::Or(parts) => {
                let values = parts.iter().map(|part| part.values_of(wanted));
                Some(values.collect::<Option<Vec<_>>>()?.concat())
            }
            Self::Compare {
                column,
                op: Comparison::Eq,
                value: values,
            }
            | Self::In { column, values } => (*column == wanted).then(|| vec![values]),
            Self::Rows { .. } => self.rows_of(&[wanted]),
            _ => None,
        }
    }

    /// A list of rows that holds every combination that a passing row can have in `wanted`.
    pub(crate) fn rows_of(&self, wanted: &[usize]) -> Option<Vec<&ArrayRef>> {
        match self {
            Self::And(parts) => parts.iter().find_map(|part| part.rows_of(wanted)),
            Self::Rows { columns, values } => {
                let list = |wanted| values.get(columns.iter().position(|column| column == wanted)?);
                wanted.iter().map(list).collect()
            }
            _ => None,
        }
    }
}

/// A [`Predicate`] by column id, with its values in the form of bounds.
#[derive(Debug)]
pub(crate) enum Filter {
    And(Vec<Filter>),
    Or(Vec<Filter>),
    Compare(ColumnId, Comparison, Value),
    /// The values ascend.
    In(ColumnId, Vec<Value>),
    IsNull(ColumnId),
    IsNotNull(ColumnId),
    BlockNameIn(Vec<String>),
    Unknown,
}

impl Filter {
    pub fn new(predicate: &Predicate, schema: &Schema) -> Self {
        Self::convert(predicate, schema).unwrap_or(Self::Unknown)
    }

    fn convert(predicate: &Predicate, schema: &Schema) -> Option<Self> {
        let all = |parts: &[Predicate]| parts.iter().map(|part| Self::new(part, schema)).collect();
        let id = |column: usize| Some(schema.columns.get(column)?.id);
        let typed = |column: usize, values: &ArrayRef| {
            let column = schema.columns.get(column)?;
            let fits = column.column_type.can_be_key()
                && column.column_type.to_arrow() == *values.data_type();
            let values = (0..values.len()).filter_map(|row| Value::at(values, row));
            let values: Vec<_> = values.collect();
            // Engines order NaN in several ways, so it prunes nothing.
            (fits && !values.contains(&Value::NAN)).then_some((column.id, values))
        };
        Some(match predicate {
            Predicate::And(parts) => Self::And(all(parts)),
            Predicate::Or(parts) => Self::Or(all(parts)),
            Predicate::Compare { column, op, value } => {
                let (column, mut values) = typed(*column, value)?;
                Self::Compare(column, *op, values.pop()?)
            }
            Predicate::In { column, values } => {
                let (column, mut values) = typed(*column, values)?;
                values.sort_unstable();
                Self::In(column, values)
            }
            Predicate::Rows { columns, values } => {
                let lists = columns.iter().copied().zip(values.iter().cloned());
                let lists = lists.map(|(column, values)| Predicate::In { column, values });
                Self::And(all(&lists.collect::<Vec<_>>()))
            }
            Predicate::IsNull(column) => Self::IsNull(id(*column)?),
            Predicate::IsNotNull(column) => Self::IsNotNull(id(*column)?),
            Predicate::BlockNameIn(names) => Self::BlockNameIn(names.clone()),
            Predicate::Unknown => Self::Unknown,
        })
    }

    /// Whether some row within `bounds`, in the block of that name if one is given, may pass.
    pub fn may_pass(&self, bounds: &Bounds, block_name: Option<&str>) -> bool {
        let in_range = |column, test: &dyn Fn(&Value, &Value) -> bool| {
            bounds.of(column).is_none_or(|bounds| {
                let range = bounds.range.as_ref();
                range.is_some_and(|(low, high)| *high == Value::NAN || test(low, high))
            })
        };
        match self {
            Self::And(parts) => parts.iter().all(|part| part.may_pass(bounds, block_name)),
            Self::Or(parts) => parts.iter().any(|part| part.may_pass(bounds, block_name)),
            Self::Compare(column, op, value) => {
                // Bounds know one zero, and an engine may know two.
                let may_tie = matches!(value, Value::Float(_));
                in_range(*column, &|low, high| match op {
                    Comparison::Eq => low <= value && value <= high,
                    Comparison::NotEq => may_tie || low != value || high != value,
                    Comparison::Lt if !may_tie => low < value,
                    Comparison::Gt if !may_tie => high > value,
                    Comparison::Lt | Comparison::LtEq => low <= value,
                    Comparison::Gt | Comparison::GtEq => high >= value,
                })
            }
            Self::In(column, values) => in_range(*column, &|low, high| {
                let first = values.get(values.partition_point(|value| value < low));
                first.is_some_and(|value| value <= high)
            }),
            Self::IsNull(column) => bounds.of(*column).is_none_or(|bounds| bounds.nulls > 0),
            Self::IsNotNull(column) => in_range(*column, &|_, _| true),
            Self::BlockNameIn(names) => {
                block_name.is_none_or(|name| names.iter().any(|other| other == name))
            }
            Self::Unknown => true,
        }
    }

    /// Adds the columns whose bounds the filter tests.
    pub fn collect_columns(&self, columns: &mut Vec<ColumnId>) {
        match self {
            Self::And(parts) | Self::Or(parts) => {
                parts.iter().for_each(|part| part.collect_columns(columns));
            }
            Self::Compare(column, ..)
            | Self::In(column, _)
            | Self::IsNull(column)
            | Self::IsNotNull(column) => {
                if !columns.contains(column) {
                    columns.push(*column);
                }
            }
            Self::BlockNameIn(_) | Self::Unknown => {}
        }
    }
}
