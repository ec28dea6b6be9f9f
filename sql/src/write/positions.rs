//! `SELECT *` and COPY fill columns by position, in an order that the file chose and the statement
//! does not show. They are refused where the file's first row says that this is wrong.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{
    Cte, Query, Select, SelectItem, SelectItemQualifiedWildcardKind, SetExpr, TableFactor,
};
use upfuse_formats::input::Input;
use upfuse_storage::error::Detail;
use upfuse_storage::{ColumnType, TableName};
use upfuse_syntax::Columns;

use super::columns::find_column;
use super::matcher::{ColumnMatcher, Targets};
use crate::context::Context;
use crate::error::{Result, invalid};
use crate::plan::Planner;

/// Each WITH query may read the one before it twice, which doubles the paths to follow.
const MAX_CTES_ENTERED: usize = 1024;

/// `names` are the columns that a wildcard over `files` gave, and `targets` those that they fill.
pub(crate) fn check_positions(
    files: &[Arc<Input>],
    names: &[String],
    targets: &Targets,
    matcher: &ColumnMatcher,
) -> Result<()> {
    if matches!(matcher.columns, Columns::ByName) {
        return Ok(());
    }
    let (definition, columns) = (matcher.definition, &matcher.definition.columns);
    // Several files may have a column of one name; the message is for the one with just these.
    let mut files = files.to_vec();
    files.sort_by_key(|input| {
        !input
            .schema()
            .fields()
            .iter()
            .map(|field| field.name())
            .eq(names)
    });
    for input in files {
        let schema = input.schema();
        let has = |name: &str| {
            let mut fields = schema.fields().iter();
            fields.any(|field| field.name().to_lowercase() == name.to_lowercase())
        };
        let pairs = names.iter().zip(targets).filter(|(name, _)| has(name));
        let filled = Vec::from_iter(pairs.filter_map(|(name, target)| Some((name, (*target)?))));
        let is_misplaced = |&&(name, target): &&(&String, usize)| {
            find_column(definition, name).is_some_and(|named| named != target)
        };
        if let Some((name, target)) = filled.iter().find(is_misplaced) {
            let file = input.files().first().map(|(file, _)| file.name.clone());
            let message = format!(
                "{}: by position, its column {name} would fill the column {}; match the columns \
                 BY NAME, as in INSERT INTO t BY NAME SELECT *, or select them one by one",
                file.unwrap_or_default(),
                columns[*target].name
            );
            return Err(invalid(message).with_detail(Detail::ValueCount));
        }
        let is_named =
            |name: &str| find_column(definition, name).is_some() || matcher.is_in_condition(name);
        let refuses_words = |name: &str| {
            let mut targets = filled
                .iter()
                .filter(|(own, _)| own.to_lowercase() == name.to_lowercase());
            targets.any(|(_, target)| {
                !matches!(
                    columns[*target].column_type,
                    ColumnType::String | ColumnType::Json
                )
            })
        };
        if !filled.is_empty()
            && !schema.fields().iter().any(|field| is_named(field.name()))
            && let Some(file) = input.assumed_header(refuses_words)
        {
            return Err(invalid(format!(
                "{file}: the first row names no column of the table, and would do as a row of \
                 values; say whether it is the header with SET input_header = 'no' or 'yes'"
            )));
        }
    }
    Ok(())
}

/// Checks each branch of a planned query that takes a file's columns by a wildcard. `names` are the
/// columns of the whole.
pub(crate) fn check_query_positions(
    context: &Context,
    query: &Query,
    names: &[String],
    targets: &Targets,
    matcher: &ColumnMatcher,
) -> Result<()> {
    let files = context.files.opened();
    if files.is_empty() || matches!(matcher.columns, Columns::ByName) {
        return Ok(());
    }
    let mut wildcards = Wildcards {
        context,
        ctes: Vec::new(),
        branches: Vec::new(),
        ctes_entered: 0,
    };
    wildcards.of_query(query);
    let branches = wildcards.branches;
    if branches.first().is_some_and(|first| first.has_wildcard) {
        check_positions(&files, names, targets, matcher)?;
    }
    // The first branch names the columns of a UNION, so the others are planned alone for theirs.
    for branch in branches.iter().skip(1).filter(|branch| branch.has_wildcard) {
        let with = Vec::from_iter(branch.ctes.iter().map(ToString::to_string)).join(", ");
        let with = if with.is_empty() {
            with
        } else {
            format!("WITH {with}")
        };
        let alone = upfuse_syntax::query(&format!("{with} {}", branch.select));
        let planned = alone
            .ok()
            .and_then(|alone| Planner::new(context).query(&alone).ok());
        let Some(schema) = planned.and_then(|planned| planned.schema(context).ok()) else {
            continue;
        };
        let own = Vec::from_iter(schema.fields().iter().map(|field| field.name().clone()));
        if own.len() == names.len() {
            check_positions(&files, &own, targets, matcher)?;
        }
    }
    Ok(())
}

/// A SELECT whose columns reach the result in its own order.
struct Branch<'a> {
    select: &'a Select,
    ctes: Vec<&'a Cte>,
    /// Whether a wildcard of it covers a file.
    has_wildcard: bool,
}

/// Follows wildcards down through subqueries, WITH and UNION.
struct Wildcards<'a> {
    context: &'a Context<'a>,
    /// Those in scope, the innermost last.
    ctes: Vec<&'a Cte>,
    branches: Vec<Branch<'a>>,
    ctes_entered: usize,
}

impl<'a> Wildcards<'a> {
    fn of_query(&mut self, query: &'a Query) {
        let outer = self.ctes.len();
        self.ctes
            .extend(query.with.iter().flat_map(|with| &with.cte_tables));
        self.of_body(&query.body);
        self.ctes.truncate(outer);
    }

    fn of_body(&mut self, body: &'a SetExpr) {
        match body {
            SetExpr::Query(query) => self.of_query(query),
            SetExpr::SetOperation {
                left,
                right,
                set_quantifier,
                ..
            } => {
                self.of_body(left);
                if !set_quantifier.to_string().ends_with("BY NAME") {
                    self.of_body(right);
                }
            }
            SetExpr::Select(select) => self.of_select(select),
            _ => {}
        }
    }

    fn of_select(&mut self, select: &'a Select) {
        let own = self.branches.len();
        self.branches.push(Branch {
            select,
            ctes: self.ctes.clone(),
            has_wildcard: false,
        });
        let tables = select.from.iter().flat_map(|table| {
            let joined = table.joins.iter().map(|join| &join.relation);
            std::iter::once(&table.relation).chain(joined)
        });
        // A query that starts with FROM and has no list selects everything.
        let items = &select.projection;
        let is_covered =
            |table: &&TableFactor| items.is_empty() || items.iter().any(|item| covers(item, table));
        for table in tables.filter(is_covered) {
            let first = self.branches.len();
            let is_file = self.of_table(table);
            // The first branch of a subquery shows in this one's names.
            let inner = (first < self.branches.len()).then(|| self.branches.remove(first));
            self.branches[own].has_wildcard |=
                is_file || inner.is_some_and(|inner| inner.has_wildcard);
        }
    }

    /// Returns whether it is a file itself, or a view, which may pass on the columns of one.
    fn of_table(&mut self, table: &'a TableFactor) -> bool {
        match table {
            TableFactor::Derived { subquery, .. } => self.of_query(subquery),
            TableFactor::Table { name, args, .. } => {
                let mut parts = name.0.iter().rev().filter_map(|part| part.as_ident());
                let Some(table) = parts.next().map(|part| &part.value) else {
                    return false;
                };
                let database = parts
                    .next()
                    .map_or(&self.context.settings.database, |part| &part.value);
                let lower = table.to_lowercase();
                let is_named = |cte: &&Cte| cte.alias.name.value.to_lowercase() == lower;
                let Some(position) = self.ctes.iter().rposition(is_named) else {
                    return match args {
                        Some(_) => lower.starts_with("read_"),
                        None => self
                            .context
                            .other_table(&TableName::new(database, table))
                            .is_err(),
                    };
                };
                // Only earlier ones are in scope within it, which also ends a recursion.
                let (cte, later) = (self.ctes[position], self.ctes.split_off(position));
                if cte.alias.columns.is_empty() && self.ctes_entered < MAX_CTES_ENTERED {
                    self.ctes_entered += 1;
                    self.of_query(&cte.query);
                }
                self.ctes.extend(later);
            }
            _ => {}
        }
        false
    }
}

/// Whether `item` is a wildcard that may stand for the columns of `table` under their own names.
fn covers(item: &SelectItem, table: &TableFactor) -> bool {
    let (TableFactor::Table { alias, .. } | TableFactor::Derived { alias, .. }) = table else {
        return false;
    };
    if alias
        .as_ref()
        .is_some_and(|alias| !alias.columns.is_empty())
    {
        return false;
    }
    match item {
        SelectItem::Wildcard(_) => true,
        SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), _) => {
            let qualifier = name.0.last().and_then(|part| part.as_ident());
            let qualifier = qualifier
                .map(|it| it.value.to_lowercase())
                .unwrap_or_default();
            match alias {
                Some(alias) => alias.name.value.to_lowercase() == qualifier,
                None => table.to_string().to_lowercase().contains(&qualifier),
            }
        }
        _ => false,
    }
}
