//! Runs `catalog.sql`, and decides from its listing how each table is mirrored, or why it cannot
//! be.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use postgres_protocol::escape::escape_literal;
use serde::Deserialize;

use super::catalog::{Catalog, Table};
use super::codec::Codec;
use super::connection::Connection;
use super::layout::{Column, Layout, Part};
use super::{Server, malformed};
use crate::source::{Message, Problem, Result, Selection};

const MAX_DOMAIN_DEPTH: usize = 64;

#[derive(Deserialize)]
struct Listing {
    money_scale: u8,
    /// Whether the log can carry stored generated columns.
    logs_generated: bool,
    members: Vec<Member>,
    types: Vec<Type>,
    relations: Vec<Relation>,
}

#[derive(Deserialize)]
struct Member {
    id: u32,
    entry: u32,
    path: String,
    /// Without a row filter or a column list.
    is_whole: bool,
}

#[derive(Deserialize)]
struct Type {
    id: u32,
    kind: char,
    schema: String,
    base: u32,
    modifier: i32,
    labels: BTreeMap<String, u32>,
    shape: String,
}

#[derive(Deserialize)]
struct Relation {
    id: u32,
    root: u32,
    name: String,
    path: String,
    kind: char,
    is_logged: bool,
    identity: char,
    file: u32,
    link: u64,
    is_born: bool,
    highest: i16,
    columns: Vec<Attribute>,
    keys: Vec<Key>,
}

#[derive(Deserialize)]
struct Attribute {
    number: i16,
    name: String,
    type_id: u32,
    modifier: i32,
    collation: u32,
    version: u32,
    generated: String,
    missing: Option<String>,
}

#[derive(Deserialize)]
struct Key {
    id: u32,
    is_primary: bool,
    is_identity: bool,
    is_immediate: bool,
    columns: Vec<i16>,
}

/// A table, and the relations that hold its rows.
struct PartitionTree<'a> {
    listing: &'a Listing,
    selection: &'a Selection,
    root: &'a Relation,
    leaves: Vec<&'a Relation>,
}

impl Catalog {
    pub fn read(server: &Server, connection: &mut Connection) -> Result<Self> {
        Self::parse(server, connection.row(&Self::query(server))?.optional(0))
    }

    /// Statements that give one value.
    pub fn query(server: &Server) -> String {
        format!(
            "PREPARE catalog (name, name) AS {}; EXECUTE catalog ({}, '{}'); DEALLOCATE catalog",
            include_str!("catalog.sql"),
            escape_literal(&server.endpoint.schema),
            server.attachment().name,
        )
    }

    pub fn parse(server: &Server, value: Option<&str>) -> Result<Self> {
        let listing = value.and_then(|text| serde_json::from_str(text).ok());
        let listing = listing.ok_or_else(|| malformed("catalog"))?;
        Ok(describe(&listing, &server.selection))
    }
}

fn describe(listing: &Listing, selection: &Selection) -> Catalog {
    let mut leaves = BTreeMap::<u32, Vec<_>>::new();
    for leaf in listing.relations.iter().filter(|leaf| leaf.kind != 'p') {
        leaves.entry(leaf.root).or_default().push(leaf);
    }
    let whole = listing.members.iter().filter(|member| member.is_whole);
    let entries: BTreeMap<_, _> = whole.map(|member| (member.id, member.entry)).collect();
    let (mut tables, mut allowed) = (BTreeMap::new(), BTreeSet::new());
    for root in listing.relations.iter().filter(|root| root.id == root.root) {
        let tree = PartitionTree {
            listing,
            selection,
            root,
            leaves: leaves.remove(&root.id).unwrap_or_default(),
        };
        let mut table = tree.table();
        for member in tree.members() {
            match entries.get(&member.id) {
                Some(&entry) => {
                    allowed.insert(member.id);
                    table.layout.entries.insert(member.id, entry);
                }
                None => table.unpublished.push(member.path.clone()),
            }
        }
        tables.insert(root.id, Arc::new(table));
    }
    let unwanted = listing.members.iter().filter(|m| !allowed.contains(&m.id));
    Catalog {
        tables,
        unwanted: unwanted.map(|member| member.path.clone()).collect(),
    }
}

impl PartitionTree<'_> {
    fn table(&self) -> Table {
        let root = self.root;
        let key = self.key();
        let numbers = key.map(|key| key.columns.clone()).unwrap_or_default();
        let logged = root.columns.iter().filter(|column| self.is_logged(column));
        let part = |leaf: &&Relation| (leaf.id, self.part(leaf));
        // A partition made after the column has no such value, and no older rows.
        let missing = |column: &Attribute| {
            let mut twins = self.leaves.iter().flat_map(|leaf| &leaf.columns);
            let twin = twins.find(|twin| twin.missing.is_some() && twin.name == column.name)?;
            Some((column.number, twin.missing.clone()?))
        };
        let is_born = |leaf: &&&Relation| leaf.is_born && self.lists_root();
        let mut problems = self.storage_problems();
        problems.extend(self.identity_problem());
        problems.extend(self.column_problems());
        Table {
            name: root.name.clone(),
            is_selected: self.selection.has_table(&root.name),
            layout: Layout {
                id: root.id,
                highest: root.highest,
                columns: logged.map(|column| self.column(column, &numbers)).collect(),
                key: numbers,
                key_id: key.map_or(0, |key| key.id),
                is_partitioned: root.kind == 'p',
                parts: self.leaves.iter().map(part).collect(),
                entries: BTreeMap::new(),
            },
            missing: root.columns.iter().filter_map(missing).collect(),
            created_as_partitions: self.leaves.iter().filter(is_born).map(|l| l.id).collect(),
            unpublished: Vec::new(),
            problems,
        }
    }

    fn part(&self, leaf: &Relation) -> Part {
        let number = |own: &Attribute| {
            let mut columns = self.root.columns.iter();
            Some(columns.find(|column| column.name == own.name)?.number)
        };
        let order: Vec<_> = leaf.columns.iter().filter_map(number).collect();
        Part {
            file: leaf.file,
            link: leaf.link,
            order: if order.is_sorted() { Vec::new() } else { order },
        }
    }

    fn column(&self, column: &Attribute, key: &[i16]) -> Column {
        let find = |id| self.listing.types.iter().find(|known| known.id == id);
        let (mut base_id, mut modifier) = (column.type_id, column.modifier);
        for _ in 0..MAX_DOMAIN_DEPTH {
            let Some(domain) = find(base_id).filter(|known| known.kind == 'd') else {
                break;
            };
            (base_id, modifier) = (domain.base, domain.modifier);
        }
        let codec = match Codec::of(base_id, modifier, self.listing.money_scale) {
            _ if self.selection.is_text(&self.root.name, &column.name) => Codec::Text,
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
        self.selection.has_column(&self.root.name, &column.name)
    }

    fn is_logged(&self, column: &Attribute) -> bool {
        column.generated.is_empty() || (column.generated == "s" && self.listing.logs_generated)
    }

    /// Without a key, the log must carry whole old rows, and only then can one do without.
    fn key(&self) -> Option<&Key> {
        let is_mirrored = |column: &Attribute| self.is_selected(column) && self.is_logged(column);
        let key = self.root.identity_key();
        let key = key.or_else(|| self.root.primary_key())?;
        self.root.columns_of(key).all(is_mirrored).then_some(key)
    }

    /// Listing a partitioned table publishes its later partitions too. That is safe only with a
    /// primary key, because partitions inherit no other replica identity.
    fn lists_root(&self) -> bool {
        self.root.kind != 'p' || self.root.primary_key().is_some()
    }

    /// What the publication may list without making a write fail.
    fn members(&self) -> Vec<&Relation> {
        let is_safe = |leaf: &&Relation| {
            (leaf.kind == 'r' && leaf.is_logged)
                && (leaf.identity == 'f' || leaf.identity_key().is_some())
                && self.unlogged_identity(leaf).is_none()
        };
        match self.leaves.iter().all(is_safe) {
            false => Vec::new(),
            true if self.lists_root() => vec![self.root],
            true => self.leaves.clone(),
        }
    }

    /// From version 18 on, such a column makes a published table refuse updates.
    fn unlogged_identity<'a>(&self, leaf: &'a Relation) -> Option<&'a Attribute> {
        let applies = self.listing.logs_generated && leaf.identity == 'f';
        (leaf.columns.iter()).find(|column| applies && !self.is_logged(column))
    }

    fn problem(&self, what: String, fix: Message) -> Problem {
        let table = Some(self.root.name.clone());
        Problem { table, what, fix }
    }

    fn storage_problems(&self) -> Vec<Problem> {
        let exclude = || Message::exclude(&self.root.name);
        let problem = |leaf: &&Relation| {
            let path = &leaf.path;
            let (what, fix) = if leaf.kind != 'r' {
                ("is a foreign table, which has no log".into(), exclude())
            } else if !leaf.is_logged {
                let fix =
                    Message::from(format!("ALTER TABLE {path} SET LOGGED; or ")).then(exclude());
                ("is unlogged".into(), fix)
            } else {
                let what = format!(
                    "has REPLICA IDENTITY FULL and the virtual column {}, so publishing it would \
                     make its updates fail",
                    self.unlogged_identity(leaf)?.name
                );
                let fix = format!(
                    "give it a primary key and ALTER TABLE {path} REPLICA IDENTITY DEFAULT; or "
                );
                (what, Message::from(fix).then(exclude()))
            };
            Some(self.problem(format!("table {path} {what}"), fix))
        };
        self.leaves.iter().filter_map(problem).collect()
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
        Some(
            self.problem(
                format!(
                    "table {} {cause}, so the log would not say which row changed",
                    root.path
                ),
                Message::from(commands)
                    .then(" or ")
                    .then(Message::exclude(&root.name)),
            ),
        )
    }

    fn column_problems(&self) -> Vec<Problem> {
        let Relation { name, path, .. } = self.root;
        let selected = self.root.columns.iter().filter(|c| self.is_selected(c));
        if selected.clone().count() == 0 {
            let what = format!("table {path} has no column to mirror");
            return vec![self.problem(what, Message::exclude(name))];
        }
        let problem = |column: &Attribute| {
            let column = &column.name;
            self.problem(
                format!("column {name}.{column} is generated, and the log leaves it out"),
                Message::exclude(&format!("{name}.{column}")),
            )
        };
        let unlogged = selected.filter(|column| !self.is_logged(column));
        unlogged.map(problem).collect()
    }
}

impl Relation {
    /// A deferrable key may hold a value twice inside a transaction.
    fn primary_key(&self) -> Option<&Key> {
        (self.keys.iter()).find(|key| key.is_primary && key.is_immediate)
    }

    /// The key by which the log names a changed row.
    fn identity_key(&self) -> Option<&Key> {
        match self.identity {
            'd' => self.primary_key(),
            'i' => self.keys.iter().find(|key| key.is_identity),
            _ => None,
        }
    }

    fn columns_of<'a>(&'a self, key: &'a Key) -> impl Iterator<Item = &'a Attribute> {
        (self.columns.iter()).filter(|column| key.columns.contains(&column.number))
    }

    fn names_of<'a>(&'a self, key: &'a Key) -> BTreeSet<&'a str> {
        self.columns_of(key).map(|column| &*column.name).collect()
    }
}
