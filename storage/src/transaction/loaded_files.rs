//! The record of the input files that have been applied to a table.
//!
//! It is a table nested in the snapshot, keyed by file name. So it is committed with the rows,
//! goes back with FLASHBACK, ends with TRUNCATE, and is searched like any other table.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, RecordBatch, StringViewArray, TimestampMicrosecondArray, UInt64Array,
};
use arrow::datatypes::{TimestampMicrosecondType, UInt64Type};

use super::alter::new_schema;
use super::{TableState, Transaction};
use crate::format::paths::Id;
use crate::format::snapshot::Snapshot;
use crate::replace::{self, Change, Job, WriteMode, WriteRequest};
use crate::scan::{ScanColumn, ScanPlan, ScanRequest};
use crate::store::TableFiles;
use crate::{ColumnDefinition, ColumnType, Error, Result, TableDefinition};

const KEY: &str = "file";
const COLUMNS: [(&str, ColumnType); 6] = [
    (KEY, ColumnType::String),
    ("bytes", ColumnType::UInt64),
    ("modified", ColumnType::Timestamp),
    ("checksum", ColumnType::String),
    ("rows", ColumnType::UInt64),
    ("loaded", ColumnType::Timestamp),
];

/// An input file as it was when it was applied.
#[derive(Clone, Debug, PartialEq)]
pub struct LoadedFile {
    /// Its absolute path or its URL.
    pub name: String,
    /// Its size.
    pub bytes: u64,
    /// When it was last written, in microseconds since 1970.
    pub modified_us: Option<i64>,
    /// Text that changes when its contents do.
    pub checksum: Option<String>,
    /// The rows that it held.
    pub rows: u64,
    /// When it was applied.
    pub loaded_us: i64,
}

impl TableState {
    /// Every file that is recorded as applied, in no order.
    pub fn loaded_files(&self) -> Result<Vec<LoadedFile>> {
        read(self.files(), &self.snapshot, None)
    }

    /// The records of the files with these names, by name. The others cost next to nothing.
    pub fn loaded_files_among(&self, names: &[&str]) -> Result<HashMap<String, LoadedFile>> {
        find(self.files(), &self.snapshot, names)
    }
}

impl Transaction {
    /// Records files as applied to a table, in place of earlier records of their names.
    ///
    /// `seen` is the table as it was when they were chosen. The commit is a conflict if another
    /// writer has since recorded one of them, or emptied the record.
    pub fn record_loaded_files(&self, seen: &TableState, loaded: Vec<LoadedFile>) -> Result<()> {
        if loaded.is_empty() {
            return Ok(());
        }
        let (name, seen_ids) = (seen.name().clone(), ids(&seen.snapshot));
        self.require_writable(&name)?;
        let earlier = seen.loaded_files_among(&names(&loaded))?;
        self.change_table(seen.name(), move |files, snapshot| {
            let present = ids(snapshot);
            if present != seen_ids {
                let was_emptied = seen_ids.is_some_and(|(id, _)| present.unzip().0 != Some(id));
                if was_emptied || find(files.clone(), snapshot, &names(&loaded))? != earlier {
                    return Err(Error::conflict(&name));
                }
            }
            let mut record = match snapshot.loaded_files.take() {
                Some(stored) => Arc::unwrap_or_clone(stored),
                None => empty_record(files, snapshot)?,
            };
            let request = WriteRequest {
                mode: WriteMode::Replace { keys: Vec::new() },
                ..WriteRequest::default()
            };
            let job = Job::new(&name, files.with_own_counters(), &record, &request)?;
            let change = to_batch(&record, &loaded).map(Change::from);
            replace::replace(job, &mut record, &mut [change].into_iter())?.1?;
            record.rows_version = files.store().new_id();
            snapshot.loaded_files = Some(Arc::new(record));
            Ok(true)
        })
    }
}

/// Which record a table has, and the version of its contents.
fn ids(table: &Snapshot) -> Option<(Id, Id)> {
    let record = table.loaded_files.as_ref()?;
    Some((record.schema.version, record.rows_version))
}

fn names(loaded: &[LoadedFile]) -> Vec<&str> {
    loaded.iter().map(|file| file.name.as_str()).collect()
}

fn empty_record(files: &TableFiles, table: &Snapshot) -> Result<Snapshot> {
    let columns = COLUMNS.map(|(name, column_type)| ColumnDefinition::new(name, column_type));
    let definition = TableDefinition::new(columns.into()).with_primary_key(&[KEY]);
    let id = files.store().new_id();
    let schema = Arc::new(new_schema(&definition, id, None)?);
    Ok(Snapshot::empty(table.table, id, schema))
}

fn find(
    files: TableFiles,
    table: &Snapshot,
    names: &[&str],
) -> Result<HashMap<String, LoadedFile>> {
    if names.is_empty() {
        return Ok(HashMap::new());
    }
    let names: ArrayRef = Arc::new(StringViewArray::from_iter_values(names));
    let found = read(
        files,
        table,
        Some(RecordBatch::try_from_iter([(KEY, names)])?),
    )?;
    let by_name = found.into_iter().map(|file| (file.name.clone(), file));
    Ok(by_name.collect())
}

fn read(files: TableFiles, table: &Snapshot, keys: Option<RecordBatch>) -> Result<Vec<LoadedFile>> {
    let Some(record) = &table.loaded_files else {
        return Ok(Vec::new());
    };
    let request = ScanRequest {
        columns: (0..COLUMNS.len()).map(ScanColumn::Column).collect(),
        keys,
        ..ScanRequest::default()
    };
    let (plan, mut loaded) = (ScanPlan::new(files, record, &request, None)?, Vec::new());
    for part in 0..plan.parts() {
        for batch in plan.read(part)? {
            let unfit = || Error::internal("the record of loaded files has other columns");
            loaded.extend(from_batch(&batch?).ok_or_else(unfit)?);
        }
    }
    Ok(loaded)
}

fn from_batch(batch: &RecordBatch) -> Option<Vec<LoadedFile>> {
    let text = |column| batch.column(column).as_string_view_opt();
    let count = |column| batch.column(column).as_primitive_opt::<UInt64Type>();
    let time = |column| (batch.column(column)).as_primitive_opt::<TimestampMicrosecondType>();
    let (name, bytes, rows, loaded) = (text(0)?, count(1)?, count(4)?, time(5)?);
    let optional = time(2)?.iter().zip(text(3)?).enumerate();
    let files = optional.map(|(row, (modified_us, checksum))| LoadedFile {
        name: name.value(row).to_owned(),
        bytes: bytes.value(row),
        modified_us,
        checksum: checksum.map(str::to_owned),
        rows: rows.value(row),
        loaded_us: loaded.value(row),
    });
    Some(files.collect())
}

fn to_batch(record: &Snapshot, loaded: &[LoadedFile]) -> Result<RecordBatch> {
    let text = |value: fn(&LoadedFile) -> Option<&str>| -> ArrayRef {
        Arc::new(StringViewArray::from_iter(loaded.iter().map(value)))
    };
    let count = |value: fn(&LoadedFile) -> u64| -> ArrayRef {
        Arc::new(UInt64Array::from_iter_values(loaded.iter().map(value)))
    };
    let time = |value: fn(&LoadedFile) -> Option<i64>| -> ArrayRef {
        let times = TimestampMicrosecondArray::from_iter(loaded.iter().map(value));
        Arc::new(times.with_data_type(ColumnType::Timestamp.to_arrow()))
    };
    let columns = vec![
        text(|file| Some(&file.name)),
        count(|file| file.bytes),
        time(|file| file.modified_us),
        text(|file| file.checksum.as_deref()),
        count(|file| file.rows),
        time(|file| Some(file.loaded_us)),
    ];
    Ok(RecordBatch::try_new(record.schema.to_arrow(), columns)?)
}
