//! Keeps DataFusion from acting on functional dependencies.
//!
//! After `GROUP BY a, b` it believes that `a` decides `b` if `a` was the key of an earlier grouping,
//! even one that has been joined since. It then drops keys from GROUP BY and ORDER BY, and DISTINCT.

use std::sync::Arc;

use datafusion::common::FunctionalDependencies;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Distinct, LogicalPlan, MaterializedCtePlan};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion::sql::sqlparser::ast::TableFactor;

#[derive(Debug)]
pub(in crate::plan) struct NoDependencies;

fn has_some(plan: &LogicalPlan) -> bool {
    !plan.schema().functional_dependencies().is_empty()
}

fn forget(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    plan.transform_up_with_subqueries(|mut node| {
        let is_changed = has_some(&node);
        let schema = match &mut node {
            _ if !is_changed => return Ok(Transformed::no(node)),
            LogicalPlan::Projection(step) => &mut step.schema,
            LogicalPlan::Aggregate(step) => &mut step.schema,
            LogicalPlan::Window(step) => &mut step.schema,
            LogicalPlan::Join(step) => &mut step.schema,
            LogicalPlan::AsOfJoin(step) => &mut step.schema,
            LogicalPlan::SubqueryAlias(step) => &mut step.schema,
            LogicalPlan::Unnest(step) => &mut step.schema,
            LogicalPlan::Union(step) => &mut step.schema,
            LogicalPlan::RecursiveQuery(step) => &mut step.schema,
            LogicalPlan::Distinct(Distinct::On(step)) => &mut step.schema,
            LogicalPlan::MaterializedCte(MaterializedCtePlan::Scan(step)) => &mut step.schema,
            _ => return Ok(Transformed::no(node)),
        };
        let none = FunctionalDependencies::empty();
        *schema = Arc::new(schema.as_ref().clone().with_functional_dependencies(none)?);
        Ok(Transformed::yes(node))
    })
}

/// While it plans, DataFusion adds to GROUP BY the columns that the keys decide. Those of a single
/// grouping are right, and MySQL allows them in the select list too.
pub(in crate::plan) fn reliable(relation: LogicalPlan) -> Result<LogicalPlan> {
    let inherits = |node: &LogicalPlan| {
        Ok(matches!(node, LogicalPlan::Aggregate(step) if has_some(&step.input)))
    };
    match has_some(&relation) && relation.exists(inherits)? {
        true => Ok(forget(relation)?.data),
        false => Ok(relation),
    }
}

impl OptimizerRule for NoDependencies {
    fn name(&self) -> &str {
        "upfuse_no_dependencies"
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        forget(plan)
    }
}

impl RelationPlanner for NoDependencies {
    fn plan_relation(
        &self,
        mut relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let (plan, alias) = match &mut relation {
            TableFactor::Derived { alias, .. } if alias.is_some() => {
                let alias = alias.take();
                (context.plan(relation)?, alias)
            }
            TableFactor::Table {
                name,
                alias,
                args: None,
                ..
            } => {
                let name = context.object_name_to_table_reference(name.clone())?;
                match context.get_cte(&name) {
                    Some(query) => (query.clone(), alias.take()),
                    None => return Ok(RelationPlanning::Original(Box::new(relation))),
                }
            }
            _ => return Ok(RelationPlanning::Original(Box::new(relation))),
        };
        let planned = PlannedRelation::new(reliable(plan)?, alias);
        Ok(RelationPlanning::Planned(Box::new(planned)))
    }
}
