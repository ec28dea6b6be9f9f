//! LIKE, SIMILAR TO and regular expressions.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Like, Operator, binary_expr, lit};
use datafusion::sql::sqlparser::ast;
use upfuse_syntax::{call, fill};

use super::arguments::{arguments, on_text};
use super::typing::Function;
use super::{Typing, comparison};
use crate::error::{Result, unsupported};
use crate::functions::{patterns, strings};

const ESCAPED: &str = "\u{1f}escaped";

pub(super) const FUNCTIONS: &[Function] = &[
    (&[ESCAPED], 2..=2, escaped),
    (&["regexp_like"], 2..=3, is_match),
    (&["regexp_match"], 2..=3, groups),
    (&["regexp_count"], 2..=4, count),
    (&["regexp_extract"], 2..=4, extract),
    (&["regexp_substr"], 2..=5, substring),
    (&["regexp_instr"], 2..=6, position),
    (&["regexp_replace"], 3..=6, replace),
];

pub(super) fn syntax(mut expr: ast::Expr) -> Result<ast::Expr> {
    use ast::Expr::{ILike, Like, RLike, SimilarTo};
    match &mut expr {
        Like { any: true, .. } | ILike { any: true, .. } => {
            return Err(unsupported("LIKE ANY is not supported"));
        }
        SimilarTo {
            escape_char: Some(_),
            ..
        } => {
            return Err(unsupported(
                "SIMILAR TO with ESCAPE is not supported; write REGEXP",
            ));
        }
        // DataFusion knows only the backslash, so the pattern is respelled for that.
        Like {
            pattern,
            escape_char,
            ..
        }
        | ILike {
            pattern,
            escape_char,
            ..
        } => {
            if let Some(escape) = escape_char.take() {
                let given = std::mem::replace(pattern.as_mut(), ast::Expr::value(ast::Value::Null));
                **pattern = call(ESCAPED, vec![given, *escape]);
            }
        }
        _ => {}
    }
    match expr {
        RLike {
            negated,
            expr,
            pattern,
            ..
        } => Ok(fill(
            if negated { "$1 !~ $2" } else { "$1 ~ $2" },
            vec![*expr, *pattern],
        )?),
        other => Ok(other),
    }
}

fn escaped(typing: &Typing, _: &str, args: Vec<Expr>) -> Result<Expr> {
    on_text(typing, "LIKE", "t", args, |args| {
        Ok(strings::like_pattern(typing.is_mysql()).call(args))
    })
}

/// `Expr::Like` and `Expr::SimilarTo`.
pub(super) fn like(typing: &Typing, test: Expr) -> Result<Expr> {
    let (name, wrap, like): (_, fn(Like) -> Expr, _) = match test {
        Expr::Like(like) => ("LIKE", Expr::Like, like),
        Expr::SimilarTo(like) => ("SIMILAR TO", Expr::SimilarTo, like),
        other => return Ok(other),
    };
    let negated = like.negated;
    let ignores_case = like.case_insensitive || comparison::ignores_case(typing, &like.expr);
    on_text(
        typing,
        name,
        "t",
        vec![*like.expr, *like.pattern],
        |mut args| {
            let (text, pattern) = (Box::new(args.remove(0)), Box::new(args.remove(0)));
            Ok(wrap(Like::new(negated, text, pattern, None, ignores_case)))
        },
    )
}

/// `~`, `~~` and their relatives.
pub(super) fn matches(typing: &Typing, left: Expr, op: Operator, right: Expr) -> Result<Expr> {
    use Operator::*;
    let negated = matches!(
        op,
        RegexNotMatch | RegexNotIMatch | NotLikeMatch | NotILikeMatch
    );
    let ignores_case = matches!(
        op,
        RegexIMatch | RegexNotIMatch | ILikeMatch | NotILikeMatch
    );
    if matches!(op, LikeMatch | ILikeMatch | NotLikeMatch | NotILikeMatch) {
        let test = Like::new(negated, left.into(), right.into(), None, ignores_case);
        return like(typing, Expr::Like(test));
    }
    let flags = lit(if ignores_case { "i" } else { "" });
    let test = is_match(typing, "REGEXP", vec![left, right, flags])?;
    Ok(if negated { !test } else { test })
}

fn constant_text(typing: &Typing, value: &Expr) -> Option<String> {
    Some(typing.constant(value)?.try_as_str()??.to_owned())
}

/// Converts `(text, pattern, ...)` by `kinds`, with `defaults` for the last arguments. Then it moves
/// the last, which is the flags, to the third place.
fn search(
    typing: &Typing,
    name: &str,
    kinds: &str,
    mut args: Vec<Expr>,
    defaults: &[i64],
) -> Result<Vec<Expr>> {
    let defaults = defaults.iter().map(|default| lit(*default));
    let given = args.len() + defaults.len() + 1 - kinds.len();
    args.extend(defaults.chain([lit("")]).skip(given));
    args = arguments(typing, name, kinds, args)?;
    args[2..].rotate_right(1);
    Ok(args)
}

fn is_match(typing: &Typing, name: &str, args: Vec<Expr>) -> Result<Expr> {
    let mut args = search(typing, name, "ttt", args, &[])?;
    // DataFusion turns `s ~ '^ab'` into LIKE, by which a scan can prune. It does so wrongly for a
    // backslash, and MySQL gives the other signs a wider meaning.
    let special: &[char] = match typing.is_mysql() {
        true => &['\\', '$', '.', '['],
        false => &['\\'],
    };
    if let Some(pattern) = constant_text(typing, &args[1])
        && !pattern.is_empty()
        && !pattern.contains(special)
        && !args[0].is_volatile()
        && constant_text(typing, &args[2]).is_some_and(|flags| flags.is_empty())
    {
        patterns::compile(&pattern, "", false)?;
        let pattern = lit(ScalarValue::Utf8View(Some(pattern)));
        return Ok(binary_expr(args.remove(0), Operator::RegexMatch, pattern));
    }
    Ok(patterns::is_match(typing.is_mysql()).call(args))
}

fn groups(typing: &Typing, name: &str, args: Vec<Expr>) -> Result<Expr> {
    Ok(patterns::groups().call(search(typing, name, "ttt", args, &[])?))
}

fn count(typing: &Typing, name: &str, args: Vec<Expr>) -> Result<Expr> {
    Ok(patterns::count().call(search(typing, name, "ttit", args, &[1])?))
}

fn extract(typing: &Typing, name: &str, args: Vec<Expr>) -> Result<Expr> {
    Ok(patterns::extract().call(search(typing, name, "ttit", args, &[0])?))
}

fn substring(typing: &Typing, name: &str, args: Vec<Expr>) -> Result<Expr> {
    let args = search(typing, name, "ttiit", args, &[1, 1])?;
    Ok(patterns::substring(typing.is_mysql()).call(args))
}

/// After the occurrence, MySQL takes a side and flags, and DataFusion flags and a group.
fn position(typing: &Typing, name: &str, args: Vec<Expr>) -> Result<Expr> {
    if !typing.is_mysql() {
        return typing.builtin(name, arguments(typing, name, "ttiiti", args)?);
    }
    let args = search(typing, name, "ttiiit", args, &[1, 1, 0])?;
    Ok(patterns::mysql_position().call(args))
}

/// MySQL replaces every match, and takes a position and an occurrence before the flags. DuckDB
/// replaces the first, or with the flag `g` all.
fn replace(typing: &Typing, name: &str, args: Vec<Expr>) -> Result<Expr> {
    let types = typing.types_of(&args)?;
    if typing.is_mysql() || types.get(3).is_some_and(DataType::is_numeric) {
        let args = search(typing, name, "tttiit", args, &[1, 0])?;
        return Ok(patterns::replace(typing.is_mysql()).call(args));
    }
    if args.len() > 4 {
        return Err(typing.misfit(name, &args));
    }
    let mut args = search(typing, name, "tttt", args, &[])?;
    args.extend([lit(1_i64), lit(1_i64)]);
    Ok(patterns::replace(false).call(args))
}
