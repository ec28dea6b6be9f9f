//! The applier against a model of a source, on real storage.

mod cases;
mod model;
mod random;

use arrow::array::RecordBatch;
use tempfile::TempDir;
use upfuse_formats::output::value_text;
use upfuse_storage::replace::{Change, WriteRequest};
use upfuse_storage::transaction::{Alteration, Transaction};
use upfuse_storage::util::lock;
use upfuse_storage::{Cancel, Database, Options, TableName};

use self::model::{Model, ModelTable, append};
use super::{Applier, Followed, Invalidated, create_table, scan_of, stored_tables, visit_batches};
use crate::source::Schemas;
use crate::source::{RowsBuilder, SchemaChange, SourceTable};

const DATABASE: &str = "shop";

/// A source and its mirror.
struct Pair {
    source: Model,
    applier: Applier,
    database: Database,
    block_rows: u32,
    _folder: TempDir,
}

impl Pair {
    fn new(tables: Vec<SourceTable>, seed: u64) -> Self {
        Self::with(Model::new(tables, seed), 5, Options::default())
    }

    fn with(source: Model, block_rows: u32, options: Options) -> Self {
        let folder = TempDir::new().unwrap();
        let database = Database::open_with(folder.path().to_str().unwrap(), options).unwrap();
        let transaction = database.begin().unwrap();
        transaction.create_database(DATABASE).unwrap();
        let followed = Followed {
            schemas: Schemas::one(DATABASE),
            uncopied: source.tables.keys().cloned().collect(),
            ..Followed::default()
        };
        let mut pair = Self {
            source,
            applier: Applier::new(transaction, followed, Cancel::default()),
            database,
            block_rows,
            _folder: folder,
        };
        pair.copy_invalidated_tables();
        pair
    }

    fn transaction(&self) -> &Transaction {
        &self.applier.transaction
    }

    fn copy_invalidated_tables(&mut self) {
        for name in std::mem::take(&mut self.applier.followed.uncopied) {
            let (transaction, stored) = (self.transaction(), TableName::new(DATABASE, &name));
            if transaction.entry(&stored).is_some() {
                transaction.drop_table(&stored).unwrap();
            }
            let Some(model) = self.source.tables.get(&name) else {
                continue;
            };
            create_table(transaction, &stored, &model.table).unwrap();
            let small_blocks = Alteration::SetOptions {
                row_per_block: Some(self.block_rows),
                options: Default::default(),
            };
            transaction.alter_table(&stored, &small_blocks).unwrap();
            let mut rows = std::iter::once(Ok(Change::from(batch_of(model))));
            transaction
                .write(&stored, &WriteRequest::default(), &mut rows)
                .unwrap();
            self.applier.followed.add(model.table.clone(), false);
        }
    }

    /// Applies what the source has logged, checks every table that is not invalidated, and copies
    /// those.
    #[track_caller]
    fn catch_up(&mut self) -> Vec<Invalidated> {
        self.applier.apply(self.source.changes.take()).unwrap();
        let described = stored_tables(self.transaction(), &Schemas::one(DATABASE)).unwrap();
        for (name, model) in &self.source.tables {
            if !self.applier.followed.uncopied.contains(name) {
                assert_eq!(self.stored_rows(name), texts(&batch_of(model)), "{name}");
                assert!(described.contains(&model.table), "{name}");
            }
        }
        self.copy_invalidated_tables();
        let stored = self.transaction().entries(DATABASE).unwrap();
        assert_eq!(stored.len(), self.source.tables.len());
        self.applier.take_invalidated()
    }

    #[track_caller]
    fn catch_up_exactly(&mut self) {
        assert_eq!(self.catch_up(), []);
    }

    /// The change must be one that the model's tables already show.
    fn change_schema(&mut self, change: SchemaChange) {
        self.applier.apply(self.source.changes.take()).unwrap();
        self.applier.change_schema(change).unwrap();
    }

    fn commit(&mut self) {
        self.transaction().commit().unwrap();
        self.applier.transaction = self.database.begin().unwrap();
    }

    fn stored_rows(&self, table: &str) -> Vec<String> {
        let state = self
            .transaction()
            .table(&TableName::new(DATABASE, table))
            .unwrap();
        let columns: Vec<_> = (0..state.schema().fields().len()).collect();
        let rows = std::sync::Mutex::new(Vec::new());
        let collect = |batch| {
            lock(&rows).extend(texts(&batch));
            Ok(true)
        };
        visit_batches(&state, &scan_of(&columns), &Cancel::default(), collect).unwrap();
        let mut rows = rows.into_inner().unwrap();
        rows.sort();
        rows
    }
}

fn batch_of(model: &ModelTable) -> RecordBatch {
    let mut builder = RowsBuilder::new(&model.table.columns).unwrap();
    for (position, column) in model.table.columns.iter().enumerate() {
        for row in &model.rows {
            append(
                &mut builder.columns[position],
                &column.column_type,
                row[position],
            );
        }
    }
    builder.finish().unwrap()
}

/// Each row with its columns' names and types, sorted.
fn texts(batch: &RecordBatch) -> Vec<String> {
    let text = |row| {
        let columns = batch.schema_ref().fields().iter().zip(batch.columns());
        let cells = columns.map(|(field, column)| {
            let value = value_text(column, row).unwrap_or("NULL".into());
            format!("{}:{}={value} ", field.name(), field.data_type())
        });
        cells.collect()
    };
    let mut texts: Vec<String> = (0..batch.num_rows()).map(text).collect();
    texts.sort();
    texts
}
