//! What readers know of mirrors: the record that each keeps in every commit, and the running ones.
//!
//! The mirror and the SQL layer meet here, so that neither depends on the other.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::transaction::{CommitInfo, Transaction};
use crate::util::lock;
use crate::{Cancel, Error, ErrorKind, Result, TableName};

const PROPERTY_PREFIX: &str = "mirror/";
/// Leads from a further database of a mirror to the first, which has the record.
const PART_PREFIX: &str = "mirror-part/";

/// A mirror as of one commit. Times are microseconds on the source's clock.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MirrorRecord {
    /// The first mirrored database, which names the mirror.
    pub database: String,
    /// The source's URL, without a password.
    pub source: String,
    /// The source position, as the source writes it. Empty until the first copy has ended.
    pub position: String,
    /// Counts the commits that changed what readers see. The two times below describe the last.
    pub batch: u64,
    /// No change of that batch was committed on the source before this. It never falls.
    pub first_change_us: i64,
    /// Nothing in the mirror was committed on the source after this. It never falls.
    pub last_change_us: i64,
    /// Every transaction that the source had acknowledged by this time is in the mirror.
    pub safe_us: i64,
    /// The source's clock minus ours.
    pub clock_offset_us: i64,
    /// Tables that cannot be read until they have been copied, each with the reason.
    pub copying: Vec<(String, String)>,
    /// More about those tables. One that is not listed belongs in `database`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hidden: Vec<HiddenTable>,
    /// The further databases, which stand at the same position.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub others: Vec<String>,
    /// How often the mirror's check of itself has found a table to differ from the source.
    pub differences: u64,
    /// Why it has stopped for good, if it has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopped: Option<String>,
}

/// A table that awaits a copy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HiddenTable {
    /// As in [`MirrorRecord::copying`].
    pub name: String,
    /// The database in which readers look for it.
    pub database: String,
    /// Its name there.
    pub table: String,
    /// A read at this time finds its last exact state, if it has one.
    pub exact_until_us: Option<i64>,
}

impl MirrorRecord {
    /// The records of all mirrors, as `transaction` sees them.
    pub fn all(transaction: &Transaction) -> Result<Vec<Self>> {
        let stored = transaction.properties(PROPERTY_PREFIX);
        stored.iter().map(|(_, text)| Self::decode(text)).collect()
    }

    /// Whether `commit` holds any mirror.
    pub fn is_any_at(commit: &CommitInfo) -> bool {
        commit.has_properties(PROPERTY_PREFIX)
    }

    /// The record of the mirror that `database` belongs to, if any.
    pub fn of(transaction: &Transaction, database: &str) -> Result<Option<Self>> {
        let first = transaction.property(&Self::part_key(database));
        let stored = transaction.property(&Self::key(first.as_deref().unwrap_or(database)));
        stored.as_deref().map(Self::decode).transpose()
    }

    /// The record of the mirror named `database`, in a commit of the history.
    pub fn at(commit: &CommitInfo, database: &str) -> Result<Option<Self>> {
        let stored = commit.property(&Self::key(database));
        stored.map(Self::decode).transpose()
    }

    /// All its databases.
    pub fn databases(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.database).chain(&self.others)
    }

    /// If the table awaits a copy: the reason, and the time of its last exact state.
    pub fn copy_of(&self, name: &TableName) -> Option<(&str, Option<i64>)> {
        let wanted = (name.database.to_lowercase(), name.table.to_lowercase());
        self.copying.iter().find_map(|(listed, reason)| {
            let (database, table, exact_until_us) =
                match self.hidden.iter().find(|hidden| hidden.name == *listed) {
                    Some(it) => (&it.database, &it.table, it.exact_until_us),
                    None => (&self.database, listed, None),
                };
            let is_it = (database.to_lowercase(), table.to_lowercase()) == wanted;
            is_it.then_some((&**reason, exact_until_us))
        })
    }

    /// Gives the mirror these further databases in place of its present ones. Store it afterwards.
    pub fn set_others(&mut self, transaction: &Transaction, others: Vec<String>) -> Result<()> {
        for other in std::mem::replace(&mut self.others, others) {
            transaction.set_property(&Self::part_key(&other), None)?;
        }
        let mut others = self.others.iter();
        others
            .try_for_each(|it| transaction.set_property(&Self::part_key(it), Some(&self.database)))
    }

    /// Makes this the record of its database, once `transaction` commits.
    pub fn store(&self, transaction: &Transaction) -> Result<()> {
        let text = serde_json::to_string(self)
            .map_err(|error| Error::new(ErrorKind::Internal, error.to_string()))?;
        transaction.set_property(&Self::key(&self.database), Some(&text))
    }

    /// Removes the record of `database`, once `transaction` commits.
    pub fn remove(transaction: &Transaction, database: &str) -> Result<()> {
        if let Some(mut record) = Self::of(transaction, database)? {
            record.set_others(transaction, Vec::new())?;
        }
        transaction.set_property(&Self::key(database), None)
    }

    fn part_key(database: &str) -> String {
        format!("{PART_PREFIX}{}", database.to_lowercase())
    }

    fn key(database: &str) -> String {
        format!("{PROPERTY_PREFIX}{}", database.to_lowercase())
    }

    fn decode(text: &str) -> Result<Self> {
        serde_json::from_str(text).map_err(|error| {
            let message = format!("a mirror's stored record cannot be read: {error}");
            Error::new(ErrorKind::Damaged, message)
        })
    }
}

/// A mirror that runs in this process.
pub trait LiveMirror: Send + Sync {
    /// The first mirrored database, which names the mirror.
    fn database(&self) -> &str;

    /// Its further databases.
    fn others(&self) -> &[String] {
        &[]
    }

    /// Its progress at this moment.
    fn status(&self) -> MirrorStatus;

    /// The newest commit holds every transaction that the source had acknowledged by this time on
    /// its clock. Costs one atomic load. `None` until the first copy has ended.
    fn safe_us(&self) -> Option<i64>;

    /// The source's clock minus ours, as last measured.
    fn clock_offset_us(&self) -> i64;

    /// Returns once the newest commit holds all that the source had acknowledged before this call.
    /// Callers at the same time share one request, which is sent after they all began.
    fn catch_up(&self, timeout: Duration, cancel: &Cancel) -> Result<(), NotFresh>;
}

/// The mirrors that run in this process.
#[derive(Default)]
pub struct LiveMirrors {
    running: RwLock<Arc<[Arc<dyn LiveMirror>]>>,
    /// By database, in lower case: reads that its safe time spared a request to the source.
    skipped: Mutex<HashMap<String, u64>>,
}

impl LiveMirrors {
    /// From now on, reads of the mirror's database are fresh. It takes the place of an earlier
    /// mirror of that database.
    pub fn register(&self, mirror: Arc<dyn LiveMirror>) {
        let database = mirror.database().to_owned();
        self.replace(&database, Some(mirror));
    }

    /// Reads of `database` see what is stored again.
    pub fn unregister(&self, database: &str) {
        self.replace(database, None);
    }

    /// Every running mirror.
    pub fn all(&self) -> Arc<[Arc<dyn LiveMirror>]> {
        let mirrors = self.running.read();
        mirrors.unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The running mirror that `database` belongs to, if any.
    pub fn get(&self, database: &str) -> Option<Arc<dyn LiveMirror>> {
        let is_named = |mirror: &&Arc<dyn LiveMirror>| {
            let is_it = |name: &str| name.to_lowercase() == database.to_lowercase();
            is_it(mirror.database()) || mirror.others().iter().any(|other| is_it(other))
        };
        self.all().iter().find(is_named).cloned()
    }

    /// Counts a stale read of `database` that did not have to ask the source.
    pub fn count_skipped(&self, database: &str) {
        let mut skipped = lock(&self.skipped);
        *skipped.entry(database.to_lowercase()).or_default() += 1;
    }

    /// How many stale reads of a live mirror have not had to ask its source.
    pub fn skipped(&self, database: &str) -> u64 {
        let skipped = lock(&self.skipped);
        skipped.get(&database.to_lowercase()).copied().unwrap_or(0)
    }

    fn replace(&self, database: &str, mirror: Option<Arc<dyn LiveMirror>>) {
        let mirrors = self.running.write();
        let mut mirrors = mirrors.unwrap_or_else(PoisonError::into_inner);
        let others = mirrors
            .iter()
            .filter(|other| other.database().to_lowercase() != database.to_lowercase());
        *mirrors = others.cloned().chain(mirror).collect();
    }
}

/// Why [`LiveMirror::catch_up`] gave up.
#[derive(Clone, Debug, PartialEq)]
pub enum NotFresh {
    /// The source did not give its position in time; with the last error, if there was one.
    NoAnswer(Option<String>),
    /// It did, but the mirror had not applied that position in time.
    Behind,
    /// The mirror has stopped, for this reason.
    Stopped(String),
    /// The caller cancelled the wait.
    Cancelled,
}

/// What `system.mirror`, the metrics and the dashboard show of a running mirror.
#[derive(Clone, Debug, Default, Serialize)]
pub struct MirrorStatus {
    /// `checking`, `copying`, `following`, `reconnecting` or `stopped`.
    pub phase: &'static str,
    /// The source position that it has applied.
    pub position: String,
    /// The source's present time minus the safe time.
    pub lag_seconds: Option<f64>,
    /// Rows copied or changes applied, over the last few seconds.
    pub rows_per_second: f64,
    /// Rows read by table copies.
    pub rows_copied: u64,
    /// Row changes read from the log.
    pub changes_read: u64,
    /// What was left of them to write. The coalescing ratio is `changes_read` over this.
    pub changes_written: u64,
    /// Batches of changes committed.
    pub batches: u64,
    /// Times that it connected to the source again.
    pub reconnects: u64,
    /// Times that the source was asked for its position, by the timer or for readers.
    pub position_requests: u64,
    /// Calls of `catch_up` that were served by a request sent for another.
    pub position_requests_shared: u64,
    /// Log that the source keeps only for this mirror.
    pub retained_log_bytes: Option<u64>,
    /// Rows that it has compared with the source, to check itself.
    pub rows_checked: u64,
    /// How often that has found a table to differ, in this run and earlier ones.
    pub differences: u64,
    /// Tables that cannot be read fresh, because they are being copied or are blocked.
    pub tables_waiting: u64,
    /// Per table being copied: its name, rows so far, and the estimated rows in all.
    pub copies: Vec<(String, u64, u64)>,
    /// Why it is reconnecting or has stopped.
    pub error: Option<String>,
}
