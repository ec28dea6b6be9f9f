//! Why a table cannot be mirrored exactly, and what would mend that.

use super::PartitionTree;
use super::listing::{Attribute, Relation};
use crate::postgres::publication::GENERATED_VERSION;
use crate::source::{Message, Problem};

impl PartitionTree<'_> {
    pub(super) fn problems(&self) -> Vec<Problem> {
        let leaves = self.leaves.iter();
        let mut problems: Vec<_> = leaves.filter_map(|it| self.storage_problem(it)).collect();
        problems.extend(self.identity_problem());
        problems.extend(self.column_problems());
        problems.extend(self.inheritance_problem());
        problems.extend(self.publication_problems());
        problems
    }

    pub(super) fn problem(&self, what: String, fix: Message) -> Problem {
        let table = Some(self.name.clone());
        Problem { table, what, fix }
    }

    pub(super) fn problem_or_exclude(&self, what: String, fix: String) -> Problem {
        let fix = Message::from(fix).then(" or ");
        self.problem(what, fix.then(Message::exclude(&self.name)))
    }

    fn storage_problem(&self, leaf: &Relation) -> Option<Problem> {
        let path = &leaf.path;
        let (what, fix) = if leaf.kind != 'r' {
            let what = format!("table {path} is a foreign table, which has no log");
            return Some(self.problem(what, Message::exclude(&self.name)));
        } else if !leaf.is_logged {
            let fix = format!("ALTER TABLE {path} SET LOGGED;");
            ("is unlogged".into(), fix)
        } else if !leaf.is_heap {
            let what = "has an access method whose changes the log may lack";
            let fix = format!("ALTER TABLE {path} SET ACCESS METHOD heap;");
            (what.into(), fix)
        } else {
            let column = self.unlogged_identity(leaf)?;
            let what = format!(
                "has REPLICA IDENTITY FULL and the generated column {}, which the log leaves out, \
                 so its updates fail while it is published",
                column.name
            );
            let fix = self.publish_generated(column).unwrap_or_else(|| {
                format!("give it a primary key and ALTER TABLE {path} REPLICA IDENTITY DEFAULT;")
            });
            (what, fix)
        };
        Some(self.problem_or_exclude(format!("table {path} {what}"), fix))
    }

    /// From version 18 on, such a column makes a published table refuse updates.
    fn unlogged_identity<'a>(&self, leaf: &'a Relation) -> Option<&'a Attribute> {
        let applies = self.listing.version >= GENERATED_VERSION && leaf.identity == 'f';
        (leaf.columns.iter()).find(|column| applies && !self.is_logged_if_listed(column))
    }

    /// The command that would bring a generated column into the log, if there is one.
    fn publish_generated(&self, column: &Attribute) -> Option<String> {
        let alter = self.alter_publication();
        (self.listing.version >= GENERATED_VERSION && column.generated == "s")
            .then(|| format!("{alter} SET (publish_generated_columns = stored);"))
    }

    fn identity_problem(&self) -> Option<Problem> {
        let root = self.root;
        let key = self.key().map(|key| root.names_of(key));
        let lacks_identity = |leaf: &&&Relation| {
            let own = leaf.identity_key().map(|key| leaf.names_of(key));
            leaf.kind == 'r' && leaf.identity != 'f' && (key.is_none() || own != key)
        };
        let lacking = self.leaves.iter().filter(lacks_identity);
        let full = |leaf: &&Relation| format!("ALTER TABLE {} REPLICA IDENTITY FULL;", leaf.path);
        let commands = lacking.map(full).reduce(|all, one| all + " " + &one)?;
        let cause = match root.keys.iter().find(|key| key.is_primary) {
            _ if key.is_some() => "has a replica identity other than its key",
            Some(key) if !key.is_immediate => "has a DEFERRABLE primary key",
            None if root.identity_key().is_none() => "has no primary key",
            _ => "has a key column that is excluded or generated",
        };
        let path = &root.path;
        let what = format!("table {path} {cause}, so the log would not say which row changed");
        Some(self.problem_or_exclude(what, commands))
    }

    fn column_problems(&self) -> Vec<Problem> {
        let (name, path) = (&self.name, &self.root.path);
        let selected = self.root.columns.iter().filter(|c| self.is_selected(c));
        if selected.clone().count() == 0 {
            let what = format!("table {path} has no column to mirror");
            return vec![self.problem(what, Message::exclude(name))];
        }
        let problem = |column: &Attribute| {
            let column_path = format!("{name}.{}", column.name);
            let (cause, fix) = match self.listed_columns() {
                Some(_) => ("is not among the publication's columns", None),
                None => (
                    "is generated, and the log leaves it out",
                    self.publish_generated(column),
                ),
            };
            let fix = Message::from(fix.map(|fix| fix + " or ").unwrap_or_default());
            let what = format!("column {column_path} {cause}");
            self.problem(what, fix.then(Message::exclude(&column_path)))
        };
        let unlogged = selected.filter(|column| !self.is_logged(column));
        let mut problems: Vec<_> = unlogged.map(problem).collect();
        // Before version 16 a partition may generate a column that its table does not.
        for leaf in self.leaves.iter().filter(|leaf| leaf.id != self.root.id) {
            let is_odd = |own: &&Attribute| {
                let column = self.root.column_named(&own.name);
                !self.is_logged_if_listed(own) && column.is_some_and(|it| self.is_logged(it))
            };
            problems.extend(leaf.columns.iter().find(is_odd).map(|own| {
                let what = format!(
                    "partition {} generates its column {}, and the log leaves it out",
                    leaf.path, own.name
                );
                self.problem(what, Message::exclude(name))
            }));
        }
        problems
    }

    /// A query of a parent gives its children's rows too. Those of another schema would be nowhere
    /// in the mirror, and TimescaleDB keeps all of a table's rows there.
    fn inheritance_problem(&self) -> Option<Problem> {
        let is_mirrored = |schema: &str| self.selection.schemas.sources().any(|it| it == schema);
        let mut schemas = self.root.child_schemas.iter();
        let schema = schemas.find(|schema| !is_mirrored(schema))?;
        Some(self.problem_or_exclude(
            format!(
                "table {} has rows in tables that inherit from it in schema {schema}, which is \
                 not mirrored",
                self.root.path
            ),
            format!("add {schema} to ?schema= in the URL, to mirror each as a table of its own,"),
        ))
    }

    /// The columns whose text changes with no change to their rows.
    pub(super) fn inexact_columns(&self) -> Vec<Problem> {
        let is_inexact = |column: &&Attribute| {
            self.listing.naming_types.contains(&column.type_id)
                && self.is_selected(column)
                && !self.selection.is_text(&self.name, &column.name)
        };
        let problem = |column: &Attribute| {
            let path = format!("{}.{}", self.name, column.name);
            let fix = Message::from("keep each name as it was when its row was read with ")
                .with_option("as_text", &path)
                .then(", or use ")
                .then(Message::exclude(&path));
            let what = format!(
                "column {path} holds names of objects, and the log does not tell when one is renamed"
            );
            self.problem(what, fix)
        };
        let columns = self.root.columns.iter();
        columns.filter(is_inexact).map(problem).collect()
    }
}
