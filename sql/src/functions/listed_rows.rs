//! `a IN (1, ...)` and `(a, b) IN ((1, 2), ...)` for a long list of constants. The list lies inside
//! the function, where the optimizer neither copies nor compares it.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, Mutex};

use arrow::array::{Array, ArrayRef, BooleanArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::ScalarValue;
use datafusion::common::float_semantics::normalize_floats;
use datafusion::logical_expr::ScalarUDF;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{Column, InListExpr};
use upfuse_storage::util::lock;

use super::rows::complete_row_keys;
use super::scalar::Scalar;
use crate::batches::batch_of;
use crate::error::{Result, check_cancel};

struct Listed(Vec<ArrayRef>);

/// The columns of the list, if `function` is from [`row_in`].
pub(crate) fn listed_columns(function: &ScalarUDF) -> Option<&[ArrayRef]> {
    Scalar::details::<Listed>(function).map(|listed| &listed.0[..])
}

/// True if a listed row equals the arguments; else NULL if one might, but for a NULL on either side.
pub(crate) fn row_in(columns: Vec<Vec<ScalarValue>>) -> Result<Arc<ScalarUDF>> {
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(&columns);
    let listed = columns.into_iter().map(ScalarValue::iter_to_array);
    let listed = listed.map(|column| Ok(normalize_floats(&column?)));
    let listed = listed.collect::<Result<Vec<_>>>()?;
    let (name, count) = (listed[0].len(), listed.len()..=listed.len());
    let (name, returns) = (
        format!("in_list_of_{name}_{hash:016x}"),
        |_: &[DataType]| DataType::Boolean,
    );
    let function = if let [values] = &listed[..] {
        let field = Field::new("", values.data_type().clone(), true);
        let (schema, column) = (Arc::new(Schema::new([Arc::new(field)])), Column::new("", 0));
        let test =
            InListExpr::try_new_from_array(Arc::new(column), values.clone(), false, &schema)?;
        let body = move |args: &[ArrayRef]| {
            let (values, rows) = (normalize_floats(&args[0]), args[0].len());
            let batch = batch_of(schema.clone(), vec![values], rows)?;
            Ok(test.evaluate(&batch)?.into_array(rows)?)
        };
        Scalar::of_arrays(&name, count, returns, body).strict()
    } else {
        let rows = ListedRows::new(listed.clone());
        Scalar::of_arrays(&name, count, returns, move |args| rows.contain(args))
    };
    Ok(function.with_details(Listed(listed)).shared())
}

/// For each column, whether it has a value.
type Shape = Vec<bool>;
type Keys = HashSet<Box<[u8]>>;

/// Two rows might be equal if they agree where both have a value. So rows are grouped by where they
/// have NULLs, and each pair of groups is compared by hash.
struct ListedRows {
    columns: Vec<ArrayRef>,
    groups: Vec<(Shape, UInt32Array)>,
    /// By a group's position, and the columns that are compared.
    keys: Mutex<HashMap<(usize, Shape), Arc<Keys>>>,
}

fn by_shape(columns: &[ArrayRef]) -> Vec<(Shape, UInt32Array)> {
    let rows = 0..columns[0].len() as u32;
    let nulls: Vec<_> = columns.iter().map(Array::logical_nulls).collect();
    if nulls.iter().flatten().all(|nulls| nulls.null_count() == 0) {
        return vec![(vec![true; columns.len()], rows.collect())];
    }
    let mut groups = HashMap::<Shape, Vec<u32>>::new();
    for row in rows {
        let shape =
            (nulls.iter()).map(|nulls| nulls.as_ref().is_none_or(|it| it.is_valid(row as usize)));
        groups.entry(shape.collect()).or_default().push(row);
    }
    let groups = groups.into_iter();
    groups.map(|(shape, rows)| (shape, rows.into())).collect()
}

/// The `compared` columns of `rows`.
fn chosen(columns: &[ArrayRef], rows: &UInt32Array, compared: &Shape) -> Result<Vec<ArrayRef>> {
    let columns = columns
        .iter()
        .zip(compared)
        .filter(|(_, is_compared)| **is_compared);
    let of_rows = |(column, _): (&ArrayRef, _)| match rows.len() == column.len() {
        true => Ok(column.clone()),
        false => Ok(take(column, rows, None)?),
    };
    columns.map(of_rows).collect()
}

impl ListedRows {
    fn new(columns: Vec<ArrayRef>) -> Self {
        Self {
            groups: by_shape(&columns),
            columns,
            keys: Mutex::default(),
        }
    }

    fn keys(&self, group: usize, compared: &Shape) -> Result<Arc<Keys>> {
        let (mut known, place) = (lock(&self.keys), (group, compared.clone()));
        if let Some(keys) = known.get(&place) {
            return Ok(keys.clone());
        }
        let keys = complete_row_keys(&chosen(&self.columns, &self.groups[group].1, compared)?)?;
        let keys = Arc::new(keys.iter().flatten().map(Box::from).collect());
        Ok(known.entry(place).or_insert(keys).clone())
    }

    fn contain(&self, args: &[ArrayRef]) -> Result<ArrayRef> {
        let args: Vec<_> = args.iter().map(normalize_floats).collect();
        let mut answers = vec![Some(false); args[0].len()];
        for (own_shape, rows) in by_shape(&args) {
            for (group, (shape, _)) in self.groups.iter().enumerate() {
                check_cancel()?;
                let compared: Shape = own_shape.iter().zip(shape).map(|(a, b)| a & b).collect();
                let answer = (!compared.contains(&false)).then_some(true);
                let mut agrees = |row: u32| {
                    let known = &mut answers[row as usize];
                    *known = if *known == Some(true) { *known } else { answer };
                };
                if !compared.contains(&true) {
                    rows.values().iter().copied().for_each(agrees);
                    continue;
                }
                let listed = self.keys(group, &compared)?;
                let own = complete_row_keys(&chosen(&args, &rows, &compared)?)?;
                for (row, key) in rows.values().iter().zip(own.iter().flatten()) {
                    if listed.contains(key) {
                        agrees(*row);
                    }
                }
            }
        }
        Ok(Arc::new(BooleanArray::from(answers)))
    }
}
