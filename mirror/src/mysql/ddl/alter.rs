//! Parses ALTER TABLE, and CREATE INDEX and DROP INDEX as forms of it.

use super::column::{ColumnDraft, column, default_value, eat_charset};
use super::constraint::{Constraint, constraint, index, starts_constraint};
use super::partition::{self, PartitionChange};
use super::tokens::Tokens;
use super::{Dialect, Statement, skip_wait, table_name};
use crate::mysql::schema::{DefaultValue, PRIMARY, TableName, is_same_name};

/// Options with a value, which change no row.
const IGNORED_OPTIONS: &[&str] = &[
    "ALGORITHM",
    "AUTOEXTEND_SIZE",
    "AUTO_INCREMENT",
    "AVG_ROW_LENGTH",
    "CHECKSUM",
    "COMMENT",
    "COMPRESSION",
    "DELAY_KEY_WRITE",
    "ENCRYPTED",
    "ENCRYPTION",
    "ENCRYPTION_KEY_ID",
    "KEY_BLOCK_SIZE",
    "LOCK",
    "MAX_ROWS",
    "MIN_ROWS",
    "PACK_KEYS",
    "PAGE_COMPRESSED",
    "PAGE_COMPRESSION_LEVEL",
    "ROW_FORMAT",
    "STATS_AUTO_RECALC",
    "STATS_PERSISTENT",
    "STATS_SAMPLE_PAGES",
    "TABLESPACE",
];
/// Clauses that change no row, however they go on.
const IGNORED_CLAUSES: &[&str] = &[
    "ALTER INDEX",
    "ALTER KEY",
    "ALTER CHECK",
    "ALTER CONSTRAINT",
    "DROP CHECK",
    "DISABLE KEYS",
    "ENABLE KEYS",
    "FORCE",
    "WITH VALIDATION",
    "WITHOUT VALIDATION",
    "ANALYZE PARTITION",
    "CHECK PARTITION",
    "COALESCE PARTITION",
    "OPTIMIZE PARTITION",
    "REBUILD PARTITION",
    "REMOVE PARTITIONING",
    "PARTITION BY",
];

/// `old` is always a name from before the statement.
#[derive(Debug)]
pub(in crate::mysql) enum Clause {
    Add {
        column: ColumnDraft,
        placement: Placement,
        may_exist: bool,
    },
    Change {
        old: String,
        column: ColumnDraft,
        placement: Placement,
        may_lack: bool,
    },
    DropColumn {
        old: String,
        may_lack: bool,
    },
    RenameColumn {
        old: String,
        new: String,
    },
    Default {
        old: String,
        default: DefaultValue,
    },
    Visibility {
        old: String,
        is_invisible: bool,
    },
    Partitions(PartitionChange),
    Constrain(Constraint),
    DropIndex(String),
    DropReference(String),
    /// A check, a unique index or a foreign key.
    DropConstraint(String),
    RenameTable(TableName),
    /// The statement renames the table and does more, so the server may do both by a copy.
    MixedRename,
    Unknown,
    /// The default for new columns.
    Charset(String),
    Convert(String),
}

#[derive(Debug, PartialEq)]
pub(in crate::mysql) enum Placement {
    Unspecified,
    First,
    After(String),
}

impl Clause {
    /// A column's names before and after, which may be the same.
    pub fn column_rename(&self) -> Option<(&str, &str)> {
        match self {
            Self::RenameColumn { old, new } => Some((old, new)),
            Self::Change { old, column, .. } => Some((old, &column.name)),
            _ => None,
        }
    }

    pub fn new_name_of(&self, name: &str) -> Option<&str> {
        let (old, new) = self.column_rename()?;
        is_same_name(old, name).then_some(new)
    }
}

/// Reads from after the word ALTER.
pub(super) fn alter_table(mut tokens: Tokens, dialect: &Dialect) -> Option<Statement> {
    // With this word MariaDB deletes the rows that a new key forbids.
    let ignores = tokens.eat("IGNORE");
    tokens.expect("TABLE")?;
    tokens.eat("IF EXISTS");
    let name = table_name(&mut tokens, dialect)?;
    skip_wait(&mut tokens);
    let own = Dialect {
        database: name.database.clone(),
        ..dialect.clone()
    };
    let mut clauses = Vec::new();
    if tokens.has("PARTITION BY") || tokens.has("REMOVE PARTITIONING") {
        let partitioning = partition::partitioning(tokens, dialect);
        clauses.push(Clause::Partitions(PartitionChange::Repartition(
            partitioning,
        )));
    }
    // Such a clause comes last, and has commas of its own.
    let (mut head, mut rest) = (tokens, tokens);
    while !rest.is_empty() && !rest.sees_any(partition::VERBS) {
        rest.skip();
    }
    head.0 = &head.0[..head.0.len() - rest.0.len()];
    let change = partition::change(rest, dialect);
    let is_known = rest.is_empty() || change.is_some();
    clauses.extend(change.map(Clause::Partitions));
    let is_understood = |item| match new_name(item, dialect) {
        Some(new) => {
            clauses.push(Clause::RenameTable(new));
            true
        }
        None => clause(item, &mut clauses, &own).is_some(),
    };
    let is_clear = !ignores && is_known && head.items().into_iter().all(is_understood);
    let clauses_written = tokens.items().len() + usize::from(tokens.has("PARTITION BY"));
    let new_names = || (tokens.items().into_iter()).filter_map(|item| new_name(item, dialect));
    if clauses_written > 1 && new_names().any(|new| new != name) {
        if !is_clear {
            clauses = new_names().map(Clause::RenameTable).collect();
            clauses.push(Clause::Unknown);
        }
        clauses.push(Clause::MixedRename);
        return Some(Statement::Alter { name, clauses });
    }
    if is_clear {
        return Some(Statement::Alter { name, clauses });
    }
    // A partition can be exchanged with a table, or turned into one.
    let others = tokens.after_each("TABLE");
    let others = others.filter_map(|mut rest| table_name(&mut rest, dialect));
    let new = others.chain(new_names());
    Some(Statement::Unclear {
        old: vec![name],
        new: new.collect(),
    })
}

fn new_name(mut item: Tokens, dialect: &Dialect) -> Option<TableName> {
    item.expect("RENAME")?;
    if item.sees_any(&["COLUMN", "INDEX", "KEY"]) {
        return None;
    }
    let _ = item.eat_any(&["TO", "AS"]) || item.eat_symbol('=');
    table_name(&mut item, dialect)
}

fn clause(mut item: Tokens, clauses: &mut Vec<Clause>, dialect: &Dialect) -> Option<()> {
    let tokens = &mut item;
    if tokens.sees_any(IGNORED_CLAUSES) {
        return (!tokens.has("ENGINE")).then_some(());
    }
    if tokens.eat("ADD") {
        add(tokens, clauses, dialect)?;
    } else if tokens.sees_any(&["MODIFY", "CHANGE"]) {
        change(tokens, clauses, dialect)?;
    } else if tokens.eat("DROP") {
        clauses.push(drop_clause(tokens)?);
    } else if tokens.eat("RENAME") {
        let is_column = tokens.eat("COLUMN");
        tokens.eat_any(&["INDEX", "KEY"]);
        let old = tokens.name()?;
        tokens.expect("TO")?;
        let new = tokens.name()?;
        clauses.push(match is_column {
            true => Clause::RenameColumn { old, new },
            // To forget a unique index is safe.
            false => Clause::DropIndex(old),
        });
    } else if tokens.eat("ALTER") {
        tokens.eat("COLUMN");
        let old = tokens.name()?;
        let is_invisible = tokens.eat("SET INVISIBLE");
        if is_invisible || tokens.eat("SET VISIBLE") {
            clauses.push(Clause::Visibility { old, is_invisible });
        } else {
            let default = match tokens.eat("SET DEFAULT") {
                true => default_value(tokens)?,
                false => tokens
                    .expect("DROP DEFAULT")
                    .map(|()| DefaultValue::Absent)?,
            };
            clauses.push(Clause::Default { old, default });
        }
    } else if tokens.eat("CONVERT TO") {
        let mut charset = None;
        while eat_charset(tokens, &mut charset)? {}
        clauses.push(Clause::Convert(charset?));
    } else {
        options(tokens, clauses)?;
    }
    tokens.is_empty().then_some(())
}

fn add(tokens: &mut Tokens, clauses: &mut Vec<Clause>, dialect: &Dialect) -> Option<()> {
    if tokens.sees_any(&["SYSTEM VERSIONING"]) {
        return None;
    }
    tokens.eat("COLUMN");
    let may_exist = tokens.eat("IF NOT EXISTS");
    let items = match tokens.group() {
        Some(list) => list.items(),
        None => vec![Tokens(std::mem::take(&mut tokens.0))],
    };
    for mut item in items {
        let mut constraints = Vec::new();
        if starts_constraint(item) {
            constraints.extend(constraint(item, dialect)?);
        } else {
            clauses.push(Clause::Add {
                column: column(&mut item, &mut constraints, dialect)?,
                placement: placement(&mut item)?,
                may_exist,
            });
        }
        if may_exist && !constraints.is_empty() {
            return None;
        }
        clauses.extend(constraints.into_iter().map(Clause::Constrain));
    }
    Some(())
}

fn change(tokens: &mut Tokens, clauses: &mut Vec<Clause>, dialect: &Dialect) -> Option<()> {
    let keeps_name = tokens.eat("MODIFY");
    tokens.eat("CHANGE");
    tokens.eat("COLUMN");
    let may_lack = tokens.eat("IF EXISTS");
    let old = match keeps_name {
        true => tokens.clone().name()?,
        false => tokens.name()?,
    };
    let mut constraints = Vec::new();
    clauses.push(Clause::Change {
        old,
        column: column(tokens, &mut constraints, dialect)?,
        placement: placement(tokens)?,
        may_lack,
    });
    clauses.extend(constraints.into_iter().map(Clause::Constrain));
    Some(())
}

fn placement(tokens: &mut Tokens) -> Option<Placement> {
    let placement = if tokens.eat("FIRST") {
        Placement::First
    } else if tokens.eat("AFTER") {
        Placement::After(tokens.name()?)
    } else {
        Placement::Unspecified
    };
    tokens.is_empty().then_some(placement)
}

fn drop_clause(tokens: &mut Tokens) -> Option<Clause> {
    if tokens.eat("PRIMARY KEY") {
        return Some(Clause::DropIndex(PRIMARY.into()));
    }
    if tokens.sees_any(&["PARTITION", "SYSTEM VERSIONING", "PERIOD FOR"]) {
        return None;
    }
    let kinds = ["INDEX", "KEY", "FOREIGN KEY", "CONSTRAINT", "COLUMN"];
    let kind = kinds.into_iter().find(|kind| tokens.eat(kind));
    let may_lack = tokens.eat("IF EXISTS");
    let old = tokens.name()?;
    tokens.eat_any(&["RESTRICT", "CASCADE"]);
    Some(match kind {
        Some("INDEX" | "KEY") => Clause::DropIndex(old),
        Some("FOREIGN KEY") => Clause::DropReference(old),
        Some("CONSTRAINT") => Clause::DropConstraint(old),
        _ => Clause::DropColumn { old, may_lack },
    })
}

fn options(tokens: &mut Tokens, clauses: &mut Vec<Clause>) -> Option<()> {
    let mut charset = None;
    while !tokens.is_empty() {
        tokens.eat("DEFAULT");
        if tokens.eat("ENGINE") {
            tokens.value().filter(|engine| engine == "innodb")?;
        } else if tokens.eat_any(IGNORED_OPTIONS) {
            tokens.value()?;
        } else if !eat_charset(tokens, &mut charset)? {
            return None;
        }
    }
    clauses.extend(charset.map(Clause::Charset));
    Some(())
}

/// Reads from after the word CREATE.
pub(super) fn create_index(mut tokens: Tokens, dialect: &Dialect) -> Option<Statement> {
    let is_unique = tokens.eat("UNIQUE");
    tokens.eat_any(&["FULLTEXT", "SPATIAL", "VECTOR"]);
    tokens.expect("INDEX")?;
    let may_exist = tokens.eat("IF NOT EXISTS");
    let index_name = tokens.name();
    let mut tokens = tokens.after_each("ON").next()?;
    let name = table_name(&mut tokens, dialect)?;
    let added = index(tokens, index_name, is_unique).filter(|_| !(may_exist && is_unique));
    Some(match added {
        Some(added) => Statement::Alter {
            name,
            clauses: added.into_iter().map(Clause::Constrain).collect(),
        },
        None => Statement::Unclear {
            old: vec![name],
            new: Vec::new(),
        },
    })
}

/// Reads from after the word DROP.
pub(super) fn drop_index(mut tokens: Tokens, dialect: &Dialect) -> Option<Statement> {
    tokens.expect("INDEX")?;
    tokens.eat("IF EXISTS");
    let clauses = vec![Clause::DropIndex(tokens.name()?)];
    tokens.expect("ON")?;
    let name = table_name(&mut tokens, dialect)?;
    Some(Statement::Alter { name, clauses })
}
