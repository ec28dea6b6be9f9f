//! INSERT with ON CONFLICT, ON DUPLICATE KEY UPDATE or IGNORE, which runs as a MERGE of its rows
//! unless it is equivalent to a REPLACE.

use std::collections::{BTreeSet, HashSet};
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::datasource::MemTable;
use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, visit_expressions_mut,
};
use upfuse_formats::output::value_text;
use upfuse_storage::types::conform;
use upfuse_storage::{ColumnDefinition, ColumnType, ErrorKind, TableDefinition, WriteReport};
use upfuse_syntax::{
    self as parse, Action, Assigned, Case, Cell, Clause, MutationKind, Name, OnConflict, Statement,
    quote_always,
};

use crate::batches::{query_schema, relabel, table_schema, with_zone};
use crate::context::Context;
use crate::error::{Result, failure, invalid};
use crate::write::{InputRows, RowBuilder, RunMode, column_position, find_column};
use crate::{dml, functions, plan};

/// What the MERGE calls the rows. No table can have this name.
const SOURCE: &str = "incoming\u{1f}";

pub(super) struct Upsert<'a> {
    pub context: &'a Context<'a>,
    pub table: &'a Name,
    pub definition: &'a TableDefinition,
    pub conflict: &'a OnConflict,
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

    /// Whether every column outside the primary key takes its incoming value, as in a REPLACE.
    pub(super) fn is_replace(&self) -> Result<bool> {
        let (definition, clause) = (self.definition, &self.conflict.clause);
        let Action::Update(Assigned::Listed(assignments)) = &clause.action else {
            return Ok(false);
        };
        let key: BTreeSet<_> = self.keys()?.into_iter().collect();
        let mut assigned = BTreeSet::new();
        for (name, value) in assignments {
            let column = find_column(definition, name);
            if column.is_none() || column != self.incoming_column(value) || !assigned.insert(column)
            {
                return Ok(false);
            }
        }
        let is_covered = |column| key.contains(&column) || assigned.contains(&Some(column));
        // A stored -0.0 equals an incoming 0.0, and an update would keep it.
        let is_float = |&column: &usize| {
            let column_type = &definition.columns[column].column_type;
            matches!(column_type, ColumnType::Float32 | ColumnType::Float64)
        };
        Ok((0..definition.columns.len()).all(is_covered)
            && clause.condition.is_none()
            && !definition.primary_key.is_empty()
            && definition.version_column.is_none()
            && !key.iter().any(is_float))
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
            _ => Ok(primary.union(&named).copied().collect()),
        }
    }

    /// Whole rows of the table's types. DO NOTHING keeps the first row of each key.
    fn distinct_rows(
        &self,
        rows: InputRows,
        builder: &RowBuilder,
        schema: &SchemaRef,
        keys: &[usize],
    ) -> Result<Vec<RecordBatch>> {
        let budget = self.context.database.storage.memory_limit() / 4;
        let (mut batches, mut seen, mut bytes) = (Vec::new(), HashSet::new(), 0);
        // Only the rows that are inserted get an AUTO_INCREMENT value.
        let typed = |values, column: &ColumnDefinition| {
            let values = builder.auto_increment.zeros_to_null(values, column)?;
            let values = conform(&values, &column.name, &column.column_type)?;
            Ok(with_zone(&values, &self.context.settings.zone))
        };
        for batch in rows.batches {
            let batch = relabel(&builder.rows(&batch?, typed)?, schema)?;
            let key: Vec<ArrayRef> = keys.iter().map(|&key| batch.column(key).clone()).collect();
            let encoded = functions::complete_row_keys(&key)?;
            let is_first = encoded
                .iter()
                .map(|key| Some(key.is_none_or(|key| seen.insert(key.to_vec()))));
            let is_first = BooleanArray::from_iter(is_first);
            if let Some(row) = is_first.values().iter().position(|is_first| !is_first)
                && !matches!(self.conflict.clause.action, Action::Nothing)
            {
                let values: Vec<_> = key
                    .iter()
                    .filter_map(|column| value_text(column, row))
                    .collect();
                let message = format!(
                    "the key ({:.200}) is in the input twice, so it is not clear how to update its row",
                    values.join(", ")
                );
                return Err(failure(ErrorKind::DuplicateKey, message));
            }

            bytes += (batch.get_array_memory_size()
                + encoded.value_data().len()
                + batch.num_rows() * 2 * size_of::<Vec<u8>>()) as u64;
            if bytes > budget {
                return Err(invalid(
                    "the rows of an INSERT with a conflict clause must fit a quarter of the memory limit; use MERGE or REPLACE",
                ));
            }
            batches.push(filter_record_batch(&batch, &is_first)?);
        }
        Ok(batches)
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
        let of = |table: &str, column: &Ident| {
            Expr::CompoundIdentifier(vec![Ident::with_quote('"', table), column.clone()])
        };
        // Inside a subquery, a bare name may be one of its own columns.
        let qualifies_bare = !plan::has_subquery(expr);
        _ = visit_expressions_mut(expr, |part| {
            match part {
                Expr::Identifier(name)
                    if qualifies_bare && find_column(self.definition, &name.value).is_some() =>
                {
                    *part = of(&self.table.table, name);
                }
                Expr::Function(call) if call.name.to_string().eq_ignore_ascii_case("VALUES") => {
                    if let FunctionArguments::List(list) = &call.args
                        && let [FunctionArg::Unnamed(FunctionArgExpr::Expr(column))] =
                            &list.args[..]
                        && let Some(name) = last_name(column)
                    {
                        *part = of(&self.conflict.incoming, name);
                    }
                }
                _ => {}
            }
            ControlFlow::<()>::Continue(())
        });
    }
}

fn last_name(column: &Expr) -> Option<&Ident> {
    match column {
        Expr::Identifier(name) => Some(name),
        Expr::CompoundIdentifier(parts) => parts.last(),
        _ => None,
    }
}
