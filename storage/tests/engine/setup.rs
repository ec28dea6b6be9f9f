//! Tables and checks that several tests share.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::Int64Type;
use upfuse_storage::scan::ScanRequest;
use upfuse_storage::transaction::TableState;
use upfuse_storage::{Cancel, *};

/// A database with one table, `t`, of the columns `id` and `n`.
pub struct Fixture {
    pub folder: tempfile::TempDir,
    pub database: Database,
    pub table: Table,
}

impl Fixture {
    pub fn new(key_type: ColumnType, adjust: impl FnOnce(&mut TableDefinition)) -> Self {
        Self::with_options(key_type, Options::default(), adjust)
    }

    pub fn with_options(
        key_type: ColumnType,
        options: Options,
        adjust: impl FnOnce(&mut TableDefinition),
    ) -> Self {
        let columns = vec![
            ColumnDefinition::new("id", key_type),
            ColumnDefinition::new("n", ColumnType::Int64),
        ];
        let mut definition = TableDefinition::new(columns).with_primary_key(&["id"]);
        adjust(&mut definition);
        let folder = tempfile::tempdir().unwrap();
        let options = options.with_inline_upkeep();
        let database = Database::open_with(folder.path().to_str().unwrap(), options).unwrap();
        let table = database.create_table("t", &definition).unwrap();
        Self {
            folder,
            database,
            table,
        }
    }

    /// Opens the database again, with nothing cached.
    pub fn reopen(&mut self) {
        let options = Options::default().with_inline_upkeep();
        self.database = Database::open_with(self.folder.path().to_str().unwrap(), options).unwrap();
        self.table = self.database.table("t").unwrap();
    }

    pub fn state(&self) -> TableState {
        self.database.begin().unwrap().table(&"t".into()).unwrap()
    }

    /// Sets `n` for these ids.
    pub fn upsert(&self, ids: impl IntoIterator<Item = i64>, n: i64) -> WriteReport {
        let report = self.table.replace(&["id"], [batch(ids, n)]).unwrap();
        assert_counters_add_up(&report);
        report
    }

    pub fn sum_of_n(&self) -> i64 {
        let sum = |batch: Result<RecordBatch>| {
            batch
                .unwrap()
                .column(0)
                .as_primitive::<Int64Type>()
                .iter()
                .flatten()
                .sum::<i64>()
        };
        self.table.scan_columns(&["n"]).unwrap().map(sum).sum()
    }

    /// A counter's value, over all of its labels.
    pub fn metric(&self, name: &str) -> u64 {
        let families = self.database.registry().gather();
        let family = families
            .iter()
            .find(|family| family.name() == format!("{name}_total"));
        family
            .unwrap_or_else(|| panic!("no {name}"))
            .get_metric()
            .iter()
            .map(|metric| metric.get_counter().get_value() as u64)
            .sum()
    }
}

pub fn batch(ids: impl IntoIterator<Item = i64>, n: i64) -> Result<RecordBatch> {
    let ids = Int64Array::from_iter_values(ids);
    let n = Int64Array::from_value(n, ids.len());
    Ok(RecordBatch::try_from_iter([
        ("id", Arc::new(ids) as ArrayRef),
        ("n", Arc::new(n)),
    ])?)
}

/// Distinct ids that are spread over all of BIGINT, in no order.
pub fn scrambled(number: i64) -> i64 {
    let mixed = (number as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ (mixed >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9) as i64
}

pub fn scan(state: &TableState, request: &ScanRequest) -> Vec<RecordBatch> {
    let plan = state.plan_scan(request).unwrap();
    (0..plan.parts())
        .flat_map(|part| plan.read(part).unwrap())
        .map(Result::unwrap)
        .collect()
}

pub fn assert_counters_add_up(report: &WriteReport) {
    let outcomes = report.block_number_bloom_pruned
        + report.block_of_zero_row_deleted
        + report.whole_block_deletion
        + report.block_number_totally_loaded
        + report.block_number_masked;
    assert_eq!(report.block_number_after_pruning, outcomes, "{report:?}");
    assert!(
        report.block_number_after_pruning <= report.table_blocks,
        "{report:?}"
    );
    assert!(
        report.row_number_after_pruning <= report.table_rows,
        "{report:?}"
    );
    assert!(
        report.partition_number <= report.row_number_after_table_level_pruning,
        "{report:?}"
    );
    assert!(
        report.row_number_after_table_level_pruning <= report.original_row_number,
        "{report:?}"
    );
    let from_kept_blocks =
        report.row_number_masked + report.row_number_totally_loaded - report.row_number_write;
    let removed = report.rows_replaced + report.rows_deleted;
    match report.whole_block_deletion {
        0 => assert_eq!(from_kept_blocks, removed, "{report:?}"),
        dropped => assert!(from_kept_blocks + dropped <= removed, "{report:?}"),
    }
}

pub fn assert_checks_pass(database: &Database) {
    let state = database.begin().unwrap().table(&"t".into()).unwrap();
    let findings = state.check(&Cancel::default()).unwrap();
    assert!(findings.iter().all(|finding| finding.ok), "{findings:?}");
}
