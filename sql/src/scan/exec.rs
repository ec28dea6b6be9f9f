//! The leaf of every plan. Its partitions pull parts, such as blocks, from one queue, so that a
//! slow part holds up no other.

use std::fmt;
use std::sync::{Arc, Mutex};

use arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::Statistics;
use datafusion::common::config::ConfigOptions;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{TreeNodeIterator, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::{Column, DynamicFilterPhysicalExpr};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::filter_pushdown::{
    ChildPushdownResult, FilterPushdownPhase, FilterPushdownPropagation,
};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
    SortOrderPushdownResult, StatisticsArgs,
};
use upfuse_storage::scan::ScanPlan;
use upfuse_storage::util::lock;

use super::cursor::run_of_table;
use super::reader::{OpenPart, Reader, Run, run_of_parts};
use super::stored::{Condition, Extreme, TableScan};
use crate::runtime::QueryLimits;

type Plan = Arc<dyn ExecutionPlan>;

/// A source, split into parts that can be read independently.
pub(super) struct Parts {
    /// For EXPLAIN.
    pub description: String,
    pub schema: SchemaRef,
    pub count: usize,
    pub rows: Precision<usize>,
    pub open: OpenPart,
}

impl Parts {
    pub(super) fn into_plan(self, session: &dyn Session) -> Plan {
        self.into_plan_of(None, None, session)
    }

    /// The parts are the blocks of `stored`. Their rows come from `table`, if that is given, which
    /// can also filter them.
    pub(super) fn into_plan_of(
        self,
        stored: Option<Arc<ScanPlan>>,
        table: Option<TableScan>,
        session: &dyn Session,
    ) -> Plan {
        let partitions = session.config().target_partitions().min(self.count).max(1);
        let properties = PlanProperties::new(
            EquivalenceProperties::new(self.schema.clone()),
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Arc::new(ScanExec {
            parts: Arc::new(self),
            stored,
            table,
            properties: Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative)),
            runs: Runs::new(partitions),
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }
}

/// Only the row count. Bounds are not reported: those of a masked block are not exact.
pub(super) fn statistics(schema: &Schema, rows: Precision<usize>) -> Statistics {
    Statistics::new_unknown(schema).with_num_rows(rows)
}

pub(crate) struct ScanExec {
    parts: Arc<Parts>,
    stored: Option<Arc<ScanPlan>>,
    table: Option<TableScan>,
    properties: Arc<PlanProperties>,
    runs: Mutex<Runs>,
    metrics: ExecutionPlanMetricsSet,
}

/// A plan may be run more than once. The nth runs of all partitions share their rows.
struct Runs {
    started: Vec<usize>,
    runs: Vec<Run>,
}

impl Runs {
    fn new(partitions: usize) -> Mutex<Self> {
        Mutex::new(Self {
            started: vec![0; partitions],
            runs: Vec::new(),
        })
    }
}

impl ScanExec {
    /// `None` unless it reads the blocks of a table.
    pub(crate) fn stored(&self) -> Option<&ScanPlan> {
        self.stored.as_deref()
    }

    /// A scan that does the work of `filter`, whose terms these are; `None` if it cannot.
    pub(crate) fn with_filter(&self, terms: Vec<Condition>, filter: &FilterExec) -> Option<Plan> {
        let mut table = (self.table.clone()).filter(|table| table.required.is_empty())?;
        table.required = terms;
        if let Some(projection) = filter.projection() {
            table.output = projection.to_vec();
        }
        let properties = PlanProperties::clone(filter.properties());
        Some(Arc::new(Self {
            properties: Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative)),
            ..self.with_table(Some(table))
        }))
    }

    /// A scan that starts where these values of its output may be; `None` if it cannot.
    pub(crate) fn with_extremes(&self, extremes: Vec<Extreme>) -> Option<Plan> {
        let mut table = self.table.clone()?;
        let read = |(at, greatest): Extreme| Some((*table.output.get(at)?, greatest));
        table.extremes = extremes.into_iter().map(read).collect::<Option<_>>()?;
        Some(Arc::new(self.with_table(Some(table))))
    }

    /// A scan that may give these columns of its output as dictionaries, though its schema does not
    /// say so; `None` if none of them is text.
    pub(crate) fn with_dictionaries(&self, columns: impl Iterator<Item = usize>) -> Option<Plan> {
        let mut table = self.table.clone()?;
        let read = columns.filter_map(|at| table.output.get(at).copied());
        let is_text = |&at: &usize| table.schema.field(at).data_type().is_string();
        table.may_be_coded = read.filter(is_text).collect();
        (!table.may_be_coded.is_empty()).then(|| Arc::new(self.with_table(Some(table))) as Plan)
    }

    fn with_table(&self, table: Option<TableScan>) -> Self {
        Self {
            parts: self.parts.clone(),
            stored: self.stored.clone(),
            table,
            properties: self.properties.clone(),
            runs: Runs::new(self.properties.partitioning.partition_count()),
            metrics: self.metrics.clone(),
        }
    }

    fn run_for(&self, partition: usize) -> Run {
        let Runs { started, runs } = &mut *lock(&self.runs);
        started[partition] += 1;
        if started[partition] > runs.len() {
            runs.push(match &self.table {
                Some(table) => run_of_table(table),
                None => run_of_parts(self.parts.open.clone(), self.parts.count),
            });
        }
        runs[started[partition] - 1].clone()
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        "ScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        let conditions = self.table.iter().flat_map(|table| {
            let required = table.required.iter().map(|condition| &condition.expr);
            required.chain(&table.dynamic)
        });
        conditions.apply_until_stop(visit)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    /// An iteration of a recursive query may end before every partition has started. In the next
    /// one, such a partition must not read what is left in the old queue. Dynamic filters would
    /// still be those of the old rows.
    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        let mut table = self.table.clone();
        table.iter_mut().for_each(|table| table.dynamic.clear());
        Ok(Arc::new(self.with_table(table)))
    }

    /// Takes dynamic filters, without a promise to apply them.
    fn handle_child_pushdown_result(
        &self,
        phase: FilterPushdownPhase,
        offered: ChildPushdownResult,
        _: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Plan>> {
        let filters = offered.parent_filters.iter().map(|own| own.filter.clone());
        let filters: Vec<_> = filters
            .filter(|own| own.is::<DynamicFilterPhysicalExpr>())
            .collect();
        let answer = FilterPushdownPropagation::all_unsupported(offered);
        let takes = phase == FilterPushdownPhase::Post && !filters.is_empty();
        let Some(mut table) = self.table.clone().filter(|_| takes) else {
            return Ok(answer);
        };
        for filter in filters {
            table.dynamic.push(table.before_output(filter)?);
        }
        Ok(answer.with_updated_node(Arc::new(self.with_table(Some(table)))))
    }

    fn try_pushdown_sort(
        &self,
        order: &[PhysicalSortExpr],
    ) -> Result<SortOrderPushdownResult<Plan>> {
        let scan = order.first().and_then(|key| {
            let column = key.expr.downcast_ref::<Column>()?.index();
            self.with_extremes(vec![(column, key.options.descending)])
        });
        Ok(scan.map_or(SortOrderPushdownResult::Unsupported, |inner| {
            SortOrderPushdownResult::Inexact { inner }
        }))
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let reader = Reader::new(
            self.run_for(partition)(),
            self.schema(),
            QueryLimits::of(task.session_config()),
            BaselineMetrics::new(&self.metrics, partition),
        );
        let batches = futures::stream::try_unfold(reader, |mut reader| async {
            Ok(reader.next().await?.map(|batch| (batch, reader)))
        });
        Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        ))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let partitions = self.properties.partitioning.partition_count();
        let filters = |table: &TableScan| !(table.required.is_empty() && table.dynamic.is_empty());
        let rows = match args.partition() {
            Some(_) if partitions > 1 => self.parts.rows.map(|rows| rows / partitions).to_inexact(),
            _ if self.table.as_ref().is_some_and(filters) => self.parts.rows.to_inexact(),
            _ => self.parts.rows,
        };
        Ok(Arc::new(statistics(&self.schema(), rows)))
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let schema = self.schema();
        let names = schema.fields().iter().map(|field| field.name().as_str());
        let (source, names) = (&self.parts.description, Vec::from_iter(names).join(", "));
        let conditions = self.table.as_ref().map(TableScan::to_string);
        let details = format!("columns=[{names}]{}", conditions.unwrap_or_default());
        write!(
            f,
            "ScanExec: {source}, {}",
            details.replace(char::is_control, "#")
        )
    }
}

impl fmt::Debug for ScanExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

#[cfg(test)]
mod tests {
    use datafusion::execution::SessionStateBuilder;
    use datafusion::physical_plan::collect;
    use datafusion::prelude::SessionConfig;

    use super::*;
    use crate::batches::no_columns;

    #[tokio::test]
    async fn a_reset_scan_reads_each_part_once_after_a_run_that_ended_early() {
        let config = SessionConfig::new().with_target_partitions(2);
        let session = SessionStateBuilder::new().with_config(config).build();
        let parts = Parts {
            description: String::new(),
            schema: Arc::new(Schema::empty()),
            count: 4,
            rows: Precision::Absent,
            open: Arc::new(|_| Ok(Box::new([Ok(no_columns(1)?)].into_iter()))),
        };
        let scan = parts.into_plan(&session);
        drop(scan.execute(0, session.task_ctx()).unwrap());
        let batches = collect(scan.reset_state().unwrap(), session.task_ctx()).await;
        assert_eq!(batches.unwrap().len(), 4);
    }
}
