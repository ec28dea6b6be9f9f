//! Which tables a query of `information_schema.columns`, or the like, asks about.
//!
//! Such a listing is computed while its name is bound, before any optimizer runs. So the conditions
//! of WHERE that name only the database and the table are tried on the catalog's names first. The
//! query still applies them all.

use arrow::array::{AsArray, BooleanArray};
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Value};
use upfuse_storage::TableName;

use super::conditions::unqualified;
use crate::batches::ignoring_case;
use crate::context::Context;
use crate::error::Result;
use crate::plan::Planner;
use crate::system::{self, Listing};

/// The tables and views that `conditions` leave of the listing called `qualifier`, which has their
/// databases and names in `columns`.
pub(super) fn narrow(
    planner: &Planner,
    context: &Context,
    conditions: &[Expr],
    qualifier: &str,
    columns: [&str; 2],
) -> Result<Vec<TableName>> {
    let conditions = conditions.iter();
    let conditions: Vec<_> = conditions
        .map(|term| unqualified(term, qualifier))
        .collect();
    let given = conditions
        .iter()
        .find_map(|term| given_texts(term, columns[1]));
    let mut names = system::object_names(context, given.as_deref())?;
    for condition in conditions {
        // A condition on other columns does not compile, and one that fails is left to the query.
        let Ok(flags) = evaluate(planner, context, &condition, columns, &names) else {
            continue;
        };
        let mut flags = flags.iter().map(|flag| flag == Some(true));
        // What holds for NULLs would also hold for the rows that an outer join then makes up.
        if flags.next() == Some(false) {
            names.retain(|_| flags.next() == Some(true));
        }
    }
    Ok(names)
}

/// The condition's value for a row of NULLs, and then for each of `names`.
fn evaluate(
    planner: &Planner,
    context: &Context,
    condition: &Expr,
    [database, table]: [&str; 2],
    names: &[TableName],
) -> Result<BooleanArray> {
    let rows: Vec<_> = [None].into_iter().chain(names.iter().map(Some)).collect();
    let rows = Listing::of(&rows)
        .optional_text(database, |name| name.map(|name| &name.database))
        .optional_text(table, |name| name.map(|name| &name.table))
        .finish()?;
    let rows = match [database, table] == system::standard::NAMES {
        true => ignoring_case(rows)?,
        false => rows,
    };
    let planner = Planner::new(context).in_dialect(planner.environment.dialect);
    let flags = planner
        .compile(condition, &rows.schema())?
        .evaluate(&rows)?;
    let all = || BooleanArray::from(vec![true; rows.num_rows()]);
    Ok(flags.as_boolean_opt().cloned().unwrap_or_else(all))
}

/// The texts of `column = 'a'` or `column IN ('a', 'b')`, which need no list of all names.
fn given_texts(condition: &Expr, column: &str) -> Option<Vec<String>> {
    let is_column = |expr: &Expr| matches!(expr, Expr::Identifier(name) if name.value.eq_ignore_ascii_case(column));
    let values = match condition {
        Expr::BinaryOp {
            left,
            op: BinaryOperator::Eq,
            right,
        } => match (is_column(left), is_column(right)) {
            (true, _) => std::slice::from_ref(&**right),
            (_, true) => std::slice::from_ref(&**left),
            _ => return None,
        },
        Expr::InList {
            expr,
            list,
            negated: false,
        } if is_column(expr) => list,
        _ => return None,
    };
    let text = |value: &Expr| match value {
        Expr::Value(value) => match &value.value {
            Value::SingleQuotedString(text) | Value::DoubleQuotedString(text) => Some(text.clone()),
            _ => None,
        },
        _ => None,
    };
    values.iter().map(text).collect()
}
