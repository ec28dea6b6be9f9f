//! Gives each typed expression to the rule of its topic.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, ScalarUDF, Volatility};
use datafusion::physical_expr::create_physical_expr;
use upfuse_syntax::Dialect;

use super::{
    aggregates, arithmetic, casts, choices, comparison, json, lists, math, patterns, subqueries,
    text, time, windows,
};
use crate::batches::no_columns;
use crate::error::{Failure, Result, invalid, not_found, unsupported};
use crate::functions::{self, type_name};
use crate::settings::Zone;

/// Plans a call, given the name that it was called by and its arguments.
pub(super) type Rule = fn(&Typing, &str, Vec<Expr>) -> Result<Expr>;
/// Names, the numbers of arguments, and the rule. It hides DataFusion's function of that name.
pub(super) type Function = (&'static [&'static str], RangeInclusive<usize>, Rule);

const TOPICS: &[&[Function]] = &[
    arithmetic::FUNCTIONS,
    casts::FUNCTIONS,
    choices::FUNCTIONS,
    json::FUNCTIONS,
    lists::FUNCTIONS,
    math::FUNCTIONS,
    patterns::FUNCTIONS,
    subqueries::FUNCTIONS,
    text::FUNCTIONS,
    time::FUNCTIONS,
];

fn all() -> impl Iterator<Item = &'static Function> {
    TOPICS.iter().copied().flatten()
}

/// The functions that have a rule, or stand for others.
pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    let names = all().flat_map(|(names, ..)| names.iter().copied());
    let names = names.filter(|name| !name.starts_with(char::is_control));
    names.chain(super::spelling::names())
}

/// What stands for such a function until its arguments have types.
pub(crate) fn declared(name: &str) -> Option<Arc<ScalarUDF>> {
    (all().any(|(names, ..)| names.contains(&name))).then(|| functions::placeholder(name))
}

/// What a rule knows of the place where an expression stands.
#[derive(Clone, Copy)]
pub(crate) struct Typing<'a> {
    pub schema: &'a DFSchema,
    pub dialect: Dialect,
    pub zone: &'a Zone,
    /// What `now()` returns.
    pub started_us: i64,
    /// Holds DataFusion's own functions.
    pub state: &'a SessionState,
}

impl Typing<'_> {
    pub(crate) fn is_mysql(&self) -> bool {
        self.dialect == Dialect::MySql
    }

    pub(crate) fn type_of(&self, expr: &Expr) -> Result<DataType> {
        Ok(expr.get_type(self.schema)?)
    }

    pub(crate) fn types_of(&self, exprs: &[Expr]) -> Result<Vec<DataType>> {
        exprs.iter().map(|expr| self.type_of(expr)).collect()
    }

    /// The value of an expression that is the same for every row, unless computing it fails.
    pub(crate) fn constant(&self, expr: &Expr) -> Option<ScalarValue> {
        if let Expr::Literal(value, _) = expr {
            return Some(value.clone());
        }
        let varies = |part: &Expr| {
            Ok(match part {
                Expr::ScalarFunction(call) => {
                    call.func.signature().volatility == Volatility::Volatile
                }
                Expr::Literal(..) | Expr::Cast(_) | Expr::BinaryExpr(_) | Expr::Case(_) => false,
                _ => true,
            })
        };
        if expr.exists(varies).ok()? {
            return None;
        }
        let (properties, context) = (
            self.state.execution_props(),
            PhysicalPlanningContext::default(),
        );
        let compiled = create_physical_expr(expr, &DFSchema::empty(), properties, &context).ok()?;
        let values = compiled.evaluate(&no_columns(1).ok()?).ok()?;
        ScalarValue::try_from_array(&values.into_array(1).ok()?, 0).ok()
    }

    /// One expression whose operands have been through here. Binary operators take [`Self::binary`].
    pub(super) fn plan(&self, expr: Expr) -> Result<Expr> {
        let condition = |operand: Box<Expr>| self.condition(*operand).map(Box::new);
        Ok(match expr {
            Expr::Alias(alias) => self.plan(*alias.expr)?,
            Expr::ScalarFunction(call) => self.call(call.func, call.args)?,
            Expr::AggregateFunction(call) => subqueries::set_aside(aggregates::plan(self, call)?)?,
            Expr::WindowFunction(call) => windows::plan(self, *call)?,
            Expr::Cast(cast) => self.cast(*cast.expr, cast.field.data_type())?,
            Expr::TryCast(cast) => self.try_cast(*cast.expr, cast.field.data_type())?,
            Expr::Case(case) => choices::case(self, case)?,
            Expr::BinaryExpr(binary) => self.binary(*binary.left, binary.op, *binary.right)?,
            Expr::Between(between) => comparison::between(self, between)?,
            Expr::InList(list) => comparison::in_list(self, list)?,
            Expr::InSubquery(mut test) => {
                // Its mark has put the operand last in a row.
                if let Some([.., operand]) = comparison::members(&test.expr) {
                    *test.expr = operand.clone();
                }
                subqueries::align_with(self, &mut test.expr, &mut test.subquery)?;
                subqueries::named(Expr::InSubquery(test))
            }
            Expr::SetComparison(mut test) => {
                subqueries::align_with(self, &mut test.expr, &mut test.subquery)?;
                subqueries::named(Expr::SetComparison(test))
            }
            subquery @ (Expr::Exists(_) | Expr::ScalarSubquery(_)) => subqueries::named(subquery),
            like @ (Expr::Like(_) | Expr::SimilarTo(_)) => patterns::like(self, like)?,
            Expr::IsTrue(operand) => Expr::IsTrue(condition(operand)?),
            Expr::IsFalse(operand) => Expr::IsFalse(condition(operand)?),
            Expr::IsNotTrue(operand) => Expr::IsNotTrue(condition(operand)?),
            Expr::IsNotFalse(operand) => Expr::IsNotFalse(condition(operand)?),
            Expr::IsUnknown(operand) => Expr::IsNull(operand),
            Expr::IsNotUnknown(operand) => Expr::IsNotNull(operand),
            other => other,
        })
    }

    /// `left op right`.
    pub(crate) fn binary(&self, left: Expr, op: Operator, right: Expr) -> Result<Expr> {
        use Operator::*;
        match op {
            And => Ok(self.condition(left)?.and(self.condition(right)?)),
            Or => Ok(self.condition(left)?.or(self.condition(right)?)),
            Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom => {
                comparison::compare(self, left, op, right)
            }
            Plus | Minus | Multiply | Divide | IntegerDivide | Modulo => {
                arithmetic::plan(self, left, op, right)
            }
            BitwiseAnd | BitwiseOr | BitwiseXor | BitwiseShiftLeft | BitwiseShiftRight => {
                arithmetic::bits(self, left, op, right)
            }
            StringConcat | AtArrow | ArrowAt if self.has_list(&left, &right)? => {
                lists::operator(self, left, op, right)
            }
            StringConcat => text::join(self, left, right),
            RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch | LikeMatch | ILikeMatch
            | NotLikeMatch | NotILikeMatch => patterns::matches(self, left, op, right),
            _ => Err(unsupported(format!("the operator {op} is not supported"))),
        }
    }

    fn has_list(&self, left: &Expr, right: &Expr) -> Result<bool> {
        Ok(self.type_of(left)?.is_list() || self.type_of(right)?.is_list())
    }

    fn call(&self, function: Arc<ScalarUDF>, args: Vec<Expr>) -> Result<Expr> {
        let name = function.name();
        let mut rules = all().filter(|(names, ..)| names.contains(&name)).peekable();
        if rules.peek().is_none() {
            return self.apply(function.clone(), args);
        }
        match rules.find(|(_, counts, _)| counts.contains(&args.len())) {
            Some((.., rule)) => rule(self, name, args),
            None => Err(invalid(format!(
                "{name} does not take {} arguments",
                args.len()
            ))),
        }
    }

    /// A call of DataFusion's own function.
    pub(crate) fn builtin(&self, name: &str, args: Vec<Expr>) -> Result<Expr> {
        let function = self.state.scalar_functions().get(name);
        let function = function.ok_or_else(|| not_found(format!("unknown function {name}")))?;
        self.apply(function.clone(), args)
    }

    /// A call whose arguments are converted to the types that its signature asks for.
    pub(crate) fn apply(&self, function: Arc<ScalarUDF>, args: Vec<Expr>) -> Result<Expr> {
        let given = args.iter().map(|arg| Ok(arg.to_field(self.schema)?.1));
        let given = given.collect::<Result<Vec<_>>>()?;
        let Ok(wanted) = fields_with_udf(&given, function.as_ref()) else {
            return Err(self.misfit(function.name(), &args));
        };
        let converted = args.into_iter().zip(given.iter().zip(&wanted)).map(
            |(arg, (given, wanted))| match given.data_type() == wanted.data_type() {
                true => Ok(arg),
                false => self.convert(arg, wanted.data_type()),
            },
        );
        let args = converted.collect::<Result<Vec<_>>>()?;
        let is_json = function.name() == "array_element" && json::has_json_items(self, &args[0]);
        Ok(json::marked_if(is_json, function.call(args)))
    }

    /// The error for a function or operator that is not defined on these types.
    pub(crate) fn misfit(&self, name: &str, args: &[Expr]) -> Failure {
        let types = match self.types_of(args) {
            Ok(types) => types,
            Err(failure) => return failure,
        };
        let names: Vec<_> = types.iter().map(type_name).collect();
        invalid(format!(
            "{name} does not take ({:.200}); check the arguments, or write a CAST",
            names.join(", ")
        ))
    }
}
