//! The lines of a log entry: what changed between two snapshots, in Delta's words.

use std::collections::HashMap;

use serde::Serialize;
use serde_json::json;
use uuid::Uuid;

use super::schema;
use super::statistics::Statistics;
use crate::format::mask::MaskRef;
use crate::format::paths::TableFile;
use crate::format::segment::Block;
use crate::format::snapshot::{Publication, Snapshot};
use crate::store::TableFiles;
use crate::{Error, Result};

/// No other writer knows this feature, so the protocol forbids them all to write.
const WRITER_FEATURE: &str = "upfuseManaged";

/// No reader knows this one, so each fails, and most name it.
const CLOSING_FEATURE: &str = "upfuseTableWasDroppedOrReplaced";

/// Blocks that left and came. One whose mask changed is in both.
pub(super) struct Difference {
    removed: Vec<Block>,
    pub added: Vec<Block>,
}

impl Difference {
    /// Reads only the segments that differ.
    pub fn between(
        files: &TableFiles,
        before: Option<&Snapshot>,
        after: &Snapshot,
    ) -> Result<Self> {
        let mut added = unshared_blocks(files, after, before)?;
        let mut removed = match before {
            Some(before) => unshared_blocks(files, before, Some(after))?,
            None => Vec::new(),
        };
        let masks = |blocks: &[Block]| -> HashMap<_, _> {
            let blocks = blocks.iter();
            blocks.map(|block| (block.meta.id, block.mask)).collect()
        };
        let (then, now) = (masks(&removed), masks(&added));
        added.retain(|block| then.get(&block.meta.id) != Some(&block.mask));
        removed.retain(|block| now.get(&block.meta.id) != Some(&block.mask));
        Ok(Self { removed, added })
    }
}

/// The blocks of `snapshot`, but for segments that `other` has in the same state.
fn unshared_blocks(
    files: &TableFiles,
    snapshot: &Snapshot,
    other: Option<&Snapshot>,
) -> Result<Vec<Block>> {
    let shared = other.into_iter().flat_map(|other| &other.segments);
    let shared: HashMap<_, _> = shared
        .map(|segment| (segment.id, &segment.changes))
        .collect();
    let mut blocks = Vec::new();
    for segment in &snapshot.segments {
        if shared.get(&segment.id) != Some(&&segment.changes) {
            let inside = files.segment_blocks(segment)?.into_iter();
            blocks.extend(inside.map(|(_, block)| block));
        }
    }
    blocks.extend(snapshot.loose.iter().cloned());
    Ok(blocks)
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
enum FileAction<'a> {
    Add {
        path: String,
        partition_values: Empty,
        size: u64,
        modification_time: i64,
        data_change: bool,
        stats: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        deletion_vector: Option<DeletionVector>,
    },
    Remove {
        path: String,
        deletion_timestamp: i64,
        data_change: bool,
        extended_file_metadata: bool,
        partition_values: Empty,
        size: u64,
        #[serde(skip_serializing_if = "Option::is_none")]
        deletion_vector: Option<DeletionVector>,
    },
}

#[derive(Serialize)]
struct Empty {}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct DeletionVector {
    storage_type: &'static str,
    path_or_inline_dv: String,
    offset: u64,
    size_in_bytes: u32,
    cardinality: u32,
}

impl From<MaskRef> for DeletionVector {
    fn from(mask: MaskRef) -> Self {
        Self {
            storage_type: "u",
            path_or_inline_dv: z85::encode(mask.file.bytes()),
            offset: mask.offset,
            size_in_bytes: mask.bytes,
            cardinality: mask.rows,
        }
    }
}

/// Writes the actions of one snapshot as lines of JSON.
pub(super) struct Actions<'a> {
    snapshot: &'a Snapshot,
    publication: Publication,
    statistics: Statistics<'a>,
}

impl<'a> Actions<'a> {
    pub fn new(snapshot: &'a Snapshot, publication: Publication) -> Self {
        Self {
            snapshot,
            publication,
            statistics: Statistics::new(&snapshot.schema),
        }
    }

    /// The entry that leads here from `before`, or from nothing.
    pub fn entry(
        &self,
        before: Option<&Snapshot>,
        difference: &Difference,
        time_us: i64,
    ) -> Result<Vec<u8>> {
        let after = self.snapshot;
        let is_redefined = before.is_none_or(|old| old.schema.version != after.schema.version);
        let data_change =
            is_redefined || before.is_some_and(|old| old.rows_version != after.rows_version);
        let operation = match after.writes.first() {
            _ if before.is_none() => "CONVERT",
            Some((statement, _)) if !statement.is_empty() => statement,
            _ if is_redefined => "ALTER TABLE",
            _ if data_change => "WRITE",
            _ => "OPTIMIZE",
        };
        let mut text = Vec::new();
        let info = json!({"commitInfo": {
            "timestamp": time_us / 1000,
            "operation": operation,
            "operationParameters": {},
            "engineInfo": concat!("upfuse/", env!("CARGO_PKG_VERSION")),
            "upfuseSnapshot": after.id.to_string(),
        }});
        line(&mut text, &info)?;
        if before.and_then(|old| old.publication).map(features) != Some(features(self.publication))
        {
            self.protocol(&mut text)?;
        }
        if is_redefined {
            self.metadata(&mut text)?;
        }
        for block in &difference.removed {
            let remove = FileAction::Remove {
                path: TableFile::Block(block.meta.id).name(),
                deletion_timestamp: time_us / 1000,
                data_change,
                extended_file_metadata: true,
                partition_values: Empty {},
                size: block.meta.file_bytes(),
                deletion_vector: block.mask.map(Into::into),
            };
            line(&mut text, &remove)?;
        }
        self.adds(&mut text, &difference.added, data_change)?;
        Ok(text)
    }

    pub fn protocol(&self, text: &mut Vec<u8>) -> Result<()> {
        let readers = features(self.publication);
        // Spark counts NOT NULL among the invariants.
        let writers = [&readers[..], &["invariants", WRITER_FEATURE]].concat();
        let protocol = json!({"protocol": {
            "minReaderVersion": 3,
            "minWriterVersion": 7,
            "readerFeatures": readers,
            "writerFeatures": writers,
        }});
        line(text, &protocol)
    }

    pub fn metadata(&self, text: &mut Vec<u8>) -> Result<()> {
        let (schema, publication) = (&self.snapshot.schema, self.publication);
        let mut configuration = json!({"delta.enableDeletionVectors": "true"});
        if publication.maps_columns {
            // Nested fields have no ids in our blocks, so only names can find them.
            configuration["delta.columnMapping.mode"] = "name".into();
            configuration["delta.columnMapping.maxColumnId"] =
                schema.last_column_id.to_string().into();
        }
        let id = Uuid::from_u64_pair(self.snapshot.table.0, publication.first_version);
        let metadata = json!({"metaData": {
            "id": id.to_string(),
            "format": {"provider": "parquet", "options": {}},
            "schemaString": schema::describe(schema, publication.maps_columns)?.to_string(),
            "partitionColumns": [],
            "createdTime": schema.version.time_us() / 1000,
            "configuration": configuration,
        }});
        line(text, &metadata)
    }

    pub fn adds(&self, text: &mut Vec<u8>, blocks: &[Block], data_change: bool) -> Result<()> {
        let mut stats = String::new();
        for block in blocks {
            stats.clear();
            let written = self.statistics.write(&mut stats, &block.meta);
            written.map_err(Error::internal)?;
            let add = FileAction::Add {
                path: TableFile::Block(block.meta.id).name(),
                partition_values: Empty {},
                size: block.meta.file_bytes(),
                modification_time: block.meta.id.time_us() / 1000,
                data_change,
                stats: &stats,
                deletion_vector: block.mask.map(Into::into),
            };
            line(text, &add)?;
        }
        Ok(())
    }
}

/// The last entry of a log whose table has lost its name.
pub(super) fn closing_entry() -> Result<Vec<u8>> {
    let mut text = Vec::new();
    let protocol = json!({"protocol": {
        "minReaderVersion": 3,
        "minWriterVersion": 7,
        "readerFeatures": [CLOSING_FEATURE],
        "writerFeatures": [CLOSING_FEATURE],
    }});
    line(&mut text, &protocol).map(|()| text)
}

/// What a reader must know.
fn features(publication: Publication) -> Vec<&'static str> {
    let features = [
        Some("deletionVectors"),
        publication.maps_columns.then_some("columnMapping"),
        publication.has_local_times.then_some("timestampNtz"),
    ];
    features.into_iter().flatten().collect()
}

fn line(text: &mut Vec<u8>, action: &impl Serialize) -> Result<()> {
    serde_json::to_writer(&mut *text, action).map_err(Error::internal)?;
    text.push(b'\n');
    Ok(())
}
