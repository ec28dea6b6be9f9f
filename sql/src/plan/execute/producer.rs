//! The task that computes a query's rows, and tries again if it runs out of memory.

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::DataFusionError;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::StreamExt;

use super::sender::BatchSender;
use super::small_batches;
use crate::batches::relabel;
use crate::error::Result;
use crate::memory;

pub(super) struct Producer {
    pub plan: Arc<dyn ExecutionPlan>,
    pub task: Arc<TaskContext>,
    /// The names and zones that the batches are given.
    pub schema: SchemaRef,
    /// For planning again with joins that can spill; absent if rows must keep their order.
    pub replan: Option<(SessionState, LogicalPlan)>,
}

impl Producer {
    /// A query that runs out of memory before any row has left starts again: alone, if it ran
    /// beside others, and then with joins that sort, because a hash join cannot spill.
    pub(super) async fn produce(mut self, mut sender: BatchSender) -> Result<()> {
        sender.acquire_permit().await;
        let mut result = self.send_all(&mut sender).await;
        if sender.may_retry(&result)
            && sender.was_shared()
            && let Some((state, plan)) = &self.replan
        {
            let replanned = state.create_physical_plan(plan).await?;
            self.plan = match state.config().target_partitions() {
                1 => replanned,
                _ => Arc::new(CoalescePartitionsExec::new(replanned)),
            };
            sender.acquire_exclusive_permit().await;
            self.await_memory().await;
            result = self.send_all(&mut sender).await;
        }
        let has_hash_join = || self.plan.exists(|node| Ok(node.is::<HashJoinExec>()));
        let retries = sender.may_retry(&result) && has_hash_join()?;
        let Some((mut state, plan)) = self.replan.take().filter(|_| retries) else {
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
        let sorting = small_batches::before_sorts(state.create_physical_plan(&plan).await?)?;
        self.plan = Arc::new(CoalescePartitionsExec::new(sorting));
        self.await_memory().await;
        Ok(self.send_all(&mut sender).await?)
    }

    /// The tasks of a failed plan give their memory back a moment after it is dropped.
    async fn await_memory(&self) {
        const MAX_WAIT_MS: usize = 200;
        for _ in 0..MAX_WAIT_MS {
            if self.task.memory_pool().reserved() == 0 {
                break;
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    /// Partitions are read one after another, which keeps the order of UNION ALL.
    async fn send_all(&self, sender: &mut BatchSender) -> Result<(), DataFusionError> {
        for partition in 0..self.plan.output_partitioning().partition_count() {
            let mut batches = self.plan.execute(partition, self.task.clone())?;
            while let Some(batch) = batches.next().await {
                if !sender.send(relabel(&batch?, &self.schema)?).await {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}
