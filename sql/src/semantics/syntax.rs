//! Turns special syntax into plain calls, and refuses the clauses that DataFusion would ignore.

use datafusion::sql::sqlparser::ast::{
    AccessExpr, BinaryOperator, CastKind, DataType, Distinct, ExactNumberInfo, Expr, GroupByExpr,
    GroupByWithModifier, LimitClause, OrderByKind, Query, Select, SelectFlavor, SelectItem,
    SetExpr, TableFactor, Value, WildcardAdditionalOptions,
};
use upfuse_storage::types::MAX_COLUMNS;
use upfuse_syntax::{Dialect, call, string_literal};

use super::marks::CONDITION;
use super::{json, text, time};
use crate::error::{Failure, Result, invalid, overflowed, unsupported};
use crate::functions::{Environment, MAX_DIGITS};

fn refuse_any(clauses: &[(bool, &str)]) -> Result<()> {
    match clauses.iter().find(|(is_present, _)| *is_present) {
        Some((_, clause)) => Err(unsupported(format!("{clause} is not supported"))),
        None => Ok(()),
    }
}

fn not_supported(syntax: &impl std::fmt::Display) -> Failure {
    unsupported(format!("{:.80} is not supported", syntax.to_string()))
}

fn cast(expr: Expr, data_type: DataType) -> Expr {
    Expr::Cast {
        kind: CastKind::Cast,
        expr: Box::new(expr),
        data_type,
        format: None,
    }
}

pub(crate) fn query(query: &mut Query) -> Result<()> {
    refuse_any(&[
        (
            matches!(*query.body, SetExpr::Insert(_)),
            "WITH before INSERT (write INSERT INTO t WITH ...)",
        ),
        (
            (query.order_by.as_ref()).is_some_and(|order| order.interpolate.is_some()),
            "INTERPOLATE",
        ),
        (query.for_clause.is_some(), "FOR XML or FOR JSON"),
        (
            query.fetch.as_ref().is_some_and(|fetch| fetch.with_ties),
            "FETCH WITH TIES",
        ),
        (
            query.fetch.as_ref().is_some_and(|fetch| fetch.percent),
            "FETCH PERCENT",
        ),
    ])?;
    sort_by_positions(query);
    // MySQL has no OFFSET without LIMIT, so its clients write the largest number there is.
    if let Some(
        LimitClause::OffsetCommaLimit { limit, .. }
        | LimitClause::LimitOffset {
            limit: Some(limit), ..
        },
    ) = &mut query.limit_clause
        && matches!(limit, Expr::Value(count) if count.to_string() == u64::MAX.to_string())
    {
        *limit = Expr::value(Value::Number(i64::MAX.to_string(), false));
    }
    if let Some(fetch) = query.fetch.take() {
        let offset = match query.limit_clause.take() {
            Some(LimitClause::LimitOffset {
                limit: None,
                offset,
                ..
            }) => offset,
            Some(_) => return Err(unsupported("use LIMIT or FETCH, not both")),
            None => None,
        };
        let limit = fetch
            .quantity
            .or(Some(Expr::value(Value::Number("1".into(), false))));
        query.limit_clause = Some(LimitClause::LimitOffset {
            limit,
            offset,
            limit_by: Vec::new(),
        });
    }
    Ok(())
}

/// After SELECT DISTINCT, DataFusion sorts by an expression only if it is named by its position.
fn sort_by_positions(query: &mut Query) {
    let (SetExpr::Select(select), Some(order)) = (query.body.as_ref(), &mut query.order_by) else {
        return;
    };
    let (Some(Distinct::Distinct), OrderByKind::Expressions(keys)) =
        (&select.distinct, &mut order.kind)
    else {
        return;
    };
    // A `*` takes positions that are not known yet.
    let items = select.projection.iter().map_while(|item| match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
        _ => None,
    });
    for key in keys {
        let is_name = matches!(key.expr, Expr::Identifier(_) | Expr::Value(_));
        let position = items.clone().position(|item| *item == key.expr);
        if let Some(position) = position.filter(|_| !is_name) {
            key.expr = Expr::value(Value::Number((position + 1).to_string(), false));
        }
    }
}

pub(crate) fn select(select: &mut Select) -> Result<()> {
    refuse_any(&[
        (
            select.into.is_some(),
            "SELECT INTO (use CREATE TABLE ... AS SELECT)",
        ),
        (select.prewhere.is_some(), "PREWHERE"),
        (select.top.is_some(), "TOP (use LIMIT)"),
        (!select.sort_by.is_empty(), "SORT BY (use ORDER BY)"),
        (!select.cluster_by.is_empty(), "CLUSTER BY in a query"),
        (!select.distribute_by.is_empty(), "DISTRIBUTE BY"),
        (
            !select.lateral_views.is_empty(),
            "LATERAL VIEW (use unnest)",
        ),
        (select.exclude.is_some(), "EXCLUDE after a select list"),
        (
            !select.connect_by.is_empty(),
            "CONNECT BY (use WITH RECURSIVE)",
        ),
        (select.value_table_mode.is_some(), "SELECT AS"),
    ])?;
    if select.projection.len() > MAX_COLUMNS {
        return Err(invalid(format!(
            "the select list is too long; the limit is {MAX_COLUMNS} columns"
        )));
    }
    if select.flavor == SelectFlavor::FromFirstNoSelect {
        select.projection = vec![SelectItem::Wildcard(WildcardAdditionalOptions::default())];
    }
    match &mut select.group_by {
        GroupByExpr::All(modifiers) => refuse_any(&[(!modifiers.is_empty(), "GROUP BY ALL WITH")]),
        GroupByExpr::Expressions(keys, modifiers) => {
            let grouping = match std::mem::take(modifiers)[..] {
                [] => return Ok(()),
                [GroupByWithModifier::Rollup] => Expr::Rollup,
                [GroupByWithModifier::Cube] => Expr::Cube,
                _ => return refuse_any(&[(true, "this form of GROUP BY")]),
            };
            let sets = keys
                .drain(..)
                .map(|key| vec![selected(&key, &select.projection).unwrap_or(key)]);
            *keys = vec![grouping(sets.collect())];
            Ok(())
        }
    }
}

/// What `GROUP BY 1` stands for. DataFusion looks positions up only outside ROLLUP and CUBE.
fn selected(key: &Expr, items: &[SelectItem]) -> Option<Expr> {
    let position: usize = key.to_string().parse().ok()?;
    match items.get(position.checked_sub(1)?)? {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => {
            Some(expr.clone())
        }
        _ => None,
    }
}

pub(crate) fn relation(relation: &TableFactor) -> Result<()> {
    const SAMPLE: &str = "SAMPLE (use WHERE random() < 0.1)";
    match relation {
        TableFactor::Table {
            with_hints,
            with_ordinality,
            partitions,
            json_path,
            sample,
            ..
        } => refuse_any(&[
            (sample.is_some(), SAMPLE),
            (!with_hints.is_empty(), "WITH (...) after a table"),
            (*with_ordinality, "WITH ORDINALITY"),
            (!partitions.is_empty(), "PARTITION"),
            (json_path.is_some(), "a path after a table"),
        ]),
        TableFactor::Derived { sample, .. } => refuse_any(&[(sample.is_some(), SAMPLE)]),
        TableFactor::Pivot { .. } | TableFactor::Unpivot { .. } => refuse_any(&[(
            true,
            "PIVOT or UNPIVOT (use sum(x) FILTER (WHERE ...), or UNION ALL)",
        )]),
        TableFactor::Function {
            with_ordinality, ..
        } => refuse_any(&[(*with_ordinality, "WITH ORDINALITY")]),
        TableFactor::UNNEST { .. } | TableFactor::NestedJoin { .. } => Ok(()),
        other => Err(unsupported(format!(
            "{:.80} is not supported in FROM",
            other.to_string()
        ))),
    }
}

/// Rewrites one expression whose operands have been rewritten.
pub(crate) fn expression(expr: &mut Expr, environment: &Environment) -> Result<()> {
    let taken = std::mem::replace(expr, Expr::value(Value::Null));
    let dialect = environment.dialect;
    refuse_pipes_as_or(&taken)?;
    let taken = json::syntax(super::aggregates::syntax(taken)?, dialect)?;
    let taken = super::casts::syntax(taken, dialect);
    *expr = match text::syntax(time::syntax(taken, dialect)?, dialect)? {
        Expr::Function(function) => super::spelling::translate(function)?,
        Expr::Identifier(name) if name.quote_style.is_none() && name.value.starts_with('@') => {
            environment.variable(&name.value)?
        }
        Expr::Value(literal) => match &literal.value {
            Value::Placeholder(name) => environment.variable(name)?,
            Value::Number(digits, _) if is_approximate(digits, dialect)? => cast(
                string_literal(digits.replace('_', "")),
                DataType::Double(ExactNumberInfo::None),
            ),
            Value::NationalStringLiteral(value) | Value::UnicodeStringLiteral(value) => {
                string_literal(value)
            }
            Value::Number(..)
            | Value::SingleQuotedString(_)
            | Value::DollarQuotedString(_)
            | Value::EscapedStringLiteral(_)
            | Value::HexStringLiteral(_)
            | Value::Boolean(_)
            | Value::Null => Expr::Value(literal),
            _ => return Err(not_supported(&literal)),
        },
        Expr::Convert {
            is_try: false,
            expr,
            data_type: Some(data_type),
            charset: None,
            ..
        } => cast(*expr, data_type),
        Expr::Convert {
            expr,
            data_type: None,
            charset: Some(charset),
            ..
        } if charset.to_string().to_lowercase().starts_with("utf8") => cast(*expr, DataType::Text),
        Expr::CompoundFieldAccess {
            root,
            mut access_chain,
        } => {
            // Dots straight after a name may still be part of a qualified name.
            let mut is_field = !matches!(*root, Expr::Identifier(_) | Expr::CompoundIdentifier(_));
            for step in &mut access_chain {
                match step {
                    AccessExpr::Dot(Expr::Identifier(name)) if is_field => {
                        *step = AccessExpr::Dot(string_literal(&name.value))
                    }
                    AccessExpr::Dot(Expr::Identifier(_)) => {}
                    _ => is_field = true,
                }
            }
            Expr::CompoundFieldAccess { root, access_chain }
        }
        Expr::Collate { expr, collation } => {
            let name = collation.to_string();
            let is_bytewise =
                name.ends_with("_bin") || matches!(name.trim_matches('"'), "binary" | "c");
            refuse_any(&[(
                !is_bytewise,
                "a collation other than by bytes (use lower or ILIKE)",
            )])?;
            *expr
        }
        Expr::BinaryOp {
            left,
            op: BinaryOperator::Xor,
            right,
        } => Expr::BinaryOp {
            left: Box::new(call(CONDITION, vec![*left])),
            op: BinaryOperator::NotEq,
            right: Box::new(call(CONDITION, vec![*right])),
        },
        // DataFusion takes only a name or a literal as the first member of `(a, b)`.
        Expr::Tuple(members)
            if !matches!(
                members.first(),
                None | Some(Expr::Identifier(_) | Expr::CompoundIdentifier(_) | Expr::Value(_))
            ) =>
        {
            call("struct", members)
        }
        // `ORDER BY (1)` is a position too.
        Expr::Nested(inner) if matches!(*inner, Expr::Value(_)) => *inner,
        other @ (Expr::Convert { .. }
        | Expr::InUnnest { .. }
        | Expr::IsJson { .. }
        | Expr::IsNormalized { .. }
        | Expr::Lambda(_)
        | Expr::MatchAgainst { .. }
        | Expr::MemberOf(_)
        | Expr::OuterJoin(_)
        | Expr::Prefixed { .. }
        | Expr::Prior(_)) => return Err(not_supported(&other)),
        other => other,
    };
    Ok(())
}

/// The operands of a comparison, LIKE, IN or the like.
fn compared(test: &Expr) -> Vec<&Expr> {
    use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq, Spaceship};
    match test {
        Expr::BinaryOp {
            left,
            op: Eq | NotEq | Lt | LtEq | Gt | GtEq | Spaceship,
            right,
        } => vec![left, right],
        Expr::Like { expr, pattern, .. } | Expr::RLike { expr, pattern, .. } => vec![expr, pattern],
        Expr::Between { expr, high, .. } => vec![expr, high],
        Expr::InList { expr, .. } | Expr::InSubquery { expr, .. } => vec![expr],
        Expr::IsNull(expr) | Expr::IsNotNull(expr) => vec![expr],
        _ => Vec::new(),
    }
}

/// In `a = 'x' || b = 'y'` MySQL reads OR, and we would compare `a = ('x' || b)` with `'y'`.
fn refuse_pipes_as_or(test: &Expr) -> Result<()> {
    let is_joined = |part: &&Expr| matches!(part, Expr::BinaryOp { op, .. } if *op == BinaryOperator::StringConcat);
    let mut inner = compared(test).into_iter().flat_map(compared);
    match inner.any(|part| is_joined(&part)) {
        true => Err(invalid("|| joins text here; write OR between conditions")),
        false => Ok(()),
    }
}

/// Whether a literal is a DOUBLE. Other numbers are exact.
fn is_approximate(literal: &str, dialect: Dialect) -> Result<bool> {
    let digits = literal.trim_start_matches('0').bytes();
    let is_long = digits.filter(u8::is_ascii_digit).count() > usize::from(MAX_DIGITS);
    match literal.contains(['e', 'E']) {
        // DuckDB reads a long fraction as a double, and MySQL keeps its digits.
        false if is_long && (dialect == Dialect::MySql || !literal.contains('.')) => {
            Err(overflowed(format!(
                "{literal:.80} overflows {MAX_DIGITS} digits; for a DOUBLE, write e0 after it"
            )))
        }
        has_exponent => Ok(has_exponent || is_long),
    }
}
