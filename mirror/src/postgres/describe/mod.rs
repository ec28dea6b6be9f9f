//! Runs `catalog.sql`, and decides from its listing how each table is mirrored, or why it cannot
//! be.

mod listing;
mod problems;
mod published;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use postgres_protocol::escape::escape_literal;

use self::listing::{Attribute, Key, Listing, Member, PartitionColumn, Relation};
use super::attachment::Attachment;
use super::bounds::Bound;
use super::catalog::{Catalog, Table};
use super::codec::{Codec, TEXT, UUID, VARCHAR};
use super::connection::{Connection, Row};
use super::layout::{Column, Layout, Part};
use super::{Server, malformed};
use crate::source::{Fault, Result, Selection};

const MAX_DOMAIN_DEPTH: usize = 64;

/// A table, and the relations that hold its rows.
struct PartitionTree<'a> {
    listing: &'a Listing,
    /// By the id of the relation.
    members: &'a BTreeMap<u32, &'a Member>,
    selection: &'a Selection,
    attachment: &'a Attachment,
    /// As the mirror names it.
    name: String,
    root: &'a Relation,
    leaves: Vec<&'a Relation>,
}

impl Catalog {
    pub fn read(server: &Server, connection: &mut Connection) -> Result<Self> {
        Ok(Self::read_between(server, connection, "", "")?.0)
    }

    /// Also runs statements before and after, and gives the last row of those after.
    pub fn read_between(
        server: &Server,
        connection: &mut Connection,
        before: &str,
        after: &str,
    ) -> Result<(Self, Option<Row>)> {
        let attachment = server.attachment();
        // With less memory it may sort on disk, which `temp_file_limit` can forbid.
        let rows = connection.query(&format!(
            "{before}; SET LOCAL work_mem = '4MB';
             PREPARE catalog (name[], name) AS {}; EXECUTE catalog ({}, {});
             DEALLOCATE catalog; {after}",
            include_str!("../catalog.sql"),
            server.schema_array(),
            escape_literal(attachment.publication_name()),
        ));
        let mut rows = match rows {
            // A value cannot be printed if its type was dropped since the snapshot.
            Err(fault) if connection.failed_with(&["XX000", "22P03"]) => {
                return Err(Fault::Unreachable(fault.to_string()));
            }
            rows => rows?.into_iter(),
        };
        let listing = rows.next();
        let listing = listing.and_then(|row| serde_json::from_str(row.optional(0)?).ok());
        let listing = listing.ok_or_else(|| malformed("catalog"))?;
        let catalog = describe(&listing, &server.selection, &attachment);
        Ok((catalog, rows.next_back()))
    }
}

fn describe(listing: &Listing, selection: &Selection, attachment: &Attachment) -> Catalog {
    follow_exclusions(listing, selection);
    let mut leaves = BTreeMap::<u32, Vec<_>>::new();
    for leaf in listing.relations.iter().filter(|leaf| leaf.kind != 'p') {
        leaves.entry(leaf.root).or_default().push(leaf);
    }
    let members = listing.members.iter().map(|it| (it.id, it)).collect();
    let (mut tables, mut wanted) = (BTreeMap::new(), BTreeSet::new());
    for root in listing.relations.iter().filter(|root| root.id == root.root) {
        let tree = PartitionTree {
            listing,
            members: &members,
            selection,
            attachment,
            name: selection.schemas.name_of(&root.schema, &root.name),
            root,
            leaves: leaves.remove(&root.id).unwrap_or_default(),
        };
        let table = tree.table();
        if table.is_selected && table.problems.is_empty() {
            wanted.extend(table.layout.entries.keys().copied());
        }
        tables.insert(root.id, Arc::new(table));
    }
    let is_unwanted = |it: &&Member| attachment.has_own_publication() && !wanted.contains(&it.id);
    let unwanted = listing.members.iter().filter(is_unwanted);
    Catalog {
        tables,
        unwanted: unwanted.map(|member| member.path.clone()).collect(),
    }
}

/// Shows the selection every table, and the partitions that were tables or may become ones.
fn follow_exclusions(listing: &Listing, selection: &Selection) {
    let name_of = |it: &Relation| selection.schemas.name_of(&it.schema, &it.name);
    let (roots, partitions): (Vec<_>, Vec<_>) =
        listing.relations.iter().partition(|it| it.id == it.root);
    for root in roots {
        let columns = root.columns.iter();
        let columns = columns.map(|column| (&*column.name, Some(column.number.into())));
        selection.notice(&name_of(root), Some(root.id.into()), columns);
    }
    for partition in partitions {
        if let Some(root) = listing.relation(partition.root) {
            selection.notice_heir(&name_of(root), &name_of(partition));
            if !partition.is_born {
                selection.notice_heir(&name_of(partition), &name_of(root));
            }
        }
    }
}

impl PartitionTree<'_> {
    fn table(&self) -> Table {
        let root = self.root;
        let key = self.key();
        let numbers = key.map(|key| key.columns.clone()).unwrap_or_default();
        let logged = root.columns.iter().filter(|column| self.is_logged(column));
        let (entries, unpublished) = self.entries();
        let publication = self.listing.publication.as_ref();
        let mut layout = Layout {
            id: root.id,
            highest: root.highest,
            columns: logged.map(|column| self.column(column, &numbers)).collect(),
            key: numbers,
            key_id: key.map_or(0, |key| key.id),
            is_partitioned: root.kind == 'p',
            parts: BTreeMap::new(),
            entries,
            publication: publication.map(|it| (it.id, it.version)),
        };
        let part = |leaf: &&Relation| (leaf.id, self.part(leaf, &layout));
        layout.parts = self.leaves.iter().map(part).collect();
        // A table's first file has its id.
        let is_born = |leaf: &&&Relation| {
            (leaf.is_born && leaf.file == leaf.id && layout.parts[&leaf.id].order.is_empty())
                && layout.entries.contains_key(&root.id)
        };
        let changed_by = |column: &Column| {
            let transaction = self.listing.type_of(column.base_id)?.changed_by?;
            Some((column.number, transaction))
        };
        let mut table = Table {
            name: self.name.clone(),
            is_selected: self.selection.has_table(&self.name),
            missing: root
                .columns
                .iter()
                .filter_map(|it| self.missing(it))
                .collect(),
            types_changed_by: layout.columns.iter().filter_map(changed_by).collect(),
            created_as_partitions: self.leaves.iter().filter(is_born).map(|l| l.id).collect(),
            stays_logged: self.members.contains_key(&root.id),
            has_children: !root.child_schemas.is_empty(),
            unpublished,
            problems: self.problems(),
            inexact: self.inexact_columns(),
            layout,
        };
        if table.problems.is_empty() {
            table.problems.extend(self.unpublished_problem(&table));
        }
        table
    }

    /// A partition made after the column has no such value, and one attached since has its own.
    fn missing(&self, column: &Attribute) -> Option<(i16, BTreeMap<u32, String>)> {
        let of_leaf =
            |leaf: &&Relation| Some((leaf.id, leaf.column_named(&column.name)?.missing.clone()?));
        let values: BTreeMap<_, _> = self.leaves.iter().filter_map(of_leaf).collect();
        (!values.is_empty()).then_some((column.number, values))
    }

    fn part(&self, leaf: &Relation, layout: &Layout) -> Part {
        let number = |own: &Attribute| Some(self.root.column_named(&own.name)?.number);
        let order: Vec<_> = leaf.columns.iter().filter_map(number).collect();
        let (mut bounds, mut child) = (Vec::new(), leaf);
        while let Some(parent) = self.listing.relation(child.parent) {
            let key = parent.partition_key.iter();
            let key = key.map(|column| self.comparable(parent, column, layout));
            let text = child.bound.as_deref().unwrap_or_default();
            bounds.insert(0, Bound::parse(text, key.collect()));
            child = parent;
        }
        Part {
            file: leaf.file,
            link: leaf.link,
            order: if order.is_sorted() { Vec::new() } else { order },
            bounds,
        }
    }

    /// The table's number for a column of a partition key, if it is mirrored, and its values
    /// compare here as they do on the source.
    fn comparable(&self, parent: &Relation, key: &PartitionColumn, layout: &Layout) -> Option<i16> {
        let own = parent.columns.iter().find(|it| it.number == key.number)?;
        let column = layout.column(self.root.column_named(&own.name)?.number)?;
        let compares_alike = match (column.codec?, column.base_id) {
            (Codec::Float32 | Codec::Float64 | Codec::Money { .. } | Codec::Json, _) => false,
            (Codec::Text, UUID) => true,
            (Codec::Text, TEXT | VARCHAR) => !key.is_range || key.sorts_by_bytes,
            (Codec::Text, _) => !key.is_range && column.labels.is_some(),
            _ => true,
        };
        (key.is_usual && compares_alike).then_some(column.number)
    }

    fn column(&self, column: &Attribute, key: &[i16]) -> Column {
        let find = |id| self.listing.type_of(id);
        let (mut base_id, mut modifier) = (column.type_id, column.modifier);
        for _ in 0..MAX_DOMAIN_DEPTH {
            let Some(domain) = find(base_id).filter(|known| known.kind == 'd') else {
                break;
            };
            (base_id, modifier) = (domain.base, domain.modifier);
        }
        let codec = match Codec::of(base_id, modifier, self.listing.money_scale) {
            _ if self.selection.is_text(&self.name, &column.name) => Codec::Text,
            Codec::Json if key.contains(&column.number) => Codec::Text,
            codec => codec,
        };
        let base = find(base_id);
        let of_kind = |kind| base.filter(|base| base.kind == kind);
        let nesting = base.filter(|base| base.kind != 'e');
        Column {
            number: column.number,
            name: column.name.clone(),
            type_id: column.type_id,
            modifier: column.modifier,
            base_id,
            collation: column.collation,
            version: column.version,
            codec: self.is_selected(column).then_some(codec),
            extension: of_kind('b').map(|base| base.schema.clone()),
            labels: of_kind('e').map(|base| base.labels.clone()),
            shape: nesting.map(|base| base.shape.clone()).unwrap_or_default(),
        }
    }

    fn is_selected(&self, column: &Attribute) -> bool {
        self.selection.has_column(&self.name, &column.name)
    }

    /// Without a key, the log must carry whole old rows, and only then can one do without.
    fn key(&self) -> Option<&Key> {
        let is_mirrored = |column: &Attribute| self.is_selected(column) && self.is_logged(column);
        let key = self.root.identity_key();
        let key = key.or_else(|| self.root.primary_key())?;
        self.root.columns_of(key).all(is_mirrored).then_some(key)
    }
}
