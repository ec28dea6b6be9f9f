//! Faster kernels for DataFusion's most common expressions: comparisons with constants, IN, LIKE,
//! AND, OR, CASE and `substr`.
//!
//! Planning and pruning must see the plain expression. [`rewrite`] is for the moment of execution.

mod case;
mod kernel;
mod natives;
mod numbers;
mod text;

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CaseExpr, CastExpr, Column, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr,
    Literal, NotExpr,
};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};

use self::kernel::{Kernel, Test, Vectorized};
pub(crate) use self::natives::{Width, natives, of_natives};
use self::numbers::{Range, Set, integer};
use self::text::Pattern;
pub(crate) use self::text::is_inline;
use crate::functions::steps_of;

type Expr = Arc<dyn PhysicalExpr>;

/// Each item of a list of texts, and each branch of a CASE, costs a pass over the batch.
const MAX_PASSES: usize = 12;

/// An expression with the same values and errors. It is `expr` itself if no kernel applies.
pub(crate) fn rewrite(expr: Expr, schema: &Schema) -> Result<Expr> {
    if let Some(kernel) = kernel_of(&expr, schema) {
        return Ok(Arc::new(Vectorized {
            plain: expr,
            kernel,
        }));
    }
    // Others, such as dynamic filters and CASE, hold more of their children than they show.
    if !(is_operator(&expr) || expr.is::<ScalarFunctionExpr>()) {
        return Ok(expr);
    }
    let children = expr.children().into_iter();
    let children = children.map(|child| rewrite(child.clone(), schema));
    let children = children.collect::<Result<Vec<_>>>()?;
    match (children.iter().zip(expr.children())).all(|(new, old)| Arc::ptr_eq(new, old)) {
        true => Ok(expr),
        false => expr.with_new_children(children),
    }
}

fn is_operator(expr: &Expr) -> bool {
    expr.is::<BinaryExpr>()
        || expr.is::<NotExpr>()
        || expr.is::<IsNullExpr>()
        || expr.is::<IsNotNullExpr>()
        || expr.is::<CastExpr>()
}

fn constant(expr: &Expr) -> Option<&ScalarValue> {
    expr.downcast_ref::<Literal>().map(Literal::value)
}

fn kernel_of(expr: &Expr, schema: &Schema) -> Option<Kernel> {
    if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
        return match binary.op().is_logic_operator() {
            true => logic(expr, *binary.op(), schema),
            false => comparison(binary, schema),
        };
    }
    if let Some(list) = expr.downcast_ref::<InListExpr>() {
        let items = list
            .list()
            .iter()
            .map(constant)
            .collect::<Option<Vec<_>>>()?;
        let test = membership(&list.expr().data_type(schema).ok()?, &items)?;
        return tested(list.expr(), test, list.negated(), schema);
    }
    if let Some(like) = expr.downcast_ref::<LikeExpr>() {
        let pattern = Pattern::new(constant(like.pattern())?.try_as_str()??)?;
        (is_text(like.expr(), schema) && !like.case_insensitive()).then_some(())?;
        return tested(like.expr(), Test::Like(pattern), like.negated(), schema);
    }
    match expr.downcast_ref::<CaseExpr>() {
        Some(case) => choice(case, schema),
        None => substring(expr.downcast_ref()?, schema),
    }
}

fn is_text(expr: &Expr, schema: &Schema) -> bool {
    matches!(expr.data_type(schema), Ok(DataType::Utf8View))
}

fn tested(operand: &Expr, test: Test, is_negated: bool, schema: &Schema) -> Option<Kernel> {
    Some(Kernel::Test {
        operand: rewrite(operand.clone(), schema).ok()?,
        test,
        is_negated,
    })
}

fn comparison(binary: &BinaryExpr, schema: &Schema) -> Option<Kernel> {
    let (operand, op, value) = match constant(binary.right()) {
        Some(value) => (binary.left(), *binary.op(), value),
        None => (
            binary.right(),
            binary.op().swap()?,
            constant(binary.left())?,
        ),
    };
    let is_negated = op == Operator::NotEq;
    let op = if is_negated { Operator::Eq } else { op };
    let data_type = operand.data_type(schema).ok()?;
    let test = match Width::of(&data_type) {
        _ if value.data_type() != data_type => return None,
        Some(width) => Test::Range(Range::of(op, integer(value)?)?, width),
        None if op == Operator::Eq => membership(&data_type, &[value])?,
        None => return None,
    };
    tested(operand, test, is_negated, schema)
}

/// `None` if an item is NULL.
fn membership(data_type: &DataType, items: &[&ScalarValue]) -> Option<Test> {
    if items.is_empty() || items.iter().any(|item| item.data_type() != *data_type) {
        return None;
    }
    if *data_type == DataType::Utf8View && items.len() <= MAX_PASSES {
        let texts = items.iter().map(|item| Some(item.try_as_str()??.into()));
        return texts.collect::<Option<_>>().map(Test::Texts);
    }
    let values = items.iter().map(|item| integer(item));
    let set = Set::of(&values.collect::<Option<Vec<_>>>()?)?;
    Some(Test::Set(set, Width::of(data_type)?))
}

/// Applies if each term is a simple test of a column, or such a run itself.
fn logic(expr: &Expr, op: Operator, schema: &Schema) -> Option<Kernel> {
    let (mut waiting, mut found) = (vec![expr], Vec::<Vectorized>::new());
    while let Some(term) = waiting.pop() {
        if let Some(binary) = term.downcast_ref::<BinaryExpr>()
            && *binary.op() == op
        {
            waiting.extend([binary.right(), binary.left()]);
            continue;
        }
        let mut kernel = kernel_of(term, schema).filter(|kernel| match kernel {
            Kernel::Test { operand, test, .. } => {
                operand.is::<Column>() && !matches!(test, Test::Like(_))
            }
            other => matches!(other, Kernel::Logic { .. }),
        })?;
        // Two bounds of one column are one range.
        if op == Operator::And
            && let Some((column, range)) = range_of(&mut kernel)
            && let Some((same, known)) =
                found.last_mut().and_then(|last| range_of(&mut last.kernel))
            && same.eq(column)
        {
            *known = known.and(*range);
            continue;
        }
        let plain = term.clone();
        found.push(Vectorized { plain, kernel });
    }
    let terms = found.into_iter().map(|term| Arc::new(term) as Expr);
    Some(Kernel::Logic {
        terms: terms.collect(),
        is_and: op == Operator::And,
    })
}

fn range_of(kernel: &mut Kernel) -> Option<(&Expr, &mut Range)> {
    match kernel {
        Kernel::Test {
            operand,
            test: Test::Range(range, _),
            is_negated: false,
        } => Some((operand, range)),
        _ => None,
    }
}

/// Whether computing it for all rows costs less than picking out those that need it.
fn is_cheap(expr: &Expr) -> bool {
    let is_arithmetic = expr
        .downcast_ref()
        .is_some_and(|call: &ScalarFunctionExpr| {
            let steps = steps_of(call.fun());
            !steps.is_empty() && steps.iter().all(|(step, _)| !step.divides())
        });
    let is_test = expr.is::<InListExpr>() || expr.is::<LikeExpr>();
    expr.is::<Column>()
        || expr.is::<Literal>()
        || (is_operator(expr) || is_arithmetic || is_test || expr.is::<CaseExpr>())
            && expr.children().into_iter().all(is_cheap)
}

fn choice(case: &CaseExpr, schema: &Schema) -> Option<Kernel> {
    let (branches, data_type) = (case.when_then_expr(), case.data_type(schema).ok()?);
    if case.expr().is_some() || branches.len() > MAX_PASSES || !case::can_pick(&data_type) {
        return None;
    }
    let part = |expr: &Expr, wanted: &DataType| {
        let fits = is_cheap(expr) && expr.data_type(schema).ok()? == *wanted;
        fits.then(|| rewrite(expr.clone(), schema).ok())?
    };
    let branches = (branches.iter())
        .map(|(when, then)| Some((part(when, &DataType::Boolean)?, part(then, &data_type)?)));
    let is_null = |expr| constant(expr).is_some_and(ScalarValue::is_null);
    Some(Kernel::Case {
        branches: branches.collect::<Option<_>>()?,
        otherwise: match case.else_expr() {
            Some(otherwise) if !is_null(otherwise) => Some(part(otherwise, &data_type)?),
            _ => None,
        },
    })
}

fn substring(call: &ScalarFunctionExpr, schema: &Schema) -> Option<Kernel> {
    let positive = |expr| match constant(expr)? {
        ScalarValue::Int64(Some(number @ 1..)) => usize::try_from(*number).ok(),
        _ => None,
    };
    let [text, position, count] = call.args() else {
        return None;
    };
    let start = positive(position)? - 1;
    let places = start..start.checked_add(positive(count)?)?;
    let applies = call.name() == "substr" && text.is::<Column>() && is_text(text, schema);
    (applies && *call.return_type() == DataType::Utf8View)
        .then(|| Kernel::Substring(text.clone(), places))
}
