//! Limits on a statement's size and depth. Everything after the parser recurses over the
//! statement, so these are what keeps the stack from overflowing.

use std::ops::ControlFlow;

use sqlparser::ast::{BinaryOperator, Expr, Value, VisitMut, VisitorMut};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::error::{Error, MAX_NESTING, Result, invalid};
use crate::walk::walk_mut;

const MAX_STATEMENT_BYTES: usize = 64 << 20;
/// A subquery takes up to three of the parser's levels.
pub(super) const PARSER_RECURSION: usize = 4 * MAX_NESTING;
/// Operators and keywords between two ORs, which the parser chains without recursing.
const MAX_CHAIN: usize = 20_000;
const MAX_SET_OPERATIONS: usize = 1000;
/// Operators above one another in an expression, once its runs of AND and OR are balanced.
const MAX_DEPTH: usize = 500;
/// Shorter runs keep their shape, and with it the order in which they are evaluated.
const BALANCED_FROM: usize = 32;

/// Refuses a statement that is too long to parse.
pub fn check_size(text: &str) -> Result<()> {
    if text.len() > MAX_STATEMENT_BYTES {
        return Err(invalid(format!(
            "the statement is longer than the limit of {} MiB; split it, or load the rows from a file",
            MAX_STATEMENT_BYTES >> 20
        )));
    }
    Ok(())
}

fn too_long(limit: usize) -> Error {
    invalid(format!(
        "an expression chains too many operators; the limit is {limit}. Use IN (...) or a join"
    ))
}

/// A bound on the depth of what is parsed between one pair of brackets.
#[derive(Default)]
struct Level {
    /// Operators in the current list item.
    chain: usize,
    /// The deepest level inside the current list item.
    inner: usize,
    /// The deepest finished list item.
    deepest: usize,
    is_case: bool,
}

impl Level {
    fn end_item(&mut self) -> usize {
        self.deepest = self.deepest.max(self.chain + self.inner);
        (self.chain, self.inner) = (0, 0);
        self.deepest
    }
}

/// Refuses, before any tree is built, a statement whose tree would be too deep even to drop.
pub(super) fn check_tokens(tokens: &[TokenWithSpan]) -> Result<()> {
    let (mut level, mut outer) = (Level::default(), Vec::new());
    let (mut set_operations, mut negations) = (0, 0);
    for TokenWithSpan { token, .. } in tokens {
        let keyword = match token {
            Token::Word(word) => word.keyword,
            _ => Keyword::NoKeyword,
        };
        // Past its depth, the parser would take NOT for a name and report something else.
        negations = match (token, keyword) {
            (_, Keyword::NOT) if negations == MAX_NESTING => return Err(Error::TooDeep),
            (_, Keyword::NOT) => negations + 1,
            (Token::Whitespace(_), _) => negations,
            _ => 0,
        };
        match (token, keyword) {
            (Token::LParen | Token::LBracket | Token::LBrace, _) | (_, Keyword::CASE) => {
                // A subscript wraps what came before it; the rows of VALUES do not.
                level.chain += usize::from(*token == Token::LBracket);
                let inner = Level {
                    is_case: keyword == Keyword::CASE,
                    ..Level::default()
                };
                outer.push(std::mem::replace(&mut level, inner));
                if outer.len() > MAX_NESTING {
                    return Err(Error::TooDeep);
                }
            }
            (_, Keyword::END) if !level.is_case => {}
            (Token::RParen | Token::RBracket | Token::RBrace, _) | (_, Keyword::END) => {
                let depth = level.end_item();
                level = outer.pop().unwrap_or_default();
                level.inner = level.inner.max(depth);
            }
            (Token::Comma, _) | (_, Keyword::WHEN | Keyword::OR) => _ = level.end_item(),
            (_, Keyword::UNION | Keyword::EXCEPT | Keyword::INTERSECT | Keyword::MINUS) => {
                set_operations += 1;
            }
            (Token::Word(_), Keyword::NoKeyword) => {}
            (Token::Whitespace(_) | Token::Number(..) | Token::SingleQuotedString(_), _) => {}
            _ => level.chain += 1,
        }
        if level.chain + level.inner > MAX_CHAIN {
            return Err(too_long(MAX_CHAIN));
        }
    }
    if set_operations > MAX_SET_OPERATIONS {
        return Err(invalid(format!(
            "the statement has too many UNION, EXCEPT or INTERSECT; the limit is {MAX_SET_OPERATIONS}"
        )));
    }
    Ok(())
}

/// Balances long runs of AND and OR, and refuses what is still too deep.
pub fn bound_depth(tree: &mut impl VisitMut) -> Result<()> {
    match walk_mut(tree, &mut Depth(0)) {
        ControlFlow::Continue(()) => Ok(()),
        ControlFlow::Break(()) => Err(too_long(MAX_DEPTH)),
    }
}

struct Depth(usize);

impl VisitorMut for Depth {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        let above = self.0;
        self.0 += 1;
        balance(expr);
        let steps = match expr {
            Expr::CompoundFieldAccess { access_chain, .. } => access_chain.len(),
            // The first three may be a database, a table and a column.
            Expr::CompoundIdentifier(parts) => parts.len().saturating_sub(3),
            Expr::JsonAccess { path, .. } => path.path.len(),
            _ => 0,
        };
        if above + steps > MAX_DEPTH {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    }

    fn post_visit_expr(&mut self, _: &mut Expr) -> ControlFlow<()> {
        self.0 -= 1;
        ControlFlow::Continue(())
    }
}

/// Once a run of OR is long, reads the rest of it, and balances it. Its tree is then never deep, not
/// even if an error drops it, so it needs no limit.
pub(super) fn rest_of_long_or(
    parser: &mut Parser,
    left: &Expr,
    precedence: u8,
) -> Option<Result<Expr, ParserError>> {
    let or = BinaryOperator::Or;
    if !parser.peek_keyword(Keyword::OR) || !is_long_run(left, &or) {
        return None;
    }
    let mut terms = terms_of(left.clone(), &or);
    while parser.parse_keyword(Keyword::OR) {
        match parser.parse_subexpr(precedence) {
            Ok(term) => terms.push(term),
            failed => return Some(failed),
        }
    }
    Some(Ok(join(terms, &or)))
}

fn balance(expr: &mut Expr) {
    let Expr::BinaryOp {
        op: run @ (BinaryOperator::And | BinaryOperator::Or),
        ..
    } = expr
    else {
        return;
    };
    let run = run.clone();
    if is_long_run(expr, &run) {
        let whole = std::mem::replace(expr, Expr::value(Value::Null));
        *expr = join(terms_of(whole, &run), &run);
    }
}

fn is_long_run(expr: &Expr, run: &BinaryOperator) -> bool {
    let mut spine = std::iter::successors(Some(expr), |expr| match expr {
        Expr::BinaryOp { left, op, .. } if op == run => Some(left),
        _ => None,
    });
    spine.nth(BALANCED_FROM).is_some()
}

fn terms_of(mut rest: Expr, run: &BinaryOperator) -> Vec<Expr> {
    let mut terms = Vec::new();
    loop {
        match rest {
            Expr::BinaryOp { left, op, right } if op == *run => {
                terms.push(*right);
                rest = *left;
            }
            first => break terms.push(first),
        }
    }
    terms.reverse();
    terms
}

fn join(mut terms: Vec<Expr>, op: &BinaryOperator) -> Expr {
    if terms.len() == 1 {
        return terms.remove(0);
    }
    let right = Box::new(join(terms.split_off(terms.len() / 2), op));
    Expr::BinaryOp {
        left: Box::new(join(terms, op)),
        op: op.clone(),
        right,
    }
}
