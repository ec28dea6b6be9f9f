//! What the statements on partitions do to a table's rows, none of which is logged.

use super::{Catalog, Followed};
use crate::mysql::ddl::PartitionChange;
use crate::mysql::schema::{Partitioning, TableName, is_same_name};
use crate::source::SchemaChange;

impl Catalog {
    pub(super) fn change_partitions(&mut self, name: &TableName, change: &PartitionChange) {
        if let Some(followed) = self.get(name).cloned()
            && self.follow_partitions(&followed, change).is_none()
        {
            self.invalidate(
                name,
                "a partition changed whose bounds do not tell its rows",
            );
        }
        match change {
            PartitionChange::Attach(_, other) => self.drop(other),
            PartitionChange::Exchange(_, other) | PartitionChange::Detach(_, other) => {
                self.invalidate(other, &format!("it got a partition of {}", name.table));
            }
            _ => {}
        }
    }

    fn follow_partitions(&mut self, old: &Followed, change: &PartitionChange) -> Option<()> {
        let (table, mut definition) = (&old.table, old.definition.clone());
        let partitioning = &mut definition.partitioning;
        let (mut emptied, mut filled) = (&[][..], None);
        match change {
            // The rows that are yet to be read would be in other partitions.
            PartitionChange::Repartition(_) | PartitionChange::Reorganize(..)
                if !old.unread.is_empty() =>
            {
                return None;
            }
            PartitionChange::Repartition(new) => partitioning.clone_from(new),
            PartitionChange::Add(added) => {
                partitioning
                    .iter_mut()
                    .for_each(|it| it.partitions.extend_from_slice(added));
            }
            PartitionChange::TruncateAll => {
                self.changes
                    .push_back(SchemaChange::Truncate(table.name.clone()));
            }
            PartitionChange::Truncate(names) => emptied = names,
            PartitionChange::Drop(names) => {
                emptied = names;
                remove(partitioning.as_mut()?, emptied)?;
            }
            PartitionChange::Detach(name, _) => {
                emptied = std::slice::from_ref(name);
                remove(partitioning.as_mut()?, emptied)?;
            }
            PartitionChange::Reorganize(names, new) => {
                // Lists lose the rows of the values that they no longer have.
                let partitioning = partitioning.as_mut().filter(|it| it.is_range)?;
                let at = remove(partitioning, names)?;
                partitioning.partitions.splice(at..at, new.iter().cloned());
            }
            PartitionChange::Exchange(name, _) => filled = Some(name),
            PartitionChange::Attach(partition, _) => {
                partitioning.as_mut()?.partitions.push(partition.clone());
                filled = Some(&partition.name);
            }
        }
        for partition in emptied {
            self.changes.push_back(SchemaChange::DeleteRows {
                table: table.name.clone(),
                region: old.definition.region_of(table, partition)?,
            });
        }
        if let Some(partition) = filled {
            definition.region_of(table, partition)?;
            self.may_have_unread = true;
        }
        let name = self.scope.locate(&table.name);
        self.replace(old, &name, definition, None).ok()?;
        let unread = &mut self.tables.get_mut(&self.scope.key(&name))?.unread;
        unread.retain(|it| {
            !emptied
                .iter()
                .chain(filled)
                .any(|other| is_same_name(it, other))
        });
        unread.extend(filled.cloned());
        Some(())
    }

    pub fn with_unread(&self) -> impl Iterator<Item = &Followed> {
        self.all().filter(|followed| !followed.unread.is_empty())
    }

    #[inline]
    pub fn has_unread(&mut self) -> bool {
        self.may_have_unread = self.may_have_unread && self.with_unread().next().is_some();
        self.may_have_unread
    }

    /// Forgets that a table has partitions to read.
    pub fn mark_read(&mut self, name: &TableName) {
        if let Some(followed) = self.tables.get_mut(&self.scope.key(name)) {
            followed.unread.clear();
        }
    }
}

/// Gives the place of the first of them.
fn remove(partitioning: &mut Partitioning, names: &[String]) -> Option<usize> {
    let mut first = usize::MAX;
    for name in names {
        let at = partitioning.position(name)?;
        partitioning.partitions.remove(at);
        first = first.min(at);
    }
    Some(first.min(partitioning.partitions.len()))
}
