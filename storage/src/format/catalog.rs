//! The catalog: databases, the names in them, and where each table's history lies.
//!
//! A commit stores the catalog's recent changes, and names the layer files that hold the rest.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::envelope::{self, Stored};
use super::layered::{Layered, Pages};
use super::migration;
use super::paths::{self, Id, TableId};
use super::retention::{EXPIRY_INTERVAL_US, ExpiryProgress, PROPERTY, Retention};
use super::schema::{fold_case, same_name};
use super::snapshot::{Phase, Publication, SnapshotRef};
use super::stream::StreamRecord;
use super::user::User;
use crate::{Error, Result, TableName};

/// A layer is merged into a new one unless it is this many times as large.
const LAYER_GROWTH: u64 = 8;
/// The start of the property that hides a database.
pub(crate) const HIDDEN: &str = "hidden/";

/// The id of a database, and a folded name in it.
type NameKey = (u64, String);
/// A name as spelt, and what it names.
type Name = (String, Named);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Catalog {
    /// By folded name.
    pub databases: Layered<String, Namespace>,
    /// With the time of the drop, oldest first.
    pub dropped_databases: Vec<(Namespace, i64)>,
    /// Live tables, and dropped ones that VACUUM has not yet removed.
    pub tables: Layered<TableId, TableRecord>,
    /// When upkeep next looks for expired history.
    pub expiry_due_us: i64,
    /// VACUUM may delete uncommitted files older than this, so no commit may bring one.
    pub orphans_before_us: i64,
    pub properties: BTreeMap<String, String>,
    /// The tables and views of live and dropped databases.
    #[serde(default)]
    names: Layered<NameKey, Name>,
    /// The tables that have, or once had, a Delta log.
    #[serde(default)]
    pub logs: Layered<TableId, Phase>,
    /// Newest first.
    #[serde(default)]
    pub layers: Vec<LayerRef>,
    /// What commits have spent on storing recent changes since the newest layer.
    #[serde(default)]
    pub spent_bytes: u64,
    /// When a table was last dropped. No two drops have one time.
    #[serde(default)]
    pub last_drop_us: i64,
    #[serde(default)]
    pub expiry: ExpiryProgress,
    /// Tells this database and its copies from others. 0 until the first commit of format 2.
    #[serde(default)]
    pub id: u64,
    /// By name.
    #[serde(default)]
    pub users: Layered<String, User>,
    /// Those of live and dropped databases. They share the names of tables and views.
    #[serde(default)]
    pub streams: Layered<NameKey, StreamRecord>,
    #[serde(skip)]
    attached: Attached,
}

/// What SQL calls a database.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Namespace {
    pub name: String,
    /// Where format 1 has the database's names. Decoding moves them to the catalog.
    format_1_names: BTreeMap<String, Name>,
    /// 0 in format 1.
    #[serde(default)]
    id: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Named {
    Table(TableId),
    View(String),
    Materialized(MaterializedView),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct MaterializedView {
    pub query: String,
    pub time_zone: Option<String>,
    /// Holds its rows.
    pub table: TableId,
}

impl Named {
    /// The table, or that behind a materialized view.
    pub fn table(&self) -> Option<TableId> {
        match self {
            Self::Table(table) => Some(*table),
            Self::Materialized(view) => Some(view.table),
            Self::View(_) => None,
        }
    }

    /// That of a view of either kind.
    pub fn query(&self) -> Option<&str> {
        match self {
            Self::View(query) => Some(query),
            Self::Materialized(view) => Some(&view.query),
            Self::Table(_) => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct TableRecord {
    pub current: SnapshotRef,
    /// The commit that carries the oldest snapshot that VACUUM has left.
    pub oldest: u64,
    /// Commits whose snapshots brought older files back.
    pub restores: Vec<u64>,
    /// Its name and the time, once it is dropped.
    pub dropped: Option<(TableName, i64)>,
    /// That of the current snapshot, so that Delta logs are checked without reading it.
    #[serde(default)]
    pub publication: Option<Publication>,
    /// That of the current snapshot's options, so that expiry need not read it.
    #[serde(default)]
    pub retention: Option<Retention>,
    #[serde(default)]
    pub predecessor: Option<Predecessor>,
}

/// A dropped table whose history another one continues.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Predecessor {
    pub table: TableId,
    /// Its snapshots of later commits are no part of that history.
    pub last_commit: u64,
    /// The commit at which the other one took over.
    pub succeeded_at: u64,
}

/// A layer file.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LayerRef {
    /// The first commit that names it.
    pub commit: u64,
    pub id: Id,
    bytes: u64,
}

/// One layer of each of the catalog's maps.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Layer {
    pub id: Id,
    databases: Arc<Pages<String, Namespace>>,
    names: Arc<Pages<NameKey, Name>>,
    tables: Arc<Pages<TableId, TableRecord>>,
    logs: Arc<Pages<TableId, Phase>>,
    #[serde(default)]
    users: Arc<Pages<String, User>>,
    #[serde(default)]
    streams: Arc<Pages<NameKey, StreamRecord>>,
}

/// What the files in `Catalog::layers` hold, once they are read.
#[derive(Clone, Debug, Default)]
struct Attached(OnceLock<Vec<Arc<Layer>>>);

impl PartialEq for Attached {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Stored for Layer {
    const KIND: u8 = b'L';

    fn validate(&self) -> Result<(), &'static str> {
        Ok(())
    }
}

impl LayerRef {
    pub fn path(&self) -> String {
        paths::layer(self.commit, self.id)
    }
}

impl Namespace {
    pub fn new(name: &str, id: u64) -> Self {
        Self {
            name: name.into(),
            format_1_names: BTreeMap::new(),
            id,
        }
    }

    fn key(&self, name: &str) -> NameKey {
        (self.id, fold_case(name))
    }
}

impl Catalog {
    /// That of a database before its first commit.
    pub(super) fn genesis() -> Self {
        let (mut catalog, default) = (Self::default(), TableName::DEFAULT_DATABASE);
        let database = Namespace::new(default, 1);
        catalog.databases.insert(fold_case(default), database);
        catalog
    }

    /// A name as it was spelt at creation, and what it names.
    pub fn name(&self, database: &Namespace, name: &str) -> Option<&Name> {
        self.names.get(&database.key(name))
    }

    /// The tables and views of a database, by name.
    pub fn names(&self, database: &Namespace) -> impl Iterator<Item = &Name> + use<'_> {
        let (id, names) = (database.id, self.names.iter_from(Some(&database.key(""))));
        names.map_while(move |((other, _), name)| (*other == id).then_some(name))
    }

    pub fn set_name(&mut self, database: &Namespace, name: &str, named: Option<Named>) {
        match named {
            Some(named) => self.names.insert(database.key(name), (name.into(), named)),
            None => self.names.remove(&database.key(name)),
        }
    }

    /// Forgets a table for good.
    pub fn remove_table(&mut self, table: TableId) {
        self.tables.remove(&table);
        self.logs.remove(&table);
    }

    /// Forgets a dropped database, and all in it, for good.
    pub fn purge_database(&mut self, database: &Namespace) {
        (self.dropped_databases).retain(|(dropped, _)| dropped.id != database.id);
        let streams = self.streams_in(database).map(|it| it.name.clone());
        for name in streams.collect::<Vec<_>>() {
            self.set_stream(database, &name, None);
        }
        let names: Vec<_> = self.names(database).cloned().collect();
        for (name, named) in names {
            self.set_name(database, &name, None);
            if let Some(table) = named.table() {
                self.remove_table(table);
            }
        }
    }

    /// Notes a table's new snapshot.
    pub fn set_current(&mut self, table: TableId, at: SnapshotRef, log: Option<Publication>) {
        let Some(record) = self.tables.get_mut(&table) else {
            return;
        };
        (record.current, record.publication) = (at, log);
        if let Some(log) = log.filter(|log| self.logs.get(&table) != Some(&log.phase)) {
            self.logs.insert(table, log.phase);
        }
    }

    /// The tables of the databases that have not been dropped, with those behind their views.
    pub fn table_names(&self) -> impl Iterator<Item = (TableName, TableId)> {
        self.databases.values().flat_map(|database| {
            self.names(database).filter_map(|(name, named)| {
                Some((TableName::new(&database.name, name), named.table()?))
            })
        })
    }

    /// Names a table for a message, whether it is live or dropped.
    pub fn describe(&self, table: TableId) -> String {
        let dropped = self.tables.get(&table).and_then(|it| it.dropped.as_ref());
        match (self.table_names().find(|it| it.1 == table), dropped) {
            (Some((name, _)), _) => name.to_string(),
            (None, Some((name, _))) => format!("{name} (dropped)"),
            (None, None) => format!("{} (in a dropped database)", table.folder()),
        }
    }

    /// The queries of all views.
    pub fn views(&self) -> impl Iterator<Item = &str> {
        self.names.values().filter_map(|(_, named)| named.query())
    }

    /// Those that the commit itself holds, and no layer.
    pub fn recent_views(&self) -> impl Iterator<Item = &str> {
        self.names.recent().filter_map(|(_, name)| name.1.query())
    }

    /// The same catalog without its layers, which also hold what has been changed since.
    pub fn flattened(&self) -> Self {
        Self {
            databases: self.databases.flattened(),
            tables: self.tables.flattened(),
            names: self.names.flattened(),
            logs: self.logs.flattened(),
            users: self.users.flattened(),
            streams: self.streams.flattened(),
            layers: Vec::new(),
            spent_bytes: 0,
            attached: Attached::default(),
            ..self.clone()
        }
    }

    /// The files that hold all but its recent changes.
    pub fn layer_paths(&self) -> impl Iterator<Item = String> {
        self.layers.iter().map(LayerRef::path)
    }

    /// `None` until [`Self::attach`]. Until then the maps show only their recent changes.
    pub fn attached(&self) -> Option<&[Arc<Layer>]> {
        match self.layers.is_empty() {
            true => Some(&[]),
            false => self.attached.0.get().map(Vec::as_slice),
        }
    }

    /// Puts the content of the layer files under the recent changes.
    pub fn attach(&self, layers: Vec<Arc<Layer>>) {
        let each = || layers.iter();
        (self.databases).attach(each().map(|layer| layer.databases.clone()));
        self.names.attach(each().map(|layer| layer.names.clone()));
        self.tables.attach(each().map(|layer| layer.tables.clone()));
        self.logs.attach(each().map(|layer| layer.logs.clone()));
        self.users.attach(each().map(|layer| layer.users.clone()));
        (self.streams).attach(each().map(|layer| layer.streams.clone()));
        self.attached.0.get_or_init(|| layers);
    }

    /// What a commit spends on the recent changes.
    pub fn recent_bytes(&self) -> Result<u64> {
        let maps = (
            &self.databases,
            &self.names,
            &self.tables,
            &self.logs,
            &self.users,
            &self.streams,
        );
        Ok(rmp_serde::to_vec(&maps).map_err(Error::internal)?.len() as u64)
    }

    /// Moves the recent changes to a new first layer, and gives its file. Layers grow by a factor,
    /// so there are few, and an entry is written again only a few times.
    pub fn seal(&mut self, commit: u64, id: Id) -> Result<Vec<u8>> {
        let mut bytes = self.recent_bytes()?;
        let small = self.layers.iter().take_while(|layer| {
            let is_small = layer.bytes / LAYER_GROWTH <= bytes;
            bytes = bytes.saturating_add(layer.bytes);
            is_small
        });
        let merged = small.count();
        let attached = self.attached().map(<[_]>::to_vec);
        let mut attached = attached.ok_or_else(|| Error::internal("a catalog lacks its layers"))?;
        let layer = Layer {
            id,
            databases: self.databases.seal(merged)?,
            names: self.names.seal(merged)?,
            tables: self.tables.seal(merged)?,
            logs: self.logs.seal(merged)?,
            users: self.users.seal(merged)?,
            streams: self.streams.seal(merged)?,
        };
        let file = envelope::encode(&layer)?;
        let bytes = file.len() as u64;
        (self.layers).splice(..merged, [LayerRef { commit, id, bytes }]);
        attached.splice(..merged, [Arc::new(layer)]);
        (self.attached, self.spent_bytes) = (Attached(attached.into()), 0);
        Ok(file)
    }

    /// Brings a catalog whose databases hold their own names up to date.
    pub(super) fn migrate(&mut self, version: u16) {
        let dropped = self.dropped_databases.iter_mut();
        let dropped = dropped.map(|(database, time_us)| (database, *time_us));
        let live = self.databases.recent_mut().map(|database| (database, 0));
        for (database, time_us) in live.chain(dropped).filter(|(it, _)| it.id == 0) {
            // The same in every commit that has this database.
            database.id = xxh3_64_with_seed(database.name.as_bytes(), time_us as u64).max(2);
            for (folded, (name, mut named)) in std::mem::take(&mut database.format_1_names) {
                if let (Named::View(query), ..2) = (&mut named, version) {
                    migration::mark_view(query);
                }
                self.names.insert((database.id, folded), (name, named));
            }
        }
        if self.layers.is_empty() {
            for (table, record) in self.tables.recent() {
                if let Some(log) = record.publication {
                    self.logs.insert(*table, log.phase);
                }
            }
        }
    }
}

/// Streams.
impl Catalog {
    pub fn stream(&self, database: &Namespace, name: &str) -> Option<&StreamRecord> {
        self.streams.get(&database.key(name))
    }

    pub fn set_stream(&mut self, database: &Namespace, name: &str, to: Option<StreamRecord>) {
        match to {
            Some(record) => self.streams.insert(database.key(name), record),
            None => self.streams.remove(&database.key(name)),
        }
    }

    fn streams_in(&self, database: &Namespace) -> impl Iterator<Item = &StreamRecord> + use<'_> {
        let (id, streams) = (database.id, self.streams.iter_from(Some(&database.key(""))));
        streams.map_while(move |((other, _), stream)| (*other == id).then_some(stream))
    }

    /// Those of the databases that have not been dropped, each with the name of its own.
    pub fn live_streams(&self) -> impl Iterator<Item = (&str, &StreamRecord)> {
        (self.databases.values())
            .flat_map(|it| self.streams_in(it).map(|stream| (&*it.name, stream)))
    }

    /// Names a stream for a message.
    pub fn describe_stream(&self, stream: &StreamRecord) -> String {
        match self.live_streams().find(|it| it.1.id == stream.id) {
            Some((database, _)) => TableName::new(database, &stream.name).to_string(),
            None => format!("{} (in a dropped database)", stream.name),
        }
    }
}

/// Retentions.
impl Catalog {
    /// The database whose tables this one keeps out of view, as `shop/attic` does for `shop`, or else
    /// itself.
    pub fn served_database<'a>(&self, database: &'a str) -> &'a str {
        let is_hidden =
            || (self.properties).contains_key(&format!("{HIDDEN}{}", fold_case(database)));
        let parts = database.rsplit_once('/').filter(|_| is_hidden());
        parts.map_or(database, |(served, _)| served)
    }

    pub fn database_retention(&self, database: &str) -> Option<Retention> {
        let key = retention_key(self.served_database(database));
        self.properties.get(&key)?.parse().ok()
    }

    pub fn database_retentions(&self) -> impl Iterator<Item = Retention> {
        let stored = self
            .properties
            .iter()
            .filter(|it| it.0.starts_with(PROPERTY));
        stored.filter_map(|(_, text)| text.parse().ok())
    }

    pub fn set_database_retention(&mut self, database: &str, to: Option<Retention>) {
        match to {
            Some(to) => self
                .properties
                .insert(retention_key(database), to.to_string()),
            None => self.properties.remove(&retention_key(database)),
        };
    }

    /// A retention outlasts DROP DATABASE, since it says how long UNDROP works.
    pub fn forget_unused_retention(&mut self, database: &str) {
        let mut dropped = self.dropped_databases.iter();
        if !self.databases.contains_key(&fold_case(database))
            && !dropped.any(|(other, _)| same_name(&other.name, database))
        {
            self.set_database_retention(database, None);
        }
    }

    /// A retention has changed, and may have become shorter.
    pub fn expire_soon(&mut self, now_us: i64) {
        let soon_us = now_us + EXPIRY_INTERVAL_US;
        if self.expiry_due_us == 0 || self.expiry_due_us > soon_us {
            self.expiry_due_us = soon_us;
        }
    }
}

fn retention_key(database: &str) -> String {
    format!("{PROPERTY}{}", fold_case(database))
}
