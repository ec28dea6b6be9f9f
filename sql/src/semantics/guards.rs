//! Keeps one side of AND or OR from failing on a row that the other side decides, as in
//! `WHERE b <> 0 AND a / b > 1`.
//!
//! DataFusion computes both sides for whole batches, in an order of its own. So after the optimizer
//! has moved conditions where they belong, each that can fail becomes one call. That computes the
//! batch as before, and only after a failure goes over it again term by term.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::{and_kleene, or_kleene};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema};
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::utils::{merge_schema, split_binary};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, TypeSignature, Volatility,
};
use datafusion::physical_expr::{
    PhysicalExpr, ScalarFunctionExpr, create_physical_expr, expressions, split_conjunction,
};

use crate::batches::batch_of;
use crate::error::{Result, check_cancel};

type Physical = Arc<dyn PhysicalExpr>;

/// Guards the conditions of an optimized plan.
pub(crate) fn of_plan(plan: LogicalPlan) -> Result<LogicalPlan> {
    let guarded = plan.transform_up_with_subqueries(|step| {
        let filters = match &step {
            LogicalPlan::Filter(_) => true,
            LogicalPlan::Join(join) => !join.null_aware,
            LogicalPlan::Projection(_) | LogicalPlan::Aggregate(_) | LogicalPlan::Sort(_) => false,
            _ => return Ok(Transformed::no(step)),
        };
        let (schema, names) = (merge_schema(&step.inputs()), NamePreserver::new(&step));
        step.map_expressions(|expr| {
            if matches!(expr, Expr::GroupingSet(_))
                || !expr.exists(|part| Ok(run(part).is_some()))?
            {
                return Ok(Transformed::no(expr));
            }
            let name = names.save(&expr);
            Ok(Transformed::yes(
                name.restore(guard(expr, &schema, filters)?),
            ))
        })
    })?;
    Ok(guarded.data)
}

/// Guards an expression. If it `filters`, only whether it is true matters.
pub(crate) fn guard(expr: Expr, schema: &DFSchema, filters: bool) -> Result<Expr> {
    let mut is_root = filters;
    let guarded = expr.transform_down(|part| {
        let filters = std::mem::take(&mut is_root);
        let Some(op) = run(&part) else {
            return Ok(Transformed::no(part));
        };
        let part = match can_fail(&part) {
            true => guarded_call(part, op, schema, filters)?,
            false => part,
        };
        Ok(Transformed::new(part, true, TreeNodeRecursion::Jump))
    })?;
    Ok(guarded.data)
}

fn run(expr: &Expr) -> Option<Operator> {
    match expr {
        Expr::BinaryExpr(binary) if binary.op.is_logic_operator() => Some(binary.op),
        _ => None,
    }
}

/// Whatever can fail is a call; the casts that are left only widen.
pub(crate) fn can_fail(expr: &Expr) -> bool {
    let is_call = |part: &Expr| Ok(matches!(part, Expr::ScalarFunction(_)));
    expr.exists(is_call).unwrap_or(true)
}

/// An expression whose columns and subqueries have become the arguments of a call.
pub(super) struct Detached {
    pub expr: Expr,
    pub args: Vec<Expr>,
    /// What `expr` reads: the arguments, named by their positions.
    pub columns: DFSchema,
}

impl Detached {
    pub(super) fn new(expr: Expr, schema: &DFSchema) -> Result<Self> {
        let (mut args, mut fields) = (Vec::new(), Vec::new());
        let inner = expr.transform_down(|part| {
            if !matches!(part, Expr::Column(_) | Expr::ScalarSubquery(_)) {
                return Ok(Transformed::no(part));
            }
            let position = args.iter().position(|known| *known == part);
            let name = position.unwrap_or(args.len()).to_string();
            if position.is_none() {
                let field = part.to_field(schema)?.1.as_ref().clone();
                fields.push(field.with_name(&name).with_nullable(true));
                args.push(part);
            }
            Ok(Transformed::yes(Expr::Column(Column::from_name(name))))
        })?;
        Ok(Self {
            expr: inner.data,
            args,
            columns: DFSchema::try_from(Schema::new(fields))?,
        })
    }

    pub(super) fn compile(&self, part: &Expr) -> Result<Arc<dyn PhysicalExpr>> {
        let (properties, context) = (ExecutionProps::new(), PhysicalPlanningContext::default());
        Ok(create_physical_expr(
            part,
            &self.columns,
            &properties,
            &context,
        )?)
    }
}

fn guarded_call(expr: Expr, op: Operator, schema: &DFSchema, filters: bool) -> Result<Expr> {
    let name = format!("guarded({expr})");
    let inner = Detached::new(expr, schema)?;
    let terms = split_binary(&inner.expr, op).into_iter().map(|term| {
        let filters = filters && run(term).is_some();
        inner.compile(&guard(term.clone(), &inner.columns, filters)?)
    });
    let any = vec![TypeSignature::Nullary, TypeSignature::VariadicAny];
    let condition = Guarded {
        terms: terms.collect::<Result<_>>()?,
        whole: inner.compile(&inner.expr)?,
        is_and: op == Operator::And,
        filters,
        schema: inner.columns.inner().clone(),
        name,
        // So that no rule moves it, or computes it ahead.
        signature: Signature::one_of(any, Volatility::Volatile),
    };
    Ok(ScalarUDF::new_from_impl(condition).call(inner.args))
}

fn as_guarded(expr: &Physical) -> Option<(&Guarded, &[Physical])> {
    let call = expr.downcast_ref::<ScalarFunctionExpr>()?;
    Some((call.fun().inner().downcast_ref()?, call.args()))
}

/// The terms of a filter, without their guard, for a scan that guards them itself.
pub(crate) fn terms_of(filter: &Physical) -> Result<Vec<Physical>> {
    // The variables of a lambda are numbered after the columns that it was made for.
    let is_lambda = |part: &Physical| Ok(part.is::<expressions::LambdaExpr>());
    let can_split = |own: &Guarded| own.is_and && own.whole.exists(is_lambda).is_ok_and(|has| !has);
    let mut terms = Vec::new();
    for term in split_conjunction(filter) {
        let Some((guarded, args)) = as_guarded(term).filter(|(own, _)| can_split(own)) else {
            terms.push(term.clone());
            continue;
        };
        for inner in &guarded.terms {
            let attached = inner.clone().transform_up(|part| {
                let at = part.downcast_ref::<expressions::Column>();
                Ok(match at.and_then(|column| args.get(column.index())) {
                    Some(arg) => Transformed::yes(arg.clone()),
                    None => Transformed::no(part),
                })
            })?;
            terms.push(attached.data);
        }
    }
    Ok(terms)
}

/// Whether equal values give equal answers.
pub(crate) fn is_pure(expr: &Physical) -> bool {
    let is_volatile = |part: &Physical| {
        Ok(match as_guarded(part) {
            Some((guarded, _)) => !is_pure(&guarded.whole),
            None => part.is_volatile_node(),
        })
    };
    expr.exists(is_volatile).is_ok_and(|found| !found)
}

#[derive(Debug, Eq)]
struct Guarded {
    whole: Physical,
    terms: Vec<Physical>,
    is_and: bool,
    filters: bool,
    schema: SchemaRef,
    name: String,
    signature: Signature,
}

impl PartialEq for Guarded {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Hash for Guarded {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl ScalarUDFImpl for Guarded {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> DataFusionResult<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> DataFusionResult<ColumnarValue> {
        check_cancel()?;
        let columns = call.args.iter().map(|arg| arg.to_array(call.number_rows));
        let columns = columns.collect::<DataFusionResult<_>>()?;
        let batch = batch_of(self.schema.clone(), columns, call.number_rows)?;
        Ok(ColumnarValue::Array(self.evaluate(&batch)?))
    }
}

impl Guarded {
    fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        let rows = batch.num_rows();
        if let Ok(result) = self.whole.evaluate(batch) {
            return Ok(result.into_array(rows)?);
        }
        // A term that fails waits until the others have decided what they can.
        let mut result = BooleanArray::from(vec![self.is_and; rows]);
        let mut pending: Vec<_> = self.terms.iter().collect();
        while !pending.is_empty() {
            let (count, mut failure) = (pending.len(), None);
            for term in std::mem::take(&mut pending) {
                match term.evaluate_selection(batch, &self.undecided(&result)) {
                    Ok(values) => {
                        let combine = if self.is_and { and_kleene } else { or_kleene };
                        result = combine(&result, values.into_array(rows)?.as_boolean())?;
                    }
                    Err(error) => {
                        failure.get_or_insert(error);
                        pending.push(term);
                    }
                }
            }
            if let Some(failure) = failure.filter(|_| pending.len() == count) {
                return Err(failure.into());
            }
        }
        Ok(Arc::new(result))
    }

    fn undecided(&self, so_far: &BooleanArray) -> BooleanArray {
        let null_decides = self.is_and && self.filters;
        let is_open = |row| match so_far.is_valid(row) {
            true => so_far.value(row) == self.is_and,
            false => !null_decides,
        };
        BooleanArray::from((0..so_far.len()).map(is_open).collect::<Vec<_>>())
    }
}
