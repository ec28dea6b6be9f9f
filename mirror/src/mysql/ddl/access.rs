//! The tables that a statement names, for a client that logs statements in place of rows.

use super::functions::is_built_in;
use super::tokens::{Token, Tokens};
use super::{Dialect, table_name};
use crate::mysql::schema::TableName;

const OPTIONS: &[&str] = &[
    "LOW_PRIORITY",
    "HIGH_PRIORITY",
    "DELAYED",
    "QUICK",
    "IGNORE",
    "INTO",
];
/// After these, a comma no longer comes before a table.
const LIST_ENDS: &[&str] = &[
    "WHERE",
    "SET",
    "GROUP BY",
    "ORDER BY",
    "HAVING",
    "LIMIT",
    "RETURNING",
    "ON DUPLICATE",
];

#[derive(Debug, Default, PartialEq)]
pub(in crate::mysql) struct Access {
    /// Those that it may write: for UPDATE and DELETE, all that it joins.
    pub written: Vec<TableName>,
    pub read: Vec<TableName>,
    /// Whether it may call a stored function, or is not understood.
    pub is_opaque: bool,
}

/// Where in a statement a list of tokens stands.
#[derive(Clone, Copy, Default)]
struct Place {
    /// FROM starts a list of tables here, and is no part of a function's arguments.
    is_query: bool,
    is_in_list: bool,
    expects_table: bool,
    writes: bool,
    depth: u32,
}

/// Deeper statements count as opaque, which bounds the stack.
const MAX_DEPTH: u32 = 64;

impl Access {
    pub fn opaque() -> Self {
        Self {
            is_opaque: true,
            ..Self::default()
        }
    }

    pub(super) fn of(tokens: Tokens, dialect: &Dialect) -> Self {
        let mut access = Self::default();
        access.is_opaque |= access.statement(tokens, dialect).is_none();
        access
    }

    /// Of what fills a new table, if `tokens` go on from its name.
    pub(super) fn of_query(tokens: Tokens, dialect: &Dialect) -> Option<Self> {
        let start = tokens.0.len() - tokens.after_each("SELECT").next()?.0.len() - 1;
        Some(Self::of(Tokens(&tokens.0[start..]), dialect))
    }

    fn statement(&mut self, mut tokens: Tokens, dialect: &Dialect) -> Option<()> {
        let mut place = Place::default();
        let verbs = ["INSERT", "REPLACE", "LOAD", "UPDATE", "DELETE"];
        let verb = verbs.into_iter().find(|verb| tokens.eat(verb));
        while tokens.eat_any(OPTIONS) {}
        match verb {
            Some("UPDATE") => {
                (place.is_in_list, place.expects_table, place.writes) = (true, true, true)
            }
            Some("DELETE") => (place.is_query, place.writes) = (true, true),
            Some(verb) => {
                if verb == "LOAD" {
                    tokens = tokens.after_each("INTO TABLE").next()?;
                }
                self.written.push(table_name(&mut tokens, dialect)?);
            }
            None => tokens.sees_any(&["SELECT"]).then_some(())?,
        }
        self.walk(tokens, place, dialect)
    }

    fn walk(&mut self, mut tokens: Tokens, mut place: Place, dialect: &Dialect) -> Option<()> {
        let mut is_qualified = false;
        while !tokens.is_empty() && place.depth < MAX_DEPTH {
            let expects_table = std::mem::take(&mut place.expects_table);
            let follows_dot = std::mem::take(&mut is_qualified);
            if let Some(inside) = tokens.group() {
                let inner = Place {
                    is_query: false,
                    is_in_list: expects_table,
                    expects_table,
                    depth: place.depth + 1,
                    ..place
                };
                self.walk(inside, inner, dialect)?;
            } else if tokens.eat_symbol('.') {
                is_qualified = true;
            } else if follows_dot {
                // Any word can be a column's name here, and a call is of a stored function.
                tokens.take();
                self.is_opaque |= tokens.clone().group().is_some();
            } else if tokens.eat("SELECT") {
                (place.is_query, place.is_in_list, place.writes) = (true, false, false);
            } else if tokens.eat_any(&["JOIN", "TABLE"])
                || (place.is_query && tokens.eat("FROM"))
                || (place.is_in_list && (tokens.eat_symbol(',') || tokens.eat("STRAIGHT_JOIN")))
                || (place.is_query && place.writes && is_using_tables(&mut tokens))
            {
                (place.is_in_list, place.expects_table) = (true, true);
            } else if tokens.eat_any(LIST_ENDS) {
                place.is_in_list = false;
            } else if expects_table && !tokens.eat("DUAL") {
                let list = if place.writes {
                    &mut self.written
                } else {
                    &mut self.read
                };
                list.push(table_name(&mut tokens, dialect)?);
            } else if !expects_table {
                let token = tokens.take()?;
                self.is_opaque |= tokens.clone().group().is_some()
                    && match token {
                        Token::Word(word) => !is_built_in(word),
                        other => matches!(other, Token::Quoted(_)),
                    };
            }
        }
        tokens.is_empty().then_some(())
    }
}

/// Takes the USING of a DELETE, and not that of a join.
fn is_using_tables(tokens: &mut Tokens) -> bool {
    let mut rest = *tokens;
    let is_join = |list: Tokens| list.0.len() == 1;
    rest.eat("USING") && !rest.group().is_some_and(is_join) && tokens.eat("USING")
}

#[cfg(test)]
mod tests {
    use super::super::{Statement, parse};
    use super::*;
    use crate::mysql::schema::Scope;

    #[test]
    fn written_tables_are_told_from_read_ones() {
        let cases = [
            (
                "REPLACE INTO `p`.`sums` (db, crc) SELECT 'a', COALESCE(LOWER(CONV(BIT_XOR(CAST(CRC32(\
                 CONCAT_WS('#', `id`, convert(`v` using utf8mb4), CONCAT(ISNULL(`v`)))) AS UNSIGNED)), \
                 10, 16)), 0) FROM `t` FORCE INDEX(`PRIMARY`) WHERE ((`id` >= '1')) /*checksum chunk*/",
                "p.sums < d.t",
            ),
            (
                "INSERT IGNORE a VALUES (1, EXTRACT(DAY FROM x)), (2, 3)",
                "d.a < ",
            ),
            (
                "INSERT a SELECT * FROM b, c ON DUPLICATE KEY UPDATE x = 1, y = 2",
                "d.a < d.b d.c",
            ),
            (
                "UPDATE a x JOIN (b, e.c) ON x.set = 1, f SET x.v = (SELECT 1 FROM g), w = 1",
                "d.a d.b e.c d.f < d.g",
            ),
            (
                "UPDATE a, (SELECT 1 FROM b) s, c SET v = 1",
                "d.a d.c < d.b",
            ),
            (
                "DELETE x FROM a x, b WHERE v IN (SELECT v FROM c)",
                "d.a d.b < d.c",
            ),
            (
                "DELETE FROM x USING a AS x JOIN b USING (v)",
                "d.x d.a d.b < ",
            ),
            (
                "LOAD DATA INFILE 'f' INTO TABLE a FIELDS TERMINATED BY ',' (x, y)",
                "d.a < ",
            ),
            ("INSERT a VALUES (f(1))", "opaque"),
            ("UPDATE a SET v = e.abs(1)", "opaque"),
            ("SELECT `e`.`f`()", "opaque"),
            ("WITH c AS (SELECT 1) DELETE FROM a", "opaque"),
        ];
        for (sql, expected) in cases {
            let Statement::Write(access) = parse(sql, &Dialect::plain(&Scope::default(), "d"))
            else {
                panic!("{sql}");
            };
            let list = |names: &[TableName]| {
                let names = names
                    .iter()
                    .map(|it| format!("{}.{}", it.database, it.table));
                names.collect::<Vec<_>>().join(" ")
            };
            let found = format!("{} < {}", list(&access.written), list(&access.read));
            assert_eq!(
                if access.is_opaque { "opaque" } else { &found },
                expected,
                "{sql}"
            );
        }
    }
}
