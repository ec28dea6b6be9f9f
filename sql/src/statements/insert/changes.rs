//! `REPLACE … SELECT *` from files that are read as changes, which applies them.

use datafusion::sql::sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr, Query, TableFactor};
use upfuse_formats::input::{Input, OP_COLUMN};
use upfuse_storage::WriteReport;
use upfuse_storage::replace::WriteMode;
use upfuse_syntax::{Columns, Options, Source, Write, WriteKind};

use crate::context::Context;
use crate::error::{Result, invalid};
use crate::plan::cell_text;
use crate::write::{
    ColumnMatcher, InputRows, Replacement, RowBuilder, RunMode, Scope, file_read,
    ready_for_changes, settle_types, table_schema, targets_by_name, writable,
};

/// `None` if the statement is of another form, or its files are not read as changes.
pub(super) fn run(context: &Context, write: &Write, run: RunMode) -> Result<Option<WriteReport>> {
    let (WriteKind::Replace { keys, delete_when }, Source::Query(query)) =
        (&write.kind, &write.source)
    else {
        return Ok(None);
    };
    let Some((patterns, overrides)) = whole_files(context, query) else {
        if delete_when.is_none() && ignores_operations(context, query) {
            return Err(invalid(format!(
                "this query would store each delete among the changes as a row; apply them with \
                 SELECT * and no other clause, or tell them apart by the column {OP_COLUMN}"
            )));
        }
        return Ok(None);
    };
    let mut options = context.settings.input.clone();
    for (name, value) in &overrides {
        options.set(name, value)?;
    }
    if !options.reads_changes() {
        return Ok(None);
    }
    if delete_when.is_some() || matches!(write.columns, Columns::Listed(_)) {
        return Err(invalid(
            "changes name their own columns and deletes: leave out the list of columns and \
             DELETE WHEN",
        ));
    }
    let name = context.resolve(&write.table);
    let definition = writable(context, &name)?;
    let key = if keys.is_empty() {
        &definition.primary_key
    } else {
        keys
    };
    options.key.clone_from(key);
    let target = table_schema(&definition);
    let input = context.open_files(&patterns, &options, &overrides, Some(&target))?;
    let start = context.transaction.savepoint();
    ready_for_changes(context, &name, &input, true)?;
    let definition = writable(context, &name)?;
    let matcher = ColumnMatcher::new(&name, &definition, &Columns::ByName, None);
    let targets = targets_by_name(&matcher, &input)?;
    let rows = InputRows::of_files(input);
    let definition = settle_types(context, &name, &definition, &rows, &targets, true)?;
    let builder = RowBuilder::new(context, &name, &definition, &targets)?;
    let replacement = Replacement {
        context,
        name: &name,
        definition: &definition,
        targets: &targets,
        builder: &builder.with_gaps(context, &rows)?,
        scope: Scope::Changes,
    };
    let request = context.write_request("REPLACE", WriteMode::Replace { keys: keys.clone() });
    let report = replacement.store(request, rows, run)?;
    if run == RunMode::Explain {
        context.transaction.restore(start);
    }
    Ok(Some(report))
}

/// Whether the query selects straight from changes, and never looks at what they do.
fn ignores_operations(context: &Context, query: &Query) -> bool {
    let from = query
        .body
        .as_select()
        .and_then(|select| select.from.first());
    let Some(TableFactor::Table { name, args, .. }) = from.map(|from| &from.relation) else {
        return false;
    };
    let mut options = context.settings.input.clone();
    for arg in args.iter().flat_map(|args| &args.args) {
        if let FunctionArg::Named {
            name,
            arg: FunctionArgExpr::Expr(value),
            ..
        } = arg
            && name.value.eq_ignore_ascii_case("changes")
            && let Ok(value) = cell_text(context, &value.clone().into())
            && options.set("changes", &value).is_err()
        {
            return false;
        }
    }
    let name = name.to_string().to_lowercase();
    let reads_files = match args {
        Some(_) => name.starts_with("read_"),
        None => name.starts_with('\'') && Input::is_file_name(name.trim_matches('\'')),
    };
    reads_files && options.reads_changes() && !query.to_string().to_lowercase().contains(OP_COLUMN)
}

/// The patterns and options of `SELECT * FROM 'file'`, or of the same from `read_file(…)` and its
/// like.
fn whole_files(context: &Context, query: &Query) -> Option<(Vec<String>, Options)> {
    let relation = &query.body.as_select()?.from.first()?.relation;
    let TableFactor::Table { name, args, .. } = relation else {
        return None;
    };
    let Some(args) = args else {
        let read = file_read(query).filter(|read| read.columns.is_none())?;
        return Some((vec![read.pattern], read.options));
    };
    let function = name.to_string().to_lowercase();
    let format = function.strip_prefix("read_")?.trim_end_matches("_auto");
    if query.to_string() != format!("SELECT * FROM {relation}") {
        return None;
    }
    let text = |expr: &Expr| cell_text(context, &expr.clone().into()).ok();
    let (mut patterns, mut options) = (Vec::new(), Options::new());
    for arg in &args.args {
        match arg {
            FunctionArg::Named {
                name,
                arg: FunctionArgExpr::Expr(value),
                ..
            } => options.push((name.value.to_lowercase(), text(value)?)),
            FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Array(list))) => {
                patterns.extend(list.elem.iter().map(text).collect::<Option<Vec<_>>>()?);
            }
            FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => patterns.push(text(value)?),
            _ => return None,
        }
    }
    match format {
        "file" => {}
        "csv" | "json" | "parquet" => options.push(("format".to_owned(), format.to_owned())),
        _ => return None,
    }
    Some((patterns, options))
}
