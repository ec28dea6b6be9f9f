//! Parses logged statements as far as they affect mirrored rows.
//!
//! The server has accepted each statement already, so nothing is checked here. What is not known
//! word for word makes a statement unclear, and its tables are copied again. A general SQL parser
//! would not do: it must know both servers' ALTER TABLE, their comments that run, and `sql_mode`.

mod access;
mod alter;
mod column;
mod constraint;
mod create;
mod expression;
mod functions;
mod grants;
mod partition;
mod tokens;

pub(super) use self::access::Access;
pub(super) use self::alter::{Clause, Placement};
pub(super) use self::constraint::Constraint;
pub(super) use self::create::TableDraft;
pub(super) use self::expression::session_dependence;
pub(super) use self::grants::shows_triggers;
pub(super) use self::partition::PartitionChange;
use self::tokens::{Lexer, Token, Tokens};
use super::schema::{Scope, TableName};

/// The words after CREATE, ALTER or DROP that start something without mirrored rows.
const OTHER_OBJECTS: &[&str] = &[
    "AGGREGATE",
    "ALGORITHM",
    "DEFINER",
    "EVENT",
    "FUNCTION",
    "INSTANCE",
    "LOGFILE",
    "PACKAGE",
    "PROCEDURE",
    "RESOURCE",
    "ROLE",
    "SEQUENCE",
    "SERVER",
    "SPATIAL REFERENCE",
    "SQL SECURITY",
    "TABLESPACE",
    "TEMPORARY",
    "TRIGGER",
    "UNDO",
    "USER",
    "VIEW",
];
const HARMLESS_VERBS: &[&str] = &[
    "ANALYZE",
    "FLUSH",
    "GRANT",
    "INSTALL",
    "REPAIR",
    "REVOKE",
    "UNINSTALL",
    "RENAME USER",
    "SET PASSWORD",
    "SET DEFAULT ROLE",
];
/// The words that can stand between UPDATE or INSERT and the table.
const WRITE_OPTIONS: &[&str] = &["LOW_PRIORITY", "HIGH_PRIORITY", "IGNORE", "INTO"];

/// The session's state, as far as it changes what a statement means.
#[derive(Clone, Debug)]
pub(super) struct Dialect {
    pub database: String,
    pub is_mariadb: bool,
    pub stores_lowercase: bool,
    pub has_ansi_quotes: bool,
    pub has_escapes: bool,
    pub is_real_float: bool,
    /// Before version 9, MySQL ignores a REFERENCES that is written with its column.
    pub has_inline_references: bool,
    /// If not, a TIMESTAMP is NOT NULL and may take the time as its default without saying so.
    pub has_plain_timestamps: bool,
    /// If not, an ENUM or SET may have labels that its collation calls equal.
    pub is_strict: bool,
    /// MySQL copies a table's TIMESTAMPs by way of the session's local time, in which an hour can
    /// come twice.
    pub may_shift_timestamps: bool,
    /// Whether the statement used the session's time zone, and that is UTC.
    pub is_in_utc: bool,
    /// From 8.0.30 on, ALTER keeps a generated invisible primary key in the first place.
    pub keeps_row_id_first: bool,
    /// What a new database takes.
    pub server_charset: String,
}

impl Dialect {
    pub fn plain(scope: &Scope, database: &str) -> Self {
        Self {
            database: database.into(),
            is_mariadb: scope.is_mariadb,
            stores_lowercase: scope.stores_lowercase,
            has_ansi_quotes: false,
            has_escapes: true,
            is_real_float: false,
            has_inline_references: scope.is_mariadb || scope.version >= (9, 0),
            is_in_utc: false,
            keeps_row_id_first: scope.version > (8, 0),
            has_plain_timestamps: true,
            is_strict: true,
            may_shift_timestamps: false,
            server_charset: String::new(),
        }
    }
}

#[derive(Debug)]
pub(super) enum Statement {
    Harmless,
    Create {
        name: TableName,
        body: Body,
        may_exist: bool,
    },
    Drop(Vec<TableName>),
    Rename(Vec<(TableName, TableName)>),
    Truncate(TableName),
    /// OPTIMIZE, which may compute or convert values again.
    Rebuild(Vec<TableName>),
    Alter {
        name: TableName,
        clauses: Vec<Clause>,
    },
    /// It may have done anything to the tables `old`, and made the tables `new`.
    Unclear {
        old: Vec<TableName>,
        new: Vec<TableName>,
    },
    Database {
        name: String,
        drops: bool,
        charset: Option<String>,
        /// Such a CREATE is logged even if the database was there, and then changes nothing.
        may_exist: bool,
    },
    /// It may remove a trigger or a view, which earlier statements may have written through.
    DropsCode,
    /// Anything else, which may have changed rows without logging them.
    Write(Access),
}

#[derive(Debug)]
pub(super) enum Body {
    Defined(TableDraft),
    Like(TableName),
    /// A query fills it, whose rows are not logged.
    Filled(Access),
    Unclear,
}

impl Statement {
    /// The tables that it may change or make.
    pub fn tables(&self) -> (Vec<TableName>, Vec<TableName>) {
        match self {
            Self::Create { name, .. } => (Vec::new(), vec![name.clone()]),
            Self::Drop(names) | Self::Rebuild(names) => (names.clone(), Vec::new()),
            Self::Rename(pairs) => pairs.iter().cloned().unzip(),
            Self::Truncate(name) => (vec![name.clone()], Vec::new()),
            Self::Alter { name, clauses } => {
                let new = clauses.iter().filter_map(|clause| match clause {
                    Clause::RenameTable(new) => Some(new.clone()),
                    Clause::Partitions(change) => change.other_table().cloned(),
                    _ => None,
                });
                (vec![name.clone()], new.collect())
            }
            Self::Unclear { old, new } => (old.clone(), new.clone()),
            Self::Harmless | Self::DropsCode | Self::Database { .. } | Self::Write(_) => {
                Default::default()
            }
        }
    }

    /// For a statement that may not have done what it says.
    pub fn into_unclear(self) -> Self {
        match self.tables() {
            (old, new) if old.is_empty() && new.is_empty() => self,
            (old, new) => Self::Unclear { old, new },
        }
    }
}

pub(super) fn parse(sql: &str, dialect: &Dialect) -> Statement {
    let mut tokens: Vec<_> = Lexer::new(sql, dialect).collect();
    while tokens.pop_if(|last| *last == Token::Symbol(';')).is_some() {}
    let mut tokens = Tokens(&tokens);
    if !tokens.eat("SET STATEMENT") {
        return statement_or_write(tokens, dialect);
    }
    // MariaDB ran it under settings of its own.
    let inner = tokens.after_each("FOR").next();
    match inner {
        Some(inner) => statement_or_write(inner, dialect).into_unclear(),
        None => Statement::Write(Access::opaque()),
    }
}

fn statement_or_write(tokens: Tokens, dialect: &Dialect) -> Statement {
    statement(tokens, dialect).unwrap_or_else(|| Statement::Write(Access::of(tokens, dialect)))
}

/// The table that an UPDATE or INSERT names first. `sql` may be cut short.
pub(super) fn updated_table(sql: &str, dialect: &Dialect) -> Option<TableName> {
    let tokens: Vec<_> = Lexer::new(sql, dialect).take(10).collect();
    let mut tokens = Tokens(&tokens);
    tokens.eat_any(&["UPDATE", "INSERT"]).then_some(())?;
    while tokens.eat_any(WRITE_OPTIONS) {}
    table_name(&mut tokens, dialect).filter(|_| !tokens.is_empty())
}

fn statement(mut tokens: Tokens, dialect: &Dialect) -> Option<Statement> {
    if tokens.eat("OPTIMIZE") {
        tokens.eat_any(&["TABLE", "TABLES"]).then_some(())?;
        return table_names(tokens, dialect).map(Statement::Rebuild);
    }
    if tokens.is_empty() || tokens.sees_any(HARMLESS_VERBS) {
        return Some(Statement::Harmless);
    }
    if tokens.eat("TRUNCATE") {
        tokens.eat("TABLE");
        return table_name(&mut tokens, dialect).map(Statement::Truncate);
    }
    if tokens.eat_any(&["RENAME TABLE", "RENAME TABLES"]) {
        return rename(tokens, dialect);
    }
    let verbs = ["CREATE OR REPLACE", "CREATE", "ALTER", "DROP"];
    let verb = verbs.into_iter().find(|verb| tokens.eat(verb))?;
    tokens.eat("ONLINE");
    if tokens.sees_any(OTHER_OBJECTS) {
        let drops = verb == "DROP" && tokens.sees_any(&["TRIGGER", "VIEW"]);
        return Some(
            match drops || (verb == "CREATE OR REPLACE" && tokens.has("TRIGGER")) {
                true => Statement::DropsCode,
                false => Statement::Harmless,
            },
        );
    }
    if tokens.eat_any(&["DATABASE", "SCHEMA"]) {
        return database(verb, tokens, dialect);
    }
    match verb {
        "ALTER" => alter::alter_table(tokens, dialect),
        "DROP" if tokens.eat_any(&["TABLE", "TABLES"]) => {
            tokens.eat("IF EXISTS");
            table_names(tokens, dialect).map(Statement::Drop)
        }
        "DROP" => alter::drop_index(tokens, dialect),
        _ if tokens.eat("TABLE") => create::create_table(tokens, dialect),
        "CREATE" => alter::create_index(tokens, dialect),
        _ => alter::create_index(tokens, dialect).map(Statement::into_unclear),
    }
}

fn rename(mut tokens: Tokens, dialect: &Dialect) -> Option<Statement> {
    let may_lack = tokens.eat("IF EXISTS");
    let pair = |mut item: Tokens| {
        let old = table_name(&mut item, dialect)?;
        skip_wait(&mut item);
        item.expect("TO")?;
        Some((old, table_name(&mut item, dialect)?))
    };
    let pairs = tokens.items().into_iter().map(pair);
    let statement = Statement::Rename(pairs.collect::<Option<_>>()?);
    Some(if may_lack {
        statement.into_unclear()
    } else {
        statement
    })
}

fn database(verb: &str, mut tokens: Tokens, dialect: &Dialect) -> Option<Statement> {
    let may_exist = tokens.eat("IF NOT EXISTS");
    tokens.eat("IF EXISTS");
    let options = [
        "DEFAULT",
        "CHARACTER",
        "CHAR",
        "CHARSET",
        "COLLATE",
        "READ ONLY",
    ];
    let name = match verb == "ALTER" && tokens.sees_any(&options) {
        true => dialect.database.clone(),
        false => tokens.name()?,
    };
    let mut charset = None;
    while !tokens.is_empty() {
        match column::eat_charset(&mut tokens, &mut charset) {
            Some(true) => {}
            Some(false) => tokens.skip(),
            // Tables that take it from now on are copied, which tells what it is.
            None => charset = Some("unknown".into()),
        }
    }
    let inherited = Some(dialect.server_charset.clone());
    Some(Statement::Database {
        name,
        drops: matches!(verb, "DROP" | "CREATE OR REPLACE"),
        charset: match verb {
            // Until the database is made again, it has none.
            "DROP" => Some(String::new()),
            "ALTER" => charset,
            _ => charset.or(inherited),
        },
        may_exist,
    })
}

fn table_names(tokens: Tokens, dialect: &Dialect) -> Option<Vec<TableName>> {
    let items = tokens.items().into_iter();
    items
        .map(|mut item| table_name(&mut item, dialect))
        .collect()
}

fn table_name(tokens: &mut Tokens, dialect: &Dialect) -> Option<TableName> {
    let stored = |name: String| match dialect.stores_lowercase {
        true => name.to_lowercase(),
        false => name,
    };
    let first = tokens.name()?;
    let (database, table) = match tokens.eat_symbol('.') {
        true => (first, tokens.name()?),
        false => (dialect.database.clone(), first),
    };
    Some(TableName {
        database: stored(database),
        table: stored(table),
    })
}

/// MariaDB's limit on the wait for a lock.
fn skip_wait(tokens: &mut Tokens) {
    if !tokens.eat("NOWAIT") && tokens.eat("WAIT") {
        tokens.take();
    }
}
