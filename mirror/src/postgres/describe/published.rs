//! How much of a table the publication gives.

use std::collections::BTreeMap;

use postgres_protocol::escape::escape_identifier;

use super::PartitionTree;
use super::listing::{Attribute, Member, Relation};
use crate::postgres::catalog::Table;
use crate::postgres::publication::GENERATED_VERSION;
use crate::source::Problem;

impl PartitionTree<'_> {
    /// `Layout::entries` and `Table::unpublished`.
    pub(super) fn entries(&self) -> (BTreeMap<u32, u64>, BTreeMap<u32, String>) {
        let (mut entries, mut unpublished) = (BTreeMap::new(), BTreeMap::new());
        let is_given = !self.attachment.has_own_publication();
        let has_all = |relations: &[&Relation]| {
            !relations.is_empty() && relations.iter().all(|it| self.entry(it).is_some())
        };
        // Listing a partitioned table publishes its later partitions too. That is safe only with
        // a primary key, because partitions inherit no other replica identity.
        let lists_root = match self.root.kind == 'p' {
            true if is_given && has_all(&[self.root]) => true,
            true if is_given && has_all(&self.leaves) => false,
            true => self.root.primary_key().is_some(),
            false => true,
        };
        let root = [self.root];
        for relation in if lists_root { &root[..] } else { &self.leaves } {
            match self.entry(relation) {
                Some(entry) => drop(entries.insert(relation.id, entry)),
                None => drop(unpublished.insert(relation.id, relation.path.clone())),
            }
        }
        (entries, unpublished)
    }

    fn entry(&self, relation: &Relation) -> Option<u64> {
        if let Some(member) = self.members.get(&relation.id) {
            return self.is_whole(member).then_some(member.entry.into());
        }
        let has_all = self.listing.publication.as_ref()?.has_all_tables;
        let entry = relation.schema_entry.or(has_all.then_some(0));
        entry.filter(|_| !self.attachment.has_own_publication())
    }

    /// Whoever makes a publication may keep a plain table's columns on the server.
    fn is_whole(&self, member: &Member) -> bool {
        let may_have_columns = !self.attachment.has_own_publication() && self.root.kind != 'p';
        !member.has_filter && (member.columns.is_none() || may_have_columns)
    }

    pub(super) fn listed_columns(&self) -> Option<&[i16]> {
        let member = self.members.get(&self.root.id)?;
        member.columns.as_deref().filter(|_| self.is_whole(member))
    }

    /// Whether the log carries a column of the table.
    pub(super) fn is_logged(&self, column: &Attribute) -> bool {
        match self.listed_columns() {
            Some(listed) => listed.contains(&column.number),
            None => self.is_logged_if_listed(column),
        }
    }

    /// For a column of the table or of a partition.
    pub(super) fn is_logged_if_listed(&self, column: &Attribute) -> bool {
        let logs_stored = match &self.listing.publication {
            Some(publication) => publication.has_generated,
            None => self.listing.version >= GENERATED_VERSION,
        };
        column.generated.is_empty() || (column.generated == "s" && logs_stored)
    }

    pub(super) fn alter_publication(&self) -> String {
        let name = escape_identifier(self.attachment.publication_name());
        format!("ALTER PUBLICATION {name}")
    }

    pub(super) fn publication_problems(&self) -> Vec<Problem> {
        let Some(publication) = &self.listing.publication else {
            return Vec::new();
        };
        let (name, alter) = (self.attachment.publication_name(), self.alter_publication());
        let mut problems = Vec::new();
        if !publication.has_all_changes {
            problems.push(self.problem(
                format!("the publication {name} leaves out some kinds of change"),
                format!("{alter} SET (publish = 'insert, update, delete, truncate');").into(),
            ));
        }
        if publication.is_via_root && self.root.kind == 'p' {
            problems.push(self.problem(
                format!("the publication {name} hides which partition a row is in"),
                format!("{alter} SET (publish_via_partition_root = false);").into(),
            ));
        }
        // A partition's own entry outranks that of its table.
        let partitions = self.leaves.iter().filter(|leaf| leaf.id != self.root.id);
        for relation in partitions.chain([&self.root]) {
            let member = self.members.get(&relation.id);
            let is_mended = self.attachment.has_own_publication() && relation.id == self.root.id;
            if member.is_some_and(|member| !self.is_whole(member)) && !is_mended {
                let path = &relation.path;
                problems.push(self.problem_or_exclude(
                    format!("the publication {name} gives only some rows or columns of {path}"),
                    format!("{alter} DROP TABLE ONLY {path}; {alter} ADD TABLE ONLY {path};"),
                ));
            }
        }
        problems
    }

    /// The mirror adds tables to its own publication only.
    pub(super) fn unpublished_problem(&self, table: &Table) -> Option<Problem> {
        let is_given = !self.attachment.has_own_publication() && self.listing.publication.is_some();
        (is_given && !table.unpublished.is_empty()).then(|| {
            self.problem_or_exclude(
                format!(
                    "the publication {} lacks table {}",
                    self.attachment.publication_name(),
                    self.root.path
                ),
                format!(
                    "{} ADD TABLE {};",
                    self.alter_publication(),
                    table.to_publish()
                ),
            )
        })
    }
}
