//! Gives each typed expression to the rule of its topic.

use std::sync::Arc;

use datafusion::logical_expr::{Expr, Operator, ScalarUDF};

use super::typing::{Function, Typing};
use super::{
    aggregates, arithmetic, casts, choices, comparison, json, lists, math, patterns, subqueries,
    text, time, windows,
};
use crate::error::{Result, invalid, unsupported};
use crate::functions;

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

impl Typing<'_> {
    /// One expression whose operands have been through here. Binary operators take [`Self::binary`].
    pub(super) fn plan(&self, expr: Expr) -> Result<Expr> {
        let condition = |operand: Box<Expr>| self.condition(*operand).map(Box::new);
        Ok(match expr {
            Expr::Alias(alias) => self.plan(*alias.expr)?,
            Expr::ScalarFunction(call) => self.call(call.func, call.args)?,
            Expr::AggregateFunction(call) => {
                subqueries::defer_outer_aggregate(aggregates::plan(self, call)?)?
            }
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
    pub(super) fn binary(&self, left: Expr, op: Operator, right: Expr) -> Result<Expr> {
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
            let is_json = name == "array_element"
                && args
                    .first()
                    .is_some_and(|list| json::has_json_items(self, list));
            return Ok(json::marked_if(
                is_json,
                self.apply(function.clone(), args)?,
            ));
        }
        match rules.find(|(_, counts, _)| counts.contains(&args.len())) {
            Some((.., rule)) => rule(self, name, args),
            None => Err(invalid(format!(
                "{name} does not take {} arguments",
                args.len()
            ))),
        }
    }
}
