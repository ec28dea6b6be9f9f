//! Parses PARTITION BY, and the forms of ALTER TABLE that work on partitions.

use super::tokens::{Token, Tokens};
use super::{Dialect, table_name};
use crate::mysql::schema::{Function, Partition, Partitioning, TableName, Value, parse_time};

const FUNCTIONS: [(&str, Function); 4] = [
    ("YEAR", Function::Year),
    ("TO_DAYS", Function::ToDays),
    ("TO_SECONDS", Function::ToSeconds),
    ("UNIX_TIMESTAMP", Function::UnixTimestamp),
];

pub(super) const VERBS: &[&str] = &[
    "ADD PARTITION",
    "DROP PARTITION",
    "TRUNCATE PARTITION",
    "REORGANIZE PARTITION",
    "EXCHANGE PARTITION",
    "CONVERT PARTITION",
    "CONVERT TABLE",
];

#[derive(Debug)]
pub(in crate::mysql) enum PartitionChange {
    /// The same rows in other partitions. `None` if there are none, or no bounds that we know.
    Repartition(Option<Partitioning>),
    Add(Vec<Partition>),
    Drop(Vec<String>),
    Truncate(Vec<String>),
    TruncateAll,
    Reorganize(Vec<String>, Vec<Partition>),
    /// The partition and the table swap their rows.
    Exchange(String, TableName),
    /// MariaDB makes a table of a partition, or a partition of a table.
    Detach(String, TableName),
    Attach(Partition, TableName),
}

impl PartitionChange {
    pub fn other_table(&self) -> Option<&TableName> {
        match self {
            Self::Exchange(_, table) | Self::Detach(_, table) | Self::Attach(_, table) => {
                Some(table)
            }
            _ => None,
        }
    }
}

/// What a statement's PARTITION BY says, if it has one whose bounds can be of use.
pub(super) fn partitioning(statement: Tokens, dialect: &Dialect) -> Option<Partitioning> {
    let mut tokens = statement.after_each("PARTITION BY").next()?;
    let is_range = tokens.eat("RANGE");
    (is_range || tokens.eat("LIST")).then_some(())?;
    tokens.eat("COLUMNS");
    let mut by = tokens.group()?;
    let mut function = None;
    if let Some((found, argument)) = call(by) {
        (function, by) = (Some(found), argument);
    }
    let columns = names(by)?;
    // Subpartitions come before the list, and lie within the partitions.
    let mut list = tokens.group();
    while !list.is_some_and(|list| list.sees_any(&["PARTITION"])) {
        tokens.take()?;
        list = tokens.group();
    }
    Some(Partitioning {
        columns,
        function,
        is_range,
        partitions: partitions(list?, dialect)?,
    })
}

/// Reads from one of `VERBS` to the end of the statement.
pub(super) fn change(mut tokens: Tokens, dialect: &Dialect) -> Option<PartitionChange> {
    let verb = VERBS.iter().find(|verb| tokens.eat(verb))?;
    Some(match *verb {
        "ADD PARTITION" => match tokens.group().and_then(|list| partitions(list, dialect)) {
            Some(added) => PartitionChange::Add(added),
            None => PartitionChange::Repartition(None),
        },
        "DROP PARTITION" => PartitionChange::Drop(names(tokens)?),
        "TRUNCATE PARTITION" if tokens.sees_any(&["ALL"]) => PartitionChange::TruncateAll,
        "TRUNCATE PARTITION" => PartitionChange::Truncate(names(tokens)?),
        "REORGANIZE PARTITION" => {
            let (old, mut rest) = tokens.split_at("INTO")?;
            PartitionChange::Reorganize(names(old)?, partitions(rest.group()?, dialect)?)
        }
        "EXCHANGE PARTITION" => {
            let name = tokens.name()?;
            tokens.expect("WITH TABLE")?;
            PartitionChange::Exchange(name, table_name(&mut tokens, dialect)?)
        }
        "CONVERT PARTITION" => {
            let name = tokens.name()?;
            tokens.expect("TO TABLE")?;
            PartitionChange::Detach(name, table_name(&mut tokens, dialect)?)
        }
        _ => {
            let table = table_name(&mut tokens, dialect)?;
            tokens.expect("TO")?;
            PartitionChange::Attach(partition(tokens, dialect)?, table)
        }
    })
}

fn names(tokens: Tokens) -> Option<Vec<String>> {
    let name = |mut item: Tokens| item.name().filter(|_| item.is_empty());
    tokens.items().into_iter().map(name).collect()
}

fn partitions(list: Tokens, dialect: &Dialect) -> Option<Vec<Partition>> {
    let items = list.items().into_iter();
    items.map(|item| partition(item, dialect)).collect()
}

fn partition(mut tokens: Tokens, dialect: &Dialect) -> Option<Partition> {
    tokens.expect("PARTITION")?;
    let name = tokens.name()?;
    let tuple = |values: Tokens| {
        values
            .items()
            .into_iter()
            .map(|it| value(it, dialect))
            .collect()
    };
    let tuples = if tokens.eat("VALUES LESS THAN MAXVALUE") {
        vec![vec![Value::Highest]]
    } else if tokens.eat("VALUES LESS THAN") {
        vec![tuple(tokens.group()?)]
    } else if tokens.eat("VALUES IN") {
        let member = |item: Tokens| {
            let mut rest = item;
            tuple(rest.group().filter(|_| rest.is_empty()).unwrap_or(item))
        };
        tokens.group()?.items().into_iter().map(member).collect()
    } else {
        vec![vec![Value::Unknown]]
    };
    Some(Partition { name, tuples })
}

fn value(tokens: Tokens, dialect: &Dialect) -> Value {
    let called = || {
        let (function, argument) = call(tokens)?;
        let [Token::Text(text)] = argument.0 else {
            return None;
        };
        let is_sure = dialect.is_in_utc || function != Function::UnixTimestamp;
        Some(
            function
                .of(parse_time(text).filter(|_| is_sure)?)
                .to_string(),
        )
    };
    match tokens.0 {
        [_] if tokens.sees_any(&["MAXVALUE"]) => Value::Highest,
        [_] if tokens.sees_any(&["NULL"]) => Value::Null,
        [Token::Number(text) | Token::Text(text)] => Value::Written(text.clone()),
        [Token::Symbol('-'), Token::Number(digits)] => Value::Written(format!("-{digits}")),
        _ => called().map_or(Value::Unknown, Value::Written),
    }
}

/// The function and its argument, if `tokens` are nothing but a call of one that we know.
fn call(mut tokens: Tokens) -> Option<(Function, Tokens)> {
    let (_, function) = FUNCTIONS.into_iter().find(|(name, _)| tokens.eat(name))?;
    Some((function, tokens.group().filter(|_| tokens.is_empty())?))
}
