//! Files in, rows out, with no database in between.

mod buckets;
mod changes;
mod damage;
mod folders;
mod guesses;
mod ipc;
mod layout;
mod parquet;
mod round_trip;
mod sheets;
mod values;
mod writers;

use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema};
use upfuse_storage::{ColumnType, Result};

use super::{Input, InputOptions};
use crate::output::value_text;

/// Files in a folder of their own, and how to read them.
struct Files {
    folder: tempfile::TempDir,
    paths: Vec<String>,
    options: InputOptions,
    target: Option<Schema>,
}

fn file(name: &str, contents: impl AsRef<[u8]>) -> Files {
    let folder = tempfile::tempdir().unwrap();
    Files {
        folder,
        paths: Vec::new(),
        options: InputOptions::default(),
        target: None,
    }
    .and(name, contents)
}

fn csv(contents: impl AsRef<[u8]>) -> Files {
    file("a.csv", contents)
}

impl Files {
    fn and(mut self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        let path = self.folder.path().join(name);
        std::fs::write(&path, contents).unwrap();
        self.paths.push(path.display().to_string());
        self
    }

    fn with(mut self, option: &str, value: &str) -> Self {
        self.options.set(option, value).unwrap();
        self
    }

    fn into_table(mut self, columns: &[(&str, ColumnType)]) -> Self {
        self.target = Some(schema_of(columns));
        self
    }

    fn open(&self) -> Result<Arc<Input>> {
        Input::open(&self.paths, &self.options, self.target.as_ref()).map(Arc::new)
    }

    fn batches(&self) -> Result<Vec<RecordBatch>> {
        self.open()?.read_all().collect()
    }

    /// The columns with their types, then the rows.
    #[track_caller]
    fn read(&self) -> Vec<String> {
        let input = self.open().unwrap();
        let (schema, types) = (input.schema(), input.column_types());
        let columns = schema
            .fields()
            .iter()
            .zip(types)
            .map(|(field, column_type)| format!("{} {column_type}", field.name()));
        let batches = input.read_all().collect::<Result<Vec<_>>>().unwrap();
        let rows = rows_of(&batches);
        assert_eq!(input.row_count(), Some(rows.len() as u64));
        std::iter::once(columns.collect::<Vec<_>>().join(", "))
            .chain(rows)
            .collect()
    }

    /// The rows of some columns, joined as by `read`.
    #[track_caller]
    fn read_only(&self, columns: &[usize]) -> Vec<String> {
        let batches = self.open().unwrap().read_columns(Some(columns));
        rows_of(&batches.collect::<Result<Vec<_>>>().unwrap())
    }

    /// The notes of opening the files, a line each.
    #[track_caller]
    fn notes(&self) -> String {
        let notes = Arc::new(Mutex::new(String::new()));
        let (mut options, sink) = (self.options.clone(), Arc::clone(&notes));
        options.notes = Some(Arc::new(move |note, _| {
            sink.lock().unwrap().extend([note, "\n"]);
        }));
        Input::open(&self.paths, &options, self.target.as_ref()).unwrap();
        notes.lock().unwrap().clone()
    }

    #[track_caller]
    fn assert_refused(&self, words: &[&str]) {
        let message = self
            .batches()
            .expect_err("the files should be refused")
            .to_string();
        for word in words {
            assert!(
                message.contains(word),
                "{word:?} is missing from: {message}"
            );
        }
    }
}

fn schema_of(columns: &[(&str, ColumnType)]) -> Schema {
    let field = |(name, column_type): &(&str, ColumnType)| {
        let marks = (*column_type == ColumnType::Json)
            .then(|| ("ARROW:extension:name".to_owned(), "arrow.json".to_owned()));
        Field::new(*name, column_type.to_arrow(), true).with_metadata(
            marks
                .into_iter()
                .collect::<std::collections::HashMap<_, _>>(),
        )
    };
    Schema::new(columns.iter().map(field).collect::<Vec<_>>())
}

fn rows_of(batches: &[RecordBatch]) -> Vec<String> {
    let row_text = |batch: &RecordBatch, row: usize| {
        let values = batch
            .columns()
            .iter()
            .map(|array| value_text(array, row).unwrap_or_else(|| "∅".into()));
        values.collect::<Vec<_>>().join("|")
    };
    batches
        .iter()
        .flat_map(|batch| (0..batch.num_rows()).map(move |row| row_text(batch, row)))
        .collect()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut encoder, bytes).unwrap();
    encoder.finish().unwrap()
}

/// A workbook with a sheet for each name and the XML of its rows. Style 1 is a date.
fn workbook(sheets: &[(&str, &str)]) -> Vec<u8> {
    workbook_with(sheets, "", "")
}

/// The same, with more XML at the end of the workbook's settings, and at the end of each sheet.
fn workbook_with(sheets: &[(&str, &str)], settings: &str, after_rows: &str) -> Vec<u8> {
    let each = |entry: &dyn Fn(usize, &str) -> String| {
        sheets
            .iter()
            .enumerate()
            .map(|(id, (name, _))| entry(id + 1, name))
            .collect::<String>()
    };
    let relation = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
    let names = each(&|id, name| format!(r#"<sheet name="{name}" sheetId="{id}" r:id="s{id}"/>"#));
    let targets = each(&|id, _| {
        format!(
            r#"<Relationship Id="s{id}" Type="{relation}/worksheet" Target="worksheets/{id}.xml"/>"#
        )
    });
    let mut entries = vec![
        (
            "_rels/.rels".to_owned(),
            format!(
                r#"<Relationships><Relationship Id="w" Type="{relation}/officeDocument" Target="xl/workbook.xml"/></Relationships>"#
            ),
        ),
        (
            "xl/workbook.xml".to_owned(),
            format!(
                r#"<workbook xmlns:r="{relation}"><sheets>{names}</sheets>{settings}</workbook>"#
            ),
        ),
        (
            "xl/_rels/workbook.xml.rels".to_owned(),
            format!("<Relationships>{targets}</Relationships>"),
        ),
        (
            "xl/styles.xml".to_owned(),
            r#"<styleSheet><cellXfs><xf numFmtId="0"/><xf numFmtId="14"/></cellXfs></styleSheet>"#
                .to_owned(),
        ),
    ];
    for (id, (_, rows)) in (1..).zip(sheets) {
        entries.push((
            format!("xl/worksheets/{id}.xml"),
            format!("<worksheet><sheetData>{rows}</sheetData>{after_rows}</worksheet>"),
        ));
    }
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, xml) in entries {
        archive
            .start_file(name, zip::write::SimpleFileOptions::default())
            .unwrap();
        std::io::Write::write_all(&mut archive, xml.as_bytes()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}
