//! MERGE: for each chunk of the source, the rows that match and then those that do not; at the
//! end, the target rows that nothing matched.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::{BatchCoalescer, filter_record_batch, take_arrays};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt32Type};
use datafusion::sql::sqlparser::ast::BinaryOperator;
use upfuse_storage::replace::{Change, WriteMode, WriteRequest};
use upfuse_storage::scan::ScanRequest;
use upfuse_storage::{DuplicateKeys, ErrorKind, WriteReport};
use upfuse_syntax::{Case, Clause, Merge};

use super::address_set::{AddressSet, RepeatedMatch};
use super::clauses::{Clauses, add_column_refs};
use super::conditions::{joined, only_compares};
use super::evaluator::inspect;
use super::keys::{Keys, primary_key};
use super::lookup::Lookup;
use super::scope::{ColumnRefs, Scope};
use super::select::{Select, batches};
use super::source::{Source, chunks};
use super::target::Target;
use super::{Stream, flatten};
use crate::batches::{batch_of, relabel};
use crate::error::Result;

const BATCH_ROWS: usize = 8192;
/// For clauses that run a query for each batch.
const LARGE_BATCH_ROWS: usize = 16 * BATCH_ROWS;

pub(super) fn run(
    target: &Target,
    statement: &Merge,
    repeats: RepeatedMatch,
) -> Result<WriteReport> {
    let (mut merge, mut source) = BoundMerge::open(target, statement)?;
    target.redo_only_if(merge.treats_keys_apart())?;
    if let Some(key) = merge.replace_key().filter(|_| target.redo.is_none()) {
        if let Some(report) = merge.try_as_replace(key, source)? {
            return Ok(report);
        }
        (merge, source) = BoundMerge::open(target, statement)?;
    }
    merge.write(source, repeats)
}

struct BoundMerge<'a> {
    target: &'a Target<'a>,
    statement: &'a Merge,
    /// The table's columns that a match needs.
    columns: Vec<usize>,
    /// The address and those columns.
    stored: Scope,
    source: Scope,
    /// `stored`, then `source`.
    pair: Scope,
    keys: Keys,
    matched: Clauses,
    only_in_source: Clauses,
    only_in_target: (Clauses, Scope),
}

fn clauses_of(statement: &Merge, case: Case) -> impl Iterator<Item = &Clause> + Clone {
    let clauses = statement.clauses.iter();
    clauses.filter(move |clause| clause.case == case)
}

impl<'a> BoundMerge<'a> {
    fn open(
        target: &'a Target,
        statement: &'a Merge,
    ) -> Result<(Self, Stream<'static, RecordBatch>)> {
        match Self::open_reading(target, statement, &ColumnRefs::default()) {
            // With all columns in scope, the error lists them all.
            Err(failure) if failure.0.kind() == ErrorKind::NotFound => {
                Self::open_reading(target, statement, &ColumnRefs::everything())
            }
            opened => opened,
        }
    }

    fn open_reading(
        target: &'a Target,
        statement: &'a Merge,
        at_least: &ColumnRefs,
    ) -> Result<(Self, Stream<'static, RecordBatch>)> {
        let refs = |cases: &[Case]| -> Result<ColumnRefs> {
            let mut refs = at_least.clone();
            if cases.contains(&Case::Matched) {
                refs.add_all(&statement.on);
            }
            for clause in cases.iter().flat_map(|&case| clauses_of(statement, case)) {
                add_column_refs(target, clause, &mut refs)?;
            }
            Ok(refs)
        };
        let bind = |case, scope: &Scope, source_start| {
            Clauses::new(target, clauses_of(statement, case), scope, source_start)
        };
        inspect(&statement.on)?;
        let of_source = refs(&[Case::Matched, Case::OnlyInSource])?;
        let Source {
            scope: source,
            batches,
        } = Source::open(target, statement, &of_source)?;
        let columns = target.positions(&refs(&[Case::Matched])?);
        let stored = target.scope(&columns);
        let pair = stored.followed_by(&source);
        let alone = target.scope(&target.positions(&refs(&[Case::OnlyInTarget])?));
        let merge = Self {
            target,
            statement,
            keys: Keys::of(target, &statement.on, &pair, &source),
            matched: bind(Case::Matched, &pair, stored.width())?,
            only_in_source: bind(Case::OnlyInSource, &source, 0)?,
            only_in_target: (bind(Case::OnlyInTarget, &alone, alone.width())?, alone),
            columns,
            stored,
            source,
            pair,
        };
        if !merge.keys.cover_condition {
            // A mistake in ON is an error even if the source is empty.
            let no_rows = RecordBatch::new_empty(merge.source.schema.clone());
            let planned = merge.join(&no_rows, None)?.plan(target)?;
            planned.analyzed(target.context)?;
        }
        Ok((merge, batches))
    }

    /// The conflict key, if matched and new rows alike become copies of their source row.
    fn replace_key(&self) -> Option<Vec<String>> {
        let (definition, keys) = (&self.target.definition, &self.keys.keys);
        let (inserted, updated) = (
            self.only_in_source.copied_positions()?,
            self.matched.copied_positions()?,
        );
        let is_key = |column: usize| keys.iter().any(|key| key.column == column);
        let is_copy = |column: usize| match updated[column].checked_sub(self.stored.width()) {
            Some(position) => position == inserted[column],
            None => is_key(column) && self.columns[updated[column] - 1] == column,
        };
        let primary = primary_key(self.target);
        let is_replace = self.keys.cover_condition
            && self.only_in_target.0.is_empty()
            && definition.version_column.is_none()
            && (0..inserted.len()).all(is_copy)
            && keys
                .iter()
                .all(|key| key.value.as_column() == Some(inserted[key.column]))
            && (primary.is_empty()
                || primary.len() == keys.len() && primary.into_iter().all(is_key));
        let names = keys
            .iter()
            .map(|key| definition.columns[key.column].name.clone());
        is_replace.then(|| names.collect())
    }

    /// REPLACE differs only where a key repeats, in the source or in the table. It then changes
    /// nothing, and returns `None`.
    fn try_as_replace(
        &self,
        keys: Vec<String>,
        source: Stream<RecordBatch>,
    ) -> Result<Option<WriteReport>> {
        let (target, transaction) = (self.target, &self.target.context.transaction);
        let source = source.map(|rows| {
            let rows = rows?;
            // Another writer could store a key twice before this one commits.
            if target.definition.primary_key.is_empty() {
                let keys = self.keys.values(target, &rows)?;
                target.state.plan_scan(&ScanRequest {
                    keys: keys.map(|keys| keys.lookup_keys),
                    ..ScanRequest::default()
                })?;
            }
            Ok(rows)
        });
        let mut request = target.request(WriteMode::Replace { keys });
        request.settings.duplicate_keys = DuplicateKeys::Error;
        let before = transaction.savepoint();
        match target.write_now(
            &request,
            self.only_in_source.apply(target, &request, None, source),
        ) {
            Ok(report) if report.rows_deleted == 0 => return Ok(Some(report)),
            Err(failure) if failure.0.kind() != ErrorKind::DuplicateKey => return Err(failure),
            _ => transaction.restore(before),
        }
        target.auto_increment.clear();
        Ok(None)
    }

    fn write(&self, source: Stream<RecordBatch>, repeats: RepeatedMatch) -> Result<WriteReport> {
        let target = self.target;
        let request = target.request(WriteMode::Insert);
        let on = ColumnRefs::of(&self.statement.on);
        let new = |repeats| RefCell::new(AddressSet::new(target, &self.stored, &on, repeats));
        let (seen, changed) = (new(RepeatedMatch::Ignore), new(repeats));
        // Which of several source rows acts on a stored one depends on the pair.
        let lists_every_pair = repeats == RepeatedMatch::Error
            || clauses_of(self.statement, Case::Matched).any(|clause| clause.condition.is_some());
        let from_source = chunks(target.context, source).flat_map(|chunk| {
            flatten(chunk.and_then(|chunk| {
                let chunk = self.to_redo(chunk)?;
                let matches = self.matches(&chunk, lists_every_pair)?;
                self.changes_of(chunk, matches, &request, &seen, &changed)
            }))
        });
        let rest = std::iter::once_with(|| self.changes_without_source(&request, &seen));
        target.write(&request, from_source.chain(rest.flat_map(flatten)))
    }

    /// Whether the stored rows of one primary key, or one row where there is none, can be merged
    /// without regard to the others.
    fn treats_keys_apart(&self) -> bool {
        let (primary, keys) = (primary_key(self.target), &self.keys.keys);
        let is_kept = |&column: &usize| {
            let key = keys.iter().find(|key| key.column == column);
            let given = key.and_then(|key| key.value.as_column());
            self.matched
                .keep(column, given.map(|given| self.stored.width() + given))
                && self.only_in_source.keep(column, given)
                && self.only_in_target.0.keep(column, None)
        };
        let is_on_primary_key = self.keys.cover_condition
            && keys.len() == primary.len()
            && keys.iter().all(|key| primary.contains(&key.column));
        primary.iter().all(is_kept)
            && (self.only_in_source.is_empty() || is_on_primary_key && !primary.is_empty())
    }

    /// When only some stored rows are redone, a source row without a match is new only if its key is
    /// among those that changed.
    fn to_redo(&self, chunk: RecordBatch) -> Result<RecordBatch> {
        let Some(redo) = self.target.redo.filter(|_| !self.only_in_source.is_empty()) else {
            return Ok(chunk);
        };
        let Some(values) = self.keys.values(self.target, &chunk)? else {
            return self.target.redo_only_if(false).map(|()| chunk);
        };
        let key_columns: Vec<_> = self.keys.keys.iter().map(|key| key.column).collect();
        let mut is_due = vec![false; chunk.num_rows()];
        for state in [&redo.rows, &redo.counterpart] {
            let lookup = Lookup {
                state,
                cancel: self.target.context.cancel(),
                columns: &key_columns,
                key_columns: &key_columns,
                lists_every_pair: true,
            };
            for pairs in lookup.pairs(&values.all, values.lookup_keys.clone())? {
                for &position in pairs?.1.values() {
                    is_due[position as usize] = true;
                }
            }
        }
        Ok(filter_record_batch(&chunk, &is_due.into())?)
    }

    fn changes_of<'b>(
        &'b self,
        chunk: RecordBatch,
        matches: Stream<'static, RecordBatch>,
        request: &'b WriteRequest,
        seen: &'b RefCell<AddressSet>,
        changed: &'b RefCell<AddressSet>,
    ) -> Result<Stream<'b, Change>> {
        let is_new = Rc::new(RefCell::new(vec![true; chunk.num_rows()]));
        let (source, marks) = (chunk.clone(), is_new.clone());
        let pairs = matches.map(move |matches| {
            let matches = matches?;
            let width = self.stored.width();
            let mut marks = marks.borrow_mut();
            for &position in matches.column(width).as_primitive::<UInt32Type>().values() {
                marks[position as usize] = false;
            }
            if !self.only_in_target.0.is_empty() {
                seen.borrow_mut().insert_new(matches.clone())?;
            }
            let mut columns = matches.columns()[..width].to_vec();
            columns.extend(take_arrays(source.columns(), matches.column(width), None)?);
            self.pair.batch(columns, matches.num_rows())
        });
        let new_rows = std::iter::once_with(move || {
            Ok(filter_record_batch(
                &chunk,
                &BooleanArray::from(is_new.take()),
            )?)
        });
        let changes = self
            .matched
            .apply(self.target, request, Some(changed), pairs);
        Ok(Box::new(changes.chain(self.only_in_source.apply(
            self.target,
            request,
            None,
            new_rows,
        ))))
    }

    /// Batches of `stored`, with the position of the matching row of `chunk` as a last column.
    fn matches(
        &self,
        chunk: &RecordBatch,
        lists_every_pair: bool,
    ) -> Result<Stream<'static, RecordBatch>> {
        let mut fields = self.stored.schema.fields().to_vec();
        fields.push(Arc::new(Field::new("", DataType::UInt32, true)));
        let schema = Arc::new(Schema::new(fields));
        let matches: Stream<RecordBatch> = match self.keys.values(self.target, chunk)? {
            Some(values) if self.keys.cover_condition => {
                let key_columns: Vec<_> = self.keys.keys.iter().map(|key| key.column).collect();
                let lookup = Lookup {
                    state: &self.target.state,
                    cancel: self.target.context.cancel(),
                    columns: &self.columns,
                    key_columns: &key_columns,
                    lists_every_pair,
                };
                let (stored, schema) = (self.stored.schema.clone(), schema.clone());
                Box::new(
                    lookup
                        .pairs(&values.all, values.lookup_keys)?
                        .map(move |pairs| {
                            let (rows, positions) = pairs?;
                            let mut columns = relabel(&rows, &stored)?.columns().to_vec();
                            columns.push(Arc::new(positions));
                            batch_of(schema.clone(), columns, rows.num_rows())
                        }),
                )
            }
            values => {
                let join = self.join(chunk, values.map(|values| values.lookup_keys))?;
                Box::new(batches(join.run(self.target)?))
            }
        };
        Ok(coalesced(matches, schema, &self.matched))
    }

    /// The query for matches, where ON is more than keys.
    fn join(&self, chunk: &RecordBatch, keys: Option<RecordBatch>) -> Result<Select> {
        let mut select = Select::default();
        let position = select.add_rows(self.target, &self.source, chunk)?;
        select.add_target(self.target, &self.stored, keys)?;
        select.items.push(position);
        select.conditions.push(self.statement.on.clone());
        Ok(select)
    }

    fn changes_without_source<'b>(
        &'b self,
        request: &'b WriteRequest,
        seen: &'b RefCell<AddressSet>,
    ) -> Result<Stream<'b, Change>> {
        let (clauses, scope) = &self.only_in_target;
        if clauses.is_empty() {
            return Ok(Box::new(std::iter::empty()));
        }
        let mut select = Select::default();
        select.add_target(self.target, scope, None)?;
        // They prune the scan, at the price of being tested on matched rows too.
        let conditions = clauses_of(self.statement, Case::OnlyInTarget)
            .map(|clause| clause.condition.as_ref().filter(|expr| only_compares(expr)));
        if let Some(conditions) = conditions.collect::<Option<Vec<_>>>() {
            select
                .conditions
                .extend(joined(conditions.into_iter(), &BinaryOperator::Or));
        }
        let rows = batches(select.run(self.target)?).map(|rows| seen.borrow().others(&rows?));
        let rows = coalesced(rows, scope.schema.clone(), clauses);
        Ok(clauses.apply(self.target, request, None, rows))
    }
}

/// Full batches for `clauses`. Copying also lets go of the pages that scattered rows came from.
fn coalesced<'a>(
    batches: impl Iterator<Item = Result<RecordBatch>> + 'a,
    schema: SchemaRef,
    clauses: &Clauses,
) -> Stream<'a, RecordBatch> {
    let rows = if clauses.run_queries() {
        LARGE_BATCH_ROWS
    } else {
        BATCH_ROWS
    };
    let (mut full, mut batches) = (BatchCoalescer::new(schema, rows), batches.fuse());
    let mut next = move || -> Result<Option<RecordBatch>> {
        while !full.has_completed_batch() {
            let Some(batch) = batches.next() else {
                full.finish_buffered_batch()?;
                break;
            };
            full.push_batch(batch?)?;
        }
        Ok(full.next_completed_batch())
    };
    Box::new(std::iter::from_fn(move || next().transpose()))
}
