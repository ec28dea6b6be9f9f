//! What a change to a parent does to the tables whose foreign keys refer to it.

use super::{Catalog, Followed};
use crate::mysql::ddl::{Clause, Constraint};
use crate::mysql::schema::{Reference, TableName};
use crate::source::ForeignKey;

impl Catalog {
    /// The foreign keys through which a change to `parent` changes mirrored rows, and their tables.
    pub fn keys_to<'a>(
        &'a self,
        parent: &'a TableName,
    ) -> impl Iterator<Item = (&'a Followed, &'a ForeignKey)> {
        let keys_of =
            |child: &'a Followed| child.table.foreign_keys.iter().map(move |it| (child, it));
        let refers = |key: &ForeignKey| {
            self.scope
                .is_same_table(&self.scope.locate(&key.parent), parent)
        };
        self.all()
            .flat_map(keys_of)
            .filter(move |(_, key)| refers(key))
    }

    pub fn invalidate_children(&mut self, parent: &TableName) {
        let reason = format!("its foreign key depends on table {}", parent.table);
        let children = self
            .keys_to(parent)
            .map(|(child, _)| self.scope.locate(&child.table.name));
        for child in children.collect::<Vec<_>>() {
            self.invalidate_followed(&child, &reason);
        }
    }

    /// When one ALTER renames and rebuilds a table, MariaDB drops its foreign keys and leaves its
    /// children with the old name. MySQL gives them the new one, and may cease to act on their
    /// keys, which the log's reader finds out.
    pub(super) fn handle_mixed_rename(&mut self, name: &TableName, clauses: &[Clause]) {
        if self.scope.is_mariadb {
            self.invalidate_children(name);
        }
        let adds = |clause: &Clause| matches!(clause, Clause::Constrain(Constraint::Reference(_)));
        let has_references = |it: &Followed| !it.definition.references.is_empty();
        if self.get(name).is_some_and(has_references) || clauses.iter().any(adds) {
            self.invalidate_followed(name, "renaming it may have changed its foreign keys");
        }
    }

    /// Changes the foreign keys with which other tables refer to `parent`.
    pub(super) fn edit_references(&mut self, parent: &TableName, edit: impl Fn(&mut Reference)) {
        let scope = self.scope.clone();
        let refers = |reference: &Reference| scope.is_same_table(&reference.parent, parent);
        let children = self
            .all()
            .filter(|it| it.definition.references.iter().any(refers));
        for name in children
            .map(|it| scope.locate(&it.table.name))
            .collect::<Vec<_>>()
        {
            let child = self
                .get(&name)
                .filter(|_| !scope.is_same_table(&name, parent));
            let Some(child) = child.cloned() else {
                continue;
            };
            let mut definition = child.definition.clone();
            let references = definition.references.iter_mut();
            references.filter(|it| refers(it)).for_each(&edit);
            if let Err(reason) = self.replace(&child, &name, definition, None) {
                self.invalidate(&name, &reason);
            }
        }
    }
}
