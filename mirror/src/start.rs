//! Checking a source, and becoming the one mirror of its database.

use std::collections::HashSet;
use std::sync::Arc;

use upfuse_storage::mirrors::MirrorRecord;
use upfuse_storage::transaction::Transaction;
use upfuse_storage::{Error, ErrorKind, TableName};

use super::checks::{self, Refusal};
use super::context::{ALL_TABLES, Context};
use super::source::{Fault, Inspection, Message, Problem, Result, Selection, Source};
use super::state::MirrorState;
use super::visible::{Visible, drop_if_present, retain_tables, retire_table};
use super::{open_source, stop};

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
    let selection = selection(context, stored.as_ref());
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
    let is_conflict = |error: &Error| error.kind() == ErrorKind::Conflict;
    let mut visible = context.storage.retry(&context.cancel, is_conflict, || {
        let transaction = context.storage.begin()?;
        transaction.act_as_owner();
        if MirrorState::load(&transaction, &context.endpoint)?.is_none() {
            create_databases(context, &transaction)?;
        }
        context.fence.acquire(&transaction)?;
        let mut visible = Visible::load(context, &transaction)?;
        visible.record.source = context.endpoint.to_string();
        if resyncs_all {
            forget_all(context, &transaction, &mut visible)?;
        }
        restore_times(context, &visible.record);
        select(context, &transaction, &mut visible, &selection, &inspection)?;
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
    Ok(Claim { source, inspection })
}

/// Lets stale reads go on from what is stored, even while the source is away.
pub(super) fn restore_times(context: &Context, record: &MirrorRecord) {
    let safe_us = (!record.position.is_empty()).then_some(record.safe_us);
    let live = &context.live;
    live.polls.restore(safe_us, record.clock_offset_us);
    live.set_position(&record.position);
}

fn selection(context: &Context, stored: Option<&MirrorState>) -> Selection {
    let earlier = stored.map(|state| state.selection.clone());
    let (earlier, options) = (earlier.unwrap_or_default(), &context.options);
    let mut tables = options.tables.clone().unwrap_or(earlier.tables);
    if tables.iter().any(|name| name == ALL_TABLES) {
        tables.clear();
    }
    let excluded = options.excluded.clone().unwrap_or(earlier.excluded);
    let as_text = options.as_text.clone().unwrap_or(earlier.as_text);
    Selection {
        tables,
        excluded,
        as_text,
        schemas: context.endpoint.schemas.clone(),
        withheld: earlier.withheld,
    }
}

fn check(
    context: &Context,
    source: &dyn Source,
    selection: &Selection,
    stored: Option<&MirrorState>,
) -> Result<Inspection> {
    let inspection = checks::inspect(context, source)?;
    let earlier = stored.map(|state| &state.selection);
    // A table that was listed before may have been dropped since, which is no mistake.
    let mut added = selection.tables.clone();
    added.retain(|name| earlier.is_none_or(|earlier| !earlier.tables.contains(name)));
    added.retain(|name| selection.has_table(name));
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
    refusals.extend(checks::unknown_tables(&inspection, "tables", &added));
    refusals.extend(checks::unknown_tables(&inspection, "resync", &resync));
    if stored.is_none() {
        refusals.extend(occupied(context, &context.storage.begin()?).map(Refusal::from));
    }
    checks::refuse(context, refusals)?;
    let mut noted = HashSet::new();
    let warnings = inspection.warnings.iter().chain(&tolerated);
    for problem in warnings.filter(|it| noted.insert(&it.what)) {
        context.warn(problem);
    }
    let is_new = earlier.is_none_or(|earlier| earlier.excluded != selection.excluded);
    if is_new && !selection.excluded.is_empty() {
        let whole = open_source(&context.endpoint, &Selection::default(), &context.cancel)?;
        if let Some(state) = stored {
            whole.recall(state.mirror_id, state.attachment.as_deref());
        }
        for name in checks::unused_exclusions(&whole.inspect()?, selection) {
            let warning = Message::from("warning: ").then(Message::exclude(name));
            context.note_message(warning.then(" names no table or table.column of the source"));
        }
    }
    Ok(inspection)
}

fn occupied(context: &Context, transaction: &Transaction) -> Option<Problem> {
    let database = &context.database;
    let first = transaction.entries(database).ok()?.into_iter().next()?;
    Some(Problem {
        table: None,
        what: format!(
            "database {database} already holds {}, and a mirror needs it to itself",
            first.name
        ),
        fix: format!("move or drop what {database} holds, or mirror into another folder").into(),
    })
}

/// Makes the databases of a new mirror.
fn create_databases(context: &Context, transaction: &Transaction) -> upfuse_storage::Result<()> {
    let database = &context.database;
    if let Some(problem) = occupied(context, transaction) {
        return Err(Error::new(ErrorKind::AlreadyExists, problem.what));
    }
    if transaction.entries(database).is_err() {
        transaction.create_database(database)?;
    }
    let owner = format!("the mirror of {}", context.endpoint);
    transaction.set_owner(database, Some(&owner))?;
    for hidden in [&context.staging, &context.retired] {
        transaction.create_database(hidden)?;
        transaction.set_owner(hidden, Some("a mirror"))?;
        transaction.set_hidden(hidden, true)?;
    }
    MirrorState::new(&context.endpoint).store(transaction, database)?;
    let record = MirrorRecord {
        database: database.clone(),
        ..MirrorRecord::default()
    };
    record.store(transaction)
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
    retain_tables(transaction, &context.staging, |_| false)?;
    visible.followed.uncopied.clear();
    visible.state.blocks.clear();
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
        drop_if_present(transaction, &TableName::new(&context.staging, name))?;
    }
    if visible.state.position.is_none() {
        return Ok(());
    }
    let counts = |visible: &Visible| (visible.followed.tables.len(), visible.record.copying.len());
    let before = counts(visible);
    let names: Vec<_> = visible.followed.tables.keys().cloned().collect();
    for name in names.iter().filter(|name| selection.has_table(name)) {
        let mut resync = context.options.resync.iter();
        if resync.any(|asked| asked.to_lowercase() == name.to_lowercase()) {
            let reason = context.text_of(Message::option_name("resync").then(" asked for it"));
            visible.invalidate(context, transaction, name, &reason)?;
        } else if !earlier.has_same_columns(selection, name) {
            visible.invalidate(context, transaction, name, "its selected columns changed")?;
        }
    }
    for name in names.iter().filter(|name| !selection.has_table(name)) {
        // Its children were described with their references to it.
        for invalidated in visible.followed.invalidate(name, "") {
            if selection.has_table(&invalidated.table) {
                visible.hide(context, transaction, vec![invalidated])?;
            }
        }
        drop_if_present(transaction, &TableName::new(&context.database, name))?;
        context.note(&format!("Dropped table {name}: it is no longer selected."));
    }
    let uncopied = &mut visible.followed.uncopied;
    uncopied.retain(|name| selection.has_table(name));
    for (table, _) in &inspection.tables {
        if !earlier.has_table(&table.name) {
            visible.await_copy(&table.name, "it was added to the mirror");
        }
    }
    if counts(visible) != before {
        visible.add_batch_now(context);
    }
    Ok(())
}
