//! CREATE TABLE, and the parts of a definition that ALTER TABLE shares.

use arrow::datatypes::Schema;
use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Query,
};
use upfuse_formats::input::parse_switch;
use upfuse_storage::replace::WriteMode;
use upfuse_storage::{
    ClusterTerm, ColumnDefinition, ColumnType, Retention, TableDefinition, TableName,
};
use upfuse_syntax::{
    self as parse, Cell, Column, Columns, CreateTable, Dialect, OnExists, StoredExpr,
};

use super::effect::Effect;
use crate::context::Context;
use crate::convert::Converter;
use crate::error::{Failure, Result, invalid, unsupported};
use crate::plan::{self, Order, Planner};
use crate::write::{
    self, ColumnMatcher, DefaultValue, InputRows, RowBuilder, RunMode, column_position,
    file_schema, find_column, literals,
};
use crate::{scan, system};

/// Options that tune Databend or MySQL and cannot change a result. They are kept, and shown again.
const HINTS: &[&str] = &[
    "approx_distinct_columns",
    "block_per_segment",
    "block_size_threshold",
    "bloom_index_columns",
    "bloom_index_type",
    "change_tracking",
    "charset",
    "comment",
    "compression",
    "data_page_bytes",
    "data_page_rows",
    "enable_auto_analyze",
    "enable_auto_vacuum",
    "enable_parquet_dictionary",
    "file_size",
    "row_format",
    "row_per_page",
    "storage_format",
];

pub(super) fn table(context: &Context, create: &CreateTable) -> Result<Effect> {
    let name = context.resolve(&create.name);
    system::refuse_change(&name.database)?;
    let is_taken = context.transaction.entry(&name).is_some();
    if is_taken && create.on_exists == OnExists::Keep {
        return Ok(Effect::Done);
    }
    // Planned first, so that it reads the table that this one replaces.
    let query = create
        .query
        .as_ref()
        .map(|query| Planner::new(context).query(query))
        .transpose()?;
    let is_by_name = context.settings.dialect() == Dialect::MySql && !create.columns.is_empty();
    let mut definition = match (&create.like, &query) {
        (Some(like), _) => {
            let mut definition = context.other_table(&context.resolve(like))?.definition();
            definition.options.remove("engine");
            if create.is_temporary {
                definition.options.remove("publish");
            }
            definition
        }
        (None, Some(query)) if create.columns.is_empty() => {
            let mut definition = TableDefinition::new(query.columns(context)?);
            for input in context.files.opened() {
                write::mark_untyped(&mut definition, &input);
            }
            definition
        }
        (None, _) => TableDefinition::new(
            create
                .columns
                .iter()
                .map(|parsed| column(context, parsed))
                .collect::<Result<_>>()?,
        ),
    };
    if let Some(query) = query.as_ref().filter(|_| is_by_name) {
        add_selected(&mut definition, query.columns(context)?);
    }
    if !create.primary_key.is_empty() {
        definition.primary_key.clone_from(&create.primary_key);
    }
    if !create.cluster_by.is_empty() {
        definition.cluster_by = cluster_key(&definition, &create.cluster_by)?;
    }
    for (option, value) in &create.options {
        set_option(&mut definition, option, value)?;
    }
    check_options(&definition)?;
    match is_taken && create.on_exists == OnExists::Replace {
        true => context.transaction.replace_table(&name, &definition)?,
        false => context.transaction.create_table(&name, &definition)?,
    }
    if let Some(first) = create.auto_increment {
        context
            .transaction
            .restart_auto_increment(&name, first.saturating_sub(1))?;
    }
    let Some(query) = query else {
        return Ok(Effect::Done);
    };
    let rows = InputRows::of_query(context, &query, Order::Any)?;
    let columns = if is_by_name {
        Columns::ByName
    } else {
        Columns::All
    };
    let written = create
        .query
        .as_deref()
        .filter(|_| !create.columns.is_empty());
    fill(context, &name, &columns, rows, written).map(Effect::Written)
}

/// As in MySQL, the columns that are only declared come first, and then the query's in its order.
fn add_selected(definition: &mut TableDefinition, selected: Vec<ColumnDefinition>) {
    let mut last = Vec::new();
    for column in selected {
        let declared = find_column(definition, &column.name);
        last.push(declared.map_or(column, |position| definition.columns.remove(position)));
    }
    definition.columns.append(&mut last);
}

/// `query` is given where the table does not take its columns from it.
fn fill(
    context: &Context,
    name: &TableName,
    columns: &Columns,
    rows: InputRows,
    query: Option<&Query>,
) -> Result<upfuse_storage::WriteReport> {
    let definition = write::writable(context, name)?;
    let (matcher, names) = (
        ColumnMatcher::new(name, &definition, columns, None),
        rows.names(),
    );
    let targets = matcher.targets(&names)?;
    if let Some(query) = query {
        write::check_query_positions(context, query, &names, &targets, &matcher)?;
    }
    let builder = RowBuilder::new(context, name, &definition, &targets)?;
    let request = context.write_request("CREATE TABLE", WriteMode::Insert);
    write::store(context, name, request, rows, &builder, RunMode::Apply)
}

pub(super) fn column(context: &Context, parsed: &Column) -> Result<ColumnDefinition> {
    let mut column = ColumnDefinition::new(&parsed.name, parsed.declared.column_type.clone());
    column.limit = parsed.declared.limit;
    column.auto_increment = parsed.auto_increment;
    column.on_update = parsed.on_update;
    column.nullable = parsed.nullable.unwrap_or(true);
    column.comment.clone_from(&parsed.comment);
    set_default(context, &mut column, parsed.default.as_ref())?;
    column.nullable &= !column.auto_increment;
    Ok(column)
}

/// Checks the default by evaluating it, and keeps its value if that is a constant.
pub(super) fn set_default(
    context: &Context,
    column: &mut ColumnDefinition,
    default: Option<&StoredExpr>,
) -> Result<()> {
    (column.default_sql, column.default_value) = (None, None);
    let Some(default) = default else {
        return Ok(());
    };
    let value = constant_default(context, column, default);
    let value = value.map_err(|failure| failure.at("DEFAULT"))?;
    if value.as_ref().is_some_and(|value| value.is_null(0)) {
        return match column.nullable {
            true => Ok(()),
            false => Err(invalid(format!(
                "column {} is NOT NULL, so its default cannot be NULL",
                column.name
            ))),
        };
    }
    (column.default_sql, column.default_value) = (Some(default.marked()), value);
    Ok(())
}

/// `None` for a default that is computed for each write.
fn constant_default(
    context: &Context,
    column: &ColumnDefinition,
    default: &StoredExpr,
) -> Result<Option<arrow::array::ArrayRef>> {
    let (cell, converter) = (Cell::from(default.expr.clone()), Converter::of(context));
    if matches!(cell, Cell::Expression(_)) && !literals::is_nested_literal(&default.expr) {
        let planner = Planner::new(context).in_dialect(default.dialect);
        let expr = planner.compile(&default.expr, &Schema::empty())?;
        let is_constant = expr.is_deterministic;
        let value = DefaultValue::computed(expr, default.dialect, column).repeat(1)?;
        return Ok(Some(converter.to_column(&value, column)?).filter(|_| is_constant));
    }
    let value = literals::in_dialect(context, default.dialect, &[&cell], column)?;
    converter.to_column(&value, column).map(Some)
}

pub(super) fn set_option(definition: &mut TableDefinition, name: &str, value: &str) -> Result<()> {
    match (name, value.to_lowercase().as_str()) {
        ("row_per_block", _) => {
            let rows = value.parse().map_err(|_| {
                invalid(format!("row_per_block must be a whole number, not {value}"))
            })?;
            definition.row_per_block = Some(rows);
        }
        ("version_column", _) => definition.version_column = Some(value.to_owned()),
        ("retention", "") => _ = definition.options.insert(name.to_owned(), String::new()),
        ("retention", _) => {
            let retention: Retention = value.parse()?;
            (definition.options).insert(name.to_owned(), retention.to_string());
        }
        // Databend's name.
        ("data_retention_period_in_hours", "") => set_option(definition, "retention", "")?,
        ("data_retention_period_in_hours", _) => {
            set_option(definition, "retention", &format!("{value} hours"))?
        }
        ("publish", "none") => _ = definition.options.insert(name.to_owned(), String::new()),
        ("publish", to) => _ = definition.options.insert(name.to_owned(), to.to_owned()),
        ("publish_any_path", word) => {
            let is_on = parse_switch(word).or(word.is_empty().then_some(false));
            let is_on =
                is_on.ok_or_else(|| invalid(format!("{name} takes true or false, not {value}")))?;
            let stored = if is_on { "true" } else { "" };
            definition
                .options
                .insert(name.to_owned(), stored.to_owned());
        }
        ("engine", "random") => {
            _ = definition
                .options
                .insert(name.to_owned(), "random".to_owned())
        }
        ("engine", "fuse" | "memory" | "innodb" | "myisam") => _ = definition.options.remove(name),
        ("engine", _) => {
            return Err(unsupported(format!(
                "there is no ENGINE = {value}; there are FUSE and RANDOM"
            )));
        }
        ("collate", _) => parse::check_collation(value)?,
        _ if HINTS.contains(&name) => {
            if name == "charset" && !value.is_empty() {
                parse::check_charset(value)?;
            }
            _ = definition.options.insert(name.to_owned(), value.to_owned())
        }
        _ => {
            return Err(invalid(format!(
                "unknown table option {name}; there are row_per_block, version_column, retention, publish, publish_any_path, engine and comment"
            )));
        }
    }
    Ok(())
}

/// Refuses options that contradict each other.
pub(super) fn check_options(definition: &TableDefinition) -> Result<()> {
    let is_published = definition
        .options
        .get("publish")
        .is_some_and(|to| !to.is_empty());
    if is_published && scan::is_random(definition) {
        return Err(invalid(
            "a table with ENGINE = RANDOM stores no rows, so it cannot be published",
        ));
    }
    Ok(())
}

pub(super) fn cluster_key(
    definition: &TableDefinition,
    terms: &[StoredExpr],
) -> Result<Vec<ClusterTerm>> {
    let term = |term: &StoredExpr| {
        cluster_term(definition, term)
            .map_err(|failure| failure.at(format_args!("CLUSTER BY {}", term.text)))
    };
    terms.iter().map(term).collect()
}

fn cluster_term(definition: &TableDefinition, term: &StoredExpr) -> Result<ClusterTerm> {
    let column =
        |name: &str| Ok::<_, Failure>(&definition.columns[column_position(definition, name)?]);
    let columns = plan::column_names(&term.expr);
    if let Expr::Identifier(name) = &term.expr {
        return Ok(ClusterTerm::Column(column(&name.value)?.name.clone()));
    }
    if let Expr::Function(call) = &term.expr
        && let FunctionArguments::List(list) = &call.args
        && let [FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Identifier(name)))] =
            &list.args[..]
        && let ColumnDefinition {
            name,
            column_type: ColumnType::Date | ColumnType::Timestamp,
            ..
        } = column(&name.value)?
    {
        match call.name.to_string().to_lowercase().as_str() {
            "to_yyyymmdd" => return Ok(ClusterTerm::YearMonthDay(name.clone())),
            "to_yyyymm" => return Ok(ClusterTerm::YearMonth(name.clone())),
            _ => {}
        }
    }
    let schema = file_schema(
        definition
            .columns
            .iter()
            .map(|column| (column.name.as_str(), &column.column_type)),
    );
    let compiled = Planner::detached()
        .in_dialect(term.dialect)
        .compile(&term.expr, &schema)?;
    // A word such as MONTH in `date_trunc(MONTH, d)` is not a column.
    let columns: Vec<_> = columns
        .iter()
        .filter_map(|name| Some(column(name).ok()?.name.clone()))
        .collect();
    if !compiled.is_deterministic || columns.is_empty() {
        return Err(invalid(
            "a cluster expression must depend on the row's columns, and on nothing else",
        ));
    }
    let result = ColumnType::from_arrow(&compiled.data_type).filter(ColumnType::can_be_key);
    let result = result.ok_or_else(|| invalid("rows cannot be ordered by values of this type"))?;
    Ok(ClusterTerm::Sql {
        text: term.marked(),
        columns,
        result,
    })
}
