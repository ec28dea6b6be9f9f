//! The databases that a mirror owns here: one for each of its schemas, and two hidden ones.

use upfuse_storage::mirrors::MirrorRecord;
use upfuse_storage::transaction::Transaction;
use upfuse_storage::{Error, ErrorKind, Result};

use super::context::Context;
use super::source::{Problem, Schemas};
use super::state::MirrorState;
use super::visible::{Visible, create_hidden, drop_if_present};

/// SQL has tables of its own under these names.
const RESERVED: [&str; 2] = ["information_schema", "system"];

/// A problem for each database that the mirror needs, and that is in other use.
pub(super) fn occupied(
    context: &Context,
    transaction: &Transaction,
    owned: &Schemas,
) -> Result<Vec<Problem>> {
    let mut problems = Vec::new();
    for database in context.schemas().targets() {
        if owned.has_target(database) {
            continue;
        }
        let entries = transaction.entries(database).unwrap_or_default();
        let what = if let Some(other) = MirrorRecord::of(transaction, database)? {
            format!("database {database} already mirrors {}", other.source)
        } else if let Some(first) = entries.first() {
            let held = &first.name;
            format!("database {database} already holds {held}, and a mirror needs it to itself")
        } else if RESERVED.contains(&&*database.to_lowercase()) {
            format!("the name {database} is reserved")
        } else {
            continue;
        };
        let fix = "free that database, or name another with into=NAME in the URL".into();
        let table = None;
        problems.push(Problem { table, what, fix });
    }
    Ok(problems)
}

/// Makes the stored state of a new mirror, which owns no visible database yet.
pub(super) fn create(context: &Context, transaction: &Transaction) -> Result<()> {
    refuse_occupied(context, transaction, &Schemas::default())?;
    for hidden in [&context.staging, &context.retired] {
        create_hidden(transaction, hidden)?;
    }
    let mut state = MirrorState::new(&context.endpoint);
    state.selection.schemas = context.schemas().clone();
    own_all(context, transaction)?;
    state.store(transaction, &context.database)?;
    let record = MirrorRecord {
        database: context.database.clone(),
        ..MirrorRecord::default()
    };
    record.store(transaction)
}

/// Takes the databases that the URL has gained, and drops the tables of those that it has lost.
pub(super) fn adopt(
    context: &Context,
    transaction: &Transaction,
    visible: &mut Visible,
) -> Result<()> {
    let (before, now) = (visible.followed.schemas.clone(), context.schemas());
    refuse_occupied(context, transaction, &before)?;
    let stays = |name: &str| {
        let (schema, table) = before.split(name);
        now.name_of(schema, table) == name && now.has_same_target(&before, name)
    };
    let names: Vec<_> = visible.followed.tables.keys().cloned().collect();
    for name in names.iter().filter(|name| !stays(name)) {
        drop_if_present(transaction, &before.target_of(name))?;
        context.note(&format!("Dropped table {name}: it is no longer selected."));
    }
    for name in names.iter().filter(|name| !stays(name)) {
        let mut orphans = visible.followed.invalidate(name, "");
        orphans.retain(|orphan| stays(&orphan.table));
        visible.hide(context, transaction, orphans)?;
    }
    visible.followed.uncopied.retain(|name| stays(name));
    for database in before.targets().filter(|it| !now.has_target(it)) {
        transaction.set_owner(database, None)?;
    }
    own_all(context, transaction)?;
    let others = now.targets().skip(1).map(String::from).collect();
    visible.record.set_others(transaction, others)?;
    visible.followed.schemas = now.clone();
    Ok(())
}

fn own_all(context: &Context, transaction: &Transaction) -> Result<()> {
    let owner = format!("the mirror of {}", context.endpoint);
    for database in context.schemas().targets() {
        if transaction.database(database).is_none() {
            transaction.create_database(database)?;
        }
        transaction.set_owner(database, Some(&owner))?;
    }
    Ok(())
}

fn refuse_occupied(context: &Context, transaction: &Transaction, owned: &Schemas) -> Result<()> {
    match occupied(context, transaction, owned)?.pop() {
        Some(problem) => Err(Error::new(ErrorKind::AlreadyExists, problem.what)),
        None => Ok(()),
    }
}
