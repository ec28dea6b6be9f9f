//! What others in this process see of a running mirror.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use upfuse_storage::Cancel;
use upfuse_storage::mirrors::{LiveMirror, MirrorRecord, MirrorStatus, NotFresh};
use upfuse_storage::util::{lock, now_us};

use super::apply::Counts;
use super::polls::Polls;
use super::source::Schemas;

const RATE_WINDOW: Duration = Duration::from_secs(5);

pub(super) struct Live {
    database: String,
    others: Vec<String>,
    pub polls: Polls,
    status: Mutex<MirrorStatus>,
    /// When rows were copied or applied lately, and how many.
    recent: Mutex<VecDeque<(Instant, u64)>>,
    started: Instant,
}

impl Live {
    pub fn new(schemas: &Schemas) -> Self {
        let mut databases = schemas.targets().map(String::from);
        Self {
            database: databases.next().unwrap_or_default(),
            others: databases.collect(),
            polls: Polls::new(),
            status: Mutex::new(MirrorStatus {
                phase: "checking",
                ..MirrorStatus::default()
            }),
            recent: Mutex::default(),
            started: Instant::now(),
        }
    }

    pub fn set_phase(&self, phase: &'static str, error: Option<String>) {
        let mut status = lock(&self.status);
        (status.phase, status.error) = (phase, error);
    }

    pub fn set_position(&self, position: &str) {
        position.clone_into(&mut lock(&self.status).position);
    }

    /// Shows the counts that are stored.
    pub fn show(&self, record: &MirrorRecord) {
        let mut status = lock(&self.status);
        status.differences = record.differences;
        status.tables_waiting = record.copying.len() as u64;
    }

    /// For a mirror that no longer polls.
    pub fn set_retained_log_bytes(&self, bytes: u64) {
        lock(&self.status).retained_log_bytes = Some(bytes);
    }

    pub fn count_checked(&self, rows: u64) {
        lock(&self.status).rows_checked += rows;
    }

    pub fn count_reconnect(&self) {
        lock(&self.status).reconnects += 1;
    }

    pub fn count_batch(&self, counts: Counts) {
        let mut status = lock(&self.status);
        status.batches += 1;
        status.changes_read += counts.changes_read;
        status.changes_written += counts.rows_written;
        self.note_rate(counts.changes_read);
    }

    /// Each table being copied, with its rows so far and its estimated rows.
    pub fn set_copies(&self, copies: Vec<(String, u64, u64)>) {
        lock(&self.status).copies = copies;
    }

    pub fn count_copied(&self, table: &str, rows: u64) {
        let mut status = lock(&self.status);
        status.rows_copied += rows;
        let mut copies = status.copies.iter_mut();
        if let Some((_, so_far, in_all)) = copies.find(|(name, ..)| name == table) {
            *so_far += rows;
            *in_all = (*in_all).max(*so_far);
        }
        self.note_rate(rows);
    }

    /// Gives the rows that were copied of the table.
    pub fn end_copy(&self, table: &str) -> u64 {
        let copies = &mut lock(&self.status).copies;
        let index = copies.iter().position(|(name, ..)| name == table);
        index.map_or(0, |index| copies.remove(index).1)
    }

    pub fn stop(&self, error: Option<String>) {
        self.polls
            .stop(error.as_deref().unwrap_or("it was told to"));
        self.set_phase("stopped", error);
    }

    fn note_rate(&self, rows: u64) {
        let mut recent = lock(&self.recent);
        recent.push_back((Instant::now(), rows));
        let is_old = |(when, _): &mut (Instant, u64)| when.elapsed() > RATE_WINDOW;
        while recent.pop_front_if(is_old).is_some() {}
    }

    fn rows_per_second(&self) -> f64 {
        let recent = lock(&self.recent);
        let within = recent
            .iter()
            .filter(|(when, _)| when.elapsed() <= RATE_WINDOW);
        let rows: u64 = within.map(|(_, rows)| rows).sum();
        let window = self.started.elapsed();
        rows as f64 / window.clamp(RATE_WINDOW / 5, RATE_WINDOW).as_secs_f64()
    }
}

impl LiveMirror for Live {
    fn database(&self) -> &str {
        &self.database
    }

    fn others(&self) -> &[String] {
        &self.others
    }

    fn status(&self) -> MirrorStatus {
        let (counts, status) = (self.polls.counts(), lock(&self.status).clone());
        let source_now_us = now_us().saturating_add(self.clock_offset_us());
        let lag = |safe_us| source_now_us.saturating_sub(safe_us).max(0) as f64 / 1e6;
        MirrorStatus {
            lag_seconds: self.safe_us().map(lag),
            rows_per_second: self.rows_per_second(),
            position_requests: counts.requests,
            position_requests_shared: counts.shared,
            retained_log_bytes: status.retained_log_bytes.or(counts.retained_log_bytes),
            ..status
        }
    }

    fn safe_us(&self) -> Option<i64> {
        self.polls.safe_us()
    }

    fn clock_offset_us(&self) -> i64 {
        self.polls.clock_offset_us()
    }

    fn catch_up(&self, timeout: Duration, cancel: &Cancel) -> Result<(), NotFresh> {
        self.polls.catch_up(timeout, cancel)
    }
}
