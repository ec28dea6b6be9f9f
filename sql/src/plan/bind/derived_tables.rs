//! Writes as derived tables what DataFusion cannot plan otherwise: functions in FROM that read the
//! tables before them, and subqueries that give a row.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, FunctionArg, FunctionArgExpr, Ident, Query, SelectItem, SetExpr,
    TableAlias, TableAliasColumnDef, TableFactor, TableWithJoins, WildcardAdditionalOptions,
};
use upfuse_syntax::{self as parse, call, visit_expressions};

use crate::error::{Result, unsupported};
use crate::internal_names::internal_name;
use crate::semantics::subqueries::POSITIONS;

/// These are also functions that return a list.
const SERIES: &[&str] = &["generate_series", "range"];

fn select(items: Vec<SelectItem>, from: Option<TableFactor>) -> Result<Box<Query>> {
    let mut query = parse::query("SELECT 1")?;
    if let SetExpr::Select(select) = query.body.as_mut() {
        let joins = Vec::new();
        select.projection = items;
        select.from = Vec::from_iter(from.map(|relation| TableWithJoins { relation, joins }));
    }
    Ok(query)
}

fn table_of(subquery: Box<Query>, columns: &[String]) -> TableFactor {
    TableFactor::Derived {
        lateral: false,
        subquery,
        alias: Some(TableAlias {
            explicit: true,
            name: Ident::with_quote('"', internal_name("table", 0)),
            columns: columns.iter().map(TableAliasColumnDef::from_name).collect(),
            at: None,
        }),
        sample: None,
    }
}

/// Makes `query` `SELECT * FROM (query) AS t (columns)`.
pub(super) fn rename_columns(query: &mut Query, columns: &[String]) -> Result<()> {
    let all = SelectItem::Wildcard(WildcardAdditionalOptions::default());
    *query = *select(vec![all], Some(table_of(Box::new(query.clone()), columns)))?;
    Ok(())
}

fn names_column(expr: &Expr) -> bool {
    let found = visit_expressions(expr, |part| match part {
        Expr::Identifier(name) if name.value.starts_with('@') => ControlFlow::Continue(()),
        Expr::Identifier(_) | Expr::CompoundIdentifier(_) => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    });
    found.is_break()
}

fn positional(args: &[FunctionArg]) -> Option<Vec<Expr>> {
    let value = |arg: &FunctionArg| match arg {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Some(value.clone()),
        _ => None,
    };
    args.iter().map(value).collect()
}

/// Makes `unnest(xs)` in FROM `LATERAL (SELECT unnest(xs))`, and so a series that names a column.
pub(super) fn function(relation: &mut TableFactor) -> Result<()> {
    let (name, args, is_numbered, alias) = match &*relation {
        TableFactor::UNNEST {
            with_offset: true, ..
        } => {
            return Err(unsupported(
                "WITH OFFSET is not supported; use WITH ORDINALITY",
            ));
        }
        TableFactor::UNNEST {
            array_exprs,
            with_ordinality,
            alias,
            ..
        } => (
            "unnest".to_owned(),
            Some(array_exprs.clone()),
            with_ordinality,
            alias,
        ),
        TableFactor::Function {
            name,
            args,
            with_ordinality,
            alias,
            ..
        } => (name.to_string(), positional(args), with_ordinality, alias),
        TableFactor::Table {
            name,
            args: Some(given),
            with_ordinality,
            alias,
            ..
        } if SERIES.contains(&name.to_string().to_lowercase().as_str()) => {
            match positional(&given.args)
                .filter(|args| *with_ordinality || args.iter().any(names_column))
            {
                None => return Ok(()),
                args => (name.to_string(), args, with_ordinality, alias),
            }
        }
        _ => return Ok(()),
    };
    let name = name.to_lowercase();
    let (lists, column) = match args {
        // As in PostgreSQL, an alias without columns names the one column too.
        Some(lists) if name == "unnest" => {
            let single = alias.as_ref().filter(|_| lists.len() == 1);
            (lists, single.map_or("unnest", |alias| &alias.name.value))
        }
        Some(args) if SERIES.contains(&name.as_str()) => (vec![call(&name, args)], "value"),
        _ => {
            return Err(unsupported(format!(
                "LATERAL {name}(...) is not supported; only unnest, generate_series and range can name columns"
            )));
        }
    };
    let item = |list, name: &str| SelectItem::ExprWithAlias {
        expr: call("unnest", vec![list]),
        alias: Ident::with_quote('"', name),
    };
    let values = lists.iter().map(|list| item(list.clone(), column));
    let numbers = is_numbered.then(|| item(call(POSITIONS, lists.clone()), "ordinality"));
    *relation = TableFactor::Derived {
        lateral: lists.iter().any(names_column),
        subquery: select(values.chain(numbers).collect(), None)?,
        alias: alias.clone(),
        sample: None,
    };
    Ok(())
}

/// Rewrites the comparisons of a row with a subquery, other than IN.
pub(super) fn row_comparison(expr: &mut Expr) -> Result<()> {
    let is_all = matches!(expr, Expr::AllOp { .. });
    match expr {
        Expr::AnyOp {
            left,
            compare_op,
            right,
            ..
        }
        | Expr::AllOp {
            left,
            compare_op,
            right,
        } if matches!(**left, Expr::Tuple(_)) => {
            let subquery = match (right.as_ref(), compare_op, is_all) {
                (Expr::Subquery(subquery), BinaryOperator::Eq, false)
                | (Expr::Subquery(subquery), BinaryOperator::NotEq, true) => subquery.clone(),
                (Expr::Subquery(_), ..) => {
                    return Err(unsupported(
                        "a row takes only = ANY and <> ALL; use EXISTS for other comparisons",
                    ));
                }
                _ => return Ok(()),
            };
            *expr = Expr::InSubquery {
                expr: left.clone(),
                subquery,
                negated: is_all,
            };
        }
        Expr::BinaryOp { left, right, .. }
        | Expr::IsDistinctFrom(left, right)
        | Expr::IsNotDistinctFrom(left, right) => {
            split_row_subquery(left, right)?;
            split_row_subquery(right, left)?;
        }
        _ => {}
    }
    Ok(())
}

/// If `row` is `(a, b)`, makes a subquery beside it a row with one subquery for each column.
fn split_row_subquery(row: &Expr, other: &mut Expr) -> Result<()> {
    let (Expr::Tuple(members), Expr::Subquery(subquery)) = (row, &*other) else {
        return Ok(());
    };
    let items = subquery
        .body
        .as_select()
        .map(|select| &select.projection[..]);
    // One column is a TUPLE.
    if let Some([SelectItem::UnnamedExpr(_) | SelectItem::ExprWithAlias { .. }]) = items {
        return Ok(());
    }
    let names: Vec<_> = (0..members.len())
        .map(|at| internal_name("member", at))
        .collect();
    let table = table_of(subquery.clone(), &names);
    let members = names.iter().map(|name| {
        let item = SelectItem::UnnamedExpr(Expr::Identifier(Ident::with_quote('"', name)));
        select(vec![item], Some(table.clone())).map(Expr::Subquery)
    });
    *other = Expr::Tuple(members.collect::<Result<_>>()?);
    Ok(())
}
