//! A mirror whose source and clock the test controls.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arrow::array::{Int64Array, RecordBatch};
use upfuse_storage::mirrors::{LiveMirror, MirrorRecord, MirrorStatus, NotFresh};
use upfuse_storage::replace::{WriteMode, WriteRequest};
use upfuse_storage::util::MICROS_PER_SECOND;
use upfuse_storage::{Cancel, TableName};

use super::{now_us, rows};
use crate::Database;

pub const SECOND: i64 = MICROS_PER_SECOND;
pub const HOUR: i64 = 3600 * SECOND;

/// A mirror of one table `t (n)`. What its source has acknowledged arrives only on `catch_up`.
pub struct Scripted {
    storage: upfuse_storage::Database,
    name: &'static str,
    offset_us: i64,
    safe_us: AtomicI64,
    requests: AtomicU64,
    pub is_frozen: AtomicBool,
    acknowledged: Mutex<Vec<i64>>,
}

impl Scripted {
    /// Its first copy, of an empty table, was an hour ago.
    pub fn start(database: &Database, name: &'static str, offset_us: i64) -> Arc<Self> {
        let mut session = database.session();
        rows(&mut session, &format!("CREATE DATABASE {name}"));
        rows(&mut session, &format!("CREATE TABLE {name}.t (n BIGINT)"));
        let mirror = Arc::new(Self {
            storage: database.state.storage.clone(),
            name,
            offset_us,
            safe_us: AtomicI64::new(0),
            requests: AtomicU64::new(0),
            is_frozen: AtomicBool::new(false),
            acknowledged: Mutex::default(),
        });
        let copied_us = mirror.now_us() - HOUR;
        mirror.apply(Vec::new(), copied_us, copied_us);
        database
            .state
            .storage
            .live_mirrors()
            .register(mirror.clone());
        mirror
    }

    pub fn now_us(&self) -> i64 {
        now_us() + self.offset_us
    }

    pub fn acknowledge(&self, value: i64) {
        self.acknowledged.lock().unwrap().push(value);
    }

    pub fn apply(&self, values: Vec<i64>, first_us: i64, last_us: i64) {
        let transaction = self.storage.begin().unwrap();
        let column = Arc::new(Int64Array::from(values)) as _;
        let batch = RecordBatch::try_from_iter([("n", column)]).unwrap();
        let request = WriteRequest {
            mode: WriteMode::Insert,
            ..WriteRequest::default()
        };
        let table = TableName::new(self.name, "t");
        transaction
            .write(&table, &request, &mut [Ok(batch.into())].into_iter())
            .unwrap();
        let record = MirrorRecord {
            database: self.name.into(),
            position: last_us.to_string(),
            first_change_us: first_us,
            last_change_us: last_us,
            safe_us: last_us,
            clock_offset_us: self.offset_us,
            ..MirrorRecord::default()
        };
        record.store(&transaction).unwrap();
        transaction.commit().unwrap();
        self.safe_us.store(last_us, SeqCst);
    }

    pub fn edit_record(&self, edit: impl FnOnce(&mut MirrorRecord)) {
        let transaction = self.storage.begin().unwrap();
        let mut record = MirrorRecord::of(&transaction, self.name).unwrap().unwrap();
        edit(&mut record);
        record.store(&transaction).unwrap();
        transaction.commit().unwrap();
    }

    pub fn take_requests(&self) -> u64 {
        self.requests.swap(0, SeqCst)
    }
}

impl LiveMirror for Scripted {
    fn database(&self) -> &str {
        self.name
    }

    fn status(&self) -> MirrorStatus {
        MirrorStatus {
            phase: "following",
            changes_read: 30,
            changes_written: 10,
            ..MirrorStatus::default()
        }
    }

    fn safe_us(&self) -> Option<i64> {
        Some(self.safe_us.load(SeqCst))
    }

    fn clock_offset_us(&self) -> i64 {
        self.offset_us
    }

    fn catch_up(&self, _: Duration, _: &Cancel) -> Result<(), NotFresh> {
        self.requests.fetch_add(1, SeqCst);
        if self.is_frozen.load(SeqCst) {
            return Err(NotFresh::NoAnswer(None));
        }
        let (values, now_us) = (
            std::mem::take(&mut *self.acknowledged.lock().unwrap()),
            self.now_us(),
        );
        if !values.is_empty() {
            self.apply(values, now_us, now_us);
        }
        self.safe_us.store(now_us, SeqCst);
        Ok(())
    }
}
