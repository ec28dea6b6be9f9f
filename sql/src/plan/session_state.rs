//! DataFusion's functions, rules and options, as we set them up.

use std::sync::{Arc, OnceLock};

use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::optimizer::Analyzer;
use datafusion::prelude::SessionConfig;

use super::decorrelate::Decorrelate;
use super::optimizer;
use crate::context::Context;
use crate::error::Result;
use crate::memory;
use crate::runtime::QueryLimits;

/// Building it takes as long as a small upsert, so that waits for the first statement that needs it.
pub(crate) fn base_state() -> &'static SessionState {
    static STATE: OnceLock<SessionState> = OnceLock::new();
    STATE.get_or_init(|| new_state(true))
}

fn state_without_shortcuts() -> &'static SessionState {
    static STATE: OnceLock<SessionState> = OnceLock::new();
    STATE.get_or_init(|| new_state(false))
}

fn new_state(has_shortcuts: bool) -> SessionState {
    let mut config = SessionConfig::new().with_create_default_catalog_and_schema(false);
    let options = config.options_mut();
    options.sql_parser.parse_float_as_decimal = true;
    // Which row is last matters to `replace_duplicate_keys = 'last'`.
    options.sql_parser.enable_subquery_sort_elimination = false;
    // The optimizer moves JSON marks, which matter only while a query is planned.
    options.execution.skip_physical_aggregate_schema_check = true;
    // Our sources split their own work.
    options.optimizer.enable_round_robin_repartition = false;
    options.optimizer.enable_join_dynamic_filter_pushdown = has_shortcuts;
    options.optimizer.enable_topk_dynamic_filter_pushdown = has_shortcuts;
    options.optimizer.enable_aggregate_dynamic_filter_pushdown = has_shortcuts;
    let mut rules = Analyzer::new().rules;
    rules.insert(0, Arc::new(Decorrelate));
    SessionStateBuilder::new_with_default_features()
        .with_config(config)
        .with_analyzer_rules(rules)
        .with_optimizer_rules(optimizer::logical_rules(has_shortcuts))
        .with_query_planner(Arc::new(optimizer::PlannerWithGuards))
        .with_physical_optimizer_rules(optimizer::physical_rules(has_shortcuts))
        .build()
}

/// The state for one query of a statement.
pub(super) fn session_state(
    context: &Context,
    threads: usize,
    has_shortcuts: bool,
) -> Result<SessionState> {
    let mut state = match has_shortcuts {
        true => base_state().clone(),
        false => state_without_shortcuts().clone(),
    };
    state.config_mut().set_extension(Arc::new(QueryLimits {
        cancel: context.cancel().clone(),
        memory_bytes: memory::query_bytes(context.database.storage.memory_limit()),
        may_run_ahead: context.database.affordable_threads() > 0,
        is_frugal: false,
        has_shortcuts,
    }));
    let options = state.config_mut().options_mut();
    options.execution.target_partitions = threads;
    if let Some(zone) = &context.settings.zone {
        options.set("datafusion.execution.time_zone", zone)?;
    }
    state.mark_start_execution();
    Ok(state)
}
