//! Functions of text and bytes. Numbers and times become text; bytes count as one character each.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Case, Expr, Operator, ScalarUDF, binary_expr, lit};
use datafusion::sql::sqlparser::ast::{self, TrimWhereField};
use upfuse_syntax::{Dialect, call};

use super::arguments::{arguments, constant_integer, on_text};
use super::typing::Function;
use super::{Typing, choices, lists, patterns};
use crate::error::{Result, invalid};
use crate::functions::{bytes, strings};

const STRIP_BOTH: &str = "\u{1f}trim both";
const STRIP_START: &str = "\u{1f}trim leading";
const STRIP_END: &str = "\u{1f}trim trailing";
const ANY: usize = usize::MAX;

pub(super) const FUNCTIONS: &[Function] = &[
    (&["length", "character_length"], 1..=1, length),
    (&["octet_length", "bit_length"], 1..=1, length),
    (&["concat"], 1..=ANY, concat),
    (&["concat_ws"], 2..=ANY, concat),
    (&["substr"], 2..=3, substring),
    (&["left", "right"], 2..=2, end),
    (&["btrim", "ltrim", "rtrim"], 1..=2, builtin),
    (&[STRIP_BOTH, STRIP_START, STRIP_END], 2..=2, strip),
    (&["lpad", "rpad"], 2..=3, pad),
    (&["upper", "lower"], 1..=1, change_case),
    (&["ascii", "ord", "unicode"], 1..=1, first_code),
    (&["reverse", "initcap"], 1..=1, builtin),
    (&["starts_with", "ends_with", "contains"], 2..=2, builtin),
    (&["strpos", "levenshtein"], 2..=2, builtin),
    (&["translate"], 3..=3, builtin),
    (&["overlay"], 3..=4, builtin),
    (&["locate"], 2..=3, locate),
    (&["repeat"], 2..=2, |typing, name, args| {
        apply(typing, name, "ti", args, strings::repeat())
    }),
    (&["replace"], 3..=3, |typing, name, args| {
        apply(typing, name, "ttt", args, strings::replace())
    }),
    (&["substr_index"], 3..=3, |typing, name, args| {
        apply(typing, name, "tti", args, strings::substring_index())
    }),
    (&["split_part"], 3..=3, |typing, name, args| {
        apply(typing, name, "tti", args, strings::split_part())
    }),
    (&["strcmp"], 2..=2, |typing, name, args| {
        apply(typing, name, "t", args, strings::compare())
    }),
    (&["elt"], 2..=ANY, |typing, name, args| {
        apply(typing, name, "it", args, strings::choose())
    }),
    (&["field"], 2..=ANY, field),
    (&["insert"], 4..=4, |typing, name, args| {
        apply(typing, name, "tiit", args, strings::insert())
    }),
    (&["find_in_set"], 2..=2, |typing, name, args| {
        apply(typing, name, "tt", args, strings::find_in_set())
    }),
    (&["chr"], 1..=1, |typing, name, args| {
        typing.builtin(name, arguments(typing, name, "i", args)?)
    }),
    (&["char"], 1..=ANY, |typing, name, args| {
        Ok(bytes::of_numbers().call(arguments(typing, name, "i", args)?))
    }),
    (&["hex", "bin", "oct", "bit_count"], 1..=1, digits),
    (&["unhex", "from_hex"], 1..=1, of_bytes),
    (&["to_base64", "from_base64"], 1..=1, of_bytes),
    (&["md5", "sha1", "sha", "crc32"], 1..=1, of_bytes),
    (&["sha2"], 2..=2, sha2),
];

pub(super) fn syntax(expr: ast::Expr, dialect: Dialect) -> Result<ast::Expr> {
    Ok(match expr {
        ast::Expr::Trim {
            trim_characters: Some(sets),
            ..
        } if sets.len() > 1 => return Err(invalid("trim takes one text of characters to remove")),
        // MySQL removes the text as a whole, and DuckDB any of its characters.
        ast::Expr::Trim {
            trim_where,
            trim_what: Some(affix),
            expr,
            ..
        } if dialect == Dialect::MySql => {
            let name = match trim_where {
                Some(TrimWhereField::Leading) => STRIP_START,
                Some(TrimWhereField::Trailing) => STRIP_END,
                Some(TrimWhereField::Both) | None => STRIP_BOTH,
            };
            call(name, vec![*expr, *affix])
        }
        other => lists::syntax(patterns::syntax(other)?),
    })
}

fn apply(
    typing: &Typing,
    name: &str,
    kinds: &str,
    args: Vec<Expr>,
    kernel: Arc<ScalarUDF>,
) -> Result<Expr> {
    on_text(typing, name, kinds, args, |args| Ok(kernel.call(args)))
}

/// The functions that DataFusion gets right on text.
fn builtin(typing: &Typing, name: &str, args: Vec<Expr>) -> Result<Expr> {
    let kinds = match name {
        "contains" if typing.type_of(&args[0])?.is_list() => {
            return lists::with_items(typing, "array_has", args);
        }
        "initcap" => return typing.builtin(name, arguments(typing, name, "t", args)?),
        "overlay" => "tti",
        _ => "t",
    };
    on_text(typing, name, kinds, args, |args| typing.builtin(name, args))
}

/// MySQL's `length` counts bytes, and DuckDB's characters.
fn length(typing: &Typing, name: &str, args: Vec<Expr>) -> Result<Expr> {
    let found = typing.type_of(&args[0])?;
    match name {
        "bit_length" | "octet_length" => {}
        _ if found.is_list() => return lists::count(typing, "array_length", args),
        "length" if typing.is_mysql() => {}
        _ if found.is_binary() => {}
        _ => return typing.builtin("character_length", arguments(typing, name, "t", args)?),
    }
    Ok(bytes::length(name == "bit_length").call(arguments(typing, name, "b", args)?))
}

/// A NULL makes MySQL's `concat` NULL. DuckDB's passes over it, as `concat_ws` does in both.
fn concat(typing: &Typing, name: &str, mut args: Vec<Expr>) -> Result<Expr> {
    if name == "concat" {
        if typing.type_of(&args[0])?.is_list() {
            return lists::with_lists(typing, "array_concat", args);
        }
        args.insert(0, lit(""));
    }
    let skips_null = name == "concat_ws" || !typing.is_mysql();
    apply(typing, name, "t", args, strings::concat(skips_null))
}

fn substring(typing: &Typing, name: &str, args: Vec<Expr>) -> Result<Expr> {
    on_text(typing, name, "ti", args, |mut args| {
        // DataFusion's kernel copies nothing, but is right only for these.
        let is_small =
            |arg| constant_integer(typing, arg).is_some_and(|n| (1..1 << 31).contains(&n));
        if args[1..].iter().all(is_small) {
            return typing.builtin(name, args);
        }
        args.resize(3, lit(i64::MAX));
        Ok(strings::substring(typing.is_mysql()).call(args))
    })
}

/// With a negative count, MySQL takes nothing, and DuckDB all but that many.
fn end(typing: &Typing, name: &str, args: Vec<Expr>) -> Result<Expr> {
    on_text(typing, name, "ti", args, |mut args| {
        if typing.is_mysql() {
            let count = args.split_off(1);
            args.push(strings::not_negative().call(count));
        }
        typing.builtin(name, args)
    })
}

fn strip(typing: &Typing, name: &str, args: Vec<Expr>) -> Result<Expr> {
    let kernel = strings::strip(name != STRIP_END, name != STRIP_START);
    apply(typing, "trim", "tt", args, kernel)
}

fn pad(typing: &Typing, name: &str, mut args: Vec<Expr>) -> Result<Expr> {
    args.resize(3, lit(" "));
    let kernel = strings::pad(name == "lpad", typing.is_mysql());
    apply(typing, name, "tit", args, kernel)
}

fn locate(typing: &Typing, name: &str, mut args: Vec<Expr>) -> Result<Expr> {
    if args.len() == 3 {
        return apply(typing, name, "tti", args, strings::locate());
    }
    args.reverse();
    on_text(typing, name, "t", args, |args| {
        typing.builtin("strpos", args)
    })
}

/// Which of the other arguments equals the first, or 0.
fn field(typing: &Typing, _: &str, mut args: Vec<Expr>) -> Result<Expr> {
    let wanted = Some(Box::new(args.remove(0)));
    let places = (1_i64..).map(|place| Box::new(lit(place)));
    let branches = args.into_iter().map(Box::new).zip(places).collect();
    let choice = Case::new(wanted, branches, Some(Box::new(lit(0_i64))));
    choices::case(typing, choice)
}

/// Bytes have no letter case.
fn change_case(typing: &Typing, name: &str, args: Vec<Expr>) -> Result<Expr> {
    let mut args = arguments(typing, name, "b", args)?;
    Ok(match typing.type_of(&args[0])?.is_binary() {
        true => args.remove(0),
        false => strings::change_case(name == "upper").call(args),
    })
}

/// MySQL's `ascii` is the first byte, and DuckDB's the first code point.
fn first_code(typing: &Typing, name: &str, args: Vec<Expr>) -> Result<Expr> {
    let args = arguments(typing, name, "b", args)?;
    let is_binary = typing.type_of(&args[0])?.is_binary();
    match name {
        _ if is_binary || (name == "ascii" && typing.is_mysql()) => Ok(bytes::first().call(args)),
        "ascii" => typing.builtin(name, args),
        _ => Ok(strings::ord(name == "ord" && typing.is_mysql()).call(args)),
    }
}

/// Functions of the 64 bits of a whole number. `hex` also takes anything else, as bytes.
fn digits(typing: &Typing, name: &str, mut args: Vec<Expr>) -> Result<Expr> {
    let found = typing.type_of(&args[0])?;
    let kernel = match name {
        "hex" if !found.is_numeric() && found != DataType::Boolean => {
            return Ok(bytes::hex(true).call(arguments(typing, name, "b", args)?));
        }
        "hex" => bytes::digits(16),
        "oct" => bytes::digits(8),
        "bin" => bytes::digits(2),
        _ => bytes::bit_count(),
    };
    let whole = typing.convert(typing.number(args.remove(0))?, &DataType::Decimal128(20, 0))?;
    Ok(kernel.call(vec![bytes::bits().call(vec![whole])]))
}

fn of_bytes(typing: &Typing, name: &str, args: Vec<Expr>) -> Result<Expr> {
    let args = arguments(typing, name, "b", args)?;
    let kernel = match name {
        "md5" => return typing.builtin(name, args),
        "sha1" | "sha" => bytes::sha1(),
        "crc32" => bytes::crc32(),
        "to_base64" => bytes::to_base64(typing.is_mysql()),
        "from_base64" => bytes::from_base64(typing.is_mysql()),
        _ => bytes::unhex(typing.is_mysql()),
    };
    Ok(kernel.call(args))
}

fn sha2(typing: &Typing, name: &str, args: Vec<Expr>) -> Result<Expr> {
    let mut args = arguments(typing, name, "bi", args)?;
    let bits = match args.pop().and_then(|bits| constant_integer(typing, &bits)) {
        Some(0) => 256,
        Some(bits @ (224 | 256 | 384 | 512)) => bits,
        _ => return Err(invalid("the size for sha2 is 224, 256, 384 or 512")),
    };
    let digest = typing.builtin(&format!("sha{bits}"), args)?;
    Ok(bytes::hex(false).call(vec![digest]))
}

/// `left || right`.
pub(super) fn join(typing: &Typing, left: Expr, right: Expr) -> Result<Expr> {
    let types = [typing.type_of(&left)?, typing.type_of(&right)?];
    let is_text = |found: &DataType| found.is_string() || found.is_binary();
    if typing.is_mysql() && (types.contains(&DataType::Boolean) || !types.iter().any(is_text)) {
        return Err(invalid("|| joins text here; write OR, or concat(a, b)"));
    }
    if types.iter().any(DataType::is_binary) {
        let args = vec![lit(""), left, right];
        return apply(typing, "||", "t", args, strings::concat(false));
    }
    let (left, right) = (typing.text(left)?, typing.text(right)?);
    Ok(binary_expr(left, Operator::StringConcat, right))
}
