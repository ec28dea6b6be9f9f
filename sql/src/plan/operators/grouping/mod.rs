//! GROUP BY and DISTINCT, with our own table of [keys](super::keys).
//!
//! The plan stays DataFusion's: a partial [`stage`] on each thread, an exchange, and a final stage.
//! A partial stage that runs out of memory gives what it has and starts again. A final one hands over
//! to DataFusion's, which spills.

mod dictionaries;
mod distinct;
mod groups;
mod stage;
mod tally;

use std::fmt;
use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_plan::aggregates::{
    AggregateExec, AggregateInputMode, AggregateMode, AggregateOutputMode, GroupClusteringMode,
    PhysicalGroupBy, evaluate_group_by,
};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{EmptyRecordBatchStream, ExecutionPlan};
use futures::StreamExt;
use upfuse_storage::util::lock;

pub(super) use self::dictionaries::with_dictionaries;
use self::groups::Groups;
use self::stage::{Gives, Takes};
use super::keys::Keys;
use super::{Batches, Execution, Plan, batches_of};
use crate::batches::relabel;
use crate::runtime::QueryLimits;

/// Sorted input, ordered aggregates and the top groups by `min` or `max` stay with DataFusion.
pub(super) fn replaces(node: &Plan, limits: &QueryLimits) -> bool {
    let Some(grouping) = node.downcast_ref::<AggregateExec>() else {
        return false;
    };
    let (groups, functions, schema) = (grouping.group_expr(), grouping.aggr_expr(), node.schema());
    let mut keys = schema.fields().iter().take(groups.expr().len());
    let limit = grouping.limit_options();
    limits.has_shortcuts
        && !limits.is_frugal
        && !groups.is_empty()
        && keys.all(|key| Keys::can_hold(key.data_type()))
        && *grouping.mode() != AggregateMode::PartialReduce
        && *grouping.group_clustering_mode() == GroupClusteringMode::None
        && limit.is_none_or(|limit| limit.descending.is_none() && groups.is_single())
        && (functions.iter()).all(|function| function.order_bys().is_empty())
        && (groups.is_single() || functions.iter().all(|function| ignores_order(function)))
}

/// Grouping sets are merged from the groups of all keys, which takes rows out of their order.
fn ignores_order(function: &AggregateFunctionExpr) -> bool {
    matches!(
        function.fun().name(),
        "count" | "sum" | "avg" | "min" | "max"
    )
}

pub(super) fn execute(node: &Plan, execution: Execution) -> Result<Batches> {
    let Some(node) = node.downcast_ref::<AggregateExec>() else {
        return internal_err!("{} is not a grouping", node.name());
    };
    let input = (node.input()).execute(execution.partition, execution.task.clone())?;
    let grouping = Arc::new(Grouping {
        state_schema: state_schema(node)?,
        node: node.clone(),
        execution,
    });
    let run = |input, takes, gives| stage::run(&grouping, input, takes, gives);
    match (node.mode().input_mode(), node.mode().output_mode()) {
        (AggregateInputMode::Partial, _) => run(input, Takes::States, Gives::Results),
        (_, AggregateOutputMode::Partial) => run(input, Takes::Rows, Gives::States),
        _ if node.group_expr().is_single() => run(input, Takes::Rows, Gives::Results),
        _ => run(
            run(input, Takes::Rows, Gives::States)?,
            Takes::States,
            Gives::Results,
        ),
    }
}

fn state_schema(node: &AggregateExec) -> Result<SchemaRef> {
    if *node.mode() == AggregateMode::Partial {
        return Ok(node.schema());
    }
    let mut fields = node.schema().fields()[..node.group_expr().num_group_exprs()].to_vec();
    for function in node.aggr_expr() {
        fields.extend(function.state_fields()?);
    }
    Ok(Arc::new(Schema::new(fields)))
}

/// What the stages of one partition share.
struct Grouping {
    node: AggregateExec,
    /// The keys, the number of the grouping set if there are sets, and the states.
    state_schema: SchemaRef,
    execution: Execution,
}

impl Grouping {
    fn schema(&self, gives: Gives) -> SchemaRef {
        match gives {
            Gives::States => self.state_schema.clone(),
            Gives::Results => self.node.schema(),
        }
    }

    fn no_groups(&self, takes: Takes) -> Result<Groups> {
        let keys = match takes {
            Takes::Rows => self.node.group_expr().expr().len(),
            Takes::States => self.node.group_expr().num_group_exprs(),
        };
        let keys = self.state_schema.fields()[..keys].iter();
        let types: Vec<DataType> = keys.map(|key| key.data_type().clone()).collect();
        Groups::new(&types, self.node.aggr_expr())
    }

    /// Repeats groups of all keys for each grouping set, with NULL for the keys that the set lacks.
    fn in_each_set(&self, mut keys: Vec<ArrayRef>) -> Result<Vec<Vec<ArrayRef>>> {
        let given = self.node.group_expr();
        let states = keys.split_off(given.expr().len());
        let columns = given.as_final().expr()[..keys.len()].to_vec();
        let sets = PhysicalGroupBy::new(
            columns,
            given.null_expr().into(),
            given.groups().into(),
            true,
        );
        let schema = Schema::new(&self.state_schema.fields()[..keys.len()]);
        let mut sets = evaluate_group_by(&sets, &RecordBatch::try_new(Arc::new(schema), keys)?)?;
        sets.iter_mut()
            .for_each(|set| set.extend_from_slice(&states));
        Ok(sets)
    }

    /// The empty grouping set has a row even then.
    fn states_of_no_rows(&self) -> Result<Batches> {
        let node = &self.node;
        let partial = AggregateExec::try_new(
            AggregateMode::Partial,
            node.group_expr().clone(),
            node.aggr_expr().to_vec(),
            node.filter_expr().to_vec(),
            Arc::new(EmptyExec::new(node.input().schema())),
            node.input_schema(),
        )?;
        let states = partial.execute(0, self.execution.task.clone())?;
        Ok(relabelled(states, self.schema(Gives::States)))
    }

    /// The results of DataFusion's final stage.
    fn spilling(&self, states: Batches) -> Result<Batches> {
        let (node, schema) = (&self.node, self.schema(Gives::States));
        let source = Arc::new(Once {
            batches: Mutex::new(Some(relabelled(states, schema.clone()))),
            schema: schema.clone(),
        });
        let merging = AggregateExec::try_new(
            AggregateMode::Final,
            node.group_expr().as_final(),
            node.aggr_expr().to_vec(),
            vec![None; node.aggr_expr().len()],
            Arc::new(StreamingTableExec::try_new(
                schema,
                vec![source],
                None,
                [],
                false,
                None,
            )?),
            node.input_schema(),
        )?;
        let results = merging.execute(0, self.execution.task.clone())?;
        Ok(relabelled(results, node.schema()))
    }
}

fn relabelled(batches: Batches, schema: SchemaRef) -> Batches {
    batches_of(
        schema.clone(),
        batches.map(move |batch| Ok(relabel(&batch?, &schema)?)),
    )
}

/// A running stream as the source of a plan.
struct Once {
    schema: SchemaRef,
    batches: Mutex<Option<Batches>>,
}

impl PartitionStream for Once {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> Batches {
        let none = || Box::pin(EmptyRecordBatchStream::new(self.schema.clone())) as Batches;
        lock(&self.batches).take().unwrap_or_else(none)
    }
}

impl fmt::Debug for Once {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Once")
    }
}
