//! Checking a source, and becoming the one mirror of its database.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use upfuse_storage::mirrors::MirrorRecord;
use upfuse_storage::transaction::Transaction;
use upfuse_storage::{Error, ErrorKind};

use super::apply::stored_tables;
use super::checks::{self, Refusal};
use super::context::{ALL_TABLES, Context};
use super::source::{
    Endpoint, Fault, Inspection, Message, Result, Schemas, Selection, Source, Withheld,
    is_same_name,
};
use super::state::MirrorState;
use super::visible::{Visible, drop_if_present, retain_tables, retire_table};
use super::{databases, open_source, stop};

/// A source whose database this run may write.
pub(super) struct Claim {
    pub source: Arc<dyn Source>,
    pub inspection: Inspection,
}

/// A run that is refused leaves nothing behind, and does not stop the mirror that runs already.
pub(super) fn claim(context: &Context) -> Result<Claim> {
    try_claim(context).map_err(|fault| match fault {
        Fault::Stop(error) => stop::store(context, error).into(),
        other => other,
    })
}

fn try_claim(context: &Context) -> Result<Claim> {
    let stored = MirrorState::load(&context.storage.begin()?, &context.endpoint)?;
    let resyncs_all = context.options.resync.iter().any(|name| name == ALL_TABLES);
    if !resyncs_all {
        stop::check(&context.storage.begin()?, &context.endpoint)?;
    }
    let selection = selection(context, stored.as_ref(), resyncs_all)?;
    let source = open_source(&context.endpoint, &selection, &context.cancel)?;
    source.set_notes(context.options.notes.clone());
    if let Some(state) = &stored {
        let attachment = state.attachment.as_deref().filter(|_| !resyncs_all);
        source.recall(state.mirror_id, attachment);
    }
    let inspection = check(context, &*source, &selection, stored.as_ref())?;
    let attachment = match &stored {
        Some(MirrorState {
            mirror_id,
            attachment: Some(attachment),
            ..
        }) if !resyncs_all => Some(source.attach(*mirror_id, Some(attachment))?),
        _ => None,
    };
    if attachment.is_some() {
        try_new_address(context, &*source)?;
    }
    let is_conflict = |error: &Error| error.kind() == ErrorKind::Conflict;
    let mut visible = context.storage.retry(&context.cancel, is_conflict, || {
        let transaction = context.storage.begin()?;
        transaction.act_as_owner();
        if MirrorState::load(&transaction, &context.endpoint)?.is_none() {
            databases::create(context, &transaction)?;
        }
        context.fence.acquire(&transaction)?;
        let mut visible = Visible::load(context, &transaction)?;
        visible.record.source = context.endpoint.to_string();
        restore_times(context, &visible.record);
        let before = (visible.followed.tables.len(), visible.record.copying.len());
        databases::adopt(context, &transaction, &mut visible)?;
        if resyncs_all {
            forget_all(context, &transaction, &mut visible)?;
        }
        restore_times(context, &visible.record);
        select(context, &transaction, &mut visible, &selection, &inspection)?;
        let after = (visible.followed.tables.len(), visible.record.copying.len());
        if after != before && visible.state.position.is_some() {
            visible.add_batch_now(context);
        }
        visible.store(context, &transaction)?;
        transaction.commit().map(|_| visible)
    })?;
    // The id is stored by now, so whatever is made on the source can be found again.
    let mirror_id = visible.state.mirror_id;
    if stored.is_some() && attachment.is_none() {
        source.detach(mirror_id)?;
    }
    let attachment = attachment.map_or_else(|| source.attach(mirror_id, None), Ok)?;
    visible.state.attachment = Some(attachment);
    let transaction = context.begin()?;
    visible.state.store(&transaction, &context.database)?;
    transaction.commit()?;
    context.selection.get_or_init(|| selection);
    context.warn_of_withheld();
    Ok(Claim { source, inspection })
}

/// Finds a wrong history before the address is stored, so that trying a clone or a lagging replica
/// costs no new copy. Any other fault is left for the log to find.
fn try_new_address(context: &Context, source: &dyn Source) -> Result<()> {
    let stored = || -> Result<_> {
        let transaction = context.storage.begin()?;
        let record = MirrorRecord::of(&transaction, &context.database)?.unwrap_or_default();
        let state = MirrorState::of(&transaction, &context.database)?;
        let is_new = Endpoint::address_in(&record.source) != Some(context.endpoint.address());
        Ok(state.and_then(|it| it.position).filter(|_| is_new))
    };
    let Some(position) = stored()? else {
        return Ok(());
    };
    match source.prove(&position) {
        // A mirror that still runs may have moved on meanwhile.
        Err(stop @ Fault::Stop(_)) if stored()? == Some(position) => Err(stop),
        _ => Ok(()),
    }
}

/// Lets stale reads go on from what is stored, even while the source is away.
pub(super) fn restore_times(context: &Context, record: &MirrorRecord) {
    let safe_us = (!record.position.is_empty()).then_some(record.safe_us);
    let live = &context.live;
    live.polls.restore(safe_us, record.clock_offset_us);
    live.set_position(&record.position);
    live.show(record);
}

/// The lists of this run, and what follows from its exclusions.
fn selection(
    context: &Context,
    stored: Option<&MirrorState>,
    resyncs_all: bool,
) -> Result<Selection> {
    let earlier = stored.map(|state| state.selection.clone());
    let (earlier, options) = (earlier.unwrap_or_default(), &context.options);
    let list = |given: &Option<Vec<String>>, stored: &Vec<String>| {
        given.as_ref().unwrap_or(stored).clone()
    };
    let mut selection = Selection {
        tables: list(&options.tables, &earlier.tables),
        excluded: list(&options.excluded, &earlier.excluded),
        as_text: list(&options.as_text, &earlier.as_text),
        included: list(&options.included, &earlier.included),
        schemas: context.schemas().clone(),
        withheld: Withheld::default(),
    };
    if selection.tables.iter().any(|name| name == ALL_TABLES) {
        selection.tables.clear();
    }
    if selection.excluded.is_empty() {
        return Ok(selection);
    }
    let (withheld, transaction) = (&selection.withheld, context.storage.begin()?);
    let mirrored = stored_tables(&transaction, &earlier.schemas)?;
    withheld.restore(&earlier.withheld, &selection.excluded);
    withheld.recall(&mirrored);
    if resyncs_all {
        withheld.forget_ids();
    }
    if !withheld.has_settled(&selection.excluded) || earlier.schemas != selection.schemas {
        let everything = Selection {
            schemas: selection.schemas.clone(),
            withheld: Withheld::survey(),
            ..Selection::default()
        };
        let source = open_source(&context.endpoint, &everything, &context.cancel)?;
        if let Some(state) = stored {
            source.recall(
                state.mirror_id,
                state.attachment.as_deref().filter(|_| !resyncs_all),
            );
        }
        let whole = source.inspect()?;
        // A problem with the whole source may hide its tables, and is reported later.
        let is_complete = whole.problems.iter().all(|it| it.table.is_some());
        let is_mistake =
            |name: &&String| is_complete && !name.contains('*') && !earlier.excluded.contains(name);
        let unused = checks::unused_exclusions(&whole, &selection).into_iter();
        let (mistakes, others): (Vec<_>, Vec<_>) = unused.partition(is_mistake);
        checks::refuse(
            context,
            mistakes.iter().map(|name| checks::unknown_exclusion(name)),
        )?;
        for name in others {
            let warning = Message::from("warning: ").then(Message::exclude(name));
            context.note_message(warning.then(" names no table or table.column of the source"));
        }
        // What is mirrored under the same exclusions stays, so that an upgrade copies nothing.
        let is_same = earlier.excluded == selection.excluded;
        let stays = |name: &str| is_same && mirrored.iter().any(|it| is_same_name(&it.name, name));
        selection.settle(&everything.withheld, |name| !stays(name));
    }
    Ok(selection)
}

fn check(
    context: &Context,
    source: &dyn Source,
    selection: &Selection,
    stored: Option<&MirrorState>,
) -> Result<Inspection> {
    let inspection = checks::inspect_with(context, source, selection)?;
    let earlier = stored.map(|state| &state.selection);
    // A table that was listed before may have been dropped since, which is no mistake.
    let mut added = selection.tables.clone();
    added.retain(|name| earlier.is_none_or(|earlier| !earlier.tables.contains(name)));
    // A pattern may be meant for tables that are still to come.
    added.retain(|name| selection.has_table(name) && !name.contains('*'));
    let mut resync = context.options.resync.clone();
    resync.retain(|name| name != ALL_TABLES);
    // A table that would not have stopped the running mirror must not keep it from going on.
    let resumes = stored.is_some_and(|state| state.position.is_some())
        && earlier.is_some_and(|earlier| earlier.has_same_lists(selection))
        && context.options.resync.is_empty();
    let is_blocked = |table: &String| stored.is_some_and(|state| state.blocks.contains_key(table));
    let (tolerated, problems): (Vec<_>, Vec<_>) = (inspection.problems.iter().cloned())
        .partition(|problem| problem.table.iter().any(|it| resumes || is_blocked(it)));
    let mut refusals: Vec<_> = problems.into_iter().map(Refusal::from).collect();
    refusals.extend(checks::unknown_tables(
        &inspection,
        selection,
        "tables",
        &added,
    ));
    refusals.extend(checks::unknown_tables(
        &inspection,
        selection,
        "resync",
        &resync,
    ));
    let owned = earlier.map_or_else(Schemas::default, |it| it.schemas.clone());
    let occupied = databases::occupied(context, &context.storage.begin()?, &owned)?;
    refusals.extend(occupied.into_iter().map(Refusal::from));
    checks::refuse(context, refusals)?;
    let mut noted = HashSet::new();
    let warnings = inspection.warnings.iter().chain(&tolerated);
    for problem in warnings.filter(|it| noted.insert(&it.what)) {
        context.warn(problem);
    }
    let hidden = stored.iter().flat_map(|state| state.blocks.keys());
    let transaction = context.storage.begin()?;
    let record = MirrorRecord::of(&transaction, &context.database)?.unwrap_or_default();
    let hidden = hidden.chain(record.copying.iter().map(|(name, _)| name));
    let mirrored = stored_tables(&transaction, &owned)?;
    let all = checks::names(&inspection)
        .chain(hidden)
        .chain(mirrored.iter().map(|it| &it.name));
    let all: HashSet<_> = all.map(|name| name.to_lowercase()).collect();
    (selection.withheld).prune(|name| all.contains(name) || !selection.lists_table(name));
    Ok(inspection)
}

/// Goes back to before the first copy, for a source whose log or identity is gone.
fn forget_all(
    context: &Context,
    transaction: &Transaction,
    visible: &mut Visible,
) -> upfuse_storage::Result<()> {
    for table in std::mem::take(&mut visible.followed.tables).keys() {
        retire_table(context, transaction, table)?;
    }
    retain_tables(context, transaction, &context.staging, |_| false)?;
    visible.followed.uncopied.clear();
    visible.state.blocks.clear();
    visible.record.stopped = None;
    stop::remove(transaction, &context.database)?;
    (visible.state.position, visible.state.attachment) = (None, None);
    visible.record.position.clear();
    visible.add_batch_now(context);
    Ok(())
}

/// Brings the visible tables in line with a new selection, and with `resync`.
fn select(
    context: &Context,
    transaction: &Transaction,
    visible: &mut Visible,
    selection: &Selection,
    inspection: &Inspection,
) -> upfuse_storage::Result<()> {
    let earlier = std::mem::replace(&mut visible.state.selection, selection.clone());
    for name in &context.options.resync {
        (visible.state.blocks).retain(|table, _| !selection.names_table(name, table));
        retain_tables(context, transaction, &context.staging, |table| {
            !selection.names_table(name, table)
        })?;
    }
    if visible.state.position.is_none() {
        return Ok(());
    }
    let followed = visible.followed.tables.clone();
    let inspected = inspection
        .tables
        .iter()
        .map(|(table, _)| (&table.name, table));
    let inspected: HashMap<_, _> = inspected.collect();
    for (name, stored) in followed
        .iter()
        .filter(|(name, _)| selection.has_table(name))
    {
        let mut resync = context.options.resync.iter();
        if resync.any(|asked| selection.names_table(asked, name)) {
            let reason = context.text_of(Message::option_name("resync").then(" asked for it"));
            visible.invalidate(context, transaction, name, &reason)?;
        } else if !selection.keeps_columns(&earlier, &stored.table, inspected.get(name).copied()) {
            visible.invalidate(context, transaction, name, "its selected columns changed")?;
        }
    }
    if (&earlier.excluded, &earlier.included) != (&selection.excluded, &selection.included) {
        // The last state of a hidden table may hold what is now excluded.
        visible.record.hidden.clear();
    }
    for name in followed.keys().filter(|name| !selection.has_table(name)) {
        // Its children were described with their references to it.
        for invalidated in visible.followed.invalidate(name, "") {
            if selection.has_table(&invalidated.table) {
                visible.hide(context, transaction, vec![invalidated])?;
            }
        }
        drop_if_present(transaction, &context.schemas().target_of(name))?;
        context.note(&format!("Dropped table {name}: it is no longer selected."));
    }
    let uncopied = &mut visible.followed.uncopied;
    uncopied.retain(|name| selection.has_table(name));
    for (table, _) in &inspection.tables {
        let was_there = earlier
            .schemas
            .has_same_target(context.schemas(), &table.name);
        if !(was_there && earlier.has_table(&table.name)) {
            visible.await_copy(&table.name, "it was added to the mirror");
        }
    }
    Ok(())
}
