//! LOAD DATA LOCAL: a client's file as the input of INSERT, REPLACE or INSERT IGNORE.

mod decoder;

use std::rc::Rc;

use arrow::array::RecordBatch;
use upfuse_formats::infile::{Layout, Reader, Rows};
use upfuse_storage::error::Mention;
use upfuse_storage::replace::WriteMode;
use upfuse_storage::{DuplicateKeys, Error, WriteReport};
use upfuse_syntax::{LoadData, Write, WriteKind};

use self::decoder::Decoder;
use super::on_conflict::Upsert;
use crate::client::Upload;
use crate::context::Context;
use crate::error::{Failure, Result};
use crate::statements::effect::Effect;
use crate::write::{InputRows, RowBuilder, RunMode, settle_types, store, writable};

/// The most that IGNORE holds at once.
const MAX_PART_BYTES: u64 = 128 << 20;

pub(crate) fn load_data(context: &Context, write: &Write, load: &LoadData) -> Result<Effect> {
    let name = context.resolve(&write.table);
    let definition = writable(context, &name)?;
    let decoder = Decoder::new(context, &definition, load)?;
    let (targets, schema) = (decoder.targets(), decoder.schema());
    let file = File {
        upload: context.upload(&load.path)?,
        load,
        width: decoder.width(),
    };
    let rows = InputRows::of_batches(schema, decoder.batches(file.rows()?));
    let definition = settle_types(context, &name, &definition, &rows, &targets, true)?;
    let builder = RowBuilder::new(context, &name, &definition, &targets)?;
    let mut request = context.write_request("LOAD DATA", WriteMode::Insert);
    request.settings.duplicate_keys = DuplicateKeys::Error;
    match &write.kind {
        // No row of a table without a key is a duplicate.
        _ if definition.primary_key.is_empty() => {}
        WriteKind::Upsert(conflict) => {
            let context = Context {
                commits_next: false,
                transaction: context.transaction.clone(),
                ..*context
            };
            let upsert = Upsert {
                context: &context,
                table: &write.table,
                definition: &definition,
                conflict,
                targets: &targets,
            };
            let report = in_parts(&upsert, rows, &builder).map_err(|it| it.at(&load.path))?;
            return Ok(Effect::WrittenInParts(report));
        }
        WriteKind::Replace { .. } => {
            request.mode = WriteMode::Replace { keys: Vec::new() };
            request.settings.duplicate_keys = DuplicateKeys::Last;
        }
        WriteKind::Insert | WriteKind::Overwrite => {}
    }
    let report = store(context, &name, request, rows, &builder, RunMode::Apply);
    context.insert_id.set(builder.auto_increment.insert_id());
    let report = report.map_err(|failure| file.with_lines(failure.0).at(&load.path))?;
    Ok(Effect::Written(report))
}

/// An INSERT IGNORE holds its rows in memory, so a large file takes several. Each sees the rows of
/// those before it.
fn in_parts(upsert: &Upsert, rows: InputRows, builder: &RowBuilder) -> Result<WriteReport> {
    let (context, columns) = (upsert.context, upsert.definition.columns.len());
    let budget = MAX_PART_BYTES.min(context.transaction.memory_limit() / 16);
    // With room for defaults, and for the set of keys.
    let weight = |batch: &RecordBatch| {
        batch.get_array_memory_size() + batch.num_rows() * (16 * columns + 64)
    };
    let (mut batches, mut total, mut insert_id) =
        (rows.batches.peekable(), WriteReport::default(), None);
    while batches.peek().is_some() {
        let (mut part, mut bytes) = (Vec::new(), 0);
        while bytes < budget
            && let Some(batch) = batches.next().transpose()?
        {
            bytes += weight(&batch) as u64;
            part.push(Ok(batch));
        }
        let part = InputRows::of_batches(rows.schema.clone(), part.into_iter());
        total.add(&upsert.run(part, builder, RunMode::Apply)?);
        insert_id = insert_id.or(context.insert_id.get());
    }
    context.insert_id.set(insert_id);
    Ok(total)
}

struct File<'a> {
    upload: Rc<Upload>,
    load: &'a LoadData,
    width: usize,
}

impl File<'_> {
    fn rows(&self) -> Result<impl Iterator<Item = upfuse_storage::Result<Rows>> + use<>> {
        let layout = Layout {
            field_end: self.load.field_end.clone(),
            quote: self.load.quote,
            escape: self.load.escape,
            line_start: self.load.line_start.clone(),
            line_end: self.load.line_end.clone(),
            skipped_lines: self.load.skipped_lines,
        };
        Ok(Reader::new(
            self.upload.clone().chunks(),
            layout,
            self.width,
        )?)
    }

    /// Storage gives the rows of a repeated key. Their lines are found by reading the file again.
    fn with_lines(&self, error: Error) -> Failure {
        let line = |row: u64| {
            let rows = self.rows().ok()?.map_while(Result::ok);
            rows.flat_map(|rows| rows.lines).nth(row as usize)
        };
        let rows = error.duplicate_rows();
        Failure(
            match rows.and_then(|(first, second)| line(first).zip(line(second))) {
                Some((first, second)) => (error.without(&Mention::InputRows))
                    .at(format_args!("lines {first} and {second}")),
                None => error,
            },
        )
    }
}
