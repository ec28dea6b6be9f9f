//! The task that computes a query's rows, and tries again if it runs out of memory.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::DataFusionError;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::StreamExt;

use super::sender::BatchSender;
use super::{Order, profiling};
use crate::batches::relabel;
use crate::error::Result;
use crate::memory::FirstTry;
use crate::plan::operators::{JoinExec, keeps_values};
use crate::query_log::Profile;
use crate::runtime::{QueryLimits, blocking, runtime};

type Plan = Arc<dyn ExecutionPlan>;

/// Blocks, as planning a scan reads its table's segments.
pub(super) fn physical_plan(state: &SessionState, logical: &LogicalPlan) -> Result<Plan> {
    let plan = runtime()?.block_on(state.create_physical_plan(logical))?;
    let partitions = plan.output_partitioning().partition_count();
    Ok(match state.config().target_partitions().min(partitions) {
        ..2 => plan,
        _ => Arc::new(CoalescePartitionsExec::new(plan)),
    })
}

pub(super) struct Producer {
    pub plan: Plan,
    /// The names and zones that the batches are given.
    pub schema: SchemaRef,
    pub state: SessionState,
    pub logical: LogicalPlan,
    pub order: Order,
    pub resources: Arc<RuntimeEnv>,
    pub profile: Option<Arc<Profile>>,
    pub wait: Wait,
}

/// For the first admission permit.
pub(super) enum Wait {
    Since(Instant),
    Ended(Duration),
}

impl Wait {
    fn length(&self) -> Duration {
        match self {
            Self::Since(start) => start.elapsed(),
            Self::Ended(length) => *length,
        }
    }
}

/// So a query reports however it ends, on a thread whose stack fits its plan, and the log never
/// holds the plan itself, with its memory and its snapshots.
impl Drop for Producer {
    fn drop(&mut self) {
        if let Some(profile) = self.profile.as_ref().filter(|_| !std::thread::panicking()) {
            profiling::report(profile, self.plan.as_ref(), self.wait.length());
        }
    }
}

impl Producer {
    /// A query that runs out of memory before any row has left starts again: alone, if it ran
    /// beside others, and then with a frugal plan.
    pub(super) async fn produce(mut self, mut sender: BatchSender) -> Result<()> {
        self.wait = Wait::Since(Instant::now());
        sender.acquire_permit().await;
        self.wait = Wait::Ended(self.wait.length());
        let mut result = self.send_all(&mut sender).await;
        if sender.may_retry(&result) && sender.was_shared() {
            sender.acquire_exclusive_permit().await;
            self.plan_again().await?;
            result = self.send_all(&mut sender).await;
        }
        while sender.may_retry(&result) && self.become_frugal()? {
            self.plan_again().await?;
            result = self.send_all(&mut sender).await;
        }
        Ok(result?)
    }

    /// Takes the next step towards a plan that needs less memory. `false` if there is none.
    fn become_frugal(&mut self) -> Result<bool> {
        let limits = QueryLimits::of(self.state.config());
        // Joins that sort change the order of rows, unless the query gives one.
        let may_reorder = self.order == Order::Any || self.plan.output_ordering().is_some();
        let is_hash_join = |node: &Plan| Ok(node.is::<JoinExec>() || node.is::<HashJoinExec>());
        let has_hash_join = self.plan.exists(is_hash_join)?;
        let threads = self.state.config().target_partitions();
        let options = self.state.config_mut().options_mut();
        if may_reorder && has_hash_join && options.optimizer.prefer_hash_join {
            options.optimizer.prefer_hash_join = false;
            // DataFusion plans such a join only for several partitions.
            options.execution.target_partitions = 2;
        } else if !limits.is_frugal {
            options.execution.target_partitions = threads.min(2);
        } else if threads > 1 && options.optimizer.prefer_hash_join {
            // Each operator then has the largest share, and a grouping can take sorted rows.
            options.execution.target_partitions = 1;
        } else {
            return Ok(false);
        }
        // Each of its operators must be able to hold a few batches.
        options.set("datafusion.execution.batch_size", "1024")?;
        self.state.config_mut().set_extension(Arc::new(QueryLimits {
            is_frugal: true,
            ..QueryLimits::clone(&limits)
        }));
        Ok(true)
    }

    async fn plan_again(&mut self) -> Result<()> {
        /// The tasks of a failed plan give their memory back a moment after it is dropped.
        const MAX_WAIT_MS: usize = 200;
        let (state, logical) = (self.state.clone(), self.logical.clone());
        let cancel = QueryLimits::of(state.config()).cancel.clone();
        self.plan = blocking(move || cancel.scope(|| physical_plan(&state, &logical))).await?;
        for _ in 0..MAX_WAIT_MS {
            if self.resources.memory_pool.reserved() == 0 {
                break;
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        Ok(())
    }

    /// Partitions are read one after another, which keeps the order of UNION ALL.
    async fn send_all(&self, sender: &mut BatchSender) -> Result<(), DataFusionError> {
        let (mut resources, mut first_try) = (self.resources.clone(), None);
        let config = self.state.config();
        let has_next_try = !QueryLimits::of(config).is_frugal
            || config.target_partitions() > 1 && config.options().optimizer.prefer_hash_join;
        if has_next_try && self.plan.exists(|node| Ok(keeps_values(node)))? {
            let pool = first_try.insert(Arc::new(FirstTry::new(resources.memory_pool.clone())));
            Arc::make_mut(&mut resources).memory_pool = pool.clone();
        }
        let task = Arc::new(TaskContext::from(&self.state).with_runtime(resources));
        for partition in 0..self.plan.output_partitioning().partition_count() {
            let mut batches = self.plan.execute(partition, task.clone())?;
            while let Some(batch) = batches.next().await {
                let batch = relabel(&batch?, &self.schema)?;
                first_try.iter().for_each(|pool| pool.make_final());
                if !sender.send(batch).await {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}
