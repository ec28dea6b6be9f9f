//! The two steps of a write, for programs that spread it over processes or machines.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::format::envelope;
use crate::format::prepared::PreparedRecord;
use crate::{Error, Result, TableName, WriteReport};

/// A REPLACE whose rows are stored and whose matches are found, but which no commit names yet.
///
/// [`Table::prepare_replace`](crate::Table::prepare_replace) makes one, and
/// [`Database::commit_prepared`](crate::Database::commit_prepared) publishes any number at once.
/// One that is not committed within a day is refused, and VACUUM removes its files.
#[derive(Clone)]
pub struct PreparedWrite(pub(crate) Arc<PreparedRecord>);

/// What [`Database::commit_prepared`](crate::Database::commit_prepared) did.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PreparedCommit {
    /// For each table, the counts of its writes together.
    pub tables: Vec<(TableName, WriteReport)>,
    /// How many writes were left out because they were given twice or committed before.
    pub repeated: usize,
}

/// Only `write` is read back; the rest is for people and scripts.
#[derive(Serialize, Deserialize)]
struct Json {
    #[serde(skip_deserializing)]
    id: String,
    #[serde(skip_deserializing)]
    table: String,
    #[serde(skip_deserializing)]
    rows: u64,
    /// In Z85.
    write: String,
}

impl PreparedWrite {
    /// Names this write in errors.
    pub fn id(&self) -> String {
        self.0.id.to_string()
    }

    /// The table that it changes.
    pub fn table(&self) -> &TableName {
        &self.0.name
    }

    /// The rows of its input.
    pub fn rows(&self) -> u64 {
        self.0.report.original_row_number
    }

    /// One line of JSON, to hand to the process that commits. It holds no rows.
    pub fn to_json(&self) -> Result<String> {
        let json = Json {
            id: self.id(),
            table: self.table().to_string(),
            rows: self.rows(),
            write: z85::encode(envelope::encode(&*self.0)?),
        };
        serde_json::to_string(&json).map_err(Error::internal)
    }

    /// Reads what [`Self::to_json`] wrote. Errors call it `name`.
    pub fn from_json(text: &str, name: &str) -> Result<Self> {
        let json: Json = serde_json::from_str(text)
            .map_err(|cause| Error::invalid(format!("{name} is no prepared write: {cause}")))?;
        let bytes = z85::decode(&json.write).map_err(|cause| Error::damaged(name, cause))?;
        Ok(Self(Arc::new(envelope::decode(name, &bytes)?)))
    }
}

impl std::fmt::Debug for PreparedWrite {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "PreparedWrite({}, {})", self.0.id, self.0.name)
    }
}
