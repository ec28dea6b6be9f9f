//! Folds the changes of a view's tables into its stored groups.
//!
//! The result stays in the cache, so that the next read folds in only what is newer still.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryViewArray, RecordBatch};
use arrow::datatypes::UInt64Type;
use upfuse_storage::ErrorKind;
use upfuse_storage::scan::ScanColumn;
use upfuse_storage::transaction::{Position, StoredView, TableState, Transaction, ViewEffort};

use super::changes::Between;
use super::scans::{self, Key};
use super::view_plan::ViewPlan;
use crate::batches::batch_of;
use crate::context::Context;
use crate::error::{Result, failure};
use crate::incremental::{Group, Layout, Weighted};
use crate::scan::RecentGroups;

/// A view of up to this many groups is read from memory alone.
const FEW_GROUPS: u64 = 4096;

/// A group that is in memory.
#[derive(Clone)]
pub(super) struct Held {
    pub group: Arc<Group>,
    /// Of its stored row, if it has one.
    pub address: Option<u64>,
    pub is_changed: bool,
    bytes: usize,
}

/// A view at some states of its tables: the groups that are held, and the stored ones besides.
pub(super) struct Folded {
    /// Of the stored table, and of the plan. Addresses and states mean nothing under others.
    stored: Position,
    signature: String,
    /// Empty if a table has uncommitted writes.
    positions: Vec<Position>,
    /// The commit at which the view was read.
    commit: u64,
    pub held: HashMap<Key, Held>,
    /// Whether all groups are held.
    pub is_whole: bool,
    pub recent: Arc<RecentGroups>,
}

/// A view, and the states of its tables at which it is wanted.
pub(super) struct Fold<'a> {
    pub context: &'a Context<'a>,
    /// The transaction that has the view.
    pub transaction: &'a Transaction,
    pub plan: &'a ViewPlan,
    pub stored: &'a StoredView,
    pub states: &'a [TableState],
}

impl Fold<'_> {
    /// `None` if the query has to run instead. That is always right, and so it is what follows a
    /// lack of history, a change that is too large, and any failure but a cancellation. If the
    /// query fails too, its error is the one to show.
    pub(super) fn run(&self) -> Result<(Option<Arc<Folded>>, ViewEffort)> {
        let mut effort = ViewEffort::default();
        let folded = match self.attempt(&mut effort) {
            Err(failure) if failure.0.kind() == ErrorKind::Cancelled => return Err(failure),
            folded => folded.ok().flatten(),
        };
        effort.is_recomputed = folded.is_none();
        self.transaction.count_view_effort(effort);
        Ok((folded, effort))
    }

    fn attempt(&self, effort: &mut ViewEffort) -> Result<Option<Arc<Folded>>> {
        let (plan, table) = (self.plan, &self.stored.table);
        let Some(reflects) =
            (self.stored.reflects.as_ref()).filter(|it| it.signature == plan.signature)
        else {
            return Ok(None);
        };
        let cached = self.transaction.remembered_for_view::<Folded>(table.id());
        let commit = self.transaction.base_commit();
        let is_newest = cached.as_ref().is_none_or(|it| it.commit <= commit);
        let cached =
            cached.filter(|it| it.stored == table.position() && it.signature == plan.signature);
        let positions = self.committed_positions();
        let (mut held, is_whole, before) = match cached {
            Some(cached) if cached.positions == positions => return Ok(Some(cached)),
            Some(cached) if let Some(before) = self.states_at(cached.positions.iter())? => {
                (cached.held.clone(), cached.is_whole, before)
            }
            _ => {
                let Some(before) = self.states_at(reflects.tables.iter().map(|it| &it.1))? else {
                    return Ok(None);
                };
                let (mut held, is_whole) = (HashMap::new(), table.row_count() <= FEW_GROUPS);
                if is_whole {
                    self.load(&mut held, None)?;
                }
                (held, is_whole, before)
            }
        };

        let memory_limit = self.transaction.memory_limit();
        let tables = Between::new([&before, self.states], memory_limit, self.context.cancel());
        let change = plan.flow.change(&tables)?;
        *effort = tables.effort.get();
        let lost = self.add(&mut held, is_whole, &change)?;
        if !lost.is_empty() {
            effort.groups_rescanned = lost.len() as u64;
            self.rescan(&mut held, &lost)?;
        }

        let folded = Arc::new(Folded {
            stored: table.position(),
            signature: plan.signature.clone(),
            recent: Arc::new(recent(&plan.layout, &held)?),
            positions,
            commit,
            held,
            is_whole,
        });
        if is_newest && !folded.positions.is_empty() {
            let bytes = folded.held.values().map(|it| it.bytes).sum::<usize>();
            let bytes = bytes + folded.recent.values.get_array_memory_size();
            self.transaction
                .remember_for_view(table.id(), &folded, bytes);
        }
        Ok(Some(folded))
    }

    /// None at all unless the view's transaction sees each state as a committed one.
    fn committed_positions(&self) -> Vec<Position> {
        let committed = |state: &TableState| {
            let newest = self.transaction.position(state.name()).ok()??;
            (newest == state.position()).then_some(newest)
        };
        let positions = self.states.iter().map(committed);
        positions.collect::<Option<_>>().unwrap_or_default()
    }

    /// `None` if one is gone, or is later than the transaction.
    fn states_at<'a>(
        &self,
        positions: impl Iterator<Item = &'a Position>,
    ) -> Result<Option<Vec<TableState>>> {
        let state =
            |(then, now): (&Position, &TableState)| match then.has_same_rows(&now.position()) {
                true => Ok(Some(now.clone())),
                false => {
                    let state = self.transaction.table_at_position(now.name(), then)?;
                    Ok(state.filter(|it| it.id() == now.id()))
                }
            };
        let states: Option<Vec<_>> = positions
            .zip(self.states)
            .map(state)
            .collect::<Result<_>>()?;
        Ok(states.filter(|states| states.len() == self.states.len()))
    }

    /// Reads the stored groups of `keys`, or else all.
    fn load(&self, held: &mut HashMap<Key, Held>, keys: Option<Vec<&[u8]>>) -> Result<()> {
        let keys = keys.map(|keys| Arc::new(BinaryViewArray::from_iter_values(keys)) as ArrayRef);
        let keys = keys.map(|keys| RecordBatch::try_from_iter([("key", keys)]));
        let columns = [Layout::KEY, Layout::STATE].map(ScanColumn::Column);
        let columns = [&columns[..], &[ScanColumn::RowAddress]].concat();
        let found = (self.stored.table).read_few(columns, keys.transpose()?, usize::MAX)?;
        for rows in found.into_iter().flatten() {
            let [keys, states] = [0, 1].map(|at| rows.column(at).as_binary_view());
            for (row, address) in rows
                .column(2)
                .as_primitive::<UInt64Type>()
                .iter()
                .enumerate()
            {
                let group = self.plan.layout.aggregates.group_of(states.value(row))?;
                let key = keys.value(row);
                held.insert(key.into(), Held::new(key, group, address, false));
            }
        }
        Ok(())
    }

    /// Gives the keys of the groups that have lost an extreme.
    fn add(
        &self,
        held: &mut HashMap<Key, Held>,
        is_whole: bool,
        change: &Weighted,
    ) -> Result<Vec<Key>> {
        let layout = &self.plan.layout;
        let (keys, args) = change.rows.columns().split_at(layout.key_count());
        let encoded = layout.keys.encode(keys, change.len())?;
        let (mut keys, mut known) = (Vec::new(), HashMap::new());
        let numbers = (0..change.len()).map(|row| encoded.value(row)).map(|key| {
            *known.entry(key).or_insert_with(|| {
                keys.push(key);
                keys.len() - 1
            })
        });
        let numbers: Vec<usize> = numbers.collect();
        let missing = keys
            .iter()
            .copied()
            .filter(|key| !is_whole && !held.contains_key(*key));
        let missing: Vec<_> = missing.collect();
        if !missing.is_empty() {
            self.load(held, Some(missing))?;
        }
        let former = |key: &&[u8]| match held.get(*key) {
            Some(held) => Group::clone(&held.group),
            None => layout.aggregates.empty_group(),
        };
        let mut groups: Vec<_> = keys.iter().map(former).collect();
        (layout.aggregates).add(&mut groups, &numbers, args, |row| change.weights[row])?;
        let mut lost = Vec::new();
        for (key, mut group) in keys.into_iter().zip(groups) {
            if group.rows < 0 {
                return Err(failure(
                    ErrorKind::Internal,
                    "a group has lost more rows than it had",
                ));
            }
            lost.extend(group.settle().then(|| Key::from(key)));
            let address = held.get(key).and_then(|held| held.address);
            held.insert(key.into(), Held::new(key, group, address, true));
        }
        Ok(lost)
    }

    fn rescan(&self, held: &mut HashMap<Key, Held>, lost: &[Key]) -> Result<()> {
        let mut left: HashMap<_, _> = lost
            .iter()
            .filter_map(|key| held.remove_entry(key))
            .collect();
        for groups in scans::groups(self.context, self.plan, self.states, Some(lost))? {
            for (key, group) in groups? {
                if let Some(old) = left.remove(&key) {
                    held.insert(key.clone(), Held::new(&key, group, old.address, true));
                }
            }
        }
        match left.is_empty() {
            true => Ok(()),
            false => Err(failure(
                ErrorKind::Internal,
                "a group's rows were not found",
            )),
        }
    }
}

impl Held {
    fn new(key: &[u8], group: Group, address: Option<u64>, is_changed: bool) -> Self {
        Self {
            bytes: key.len() + group.memory_bytes() + size_of::<(Key, Self)>(),
            group: Arc::new(group),
            address,
            is_changed,
        }
    }
}

fn recent(layout: &Layout, held: &HashMap<Key, Held>) -> Result<RecentGroups> {
    let groups = held.iter().map(|(key, held)| (&**key, &*held.group));
    let mut groups: Vec<_> = groups.filter(|(_, group)| layout.is_shown(group)).collect();
    // No order is promised, but a table on a screen should not be shuffled by each refresh.
    groups.sort_unstable_by_key(|(key, _)| *key);
    Ok(RecentGroups {
        values: batch_of(layout.schema.clone(), layout.values(&groups)?, groups.len())?,
        rows: groups.iter().map(|(_, group)| group.rows).collect(),
        superseded: held.values().filter_map(|held| held.address).collect(),
    })
}
