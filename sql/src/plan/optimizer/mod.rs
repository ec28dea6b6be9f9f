//! DataFusion's optimizer rules, with our own and with corrections to those that change answers.

pub(super) mod barrier;
mod cancellable;
mod cooperative_joins;
pub(super) mod dependencies;
mod distinct_groups;
mod estimate;
mod evaluation_order;
mod join_order;
mod null_keys;
mod own_joins;
mod pushdown;
mod scans;
mod shared_groupings;

use std::sync::Arc;

use datafusion::optimizer::{Optimizer, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;

pub(super) use evaluation_order::PlannerWithGuards;

use self::cancellable::Cancellable;
use crate::semantics::LateFilters;

type Rule = Arc<dyn OptimizerRule + Send + Sync>;
type PhysicalRule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

pub(super) fn logical_rules(_has_shortcuts: bool) -> Vec<Rule> {
    let correct = |rule: Rule| -> Vec<Rule> {
        match rule.name() {
            "extract_equijoin_predicate" => {
                vec![Arc::new(LateFilters), Arc::new(null_keys::NullKeys), rule]
            }
            "common_sub_expression_eliminate" => vec![Arc::new(LateFilters), rule],
            "push_down_filter" => vec![Arc::new(pushdown::Pushdown(rule))],
            // Any rule may work the dependencies out anew, and these read them.
            "replace_distinct_aggregate"
            | "eliminate_duplicated_expr"
            | "eliminate_join"
            | "optimize_projections" => vec![Arc::new(dependencies::NoDependencies), rule],
            _ => vec![rule],
        }
    };
    Optimizer::new()
        .rules
        .into_iter()
        .flat_map(correct)
        .map(|rule| Arc::new(Cancellable(rule)) as Rule)
        .collect()
}

pub(super) fn physical_rules(has_shortcuts: bool) -> Vec<PhysicalRule> {
    let correct = |rule: PhysicalRule| -> Vec<PhysicalRule> {
        match rule.name() {
            "PushdownSort" if has_shortcuts => vec![Arc::new(scans::FilteringScans), rule],
            "join_selection" if has_shortcuts => vec![Arc::new(own_joins::OwnJoins), rule],
            "ProjectionPushdown" => vec![Arc::new(evaluation_order::SafeProjectionPushdown)],
            // Not at the end: later rules tie operators to each other.
            "EnsureCooperative" => vec![rule, Arc::new(cooperative_joins::CooperativeJoins)],
            _ => vec![rule],
        }
    };
    PhysicalOptimizer::new()
        .rules
        .into_iter()
        .flat_map(correct)
        .map(|rule| Arc::new(Cancellable(rule)) as PhysicalRule)
        .collect()
}
