//! Keeps DataFusion from acting on functional dependencies.
//!
//! After `GROUP BY a, b` it believes that `a` determines `b` if `a` was the key of an earlier grouping,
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

fn has_dependencies(plan: &LogicalPlan) -> bool {
    !plan.schema().functional_dependencies().is_empty()
}

fn clear_dependencies(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    plan.transform_up_with_subqueries(|mut node| {
        let is_changed = has_dependencies(&node);
        let schema = match &mut node {
            _ if !is_changed => return Ok(Transformed::no(node)),
            LogicalPlan::Projection(node) => &mut node.schema,
            LogicalPlan::Aggregate(node) => &mut node.schema,
            LogicalPlan::Window(node) => &mut node.schema,
            LogicalPlan::Join(node) => &mut node.schema,
            LogicalPlan::AsOfJoin(node) => &mut node.schema,
            LogicalPlan::SubqueryAlias(node) => &mut node.schema,
            LogicalPlan::Unnest(node) => &mut node.schema,
            LogicalPlan::Union(node) => &mut node.schema,
            LogicalPlan::RecursiveQuery(node) => &mut node.schema,
            LogicalPlan::Distinct(Distinct::On(node)) => &mut node.schema,
            LogicalPlan::MaterializedCte(MaterializedCtePlan::Scan(node)) => &mut node.schema,
            _ => return Ok(Transformed::no(node)),
        };
        let none = FunctionalDependencies::empty();
        *schema = Arc::new(schema.as_ref().clone().with_functional_dependencies(none)?);
        Ok(Transformed::yes(node))
    })
}

/// While it plans, DataFusion adds to GROUP BY the columns that the keys determine. Those of a single
/// grouping are right, and MySQL allows them in the select list too.
pub(in crate::plan) fn without_inherited(relation: LogicalPlan) -> Result<LogicalPlan> {
    let inherits = |node: &LogicalPlan| {
        Ok(matches!(node, LogicalPlan::Aggregate(node) if has_dependencies(&node.input)))
    };
    match has_dependencies(&relation) && relation.exists(inherits)? {
        true => Ok(clear_dependencies(relation)?.data),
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
        clear_dependencies(plan)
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
        let planned = PlannedRelation::new(without_inherited(plan)?, alias);
        Ok(RelationPlanning::Planned(Box::new(planned)))
    }
}
