//! Makes a plan of each name in FROM: a table, a view, a file or a function.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{FunctionArg, Ident, ObjectName, TableFactor, TableVersion};
use upfuse_storage::TableName;
use upfuse_storage::scan::Changes;
use upfuse_storage::transaction::TableState;
use upfuse_syntax::{self as parse, Point};

use super::scope::HiddenColumns;
use super::with::WithQuery;
use super::{Binder, Columns, listed_tables};
use crate::context::Context;
use crate::error::{Failure, Result, invalid};
use crate::internal_names::{internal_name, is_internal_name};
use crate::plan::Planner;
use crate::plan::changes::{Span, is_stream, stream_changes};
use crate::plan::definer::{shielded, with_rights_of_view};
use crate::plan::describe::PlanDescriber;
use crate::plan::history::{history_point, point_of};
use crate::plan::materialized::{View, refusal};
use crate::plan::optimizer::dependencies;
use crate::resolve::{Relation, RelationName, file_stem};
use crate::scan::{self, ChangedRows, HIDDEN_COLUMNS, RandomTable, StoredTable};
use crate::system;

const MAX_VIEW_DEPTH: usize = 32;
/// The parser never gives a name this quote, so it can mark a bound relation.
const BOUND_QUOTE: char = '[';

/// The position among the bound relations that `name` stands for.
pub(in crate::plan) fn relation_position(name: &ObjectName) -> Option<usize> {
    let name = name.0.first()?.as_ident()?;
    (name.quote_style == Some(BOUND_QUOTE)).then(|| name.value.parse().ok())?
}

/// One use of a name in FROM.
struct FromItem {
    name: RelationName,
    /// Its alias, or else its name, in lower case.
    qualifier: String,
    time_travel: Option<TimeTravel>,
}

enum TimeTravel {
    /// `AS OF TIMESTAMP`, which has already set the read point of the whole statement.
    AsOf,
    At(Box<Point>),
    Changes(Box<Span>),
}

impl TimeTravel {
    fn of(version: TableVersion) -> Result<Self> {
        Ok(match version {
            TableVersion::Changes { changes, at, end } => {
                Self::Changes(Box::new(Span::new(changes, at, end)?))
            }
            _ if parse::is_as_of(&version) => Self::AsOf,
            _ => Self::At(Box::new(point_of(version)?)),
        })
    }
}

impl FromItem {
    /// The name under which DataFusion knows its columns.
    fn reference(&self) -> TableReference {
        let table = self.name.lower.as_str();
        match &self.name.written.database {
            Some(database) => TableReference::partial(database.to_lowercase(), table),
            None => TableReference::bare(table),
        }
    }

    /// The plan of a view, under this item's name.
    fn over(&self, reader: &Context, view: LogicalPlan) -> Result<LogicalPlan> {
        let view = LogicalPlanBuilder::new(shielded(&reader.settings.rights, view)?);
        Ok(view.alias(self.reference())?.build()?)
    }

    fn needs_table(&self, clause: &str) -> Failure {
        let name = &self.name.written.table;
        invalid(format!("{clause} needs a table, and {name} is not one"))
    }

    fn refuse_time_travel(&self) -> Result<()> {
        match self.time_travel {
            Some(TimeTravel::At(_)) => Err(self.needs_table("AT")),
            Some(TimeTravel::Changes(_)) => Err(self.needs_table("CHANGES")),
            Some(TimeTravel::AsOf) => Err(self.needs_table("AS OF TIMESTAMP")),
            None => Ok(()),
        }
    }
}

impl Binder<'_> {
    /// Returns the name and the columns that the relation has before its alias applies.
    pub(super) fn bind_name(&mut self, relation: &mut TableFactor) -> Result<(String, Columns)> {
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
        let written = RelationName::new(name, args.is_some())?;
        let item = FromItem {
            qualifier: match alias {
                Some(alias) => alias.name.value.to_lowercase(),
                None => written.lower.clone(),
            },
            name: written,
            time_travel: version.take().map(TimeTravel::of).transpose()?,
        };
        let is_named = |query: &WithQuery| item.name.refers_to(&query.name);
        if let Some(position) = self.with_queries.iter().rposition(is_named) {
            item.refuse_time_travel()?;
            let columns = self.use_with_query(position, name, alias)?;
            return Ok((item.name.lower, columns));
        }
        let arguments = args.as_ref().map_or(&[][..], |given| &given.args);
        let Some((own_name, plan)) = self.open(&item, arguments)? else {
            let columns = vec!["value".to_owned()];
            return Ok((format!("{}()", item.name.lower), Some(columns)));
        };
        if let (Some(database), None) = (&item.name.written.database, alias) {
            let full_name = [database.to_lowercase(), item.name.lower.clone()];
            self.scope().full_names.push(full_name);
        }
        let columns = plan
            .schema()
            .fields()
            .iter()
            .map(|field| field.name().clone());
        let columns = columns.filter(|name| !is_internal_name(name)).collect();
        let position = self.relations.len().to_string();
        (*name, *args) = (vec![Ident::with_quote(BOUND_QUOTE, position)].into(), None);
        self.relations.push(plan);
        self.usage.add_relations(1)?;
        Ok((own_name, Some(columns)))
    }

    /// The relation's own name and its plan. `None` for a table function of DataFusion's.
    fn open(
        &mut self,
        item: &FromItem,
        arguments: &[FunctionArg],
    ) -> Result<Option<(String, LogicalPlan)>> {
        let (planner, name) = (self.planner, &item.name);
        if let Some(slot) = planner.view_tables {
            if !name.is_plain() {
                return Err(refusal("read files or table functions"));
            } else if item.time_travel.is_some() {
                return Err(refusal("read the past or the changes of a table"));
            }
            let (definition, source) = slot(&name.written.within(&planner.database))?;
            self.names.record_table(&definition);
            let scan = LogicalPlanBuilder::scan(item.reference(), source, None)?;
            return Ok(Some((name.lower.clone(), scan.build()?)));
        }
        let context = (planner.context).ok_or_else(|| invalid("a table cannot be read here"))?;
        let source = match planner.given.iter().find(|(own, _)| name.refers_to(own)) {
            Some((_, source)) => Some(source.clone()),
            None => self.frame(context, name)?,
        };
        if let Some(source) = source {
            item.refuse_time_travel()?;
            return Ok(Some((
                name.lower.clone(),
                scan_of(item.reference(), source)?,
            )));
        }
        if let Some(plan) = self.temporary_table(context, item)? {
            return Ok(Some((name.lower.clone(), plan)));
        }
        let rights = &context.settings.rights;
        let relation = match name.resolve(&planner.database, &context.transaction) {
            // Or the error would tell that there is such a table.
            Relation::Table(table) if !rights.sees_table(&table) && name.may_be_file() => {
                Relation::File
            }
            relation => relation,
        };
        if !matches!(relation, Relation::Table(_)) {
            item.refuse_time_travel()?;
        }
        let mut own_name = name.lower.as_str();
        let wanted = |columns: [&str; 2]| {
            let conditions = self.scopes.last().map_or(&[][..], |it| &it.conditions);
            listed_tables::narrow(planner, context, conditions, &item.qualifier, columns)
        };
        let plan = match relation {
            Relation::Function => {
                match self.table_function(context, own_name, &item.qualifier, arguments)? {
                    Some(source) => scan_of(item.reference(), source)?,
                    None => return Ok(None),
                }
            }
            Relation::File => {
                own_name = file_stem(own_name);
                let has_alias = item.qualifier != name.lower;
                let qualifier = if has_alias { &item.qualifier } else { own_name };
                let patterns = std::slice::from_ref(&name.written.table);
                let source = self.files(context, qualifier, patterns, &[])?;
                scan_of(TableReference::bare(own_name), source)?
            }
            Relation::Dual => LogicalPlanBuilder::empty(true).build()?,
            Relation::Table(table) => match system::table(context, &table, &PlanDescriber, wanted)?
            {
                Some(rows) => {
                    system::require_read(rights, &table)?;
                    item.refuse_time_travel()?;
                    context.sources.may_vary.set(true);
                    scan_of(
                        item.reference(),
                        scan::in_memory(&rows, &self.planner.environment.zone)?,
                    )?
                }
                None => self.table_or_view(context, item, &table)?,
            },
        };
        Ok(Some((own_name.to_owned(), plan)))
    }

    /// A session may always read its own, and only as it is now.
    fn temporary_table(
        &mut self,
        context: &Context,
        item: &FromItem,
    ) -> Result<Option<LogicalPlan>> {
        if !self.planner.sees_temporary || !item.name.is_plain() {
            return Ok(None);
        }
        let name = item.name.written.within(&self.planner.database);
        let Some(transaction) = context.temporary(&name)? else {
            return Ok(None);
        };
        if item.time_travel.is_some() {
            return Err(invalid(format!("temporary table {name} has no history")));
        }
        context.sources.may_vary.set(true);
        self.table(item, transaction.table(&name)?).map(Some)
    }

    fn table_or_view(
        &mut self,
        context: &Context,
        item: &FromItem,
        name: &TableName,
    ) -> Result<LogicalPlan> {
        context.settings.rights.require_read(name)?;
        let own = &context.transaction;
        if is_stream(context, name) {
            item.refuse_time_travel()?;
            return self.changes(
                item,
                format!("stream={name}"),
                stream_changes(context, name)?,
            );
        }
        match &item.time_travel {
            Some(TimeTravel::Changes(span)) => {
                return self.changes(
                    item,
                    format!("changes={name}"),
                    span.changes(context, name)?,
                );
            }
            Some(TimeTravel::At(point)) => {
                if let Some(view) = View::named(own, name) {
                    let at = history_point(context, point)?;
                    let plan = |it: &Context| self.materialized_view(it, own, &view, Some(&at));
                    return item.over(
                        context,
                        with_rights_of_view(context, name, &view.sql, plan)?,
                    );
                }
                if own.entry(name).is_some_and(|entry| entry.view.is_some()) {
                    return Err(item.needs_table("AT"));
                }
                return self.table(item, own.table_at(name, &history_point(context, point)?)?);
            }
            Some(TimeTravel::AsOf) => context.reads.require_clause()?,
            None => {}
        }
        // A mirror, or a read of the past, has a snapshot other than the statement's own.
        let other = context.transaction_for(name)?;
        let snapshot = other.as_ref().unwrap_or(own);
        if let Some(sql) = snapshot.entry(name).and_then(|entry| entry.view) {
            let plan = |context: &Context| match View::named(snapshot, name) {
                Some(view) => self.materialized_view(context, snapshot, &view, None),
                None => self.view(context, name, &sql),
            };
            return item.over(context, with_rights_of_view(context, name, &sql, plan)?);
        }
        let mut state = snapshot.table(name)?;
        if context.tracks_reads {
            context.sources.tables.borrow_mut().insert(state.id());
            match other.is_none() && !scan::is_random(&state.definition()) {
                true => state = own.tracking(state),
                false => context.sources.may_vary.set(true),
            }
        }
        self.table(item, state)
    }

    fn changes(
        &mut self,
        item: &FromItem,
        description: String,
        changes: Changes,
    ) -> Result<LogicalPlan> {
        let definition = scan::definition_of_changes(&changes)?;
        self.names.record_table(&definition);
        let rows = ChangedRows::new(
            description,
            changes,
            &definition,
            &self.planner.environment.zone,
        );
        scan_of(item.reference(), Arc::new(rows))
    }

    fn table(&mut self, item: &FromItem, state: TableState) -> Result<LogicalPlan> {
        let definition = state.definition();
        self.names.record_table(&definition);
        let zone = &self.planner.environment.zone;
        if scan::is_random(&definition) {
            return scan_of(
                item.reference(),
                Arc::new(RandomTable::new(&definition, zone)),
            );
        }
        let mut table = StoredTable::new(state, zone);
        if self.wants_hidden {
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
            self.scope().hidden.push(HiddenColumns {
                qualifier: item.qualifier.clone(),
                number,
                names,
            });
        }
        scan_of(item.reference(), Arc::new(table))
    }

    fn view(&mut self, context: &Context, name: &TableName, sql: &str) -> Result<LogicalPlan> {
        let outer = self.planner;
        if outer.view_depth == MAX_VIEW_DEPTH {
            return Err(invalid(format!(
                "view {name} reads itself, or views are nested more than {MAX_VIEW_DEPTH} deep"
            )));
        }
        let view = parse::Stored::read(sql);
        let planner = Planner {
            view_depth: outer.view_depth + 1,
            outer_usage: self.usage,
            ..Planner::with(
                Some(context),
                outer.environment.clone(),
                name.database.clone(),
            )
        };
        let planned = planner.in_dialect(view.dialect).plan(view.query()?);
        let (planned, usage) = planned.map_err(|failure| match outer.view_depth {
            0 => failure.at(format_args!("view {name}")),
            _ => failure,
        })?;
        self.usage = usage;
        self.names.record_all(planned.names);
        Ok(dependencies::without_inherited(planned.plan)?)
    }
}

fn scan_of(name: TableReference, source: Arc<dyn TableProvider>) -> Result<LogicalPlan> {
    Ok(LogicalPlanBuilder::scan(name, provider_as_source(source), None)?.build()?)
}
