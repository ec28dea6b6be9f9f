//! From a parsed query to rows.
//!
//! [`Planner`] first walks the query: it binds each table, view, file and table function to a
//! plan ([`bind`]), and names its columns ([`names`]). DataFusion then plans it under the rules of
//! [`meaning`], and [`Planned`] runs it.
//!
//! DataFusion sees every name in lower case, which is how names ignore letter case. The result's
//! columns get their spelling back at the end.

mod aliases;
mod bind;
mod clauses;
mod constants;
mod correlation;
mod derived;
mod describe;
mod execute;
mod expression;
mod guarding;
mod history;
mod names;
mod optimizer;
mod outlet;
mod provider;
mod scope;
mod walk;
mod with;
mod yielding;

use std::sync::{Arc, OnceLock};

use datafusion::catalog::TableProvider;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{Analyzer, Optimizer};
use datafusion::prelude::SessionConfig;
use datafusion::sql::planner::SqlToRel;
use datafusion::sql::sqlparser::ast::{Query, Statement};

pub(crate) use constants::{cell_text, cell_value};
pub(crate) use describe::{PlanDescriber, definition_of, describe_view};
pub(crate) use execute::{Order, Planned};
pub(crate) use expression::{ClusterCompiler, Compiled, column_names, has_subquery};
pub(crate) use history::history_point;

use upfuse_syntax::Dialect;

use super::context::Context;
use super::error::Result;
use super::functions::Environment;
use super::meaning::{self, Meaning};

/// Plans one query or expression.
pub(crate) struct Planner<'a> {
    /// Absent for cluster expressions, which depend on nothing but their columns.
    context: Option<&'a Context<'a>>,
    environment: Environment<'a>,
    /// Where names without a database are looked up.
    database: String,
    /// Sources given by the caller, by lower-case name. They hide tables of that name.
    given: Vec<(String, Arc<dyn TableProvider>)>,
    /// The bound relations. The rewritten query names them by position.
    relations: Vec<LogicalPlan>,
    names: names::OutputNames,
    walk: walk::Walk,
    /// How many views this query is inside.
    view_depth: usize,
}

impl<'a> Planner<'a> {
    pub(crate) fn new(context: &'a Context<'a>) -> Self {
        let environment = Environment::of(context);
        Self::with(
            Some(context),
            environment,
            context.settings.database.clone(),
        )
    }

    fn with(
        context: Option<&'a Context<'a>>,
        environment: Environment<'a>,
        database: String,
    ) -> Self {
        Self {
            context,
            environment,
            database,
            given: context
                .map(|context| context.given.to_vec())
                .unwrap_or_default(),
            relations: Vec::new(),
            names: names::OutputNames::default(),
            walk: walk::Walk::default(),
            view_depth: 0,
        }
    }

    /// Looks up names without a database in `database`, as a view does.
    pub(crate) fn within(mut self, database: &str) -> Self {
        database.clone_into(&mut self.database);
        self
    }

    /// Gives stored SQL the meaning that it had when it was written.
    pub(crate) fn in_dialect(mut self, dialect: Dialect) -> Self {
        self.environment.dialect = dialect;
        self
    }

    /// Makes `name` mean `source`, whose column names must be in lower case.
    pub(crate) fn with_table(mut self, name: &str, source: Arc<dyn TableProvider>) -> Self {
        self.given.push((name.to_lowercase(), source));
        self
    }

    pub(crate) fn query(mut self, query: &Query) -> Result<Planned> {
        let plan = self.logical_plan(query)?;
        Ok(Planned::new(plan, self.names))
    }

    /// The same for a query whose rows are returned or exported, not stored.
    pub(crate) fn shown_query(mut self, query: &Query) -> Result<Planned> {
        let plan = self.logical_plan(query)?;
        Ok(Planned::new(self.meaning().shown(plan)?, self.names))
    }

    fn logical_plan(&mut self, query: &Query) -> Result<LogicalPlan> {
        let mut query = Box::new(query.clone());
        self.prepare(&mut query)?;
        meaning::marks::mark(&mut query, self.environment.dialect)?;
        let provider = self.provider()?;
        let plan = SqlToRel::new(&provider).sql_statement_to_plan(Statement::Query(query))?;
        self.meaning().finish(plan)
    }

    fn meaning(&self) -> Meaning {
        Meaning {
            dialect: self.environment.dialect,
            zone: self.environment.zone.clone(),
            started_us: self.environment.started_us,
            state: base_state(),
        }
    }

    fn provider(&mut self) -> Result<provider::Provider<'a>> {
        provider::Provider::new(
            self.environment.clone(),
            Arc::new(self.meaning()),
            std::mem::take(&mut self.relations),
        )
    }
}

/// DataFusion's functions and rules. Building them takes as long as a small upsert, so it waits
/// for the first statement that needs them.
pub(crate) fn base_state() -> &'static SessionState {
    static STATE: OnceLock<SessionState> = OnceLock::new();
    STATE.get_or_init(|| {
        let mut config = SessionConfig::new().with_create_default_catalog_and_schema(false);
        let options = config.options_mut();
        options.sql_parser.parse_float_as_decimal = true;
        // Which row is last matters to `replace_duplicate_keys = 'last'`.
        options.sql_parser.enable_subquery_sort_elimination = false;
        // The optimizer moves JSON marks, which matter only while a query is planned.
        options.execution.skip_physical_aggregate_schema_check = true;
        // Our sources split their own work.
        options.optimizer.enable_round_robin_repartition = false;
        let mut rules = Analyzer::new().rules;
        rules.insert(0, Arc::new(correlation::Correlation));
        let mut optimizations = Optimizer::new().rules;
        for next in [
            "extract_equijoin_predicate",
            "common_sub_expression_eliminate",
        ] {
            let position = optimizations.iter().position(|rule| rule.name() == next);
            optimizations.insert(position.unwrap_or(0), Arc::new(meaning::LateFilters));
        }
        let mut physical = yielding::physical_rules();
        for rule in &mut physical {
            if rule.name() == "ProjectionPushdown" {
                *rule = Arc::new(guarding::GuardedProjectionPushdown);
            }
        }
        SessionStateBuilder::new_with_default_features()
            .with_config(config)
            .with_analyzer_rules(rules)
            .with_optimizer_rules(optimizer::corrected(optimizations))
            .with_query_planner(Arc::new(guarding::GuardingPlanner))
            .with_physical_optimizer_rules(physical)
            .build()
    })
}
