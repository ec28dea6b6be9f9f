//! DELETE and UPDATE.

use std::cell::RefCell;

use arrow::datatypes::Field;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Distinct, Expr, Query, SetExpr, TableFactor, TableWithJoins, Value,
};
use upfuse_storage::WriteReport;
use upfuse_storage::replace::WriteMode;
use upfuse_syntax::{Assigned, Case, Clause, Filtered, Merge, quote_always};

use super::address_set::{AddressSet, RepeatedMatch};
use super::clauses::{Clauses, add_column_refs};
use super::conditions::{equality, joined};
use super::evaluator::inspect;
use super::keys::primary_key;
use super::merge;
use super::scope::{ColumnRefs, Scope, reference};
use super::select::{self, Select, batches};
use super::target::Target;
use crate::error::Result;
use crate::write::literals::is_nested_literal;

/// The relations of computed values, and of the values that IN lists.
const COMPUTED: &str = "computed\u{1f}";
const LISTED: &str = "listed\u{1f}";

pub(super) fn run(target: &Target, statement: &Filtered) -> Result<WriteReport> {
    let clause = Clause {
        case: Case::Matched,
        condition: None,
        action: statement.action.clone(),
    };
    let repeats = RepeatedMatch::of(std::slice::from_ref(&clause));
    let mut on = statement
        .condition
        .clone()
        .unwrap_or(Expr::value(Value::Boolean(true)));
    // As a MERGE, the other relation's keys prune the table, and it need not fit in memory.
    let joined = match &statement.others[..] {
        [] => in_subquery_to_join(target, &mut on)?.map(|source| (source, RepeatedMatch::Ignore)),
        [source] => Some((source.clone(), repeats)),
        _ => None,
    };
    let Some((source, repeats)) = joined else {
        return by_query(target, statement, clause, repeats);
    };
    let clauses = vec![clause];
    merge::run(
        target,
        &Merge {
            source,
            on,
            clauses,
        },
        repeats,
    )
}

/// One query finds the rows and computes their new values.
fn by_query(
    target: &Target,
    statement: &Filtered,
    mut clause: Clause,
    repeats: RepeatedMatch,
) -> Result<WriteReport> {
    let mut computed = Vec::new();
    // In-order assignments depend on earlier ones, so the query cannot compute them.
    let is_in_order = matches!(clause.action.assigned(), Some(Assigned::InOrder(_)));
    for expr in clause
        .action
        .expressions_mut()
        .filter(|expr| !is_in_order && !is_nested_literal(expr))
    {
        inspect(expr)?;
        let column = reference(COMPUTED, &computed.len().to_string());
        computed.push(std::mem::replace(expr, column));
    }
    let may_repeat = !statement.others.is_empty();
    let condition = statement.condition.as_ref().filter(|_| may_repeat);
    let shown = condition.map(ColumnRefs::of).unwrap_or_default();
    let mut refs = shown.clone();
    add_column_refs(target, &clause, &mut refs)?;
    let stored = target.scope(&target.positions(&refs));

    let mut select = Select::default();
    select.add_target(target, &stored, None)?;
    select.items.extend(computed);
    select.from.extend(statement.others.iter().cloned());
    select.conditions.extend(statement.condition.clone());
    let rows = select.run(target)?;

    let schema = rows.schema();
    let fields = schema.fields()[stored.width()..].iter().enumerate();
    let fields: Vec<Field> = fields
        .map(|(number, field)| field.as_ref().clone().with_name(number.to_string()))
        .collect();
    let computed = fields.iter().map(|field| (COMPUTED, field));
    let scope = stored.followed_by(&Scope::new(computed, &target.context.settings.zone));
    let clauses = Clauses::new(target, std::iter::once(&clause), &scope, stored.width())?;
    target.redo_only_if(
        primary_key(target)
            .into_iter()
            .all(|key| clauses.keep(key, None)),
    )?;
    let changed =
        may_repeat.then(|| RefCell::new(AddressSet::new(target, &stored, &shown, repeats)));
    let request = target.request(WriteMode::Insert);
    target.write(
        &request,
        clauses.apply(target, &request, changed.as_ref(), batches(rows)),
    )
}

/// Finds a term `columns IN (subquery)` whose subquery stands alone, and turns it into
/// equalities with the relation that it returns.
fn in_subquery_to_join(target: &Target, condition: &mut Expr) -> Result<Option<TableWithJoins>> {
    let (operand, subquery) = match condition {
        Expr::Nested(inner) => return in_subquery_to_join(target, inner),
        Expr::BinaryOp {
            left,
            op: BinaryOperator::And,
            right,
        } => {
            return match in_subquery_to_join(target, left)? {
                None => in_subquery_to_join(target, right),
                found => Ok(found),
            };
        }
        Expr::InSubquery {
            expr,
            subquery,
            negated: false,
        } => (expr, subquery),
        _ => return Ok(None),
    };
    let columns = match operand.as_ref() {
        Expr::Tuple(columns) => columns.clone(),
        column => vec![column.clone()],
    };
    let table = target.scope(&target.positions(&ColumnRefs::of(operand)));
    if columns.iter().any(|column| table.resolve(column).is_none()) {
        return Ok(None);
    }
    let names: Vec<_> = (0..columns.len())
        .map(|number| format!("{LISTED}{number}"))
        .collect();
    let source = distinct_rows(subquery, &names)?;
    if Select::all_of(source.clone()).plan(target).is_err() {
        return Ok(None);
    }
    let terms = columns.into_iter().zip(&names);
    let terms: Vec<_> = terms
        .map(|(column, name)| equality(column, reference(LISTED, name)))
        .collect();
    if let Some(terms) = joined(terms.iter(), &BinaryOperator::And) {
        *condition = terms;
    }
    Ok(Some(source))
}

/// The distinct rows of `query`, with their columns called `names`.
fn distinct_rows(query: &Query, names: &[String]) -> Result<TableWithJoins> {
    let names: Vec<_> = names.iter().map(|name| quote_always(name)).collect();
    let derived = |query: Box<Query>| -> Result<TableWithJoins> {
        let text = format!(
            "(SELECT 1) AS {} ({})",
            quote_always(LISTED),
            names.join(", ")
        );
        let mut relation = select::relation(&text)?;
        if let TableFactor::Derived { subquery, .. } = &mut relation.relation {
            *subquery = query;
        }
        Ok(relation)
    };
    let mut distinct = Select::all_of(derived(Box::new(query.clone()))?).query()?;
    if let SetExpr::Select(select) = distinct.body.as_mut() {
        select.distinct = Some(Distinct::Distinct);
    }
    derived(distinct)
}
