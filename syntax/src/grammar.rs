//! The syntax of queries: `sqlparser`'s generic dialect, with time travel and our type names.

use std::any::TypeId;

use sqlparser::ast::{
    BinaryOperator, CastKind, DataType, DictionaryField, Expr, Ident, Map, MapEntry, Query,
    UnaryOperator, Value, Visit, VisitMut,
};
use sqlparser::dialect::{self, Dialect as _, GenericDialect, Precedence};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::calls::call;
use crate::charsets::check_charset;
use crate::dialect::Dialect;
use crate::error::{Result, check_cancel};
use crate::words::{is_word, take_words};
use crate::{interval, limits, locks, types};

type Parsed<T> = Result<T, ParserError>;

const USER_WORDS: [&str; 3] = ["USER", "CURRENT_USER", "SESSION_USER"];

impl Dialect {
    pub(super) fn grammar(self) -> &'static Grammar {
        match self {
            Self::MySql => &Grammar(Self::MySql),
            Self::Embedded => &Grammar(Self::Embedded),
            Self::Format1 => &Grammar(Self::Format1),
        }
    }

    pub(super) fn parser(self, tokens: Vec<TokenWithSpan>) -> Parser<'static> {
        Parser::new(self.grammar())
            .with_recursion_limit(limits::PARSER_RECURSION)
            .with_tokens_with_locations(tokens)
    }
}

/// Reads an expression whose operators bind more tightly than `precedence`.
pub(super) fn expression(parser: &mut Parser, precedence: u8) -> Result<Expr> {
    checked(parser.parse_subexpr(precedence)?)
}

pub(super) fn query(parser: &mut Parser) -> Result<Box<Query>> {
    checked(parser.parse_query()?)
}

fn checked<T: Visit + VisitMut>(mut tree: T) -> Result<T> {
    limits::bound_depth(&mut tree)?;
    locks::refuse_skipping(&tree)?;
    Ok(tree)
}

#[derive(Debug)]
pub(super) struct Grammar(Dialect);

/// How tightly the operators bind that `sqlparser` places wrongly, among its own numbers.
const XOR: u8 = 7;
const COMPARISON: u8 = 18;
const CONCAT: u8 = 25;
const MYSQL_SHIFT: u8 = 25;
const MYSQL_CARET: u8 = 45;

macro_rules! enable {
    ($($feature:ident)*) => { $(fn $feature(&self) -> bool { true })* };
}

impl dialect::Dialect for Grammar {
    /// Much of the grammar is switched on by the dialect's type alone.
    fn dialect(&self) -> TypeId {
        TypeId::of::<GenericDialect>()
    }

    fn is_delimited_identifier_start(&self, character: char) -> bool {
        character == '"' || character == '`'
    }

    fn is_identifier_start(&self, character: char) -> bool {
        character.is_alphabetic() || character == '_' || character == '@'
    }

    fn is_identifier_part(&self, character: char) -> bool {
        character.is_alphanumeric() || matches!(character, '_' | '$' | '@')
    }

    enable! {
        allow_extract_custom allow_extract_single_quotes support_map_literal_syntax
        supports_array_typedef_with_brackets supports_bitwise_shift_operators
        supports_comma_separated_trim supports_extract_comma_syntax
        supports_filter_during_aggregation supports_from_first_select supports_group_by_expr
        supports_group_by_with_modifier supports_left_associative_joins_without_parens
        supports_limit_comma supports_named_fn_args_with_assignment_operator
        supports_nested_comments supports_numeric_literal_underscores supports_order_by_all
        supports_parens_around_table_factor supports_projection_trailing_commas
        supports_select_wildcard_except supports_select_wildcard_exclude
        supports_select_wildcard_replace supports_string_escape_constant supports_struct_literal
        supports_table_versioning supports_unicode_string_literal supports_values_as_table_factor
        supports_window_clause_named_window_reference supports_window_function_null_treatment_arg
    }

    fn prec_value(&self, precedence: Precedence) -> u8 {
        match precedence {
            Precedence::Xor => XOR,
            Precedence::Eq => COMPARISON,
            other => GenericDialect.prec_value(other),
        }
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Parsed<u8>> {
        let is_mysql = self.0 == Dialect::MySql;
        Some(Ok(match &parser.peek_token_ref().token {
            Token::StringConcat => CONCAT,
            Token::Arrow | Token::LongArrow => self.prec_value(Precedence::DoubleColon),
            Token::ShiftLeft | Token::ShiftRight if is_mysql => MYSQL_SHIFT,
            Token::Caret if is_mysql => MYSQL_CARET,
            Token::Overlap if is_mysql => self.prec_value(Precedence::And),
            word if is_mysql && is_word(word, "MOD") => self.prec_value(Precedence::MulDivModOp),
            _ => return None,
        }))
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Parsed<Expr>> {
        if let Err(cancelled) = check_cancel() {
            return Some(Err(cancelled.into()));
        }
        let [first, second] = parser.peek_tokens_ref().map(|token| &token.token);
        match (first, second) {
            (Token::LBrace, _) => Some(braces(parser)),
            (Token::ExclamationMark | Token::Minus | Token::Tilde, _)
                if self.0 == Dialect::MySql =>
            {
                let op = match parser.next_token().token {
                    Token::Minus => UnaryOperator::Minus,
                    Token::Tilde => UnaryOperator::BitwiseNot,
                    _ => UnaryOperator::Not,
                };
                Some(
                    parser
                        .parse_subexpr(MYSQL_CARET)
                        .map(|operand| Expr::UnaryOp {
                            op,
                            expr: Box::new(operand),
                        }),
                )
            }
            _ if is_word(first, "INTERVAL") => interval::interval(parser, self.0),
            (_, Token::LParen) if is_word(first, "CAST") => {
                Some(cast(parser, self.0, CastKind::Cast))
            }
            (_, Token::LParen) if is_word(first, "TRY_CAST") => {
                Some(cast(parser, self.0, CastKind::TryCast))
            }
            (_, Token::LParen) if self.0 == Dialect::MySql && is_word(first, "CONVERT") => {
                Some(convert(parser))
            }
            (_, Token::LParen) if is_word(first, "TRIM") => trim_spaces(parser),
            (_, Token::LParen) if is_word(first, "CHAR") => Some(char_using(parser)),
            // `sqlparser` takes these words for calls without parentheses, even a column `user`.
            (_, Token::LParen) if USER_WORDS.iter().any(|word| is_word(first, word)) => Some(
                parser
                    .parse_identifier()
                    .and_then(|name| parser.parse_function(vec![name].into())),
            ),
            _ if is_word(first, "USER") => Some(parser.parse_identifier().map(Expr::Identifier)),
            _ => None,
        }
    }

    fn parse_infix(
        &self,
        parser: &mut Parser,
        left: &Expr,
        precedence: u8,
    ) -> Option<Parsed<Expr>> {
        // `sqlparser` drops a NULL straight after these words, and then misses the pattern.
        let [first, second] = parser.peek_tokens_ref().map(|token| &token.token);
        if (is_word(first, "REGEXP") || is_word(first, "RLIKE")) && is_word(second, "NULL") {
            parser.advance_token();
            return Some(parser.parse_subexpr(precedence).map(|pattern| Expr::RLike {
                negated: false,
                expr: Box::new(left.clone()),
                pattern: Box::new(pattern),
                regexp: true,
            }));
        }
        if let Some(run) = limits::rest_of_long_or(parser, left, precedence) {
            return Some(run);
        }
        if let Some(list) = in_list_of_subqueries(parser, left) {
            return Some(list);
        }
        let op = match &parser.peek_token_ref().token {
            Token::Overlap if self.0 == Dialect::MySql => Some(BinaryOperator::And),
            word if is_word(word, "DIV") => Some(BinaryOperator::MyIntegerDivide),
            word if is_word(word, "MOD") => Some(BinaryOperator::Modulo),
            _ => None,
        };
        if let Some(op) = op {
            parser.advance_token();
            return Some(
                parser
                    .parse_subexpr(precedence)
                    .map(|right| Expr::BinaryOp {
                        left: Box::new(left.clone()),
                        op,
                        right: Box::new(right),
                    }),
            );
        }
        // Only the types that `sqlparser` cannot read, as this has to copy the operand.
        let [first, second] = parser.peek_tokens_ref().map(|token| &token.token);
        let is_nested = ["ARRAY", "MAP", "TUPLE", "STRUCT"]
            .iter()
            .any(|name| is_word(second, name));
        if *first != Token::DoubleColon || !is_nested {
            return None;
        }
        parser.advance_token();
        Some(cast_type(parser, self.0).map(|data_type| Expr::Cast {
            kind: CastKind::DoubleColon,
            expr: Box::new(left.clone()),
            data_type,
            format: None,
        }))
    }
}

/// Operators that bind more tightly than this belong to a column's DEFAULT; NOT NULL does not.
pub(super) fn default_precedence() -> u8 {
    GenericDialect.prec_value(Precedence::Between)
}

/// `CHAR(n, ... [USING charset])`, where the character set makes text of the bytes.
fn char_using(parser: &mut Parser) -> Parsed<Expr> {
    parser.advance_token();
    parser.advance_token();
    let bytes = call("char", parser.parse_comma_separated(Parser::parse_expr)?);
    using_charset(parser, bytes)
}

/// `CONVERT(value USING charset)`, or `CONVERT(value, type)` with the types of a cast.
fn convert(parser: &mut Parser) -> Parsed<Expr> {
    parser.advance_token();
    parser.advance_token();
    let value = parser.parse_expr()?;
    if is_word(&parser.peek_token_ref().token, "USING") {
        return using_charset(parser, value);
    }
    parser.expect_token(&Token::Comma)?;
    rest_of_cast(parser, Dialect::MySql, CastKind::Cast, Box::new(value))
}

/// `[USING charset])`.
fn using_charset(parser: &mut Parser, value: Expr) -> Parsed<Expr> {
    let charset = take_words(parser, "USING").then(|| parser.parse_object_name(false));
    let charset = charset.transpose()?;
    parser.expect_token(&Token::RParen)?;
    Ok(match charset {
        None => value,
        charset => Expr::Convert {
            is_try: false,
            expr: Box::new(value),
            data_type: None,
            charset,
            target_before_value: false,
            styles: Vec::new(),
        },
    })
}

/// `x IN ((SELECT 1), ...)`, in which `sqlparser` takes the first item for the whole subquery.
fn in_list_of_subqueries(parser: &mut Parser, left: &Expr) -> Option<Parsed<Expr>> {
    let mut tokens = (parser.index()..)
        .map(|index| &parser.token_at(index).token)
        .filter(|token| !matches!(token, Token::Whitespace(_)))
        .take_while(|token| **token != Token::EOF)
        .peekable();
    let negated = tokens.next_if(|token| is_word(token, "NOT")).is_some();
    tokens.next_if(|token| is_word(token, "IN"))?;
    tokens.next_if_eq(&&Token::LParen)?;
    tokens.next_if_eq(&&Token::LParen)?;
    let mut depth = 1;
    while depth > 0 {
        match tokens.next()? {
            Token::LParen => depth += 1,
            Token::RParen => depth -= 1,
            _ => {}
        }
    }
    // A query in parentheses goes on only with a word, such as UNION or LIMIT.
    if matches!(tokens.next()?, Token::RParen | Token::Word(_)) {
        return None;
    }
    for _ in 0..2 + usize::from(negated) {
        parser.advance_token();
    }
    let items = parser.parse_comma_separated(Parser::parse_expr);
    Some(items.and_then(|list| {
        parser.expect_token(&Token::RParen)?;
        Ok(Expr::InList {
            expr: Box::new(left.clone()),
            list,
            negated,
        })
    }))
}

/// `TRIM(LEADING FROM s)`, which names nothing to remove.
fn trim_spaces(parser: &mut Parser) -> Option<Parsed<Expr>> {
    let [.., side, from] = parser.peek_tokens_ref::<4>().map(|token| &token.token);
    let is_side = ["BOTH", "LEADING", "TRAILING"].map(|word| is_word(side, word));
    (is_side.contains(&true) && is_word(from, "FROM")).then(|| {
        parser.advance_token();
        parser.advance_token();
        let trim_where = Some(parser.parse_trim_where()?);
        parser.advance_token();
        let expr = Box::new(parser.parse_expr()?);
        parser.expect_token(&Token::RParen)?;
        Ok(Expr::Trim {
            expr,
            trim_where,
            trim_what: None,
            trim_characters: None,
        })
    })
}

fn cast(parser: &mut Parser, dialect: Dialect, kind: CastKind) -> Parsed<Expr> {
    parser.advance_token();
    parser.expect_token(&Token::LParen)?;
    let expr = Box::new(parser.parse_expr()?);
    if !take_words(parser, "AS") {
        return parser.expected_ref("AS", parser.peek_token_ref());
    }
    rest_of_cast(parser, dialect, kind, expr)
}

fn rest_of_cast(
    parser: &mut Parser,
    dialect: Dialect,
    kind: CastKind,
    expr: Box<Expr>,
) -> Parsed<Expr> {
    let data_type = cast_type(parser, dialect)?;
    if take_words(parser, "CHARACTER SET") || take_words(parser, "CHARSET") {
        check_charset(&parser.parse_identifier()?.value)?;
    }
    parser.expect_token(&Token::RParen)?;
    Ok(Expr::Cast {
        kind,
        expr,
        data_type,
        format: None,
    })
}

/// One of our types travels as its text, which the planner reads again.
fn cast_type(parser: &mut Parser, dialect: Dialect) -> Parsed<DataType> {
    if is_word(&parser.peek_token_ref().token, "INTERVAL") {
        return parser.parse_data_type();
    }
    // In a cast, MySQL's DATETIME and TIME are whole seconds.
    let [first, second] = parser.peek_tokens_ref().map(|token| &token.token);
    let is_whole = dialect == Dialect::MySql
        && (is_word(first, "DATETIME") || is_word(first, "TIME"))
        && *second == Token::RParen;
    let mut declared = types::declared(parser, dialect)?;
    if is_whole {
        declared.limit = Some(upfuse_storage::Limit::SecondDigits(0));
    }
    let name = declared.to_sql();
    Ok(DataType::Custom(vec![Ident::new(name)].into(), Vec::new()))
}

/// `{'a': 1}` is a tuple with named fields, and a map if any key is not a name or a string.
fn braces(parser: &mut Parser) -> Parsed<Expr> {
    parser.advance_token();
    let entry = |parser: &mut Parser| {
        // A full expression would take the colon for a JSON path.
        let key = Box::new(parser.parse_subexpr(GenericDialect.prec_value(Precedence::Period))?);
        parser.expect_token(&Token::Colon)?;
        Ok(MapEntry {
            key,
            value: Box::new(parser.parse_expr()?),
        })
    };
    let entries = parser.parse_comma_separated0(entry, Token::RBrace)?;
    parser.expect_token(&Token::RBrace)?;
    let field_name = |entry: &MapEntry| match entry.key.as_ref() {
        Expr::Identifier(name) => Some(name.clone()),
        Expr::Value(literal) => match &literal.value {
            Value::SingleQuotedString(name) => Some(Ident::with_quote('\'', name)),
            _ => None,
        },
        _ => None,
    };
    Ok(
        match entries.iter().map(field_name).collect::<Option<Vec<_>>>() {
            Some(names) if !names.is_empty() => {
                let fields = names.into_iter().zip(entries);
                Expr::Dictionary(
                    fields
                        .map(|(key, entry)| DictionaryField {
                            key,
                            value: entry.value,
                        })
                        .collect(),
                )
            }
            _ => Expr::Map(Map { entries }),
        },
    )
}
