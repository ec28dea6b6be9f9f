//! Where a statement may take the values of excluded tables and columns.

use super::Catalog;
use crate::mysql::ddl::{Body, Clause, Statement};

impl Catalog {
    /// Tells the selection where excluded values may go, before it is asked about those places.
    pub(super) fn trace_exclusions(&self, statement: &Statement) {
        let (scope, selection) = (&self.scope, &self.scope.selection);
        let heir = |from, to| selection.notice_heir(&scope.name_of(from), &scope.name_of(to));
        match statement {
            Statement::Create {
                name,
                body: Body::Like(model),
                ..
            } => heir(model, name),
            Statement::Create {
                name,
                body: Body::Filled(access),
                ..
            } => {
                access.read.iter().for_each(|read| heir(read, name));
            }
            Statement::Rename(pairs) => pairs.iter().for_each(|(old, new)| heir(old, new)),
            Statement::Alter { name, clauses } => {
                let renames: Vec<_> = clauses.iter().filter_map(Clause::column_rename).collect();
                selection.notice_renames(&scope.name_of(name), &renames);
                for clause in clauses {
                    match clause {
                        Clause::RenameTable(new) => heir(name, new),
                        Clause::Partitions(change) => {
                            if let Some(other) = change.other_table() {
                                heir(name, other);
                                heir(other, name);
                            }
                        }
                        _ => {}
                    }
                }
            }
            Statement::Unclear { old, new } => {
                old.iter()
                    .for_each(|old| new.iter().for_each(|new| heir(old, new)));
            }
            _ => {}
        }
    }
}
