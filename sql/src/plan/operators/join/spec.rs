//! What a join matches, and what it gives.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::JoinType::{self, *};
use datafusion::common::{JoinSide, NullEquality};
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter, build_join_schema};

use crate::join_keys::KeySet;

#[derive(Clone)]
pub(super) struct Spec {
    pub kind: JoinType,
    /// The positions of the keys in the left side and in the right.
    pub keys: [Vec<usize>; 2],
    pub nulls_match: bool,
    /// What a pair of rows must meet besides.
    pub condition: Option<JoinFilter>,
    pub schema: SchemaRef,
    /// Where each field of `schema` comes from. A mark comes from neither side.
    pub columns: Vec<ColumnIndex>,
}

impl Spec {
    pub(super) fn of(join: &HashJoinExec) -> Option<Self> {
        if join.null_aware || join.contains_projection() || join.fetch().is_some() {
            return None;
        }
        let (left, right) = (join.left().schema(), join.right().schema());
        let mut keys = [Vec::new(), Vec::new()];
        for (in_left, in_right) in join.on() {
            let in_left = in_left.downcast_ref::<Column>()?.index();
            let in_right = in_right.downcast_ref::<Column>()?.index();
            let data_type = left.field(in_left).data_type();
            if !KeySet::supports(data_type) || data_type != right.field(in_right).data_type() {
                return None;
            }
            keys[0].push(in_left);
            keys[1].push(in_right);
        }
        Some(Self {
            kind: *join.join_type(),
            keys,
            nulls_match: join.null_equality() == NullEquality::NullEqualsNull,
            condition: join.filter().cloned(),
            schema: join.schema(),
            columns: build_join_schema(&left, &right, join.join_type()).1,
        })
    }

    pub(super) fn projected(&self, positions: &[usize]) -> Result<Self> {
        let columns = positions.iter().map(|&at| self.columns[at].clone());
        Ok(Self {
            schema: Arc::new(self.schema.project(positions)?),
            columns: columns.collect(),
            ..self.clone()
        })
    }

    pub(super) fn keys_of(&self, side: JoinSide) -> &[usize] {
        &self.keys[usize::from(side == JoinSide::Right)]
    }

    /// Whether a column of the left side is given or tested.
    pub(super) fn reads_left(&self, position: usize) -> bool {
        let tested = self.condition.iter().flat_map(JoinFilter::column_indices);
        (self.columns.iter().chain(tested))
            .any(|column| column.side == JoinSide::Left && column.index == position)
    }

    pub(super) fn gives_pairs(&self) -> bool {
        matches!(self.kind, Inner | Left | Right | Full)
    }

    pub(super) fn keeps_unmatched_right(&self) -> bool {
        matches!(self.kind, Right | Full | RightAnti | RightMark)
    }

    /// Whether it matters which rows of a side have found a match.
    pub(super) fn tracks(&self, side: JoinSide) -> bool {
        match self.kind {
            Inner => false,
            Full => true,
            Left | LeftSemi | LeftAnti | LeftMark => side == JoinSide::Left,
            Right | RightSemi | RightAnti | RightMark => side == JoinSide::Right,
        }
    }
}
