//! A table, for programs that need no SQL.

use arrow::array::{ArrayRef, RecordBatch, UInt32Array, new_null_array};
use arrow::datatypes::SchemaRef;

use crate::cancel::Cancel;
use crate::error::Detail;
use crate::format::schema::same_name;
use crate::replace::{Change, WriteMode, WriteRequest};
use crate::scan::{BlockBatches, ScanColumn, ScanPlan, ScanRequest};
use crate::transaction::{Series, Transaction};
use crate::{
    ColumnDefinition, Database, Error, ErrorKind, PreparedWrite, Result, TableDefinition,
    TableName, WriteReport, WriteSettings,
};

/// A handle to a table by name. Each call sees the newest commit, and each write is one commit.
#[derive(Clone, Debug)]
pub struct Table {
    database: Database,
    name: TableName,
    settings: WriteSettings,
}

impl Database {
    /// Creates an empty table. A plain name is one in the default database.
    pub fn create_table(
        &self,
        name: impl Into<TableName>,
        definition: &TableDefinition,
    ) -> Result<Table> {
        let name = name.into();
        self.commit_with_retries(|transaction| transaction.create_table(&name, definition))?;
        Ok(Table::new(self.clone(), name))
    }

    /// An existing table.
    pub fn table(&self, name: impl Into<TableName>) -> Result<Table> {
        let name = self.begin()?.table(&name.into())?.name().clone();
        Ok(Table::new(self.clone(), name))
    }
}

impl Table {
    fn new(database: Database, name: TableName) -> Self {
        Self {
            database,
            name,
            settings: WriteSettings::default(),
        }
    }

    /// The same table, written with these settings.
    pub fn with_settings(self, settings: WriteSettings) -> Self {
        Self { settings, ..self }
    }

    /// The table's name.
    pub fn name(&self) -> &TableName {
        &self.name
    }

    /// The table's columns, keys and options.
    pub fn definition(&self) -> Result<TableDefinition> {
        Ok(self.database.begin()?.table(&self.name)?.definition())
    }

    /// The exact number of rows, from metadata.
    pub fn row_count(&self) -> Result<u64> {
        Ok(self.database.begin()?.table(&self.name)?.row_count())
    }

    /// Removes every row whose key equals one in `batches`, and adds `batches`, in one durable
    /// commit.
    ///
    /// `keys` names the conflict key; leave it empty for the primary key. Columns are matched by
    /// name, and those left out get their default or NULL. An error from `batches`, like any
    /// other, leaves the table as it was.
    pub fn replace<E: Into<Error>>(
        &self,
        keys: &[&str],
        batches: impl IntoIterator<Item = Result<RecordBatch, E>>,
    ) -> Result<WriteReport> {
        self.write(&self.replace_request(keys), batches)
    }

    /// Adds rows, matched as in [`Self::replace`]. A primary key that is taken is an error.
    pub fn insert<E: Into<Error>>(
        &self,
        batches: impl IntoIterator<Item = Result<RecordBatch, E>>,
    ) -> Result<WriteReport> {
        self.write(&self.request("INSERT", WriteMode::Insert), batches)
    }

    /// The first step of [`Self::replace`]: stores the rows and finds their matches, but changes
    /// nothing that a reader sees. [`Database::commit_prepared`] is the second.
    pub fn prepare_replace<E: Into<Error>>(
        &self,
        keys: &[&str],
        batches: impl IntoIterator<Item = Result<RecordBatch, E>>,
    ) -> Result<PreparedWrite> {
        let (transaction, request) = (self.database.begin()?, self.replace_request(keys));
        let mut changes = self.changes(&transaction, &request, batches)?;
        transaction.prepare_write(&self.name, &request, &mut changes)
    }

    fn replace_request(&self, keys: &[&str]) -> WriteRequest {
        let keys = keys.iter().map(|key| key.to_string()).collect();
        self.request("REPLACE", WriteMode::Replace { keys })
    }

    fn request(&self, statement: &str, mode: WriteMode) -> WriteRequest {
        WriteRequest {
            mode,
            settings: self.settings.clone(),
            statement: statement.into(),
            ..WriteRequest::default()
        }
    }

    fn write<E: Into<Error>>(
        &self,
        request: &WriteRequest,
        batches: impl IntoIterator<Item = Result<RecordBatch, E>>,
    ) -> Result<WriteReport> {
        let transaction = self.database.begin()?;
        let mut changes = self.changes(&transaction, request, batches)?;
        let report = transaction.write(&self.name, request, &mut changes)?;
        Ok(transaction.commit()?.pop().unwrap_or(report))
    }

    fn changes<E: Into<Error>>(
        &self,
        transaction: &Transaction,
        request: &WriteRequest,
        batches: impl IntoIterator<Item = Result<RecordBatch, E>>,
    ) -> Result<impl Iterator<Item = Result<Change>>> {
        let (state, generated) = (transaction.table(&self.name)?, request.generated.clone());
        let columns = state.definition().columns;
        let number =
            move |values: &ArrayRef| state.auto_increment(values, Series::default(), &generated);
        let batches = batches.into_iter().map(|batch| batch.map_err(Into::into));
        Ok(batches.map(move |batch| self.by_name(&batch?, &columns, &number).map(Change::from)))
    }

    fn by_name(
        &self,
        batch: &RecordBatch,
        columns: &[ColumnDefinition],
        number: impl Fn(&ArrayRef) -> Result<ArrayRef>,
    ) -> Result<RecordBatch> {
        let mut given: Vec<Option<&ArrayRef>> = vec![None; columns.len()];
        for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            if given[self.position(columns, field.name())?]
                .replace(array)
                .is_some()
            {
                return Err(Error::invalid(format!(
                    "the input has column {} twice",
                    field.name()
                )));
            }
        }
        let rows = batch.num_rows();
        let arrays = columns.iter().zip(given).map(|(column, given)| {
            let array = match (given, &column.default_value, &column.default_sql) {
                (Some(given), ..) => given.clone(),
                (None, Some(default), _) => {
                    arrow::compute::take(default, &UInt32Array::from_value(0, rows), None)?
                }
                (None, None, Some(sql)) if !sql.eq_ignore_ascii_case("null") => {
                    return Err(Error::invalid(format!(
                        "the input lacks column {}, whose default {sql} only SQL can evaluate",
                        column.name
                    )));
                }
                (None, None, _) => new_null_array(&column.column_type.to_arrow(), rows),
            };
            match column.auto_increment {
                true => Ok((&column.name, number(&array)?)),
                false => Ok((&column.name, array)),
            }
        });
        Ok(RecordBatch::try_from_iter(
            arrays.collect::<Result<Vec<_>>>()?,
        )?)
    }

    fn position(&self, columns: &[ColumnDefinition], name: &str) -> Result<usize> {
        let position = columns
            .iter()
            .position(|column| same_name(&column.name, name));
        position.ok_or_else(|| {
            Error::new(
                ErrorKind::NotFound,
                format!("table {} has no column {name}", self.name),
            )
            .with_detail(Detail::Column)
        })
    }

    /// Reads all rows, in no promised order.
    pub fn scan(&self) -> Result<Scan> {
        self.scan_some(None)
    }

    /// Reads the named columns of all rows.
    pub fn scan_columns(&self, columns: &[&str]) -> Result<Scan> {
        self.scan_some(Some(columns))
    }

    fn scan_some(&self, names: Option<&[&str]>) -> Result<Scan> {
        let state = self.database.begin()?.table(&self.name)?;
        let columns = state.definition().columns;
        let positions = match names {
            Some(names) => names
                .iter()
                .map(|name| self.position(&columns, name))
                .collect::<Result<_>>()?,
            None => (0..columns.len()).collect::<Vec<_>>(),
        };
        let request = ScanRequest {
            columns: positions.into_iter().map(ScanColumn::Column).collect(),
            ..ScanRequest::default()
        };
        Ok(Scan {
            plan: state.plan_scan(&request)?,
            next_part: 0,
            block: None,
        })
    }

    /// Rewrites small and masked blocks as full ones. Upkeep does this by itself, in steps.
    pub fn compact(&self) -> Result<()> {
        self.database.commit_with_retries(|transaction| {
            transaction
                .compact(&self.name, &Cancel::default())
                .map(drop)
        })
    }

    /// Sorts the table by its cluster key into full blocks that do not overlap.
    pub fn recluster(&self) -> Result<()> {
        self.database.commit_with_retries(|transaction| {
            transaction
                .recluster(&self.name, &Cancel::default())
                .map(drop)
        })
    }
}

/// The rows of one snapshot, whatever is written while they are read.
pub struct Scan {
    plan: ScanPlan,
    next_part: usize,
    block: Option<BlockBatches>,
}

impl Scan {
    /// The schema of the batches.
    pub fn schema(&self) -> SchemaRef {
        self.plan.schema()
    }
}

impl Iterator for Scan {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(batch) = self.block.as_mut().and_then(Iterator::next) {
                return Some(batch);
            }
            if self.next_part == self.plan.parts() {
                return None;
            }
            self.next_part += 1;
            match self.plan.read(self.next_part - 1) {
                Ok(block) => self.block = Some(block),
                Err(error) => return Some(Err(error)),
            }
        }
    }
}

impl std::fmt::Debug for Scan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.plan.fmt(f)
    }
}
