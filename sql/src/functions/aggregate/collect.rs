//! Aggregates that need all rows of a group at once. Each sorts its own rows, so one query can
//! have any number of orders.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, ListArray, StructArray, UInt32Array, new_empty_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{SortOptions, concat, take};
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::functions_aggregate::array_agg::array_agg_udaf;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature,
};

use super::ANY_ARGUMENTS;
use super::reduce::Reduction;

/// The numbers are positions among the arguments.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Collect {
    /// It must tell apart any two that differ in other fields.
    pub name: String,
    /// The columns that the reduction gets.
    pub values: Vec<usize>,
    /// Rows with NULL in one of these are left out.
    pub required: Vec<usize>,
    pub order: Vec<(usize, SortOptions)>,
    /// Of rows that are equal in all of these, only the first counts.
    pub distinct: Vec<usize>,
    pub reduction: Reduction,
    pub result: FieldRef,
}

impl Collect {
    /// One result for each list of rows.
    fn finish(&self, groups: &ListArray) -> Result<ArrayRef> {
        let columns = groups.values().as_struct().columns();
        let order = encoded(columns, self.order.iter().copied())?;
        let unordered = |column: &usize| (*column, SortOptions::default());
        let distinct = encoded(columns, self.distinct.iter().map(unordered))?;
        let required = self.required.iter();
        let required: Vec<_> = required
            .flat_map(|at| columns[*at].logical_nulls())
            .collect();

        let (mut kept, mut lengths) = (Vec::new(), Vec::with_capacity(groups.len()));
        let mut rows = Vec::new();
        for (group, ends) in groups.value_offsets().windows(2).enumerate() {
            if groups.is_valid(group) {
                rows.extend(ends[0] as usize..ends[1] as usize);
            }
            rows.retain(|row| required.iter().all(|nulls| nulls.is_valid(*row)));
            if let Some(keys) = &order {
                rows.sort_by_key(|row| keys.row(*row));
            }
            if let Some(keys) = &distinct {
                let mut seen = HashSet::new();
                rows.retain(|row| seen.insert(keys.row(*row)));
            }
            lengths.push(rows.len());
            kept.extend(rows.drain(..).map(|row| row as u32));
        }
        let kept = UInt32Array::from(kept);
        let values = self
            .values
            .iter()
            .map(|at| take(&columns[*at], &kept, None));
        let values = values.collect::<Result<Vec<_>, _>>()?;
        let groups = OffsetBuffer::from_lengths(lengths);
        Ok((self.reduction).apply(&values, &groups, self.result.data_type())?)
    }
}

/// Bytes that compare as the chosen columns do, if there are any.
fn encoded(
    columns: &[ArrayRef],
    chosen: impl Iterator<Item = (usize, SortOptions)>,
) -> Result<Option<Rows>> {
    let key = |(at, options): (usize, SortOptions)| {
        let field = SortField::new_with_options(columns[at].data_type().clone(), options);
        (field, columns[at].clone())
    };
    let (fields, keys): (Vec<_>, Vec<_>) = chosen.map(key).unzip();
    if keys.is_empty() {
        return Ok(None);
    }
    Ok(Some(RowConverter::new(fields)?.convert_columns(&keys)?))
}

/// The arguments travel together, as the members of one struct.
fn members(arguments: &[FieldRef]) -> Fields {
    let member = |(at, argument): (usize, &FieldRef)| {
        Field::new(at.to_string(), argument.data_type().clone(), true)
    };
    arguments.iter().enumerate().map(member).collect()
}

fn packed(members: &Fields, columns: &[ArrayRef]) -> Result<ArrayRef> {
    let rows = StructArray::try_new(members.clone(), columns.to_vec(), None)?;
    Ok(Arc::new(rows))
}

fn row_field(members: Fields) -> FieldRef {
    Arc::new(Field::new_list_field(DataType::Struct(members), true))
}

impl AggregateUDFImpl for Collect {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &ANY_ARGUMENTS
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.result.data_type().clone())
    }

    fn return_field(&self, _: &[FieldRef]) -> Result<FieldRef> {
        Ok(self.result.clone())
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let rows = DataType::List(row_field(members(args.input_fields)));
        let name = format!("{}[rows]", args.name);
        Ok(vec![Arc::new(Field::new(name, rows, true))])
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Group {
            function: self.clone(),
            members: members(args.expr_fields),
            batches: Vec::new(),
            bytes: 0,
            result: None,
        }))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        let members = members(args.expr_fields);
        let lists = array_agg_udaf().create_groups_accumulator(AccumulatorArgs {
            expr_fields: &[row_field(members.clone())],
            ..args
        })?;
        Ok(Box::new(Groups {
            function: self.clone(),
            members,
            lists,
        }))
    }
}

/// The rows of a query without GROUP BY, or of a window frame.
#[derive(Debug)]
struct Group {
    function: Collect,
    members: Fields,
    batches: Vec<ArrayRef>,
    bytes: usize,
    /// Peers in a window share their frame.
    result: Option<ScalarValue>,
}

impl Group {
    fn add(&mut self, rows: ArrayRef) -> Result<()> {
        self.bytes += rows.to_data().get_slice_memory_size()?;
        self.batches.push(rows);
        self.result = None;
        Ok(())
    }

    fn rows(&mut self) -> Result<ArrayRef> {
        let rows = match &self.batches[..] {
            [] => new_empty_array(&DataType::Struct(self.members.clone())),
            batches => concat(&batches.iter().map(AsRef::as_ref).collect::<Vec<_>>())?,
        };
        self.batches = vec![rows.clone()];
        Ok(rows)
    }

    fn list(&mut self) -> Result<ListArray> {
        let (field, rows) = (row_field(self.members.clone()), self.rows()?);
        let ends = OffsetBuffer::from_lengths([rows.len()]);
        Ok(ListArray::try_new(field, ends, rows, None)?)
    }
}

impl Accumulator for Group {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.add(packed(&self.members, columns)?)
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let rows = self.rows()?;
        let gone = columns[0].len().min(rows.len());
        (self.batches, self.bytes) = (Vec::new(), 0);
        self.add(rows.slice(gone, rows.len() - gone))
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        (states[0].as_list::<i32>().iter().flatten()).try_for_each(|rows| self.add(rows))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::List(Arc::new(self.list()?))])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        if let Some(result) = &self.result {
            return Ok(result.clone());
        }
        // Over a window, this is done for each row.
        crate::error::check_cancel()?;
        let rows = self.list()?;
        let result = ScalarValue::try_from_array(&self.function.finish(&rows)?, 0)?;
        Ok(self.result.insert(result).clone())
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.bytes
    }
}

struct Groups {
    function: Collect,
    members: Fields,
    /// DataFusion's `array_agg`.
    lists: Box<dyn GroupsAccumulator>,
}

impl GroupsAccumulator for Groups {
    fn update_batch(
        &mut self,
        columns: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        let rows = [packed(&self.members, columns)?];
        self.lists.update_batch(&rows, groups, filter, group_count)
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        group_count: usize,
    ) -> Result<()> {
        self.lists.merge_batch(states, groups, group_count)
    }

    fn convert_to_state(
        &self,
        columns: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let rows = [packed(&self.members, columns)?];
        self.lists.convert_to_state(&rows, filter)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        self.lists.state(emit)
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        self.function.finish(self.lists.evaluate(emit)?.as_list())
    }

    fn size(&self) -> usize {
        self.lists.size()
    }
}
