//! Whether a generated column's value depends on the session that computes it.
//!
//! The log holds the value of the writer's session, and a copy reads that of its own. So such a
//! virtual column has no one value. A stored one has, until a rebuild computes it again.

use super::functions::is_pure;
use super::tokens::{Token, Tokens};
use crate::mysql::schema::{Column, Kind, Size, is_same_name};

/// MariaDB allows these in a virtual column, and they need no parentheses.
const CURRENT_VALUES: &[&str] = &[
    "CURRENT_DATE",
    "CURRENT_ROLE",
    "CURRENT_TIME",
    "CURRENT_TIMESTAMP",
    "CURRENT_USER",
    "LOCALTIME",
    "LOCALTIMESTAMP",
    "UTC_DATE",
    "UTC_TIME",
    "UTC_TIMESTAMP",
];

/// What the value of `own`, which `expression` computes from `columns`, depends on besides them.
pub(in crate::mysql) fn session_dependence(
    expression: &[Token],
    own: &Column,
    columns: &[Column],
) -> Option<String> {
    let mut read = Vec::new();
    for at in 0..expression.len() {
        let (before, rest) = (&expression[..at], Tokens(&expression[at..]));
        let mut after = Tokens(&expression[at + 1..]);
        let cause = match (&expression[at], after.clone().group()) {
            (Token::Symbol('@'), _) => Some("a variable".into()),
            (Token::Word(name) | Token::Quoted(name), Some(arguments)) => {
                of_call(name, arguments, columns)
            }
            (Token::Word(_), None) if rest.sees_any(CURRENT_VALUES) => Some("the moment".into()),
            (Token::Word(name) | Token::Quoted(name), None) => {
                let column = columns.iter().find(|it| is_same_name(&it.name, name));
                read.extend(column);
                let only_argument_of = |functions: &[&str]| {
                    let [.., function, Token::Symbol('(')] = before else {
                        return false;
                    };
                    Tokens(std::slice::from_ref(function)).sees_any(functions)
                        && after.0.first() == Some(&Token::Symbol(')'))
                };
                let is_only_tested = only_argument_of(&["ISNULL"]);
                let is_neutralized = match column.map(|it| &it.kind) {
                    Some(Kind::Timestamp(_)) => only_argument_of(&["UNIX_TIMESTAMP"]),
                    _ => only_argument_of(&["RTRIM", "TRIM"]),
                };
                let is_only_tested = is_only_tested || after.eat_any(&["IS NULL", "IS NOT NULL"]);
                column.and_then(|column| of_column(column, is_only_tested, is_neutralized))
            }
            _ => None,
        };
        if cause.is_some() {
            return cause;
        }
    }
    let has = |symbol| expression.contains(&Token::Symbol(symbol));
    let is_unsigned = |it: &&Column| {
        matches!(
            it.kind,
            Kind::Integer {
                is_unsigned: true,
                ..
            }
        )
    };
    let is_float = |it: &&Column| matches!(it.kind, Kind::Float { .. });
    let has_minus = (expression.windows(2))
        .any(|pair| pair[0] == Token::Symbol('-') && pair[1] != Token::Symbol('>'));
    let is_finer =
        |it: &&Column| fraction(&own.kind).is_some_and(|own| fraction(&it.kind) > Some(own));
    let setting = if matches!(own.kind, Kind::Timestamp(_)) {
        "time_zone"
    } else if has('/') && (read.is_empty() || !read.iter().all(is_float)) {
        "div_precision_increment"
    } else if (has_minus && read.iter().any(is_unsigned)) || read.iter().any(is_finer) {
        "sql_mode"
    } else {
        return None;
    };
    Some(the_sessions(setting))
}

fn the_sessions(setting: &str) -> String {
    format!("the session's {setting}")
}

fn fraction(kind: &Kind) -> Option<u8> {
    match *kind {
        Kind::DateTime(digits) | Kind::Timestamp(digits) | Kind::Time(digits) => Some(digits),
        _ => None,
    }
}

fn of_column(column: &Column, is_only_tested: bool, is_neutralized: bool) -> Option<String> {
    match column.kind {
        _ if column.is_virtual && column.depends_on.is_some() => column.depends_on.clone(),
        _ if is_only_tested || is_neutralized => None,
        Kind::Timestamp(_) => Some(the_sessions("time_zone")),
        // PAD_CHAR_TO_FULL_LENGTH.
        Kind::Text {
            size: Size::Fixed(_),
            ..
        } => Some(the_sessions("sql_mode")),
        _ => None,
    }
}

fn of_call(name: &str, arguments: Tokens, columns: &[Column]) -> Option<String> {
    let items = arguments.items();
    let last_literal = || match items.last()?.0 {
        [Token::Text(text)] | [Token::Word(_), Token::Text(text)] => Some(text),
        _ => None,
    };
    let is_timestamp = |name: &String| {
        let mut same = columns.iter().filter(|it| is_same_name(&it.name, name));
        same.any(|it| matches!(it.kind, Kind::Timestamp(_)))
    };
    let has_names = |form: &String| ["%a", "%b", "%M", "%W"].iter().any(|it| form.contains(it));
    let setting = match &*name.to_lowercase() {
        "unix_timestamp" => match arguments.0 {
            [Token::Word(name) | Token::Quoted(name)] if is_timestamp(name) => return None,
            _ => "time_zone",
        },
        "from_unixtime" => "time_zone",
        "date_format" if items.len() == 2 && last_literal().is_some_and(|it| !has_names(it)) => {
            return None;
        }
        "date_format" | "dayname" | "monthname" => "lc_time_names",
        "week" if items.len() == 2 => return None,
        "week" => "default_week_format",
        "extract" if arguments.sees_any(&["WEEK"]) => "default_week_format",
        "aes_encrypt" | "aes_decrypt" => "block_encryption_mode",
        _ if is_pure(name) => return None,
        other => {
            return Some(format!(
                "the function {other}, which may differ between sessions"
            ));
        }
    };
    Some(the_sessions(setting))
}
