//! Copying the tables that are not followed, out of view, and then making them visible.
//!
//! 1. A [`Round`] takes one snapshot, and copies key ranges into the staging database. Each range
//!    is committed with its position, so a later round keeps it.
//! 2. [`replay`] applies the log to the staged tables until they stand where the visible ones do.
//! 3. [`make_visible`] moves them into view, in one commit.

mod load;
pub(super) mod ranges;
mod replay;
mod round;
mod staged;

use upfuse_storage::Result;

pub(super) use self::replay::replay;
pub(super) use self::round::{Copied, Round, is_proven};
use self::staged::{Staged, remove_orphans};
use super::context::Context;
use super::source::Position;
use super::visible::{Span, Visible, retain_tables};

/// Makes visible the staged tables that stand at `position`, and names the missing ones as being
/// copied. With `all_or_none` it does nothing if one is missing. Returns whether none was.
pub(super) fn make_visible(
    context: &Context,
    mut visible: Visible,
    position: Position,
    copied: &Copied,
    all_or_none: bool,
) -> Result<bool> {
    let transaction = context.begin()?;
    let followed = &visible.followed.tables;
    let mut ready = Staged::all(context, &transaction)?;
    ready.retain(|name, table| {
        let is_taken = |other: &String| other.to_lowercase() == name.to_lowercase();
        let is_here = table.plan.since.order == position.order && !table.is_mixed();
        table.is_complete() && is_here && !followed.keys().any(is_taken)
    });
    remove_orphans(&mut ready, |ready, _, parent| {
        !ready.contains_key(parent) && !followed.contains_key(parent)
    });
    let is_missing = |name: &&String| !ready.contains_key(*name) && !followed.contains_key(*name);
    let valid = copied
        .inspection
        .tables
        .iter()
        .map(|(table, _)| &table.name);
    let is_whole = !valid.clone().any(|name| is_missing(&name));
    if all_or_none && !is_whole {
        return Ok(false);
    }
    let problems = copied.inspection.problems.iter();
    let all = valid.chain(problems.flat_map(|problem| &problem.table));
    for name in all.filter(is_missing).collect::<Vec<_>>() {
        visible.await_copy(name, "it is new, or changed during its copy");
    }
    for (name, staged) in ready {
        staged.make_visible(context, &transaction)?;
        context.blocks.remove(&name);
        visible.followed.add(staged.table, false);
    }
    let (before_us, after_us) = copied.between_us;
    let last_us = match position.order == copied.position.order {
        true => after_us,
        false => context.live.polls.clock_at_most_us(),
    };
    let first_us = last_us;
    visible.add_batch(context, Span { first_us, last_us });
    if visible.state.position.is_none() {
        visible.record.safe_us = before_us;
    }
    visible.move_to(position);
    visible.store(context, &transaction)?;
    for hidden in [&context.staging, &context.retired] {
        let uncopied = &visible.followed.uncopied;
        retain_tables(context, &transaction, hidden, |name| {
            uncopied.contains(name)
        })?;
    }
    transaction.commit()?;
    context.live.polls.advance(visible.record.safe_us);
    context.live.set_position(&visible.record.position);
    Ok(is_whole)
}
