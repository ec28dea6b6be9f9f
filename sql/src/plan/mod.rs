//! From a parsed query to rows. [`Planner::plan`] has the steps up to a logical plan; running the
//! [`Planned`] query then applies [`decorrelate`] and the [`optimizer`], puts in our [`operators`],
//! and goes on to [`execute`].
//!
//! DataFusion sees every name in lower case, which is how names ignore letter case. The result's
//! columns get their spelling back at the end, from [`output_names`].

mod bind;
mod bundle;
mod changes;
mod constants;
mod decorrelate;
mod definer;
mod describe;
mod execute;
mod expression;
mod history;
pub(crate) mod materialized;
mod operators;
mod optimizer;
mod output_names;
mod planned;
mod provider;
mod session_state;
mod unbounded;

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::Query;
use upfuse_syntax::Dialect;

pub(crate) use bind::has_subquery;
pub(crate) use constants::{cell_text, cell_value};
pub(crate) use describe::{PlanDescriber, definition_of, describe_view};
pub(crate) use execute::Order;
pub(crate) use expression::{ClusterCompiler, Compiled, column_names};
pub(crate) use history::history_point;
pub(crate) use planned::Planned;
pub(crate) use session_state::base_state;

use self::bind::{Bound, Usage, bind};
use self::bundle::Bundle;
use self::provider::Provider;
use crate::context::Context;
use crate::error::Result;
use crate::functions::Environment;
use crate::outcome::RowStream;
use crate::semantics::{Semantics, marks};

impl Planner<'_> {
    /// The steps from a query to its logical plan. A view takes them too, when it is bound.
    fn plan(&self, mut query: Box<Query>) -> Result<(Planned, Usage)> {
        // 1. Resolve each name, and open its table, view or file. No later step reads the catalog.
        let bound = bind(self, &mut query)?;
        self.plan_bound(query, bound)
    }

    fn plan_bound(&self, mut query: Box<Query>, bound: Bound) -> Result<(Planned, Usage)> {
        // 2. Mark each expression, so that DataFusion hands it to our type rules.
        marks::mark(&mut query, self.environment.dialect)?;
        // 3. Let DataFusion build the plan over the bound relations.
        let plan = self.provider(bound.relations)?.plan_query(query)?;
        // 4. Apply the type rules that need the whole plan.
        let plan = self.semantics().finish(plan)?;
        let names = bound.names;
        Ok((Planned { plan, names }, bound.usage))
    }
}

/// Plans one query or expression.
pub(crate) struct Planner<'a> {
    /// Absent for cluster expressions, which depend on nothing but their columns.
    context: Option<&'a Context<'a>>,
    environment: Environment<'a>,
    /// Where names without a database are looked up.
    database: String,
    /// Sources given by the caller, by lower-case name. They hide tables of that name.
    given: Vec<(String, Arc<dyn TableProvider>)>,
    /// Whether the session's temporary tables hide stored ones. To a view they do not.
    sees_temporary: bool,
    /// How many views this query is inside.
    view_depth: usize,
    /// What the queries around those views have used so far.
    outer_usage: Usage,
    /// Set for the query of a materialized view, which has no context.
    view_tables: Option<&'a materialized::ViewTables<'a>>,
}

impl<'a> Planner<'a> {
    pub(crate) fn new(context: &'a Context<'a>) -> Self {
        let database = context.settings.database.clone();
        let stored = context.for_reading();
        Self {
            given: context.given.to_vec(),
            sees_temporary: true,
            ..Self::with(Some(stored), Environment::of(stored), database)
        }
    }

    /// For cluster expressions: in UTC, with no session.
    pub(crate) fn detached() -> Self {
        Self::with(None, Environment::default(), String::new())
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
            sees_temporary: false,
            view_depth: 0,
            outer_usage: Usage::default(),
            view_tables: None,
        }
    }

    /// Looks up names without a database in `database`, as a view does.
    pub(crate) fn within(mut self, database: &str) -> Self {
        database.clone_into(&mut self.database);
        self.sees_temporary = false;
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

    pub(crate) fn query(&self, query: &Query) -> Result<Planned> {
        Ok(self.plan(Box::new(query.clone()))?.0)
    }

    /// The same for a query whose rows are returned or exported, not stored.
    pub(crate) fn shown_query(&self, query: &Query) -> Result<Planned> {
        self.shown(self.query(query)?)
    }

    pub(crate) fn shown(&self, mut planned: Planned) -> Result<Planned> {
        planned.plan = self.semantics().shown(planned.plan)?;
        Ok(planned)
    }

    /// Starts a query whose plan nobody asks about, so that it may [`bundle`] columns. `prepare`
    /// may change or refuse the plan.
    pub(crate) fn run(
        &self,
        context: &Context,
        query: &Query,
        prepare: impl FnOnce(&Self, Planned) -> Result<Planned>,
    ) -> Result<RowStream> {
        let (planned, bundle) = self.bundled(query)?;
        let rows = prepare(self, planned)?.run(context, Order::Any)?;
        Ok(match bundle {
            Some(bundle) => bundle.unpack(rows),
            None => rows,
        })
    }

    /// The plan that [`Self::run`] starts, as text. With `analyze`, it runs first.
    pub(crate) fn explain(
        &self,
        context: &Context,
        query: &Query,
        analyze: bool,
    ) -> Result<String> {
        self.bundled(query)?.0.explain(context, analyze)
    }

    fn bundled(&self, query: &Query) -> Result<(Planned, Option<Bundle>)> {
        let mut changed = Box::new(query.clone());
        let mut bound = bind(self, &mut changed)?;
        let bundle = bundle::bundle(&mut changed, &mut bound)?;
        match self.plan_bound(changed, bound) {
            // The error must speak of the query as it was written.
            Err(_) if bundle.is_some() => Ok((self.query(query)?, None)),
            planned => Ok((planned?.0, bundle)),
        }
    }

    fn semantics(&self) -> Semantics {
        Semantics {
            dialect: self.environment.dialect,
            zone: self.environment.zone.clone(),
            started_us: self.environment.started_us,
            state: base_state(),
        }
    }

    fn provider(&self, relations: Vec<LogicalPlan>) -> Result<Provider<'a>> {
        Provider::new(
            self.environment.clone(),
            Arc::new(self.semantics()),
            relations,
        )
    }
}
