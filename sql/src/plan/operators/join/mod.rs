//! Our hash join. It collects the left side into one [`table`], hands the keys to the scans of the
//! right side as filters, and only then starts that side, whose partitions [`probe`] the table.
//!
//! The right side is never repartitioned. Joins on it build later still, so the filters also
//! shrink their tables, and groupings by the keys.

mod probe;
mod spec;
mod table;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinSide, JoinType, internal_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_expr::expressions::{Column, DynamicFilterPhysicalExpr, lit};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{
    Boundedness, EmissionType, SchedulingType, plan_contains_expression_id,
};
use datafusion::physical_plan::filter_pushdown::{
    ChildFilterDescription, ChildPushdownResult, FilterDescription, FilterPushdownPhase,
    FilterPushdownPropagation,
};
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::projection::{
    EmbeddedProjection, ProjectionExec, try_embed_projection,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    PlanProperties,
};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, TryFutureExt, TryStreamExt};
use upfuse_storage::util::lock;

use self::probe::Probe;
use self::spec::Spec;
use self::table::Table;
use super::{Batches, Plan};

type Expression = Arc<dyn PhysicalExpr>;
type Building = Shared<BoxFuture<'static, Result<Arc<Table>, Arc<DataFusionError>>>>;
/// The position of a key, and where the join puts its filter.
type KeyFilters = Vec<(usize, Arc<DynamicFilterPhysicalExpr>)>;

/// Puts our join in place of each of DataFusion's whose keys it can compare.
pub(in crate::plan) fn in_place_of_hash_joins(plan: Plan) -> Result<Plan> {
    let replaced = plan.transform_up(|node| {
        let Some(join) = node.downcast_ref::<HashJoinExec>() else {
            return Ok(Transformed::no(node));
        };
        let sides = [join.left().clone(), join.right().clone()];
        Ok(match Spec::of(join) {
            Some(spec) => Transformed::yes(Arc::new(JoinExec::new(spec, sides)) as Plan),
            None => Transformed::no(node),
        })
    })?;
    Ok(replaced.data)
}

pub(in crate::plan) struct JoinExec {
    spec: Arc<Spec>,
    sides: [Plan; 2],
    filters: KeyFilters,
    properties: Arc<PlanProperties>,
    /// The table of this run, and how many partitions have yet to ask for it. The last takes it
    /// away, so that its memory is free as soon as all have finished.
    run: Mutex<Option<(Building, usize)>>,
    metrics: ExecutionPlanMetricsSet,
}

impl JoinExec {
    fn new(spec: impl Into<Arc<Spec>>, sides: [Plan; 2]) -> Self {
        let spec = spec.into();
        let properties = PlanProperties::new(
            EquivalenceProperties::new(spec.schema.clone()),
            Partitioning::UnknownPartitioning(sides[1].output_partitioning().partition_count()),
            EmissionType::Both,
            Boundedness::Bounded,
        );
        Self {
            spec,
            sides,
            filters: Vec::new(),
            properties: Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative)),
            run: Mutex::new(None),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    fn with(&self, sides: [Plan; 2], filters: KeyFilters) -> Plan {
        Arc::new(Self {
            filters,
            metrics: self.metrics.clone(),
            ..Self::new(self.spec.clone(), sides)
        })
    }

    fn table(&self, task: &Arc<TaskContext>, timing: BaselineMetrics) -> Building {
        let mut run = lock(&self.run);
        let (building, waiting) = run.take().unwrap_or_else(|| {
            let partitions = self.properties.partitioning.partition_count();
            let (spec, input) = (self.spec.clone(), self.sides[0].clone());
            let filters = self.filters.clone();
            let table = Table::build(spec, input, filters, partitions, task.clone(), timing);
            let table = table.map_ok(Arc::new).map_err(Arc::new);
            (table.boxed().shared(), partitions)
        });
        *run = (waiting > 1).then(|| (building.clone(), waiting - 1));
        building
    }

    /// Which column of a side each of ours equals, if rows that fail a filter on it may be left
    /// out of that side.
    fn columns_in(&self, side: JoinSide) -> HashMap<usize, usize> {
        use JoinType::*;
        let is_padded = match side {
            JoinSide::Left => matches!(self.spec.kind, Right | Full),
            _ => matches!(self.spec.kind, Left | Full),
        };
        let all_match = matches!(self.spec.kind, Inner | LeftSemi | RightSemi);
        let (own, other) = (self.spec.keys_of(side), self.spec.keys_of(side.negate()));
        let mapped = self
            .spec
            .columns
            .iter()
            .enumerate()
            .filter_map(|(at, column)| {
                if column.side == side {
                    return (!is_padded).then_some((at, column.index));
                }
                let key = other.iter().position(|key| *key == column.index)?;
                all_match.then_some((at, own[key]))
            });
        mapped.collect()
    }

    fn key_column(&self, side: usize, position: usize) -> Expression {
        let schema = self.sides[side].schema();
        Arc::new(Column::new(schema.field(position).name(), position))
    }
}

impl ExecutionPlan for JoinExec {
    fn name(&self) -> &str {
        "JoinExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.sides.iter().collect()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Expression) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        let condition = self.spec.condition.iter();
        let mut all = self.dynamic_expressions_produced();
        all.extend(condition.map(|condition| condition.expression().clone()));
        for expression in &all {
            if visit(expression)? == TreeNodeRecursion::Stop {
                return Ok(TreeNodeRecursion::Stop);
            }
        }
        Ok(TreeNodeRecursion::Continue)
    }

    fn dynamic_expressions_produced(&self) -> Vec<Expression> {
        let filters = self.filters.iter();
        (filters.map(|(_, filter)| filter.clone() as Expression)).collect()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        match children.try_into() {
            Ok(sides) => Ok(self.with(sides, self.filters.clone())),
            Err(_) => internal_err!("a join has two sides"),
        }
    }

    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        self.filters.iter().for_each(|(_, filter)| filter.reset());
        Ok(self.with(self.sides.clone(), self.filters.clone()))
    }

    fn try_swapping_with_projection(&self, projection: &ProjectionExec) -> Result<Option<Plan>> {
        try_embed_projection(projection, self)
    }

    fn gather_filters_for_pushdown(
        &self,
        phase: FilterPushdownPhase,
        from_above: Vec<Expression>,
        _: &ConfigOptions,
    ) -> Result<FilterDescription> {
        if phase != FilterPushdownPhase::Post {
            let sides = self.children();
            return Ok(FilterDescription::all_unsupported(&from_above, &sides));
        }
        let passed_on = |side, plan| {
            let columns = self.columns_in(side);
            ChildFilterDescription::from_child_with_column_mapping(&from_above, columns, plan)
        };
        let keys = self.spec.keys_of(JoinSide::Right).iter();
        let own = keys
            .filter(|_| !self.spec.keeps_unmatched_right())
            .map(|&key| {
                let filter =
                    DynamicFilterPhysicalExpr::new(vec![self.key_column(1, key)], lit(true));
                Arc::new(filter) as Expression
            });
        let right = passed_on(JoinSide::Right, &self.sides[1])?;
        Ok(FilterDescription::new()
            .with_child(passed_on(JoinSide::Left, &self.sides[0])?)
            .with_child(right.with_self_filters(own.collect())))
    }

    fn handle_child_pushdown_result(
        &self,
        _: FilterPushdownPhase,
        result: ChildPushdownResult,
        _: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Plan>> {
        let mut filters = self.filters.clone();
        for (key, own) in result.self_filters.iter().flatten().enumerate() {
            if let Some(id) = own.predicate.expression_id()
                && plan_contains_expression_id(&self.sides[1], id)?
                && let Ok(filter) = Arc::downcast(own.predicate.clone())
            {
                filters.push((key, filter));
            }
        }
        let propagation = FilterPushdownPropagation::all_unsupported(result);
        Ok(propagation.with_updated_node(self.with(self.sides.clone(), filters)))
    }

    fn execute(&self, partition: usize, task: Arc<TaskContext>) -> Result<Batches> {
        let timing = BaselineMetrics::new(&self.metrics, partition);
        let table = self.table(&task, timing.intermediate());
        let (spec, input) = (self.spec.clone(), self.sides[1].clone());
        let started = async move {
            let table = table.await.map_err(DataFusionError::Shared)?;
            let needs_input = !table.is_empty() || spec.keeps_unmatched_right();
            let input = needs_input.then(|| input.execute(partition, task.clone()));
            let probe = Probe::new(spec, table, input.transpose()?, &task, timing);
            Ok::<_, DataFusionError>(futures::stream::try_unfold(probe, |mut probe| async {
                Ok(probe.next().await?.map(|batch| (batch, probe)))
            }))
        };
        let batches = futures::stream::once(started).try_flatten();
        let stream = RecordBatchStreamAdapter::new(self.schema(), batches);
        Ok(Box::pin(stream))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}

impl EmbeddedProjection for JoinExec {
    fn with_projection(&self, projection: Option<Vec<usize>>) -> Result<Self> {
        let spec = match projection {
            Some(positions) => Arc::new(self.spec.projected(&positions)?),
            None => self.spec.clone(),
        };
        Ok(Self::new(spec, self.sides.clone()))
    }
}

impl DisplayAs for JoinExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [left, right] = &self.spec.keys;
        let pairs = left.iter().zip(right).map(|(&left, &right)| {
            format!(
                "({}, {})",
                self.key_column(0, left),
                self.key_column(1, right)
            )
        });
        let (kind, on) = (self.spec.kind, pairs.collect::<Vec<_>>().join(", "));
        write!(f, "JoinExec: join_type={kind:?}, on=[{on}]")?;
        match &self.spec.condition {
            Some(condition) => write!(f, ", filter={}", condition.expression()),
            None => Ok(()),
        }
    }
}

impl fmt::Debug for JoinExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}
