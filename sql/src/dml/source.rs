//! The rows of a MERGE's source.

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::Field;
use datafusion::logical_expr::{Expr as PlanExpr, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{Expr, TableFactor, TableWithJoins};
use upfuse_syntax::{Assigned, Case, Cell, Columns, FileRead, Merge};

use super::Stream;
use super::conditions::{only_compares, sides, terms};
use super::scope::{ColumnRefs, Scope, as_column};
use super::select::{Select, batches};
use super::target::Target;
use super::values::{Assignment, assignments};
use crate::batches::{relabel, with_json_marks};
use crate::context::Context;
use crate::error::{Result, invalid};
use crate::plan::Order;
use crate::resolve::file_stem;
use crate::scan::HIDDEN_COLUMNS;
use crate::write::{
    ColumnMatcher, check_query_positions, file_read, find_column, reading_schema,
    refuse_typed_values,
};

/// The qualifier of a subquery without an alias.
const UNNAMED: &str = "source\u{1f}";
/// What finding its stored rows takes for each source row, beside the row itself.
const LOOKUP_BYTES_PER_ROW: usize = 96;
/// Keeps the positions within a chunk far inside 32 bits.
const MAX_CHUNK_ROWS: usize = 1 << 24;

pub(super) struct Source {
    pub scope: Scope,
    pub batches: Stream<'static, RecordBatch>,
}

impl Source {
    /// Starts reading the source's `referenced` columns, and those that a `*` takes.
    pub(super) fn open(target: &Target, merge: &Merge, referenced: &ColumnRefs) -> Result<Self> {
        let uses = |wanted: fn(&Assigned) -> bool| {
            let mut assigned = merge
                .clauses
                .iter()
                .filter_map(|clause| clause.action.assigned());
            assigned.any(wanted)
        };
        let by_name = uses(|assigned| matches!(assigned, Assigned::ByName));
        let by_position = uses(|assigned| matches!(assigned, Assigned::ByPosition));
        let is_wanted = |qualifier: &str, name: &str| {
            by_position
                || by_name && find_column(&target.definition, name).is_some()
                || referenced.includes(qualifier, name)
        };
        let file = match plain_file(&merge.source)? {
            Some((alias, read)) => Self::of_file(target, merge, &alias, &read, is_wanted)?,
            None => None,
        };
        let source = match file {
            Some(source) => source,
            None => Self::of_query(target, merge, by_name, is_wanted)?,
        };
        target.context.refuse_uneven_files()?;
        let (name, definition) = (target.state.name(), &target.definition);
        refuse_typed_values(name, definition, &source.scope.schema)?;
        if by_position {
            let fields = source.scope.schema.fields().iter();
            let names = Vec::from_iter(fields.map(|field| field.name().clone()));
            let targets = (0..definition.columns.len()).map(Some).collect();
            let matcher = ColumnMatcher::new(name, definition, &Columns::All, None);
            let query = Select::all_of(merge.source.clone()).query()?;
            check_query_positions(target.context, &query, &names, &targets, &matcher)?;
        }
        let mut qualifiers = source.scope.qualifiers.iter();
        if qualifiers.any(|qualifier| qualifier == target.qualifier) {
            return Err(invalid(format!(
                "the target and the source are both called {}; give one of them an alias",
                target.qualifier
            )));
        }
        Ok(source)
    }

    /// `None` if the file lacks a column, which the planner reports.
    fn of_file(
        target: &Target,
        merge: &Merge,
        alias: &str,
        read: &FileRead,
        is_wanted: impl Fn(&str, &str) -> bool,
    ) -> Result<Option<Self>> {
        let context = target.context;
        let copied = copied_columns(target, merge)?;
        let columns = target.definition.columns.iter().zip(copied);
        let typed = columns.filter(|(_, is_copied)| *is_copied);
        let types = reading_schema(typed.map(|(column, _)| (column.name.as_str(), Some(column))));
        let patterns = std::slice::from_ref(&read.pattern);
        let input = context.open_files(
            patterns,
            &context.settings.input,
            &read.options,
            Some(&types),
        )?;
        let schema = with_json_marks(&input.schema(), &input.column_types());
        let fields = schema.fields().iter().map(|field| (alias, field.as_ref()));
        let whole = Scope::new(fields, &context.settings.zone);
        let positions: Option<Vec<_>> = match &read.columns {
            Some(names) => names
                .iter()
                .map(|name| whole.position(None, name))
                .collect(),
            None => Some((0..whole.width()).collect()),
        };
        let Some(mut positions) = positions.filter(|positions| {
            let mut earlier = positions.iter().enumerate();
            !positions.is_empty() && earlier.all(|(count, next)| !positions[..count].contains(next))
        }) else {
            return Ok(None);
        };
        // Rows count even if none of their columns does.
        let first = positions[0];
        positions.retain(|&position| is_wanted(alias, whole.schema.field(position).name()));
        if positions.is_empty() {
            positions.push(first);
        }
        let fields = positions
            .iter()
            .map(|&position| (alias, schema.field(position)));
        let scope = Scope::new(fields, &context.settings.zone);
        let batches = input.read_columns(Some(&positions)).map(|batch| Ok(batch?));
        Ok(Some(Self::labelled(scope, batches)))
    }

    fn of_query(
        target: &Target,
        merge: &Merge,
        by_name: bool,
        is_wanted: impl Fn(&str, &str) -> bool,
    ) -> Result<Self> {
        let mut select = Select::all_of(merge.source.clone());
        // Where rows without a match do nothing, ON can prune the source too.
        if merge
            .clauses
            .iter()
            .all(|clause| clause.case != Case::OnlyInSource)
        {
            let is_of_source = |term: &&Expr| {
                let refs = ColumnRefs::of(term);
                let is_hidden = |name: &&str| refs.includes(target.qualifier, name);
                only_compares(term)
                    && !refs.names_relation(target.qualifier)
                    && !HIDDEN_COLUMNS.iter().any(is_hidden)
                    && target.positions(&refs).is_empty()
            };
            select
                .conditions
                .extend(terms(&merge.on).into_iter().filter(is_of_source).cloned());
        }
        let mut planned = select.plan(target)?;
        if by_name && let Some(name) = planned.repeated_name() {
            return Err(invalid(format!(
                "the source has two columns called {name}, so * is ambiguous"
            )));
        }
        let all = planned.plan.schema().columns();
        let qualifier = |column: &datafusion::common::Column| {
            let relation = column.relation.as_ref();
            relation
                .map_or(UNNAMED, |relation| relation.table())
                .to_owned()
        };
        let mut columns = all.clone();
        columns.retain(|column| is_wanted(&qualifier(column), &column.name));
        // Rows count even if none of their columns does.
        if columns.is_empty() {
            let first = all.first().cloned();
            columns.push(first.ok_or_else(|| invalid("the source has no columns"))?);
        }
        planned.plan = LogicalPlanBuilder::new(planned.plan)
            .project(columns.iter().cloned().map(PlanExpr::Column))?
            .build()?;
        let rows = planned.run(target.context, Order::Any)?;
        let schema = rows.schema();
        let named = columns.iter().zip(schema.fields()).map(|(column, field)| {
            let field = Field::clone(field).with_name(&column.name);
            (qualifier(column), field)
        });
        let named: Vec<_> = named.collect();
        let named = named
            .iter()
            .map(|(qualifier, field)| (qualifier.as_str(), field));
        let scope = Scope::new(named, &target.context.settings.zone);
        Ok(Self::labelled(scope, batches(rows)))
    }

    fn labelled(
        scope: Scope,
        batches: impl Iterator<Item = Result<RecordBatch>> + 'static,
    ) -> Self {
        let schema = scope.schema.clone();
        Self {
            scope,
            batches: Box::new(batches.map(move |batch| relabel(&batch?, &schema))),
        }
    }
}

/// The name and the read of a source that is only a file, which needs no planning.
fn plain_file(source: &TableWithJoins) -> Result<Option<(String, FileRead)>> {
    let mut bare = source.clone();
    let (alias, read) = match &mut bare.relation {
        _ if !source.joins.is_empty() => return Ok(None),
        TableFactor::Derived {
            subquery,
            alias,
            sample: None,
            ..
        } => (alias.take(), file_read(subquery)),
        TableFactor::Table { alias, .. } => {
            (alias.take(), file_read(&*Select::all_of(bare).query()?))
        }
        _ => return Ok(None),
    };
    Ok(match alias {
        Some(alias) if !alias.columns.is_empty() => None,
        Some(alias) => read.map(|read| (alias.name.value.to_lowercase(), read)),
        None => read.map(|read| (file_stem(&read.pattern).to_lowercase(), read)),
    })
}

/// For each of the table's columns, whether the statement copies or compares the source column
/// of the same name as it is. A file's text is then read as that column's type, so that `007`
/// stays text and `1.10` exact.
fn copied_columns(target: &Target, merge: &Merge) -> Result<Vec<bool>> {
    let columns = &target.definition.columns;
    let name_of = |expr| as_column(expr).map(|(_, name)| name);
    let mut copied = vec![false; columns.len()];
    for [left, right] in terms(&merge.on).into_iter().filter_map(sides) {
        let shared = name_of(left).filter(|name| name_of(right).as_ref() == Some(name));
        if let Some(position) = shared.and_then(|name| find_column(&target.definition, &name)) {
            copied[position] = true;
        }
    }
    for assigned in merge
        .clauses
        .iter()
        .filter_map(|clause| clause.action.assigned())
    {
        for ((is_copied, column), given) in copied
            .iter_mut()
            .zip(columns)
            .zip(assignments(target, assigned)?)
        {
            *is_copied |= match given {
                Assignment::SourceByName | Assignment::SourceByPosition => true,
                Assignment::Cell(Cell::Expression(expr)) => {
                    name_of(expr) == Some(column.name.to_lowercase())
                }
                _ => false,
            };
        }
    }
    Ok(copied)
}

/// Batches are often slices of a larger one, whose buffers must not count for each of them.
fn own_bytes(column: &ArrayRef) -> usize {
    match column.as_string_view_opt() {
        Some(texts) => texts.views().inner().len() + texts.total_buffer_bytes_used(),
        None => column
            .to_data()
            .get_slice_memory_size()
            .unwrap_or(column.get_array_memory_size()),
    }
}

/// Gathers batches into chunks that fit a share of the memory limit.
pub(super) fn chunks<'a>(
    context: &Context,
    batches: impl Iterator<Item = Result<RecordBatch>> + 'a,
) -> Stream<'a, RecordBatch> {
    let budget =
        usize::try_from(context.database.storage.memory_limit() / 16).unwrap_or(usize::MAX);
    let (cancel, mut batches) = (context.cancel().clone(), batches.fuse());
    let mut next_chunk = move || -> Result<Option<RecordBatch>> {
        let (mut held, mut rows, mut bytes) = (Vec::new(), 0, 0);
        while bytes < budget.max(1) && rows < MAX_CHUNK_ROWS {
            cancel.check()?;
            let Some(batch) = batches.next().transpose()? else {
                break;
            };
            if batch.num_rows() > 0 {
                rows += batch.num_rows();
                bytes += batch.columns().iter().map(own_bytes).sum::<usize>()
                    + batch.num_rows() * LOOKUP_BYTES_PER_ROW;
                held.push(batch);
            }
        }
        match &held[..] {
            [] | [_] => Ok(held.pop()),
            [first, ..] => Ok(Some(concat_batches(&first.schema(), &held)?)),
        }
    };
    Box::new(std::iter::from_fn(move || next_chunk().transpose()))
}
