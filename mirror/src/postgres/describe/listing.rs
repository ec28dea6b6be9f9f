//! What `catalog.sql` gives.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

#[derive(Deserialize)]
pub(super) struct Listing {
    pub money_scale: u8,
    pub version: u32,
    pub publication: Option<Publication>,
    pub members: Vec<Member>,
    /// The types with values that print as the present name of some object, such as `regclass`.
    pub naming_types: BTreeSet<u32>,
    pub types: Vec<Type>,
    pub relations: Vec<Relation>,
}

#[derive(Deserialize)]
pub(super) struct Publication {
    pub id: u32,
    /// The transaction that last changed its options.
    pub version: u32,
    pub has_all_tables: bool,
    pub has_all_changes: bool,
    pub is_via_root: bool,
    pub has_generated: bool,
}

/// A relation that the publication lists by name.
#[derive(Deserialize)]
pub(super) struct Member {
    pub id: u32,
    pub entry: u32,
    pub path: String,
    pub has_filter: bool,
    pub columns: Option<Vec<i16>>,
}

#[derive(Deserialize)]
pub(super) struct Type {
    pub id: u32,
    pub kind: char,
    pub schema: String,
    pub base: u32,
    pub modifier: i32,
    pub labels: BTreeMap<String, u32>,
    pub shape: String,
    /// The last transaction that changed a label or a field in it.
    pub changed_by: Option<u32>,
}

#[derive(Deserialize)]
pub(super) struct Relation {
    pub id: u32,
    pub root: u32,
    pub parent: u32,
    pub schema: String,
    pub name: String,
    pub path: String,
    pub kind: char,
    pub is_logged: bool,
    pub is_heap: bool,
    pub identity: char,
    pub file: u32,
    pub link: u64,
    pub is_born: bool,
    pub highest: i16,
    /// Given if the publication has its schema. Changes whenever it had not for a while.
    pub schema_entry: Option<u64>,
    /// Of the tables that inherit from it.
    pub child_schemas: Vec<String>,
    pub bound: Option<String>,
    pub partition_key: Vec<PartitionColumn>,
    pub columns: Vec<Attribute>,
    pub keys: Vec<Key>,
}

#[derive(Deserialize)]
pub(super) struct PartitionColumn {
    /// 0 for an expression.
    pub number: i16,
    pub is_range: bool,
    /// Compared by its type's own operators, under which only equal text is equal.
    pub is_usual: bool,
    pub sorts_by_bytes: bool,
}

#[derive(Deserialize)]
pub(super) struct Attribute {
    pub number: i16,
    pub name: String,
    pub type_id: u32,
    pub modifier: i32,
    pub collation: u32,
    pub version: u32,
    pub generated: String,
    pub missing: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct Key {
    pub id: u32,
    pub is_primary: bool,
    pub is_identity: bool,
    pub is_immediate: bool,
    pub columns: Vec<i16>,
}

impl Listing {
    /// They come in the order of their ids.
    pub fn relation(&self, id: u32) -> Option<&Relation> {
        let index = self.relations.binary_search_by_key(&id, |it| it.id);
        self.relations.get(index.ok()?)
    }

    pub fn type_of(&self, id: u32) -> Option<&Type> {
        self.types.iter().find(|known| known.id == id)
    }
}

impl Relation {
    /// A deferrable key may hold a value twice inside a transaction.
    pub fn primary_key(&self) -> Option<&Key> {
        (self.keys.iter()).find(|key| key.is_primary && key.is_immediate)
    }

    /// The key by which the log names a changed row.
    pub fn identity_key(&self) -> Option<&Key> {
        match self.identity {
            'd' => self.primary_key(),
            'i' => self.keys.iter().find(|key| key.is_identity),
            _ => None,
        }
    }

    pub fn column_named(&self, name: &str) -> Option<&Attribute> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub fn columns_of<'a>(&'a self, key: &'a Key) -> impl Iterator<Item = &'a Attribute> {
        (self.columns.iter()).filter(|column| key.columns.contains(&column.number))
    }

    pub fn names_of<'a>(&'a self, key: &'a Key) -> BTreeSet<&'a str> {
        self.columns_of(key).map(|column| &*column.name).collect()
    }
}
