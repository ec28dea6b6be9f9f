//! Answers DataFusion's questions while it plans: what is this relation, function or type?

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, FieldRef, SchemaRef};
use datafusion::catalog::TableFunctionArgs;
use datafusion::catalog::cte_worktable::CteWorkTable;
use datafusion::common::config::ConfigOptions;
use datafusion::common::{DFSchema, TableReference};
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::error::Result;
use datafusion::logical_expr::planner::{
    ContextProvider, ExprPlanner, PlannedRelation, RelationPlanner, RelationPlannerContext,
    RelationPlanning, TypePlanner,
};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    AggregateUDF, Expr, HigherOrderUDF, LogicalPlan, ScalarUDF, TableSource, WindowUDF,
};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::create_physical_expr;
use datafusion::sql::sqlparser::ast::{self, TableFactor};
use upfuse_storage::error::Detail;
use upfuse_syntax as parse;

use super::bind;
use super::optimizer::dependencies::NoDependencies;
use super::session_state::base_state;
use crate::batches::{in_zone, no_columns};
use crate::error::{self, not_found};
use crate::functions::{self, Environment};
use crate::semantics::{self, Semantics, marks};
use crate::settings::Zone;
use datafusion::sql::planner::SqlToRel;

pub(super) struct Provider<'a> {
    environment: Environment<'a>,
    semantics: Arc<Semantics>,
    options: Arc<ConfigOptions>,
    relations: [Arc<dyn RelationPlanner>; 3],
    operators: Vec<Arc<dyn ExprPlanner>>,
}

impl<'a> Provider<'a> {
    pub(super) fn new(
        environment: Environment<'a>,
        semantics: Arc<Semantics>,
        relations: Vec<LogicalPlan>,
    ) -> error::Result<Self> {
        let mut options = base_state().config_options().clone();
        if let Some(zone) = &environment.zone {
            Arc::make_mut(&mut options).set("datafusion.execution.time_zone", zone)?;
        }
        let mut operators: Vec<Arc<dyn ExprPlanner>> = vec![semantics.clone()];
        operators.extend_from_slice(base_state().expr_planners());
        Ok(Self {
            environment,
            semantics: semantics.clone(),
            options,
            relations: [
                Arc::new(BoundRelations(relations)),
                semantics,
                Arc::new(NoDependencies),
            ],
            operators,
        })
    }

    pub(super) fn plan_query(&self, query: Box<ast::Query>) -> Result<LogicalPlan> {
        SqlToRel::new(self).sql_statement_to_plan(ast::Statement::Query(query))
    }
}

impl ContextProvider for Provider<'_> {
    fn get_table_source(&self, name: TableReference) -> Result<Arc<dyn TableSource>> {
        Err(not_found(format!("table {name} does not exist")).into())
    }

    fn get_table_function_source(
        &self,
        name: &str,
        args: Vec<Expr>,
    ) -> Result<Arc<dyn TableSource>> {
        let function = base_state().table_functions().get(name);
        let function = function.ok_or_else(|| {
            not_found(format!("unknown table function {name}")).with_detail(Detail::Function)
        })?;
        let simplifier = ExprSimplifier::new(SimplifyContext::default());
        let constant = |arg| simplifier.simplify(simplifier.coerce(arg, &DFSchema::empty())?);
        let args = args.into_iter().map(constant).collect::<Result<Vec<_>>>()?;
        let schema = DFSchema::empty();
        if let Some(times) = semantics::series(&self.semantics.over(&schema), name, &args, false)? {
            return items_of(&times);
        }
        let args = TableFunctionArgs::new(&args, base_state());
        Ok(provider_as_source(
            function.create_table_provider_with_args(args)?,
        ))
    }

    fn create_cte_work_table(&self, name: &str, schema: SchemaRef) -> Result<Arc<dyn TableSource>> {
        Ok(provider_as_source(Arc::new(CteWorkTable::new(
            name, schema,
        ))))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        &self.operators
    }

    fn get_relation_planners(&self) -> &[Arc<dyn RelationPlanner>] {
        &self.relations
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::new(Types(self.environment.zone.clone())))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        if name == marks::TYPED {
            return Some(functions::placeholder(name));
        }
        semantics::declared(name)
            .or_else(|| functions::find(name, &self.environment))
            .or_else(|| base_state().scalar_functions().get(name).cloned())
    }

    fn get_higher_order_meta(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        base_state().higher_order_functions().get(name).cloned()
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        semantics::declared_aggregate(name)
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        base_state().window_functions().get(name).cloned()
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        &self.options
    }

    fn udf_names(&self) -> Vec<String> {
        let built_in = base_state().scalar_functions().keys().cloned();
        built_in
            .chain(
                functions::names()
                    .chain(semantics::names())
                    .map(str::to_owned),
            )
            .collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        base_state()
            .higher_order_functions()
            .keys()
            .cloned()
            .collect()
    }

    fn udaf_names(&self) -> Vec<String> {
        semantics::aggregate_names().map(str::to_owned).collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        base_state().window_functions().keys().cloned().collect()
    }
}

/// The items of a constant array, as a table.
fn items_of(array: &Expr) -> Result<Arc<dyn TableSource>> {
    let (properties, context) = (base_state().execution_props(), Default::default());
    let array = create_physical_expr(array, &DFSchema::empty(), properties, &context)?;
    let array = array.evaluate(&no_columns(1)?)?.into_array(1)?;
    let rows = RecordBatch::try_from_iter([("value", array.as_list::<i32>().value(0))])?;
    let table = MemTable::try_new(rows.schema(), vec![vec![rows]])?;
    Ok(provider_as_source(Arc::new(table)))
}

/// The plans that the binder has made, which the query names by position.
#[derive(Debug)]
struct BoundRelations(Vec<LogicalPlan>);

impl RelationPlanner for BoundRelations {
    fn plan_relation(
        &self,
        relation: TableFactor,
        _: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        if let TableFactor::Table { name, alias, .. } = &relation
            && let Some(plan) =
                bind::relation_position(name).and_then(|position| self.0.get(position))
        {
            let planned = PlannedRelation::new(plan.clone(), alias.clone());
            return Ok(RelationPlanning::Planned(Box::new(planned)));
        }
        Ok(RelationPlanning::Original(Box::new(relation)))
    }
}

/// Makes a type in a cast mean what it means in CREATE TABLE.
#[derive(Debug)]
struct Types(Zone);

impl TypePlanner for Types {
    fn plan_type_field(&self, sql_type: &ast::DataType) -> Result<Option<FieldRef>> {
        let column_type = parse::column_type(&sql_type.to_string()).ok();
        Ok(column_type
            .map(|found| Arc::new(Field::new("", in_zone(&found.to_arrow(), &self.0), true))))
    }
}
