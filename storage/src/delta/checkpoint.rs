//! Checkpoints: a version's whole state as one Parquet file, so that readers replay few entries.
//!
//! They hold no tombstones. Those only serve a Delta VACUUM, which must never run here.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use arrow::json::ReaderBuilder;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::WriterProperties;

use super::actions::Actions;
use crate::format::segment::Block;
use crate::format::snapshot::Snapshot;
use crate::{Error, Result};

pub(super) const MIN_INTERVAL: u64 = 64;
const MAX_INTERVAL: u64 = 1024;
/// A checkpoint lists every block, so a larger table has them less often.
const BLOCKS_PER_VERSION: u64 = 16;
const BATCH_BLOCKS: usize = 1024;

pub(super) fn is_due(snapshot: &Snapshot) -> bool {
    let interval = snapshot.totals().blocks / BLOCKS_PER_VERSION;
    let interval = interval.clamp(MIN_INTERVAL, MAX_INTERVAL);
    snapshot.publication.is_some_and(|publication| {
        publication.version > 0 && publication.version % interval.next_power_of_two() == 0
    })
}

/// The file, and the number of actions in it.
pub(super) fn encode(actions: &Actions<'_>, blocks: &[Block]) -> Result<(Vec<u8>, usize)> {
    let schema = Arc::new(schema());
    let properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_dictionary_enabled(false)
        .build();
    let options = ArrowWriterOptions::new()
        .with_properties(properties)
        .with_skip_arrow_metadata(true);
    let mut writer = ArrowWriter::try_new_with_options(Vec::new(), schema.clone(), options)
        .map_err(Error::internal)?;
    let mut append = |text: &[u8]| -> Result<()> {
        for batch in ReaderBuilder::new(schema.clone()).build(text)? {
            writer.write(&batch?).map_err(Error::internal)?;
        }
        Ok(())
    };
    let mut text = Vec::new();
    actions.protocol(&mut text)?;
    actions.metadata(&mut text)?;
    append(&text)?;
    for group in blocks.chunks(BATCH_BLOCKS) {
        text.clear();
        actions.adds(&mut text, group, false)?;
        append(&text)?;
    }
    let bytes = writer.into_inner().map_err(Error::internal)?;
    Ok((bytes, blocks.len() + 2))
}

fn schema() -> Schema {
    let field = |name: &str, data_type| Field::new(name, data_type, true);
    let text = |name: &str| field(name, DataType::Utf8);
    let int = |name: &str| field(name, DataType::Int32);
    let long = |name: &str| field(name, DataType::Int64);
    let flag = |name: &str| field(name, DataType::Boolean);
    let list = |name: &str| Field::new_list(name, text("element"), true);
    let record = |name: &str, fields: Vec<Field>| Field::new_struct(name, fields, true);
    let map = |name: &str| {
        let key = Field::new("key", DataType::Utf8, false);
        Field::new_map(name, "key_value", key, text("value"), false, true)
    };
    let deletion_vector = vec![
        text("storageType"),
        text("pathOrInlineDv"),
        int("offset"),
        int("sizeInBytes"),
        long("cardinality"),
    ];
    let add = vec![
        text("path"),
        map("partitionValues"),
        long("size"),
        long("modificationTime"),
        flag("dataChange"),
        text("stats"),
        map("tags"),
        record("deletionVector", deletion_vector.clone()),
    ];
    let remove = vec![
        text("path"),
        long("deletionTimestamp"),
        flag("dataChange"),
        record("deletionVector", deletion_vector),
    ];
    let metadata = vec![
        text("id"),
        text("name"),
        text("description"),
        record("format", vec![text("provider"), map("options")]),
        text("schemaString"),
        list("partitionColumns"),
        long("createdTime"),
        map("configuration"),
    ];
    let protocol = vec![
        int("minReaderVersion"),
        int("minWriterVersion"),
        list("readerFeatures"),
        list("writerFeatures"),
    ];
    Schema::new(vec![
        record("add", add),
        record("remove", remove),
        record("metaData", metadata),
        record("protocol", protocol),
    ])
}
