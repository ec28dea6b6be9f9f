//! Expressions outside a query: constants, defaults, DELETE WHEN and cluster keys.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::planner::ContextProvider;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{EmptyRelation, Expr, LogicalPlan, Projection, Volatility};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use datafusion::sql::planner::{PlannerContext, SqlToRel};
use datafusion::sql::sqlparser::ast;
use upfuse_storage::options::ExpressionCompiler;
use upfuse_storage::{Cancel, ColumnDefinition};
use upfuse_syntax as parse;
use upfuse_syntax::visit_expressions;

use super::Planner;
use super::bind::{bind, has_subquery};
use super::execute::Order;
use super::session_state::base_state;
use crate::batches::{no_columns, query_schema, relabel};
use crate::convert::Converter;
use crate::error::{Result, invalid};
use crate::semantics::{guards, marks};

/// An expression that is ready to run over batches.
#[derive(Clone)]
pub(crate) struct Compiled {
    expr: Arc<dyn PhysicalExpr>,
    /// The columns as the expression sees them: in lower case, and in the session's zone.
    schema: SchemaRef,
    pub data_type: DataType,
    /// Whether the same row always gives the same value.
    pub is_deterministic: bool,
    pub is_json: bool,
}

impl Compiled {
    pub(crate) fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        let batch = relabel(batch, &self.schema)?;
        Ok(self.expr.evaluate(&batch)?.into_array(batch.num_rows())?)
    }

    /// For an expression without columns.
    pub(crate) fn evaluate_times(&self, rows: usize) -> Result<ArrayRef> {
        self.evaluate(&no_columns(rows)?)
    }
}

/// The lower-case names of the columns in `expr`, each once.
pub(crate) fn column_names(expr: &ast::Expr) -> Vec<String> {
    let mut names = Vec::new();
    _ = visit_expressions(expr, |part| {
        if let ast::Expr::Identifier(name) = part
            && !names.contains(&name.value.to_lowercase())
        {
            names.push(name.value.to_lowercase());
        }
        ControlFlow::<()>::Continue(())
    });
    names
}

impl Planner<'_> {
    /// Compiles an expression of one row of `columns`.
    pub(crate) fn compile(self, expr: &ast::Expr, columns: &Schema) -> Result<Compiled> {
        let schema = query_schema(columns, &self.environment.zone);
        self.compile_over(expr, DFSchema::try_from(schema)?)
    }

    /// The same for columns that are already as a query sees them, and may have qualifiers.
    pub(crate) fn compile_over(self, expr: &ast::Expr, columns: DFSchema) -> Result<Compiled> {
        if has_subquery(expr) {
            return Err(invalid("a subquery cannot be used here"));
        }
        let (schema, columns) = (columns.inner().clone(), Arc::new(columns));
        let mut syntax = expr.clone();
        let bound = bind(&self, &mut syntax)?;
        marks::mark(&mut syntax, self.environment.dialect)?;
        let provider = self.provider(bound.relations)?;
        let planned =
            SqlToRel::new(&provider).sql_to_expr(syntax, &columns, &mut PlannerContext::new())?;
        if planned.exists(|part| {
            Ok(matches!(
                part,
                Expr::AggregateFunction(_) | Expr::WindowFunction(_)
            ))
        })? {
            return Err(invalid(format!("{expr} is not a value of one row")));
        }
        let is_mutable = |part: &Expr| {
            Ok(
                matches!(part, Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable),
            )
        };
        let is_deterministic = !planned.exists(is_mutable)?;

        // The analyzer takes only whole plans.
        let input = LogicalPlan::EmptyRelation(EmptyRelation {
            produce_one_row: true,
            schema: columns.clone(),
        });
        let plan = LogicalPlan::Projection(Projection::try_new(vec![planned], Arc::new(input))?);
        let is_json = upfuse_formats::input::is_json_field(plan.schema().field(0));
        let analyzed =
            base_state()
                .analyzer()
                .execute_and_check(plan, provider.options(), |_, _| {})?;
        let simplifier = ExprSimplifier::new(
            SimplifyContext::builder()
                .with_schema(columns.clone())
                .build(),
        );
        let simplified = simplifier.simplify(analyzed.expressions().remove(0).unalias())?;
        let properties = base_state().execution_props();
        let expr = create_physical_expr(
            &guards::guard(simplified, &columns, false)?,
            &columns,
            properties,
            &PhysicalPlanningContext::default(),
        )?;
        Ok(Compiled {
            data_type: expr.data_type(&schema)?,
            expr,
            schema,
            is_deterministic,
            is_json,
        })
    }

    /// The value of an expression without columns. It may hold subqueries.
    pub(crate) fn constant(self, expr: &ast::Expr) -> Result<ScalarValue> {
        let values = match self.context.filter(|_| has_subquery(expr)) {
            None => self.compile(expr, &Schema::empty())?.evaluate_times(1)?,
            Some(context) => {
                let mut query = parse::query("SELECT 1")?;
                if let ast::SetExpr::Select(select) = query.body.as_mut() {
                    select.projection = vec![ast::SelectItem::UnnamedExpr(expr.clone())];
                }
                let batches = self.query(&query)?.run(context, Order::Any)?.blocking();
                let batches = batches.collect::<Result<Vec<_>, _>>()?;
                let row = batches.iter().find(|batch| batch.num_rows() > 0);
                row.ok_or_else(|| invalid(format!("{expr} has no value")))?
                    .column(0)
                    .clone()
            }
        };
        Ok(ScalarValue::try_from_array(&values, 0)?)
    }
}

/// Evaluates for the storage crate the cluster expressions that it does not know itself.
pub(crate) struct ClusterCompiler;

impl ExpressionCompiler for ClusterCompiler {
    fn compile(
        &self,
        text: &str,
        columns: &SchemaRef,
    ) -> upfuse_storage::Result<
        Arc<dyn Fn(&RecordBatch) -> upfuse_storage::Result<ArrayRef> + Send + Sync>,
    > {
        let stored = parse::Stored::read(text);
        let place = format!("cluster expression {}", stored.text);
        let planner = Planner::detached().in_dialect(stored.dialect);
        // One statement may commit the writes of others, which go on if it is cancelled.
        let never = Cancel::default();
        let compiled = never.scope(|| planner.compile(&stored.expression()?.expr, columns));
        let compiled = compiled.map_err(|failure| failure.at(&place))?;
        Ok(Arc::new(move |batch| {
            let values = never.scope(|| compiled.evaluate(batch));
            Ok(values.map_err(|failure| failure.at(&place))?)
        }))
    }

    fn convert(
        &self,
        values: &ArrayRef,
        column: &ColumnDefinition,
        rules: &str,
    ) -> upfuse_storage::Result<ArrayRef> {
        // Storage takes an error for a value that does not fit, which a cancellation is not.
        Ok(Cancel::default().scope(|| Converter::repeat(rules, values, column))?)
    }
}
