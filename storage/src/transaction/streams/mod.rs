//! Streams: named positions in the history of a table, which expiry does not pass.
//!
//! This file keeps them in the catalog. [`consume`] reads and advances them, and [`lag`] tells how
//! far behind they are.

mod consume;
mod lag;

pub(crate) use self::consume::Offer;
pub(super) use self::consume::Offers;
pub use self::lag::StreamLag;
pub(super) use self::lag::holders;

use super::column::check_name;
use super::draft::Draft;
use super::{At, Transaction};
use crate::error::Detail;
use crate::format::position::Position;
use crate::format::stream::StreamRecord;
use crate::{Error, ErrorKind, Result, TableName};

/// Where a new stream starts.
#[derive(Clone, Debug, Default)]
pub enum StreamStart {
    /// At the table's last commit.
    #[default]
    Now,
    /// Before all of the table's rows, so that its first changes insert them.
    Empty,
    /// At a point in the table's history.
    At(At),
    /// Where this other stream of the table stands.
    Stream(TableName),
}

/// What the catalog says of a stream.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StreamInfo {
    /// Its name, as spelt at creation.
    pub name: TableName,
    /// The table that it follows.
    pub table: TableName,
    /// The id of the snapshot that it stands at; `None` if it stands before all rows.
    pub snapshot: Option<String>,
    /// When it was created, in microseconds since 1970.
    pub created_us: i64,
    /// When it was last advanced.
    pub advanced_us: Option<i64>,
    /// The text that it was created with.
    pub comment: Option<String>,
}

impl StreamInfo {
    fn new(database: &str, record: &StreamRecord) -> Self {
        Self {
            name: TableName::new(database, &record.name),
            table: record.table.clone(),
            snapshot: record.position.map(|it| it.at.id.to_string()),
            created_us: record.created_us,
            advanced_us: record.advanced_us,
            comment: record.comment.clone(),
        }
    }
}

impl Transaction {
    /// All streams, by database and name.
    pub fn streams(&self) -> Vec<StreamInfo> {
        let draft = self.draft();
        let streams = draft.catalog.live_streams();
        streams
            .map(|(database, it)| StreamInfo::new(database, it))
            .collect()
    }

    /// Whether there is a stream of this name.
    pub fn has_stream(&self, name: &TableName) -> bool {
        self.draft().has_stream(name)
    }

    /// The stream of this name.
    pub fn stream(&self, name: &TableName) -> Result<StreamInfo> {
        let draft = self.draft();
        let database = &draft.database(&name.database)?.name;
        Ok(StreamInfo::new(database, draft.stream(name)?))
    }

    /// Creates a stream. It changes no row, so a mirror's database may have one too.
    pub fn create_stream(
        &self,
        name: &TableName,
        table: &TableName,
        start: &StreamStart,
        comment: Option<&str>,
    ) -> Result<()> {
        check_name("stream", &name.table)?;
        let draft = self.draft();
        let (followed, table) = (draft.table_id(table)?, draft.entry(table)?.0);
        let position = match start {
            StreamStart::Now => draft.committed_state(&table)?.map(|it| it.position()),
            StreamStart::Empty => None,
            StreamStart::At(at) => Some(self.table_at(&table, at)?.position()),
            StreamStart::Stream(other) => match draft.stream(other)? {
                record if record.follows(&table) => record.position,
                _ => {
                    let message = format!("stream {other} does not follow table {table}");
                    return Err(Error::invalid(message));
                }
            },
        };
        let id = self.store().new_id().short();
        let record = StreamRecord {
            name: name.table.clone(),
            id,
            table,
            position,
            token: id,
            created_us: draft.now_us(),
            advanced_us: None,
            comment: comment.map(String::from),
        };
        let name = name.clone();
        self.run(move |draft| {
            if draft.table_id(&record.table)? != followed {
                return Err(Error::conflict(&record.table));
            }
            if draft.entry(&name).is_ok() {
                return Err(taken("table or view", &name));
            }
            draft.refuse_name_of_stream(&name)?;
            draft.require_kept(&record.table, record.position)?;
            draft.set_stream(&name, Some(record.clone()))
        })
    }

    /// Drops a stream for good, and lets the history that it held expire.
    pub fn drop_stream(&self, name: &TableName) -> Result<()> {
        let name = name.clone();
        self.run(move |draft| {
            draft.stream(&name)?;
            draft.set_stream(&name, None)
        })
    }
}

impl Draft {
    fn stream(&self, name: &TableName) -> Result<&StreamRecord> {
        let database = self.database(&name.database)?;
        self.catalog.stream(database, &name.table).ok_or_else(|| {
            let message = format!("there is no stream {name}");
            Error::new(ErrorKind::NotFound, message).with_detail(Detail::Table)
        })
    }

    fn set_stream(&mut self, name: &TableName, record: Option<StreamRecord>) -> Result<()> {
        let database = self.database(&name.database)?.clone();
        (self.catalog_mut()).set_stream(&database, &name.table, record);
        Ok(())
    }

    /// A stream may come to stand only where the history is still whole. Expiry commits what it gives
    /// up before it deletes a file, so either this sees that commit, or expiry sees the stream.
    fn require_kept(&self, table: &TableName, position: Option<Position>) -> Result<()> {
        match position {
            Some(position) if self.state_at(table, &position)?.is_none() => {
                let cause = format!("VACUUM has removed that state of table {table} meanwhile");
                Err(Error::conflict_because(cause))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn has_stream(&self, name: &TableName) -> bool {
        let database = self.database(&name.database);
        database.is_ok_and(|database| self.catalog.stream(database, &name.table).is_some())
    }

    pub(super) fn refuse_name_of_stream(&self, name: &TableName) -> Result<()> {
        match self.has_stream(name) {
            true => Err(taken("stream", name)),
            false => Ok(()),
        }
    }

    /// Streams go with a table that is renamed, unless it goes out of view.
    pub(super) fn rename_in_streams(&mut self, from: &TableName, to: &TableName) {
        if !self.is_hidden_from_others(&to.database) {
            self.point_streams_at(to, |stream| stream.follows(from));
        }
    }

    /// A table has got `name`. If this commit has renamed another away from it, the two are being
    /// swapped, and the streams stay with the name.
    pub(super) fn return_streams_to(&mut self, name: &TableName) {
        let before = self.base.catalog.streams.values();
        let before: Vec<_> = before
            .filter(|it| it.follows(name))
            .map(|it| it.id)
            .collect();
        self.point_streams_at(name, |stream| before.contains(&stream.id));
    }

    fn point_streams_at(&mut self, table: &TableName, is_due: impl Fn(&StreamRecord) -> bool) {
        let due = self.catalog.streams.iter().filter(|(_, it)| is_due(it));
        for key in due.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            if let Some(stream) = self.catalog_mut().streams.get_mut(&key) {
                stream.table = table.clone();
            }
        }
    }
}

fn taken(kind: &str, name: &TableName) -> Error {
    let message = format!("{kind} {name} already exists");
    Error::new(ErrorKind::AlreadyExists, message).with_detail(Detail::Table)
}
