//! INSERT with ON CONFLICT, ON DUPLICATE KEY UPDATE or IGNORE, which runs as a MERGE of its rows
//! unless it is equivalent to a REPLACE.
//!
//! A MERGE knows nothing of versions. So the rows that a tombstone overrules are left out of its
//! source, and its update gets a condition that keeps older rows off newer ones.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::datasource::MemTable;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident,
};
use upfuse_formats::output::value_text;
use upfuse_storage::error::Detail;
use upfuse_storage::types::conform;
use upfuse_storage::{ColumnDefinition, ColumnType, ErrorKind, TableDefinition, WriteReport};
use upfuse_syntax::{
    self as parse, Action, Assigned, Case, Cell, Clause, MutationKind, Name, OnConflict, Statement,
    quote_always, visit_expressions_mut,
};

use super::distinct_rows::DistinctRows;
use crate::batches::{query_schema, relabel, table_schema, with_zone};
use crate::context::Context;
use crate::error::{Result, failure, invalid};
use crate::write::{InputRows, RowBuilder, RunMode, column_position, find_column};
use crate::{dml, plan};

/// What the MERGE calls the rows. No table can have this name.
const SOURCE: &str = "incoming\u{1f}";

pub(super) struct Upsert<'a> {
    pub context: &'a Context<'a>,
    pub table: &'a Name,
    pub definition: &'a TableDefinition,
    pub conflict: &'a OnConflict,
    /// For each input column, the table column that it fills.
    pub targets: &'a [Option<usize>],
}

impl Upsert<'_> {
    pub(super) fn run(
        &self,
        rows: InputRows,
        builder: &RowBuilder,
        run: RunMode,
    ) -> Result<WriteReport> {
        let keys = self.keys()?;
        let stored = table_schema(&self.context.table(self.table)?);
        let fields = stored
            .fields()
            .iter()
            .map(|field| field.as_ref().clone().with_nullable(true));
        let schema = query_schema(
            &Schema::new(fields.collect::<Vec<_>>()),
            &self.context.settings.zone,
        );
        let batches = self.distinct_rows(rows, builder, &schema, &keys)?;
        let given = [(
            SOURCE.to_owned(),
            Arc::new(MemTable::try_new(schema, vec![batches])?) as _,
        )];
        let context = Context {
            given: &given,
            transaction: self.context.transaction.clone(),
            ..*self.context
        };
        dml::run(&context, &*self.merge(&keys)?, run)
    }

    /// To MySQL, no row of a table without a key is a duplicate.
    pub(super) fn is_plain_insert(&self) -> bool {
        self.context.settings.dialect() == parse::Dialect::MySql
            && self.definition.primary_key.is_empty()
            && self.conflict.keys.is_empty()
    }

    /// Whether to run as a REPLACE: every column outside the primary key takes its incoming value.
    /// Without versions, a MERGE of rows that are not literal finds that out by itself.
    pub(super) fn is_replace(&self, is_literal: bool) -> Result<bool> {
        let (definition, clause) = (self.definition, &self.conflict.clause);
        let Some(assignments) = self.assignments() else {
            return Ok(false);
        };
        let version = self.offered_version();
        let key: BTreeSet<_> = self.keys()?.into_iter().collect();
        let mut assigned = BTreeSet::new();
        for (name, value) in assignments {
            let column = find_column(definition, name);
            if column.is_none() || column != self.incoming_column(value) || !assigned.insert(column)
            {
                return Ok(false);
            }
        }
        assigned.insert(version);
        let is_covered = |column| key.contains(&column) || assigned.contains(&Some(column));
        // A stored -0.0 equals an incoming 0.0, and an update would keep it.
        let is_float = |&column: &usize| {
            let column_type = &definition.columns[column].column_type;
            matches!(column_type, ColumnType::Float32 | ColumnType::Float64)
        };
        Ok((0..definition.columns.len()).all(is_covered)
            && clause.condition.is_none()
            && !definition.primary_key.is_empty()
            && (is_literal || version.is_some())
            && !key.iter().any(is_float))
    }

    fn assignments(&self) -> Option<&[(String, Cell)]> {
        match &self.conflict.clause.action {
            Action::Update(Assigned::Listed(pairs) | Assigned::InOrder(pairs)) => Some(pairs),
            _ => None,
        }
    }

    fn version(&self) -> Option<usize> {
        find_column(self.definition, self.definition.version_column.as_ref()?)
    }

    /// The version column, if the statement updates rows and says what version its own rows have.
    /// A constant default that it does not read says nothing: the rows would never change again.
    fn offered_version(&self) -> Option<usize> {
        let (version, assignments) = (self.version()?, self.assignments()?);
        let column = &self.definition.columns[version];
        let is_computed = column.default_sql.is_some() && column.default_value.is_none();
        let is_read = |(_, value): &(_, Cell)| self.incoming_column(value) == Some(version);
        (self.targets.contains(&Some(version)) || is_computed || assignments.iter().any(is_read))
            .then_some(version)
    }

    /// Makes `update` pass over newer rows. A row that it changes takes the incoming version, or a
    /// version between the two could later overwrite it.
    fn obey_version(&self, update: &mut Clause, version: usize) {
        let name = &self.definition.columns[version].name;
        let [stored, incoming] = [&self.table.table, &self.conflict.incoming]
            .map(|table| Box::new(column_of(table, Ident::with_quote('"', name))));
        if let Action::Update(Assigned::Listed(pairs) | Assigned::InOrder(pairs)) =
            &mut update.action
            && !(pairs.iter()).any(|(name, _)| find_column(self.definition, name) == Some(version))
        {
            pairs.push((name.clone(), Cell::Expression(incoming.clone())));
        }
        let is_not_older = Expr::BinaryOp {
            left: incoming,
            op: BinaryOperator::GtEq,
            right: stored,
        };
        update.condition = Some(match update.condition.take() {
            Some(own) => Expr::BinaryOp {
                left: Box::new(is_not_older),
                op: BinaryOperator::And,
                right: Box::new(Expr::Nested(Box::new(own))),
            },
            None => is_not_older,
        });
    }

    /// The column, if `value` is just that column of the incoming row.
    fn incoming_column(&self, value: &Cell) -> Option<usize> {
        let Cell::Expression(expr) = value else {
            return None;
        };
        let mut expr = Expr::clone(expr);
        self.qualify(&mut expr);
        match &expr {
            Expr::CompoundIdentifier(parts) => match &parts[..] {
                [table, column] if table.value.eq_ignore_ascii_case(&self.conflict.incoming) => {
                    find_column(self.definition, &column.value)
                }
                _ => None,
            },
            _ => None,
        }
    }

    fn keys(&self) -> Result<Vec<usize>> {
        let positions = |names: &[String]| {
            let positions = names
                .iter()
                .map(|name| column_position(self.definition, name));
            positions.collect::<Result<BTreeSet<_>>>()
        };
        let (primary, named) = (
            positions(&self.definition.primary_key)?,
            positions(&self.conflict.keys)?,
        );
        match (primary.is_empty(), named.is_empty()) {
            (true, true) => Err(invalid(format!(
                "table {} has no primary key; name the key with ON CONFLICT (columns)",
                self.table.table
            ))),
            (false, false) if primary != named => Err(invalid(format!(
                "ON CONFLICT must name the primary key, ({})",
                self.definition.primary_key.join(", ")
            ))),
            (true, false) => Ok(named.into_iter().collect()),
            (false, _) => (self.definition.primary_key.iter())
                .map(|name| column_position(self.definition, name))
                .collect(),
        }
    }

    /// Whole rows of the table's types. Only DO NOTHING may have several rows of a key.
    fn distinct_rows(
        &self,
        rows: InputRows,
        builder: &RowBuilder,
        schema: &SchemaRef,
        keys: &[usize],
    ) -> Result<Vec<RecordBatch>> {
        let budget = self.context.database.storage.memory_limit() / 4;
        let (updates, offered) = (self.assignments().is_some(), self.offered_version());
        let version = if updates { offered } else { self.version() };
        let mut distinct = DistinctRows::new(keys.to_vec(), version);
        // Only the rows that are inserted get an AUTO_INCREMENT value.
        let typed = |values, column: &ColumnDefinition| {
            let values = builder.auto_increment.zeros_to_null(values, column)?;
            let values = conform(&values, &column.name, &column.column_type)?;
            Ok(with_zone(&values, &self.context.settings.zone))
        };
        for batch in rows.batches {
            let batch = relabel(&builder.rows(&batch?, typed)?, schema)?;
            if let Some(version) = offered.filter(|&at| batch.column(at).null_count() > 0) {
                let (name, table) = (&self.definition.columns[version].name, &self.table.table);
                let message = format!("column {name} of table {table} is NOT NULL, but has NULL");
                return Err(invalid(message).with_detail(Detail::NullValue));
            }
            if let Some(row) = distinct.add(batch.clone())?
                && !matches!(self.conflict.clause.action, Action::Nothing)
            {
                let values: Vec<_> = keys
                    .iter()
                    .filter_map(|&key| value_text(batch.column(key), row))
                    .collect();
                let message = format!(
                    "the key ({:.200}) is in the input twice, so it is not clear how to update its row",
                    values.join(", ")
                );
                return Err(failure(ErrorKind::DuplicateKey, message));
            }
            if distinct.memory_bytes as u64 > budget {
                return Err(invalid(
                    "the rows of an INSERT with a conflict clause must fit a quarter of the memory limit; use MERGE or REPLACE",
                ));
            }
        }
        if version.is_some() {
            distinct.skip_deleted(&self.context.table(self.table)?)?;
        }
        distinct.finish()
    }

    fn merge(&self, keys: &[usize]) -> Result<Box<parse::Mutation>> {
        let (stored, incoming) = (
            quote_always(&self.table.table),
            quote_always(&self.conflict.incoming),
        );
        let equalities = keys.iter().map(|&key| {
            let column = quote_always(&self.definition.columns[key].name);
            format!("{stored}.{column} = {incoming}.{column}")
        });
        let text = format!(
            "MERGE INTO {stored} USING {} AS {incoming} ON {} WHEN MATCHED THEN DO NOTHING",
            quote_always(SOURCE),
            equalities.collect::<Vec<_>>().join(" AND ")
        );
        let mut matched = self.conflict.clause.clone();
        for expr in matched
            .action
            .expressions_mut()
            .chain(&mut matched.condition)
        {
            self.qualify(expr);
        }
        if let Some(version) = self.offered_version() {
            self.obey_version(&mut matched, version);
        }
        let new = Clause {
            case: Case::OnlyInSource,
            condition: None,
            action: Action::Insert(Assigned::ByName),
        };
        let Statement::Mutation(mut mutation) = parse::statement(&text)? else {
            return Err(failure(
                ErrorKind::Internal,
                "a MERGE was read as another statement",
            ));
        };
        mutation.table = self.table.clone();
        if let MutationKind::Merge(merge) = &mut mutation.kind {
            merge.clauses = vec![matched, new];
        }
        Ok(mutation)
    }

    /// A bare column is the stored row's, and MySQL's `VALUES(column)` the incoming row's.
    fn qualify(&self, expr: &mut Expr) {
        // Inside a subquery, a bare name may be one of its own columns.
        let qualifies_bare = !plan::has_subquery(expr);
        _ = visit_expressions_mut(expr, |part| {
            match part {
                Expr::Identifier(name)
                    if qualifies_bare && find_column(self.definition, &name.value).is_some() =>
                {
                    *part = column_of(&self.table.table, name.clone());
                }
                Expr::Function(call) if call.name.to_string().eq_ignore_ascii_case("VALUES") => {
                    if let FunctionArguments::List(list) = &call.args
                        && let [FunctionArg::Unnamed(FunctionArgExpr::Expr(column))] =
                            &list.args[..]
                        && let Some(name) = last_name(column)
                    {
                        *part = column_of(&self.conflict.incoming, name.clone());
                    }
                }
                _ => {}
            }
            ControlFlow::<()>::Continue(())
        });
    }
}

fn column_of(table: &str, column: Ident) -> Expr {
    Expr::CompoundIdentifier(vec![Ident::with_quote('"', table), column])
}

fn last_name(column: &Expr) -> Option<&Ident> {
    match column {
        Expr::Identifier(name) => Some(name),
        Expr::CompoundIdentifier(parts) => parts.last(),
        _ => None,
    }
}
