//! Corrections to the rules of DataFusion's optimizer that change answers.

pub(super) mod dependencies;
mod null_keys;
mod pushdown;

use std::sync::Arc;

use datafusion::optimizer::OptimizerRule;

type Rule = Arc<dyn OptimizerRule + Send + Sync>;

pub(super) fn corrected(rules: Vec<Rule>) -> Vec<Rule> {
    let correct = |rule: Rule| -> Vec<Rule> {
        match rule.name() {
            "extract_equijoin_predicate" => vec![Arc::new(null_keys::NullKeys), rule],
            "push_down_filter" => vec![Arc::new(pushdown::Pushdown(rule))],
            // Any rule may work the dependencies out anew, and these read them.
            "replace_distinct_aggregate"
            | "eliminate_duplicated_expr"
            | "eliminate_join"
            | "optimize_projections" => vec![Arc::new(dependencies::NoDependencies), rule],
            _ => vec![rule],
        }
    };
    rules.into_iter().flat_map(correct).collect()
}
