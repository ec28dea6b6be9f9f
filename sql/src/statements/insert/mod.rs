//! INSERT and REPLACE: find the input, match its columns with the table's, and hand it to storage.

mod distinct_rows;
mod file_input;
mod input;
mod on_conflict;

use upfuse_storage::replace::WriteMode;
use upfuse_storage::{DuplicateKeys, WriteReport};
use upfuse_syntax::{Source, Write, WriteKind};

use self::on_conflict::Upsert;
use crate::context::Context;
use crate::error::Result;
use crate::write::{ColumnMatcher, RowBuilder, RunMode, store, store_literals, writable};

pub(super) fn run(context: &Context, write: &Write, run: RunMode) -> Result<WriteReport> {
    let name = context.resolve(&write.table);
    let definition = writable(context, &name)?;
    let (statement, mode, delete_when) = match &write.kind {
        WriteKind::Insert | WriteKind::Upsert(_) => ("INSERT", WriteMode::Insert, None),
        WriteKind::Overwrite => ("INSERT OVERWRITE", WriteMode::Insert, None),
        WriteKind::Replace { keys, delete_when } => (
            "REPLACE",
            WriteMode::Replace { keys: keys.clone() },
            delete_when.as_deref(),
        ),
    };
    let matcher = ColumnMatcher::new(&name, &definition, &write.columns, delete_when);
    let (rows, targets) = input::open(context, &write.source, &matcher)?;
    let builder = RowBuilder::new(context, &name, &definition, &targets)?.with_delete_when(
        context,
        delete_when,
        &rows.schema,
    )?;
    let mut request = context.write_request(statement, mode);
    let is_literal = matches!(write.source, Source::Values(_)) && run == RunMode::Apply;
    if let WriteKind::Upsert(conflict) = &write.kind {
        let upsert = Upsert {
            context,
            table: &write.table,
            definition: &definition,
            conflict,
            targets: &targets,
        };
        if !upsert.is_plain_insert() {
            if !upsert.is_replace(is_literal)? {
                return upsert.run(rows, &builder, run);
            }
            request.mode = WriteMode::Replace { keys: Vec::new() };
            request.settings.duplicate_keys = DuplicateKeys::Error;
        }
    }
    if matches!(write.kind, WriteKind::Overwrite) && run == RunMode::Apply {
        context.transaction.truncate_table(&name)?;
    }
    let report = match is_literal {
        true => store_literals(context, &name, request, rows, &builder),
        false => store(context, &name, request, rows, &builder, run),
    };
    if run == RunMode::Apply {
        context.insert_id.set(builder.auto_increment.insert_id());
    }
    report
}
