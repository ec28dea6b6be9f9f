//! CASCADE and SET NULL, which InnoDB carries out without logging the rows that they change.

use super::Coalescer;
use crate::apply::cells::Row;
use crate::apply::table::Extent;
use crate::apply::values::Zeros;
use crate::source::Action;

/// Several times what a source allows, so that only a cycle gets here.
const MAX_LEVELS: u32 = 100;
/// The log does not tell in which order the source went through the foreign keys.
const UNKNOWN_ORDER: &str = "two foreign-key actions met in one row, in an unknown order";
const FALSE_NULL: &str = "its foreign key may have acted on a date that is mirrored as NULL";
const NO_TRAITS: &str = "it was copied without what its foreign-key actions depend on";

/// A row that was updated or deleted, and whose children are still to be dealt with.
#[derive(Clone, Copy)]
pub(super) struct ParentChange {
    table: usize,
    old: Row,
    new: Option<Row>,
    level: u32,
}

/// An action on one row.
#[derive(Clone, Copy)]
pub(super) struct AppliedAction {
    change: usize,
    /// The link, and the number of the value that it acted on.
    cause: (usize, usize),
    /// Whether it changed a column that decides what other actions do.
    redirects: bool,
    /// The row as it was before that change.
    before: Row,
}

impl Coalescer<'_> {
    pub(super) fn act_on_children(
        &mut self,
        table: usize,
        old: Row,
        new: Option<Row>,
        cascades: bool,
    ) {
        self.parent_changes.push(ParentChange {
            table,
            old,
            new,
            level: 0,
        });
        while let Some(cause) = self.parent_changes.pop() {
            for position in 0..self.tables[cause.table].to_children.len() {
                let link = self.tables[cause.table].to_children[position];
                self.act(link, cause, cascades);
            }
        }
    }

    fn act(&mut self, through: usize, cause: ParentChange, cascades: bool) {
        let (link, cells) = (&mut self.links[through], &self.cells);
        let action = link.action(cause.new.is_none());
        if cascades && action == Action::Nothing {
            return;
        }
        if cascades {
            for table in [link.parent, link.child] {
                if self.tables[table].source.traits.is_none() {
                    self.tables[table].invalidate(NO_TRAITS);
                }
            }
            let mut rows = cause.new.into_iter().chain([cause.old]);
            if rows.any(|row| cells.has_null(row, &link.false_nulls)) {
                return self.tables[link.child].invalidate(FALSE_NULL);
            }
        }
        if cells.has_null(cause.old, &link.parent_columns) {
            return;
        }
        cells.encode(
            cause.old,
            &link.parent_columns,
            Zeros::Equal,
            &mut link.scratch,
        );
        if let Some(new) = cause.new.filter(|_| !link.parent_columns.is_empty()) {
            cells.encode(new, &link.parent_columns, Zeros::Equal, &mut self.scratch);
            if self.scratch == link.scratch {
                return;
            }
        }
        let number = link.number();
        let (value, child) = (&mut link.values[number], &mut self.tables[link.child]);
        if !cascades {
            value.may_be_orphaned = true;
            return;
        }
        if let Some(obstacle) = &link.obstacle {
            return child.invalidate(obstacle);
        }
        if cause.level >= MAX_LEVELS {
            return child.invalidate("its foreign-key actions go round in a circle");
        }
        // Parents that share a value may have different outcomes, and the first decides the
        // children's.
        if value.acted_in == Some(self.change) {
            let is_same_outcome = match (value.acted_to, cause.new) {
                (Some(earlier), Some(_)) => {
                    cells.encode(
                        earlier,
                        &link.parent_columns,
                        Zeros::Equal,
                        &mut link.scratch,
                    );
                    link.scratch == self.scratch
                }
                (earlier, new) => earlier.is_none() && new.is_none(),
            };
            if !is_same_outcome {
                return child.invalidate(UNKNOWN_ORDER);
            }
        }
        (value.acting_parent, value.acted_in) = (Some(cause.old), Some(self.change));
        value.acted_to = cause.new;
        let deletes = cause.new.is_none() && action == Action::Cascade;
        let needed = match deletes && child.has_key() {
            true => Extent::Keys,
            false => Extent::Whole,
        };
        if value.extent < needed {
            link.missing.push((number, cause.old));
            link.missing_extent = link.missing_extent.max(needed);
        }
        while let Some(identity) = self.links[through].next_child(number) {
            self.act_on_row(through, number, identity, cause, action);
        }
    }

    fn act_on_row(
        &mut self,
        through: usize,
        number: usize,
        identity: usize,
        cause: ParentChange,
        action: Action,
    ) {
        let (link, cells) = (&mut self.links[through], &mut self.cells);
        let (table, child) = (link.child, &mut self.tables[link.child]);
        let deletes = cause.new.is_none() && action == Action::Cascade;
        let redirects = !deletes && link.shares_columns;
        let applied_actions = &mut self.applied_actions[table];
        applied_actions.resize(child.states.len(), None);
        let earlier = applied_actions[identity].filter(|earlier| earlier.change == self.change);
        let mut holds_value = |row: Row| {
            cells.encode(row, &link.columns, Zeros::Equal, &mut link.scratch);
            link.scratch == link.numbers.get(number)
        };
        let present = child.present(identity).filter(|&(row, _)| holds_value(row));
        if earlier.is_some_and(|earlier| {
            earlier.cause != (through, number)
                && (earlier.redirects || redirects || earlier.cause.0 == through)
                && (present.is_some() || holds_value(earlier.before))
        }) {
            return child.invalidate(UNKNOWN_ORDER);
        }
        let Some((old, copies)) = present else {
            return;
        };
        if !deletes && link.has_computed_columns {
            return child
                .invalidate("a foreign-key action changed a row that has generated columns");
        }
        let applied = AppliedAction {
            change: self.change,
            cause: (through, number),
            redirects,
            before: earlier.map_or(old, |earlier| earlier.before),
        };
        applied_actions[identity] = Some(applied);
        child.count(identity, old, -copies);
        let new = (!deletes).then(|| {
            let parent = cause.new.filter(|_| action == Action::Cascade);
            let pairs = link.columns.iter().zip(&link.parent_columns);
            let changes = pairs.map(|(&column, &from)| (column, parent.map(|row| (row, from))));
            cells.patch(old, child.source.columns.len(), changes)
        });
        if !child.to_children.is_empty() {
            self.parent_changes.push(ParentChange {
                table,
                old,
                new,
                level: cause.level + 1,
            });
        }
        let Some(new) = new else {
            return;
        };
        let comes_too_late = |&other: &usize| {
            (applied.redirects || other == through)
                && self.links[other].has_acted_on(cells, new, applied.change)
        };
        if child.to_parents.iter().any(comes_too_late) {
            return child.invalidate(UNKNOWN_ORDER);
        }
        self.add(table, new, copies);
    }
}
