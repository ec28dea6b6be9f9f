//! Marks expressions and set operations, so that DataFusion hands them to our rules.
//!
//! It has hooks only for calls, binary operators and relations. So every other expression is put
//! in a call of `typed`, and a set operation in a subquery of its own.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, JoinConstraint,
    JoinOperator, OrderBy, OrderByExpr, OrderByKind, OrderByOptions, OrderBySort, Query, Select,
    SetExpr, TableAlias, TableFactor, TableWithJoins, UnaryOperator, Value, VisitMut, VisitorMut,
};
use upfuse_syntax::{self as parse, Dialect, call, visit_relations, walk_mut};

use super::comparison::MAX_SPELLED_ROWS;
use crate::error::{Failure, Result};

pub(crate) const TYPED: &str = "\u{1f}typed";
pub(super) const CONDITION: &str = "\u{1f}condition";
/// A condition of which only whether it is true matters.
pub(super) const FILTER: &str = "\u{1f}filter";
/// A long run of AND or of OR.
pub(super) const CHAIN: &str = "\u{1f}chain";
pub(super) const NEGATE: &str = "\u{1f}negate";
pub(super) const INVERT: &str = "\u{1f}invert";
const SET: &str = "\u{1f}set";
/// What `unnest` reads.
pub(super) const LIST: &str = "\u{1f}list";

/// Marks a query or an expression whose names are bound and whose [syntax](super::syntax) is plain.
pub(crate) fn mark(tree: &mut impl VisitMut, dialect: Dialect) -> Result<()> {
    let stopped = walk_mut(tree, &mut Marker(dialect, Vec::new()));
    stopped.break_value().map_or(Ok(()), Err)
}

/// Whether a subquery is nothing but a marked set operation, or VALUES.
pub(super) fn holds_set(relation: &TableFactor) -> bool {
    matches!(relation, TableFactor::Derived { alias: Some(alias), .. } if alias.name.value == SET)
}

/// A query of nothing but `body`.
pub(super) fn query_of(body: SetExpr) -> Box<Query> {
    Box::new(Query {
        with: None,
        body: Box::new(body),
        order_by: None,
        limit_clause: None,
        fetch: None,
        locks: Vec::new(),
        for_clause: None,
        settings: None,
        format_clause: None,
        pipe_operators: Vec::new(),
    })
}

fn wrap(expr: &mut Expr, name: &str) {
    let inner = std::mem::replace(expr, Expr::value(Value::Null));
    *expr = call(name, vec![inner]);
}

fn wrap_typed(expr: &mut Expr, name: &str) {
    wrap(expr, name);
    wrap(expr, TYPED);
}

fn marked_subquery(expr: &Expr) -> Option<Expr> {
    let Expr::Function(mark) = expr else {
        return None;
    };
    let FunctionArguments::List(list) = &mark.args else {
        return None;
    };
    match &list.args[..] {
        [FunctionArg::Unnamed(FunctionArgExpr::Expr(found @ Expr::Subquery(_)))] => {
            Some(found.clone())
        }
        _ => None,
    }
}

fn as_condition(expr: &mut Expr) {
    wrap_typed(expr, CONDITION);
}

fn as_filter(expr: &mut Expr) {
    wrap_typed(expr, FILTER);
}

fn logical_operator(expr: &Expr) -> Option<&BinaryOperator> {
    match expr {
        Expr::BinaryOp { op, .. } if matches!(op, BinaryOperator::And | BinaryOperator::Or) => {
            Some(op)
        }
        _ => None,
    }
}

/// How many terms `run` joins in `expr`.
fn count_terms(expr: &Expr, run: &BinaryOperator) -> usize {
    match expr {
        Expr::Nested(inner) => count_terms(inner, run),
        Expr::BinaryOp { left, op, right } if op == run => {
            count_terms(left, run) + count_terms(right, run)
        }
        _ => 1,
    }
}

fn mark_joins(from: &mut TableWithJoins) {
    use JoinOperator::*;
    for join in &mut from.joins {
        if let Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on)
        | FullOuter(on) | CrossJoin(on) | Semi(on) | LeftSemi(on) | RightSemi(on) | Anti(on)
        | LeftAnti(on) | RightAnti(on) | StraightJoin(on) = &mut join.join_operator
            && let JoinConstraint::On(condition) = on
        {
            as_filter(condition);
        }
    }
}

/// Makes `body` into `SELECT * FROM (body)`.
fn mark_set(body: &mut SetExpr) -> Result<()> {
    let set = std::mem::replace(body, *parse::query("SELECT *")?.body);
    let relation = TableFactor::Derived {
        lateral: false,
        subquery: query_of(set),
        alias: Some(TableAlias {
            explicit: true,
            name: Ident::new(SET),
            columns: Vec::new(),
            at: None,
        }),
        sample: None,
    };
    if let SetExpr::Select(select) = body {
        select.from = vec![TableWithJoins {
            relation,
            joins: Vec::new(),
        }];
    }
    Ok(())
}

/// DataFusion must see the UNION of a query that reads itself. Its first part gives the types.
fn mark_sets(query: &mut Query) -> Result<()> {
    let recursive = query.with.iter_mut().filter(|with| with.recursive);
    for table in recursive.flat_map(|with| &mut with.cte_tables) {
        let own = &table.alias.name.value;
        let reads_itself = visit_relations(&table.query, |name| match &name.0[..] {
            [part] if part.as_ident().is_some_and(|part| part.value == *own) => {
                ControlFlow::Break(())
            }
            _ => ControlFlow::Continue(()),
        });
        if reads_itself.is_break()
            && let SetExpr::Select(select) = table.query.body.as_mut()
            && let Some(from) = select.from.pop_if(|from| holds_set(&from.relation))
            && let TableFactor::Derived { subquery, .. } = from.relation
        {
            table.query.body = subquery.body;
            if let SetExpr::SetOperation { left, .. } = table.query.body.as_mut() {
                mark_set(left)?;
            }
        }
    }
    match query.body.as_mut() {
        set @ (SetExpr::SetOperation { .. } | SetExpr::Values(_)) => mark_set(set),
        _ => Ok(()),
    }
}

/// To MySQL, NULL is the least value. DuckDB puts it last in either direction.
fn place_nulls(options: &mut OrderByOptions, dialect: Dialect) {
    let descends = options.sort == Some(OrderBySort::Desc);
    (options.nulls_first).get_or_insert(dialect == Dialect::MySql && !descends);
}

/// With the AND or OR of each expression that it is inside.
struct Marker(Dialect, Vec<Option<BinaryOperator>>);

impl VisitorMut for Marker {
    type Break = Failure;

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Failure> {
        mark_sets(query).map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Failure> {
        let clauses = [
            &mut select.selection,
            &mut select.having,
            &mut select.qualify,
        ];
        clauses.into_iter().flatten().for_each(as_filter);
        select.from.iter_mut().for_each(mark_joins);
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, relation: &mut TableFactor) -> ControlFlow<Failure> {
        if let TableFactor::NestedJoin {
            table_with_joins, ..
        } = relation
        {
            mark_joins(table_with_joins);
        }
        ControlFlow::Continue(())
    }

    fn post_visit_order_by(&mut self, order: &mut OrderBy) -> ControlFlow<Failure> {
        if let OrderByKind::All(options) = &mut order.kind {
            place_nulls(options, self.0);
        }
        ControlFlow::Continue(())
    }

    fn post_visit_order_by_expr(&mut self, order: &mut OrderByExpr) -> ControlFlow<Failure> {
        place_nulls(&mut order.options, self.0);
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Failure> {
        self.1.push(match expr {
            Expr::Nested(_) => self.1.last().cloned().flatten(),
            _ => logical_operator(expr).cloned(),
        });
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Failure> {
        self.1.pop();
        if let Some(run) = logical_operator(expr)
            && self.1.last().and_then(Option::as_ref) != Some(run)
            && count_terms(expr, run) > MAX_SPELLED_ROWS
        {
            wrap_typed(expr, CHAIN);
            return ControlFlow::Continue(());
        }
        match expr {
            Expr::UnaryOp { op, expr: operand } => {
                let is_literal = matches!(operand.as_ref(),
                    Expr::Value(literal) if matches!(literal.value, Value::Number(..)));
                let name = match op {
                    UnaryOperator::Not => {
                        as_condition(operand);
                        return ControlFlow::Continue(());
                    }
                    UnaryOperator::Minus if !is_literal => Some(NEGATE),
                    UnaryOperator::BitwiseNot => Some(INVERT),
                    UnaryOperator::Plus => None,
                    _ => return ControlFlow::Continue(()),
                };
                *expr = std::mem::replace(operand.as_mut(), Expr::value(Value::Null));
                name.inspect(|name| wrap_typed(expr, name));
            }
            // DataFusion takes several columns only after what looks like a row.
            Expr::InSubquery { expr: operand, .. } => {
                let given = std::mem::replace(operand.as_mut(), Expr::value(Value::Null));
                **operand = Expr::Tuple(vec![Expr::value(Value::Null), given]);
                wrap(expr, TYPED);
            }
            // DataFusion must see the subquery itself here.
            Expr::AnyOp { right, .. } | Expr::AllOp { right, .. } => {
                if let Some(subquery) = marked_subquery(right) {
                    **right = subquery;
                }
                wrap(expr, TYPED);
            }
            Expr::Function(function) => {
                if matches!(&function.name.0[..], [name] if name.as_ident().is_some_and(|name| name.value == "unnest"))
                    && let FunctionArguments::List(list) = &mut function.args
                    && let [FunctionArg::Unnamed(FunctionArgExpr::Expr(list))] = &mut list.args[..]
                {
                    wrap_typed(list, LIST);
                }
                function.filter.as_deref_mut().map(as_condition);
                wrap(expr, TYPED);
            }
            Expr::Identifier(_)
            | Expr::CompoundIdentifier(_)
            | Expr::Value(_)
            | Expr::Interval(_)
            | Expr::Nested(_)
            | Expr::BinaryOp { .. }
            | Expr::IsNull(_)
            | Expr::IsNotNull(_)
            | Expr::Named { .. }
            | Expr::Lambda(_)
            | Expr::Rollup(_)
            | Expr::Cube(_)
            | Expr::GroupingSets(_)
            | Expr::Wildcard(_)
            | Expr::QualifiedWildcard(..) => {}
            _ => wrap(expr, TYPED),
        }
        ControlFlow::Continue(())
    }
}
