//! One round of copying: the tables that are not followed, at one snapshot.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use upfuse_storage::ErrorKind;

use super::load::{Loading, load};
use super::ranges::{range_count, split};
use super::staged::{Plan, Staged, StagedTables, parents, remove_orphans};
use crate::apply::Followed;
use crate::checks;
use crate::context::Context;
use crate::source::{Fault, Inspection, KeyRange, Position, Problem, Result, Source, SourceTable};
use crate::visible::retain_tables;

/// What an inspection says is left to copy.
pub(crate) struct Round {
    /// With their estimated rows.
    tables: BTreeMap<String, (SourceTable, u64)>,
    /// The tables that cannot be copied until something changes on the source.
    pub blocked: BTreeMap<String, Problem>,
}

/// The end of a round. Its tables are in staging, unless they have to start again.
pub(crate) struct Copied {
    pub position: Position,
    /// The source's clock just before and just after `position` was taken.
    pub between_us: (i64, i64),
    /// Made after the snapshot, so that the log tells of any table that it lacks.
    pub inspection: Inspection,
}

impl Round {
    pub fn plan(context: &Context, inspection: Inspection, followed: &Followed) -> Result<Self> {
        let (mut general, mut blocked) = (Vec::new(), BTreeMap::new());
        for problem in inspection.problems {
            match problem.table.clone() {
                Some(table) if followed.tables.contains_key(&table) => {}
                Some(table) => drop(blocked.entry(table).or_insert(problem)),
                None => general.push(problem),
            }
        }
        checks::refuse(context, general)?;
        let named = |entry: (SourceTable, u64)| (entry.0.name.clone(), entry);
        let mut tables: BTreeMap<_, _> = inspection.tables.into_iter().map(named).collect();
        tables.retain(|name, _| !followed.tables.contains_key(name) && !blocked.contains_key(name));
        while let Some((child, parent)) = tables.values().find_map(|(table, _)| {
            let parent = parents(table).find_map(|parent| blocked.get(parent))?;
            Some((table.name.clone(), parent))
        }) {
            let problem = Problem {
                table: Some(child.clone()),
                what: format!("table {child} has a foreign key, and {}", parent.what),
                fix: parent.fix.clone(),
            };
            tables.remove(&child);
            blocked.insert(child, problem);
        }
        Ok(Self { tables, blocked })
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.tables.keys()
    }

    /// Whether a table depends on one that is followed, and so can only join it at the snapshot.
    pub fn needs_paused_log(&self) -> bool {
        let mut all = self.tables.values().flat_map(|(table, _)| parents(table));
        all.any(|parent| !self.tables.contains_key(parent))
    }

    pub fn copy(&self, context: &Context, source: &dyn Source) -> Result<Copied> {
        let started = Instant::now();
        let mut staged = self.worth_keeping(source, Staged::all(context, &context.begin()?)?);
        let mut ranges = self.split(context, source, &staged)?;
        let left = |(name, ranges): (&String, &Vec<KeyRange>)| {
            ranges.len() - staged.get(name).map_or(0, Staged::finished_ranges)
        };
        let workers = ranges.iter().map(left).sum::<usize>();
        let workers = workers.clamp(1, context.options.workers);
        let names: Vec<_> = self.names().cloned().collect();
        let snapshot = source.snapshot(&names, workers)?;

        // Staging is brought in line with the snapshot.
        staged.retain(|_, kept| snapshot.tables.contains(&kept.table));
        remove_unproven(source, &mut staged)?;
        remove_children_of_newer_tables(&mut staged);
        let kept: usize = staged.values().map(Staged::finished_ranges).sum();
        let transaction = context.begin()?;
        retain_tables(context, &transaction, &context.staging, |name| {
            staged.contains_key(name)
        })?;
        for table in staged.values_mut().filter(|table| !table.is_complete()) {
            table.plan.newest = Some(snapshot.position.clone());
            table.store_plan(&transaction)?;
        }
        for table in &snapshot.tables {
            let Some((inspected, _)) = self.tables.get(&table.name) else {
                continue;
            };
            if !staged.contains_key(&table.name) {
                // Boundaries hold only for the key and collation that they were found by.
                let ranges = ranges
                    .remove(&table.name)
                    .filter(|_| source.is_as_inspected(inspected, table));
                let plan = Plan {
                    since: snapshot.position.clone(),
                    ranges: ranges.unwrap_or_else(|| vec![KeyRange::default()]),
                    newest: None,
                };
                let new = Staged::create(context, &transaction, table.clone(), plan)?;
                staged.insert(table.name.clone(), new);
            }
        }
        transaction.commit()?;

        let unfinished = staged.iter().filter(|(_, table)| !table.is_complete());
        let estimate = |name: &String| self.tables.get(name).map_or(0, |(_, rows)| *rows);
        let loading = unfinished.map(|(name, table)| Loading::new(table, estimate(name)));
        let loading: Vec<_> = loading.collect();
        let in_all: usize = staged.values().map(|table| table.copied.len()).sum();
        let mut note = format!(
            "Copying at {}; tables: {}, ranges: {}, workers: {workers}",
            snapshot.position.text,
            loading.len(),
            in_all - kept,
        );
        if kept > 0 {
            note += &format!(", ranges kept from before: {kept}");
        }
        context.note(&note);
        if let Some(window) = snapshot.locked_for {
            let milliseconds = window.as_secs_f64() * 1e3;
            context.note(&format!(
                "The source's tables were locked for {milliseconds:.1} ms."
            ));
        }
        load(context, snapshot.readers, &loading, snapshot.position.order)?;
        let seconds = started.elapsed().as_secs_f64();
        context.note(&format!("The copy took {seconds:.2} s."));
        Ok(Copied {
            position: snapshot.position,
            between_us: snapshot.between_us,
            inspection: checks::inspect(context, source)?,
        })
    }

    /// The staged tables that have finished ranges and the same schema, and their parents.
    fn worth_keeping(&self, source: &dyn Source, mut staged: StagedTables) -> StagedTables {
        staged.retain(|name, staged| {
            let inspected = self.tables.get(name).map(|(table, _)| table);
            inspected.is_some_and(|inspected| source.is_as_inspected(inspected, &staged.table))
                && (staged.is_complete() || !staged.table.key.is_empty())
        });
        let started = staged.values().filter(|table| table.finished_ranges() > 0);
        let mut wanted: Vec<_> = started.map(|table| table.table.name.clone()).collect();
        let mut kept = BTreeSet::new();
        while let Some(name) = wanted.pop() {
            if let Some(table) = staged.get(&name).filter(|_| kept.insert(name.clone())) {
                wanted.extend(parents(&table.table).cloned());
            }
        }
        staged.retain(|name, _| kept.contains(name));
        remove_children_of_newer_tables(&mut staged);
        staged
    }

    fn split(
        &self,
        context: &Context,
        source: &dyn Source,
        kept: &StagedTables,
    ) -> Result<BTreeMap<String, Vec<KeyRange>>> {
        let options = &context.options;
        let estimates = self.tables.values().map(|(_, rows)| *rows);
        let all_rows = estimates.fold(0, u64::saturating_add);
        let ranges_of = |(name, (table, rows)): (&String, &(SourceTable, u64))| {
            let fitting = range_count(*rows, all_rows, options.workers);
            let ranges = match kept.get(name) {
                Some(kept) => kept.plan.ranges.clone(),
                None => split(source, table, options.chunks_per_table.unwrap_or(fitting))?,
            };
            Ok((name.clone(), ranges))
        };
        self.tables.iter().map(ranges_of).collect()
    }
}

/// Ranges that were read before the source was restored or replaced may hold rows that it lost.
fn remove_unproven(source: &dyn Source, staged: &mut StagedTables) -> Result<()> {
    let newest = |Staged { plan, .. }: &Staged| plan.newest.as_ref().unwrap_or(&plan.since).clone();
    let mut unchecked: Vec<_> = staged.values().map(newest).collect();
    while let Some(position) = unchecked.pop() {
        unchecked.retain(|other| *other != position);
        if !is_proven(source, &position)? {
            staged.retain(|_, table| newest(table) != position);
        }
    }
    Ok(())
}

pub(crate) fn is_proven(source: &dyn Source, position: &Position) -> Result<bool> {
    match source.prove(position) {
        Ok(()) => Ok(true),
        Err(Fault::Fatal(error)) if error.kind() == ErrorKind::Cancelled => Err(error.into()),
        Err(fault @ Fault::Unreachable(_)) => Err(fault),
        Err(_) => Ok(false),
    }
}

/// A table's copy can go on only if its parents' changes can be read from the same position.
fn remove_children_of_newer_tables(staged: &mut StagedTables) {
    remove_orphans(staged, |staged, child, parent| {
        let parent = staged.get(parent);
        parent.is_none_or(|parent| parent.plan.since.order > child.plan.since.order)
    });
}
