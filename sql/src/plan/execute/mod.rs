//! Optimizes a logical plan and runs it.
//!
//! A [`producer`] task computes the batches and hands them to a [`sender`], which holds the query's
//! admission permit. The caller reads them from a [`stream`].

mod cost;
mod producer;
mod profiling;
mod sender;
mod stream;

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::{Fields, SchemaRef};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use tokio::sync::mpsc;

use self::producer::{Producer, Wait, physical_plan};
use self::sender::BatchSender;
use self::stream::RunningQuery;
use super::session_state::{base_state, session_state};
use super::unbounded::is_unbounded;
use crate::context::Context;
use crate::error::Result;
use crate::outcome::RowStream;
use crate::runtime::{QueryLimits, runtime};

/// How far a query may run ahead of its reader.
const QUEUED_BATCHES: usize = 4;

/// Whether rows must arrive in the order of their sources.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Order {
    Any,
    Kept,
}

/// Subqueries become joins.
fn may_join(plan: &LogicalPlan) -> Result<bool> {
    let mut found = false;
    plan.apply_with_subqueries(|step| {
        found |= matches!(step, LogicalPlan::Join(_) | LogicalPlan::Subquery(_));
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(found)
}

/// A physical plan that has not started yet.
pub(super) struct Executable {
    producer: Producer,
    needs_admission: bool,
}

impl Executable {
    /// `output_schema` names the columns of the physical plan.
    pub(super) fn new(
        context: &Context,
        logical: &LogicalPlan,
        order: Order,
        output_schema: impl FnOnce(&Fields) -> SchemaRef,
    ) -> Result<Self> {
        // Fails if an operator would wait for the end of an unbounded input.
        is_unbounded(logical)?;
        let threads = match order == Order::Any && cost::gains_from_threads(logical)? {
            true => context.settings.max_threads.unwrap_or_else(|| {
                let cores = base_state().config().target_partitions();
                context.database.affordable_threads().clamp(1, cores)
            }),
            false => 1,
        };
        // Joins that are ordered by cost may give their rows in the order of another table.
        let has_shortcuts =
            context.settings.has_shortcuts && (order == Order::Any || !may_join(logical)?);
        let mut state = session_state(context, threads, has_shortcuts)?;
        if cost::has_large_limit(logical, QueryLimits::of(state.config()).memory_bytes)? {
            // It would keep that many groups without counting them.
            state
                .config_mut()
                .options_mut()
                .optimizer
                .enable_topk_aggregation = false;
        }
        let plan = physical_plan(&state, logical)?;
        Ok(Self {
            producer: Producer {
                schema: output_schema(plan.schema().fields()),
                plan,
                state,
                logical: logical.clone(),
                order,
                resources: context.database.resources()?,
                profile: (context.settings.client.as_ref()).and_then(|it| it.profile.clone()),
                wait: Wait::Ended(Duration::ZERO),
            },
            needs_admission: context.admission.is_some() && cost::needs_admission(logical)?,
        })
    }

    pub(super) fn plan(&self) -> Arc<dyn ExecutionPlan> {
        self.producer.plan.clone()
    }

    pub(super) fn start(self, context: &Context) -> Result<RowStream> {
        let schema = self.producer.schema.clone();
        let may_run_ahead = QueryLimits::of(self.producer.state.config()).may_run_ahead;
        let (channel, batches) = mpsc::channel(if may_run_ahead { QUEUED_BATCHES } else { 1 });
        let admission = context.admission.filter(|_| self.needs_admission);
        let sender = BatchSender::new(channel, admission.cloned());
        let running = RunningQuery {
            batches,
            producer: runtime()?.spawn(self.producer.produce(sender)),
            interrupt: context.interrupt.clone(),
            _open: context.database.open_queries.clone(),
        };
        Ok(running.into_rows(schema))
    }
}
