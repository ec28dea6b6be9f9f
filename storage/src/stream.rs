//! A stream, for programs that consume changes without SQL.

use arrow::datatypes::SchemaRef;

use crate::cancel::Cancel;
use crate::error::Mention;
use crate::scan::{Action, ChangeBatches, Changes, NetChanges};
use crate::transaction::{Offer, StreamStart, Transaction};
use crate::{Database, Result, TableName};

/// A handle to a stream by name. Its consumer reads a batch of changes, and acknowledges it once it
/// has dealt with them.
///
/// ```
/// use std::sync::Arc;
///
/// use upfuse_storage::arrow::array::{ArrayRef, Int64Array, RecordBatch};
/// use upfuse_storage::scan::Action;
/// use upfuse_storage::transaction::StreamStart;
/// use upfuse_storage::{ColumnDefinition, ColumnType, Database, TableDefinition};
///
/// # let folder = tempfile::tempdir()?;
/// # let database = Database::open(folder.path().to_str().unwrap())?;
/// let columns = vec![ColumnDefinition::new("id", ColumnType::Int64)];
/// let orders = database.create_table("orders", &TableDefinition::new(columns))?;
/// let stream = database.create_stream("news", "orders", &StreamStart::Now)?;
/// let ids: ArrayRef = Arc::new(Int64Array::from(vec![1, 2]));
/// orders.insert([RecordBatch::try_from_iter([("id", ids)])])?;
///
/// let batch = stream.read()?;
/// for changed in batch.changes() {
///     let changed = changed?;
///     assert_eq!((changed.action, changed.rows.num_rows()), (Action::Insert, 2));
/// }
/// batch.acknowledge()?;
/// assert_eq!(stream.read()?.row_count(), 0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Stream {
    database: Database,
    name: TableName,
}

/// All changes that a stream had when it was read. While it lives, this process expires no history
/// that is newer than their start.
#[derive(Clone, Debug)]
pub struct StreamBatch {
    database: Database,
    offer: Offer,
    net: NetChanges,
}

impl Database {
    /// Creates a stream of the changes to `table`.
    pub fn create_stream(
        &self,
        name: impl Into<TableName>,
        table: impl Into<TableName>,
        start: &StreamStart,
    ) -> Result<Stream> {
        let (name, table) = (name.into(), table.into());
        self.commit_with_retries(|it| it.create_stream(&name, &table, start, None))?;
        let database = self.clone();
        Ok(Stream { database, name })
    }

    /// An existing stream.
    pub fn stream(&self, name: impl Into<TableName>) -> Result<Stream> {
        let name = self.begin()?.stream(&name.into())?.name;
        let database = self.clone();
        Ok(Stream { database, name })
    }

    /// Drops a stream, and lets the history that it held expire.
    pub fn drop_stream(&self, name: impl Into<TableName>) -> Result<()> {
        let name = name.into();
        self.commit_with_retries(|transaction| transaction.drop_stream(&name))
    }
}

impl Stream {
    /// The stream's name.
    pub fn name(&self) -> &TableName {
        &self.name
    }

    /// The net change since the stream's position. The stream stays where it is.
    pub fn read(&self) -> Result<StreamBatch> {
        self.read_with(&Cancel::default())
    }

    /// As [`Self::read`], which `cancel` stops.
    pub fn read_with(&self, cancel: &Cancel) -> Result<StreamBatch> {
        let offer = self.database.begin()?.offer(&self.name)?;
        Ok(StreamBatch {
            database: self.database.clone(),
            net: offer.changes.net(cancel)?,
            offer,
        })
    }
}

impl StreamBatch {
    /// The table's columns, all nullable.
    pub fn schema(&self) -> SchemaRef {
        self.net.schema()
    }

    /// The two states that it is the net change of. They have the columns' types in SQL.
    pub fn span(&self) -> &Changes {
        &self.offer.changes
    }

    /// The number of changed rows, in which an update counts twice.
    pub fn row_count(&self) -> u64 {
        self.net.rows(Action::Delete) + self.net.rows(Action::Insert)
    }

    /// The rows that were deleted, and then those that were inserted. Each call starts anew.
    pub fn changes(&self) -> ChangeBatches {
        self.net.batches()
    }

    /// Durably moves the stream past these changes. A second call does nothing, unless the stream
    /// has moved on again.
    ///
    /// It fails with [`ErrorKind::Conflict`](crate::ErrorKind::Conflict) if another consumer has
    /// advanced the stream since this batch was read.
    pub fn acknowledge(&self) -> Result<()> {
        let transaction = self.database.begin()?;
        let committed = (self.acknowledge_in(&transaction)).and_then(|()| transaction.commit());
        let reworded = committed.map_err(|error| error.without(&Mention::RetryAdvice));
        reworded.map(drop)
    }

    /// As [`Self::acknowledge`], in one commit with the other changes of `transaction`.
    pub fn acknowledge_in(&self, transaction: &Transaction) -> Result<()> {
        transaction.accept(&self.offer)
    }
}
