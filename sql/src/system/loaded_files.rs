//! `system.loaded_files`: the input files that each table records as applied.

use arrow::array::RecordBatch;

use super::objects::Object;
use super::{Describer, Listing};
use crate::context::Context;
use crate::error::Result;

pub(super) fn loaded_files(
    context: &Context,
    _: &dyn Describer,
    objects: &[Object],
) -> Result<RecordBatch> {
    let mut rows = Vec::new();
    for object in objects {
        let may_read = context.settings.rights.may_read(&object.name);
        let Some(table) = object.table.as_ref().filter(|_| may_read) else {
            continue;
        };
        context.cancel().check()?;
        let mut files = table.state.loaded_files()?;
        files.sort_unstable_by(|a, b| (a.loaded_us, &a.name).cmp(&(b.loaded_us, &b.name)));
        rows.extend(files.into_iter().map(|file| (&object.name, file)));
    }
    Listing::of(&rows)
        .text("database", |(table, _)| &table.database)
        .text("table", |(table, _)| &table.table)
        .text("file", |(_, file)| &file.name)
        .count("bytes", |(_, file)| file.bytes)
        .time("modified_on", |(_, file)| file.modified_us)
        .optional_text("checksum", |(_, file)| file.checksum.as_ref())
        .count("num_rows", |(_, file)| file.rows)
        .time("loaded_on", |(_, file)| Some(file.loaded_us))
        .finish()
}
