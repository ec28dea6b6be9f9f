//! The condition that a join hands to scans: a value is among its keys.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::{Accumulator, ColumnarValue};
use datafusion::physical_expr::PhysicalExpr;

use super::{KeySet, MISSING};

/// It may pass other rows too, as the join tests them again. It never fails.
#[derive(Clone)]
pub(crate) struct KeyFilter {
    key: Arc<dyn PhysicalExpr>,
    shared: Arc<Shared>,
}

struct Shared {
    set: Arc<KeySet>,
    /// What `set` was made from.
    column: ArrayRef,
    bounds: OnceLock<Option<(ScalarValue, ScalarValue)>>,
    values: OnceLock<Option<ArrayRef>>,
}

impl KeyFilter {
    pub(crate) fn new(key: Arc<dyn PhysicalExpr>, set: Arc<KeySet>, column: ArrayRef) -> Self {
        let shared = Arc::new(Shared {
            set,
            column,
            bounds: OnceLock::new(),
            values: OnceLock::new(),
        });
        Self { key, shared }
    }

    /// What is tested.
    pub(crate) fn key(&self) -> &Arc<dyn PhysicalExpr> {
        &self.key
    }

    /// The least and the greatest key. `None` if NULL passes too.
    pub(crate) fn bounds(&self) -> Option<&(ScalarValue, ScalarValue)> {
        let Shared { set, column, .. } = &*self.shared;
        let bound = |found: &mut dyn Accumulator| {
            found.update_batch(std::slice::from_ref(column)).ok()?;
            found.evaluate().ok().filter(|bound| !bound.is_null())
        };
        let find = || {
            let least = bound(&mut MinAccumulator::try_new(column.data_type()).ok()?)?;
            let greatest = bound(&mut MaxAccumulator::try_new(column.data_type()).ok()?)?;
            Some((least, greatest)).filter(|_| !set.has_null())
        };
        self.shared.bounds.get_or_init(find).as_ref()
    }

    /// The distinct keys. `None` if there are more than `limit`, or if NULL passes too.
    pub(crate) fn values(&self, limit: usize) -> Option<&ArrayRef> {
        let Shared { set, column, .. } = &*self.shared;
        if set.len() > limit || set.has_null() {
            return None;
        }
        let find = || {
            let mut rows = vec![0; set.len()];
            let slots = (0..).zip(set.find(column));
            (slots.filter(|(_, slot)| *slot != MISSING))
                .for_each(|(row, slot)| rows[slot as usize] = row);
            take(column, &UInt32Array::from(rows), None).ok()
        };
        self.shared.values.get_or_init(find).as_ref()
    }

    /// `None` if all rows pass.
    fn test(&self, batch: &RecordBatch) -> Option<BooleanArray> {
        // A computed key may fail here on a row that never reaches the join.
        let values = self.key.evaluate(batch).ok()?;
        let values = values.into_array(batch.num_rows()).ok()?;
        if values.data_type() != self.shared.column.data_type() {
            return None;
        }
        let passing = self.shared.set.may_contain(&values);
        Some(BooleanArray::new(passing, None))
    }
}

impl PhysicalExpr for KeyFilter {
    fn return_field(&self, _: &Schema) -> Result<FieldRef> {
        Ok(Arc::new(Field::new("passes", DataType::Boolean, false)))
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        Ok(match self.test(batch) {
            Some(passing) => ColumnarValue::Array(Arc::new(passing)),
            None => ColumnarValue::Scalar(true.into()),
        })
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        vec![&self.key]
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn PhysicalExpr>>,
    ) -> Result<Arc<dyn PhysicalExpr>> {
        let shared = self.shared.clone();
        Ok((children.pop()).map_or(self, |key| Arc::new(Self { key, shared })))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl PartialEq for KeyFilter {
    fn eq(&self, other: &Self) -> bool {
        self.key.eq(&other.key) && Arc::ptr_eq(&self.shared, &other.shared)
    }
}

impl Eq for KeyFilter {}

impl Hash for KeyFilter {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key.hash(state);
    }
}

impl fmt::Display for KeyFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} IN ({} keys)", self.key(), self.shared.set.len())
    }
}

impl fmt::Debug for KeyFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
