//! `count(DISTINCT x)` of all groups in one table of (group, value), in place of a set for each.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, ListArray, UInt32Array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{filter, take};
use arrow::datatypes::{DataType, FieldRef, UInt32Type};
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;

use crate::plan::operators::keys::Keys;

/// Its state is DataFusion's: a list of the distinct values of each group.
pub(super) struct DistinctCounts {
    item: FieldRef,
    pairs: Keys,
    groups: usize,
}

impl DistinctCounts {
    pub(super) fn of(function: &AggregateFunctionExpr) -> Result<Option<Self>> {
        if !function.is_distinct() || function.fun().name() != "count" {
            return Ok(None);
        }
        match function
            .state_fields()?
            .first()
            .map(|field| field.data_type())
        {
            Some(DataType::List(item)) if Keys::can_hold(item.data_type()) => {
                Self::new(item.clone()).map(Some)
            }
            _ => Ok(None),
        }
    }

    fn new(item: FieldRef) -> Result<Self> {
        Ok(Self {
            pairs: Keys::new([&DataType::UInt32, item.data_type()])?,
            item,
            groups: 0,
        })
    }

    fn add(&mut self, groups: UInt32Array, values: ArrayRef, group_count: usize) -> Result<()> {
        self.groups = group_count;
        let mut pairs = [Arc::new(groups), values];
        if let Some(nulls) = pairs[1].nulls().filter(|nulls| nulls.null_count() > 0) {
            let valid = BooleanArray::from(nulls.inner().clone());
            pairs = [filter(&pairs[0], &valid)?, filter(&pairs[1], &valid)?];
        }
        self.pairs.number(&pairs, &mut Vec::new())
    }

    /// Gives the group and the value of each pair, and the number of pairs of each group.
    fn drain(&mut self, emit: EmitTo) -> Result<(UInt32Array, ArrayRef, Vec<usize>)> {
        if emit != EmitTo::All {
            return internal_err!("distinct counts are given all at once");
        }
        let Self { pairs, groups, .. } = std::mem::replace(self, Self::new(self.item.clone())?);
        let (all, columns) = (0..pairs.len(), pairs.finish());
        let owners = columns[0].slice(all.clone())?;
        let owners = owners.as_primitive::<UInt32Type>().clone();
        let mut counts = vec![0; groups];
        (owners.values().iter()).for_each(|group| counts[*group as usize] += 1);
        Ok((owners, columns[1].slice(all)?, counts))
    }

    fn lists(&self, offsets: OffsetBuffer<i32>, values: ArrayRef) -> Result<Vec<ArrayRef>> {
        let lists = ListArray::try_new(self.item.clone(), offsets, values, None)?;
        Ok(vec![Arc::new(lists)])
    }
}

impl GroupsAccumulator for DistinctCounts {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        if filter.is_some() {
            return internal_err!("distinct counts take rows that are already filtered");
        }
        let groups = UInt32Array::from_iter_values(groups.iter().map(|group| *group as u32));
        self.add(groups, values[0].clone(), group_count)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        /// One list may have millions of values, and the table makes room for all that it is given.
        const PIECE: usize = 8192;
        let lists = states[0].as_list::<i32>();
        let owners = (lists.offsets().lengths().zip(groups))
            .flat_map(|(length, group)| std::iter::repeat_n(*group as u32, length));
        let owners = UInt32Array::from_iter_values(owners.collect::<Vec<_>>());
        self.groups = count;
        for start in (0..owners.len()).step_by(PIECE) {
            crate::error::check_cancel()?;
            let rows = PIECE.min(owners.len() - start);
            let values = (lists.values()).slice(lists.offsets()[0] as usize + start, rows);
            self.add(owners.slice(start, rows), values, count)?;
        }
        Ok(())
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        passes: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let values = &values[0];
        let passes = passes.and_then(|passes| {
            NullBuffer::union(Some(&passes.values().clone().into()), passes.nulls())
        });
        let kept = NullBuffer::union(values.nulls(), passes.as_ref());
        let kept = kept.unwrap_or_else(|| NullBuffer::new_valid(values.len()));
        let offsets = OffsetBuffer::from_lengths(kept.iter().map(usize::from));
        self.lists(offsets, filter(values, &kept.into_inner().into())?)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        let (owners, values, counts) = self.drain(emit)?;
        let offsets = OffsetBuffer::<i32>::from_lengths(counts);
        let (mut next, mut order) = (offsets.to_vec(), vec![0; owners.len()]);
        for (pair, group) in owners.values().iter().enumerate() {
            order[next[*group as usize] as usize] = pair as u32;
            next[*group as usize] += 1;
        }
        self.lists(offsets, take(&values, &UInt32Array::from(order), None)?)
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let counts = self.drain(emit)?.2.into_iter().map(|count| count as i64);
        Ok(Arc::new(Int64Array::from_iter_values(counts)))
    }

    fn size(&self) -> usize {
        self.pairs.bytes()
    }
}
