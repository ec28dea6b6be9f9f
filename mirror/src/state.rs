//! What a mirror stores about itself, in the same commits as its rows.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use upfuse_storage::mirrors::MirrorRecord;
use upfuse_storage::transaction::Transaction;
use upfuse_storage::{Error, ErrorKind, Result};

use super::blocks::StoredBlocks;
use super::source::{Endpoint, Flavor, Position, Schemas, Selection, is_same_name};

/// All that a mirror needs to go on, beside its tables and its `MirrorRecord`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct MirrorState {
    /// Names what the mirror makes on the source.
    pub mirror_id: u64,
    /// The kind of server and the database on it. The host may change.
    pub origin: String,
    /// What `Source::attach` gave.
    pub attachment: Option<String>,
    pub selection: Selection,
    /// Where the visible tables stand. `None` until the first copy has ended.
    pub position: Option<Position>,
    pub blocks: StoredBlocks,
}

impl MirrorState {
    /// The state of the mirror of `endpoint`. Fails if its name belongs to another source's mirror.
    pub fn load(transaction: &Transaction, endpoint: &Endpoint) -> Result<Option<Self>> {
        let (database, origin) = (database_name(endpoint), origin(endpoint));
        let taken = |message| Err(Error::new(ErrorKind::AlreadyExists, message));
        let Some(state) = Self::of(transaction, database)? else {
            return match MirrorRecord::of(transaction, database)? {
                Some(MirrorRecord { source, .. }) => taken(format!(
                    "database {database} belongs to the mirror of {source}: start the URL's list \
                     as that one does, or name another database with into=NAME"
                )),
                None => Ok(None),
            };
        };
        let first = |schemas: &Schemas| schemas.sources().next().unwrap_or_default().to_owned();
        let (stored, asked) = (first(&state.selection.schemas), first(&endpoint.schemas));
        let (stored, asked) = match is_same_name(&state.origin, &origin) {
            true if is_same_name(&stored, &asked) => return Ok(Some(state)),
            true => (format!("schema {stored}"), format!("schema {asked}")),
            false => (state.origin, origin),
        };
        taken(format!(
            "database {database} already mirrors the {stored}, not the {asked}: name another \
             database with into=NAME in the URL"
        ))
    }

    pub fn of(transaction: &Transaction, database: &str) -> Result<Option<Self>> {
        let Some(stored) = transaction.property(&state_key(database)) else {
            return Ok(None);
        };
        let mut state: Self = decode(&stored)?;
        if state.selection.schemas.all().is_empty() {
            // It is from before a mirror could have several schemas, or rename one.
            let record = MirrorRecord::of(transaction, database)?;
            state.selection.schemas =
                Schemas::one(record.as_ref().map_or(database, |it| &it.database));
        }
        Ok(Some(state))
    }

    pub fn new(endpoint: &Endpoint) -> Self {
        Self {
            mirror_id: fastrand::u64(1..),
            origin: origin(endpoint),
            ..Self::default()
        }
    }

    pub fn store(&self, transaction: &Transaction, database: &str) -> Result<()> {
        transaction.set_property(&state_key(database), Some(&encode(self)?))
    }

    pub fn remove(transaction: &Transaction, database: &str) -> Result<()> {
        transaction.set_property(&state_key(database), None)?;
        transaction.set_property(&outage_key(database), None)?;
        transaction.set_property(&stop_key(database), None)?;
        transaction.set_property(&fence_key(database), None)
    }
}

/// A fencing token: only the run that started last can write the mirrored database.
#[derive(Clone)]
pub(super) struct Fence {
    database: String,
    token: String,
}

impl Fence {
    pub fn new(database: &str) -> Self {
        Self {
            database: database.to_owned(),
            token: format!("{:016x}", fastrand::u64(..)),
        }
    }

    /// Once `transaction` commits, no earlier run can.
    pub fn acquire(&self, transaction: &Transaction) -> Result<()> {
        transaction.set_property(&fence_key(&self.database), Some(&self.token))
    }

    /// Gives `transaction` something to commit.
    pub fn mark_outage(&self, transaction: &Transaction) -> Result<()> {
        let after = transaction.base_commit().to_string();
        transaction.set_property(&outage_key(&self.database), Some(&after))
    }

    /// Fails if another run has taken over, and makes the commit fail if one does before it.
    pub fn renew(&self, transaction: &Transaction) -> Result<()> {
        let database = &self.database;
        let message = match transaction.property(&fence_key(database)) {
            Some(token) if token == self.token => return self.acquire(transaction),
            Some(_) => format!("another mirror has taken over {database}, so this one has stopped"),
            None => format!("the mirror of {database} was detached, so it has stopped"),
        };
        Err(Error::new(ErrorKind::Invalid, message))
    }
}

/// The name that the mirrored database has here.
pub(super) fn database_name(endpoint: &Endpoint) -> &str {
    endpoint.schemas.targets().next().unwrap_or_default()
}

pub(super) fn encode(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value)
        .map_err(|error| Error::new(ErrorKind::Internal, format!("internal error: {error}")))
}

pub(super) fn decode<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| {
        let message = format!("a mirror's stored state cannot be read: {error}");
        Error::new(ErrorKind::Damaged, message)
    })
}

fn origin(endpoint: &Endpoint) -> String {
    match endpoint.flavor {
        Flavor::MySql => format!("MySQL database {}", endpoint.database),
        Flavor::Postgres => format!("PostgreSQL database {}", endpoint.database),
    }
}

fn state_key(database: &str) -> String {
    format!("mirror-state/{}", database.to_lowercase())
}

pub(super) fn stop_key(database: &str) -> String {
    format!("mirror-stop/{}", database.to_lowercase())
}

fn outage_key(database: &str) -> String {
    format!("mirror-outage/{}", database.to_lowercase())
}

fn fence_key(database: &str) -> String {
    format!("mirror-fence/{}", database.to_lowercase())
}
