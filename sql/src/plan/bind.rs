//! Finds what each name in FROM means: a WITH query, a table, a view, a file or a function.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, Ident, ObjectName, TableAlias, TableFactor,
};
use upfuse_formats::input::Input;
use upfuse_storage::TableName;
use upfuse_storage::transaction::Transaction;
use upfuse_syntax::{self as parse, Name, Point};

use super::Planner;
use super::constants::constant_text;
use super::history::{history_point, point_of};
use super::optimizer::dependencies;
use super::scope::HiddenColumns;
use super::walk::Columns;
use crate::context::Context;
use crate::error::{Result, invalid};
use crate::internal_names::{internal_name, is_internal_name};
use crate::scan::{self, FileSource, HIDDEN_COLUMNS, Numbers, RandomTable, StoredTable};
use crate::system;

const MAX_VIEW_DEPTH: usize = 32;
/// The parser never gives a name this quote, so it can mark a bound relation.
const BOUND_QUOTE: char = '[';
const FILE_FUNCTIONS: &[(&str, Option<&str>)] = &[
    ("read_csv", Some("csv")),
    ("read_csv_auto", Some("csv")),
    ("read_json", Some("json")),
    ("read_json_auto", Some("json")),
    ("read_parquet", Some("parquet")),
    ("read_xlsx", Some("xlsx")),
    ("read_file", None),
];

/// The position among the bound relations that `name` stands for.
pub(super) fn position(name: &ObjectName) -> Option<usize> {
    let name = name.0.first()?.as_ident()?;
    (name.quote_style == Some(BOUND_QUOTE)).then(|| name.value.parse().ok())?
}

fn scan_of(name: TableReference, source: Arc<dyn TableProvider>) -> Result<LogicalPlan> {
    Ok(LogicalPlanBuilder::scan(name, provider_as_source(source), None)?.build()?)
}

impl<'a> Planner<'a> {
    /// Returns the name and the columns that the relation has before its alias applies.
    pub(super) fn bind(&mut self, relation: &mut TableFactor) -> Result<(String, Columns)> {
        let TableFactor::Table {
            name,
            alias,
            args,
            version,
            ..
        } = relation
        else {
            return Ok(Default::default());
        };
        let parts: Vec<&Ident> = name.0.iter().filter_map(|part| part.as_ident()).collect();
        let (database, last) = match parts[..] {
            [last] => (None, last),
            [database, last] => (Some(database.value.clone()), last),
            _ => {
                return Err(invalid(format!(
                    "{name} has too many parts; write database.table"
                )));
            }
        };
        let written = Name {
            database,
            table: last.value.clone(),
        };
        let lower = last.value.to_lowercase();
        let qualifier = alias
            .as_ref()
            .map_or(lower.clone(), |alias| alias.name.value.to_lowercase());
        let is_as_of = version
            .take_if(|version| parse::is_as_of(version))
            .is_some();
        let point = version.take().map(point_of).transpose()?;
        let needs_table = |clause| {
            invalid(format!(
                "{clause} needs a table, and {} is not one",
                written.table
            ))
        };
        let refuse_point = || match point {
            Some(_) => Err(needs_table("AT")),
            None if is_as_of => Err(needs_table("AS OF TIMESTAMP")),
            None => Ok(()),
        };
        let is_bare =
            written.database.is_none() && args.is_none() && last.quote_style != Some('\'');
        let mut with_queries = self.walk.with_queries.iter_mut();
        if let Some(query) = with_queries.rfind(|query| is_bare && query.name == lower) {
            refuse_point()?;
            query.uses += 1;
            let (relations, columns) = (query.relations, query.columns.clone());
            if query.unique_name != lower {
                *name = vec![Ident::with_quote('"', &query.unique_name)].into();
                alias.get_or_insert(TableAlias {
                    explicit: true,
                    name: Ident::with_quote('"', &lower),
                    columns: Vec::new(),
                    at: None,
                });
            }
            self.walk.varying_parts += usize::from(query.varies);
            self.walk.count_relations(relations)?;
            return Ok((lower, columns));
        }
        let context = self
            .context
            .ok_or_else(|| invalid("a table cannot be read here"))?;
        let reference = match &written.database {
            Some(database) => TableReference::partial(database.to_lowercase(), lower.clone()),
            None => TableReference::bare(lower.clone()),
        };
        let table = written.within(&self.database);
        let entry = context.transaction.entry(&table);
        let is_file = written.database.is_none()
            && args.is_none()
            && (last.quote_style == Some('\'') || entry.is_none())
            && (Input::is_file_name(&last.value)
                || last.quote_style == Some('\'') && entry.is_none());
        let given = self
            .given
            .iter()
            .find(|(name, _)| is_bare && *name == lower);
        let plan = if let Some((_, source)) = given {
            refuse_point()?;
            scan_of(reference, source.clone())?
        } else if let Some(args) = args {
            refuse_point()?;
            match self.table_function(context, &lower, &args.args)? {
                Some(source) => scan_of(reference, source)?,
                None => return Ok((format!("{lower}()"), Some(vec!["value".to_owned()]))),
            }
        } else if is_file {
            refuse_point()?;
            let source = self.files(context, std::slice::from_ref(&written.table), &[])?;
            scan_of(TableReference::bare(file_stem(&lower)), source)?
        } else if is_bare && lower == "dual" && entry.is_none() {
            refuse_point()?;
            LogicalPlanBuilder::empty(true).build()?
        } else if let Some(rows) = system::table(context, &table, &super::PlanDescriber)? {
            refuse_point()?;
            scan_of(reference, self.listed(rows)?)?
        } else {
            if is_as_of {
                context.reads.require_clause()?;
            }
            let elsewhere = match point {
                Some(_) => None,
                None => context.transaction_for(&table)?,
            };
            let entry = elsewhere
                .as_ref()
                .map_or(entry, |other| other.entry(&table));
            match entry.and_then(|entry| entry.view) {
                Some(_) if point.is_some() => return Err(needs_table("AT")),
                Some(sql) => LogicalPlanBuilder::new(self.view(&table, &sql)?)
                    .alias(reference)?
                    .build()?,
                None => {
                    let source = self.table(context, &table, point, elsewhere, &qualifier)?;
                    scan_of(reference, source)?
                }
            }
        };
        let columns = plan
            .schema()
            .fields()
            .iter()
            .map(|field| field.name().clone());
        let columns = columns.filter(|name| !is_internal_name(name)).collect();
        let own_name = if is_file {
            file_stem(&lower).to_owned()
        } else {
            lower
        };
        *name = vec![Ident::with_quote(
            BOUND_QUOTE,
            self.relations.len().to_string(),
        )]
        .into();
        *args = None;
        self.relations.push(plan);
        self.walk.count_relations(1)?;
        Ok((own_name, Some(columns)))
    }

    /// `elsewhere` is the snapshot to read, if it is not that of the statement's transaction.
    fn table(
        &mut self,
        context: &Context,
        name: &TableName,
        point: Option<Point>,
        elsewhere: Option<Transaction>,
        qualifier: &str,
    ) -> Result<Arc<dyn TableProvider>> {
        let state = match &point {
            Some(point) => context
                .transaction
                .table_at(name, &history_point(context, point)?)?,
            None => elsewhere
                .as_ref()
                .unwrap_or(&context.transaction)
                .table(name)?,
        };
        let definition = state.definition();
        self.names.learn_table(&definition);
        let zone = &self.environment.zone;
        if scan::is_random(&definition) {
            return Ok(Arc::new(RandomTable::new(&definition, zone)));
        }
        if context.tracks_reads && point.is_none() && elsewhere.is_none() {
            context.transaction.note_read(&state);
        }
        let mut table = StoredTable::new(state, zone);
        if self.walk.wants_hidden {
            let is_free = |hidden: &&str| {
                !definition
                    .columns
                    .iter()
                    .any(|column| column.name.eq_ignore_ascii_case(hidden))
            };
            let names: Vec<_> = HIDDEN_COLUMNS.into_iter().filter(is_free).collect();
            let number = self.relations.len();
            for name in &names {
                table = table.with_hidden(name, &internal_name(name, number));
            }
            self.walk.scope().hidden.push(HiddenColumns {
                qualifier: qualifier.to_owned(),
                number,
                names,
            });
        }
        Ok(Arc::new(table))
    }

    fn view(&mut self, name: &TableName, sql: &str) -> Result<LogicalPlan> {
        if self.view_depth == MAX_VIEW_DEPTH {
            return Err(invalid(format!(
                "view {name} reads itself, or views are nested more than {MAX_VIEW_DEPTH} deep"
            )));
        }
        let view = parse::Stored::read(sql);
        let mut inner = Planner::with(
            self.context,
            self.environment.clone(),
            name.database.clone(),
        )
        .in_dialect(view.dialect);
        inner.view_depth = self.view_depth + 1;
        inner.walk.relation_count = self.walk.relation_count;
        let plan =
            inner
                .logical_plan(&*view.query()?)
                .map_err(|failure| match self.view_depth {
                    0 => failure.at(format_args!("view {name}")),
                    _ => failure,
                })?;
        self.walk.relation_count = inner.walk.relation_count;
        self.names.learn_all(inner.names);
        Ok(dependencies::reliable(plan)?)
    }

    fn files(
        &mut self,
        context: &Context,
        patterns: &[String],
        options: &[(String, String)],
    ) -> Result<Arc<dyn TableProvider>> {
        let input = context.open_files(patterns, &context.settings.input, options, None)?;
        for field in input.schema().fields() {
            self.names.learn(field.name());
        }
        Ok(Arc::new(FileSource::new(input, &self.environment.zone)))
    }

    fn listed(&self, rows: RecordBatch) -> Result<Arc<dyn TableProvider>> {
        scan::listed(&rows, &self.environment.zone)
    }

    /// One of our table functions; `None` leaves the name to DataFusion.
    fn table_function(
        &mut self,
        context: &Context,
        name: &str,
        args: &[FunctionArg],
    ) -> Result<Option<Arc<dyn TableProvider>>> {
        let file_format = FILE_FUNCTIONS
            .iter()
            .find(|(function, _)| *function == name);
        let is_numbers = matches!(name, "numbers" | "numbers_mt");
        if file_format.is_none() && !is_numbers && !system::FUNCTIONS.contains(&name) {
            return Ok(None);
        }
        let mut options = Vec::new();
        let mut values = Vec::new();
        for arg in args {
            let text = |expr| constant_text(context, expr);
            match arg {
                FunctionArg::Named {
                    name,
                    arg: FunctionArgExpr::Expr(value),
                    ..
                } if file_format.is_some() => {
                    options.push((name.value.to_lowercase(), text(value)?));
                }
                FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Array(list))) => {
                    values.extend(list.elem.iter().map(text).collect::<Result<Vec<_>>>()?);
                }
                FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => {
                    values.push(text(value).map_err(|failure| failure.at(name))?);
                }
                _ => return Err(invalid(format!("{name} does not take the argument {arg}"))),
            }
        }
        Ok(Some(if let Some((_, format)) = file_format {
            if let Some(format) = format {
                options.push(("format".to_owned(), (*format).to_owned()));
            }
            self.files(context, &values, &options)?
        } else if is_numbers {
            let count = values
                .first()
                .filter(|_| values.len() == 1)
                .and_then(|count| count.parse().ok());
            let count = count.filter(|count| *count >= 0);
            Arc::new(Numbers(count.ok_or_else(|| {
                invalid("numbers takes one whole number, 0 or more")
            })?))
        } else {
            let table = match &values[..] {
                [table] => TableName::new(&self.database, table),
                [database, table] => TableName::new(database, table),
                _ => return Err(invalid(format!("write {name}('database', 'table')"))),
            };
            self.listed(system::function(context, name, &table)?)?
        }))
    }
}

fn file_stem(path: &str) -> &str {
    let name = path.rsplit(['/', '\\']).next().unwrap_or(path);
    name.split('.').next().unwrap_or(name)
}
