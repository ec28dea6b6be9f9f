//! Our rules for types, before and after DataFusion's own coercion.
//!
//! Left alone, DataFusion would compare a float with a decimal as DECIMAL(30, 15), which NaN and
//! large values do not fit; let integers wrap around; and move timestamps to nanoseconds, which
//! end in 2262.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::expr::InSubquery;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    BinaryExpr, Cast, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, TryCast,
    WindowFunctionDefinition, cast, lit,
};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;

use super::times::{microseconds, move_time, move_times_of};
use crate::sql::functions;
use crate::sql::settings::Zone;

/// Functions whose arguments are brought to one type.
pub(super) const UNIFYING: &[&str] = &[
    "coalesce",
    "nullif",
    "nvl",
    "nvl2",
    "greatest",
    "least",
    "make_array",
];

#[derive(Debug)]
pub(super) struct BeforeCoercion;

#[derive(Debug)]
pub(super) struct AfterCoercion;

impl AnalyzerRule for BeforeCoercion {
    fn name(&self) -> &str {
        "upfuse_before_coercion"
    }

    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        let zone = zone_of(config);
        let rule = |expr, schema: &DFSchema| {
            Ok(prefer_floats(
                widen(convert(expr, schema, &zone), schema),
                schema,
            ))
        };
        rewrite(plan, rule, union_of_floats)
    }
}

impl AnalyzerRule for AfterCoercion {
    fn name(&self) -> &str {
        "upfuse_after_coercion"
    }

    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        let zone = zone_of(config);
        let moved = std::cell::Cell::new(false);
        let retype = |found: &DataType| {
            let ours = microseconds(found, &zone);
            moved.set(moved.get() || ours.is_some());
            ours
        };
        let rule =
            |expr, schema: &DFSchema| Ok(check_overflow(move_time(expr, schema, retype), schema));
        let plan = rewrite(plan, rule, |node| move_times_of(node, retype))?;
        // A few functions do need nanoseconds for some argument.
        if moved.get() {
            TypeCoercion::new().analyze(plan, config)
        } else {
            Ok(plan)
        }
    }
}

fn zone_of(config: &ConfigOptions) -> Zone {
    config
        .execution
        .time_zone
        .as_ref()
        .map(|zone| zone.as_str().into())
}

/// Applies `rule` to every expression and `node_rule` to every node, from the leaves up.
fn rewrite(
    plan: LogicalPlan,
    rule: impl Fn(Expr, &DFSchema) -> Result<Expr>,
    node_rule: impl Fn(LogicalPlan) -> Result<LogicalPlan>,
) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up_with_subqueries(|node| {
        let schema = merge_schema(&node.inputs());
        let names = NamePreserver::new(&node);
        let node = node.map_expressions(|expr| {
            // The members of a grouping set cannot take an alias.
            if matches!(expr, Expr::GroupingSet(_) | Expr::Column(_)) {
                return Ok(Transformed::no(expr));
            }
            let name = names.save(&expr);
            let expr = expr.transform_up(|expr| rule(expr, &schema).map(Transformed::yes))?;
            Ok(expr.update_data(|expr| name.restore(expr)))
        })?;
        let mut node = node_rule(node.data)?.recompute_schema()?;
        if let LogicalPlan::Values(values) = &mut node {
            for row in &mut values.values {
                for (value, field) in row.iter_mut().zip(values.schema.fields()) {
                    *value = std::mem::take(value).cast_to(field.data_type(), &schema)?;
                }
            }
        }
        Ok(Transformed::yes(node))
    })?;
    Ok(rewritten.data)
}

/// The type of `expr`; a mistake in it is left for DataFusion to report.
pub(super) fn type_of(expr: &Expr, schema: &DFSchema) -> DataType {
    expr.get_type(schema).unwrap_or(DataType::Null)
}

pub(super) fn recast(expr: &mut Expr, to: DataType) {
    *expr = cast(std::mem::take(expr), to);
}

/// Casts that mean something else to us than to Arrow.
fn convert(mut expr: Expr, schema: &DFSchema, zone: &Zone) -> Expr {
    let (Expr::Cast(Cast {
        expr: operand,
        field,
    })
    | Expr::TryCast(TryCast {
        expr: operand,
        field,
    })) = &mut expr
    else {
        return expr;
    };
    match (operand.as_mut(), field.data_type()) {
        // `v['name']::STRING` is the text without its quotes.
        (Expr::ScalarFunction(call), _) if call.name() == "json_get" => {
            call.func = functions::json_step(true)
        }
        (operand, DataType::Timestamp(..)) if type_of(operand, schema).is_numeric() => {
            *operand = functions::to_timestamp(zone).call(vec![std::mem::take(operand)]);
        }
        (operand, to)
            if to.is_string() && matches!(type_of(operand, schema), DataType::Timestamp(..)) =>
        {
            *operand = functions::printed().call(vec![std::mem::take(operand)]);
        }
        (operand @ Expr::Literal(..), to) if to.is_floating() => to_float(operand, to.clone()),
        _ => {}
    }
    expr
}

/// Does integer arithmetic in 64 bits, and `1.0 / 3` in floating point.
fn widen(mut expr: Expr, schema: &DFSchema) -> Expr {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = &mut expr else {
        return expr;
    };
    if !matches!(
        op,
        Operator::Plus | Operator::Minus | Operator::Multiply | Operator::Divide
    ) {
        return expr;
    }
    let types = [type_of(left, schema), type_of(right, schema)];
    let is_narrow = |found: &DataType| found.is_integer() && found.primitive_width() < Some(8);
    if *op != Operator::Divide && types.iter().all(is_narrow) {
        recast(left, DataType::Int64);
    } else if *op == Operator::Divide
        && types.iter().any(DataType::is_decimal)
        && types.iter().all(DataType::is_numeric)
        && !holds_declared_decimal(left, schema)
        && !holds_declared_decimal(right, schema)
    {
        to_float(left, DataType::Float64);
        to_float(right, DataType::Float64);
    }
    expr
}

fn holds_declared_decimal(expr: &Expr, schema: &DFSchema) -> bool {
    let is_declared = |part: &Expr| {
        let is_source = matches!(
            part,
            Expr::Column(_) | Expr::Cast(_) | Expr::ScalarSubquery(_)
        );
        Ok(is_source && type_of(part, schema).is_decimal())
    };
    expr.exists(is_declared).unwrap_or(true)
}

/// A decimal literal goes by way of its digits, which gives the nearest float.
fn to_float(expr: &mut Expr, to: DataType) {
    let digits = match &*expr {
        Expr::Literal(ScalarValue::Decimal128(Some(digits), _, scale), _) => {
            format!("{digits}e{}", -i16::from(*scale))
        }
        _ => return recast(expr, to),
    };
    *expr = match to {
        DataType::Float32 => lit(ScalarValue::Float32(digits.parse().ok())),
        _ => lit(ScalarValue::Float64(digits.parse().ok())),
    };
}

/// Where floats and decimals meet, the decimals become floats.
fn prefer_floats(mut expr: Expr, schema: &DFSchema) -> Expr {
    let mut others = Vec::new();
    let mut group: Vec<&mut Expr> = match &mut expr {
        Expr::BinaryExpr(binary) if !binary.op.is_logic_operator() => {
            vec![&mut binary.left, &mut binary.right]
        }
        Expr::Between(between) => vec![&mut between.expr, &mut between.low, &mut between.high],
        Expr::InSubquery(InSubquery {
            expr: value,
            subquery,
            ..
        }) => {
            let theirs = subquery.subquery.schema().fields();
            match (
                type_of(value, schema),
                theirs.first().map(|field| field.data_type()),
            ) {
                (ours, Some(theirs)) if ours.is_decimal() && theirs.is_floating() => {
                    to_float(value, DataType::Float64)
                }
                _ => {}
            }
            return expr;
        }
        Expr::InList(list) => list.list.iter_mut().chain([list.expr.as_mut()]).collect(),
        Expr::ScalarFunction(call) if UNIFYING.contains(&call.name()) => {
            call.args.iter_mut().collect()
        }
        Expr::Case(case) => {
            let (tests, results): (Vec<_>, Vec<_>) = case
                .when_then_expr
                .iter_mut()
                .map(|(test, result)| (test.as_mut(), result.as_mut()))
                .unzip();
            others.extend(tests.into_iter().chain(case.expr.as_deref_mut()));
            results
                .into_iter()
                .chain(case.else_expr.as_deref_mut())
                .collect()
        }
        _ => return expr,
    };
    unify_floats(&mut group, schema);
    unify_floats(&mut others, schema);
    expr
}

fn unify_floats(group: &mut [&mut Expr], schema: &DFSchema) {
    let types: Vec<_> = group.iter().map(|member| type_of(member, schema)).collect();
    if !types.iter().any(DataType::is_floating) {
        return;
    }
    for (member, found) in group
        .iter_mut()
        .zip(&types)
        .filter(|(_, found)| found.is_decimal())
    {
        // `f = 0.1` should find the FLOAT that was written as 0.1.
        let is_single = matches!(member, Expr::Literal(..)) && !types.contains(&DataType::Float64);
        let fits = matches!(found, DataType::Decimal128(..=9, _));
        to_float(
            member,
            if is_single && fits {
                DataType::Float32
            } else {
                DataType::Float64
            },
        );
    }
}

fn union_of_floats(node: LogicalPlan) -> Result<LogicalPlan> {
    let LogicalPlan::Union(mut union) = node else {
        return Ok(node);
    };
    let has_float = |position| {
        let is_float =
            |input: &Arc<LogicalPlan>| input.schema().field(position).data_type().is_floating();
        union.inputs.iter().any(is_float)
    };
    let floats: Vec<bool> = (0..union.schema.fields().len()).map(has_float).collect();
    for input in &mut union.inputs {
        let must_cast =
            |(field, is_float): (&Arc<Field>, &bool)| *is_float && field.data_type().is_decimal();
        let casts: Vec<bool> = input
            .schema()
            .fields()
            .iter()
            .zip(&floats)
            .map(must_cast)
            .collect();
        if casts.contains(&true) {
            let columns =
                input
                    .schema()
                    .columns()
                    .into_iter()
                    .zip(casts)
                    .map(|(column, must_cast)| {
                        let Column { relation, name, .. } = column.clone();
                        match must_cast {
                            true => cast(Expr::Column(column), DataType::Float64)
                                .alias_qualified(relation, name),
                            false => Expr::Column(column),
                        }
                    });
            *input = Arc::new(
                LogicalPlanBuilder::from(input.clone())
                    .project(columns)?
                    .build()?,
            );
        }
    }
    Ok(LogicalPlan::Union(union))
}

fn check_overflow(mut expr: Expr, schema: &DFSchema) -> Expr {
    let aggregate = match &mut expr {
        Expr::AggregateFunction(call) => Some((&mut call.func, &call.params.args)),
        Expr::WindowFunction(call) => match &mut call.fun {
            WindowFunctionDefinition::AggregateUDF(function) => Some((function, &call.params.args)),
            WindowFunctionDefinition::WindowUDF(_) => None,
        },
        _ => None,
    };
    if let Some((function, arguments)) = aggregate
        && function.name() == "sum"
        && let [value] = &arguments[..]
        && let Some(exact) = functions::exact_sum(&type_of(value, schema))
    {
        *function = exact;
    }
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = expr else {
        return expr;
    };
    if matches!(op, Operator::Plus | Operator::Minus | Operator::Multiply) {
        let found = type_of(&left, schema);
        if found.is_integer() && found == type_of(&right, schema) {
            return functions::checked(*left, op, *right);
        }
    }
    Expr::BinaryExpr(BinaryExpr { left, op, right })
}
