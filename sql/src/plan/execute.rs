//! Runs a planned query.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Fields, Schema, SchemaRef};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::{MemTable, source_as_provider};
use datafusion::error::DataFusionError;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::{Distinct, LogicalPlan};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::StreamExt;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use upfuse_storage::{ColumnDefinition, ColumnType};

use super::base_state;
use super::names::OutputNames;
use super::outlet::Outlet;
use crate::batches::{as_json, relabel};
use crate::context::Context;
use crate::error::{Result, invalid, unsupported};
use crate::runtime::{Interrupt, runtime};
use crate::scan::{RandomTable, StoredTable};
use crate::{RowStream, memory};

/// Over fewer rows than this, starting threads costs more than it saves.
const SMALL_INPUT_ROWS: usize = 8192;
/// How far a query may run ahead of its reader.
const QUEUED_BATCHES: usize = 4;

/// Whether rows must arrive in the order of their sources.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Order {
    Any,
    Kept,
}

pub(crate) struct Planned {
    /// Its columns are in lower case, and some have internal names.
    pub plan: LogicalPlan,
    names: OutputNames,
}

struct Executable {
    plan: Arc<dyn ExecutionPlan>,
    task: Arc<TaskContext>,
    schema: SchemaRef,
    /// For planning again with joins that can spill; absent if rows must keep their order.
    fallback: Option<(SessionState, LogicalPlan)>,
    /// Whether it may need enough time or memory to have to wait for its turn.
    takes_turns: bool,
}

impl Planned {
    pub(super) fn new(plan: LogicalPlan, names: OutputNames) -> Self {
        Self { plan, names }
    }

    /// Starts the query.
    pub(crate) fn run(&self, context: &Context, order: Order) -> Result<RowStream> {
        self.executable(context, order)?.start(context)
    }

    /// The columns that [`run`](Self::run) would give.
    pub(crate) fn schema(&self, context: &Context) -> Result<SchemaRef> {
        Ok(self.named(self.analyzed(context)?.schema().fields()))
    }

    /// The plan as it was written decides: the optimizer does not keep marks in their places.
    fn is_json(&self, position: usize) -> bool {
        let field = self.plan.schema().fields().get(position);
        field.is_some_and(|field| upfuse_formats::input::is_json_field(field))
    }

    fn named(&self, fields: &Fields) -> SchemaRef {
        let named = fields.iter().enumerate().map(|(position, field)| {
            let name = self.names.spelling(field.name());
            let named = Field::new(name, field.data_type().clone(), true);
            if field.data_type().is_string() && self.is_json(position) {
                as_json(named)
            } else {
                named
            }
        });
        Arc::new(Schema::new(named.collect::<Vec<_>>()))
    }

    pub(crate) fn repeated_name(&self) -> Option<String> {
        let mut seen = std::collections::HashSet::new();
        let mut names = self
            .plan
            .schema()
            .fields()
            .iter()
            .map(|field| self.names.spelling(field.name()));
        names.find(|name| !seen.insert(name.to_lowercase()))
    }

    /// The plan with its final types.
    pub(crate) fn analyzed(&self, context: &Context) -> Result<LogicalPlan> {
        let state = session_state(context, 1)?;
        Ok(state.analyzer().execute_and_check(
            self.plan.clone(),
            state.config_options(),
            |_, _| {},
        )?)
    }

    /// The result's columns, as a table would have them.
    pub(crate) fn columns(&self, context: &Context) -> Result<Vec<ColumnDefinition>> {
        let plan = self.analyzed(context)?;
        let column = |(position, field): (usize, &Arc<Field>)| {
            let name = self.names.spelling(field.name());
            let column_type = match ColumnType::from_arrow(field.data_type()) {
                Some(ColumnType::String) if self.is_json(position) => ColumnType::Json,
                Some(column_type) => column_type,
                None => {
                    let found = field.data_type();
                    return Err(unsupported(format!(
                        "column {name}: a table cannot hold {found}; cast it"
                    )));
                }
            };
            Ok(ColumnDefinition::new(&name, column_type))
        };
        plan.schema()
            .fields()
            .iter()
            .enumerate()
            .map(column)
            .collect()
    }

    /// The plan as text; with `analyze`, the query runs first and the text has its measurements.
    pub(crate) fn explain(&self, context: &Context, analyze: bool) -> Result<String> {
        let executable = self.executable(context, Order::Any)?;
        let plan = executable.plan.clone();
        if !analyze {
            return Ok(DisplayableExecutionPlan::new(plan.as_ref())
                .indent(false)
                .to_string());
        }
        self.require_end()?;
        executable
            .start(context)?
            .blocking()
            .try_for_each(|batch| batch.map(drop))?;
        Ok(DisplayableExecutionPlan::with_metrics(plan.as_ref())
            .indent(false)
            .to_string())
    }

    /// Refuses a query that never ends, for a reader that needs all of its rows.
    pub(crate) fn require_end(&self) -> Result<()> {
        if is_endless(&self.plan)? {
            Err(endless())
        } else {
            Ok(())
        }
    }

    fn executable(&self, context: &Context, order: Order) -> Result<Executable> {
        is_endless(&self.plan)?;
        let threads = match order == Order::Any && gains_from_threads(&self.plan)? {
            true => context
                .settings
                .max_threads
                .unwrap_or(base_state().config().target_partitions()),
            false => 1,
        };
        let state = session_state(context, threads)?;
        let mut plan = runtime()?.block_on(state.create_physical_plan(&self.plan))?;
        if threads > 1 && plan.output_partitioning().partition_count() > 1 {
            plan = Arc::new(CoalescePartitionsExec::new(plan));
        }
        let task = Arc::new(TaskContext::from(&state).with_runtime(context.database.resources()?));
        Ok(Executable {
            schema: self.named(plan.schema().fields()),
            plan,
            task,
            takes_turns: context.admission.is_some() && reads_rows(&self.plan)?,
            fallback: (order == Order::Any).then(|| (state, self.plan.clone())),
        })
    }
}

fn session_state(context: &Context, threads: usize) -> Result<SessionState> {
    let mut state = base_state().clone();
    let options = state.config_mut().options_mut();
    options.execution.target_partitions = threads;
    let share = memory::query_bytes(context.database.storage.memory_limit()) / threads;
    let reserved = &mut options.execution.sort_spill_reservation_bytes;
    *reserved = (share / 8).min(*reserved);
    if let Some(zone) = &context.settings.zone {
        options.set("datafusion.execution.time_zone", zone)?;
    }
    state.mark_start_execution();
    Ok(state)
}

/// Small queries run on one thread. So do those that only pass on the rows of files or
/// `numbers`, which people expect in order.
fn gains_from_threads(plan: &LogicalPlan) -> Result<bool> {
    let (mut rows, mut may_reorder) = (0_usize, false);
    plan.apply_with_subqueries(|node| {
        match node {
            LogicalPlan::TableScan(scan) => {
                let source = source_as_provider(&scan.source)?;
                let known = source
                    .statistics()
                    .and_then(|found| found.num_rows.get_value().copied());
                rows = rows.saturating_add(known.unwrap_or(usize::MAX));
                may_reorder |= source.is::<StoredTable>();
            }
            LogicalPlan::Aggregate(_)
            | LogicalPlan::Join(_)
            | LogicalPlan::Sort(_)
            | LogicalPlan::Distinct(_)
            | LogicalPlan::Window(_) => {
                may_reorder = true;
            }
            _ => {}
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(may_reorder && rows > SMALL_INPUT_ROWS)
}

/// Clients' probes and looks at system tables must get through a busy server.
fn reads_rows(plan: &LogicalPlan) -> Result<bool> {
    let mut reads = false;
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            reads |= !source_as_provider(&scan.source)?.is::<MemTable>();
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(reads)
}

pub(super) fn endless() -> crate::error::Failure {
    invalid("a table with ENGINE = RANDOM never ends; read it as (SELECT * FROM t LIMIT 1000)")
}

/// Whether rows keep coming for ever. It is an error if some step would wait for the last one.
pub(super) fn is_endless(plan: &LogicalPlan) -> Result<bool> {
    let mut any_input = false;
    for input in plan.inputs() {
        any_input |= is_endless(input)?;
    }
    match plan {
        LogicalPlan::TableScan(scan) => Ok(source_as_provider(&scan.source)?.is::<RandomTable>()),
        LogicalPlan::Limit(limit) if limit.fetch.is_some() => Ok(false),
        LogicalPlan::Aggregate(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Distinct(Distinct::On(_))
            if any_input =>
        {
            Err(endless())
        }
        _ => Ok(any_input),
    }
}

impl Executable {
    fn start(self, context: &Context) -> Result<RowStream> {
        let schema = self.schema.clone();
        let (sender, batches) = mpsc::channel(QUEUED_BATCHES);
        let turns = context.admission.cloned().filter(|_| self.takes_turns);
        let producer = runtime()?.spawn(self.produce(Outlet::new(sender, turns)));
        let running = Running {
            batches,
            producer,
            interrupt: context.interrupt.clone(),
        };
        let rows = futures::stream::try_unfold(running, |mut running| async {
            Ok(running.next().await?.map(|batch| (batch, running)))
        });
        Ok(RowStream::new(schema, rows))
    }

    /// A query that runs out of memory before any row has left starts again: alone, if it ran
    /// beside others, and then with joins that sort, because a hash join cannot spill.
    async fn produce(mut self, mut outlet: Outlet) -> Result<()> {
        outlet.take_turn().await;
        let mut result = self.send_all(&mut outlet).await;
        if outlet.may_start_again(&result)
            && outlet.was_shared()
            && let Some((state, plan)) = &self.fallback
        {
            let fresh = state.create_physical_plan(plan).await?;
            self.plan = match state.config().target_partitions() {
                1 => fresh,
                _ => Arc::new(CoalescePartitionsExec::new(fresh)),
            };
            outlet.take_turn_alone().await;
            self.await_memory().await;
            result = self.send_all(&mut outlet).await;
        }
        let has_hash_join = || self.plan.exists(|step| Ok(step.is::<HashJoinExec>()));
        let retries = outlet.may_start_again(&result) && has_hash_join()?;
        let Some((mut state, plan)) = self.fallback.take().filter(|_| retries) else {
            return Ok(result?);
        };
        let options = state.config_mut().options_mut();
        options.optimizer.prefer_hash_join = false;
        // DataFusion plans such a join only for several partitions.
        options.execution.target_partitions = 2;
        // Each of its many sorts must be able to hold a few batches.
        options.set("datafusion.execution.batch_size", "1024")?;
        options.execution.sort_spill_reservation_bytes /= 4;
        let resources = memory::with_narrow_merges(self.task.memory_pool().clone())?;
        self.task = Arc::new(TaskContext::from(&state).with_runtime(resources));
        self.plan = Arc::new(CoalescePartitionsExec::new(
            state.create_physical_plan(&plan).await?,
        ));
        self.await_memory().await;
        Ok(self.send_all(&mut outlet).await?)
    }

    /// The tasks of a failed plan give their memory back a moment after it is dropped.
    async fn await_memory(&self) {
        const PATIENCE_MS: usize = 200;
        for _ in 0..PATIENCE_MS {
            if self.task.memory_pool().reserved() == 0 {
                break;
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    /// Partitions are read one after another, which keeps the order of UNION ALL.
    async fn send_all(&self, outlet: &mut Outlet) -> Result<(), DataFusionError> {
        for partition in 0..self.plan.output_partitioning().partition_count() {
            let mut batches = self.plan.execute(partition, self.task.clone())?;
            while let Some(batch) = batches.next().await {
                if !outlet.send(relabel(&batch?, &self.schema)?).await {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}

struct Running {
    batches: mpsc::Receiver<RecordBatch>,
    producer: JoinHandle<Result<()>>,
    interrupt: Interrupt,
}

impl Running {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        tokio::select! {
            biased;
            cancelled = self.interrupt.raised() => Err(cancelled),
            batch = self.batches.recv() => match batch {
                Some(batch) => Ok(Some(batch)),
                // The rows are complete only if the producer neither failed nor panicked.
                None => (&mut self.producer).await?.map(|()| None),
            },
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.producer.abort();
    }
}
