//! DELETE, UPDATE and MERGE.

use std::ops::ControlFlow;

use sqlparser::ast::helpers::attached_token::AttachedToken;
use sqlparser::ast::{BinaryOperator, Expr, TableFactor, TableWithJoins, With};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use super::assignments::{assignments, column, ordered_assignments, paired, value};
use crate::ast::{Action, Assigned, Case, Clause, Filtered, Merge, Mutation, MutationKind};
use crate::cursor::Cursor;
use crate::error::{Result, invalid, unsupported};
use crate::limits::bound_depth;
use crate::walk::visit_expressions_mut;
use crate::words::{is_word, take_words};

const VERBS: &[&str] = &["DELETE", "UPDATE", "MERGE"];
const JOIN_WORDS: &[&str] = &["JOIN", "INNER", "CROSS", "LEFT", "RIGHT", "NATURAL"];

/// Reads the statement if it is one of the three; otherwise it takes nothing.
pub(super) fn mutation(cursor: &mut Cursor) -> Result<Option<Mutation>> {
    let mut with = match cursor.sees(&["WITH"]) {
        true => cursor.parser.maybe_parse(with_before_verb)?,
        false => None,
    };
    bound_depth(&mut with)?;
    let read = if cursor.take_any(&["DELETE FROM", "DELETE"]) {
        delete
    } else if cursor.take("UPDATE") {
        update
    } else if cursor.take_any(&["MERGE INTO", "MERGE"]) {
        merge
    } else {
        return Ok(None);
    };
    let table = cursor.name()?;
    let has_alias = cursor.take("AS")
        || matches!(cursor.peek(0), Token::Word(_))
            && !cursor.sees(&["WHERE", "USING", "SET", "ORDER", "LIMIT", "RETURNING"])
            && !cursor.sees(JOIN_WORDS);
    let qualifier = match has_alias {
        true => cursor.identifier()?.to_lowercase(),
        false => table.table.to_lowercase(),
    };
    let kind = read(cursor, &qualifier)?;
    if cursor.sees(&["ORDER", "LIMIT"]) {
        return Err(unsupported(
            "ORDER BY and LIMIT are not supported here; \
             write WHERE key IN (SELECT key FROM t ORDER BY ... LIMIT ...)",
        ));
    }
    if cursor.sees(&["RETURNING"]) {
        return Err(unsupported("RETURNING is not supported"));
    }
    let mut mutation = Mutation {
        with,
        table,
        qualifier,
        kind,
    };
    mutation.drop_database_qualifiers();
    Ok(Some(mutation))
}

fn with_before_verb(parser: &mut Parser) -> Result<With, ParserError> {
    parser.advance_token();
    let with = With {
        with_token: AttachedToken::empty(),
        recursive: take_words(parser, "RECURSIVE"),
        cte_tables: parser.parse_comma_separated(Parser::parse_cte)?,
    };
    let next = parser.peek_token_ref();
    match VERBS.iter().any(|verb| is_word(&next.token, verb)) {
        true => Ok(with),
        false => parser.expected_ref("DELETE, UPDATE or MERGE", next),
    }
}

fn delete(cursor: &mut Cursor, _: &str) -> Result<MutationKind> {
    filtered(cursor, "USING", Action::Delete)
}

fn update(cursor: &mut Cursor, qualifier: &str) -> Result<MutationKind> {
    if *cursor.peek(0) == Token::Comma || cursor.sees(JOIN_WORDS) {
        return joined_update(cursor, qualifier);
    }
    cursor.expect("SET")?;
    let assigned = match ordered_assignments(cursor, qualifier)? {
        // MySQL has no such form.
        Assigned::InOrder(pairs) if cursor.sees(&["FROM"]) => Assigned::Listed(pairs),
        assigned => assigned,
    };
    filtered(cursor, "FROM", Action::Update(assigned))
}

/// MySQL's `UPDATE t, u SET` and `UPDATE t JOIN u ON .. SET`, which mean `UPDATE t SET .. FROM u`.
fn joined_update(cursor: &mut Cursor, qualifier: &str) -> Result<MutationKind> {
    let (mut others, mut conditions) = (Vec::new(), Vec::new());
    while cursor.take_token(Token::Comma) || cursor.take_any(&["JOIN", "INNER JOIN", "CROSS JOIN"])
    {
        others.push(TableWithJoins {
            relation: cursor.parser.parse_table_factor()?,
            joins: Vec::new(),
        });
        conditions.extend(condition_after(cursor, "ON")?);
    }
    if cursor.sees(JOIN_WORDS) || cursor.sees(&["USING"]) {
        return Err(unsupported(
            "UPDATE takes only inner joins with ON; use MERGE, or a subquery",
        ));
    }
    cursor.expect("SET")?;
    let action = Action::Update(assignments(cursor, qualifier)?);
    conditions.extend(condition_after(cursor, "WHERE")?);
    let both = |left, right| Expr::BinaryOp {
        left: Box::new(left),
        op: BinaryOperator::And,
        right: Box::new(right),
    };
    let nested = conditions.into_iter().map(|it| Expr::Nested(Box::new(it)));
    let mut filtered = Filtered {
        others,
        condition: nested.reduce(both),
        action,
    };
    bound_depth(&mut filtered.others)?;
    bound_depth(&mut filtered.condition)?;
    Ok(MutationKind::Filtered(Box::new(filtered)))
}

fn filtered(cursor: &mut Cursor, before_others: &str, action: Action) -> Result<MutationKind> {
    let others = match cursor.take(before_others) {
        true => cursor.list(|cursor| Ok(cursor.parser.parse_table_and_joins()?))?,
        false => Vec::new(),
    };
    let mut filtered = Filtered {
        others,
        condition: condition_after(cursor, "WHERE")?,
        action,
    };
    bound_depth(&mut filtered.others)?;
    Ok(MutationKind::Filtered(Box::new(filtered)))
}

fn condition_after(cursor: &mut Cursor, word: &str) -> Result<Option<Expr>> {
    cursor.take(word).then(|| cursor.expression()).transpose()
}

fn merge(cursor: &mut Cursor, qualifier: &str) -> Result<MutationKind> {
    cursor.expect("USING")?;
    let mut source = TableWithJoins {
        relation: cursor.parser.parse_table_factor()?,
        joins: Vec::new(),
    };
    bound_depth(&mut source)?;
    cursor.expect("ON")?;
    let on = cursor.expression()?;
    let mut clauses: Vec<Clause> = Vec::new();
    // The cases that a clause without a condition has used up.
    let mut closed = Vec::new();
    while clauses.is_empty() || cursor.sees(&["WHEN"]) {
        let clause = clause(cursor, qualifier)?;
        if closed.contains(&clause.case) {
            return Err(invalid(format!(
                "WHEN clause {} can never apply, because an earlier one of its kind has no condition",
                clauses.len() + 1
            )));
        }
        closed.extend(clause.condition.is_none().then_some(clause.case));
        clauses.push(clause);
    }
    Ok(MutationKind::Merge(Box::new(Merge {
        source,
        on,
        clauses,
    })))
}

fn clause(cursor: &mut Cursor, qualifier: &str) -> Result<Clause> {
    let case = if cursor.take("WHEN MATCHED") {
        Case::Matched
    } else if cursor.take("WHEN NOT MATCHED BY SOURCE") {
        Case::OnlyInTarget
    } else if cursor.take_any(&["WHEN NOT MATCHED BY TARGET", "WHEN NOT MATCHED"]) {
        Case::OnlyInSource
    } else {
        return Err(cursor.expected("WHEN MATCHED or WHEN NOT MATCHED"));
    };
    let condition = condition_after(cursor, "AND")?;
    cursor.expect("THEN")?;
    let action = if cursor.take("DO NOTHING") {
        Action::Nothing
    } else if case == Case::OnlyInSource {
        cursor.expect("INSERT")?;
        Action::Insert(inserted(cursor, qualifier)?)
    } else if cursor.take("DELETE") {
        Action::Delete
    } else if cursor.take("UPDATE") {
        let has_set = cursor.take("SET");
        Action::Update(match case == Case::Matched && takes_star(cursor) {
            true => Assigned::ByName,
            false if has_set => assignments(cursor, qualifier)?,
            false => return Err(cursor.expected("SET")),
        })
    } else {
        return Err(cursor.expected("UPDATE or DELETE"));
    };
    Ok(Clause {
        case,
        condition,
        action,
    })
}

fn takes_star(cursor: &mut Cursor) -> bool {
    cursor.take_token(Token::Mul) || cursor.take("BY NAME")
}

fn inserted(cursor: &mut Cursor, qualifier: &str) -> Result<Assigned> {
    if takes_star(cursor) {
        return Ok(Assigned::ByName);
    }
    if cursor.take("DEFAULT VALUES") {
        return Ok(Assigned::Listed(Vec::new()));
    }
    if cursor.take("VALUES") {
        return Ok(Assigned::All(cursor.enclosed(value)?));
    }
    if *cursor.peek(0) != Token::LParen {
        cursor.take_any(&["ROW", "BY POSITION"]);
        return Ok(Assigned::ByPosition);
    }
    let columns = cursor.enclosed(|cursor| column(cursor, qualifier))?;
    cursor.expect("VALUES")?;
    Ok(Assigned::Listed(paired(columns, cursor.enclosed(value)?)?))
}

impl Mutation {
    /// Turns `shop.orders.id` into `orders.id` where the statement names `shop.orders`: its
    /// relations are known by one name from here on.
    fn drop_database_qualifiers(&mut self) {
        let (relations, expressions): (&[TableWithJoins], Vec<&mut Expr>) = match &mut self.kind {
            MutationKind::Filtered(filtered) => {
                let values = filtered.action.expressions_mut();
                let expressions = values.chain(&mut filtered.condition);
                (&filtered.others, expressions.collect())
            }
            MutationKind::Merge(merge) => {
                let clauses = merge.clauses.iter_mut();
                let expressions = clauses
                    .flat_map(|clause| clause.action.expressions_mut().chain(&mut clause.condition))
                    .chain([&mut merge.on]);
                (std::slice::from_ref(&merge.source), expressions.collect())
            }
        };
        let joined = relations.iter().flat_map(|from| &from.joins);
        let factors = relations.iter().map(|from| &from.relation);
        let factors = factors.chain(joined.map(|join| &join.relation));
        let others = factors.filter_map(|factor| match factor {
            TableFactor::Table { name, .. } => {
                let [database, table] = &name.0[..] else {
                    return None;
                };
                Some([&database.as_ident()?.value, &table.as_ident()?.value])
            }
            _ => None,
        });
        let own = self.table.database.iter();
        let names = others.chain(own.map(|database| [database, &self.table.table]));
        let names: Vec<_> = names
            .map(|name| name.map(|part| part.to_lowercase()))
            .collect();
        for expr in expressions {
            _ = visit_expressions_mut(expr, |part| {
                if let Expr::CompoundIdentifier(parts) = part
                    && let [database, table, _, ..] = &parts[..]
                    && names.contains(&[database, table].map(|part| part.value.to_lowercase()))
                {
                    parts.remove(0);
                }
                ControlFlow::<()>::Continue(())
            });
        }
    }
}
